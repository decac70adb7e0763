"""`Source`, the interface of a table reader, and the records that it exchanges."""

import copy
import uuid
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, Self

import pyarrow as pa

from dfcm.errors import InputError, suggest_name
from dfcm.execution import NO_CACHE, CacheBudget
from dfcm.formatting import normalize_name
from dfcm.io.files import File
from dfcm.settings import ReadOptions

ColumnKind = Literal["number", "list", "vector", "empty", "text", "written", "other", "partition"]
"""A "written" column is text that encodes numbers: amounts such as $12, vectors or durations."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: ColumnKind  # "empty" if all inspected values are missing
    type: pa.DataType  # the type with which the column is passed through to the output
    is_index: bool = False  # a row index saved by pandas, Dask or R
    is_nominal: bool = False  # declared categorical, even if its values are digits
    has_fractions: bool = False  # the file's statistics or first rows contain non-integers
    vector: tuple[int, int] | None = None  # (dimension, mean nonzeros per row), if declared


@dataclass(frozen=True)
class Span:
    """The part of a file that one task reads: a range of bytes, row groups or rows."""

    start: int
    stop: int
    nbytes: int  # estimated decoded size
    n_rows: int | None  # None if unknown until the span is read


@dataclass(frozen=True)
class ReadRequest:
    """The columns to read from a span, and how to batch them."""

    numbers: Sequence[str]  # columns to read as numbers, or lists of numbers
    raw: Sequence[str]  # columns to read without conversion
    batch_size: int
    use_threads: bool = False
    budget: CacheBudget = NO_CACHE  # memory and spill directory for buffering wide rows
    max_batches: int | None = None  # the caller reads at most this many; limits read-ahead
    is_preview: bool = False  # only the first rows are needed, before the first full pass
    categorical: Sequence[str] = ()  # categorical columns, which may be returned dictionary-encoded


ColumnArrays = tuple[list[pa.Array], list[pa.Array]]
"""One batch: the arrays for `ReadRequest.numbers`, and those for `ReadRequest.raw`."""


class InvalidTextError(InputError):
    """A numeric column contains a cell that is not a number."""

    def __init__(self, message: str, column: str = "", cell: str = "") -> None:
        super().__init__(message)
        self.column, self.cell = column, cell


class SplitBoundaryError(Exception):
    """A span of a text file failed to parse, possibly because it starts inside a quoted field."""


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Strip `names`, and make empty or repeated ones unique with their 1-based position."""
    result: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = name.strip() or f"column_{position}"
        while name in result:
            name = f"{name}_{position}"
        result[name] = None
    return list(result)


class Columns(tuple[Column, ...]):
    """Columns with lookup by name: an exact match, or else one ignoring case and whitespace."""

    def __getstate__(self) -> None:
        """Exclude the cached `_indexes` from pickles."""

    @cached_property
    def _indexes(self) -> dict[str, int]:
        inexact = {normalize_name(column.name): i for i, column in reversed(list(enumerate(self)))}
        return inexact | {column.name: i for i, column in enumerate(self)}

    def find_index(self, name: str) -> int | None:
        exact = self._indexes.get(name)
        return self._indexes.get(normalize_name(name)) if exact is None else exact

    def get_indexes(self, names: Sequence[str]) -> list[int]:
        """Return the indexes of `names`, which the caller has checked to exist."""
        return [self.find_index(name) or 0 for name in names]

    def get(self, name: str) -> Column | None:
        return None if (index := self.find_index(name)) is None else self[index]

    def require(self, name: str, table_name: str, remedy: str = "") -> Column:
        if column := self.get(name):
            return column
        names = [column.name for column in self]
        listed = ", ".join(map(repr, names[:12])) + (", …" if len(names) > 12 else "")
        hint = suggest_name(name, names) or f" It has {listed}."
        raise InputError(f"{table_name} has no column {name!r}.{hint}{remedy}")


class Source:
    """The reader of one table file. Instances are pickled with each task, so they hold no rows.

    A subclass sets `format`, `suffixes` and `magic`, and implements `read_head`, `plan_spans`,
    `read` and `describe_row`. `GroupedSource` implements the last three for typed formats.

    Parameters
    ----------
    file : File
    options : ReadOptions
    template : Source or None
        The source of the table's first file, whose schema is reused if it matches.
    decimal : {".", ","} or None
        The decimal mark to assume if the file's numbers do not determine it.
    """

    format: ClassVar[str]  # name shown by `dfcm inspect`
    suffixes: ClassVar[tuple[str, ...]]  # lowercase extensions
    magic: ClassVar[bytes]  # leading bytes, which identify a file with an unknown extension
    is_quick_to_read = True  # if False, rows are spilled to disk instead of being parsed again
    is_secondary_format = False  # skipped in a directory with other formats, as a likely copy
    has_names = True  # if False, columns are named column_1, column_2, …
    output_format = "parquet"  # default format of the memberships file
    decimal: str | None = None  # detected decimal mark
    warnings: Sequence[str] = ()  # added to the fit summary

    columns: Columns
    skipped_groups: Set[int] = frozenset()  # row groups that a filter excludes by their statistics

    def __init__(
        self, file: File, options: ReadOptions, template: "Source | None", decimal: str | None
    ) -> None:
        self.file, self.read_options, self.default_decimal = file, options, decimal
        self.cache_key = uuid.uuid4().hex  # keeps per-process caches from serving a later job
        self.read_head(template)

    def read_head(self, template: "Source | None") -> None:
        """Set `columns`, reading as little as possible."""
        raise NotImplementedError

    def plan_spans(self, chunk_bytes: int | None, row_bytes: int) -> list[Span]:
        """Split the file into spans of about `chunk_bytes` decoded bytes, or one span for None."""
        raise NotImplementedError

    def read(self, span: Span, request: ReadRequest) -> Iterator[ColumnArrays]:
        """Yield the requested columns of `span` in batches."""
        raise NotImplementedError

    def describe_row(self, span: Span, row: int) -> str:
        """Return the file and line of the row with index `row` in `span`, for error messages."""
        raise NotImplementedError

    def describe(self) -> dict[str, object]:
        """Return the detected format settings, for `dfcm inspect`."""
        return {"format": self.format}

    def read_value_ranges(self, names: Sequence[str]) -> list[dict[str, pa.Array]]:
        """Return, per row group, [min, max] of each of the columns `names` that has statistics."""
        return []

    def list_skipped_spans(self) -> list[Span]:
        """Return the spans of `skipped_groups`, which `plan_spans` omits."""
        return []

    def is_read_in_bands(self, span: Span, names: Sequence[str], budget: CacheBudget) -> bool:
        """Whether the columns `names` exceed `budget` and are read in subsets, which is slower."""
        return False

    @classmethod
    def create_lossless_readers(cls, sources: Sequence[Self], names: Sequence[str]) -> list[Self]:
        """Return a copy of each source that needs other types to copy `names` without loss."""
        return []

    def replace(self, **changes: object) -> Self:
        """Return a copy with other values of some attributes."""
        vars(copied := copy.copy(self)).update(changes)
        return copied
