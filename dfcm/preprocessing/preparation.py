"""`prepare`: the statistics pass, which validates the data, fits the preprocessor and samples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from dfcm.backends import get_backend
from dfcm.errors import InputError
from dfcm.execution import AdditiveTuple, Batch, Dataset, check_values
from dfcm.limits import MAX_MAGNITUDE
from dfcm.models.fcm import Model
from dfcm.numerics.moments import Moments
from dfcm.numerics.sparse import is_sparse
from dfcm.preprocessing import validation
from dfcm.preprocessing.nonlinear_selection import fit_nonlinear_transform
from dfcm.preprocessing.outliers import find_outliers, screen_features
from dfcm.preprocessing.pca import fit_pca
from dfcm.preprocessing.precision import choose_sample_dtype
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.problem import Problem
from dfcm.preprocessing.sampling.construction import build_sample
from dfcm.preprocessing.sampling.priority import Reservoir, Sampler
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.preprocessing.sampling.sizes import compute_sample_size
from dfcm.preprocessing.scaling import fit_scaler, resolve_scaling
from dfcm.preprocessing.spatial import fit_spatial_term
from dfcm.settings import AUTO_CLUSTERS, FitConfig

_MIN_ROWS_PER_CLUSTER = 5  # limits the range that `n_clusters="auto"` tries on small data


class _Statistics(NamedTuple):
    """The result of a statistics pass."""

    input_moments: Moments
    moments: Moments  # after any log or rank transform
    reservoir: Reservoir


def _get_sample_size(dataset: Dataset, config: FitConfig, is_for_search: bool) -> int:
    n_rows = dataset.n_rows if is_for_search and not dataset.is_sparse else None
    return compute_sample_size(dataset.row_size, config.candidates[-1], n_rows)


def _compute_statistics(
    dataset: Dataset, config: FitConfig, is_weighted: bool, nonlinear: Preprocessor | None = None
) -> _Statistics:
    """Compute the moments, draw a sample and validate the values, in one pass."""
    # A preprocessor that is fitted on the sample needs more rows than the search does.
    needs_sample = config.log or config.spatial or resolve_scaling(config) in ("robust", "rank")
    n, seed, size = dataset.n_rows, config.seed, _get_sample_size(dataset, config, not needs_sample)
    first = Sampler(seed, size) if is_weighted else Sampler.from_total_importance(seed, size, n, n)
    min_observed = dataset.n_features if config.missing == "drop" else 1
    transform = nonlinear.apply_nonlinear if nonlinear and nonlinear.is_nonlinear else None

    def process_chunk(batches: Iterator[Batch], _: int) -> AdditiveTuple:
        backend, sampler, totals = get_backend(), first, AdditiveTuple((None, None, None))
        for batch in batches:
            X, weights = batch.values, batch.weights
            raw = backend.compute_moments(X, weights, min_observed)
            # If the moments cover every value, their range validates the batch at no extra cost.
            covers_all = weights is None and min_observed == 1 and not is_sparse(X)
            if not (covers_all and max(-raw.minimum.min(), raw.maximum.max()) <= MAX_MAGNITUDE):
                check_values(batch, allow_missing=True)
            moments = transform and backend.compute_moments(transform(X), weights, min_observed)
            totals += (raw, moments, sampler.draw(batch))
            # A weighted sampler starts without a threshold; the rows so far provide one.
            sampler = replace(sampler, threshold=totals[2].threshold)
        return totals

    input_moments, moments, reservoir = dataset.reduce_chunks("survey", process_chunk)
    return _Statistics(input_moments, moments or input_moments, reservoir.truncate())


def _select_features(
    dataset: Dataset, config: FitConfig, names: np.ndarray, is_weighted: bool
) -> tuple[Dataset, np.ndarray, _Statistics, dict[str, str]]:
    """Run the statistics pass, and drop constant and empty features, with a reason for each."""
    stats, dropped = _compute_statistics(dataset, config, is_weighted), dict[str, str]()
    while (mask := (moments := stats.moments).constant | (moments.observed_count == 0)).any():
        counts, indices = moments.observed_count[mask], np.flatnonzero(~mask)
        dropped |= zip(names[mask], np.where(counts, "constant", "empty").tolist(), strict=True)
        if mask.all():
            raise InputError(
                f"There is nothing to cluster: in the {dataset.n_rows:,} rows, each numeric column "
                f"is constant or empty ({', '.join(list(dropped)[:12])}), so 1 row is distinct."
            )
        dataset, names, moments = dataset.select(indices), names[indices], moments.select(indices)
        stats = _Statistics(moments, moments, stats.reservoir.select(indices))
        if config.missing == "drop" and counts.min() < dataset.n_rows:  # more rows may be complete
            stats = _compute_statistics(dataset, config, is_weighted)
    return dataset, names, stats, dropped


def _resample(problem: Problem, model: Model) -> Problem:
    """Redraw the sample, preferring rows far from the centers of `model`."""
    preprocessor, sampler = problem.preprocessor, problem.build_sampler(model)

    def draw(batch: Batch) -> Reservoir:
        result = get_backend().predict_batch(preprocessor.prepare_batch(batch), model, labels=True)
        return sampler.draw(batch, result.squared_distances)

    return problem.with_sample(problem.dataset.reduce("sample", draw))


def _ensure_distinct_rows(problem: Problem) -> Problem:
    """Resample until there is a distinct row per cluster; duplicates can crowd out rare rows."""
    min_c, max_c = problem.config.candidates[0], problem.config.candidates[-1]
    # Normalized rows may differ by rounding error alone.
    resolution = 1e-13 * (problem.preprocessor.by_row or problem.preprocessor.cosine)
    rows, previous_count = problem.sample.find_distinct(max_c, resolution), -1
    while previous_count < len(rows) < max_c and not problem.is_sample_complete:
        rows = rows.toarray() if problem.is_sparse else rows
        problem = _resample(problem, Model(rows, 2.0) if len(rows) else problem.mean_model)
        rows, previous_count = problem.sample.find_distinct(max_c, resolution), len(rows)
    if (n := len(rows)) < min_c:
        raise InputError(f"{min_c} clusters need {min_c} distinct rows, but there are {n}.")
    config = problem.config.model_copy(update={"clusters": (min_c, n)})
    return problem if n >= max_c else replace(problem, config=config)


def _compute_mean_and_std(
    preprocessor: Preprocessor, moments: Moments, sample: Sample, keeps_outliers: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and a positive standard deviation of each feature, in transformed units."""
    if not preprocessor.is_affine:
        is_rounding = sample.std <= 1e3 * np.finfo(sample.points.dtype).eps * sample.std.max()
        mean, std = sample.mean, np.where(is_rounding, 0, sample.std)
    elif is_sparse(sample.points):
        mean, std = moments.mean, moments.std
    else:
        mean, std = preprocessor.transform(moments.mean[None])[0], moments.std.copy()
        # `tol` is relative to std, so one huge value must not inflate it.
        if keeps_outliers and (suspects := screen_features(sample.values, moments)):
            limits, indices = (suspects.high - suspects.low) / 2, suspects.features
            std[indices] = np.fmin(std[indices], np.where(limits, limits, np.inf))
        std /= preprocessor.scale
    return mean, np.where(std > 0, std, 1.0)


