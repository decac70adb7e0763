"""The weighted sample on which the solver searches and computes its proposals."""

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from dfcm.backends import get_backend
from dfcm.backends.base import Assignment, Neighborhood, PreparedBatch
from dfcm.metrics.indices import TotalScatter, compute_validity_indices
from dfcm.metrics.silhouette import SILHOUETTE_ROWS, compute_fuzzy_silhouette
from dfcm.models.fcm import AssignedSample, Model
from dfcm.models.statistics import ClusterStatistics, SufficientStatistics
from dfcm.numerics.sparse import Matrix
from dfcm.preprocessing.sampling.priority import draw_priority_sample
from dfcm.summary import Indices

# Costs, in the unit of `Model.work_per_row`, from which a second thread and each further thread
# repay their scheduling overhead.
_MIN_PARALLEL_COST, _COST_PER_PART, _MAX_PARTS = 2**21, 2**23, 8
# Each part allocates and adds its own statistics, which is negligible beside this many rows.
_MIN_ROWS_PER_PART = 2048


def _take_rows(points: Matrix, indices: np.ndarray) -> Matrix:
    """Index rows, keeping dense points in column-major order, which backends read fastest."""
    return points.T.take(indices, axis=1).T if isinstance(points, np.ndarray) else points[indices]


def _convert_to_float32(points: np.ndarray) -> np.ndarray:
    """Center, normalize and downcast `points`, unless outliers would cost too much precision."""
    offsets = points - np.median(points[::16], axis=0)
    scale = np.abs(offsets).max(initial=0)
    is_accurate = 0 < scale < 1e3 * np.median(np.abs(offsets[::16]).max(axis=1))
    return (offsets / scale).astype(np.float32, copy=False) if is_accurate else points


