"""The row-level data of a report: a sample to plot, and the exemplars.

The keys of the dictionaries built here are the format of digest.json.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dfcm.backends import get_backend
from dfcm.diagnostics.exemplars import MAX_EXEMPLARS, N_BINS, Exemplar, Exemplars
from dfcm.execution import Dataset
from dfcm.numerics.sparse import SparseRows
from dfcm.prediction.fitted_model import FittedModel
from dfcm.preprocessing.sampling.construction import build_sample
from dfcm.preprocessing.sampling.priority import Sampler
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.preprocessing.sampling.sizes import compute_sample_size
from dfcm.preprocessing.sketch import Subspace

# These limits keep digest.json and report.html to a few megabytes for any input.
_MAX_PLOTTED_ROWS, _MAX_TYPICAL_ROWS, _MAX_LISTED_COLUMNS = 3000, 50, 6
_MAX_PROFILE_FEATURES, _MAX_PROFILE_CELLS = 500, 60_000
_PCA_RANK = 12  # 2 components, oversampled by 10 for the randomized PCA


def get_reference_point(fitted: FittedModel) -> np.ndarray:
    """Return the reference point that centers are compared with, normally the feature means."""
    if fitted.preprocessor.by_row or fitted.preprocessor.cosine:
        # These centers are normalized, so they are comparable only with each other.
        return np.average(fitted.centers, axis=0, weights=np.add(fitted.summary.sizes, 1))
    return fitted.means


def compute_center_contrasts(fitted: FittedModel) -> np.ndarray:
    """Return the centers' offsets from the reference point, on the scale of z-scores."""
    offsets = np.nan_to_num(fitted.centers - get_reference_point(fitted))  # NaN if withheld
    if fitted.schema.is_sparse:  # most offsets are near 0, so scale by the largest
        return 3 * offsets / (np.abs(offsets).max(initial=0) or 1)
    if fitted.preprocessor.by_row or fitted.preprocessor.cosine:
        return offsets / (np.sqrt((offsets**2).mean()) or 1)
    return offsets / np.where(fitted.stds > 0, fitted.stds, 1)


def select_plot_sample(sample: Sample) -> Sample:
    """Subsample uniformly for plotting. The values are copied, never a view of the user's array."""
    sample = replace(sample, map_parts=map)  # the fit's thread pool is closed
    if len(sample) <= _MAX_PLOTTED_ROWS:
        return replace(sample, values=sample.values[np.arange(len(sample))])
    rng = np.random.default_rng(0)
    indices = np.sort(rng.choice(len(sample), _MAX_PLOTTED_ROWS, replace=False, shuffle=False))
    return replace(sample.take(indices, len(sample) / len(indices)), values=sample.values[indices])


def draw_report_sample(fitted: FittedModel, dataset: Dataset) -> Sample:
    """Draw a sample of `dataset`, transformed by the preprocessor of `fitted`."""
    size, n_rows = compute_sample_size(dataset.row_size, fitted.model.n_clusters), dataset.n_rows
    sampler = Sampler.from_total_importance(fitted.settings.seed, size, n_rows, n_rows)
    return build_sample(dataset.engine, fitted.preprocessor, dataset.reduce("sample", sampler.draw))


def _project_to_2d(fitted: FittedModel, sample: Sample, labels: np.ndarray) -> dict[str, Any]:
    """Project points and centers onto the features if at most 2, else onto 2 components."""
    sample = replace(sample, points=sample.impute_from_centers(fitted.model, labels))
    if len(fitted.schema.features) <= 2:
        points = fitted.preprocessor.inverse_transform(sample.get_imputed_points())
        return {"axes": fitted.schema.features, "points": points, "centers": fitted.centers}
    subspace, points = Subspace.fit_transform(sample, sample.mean, min(len(sample.mean), _PCA_RANK))
    weights = sample.weights / sample.weights.sum()
    variances, eigenvectors = np.linalg.eigh(points.T * weights @ points)
    components = np.pad(eigenvectors[:, ::-1], ((0, 0), (0, 2)))[:, :2]
    ratios = np.pad(variances[::-1].clip(0), (0, 2))[:2] / (sample.std @ sample.std or 1)
    axes = [f"component {k} ({ratio:.0%} of the variance)" for k, ratio in enumerate(ratios, 1)]
    centers = subspace.transform(fitted.model.centers)
    return {"axes": axes, "points": points @ components, "centers": centers @ components}


