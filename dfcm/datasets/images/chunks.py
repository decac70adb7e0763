"""A chunk of an image: the valid pixels of one window, as rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dfcm.datasets.images.neighbors import compute_neighbor_means
from dfcm.datasets.images.scene import Scene
from dfcm.datasets.images.windows import get_window_shape, pad_window
from dfcm.datasets.tables.filters import Filter
from dfcm.execution import Batch
from dfcm.formats.images.image import ImageFile, Pixels, Window


class Selection(NamedTuple):
    """The bands and pixels to read from each window."""

    bands: Sequence[int]
    sentinels: Sequence[float] = ()  # missing values, in addition to the image's nodata
    has_neighbors: bool = False
    filter: Filter | None = None
    filter_bands: Sequence[int] = ()  # the band index of each of `filter.names`

    def get_row_bytes(self, dtype: np.dtype) -> int:
        return len(self.bands) * (dtype.itemsize + max(dtype.itemsize, 4) * self.has_neighbors)


@dataclass(frozen=True)
class WindowChunk:
    scene: Scene
    window: Window
    selection: Selection

    is_quick_to_read = True

    @property
    def is_in_files(self) -> bool:
        return isinstance(self.scene.first, ImageFile)

    @property
    def is_worth_spilling(self) -> bool:
        return self.is_in_files or self.selection.has_neighbors

    @property
    def nbytes(self) -> int:
        pixel_count = math.prod(get_window_shape(self.window))
        return pixel_count * self.selection.get_row_bytes(self.scene.dtype)

    @property
    def n_rows(self) -> int:
        is_valid = self._read(self.window).is_valid
        return math.prod(get_window_shape(self.window)) if is_valid is None else int(is_valid.sum())

    def _read(self, window: Window) -> Pixels:
        bands, sentinels, _, row_filter, filter_bands = self.selection
        if not row_filter:
            return self.scene.read(window, bands, sentinels)
        values, is_valid = self.scene.read(window, [*bands, *filter_bands], sentinels)
        values, flat = values[: len(bands)], values[len(bands) :].reshape(len(filter_bands), -1)
        columns = dict(zip(row_filter.names, map(pa.array, flat), strict=True))
        matches = row_filter.select_rows(columns, flat.shape[1], ".").reshape(values.shape[1:])
        return Pixels(values, matches if is_valid is None else matches & is_valid)

    def __iter__(self) -> Iterator[Batch]:
        has_neighbors = self.selection.has_neighbors
        outer, inner = pad_window(self.window, self.scene.shape, int(has_neighbors))
        values, is_valid = self._read(outer)
        origins = None if is_valid is None else np.flatnonzero(is_valid[inner])

        def to_rows(array: np.ndarray) -> np.ndarray:
            flat = array[:, *inner].reshape(len(array), -1)
            if origins is None:
                return flat.T
            is_interleaved = flat.T.flags.c_contiguous
            return flat.T.take(origins, 0) if is_interleaved else flat.take(origins, 1).T

        if not len(rows := to_rows(values)):
            return iter(())
        neighbors = None
        if has_neighbors:
            if values.dtype.kind == "f" and not (finite := np.isfinite(values).all(axis=0)).all():
                is_valid = finite if is_valid is None else is_valid & finite
            neighbors = to_rows(compute_neighbor_means(values, is_valid))
        indices = None if origins is None else origins.astype(np.int32)
        return iter([Batch(rows, neighbors=neighbors, origins=indices)])
