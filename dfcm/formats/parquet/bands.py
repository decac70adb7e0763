"""Reading a wide Parquet row group in bands (subsets of its columns) to bound memory use.

Arrow keeps one page and the dictionary of each open column in memory, which amounts to gigabytes
for thousands of columns.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from dfcm.execution import CacheBudget, SpillFile
from dfcm.formats.grouped import ArrayBatches
from dfcm.formats.source import ReadRequest

RecordBatches = Iterator[pa.RecordBatch]
_StoredBatch: TypeAlias = "pa.RecordBatch | tuple[int, int]"  # or (offset, size) in the spill file
_PAGE_BYTES = 2**20  # the default of common Parquet writers
_BAND_BYTES = 16 * 2**20  # reader memory per band


def is_narrow(n_columns: int, budget: CacheBudget) -> bool:
    """Whether `n_columns` fit in `budget` even with full pages and dictionaries."""
    return 3 * n_columns * _PAGE_BYTES <= budget.reader_bytes


def _estimate_reader_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    """Estimate Arrow's memory use for reading `chunk`: one page and the decoded dictionary."""
    start = chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset
    dictionary_bytes = max(chunk.data_page_offset - start, 0)
    return min(chunk.total_uncompressed_size, _PAGE_BYTES) + 3 * dictionary_bytes // 2


def list_chunks(
    reader: pq.ParquetFile, group: int, names: Iterable[str]
) -> list[tuple[str, pq.ColumnChunkMetaData]]:
    """Return the column chunks of `names` in row group `group`. A nested column has several."""
    metadata, selected = reader.metadata.row_group(group), set(names)
    paths = enumerate(reader.reader.column_paths)
    return [(name, metadata.column(index)) for index, (name, *_) in paths if name in selected]


def split_into_bands(
    reader: pq.ParquetFile, group: int, names: list[str], budget: CacheBudget
) -> list[list[str]]:
    """Split `names` into consecutive bands, or return a single band if all fit in `budget`."""
    group_bytes = reader.metadata.row_group(group).total_byte_size
    if is_narrow(len(names), budget) or 3 * group_bytes <= budget.reader_bytes:
        return [names]
    sizes = dict.fromkeys(names, 0)
    for name, chunk in list_chunks(reader, group, names):
        sizes[name] += _estimate_reader_bytes(chunk)
    if sum(sizes.values()) <= budget.reader_bytes:
        return [names]
    starts = itertools.accumulate(sizes.values(), initial=0)
    return [list(run) for _, run in itertools.groupby(names, lambda _: next(starts) // _BAND_BYTES)]


def _align_batches(batches: RecordBatches, size: int) -> RecordBatches:
    """Rebatch to `size` rows. Arrow ends a batch early where a column's dictionary changes."""
    remainder = None
    for batch in batches:
        batch = pa.concat_batches([remainder, batch]) if remainder else batch
        stop = len(batch) // size * size
        yield from (batch.slice(start, size) for start in range(0, stop, size))
        remainder = batch.slice(stop)
    if remainder:
        yield remainder


def join_bands(bands: Iterable[RecordBatches], request: ReadRequest) -> ArrayBatches:
    """Read the bands one after another, spilling to disk if necessary, and yield full rows."""
    spill_file = SpillFile(request.budget.spill_directory)
    available_bytes = request.budget.reader_bytes - _BAND_BYTES

    def store(batch: pa.RecordBatch) -> _StoredBatch:
        nonlocal available_bytes
        if available_bytes > 0:
            available_bytes -= batch.nbytes
            return batch
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
            writer.write_batch(batch)
        return spill_file.write([memoryview(sink.getvalue())])

    def load(item: _StoredBatch) -> pa.RecordBatch:
        is_spilled = isinstance(item, tuple)
        return pa.ipc.open_stream(spill_file.read(*item)).read_next_batch() if is_spilled else item

    queues = []
    for band in bands:
        batches = itertools.islice(_align_batches(band, request.batch_size), request.max_batches)
        queues.append(collections.deque(map(store, batches)))
    while any(queues):
        yield [array for queue in queues for array in load(queue.popleft()).columns]
