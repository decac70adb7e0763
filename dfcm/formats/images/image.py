"""`Image` and `ImageFile`, the interfaces of image readers and writers."""

import contextlib
import copy
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from dfcm.errors import InputError
from dfcm.io.files import File
from dfcm.limits import MAX_DECODED_BYTES, MAX_FEATURES

Window = tuple[slice, ...]
COLORS = ("red", "green", "blue")


class Pixels(NamedTuple):
    values: np.ndarray  # shape (n_bands, *spatial_shape), in the stored dtype
    is_valid: np.ndarray | None = None  # False where a pixel is transparent

    def crop(self, window: Window) -> "Pixels":
        is_valid = None if self.is_valid is None else self.is_valid[window]
        return Pixels(self.values[:, *window], is_valid)


class Grid(NamedTuple):
    """The position of an image in world coordinates."""

    crs: object  # coordinate reference system, or None if unknown
    affine: np.ndarray  # maps homogeneous pixel indexes to world coordinates


class OutputSpec(NamedTuple):
    """The destination and layout of one image's output files."""

    prefix: str  # local path prefix of the output files
    colors: np.ndarray  # shape (n_labels + 1, 3); row 0 is for unlabeled pixels
    names: Sequence[str]  # names of labels 1 to n_labels, and of the membership bands
    window: tuple[int, ...]  # shape of the windows passed to the writer
    has_memberships: bool

    @property
    def label_type(self) -> np.dtype:
        return np.min_scalar_type(len(self.names))


Writer = Callable[[Window, np.ndarray, np.ndarray], None]
"""Writes one window, given its labels and its memberships of shape (n_clusters, *window_shape)."""

BandWriter = Callable[[Window, np.ndarray], None]
"""Writes one window of one file, given an array of shape (n_bands, *window_shape)."""


def build_band_names(count: int) -> list[str]:
    return [f"band_{k + 1}" for k in range(count)]


class Image:
    """A 2-D or 3-D raster with one or more bands, which is read by windows."""

    name: str
    shape: tuple[int, ...]  # spatial shape, without the band axis
    bands: Sequence[str]
    dtype: np.dtype
    block: tuple[int, ...]  # storage block shape; windows are aligned to it
    grid: Grid | None = None
    nodata: Sequence[float | None] = ()  # per-band nodata value; empty if there is none
    scaling: tuple[Sequence[float], Sequence[float]] | None = None  # per-band scales and offsets
    is_quantized = False  # stored values are meaningful only after `scaling` is applied
    colors: Sequence[str] = ()  # per-band color interpretation, such as "red"
    color_depth: int | None = None  # bits per channel of a color PNG or JPEG
    is_decoded_at_once = False  # if True, `read` is only called with `full_window`

    def read(self, window: Window) -> Pixels:
        raise NotImplementedError

    @property
    def has_color_channels(self) -> bool:
        """Whether the bands are color channels. Like GDAL, assume so for 3 or 4 uint8 bands."""
        is_tagged = self.dtype.kind == "u" and set(COLORS) <= set(self.colors)
        return is_tagged or (self.dtype == np.uint8 and len(self.bands) in (3, 4))

    @property
    def full_window(self) -> Window:
        return tuple(slice(0, length) for length in self.shape)


class ImageFile(Image):
    """An image file and the writer of its results.

    A subclass sets `format`, `suffixes` and `labels_files`, and implements `read_head`, `read` and
    `open_writer`.
    """

    format: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    labels_files: ClassVar[tuple[str, ...]]  # names of the label outputs
    memberships_file: ClassVar[str] = "memberships.tif"
    size_limit_remedy: ClassVar[str] = "Convert it to a tiled TIFF"  # if too large to decode

    has_alpha_mask = False  # an alpha band masks the pixels, and is not among `bands`

    def __init__(self, file: File, expands_palette: bool = True) -> None:
        self.file, self.name, self.expands_palette = file, file.name, expands_palette
        self.read_head()
        if self.dtype.kind not in "biuf":
            raise InputError(f"{self.name} holds {self.dtype}, not real numbers.")
        if len(self.bands) > MAX_FEATURES:
            raise InputError(f"{self.name} has over {MAX_FEATURES:,} bands, which is the limit.")
        size = math.prod(self.shape) * len(self.bands) * self.dtype.itemsize
        if self.is_decoded_at_once and size > MAX_DECODED_BYTES:
            raise InputError(
                f"{self.name} has to be decoded whole, and its {size / 2**30:,.1f} GiB are past "
                f"the limit of {MAX_DECODED_BYTES // 2**30} GiB. {self.size_limit_remedy}."
            )

    def read_head(self) -> None:
        """Set the attributes of `Image` without reading pixels."""
        raise NotImplementedError

    def is_alpha_data(self) -> bool:
        """Whether the values of the alpha band show that it is not a mask."""
        return False

    def with_color_depth(self, depth: int) -> Self:
        """Return a copy with colors rescaled to `depth` bits, if this is a color PNG or JPEG."""
        if self.color_depth in (None, depth):
            return self
        image = copy.copy(self)
        factor = (2**depth - 1) / np.iinfo(self.dtype).max
        image.scaling = [factor] * len(self.bands), [0] * len(self.bands)
        image.color_depth = depth
        return image

    def with_alpha_as_band(self) -> Self:
        """Return a copy that treats the alpha band as data instead of as a mask."""
        if not self.has_alpha_mask:
            return self
        image = copy.copy(self)
        image.has_alpha_mask = False
        image._add_alpha_band()
        return image

    def _add_alpha_band(self) -> None:
        self.colors = [*(self.colors or ["gray"]), "alpha"]
        self.bands = build_band_names(len(self.colors))

    def check_writer_dependencies(self, has_memberships: bool) -> None:
        """Raise before the fit if a library that `open_writer` needs is not installed."""

    def open_writer(self, target: OutputSpec) -> contextlib.AbstractContextManager[Writer]:
        """Return a context manager for the output files, which are complete when it exits."""
        raise NotImplementedError
