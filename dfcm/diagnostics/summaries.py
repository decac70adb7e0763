"""Construction of the summary of a fit or a prediction."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dfcm.diagnostics.drift import summarize_drift
from dfcm.diagnostics.members import compute_means, to_json_lists
from dfcm.diagnostics.pass_statistics import OutputRequest, PassStatistics
from dfcm.diagnostics.traits import MAX_CLUSTERS_WITH_TRAITS, select_traits
from dfcm.diagnostics.warnings import describe_unassigned_rows, iter_fit_warnings
from dfcm.metrics import indices
from dfcm.models.fcm import Model
from dfcm.prediction.fitted_model import FittedModel, find_top_features
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.scaling import resolve_scaling
from dfcm.solver.result import FitResult
from dfcm.summary import MIN_COUNT, FitSummary, Outlier, Summary

_N_TOP_TERMS = 10  # per cluster of sparse data
_MAX_SPARSE_COORDINATES = 2**15  # larger sparse centers are left out of the summary

_Entries = dict[str, Any]  # a subset of the summary's fields


class Provenance(NamedTuple):
    """Metadata from loading the input, for the summary."""

    dropped_columns: Mapping[str, str]  # name to reason
    warnings: Sequence[str]
    metadata: Mapping[str, object]  # additional fields of the summary
    columns: Sequence[str]  # all input columns, in order
    has_names: bool = True  # false for a bare array, which gets no traits or advice on columns


def _summarize_counts(totals: PassStatistics, request: OutputRequest, model: Model) -> _Entries:
    sizes, c = totals.cluster_statistics.sizes.astype(int).tolist(), model.n_clusters
    entries: _Entries = {"n_rows_used": sum(sizes), "n_clusters": c, "m": model.m}
    entries |= {"sizes": sizes[:c], "objective": totals.cluster_statistics.objective}
    if request.core:
        entries |= {"core": request.core, "core_sizes": totals.core_sizes[:c].tolist()}
    if model.noise_distances:
        entries["n_noise"] = sizes[-1]
    if totals.confusion and (counts := np.array(list(totals.confusion.values()))).any():
        entries["accuracy"] = indices.compute_accuracy(counts, c)
        entries["adjusted_rand"] = indices.compute_adjusted_rand(counts)
        entries["confusion"] = dict(zip(totals.confusion, counts.astype(int).tolist(), strict=True))
    return entries


def _summarize_centers(result: FitResult, sizes: list[int], totals: PassStatistics) -> _Entries:
    features, row_counts = result.problem.features, totals.nonzero_counts
    centers = result.problem.preprocessor.inverse_transform(result.model.centers)
    is_listed = not result.problem.is_sparse or centers.size <= _MAX_SPARSE_COORDINATES
    entries = {"columns": features, "centers": centers.tolist()} if is_listed else {}
    if not result.problem.is_sparse or row_counts is None:
        return entries
    top = find_top_features(centers, sizes, _N_TOP_TERMS)
    terms = [[features[k] for k in row] for row in top]
    rare = {features[k] for row in top for k in row[row_counts[row] < MIN_COUNT]}
    return entries | {"n_features": len(features), "top_terms": terms, "rare_terms": sorted(rare)}


def _summarize_members(result: FitResult, totals: PassStatistics, has_names: bool) -> _Entries:
    """Return statistics of each cluster's members, and the counts that disclosure needs."""
    problem, c = result.problem, result.model.n_clusters
    counts = totals.cluster_statistics.sizes - totals.excluded_counts
    passthrough = totals.passthrough.to_summary(counts, c) if totals.passthrough else {}
    entries: _Entries = {"member_counts": counts[:c].astype(int).tolist()}
    entries |= {"kept_columns": passthrough} if passthrough else {}
    if totals.members is None or totals.nonzero_counts is None:
        return entries
    _, missing_counts = members = totals.members.copy()
    if problem.indicators:  # the denominator of a category's fraction includes the missing values
        missing_counts[:, [name in problem.indicators for name in problem.features]] = 0
    if missing_counts[:c].any():
        entries["observed_counts"] = (counts[:, None] - missing_counts)[:c].astype(int).tolist()
    nonzero_counts = totals.nonzero_counts[:c]
    if (is_rare := (nonzero_counts > 0) & (nonzero_counts < MIN_COUNT)).any():
        entries["rare_features"] = [np.flatnonzero(row).tolist() for row in is_rare]
    means = compute_means(members, counts)[:c]
    if has_names and c <= MAX_CLUSTERS_WITH_TRAITS:
        overall = compute_means(members.sum(axis=1, keepdims=True), counts.sum(keepdims=True))
        entries["traits"] = select_traits(problem, np.r_[means, overall], passthrough, counts)
    return entries | {"member_means": to_json_lists(means)}