def _split_rows(n_rows: int, cost: int, model: Model) -> list[slice]:
    """Split rows into parts independently of the thread count, so that sums are reproducible."""
    if cost < _MIN_PARALLEL_COST or not n_rows:
        return [slice(None)]
    limit = min(cost // (_MIN_ROWS_PER_PART * model.centers.size), _MAX_PARTS)
    n_parts = max(min(cost // _COST_PER_PART, limit), 2) // 2 * 2
    size = -(-n_rows // n_parts)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def _concatenate_assignments(parts: list[Assignment]) -> Assignment:
    if len(parts) == 1:
        return parts[0]
    return Assignment(*(np.hstack([getattr(p, f.name) for p in parts]) for f in fields(Assignment)))


@dataclass(frozen=True, eq=False)
class Sample:
    """An immutable weighted sample of preprocessed rows.

    Parameters
    ----------
    points : ndarray or SparseRows of shape (n_points, n_dimensions)
        Preprocessed rows, all of which can be assigned.
    row_numbers : ndarray of shape (n_points,)
        Index of each row in the input.
    input_weights : ndarray of shape (n_points,)
        Weight of each row in the input.
    weights : ndarray of shape (n_points,)
        Total input weight that each point represents.
    values : ndarray or SparseRows, optional
        The rows in input units. Subsamples omit them.
    map_parts : callable
        Like `map`; may use threads.
    neighbors : ndarray of shape (n_points, n_dimensions), optional
        For spatial FCM, the mean of each pixel's neighbors. `points` are then blended with them.
    spatial : float
        Weight of `neighbors`.
    """

    points: Matrix
    row_numbers: np.ndarray
    input_weights: np.ndarray
    weights: np.ndarray
    values: Matrix = None
    map_parts: Callable[..., Iterable[Any]] = map
    neighbors: np.ndarray | None = field(default=None, kw_only=True)
    spatial: float = field(default=0.0, kw_only=True)

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def has_missing(self) -> bool:
        return bool(np.isnan(self.points.min(initial=0)))

    @property
    def full_points(self) -> Matrix:
        """The points before any dimensionality reduction by a sketch."""
        return self.points

    @property
    def matrix(self) -> Any:
        """The points as a type that supports ``@``."""
        return self.points

    @cached_property
    def mean(self) -> np.ndarray:
        return self._compute_mean(self.points)

    @cached_property
    def std(self) -> np.ndarray:
        return np.sqrt(self._compute_mean((self.points - self.mean) ** 2))

    def _compute_mean(self, values: np.ndarray) -> np.ndarray:
        if not self.has_missing:
            return self.weights @ values / (self.weights.sum() or 1)
        is_observed = ~np.isnan(values)
        sums = self.weights @ np.where(is_observed, values, 0)
        return sums / np.maximum(self.weights @ is_observed, np.finfo(float).tiny)

    def get_imputed_points(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return dense float64 points, with missing values replaced by the feature's mean."""
        points = self.points[rows].astype(np.float64, copy=False)
        return np.where(np.isnan(points), self.mean, points) if self.has_missing else points

    def impute_from_centers(self, model: Model, labels: np.ndarray) -> np.ndarray:
        """Return the points, with missing values taken from the assigned center."""
        if not self.has_missing:
            return self.points
        centers = model.centers[labels.astype(np.intp).clip(max=model.n_clusters - 1)]
        return np.where(np.isnan(self.points), centers, self.points)

    def estimate_row_cost(self, model: Model) -> int:
        """Return the cost of evaluating one point, in the unit of `Model.work_per_row`."""
        return model.work_per_row

    def estimate_cost(self, model: Model) -> int:
        """Return the cost of evaluating all points."""
        return len(self) * self.estimate_row_cost(model)

    def _prepare_batch(self, rows: slice) -> PreparedBatch:
        neighborhood = None
        if self.neighbors is not None:
            neighborhood = Neighborhood(self.neighbors[rows], self.spatial, is_blended=True)
        points, weights = self.points[rows], self.weights[rows]
        return get_backend().prepare_batch(points, weights, None, neighborhood)

    @cached_property
    def _batch(self) -> PreparedBatch:
        return self._prepare_batch(slice(None))

    def _get_batch(self, rows: slice) -> PreparedBatch:
        return self._batch if rows.stop is None else self._prepare_batch(rows)

    def sum_parts(
        self, evaluate: Callable[[slice], Any], n_rows: int, cost: int, model: Model
    ) -> SufficientStatistics:
        """Sum ``evaluate(part)`` over parts of ``range(n_rows)``, in parallel if `cost` is high."""
        if len(parts := _split_rows(n_rows, cost, model)) == 1:
            return evaluate(parts[0])
        return functools.reduce(operator.add, self.map_parts(evaluate, parts))

    def compute_statistics(self, model: Model) -> SufficientStatistics:
        """Return the sufficient statistics of `model` on the sample."""

        def evaluate(rows: slice) -> SufficientStatistics:
            return get_backend().compute_statistics(self._get_batch(rows), model)

        return self.sum_parts(evaluate, len(self), self.estimate_cost(model), model)

    def compute_loss(self, model: Model) -> float:
        """Return the loss of `model` on the sample, including its penalty."""
        return self.compute_statistics(model).loss + model.penalty

    def assign(self, model: Model, **outputs: Any) -> Assignment:
        """Assign every point. `outputs` are the keyword arguments of `Backend.predict_batch`."""
        return get_backend().predict_batch(self._batch, model, **outputs)

    @cached_property
    def _assignments(self) -> WeakKeyDictionary[Model, Assignment]:
        return WeakKeyDictionary()

    def assign_nearest(self, model: Model) -> Assignment:
        """Return labels, top memberships and squared distances, cached per model."""

        def assign(rows: slice) -> Assignment:
            return get_backend().predict_batch(self._get_batch(rows), model, labels=True)

        if (result := self._assignments.get(model)) is None:
            parts = self.map_parts(assign, _split_rows(len(self), self.estimate_cost(model), model))
            result = self._assignments[model] = _concatenate_assignments(list(parts))
        return result

    def compute_labels(self, model: Model) -> np.ndarray:
        """Return each point's cluster as an integer."""
        return self.assign_nearest(model).labels.astype(np.intp)

    def compute_nearest_distances(self, model: Model) -> np.ndarray:
        """Return each point's squared distance to its cluster."""
        return self.assign_nearest(model).squared_distances

    def compute_scatter(self, model: Model) -> float:
        """Return the k-means objective (inertia) of the centers."""
        return float(self.compute_nearest_distances(model) @ self.weights)

    def group_by_cluster(self, model: Model) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the labels, and the indices of each cluster's points."""
        labels = self.compute_labels(model).astype(np.uint16)  # NumPy radix-sorts 16-bit keys
        ends = np.cumsum(np.bincount(labels, minlength=model.n_clusters))
        return labels, np.split(np.argsort(labels, kind="stable"), ends)[: model.n_clusters]

    def reseed_empty_clusters(self, model: Model, empty: list[int]) -> Model:
        """Move each `empty` cluster in turn to the point that is farthest from its center."""
        for cluster in empty:
            farthest = self.compute_nearest_distances(model).argmax(0, keepdims=True)
            centers = model.centers.copy()
            centers[cluster] = self.get_imputed_points(farthest)[0]
            model = model.with_centers(centers)
        return model

    def to_assigned_sample(self, model: Model) -> AssignedSample:
        """Return the input from which a variant estimates its parameters."""
        result = self.assign(model, labels=True, memberships=True)
        weighted_points = self.points, self.std, self.weights, self.weights / self.input_weights
        labels, distances = result.labels.astype(np.intp), result.squared_distances
        return AssignedSample(*weighted_points, labels, distances, result.memberships)

    def compute_cluster_statistics(self, model: Model) -> ClusterStatistics:
        """Return the per-cluster totals of `model` on the sample."""
        self.assign(model, cluster_statistics=(totals := ClusterStatistics.zeros(model)))
        return totals

    def compute_indices(
        self,
        model: Model,
        totals: ClusterStatistics,
        total_scatter: TotalScatter,
        size: int = SILHOUETTE_ROWS,
    ) -> Indices:
        """Return the validity indices from `totals`, and the silhouette of `size` points."""
        sample = self.subsample(0, size)
        assignment = sample.assign(model, labels=True, memberships=True)
        rows = np.flatnonzero(assignment.labels < model.n_clusters)
        points = sample.impute_from_centers(model, assignment.labels)[rows]
        if len(sample) < len(self) and isinstance(points, np.ndarray):
            points = _convert_to_float32(points)  # the sampling error exceeds the rounding error
        weights = sample.weights[rows], sample.input_weights[rows]
        memberships = assignment.memberships[: model.n_clusters, rows]
        silhouette = compute_fuzzy_silhouette(points, *weights, memberships, self.map_parts)
        indices = compute_validity_indices(totals, model, total_scatter)
        return indices | {"fuzzy_silhouette": silhouette}

    def estimate_indices(self, model: Model, mean_model: Model, size: int) -> Indices:
        """Return the objective and the validity indices, estimated from the sample alone."""
        totals = self.compute_cluster_statistics(model)
        scatter = TotalScatter.from_statistics(mean_model, self.compute_statistics(mean_model))
        return {"objective": totals.objective, **self.compute_indices(model, totals, scatter, size)}

    def compute_contingency(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the square, weighted contingency table of two labelings, summing to n_points."""
        size = max(first.max(), second.max()) + 1
        table = np.bincount(first * size + second, self.weights, size**2).reshape(size, size)
        return table * len(self) / table.sum()

    def take(self, indices: np.ndarray, counts: np.ndarray | float = 1) -> Self:
        """Return the points at `indices`, with their weights multiplied by `counts`."""
        return type(self)(
            points=_take_rows(self.points, indices),
            row_numbers=self.row_numbers[indices],
            input_weights=self.input_weights[indices],
            weights=self.weights[indices] * counts,
            map_parts=self.map_parts,
            neighbors=None if self.neighbors is None else _take_rows(self.neighbors, indices),
            spatial=self.spatial,
        )

    def subsample(self, seed: int, size: int, boost: np.ndarray | None = None) -> Self:
        """Draw at most `size` points, with probability proportional to weight times `boost`."""
        if len(self) <= size:
            return self
        indices, weights = draw_priority_sample(seed, size, self.weights, boost)
        return replace(self.take(indices), weights=weights)

    def deduplicate(self) -> Self:
        """Sort the points and merge duplicates.

        The result depends neither on the row order, nor on whether rows are weighted or repeated.
        """
        if self.neighbors is not None:  # equal points may have different neighbors
            return self
        direction = np.random.default_rng(0).random(self.points.shape[1])
        order = np.argsort((self.get_imputed_points() * direction).sum(axis=1), kind="stable")
        points = self.points[order]
        is_equal = (points[1:] == points[:-1]) | (np.isnan(points[1:]) & np.isnan(points[:-1]))
        starts = np.flatnonzero(np.append(True, ~is_equal.all(axis=1)))
        sums = [np.add.reduceat(w[order], starts) for w in (self.input_weights, self.weights)]
        return replace(self.take(order[starts]), input_weights=sums[0], weights=sums[1])

    def find_distinct(self, min_count: int, step: float = 0) -> Matrix:
        """Return at least `min_count` distinct points, or all, after rounding to `step`."""
        for rows in (slice(4 * min_count), slice(None)):  # a prefix usually suffices
            points = self.get_imputed_points(rows)
            points = np.round(points / step) * step if step else points
            points = np.ascontiguousarray(points) + 0.0  # turns -0.0 into 0.0
            distinct = np.unique(points.view(f"V{8 * points.shape[1]}"))
            if len(distinct) >= min_count:
                break
        return distinct.view(np.float64).reshape(len(distinct), points.shape[1])
