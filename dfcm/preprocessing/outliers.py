"""Gross outliers: rows with a value far beyond all the others, such as a typo or a hot pixel.

The test in `dixon.py` needs only the most extreme values of each feature, which can be merged
across chunks.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dfcm.execution import AdditiveTuple, Batch, Dataset
from dfcm.numerics.moments import Moments
from dfcm.preprocessing import dixon
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.sentinels import is_sentinel_like
from dfcm.summary import Outlier

_MAX_FRACTION = 0.02  # of outliers in one tail; more extreme values are a subpopulation
# A small dataset may exceed that fraction with up to 5 outliers, one for every 12 rows.
_SMALL_COUNT, _ROWS_PER_OUTLIER = 5, 12
_MAX_OUTLIERS = 1000  # the summary lists each, and every task of a pass receives their row numbers
# The screening step sorts 128 rows and trims 8 from each tail. At the maximum fraction of outliers,
# they exceed the trimmed count with probability 0.001.
_SCREEN_ROWS, _SCREEN_TRIM = 128, 8
# Minimum size of a tight group of extreme values that counts as a cluster. Among scattered values
# small groups occur by chance, so the second size applies unless most values are in tight groups.
_MIN_CLUSTER_SIZE, _MIN_CLUSTER_SIZE_IF_SCATTERED = 3, 10
_MIN_TIGHT_FRACTION = 2 / 3  # defines "most"
_SIGNS = (-1, 1)  # of the lower and the upper tail
_NOT_EXCLUDABLE = -1  # in place of a row number


@dataclass
class _Tail:
    """One feature's `depth` largest values in descending order, and their row numbers."""

    values: np.ndarray
    rows: np.ndarray
    depth: int

    @classmethod
    def from_values(cls, values: np.ndarray, rows: np.ndarray, depth: int) -> "_Tail":
        order = np.argsort(-values, kind="stable")[:depth]
        return cls(values[order], rows[order], depth)

    def __add__(self, other: "_Tail") -> "_Tail":
        values, rows = np.append(self.values, other.values), np.append(self.rows, other.rows)
        return _Tail.from_values(values, rows, self.depth)


class Suspects(NamedTuple):
    """The features that may have outliers."""

    features: np.ndarray
    descending: list[np.ndarray]  # their sampled values times each of _SIGNS, sorted; NaN is last
    low: np.ndarray  # the range of the sampled values that are certainly inliers
    high: np.ndarray


