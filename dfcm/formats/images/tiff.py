"""TIFF and GeoTIFF, read and written by windows through rasterio."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dfcm.errors import InputError
from dfcm.formats.images import image
from dfcm.formats.images.alpha import is_plausible_mask
from dfcm.formats.images.extras import import_optional
from dfcm.formats.images.gdal import open_dataset, open_tiff, parse_text_sidecars, read_sidecars
from dfcm.formats.images.image import COLORS, ImageFile, OutputSpec, Pixels, Window
from dfcm.io.atomic import wrap_write_errors

TILE_MULTIPLE, _TILE_SIZE = 16, 256  # TIFF requires multiples of 16; 256 is GDAL's default
# An image with larger blocks is read at once, or each window would decode its block again.
_MAX_BLOCK_PIXELS = 2**24
# By default, GDAL buffers written tiles up to 5% of the machine's memory.
_CACHE_BYTES = 2**25
_GENERIC_COLORS = ("undefined", "gray", "grey", "palette", "alpha")


def _to_ranges(window: Window) -> tuple[tuple[int, int], ...]:
    """Convert slices to the (start, stop) pairs that rasterio takes as a window."""
    return tuple((part.start, part.stop) for part in window)


@contextlib.contextmanager
def _open_tiled_writer(
    path: str, shape: Sequence[int], target: OutputSpec, set_tags: Callable[..., None], **more: Any
) -> Iterator[image.BandWriter]:
    """Create a compressed, tiled TIFF. `more` has further creation options for rasterio."""
    # Each window covers complete tiles, so that no tile is compressed twice.
    sizes = zip(target.window, shape, strict=True)
    height, width = (_TILE_SIZE if n == total else math.gcd(n, _TILE_SIZE) for n, total in sizes)
    layout = {"tiled": True, "blockysize": height, "blockxsize": width, "interleave": "band"}
    codec = {"compress": "deflate", "zlevel": 1, "num_threads": "all_cpus", "bigtiff": "if_safer"}
    last_ranges, last_band = None, np.empty(0)
    with wrap_write_errors(path):
        dataset = open_dataset(path, "w", width=shape[1], height=shape[0], **layout | codec | more)
    with contextlib.closing(dataset):  # `with dataset` must exit on the thread that entered it
        set_tags(dataset)

        def write(window: Window, bands: np.ndarray) -> None:
            nonlocal last_ranges, last_band
            last_ranges, last_band = _to_ranges(window), bands[-1]
            rasterio = import_optional("rasterio", path)
            with wrap_write_errors(path), rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
                dataset.write(bands, window=last_ranges)

        yield write
    # rasterio only logs a failure to flush the last tiles, for example on a full disk.
    with wrap_write_errors(path), open_dataset(path) as dataset:
        written = dataset.read(dataset.count, window=last_ranges)
        if not np.array_equal(written, last_band, equal_nan=True):
            raise OSError("The last tile was not written")


def open_memberships_writer(
    target: OutputSpec, shape: tuple[int, ...], georeference: Mapping[str, Any]
) -> contextlib.AbstractContextManager[image.BandWriter]:
    if not target.has_memberships:
        return contextlib.nullcontext(lambda window, memberships: None)

    def set_tags(dataset: Any) -> None:
        dataset.descriptions = tuple(target.names)

    path, count = target.prefix + ImageFile.memberships_file, len(target.names)
    options = {"dtype": "float32", "nodata": math.nan, "predictor": 3, "photometric": "minisblack"}
    return _open_tiled_writer(path, shape, target, set_tags, count=count, **options, **georeference)


class _Band(NamedTuple):
    number: int  # 1-based, as in GDAL
    description: str
    color: str  # GDAL's color interpretation
    nodata: float | None
    scale: float
    offset: float


def _build_names(bands: list[_Band]) -> list[str]:
    """Name bands by description, else by color if all have a distinct one, else by number."""
    numbered, colors = image.build_band_names(len(bands)), [band.color for band in bands]
    is_tagged = len(set(colors)) == len(bands) and not {*colors} & {*_GENERIC_COLORS}
    defaults = colors if is_tagged else numbered
    names = [band.description or name for band, name in zip(bands, defaults, strict=True)]
    return names if len(set(names)) == len(names) else defaults


class Tiff(ImageFile):
    format, suffixes, labels_files = "tiff", (".tif", ".tiff"), ("clusters.tif",)

    def read_head(self) -> None:
        self.sidecars = read_sidecars(self.file)
        with open_tiff(self.file, self.sidecars, is_preview=True) as dataset:
            if (pages := len(dataset.subdatasets)) > 1:
                raise InputError(
                    f"{self.name} has {pages} pages, which could be slices, times or bands. "
                    "Read it with tifffile, and pass the array to dfcm.segment."
                )
            self._read_bands(dataset)
            self._read_georeference(dataset)
            self.shape, (height, width) = dataset.shape, dataset.block_shapes[0]
        self.is_decoded_at_once = self.file.is_compressed or height * width > _MAX_BLOCK_PIXELS
        if self.is_decoded_at_once or width >= self.shape[1]:
            height = TILE_MULTIPLE if self.is_decoded_at_once else height + -height % TILE_MULTIPLE
            width = self.shape[1]
        self.block = height, width

    def _read_bands(self, dataset: Any) -> None:
        descriptions = [(text or "").strip() for text in dataset.descriptions]
        colors = [color.name for color in dataset.colorinterp]
        numeric_fields = dataset.nodatavals, dataset.scales, dataset.offsets
        self.stored_bands = list(map(_Band, dataset.indexes, descriptions, colors, *numeric_fields))
        # GDAL's mask flags: a mask band and NODATA_VALUES are "per_dataset", and a mask band for
        # each band has no flag. Alpha and nodata masks are computed here, from the values read.
        flags = {flag.name for flag in dataset.mask_flag_enums[0]}
        self.has_band_masks = not flags
        self.has_dataset_mask = "per_dataset" in flags and "alpha" not in flags
        self.dtype = np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64"))
        data_bands = [band for band in self.stored_bands if band.color != "alpha"]
        self._select_bands(data_bands or self.stored_bands[:1])
        self.palette = None
        if colors[0] == "palette" and len(self.indexes) == 1 and self.expands_palette:
            entries = dataset.colormap(1)  # the entry of the nodata value is transparent
            self.palette = np.array([entries[k] for k in range(len(entries))], np.uint8).T
            is_gray = (self.palette[:3] == self.palette[0]).all()
            self.bands, self.colors = (["band_1"], ()) if is_gray else (COLORS, COLORS)
            self.dtype, self.nodata, self.scaling = self.palette.dtype, (), None
        self.has_alpha_mask = bool(self.alpha_indexes) and self.palette is None

    def _select_bands(self, bands: list[_Band]) -> None:
        """Use `bands` as the data, and all other bands as alpha masks."""
        self.indexes, self.bands = [band.number for band in bands], _build_names(bands)
        self.alpha_indexes = sorted({band.number for band in self.stored_bands} - {*self.indexes})
        self.colors = [band.color for band in bands]
        # As in rasterio's `dataset_mask`, a mask band or the alpha of RGBA overrides nodata.
        is_rgba = bool(self.alpha_indexes) and self.has_color_channels
        is_overridden = self.has_dataset_mask or self.has_band_masks or is_rgba
        self.nodata = () if is_overridden else [band.nodata for band in bands]
        scales, offsets = [band.scale for band in bands], [band.offset for band in bands]
        self.scaling = (scales, offsets) if any(offsets) or set(scales) != {1} else None

    def _add_alpha_band(self) -> None:
        self._select_bands(self.stored_bands)

    def is_alpha_data(self) -> bool:
        if not self.has_alpha_mask:
            return False
        with open_tiff(self.file, self.sidecars, is_preview=True) as dataset:
            return not all(is_plausible_mask(dataset, index) for index in self.alpha_indexes)

    def _read_georeference(self, dataset: Any) -> None:
        transform, rpcs = dataset.transform, dataset.rpcs
        if self.sidecars:
            sidecar_transform, sidecar_rpcs = parse_text_sidecars(self.sidecars)
            transform = sidecar_transform if transform.is_identity else transform
            rpcs = rpcs or sidecar_rpcs
        self.georeference: dict[str, Any] = {"rpcs": rpcs}
        if dataset.gcps[0]:
            # rasterio cannot write control points with crs=None, but can with an empty CRS.
            crs = dataset.gcps[1] or import_optional("rasterio.crs", self.name).CRS()
            self.georeference |= {"gcps": dataset.gcps[0], "crs": crs}
        elif dataset.crs or not transform.is_identity:
            self.georeference |= {"crs": dataset.crs, "transform": transform}
            self.grid = image.Grid(dataset.crs, np.reshape(tuple(transform), (3, 3))[:2, [1, 0, 2]])

    def read(self, window: Window) -> Pixels:
        ranges = _to_ranges(window)
        with open_tiff(self.file, self.sidecars) as dataset:
            values = dataset.read(self.indexes, window=ranges)
            masks = [dataset.read(index, window=ranges) > 0 for index in self.alpha_indexes]
            masks += [dataset.read_masks(1, window=ranges) > 0] if self.has_dataset_mask else []
            if self.has_band_masks:
                is_valid = dataset.read_masks(self.indexes, window=ranges) > 0
                masks.append(is_valid.any(axis=0))
                if (masks[-1] & ~is_valid).any():
                    values = np.where(is_valid, values, np.float32("nan"))
        if self.palette is not None:
            rgba = self.palette.take(values[0], axis=1, mode="clip")
            values, masks = rgba[: len(self.bands)], [*masks, rgba[3] > 0]
        return Pixels(values, np.logical_and.reduce(masks) if masks else None)

    @contextlib.contextmanager
    def open_writer(self, target: OutputSpec) -> Iterator[image.Writer]:
        def set_tags(dataset: Any) -> None:
            dataset.write_colormap(1, dict(enumerate(map(tuple, target.colors.tolist()))))

        path, shape = target.prefix + self.labels_files[0], self.shape
        options = {"count": 1, "dtype": target.label_type, "nodata": 0, "photometric": "palette"}
        options |= self.georeference
        with (
            _open_tiled_writer(path, shape, target, set_tags, **options) as write_labels,
            open_memberships_writer(target, shape, self.georeference) as write_memberships,
        ):

            def write(window: Window, labels: np.ndarray, memberships: np.ndarray) -> None:
                write_labels(window, labels[None])
                write_memberships(window, memberships)

            yield write
