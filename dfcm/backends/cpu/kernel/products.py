"""The matrix product of a tile's fuzzy weights and points, which gives the weighted sums."""

import numpy as np

from dfcm.backends.cpu.kernel import simd, tiles
from dfcm.backends.cpu.kernel.simd import broadcast, count_lanes, load, store
from dfcm.backends.cpu.kernel.tiles import CACHE_LINE, MANY_CLUSTERS, MANY_FEATURES, Tile
from dfcm.numerics.jit import compiled

# Time for one term of the sparse product, relative to one term of the dense product.
_SPARSE_TERM_COST = 2


@compiled
def sum_row(matrix: np.ndarray, row: int, width: int) -> float:
    """Return the sum of `matrix[row, :width]`, where `width` is a multiple of the lanes."""
    running_sum = broadcast(matrix, 0.0)
    for i in range(0, width, count_lanes(matrix)):
        running_sum += load(matrix, row, i)
    return simd.sum_lanes(running_sum)


@compiled
def add_products(
    left: np.ndarray, right: np.ndarray, n_left: int, n_right: int, width: int, sums: np.ndarray
) -> None:
    """Add `left[:n_left, :width] @ right[:n_right, :width].T` to `sums`.

    The rows of `right` and the columns of `sums` must be padded as by `pad_feature_count`.
    """
    blocked_count = n_left // 4 * 4
    for k in range(0, n_right, simd.count_registers(right)):
        for j in range(0, blocked_count, 4):
            a = b = c = d = broadcast(right, 0.0)
            for i in range(0, width, simd.count_register_lanes(right)):
                x = simd.load_stacked(right, k, i)
                a += x * simd.load_repeated(left, j, i)
                b += x * simd.load_repeated(left, j + 1, i)
                c += x * simd.load_repeated(left, j + 2, i)
                d += x * simd.load_repeated(left, j + 3, i)
            simd.add_register_sums(sums, j, k, a)
            simd.add_register_sums(sums, j + 1, k, b)
            simd.add_register_sums(sums, j + 2, k, c)
            simd.add_register_sums(sums, j + 3, k, d)
        for j in range(blocked_count, n_left):
            a = broadcast(right, 0.0)
            for i in range(0, width, simd.count_register_lanes(right)):
                a += simd.load_stacked(right, k, i) * simd.load_repeated(left, j, i)
            simd.add_register_sums(sums, j, k, a)


@compiled
def _append_weights(tile: Tile, j: int, width: int, tolerance: float, end: np.uintp) -> np.uintp:
    """Append cluster `j` to `tile.sparse_weights` at `end`, and return the new end.

    Small weights that sum to at most `tolerance` are dropped.
    """
    weights, threshold, (_, rows, values) = tile.fuzzy_weights, tolerance / 4, tile.sparse_weights
    for _ in range(4):  # the last threshold is below `tolerance / width`, so it needs no test
        dropped = broadcast(weights, 0.0)
        for i in range(0, width, count_lanes(weights)):
            dropped += simd.select_less(threshold, load(weights, j, i), 0.0, load(weights, j, i))
        if simd.sum_lanes(dropped) <= tolerance:
            break
        threshold /= 4
    for i in range(0, width, count_lanes(weights)):
        mask = simd.mask_greater(load(weights, j, i), threshold)
        while mask:
            row = np.uintp(i) + simd.count_trailing_zeros(mask)
            rows[end], values[end] = row, weights[j, row]
            mask, end = mask & (mask - np.uint64(1)), end + np.uintp(1)
    return end


@compiled
def _add_sparse_product(tile: Tile, n_features: int, sums: np.ndarray) -> None:
    """Add `tile.sparse_weights @ tile.transposed` to `sums`."""
    points, (ends, rows, weights) = tile.transposed, tile.sparse_weights
    scratch_row, step = len(points) - 1, count_lanes(points)
    # Features are the outer loop, so that each block of them stays in L1 cache for all clusters.
    for k in range(0, n_features, step):
        begin, count = np.uintp(0), np.uintp(min(step, n_features - k))
        for j in range(len(sums)):
            address = sums.ctypes.data + (j + 3) * sums.strides[0] + k * sums.itemsize
            for offset in range(0, step * sums.itemsize, CACHE_LINE):
                simd.prefetch(address + offset)
            if begin == ends[j]:
                continue
            product = broadcast(points, 0.0)
            for index in range(begin, ends[j]):
                product += load(points, rows[index], k) * weights[index]
            store(points, scratch_row, 0, product)
            begin, target = ends[j], sums[j, k:]
            if count == step:
                for lane in range(0, step, count_lanes(sums)):
                    widened = simd.load_like(points, scratch_row, lane, sums)
                    store(sums, j, k + lane, load(sums, j, k + lane) + widened)
            else:
                for index in range(count):
                    target[index] += points[scratch_row, index]


@compiled
def add_weighted_sums(
    tile: Tile, n_features: int, width: int, weight_sums: np.ndarray, weighted_sums: np.ndarray
) -> None:
    """Add the tile to both sums. With many clusters, negligible fuzzy weights are skipped."""
    weights, n_clusters, tile_weight, total_weight = tile.fuzzy_weights, len(weight_sums), 0.0, 0.0
    for j in range(n_clusters):
        weight = sum_row(weights, j, width)
        weight_sums[j] += weight
        tile_weight, total_weight = tile_weight + weight, total_weight + weight_sums[j]
    is_sparse, end = n_clusters >= MANY_CLUSTERS and n_features >= MANY_FEATURES, np.uintp(0)
    tolerance = tile.negligible * tile_weight / total_weight
    for j in range(n_clusters * is_sparse):
        end = _append_weights(tile, j, width, tolerance * weight_sums[j], end)
        tile.sparse_weights.ends[j] = end
        if end * _SPARSE_TERM_COST > n_clusters * width:
            is_sparse = False
            break
    if not is_sparse:
        add_products(weights, tile.points, n_clusters, n_features, width, weighted_sums)
        return
    if not tile.is_transposed[0]:
        tiles.transpose_points(tile, n_features, width)
    _add_sparse_product(tile, n_features, weighted_sums)
