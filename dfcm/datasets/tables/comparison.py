"""One `--where` condition, with its values parsed as the type of its column."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from dfcm.datasets.tables import encoders, labels, times
from dfcm.datasets.tables.encoders import AmountEncoder, DurationEncoder
from dfcm.datasets.tables.layout import parse_numeric_sentinels
from dfcm.errors import InputError
from dfcm.execution import mask_sentinels
from dfcm.formats.arrow_types import get_storage_type, is_number, is_text
from dfcm.formats.source import Column
from dfcm.formats.text import numbers
from dfcm.formats.text.cells import CellCounts
from dfcm.formatting import normalize_name
from dfcm.settings.conditions import NULL_TESTS, Condition, ExactCondition

Kind = Literal["numbers", "true or false", "dates or times", "durations", "text"]
_Matches = tuple[np.ndarray, np.ndarray]  # which cells match, and which are not missing
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NEGATIONS = ("!=", "not in")
_BOOLEANS = {"true": 1, "false": 0, "1": 1, "0": 0, "yes": 1, "no": 0}
_EXAMPLES = {"dates or times": "2024-01-31", "numbers": "-1234.5", "durations": "1 days 02:30:00"}
_FLOAT_DIGITS = 17  # significant digits that identify a float64


def _infer_kind(column: Column, condition: Condition, cells: CellCounts, is_typed: bool) -> Kind:
    """Infer how to compare a column. Text is compared as what all of its `cells` spell."""
    dtype, is_ordered = get_storage_type(column.type), condition.operator in _ORDERINGS
    if is_number(dtype):
        return "numbers"
    if pa.types.is_boolean(dtype):
        return "true or false"
    if pa.types.is_date(dtype) or pa.types.is_timestamp(dtype):
        return "dates or times"
    if pa.types.is_duration(dtype) or pa.types.is_time(dtype):  # the time since midnight
        return "durations"
    if not (is_text(dtype) or pa.types.is_null(dtype)):
        raise InputError(f"--where cannot compare {column.name!r}, which holds {dtype}.")
    is_string = is_typed and column.kind == "text"
    if is_string and isinstance(condition, ExactCondition):
        return "text"
    cells = cells if cells.total else CellCounts.from_cells(filter(None, condition.values))
    # Among strings, 1.10 and 1.1 are two values. They are numbers only to be ordered.
    if cells.number_count == cells.total and (is_ordered or not is_string):
        return "numbers"
    if isinstance(encoder := encoders.infer_encoder(cells), AmountEncoder | DurationEncoder):
        return "numbers" if isinstance(encoder, AmountEncoder) else "durations"
    if column.kind == "number" and is_ordered:  # its invalid cells are errors
        return "numbers"
    is_boolean = {*map(str.lower, cells.words)} <= {"true", "false"}
    if is_boolean and cells.count("word") == cells.total:
        return "true or false"
    return "dates or times" if cells.count("date") == cells.total else "text"


def _parse_text_exactly(cell: str, decimal: str | None) -> Decimal | float:
    """Return the value of a number in text. One that spells a float stands for that float."""
    number = labels.parse_exact_number(cell.strip(), decimal) or Decimal(0)
    is_float = "e" in cell.lower() or (
        number != number.to_integral_value() and len(number.as_tuple().digits) <= _FLOAT_DIGITS
    )
    return float(number) if is_float else number


@dataclass(frozen=True)
class Comparison:
    """A missing value meets no condition, as in SQL. `is_exact` selects Dask's rules instead."""

    name: str
    operator: str
    kind: Kind
    values: tuple[Any, ...]  # keys of text, else Decimals; times and durations in seconds
    label_format: labels.LabelFormat
    is_exact: bool
    selects_missing: bool
    amount: AmountEncoder | None = None
    has_zone: bool = False

    @classmethod
    def from_condition(
        cls,
        condition: Condition,
        column: Column,
        cells: CellCounts,
        label_format: labels.LabelFormat,
        is_typed: bool,
    ) -> Self:
        """`cells` are the counts of the column's text cells. `is_typed` is false for text files."""
        kind = _infer_kind(column, condition, cells, is_typed)
        is_exact = isinstance(condition, ExactCondition)
        texts = [x if is_exact else x.strip() for x in condition.values if x is not None]
        is_null_listed = None in condition.values and condition.operator != "is not"
        encoder = encoders.infer_encoder(cells)
        comparison = cls(
            column.name,
            condition.operator,
            kind,
            (),
            label_format._replace(is_numeric=False),
            is_exact,
            selects_missing=is_null_listed or (is_exact and condition.operator in _NEGATIONS),
            amount=encoder if kind == "numbers" and isinstance(encoder, AmountEncoder) else None,
            has_zone=kind == "dates or times" and any(map(times.has_time_zone, texts)),
        )
        try:
            zone = getattr(get_storage_type(column.type), "tz", None)
            values = tuple(comparison._parse_value(text, zone) for text in texts)
            return replace(comparison, values=values)
        except (ValueError, KeyError, ArithmeticError):
            example = _EXAMPLES.get(kind) or repr(min(cells.words, default="")[:40])
            hint = "" if kind == "true or false" else f", such as {example}"
            hint += ", and has no order of numbers or dates" * (kind == "text")
            raise InputError(
                f'--where "{condition}" has a value of the wrong type: {column.name!r} holds '
                f"{kind}{hint}."
            ) from None

    def _normalize(self, text: str) -> str:
        """Return the key by which text is compared, for cells and for values alike."""
        if self.is_exact:
            return text
        return normalize_name(text) if self.operator in _ORDERINGS else labels.normalize_label(text)

    def _parse_value(self, text: str, zone: str | None) -> Any:
        if self.kind == "text":
            if self.operator in _ORDERINGS and not self.is_exact and re.match(r"[-+.]?\d", text):
                raise ValueError("as text, 10 would precede 9")
            return self._normalize(text)
        if self.kind == "numbers":
            if (number := Decimal(text)).is_nan():
                raise ValueError("NaN has no order")
            return number
        if self.kind == "true or false":
            return Decimal(_BOOLEANS[text.lower()])
        is_duration = self.kind == "durations"
        value = times.parse_duration(text) if is_duration else times.parse_times([text], zone)
        ticks, digits = times.get_ticks(value)
        return Decimal(ticks[0].as_py()).scaleb(-digits)

    def _compare_cell(self, cell: Any, values: list[Any]) -> bool:
        """Compare one cell. Negations are applied by the caller."""
        ordering = _ORDERINGS.get(self.operator)
        return bool(ordering(cell, values[0]) if ordering else cell in values)

    def _compare_text(self, cells: pa.Array) -> _Matches:
        texts = cells.cast(pa.string()).to_pylist()
        if self.is_exact:
            texts = [None if text in self.label_format.missing_labels else text for text in texts]
        else:
            texts = [self.label_format.convert((text or "").strip()) for text in texts]
        values: Any = self.values
        if is_number(cells.type):  # in a file that has only the column's numeric values
            values = [labels.normalize_number(value, None) for value in values]
        values = values if self.operator in _ORDERINGS else frozenset(values)
        matches = [
            text is not None and self._compare_cell(self._normalize(text), values) for text in texts
        ]
        return np.array(matches, bool), np.array([text is not None for text in texts], bool)

    def _parse_cells(self, cells: pa.Array, decimal: str | None) -> pa.Array:
        """Convert text to `self.kind`. An invalid cell raises ValueError or InvalidCellError."""
        na_values = self.label_format.missing_labels
        if encoder := self.amount or (DurationEncoder() if self.kind == "durations" else None):
            return pa.array(encoder.encode(cells, na_values), from_pandas=True)
        if self.kind == "numbers":
            return encoders.parse_numbers(cells, decimal, na_values)
        null_spellings = numbers.get_null_spellings(na_values)
        texts = [text.strip() for text in cells.fill_null("").to_pylist()]
        present = [None if text.lower() in null_spellings else text for text in texts]
        if self.kind == "true or false":
            for text in (text for text in present if text and text.lower() not in _BOOLEANS):
                raise ValueError(f"{text[:40]!r} is neither true nor false.")
            return pa.array([text and _BOOLEANS[text.lower()] for text in present], pa.int8())
        # A value without a time zone is compared with the local time of each cell.
        present = present if self.has_zone else list(map(times.remove_time_zone, present))
        return times.parse_times(present)

    def _convert(
        self, cells: pa.Array, decimal: str | None
    ) -> tuple[pa.Array, np.ndarray, list[Any]]:
        """Return the cells as Arrow numbers and as floats, and the values in the same unit."""
        values = list(self.values)
        if is_text(cells.type) or pa.types.is_null(cells.type):
            cells = self._parse_cells(cells.cast(pa.string()), decimal)
        if pa.types.is_temporal(cells.type):
            cells, digits = times.get_ticks(cells)
            values = [value.scaleb(digits) for value in values]
        elif pa.types.is_boolean(cells.type):
            cells = cells.cast(pa.int8())
        is_decimal = pa.types.is_decimal(cells.type)  # a direct cast would round incorrectly
        floats = cells.cast(pa.string()).cast(pa.float64()) if is_decimal else cells
        floats = floats.to_numpy(zero_copy_only=False)
        if self.kind == "numbers":
            sentinels = parse_numeric_sentinels(self.label_format.missing_labels)
            floats = mask_sentinels(floats, sentinels)
        is_narrow = pa.types.is_floating(cells.type) and not self.is_exact
        return cells, floats if is_narrow else floats.astype(np.float64), values

    def _compare_numbers(self, cells: pa.Array, decimal: str | None) -> _Matches:
        """Compare as floats, and repeat exactly wherever rounding makes a cell equal a value."""
        converted, floats, values = self._convert(cells, decimal)
        with np.errstate(over="ignore"):  # compare in the cells' precision: 0.1 differs in float32
            rounded = np.array(values, np.float64).astype(floats.dtype)
        is_tied, ordering = np.isin(floats, rounded), _ORDERINGS.get(self.operator)
        matches = ordering(floats, rounded[0]) if ordering else is_tied.copy()
        parse: Callable[[Any], Any] = Decimal
        if is_text(cells.type) and self.kind == "numbers" and not self.amount:
            converted, parse = cells, lambda cell: _parse_text_exactly(cell, decimal)
        if is_tied.any() and not pa.types.is_floating(converted.type):
            tied = converted.filter(is_tied).dictionary_encode()
            exact = [
                self._compare_cell(cell, rounded.tolist() if isinstance(cell, float) else values)
                for cell in map(parse, tied.dictionary.to_pylist())
            ]
            matches[is_tied] = np.array(exact)[tied.indices.to_numpy()]
        return matches, ~np.isnan(floats)

    def _evaluate_distinct(self, cells: pa.Array, decimal: str | None) -> np.ndarray:
        if self.kind == "text":
            matches, is_present = self._compare_text(cells)
        else:
            matches, is_present = self._compare_numbers(cells, decimal)
        is_negated = self.operator in (*_NEGATIONS, "is not")
        return np.where(is_present, matches != is_negated, self.selects_missing)

    def evaluate(self, cells: pa.Array, decimal: str | None = ".") -> np.ndarray:
        """Return whether each cell meets the condition. See `_parse_cells` for the errors."""
        cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        if is_text(cells.type):  # each distinct text is parsed once
            cells = cells.cast(pa.string()).dictionary_encode()
        if not pa.types.is_dictionary(cells.type):
            return self._evaluate_distinct(cells, decimal)
        results = self._evaluate_distinct(cells.dictionary, decimal)
        indices = cells.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return np.append(results, self.selects_missing)[indices]

    def can_match(self, extremes: pa.Array) -> bool:
        """Whether a row group with this minimum and maximum may have a matching row."""
        is_constant = extremes[0] == extremes[1]
        if self.selects_missing or self.operator in NULL_TESTS:
            return True
        if is_text(extremes.type) or self.kind == "text":
            # Other spellings of a text sort elsewhere by their bytes.
            return not is_constant or bool(self.evaluate(extremes).any())
        _, (low, high), values = self._convert(extremes, ".")
        if is_constant or (self.operator in _ORDERINGS and low <= high):
            return bool(self.evaluate(extremes).any())
        with np.errstate(over="ignore"):
            rounded = np.array(values, np.float64).astype(low.dtype)
        is_outside = (rounded < low) | (rounded > high)  # false if a bound is a masked sentinel
        return self.operator not in ("==", "in") or not is_outside.all()
