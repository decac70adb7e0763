"""The cache of decoded batches between passes: in memory up to a budget, then in a spill file.

A cacheable chunk has these attributes:

- `is_in_files`: any worker can decode it from the input files.
- `is_quick_to_read`: it can be decoded again in each pass if it does not fit in memory. Such a
  chunk also has `nbytes`, its decoded size, and `is_worth_spilling`: whether reading it from a
  spill file is faster than decoding it.
"""

import functools
import itertools
import operator
import pickle
import threading
import uuid
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dfcm.execution.batch import Batch, Chunk, concatenate_batches
from dfcm.execution.spill import SpillFile
from dfcm.execution.threads import raise_if_cancelled

# Smaller batches are concatenated, because each batch costs one kernel call per pass.
_SMALL_BATCH_BYTES = 2**18
# The part of a thread's working memory that a file reader can always use.
_MIN_READER_BYTES = 64 * 2**20

_lock = threading.RLock()
_reserved_bytes = 0  # by all fits in this process
_spill_files = weakref.WeakValueDictionary[str, SpillFile]()  # by `CacheBudget.token`


@dataclass(frozen=True)
class CacheBudget:
    """The memory and the spill directory that one process can use for cached batches."""

    available_bytes: int
    spill_directory: str | None
    threads: int
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def resolve(self) -> "CacheBudget":
        """Return the budget of the calling process. Distributed workers each have their own."""
        return self

    @property
    def reader_bytes(self) -> int:
        """The memory that one thread's file reader can use."""
        budget = self.resolve()
        return _MIN_READER_BYTES + budget.available_bytes // (4 * budget.threads)


NO_CACHE = CacheBudget(0, None, 1)


def _release(nbytes: int) -> None:
    global _reserved_bytes
    with _lock:
        _reserved_bytes -= nbytes


def _try_reserve(owner: object, nbytes: int, limit: int) -> bool:
    """Reserve `nbytes` until `owner` is garbage-collected, unless that would exceed `limit`."""
    global _reserved_bytes
    with _lock:
        if _reserved_bytes + nbytes > limit:
            return False
        _reserved_bytes += nbytes
    weakref.finalize(owner, _release, nbytes)
    return True


class _Reservation:
    """The owner of the memory that is reserved for a whole chunk."""


class _SpilledBatch:
    def __init__(self, batch: Batch, file: SpillFile) -> None:
        # Pickle stores only contiguous arrays out of band.
        if isinstance(batch.values, np.ndarray) and not batch.values.flags.forc:
            batch = replace(batch, values=batch.values.copy())
        buffers: list[pickle.PickleBuffer] = []
        self._header = pickle.dumps(batch, protocol=5, buffer_callback=buffers.append)
        views = [buffer.raw() for buffer in buffers]
        self._offsets = [0, *itertools.accumulate(map(len, views))]
        self._row_count, self._file, self._byte_range = len(batch), file, file.write(views)

    def __len__(self) -> int:
        return self._row_count

    def read(self) -> Batch:
        # Mapped pages count as resident memory, so each batch has a short-lived mapping.
        view = self._file.map_range(*self._byte_range)
        buffers = [view[start:stop] for start, stop in itertools.pairwise(self._offsets)]
        return pickle.loads(self._header, buffers=buffers)


@dataclass(eq=False, repr=False)
class CachedChunk:
    """The decoded batches of a chunk.

    A spill file is private to its process. A chunk with a `source` is therefore pickled without
    its batches, and the receiving process decodes it again at first use.
    """

    source: Chunk | None
    budget: CacheBudget
    batches: list[Batch | _SpilledBatch] | None
    reservation: object = None  # keeps the memory of `batches` reserved
    _statistics: Any = None
    _reloaded: Any = None

    def _reload(self) -> Any:
        self._reloaded = self._reloaded or cache_chunk(self.source, self.budget)
        return self._reloaded

    def __iter__(self) -> Iterator[Batch]:
        for batch in self._reload() if self.batches is None else self.batches:
            yield batch if isinstance(batch, Batch) else batch.read()

    def __reduce__(self) -> tuple[object, ...]:
        return CachedChunk, (self.source, self.budget, list(self) if self.source is None else None)

    def __sizeof__(self) -> int:
        return sum(batch.nbytes for batch in self.batches or () if isinstance(batch, Batch))

    @property
    def statistics(self) -> Any:
        """The sum of the source batches' statistics, or None."""
        return self._reload().statistics if self.batches is None else self._statistics

    @property
    def n_rows(self) -> int:
        return sum(map(len, self if self.batches is None else self.batches))


def sum_optional(*terms: Any) -> Any:
    """Return the sum of the terms that are not None, or None if all are."""
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None


def _merge_small_batches(chunk: Chunk) -> Iterator[Batch]:
    pending, pending_bytes = list[Batch](), 0
    for batch in chunk:
        is_large = batch.nbytes >= _SMALL_BATCH_BYTES
        if pending and (is_large or pending_bytes >= 4 * _SMALL_BATCH_BYTES):
            yield concatenate_batches(pending)
            pending, pending_bytes = [], 0
        if is_large:
            yield batch
        elif len(batch):
            pending.append(batch)
            pending_bytes += batch.nbytes
    if pending:
        yield concatenate_batches(pending)


def cache_chunk(chunk: Any, budget: CacheBudget) -> Any:
    """Return a `CachedChunk`, or `chunk` itself if it does not fit and is cheap to decode."""
    with _lock:
        file = _spill_files.setdefault(budget.token, SpillFile(budget.spill_directory))
    limit, reservation, statistics = budget.resolve().available_bytes, _Reservation(), None
    can_spill = not chunk.is_quick_to_read or (
        chunk.is_worth_spilling and file.has_disk_space(chunk.nbytes)
    )
    if not can_spill and not _try_reserve(reservation, chunk.nbytes, limit):
        return chunk

    def extract_statistics(batch: Batch) -> Batch:
        nonlocal statistics
        statistics = sum_optional(statistics, batch.statistics)
        return batch if batch.statistics is None else replace(batch, statistics=None)

    batches: list[Batch | _SpilledBatch] = []
    for batch in _merge_small_batches(map(extract_statistics, chunk)):
        raise_if_cancelled()
        is_in_memory = not can_spill or _try_reserve(batch.values, batch.nbytes, limit)
        batches.append(batch if is_in_memory else _SpilledBatch(batch, file))
    source = chunk if chunk.is_in_files else None
    return CachedChunk(source, budget, batches, reservation, statistics)