def _build_profiles(fitted: FittedModel, sample: Sample, plotted: np.ndarray) -> dict[str, Any]:
    """Return some of the `plotted` rows of `sample`, and the centers, on a common scale."""
    preprocessor, n_features = fitted.preprocessor, len(fitted.schema.features)
    if fitted.schema.is_sparse or not 2 <= n_features <= _MAX_PROFILE_FEATURES:
        return {}
    selected = np.arange(0, len(plotted), len(plotted) * n_features // _MAX_PROFILE_CELLS + 1)
    rows, centers = sample.values[plotted[selected]], fitted.centers
    if preprocessor.by_row:
        rows = get_backend().standardize_rows(preprocessor.apply_nonlinear(rows))
    elif preprocessor.cosine:
        rows = preprocessor.apply_nonlinear(rows)
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    else:
        stds = np.where(fitted.stds > 0, fitted.stds, 1)
        rows, centers = (rows - fitted.means) / stds, (centers - fitted.means) / stds
    return {"profiles": {"at": selected, "rows": rows.round(3), "centers": centers}}


def _find_overlaps(fitted: FittedModel, borderline_counts: np.ndarray) -> list[dict[str, Any]]:
    """Find the pairs of clusters with the largest fraction of borderline rows."""
    sizes = [*fitted.summary.sizes, fitted.summary.n_noise or 0]
    pairs = np.argwhere(borderline_counts[:-1, :-1])
    fractions = borderline_counts[*pairs.T] / np.take(sizes, pairs).sum(axis=1)
    largest = np.argsort(-fractions)[:MAX_EXEMPLARS]
    return [{"clusters": pairs[k], "share": fractions[k]} for k in largest]


def _serialize_exemplars(fitted: FittedModel, exemplars: Exemplars) -> dict[str, Any]:
    """List the exemplars with their values in the input columns where the centers differ most."""
    features = fitted.schema.features
    sources = [fitted.schema.indicators.get(name, (name, None)) for name in features]
    order = np.argsort(-compute_center_contrasts(fitted).std(axis=0), kind="stable")
    ranked = [] if fitted.schema.is_sparse else [*dict.fromkeys(sources[k][0] for k in order)]
    columns: dict[str, list[int]] = {}  # the feature indices of each listed column
    for k, (name, _) in enumerate(sources):
        if name in ranked[:_MAX_LISTED_COLUMNS]:
            columns.setdefault(name, []).append(k)

    def decode_cell(row: np.ndarray, indices: list[int]) -> float | str | None:
        """Return a numeric value, or the category whose indicator is set."""
        if sources[indices[0]][1] is None:
            return float(row[indices[0]])
        return next((sources[k][1] for k in indices if row[k] == 1), None)

    def serialize(exemplar: Exemplar) -> dict[str, Any]:
        if not isinstance(row := exemplar.values, SparseRows):
            return exemplar.record | {"values": [decode_cell(row[0], k) for k in columns.values()]}
        largest = row.indices[np.argsort(-row.data.astype(float))[:_MAX_LISTED_COLUMNS]]
        return exemplar.record | {"values": [], "terms": [features[k] for k in largest]}

    typical = sorted(exemplars.typical.items())[:_MAX_TYPICAL_ROWS]
    return {
        "n_between": exemplars.borderline_counts.sum(),
        "overlaps": _find_overlaps(fitted, exemplars.borderline_counts),
        "listed_features": list(columns),
        "ids": exemplars.id_columns,
        "typical": [serialize(exemplar) for _, exemplar in typical],
        "borderline": list(map(serialize, exemplars.borderline)),
        "far": list(map(serialize, exemplars.distant)),
    }


def build_report_data(
    fitted: FittedModel, sample: Sample, exemplars: Exemplars | None = None
) -> dict[str, Any]:
    """Build the content of digest.json. Without `exemplars`, it has only what the charts need."""
    assignment = sample.assign(fitted.model, labels=True)
    labels, memberships = assignment.labels.astype(int), assignment.top_memberships
    # Half of the plotted rows are divided equally among the clusters, so that small ones show.
    cluster_weights = np.bincount(labels, sample.weights)
    boost = 1 / cluster_weights.sum() + 1 / (len(cluster_weights) * cluster_weights[labels])
    subsample = sample.subsample(1, _MAX_PLOTTED_ROWS, boost)
    plotted = np.searchsorted(sample.row_numbers, subsample.row_numbers)
    projection = _project_to_2d(fitted, subsample, labels[plotted])
    projection |= {"clusters": labels[plotted], "memberships": memberships[plotted]}
    if exemplars:
        histogram = exemplars.histogram
    else:
        row_counts = sample.weights / sample.input_weights
        histogram = np.histogram(memberships.clip(0, 1), N_BINS, (0, 1), weights=row_counts)[0]
    data = {"plane": projection, "sharpness": histogram / histogram.sum()}
    data |= _build_profiles(fitted, sample, plotted)
    return data | _serialize_exemplars(fitted, exemplars) if exemplars else data
