"""Cells as labels, for categories, classes and conditions: their spelling and missing values."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dfcm.formats.arrow_types import get_storage_type, is_number
from dfcm.formats.text import numbers
from dfcm.formatting import normalize_name

# How text files spell null. In typed formats, these strings are ordinary values.
_NULL_SPELLINGS = ("", "NA", "N/A", "NaN", "nan", "NULL", "null", "?")
_is_short_code = re.compile(r"(?!(YES|TRUE|FALSE|LOW|HIGH|MALE)$)[A-Z][A-Z0-9]{1,4}").fullmatch
# Letter case distinguishes other short values, such as the genotypes AA and Aa.
_SHORT_WORDS = ("yes", "no", "y", "n", "m", "f", "on", "off", "low", "new", "red")
_MIN_WORD_LENGTH = 4
_MAX_EXPONENT = 30  # a label such as 1e999999 is not expanded to its digits
# Case also distinguishes generated ids such as aB3xQ, which have a digit and no word-like run.
_is_generated_id = re.compile(r"(?=.*\d)(?=.*[a-z]\d*[A-Z])(?!.*[a-z]{4})[\w+/=-]+").fullmatch


def _drop_ambiguous_labels(labels: Collection[str]) -> set[str]:
    return {*labels} - {*_NULL_SPELLINGS, "NO"}  # Norway, or the opposite of YES


def can_be_short_codes(labels: Collection[str]) -> bool:
    """Whether none of `labels` rules out a column of codes such as EU and APAC."""
    return all(map(_is_short_code, _drop_ambiguous_labels(labels)))


def find_null_spellings(labels: Collection[str], named: Iterable[str | None]) -> tuple[str, ...]:
    """Return the cells that mean null in a column of a text file that has these `labels`.

    NA is a value among short codes. So are `named`, the values in conditions on the column.
    """
    are_codes = bool(_drop_ambiguous_labels(labels)) and can_be_short_codes(labels)
    values = {*filter(None, named), *["NA"] * are_codes}
    return tuple(spelling for spelling in _NULL_SPELLINGS if spelling not in values)


def normalize_label(label: str) -> str:
    """Return a key that is the same for every spelling of one label."""
    key = normalize_name(label)
    is_case_sensitive = len(key) < _MIN_WORD_LENGTH and key not in _SHORT_WORDS
    if is_case_sensitive or _is_generated_id(label):
        return unicodedata.normalize("NFC", label)
    return key


def parse_exact_number(cell: str, decimal: str | None) -> Decimal | None:
    """Return the number that a cell spells, without rounding, or None."""
    if not numbers.is_number(cell):
        return None
    mark = numbers.infer_decimal_mark([cell]) or decimal or "."
    digits = re.sub(rf"[^-+\w{mark}]", "", cell.replace("\u2212", "-"))
    return Decimal(digits.replace(",", "."))


def normalize_number(label: str, decimal: str | None) -> str:
    """Return the shortest spelling of a numeric label: 2.5 for 2.50. Other labels are unchanged."""
    number = None if label.isdecimal() else parse_exact_number(label, decimal)
    if number is None or not number.is_finite() or abs(number.adjusted()) > _MAX_EXPONENT:
        return label
    text = f"{number:f}"
    return (text.rstrip("0").rstrip(".") if "." in text else text) if number else "0"


class LabelFormat(NamedTuple):
    """How the cells of one column are read as labels."""

    missing_labels: tuple[str, ...] = ()
    is_numeric: bool = False
    decimal: str | None = None

    def convert(self, cell: str) -> str | None:
        """Return the label of a trimmed cell, or None if it is missing."""
        label = normalize_number(cell, self.decimal) if self.is_numeric else cell
        is_missing = not cell or cell in self.missing_labels or label in self.missing_labels
        return None if is_missing else label

    def encode(self, array: pa.Array) -> tuple[list[str | None], np.ndarray]:
        """Return the labels of a column's distinct cells and None, and each row's index in them."""
        if isinstance(array, pa.ChunkedArray):
            # The dictionaries of several chunks may together overflow their index type.
            if array.num_chunks > 1:
                array = array.cast(get_storage_type(array.type))
            array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        array = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
        cells = array.dictionary.cast(pa.string()).fill_null("").to_pylist()
        nan = "nan" if is_number(array.dictionary.type) else None
        labels = [None if cell == nan else self.convert(cell.strip()) for cell in cells]
        return [*labels, None], array.indices.cast(pa.int32()).fill_null(len(cells)).to_numpy()

    def convert_array(self, array: pa.Array) -> pa.StringArray:
        labels, indices = self.encode(array)
        return pa.array(labels, pa.string()).take(indices)
