"""Weighted per-feature statistics."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfcm.numerics.jit import compiled, entry_point

# Rows of `Moments.table`. SQUARES is the weighted sum of squared deviations from the mean.
WEIGHT, MEAN, SQUARES, MIN, MAX, COUNT = range(6)


@compiled
def merge_moments(table: np.ndarray, k: int, weight: float, mean: float, squares: float) -> None:
    """Merge a group of values into feature `k` of `table` (Chan, Golub and LeVeque 1979).

    Raw sums of squares would cancel for data far from 0.
    """
    if weight > 0:
        previous_weight = table[WEIGHT, k]
        table[WEIGHT, k] += weight
        delta, fraction = mean - table[MEAN, k], weight / table[WEIGHT, k]
        table[MEAN, k] += delta * fraction
        table[SQUARES, k] += squares + delta * delta * previous_weight * fraction


@entry_point()
def _merge_tables(table: np.ndarray, other: np.ndarray) -> None:
    for k in range(table.shape[1]):
        merge_moments(table, k, other[WEIGHT, k], other[MEAN, k], other[SQUARES, k])
        table[MIN, k] = min(table[MIN, k], other[MIN, k])
        table[MAX, k] = max(table[MAX, k], other[MAX, k])
        table[COUNT, k] += other[COUNT, k]


@dataclass(frozen=True)
class Moments:
    """Per-feature statistics over non-missing values with positive weight.

    `Backend.compute_moments` creates them, and ``+`` merges those of different batches.

    Attributes
    ----------
    weight, mean, std, minimum, maximum : ndarray of shape (n_features,)
    constant : ndarray of bool
        Whether the feature has a single value.
    observed_count : ndarray of shape (n_features,)
        Number of non-missing values, including those in rows of weight 0.
    """

    table: np.ndarray

    weight = property(lambda self: self.table[WEIGHT])
    minimum = property(lambda self: self.table[MIN])
    maximum = property(lambda self: self.table[MAX])
    observed_count = property(lambda self: self.table[COUNT])

    def __add__(self, other: "Moments") -> "Moments":
        table = self.table.copy()
        _merge_tables(table, np.array(other.table))
        return Moments(table)

    def select(self, features: np.ndarray) -> "Moments":
        """Return the moments of a subset of the features."""
        return Moments(np.ascontiguousarray(self.table[:, features]))

    @property
    def constant(self) -> np.ndarray:
        return self.minimum == self.maximum

    @property
    def mean(self) -> np.ndarray:
        return np.where(self.constant, self.minimum, self.table[MEAN])

    @property
    def std(self) -> np.ndarray:
        varies = self.maximum > self.minimum
        return np.sqrt(np.where(varies, self.table[SQUARES], 0) / np.where(varies, self.weight, 1))


def compute_quantiles(
    values: np.ndarray, weights: np.ndarray, levels: Sequence[float]
) -> np.ndarray:
    """Return weighted quantiles of shape (n_levels, n_features); 0 for an all-NaN column."""
    order = np.argsort(values.T, axis=1)  # NaN sorts last
    ascending = np.take_along_axis(values.T, order, axis=1)
    cumulative = np.cumsum(np.where(np.isnan(ascending), 0, weights[order]), axis=1)
    indices = [(cumulative >= level * cumulative[:, -1:]).argmax(axis=1) for level in levels]
    return np.nan_to_num(ascending[np.arange(len(order)), indices])
