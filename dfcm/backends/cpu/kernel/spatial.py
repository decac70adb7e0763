"""Spatial fuzzy c-means for images: FCM_S1 (Chen and Zhang 2004).

For a pixel x, the mean y of its neighbors, the spatial weight a, and s = a / (1 + a),

    |x - v|² + a |y - v|² = (1 + a) (|x + s (y - x) - v|² + s (1 - s) |x - y|²).

This is standard FCM on the blend x + s (y - x), with a per-pixel offset added to every distance.
"""

from typing import NamedTuple

import numpy as np

from dfcm.backends.cpu.kernel import dense, formulas
from dfcm.backends.cpu.kernel.hooks import register_override
from dfcm.backends.cpu.kernel.simd import broadcast, count_lanes, load, select_equal, store
from dfcm.backends.cpu.kernel.tiles import MAX_MEMBERSHIP, Tile, fill_tile, mask_missing


class SpatialRows(NamedTuple):
    """Pixel values and the means of their neighbors, both of shape (n_pixels, n_features)."""

    values: np.ndarray
    neighbors: np.ndarray
    blend_weight: float  # s
    offset_factor: float  # multiplies |x - y|²

    @property
    def any_layout(self) -> bool:
        """Tells `jit.entry` that the arrays may have any memory layout."""
        return True

    @classmethod
    def from_pixels(cls, values: np.ndarray, neighbors: np.ndarray, alpha: float) -> "SpatialRows":
        """Create from raw pixel values and the spatial weight `alpha`."""
        s = alpha / (1 + alpha)
        return cls(values, neighbors, s, s * (1 - s))

    @classmethod
    def from_blended(cls, blends: np.ndarray, neighbors: np.ndarray, alpha: float) -> "SpatialRows":
        """Create from values that are already blended with `neighbors`."""
        return cls(blends, neighbors, 0.0, float(alpha))


@register_override(dense.compute_tile_distances, SpatialRows)
def _compute_distances(
    pixels: SpatialRows, start: int, count: int, inputs: dense.Inputs, tile: Tile, had_missing: bool
) -> tuple[int, bool]:
    weights, transform, centers, parameters = inputs
    points, means, rows, n_features = tile.points, tile.observed, tile.rows, centers.shape[1]
    width = fill_tile(pixels.neighbors, weights, start, count, transform, tile)
    for k in range(n_features):
        for i in range(0, width, count_lanes(points)):
            store(means, k, i, load(points, k, i))
    fill_tile(pixels.values, weights, start, count, transform, tile)
    for i in range(0, width, count_lanes(points)):
        squares = broadcast(points, 0.0)
        for k in range(n_features):
            delta = load(means, k, i) - load(points, k, i)
            store(points, k, i, load(points, k, i) + delta * pixels.blend_weight)
            squares += delta * delta
        # This row is unused until the labels are set.
        store(rows, MAX_MEMBERSHIP, i, squares * pixels.offset_factor)
    has_missing = formulas.has_nan(rows[MAX_MEMBERSHIP:], np.intp(1), width)
    if has_missing:  # a pixel with any missing value gets no cluster
        mask_missing(tile, n_features, width, n_features)
    formulas.compute_distances(parameters, tile, centers, width)
    for i in range(0, width, count_lanes(points)):
        offset = load(rows, MAX_MEMBERSHIP, i)
        offset = select_equal(offset, offset, offset, 0.0)
        for j in range(len(centers)):
            store(tile.distances, j, i, load(tile.distances, j, i) + offset)
    return width, has_missing
