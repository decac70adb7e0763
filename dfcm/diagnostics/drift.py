"""Drift detection: do new rows differ from the training rows, significantly and substantially?

Every test compares two proportions: of missing values, of values up to a threshold, or of distant
rows. Proportions are distribution-free, so one extreme value in a small batch raises no alarm.
Significance is judged by the likelihood ratio, and effect size by Cohen's h (Cohen 1988).
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from dfcm.diagnostics.baseline import DISTANT_FRACTION, Baseline, compute_ecdf
from dfcm.formatting import format_drift_warnings, format_percent
from dfcm.summary import Drift, FeatureDrift

if TYPE_CHECKING:
    from dfcm.prediction.fitted_model import FittedModel

_FALSE_ALARM_RATE = 1e-5  # family-wise, so that scheduled predictions almost never warn by chance
_MIN_COHEN_H, _MIN_DIFFERENCE = 0.3, 0.05  # e.g. 50% to 65%, or 1% to 6%

# A model of format 1 has no baseline, so it is tested on its means and standard deviations.
_TAIL_Z_SCORES = np.array([1.0, 3, 10])[:, None]  # where the tail proportions are tested
_MIN_ROWS_FOR_MISSING = 30  # a smaller batch may lack a feature by chance
_MIN_ROWS_FOR_MOMENTS = 1000  # a smaller batch of skewed data has unreliable moments
_MAX_MEAN_SHIFT, _MAX_STD_RATIO = 0.5, 20  # in, and relative to, the training standard deviation


def _compute_bernoulli_kl(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        success = np.where(p > 0, p * np.log(p / q), 0)
        return success + np.where(p < 1, (1 - p) * np.log((1 - p) / (1 - q)), 0)


def _compare_proportions(
    new: np.ndarray, n_new: np.ndarray | int, old: np.ndarray, n_old: np.ndarray | int
) -> np.ndarray:
    """Return where proportions from samples of `n_new` and `n_old` rows differ. NaN gives False."""
    with np.errstate(invalid="ignore"):
        pooled = (new * n_new + old * n_old) / (n_new + n_old)
        log_likelihood_ratio = n_new * _compute_bernoulli_kl(new, pooled)
        log_likelihood_ratio += n_old * _compute_bernoulli_kl(old, pooled)
        cohen_h = 2 * np.abs(np.arcsin(np.sqrt(new)) - np.arcsin(np.sqrt(old)))
    is_large = (cohen_h >= _MIN_COHEN_H) & (np.abs(new - old) >= _MIN_DIFFERENCE)
    return is_large & (log_likelihood_ratio > math.log(np.size(new) / _FALSE_ALARM_RATE))


def _compare_with_baseline(
    fitted: "FittedModel", baseline: Baseline, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return, per feature, whether its missing rate drifted and whether its values did."""
    is_missing, preprocessor, n_rows = np.isnan(values), fitted.preprocessor, fitted.summary.n_rows
    missing_drift = _compare_proportions(is_missing.mean(0), len(values), baseline.gaps, n_rows)
    # The baseline covers only the rows that the fit could assign, so filter the new rows likewise.
    # Do not filter on a feature whose missing rate drifted: the remaining rows would be biased.
    is_compared, dropped_fraction = np.ones(len(values), bool), 0.0
    if not preprocessor.partial:
        is_compared = ~is_missing[:, (baseline.gaps > 0) & ~missing_drift].any(axis=1)
        dropped_fraction = min(baseline.gaps[missing_drift].sum(), 1.0)
    if preprocessor.cosine or preprocessor.by_row:  # these cannot assign a zero or constant row
        is_compared &= is_missing.any(axis=1) | ~np.isnan(preprocessor.transform(values)[:, 0])
    cdf, counts = compute_ecdf(values[is_compared], baseline.thresholds)
    # The training rows dropped for such features may have had any values, so the CDF has bounds.
    lower_bound = baseline.shares * (1 - dropped_fraction)
    expected = np.clip(cdf, lower_bound, lower_bound + dropped_fraction)
    return missing_drift, _compare_proportions(cdf, counts, expected, baseline.counts).max(axis=0)


