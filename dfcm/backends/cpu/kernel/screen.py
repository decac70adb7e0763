"""Distance screening for many high-dimensional centers: approximate first, then refine.

All distances are computed from int16 points and centers, to about five digits. A distance is then
recomputed exactly, unless its membership is so small that the error is below float32 rounding.
"""

import math
from typing import NamedTuple

import numpy as np

from dfcm.backends.cpu.kernel import formulas, simd, tiles
from dfcm.backends.cpu.kernel.hooks import register_override
from dfcm.backends.cpu.kernel.powers import exp2, log2
from dfcm.backends.cpu.kernel.quantization import convert_sums, multiply_add, pack
from dfcm.backends.cpu.kernel.simd import broadcast, count_lanes, load, store
from dfcm.backends.cpu.kernel.tiles import LABEL_DISTANCE, MANY_FEATURES, Tile
from dfcm.models.fcm import Model
from dfcm.numerics.jit import compiled, get_cpu_features, inlined

# Norms after quantization, whose product must fit in int32. Centers get more precision, because
# their error is the same for all rows and does not average out.
_POINT_NORM, _CENTER_NORM = 15_500.0, 130_000.0
_MAX_INT16 = 32_000  # with a margin for rounding
_DISTANCE_ERROR = 2 / math.sqrt(12) / _POINT_NORM  # std, for a point and a center of norm 1
_WEIGHT_TOLERANCE = 1 / 16  # allowed error of one fuzzy weight, relative to `Tile.negligible`
# Screening is faster only for large models in which most memberships are close to 0.
_MIN_CLUSTERS, _MIN_COORDINATES, _MAX_M = 96, 2**14, 1.25
# Time for one separately computed distance, relative to one distance in a dense tile.
_EXACT_DISTANCE_COST = 5


class Screen(NamedTuple):
    """Kernel parameters that enable screening."""

    origin: np.ndarray  # close to the mean center; subtracted before quantization
    quantized: np.ndarray  # the centers, with two int16 coordinates in each float32
    units: np.ndarray  # twice each center's quantization step
    squared_norms: np.ndarray  # of the centers, relative to `origin`
    max_norm: float
    centers: np.ndarray  # padded to whole registers
    m: float

    @staticmethod
    def supports(model: Model, precision: np.dtype) -> bool:
        """Return whether screening supports `model` and is expected to be faster."""
        c, d = model.centers.shape
        is_large = c >= _MIN_CLUSTERS and d >= MANY_FEATURES and c * d >= _MIN_COORDINATES
        has_small_m = type(model) is Model and model.m <= _MAX_M
        is_supported = precision == np.float32 and "+avx2" in get_cpu_features()
        return is_large and has_small_m and is_supported

    @classmethod
    def from_model(cls, model: Model) -> "Screen":
        """Quantize the centers of `model`."""
        (c, d), dtype = model.centers.shape, np.dtype(np.float32)
        centers = tiles.allocate_aligned((c, tiles.pad_to_registers(d, 4)), dtype)
        centers[:, :d] = model.centers
        origin = centers[:, : tiles.pad_feature_count(d)].mean(axis=0)
        # Dither the origin: equal coordinates would have equal rounding errors, which add up.
        origin[:d] += np.sin(np.arange(d) ** 2) * np.abs(centers[::8, :d] - origin[:d]).mean() / 8
        offsets = centers[:, : tiles.pad_feature_count(d)] - origin
        squares = np.einsum("ij,ij->i", offsets, offsets)
        largest = np.abs(offsets).max(axis=1)
        units = np.maximum(np.sqrt(squares) / _CENTER_NORM, largest / _MAX_INT16)
        offsets /= np.where(units > 0, units, 1)[:, None]
        quantized = np.rint(offsets, out=offsets).astype(np.int16).view(dtype)
        max_norm = math.sqrt(squares.max())
        return cls(origin, quantized, 2 * units, squares, max_norm, centers, model.m)


