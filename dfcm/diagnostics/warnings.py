"""Warnings about a fit. A new one is withheld from shared files until `disclosure.py` lists it."""

from collections.abc import Iterator, Sequence

import numpy as np

from dfcm.formatting import format_count
from dfcm.preprocessing.nonlinear_selection import find_skewed_features
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.problem import Problem
from dfcm.preprocessing.sentinels import build_sentinel_warnings
from dfcm.solver.result import FitResult
from dfcm.summary import Outlier

_MAX_LISTED = 5  # items in one message
_TINY_SIZE, _TINY_FRACTION = 4, 0.01  # a tiny cluster's rows: absolute, or of the mean size
_DOMINANT_FRACTION = 0.9  # of the between-cluster scatter, in a single feature
_MIN_STABILITY = 0.6  # Hennig's threshold for a cluster that should not be trusted
_MAX_FEATURES_FOR_ADVICE = 100  # wider data is rarely a table of individual measurements


def _format_list(items: Sequence[str]) -> str:
    n_omitted = len(items) - _MAX_LISTED
    return ", ".join(items[:_MAX_LISTED]) + f" and {n_omitted:,} more" * (n_omitted > 0)


def describe_unassigned_rows(
    n_rows: int, n_assigned: int, scaler: Preprocessor, hint: str = ""
) -> Iterator[str]:
    """Yield a warning if some rows have no cluster. `hint` is appended to the reason."""
    if n_assigned < n_rows:
        reason = "all their features are missing" if scaler.partial else "they have missing values"
        reason += ", or are all zero" * scaler.cosine + ", or are constant" * scaler.by_row
        yield f"{n_rows - n_assigned:,} of {n_rows:,} rows could not be assigned: {reason}{hint}."


def _describe_merged_centers(result: FitResult) -> Iterator[str]:
    if not result.merged_centers:
        return
    (first, second), separating_m = result.merged_centers
    subject = f"Clusters {first} and {second}"
    if separating_m:
        merged = f"{subject} have merged at m = {result.model.m:g}: their centers nearly coincide."
        yield f"{merged} m = {separating_m:g} separates them."
    elif result.is_refined or not result.model.memberships_sum_to_one:
        yield f"{subject} coincide: both converged to the same dense region. Use fewer clusters."
    else:
        yield f"{subject} have nearly the same center. More iterations may separate them."


def _describe_cluster_count(result: FitResult) -> Iterator[str]:
    selection, c = result.selection, result.model.n_clusters
    if selection.suggestions:
        scores = {candidate["n_clusters"]: candidate for candidate in selection.candidates}
        suggestions = "; ".join(
            f"c = {count} (sharpness {scores[count]['modified_partition_coefficient'] or 0:.2f}, "
            f"silhouette {scores[count]['fuzzy_silhouette'] or 0:.2f})"
            for count in selection.suggestions
        )
        finding = "The data shows no clear clusters: the density test found a single mode"
        yield f"{finding}, so any partition is partly arbitrary. Best candidates: {suggestions}."
    elif selection.mismatches_modes:
        finding = f"The density test found {c} modes, but the fitted clusters do not match them"
        yield f"{finding}. For elongated or unequal clusters, consider --variant gath-geva."
    elif (n_modes := selection.n_modes) > c:
        yield f"The density test found {n_modes} modes, but only {c} clusters were fitted."


def _describe_tiny_clusters(sizes: list[int]) -> Iterator[str]:
    mean = sum(sizes) / len(sizes)
    limit = min(max(_TINY_SIZE, _TINY_FRACTION * mean), mean / 5)
    if tiny := [f"{j} ({format_count(n, 'row')})" for j, n in enumerate(sizes) if n <= limit]:
        advice = "Check whether they are data errors or a real group."
        yield f"Very few rows are in cluster {_format_list(tiny)}. {advice}"


def _describe_dominant_feature(result: FitResult, sizes: list[int]) -> Iterator[str]:
    problem, centers = result.problem, result.model.centers
    offsets = centers - np.average(centers, axis=0, weights=np.add(sizes, 1e-9))
    if problem.preprocessor.components is not None:
        offsets = offsets @ problem.preprocessor.components
    scatters = np.array(sizes) @ offsets**2
    threshold = _DOMINANT_FRACTION * scatters.sum()
    if len(problem.features) > 2 and scatters.max() > threshold > 1e-9 * problem.estimated_scatter:
        finding = f"Column {problem.features[scatters.argmax()]!r} alone decides the clusters"
        evidence = f"it has {scatters.max() / scatters.sum():.0%} of the between-cluster variance"
        yield f"{finding}: {evidence}. If that is unintended, exclude it or change --scale."


def _describe_skewed_features(problem: Problem) -> Iterator[str]:
    config = problem.config
    is_transformed = config.log or config.scale in ("rank", "rows") or config.metric == "cosine"
    if is_transformed or problem.is_sparse or len(problem.features) > _MAX_FEATURES_FOR_ADVICE:
        return
    if skewed := find_skewed_features(problem.sample.values):
        names = _format_list([repr(problem.features[k]) for k in skewed])
        subject = f"Column {names} is" if len(skewed) == 1 else f"Columns {names} are"
        finding = f"{subject} skewed (skewness up to {max(skewed.values()):.1f})"
        yield f"{finding}, so a few extreme values dominate the distances. Consider --log auto."


def iter_fit_warnings(
    result: FitResult, sizes: list[int], n_assigned: int, outliers: list[Outlier], has_names: bool
) -> Iterator[str]:
    """Yield the warnings in display order. Only named columns get advice on transforms."""
    problem, config, n_rows = result.problem, result.problem.config, result.problem.dataset.n_rows
    missing_counts, hint = n_rows - problem.moments.observed_count, ""
    if missing_counts.any() and not problem.preprocessor.partial:
        name = problem.features[missing_counts.argmax()]
        hint = f" ({name!r} is missing in {missing_counts.max():,.0f})"
    yield from describe_unassigned_rows(n_rows, n_assigned, problem.preprocessor, hint)
    if listed := [f"{item.pixel or f'row {item.row}'} ({item.cause})" for item in outliers]:
        subject = f"{format_count(len(listed), 'outlier')} took no part in the fit"
        yield f"{subject} (--outliers keep includes them): {_format_list(listed)}."
    if not problem.is_sparse:
        X = problem.sample.values
        yield from build_sentinel_warnings(problem.features, X, *problem.extremes)
    yield from _describe_merged_centers(result)
    if not result.converged and config.tol > 0:
        yield f"The fit reached max_iter ({config.max_iter}) before it converged. Raise --max-iter."
    yield from _describe_cluster_count(result)
    yield from _describe_tiny_clusters(sizes)
    yield from _describe_dominant_feature(result, sizes)
    yield from _describe_skewed_features(problem) if has_names else ()
    scores = enumerate(result.stability or ())
    if unstable := [f"{j} (Jaccard {score:.2f})" for j, score in scores if score < _MIN_STABILITY]:
        yield f"Refits on bootstrap samples often miss cluster {_format_list(unstable)}."
