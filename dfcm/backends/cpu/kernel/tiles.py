"""Tiles: blocks of 128 rows (256 in float32), scaled and transposed into cached scratch arrays.

A tile has one column per row of the data, so each SIMD lane processes a different row. `count` is
the number of data rows in a tile, and `width` is `count` rounded up to a multiple of the lanes.
"""

import functools
import math
import threading
from typing import NamedTuple

import numpy as np

from dfcm.backends.cpu.kernel import simd
from dfcm.backends.cpu.kernel.simd import broadcast, count_lanes, load, store
from dfcm.numerics.jit import compiled

# Row indices of `Tile.rows`. OBSERVED_WEIGHT is the weight times the fraction of observed features.
# SCALE multiplies a row's partial distances, or a sparse row; it is 0 if the row gets no cluster.
# MAX_MEMBERSHIP and LABEL_DISTANCE are the membership in, and squared distance to, that cluster.
WEIGHT, OBSERVED_WEIGHT, SCALE, LABEL, MAX_MEMBERSHIP, LABEL_DISTANCE = range(6)

CACHE_LINE = 64  # bytes
_FEATURE_BYTES = 1024  # per feature, so that a tile of narrow data fits in the L1 cache
# From this size on, skipping negligible terms of the weighted sums saves more time than it takes.
MANY_CLUSTERS, MANY_FEATURES = 48, 48
# Above this number of features, allocating a tile costs too much for a call with few rows.
MAX_TILE_FEATURES = 2**13
_NEGLIGIBLE_EPSILONS = 4  # skipped terms add about as much error as rounding does
NO_WEIGHTS = np.empty(0)
_thread_local = threading.local()


class PaddedTransform(NamedTuple):
    """Maps a row to `(row - shift) * factor`, then scales it to the norm `length` if nonzero."""

    shift: np.ndarray  # both arrays have length `pad_feature_count(n_features)`
    factor: np.ndarray
    length: float
    min_observed: int  # a row with fewer observed features gets no cluster


@functools.lru_cache(maxsize=64)
def build_identity_transform(
    n_features: int, min_observed: int = 1, dtype: np.dtype | None = None
) -> PaddedTransform:
    """Return the transform for rows that are already preprocessed."""
    shift = np.zeros(pad_feature_count(n_features), dtype)
    return PaddedTransform(shift, shift + 1, 0.0, min_observed)


class SparseWeights(NamedTuple):
    """The fuzzy weights of a tile that are not negligible, grouped by cluster."""

    ends: np.ndarray  # per cluster, the end of its range in `rows` and `weights`
    rows: np.ndarray
    weights: np.ndarray


class Tile(NamedTuple):
    """Scratch arrays of one thread. The first six have one column per row of the data."""

    points: np.ndarray  # transformed features
    observed: np.ndarray  # 0 where `points` was missing, else 1; set only if any is missing
    distances: np.ndarray  # squared
    memberships: np.ndarray
    fuzzy_weights: np.ndarray  # weight * membership**m
    rows: np.ndarray  # per-row values, indexed by WEIGHT and the constants after it
    transposed: np.ndarray  # `points.T` for large models only, followed by one scratch row
    is_transposed: np.ndarray  # one flag: whether `transposed` is up to date
    sparse_weights: SparseWeights
    feature_weight_sums: np.ndarray  # per cluster and feature, from tiles with missing values
    next_tile: np.ndarray  # for prefetching: its address, bytes per row and bytes per feature
    capacity: int  # simd.maximum number of data rows
    negligible: float  # allowed error of a cluster's sums, relative to its total weight


