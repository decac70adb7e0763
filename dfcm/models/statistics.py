"""Additive statistics: a pass computes them per chunk and sums them with ``+``."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from dfcm.numerics.sparse import Matrix, SparseRows

if TYPE_CHECKING:
    from dfcm.models.fcm import Model

# Backends accumulate directly into the storage, so its rows have a padded stride, like the leading
# dimension in BLAS. Both numbers count float64 values.
_ROW_MULTIPLE, _CACHE_LINE = 4, 8


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def _define_scalar(index: int) -> Any:
    """Return a writable property for ``vector[index]``."""
    return property(lambda self: self.vector.item(index), lambda self, x: self.vector.put(index, x))


class _Layout(NamedTuple):
    """Offsets in `SufficientStatistics.vector`, which starts with objective, loss and weights."""

    n_clusters: int
    n_features: int
    by_feature: bool  # transposed, since a sparse row adds to a few features of every cluster
    sums_start: int
    extra_start: int
    size: int  # excluding the per-feature weights, which are appended on demand


@functools.cache
def _build_layout(n_clusters: int, n_features: int, n_extra_sums: int, by_feature: bool) -> _Layout:
    start = _round_up(2 + n_clusters, _CACHE_LINE)
    size = n_clusters * _round_up(n_features, _ROW_MULTIPLE)
    end = start + (n_features * _round_up(n_clusters, _CACHE_LINE) if by_feature else size)
    return _Layout(n_clusters, n_features, by_feature, start, end, end + n_extra_sums * size)


class SufficientStatistics:
    """The totals that determine a model's update. Their size is independent of the number of rows.

    In the formulas, x is a row, w its weight and u its membership.

    Attributes
    ----------
    weighted_sums : ndarray of shape (n_clusters, n_features)
        Σ w u^m x, as a writable view.
    weight_sums : ndarray of shape (n_clusters, 1) or (n_clusters, n_features)
        Σ w u^m. With missing values, it is per feature, over the rows that have the feature.
    extra : ndarray of shape (n_clusters * n_extra_sums, n_features)
        The variant's additional sums, as a writable view.
    objective : float
        J.
    loss : float
        The quantity that a fixed-point update never increases. It equals J, except with missing
        values and in some variants.
    vector : ndarray
        All of the above as one opaque float64 vector, for linear combinations.
    """

    __slots__ = ("layout", "vector")

    def __init__(self, vector: np.ndarray, layout: _Layout) -> None:
        self.vector, self.layout = vector, layout

    @classmethod
    def zeros(cls, model: "Model", rows: object = None) -> Self:
        """Return zero totals, stored to suit dense or sparse `rows`."""
        n_clusters, n_features = model.centers.shape
        by_feature = isinstance(rows, SparseRows)
        layout = _build_layout(n_clusters, n_features, model.n_extra_sums, by_feature)
        if not by_feature:
            return cls(np.zeros(layout.size), layout)
        memory = np.zeros(layout.size + _CACHE_LINE)
        start = -memory.ctypes.data // memory.itemsize % _CACHE_LINE
        return cls(memory[start : start + layout.size], layout)

    @classmethod
    def from_weights(cls, points: Matrix, fuzzy_weights: np.ndarray, model: "Model") -> Self:
        """Return the sums for given w u^m of shape (n_clusters, n_points), skipping NaN."""
        statistics = cls.zeros(model)
        if isinstance(points, np.ndarray) and (missing := np.isnan(points)).any():
            statistics.weighted_sums[:] = fuzzy_weights @ np.where(missing, 0, points)
            statistics.add_weight_sums(fuzzy_weights @ ~missing)
        else:
            matrix = points.tocsr() if isinstance(points, SparseRows) else points
            statistics.weighted_sums[:] = fuzzy_weights @ matrix
            statistics.add_weight_sums(fuzzy_weights.sum(axis=1, keepdims=True))
        return statistics

    def with_vector(self, vector: np.ndarray) -> "SufficientStatistics":
        """Return the statistics that `vector` represents, for the same model and type of rows."""
        return SufficientStatistics(vector, self.layout)

    def __add__(self, other: "SufficientStatistics") -> "SufficientStatistics":
        if len(self.vector) == len(other.vector):
            return self.with_vector(self.vector + other.vector)
        shorter, longer = sorted((self.vector, other.vector), key=len)
        (total := longer.copy())[: len(shorter)] += shorter
        return self.with_vector(total)

    def __sub__(self, other: "SufficientStatistics") -> "SufficientStatistics":
        return self + other.with_vector(-other.vector)

    def get_buffers(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the raw storage of the weights, sums and extra sums. For backends only."""
        n_clusters, n_features, by_feature, start, end, size = self.layout
        sums = self.vector[start:end].reshape(n_features if by_feature else n_clusters, -1)
        extra = self.vector[end:size].reshape(-1, _round_up(n_features, _ROW_MULTIPLE))
        return self.vector[2 : 2 + n_clusters], sums, extra

    @property
    def weighted_sums(self) -> np.ndarray:
        n_clusters, n_features, by_feature, start, end, _ = self.layout
        sums = self.vector[start:end].reshape(n_features if by_feature else n_clusters, -1)
        return (sums.T if by_feature else sums)[:n_clusters, :n_features]

    @property
    def weight_sums(self) -> np.ndarray:
        n_clusters, size = self.layout.n_clusters, self.layout.size
        weights = self.vector[2 : 2 + n_clusters, None]
        if len(self.vector) == size:
            return weights
        return weights + self.vector[size:].reshape(n_clusters, -1)

    def add_weight_sums(self, weights: np.ndarray) -> None:
        """Add `weights`, in either shape of `weight_sums`, in place."""
        if weights.shape[1] == 1:
            self.vector[2 : 2 + len(weights)] += weights[:, 0]
        else:
            per_feature = np.append(np.zeros(self.layout.size), weights)
            self.vector = (self + self.with_vector(per_feature)).vector

    @property
    def extra(self) -> np.ndarray:
        return self.get_buffers()[2][:, : self.layout.n_features]

    objective = _define_scalar(0)
    loss = _define_scalar(1)

    def get_cluster_weights(self) -> np.ndarray:
        """Return Σ w u^m per cluster; with missing values, its maximum over the features."""
        weights = self.weight_sums
        return weights.max(axis=1) if weights.shape[1] > 1 else weights[:, 0]

    def find_empty_clusters(self) -> list[int]:
        """Return the indices of the clusters without positive weight."""
        return [j for j, weight in enumerate(self.get_cluster_weights().tolist()) if not weight > 0]


