"""A set of files, opened as one table."""

import copy
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from dfcm.datasets.discovery import DiscoveredFiles
from dfcm.datasets.tables.chunks import FileChunk
from dfcm.datasets.tables.filters import Filter, build_no_rows_error, count_key_cells, select_files
from dfcm.datasets.tables.labels import LabelFormat, find_null_spellings
from dfcm.datasets.tables.layout import TableLayout
from dfcm.datasets.tables.planning import plan_dataset
from dfcm.datasets.tables.preview import PREVIEW_ROWS, ProfileCache, scan_columns
from dfcm.datasets.tables.profiles import ColumnProfile, Profiles
from dfcm.datasets.tables.schema import list_columns, merge_columns, select_distinct_schemas
from dfcm.execution import NO_CACHE, Dataset, Engine
from dfcm.formats import detect_format
from dfcm.formats.arrow_types import get_storage_type, is_text
from dfcm.formats.source import Column, Columns, Source
from dfcm.formats.text.cells import CellCounts
from dfcm.formats.text.reader import TextSource
from dfcm.io.files import File
from dfcm.settings import ReadOptions, Settings


class Passthrough(NamedTuple):
    """The columns that are copied to the output."""

    schema: pa.Schema
    readers: Mapping[str, Source]  # by `cache_key`; these replace the readers that loaded the rows


