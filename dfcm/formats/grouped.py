"""The base class of formats with typed columns and independently readable row groups."""

from collections.abc import Iterator

import pyarrow as pa

from dfcm.formats import arrow_types, source
from dfcm.formats.source import Column, ColumnArrays, Columns, ReadRequest, Source, Span
from dfcm.formats.vectors import is_vector

ArrayBatches = Iterator[list[pa.Array]]
"""Batches of rows, each with one array per requested column."""


def _infer_column_kind(dtype: pa.DataType) -> source.ColumnKind:
    dtype = arrow_types.get_storage_type(dtype)
    if arrow_types.is_number(dtype):
        return "number"
    if arrow_types.is_list(dtype) and arrow_types.is_number(dtype.value_type):
        return "list"
    if is_vector(dtype):
        return "vector"
    return "empty" if pa.types.is_null(dtype) else "text" if arrow_types.is_text(dtype) else "other"


class GroupedSource(Source):
    """A subclass implements `read_head`, which must call `_set_schema`, and `_iter_batches`."""

    index_names: set[str]
    schema: pa.Schema

    def _set_schema(
        self, schema: pa.Schema, group_row_counts: list[int], template: Source | None = None
    ) -> None:
        """Set `columns`. They are shared with `template` if it has the same schema."""
        self.group_row_counts = group_row_counts
        self.index_names = index_names = arrow_types.find_saved_indexes(schema)
        key = schema, index_names
        if isinstance(template, GroupedSource) and (template.schema, template.index_names) == key:
            self.schema, self.columns = template.schema, template.columns
            return
        self.schema = schema.remove_metadata()
        self.columns = Columns(
            Column(name, _infer_column_kind(f.type), f.type, f.name in index_names or not f.name)
            for name, f in zip(source.deduplicate_names(schema.names), schema, strict=True)
        )

    def plan_spans(self, chunk_bytes: int | None, row_bytes: int) -> list[Span]:
        spans, start, row_count = [], 0, 0
        for stop, count in enumerate(self.group_row_counts, 1):
            if stop - 1 in self.skipped_groups:
                start = stop
                continue
            row_count += count
            is_last = stop == len(self.group_row_counts) or stop in self.skipped_groups
            if is_last or (chunk_bytes and row_count * row_bytes >= chunk_bytes):
                spans.append(Span(start, stop, row_count * row_bytes, row_count))
                start, row_count = stop, 0
        return spans

    def list_skipped_spans(self) -> list[Span]:
        return [Span(k, k + 1, 0, self.group_row_counts[k]) for k in self.skipped_groups]

    def describe_row(self, span: Span, row: int) -> str:
        return f"{self.file.name}, row {sum(self.group_row_counts[: span.start]) + row + 1}"

    def describe(self) -> dict[str, object]:
        return {"format": self.format, "rows": sum(self.group_row_counts)}

    def _iter_batches(self, span: Span, indexes: list[int], request: ReadRequest) -> ArrayBatches:
        """Yield the columns with the ascending `indexes`, for the row groups in `span`."""
        raise NotImplementedError

    def read(self, span: Span, request: ReadRequest) -> Iterator[ColumnArrays]:
        numeric, raw = map(self.columns.get_indexes, (request.numbers, request.raw))
        indexes = sorted({*numeric, *raw})
        for arrays in self._iter_batches(span, indexes, request):
            by_index = dict(zip(indexes, arrays, strict=True))
            yield [by_index[i] for i in numeric], [by_index[i] for i in raw]
