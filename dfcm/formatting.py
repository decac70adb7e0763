"""Column name helpers, and text formatting shared by the terminal output and the report."""

import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from dfcm.summary import FeatureDrift, FitSummary, Summary, Trait

# Display names of the validity indices, and of all scores of a candidate cluster count.
INDEX_NAMES = {
    "partition_coefficient": "partition coefficient",
    "modified_partition_coefficient": "modified partition coefficient",
    "partition_entropy": "partition entropy",
    "xie_beni": "Xie-Beni",
    "fukuyama_sugeno": "Fukuyama-Sugeno",
    "kwon": "Kwon",
    "calinski_harabasz": "Calinski-Harabasz",
    "fuzzy_silhouette": "fuzzy silhouette",
}
SWEEP_NAMES = {"objective": "J", "min_center_distance": "minimum center distance", **INDEX_NAMES}
# These limits keep the output for a wide table within one screen.
_MAX_LISTED_COLUMNS, _MAX_DRIFT_WARNINGS = 40, 5


def normalize_name(name: str) -> str:
    """Return a key that ignores letter case, extra whitespace and Unicode composition."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def build_default_names(count: int) -> list[str]:
    return [f"column_{index + 1}" for index in range(count)]


def map_indicators(categories: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, str]]:
    """Map the name of each one-hot indicator feature to its column and category."""
    return {f"{name}={value}": (name, value) for name in categories for value in categories[name]}


def list_source_columns(
    features: Sequence[str], categories: Mapping[str, Sequence[str]]
) -> list[str]:
    """List the input columns of `features`. A categorical column replaces its indicators."""
    indicators = map_indicators(categories)
    return list(dict.fromkeys(indicators.get(name, (name,))[0] for name in features))


def format_number(value: float | None, std: float | None = None) -> str:
    """Format `value` with 4 significant digits, or with enough to resolve 1% of `std`."""
    if value is None or math.isnan(value):
        return "-"
    digits = math.ceil(math.log10(abs(value) / std)) + 2 if std and value else 4
    digits = max(digits + 1, 1) if digits < 2 and abs(value) < 1 else min(max(digits, 4), 15)
    is_large = 10**digits <= abs(value) + 0.5 < 1e12
    return f"{value:,.0f}" if is_large else f"{value:.{digits}g}"


def format_percent(fraction: float) -> str:
    """Format a whole percentage. Only exactly 0 and 1 give "0%" and "100%"."""
    if 0.01 <= fraction < 0.995 or fraction in (0, 1):
        return f"{fraction:.0%}"
    return "<1%" if fraction < 0.5 else ">99%"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def format_trait(trait: Trait, std: float | None = None) -> tuple[str, str]:
    """Return the trait's column name and a comparison of the cluster with all rows."""
    column, members, overall = trait.column, trait.members, trait.overall
    if overall is None:
        return column, f"{'high' if trait.is_high else 'low'}, {format_number(members, std)}"
    if trait.value is not None:
        category = f"with {trait.value}" if trait.value[:1].isdigit() else trait.value
        cluster_text = f"{format_percent(members)} {category}"
        return column, f"{cluster_text}, against {format_percent(overall)} overall"
    cluster_text = f"{'high' if members > overall else 'low'}, {format_number(members, std)}"
    return column, f"{cluster_text} against {format_number(overall, std)} overall"


def _describe_drift(drift: FeatureDrift) -> str:
    fit, new = drift.fit, drift.new
    if drift.kind == "gaps":
        state = "missing" if drift.value is None else "missing or new"
        mean = f"a mean of {format_number(fit['mean'])}"
        expected = format_percent(fit["gaps"]) if "gaps" in fit else mean
        return f"{format_percent(new['gaps'])} of its values are {state}, against {expected}"
    if drift.value is not None:
        expected = format_percent(fit["mean"])
        return f"{format_percent(new['mean'])} are {drift.value}, against {expected}"
    resolution = min(fit["deviation"], abs(fit["mean"]) or 1)
    values = new["mean"], new["deviation"], fit["mean"], fit["deviation"]
    template = "its mean is {} and its deviation {}, against {} and {}"
    return template.format(*(format_number(value, resolution) for value in values))


def format_drift_warnings(drifts: list[FeatureDrift]) -> Iterator[str]:
    for drift in drifts[:_MAX_DRIFT_WARNINGS]:
        yield f"{drift.column!r} has drifted: {_describe_drift(drift)} in the fit."
    if (excess := len(drifts) - _MAX_DRIFT_WARNINGS) > 0:
        yield f"{format_count(excess, 'more feature')} drifted. See 'drift' in the summary."


def _join_truncated(items: Sequence[str]) -> str:
    excess = len(items) - _MAX_LISTED_COLUMNS
    return ", ".join(items[:_MAX_LISTED_COLUMNS]) + (f", and {excess:,} more" if excess > 0 else "")


def _describe_fit(fit: FitSummary) -> Iterator[str]:
    if fit.logged:
        yield f"Log-transformed: {_join_truncated(fit.logged)}."
    if fit.n_components:
        yield f"Clustered on {format_count(fit.n_components, 'principal component')}."
    if fit.spatial is not None:
        yield f"Spatial weight of a pixel's neighbors: {fit.spatial:g}."
    if fit.n_clusters_reason:
        yield f"c = {fit.n_clusters} has {fit.n_clusters_reason}."
    yield f"m = {fit.m:g} ({fit.m_reason}); scaling: {fit.scale}."
    outcome = "Converged" if fit.converged else "Stopped"
    yield f"{outcome} after {format_count(fit.n_iter, 'pass')}; J = {fit.objective:.8g}."


def format_overview(summary: Summary, list_dropped_columns: bool = True) -> Iterator[str]:
    """Yield the main results of a fit or a prediction, one sentence each."""
    n_used, n_rows = summary.n_rows_used, summary.n_pixels or summary.n_rows
    row, feature = ("pixel", "band") if summary.bands else ("row", "feature")
    rows = (f"{n_used:,} of " if n_used < n_rows else "") + format_count(n_rows, row)
    features = format_count(summary.n_features or len(summary.columns), feature)
    yield f"{format_count(summary.n_clusters, 'cluster')} of {rows}, on {features}."
    if summary.where:
        yield f"Only {row}s with {summary.where}."
    yield from _describe_fit(summary) if isinstance(summary, FitSummary) else ()
    if summary.drift and (fraction := summary.drift.far_share) is not None:
        yield f"{fraction:.1%} lie farther from their center than 99% of the fit's {row}s."
    if summary.n_noise is not None:
        label = f"label {summary.n_clusters + 1}" if summary.bands else "cluster -1"
        yield f"Noise ({label}): {format_count(summary.n_noise, row)}."
    if summary.confusion is not None and (accuracy := summary.accuracy) is not None:
        n_labeled = summary.labelled_row_count
        correct = f"{round(accuracy * n_labeled):,} of {n_labeled:,} ({accuracy:.2%})"
        yield f"Accuracy: {correct}; adjusted Rand index: {summary.adjusted_rand:.4f}."
    if isinstance(summary, FitSummary) and list_dropped_columns and summary.left_out:
        dropped = [f"{name} ({reason})" for name, reason in summary.left_out.items()]
        yield f"Left out: {_join_truncated(dropped)}."