def _define_column(index: int) -> Any:
    """Return a property for one column of ``table``."""
    return property(lambda self: self.table[..., index])


@dataclass(frozen=True, eq=False)
class ClusterStatistics:
    """Per-cluster totals for the summary and the validity indices.

    Each attribute has shape (n_memberships,) and is a view of one column of `table`. In the
    formulas, w is a row's weight, u its membership and d² its squared distance.

    Attributes
    ----------
    sizes : ndarray
        Number of rows with this label.
    hard_weights, hard_scatter : ndarray
        Σ w and Σ w d² over the rows with this label.
    squared_memberships, squared_membership_scatter : ndarray
        Σ w u² and Σ w u² d².
    entropy : ndarray
        -Σ w u ln u.
    fuzzy_weights, fuzzy_scatter : ndarray
        Σ w u^m and Σ w u^m d².
    objective : float
        J, over all clusters.
    """

    table: np.ndarray

    sizes = _define_column(0)
    hard_weights = _define_column(1)
    hard_scatter = _define_column(2)
    squared_memberships = _define_column(3)
    entropy = _define_column(4)
    squared_membership_scatter = _define_column(5)
    fuzzy_weights = _define_column(6)
    fuzzy_scatter = _define_column(7)
    objective = property(lambda self: float(self.table[0, 8]))

    @classmethod
    def zeros(cls, model: "Model") -> Self:
        """Return empty totals for `Backend.predict_batch` to add to."""
        return cls(np.zeros((model.n_memberships, 9)))

    def __add__(self, other: "ClusterStatistics") -> "ClusterStatistics":
        return ClusterStatistics(self.table + other.table)


@dataclass(frozen=True)
class MembershipChange:
    """Maximum, sum and sum of squares of the absolute changes in memberships."""

    largest: float
    absolute: float
    squared: float

    @classmethod
    def from_difference(cls, difference: np.ndarray) -> Self:
        """Reduce `difference`, overwriting it. NaN (an unassigned row) counts as no change."""
        flat = np.abs(difference, out=difference).ravel(order="K")
        if np.isnan(absolute := flat.sum()):
            absolute = np.nan_to_num(flat, copy=False).sum()
        return cls(float(flat.max()), float(absolute), float(np.einsum("i,i", flat, flat)))

    def __add__(self, other: "MembershipChange") -> "MembershipChange":
        absolute, squared = self.absolute + other.absolute, self.squared + other.squared
        return MembershipChange(max(self.largest, other.largest), absolute, squared)
