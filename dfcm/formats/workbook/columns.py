"""Type inference for the columns of a sheet, and their conversion to Arrow arrays."""

import contextlib
import datetime
import re
from collections.abc import Sequence
from functools import cached_property
from types import NoneType
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dfcm.formats.source import ColumnKind
from dfcm.formats.text import numbers
from dfcm.formats.text.cells import infer_kind
from dfcm.formats.text.commas import interpret_commas
from dfcm.formats.workbook.cells import Cell, UncachedFormula, format_cell
from dfcm.settings import ReadOptions

_NUMBER_TYPES = {int, float}
_VALUE_TYPES = str, int, float, datetime.date, datetime.time, datetime.timedelta
_TYPES_IN_SECONDS = {
    pa.timestamp("us"): pa.timestamp("s"),
    pa.time64("us"): pa.time32("s"),
    pa.duration("us"): pa.duration("s"),
}
_is_zero_padded = re.compile(r"0[0-9]+").fullmatch
_UNCACHED_PROBLEM = (
    "the formula has no cached value. Open and save the workbook in a spreadsheet program, "
    "or drop the column with --exclude."
)


class InvalidCell(NamedTuple):
    row: int
    text: str
    problem: str


class TypedColumn(NamedTuple):
    kind: ColumnKind
    array: pa.Array
    invalid_cell: InvalidCell | None = None  # the first that is not a number
    is_nominal: bool = False


def _narrow_to_integers(values: pa.Array) -> pa.Array:
    floats = values.drop_null().to_numpy()
    are_integers = (np.abs(floats) < 2.0**63).all() and (floats == np.rint(floats)).all()
    return values.cast(pa.int64(), safe=False) if are_integers else values


def _narrow_to_seconds(values: pa.Array) -> pa.Array:
    """Cast times to seconds if that is lossless, so that they are written without fractions."""
    with contextlib.suppress(pa.ArrowInvalid):
        return values.cast(_TYPES_IN_SECONDS.get(values.type, values.type))
    return values


def _convert_to_datetime(cell: datetime.date) -> datetime.datetime:
    if isinstance(cell, datetime.datetime):
        return cell
    return datetime.datetime.combine(cell, datetime.time())


def _convert_to_duration(cell: datetime.time | datetime.timedelta) -> datetime.timedelta:
    if isinstance(cell, datetime.timedelta):
        return cell
    return datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min


