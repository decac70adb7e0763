"""Passes over all rows. Any number of models share one read of the data."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfcm.backends import get_backend
from dfcm.execution import AdditiveTuple, Batch, Dataset, get_batch_size
from dfcm.models.fcm import Evaluation, Model
from dfcm.models.statistics import ClusterStatistics, MembershipChange
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.sampling.priority import Reservoir, Sampler


def get_comparison_batch_size(model: Model) -> int:
    """Return a batch size at which two membership matrices fit in the cache."""
    return get_batch_size(max(8 * model.n_memberships, model.centers.shape[1]))


@dataclass(frozen=True)
class Pass:
    """One evaluation of `models` on all rows.

    Parameters
    ----------
    preprocessor : Preprocessor
    models : sequence of Model
    precision : type
        Of the per-row arithmetic.
    previous : sequence of Model or None
        For each model, the model against which to measure its `MembershipChange`.
    sampler : Sampler, optional
        Draws rows, weighted by their distance to the last model.
    """

    preprocessor: Preprocessor
    models: Sequence[Model]
    precision: type = np.float64
    previous: Sequence[Model | None] = ()
    sampler: Sampler | None = None

    def run(self, dataset: Dataset) -> tuple[list[Evaluation], Reservoir | None]:
        """Return an evaluation of each model, and the sampler's rows."""
        if any(self.previous):
            dataset = dataset.with_batch_size(get_comparison_batch_size(self.models[-1]))
        elif self.preprocessor.is_affine and dataset.dtype == self.precision and not self.sampler:
            # No batch is copied, so larger batches reduce overhead without using memory.
            dataset = dataset.with_batch_size(8 * get_batch_size(dataset.row_size))
        statistics, changes, reservoir = dataset.reduce_chunks("iterate", self._evaluate_chunk)
        return list(map(Evaluation, self.models, statistics, changes)), reservoir

    def _evaluate_chunk(self, batches: Iterator[Batch], index: int) -> Any:
        backend, is_sampled, totals = get_backend(), bool(self.sampler), list[Any]()
        changes, reservoir = AdditiveTuple([None] * len(self.models)), None
        for batch in batches:
            rows, batch_changes = self.preprocessor.prepare_batch(batch, self.precision), []
            totals = totals or [backend.create_statistics(rows, model) for model in self.models]
            for model, total, previous in itertools.zip_longest(self.models, totals, self.previous):
                assignment = backend.predict_batch(
                    rows, model, labels=is_sampled, memberships=bool(previous), statistics=total
                )
                if previous:
                    difference = backend.predict_batch(rows, previous, memberships=True).memberships
                    np.subtract(assignment.memberships, difference, out=difference)
                batch_changes.append(previous and MembershipChange.from_difference(difference))
            changes += batch_changes
            if self.sampler:
                drawn = self.sampler.draw(batch, assignment.squared_distances)
                reservoir = reservoir + drawn if reservoir else drawn
        return AdditiveTuple((AdditiveTuple(totals), changes, reservoir)) if totals else None


def compute_cluster_statistics(
    dataset: Dataset, preprocessor: Preprocessor, model: Model
) -> ClusterStatistics:
    """Return the per-cluster totals of `model` over all rows."""

    def evaluate_batch(batch: Batch) -> ClusterStatistics:
        rows, totals = preprocessor.prepare_batch(batch), ClusterStatistics.zeros(model)
        get_backend().predict_batch(rows, model, cluster_statistics=totals)
        return totals

    return dataset.reduce("start", evaluate_batch)
