"""Cell references such as AB12, and conversion of cell values to text."""

import datetime
import re
from typing import Any

Cell = Any
"""None for an empty cell, or a number, string, boolean, date, time, duration or error."""

Position = tuple[int, int]
"""0-based row and column indexes."""


class UncachedFormula:
    """A formula whose result the file does not store. The class is used as a sentinel value."""


def format_reference(position: Position) -> str:
    """Return a reference such as AB12."""
    letters, remaining = "", position[1] + 1
    while remaining:
        remaining, letter = divmod(remaining - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{position[0] + 1}"


def parse_column_letters(letters: bytes) -> int:
    """Return the 0-based index of a column such as AB."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number - 1


def parse_reference(reference: bytes) -> Position:
    letters, digits = re.findall(rb"[A-Z]+|[0-9]+", reference)
    return int(digits) - 1, parse_column_letters(letters)


def format_cell(cell: Cell, decimal: str | None = None) -> str:
    """Return a cell's text, for a header, a message or a column of mixed types."""
    if type(cell) is str:
        return cell
    if type(cell) is float:
        is_integer = cell.is_integer() and abs(cell) < 2**63
        return str(int(cell)) if is_integer else repr(cell).replace(".", decimal or ".")
    if cell is None or cell is UncachedFormula:
        return ""
    if type(cell) is bool:
        return str(cell).lower()
    if isinstance(cell, int | datetime.date | datetime.time | datetime.timedelta):
        return str(cell)
    return cell.value  # an error, such as #DIV/0!
