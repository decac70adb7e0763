"""Outputs of a prediction pass: labels, per-cluster statistics and per-row results."""

import math
from typing import NamedTuple

import numpy as np

from dfcm.backends.cpu.kernel import simd, tiles
from dfcm.backends.cpu.kernel.powers import log2
from dfcm.backends.cpu.kernel.simd import broadcast, count_lanes, load, store
from dfcm.backends.cpu.kernel.tiles import LABEL, WEIGHT, Tile
from dfcm.numerics.jit import compiled

# Columns of `ClusterStatistics.table`, which has one row per cluster.
SIZE, HARD_WEIGHT, HARD_SCATTER, SQUARES, ENTROPY, SQUARES_SCATTER, FUZZY_WEIGHT, SCATTER = range(8)
OBJECTIVE = SCATTER + 1  # the total for all clusters, stored in the first row


class OutputBuffers(NamedTuple):
    """Output arrays with one column per row, NaN if it has no cluster. Empty ones are skipped."""

    best: np.ndarray  # three rows: the label, its membership and its squared distance
    memberships: np.ndarray
    distances: np.ndarray  # squared

    @property
    def any_layout(self) -> bool:
        """Tells `jit.entry` that the arrays may be column slices of wider matrices."""
        return True


@compiled
def find_labels(tile: Tile, n_clusters: int, width: int, has_missing: bool) -> None:
    """Find each row's largest membership. If `n_clusters` is 0, only mark unassigned rows."""
    rows = tile.rows
    for i in range(0, width, count_lanes(rows)):
        label, u_max, distance = broadcast(rows, 0.0), broadcast(rows, -1.0), broadcast(rows, 0.0)
        for j in range(n_clusters):
            u = load(tile.memberships, j, i)
            label = simd.select_less(u_max, u, j, label)
            distance = simd.select_less(u_max, u, load(tile.distances, j, i), distance)
            u_max = simd.select_less(u_max, u, u, u_max)
        if has_missing:
            label = simd.select_equal(load(rows, tiles.SCALE, i), 0.0, math.nan, label)
        store(rows, LABEL, i, label)
        store(rows, tiles.MAX_MEMBERSHIP, i, u_max)
        store(rows, tiles.LABEL_DISTANCE, i, distance)


@compiled
def add_cluster_statistics(tile: Tile, count: int, width: int, statistics: np.ndarray) -> None:
    """Add the tile to the cluster `statistics`. Its labels must be filled."""
    rows = tile.rows
    for i in range(count, width):
        rows[LABEL, i] = math.nan
    for j in range(len(statistics)):
        size = hard_weight = hard_scatter = broadcast(rows, 0.0)
        for i in range(0, width, count_lanes(rows)):
            is_member = simd.select_equal(load(rows, LABEL, i), j, 1.0, 0.0)
            weight = is_member * load(rows, WEIGHT, i)
            size += is_member
            hard_weight += weight
            hard_scatter += weight * load(rows, tiles.LABEL_DISTANCE, i)
        squares = entropy = squares_scatter = fuzzy_weight = scatter = broadcast(rows, 0.0)
        for i in range(0, width, count_lanes(rows)):
            u, distance = load(tile.memberships, j, i), load(tile.distances, j, i)
            weighted_u, weight = u * load(rows, WEIGHT, i), load(tile.fuzzy_weights, j, i)
            squares += weighted_u * u
            entropy -= weighted_u * simd.minimum(log2(u), 0.0)
            squares_scatter += weighted_u * u * distance
            fuzzy_weight += weight
            scatter += weight * distance
        hard_sums = size, hard_weight, hard_scatter
        sums = (*hard_sums, squares, entropy, squares_scatter, fuzzy_weight, scatter)
        for column in range(len(sums)):
            unit = math.log(2.0) if column == ENTROPY else 1.0  # from bits to nats
            statistics[j, column] += simd.sum_lanes(sums[column]) * unit


@compiled
def copy_output(
    source: np.ndarray, first_row: int, tile: Tile, start: int, count: int, target: np.ndarray
) -> None:
    """Copy `source[first_row:, :count]` to `target[:, start:]`, with NaN for unassigned rows."""
    step = count_lanes(source)
    n_vectorized = count // step * step
    for j in range(len(target)):
        for i in range(0, n_vectorized, step):
            nan_if_unassigned = load(tile.rows, LABEL, i) * 0.0
            store(target, j, start + i, load(source, first_row + j, i) + nan_if_unassigned)
        for i in range(n_vectorized, count):
            target[j, start + i] = source[first_row + j, i] + tile.rows[LABEL, i] * 0.0
