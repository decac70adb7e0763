"""Selection of the fuzzifier: m = 2, lowered by halving m - 1 while the solution is degenerate."""

import math

import numpy as np

from dfcm.backends import get_backend
from dfcm.models.fcm import Model
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.solver.optimization.sample_solver import solve_sample
from dfcm.solver.search.initialization import run_lloyd
from dfcm.solver.search.multistart import COARSE_TOLERANCE, PRELIMINARY_ITER, Search
from dfcm.solver.search.separation import compute_ari, find_merged_pair, has_collapsed
from dfcm.solver.search.ties import TIE_RATIO, are_different_partitions, can_resolve_ties

_DEFAULT_M, _MIN_M = 2.0, 1 + 2**-10
# The two degeneracies. Checkpoints save these strings, and `m_reason` quotes them.
MERGED, _SPLIT = "centers merge", "a large cluster is split"
_MIN_M_FOR_SPLIT = 1.25  # a lower m no longer repairs a split cluster
_MIN_ROWS_PER_CLUSTER = 20  # with fewer, k-means has the lower inertia only by overfitting
# (inertia relative to k-means, ARI with k-means) beyond which a large cluster counts as split.
# After one split, the stricter thresholds decide whether a lower m has repaired it.
_SPLIT_THRESHOLDS, _STRICT_SPLIT_THRESHOLDS = (1.01, 0.9), (1.002, 0.95)
_DECISIVE_RATIO = 1.1  # of inertias; above it the ARI is ignored: it misses a lost tiny cluster


def reduce_m(m: float) -> float:
    """Return the next lower fuzzifier of the form 1 + 2^-k."""
    return min(_DEFAULT_M, 1 + 2 ** math.floor(math.log2(m - 1) - 0.5))


def _compute_partition_inertia(sample: Sample, model: Model, means: Model) -> float:
    """Return the inertia of the hard partition of `model` around its cluster `means`."""
    weights = np.bincount(sample.compute_labels(model), sample.weights, model.n_clusters + 1)[:-1]
    squared_offsets = ((means.centers - model.centers) ** 2).sum(axis=1)
    return sample.compute_scatter(model) - weights @ squared_offsets


def _is_split(search: Search, model: Model, was_split: bool) -> bool:
    """Whether a large cluster has attracted centers that k-means places elsewhere."""
    sample, subsample, c = search.sample, search.subsample, model.n_clusters
    has_enough_rows = len(subsample) >= min(_MIN_ROWS_PER_CLUSTER * c, len(sample))
    if model.m < _MIN_M_FOR_SPLIT + 1e-9 or c == 1 or not has_enough_rows:
        return False
    max_ratio, min_ari = _STRICT_SPLIT_THRESHOLDS if was_split else _SPLIT_THRESHOLDS
    means = run_lloyd(subsample, model, 1)
    inertia = _compute_partition_inertia(subsample, model, means)
    candidates = search.get_kmeans(c), run_lloyd(subsample, means, 3)
    kmeans = min(candidates, key=subsample.compute_scatter)
    if inertia <= max_ratio * (lowest := subsample.compute_scatter(kmeans)):
        return False
    is_tied = inertia <= TIE_RATIO * lowest and are_different_partitions(subsample, model, kmeans)
    if is_tied and can_resolve_ties(subsample, sample, model):
        inertia = _compute_partition_inertia(sample, model, run_lloyd(sample, model, 1))
        return inertia > max_ratio * sample.compute_scatter(run_lloyd(sample, kmeans, 1))
    return inertia > _DECISIVE_RATIO * lowest or compute_ari(subsample, model, kmeans) < min_ari


def _find_degeneracy(search: Search, model: Model, previous: str | None) -> str | None:
    """Return the defect of `model` that a lower m would repair, after the `previous` one."""
    if model.m <= _MIN_M:
        return None
    if find_merged_pair(search.sample, model):
        return MERGED
    return _SPLIT if _is_split(search, model, previous == _SPLIT) else None


def separate_merged_centers(sample: Sample, model: Model) -> Model | None:
    """If centers have merged, return a start at the next lower m with the centers separated."""
    if model.m > _MIN_M and find_merged_pair(sample, model):
        return run_lloyd(sample, model, 3).replace(m=reduce_m(model.m))
    return None


def _solve_unless_collapsing(search: Search, start: Model) -> Model | None:
    """Solve coarsely. Returns None if one update already shows that m is far too high."""
    # A large model can stay separated on the subsample by overfitting, so also test the sample.
    is_large = get_backend().supports_approximation(start)
    for sample in [search.subsample, search.sample][: 1 + is_large]:
        model = start.update_centers(sample.compute_statistics(start))
        if start.m > _MIN_M and has_collapsed(start, model):
            return None
    if is_large:
        return solve_sample(search.problem, sample, model, COARSE_TOLERANCE, PRELIMINARY_ITER - 1)
    return search.solve(search.subsample, start, search.ranking_tolerance)


def find_initial_m(search: Search, c: int, m: float = _DEFAULT_M) -> tuple[float, str | None]:
    """Lower `m` until the best k-means start is not degenerate. Also returns the last defect."""
    previous = None
    while True:
        model = _solve_unless_collapsing(search, search.get_kmeans(c).replace(m=m))
        if not (degeneracy := _find_degeneracy(search, model, previous) if model else MERGED):
            return m, previous
        if model and degeneracy == _SPLIT:
            search.add_continuation(model)
        m, previous = reduce_m(m), degeneracy


def find_nondegenerate_minimum(
    search: Search, c: int, m: float, previous: str | None
) -> tuple[Model, str | None]:
    """Lower `m` until the best minimum is not degenerate. Also returns the last defect."""
    while True:
        model = search.find_best_start(c, m)
        degeneracy = _find_degeneracy(search, model, previous)
        # Split-and-merge moves are costly, so they run only for an m that may be final.
        if not degeneracy and (better := search.escape_local_minimum(model)) is not model:
            model, degeneracy = better, _find_degeneracy(search, better, previous)
        if not degeneracy:
            return search.finalize(model), previous
        if degeneracy == _SPLIT:
            search.add_continuation(model)
        m, previous = reduce_m(m), degeneracy