def pad_feature_count(n_features: int) -> int:
    """Round `n_features` up to a multiple of 4, the number that `simd.load_columns` loads."""
    return -(-n_features // 4) * 4


def pad_to_registers(count: int, itemsize: int) -> int:
    """Round `count` up to a multiple of the lanes of a 512-bit register."""
    return count + -count % (CACHE_LINE // itemsize)


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return zeros that start on a cache line. A load that spans two lines takes twice as long."""
    memory = np.zeros(math.prod(shape) + CACHE_LINE, dtype)
    start = -memory.ctypes.data % CACHE_LINE // dtype.itemsize
    return memory[start : start + math.prod(shape)].reshape(shape)


def get_scratch_tile(
    dtype: np.dtype, n_features: int, n_memberships: int, scratch_size: int = 0
) -> Tile:
    """Return the current thread's tile, whose scratch row has at least `scratch_size` items."""
    if not hasattr(_thread_local, "get_tile"):
        _thread_local.get_tile = functools.lru_cache(maxsize=16)(_allocate_tile)
    return _thread_local.get_tile(dtype, n_features, n_memberships, scratch_size)


def _allocate_tile(dtype: np.dtype, n_features: int, n_memberships: int, scratch_size: int) -> Tile:
    heights = [pad_feature_count(n_features)] * 2 + [n_memberships] * 3 + [LABEL_DISTANCE + 1]
    capacity, line_items = _FEATURE_BYTES // dtype.itemsize, CACHE_LINE // dtype.itemsize
    # Rows span an odd number of cache lines, so that consecutive rows map to different cache sets.
    block = allocate_aligned((sum(heights), capacity + line_items), dtype)
    is_large = n_memberships >= MANY_CLUSTERS and n_features >= MANY_FEATURES
    length = max(n_features, scratch_size, 1)
    length += -length % (4 * line_items) + line_items  # the widest vector spans 4 cache lines
    transposed = allocate_aligned((capacity * is_large + 1, length), dtype)
    max_terms = is_large * (n_memberships + 2) * capacity // 2
    terms = np.empty(max_terms, np.uint32), np.empty(max_terms, dtype)
    sparse_weights = SparseWeights(np.zeros(n_memberships, np.uintp), *terms)
    weight_sums = np.zeros((n_memberships, pad_feature_count(n_features)))
    buffers = transposed, np.zeros(1, bool), sparse_weights, weight_sums, np.zeros(3, np.intp)
    negligible = _NEGLIGIBLE_EPSILONS * float(np.finfo(dtype).eps)
    return Tile._make((*np.split(block, np.cumsum(heights)[:-1]), *buffers, capacity, negligible))


@compiled
def fill_weights(weights: np.ndarray, start: int, count: int, tile: Tile) -> int:
    """Load `count` weights (1 if `weights` is empty), pad with zeros, and return the width."""
    rows, step = tile.rows, count_lanes(tile.rows)
    width, tile.is_transposed[0] = -(-count // step) * step, False
    for i in range(0, width, step):
        store(rows, WEIGHT, i, 1.0)
    if len(weights):
        for i in range(count):
            rows[WEIGHT, i] = weights[np.uintp(start + i)]
    for i in range(count, width):
        rows[WEIGHT, i] = 0
    return width


@compiled
def fill_tile(
    values: np.ndarray,
    weights: np.ndarray,
    start: int,
    count: int,
    transform: PaddedTransform,
    tile: Tile,
) -> int:
    """Load and transform `count` rows from `start` with their weights, and return the width."""
    points, shift, factor = tile.points, transform.shift, transform.factor
    step, n_features = count_lanes(points), values.shape[1]
    row_stride, column_stride = values.strides
    width, n_vectorized = fill_weights(weights, start, count, tile), 0
    tile.next_tile[0] = values.ctypes.data + (start + count) * row_stride
    tile.next_tile[1] = row_stride
    tile.next_tile[2] = max(column_stride, step * values.itemsize)
    if row_stride == values.itemsize:
        n_vectorized = count // step * step
        for k in range(n_features):
            for i in range(0, n_vectorized, step):
                x = simd.load_like(values, start + i, k, points)
                store(points, k, i, (x - shift[k]) * factor[k])
    elif column_stride == values.itemsize and row_stride > 0:
        # Loading four columns can read up to three rows past the current one, so those must exist.
        n_vectorized = max(0, min(count, len(values) - start - 3)) // step * step
        for i in range(0, n_vectorized, step):
            for k in range(0, n_features, 4):
                a, b, c, d = simd.load_columns(values, start + i, k, points)
                store(points, k, i, (a - shift[k]) * factor[k])
                store(points, k + 1, i, (b - shift[k + 1]) * factor[k + 1])
                store(points, k + 2, i, (c - shift[k + 2]) * factor[k + 2])
                store(points, k + 3, i, (d - shift[k + 3]) * factor[k + 3])
            for k in range(n_features, len(points)):
                store(points, k, i, 0.0)
    for i in range(n_vectorized, width):
        row = start + min(i, count - 1)  # the padding repeats the last row
        for k in range(n_features):
            points[k, i] = (values[row, k] - shift[k]) * factor[k]
    if transform.length:
        _normalize_points(points, n_features, width, transform.length)
    return width


@compiled
def _normalize_points(points: np.ndarray, n_features: int, width: int, norm: float) -> None:
    """Scale each point to `norm`. A zero vector becomes NaN, and so gets no cluster."""
    for i in range(0, width, count_lanes(points)):
        squared_norm = broadcast(points, 0.0)
        for k in range(n_features):
            x = load(points, k, i)
            squared_norm += x * x
        factor = norm / simd.sqrt(squared_norm)
        for k in range(n_features):
            store(points, k, i, load(points, k, i) * factor)


@compiled
def transpose_points(tile: Tile, n_features: int, width: int) -> None:
    """Fill `tile.transposed`, and pad each of its rows with zeros to the end of a cache line."""
    points, transposed, tile.is_transposed[0] = tile.points, tile.transposed, True
    # The last vector reads past `points`, into the arrays that follow it in the same allocation.
    for k in range(0, n_features, count_lanes(points)):
        for i in range(0, width, 4):
            a, b, c, d = simd.load_columns(points, k, i, points)
            store(transposed, i, k, a)
            store(transposed, i + 1, k, b)
            store(transposed, i + 2, k, c)
            store(transposed, i + 3, k, d)
    end = n_features + -n_features % (CACHE_LINE // transposed.itemsize)
    for k in range(n_features, end, simd.count_register_lanes(transposed)):
        for i in range(width):
            store(transposed, i, k, simd.zero_register(transposed))


@compiled
def mask_missing(tile: Tile, n_features: int, width: int, min_observed: int) -> None:
    """Fill `tile.observed`, and replace NaN by 0. Rows below `min_observed` get weight 0."""
    points, rows = tile.points, tile.rows
    for i in range(0, width, count_lanes(points)):
        n_observed = broadcast(points, 0.0)
        for k in range(n_features):
            x = load(points, k, i)
            mask = simd.select_equal(x, x, 1.0, 0.0)
            store(tile.observed, k, i, mask)
            store(points, k, i, simd.select_equal(x, x, x, 0.0))
            n_observed += mask
        weight = simd.select_less(n_observed, min_observed, 0.0, load(rows, WEIGHT, i))
        store(rows, WEIGHT, i, weight)
        store(rows, OBSERVED_WEIGHT, i, weight * n_observed / n_features)
        row_scale = simd.select_less(n_observed, min_observed, 0.0, n_features / n_observed)
        store(rows, SCALE, i, row_scale)
