"""Table files as an `Input`."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from dfcm.datasets.base import Input, LoadedInput, find_chunk
from dfcm.datasets.discovery import DiscoveredFiles
from dfcm.datasets.tables import roles
from dfcm.datasets.tables.categories import ValueCounts
from dfcm.datasets.tables.chunks import FileChunk
from dfcm.datasets.tables.filters import build_no_rows_error
from dfcm.datasets.tables.layout import TableLayout
from dfcm.datasets.tables.loading import load_table
from dfcm.datasets.tables.profiles import Profiles
from dfcm.datasets.tables.row_numbers import add_row_offsets
from dfcm.datasets.tables.table import Passthrough, Table
from dfcm.datasets.tables.terms import read_terms
from dfcm.diagnostics.summaries import Provenance
from dfcm.errors import InputError
from dfcm.execution import Batch, Dataset, Engine, InvalidValueError
from dfcm.formats.source import Column, Columns, SplitBoundaryError
from dfcm.formatting import build_default_names, normalize_name
from dfcm.prediction.fitted_model import FittedModel
from dfcm.prediction.schema import Schema
from dfcm.settings import Settings
from dfcm.settings.conditions import format_conditions
from dfcm.summary import Outlier

_T = TypeVar("_T")


def _count_values(batch: Batch) -> ValueCounts:
    return ValueCounts.from_table(batch.passthrough)


class _Datasets(NamedTuple):
    loaded: Dataset
    uncached: Dataset  # the same rows, read from the files in each pass


class _Scanner:
    """The passes over all rows of a table. Without `cache`, loading only counts the rows."""

    def __init__(self, table: Table, engine: Engine, n_clusters: int, cache: bool) -> None:
        self.engine, self.n_clusters, self.cache = engine, n_clusters, cache
        # Columnar formats can read a few columns cheaply, but text would be parsed again in full.
        self.profiles_while_loading = cache and not any(s.is_quick_to_read for s in table.sources)
        self._splits_text = True

    def _run(self, table: Table, layout: TableLayout, work: Callable[[Dataset], _T]) -> _T:
        """Run `work`, and again on whole files if a text file cannot be split into chunks."""
        with contextlib.suppress(SplitBoundaryError):
            return work(table.build_dataset(self.engine, layout, self._splits_text))
        self._splits_text = False
        return work(table.build_dataset(self.engine, layout, self._splits_text))

    def count_values(self, table: Table, names: Sequence[str]) -> ValueCounts:
        schema = pa.schema([(name, pa.string()) for name in names])
        layout = TableLayout((), np.dtype(np.float64), passthrough=schema, passthrough_labels=names)
        counts = self._run(table, layout, lambda x: x.reduce("categories", _count_values))
        return counts or ValueCounts()

    def compute_profiles(self, table: Table, names: Sequence[str]) -> Profiles:
        layout = TableLayout((), np.dtype(np.float64), profiled=names)
        return self._run(table, layout, lambda x: x.sum_statistics("columns"))

    def load(self, table: Table, layout: TableLayout) -> tuple[_Datasets, Profiles]:
        def load_chunks(files: Dataset) -> tuple[_Datasets, Profiles]:
            nbytes = sum(chunk.nbytes for chunk in files.chunks)
            loaded = files.cache(nbytes, self.n_clusters) if self.cache else files.count_rows()
            profiles = loaded.sum_statistics("columns") if layout.profiled else None
            unprofiled = replace(layout, profiled=())
            chunks = [replace(chunk, layout=unprofiled) for chunk in files.chunks]
            uncached = replace(files, chunks=chunks, counts=loaded.counts)
            return _Datasets(loaded.rebalance(), uncached), profiles or Profiles()

        return self._run(table, layout, load_chunks)


class TableInput(Input):
    """A table whose features are those of `fitted`, or else are chosen from its columns."""

    def __init__(
        self, found: DiscoveredFiles, settings: Settings, fitted: FittedModel | None = None
    ) -> None:
        self.model_schema = schema = fitted.schema if fitted else None
        if fitted:  # the model's missing-value sentinels also apply to new files
            na_values = dict.fromkeys((*fitted.settings.na_values, *settings.na_values))
            settings = settings.model_copy(update={"na_values": tuple(na_values)})
        self.table = table = Table(found, settings, schema.decimal if schema else None)
        self.files, self.settings = table.files, roles.resolve_names(settings, table.columns)
        self.is_weighted = bool(settings.weights)
        self.has_explicit_features = bool(settings.columns)
        self.required = roles.RequiredColumns()
        if fitted and schema:
            columns = roles.match_columns(table, schema.columns, fitted.settings, schema.is_sparse)
            self.required = roles.RequiredColumns(columns, schema.categories)

    def load(self, engine: Engine, n_clusters: int, cache: bool = False) -> "LoadedTable":
        self.check_workers(engine)
        settings, first = self.settings, self.table.sources[0]
        scanner = _Scanner(self.table, engine, n_clusters, cache)
        table, (layout, dropped, _), data = load_table(self.table, settings, self.required, scanner)
        if data is None:
            raise roles.build_no_features_error(table, dropped)
        if table.filter and not data.loaded.n_rows:
            raise build_no_rows_error(settings, table.name)
        features = self.model_schema.features if self.model_schema else self._list_features(layout)
        categories = self.required.categories or layout.categories
        schema = Schema(features, categories, bool(layout.nonzeros), decimal=first.decimal)
        metadata = {"input": first.file.name, "n_files": len(table.files), "decimal": first.decimal}
        metadata |= {"where": format_conditions(settings.where)} if table.filter else {}
        provenance = Provenance(dropped, table.warnings, metadata, [c.name for c in table.columns])
        dataset = _select_features(data.loaded, layout, schema, table.name)
        return LoadedTable(self, dataset, schema, provenance, table, layout, data.uncached)

    def _list_features(self, layout: TableLayout) -> list[str]:
        if self.settings.terms and not layout.nonzeros:
            raise InputError(f"--terms applies to sparse rows, but {self.table.name} is dense.")
        if self.settings.terms:
            return read_terms(self.settings, layout.width)
        is_unnamed = layout.nonzeros and not self.table.sources[0].has_names
        return build_default_names(layout.width) if is_unnamed else layout.feature_names


def _select_features(dataset: Dataset, layout: TableLayout, schema: Schema, name: str) -> Dataset:
    """Reduce `dataset`, which has the features of `layout`, to those of `schema`."""
    if dataset.is_sparse:  # sparse features are identified by column index
        width, model_width = dataset.n_features, len(schema.features)
        if width != model_width:
            raise InputError(f"{name} has {width:,} features, but the model has {model_width:,}.")
        return dataset
    # A lookup by normalized name would confuse the indicators of values such as AA and Aa.
    names, expected = layout.feature_names, map(normalize_name, schema.features)
    if schema.categories and list(map(normalize_name, names)) == list(expected):
        return dataset
    columns = Columns([Column(feature, "number", None) for feature in names])
    matches = (columns.require(feature, name).name for feature in schema.features)
    return dataset.select(np.array([columns.find_index(match) for match in matches]))


@dataclass(frozen=True)
class LoadedTable(LoadedInput):
    """A table whose columns have their roles and whose rows are counted."""

    source: TableInput
    table: Table  # `source.table`, revised by the profiles of all rows
    layout: TableLayout
    uncached: Dataset  # reads the files in each pass, and has all features of `layout`

    @property
    def feature_columns(self) -> tuple[str, ...]:
        """The table's columns that are read as features, including those that a fit drops."""
        return tuple(self.source.required.columns or (name for name, _ in self.layout.features))

    @functools.cached_property
    def _numbered_chunks(self) -> Sequence[FileChunk]:
        """The file chunks. With a filter, each also has its row numbers in the unfiltered table."""
        table, chunks = self.table, self.uncached.chunks
        return add_row_offsets(table, chunks, self.uncached.engine) if table.filter else chunks

    def _select(self, dataset: Dataset) -> Dataset:
        return _select_features(dataset, self.layout, self.schema, self.table.name)

    def to_input(self) -> Input:
        return _ScannedTableInput(replace(self, dataset=self._select(self.uncached)))

    def build_output_dataset(
        self, passthrough: Passthrough | None = None, labels: Sequence[str] = ()
    ) -> Dataset:
        if not (passthrough or self.table.filter):
            return self.dataset
        schema, readers = passthrough or (None, {})
        preview = self.table.read_preview(schema.names if schema else [])
        nbytes = sum(column.nbytes // len(column) for column in preview.values())
        layout = replace(self.layout, passthrough=schema, passthrough_bytes=nbytes)
        layout, chunks = replace(layout, passthrough_labels=labels), []
        for chunk in self._numbered_chunks:
            parts = tuple((readers.get(x.cache_key, x), span) for x, span in chunk.parts)
            chunks.append(replace(chunk, parts=parts, layout=layout))
        return self._select(replace(self.uncached, chunks=chunks))

    def locate_outliers(self, outliers: list[Outlier]) -> list[Outlier]:
        def locate(outlier: Outlier) -> Outlier:
            index, row = find_chunk(self.uncached, outlier.row)
            chunk = self._numbered_chunks[index]
            part, offset = chunk.locate(row)
            return outlier.model_copy(update={"row": chunk.row_offsets[part] + offset})

        return list(map(locate, outliers)) if self.table.filter else outliers

    def locate_error(self, error: InvalidValueError) -> InputError:
        index, row = find_chunk(self.uncached, error.row)
        position = self.uncached.chunks[index].describe_row(row)
        feature = error.feature
        column = self.layout.weights if feature is None else self.schema.features[feature]
        return InputError(f"{position}, column {column!r}: {error.problem}")


@dataclass(frozen=True)
class _ScannedTableInput(Input):
    """A table that was loaded before, so that loading it again needs no pass over the files."""

    loaded: LoadedTable

    def load(self, engine: Engine, n_clusters: int, cache: bool = False) -> LoadedTable:
        return replace(self.loaded, dataset=self.loaded.dataset.with_engine(engine))
