"""NumPy and Dask arrays as images, and datasets of their windows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dfcm.datasets.images.chunks import Selection, WindowChunk
from dfcm.datasets.images.scene import Scene
from dfcm.datasets.images.windows import pad_window
from dfcm.execution import Dataset, Engine, from_blocks
from dfcm.formats.images.image import Image, Pixels, Window, build_band_names

_MAX_BLOCK_PIXELS = 2**22  # windows align with Dask blocks up to this size, and split larger ones


class ArrayImage(Image):
    """A NumPy or Dask array with the bands first."""

    def __init__(
        self, array: Any, name: str, bands: Sequence[str] = (), nodata: Sequence[float | None] = ()
    ) -> None:
        self.array, self.name, self.shape, self.nodata = array, name, array.shape[1:], nodata
        self.bands, self.is_lazy = bands or build_band_names(len(array)), hasattr(array, "dask")
        self.dtype = np.dtype(np.uint8) if array.dtype == bool else array.dtype.newbyteorder("=")
        block = array.chunksize[1:] if self.is_lazy else ()
        self.block = block if 1 < math.prod(block) <= _MAX_BLOCK_PIXELS else (1,) * len(self.shape)

    def read(self, window: Window) -> Pixels:
        values = self.array[:, *window]
        if not np.ma.is_masked(values):
            return Pixels(np.asarray(values, self.dtype))
        return Pixels(np.where(values.mask, np.float32("nan"), values.data))


def _build_chunk(
    window: Window, selection: Selection, nodata: Sequence[Any], values: Any, mask: Any = None
) -> WindowChunk:
    mask_image = None if mask is None else ArrayImage(mask, "")
    return WindowChunk(Scene([ArrayImage(values, "", (), nodata)], mask_image), window, selection)


def build_array_dataset(
    engine: Engine, scene: Scene, windows: Sequence[Window], selection: Selection
) -> Dataset:
    """Build one chunk per window. Each holds only its own slices, to limit data transfer."""
    arrays = [image.array for image in (scene.first, scene.mask) if isinstance(image, ArrayImage)]
    margin, width, nodata = int(selection.has_neighbors), len(selection.bands), scene.first.nodata
    padded = [pad_window(window, scene.shape, margin) for window in windows]
    if any(hasattr(array, "dask") for array in arrays):
        block_shape = (-1, *(part.stop for part in windows[0]))
        arguments = [(inner, selection, nodata) for _, inner in padded]
        chunks, graph = from_blocks(_build_chunk, arguments, arrays, block_shape, margin)
        return Dataset(engine, chunks, None, width, scene.dtype, graph)
    chunks = [
        _build_chunk(inner, selection, nodata, *(array[:, *outer] for array in arrays))
        for outer, inner in padded
    ]
    return Dataset(engine, engine.scatter_chunks(chunks), None, width, scene.dtype)