def _compare_with_moments(fitted: "FittedModel", values: np.ndarray) -> tuple[np.ndarray, ...]:
    """Like `_compare_with_baseline`, for a model that has no baseline.

    By Cantelli's inequality, at most 1 / (1 + z²) of any distribution has a z-score above z.
    """
    mean, std = fitted.means, np.maximum(fitted.stds, 1e-6 * np.abs(fitted.means))
    offsets = _TAIL_Z_SCORES * std
    cdf, counts = compute_ecdf(values, np.r_[mean - offsets, mean + offsets])
    tails = np.r_[cdf[: len(offsets)], 1 - cdf[len(offsets) :]]
    bounds = np.tile(1 / (1 + _TAIL_Z_SCORES**2), (2, 1))  # exact, as if from a huge sample
    exceeds_bound = (tails > bounds) & _compare_proportions(tails, counts, bounds, 2**40)
    value_drift = exceeds_bound.any(axis=0) & (std > 0)
    for k in np.flatnonzero(counts >= _MIN_ROWS_FOR_MOMENTS):
        observed = values[~np.isnan(values[:, k]), k]
        tolerance = _MAX_MEAN_SHIFT * std[k] + 5 * observed.std() / len(observed) ** 0.5
        value_drift[k] |= abs(observed.mean() - mean[k]) > tolerance
        # A discrete feature's variance may collapse just because a rare value is absent.
        value_drift[k] |= _MAX_STD_RATIO * observed.std() < std[k] and len(np.unique(observed)) > 10
    return (counts == 0) & (len(values) >= _MIN_ROWS_FOR_MISSING), value_drift


def _describe_feature(fitted: "FittedModel", values: np.ndarray, k: int, kind: str) -> FeatureDrift:
    name = fitted.schema.features[k]
    column, category = fitted.schema.indicators.get(name, (name, None))
    observed = values[~np.isnan(values[:, k]), k]
    fit = {"mean": fitted.means[k], "deviation": fitted.stds[k]}
    fit |= {"gaps": fitted.baseline.gaps[k]} if fitted.baseline else {}
    new = {"mean": observed.mean(), "deviation": observed.std()} if len(observed) else {}
    new["gaps"] = 1 - len(observed) / len(values)
    return FeatureDrift(column=column, value=category, kind=kind, fit=fit, new=new)


def find_drifted_features(fitted: "FittedModel", values: np.ndarray) -> list[FeatureDrift]:
    """Test a sample of new rows. A categorical column is listed once, by its largest change."""
    values = np.asfortranarray(values, np.float64)
    if fitted.baseline:
        missing_drift, value_drift = _compare_with_baseline(fitted, fitted.baseline, values)
    else:
        missing_drift, value_drift = _compare_with_moments(fitted, values)
    by_column: dict[str, list[FeatureDrift]] = {}
    for k in np.flatnonzero(missing_drift | value_drift).tolist():
        drift = _describe_feature(fitted, values, k, "gaps" if missing_drift[k] else "values")
        by_column.setdefault(drift.column, []).append(drift)
    groups = by_column.values()
    return [max(group, key=lambda d: abs(d.new.get("mean", 0) - d.fit["mean"])) for group in groups]


def summarize_drift(
    fitted: "FittedModel", X: np.ndarray | None, sizes: list[int], n_assigned: int, n_distant: int
) -> tuple[Drift, list[str]]:
    """Return the drift summary of a prediction, and its warnings.

    `X` is a sample of the new rows, or None if they are sparse. `n_distant` counts the rows
    beyond `Baseline.far`.
    """
    details = [] if X is None else find_drifted_features(fitted, X)
    far_fraction = n_distant / n_assigned if fitted.baseline and n_assigned else None
    warnings = list(format_drift_warnings(details))
    if fitted.baseline and far_fraction and far_fraction > DISTANT_FRACTION and not details:
        new, old = np.array([far_fraction, DISTANT_FRACTION])
        if _compare_proportions(new, n_assigned, old, fitted.baseline.counts.max(initial=1)):
            warnings.append(
                f"{format_percent(new)} of the rows lie far from every center, against "
                f"{format_percent(old)} in the fit. They may form a new cluster. Consider a refit."
            )
    fit_sizes = [size / fitted.summary.n_rows_used for size in fitted.summary.sizes]
    fractions = {"fit": fit_sizes, "new": [size / max(n_assigned, 1) for size in sizes]}
    names = [drift.column for drift in details]
    return Drift(features=names, details=details, far_share=far_fraction, sizes=fractions), warnings
