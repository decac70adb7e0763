"""Model-independent SIMD routines: scaling, moments, distances and per-cluster sums."""

import math

import numpy as np

from dfcm.backends.base import AffineTransform
from dfcm.backends.cpu import launch
from dfcm.backends.cpu.kernel import formulas, products, simd, tiles
from dfcm.backends.cpu.kernel.simd import broadcast, count_lanes, load, store
from dfcm.backends.cpu.kernel.tiles import NO_WEIGHTS, Tile, fill_tile
from dfcm.models.fcm import Model
from dfcm.numerics.arrays import convert_to_float
from dfcm.numerics.jit import compiled, entry_point
from dfcm.numerics.moments import COUNT, MAX, MEAN, MIN, SQUARES, WEIGHT, Moments, merge_moments
from dfcm.numerics.sparse import Matrix, SparseRows

_Transform = tiles.PaddedTransform
_FLOAT64 = np.dtype(np.float64)


@entry_point(n_inputs=2)
def _copy_transformed(
    values: np.ndarray,
    weights: np.ndarray,
    transform: _Transform,
    tile: Tile,
    out: np.ndarray,
    offset: int,
) -> None:
    for start in range(0, len(values), tile.capacity):
        count = min(tile.capacity, len(values) - start)
        fill_tile(values, weights, start, count, transform, tile)
        for k in range(len(out)):
            source, target = tile.points[k], out[k, offset + start :]
            for i in range(np.uintp(count)):
                target[i] = source[i]


def apply_transform(
    values: np.ndarray, transform: AffineTransform, out: np.ndarray, offset: int
) -> None:
    """See `Backend.apply_transform`."""
    values, padded = convert_to_float(values), launch.pad_transform(transform)
    tile = tiles.get_scratch_tile(_FLOAT64, len(out), 0)
    _copy_transformed(values, NO_WEIGHTS, padded, tile, out, offset, key=(values.dtype, out.dtype))


@entry_point(n_inputs=2)
def _standardize_rows(
    values: np.ndarray, weights: np.ndarray, identity: _Transform, tile: Tile, out: np.ndarray
) -> None:
    points, n_features = tile.points, values.shape[1]
    for start in range(0, len(values), tile.capacity):
        count = min(tile.capacity, len(values) - start)
        width = fill_tile(values, weights, start, count, identity, tile)
        for i in range(0, width, count_lanes(points)):
            # Subtracting the row's simd.maximum first makes a constant row exactly 0.
            row_max = broadcast(points, -math.inf)
            for k in range(n_features):
                row_max = simd.maximum(load(points, k, i), row_max)
            n_observed = mean = squares = broadcast(points, 0.0)
            for k in range(n_features):
                x = load(points, k, i)
                n_observed += simd.select_equal(x, x, 1.0, 0.0)
                mean += simd.select_equal(x, x, x - row_max, 0.0)
            mean /= n_observed
            for k in range(n_features):
                x = load(points, k, i) - row_max - mean
                squares += simd.select_equal(x, x, x * x, 0.0)
            factor = simd.sqrt(n_observed / squares)
            for k in range(n_features):
                store(out, k, start + i, (load(points, k, i) - row_max - mean) * factor)


def standardize_rows(values: np.ndarray) -> np.ndarray:
    """See `Backend.standardize_rows`."""
    n_rows, n_features = values.shape
    tile = tiles.get_scratch_tile(_FLOAT64, n_features, 0)
    out = np.empty((n_features, n_rows + tile.capacity))  # the last store writes a full vector
    identity = tiles.build_identity_transform(n_features)
    _standardize_rows(values.astype(_FLOAT64, copy=False), NO_WEIGHTS, identity, tile, out)
    return out[:, :n_rows].T