def prepare(
    dataset: Dataset,
    config: FitConfig,
    features: Sequence[str],
    is_weighted: bool,
    keep_all_features: bool,
    indicators: Mapping[str, tuple[str, str]] = MappingProxyType({}),
) -> Problem:
    """Validate `dataset`, fit the preprocessor and draw the sample.

    Parameters
    ----------
    dataset : Dataset
        The rows, in input units.
    config : FitConfig
        The settings. `Problem.config` is a copy that is adapted to the data.
    features : sequence of str
        The name of each column of `dataset`.
    is_weighted : bool
        Whether the rows have sample weights.
    keep_all_features : bool
        If False, constant and empty features of dense data are dropped.
    indicators : mapping
        The source column and category of each one-hot feature.

    Returns
    -------
    Problem
    """
    validation.check_variant(config)
    if dataset.is_sparse:
        config = validation.adapt_to_sparse_data(config, dataset.n_features)
    if indicators and config.scale == "rows":
        raise InputError("--scale rows standardizes each row, and cannot take categories.")
    validation.check_sizes(config, dataset.n_rows, 1 if config.pca else dataset.n_features)
    names, dropped = np.array(features, object), dict[str, str]()
    if keep_all_features or dataset.is_sparse:
        stats = _compute_statistics(dataset, config, is_weighted)
    else:
        dataset, names, stats, dropped = _select_features(dataset, config, names, is_weighted)
    validation.check_features(dataset, config, names, stats.moments)
    extremes, features = (stats.moments.minimum, stats.moments.maximum), list(names)

    is_one_hot = np.isin(names, list(indicators)) if indicators else np.zeros(len(names), bool)
    rows = stats.reservoir.rows
    nonlinear = fit_nonlinear_transform(config, features, is_one_hot, set(dropped), rows)
    if nonlinear.is_nonlinear:
        stats = _compute_statistics(dataset, config, is_weighted, nonlinear)
    # Normalization and ranks bound the influence of a large value, so they need no outlier test.
    is_bounded = config.metric != "euclidean" or config.scale in ("rows", "rank")
    X, is_tested = stats.reservoir.rows.values, config.outliers != "keep" and not is_bounded
    outliers = find_outliers(dataset, features, stats.moments, X, nonlinear) if is_tested else []
    if outliers:
        medians = np.nan_to_num(np.ma.median(np.ma.masked_invalid(X), axis=0).filled(np.nan))
        dataset = dataset.exclude_rows([outlier.row for outlier in outliers], medians)
        stats = _compute_statistics(dataset, config, is_weighted, nonlinear)
    input_moments, moments, reservoir = stats

    is_partial = config.missing == "partial" and not validation.needs_complete_rows(config)
    preprocessor = nonlinear.replace(cosine=config.metric == "cosine", partial=is_partial)
    if not dataset.is_sparse:
        preprocessor = fit_scaler(preprocessor, config, moments, reservoir.rows, is_one_hot)
    if config.pca:
        preprocessor = fit_pca(dataset, preprocessor, config.pca)
        validation.check_sizes(config, dataset.n_rows, preprocessor.n_dimensions)
    if config.spatial and outliers:  # they must not enter the fit through their neighbors
        dataset = dataset.clip_neighbors(input_moments.minimum, input_moments.maximum)
        reservoir = _compute_statistics(dataset, config, is_weighted, nonlinear).reservoir
    if config.spatial:
        preprocessor = fit_spatial_term(preprocessor, config, reservoir.rows)

    search_size = _get_sample_size(dataset, config, is_for_search=True)
    reservoir = replace(reservoir, size=search_size).truncate()
    X = stats.reservoir.rows.values
    dtype = choose_sample_dtype(config, preprocessor, moments, X, reservoir.is_complete)
    sample = build_sample(dataset.engine, preprocessor, reservoir, dtype)
    mean, std = _compute_mean_and_std(preprocessor, moments, sample, config.outliers == "keep")
    if config.clusters == AUTO_CLUSTERS:
        max_c = max(dataset.n_rows // _MIN_ROWS_PER_CLUSTER, min(10, dataset.n_rows // 2), 2)
        config = config.model_copy(update={"clusters": (2, min(max_c, AUTO_CLUSTERS[1]))})
    problem = Problem(
        dataset=dataset,
        config=config,
        features=features,
        preprocessor=preprocessor,
        sample=sample,
        is_sample_complete=reservoir.is_complete,
        moments=moments,
        mean=mean,
        std=std,
        dropped_columns=dropped,
        outliers=outliers,
        extremes=extremes,
        input_moments=input_moments,
        indicators=indicators,
    )
    return _ensure_distinct_rows(problem)
