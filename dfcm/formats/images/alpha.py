"""Deciding whether a band that is tagged as alpha is a mask or data.

GDAL tags the fourth of four 8-bit bands as alpha by default, regardless of its content.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

# Enough visible pixels to estimate the fractions below without reading the entire band.
_MIN_SAMPLED_BLOCKS, _MIN_NONZERO_PIXELS = 8, 2**15
# In a mask, semi-transparent pixels occur only on edges, where they change monotonically.
_MAX_PARTIAL_FRACTION, _MAX_EXTREMA_FRACTION = 0.5, 0.05


def _sample_blocks(dataset: Any, index: int) -> Iterator[np.ndarray]:
    """Yield random blocks of band `index` until they contain enough nonzero pixels."""
    height, width = dataset.block_shapes[index - 1]
    rows, columns = -(-dataset.height // height), -(-dataset.width // width)
    order = np.random.default_rng(0).permutation(rows * columns)
    start, stop, nonzero_count = 0, _MIN_SAMPLED_BLOCKS, 0
    while start < len(order) and nonzero_count < _MIN_NONZERO_PIXELS:
        for block in np.sort(order[start:stop]).tolist():
            window = dataset.block_window(index, *divmod(block, columns))
            values = dataset.read(index, window=window)
            if dataset.nodata:  # a nodata border of 255 would otherwise count as opaque
                values[dataset.read(1, window=window) == dataset.nodata] = 0
            if count := int(np.count_nonzero(values)):
                nonzero_count += count
                yield values
        start, stop = stop, 2 * stop


def _count_extrema(values: np.ndarray, is_partial: np.ndarray) -> int:
    center, left, right = values[:, 1:-1], values[:, :-2], values[:, 2:]
    is_extremum = (center > np.maximum(left, right)) | (center < np.minimum(left, right))
    return int(np.count_nonzero(is_extremum & is_partial[:, 1:-1]))


def is_plausible_mask(dataset: Any, index: int) -> bool:
    """Whether band `index` of a rasterio dataset is transparent or opaque, except for soft edges.

    Soft edges are a minority of the visible pixels, and are ramps with few local extrema.
    """
    blocks = list(_sample_blocks(dataset, index))
    opaque = max((block.max() for block in blocks), default=0)
    nonzero_count = partial_count = extrema_count = 0
    for block in blocks:
        is_partial = (block != 0) & (block != opaque)
        nonzero_count += int(np.count_nonzero(block))
        if count := int(np.count_nonzero(is_partial)):
            partial_count += count
            extrema_count += _count_extrema(block, is_partial)
    # A mask reaches full opacity, which is 2**n - 1: for example 1, 255 or 65535.
    is_full_scale = opaque >= 1 and np.log2(float(opaque) + 1) % 1 == 0
    has_few_partial = partial_count <= _MAX_PARTIAL_FRACTION * nonzero_count
    has_few_extrema = extrema_count <= _MAX_EXTREMA_FRACTION * nonzero_count
    return not partial_count or bool(is_full_scale and has_few_partial and has_few_extrema)