def _count_max_outliers(value_counts: np.ndarray) -> np.ndarray:
    """Return the maximum number of outliers per tail, for features with `value_counts` values."""
    small_counts = np.minimum(value_counts // _ROWS_PER_OUTLIER, _SMALL_COUNT)
    return np.clip(_MAX_FRACTION * value_counts, small_counts, _MAX_OUTLIERS).astype(int)


def _sort_both_ways(values: np.ndarray) -> list[np.ndarray]:
    """Return the columns times each of _SIGNS, in descending order with NaN last."""
    ascending = np.array(values.T, np.float64, order="C")
    ascending.sort()
    descending = ascending[:, ::-1]
    if np.isnan(ascending[:, -1]).any():
        descending = -np.sort(-ascending)
    return [-ascending.T, descending.T]


def _count_values(descending: list[np.ndarray]) -> np.ndarray:
    return np.count_nonzero(~np.isnan(descending[0]), axis=0)


def _trim_range(tails: list[np.ndarray], counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's minimum and maximum after trimming `counts` values from each tail."""
    features = np.arange(len(counts))
    return -tails[0][counts, features], tails[1][counts, features]


def _find_inlier_range(
    tails: list[np.ndarray], sampled: list[np.ndarray], value_counts: np.ndarray, n_features: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's minimum and maximum without its outliers."""
    max_counts = _count_max_outliers(value_counts)
    low, high = _trim_range(tails, max_counts)
    depth = max_counts.max() + 1
    tails = [tail[: depth + dixon.HILL_WINDOW] for tail in tails]
    limits = list(map(dixon.find_discrete_limit, sampled, (-high, low)))
    median = sampled[1][_count_values(sampled) // 2, np.arange(len(low))]
    lower = dixon.find_significant_gaps(tails[0], -median, value_counts, depth, n_features)
    upper = dixon.find_significant_gaps(tails[1], median, value_counts, depth, n_features)
    for _ in range(2):  # the second round measures from the bounds that the first one found
        low, high = (
            -dixon.find_inlier_bound(tails[0], -high, lower, max_counts, limits[0], -1),
            dixon.find_inlier_bound(tails[1], low, upper, max_counts, limits[1], 1),
        )
    return low, high


def _has_far_extreme(moments: Moments, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    extremes = np.array([moments.minimum, moments.maximum])
    with np.errstate(all="ignore"):
        gaps = np.maximum(extremes - high, low - extremes) / (high - low)
    return ((gaps > dixon.MIN_GAP) | dixon.find_far_sentinels(extremes, gaps)).any(axis=0)


def screen_features(values: np.ndarray, moments: Moments) -> Suspects | None:
    """Find the features that may have outliers, from sampled `values` and the exact extremes."""
    if len(values) < _ROWS_PER_OUTLIER:
        return None
    # A few rows rule out most features, so the whole sample is sorted only for the rest.
    screened = _sort_both_ways(values[:: max(1, len(values) // _SCREEN_ROWS)])
    trimmed = np.minimum(_count_values(screened) // _ROWS_PER_OUTLIER, _SCREEN_TRIM)
    features = np.flatnonzero(_has_far_extreme(moments, *_trim_range(screened, trimmed)))
    if not len(features):
        return None
    descending = _sort_both_ways(values[:, features])
    value_counts = _count_values(descending)
    low, high = _trim_range(descending, np.minimum(value_counts // _ROWS_PER_OUTLIER, _SMALL_COUNT))
    depth = _count_max_outliers(value_counts).max() + 1
    has_group = dixon.can_have_outlier_group(descending[0][:depth], -high, _SMALL_COUNT)
    has_group |= dixon.can_have_outlier_group(descending[1][:depth], low, _SMALL_COUNT)
    if has_group.any():  # then the trimmed range may still include outliers
        tails = [side[:, has_group] for side in descending]
        inlier_low, inlier_high = _find_inlier_range(tails, tails, value_counts[has_group], 1)
        low[has_group] = np.maximum(low[has_group], inlier_low)
        high[has_group] = np.minimum(high[has_group], inlier_high)
    if not (is_far := _has_far_extreme(moments.select(features), low, high)).any():
        return None
    descending = [side[:, is_far] for side in descending]
    return Suspects(features[is_far], descending, low[is_far], high[is_far])


def _collect_tails(
    dataset: Dataset, suspects: Suspects, depth: int, max_weight: float
) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """Collect both tails, their row numbers and each feature's value count, in one pass."""
    # At least `depth` rows reach the sample's value at that rank, so only larger ones are sent.
    sample_size, n_suspects = suspects.descending[0].shape
    floors = np.full((len(_SIGNS), n_suspects), -np.inf)
    if depth <= sample_size:
        floors = np.fmax(floors, [side[depth - 1] for side in suspects.descending])
    features = suspects.features.tolist()

    def collect(batch: Batch) -> AdditiveTuple:
        weights = np.ones(len(batch)) if batch.weights is None else batch.weights
        rows = np.where(weights > max_weight, _NOT_EXCLUDABLE, batch.start + np.arange(len(batch)))
        has_weight, tails, value_counts = weights > 0, [], []
        for feature, (lower_floor, upper_floor) in zip(features, floors.T, strict=True):
            column = batch.values[:, feature].astype(np.float64)
            value_counts.append(np.count_nonzero(has_weight & ~np.isnan(column)))
            for sign, is_beyond in ((-1, column < -lower_floor), (1, column > upper_floor)):
                indices = np.flatnonzero(is_beyond & has_weight)
                tails.append(_Tail.from_values(sign * column[indices], rows[indices], depth))
        return AdditiveTuple((AdditiveTuple(tails), np.array(value_counts)))

    values = np.tile(np.where(np.isinf(floors), np.nan, floors)[:, None], (1, depth, 1))
    rows = np.full(values.shape, _NOT_EXCLUDABLE)
    tails, value_counts = dataset.reduce("outliers", collect)
    for index, tail in enumerate(tails):
        feature, side = divmod(index, len(_SIGNS))
        values[side, : len(tail.values), feature] = tail.values
        rows[side, : len(tail.rows), feature] = tail.rows
    return list(values), list(rows), value_counts


def _find_tight_groups(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return a mask of the extreme `values` in one tail that form clusters.

    `gaps` holds their distances from the inliers in descending order, in inlier ranges.
    """
    groups = []
    for group in np.split(np.arange(len(gaps)), np.flatnonzero(-np.diff(gaps) > dixon.MIN_GAP) + 1):
        ascending, value = gaps[group[::-1]], values[group[0]]
        # A group is tight if half of it lies within one range.
        densest = (ascending.searchsorted(ascending + 1, "right") - np.arange(len(group))).max()
        is_fill = is_sentinel_like(value) or ascending[0] > dixon.MIN_DISCRETE_GAP
        is_repeated_fill = is_fill and value == values[group[-1]]
        if densest >= max(_MIN_CLUSTER_SIZE, len(group) / 2) and not is_repeated_fill:
            groups.append((group, densest))
    are_most = sum(len(group) for group, _ in groups) > _MIN_TIGHT_FRACTION * len(values)
    is_clustered = np.zeros(len(values), bool)
    for group, densest in groups:
        is_clustered[group] = are_most or densest >= _MIN_CLUSTER_SIZE_IF_SCATTERED
    return is_clustered


def find_outliers(
    dataset: Dataset, names: list[str], moments: Moments, X: np.ndarray, nonlinear: Preprocessor
) -> list[Outlier]:
    """Find the outliers after the log transform in `nonlinear`, to which `moments` also refers.

    The dataset is read only if its extremes lie far beyond the sample `X`, in input units.
    """
    if not (suspects := screen_features(nonlinear.apply_nonlinear(X), moments)):
        return []
    depth = _count_max_outliers(moments.observed_count).max() + dixon.HILL_WINDOW + 1
    # A row with several times the mean weight represents too many observations to be excluded.
    max_weight = _SMALL_COUNT * moments.weight.max() / dataset.n_rows
    data = dataset.map_batches(nonlinear.apply_nonlinear) if nonlinear.is_nonlinear else dataset
    tails, tail_rows, value_counts = _collect_tails(data, suspects, depth, max_weight)
    # Only the suspects count toward the multiple-testing correction: the others have light tails.
    low, high = _find_inlier_range(tails, suspects.descending, value_counts, len(value_counts))

    # A row gets +1 for each isolated extreme value, and -1 for each that belongs to a cluster.
    votes, worst = Counter[int](), dict[int, tuple[float, int, float]]()
    for sign, tail, rows, bound in zip(_SIGNS, tails, tail_rows, (-low, high), strict=True):
        for index in np.flatnonzero(tail[0] > bound).tolist():
            is_far = tail[:, index] > bound[index]
            far_values = sign * tail[is_far, index]
            gaps = (tail[is_far, index] - bound[index]) / (high[index] - low[index])
            is_clustered = _find_tight_groups(far_values, gaps)
            for rank, row in enumerate(rows[is_far, index].tolist()):
                votes[row] += -1 if is_clustered[rank] else 1
                cell = gaps[rank], index, far_values[rank]
                worst[row] = max(worst.get(row, cell), cell)

    def describe_outlier(row: int) -> Outlier:
        _, index, value = worst[row]
        feature = suspects.features[index]
        shown = np.array([value, low[index], high[index]])
        if nonlinear.is_nonlinear:
            shown = nonlinear.invert_nonlinear(np.tile(shown[:, None], len(names)))[:, feature]
        cause = "{!r} is {:g}, and the others lie from {:g} to {:g}".format(names[feature], *shown)
        return Outlier(row=row, column=names[feature], cause=cause)

    excluded = [row for row in worst if votes[row] > 0 and row != _NOT_EXCLUDABLE]
    excluded.sort(key=lambda row: -worst[row][0])
    return list(map(describe_outlier, sorted(excluded[: min(_MAX_OUTLIERS, dataset.n_rows // 10)])))
