"""The columns of a table, merged from the schemas of its files."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from dfcm.formats.source import Column, Columns, Source
from dfcm.formatting import normalize_name

# If files disagree about a column's kind, the earliest in this order takes precedence.
_KIND_ORDER = "number", "list", "vector", "text", "written", "other", "partition", "empty"


def select_distinct_schemas(sources: Sequence[Source]) -> list[Source]:
    """Return the first source of each group that shares one `columns` object."""
    firsts: dict[int, Source] = {}
    return [source for source in sources if firsts.setdefault(id(source.columns), source) is source]


def list_columns(source: Source) -> list[Column]:
    """List a file's columns, followed by the Hive partition keys in its path."""
    keys = [key for key, _ in source.file.partition if not source.columns.get(key)]
    return [*source.columns, *(Column(key, "partition", pa.string()) for key in keys)]


def _merge_column(first: Column, second: Column) -> Column:
    is_nominal, is_index = first.is_nominal or second.is_nominal, first.is_index or second.is_index
    kind = "text" if is_nominal else min(first.kind, second.kind, key=_KIND_ORDER.index)
    try:
        schemas = [pa.schema([("column", column.type)]) for column in (first, second)]
        dtype = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        dtype = pa.string()
    return replace(first, kind=kind, type=dtype, is_index=is_index, is_nominal=is_nominal)


def merge_columns(sources: Sequence[Source]) -> Columns:
    """Return the union of the files' columns. Names match after `normalize_name`."""
    columns, spellings = dict[str, Column](), dict[str, str]()
    for source in select_distinct_schemas(sources):
        source_names = {column.name for column in source.columns}
        for column in list_columns(source):
            name = spellings.setdefault(normalize_name(column.name), column.name)
            name = column.name if name in source_names or column.name in columns else name
            columns[name] = _merge_column(columns[name], column) if name in columns else column
    return Columns(
        replace(column, kind="number") if pa.types.is_duration(column.type) else column
        for column in columns.values()
    )
