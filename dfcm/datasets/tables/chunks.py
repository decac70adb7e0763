"""A chunk of a table: the file spans that one task reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from dfcm.datasets.tables.conversion import convert_to_batch
from dfcm.datasets.tables.filters import Filter
from dfcm.datasets.tables.layout import TableLayout
from dfcm.datasets.tables.profiles import Profiler, Profiles
from dfcm.errors import InvalidCellError
from dfcm.execution import Batch, CacheBudget, get_batch_size, raise_if_cancelled
from dfcm.formats.source import ColumnArrays, InvalidTextError, ReadRequest, Source, Span

Part = tuple[Source, Span]
# Each column of a batch has a Python overhead, so batches grow with the number of columns.
_COLUMNS_PER_BATCH_SCALE, _MAX_BATCH_SCALE = 100, 6
_COUNTING_BATCH_SIZE = 2**16  # counting reads few columns, so its batches can be long


@dataclass(frozen=True)
class FileChunk:
    """Reads, filters and converts its `parts` each time that it is iterated."""

    parts: tuple[Part, ...]
    layout: TableLayout
    budget: CacheBudget
    filter: Filter | None = None
    use_threads: bool = False
    row_offsets: Sequence[int] = ()  # index of each part's first row in the unfiltered input

    is_in_files = True

    @property
    def is_quick_to_read(self) -> bool:
        return all(source.is_quick_to_read for source, _ in self.parts)

    @property
    def is_worth_spilling(self) -> bool:
        return bool(self.layout.encoders or self.filter) or any(
            not source.file.location.is_local
            or source.is_read_in_bands(span, self.layout.numbers, self.budget)
            for source, span in self.parts[:1]
        )

    @property
    def nbytes(self) -> int:
        return sum(span.nbytes for _, span in self.parts)

    @property
    def n_rows(self) -> int:
        return sum(len(indices) for part in self.parts for indices in self._iter_indices(*part))

    @property
    def statistics(self) -> Profiles:
        """The profiles of `layout.profiled`, from a read of only those columns."""
        names, total = self.layout.profiled, Profiles()
        size = get_batch_size(4 * len(names))  # a text cell takes the memory of several numbers
        request = ReadRequest((), names, size, self.use_threads, self.budget)
        for source, span in self.parts:
            profiler = Profiler(source, names)
            for _, raw in read_span(source, span, request):
                raise_if_cancelled()
                profiler.add(raw)
            total += profiler.flush()
        return total

    def _iter_indices(self, source: Source, span: Span) -> Iterator[Any]:
        """Yield the indices within `span` of the selected rows, one batch at a time."""
        if not self.filter and span.n_rows is not None:
            return iter([range(span.n_rows)])
        request = ReadRequest((), (), _COUNTING_BATCH_SIZE)
        return (indices for _, indices in self._read_selected(source, span, request))

    def _read_selected(
        self, source: Source, span: Span, request: ReadRequest, profiler: Profiler | None = None
    ) -> Iterator[tuple[ColumnArrays, Any]]:
        """Yield the selected rows, and their indices within `span`. `profiler` sees all rows."""
        profiled = self.layout.profiled if profiler else ()
        required = dict.fromkeys([*(self.filter.names if self.filter else ()), *profiled])
        names = [*request.raw, *(name for name in required if name not in request.raw)]
        # Without any column, the length of a batch would be unknown.
        names = names if names or request.numbers else [source.columns[0].name]
        start, decimal = 0, source.decimal or source.read_options.decimal
        for values, raw in read_span(source, span, replace(request, raw=names)):
            count, columns = len([*values, *raw][0]), dict(zip(names, raw, strict=True))
            indices: Any = range(start, start + count)
            raw = raw[: len(request.raw)]
            if self.filter:
                is_selected = self.filter.select_rows(columns, count, decimal)
                indices = np.flatnonzero(is_selected) + start
                if len(indices) < count:
                    mask = pa.array(is_selected)
                    values, raw = ([x.filter(mask) for x in arrays] for arrays in (values, raw))
            start += count
            if profiler:
                profiler.add([columns[name] for name in profiled])
            if len(indices):
                yield (values, raw), indices

    def __iter__(self) -> Iterator[Batch]:
        return self.iter_batches()

    def iter_batches(self, max_rows: int | None = None) -> Iterator[Batch]:
        """`max_rows` is a hint that the caller stops there, so that nothing is read ahead."""
        layout = self.layout
        scale = (len(layout.numbers) + len(layout.raw)) // _COLUMNS_PER_BATCH_SCALE
        width = layout.row_size + max(2 * len(layout.raw), layout.passthrough_bytes // 8)
        size = get_batch_size(width // min(max(scale, 1), _MAX_BATCH_SCALE))
        request = ReadRequest(layout.numbers, layout.raw, size, self.use_threads, self.budget)
        request = replace(request, categorical=[*layout.categories, *layout.passthrough_labels])
        if max_rows and not self.filter:
            request = replace(request, max_batches=-(-max_rows // size), is_preview=True)
        for part_index, (source, span) in enumerate(self.parts):
            profiler = Profiler(source, layout.profiled) if layout.profiled else None
            for (values, raw), indices in self._read_selected(source, span, request, profiler):
                try:
                    batch = convert_to_batch(layout, values, raw, len(indices))
                except InvalidCellError as invalid:
                    location = source.describe_row(span, int(indices[invalid.row]))
                    error = InvalidTextError(f"{location}, {invalid.problem}")
                    error.column = invalid.column or ""
                    raise error from None
                origins = indices + self.row_offsets[part_index] if self.row_offsets else None
                yield replace(batch, origins=origins)
            if profiler:
                yield Batch(np.empty((0, layout.width)), statistics=profiler.flush())

    def locate(self, row: int) -> tuple[int, int]:
        """Return the index of the part that has the chunk's `row`, and its index in that part."""
        for part_index, part in enumerate(self.parts):
            if not self.filter and part_index == len(self.parts) - 1:
                return part_index, row
            for indices in self._iter_indices(*part):
                if row < len(indices):
                    return part_index, int(indices[row])
                row -= len(indices)
        raise IndexError(row)

    def describe_row(self, row: int) -> str:
        """Return the file and the line or row number, for an error message."""
        part_index, index = self.locate(row)
        source, span = self.parts[part_index]
        return source.describe_row(span, index)


def read_span(source: Source, span: Span, request: ReadRequest) -> Iterator[ColumnArrays]:
    """Like `Source.read`, but partition keys are constant columns, and no batch is empty."""
    partition = source.file.partition
    keys = {key: pa.scalar(x, pa.string()) for key, x in partition if not source.columns.get(key)}
    numbers, raw = ([x for x in names if x not in keys] for names in (request.numbers, request.raw))
    if not (numbers or raw):
        raw = [source.columns[0].name]  # for the row count

    def insert_keys(names: Sequence[str], arrays: list[pa.Array], count: int) -> list[pa.Array]:
        stored = iter(arrays)
        return [pa.repeat(keys[name], count) if name in keys else next(stored) for name in names]

    for values, texts in source.read(span, replace(request, numbers=numbers, raw=raw)):
        if size := len([*values, *texts][0]):
            yield insert_keys(request.numbers, values, size), insert_keys(request.raw, texts, size)
