"""Lazy transformations that a `Dataset` applies to each batch as a task reads it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dfcm.execution.batch import Batch, Chunk, get_batch_size, get_row_size, mask_sentinels
from dfcm.execution.threads import raise_if_cancelled

Transform = Callable[[np.ndarray], np.ndarray]


class View(NamedTuple):
    """The transformations, in the order in which they apply."""

    batch_size: int | None = None  # by default, `get_batch_size` of the row size
    sentinels: Sequence[float] = ()  # values to replace with NaN
    features: np.ndarray | None = None  # column indices to select
    excluded_rows: Sequence[int] = ()  # rows that get zero weight
    fill_value: np.ndarray | None = None  # replaces the non-missing values of `excluded_rows`
    neighbor_bounds: tuple[np.ndarray, np.ndarray] | None = None
    transform: Transform | None = None

    def _apply(self, batch: Batch, start: int) -> Batch:
        values = mask_sentinels(batch.values, self.sentinels)
        weights, neighbors = batch.weights, batch.neighbors
        if self.features is not None:
            values = values[:, self.features]
            neighbors = None if neighbors is None else neighbors[:, self.features]
        if excluded := [row - start for row in self.excluded_rows if 0 <= row - start < len(batch)]:
            weights = np.ones(len(batch)) if weights is None else weights.copy()
            weights[excluded] = 0
            if self.fill_value is not None:
                values, original = values.copy(order="K"), values[excluded]
                values[excluded] = np.where(np.isnan(original), original, self.fill_value)
        if self.neighbor_bounds and neighbors is not None:
            neighbors = neighbors.clip(*self.neighbor_bounds)
        values = self.transform(values) if self.transform else values
        classes, passthrough = batch.classes, batch.passthrough
        return Batch(values, weights, classes, passthrough, start, neighbors, batch.origins)

    def iter_batches(self, chunk: Chunk, start: int) -> Iterator[Batch]:
        """Yield the transformed batches of a chunk whose first row has the index `start`."""
        for stored in chunk:
            size = self.batch_size or get_batch_size(get_row_size(stored.values))
            for batch in stored.split(size):
                raise_if_cancelled()
                yield self._apply(batch, start)
                start += len(batch)


@dataclass(frozen=True)
class MappedChunk:
    """A cacheable chunk with `transform` applied to the values of `view`."""

    chunk: Chunk
    nbytes: int
    start: int
    view: View
    transform: Transform

    is_in_files = False
    is_quick_to_read = is_worth_spilling = True

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.view.iter_batches(self.chunk, self.start):
            yield Batch(self.transform(batch.values), batch.weights)