@compiled
def _add_tile_moments(
    tile: Tile, n_features: int, width: int, observed: np.ndarray | None, table: np.ndarray
) -> None:
    """Merge a tile into `table`. If `observed` is None, Numba removes the code for NaN."""
    points, rows, step = tile.points, tile.rows, count_lanes(tile.points)
    weight = products.sum_row(rows, tiles.WEIGHT, width)
    for k in range(n_features):
        weights = weighted_sum = squares = broadcast(points, 0.0)
        low, high = broadcast(points, table[MIN, k]), broadcast(points, table[MAX, k])
        for i in range(0, width, step):
            x, w = load(points, k, i), load(rows, tiles.WEIGHT, i)
            if observed is not None:
                w *= load(observed, k, i)
                weights += w
            weighted_sum += w * x
            low = simd.minimum(simd.select_less(0.0, w, x, low), low)
            high = simd.maximum(simd.select_less(0.0, w, x, high), high)
        weight = weight if observed is None else simd.sum_lanes(weights)
        mean = simd.sum_lanes(weighted_sum) / weight
        for i in range(0, width, step):
            offset, w = load(points, k, i) - mean, load(rows, tiles.WEIGHT, i)
            squares += (w if observed is None else w * load(observed, k, i)) * offset * offset
        merge_moments(table, k, weight, mean, simd.sum_lanes(squares))
        if simd.mask_greater(high, table[MAX, k]) | simd.mask_greater(low * -1.0, -table[MIN, k]):
            # Two unused rows of the tile serve as scratch space to reduce the lanes.
            store(rows, tiles.MAX_MEMBERSHIP, 0, low)
            store(rows, tiles.LABEL_DISTANCE, 0, high)
            for lane in range(step):
                table[MIN, k] = min(table[MIN, k], rows[tiles.MAX_MEMBERSHIP, lane])
                table[MAX, k] = max(table[MAX, k], rows[tiles.LABEL_DISTANCE, lane])


@entry_point(n_inputs=2)
def _add_dense_moments(
    values: np.ndarray, weights: np.ndarray, identity: _Transform, tile: Tile, table: np.ndarray
) -> None:
    n_features = values.shape[1]
    for start in range(0, len(values), tile.capacity):
        count = min(tile.capacity, len(values) - start)
        width = fill_tile(values, weights, start, count, identity, tile)
        if not formulas.has_nan(tile.points, n_features, width):
            _add_tile_moments(tile, n_features, width, None, table)
            for k in range(n_features):
                table[COUNT, k] += count
            continue
        tiles.mask_missing(tile, n_features, width, identity.min_observed)
        _add_tile_moments(tile, n_features, width, tile.observed, table)
        for k in range(n_features):
            padding = (width - count) * tile.observed[k, count - 1]  # copies of the last row
            table[COUNT, k] += products.sum_row(tile.observed, k, width) - padding


