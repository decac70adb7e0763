"""Distances and memberships of standard fuzzy c-means (Bezdek 1981), for one tile.

A variant overrides the hooks `compute_distances`, `compute_memberships` and `add_extra_sums` with
`register_override`, for the type of its parameters.
"""

import math
from typing import NamedTuple

import numpy as np

from dfcm.backends.cpu.kernel import simd
from dfcm.backends.cpu.kernel.hooks import define_hook
from dfcm.backends.cpu.kernel.powers import raise_to_exponent, raise_to_inverse_exponent
from dfcm.backends.cpu.kernel.simd import broadcast, count_lanes, load, minimum, store, sum_lanes
from dfcm.backends.cpu.kernel.tiles import CACHE_LINE, SCALE, WEIGHT, Tile
from dfcm.numerics.jit import compiled, inlined


class NoParameters(NamedTuple):
    """Kernel parameters that select the default implementation of every hook."""

    unused: int = 0  # Numba requires at least one field


@inlined
def _compute_four_distances(
    tile: Tile, centers: np.ndarray, j: int, i: int, is_masked: bool, address: int, prefetches: bool
) -> None:
    """Compute the distances from the vector of rows at `i` to centers `j` to `j + 3`."""
    points, distances, feature_bytes = tile.points, tile.distances, tile.next_tile[2]
    a = b = c = d = broadcast(points, 0.0)
    for k in range(centers.shape[1]):
        if prefetches:
            simd.prefetch(address + k * feature_bytes)
            simd.prefetch(address + k * feature_bytes + CACHE_LINE)
        x = load(points, k, i)
        mask = load(tile.observed, k, i) if is_masked else broadcast(points, 1.0)
        delta = x - mask * centers[j, k]
        a += delta * delta
        delta = x - mask * centers[j + 1, k]
        b += delta * delta
        delta = x - mask * centers[j + 2, k]
        c += delta * delta
        delta = x - mask * centers[j + 3, k]
        d += delta * delta
    store(distances, j, i, a)
    store(distances, j + 1, i, b)
    store(distances, j + 2, i, c)
    store(distances, j + 3, i, d)


@inlined
def compute_euclidean_distances(
    tile: Tile, centers: np.ndarray, width: int, is_masked: bool
) -> None:
    """Fill `tile.distances` from differences, which avoids cancellation near a center.

    With `is_masked`, missing values are skipped. Pass `np.True_` or `np.False_`: Numba would
    compile the function again for each Python literal, while LLVM folds either after inlining.
    """
    points, distances = tile.points, tile.distances
    n_clusters, n_features = centers.shape
    blocked_count = n_clusters // 4 * 4
    # The last two blocks of centers prefetch the next tile, so that loading overlaps arithmetic.
    row_bytes, feature_bytes = tile.next_tile[1], tile.next_tile[2]
    for i in range(0, width, count_lanes(points)):
        address = tile.next_tile[0] + i * row_bytes
        for j in range(0, blocked_count - 8, 4):
            _compute_four_distances(tile, centers, j, i, is_masked, address, np.False_)
        for j in range(max(blocked_count - 8, 0), blocked_count, 4):
            offset = j // 4 % 2 * 2 * CACHE_LINE
            _compute_four_distances(tile, centers, j, i, is_masked, address + offset, np.True_)
        for j in range(blocked_count, n_clusters):
            distance = broadcast(points, 0.0)
            for k in range(n_features):
                simd.prefetch(address + k * feature_bytes + (3 - j % 4) * CACHE_LINE)
                mask = load(tile.observed, k, i) if is_masked else broadcast(points, 1.0)
                delta = load(points, k, i) - mask * centers[j, k]
                distance += delta * delta
            store(distances, j, i, distance)


@define_hook
def compute_distances(
    parameters: tuple[object, ...], tile: Tile, centers: np.ndarray, width: int
) -> None:
    """Fill `tile.distances` with squared distances."""
    compute_euclidean_distances(tile, centers, width, np.False_)


@compiled
def compute_partial_distances(tile: Tile, centers: np.ndarray, width: int) -> None:
    """Compute distances over the observed features, scaled up (Hathaway and Bezdek 2001)."""
    distances = tile.distances
    compute_euclidean_distances(tile, centers, width, np.True_)
    for j in range(len(centers)):
        for i in range(0, width, count_lanes(distances)):
            store(distances, j, i, load(distances, j, i) * load(tile.rows, SCALE, i))


@inlined
def compute_power_m(u: simd.Vector, m: float, halvings: int) -> simd.Vector:
    """Return u**m for u in [0, 1]."""
    return u * raise_to_exponent(u, m, halvings)


@compiled
def compute_fcm_memberships(
    distances: np.ndarray, tile: Tile, m: float, halvings: int, width: int, loss_weight: int
) -> tuple[float, float]:
    """Implement `compute_memberships` for `distances`, which may alias `tile.memberships`."""
    memberships, fuzzy_weights = tile.memberships, tile.fuzzy_weights
    objective = loss = broadcast(distances, 0.0)
    for i in range(0, width, count_lanes(distances)):
        nearest = load(distances, 0, i)
        for j in range(1, len(distances)):
            nearest = minimum(nearest, load(distances, j, i))
        normalizer = broadcast(distances, 0.0)
        for j in range(len(distances)):
            # The ratio is at most 1, so its power cannot overflow. At a center, 0/0 becomes 1.
            ratio = minimum(nearest / load(distances, j, i), 1.0)
            unnormalized = raise_to_inverse_exponent(ratio, m, halvings)
            store(fuzzy_weights, j, i, ratio)
            store(memberships, j, i, unnormalized)
            normalizer += unnormalized
        u_max = 1.0 / normalizer
        # u^(m - 1) = ratio * u_max^(m - 1), which needs one power per row, not one per cluster.
        u_max_power = raise_to_exponent(u_max, m, halvings)
        weighted_power = u_max_power * load(tile.rows, WEIGHT, i)
        for j in range(len(distances)):
            u = load(memberships, j, i) * u_max
            store(memberships, j, i, u)
            store(fuzzy_weights, j, i, u * load(fuzzy_weights, j, i) * weighted_power)
        objective += nearest * weighted_power
        loss += nearest * u_max_power * load(tile.rows, loss_weight, i)
    return sum_lanes(objective), sum_lanes(loss)


@define_hook
def compute_memberships(
    parameters: tuple[object, ...],
    tile: Tile,
    m: float,
    halvings: int,
    width: int,
    loss_weight: int,
) -> tuple[float, float]:
    """Fill `tile.memberships` and `tile.fuzzy_weights`, and return the objective and the loss.

    `loss_weight` is the index in `tile.rows` of the weights for the loss.
    """
    return compute_fcm_memberships(tile.distances, tile, m, halvings, width, loss_weight)


@define_hook
def add_extra_sums(
    parameters: tuple[object, ...], tile: Tile, width: int, extra: np.ndarray
) -> None:
    """Add the tile to a variant's additional statistics. Standard FCM has none."""


@compiled
def has_nan(matrix: np.ndarray, height: int, width: int) -> bool:
    """Return whether the sum of `matrix[:height, :width]` is NaN."""
    running_sum = broadcast(matrix, 0.0)
    for row in range(height):
        for i in range(0, width, count_lanes(matrix)):
            running_sum += load(matrix, row, i)
    return math.isnan(sum_lanes(running_sum))
