"""Overrides of the hooks in `dense` that evaluate only each point's candidate clusters.

Row s of a tile then holds slot s of each candidate list, and one more row represents all other
centers. The hooks compute the changes in distances and statistics since the lists were refreshed,
with 16-bit products. The solver uses these approximate results only to propose steps.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from dfcm.backends.cpu.kernel import dense, simd
from dfcm.backends.cpu.kernel.candidate_selection import MAX_CANDIDATES, TILE_ROWS, CandidateLists
from dfcm.backends.cpu.kernel.dense import Inputs
from dfcm.backends.cpu.kernel.hooks import register_override
from dfcm.backends.cpu.kernel.quantization import QuantizedRows, convert_sums, multiply_add
from dfcm.backends.cpu.kernel.simd import count_lanes, load_register, store
from dfcm.backends.cpu.kernel.tiles import Tile, fill_weights
from dfcm.numerics.jit import compiled, inlined

# A change in a fuzzy weight is deferred until it exceeds this fraction of the tile's RMS change.
_MIN_RELATIVE_CHANGE = 0.1


class CenterShifts(NamedTuple):
    """Quantized displacements of the centers since the last refresh."""

    packed: np.ndarray  # `QuantizedRows.values`, viewed as float32
    units: np.ndarray
    norm_changes: np.ndarray  # change in each center's squared norm

    @classmethod
    def from_centers(cls, before: np.ndarray, after: np.ndarray) -> Self:
        """Quantize `after - before`."""
        moves = after - before
        values, units = QuantizedRows.allocate(*moves.shape).fill(slice(None), moves)
        norm_changes = np.vecdot(moves, moves) + 2 * np.vecdot(moves, before)
        return cls(values.view(np.float32), units, norm_changes)


class CandidateRows(NamedTuple):
    """Quantized points with their candidate lists."""

    points: np.ndarray  # `QuantizedRows.values`
    packed: np.ndarray  # `points`, viewed as float32
    units: np.ndarray
    lists: CandidateLists
    moves: CenterShifts
    weighted_sums: np.ndarray  # output, in float32 to halve the memory traffic
    # Scratch arrays, each with three more items than a tile can have pairs.
    products: np.ndarray
    pending: np.ndarray


@compiled
def _get_pair_range(lists: CandidateLists, start: int) -> tuple[np.uintp, np.uintp]:
    return lists.starts[start // TILE_ROWS], lists.starts[start // TILE_ROWS + 1]


@inlined
def _add_product(
    sums: simd.Vector, points: np.ndarray, i: int, moves: np.ndarray, j: int, k: int
) -> simd.Vector:
    return multiply_add(sums, load_register(points, i, k), load_register(moves, j, k))


@compiled
def _compute_products(
    values: CandidateRows, start: int, rows: np.ndarray, clusters: np.ndarray
) -> None:
    """Fill `values.products` with each pair's dot product of point and center displacement."""
    points, moves, products = values.packed[start:], values.moves.packed, values.products
    last, row_bytes = len(rows) - 1, points.strides[0]
    for p in range(0, len(rows), 4):
        q, r, s = min(p + 1, last), min(p + 2, last), min(p + 3, last)
        address = points.ctypes.data + (TILE_ROWS + min(p // 4, TILE_ROWS)) * row_bytes
        a = b = c = d = simd.zero_register(points)
        for k in range(0, points.shape[1], simd.count_register_lanes(points)):
            simd.prefetch(address + k * points.itemsize)
            a = _add_product(a, points, rows[p], moves, clusters[p], k)
            b = _add_product(b, points, rows[q], moves, clusters[q], k)
            c = _add_product(c, points, rows[r], moves, clusters[r], k)
            d = _add_product(d, points, rows[s], moves, clusters[s], k)
        products[p], products[p + 1] = (
            simd.sum_lanes(convert_sums(a)),
            simd.sum_lanes(convert_sums(b)),
        )
        products[p + 2], products[p + 3] = (
            simd.sum_lanes(convert_sums(c)),
            simd.sum_lanes(convert_sums(d)),
        )


@register_override(dense.compute_tile_distances, CandidateRows)
def _compute_distances(
    values: CandidateRows, start: int, count: int, inputs: Inputs, tile: Tile, had_missing: bool
) -> tuple[int, bool]:
    width, distances = fill_weights(inputs.weights, start, count, tile), tile.distances
    for i in range(0, width, count_lanes(distances)):
        for slot in range(MAX_CANDIDATES):
            store(distances, slot, i, math.inf)
    for i in range(width):
        distances[MAX_CANDIDATES, i] = values.lists.unlisted_distances[start + min(i, count - 1)]
    (rows, slots, clusters, previous, _), moves = values.lists.pairs, values.moves
    (first, end), products = _get_pair_range(values.lists, start), values.products
    _compute_products(values, start, rows[first:end], clusters[first:end])
    for index in range(first, end):
        i, j = rows[index], clusters[index]
        product = products[index - first] * values.units[np.uintp(start + i)] * moves.units[j]
        distances[slots[index], i] = max(previous[index] + moves.norm_changes[j] - 2 * product, 0.0)
    return width, False


@register_override(dense.accumulate, CandidateRows)
def _accumulate(
    values: CandidateRows,
    start: int,
    width: int,
    inputs: Inputs,
    tile: Tile,
    has_missing: bool,
    weight_sums: np.ndarray,
    weighted_sums: np.ndarray,
) -> bool:
    (rows, slots, clusters, _, counted), weights = values.lists.pairs, tile.fuzzy_weights
    points, units, changes = values.points[start:], values.units[start:], values.weighted_sums
    (first, end), squares = _get_pair_range(values.lists, start), 0.0
    for index in range(first, end):
        squares += (weights[slots[index], rows[index]] - counted[index]) ** 2
    threshold = _MIN_RELATIVE_CHANGE * math.sqrt(squares / (end - first))
    pending, n_pending = values.pending, np.uintp(0)
    for index in range(first, end):  # branchless, because the condition is unpredictable
        pending[n_pending] = index
        n_pending += np.uintp(abs(weights[slots[index], rows[index]] - counted[index]) > threshold)
    for index in pending[:n_pending]:
        i, j = rows[index], clusters[index]
        change = weights[slots[index], i] - counted[index]
        counted[index], weight_sums[j] = weights[slots[index], i], weight_sums[j] + change
        factor = np.float32(change * units[i])
        for k in range(0, changes.shape[1], simd.count_register_lanes(changes)):
            x = simd.load_register_like(points, i, k, changes)
            store(changes, j, k, load_register(changes, j, k) + x * factor)
    return False
