"""Split-and-merge moves, which escape poor local minima (Ueda et al. 2000).

With many clusters, every start gives some clusters two centers and makes others share one. The
fixed-point iteration cannot repair that. A move merges two clusters, at the cost of the added
inertia (Ward's criterion), and splits a third.
"""

from typing import NamedTuple

import numpy as np

from dfcm.metrics.indices import compute_pairwise_distances
from dfcm.models.fcm import Model
from dfcm.numerics.jit import entry_point
from dfcm.numerics.vectors import combine_in_place, dot
from dfcm.preprocessing.problem import Problem
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.solver.optimization.sample_solver import solve_sample

# The gain of a split is only estimated: by 4 iterations of 2-means on at most 1024 rows.
_SPLIT_ITER, _MAX_SPLIT_ROWS = 4, 1024
_MAX_TRIALS, _TRIAL_ITER = 12, 8  # batches of moves to try, and iterations to judge each
# Above this many multiplications per evaluation, a batch must promise this fraction of the loss.
_HIGH_COST, _MIN_BATCH_GAIN = 2**28, 0.004
_MIN_GAIN = 0.02  # of the mean loss per cluster; a smaller gain may be sampling noise


@entry_point()
def _split_cluster(XT: np.ndarray, weights: np.ndarray, side: np.ndarray, out: np.ndarray) -> float:
    """Run 2-means on `XT` (n_features, n_rows), and return the reduction in inertia.

    `out` receives the mean, and the two centers as offsets from it. `XT` is overwritten, and `side`
    is a zeroed workspace of length n_rows.
    """
    mean, first, second, total_weight = out[0], out[1], out[2], 0.0
    for weight in weights:  # loops compile faster than `sum` and `argmax`
        total_weight += weight
    for k in range(len(XT)):
        feature, mean[k] = XT[k], dot(XT[k], weights) / total_weight
        for i in range(np.uintp(len(feature))):
            feature[i] -= mean[k]
            side[i] += weights[i] * (feature[i] * feature[i])
    farthest, gain, threshold = 0, 0.0, 0.0
    for i in range(len(side)):
        farthest = i if side[i] > side[farthest] else farthest
    for k in range(len(XT)):
        first[k] = XT[k, farthest]
    for _ in range(_SPLIT_ITER):
        for k in range(len(XT)):
            combine_in_place(side, 1.0 if k else 0.0, XT[k], first[k] - second[k])
        count, weight = 0, 0.0  # of the rows that are nearer to `first`
        for i in range(np.uintp(len(side))):
            count += side[i] > threshold
            side[i] = weights[i] * (side[i] > threshold)
            weight += side[i]
        if not (count < len(side) and 0 < weight < total_weight):
            break
        for k in range(len(XT)):
            weighted_sum = dot(XT[k], side)
            first[k], second[k] = weighted_sum / weight, weighted_sum / (weight - total_weight)
        gain = weight * dot(first, first) + (total_weight - weight) * dot(second, second)
        threshold = (dot(first, first) - dot(second, second)) / 2
    return gain


class _Move(NamedTuple):
    clusters: list[int]  # the split cluster, the freed cluster, and the one that absorbs it
    centers: np.ndarray  # their new centers
    gain: float  # estimated reduction in inertia


def _plan_moves(sample: Sample, model: Model, min_gain: float) -> list[_Move]:
    """Return moves on disjoint clusters that gain more than `min_gain`, best first."""
    (c, d), (labels, members) = model.centers.shape, sample.group_by_cluster(model)
    X = sample.impute_from_centers(model, labels)
    weights, gains = np.bincount(labels, sample.weights, c + 1)[:c], np.full(c, -min_gain)
    splits = np.zeros((c, 3, d))
    means, offsets, splits[:, 0] = splits[:, 0], splits[:, 1:], model.centers
    for j, rows in enumerate(members):
        if len(rows):
            rows = rows[:: -(-len(rows) // _MAX_SPLIT_ROWS)]
            XT, row_weights = np.array(X.T[:, rows], float, order="C"), sample.weights[rows]
            gain = _split_cluster(XT, row_weights, np.zeros(len(rows)), splits[j])
            gains[j] += gain * weights[j] / row_weights.sum()

    with np.errstate(divide="ignore", invalid="ignore"):
        pair_costs = compute_pairwise_distances(means) / np.add.outer(1 / weights, 1 / weights)
    np.fill_diagonal(pair_costs, np.inf)
    costs, partners = pair_costs.min(axis=1), pair_costs.argmin(axis=1)
    is_unused, moves = np.ones(c, bool), []
    for freed in np.argsort(costs, kind="stable"):
        if not is_unused[pair := [freed, partners[freed]]].all():
            continue
        is_unused[pair] = False
        split = int((gains * is_unused).argmax())
        if not gains[split] * is_unused[split] > costs[freed]:
            break
        is_unused[split] = False
        merged = model.centers[pair[1]]
        if weights[pair].any():
            merged = np.average(means[pair], axis=0, weights=weights[pair])
        centers = np.vstack([means[split] + offsets[split], merged])
        moves.append(_Move([split, *pair], centers, gains[split] - costs[freed]))
    return moves


def apply_split_merge(problem: Problem, model: Model, tolerance: float) -> Model | None:
    """Return a model with a clearly lower loss, or None if no batch of moves finds one."""
    if model.n_clusters < 3 or problem.is_sparse:  # sparse data has had its moves on the sketch
        return None
    sample, best, min_fraction = problem.sample, model, _MIN_GAIN / model.n_clusters
    loss = sample.compute_statistics(model).loss
    count = len(moves := _plan_moves(sample, model, min_fraction * loss))
    is_costly = sample.estimate_cost(model) > _HIGH_COST
    for _ in range(_MAX_TRIALS):
        if not count or (is_costly and sum(move.gain for move in moves) < _MIN_BATCH_GAIN * loss):
            break
        centers = best.centers.copy()
        for move in moves[:count]:
            centers[move.clusters] = move.centers
        trial = solve_sample(problem, sample, best.with_centers(centers), tolerance, _TRIAL_ITER)
        statistics = sample.compute_statistics(trial)
        if statistics.loss < loss * (1 - min_fraction) and not statistics.find_empty_clusters():
            count = len(moves := _plan_moves(sample, trial, min_fraction * loss))
            best, loss = trial, statistics.loss
        else:
            count //= 2
    return None if best is model else best