class Table:
    """The readers of the files that `settings.where` can match, and their merged columns.

    `columns` and `filter` are inferred from a preview. `with_profiles` returns a revised table.
    `default_decimal` is the decimal mark for text in which no number shows one.
    """

    def __init__(
        self, discovered: DiscoveredFiles, settings: Settings, default_decimal: str | None = None
    ) -> None:
        self._all_files, self._settings = discovered.files, settings
        self.files = select_files(discovered.files, settings)
        first, *others = self.files
        # Readers are sent to the workers, so they hold no other settings than these.
        options = ReadOptions(**settings.model_dump(include=set(ReadOptions.model_fields)))
        self.sources = [detect_format(first)(first, options, None, default_decimal)]
        self.read_options = options
        self.sources += first.location.map(self._open_source, others)
        self.warnings = [*discovered.warnings, *(w for x in self.sources for w in x.warnings)]
        self.name = first.name if not others else f"The input ({first.name}, …)"
        self.columns, self.profiles = merge_columns(self.sources), ProfileCache(self.sources)
        self.is_typed = not any(isinstance(source, TextSource) for source in self.sources)
        self.filter: Filter | None = None
        if settings.where:
            self._init_filter()

    def _open_source(self, file: File) -> Source:
        template = self.sources[0]
        return detect_format(file)(file, self.read_options, template, template.default_decimal)

    def open_unfiltered_sources(self) -> list[Source]:
        """Return a reader for every file up to the last selected one, whether selected or not."""
        opened = {id(source.file): source for source in self.sources}
        last = max(index for index, file in enumerate(self._all_files) if id(file) in opened)
        files, location = self._all_files[: last + 1], self.files[0].location
        return location.map(lambda file: opened.get(id(file)) or self._open_source(file), files)

    def get_column(self, name: str) -> Column:
        """Return a column, or raise InputError."""
        return self.columns.require(name, self.name)

    def require(self, names: Sequence[str], hint: str = "") -> None:
        """Raise InputError, with `hint` appended, unless every file has the columns `names`."""
        for source in select_distinct_schemas(self.sources):
            columns = Columns(list_columns(source))
            for name in names:
                columns.require(name, source.file.name, hint)

    def _count_text_cells(self, name: str) -> CellCounts:
        if (column := self.get_column(name)).kind == "partition":
            return count_key_cells(self._all_files, name, self.read_options.na_values)
        has_text = is_text(get_storage_type(column.type))
        return self.profiles.get([name])[name].cells if has_text else CellCounts()

    def get_label_format(self, name: str, labels: Collection[str] | None = None) -> LabelFormat:
        """Return how a column's cells are read as labels. `labels` default to its profile's."""
        column, null_spellings = self.get_column(name), tuple[str, ...]()
        if not self.is_typed and column.kind != "partition":
            if labels is None:
                cells = self._count_text_cells(column.name)
                labels = cells.words | cells.numbers
            conditions = itertools.chain.from_iterable(self._settings.where)
            named = [x for c in conditions if self.columns.get(c.name) == column for x in c.values]
            null_spellings = find_null_spellings(labels, named)
        missing_labels = (*null_spellings, *self.read_options.na_values)
        return LabelFormat(missing_labels, column.kind == "number", self.sources[0].decimal)

    def _init_filter(self) -> None:
        """Set `filter`, and `sources` to readers that skip the row groups that it excludes."""
        context = self.columns, self.name, self.get_label_format, self._count_text_cells
        self.filter = Filter.from_conditions(self._settings.where, *context, self.is_typed)
        self.require(self.filter.names)
        skipped = self.files[0].location.map(self.filter.find_skipped_groups, self.sources)
        pairs = zip(self.sources, skipped, strict=True)
        self.sources = [source.replace(skipped_groups=groups) for source, groups in pairs]
        self.profiles = replace(self.profiles, sources=self.sources)
        if not any(source.plan_spans(None, 1) for source in self.sources):
            raise build_no_rows_error(self._settings, self.name)

    def with_profiles(self, names: Sequence[str], profiles: Profiles) -> Self:
        """Return a copy whose column kinds and filter follow `profiles`, which cover all rows."""
        profiles = Profiles({name: profiles.get(name, ColumnProfile()) for name in names})

        def revise_kind(column: Column) -> Column:
            is_declared = column.is_nominal or (self.is_typed and column.kind != "number")
            if column.name in names and not is_declared and is_text(get_storage_type(column.type)):
                return replace(column, kind=profiles[column.name].cells.kind)
            return column

        table, complete = copy.copy(self), Profiles(self.profiles.complete | profiles)
        table.profiles = replace(self.profiles, complete=complete)
        table.columns = Columns(map(revise_kind, self.columns))
        if self.filter and set(names) & set(self.filter.names):
            table._init_filter()
        return table

    def read_preview(
        self, names: list[str], n_rows: int = PREVIEW_ROWS
    ) -> dict[str, pa.ChunkedArray]:
        """Read the first rows, unconverted. It stops at a file whose column types differ."""
        batches: list[pa.Table] = []
        for _, arrays in scan_columns(self.sources, names, n_rows, max_batches=1):
            if batches and [array.type for array in arrays] != batches[0].schema.types:
                break
            batches.append(pa.table(arrays, names=names))
            if sum(map(len, batches)) >= n_rows:
                break
        columns = pa.concat_tables(batches)[:n_rows].columns if batches else []
        return dict(zip(names, columns, strict=False))

    def read_head_features(self, layout: TableLayout, n_rows: int) -> np.ndarray:
        """Return the feature matrix of the first `n_rows` selected rows."""
        parts = [(source, span) for source in self.sources for span in source.plan_spans(None, 1)]
        blocks = [np.empty((0, layout.width))]
        for batch in FileChunk(tuple(parts), layout, NO_CACHE, self.filter).iter_batches(n_rows):
            blocks.append(batch.values[:n_rows])
            if (n_rows := n_rows - len(batch)) <= 0:
                break
        return np.vstack(blocks)

    def plan_passthrough(self, names: Sequence[str]) -> Passthrough:
        """Return the types and the readers with which the columns `names` are copied."""
        readers: dict[str, Source] = {}
        for cls in {type(source) for source in self.sources}:
            sources = [source for source in self.sources if type(source) is cls]
            readers |= {x.cache_key: x for x in cls.create_lossless_readers(sources, names)}
        sources = [readers.get(x.cache_key, x) for x in self.sources]
        columns = merge_columns(sources) if readers else self.columns
        types = (_widen_dictionary(columns.require(name, self.name).type) for name in names)
        return Passthrough(pa.schema(zip(names, types, strict=True)), readers)

    def build_dataset(self, engine: Engine, layout: TableLayout, split_text: bool) -> Dataset:
        """Return a lazy dataset. Without `split_text`, one task reads each text file."""
        return plan_dataset(self.sources, self.filter, engine, layout, split_text)


def _widen_dictionary(dtype: pa.DataType) -> pa.DataType:
    """The union of several files' dictionaries can overflow a narrow index type."""
    is_dictionary = pa.types.is_dictionary(dtype)
    return pa.dictionary(pa.int32(), dtype.value_type, dtype.ordered) if is_dictionary else dtype
