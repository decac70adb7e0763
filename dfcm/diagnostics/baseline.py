"""The distribution of the training data, as a model stores it for drift detection."""

from dataclasses import dataclass

import numpy as np

from dfcm.models.fcm import Model
from dfcm.numerics.jit import entry_point
from dfcm.preprocessing.problem import Problem
from dfcm.preprocessing.sampling.sample import Sample

DISTANT_FRACTION = 0.01  # of the training rows lie beyond `Baseline.far`
_QUANTILE_LEVELS = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])[:, None]
# Each quantile gives two thresholds, this fraction of the feature's spread below and above it.
# A discrete value at the quantile then lies between them, however it is rounded.
_THRESHOLD_MARGIN = 1e-3
# Enough rows to detect the smallest reported effect. Wide data gets fewer, to bound the cost.
_MIN_ROWS, _MAX_ROWS, _MAX_CELLS = 256, 4096, 2**18


def get_drift_sample_size(n_features: int) -> int:
    return min(max(_MAX_CELLS // n_features, _MIN_ROWS), _MAX_ROWS)


@entry_point()
def _count_at_or_below(columns: np.ndarray, thresholds: np.ndarray, counts: np.ndarray) -> None:
    for k in range(len(columns)):
        for j in range(len(thresholds)):
            threshold, count = thresholds[j, k], 0
            for i in range(columns.shape[1]):
                count += columns[k, i] <= threshold
            counts[j, k] = count


def compute_ecdf(values: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's empirical CDF at `thresholds`, and its count of non-missing values."""
    bounds = np.r_[thresholds, np.full((1, values.shape[1]), np.inf)]
    columns, counts = np.require(values.T, np.float64, ["C", "W"]), np.empty(bounds.shape)
    _count_at_or_below(columns, np.ascontiguousarray(bounds), counts)
    with np.errstate(invalid="ignore"):
        return counts[:-1] / counts[-1], counts[-1]


def _draw_uniform_indices(sample: Sample) -> np.ndarray:
    """Resample the importance-weighted `sample` into a uniform sample of the dataset's rows."""
    row_counts, size = sample.weights / sample.input_weights, min(_MAX_ROWS, len(sample))
    rng = np.random.default_rng(0)
    if np.ptp(row_counts):
        return rng.choice(len(sample), size, p=row_counts / row_counts.sum())
    return rng.choice(len(sample), size, replace=False, shuffle=False)


@dataclass(frozen=True)
class Baseline:
    """The field names are keys of model.json. For sparse data, only `far` and `counts` are set."""

    far: float  # the squared distance to the nearest center that DISTANT_FRACTION of rows exceed
    gaps: np.ndarray  # (n_features,): the fraction of missing values
    thresholds: np.ndarray  # (n_thresholds, n_features)
    shares: np.ndarray  # the empirical CDF at `thresholds`
    counts: np.ndarray  # (n_features,): the sample size behind `shares`

    @classmethod
    def from_problem(cls, problem: Problem, model: Model) -> "Baseline":
        """Estimate the baseline from the sample of the statistics pass."""
        indices = _draw_uniform_indices(problem.sample)
        distances = problem.sample.take(np.sort(indices)).compute_nearest_distances(model)
        rank = int(len(indices) * (1 - DISTANT_FRACTION))
        far = float(np.partition(distances, rank)[rank]) * (1 + 1e-5)  # for float32 rounding
        if problem.is_sparse:
            return cls(far, np.empty(0), np.empty(0), np.empty(0), np.array([float(len(indices))]))
        moments, size = problem.input_moments, get_drift_sample_size(len(problem.features))
        values = problem.sample.values[np.random.default_rng(0).permutation(indices)[:size]]
        columns = np.array(values.T, np.result_type(values, np.float32), order="C")
        columns.sort()  # NaN sorts last
        values = columns.astype(np.float64, copy=False).T
        last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
        quantiles = np.take_along_axis(values, (_QUANTILE_LEVELS * last).round().astype(int), 0)
        quantiles = np.where(np.isnan(quantiles), moments.mean, quantiles)
        interdecile_range = quantiles[-2] - quantiles[1]
        spread = np.where(interdecile_range > 0, interdecile_range, moments.std)
        # The margin is positive, and at least the rounding error of float32.
        margin = np.maximum(_THRESHOLD_MARGIN * spread, 2e-7 * np.abs(quantiles)) + 1e-300
        thresholds = np.r_[quantiles - margin, quantiles + margin]
        cdf, counts = compute_ecdf(values, thresholds)
        missing_fractions = 1 - moments.observed_count / problem.dataset.n_rows
        return cls(far, missing_fractions, thresholds, np.nan_to_num(cdf), counts)
