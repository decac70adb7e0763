"""Recognition and parsing of numbers and missing values in text, with either decimal mark."""

import functools
import re
from collections import Counter
from collections.abc import Iterable

import pyarrow as pa

# Spellings of a missing value. Matching is case-insensitive.
MISSING = ("", "na", "n/a", "nan", "null", "none", "?", "#n/a", "<na>", r"\n", "-", "--", ".", ":")
_MINUS = "\u2212"
_GROUP_SEPARATORS = "' \u00a0\u202f"


def _build_number_pattern(decimal: str) -> str:
    mark, other = (r"\.", ",") if decimal == "." else (",", r"\.")
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{other}{_GROUP_SEPARATORS}][0-9]{{3}})+"
    digits = rf"(?:(?:[0-9]+|{grouped})(?:{mark}[0-9]*)?|{mark}[0-9]+)"
    return rf"[-+{_MINUS}]?(?:{digits}(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))"


def _build_thousands_pattern(marks: str) -> str:
    """Match numbers such as 1,234, where the mark may be a decimal or a thousands separator."""
    return rf"^[-+{_MINUS}]?[1-9][0-9]{{0,2}}[{marks}][0-9]{{3}}$"


_PATTERNS = {decimal: _build_number_pattern(decimal) for decimal in ".,"}
_match_with_point, _match_with_comma = (re.compile(_PATTERNS[mark]).fullmatch for mark in ".,")
ANY_NUMBER = f"(?:{_PATTERNS['.']}|{_PATTERNS[',']})"
SIGNS = "%$€£¥₹₩₽₺"
# Accounting formats write zero as a dash beside the currency sign.
ACCOUNTING_ZERO = rf"[{SIGNS}]\s*-\?*|-\?*\s*[{SIGNS}]"
is_formatted_number = re.compile(
    rf"[-+(<>]?[{SIGNS}]?\s*\(?{ANY_NUMBER}\)?\s*[-{SIGNS}]?\)?|{ACCOUNTING_ZERO}"
).fullmatch
is_vector_literal = re.compile(r"\[(?=.*\d)(?:[-+\d.eE,\s]|nan|NaN|null)+\]", re.DOTALL).fullmatch

is_number = re.compile(ANY_NUMBER).fullmatch
is_integer_literal = re.compile(r"[-+]?[0-9]+").fullmatch
is_ambiguous_thousands = re.compile(_build_thousands_pattern(".,")).fullmatch


@functools.lru_cache(maxsize=16)
def get_null_spellings(na_values: tuple[str, ...]) -> frozenset[str]:
    return frozenset((*MISSING, *(value.lower() for value in na_values)))


def has_number(cell: str) -> bool:
    """Whether `cell` is a number, an amount such as $12, or a vector such as [1, 2]."""
    is_amount = (cell[:1] in SIGNS or cell[-1:] in SIGNS) and is_formatted_number(cell)
    return bool(is_number(cell) or is_amount or is_vector_literal(cell))


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the most frequent decimal mark among the unambiguous `cells`, or None."""
    votes = Counter(
        "." if point else ","
        for cell in cells
        if (point := bool(_match_with_point(cell))) != bool(_match_with_comma(cell))
    )
    return votes.most_common(1)[0][0] if votes else None


def parse_numbers(
    cells: pa.Array, decimal: str | None, na_values: tuple[str, ...], ambiguous_marks: str = ","
) -> tuple[pa.Array, int]:
    """Parse strings as float64. Return the values, and the first invalid index or -1.

    If `decimal` is None, both marks are accepted, but a cell is invalid if its mark is in
    `ambiguous_marks` and could be a thousands separator.
    """
    import pyarrow.compute as pc

    cells = pc.fill_null(pc.utf8_trim_whitespace(cells.cast(pa.string())), "")
    is_missing = pc.is_in(pc.ascii_lower(cells), pa.array(sorted(get_null_spellings(na_values))))
    result = pa.nulls(len(cells), pa.float64())
    for mark in decimal or ".,":
        is_valid = pc.and_not(pc.match_substring_regex(cells, f"^{_PATTERNS[mark]}$"), is_missing)
        if decimal is None:
            ambiguous = _build_thousands_pattern(ambiguous_marks)
            is_valid = pc.and_not(is_valid, pc.match_substring_regex(cells, ambiguous))
        ignored = rf"^\+|[{',' if mark == '.' else '.'}{_GROUP_SEPARATORS}]"
        text = pc.replace_substring_regex(pc.if_else(is_valid, cells, None), ignored, "")
        text = pc.replace_substring(pc.replace_substring(text, ",", "."), _MINUS, "-")
        result = pc.coalesce(result, text.cast(pa.float64()))
    return result, pc.index(pc.or_(is_missing, result.is_valid()), False).as_py()


def describe_invalid_number(cell: str, decimal: str | None) -> str:
    cell = cell.strip()
    if is_number(cell) and decimal is None:
        return f"{cell!r} could be read two ways. Name the decimal mark with --decimal."
    if is_number(cell):
        return f"{cell!r} is not a number with the decimal mark {decimal!r}; see --decimal."
    remedy = "Correct it, mark it as missing with --na-values, or drop the column with --exclude."
    return f"{cell[:60]!r} is not a number. {remedy}"
