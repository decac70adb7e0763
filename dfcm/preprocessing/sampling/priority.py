"""Priority sampling (Duffield, Lund and Thorup 2007), independent of chunks and threads.

A row's key is a hash of its row number divided by its importance, and the rows with the smallest
keys are selected. A selected row's weight is divided by its inclusion probability. Importance may
grow with the distance to the centers, as in lightweight coresets (Bachem, Lucic and Krause 2018).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dfcm.execution import Batch
from dfcm.numerics.random import draw_priority_keys
from dfcm.numerics.sparse import Matrix, is_sparse

_OVERSAMPLING = 1.1  # so that a reservoir fills despite the variance in the number of rows drawn
_MAX_NONZEROS = 2**22  # bounds the memory of a sparse reservoir, to about 50 MB


def _take_rows(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Index rows by ascending, distinct `indices`."""
    if len(indices) == len(values):
        return values
    # `take` is several times faster on short rows, but copies a non-contiguous array first.
    is_contiguous = isinstance(values, np.ndarray) and values.flags.c_contiguous
    return values.take(indices, axis=0) if is_contiguous else values[indices]


def _adjust_weights(weights: np.ndarray, importance: np.ndarray, threshold: float) -> np.ndarray:
    """Divide each weight by the row's inclusion probability."""
    return weights / np.minimum(1, threshold * importance)


def draw_priority_sample(
    seed: int, size: int, weights: np.ndarray, boost: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and adjusted weights of `size` rows, with importance weights * boost."""
    importance = weights if boost is None else weights * boost
    # The first bound yields more than `size` keys, unless a few rows dominate the importance.
    for bound in (1.5 * size / importance.sum(), math.inf):
        indices, keys = draw_priority_keys(seed, 0, len(weights), importance, bound)
        if len(indices) > size:
            break
    threshold = np.partition(keys, size)[size] if len(indices) > size else math.inf
    indices = indices[keys < threshold]
    return indices, _adjust_weights(weights[indices], importance[indices], threshold)


@dataclass(frozen=True)
class Sampler:
    """Draws a `Reservoir` from each batch.

    Parameters
    ----------
    seed : int
    size : int
        Maximum number of rows in the final sample.
    threshold : float
        Only rows with a smaller key are drawn.
    floor : float
        Added to each squared distance, so that rows near a center can be drawn too.
    """

    seed: int
    size: int
    threshold: float = math.inf
    floor: float = 0.0

    @classmethod
    def from_total_importance(
        cls, seed: int, size: int, n_rows: int, importance: float, floor: float = 0.0
    ) -> "Sampler":
        """Set the threshold from the total `importance`, so that no chunk sends surplus rows."""
        threshold = _OVERSAMPLING * size / importance if n_rows > size else math.inf
        return cls(seed, size, threshold, floor)

    def draw(self, batch: Batch, distances: np.ndarray | None = None) -> "Reservoir":
        """Draw from `batch`. Importance is weight, times squared distance if that is given."""
        importance = weights = batch.weights
        if distances is not None:
            importance = np.add(distances, self.floor, dtype=np.float64)
            importance = importance if weights is None else importance * weights
        start, threshold = batch.start, self.threshold
        indices, keys = draw_priority_keys(self.seed, start, len(batch), importance, threshold)
        ones = np.ones(len(indices))
        block = _Block(
            keys=keys,
            row_numbers=indices + start,
            weights=ones if weights is None else weights[indices],
            importance=ones if importance is None else importance[indices],
            values=_take_rows(batch.values, indices),
            neighbors=None if batch.neighbors is None else _take_rows(batch.neighbors, indices),
        )
        return Reservoir(self.size, threshold, (block,)).truncate(2 * self.size)


class _Block(NamedTuple):
    """Drawn rows, with one entry per row in each field."""

    keys: np.ndarray
    row_numbers: np.ndarray
    weights: np.ndarray
    importance: np.ndarray
    values: Matrix
    neighbors: np.ndarray | None = None

    def select_below(self, threshold: float) -> list[np.ndarray]:
        indices = np.flatnonzero(self.keys < threshold)
        return [_take_rows(column, indices) for column in self if column is not None]


class DrawnRows(NamedTuple):
    """The final content of a `Reservoir`, in input units. The fields are as in `Sample`."""

    values: Matrix
    row_numbers: np.ndarray
    input_weights: np.ndarray
    weights: np.ndarray
    neighbors: Any  # None, except for spatial FCM


@dataclass(frozen=True)
class Reservoir:
    """The rows with keys below `threshold` so far. ``+`` merges those of different batches.

    It may hold up to twice `size` rows, so that truncation is amortized over many batches.
    """

    size: int
    threshold: float
    blocks: tuple[_Block, ...]

    def __add__(self, other: "Reservoir") -> "Reservoir":
        threshold = min(self.threshold, other.threshold)
        return Reservoir(self.size, threshold, self.blocks + other.blocks).truncate(2 * self.size)

    def _concatenate_keys(self) -> np.ndarray:
        return np.concatenate([block.keys for block in self.blocks])

    def _compute_sparse_size(self) -> int:
        """Return `size`, reduced by up to a factor of 32 to stay within `_MAX_NONZEROS`."""
        counts = np.concatenate([np.diff(block.values.indptr) for block in self.blocks])
        if counts.sum() <= _MAX_NONZEROS:
            return self.size
        cumulative = np.cumsum(counts[np.argsort(self._concatenate_keys())])
        return int(np.clip(cumulative.searchsorted(_MAX_NONZEROS), self.size // 32, self.size))

    def truncate(self, max_rows: int = -1) -> "Reservoir":
        """Truncate to one block of at most `size` rows, if there are more than `max_rows`."""
        count = sum(len(block.keys) for block in self.blocks)
        size = self._compute_sparse_size() if is_sparse(self.blocks[0].values) else self.size
        if count <= max_rows * size // self.size or (count <= size and len(self.blocks) == 1):
            return self
        threshold = self.threshold
        if count > size:
            threshold = min(threshold, np.partition(self._concatenate_keys(), size)[size])
        columns = zip(*(block.select_below(threshold) for block in self.blocks), strict=True)
        return Reservoir(self.size, threshold, (_Block(*map(np.concatenate, columns)),))

    def select(self, features: np.ndarray) -> "Reservoir":
        """Return the reservoir with a subset of the features."""
        blocks = (block._replace(values=block.values[:, features]) for block in self.blocks)
        return replace(self, blocks=tuple(blocks))

    @property
    def is_complete(self) -> bool:
        """Whether every row with positive importance is in the sample."""
        return self.threshold == math.inf and sum(len(b.keys) for b in self.blocks) <= self.size

    @cached_property
    def rows(self) -> DrawnRows:
        """The at most `size` sampled rows."""
        (block,) = (truncated := self.truncate()).blocks
        weights = _adjust_weights(block.weights, block.importance, truncated.threshold)
        return DrawnRows(block.values, block.row_numbers, block.weights, weights, block.neighbors)