@compiled
def _estimate_distances(screen: Screen, tile: Tile, i: int) -> simd.Vector:
    """Approximate the distances of the vector of rows at `i`, and return their squared norms."""
    points, packed, quantized, origin = tile.points, tile.observed, screen.quantized, screen.origin
    squares = broadcast(points, 0.0)
    for k in range(len(origin)):
        x = load(points, k, i) - origin[k]
        squares += x * x
    unit = simd.sqrt(squares) / _POINT_NORM
    factor = 1.0 / unit
    for k in range(0, len(origin), 2):
        x, y = load(points, k, i) - origin[k], load(points, k + 1, i) - origin[k + 1]
        store(packed, k // 2, 0, pack(x * factor, y * factor))
    for first in range(0, len(quantized), 6):
        j = min(first, len(quantized) - 6)
        a = b = c = d = e = f = broadcast(points, 0.0)
        for k in range(quantized.shape[1]):
            x = load(packed, k, 0)
            a, b = multiply_add(a, x, quantized[j, k]), multiply_add(b, x, quantized[j + 1, k])
            c, d = multiply_add(c, x, quantized[j + 2, k]), multiply_add(d, x, quantized[j + 3, k])
            e, f = multiply_add(e, x, quantized[j + 4, k]), multiply_add(f, x, quantized[j + 5, k])
        for offset, sums in enumerate((a, b, c, d, e, f)):
            store(tile.distances, j + offset, i, sums)
    for j in range(len(quantized)):
        cross_term = convert_sums(load(tile.distances, j, i)) * unit * screen.units[j]
        store(tile.distances, j, i, squares + screen.squared_norms[j] - cross_term)
    return squares


@compiled
def _compute_threshold(screen: Screen, tile: Tile, i: int, squares: simd.Vector) -> simd.Vector:
    """Return the squared distance above which a row's approximation is accurate enough."""
    nearest, m = load(tile.distances, 0, i), screen.m
    for j in range(1, len(screen.quantized)):
        nearest = simd.minimum(nearest, load(tile.distances, j, i))
    nearest, length = simd.maximum(nearest, 0.0), simd.sqrt(squares)
    error = length * simd.minimum(length + simd.sqrt(nearest), screen.max_norm) * _DISTANCE_ERROR
    # At squared distance d, a fuzzy weight is at most (nearest / d)^(m / (m - 1)), and its relative
    # error is error / (d (m - 1)). The bound allows for four standard deviations.
    nearest += error * 4.0
    ratio = simd.minimum(nearest * ((m - 1) * _WEIGHT_TOLERANCE * tile.negligible) / error, 1.0)
    return nearest / exp2(log2(ratio) * ((m - 1) / (2 * m - 1))) + error * 4.0


@inlined
def _compute_exact_distance(points: np.ndarray, i: int, centers: np.ndarray, j: int) -> float:
    step = simd.count_register_lanes(points)
    a = b = simd.zero_register(points)
    for k in range(0, centers.shape[1] - step, 2 * step):
        x = simd.load_register(points, i, k) - simd.load_register(centers, j, k)
        y = simd.load_register(points, i, k + step) - simd.load_register(centers, j, k + step)
        a, b = a + x * x, b + y * y
    if centers.shape[1] // step % 2:
        k = centers.shape[1] - step
        x = simd.load_register(points, i, k) - simd.load_register(centers, j, k)
        a += x * x
    return simd.sum_lanes(a + b)


@register_override(formulas.compute_distances, Screen)
def _compute_distances(screen: Screen, tile: Tile, centers: np.ndarray, width: int) -> None:
    distances, step, n_exact = tile.distances, count_lanes(tile.distances), 0
    for i in range(0, width, step):
        threshold = _compute_threshold(screen, tile, i, _estimate_distances(screen, tile, i))
        store(tile.rows, LABEL_DISTANCE, i, threshold)  # scratch until labels are set
    tiles.transpose_points(tile, centers.shape[1], width)
    for j in range(len(centers)):
        for i in range(0, width, step):
            margin = load(tile.rows, LABEL_DISTANCE, i) - load(distances, j, i)
            mask = simd.mask_greater(margin, 0.0)
            while mask:
                row = i + np.intp(simd.count_trailing_zeros(mask))
                distances[j, row] = _compute_exact_distance(tile.transposed, row, screen.centers, j)
                mask, n_exact = mask & (mask - np.uint64(1)), n_exact + 1
        if n_exact * _EXACT_DISTANCE_COST > width * max(j, _MIN_CLUSTERS):
            formulas.compute_euclidean_distances(tile, centers, width, np.False_)
            return