@entry_point(n_inputs=4)
def _add_sparse_moments(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Use raw sums of squares, which do not cancel because sparse means are near 0."""
    total_weight, n_weighted = 0.0, 0
    for row in range(len(indptr) - 1):
        weight = weights[row] if len(weights) else 1.0
        total_weight, n_weighted = total_weight + weight, n_weighted + (weight > 0)
        for index in range(indptr[row], indptr[row + (weight > 0)]):
            x, column = data[index], out[:, indices[index]]
            column[MEAN] += weight * x
            column[SQUARES] += weight * x * x
            column[MIN], column[MAX] = min(column[MIN], x), max(column[MAX], x)
            column[COUNT] += 1
    for k in range(out.shape[1]):
        column = out[:, k]
        if column[COUNT] < n_weighted:  # the feature has implicit zeros
            column[MIN], column[MAX] = min(column[MIN], 0.0), max(column[MAX], 0.0)
        column[WEIGHT], column[COUNT] = total_weight, len(indptr) - 1
        column[MEAN] = column[MEAN] / total_weight if total_weight else 0.0
        column[SQUARES] = max(column[SQUARES] - total_weight * column[MEAN] ** 2, 0.0)


def compute_moments(values: Matrix, weights: np.ndarray | None, min_observed: int = 1) -> Moments:
    """See `Backend.compute_moments`."""
    n_features, weights = values.shape[1], launch.convert_weights(weights)
    table = np.zeros((COUNT + 1, n_features))
    table[MIN], table[MAX] = np.inf, -np.inf
    if isinstance(values, SparseRows):
        data = values.data.astype(_FLOAT64, copy=False)
        _add_sparse_moments(data, values.indices, values.indptr, weights, table)
    else:
        values = convert_to_float(values)
        identity = tiles.build_identity_transform(n_features, min_observed)
        tile = tiles.get_scratch_tile(_FLOAT64, n_features, 0)
        _add_dense_moments(values, weights, identity, tile, table, key=values.dtype)
    return Moments(table)


def _expand_distances(dot_products: np.ndarray, *squared_norms: np.ndarray) -> np.ndarray:
    """Return |x|² + |v|² - 2 x·v, with results within rounding error set to 0."""
    norms = squared_norms[0] + squared_norms[1][:, None]
    distances = norms - 2 * dot_products
    return np.where(distances > 100 * np.finfo(dot_products.dtype).eps * norms, distances, 0)


def compute_squared_distances(points: Matrix, centers: Matrix) -> np.ndarray:
    """See `Backend.compute_squared_distances`."""
    if isinstance(points, SparseRows):
        norms = [rows.compute_squared_norms() for rows in (points, centers)]
        return _expand_distances((centers.tocsr() @ points.tocsr().T).toarray(), *norms)
    if points.shape[1] > tiles.MAX_TILE_FEATURES:
        points, centers = (rows - centers.mean(axis=0) for rows in (points, centers))
        norms = [np.einsum("ij,ij->i", rows, rows) for rows in (points, centers)]
        return _expand_distances(centers @ points.T, *norms)
    dtype = np.result_type(points.dtype, centers.dtype, np.float32)
    identity = tiles.build_identity_transform(points.shape[1], 1, dtype)
    batch = launch.KernelBatch(convert_to_float(points, dtype), NO_WEIGHTS, identity, points.shape)
    return launch.predict_batch(batch, Model(centers, 2.0), distance_matrix=True).distance_matrix


@entry_point(n_inputs=2)
def _add_rows_by_cluster(
    values: np.ndarray, labels: np.ndarray, is_complete: bool, totals: np.ndarray
) -> None:
    sums, missing_counts, (n_rows, n_features) = totals[0], totals[1], values.shape
    step, row_stride = simd.count_register_lanes(sums), values.strides[0]
    is_vectorizable = is_complete and values.strides[1] == values.itemsize
    for i in range(n_rows):
        if not labels[i] >= 0:
            continue
        j = np.uintp(np.intp(labels[i]))
        # A row's last load extends into the following rows; that excess is added to the padding.
        if is_vectorizable and (n_rows - 1 - i) * row_stride >= step * values.itemsize:
            for k in range(0, n_features, step):
                x = simd.load_register_like(values, i, k, sums)
                store(sums, j, k, simd.load_register(sums, j, k) + x)
            continue
        for k in range(np.uintp(n_features)):
            if values[i, k] == values[i, k]:
                sums[j, k] += values[i, k]
            else:
                missing_counts[j, k] += 1


def sum_by_cluster(
    values: np.ndarray, labels: np.ndarray, n_clusters: int, is_complete: bool = False
) -> np.ndarray:
    """See `Backend.sum_by_cluster`."""
    values, n_features = convert_to_float(values), values.shape[1]
    shape = 2, n_clusters, tiles.pad_to_registers(n_features, _FLOAT64.itemsize)
    totals = tiles.allocate_aligned(shape, _FLOAT64)
    _add_rows_by_cluster(values, labels, is_complete, totals, key=values.dtype)
    return totals[:, :, :n_features]
