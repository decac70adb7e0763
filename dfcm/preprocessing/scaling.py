"""Per-feature shift and scale for each value of `scale`."""

import numpy as np

from dfcm.backends import get_backend
from dfcm.models.variants import get_variant
from dfcm.numerics.moments import Moments, compute_quantiles
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.sampling.priority import DrawnRows
from dfcm.settings import FitConfig

# Subtracting a mean this many times larger than a value would lose the value's low digits.
_MAX_MEAN_RATIO = 1e4
# If one value has this fraction of a feature's weight, standardization puts the other values at
# least two standard deviations from it (in root mean square), as it does for a binary feature.
_DOMINANT_FRACTION = 0.75
# A dominant value is almost surely the median of the rows at these cumulative weight fractions.
_PROBE_FRACTIONS = np.sort(np.random.default_rng(0).random(128))


def _find_dominant_values(X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the features that have a dominant value, and those values."""
    totals = np.cumsum(weights)
    probes = X[totals.searchsorted(totals[-1] * _PROBE_FRACTIONS)]
    value_counts = np.count_nonzero(~np.isnan(probes), axis=0)
    medians = np.sort(probes, axis=0)[value_counts // 2, np.arange(X.shape[1])]
    features = np.flatnonzero(2 * np.count_nonzero(probes == medians, axis=0) > value_counts)
    columns, modes = X.take(features, axis=1), medians[features]
    observed_weights = weights @ ~np.isnan(columns) if np.isnan(columns).any() else totals[-1]
    # The margin keeps a fraction of exactly 3/4 from depending on the order of summation.
    is_dominant = weights @ (columns == modes) >= (_DOMINANT_FRACTION - 1e-9) * observed_weights
    return features[is_dominant], modes[is_dominant].astype(np.float64)


def _compute_auto_scale(moments: Moments, X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the standard deviation, except for zero-inflated and similar features.

    A feature with a dominant value gets E[x²] / E[|x|], with x measured from that value. This is
    the typical magnitude of the other values, however rare they are.
    """
    scale = moments.std.copy()
    features, modes = _find_dominant_values(X, weights)
    if not len(features):
        return scale
    dominated = moments.select(features)
    mean_offsets = dominated.mean - modes
    # E[|x|] is |E[x]| plus twice the mean of the part with the opposite sign, which is estimated
    # from the sample. Nonnegative features have no such part, so their scale is exact.
    mean_magnitudes = np.abs(mean_offsets)
    is_signed = (dominated.minimum < modes) & (modes < dominated.maximum)
    offsets = X[:, features[is_signed]] - modes[is_signed]
    opposite = np.fmax(np.where(mean_offsets[is_signed] < 0, offsets, -offsets), 0)
    mean_magnitudes[is_signed] += 2 * (weights @ opposite) / (weights @ ~np.isnan(offsets))
    limits = np.maximum(dominated.maximum - modes, modes - dominated.minimum)
    with np.errstate(divide="ignore", invalid="ignore"):
        scale[features] = np.fmin((dominated.std**2 + mean_offsets**2) / mean_magnitudes, limits)
    return scale


def _find_binary_features(moments: Moments, X: np.ndarray) -> np.ndarray:
    """Return a mask of the features that have at most two distinct values."""
    probes, low, high = X[:: max(1, len(X) // 512)], moments.minimum, moments.maximum
    is_binary = ((probes == low) | (probes == high) | np.isnan(probes)).all(axis=0)
    # Only a two-valued feature attains the maximum variance for its mean and range.
    return is_binary & (moments.std**2 >= (moments.mean - low) * (high - moments.mean) * (1 - 1e-9))


def _choose_shift(moments: Moments, X: np.ndarray) -> np.ndarray:
    """Return a shift near the mean, which keeps sums accurate. Distances do not depend on it."""
    magnitudes = np.abs(X[:: max(1, len(X) // 256)], dtype=np.float64)
    is_lost = (magnitudes > 0) & (_MAX_MEAN_RATIO * magnitudes < np.abs(moments.mean))
    # Do not center a feature if a few huge values put its mean far beyond a tenth of the others.
    mean = np.where(10 * is_lost.sum(axis=0) > len(magnitudes), 0, moments.mean)
    with np.errstate(over="ignore"):
        rounded = mean.astype(np.float32).astype(np.float64)
    return np.where(np.abs(rounded - mean) < moments.std, rounded, mean)


def resolve_scaling(config: FitConfig) -> str:
    """Return `config.scale` or its default. Centering would change cosine distances."""
    default = "none" if config.metric == "cosine" else get_variant(config.variant).default_scale
    return config.scale or default


def fit_scaler(
    base: Preprocessor, config: FitConfig, moments: Moments, rows: DrawnRows, is_one_hot: np.ndarray
) -> Preprocessor:
    """Append the shift and scale to `base`. One-hot indicators are not scaled."""
    X, weights = base.apply_nonlinear(rows.values), rows.weights
    match scaling := resolve_scaling(config):
        case "standard":
            shift, scale = moments.mean, moments.std
        case "auto":
            # Standardized, the values of a binary feature would be at least 2 apart.
            is_binary = _find_binary_features(moments, X)
            shift = np.where(is_binary, moments.minimum, moments.mean)
            scale = _compute_auto_scale(moments, X, weights)
            scale = np.where(is_binary, moments.maximum - moments.minimum, scale)
        case "minmax":
            shift, scale = moments.minimum, moments.maximum - moments.minimum
        case "robust":
            low, high = compute_quantiles(X.astype(np.float64), weights, [0.1, 0.9])
            is_inlier = (np.abs(X - (low + high) / 2) <= 1.5 * (high - low)) | (low == high)
            inliers = get_backend().compute_moments(np.where(is_inlier, X, np.nan), weights)
            shift, scale = inliers.mean, inliers.std
        case _:
            shift, scale = np.zeros(len(is_one_hot)), np.ones(len(is_one_hot))
    is_normalized = scaling == "rows" or config.metric == "cosine"
    shift = np.where(is_one_hot, 0, shift) if is_normalized else _choose_shift(moments, X)
    scale = np.where((scale > 0) & ~is_one_hot, scale, 1.0)
    return base.replace(shift=shift, scale=scale, by_row=scaling == "rows")
