"""Encoders that convert text columns to features: categories, amounts, vectors and durations."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dfcm.datasets.tables.labels import LabelFormat, normalize_label, normalize_number
from dfcm.errors import InvalidCellError
from dfcm.formats.text import numbers
from dfcm.formats.text.cells import ZERO, CellCounts, CellType, is_duration

# A column with a larger fraction of cells in other formats is text. Otherwise each is an error.
_MAX_INVALID_FRACTION = 0.01


class CategoryEncoder(NamedTuple):
    """One-hot encodes `values`. Any other value is encoded as missing."""

    values: tuple[str, ...]
    decimal: str | None = None  # the decimal mark of numeric labels

    def encode(self, array: pa.Array, na_values: tuple[str, ...]) -> np.ndarray:
        by_key = {normalize_label(value): index for index, value in enumerate(self.values)}
        by_number = {normalize_number(value, None): k for k, value in enumerate(self.values)}
        unknown = len(self.values)

        def find_index(label: str | None) -> int:
            if label is None:
                return unknown
            numeric_index = by_number.get(normalize_number(label, self.decimal), unknown)
            return by_key.get(normalize_label(label), numeric_index)

        labels, codes = LabelFormat(na_values).encode(array)
        indices = np.array(list(map(find_index, labels)), np.int16).take(codes)
        indicators = indices == np.arange(unknown, dtype=np.int16)[:, None]
        if indices.max(initial=0) == unknown:
            indicators = np.where(indices == unknown, np.nan, indicators)
        return indicators.T


def parse_numbers(cells: pa.Array, decimal: str | None, na_values: tuple[str, ...]) -> pa.Array:
    """Parse text as numbers. Raise InvalidCellError at the first invalid cell."""
    values, row = numbers.parse_numbers(cells, decimal, na_values)
    if row >= 0:
        raise InvalidCellError(row, numbers.describe_invalid_number(cells[row].as_py(), decimal))
    return values


def _clean_text(array: pa.Array, na_values: tuple[str, ...]) -> pa.Array:
    """Trim whitespace, and replace the spellings of missing values with null."""
    import pyarrow.compute as pc

    cells = pc.utf8_trim_whitespace(array.cast(pa.string()))
    null_spellings = pa.array(sorted(numbers.get_null_spellings(na_values)))
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), null_spellings), None, cells)


def _reject_cells(is_invalid: pa.Array, cells: pa.Array, problem: str) -> None:
    if (row := is_invalid.index(True).as_py()) >= 0:
        raise InvalidCellError(row, f"{cells[row].as_py()[:60]!r} {problem}")


class AmountEncoder(NamedTuple):
    """Parses numbers that share a currency or percent sign. Parentheses mean negative."""

    sign: str
    decimal: str | None

    def encode(self, array: pa.Array, na_values: tuple[str, ...]) -> np.ndarray:
        import pyarrow.compute as pc

        cells = _clean_text(array, na_values)
        pattern = rf"[\s\x{{a0}}]*[{self.sign}][\s\x{{a0}}]*"
        unsigned = pc.replace_substring_regex(cells, pattern, "")
        lacks_sign = pc.and_(pc.equal(unsigned, cells), pc.not_equal(cells, "0"))
        problem = f"lacks the {self.sign} that the column's other cells have."
        _reject_cells(lacks_sign, cells, problem)
        unsigned = pc.replace_substring_regex(unsigned, r"^\((.*)\)$", r"-\1")
        unsigned = pc.replace_substring_regex(unsigned, r"^-\?*$", "0")  # accounting format
        return parse_numbers(unsigned, self.decimal, ()).to_numpy(zero_copy_only=False)


class VectorEncoder(NamedTuple):
    """Parses bracketed lists, separated by commas (JSON) or by whitespace (NumPy)."""

    length: int

    def encode(self, array: pa.Array, na_values: tuple[str, ...]) -> np.ndarray:
        import pyarrow.compute as pc

        cells = _clean_text(array, na_values)
        contents = pc.utf8_trim(pc.replace_substring(cells, ",", " "), "[] \t\r\n")
        lists = pc.ascii_split_whitespace(contents)
        problem = f"is not a list of {self.length} numbers, as the column's other cells are."
        _reject_cells(pc.not_equal(pc.list_value_length(lists), self.length), cells, problem)
        rows = np.flatnonzero(cells.is_valid().to_numpy(zero_copy_only=False))
        try:
            items = pc.list_flatten(lists).cast(pa.float64())
        except pa.ArrowInvalid:
            items, invalid_index = numbers.parse_numbers(pc.list_flatten(lists), ".", ())
            if invalid_index >= 0:
                row = int(rows[invalid_index // self.length])
                raise InvalidCellError(row, f"this cell {problem}") from None
        matrix = np.full((len(cells), self.length), np.nan)
        matrix[rows] = items.to_numpy(zero_copy_only=False).reshape(-1, self.length)
        return matrix


@dataclass(frozen=True)
class DurationEncoder:
    """Converts text such as `1 days 02:30:00` to seconds."""

    def encode(self, array: pa.Array, na_values: tuple[str, ...]) -> np.ndarray:
        import pandas as pd

        cells = _clean_text(array, na_values)
        texts = cells.to_pylist()
        is_invalid = [text not in (None, "0") and not is_duration(text) for text in texts]
        problem = "is not a duration, as the column's other cells are."
        _reject_cells(pa.array(is_invalid), cells, problem)
        return pd.to_timedelta(texts).total_seconds().to_numpy()


Encoder = CategoryEncoder | AmountEncoder | VectorEncoder | DurationEncoder


def infer_encoder(
    cells: CellCounts, decimal: str | None = None, default_decimal: str | None = None
) -> Encoder | None:
    """Return the encoder that fits nearly all `cells`. `decimal` overrides their decimal mark."""
    formats, decimal_votes = Counter[CellType](), Counter[str]()
    for cell_type, count in cells.types.items():
        if cell_type.sign or cell_type.kind in ("vector", "duration"):
            formats[cell_type._replace(decimal=None)] += count
        if cell_type.decimal:
            decimal_votes[cell_type.decimal] += count
    if not formats:
        return None
    dominant, count = formats.most_common(1)[0]
    if cells.total - count - cells.types[ZERO] > _MAX_INVALID_FRACTION * cells.total:
        return None
    if dominant.kind != "amount":
        return VectorEncoder(dominant.length) if dominant.kind == "vector" else DurationEncoder()
    observed = max(sorted(decimal_votes), key=decimal_votes.__getitem__, default=None)
    # Prices in dollars and pounds have a decimal point.
    default_decimal = "." if dominant.sign in "$£" else default_decimal
    return AmountEncoder(dominant.sign, decimal or observed or default_decimal)


def get_encoded_length(encoder: Encoder | None) -> int | None:
    """Return the number of features that `encoder` produces, or None for a scalar."""
    if isinstance(encoder, CategoryEncoder):
        return len(encoder.values)
    return encoder.length if isinstance(encoder, VectorEncoder) else None
