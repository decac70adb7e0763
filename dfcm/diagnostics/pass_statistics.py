"""The statistics that the final pass collects for the summary, the report and the drift check."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dfcm.backends import get_backend
from dfcm.backends.base import Assignment, PreparedBatch
from dfcm.diagnostics.exemplars import Exemplars
from dfcm.diagnostics.members import PassthroughColumns, PassthroughStatistics
from dfcm.diagnostics.nonzeros import count_member_nonzeros, count_term_nonzeros
from dfcm.execution import AdditiveTuple, Batch
from dfcm.models.fcm import Model
from dfcm.models.statistics import ClusterStatistics, SufficientStatistics
from dfcm.numerics.sparse import Matrix, SparseRows
from dfcm.preprocessing.classes import ClassTotals, sum_by_class
from dfcm.preprocessing.sampling.priority import Reservoir, Sampler


class OutputRequest(NamedTuple):
    """The optional statistics of a pass."""

    sum_members: bool = False  # whether to sum the features over each cluster's members
    total_scatter_model: Model | None = None  # one center, whose statistics give the scatter
    core: float | None = None  # minimum membership of a core row
    passthrough: PassthroughColumns | None = None  # columns to summarize; also requests exemplars
    distance_threshold: float = math.inf  # rows beyond this squared distance are counted
    sampler: Sampler | None = None  # draws the rows for the drift check
    is_complete: bool = False  # whether it is known that no value is missing


class PassStatistics(NamedTuple):
    """Totals over all rows. Those that were not requested are None or zero."""

    n_rows: int
    cluster_statistics: ClusterStatistics
    total_scatter_statistics: SufficientStatistics | None  # of `OutputRequest.total_scatter_model`
    confusion: ClassTotals
    members: np.ndarray | None  # see `Backend.sum_by_cluster`
    excluded_counts: np.ndarray  # per cluster: rows of weight 0, which are not members
    nonzero_counts: np.ndarray | None  # (n_memberships, n_features); (n_features,) if sparse
    core_sizes: np.ndarray
    passthrough: PassthroughStatistics | None
    exemplars: Exemplars | None
    n_distant: int  # rows beyond `OutputRequest.distance_threshold`
    reservoir: Reservoir | None


class PassAccumulator:
    """Accumulates the `PassStatistics` of one chunk, in attributes of the same names."""

    def __init__(self, model: Model, request: OutputRequest, chunk_index: int) -> None:
        sampler, passthrough, width = request.sampler, request.passthrough, model.n_memberships
        if sampler and sampler.threshold == math.inf:
            # Uncounted chunks all start at row 0, so one seed would draw the same rows of each.
            request = request._replace(sampler=replace(sampler, seed=chunk_index))
        self.request, self.n_memberships = request, width
        self.needs_memberships = bool(passthrough)
        self.needs_distance_matrix = bool(passthrough and model.noise_distances)
        self.cluster_statistics = ClusterStatistics.zeros(model)
        self.n_rows, self.n_distant, self.confusion = 0, 0, ClassTotals()
        self.core_sizes, self.excluded_counts = np.zeros(width, int), np.zeros(width, int)
        self.exemplars = passthrough and Exemplars.create_empty(model.n_clusters, passthrough.ids)
        self.nonzero_counts: np.ndarray | None = None
        self.total_scatter_statistics: SufficientStatistics | None = None
        self.members: np.ndarray | None = None
        self.passthrough: PassthroughStatistics | None = None
        self.reservoir: Reservoir | None = None

    def _count_labels(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels.astype(np.intp), minlength=self.n_memberships)

    def _exclude_zero_weights(self, batch: Batch, labels: np.ndarray) -> np.ndarray:
        """Return `labels` with NaN for the rows that took no part in the fit, such as outliers."""
        if batch.weights is None or batch.weights.all():
            return labels
        is_excluded = (batch.weights == 0) & (labels >= 0)
        self.excluded_counts += self._count_labels(labels[is_excluded])
        return np.where(is_excluded, np.nan, labels)

    def _add_members(self, values: Matrix, labels: np.ndarray) -> None:
        width, n_features = self.n_memberships, values.shape[1]
        if self.nonzero_counts is None:
            shape = (n_features,) if isinstance(values, SparseRows) else (width, n_features)
            self.nonzero_counts = np.zeros(shape, np.int64)
        if isinstance(values, SparseRows):
            count_term_nonzeros(values, labels, self.nonzero_counts)
            return
        totals = get_backend().sum_by_cluster(values, labels, width, self.request.is_complete)
        count_member_nonzeros(values, labels, totals[0], self.nonzero_counts)
        self.members = totals if self.members is None else self.members + totals

    def add(self, batch: Batch, prepared: PreparedBatch, assignment: Assignment) -> None:
        request, labels, width = self.request, assignment.labels, self.n_memberships
        self.n_rows += len(batch)
        if model := request.total_scatter_model:
            total = self.total_scatter_statistics
            self.total_scatter_statistics = get_backend().compute_statistics(prepared, model, total)
        member_labels = self._exclude_zero_weights(batch, labels) if request.sum_members else labels
        if request.sum_members:
            self._add_members(batch.values, member_labels)
        if batch.classes is not None:
            clusters = np.nan_to_num(labels).astype(np.intp)[:, None]
            self.confusion += sum_by_class(batch, clusters, labels[:, None] == clusters, width)
        if request.core:
            is_core = assignment.top_memberships >= request.core
            self.core_sizes += self._count_labels(labels[is_core])
        if (columns := request.passthrough) and self.exemplars:
            self.exemplars.add(batch, assignment)
            table = batch.passthrough
            added = PassthroughStatistics.from_batch(columns, table, member_labels, width)
            self.passthrough = self.passthrough + added if self.passthrough else added
        if (threshold := request.distance_threshold) < math.inf:
            self.n_distant += int(np.count_nonzero(assignment.squared_distances > threshold))
        if sampler := request.sampler:
            if self.reservoir:
                sampler = replace(sampler, threshold=self.reservoir.threshold)
            drawn = sampler.draw(Batch(batch.values, start=batch.start))  # ignores the weights
            self.reservoir = self.reservoir + drawn if self.reservoir else drawn

    def get_totals(self) -> AdditiveTuple:
        return AdditiveTuple(getattr(self, name) for name in PassStatistics._fields)