def _describe_m(result: FitResult) -> str:
    if fuzziness := result.problem.config.fuzziness:
        return "Mfuzz's estimate" if fuzziness == "mestimate" else "as given"
    if (m := result.model.m) == 2:
        owner = "the plain fit's" if result.is_refined else "the"
        return f"{owner} centers stay apart at 2"
    reason = result.selection.degeneracy or "centers merge"
    return f"lowered from 2, since {reason} at {2 * m - 1:g}"


def _summarize_selection(result: FitResult, exact_scores: _Entries) -> _Entries:
    """Return the fields for a range of c. `exact_scores` replace the selected c's estimates."""
    selection, c = result.selection, result.model.n_clusters
    if not (rows := selection.candidates):
        return {}
    tried = f"from {rows[0]['n_clusters']} to {rows[-1]['n_clusters']}"
    reason, suggestions = f"the sharpest memberships {tried}", selection.suggestions
    if c == selection.n_modes:
        reason = f"a valley of density between every two clusters, of the numbers {tried}"
    elif not suggestions and selection.n_modes:
        reason = f"been chosen {tried} for the {selection.n_modes} groups that the data shows"
    rows = [row | exact_scores if row["n_clusters"] == c else row for row in rows]
    entries = {"candidates": rows, "n_clusters_reason": reason, "clear_clusters": not suggestions}
    return entries | ({"suggested_clusters": suggestions} if suggestions else {})


def summarize_fit(
    result: FitResult,
    totals: PassStatistics,
    request: OutputRequest,
    provenance: Provenance,
    outliers: list[Outlier],
) -> FitSummary:
    """Summarize a fit, from the `totals` of its final pass and its located `outliers`."""
    problem, model, preprocessor = result.problem, result.model, result.problem.preprocessor
    entries = _summarize_counts(totals, request, model)
    sizes, has_names = entries["sizes"], provenance.has_names
    entries |= _summarize_members(result, totals, has_names)
    entries |= _summarize_centers(result, sizes, totals)
    scatter = problem.total_scatter
    if statistics := totals.total_scatter_statistics:
        scatter = indices.TotalScatter.from_statistics(problem.mean_model, statistics)
    assert scatter is not None
    scores = problem.sample.compute_indices(model, totals.cluster_statistics, scatter)
    min_distance = indices.compute_min_center_distance(model.centers)
    exact = {"objective": entries["objective"], "min_center_distance": min_distance, **scores}
    entries |= _summarize_selection(result, exact)
    if preprocessor.logged is not None:
        entries["logged"] = [problem.features[k] for k in np.flatnonzero(preprocessor.logged)]
    if preprocessor.components is not None:
        entries["n_components"] = len(preprocessor.components)
    if problem.config.spatial:
        entries["spatial"] = preprocessor.spatial
    if result.stability:
        entries["stability"] = result.stability
    warnings = iter_fit_warnings(result, sizes, entries["n_rows_used"], outliers, has_names)
    dropped = {**provenance.dropped_columns, **problem.dropped_columns}
    return FitSummary(
        n_rows=problem.dataset.n_rows,
        left_out={name: dropped[name] for name in provenance.columns if name in dropped} | dropped,
        m_reason=_describe_m(result),
        scale=resolve_scaling(problem.config),
        indices=scores,
        n_iter=result.n_iter,
        converged=result.converged,
        outliers=outliers,
        warnings=[*warnings, *provenance.warnings],
        **{**provenance.metadata, **entries, **model.get_summary_entries()},
    )


def summarize_prediction(
    fitted: FittedModel,
    preprocessor: Preprocessor,
    totals: PassStatistics,
    request: OutputRequest,
    provenance: Provenance,
) -> Summary:
    """Summarize a prediction, including its drift from the data of the fit."""
    entries = _summarize_counts(totals, request, fitted.model)
    inherited = {"columns", "n_features", "centers", "top_terms"}
    entries |= fitted.summary.model_dump(include=inherited, exclude_unset=True)
    X = totals.reservoir.rows.values if totals.reservoir else None
    n_assigned = entries["n_rows_used"]
    drift, warnings = summarize_drift(fitted, X, entries["sizes"], n_assigned, totals.n_distant)
    warnings += describe_unassigned_rows(totals.n_rows, n_assigned, preprocessor)
    warnings += provenance.warnings
    entries = {**provenance.metadata, **entries}
    return Summary(n_rows=totals.n_rows, drift=drift, warnings=warnings, **entries)
