"""Overrides of the hooks in `dense` for CSR matrices, in time proportional to the nonzeros.

Distances are computed as |x|² - 2 x·v + |v|², which loses digits, so they always use float64.
"""

import math
from typing import NamedTuple

import numpy as np

from dfcm.backends.cpu.kernel import dense, simd, tiles
from dfcm.backends.cpu.kernel.dense import Inputs
from dfcm.backends.cpu.kernel.hooks import register_override
from dfcm.backends.cpu.kernel.products import sum_row
from dfcm.backends.cpu.kernel.simd import count_register_lanes, load_register, store
from dfcm.backends.cpu.kernel.tiles import CACHE_LINE, OBSERVED_WEIGHT, SCALE, WEIGHT, Tile
from dfcm.numerics.jit import inlined

_PREFETCH_BYTES = 256  # per feature; the hardware prefetcher loads the remainder
_ROUNDING_ERROR = 1e-14  # relative to |x|²; a smaller squared distance is set to 0


class CsrRows(NamedTuple):
    """A CSR matrix. The centers and the weighted sums are then transposed: one row per feature."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    center_squared_norms: np.ndarray


@inlined
def _prefetch_features(values: CsrRows, row: int, matrix: np.ndarray) -> None:
    """Prefetch `matrix[k]` for each nonzero feature `k` of `row`."""
    bounds = values.indptr[row : row + 2]
    for index in range(np.uintp(bounds[0]), np.uintp(bounds[-1])):
        address = matrix.ctypes.data + values.indices[index] * matrix.strides[0]
        for offset in range(0, min(matrix.strides[0], _PREFETCH_BYTES), CACHE_LINE):
            simd.prefetch(address + offset)


@register_override(dense.compute_tile_distances, CsrRows)
def _compute_distances(
    values: CsrRows, start: int, count: int, inputs: Inputs, tile: Tile, had_missing: bool
) -> tuple[int, bool]:
    (data, indices, indptr, center_norms), rows, products = values, tile.rows, tile.transposed
    width, has_missing = tiles.fill_weights(inputs.weights, start, count, tile), False
    for i in range(width):
        row = start + min(i, count - 1)
        begin, end, squared_norm = np.uintp(indptr[row]), np.uintp(indptr[row + 1]), 0.0
        _prefetch_features(values, row + 1, inputs.centers)
        for index in range(begin, end):
            squared_norm += np.float64(data[index]) ** 2
        for j in range(0, len(center_norms), count_register_lanes(products)):
            product = simd.zero_register(products)
            for index in range(begin, end):
                product += load_register(inputs.centers, indices[index], j) * data[index]
            store(products, 0, j, product)
        factor = 1.0
        if inputs.transform.length:  # a zero row cannot be normalized, and gets no cluster
            factor = inputs.transform.length / math.sqrt(squared_norm) if squared_norm else 0.0
        has_missing |= factor == 0
        rows[SCALE, i], squared_norm = factor, squared_norm * factor * factor
        rows[WEIGHT, i] = rows[OBSERVED_WEIGHT, i] = rows[WEIGHT, i] * (factor > 0)
        for j in range(len(center_norms)):
            distance = squared_norm + center_norms[j] - 2 * factor * products[0, j]
            tile.distances[j, i] = distance if distance > _ROUNDING_ERROR * squared_norm else 0.0
    return width, has_missing


@register_override(dense.accumulate, CsrRows)
def _accumulate(
    values: CsrRows,
    start: int,
    width: int,
    inputs: Inputs,
    tile: Tile,
    has_missing: bool,
    weight_sums: np.ndarray,
    sums: np.ndarray,
) -> bool:
    (data, indices, indptr, _), weights, n_clusters = values, tile.transposed, len(weight_sums)
    for j in range(n_clusters):
        weight_sums[j] += sum_row(tile.fuzzy_weights, j, width)
    for i in range(min(width, len(indptr) - 1 - start)):
        _prefetch_features(values, start + i + 1, sums)
        for j in range(n_clusters):
            weights[0, j] = tile.fuzzy_weights[j, i] * tile.rows[SCALE, i]
        for j in range(0, n_clusters, count_register_lanes(weights)):
            weight = load_register(weights, 0, j)
            for index in range(np.uintp(indptr[start + i]), np.uintp(indptr[start + i + 1])):
                k = indices[index]
                store(sums, k, j, load_register(sums, k, j) + weight * data[index])
    return False