class _ColumnCells:
    """One column's cells. `missing` has the lower-case spellings of a missing value."""

    def __init__(self, cells: Sequence[Cell], missing: frozenset[str]) -> None:
        self.types = set(map(type, cells)) - {NoneType}
        self.first_uncached = cells.index(UncachedFormula) if type in self.types else None
        if not all(issubclass(cell_type, _VALUE_TYPES) for cell_type in self.types):
            # Errors such as #DIV/0! become text, as in a CSV export.
            cells = [c if isinstance(c, _VALUE_TYPES) else format_cell(c) or None for c in cells]
            self.types = set(map(type, cells)) - {NoneType}
        self.cells, self.missing = cells, missing
        strings = {c.strip() for c in cells if type(c) is str} if str in self.types else set()
        self.strings = {text for text in strings if text.lower() not in missing}
        self.has_missing_strings = len(self.strings) < len(strings)

    @cached_property
    def present_texts(self) -> list[str]:
        texts = (format_cell(cell).strip() for cell in self.cells)
        return [text for text in texts if text.lower() not in self.missing]

    @cached_property
    def has_plain_strings(self) -> bool:
        """Whether every string is a number without commas or grouping, which Arrow can parse."""
        with contextlib.suppress(pa.ArrowInvalid):
            pa.array(list(self.strings), pa.string()).cast(pa.float64())
            return True
        return False

    @cached_property
    def kind(self) -> ColumnKind:
        value_types = self.types - {str}
        if not self.strings and not value_types:
            return "empty" if self.first_uncached is None else "number"
        if not self.strings and not value_types & _NUMBER_TYPES:
            return "other"
        if self._has_identifiers():
            return "text"
        if value_types <= _NUMBER_TYPES and self.has_plain_strings:
            return "number"
        if not value_types and not any(map(numbers.is_number, self.strings)):
            return infer_kind(list(self.strings))
        return infer_kind(self.present_texts)

    def _has_identifiers(self) -> bool:
        """Whether the cells are digits with leading zeros, or too large for int64."""
        return any(
            _is_zero_padded(text) or (len(text) > 18 and (len(text) > 19 or int(text) >= 2**63))
            for text in filter(str.isdecimal, self.strings)
        ) and all(text.isdecimal() or not numbers.is_number(text) for text in self.present_texts)

    def build_text(self, decimal: str | None) -> pa.Array:
        if self.types <= {str}:
            return pa.array(self.cells, pa.string())
        texts = [None if cell is None else format_cell(cell, decimal) for cell in self.cells]
        return pa.array(texts, pa.string())

    def build_other(self) -> TypedColumn:
        """Build booleans, dates, times or durations; text if the column has several of these."""
        cells, types = [None if type(c) is str else c for c in self.cells], self.types - {str}
        if types == {datetime.date, datetime.datetime}:
            cells = [cell and _convert_to_datetime(cell) for cell in cells]
        elif types == {datetime.time, datetime.timedelta}:
            cells = [cell and _convert_to_duration(cell) for cell in cells]
        elif len(types) > 1:
            return TypedColumn("text", self.build_text(None))
        return TypedColumn("other", _narrow_to_seconds(pa.array(cells)))

    def _build_integers(self) -> pa.Array | None:
        """Return the cells as int64 if they are integers, without rounding through float64."""
        if all(map(numbers.is_integer_literal, self.strings)):
            texts = (format_cell(cell).strip() for cell in self.cells)
            cells = [None if text.lower() in self.missing else text for text in texts]
            with contextlib.suppress(pa.ArrowInvalid):
                return pa.array(cells, pa.string()).cast(pa.int64())
        return None

    def _to_floats(self, decimal: str | None, na_values: tuple[str, ...]) -> tuple[pa.Array, int]:
        """Return float64 values, and the index of the first invalid cell or -1."""
        import pyarrow.compute as pc

        if self.types <= {float}:
            return pa.array(self.cells, pa.float64()), -1
        if self.types == {str} and decimal != "," and not self.has_missing_strings:
            with contextlib.suppress(pa.ArrowInvalid):
                return pa.array(self.cells, pa.string()).cast(pa.float64()), -1
        is_stored = [type(cell) in _NUMBER_TYPES for cell in self.cells]
        pairs = list(zip(self.cells, is_stored, strict=True))
        stored = pa.array([float(cell) if flag else None for cell, flag in pairs], pa.float64())
        if not self.strings and self.types <= {str, *_NUMBER_TYPES}:
            return stored, -1
        texts = pa.array([None if flag else format_cell(cell) for cell, flag in pairs], pa.string())
        if self.has_plain_strings and decimal != "," and self.types <= {str, *_NUMBER_TYPES}:
            texts = pc.utf8_trim_whitespace(texts)
            is_missing = pc.is_in(pc.ascii_lower(texts), pa.array(list(self.missing)))
            return pc.coalesce(stored, pc.if_else(is_missing, None, texts).cast(pa.float64())), -1
        parsed, invalid_row = numbers.parse_numbers(texts, decimal, na_values)
        return pc.coalesce(stored, parsed), invalid_row

    def build_numbers(self, decimal: str | None, na_values: tuple[str, ...]) -> TypedColumn:
        values, invalid_row = self._to_floats(decimal, na_values)
        if self.first_uncached is not None:
            invalid = InvalidCell(self.first_uncached, "", _UNCACHED_PROBLEM)
        elif invalid_row >= 0:
            text = format_cell(self.cells[invalid_row]).strip()
            invalid = InvalidCell(invalid_row, text, numbers.describe_invalid_number(text, decimal))
        else:
            is_exact = not (np.abs(values.drop_null().to_numpy()) >= 2**53).any()
            integers = None if is_exact else self._build_integers()
            return TypedColumn("number", integers or _narrow_to_integers(values))
        # Stored as text, so that passthrough output preserves the invalid cells.
        return TypedColumn("number", self.build_text(decimal), invalid_cell=invalid)


def build_columns(
    location: str, columns: list[tuple], options: ReadOptions, default_decimal: str | None
) -> tuple[list[TypedColumn], str | None]:
    """Return the typed columns, and the decimal mark of the numbers that are stored as text."""
    missing = numbers.get_null_spellings(options.na_values)
    profiles = [_ColumnCells(cells, missing) for cells in columns]
    numeric = {index: column for index, column in enumerate(profiles) if column.kind == "number"}
    decimal, choice_columns = options.decimal or default_decimal, set[int]()
    if not all(column.has_plain_strings for column in numeric.values()):
        # Only strings determine the decimal mark. They are treated like quoted CSV fields.
        texts = {index: sorted(column.strings) for index, column in numeric.items()}
        decimal, choice_columns = interpret_commas(
            location, texts, options.decimal, default_decimal, is_comma_delimited=True
        )

    def build_column(index: int, cells: _ColumnCells) -> TypedColumn:
        if index in choice_columns:
            return TypedColumn("text", cells.build_text(None), is_nominal=True)
        if cells.kind == "number":
            return cells.build_numbers(decimal, options.na_values)
        if cells.kind == "other":
            return cells.build_other()
        array = cells.build_text(decimal) if cells.types else pa.nulls(len(cells.cells))
        return TypedColumn(cells.kind, array)

    return [build_column(index, cells) for index, cells in enumerate(profiles)], decimal
