"""Detection of merged centers, escape from saddle points, and comparison of models."""

import numpy as np

from dfcm.metrics import indices
from dfcm.metrics.indices import compute_pairwise_distances
from dfcm.models.fcm import Model
from dfcm.preprocessing.problem import Problem
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.solver.optimization.sample_solver import solve_sample
from dfcm.solver.search.initialization import run_lloyd

_MERGED_RATIO = 0.3  # distance between two centers, over the distance between their members' means
_COLLAPSED_RATIO = 0.5  # distance to the nearest center after one update, over that before it
_SAME_MINIMUM_RATIO = 0.1  # shift of a center, over the distance to its nearest neighbor
# A perturbation of 5% of the cluster radius has left a saddle point if it triples a distance.
_PERTURBATION, _MIN_GROWTH = 0.05, 3.0
# Iterations after a perturbation; a quarter as many from this many multiplications in each.
_ESCAPE_ITER, _HIGH_COST = 100, 2**27


def find_merged_pair(sample: Sample, model: Model) -> tuple[int, int] | None:
    """Return the indices of the two most nearly coincident centers, or None if none are.

    Merged centers still divide their rows into two halves, whose means are far apart.
    """
    if model.n_clusters < 2:
        return None
    fcm = model if model.memberships_sum_to_one else Model(model.centers, 2.0, model.spherical)
    mean_distances = compute_pairwise_distances(run_lloyd(sample, fcm, 1).centers)
    distances = compute_pairwise_distances(model.centers)
    if (distances >= _MERGED_RATIO**2 * mean_distances).all() and mean_distances.all():
        return None
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = np.where(mean_distances > 0, distances / mean_distances, 0)
    merged = np.flatnonzero(np.triu(ratios < _MERGED_RATIO**2, 1))
    closest_first = merged[np.argsort(ratios.flat[merged], kind="stable")]
    pairs = (divmod(int(index), model.n_clusters) for index in closest_first)
    return next((pair for pair in pairs if not model.has_distinct_shapes(*pair)), None)


def has_collapsed(before: Model, after: Model) -> bool:
    """Whether one update has moved most centers much closer to their nearest neighbors."""
    old, new = (compute_pairwise_distances(model.centers).min(axis=0) for model in (before, after))
    return 2 * int(np.count_nonzero(new < _COLLAPSED_RATIO**2 * old)) > before.n_clusters


def escape_saddle_point(problem: Problem, model: Model) -> Model | None:
    """Perturb merged centers and solve. Returns None unless they separate and the loss decreases.

    The fixed-point update nearly vanishes at a saddle point, such as the mean of all rows, where
    random memberships put every center.
    """
    if not find_merged_pair(sample := problem.sample, model):
        return None
    radius = np.sqrt(sample.compute_scatter(model) / sample.weights.sum())
    noise = np.random.default_rng(problem.config.seed).normal(size=model.centers.shape)
    centers = model.centers + noise * _PERTURBATION * radius / np.sqrt(noise.shape[1])
    max_iter = _ESCAPE_ITER if len(sample) * model.work_per_row < _HIGH_COST else _ESCAPE_ITER // 4
    solved = solve_sample(problem, sample, model.with_centers(centers), 1e-5, max_iter)
    # Sampling noise alone separates centers by up to a tenth of the radius.
    old, new = compute_pairwise_distances(model.centers), compute_pairwise_distances(solved.centers)
    has_separated = (new > np.maximum(_MIN_GROWTH**2 * old, (0.1 * radius) ** 2)).any()
    is_lower = sample.compute_loss(solved) < sample.compute_loss(model) * (1 - 1e-6)
    return solved if has_separated and is_lower else None


def is_same_minimum(first: Model, second: Model) -> bool:
    """Whether two models have the same m and nearly the same centers, in any order."""
    if first.n_clusters != second.n_clusters or first.m != second.m:
        return False
    shifts = indices.compute_squared_distances(first.centers, second.centers).min(axis=0)
    nearest = compute_pairwise_distances(first.centers).min(axis=0)
    return bool((shifts <= _SAME_MINIMUM_RATIO**2 * nearest).all())


def compute_ari(sample: Sample, first: Model, second: Model) -> float:
    """Return the adjusted Rand index between the labels that two models give `sample`."""
    labels = sample.compute_labels(first), sample.compute_labels(second)
    return indices.compute_adjusted_rand(sample.compute_contingency(*labels))
