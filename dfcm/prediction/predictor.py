"""The one driver of all predictions: it assigns each batch of a dataset and feeds a sink."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from dfcm.backends import get_backend
from dfcm.backends.base import Assignment, PreparedBatch
from dfcm.execution import AdditiveTuple, Batch, Dataset, check_values
from dfcm.models.fcm import Model
from dfcm.models.statistics import ClusterStatistics
from dfcm.numerics.arrays import convert_to_float
from dfcm.numerics.jit import entry_point
from dfcm.preprocessing.preprocessor import Preprocessor

AssignedBatches = Iterator[tuple[Batch, Assignment]]
_PHASE = "place"  # in task keys, the progress display and status.json


def _discard(batches: AssignedBatches, index: int) -> None:
    collections.deque(batches, maxlen=0)


class Sink(NamedTuple):
    """A consumer that runs in each chunk's task, and the `Assignment` fields that it needs.

    `consume` receives the chunk's assigned batches, which it must exhaust, and the chunk's index.
    It returns None, or a value that supports ``+`` across chunks.
    """

    consume: Callable[[AssignedBatches, int], Any] = _discard
    labels: bool = True
    memberships: bool | np.ndarray = False  # an array (n_memberships, n_rows) is filled in place
    distance_matrix: bool = False

    def run(self, dataset: Dataset, process_chunk: Callable[..., AdditiveTuple]) -> AdditiveTuple:
        return dataset.reduce_chunks(_PHASE, functools.partial(process_chunk, self))


class OrderedSink(NamedTuple):
    """A sink whose results the calling process receives in chunk order, as for one output file."""

    sinks: Sequence[Sink]  # one for each chunk
    receive: Callable[[Any, int], None]  # takes the return value of `consume` and the chunk's index

    def run(self, dataset: Dataset, process_chunk: Callable[..., AdditiveTuple]) -> AdditiveTuple:
        tasks = [functools.partial(process_chunk, sink) for sink in self.sinks]
        total, pending = AdditiveTuple((None, None)), collections.deque[Future[None]]()
        # A separate thread receives results while the next chunks are computed.
        with ThreadPoolExecutor(1, "dfcm-receive") as receiver:
            for index, (value, statistics) in enumerate(dataset.iter_chunk_results(_PHASE, tasks)):
                pending.append(receiver.submit(self.receive, value, index))
                total += (None, statistics)
                while len(pending) > (dataset.engine.threads if index < len(tasks) - 1 else 0):
                    pending.popleft().result()
        return total


class Accumulator(Protocol):
    """Collects statistics over one chunk while it is assigned."""

    cluster_statistics: ClusterStatistics  # the backend adds each batch to it
    needs_memberships: bool
    needs_distance_matrix: bool

    def add(self, batch: Batch, prepared: PreparedBatch, assignment: Assignment) -> None: ...

    def get_totals(self) -> AdditiveTuple: ...


class PassResult(NamedTuple):
    """Sums over all chunks."""

    value: Any  # of the return values of `Sink.consume`
    statistics: Any  # of `Accumulator.get_totals`, if there was an accumulator


@dataclass(frozen=True)
class Predictor:
    """Assigns rows to the clusters of `model`, always in float64."""

    preprocessor: Preprocessor
    model: Model
    allow_missing: bool | None = None  # None skips validation, for rows that a fit has validated

    def run(
        self, dataset: Dataset, sink: Sink | OrderedSink, create_accumulator: Callable | None = None
    ) -> PassResult:
        """Make one pass over `dataset`. `create_accumulator(chunk_index)` adds statistics."""
        dataset = dataset.with_result_width(self.model.n_memberships)
        process_chunk = functools.partial(self._process_chunk, create_accumulator)
        return PassResult(*sink.run(dataset, process_chunk))

    def run_lazily(self, dataset: Dataset, name: str, sinks: Sequence[Sink], *layout: Any) -> Any:
        """Return a Dask array with one block for each chunk: the return value of its sink.

        `layout` is the array's shape, chunks and dtype.
        """
        tasks = [functools.partial(self._consume_chunk, sink, None) for sink in sinks]
        return dataset.with_result_width(self.model.n_memberships).to_blocks(name, tasks, *layout)

    def _process_chunk(
        self, create_accumulator: Any, sink: Sink, batches: Iterator[Batch], index: int
    ) -> AdditiveTuple:
        accumulator = create_accumulator and create_accumulator(index)
        value = self._consume_chunk(sink, accumulator, batches, index)
        return AdditiveTuple((value, accumulator and accumulator.get_totals()))

    def _consume_chunk(
        self, sink: Sink, accumulator: Accumulator | None, batches: Iterator[Batch], index: int
    ) -> Any:
        return sink.consume((self._assign(batch, sink, accumulator) for batch in batches), index)

    def _assign(
        self, batch: Batch, sink: Sink, accumulator: Accumulator | None
    ) -> tuple[Batch, Assignment]:
        memberships, distance_matrix = sink.memberships, sink.distance_matrix
        if isinstance(memberships, np.ndarray):
            memberships = memberships[:, batch.start : batch.start + len(batch)]
        elif accumulator:
            memberships |= accumulator.needs_memberships
        if accumulator and isinstance(batch.values, np.ndarray):
            batch = replace(batch, values=convert_to_float(batch.values))  # once for all statistics
        if self.allow_missing is not None:
            check_values(batch, self.allow_missing)
        prepared = self.preprocessor.prepare_batch(batch)
        assignment = get_backend().predict_batch(
            prepared,
            self.model,
            labels=sink.labels,
            memberships=memberships,
            distance_matrix=accumulator.needs_distance_matrix if accumulator else distance_matrix,
            cluster_statistics=accumulator.cluster_statistics if accumulator else None,
        )
        if accumulator:
            accumulator.add(batch, prepared, assignment)
        return batch, assignment


@entry_point()
def _convert_labels(labels: np.ndarray, n_clusters: int, out: np.ndarray) -> None:
    for i in range(np.uintp(len(out))):
        out[i] = np.int32(labels[i] if labels[i] < n_clusters else -1.0)


def get_labels(assignment: Assignment, model: Model) -> np.ndarray:
    """Return int32 labels, with -1 for noise and for unassigned rows."""
    labels = np.empty(len(assignment.labels), np.int32)
    _convert_labels(assignment.labels, model.n_clusters, labels)
    return labels


def extract_output(name: str, model: Model, assignment: Assignment) -> np.ndarray:
    """Return "labels", "memberships", "distances" or one of `model.extra_outputs`, by row."""
    if name == "memberships":
        return assignment.memberships.T
    if name == "distances":
        return np.sqrt(assignment.distance_matrix[: model.n_clusters]).T
    labels = get_labels(assignment, model)
    if name == "labels":
        return labels
    outputs = model.compute_extra_outputs(labels, assignment.squared_distances)
    return outputs[model.extra_outputs.index(name)]
