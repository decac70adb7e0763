"""Statistical disclosure control for model files and shared reports.

No cell of the input is quoted, and no value, mean or fraction is based on under MIN_COUNT rows.
A model file (model.json or a pickle) is exempt only for the features' names and statistics, which
a prediction needs. A shared report has no exemption. Callers output only what this module returns.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dfcm.diagnostics.members import to_json_lists
from dfcm.diagnostics.report_data import get_reference_point
from dfcm.models.fcm import Model
from dfcm.prediction.fitted_model import FittedModel
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.settings import INITS, Settings
from dfcm.summary import MIN_COUNT, Candidate, FitSummary, Trait

_WITHHELD, _WITHHELD_CONDITION = "withheld", "a withheld condition"
_PRIVATE_SUMMARY_KEY = "private_summary"  # in the report data (digest.json)
# The openings of warnings that contain only counts, scores and feature names; all others are
# withheld. Saved files hold earlier wordings, such as "Gaps part", so never remove a pattern.
_SAFE_WARNING = re.compile(
    r"The data shows |The fit reached |Clusters \d+ and \d+ |Very few rows |Refits on |Gaps part "
    r"|The new rows lack |Left out: |[\d,]+ of [\d,]+ rows could not be (placed|assigned)"
    r"|The density test "
    r"|(Columns? )?'.*'( and [\d,]+ more)? (alone decides |(is|are) skewed(, | \(skewness ))"
)


def _is_rare(count: Any) -> Any:
    return (count > 0) & (count < MIN_COUNT)


def _get_member_counts(summary: FitSummary) -> np.ndarray:
    return np.array(summary.member_counts or summary.sizes)


def _withhold_warnings(summary: FitSummary, safe: list[str]) -> dict[str, Any]:
    """Return the updates to `summary` that leave only the `safe` warnings."""
    if not (count := len(summary.warnings) - len(safe)):
        return {}
    return {"warnings": safe, "n_withheld_warnings": count + (summary.n_withheld_warnings or 0)}


def _redact_passthrough(column: Mapping[str, Any], row_count: int) -> dict[str, Any] | None:
    """Remove the rare values from an entry of `kept_columns`. Returns None if nothing remains."""
    if "values" in column:
        counts = np.array(column["counts"])
        # A value that all rows share describes no cluster, and may reveal a `where` condition.
        totals = counts.sum(axis=0)
        indices = np.flatnonzero((totals >= MIN_COUNT) & (totals < row_count))
        values = [column["values"][k] for k in indices]
        return {"values": values, "counts": counts[:, indices].tolist()} if values else None
    if "observed_counts" not in column:  # version 0.2 did not save them
        return None
    observed, nonzero = np.array(column["observed_counts"]), np.array(column["nonzero_counts"])
    if not (is_rare := _is_rare(observed) | _is_rare(nonzero)).any():
        return dict(column)
    means = np.where(is_rare, np.nan, np.array(column["means"], float))
    # The overall mean and standard deviation would reveal the withheld means by subtraction.
    redacted = {**column, "means": to_json_lists(means), "mean": None, "deviation": None}
    return None if np.isnan(means).all() else redacted


def _withhold_overall(trait: Trait) -> Trait:
    if trait.overall is None:
        return trait
    return trait.model_copy(update={"overall": None, "is_high": trait.members > trait.overall})


def _redact_trait(
    trait: Trait, cluster: int, columns: Mapping[str, Any], member_counts: np.ndarray
) -> Trait | None:
    """Return `trait`, or None if it is of a passthrough column that `columns` withholds."""
    if trait.is_feature:
        return trait
    column = columns.get(trait.column)
    if column and "means" in column and column["means"][cluster] is not None:
        return _withhold_overall(trait) if column["mean"] is None else trait
    if not column or trait.value not in column.get("values", ()):
        return None
    counts = np.array(column["counts"])[:, column["values"].index(trait.value)]
    if counts[cluster] < MIN_COUNT:
        return None
    # Version 0.2 excluded missing values from the denominators.
    members, overall = counts[cluster] / member_counts[cluster], counts.sum() / member_counts.sum()
    return trait.model_copy(update={"members": float(members), "overall": float(overall)})


def _find_model_file_updates(summary: FitSummary) -> dict[str, Any]:
    """Return the fields of `summary` that must be redacted in a model file, with new values."""
    member_counts = _get_member_counts(summary)
    columns = {
        name: redacted
        for name, column in (summary.kept_columns or {}).items()
        if (redacted := _redact_passthrough(column, member_counts.sum()))
    }

    def redact_traits(cluster: int, traits: list[Trait]) -> list[Trait]:
        redacted = (_redact_trait(trait, cluster, columns, member_counts) for trait in traits)
        return list(filter(None, redacted))

    updates = _withhold_warnings(summary, list(filter(_SAFE_WARNING.match, summary.warnings))) | {
        "input": summary.input and re.sub(r"=[^/\\]*", f"={_WITHHELD}", summary.input),
        "where": summary.where and _WITHHELD_CONDITION,
        "outliers": [item.model_copy(update={"cause": _WITHHELD}) for item in summary.outliers],
        "kept_columns": summary.kept_columns and columns,
        "traits": summary.traits and [redact_traits(*item) for item in enumerate(summary.traits)],
    }
    classes = summary.confusion or {}
    common = {name: row for name, row in classes.items() if sum(filter(None, row)) >= MIN_COUNT}
    if len(common) < len(classes):
        updates |= {"confusion": common, "n_labelled": summary.labelled_row_count}
    return {key: value for key, value in updates.items() if value != getattr(summary, key)}


def redact_model(fitted: FittedModel) -> FittedModel:
    """Return `fitted` with its summary redacted for a model file. Predictions are unchanged."""
    updates = _find_model_file_updates(fitted.summary)
    return replace(fitted, summary=fitted.summary.model_copy(update=updates)) if updates else fitted


def extract_private_summary(summary: FitSummary) -> dict[str, Any]:
    """Return what `redact_model` removes, for the report data, which contains rows anyway."""
    keys = _find_model_file_updates(summary).keys()
    private = dict.fromkeys(keys) | summary.model_dump(include=set(keys), exclude_unset=True)
    return {_PRIVATE_SUMMARY_KEY: private} if private else {}


def restore_summary(summary: FitSummary, report_data: Mapping[str, Any] | None) -> FitSummary:
    """Undo `redact_model`, using the report data that was saved with the model file."""
    if not (private := (report_data or {}).get(_PRIVATE_SUMMARY_KEY)):
        return summary
    public = {key: value for key, value in summary.as_dict().items() if key not in private}
    return FitSummary.model_validate(public | {k: x for k, x in private.items() if x is not None})


def _bound_unsaved_counts(fitted: FittedModel) -> np.ndarray:
    """Return a lower bound on the rows in each member mean, for a model without `member_counts`.

    It assumes that all missing values, zeros and outliers are in the same cluster.
    """
    summary, baseline = fitted.summary, fitted.baseline
    if not (baseline and summary.member_means):
        return np.zeros((summary.n_clusters, len(fitted.schema.features)))
    (below, above), (low, high) = np.split(baseline.thresholds, 2), np.split(baseline.shares, 2)
    zero_fraction = np.where((below < 0) & (above > 0), high - low, 0).max(axis=0)
    sizes = np.array(summary.sizes)[:, None] - len(summary.outliers)
    bounds = sizes - np.ceil((baseline.gaps + zero_fraction) * summary.n_rows)
    # An indicator's mean gives its count, unless the mean excludes missing values.
    counts = np.nan_to_num(np.array(summary.member_means, float)) * sizes
    counts = np.where(counts == 0, sizes, counts.round()) * (baseline.gaps == 0)
    is_indicator = [name in fitted.schema.indicators for name in fitted.schema.features]
    return np.where(is_indicator, counts, bounds)


def _find_rare_terms(fitted: FittedModel) -> set[str]:
    if fitted.summary.rare_terms is not None:
        return set(fitted.summary.rare_terms)
    # Version 0.2 saved no counts. By Cauchy-Schwarz, a term's count is at least n E[x]² / E[x²].
    squares, row_count = fitted.means**2, fitted.summary.n_rows * (not fitted.settings.weights)
    is_rare = row_count * squares <= MIN_COUNT * (squares + fitted.stds**2)
    return {fitted.schema.features[k] for k in np.flatnonzero(is_rare)}


def _find_disclosable_cells(fitted: FittedModel) -> np.ndarray:
    """Return a mask (n_clusters, n_features) of the means that are based on enough rows."""
    summary, member_counts = fitted.summary, _get_member_counts(fitted.summary)
    is_large = np.repeat(member_counts[:, None] >= MIN_COUNT, len(fitted.schema.features), axis=1)
    if summary.top_terms is not None:
        # Every row contributes to every center, so a term's count over all rows applies.
        terms = {term for j in np.flatnonzero(is_large[:, 0]) for term in summary.top_terms[j]}
        terms -= _find_rare_terms(fitted)
        return is_large & np.array([name in terms for name in fitted.schema.features])
    if summary.member_counts is None:
        return _bound_unsaved_counts(fitted) >= MIN_COUNT
    for cluster, indices in enumerate(summary.rare_features or ()):
        is_large[cluster, indices] = False
    return is_large & (np.array(summary.observed_counts or MIN_COUNT) >= MIN_COUNT)


def _redact_feature_traits(fitted: FittedModel, is_disclosable: np.ndarray) -> list[list[Trait]]:
    summary, schema = fitted.summary, fitted.schema
    sources = (schema.indicators.get(name, (name, None)) for name in schema.features)
    indices: dict[object, int] = {source: k for k, source in enumerate(sources)}
    observed = np.array(summary.observed_counts or _get_member_counts(summary)[:, None])
    # The overall mean would reveal a withheld mean by subtraction.
    has_withheld = _is_rare(summary.n_noise or 0) | (~is_disclosable & (observed > 0)).any(axis=0)

    def redact_traits(cluster: int, traits: list[Trait]) -> Iterator[Trait]:
        for trait in traits:
            if not trait.is_feature:
                yield trait
            elif is_disclosable[cluster, k := indices[trait.column, trait.value]]:
                yield _withhold_overall(trait) if has_withheld[k] and not trait.value else trait

    return [list(redact_traits(*item)) for item in enumerate(summary.traits or ())]


def _redact_settings(settings: Settings, withheld_features: set[str]) -> Settings:
    updates: dict[str, Any] = {"init": settings.init if settings.init in INITS else _WITHHELD}
    for key in ("columns", "log"):
        updates[key] = tuple(x for x in getattr(settings, key) if x not in withheld_features)
    updates["sheet"] = settings.sheet and _WITHHELD
    updates["na_values"] = (_WITHHELD,) if settings.na_values else ()
    return settings.model_copy(update=updates)


def _redact_confusion(summary: FitSummary, is_large: np.ndarray) -> dict[str, Any]:
    """Withhold the small counts in the confusion matrix, and all counts of a small cluster."""
    if summary.confusion is None:
        return {}
    counts = np.array([*summary.confusion.values()], float).reshape(-1, len(is_large))
    rows = np.where(_is_rare(counts) | ~is_large, np.array(None), counts.astype(int)).tolist()
    confusion = dict(zip(summary.confusion, rows, strict=True))
    return {"confusion": confusion, "n_labelled": summary.labelled_row_count}


def _redact_candidate(candidate: Candidate) -> Candidate:
    # If a cluster has a single row, this distance can reveal that row's value.
    return {key: value for key, value in candidate.items() if key != "min_center_distance"}


def _redact_report_data(data: Mapping[str, Any], is_large: np.ndarray) -> dict[str, Any]:
    redacted = {key: data[key] for key in ("sharpness", "n_between") if key in data}
    if "overlaps" in data:
        redacted["overlaps"] = [x for x in data["overlaps"] if is_large[x["clusters"]].all()]
    return redacted


class SharedFit(NamedTuple):
    """The redacted content of a shared report."""

    fitted: FittedModel  # only for display: it has the disclosed features, and NaN for other cells
    report_data: dict[str, Any] | None
    undescribed_clusters: frozenset[int]  # their traits or top terms are all withheld


def redact_report(fitted: FittedModel, report_data: Mapping[str, Any] | None) -> SharedFit:
    """Redact a fit and its report data for a shared report."""
    fitted = redact_model(fitted)
    summary, is_disclosable = fitted.summary, _find_disclosable_cells(fitted)
    values = np.array(summary.member_means, float) if summary.member_means else fitted.centers
    # The name of an indicator or term is itself a value, so enough rows must contain it.
    is_listed = (is_disclosable & (values != 0)).any(axis=0)
    is_disclosable &= is_listed
    indices = np.flatnonzero(is_listed)
    features = [fitted.schema.features[k] for k in indices]
    withheld_features = set(fitted.schema.features).difference(features)
    # Version 0.2 included the outliers in the members' means, but never in the centers.
    shows_means = summary.member_means and (summary.member_counts or not summary.outliers)
    values = np.where(is_disclosable, values if shows_means else fitted.centers, np.nan)[:, indices]

    traits = _redact_feature_traits(fitted, is_disclosable) if shows_means else []
    terms = [
        [term for term in row if term not in withheld_features and is_disclosable[j].any()]
        for j, row in enumerate(summary.top_terms or ())
    ]
    sizes = [*_get_member_counts(summary), *[summary.n_noise] * (summary.n_noise is not None)]
    is_large = np.array(sizes) >= MIN_COUNT
    undescribed = {j for j in range(summary.n_clusters) if not is_disclosable[j].any()}
    undescribed |= {j for j, row in enumerate(traits) if not row and (summary.traits or [])[j]}
    undescribed |= {j for j, row in enumerate(terms) if not row}

    warnings = [x for x in summary.warnings if not any(repr(y) in x for y in withheld_features)]
    updates = _withhold_warnings(summary, warnings) | _redact_confusion(summary, is_large)
    updates |= {
        # One file's name among many may identify its rows.
        "input": summary.input if (summary.n_files or 1) == 1 else None,
        "n_features": len(fitted.schema.features),
        "columns": features,
        "centers": [],
        "member_means": to_json_lists(values) if shows_means else None,
        "traits": traits or None,
        "top_terms": terms or None,
        "logged": [name for name in summary.logged or () if name not in withheld_features],
        "candidates": summary.candidates and list(map(_redact_candidate, summary.candidates)),
    }
    shared = replace(
        fitted,
        settings=_redact_settings(fitted.settings, withheld_features),
        schema=replace(fitted.schema, features=features),
        preprocessor=Preprocessor.create_identity(len(features)),
        model=Model(values, summary.m),
        means=(fitted.means if shows_means else get_reference_point(fitted))[indices],
        stds=fitted.stds[indices],
        summary=summary.model_copy(update=updates),
        baseline=None,
    )
    report_data = _redact_report_data(report_data, is_large) if report_data else None
    return SharedFit(shared, report_data, frozenset(undescribed))
