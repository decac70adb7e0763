"""Warm starts: a refit starts from a previous model's centers, and keeps its cluster numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dfcm.errors import InputError
from dfcm.formatting import format_percent, normalize_name
from dfcm.metrics.indices import compute_pairwise_distances, compute_squared_distances
from dfcm.models.fcm import Model
from dfcm.prediction.fitted_model import FittedModel
from dfcm.preprocessing.initial_centers import transform_normalized_centers
from dfcm.preprocessing.problem import Problem
from dfcm.solver.result import FitResult

# A center is stationary if it moved less than this fraction of the way to the nearest other one.
_STATIONARY_FRACTION = 0.25
# A previous cluster is lost if it has less than this part of its previous fraction of the rows,
# and less than this fraction of the rows that now have its number.
_LOST_FRACTION = 0.5
_MIN_EXPECTED_ROWS = 5  # in the sample; with fewer, a cluster may be absent by chance
_MAX_WARNINGS = 5


class Alignment(NamedTuple):
    """A refit whose clusters are numbered as in the warm-start model."""

    result: FitResult
    center_shifts: list[float | None]  # distance that each center moved; None for a new cluster
    warnings: list[str]  # about previous clusters that the new data lacks


def transform_warm_start_centers(problem: Problem, previous: FittedModel) -> np.ndarray:
    """Return the centers of `previous` in transformed units. A new feature gets its mean."""
    centers, old_features = previous.centers, previous.schema.features
    index = {normalize_name(name): k for k, name in enumerate(old_features)}
    index |= {name: k for k, name in enumerate(old_features)}
    columns = np.array([index.get(x, index.get(normalize_name(x), -1)) for x in problem.features])
    if (columns >= 0).any():
        centers = np.where(columns >= 0, centers[:, columns], problem.input_moments.mean)
    elif len(problem.features) != len(old_features):
        raise InputError("The model in --init has none of the features of this data.")
    if previous.preprocessor.by_row or previous.preprocessor.cosine:
        centers = transform_normalized_centers(problem.preprocessor, centers)
    else:
        centers = problem.preprocessor.transform(centers)
    return problem.mean_model.with_centers(np.nan_to_num(centers)).centers


def _describe_lost_clusters(
    result: FitResult, previous_centers: np.ndarray, previous_sizes: list[int]
) -> Iterator[str]:
    """Yield a warning for each previous cluster that the new data lacks. `result` is aligned."""
    sample, model, old_c = result.problem.sample, result.model, len(previous_centers)
    row_counts = sample.weights / sample.input_weights
    # Label by the nearest center, since any previous covariances are in other units.
    old_labels = sample.compute_labels(Model(previous_centers, 2.0, model.spherical))
    new_labels = sample.compute_labels(Model(model.centers, 2.0, model.spherical))
    new = np.bincount(old_labels, row_counts, old_c) / row_counts.sum()
    old = np.divide(previous_sizes, max(sum(previous_sizes), 1))
    has_shrunk = (new < _LOST_FRACTION * old) & (old * len(sample) >= _MIN_EXPECTED_ROWS)
    for j in np.flatnonzero(has_shrunk).tolist():
        message = f"The new rows lack cluster {j} of the earlier model: {format_percent(new[j])} "
        message += f"of them are nearest to its center, against {format_percent(old[j])} before."
        origins = np.bincount(old_labels[new_labels == j], row_counts[new_labels == j], old_c)
        if model.n_clusters < old_c:  # then cluster numbers are not preserved
            yield message
        elif origins[j] < _LOST_FRACTION * origins.sum():
            origin = f"rows that mostly belong to the earlier cluster {origins.argmax()}"
            advice = "Use predict to keep the earlier clusters, or a smaller -c."
            yield f"{message} Number {j} now labels {origin}. {advice}"


def align_with_warm_start(
    result: FitResult, previous_centers: np.ndarray, previous_sizes: list[int]
) -> Alignment:
    """Renumber the clusters to match `previous_centers`, which are in transformed units.

    Additional clusters come last. With fewer clusters, the matched ones keep their relative order.
    """
    from scipy.optimize import linear_sum_assignment

    distances = compute_squared_distances(result.model.centers, previous_centers)
    # A stationary center keeps its number. Least squares alone would shift a chain of numbers
    # rather than give a lost cluster's number to a distant center.
    nearest = compute_pairwise_distances(previous_centers).min(axis=0)
    is_stationary = distances < _STATIONARY_FRACTION**2 * nearest[:, None]
    old, new = linear_sum_assignment(distances - is_stationary * distances.max() * len(nearest))
    added = np.setdiff1d(np.arange(result.model.n_clusters), new)
    shifts = [*np.sqrt(distances[old, new]).tolist(), *[None] * len(added)]
    result = result.reorder(np.r_[new, added])
    warnings = list(_describe_lost_clusters(result, previous_centers, previous_sizes))
    if (extra := len(warnings) - _MAX_WARNINGS) > 0:
        warnings[_MAX_WARNINGS:] = [f"The new rows lack {extra:,} more of the earlier clusters."]
    return Alignment(result, shifts, warnings)
