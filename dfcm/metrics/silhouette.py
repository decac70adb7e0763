"""The fuzzy silhouette (Campello and Hruschka 2006)."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dfcm.metrics.indices import compute_squared_distances, divide_or_none
from dfcm.numerics.jit import entry_point, summing
from dfcm.numerics.sparse import Matrix

SILHOUETTE_ROWS = 2000  # the cost is quadratic, so larger inputs are subsampled to this size
_BLOCK_SIZE = 128  # rows of the distance matrix that fit in the cache
_MIN_PARALLEL_POINTS = 1000  # fewer points do not repay a second thread


@summing
def _add_point(
    squared: np.ndarray, weights: np.ndarray, point_weight: np.floating, sums: np.ndarray
) -> float:
    """Add one point's distances to the `sums` of other points, and return its own weighted sum."""
    total = point_weight - point_weight  # zero in the dtype of the weights
    for i in range(np.uintp(len(squared))):
        distance = math.sqrt(squared[i])
        sums[i] += point_weight * distance
        total += weights[i] * distance
    return float(total)


@entry_point()
def _add_block(
    squared: np.ndarray,
    offset: int,
    labels: np.ndarray,
    cluster_ends: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the upper triangle of a block of the distance matrix that starts at (offset, offset)."""
    for row in range(len(squared)):
        point = offset + row
        start, cluster_sums = point + 1, sums[labels[point]]
        for j in range(labels[point], len(cluster_ends)):
            end = cluster_ends[j]
            others = squared[row, start - offset : end - offset]
            total = _add_point(others, weights[start:], weights[point], cluster_sums[start:])
            sums[j, point] += total
            start = end


def _sum_distances(
    points: Matrix, labels: np.ndarray, weights: np.ndarray, c: int, map_parts: Callable[..., Any]
) -> np.ndarray:
    """Return each point's weighted distance sum per cluster, (c, n). `labels` must be sorted."""
    cluster_ends, max_weight = labels.searchsorted(np.arange(c), "right"), weights.max()
    weights = (weights / max_weight).astype(np.result_type(points.dtype, np.float32))
    n_parts = 1 + (len(points) >= _MIN_PARALLEL_POINTS)

    def sum_part(part: int) -> np.ndarray:
        sums = np.zeros((c, len(points)), weights.dtype)
        for start in range(part * _BLOCK_SIZE, len(points), n_parts * _BLOCK_SIZE):
            squared = compute_squared_distances(points[start:], points[start : start + _BLOCK_SIZE])
            _add_block(squared, start, labels, cluster_ends, weights, sums, key=squared.dtype)
        return sums

    return sum(map_parts(sum_part, range(n_parts)), np.zeros((c, 1))) * max_weight


def compute_fuzzy_silhouette(
    points: Matrix,
    weights: np.ndarray,
    input_weights: np.ndarray,
    memberships: np.ndarray,
    map_parts: Callable[..., Iterable[Any]] = map,
) -> float | None:
    """Return the mean silhouette width, weighted by the margin between the top two memberships.

    Parameters
    ----------
    points : ndarray or SparseRows of shape (n_points, n_features)
        Without missing values.
    weights, input_weights : ndarray of shape (n_points,)
        As in `Sample`. One unit of `input_weights` is the point itself, and not its own neighbor.
    memberships : ndarray of shape (n_clusters, n_points)
    map_parts : callable
        Like `map`; may use threads.

    Returns
    -------
    float or None
        None if fewer than two clusters have points.
    """
    order = np.argsort((labels := memberships.argmax(axis=0)).astype(np.uint16), kind="stable")
    labels, weights, input_weights = labels[order], weights[order], input_weights[order]
    rows, sizes = np.arange(len(points)), np.bincount(labels, weights, len(memberships))
    if np.count_nonzero(sizes) < 2:
        return None
    sums = _sum_distances(points[order], labels, weights, len(sizes), map_parts)
    neighbor_weights = sizes[labels] - weights / input_weights * np.minimum(input_weights, 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        intra, means = sums[labels, rows] / neighbor_weights, sums / sizes[:, None]
        means[labels, rows] = np.nan
        inter = np.fmin.reduce(means)
        widths = np.nan_to_num((inter - intra) / np.maximum(intra, inter))
    others = memberships[:, order]
    top, others[labels, rows] = others[labels, rows], 0
    margins = weights * (top - others.max(axis=0))
    return divide_or_none(margins @ widths, margins.sum())
