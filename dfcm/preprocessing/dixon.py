"""The test for gross outliers in a feature's tail, on its order statistics.

It is Dixon's (1950) ratio of a gap to the range of the other values, with two extensions. A group
of values is tested by its median, so that its members do not mask one another. And the gap must
exceed what the estimated tail index (Hill 1975) predicts, corrected for the number of features.

A "tail" is an array (depth, features) of each feature's largest values in descending order,
padded with NaN. A lower tail is the upper tail of the negated values.
"""

import numpy as np

from dfcm.preprocessing.sentinels import LARGE_SENTINEL, is_sentinel_like

# Minimum gap between an outlier and the inliers, in multiples of the inliers' range. A discrete
# feature, such as a rare count, needs a larger gap. A sentinel such as -999 is suspect in itself.
MIN_GAP, MIN_DISCRETE_GAP, _MIN_SENTINEL_GAP = 2, 100, 0.5
_MAX_DISCRETE_VALUES = 10  # a feature with fewer distinct values counts as discrete
# Number of order statistics per Hill estimate, which gives a relative error of about 0.2.
HILL_WINDOW = 24
# Fraction of the values that the Hill estimator may use. Log distances diverge near the median.
_TAIL_FRACTION = 0.25
# An outlier is this many times as far from the median as the tail is expected to reach. For a
# single skewed feature that is the same as a gap of MIN_GAP ranges.
_SAFETY_FACTOR = 1 + MIN_GAP


def find_far_sentinels(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return a mask of the sentinel-like `values` whose gap is large enough for a sentinel."""
    is_sentinel = (gaps > _MIN_SENTINEL_GAP) & (np.abs(values) >= LARGE_SENTINEL)
    is_sentinel[is_sentinel] = list(map(is_sentinel_like, values[is_sentinel]))
    return is_sentinel


def can_have_outlier_group(tail: np.ndarray, origin: np.ndarray, min_count: int) -> np.ndarray:
    """Test, per feature, a cheap necessary condition for more than `min_count` outliers."""
    ranks, ranges = np.arange(min_count + 1, len(tail)), tail - origin
    has_gap = ranges[ranks // 2] > (1 + _MIN_SENTINEL_GAP) * ranges[ranks]
    return (has_gap & (ranges[ranks] > 0)).any(axis=0)


def find_discrete_limit(descending: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return, per feature, the bound below which the values from `origin` up are discrete."""
    limits = np.full(len(origin), np.inf)
    for feature, column in enumerate(descending.T):
        column = column[: np.count_nonzero(column >= origin[feature])]
        steps = np.flatnonzero(column[:-1] != column[1:])
        if len(steps) >= _MAX_DISCRETE_VALUES - 1:
            limits[feature] = column[steps[1 - _MAX_DISCRETE_VALUES]]
    return limits


def _estimate_tail_index(
    log_distances: np.ndarray, tail_lengths: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Hill estimate below each of the top `count` values, and its sample size.

    In a Pareto tail, a spacing of the logarithms times its rank is exponential, and its mean is
    the index. A lighter tail gives an overestimate, which errs toward fewer outliers.
    """
    ranks = np.arange(1, len(log_distances))[:, None]
    spacings = -np.diff(log_distances, axis=0) * ranks
    is_valid = np.isfinite(spacings) & (ranks <= tail_lengths)

    def sum_windows(terms: np.ndarray) -> np.ndarray:
        totals = np.cumsum(np.pad(terms, ((1, HILL_WINDOW), (0, 0))), axis=0)
        return totals[HILL_WINDOW:][:count] - totals[:count]

    spacing_counts = np.maximum(sum_windows(is_valid), 1)
    return sum_windows(np.where(is_valid, spacings, 0)) / spacing_counts, spacing_counts


def find_significant_gaps(
    tail: np.ndarray, median: np.ndarray, value_counts: np.ndarray, count: int, n_features: int
) -> np.ndarray:
    """Return a mask (count, n_features) of the ranks above which the values are too large.

    The values above a rank are compared with the extrapolation of the tail below it.
    `value_counts` is each feature's number of observed values in the whole dataset.
    """
    ranks = np.arange(count)[:, None]
    median_ranks = ranks // 2 + 1  # of the lower median of the values above
    with np.errstate(all="ignore"):
        logs = np.log(tail - median)
        index, spacing_counts = _estimate_tail_index(logs, _TAIL_FRACTION * value_counts, count)
        # The quantile of an exponential over an estimate of its mean, at 1 / n_features.
        quantile = spacing_counts * (n_features ** (1 / spacing_counts) - 1)
        expected = np.log((ranks + 1) / (median_ranks + 1))
        limit = np.log(_SAFETY_FACTOR) + index * (expected + quantile / median_ranks)
        # A value at the median has no logarithm, and no tail below it.
        return ~(logs[median_ranks[:, 0] - 1] - logs[:count] <= limit)


def find_inlier_bound(
    tail: np.ndarray,
    origin: np.ndarray,
    is_significant: np.ndarray,
    max_counts: np.ndarray,
    discrete_limit: np.ndarray,
    sign: int,
) -> np.ndarray:
    """Return, per feature, the largest value of `tail` that is not an outlier.

    Ranges are measured from `origin`, the bound at the other end. At most `max_counts` values are
    outliers. `sign` is -1 for a negated lower tail.
    """
    tail, features = tail[: len(is_significant)], np.arange(tail.shape[1])
    ranks = np.arange(len(tail))[:, None]  # the number of values above each
    with np.errstate(all="ignore"):
        ranges, is_discrete = tail - origin, tail < discrete_limit
        fences = ranges * (1 + np.where(is_discrete, MIN_DISCRETE_GAP, MIN_GAP))
        is_candidate = (ranks > 0) & (ranks <= max_counts) & (ranges > 0)
        is_gross = is_candidate & is_significant & (ranges[ranks[:, 0] // 2] > fences)
        innermost = np.where(is_gross, ranks, 0).max(axis=0)
        counts = ((ranges > fences[innermost, features]) & (ranks < innermost)).sum(axis=0)

        above = np.roll(tail, 1, axis=0)
        next_gaps = np.where(is_candidate & ~is_discrete, (above - tail) / ranges, 0)
    sentinel_counts = np.where(find_far_sentinels(sign * above, next_gaps), ranks, 0).max(axis=0)
    return tail[np.maximum(counts, sentinel_counts), features]
