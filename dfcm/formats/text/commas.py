"""Deciding whether a comma between digits is a decimal mark or separates multiple choices."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from dfcm.errors import InputError
from dfcm.formats.text import numbers

_match_choices = re.compile(r"[1-9]?[0-9](?:, ?[1-9]?[0-9])*").fullmatch
# All pairs of four options. Decimals over that range would include values such as 2,1 and 3,3.
_MIN_DISTINCT_PAIRS = 6


class CommaUsage(NamedTuple):
    decimal: str | None  # None if no cell determines the decimal mark
    choice_columns: set[int]


def _parse_choices(cells: Collection[str]) -> list[list[int]]:
    """Return the distinct answers with several options, or [] if a cell cannot be an answer."""
    if not all(map(_match_choices, cells)):
        return []
    answers = [list(map(int, cell.split(","))) for cell in set(cells) if "," in cell]
    return answers if all(len(set(answer)) == len(answer) for answer in answers) else []


def _are_ascending(answers: list[list[int]]) -> bool:
    return bool(answers) and all(answer == sorted(answer) for answer in answers)


def _are_certainly_choices(answers: list[list[int]]) -> bool:
    """Whether an answer has three options, or many ascending pairs use consecutive options."""
    if any(len(answer) > 2 for answer in answers):
        return True
    if not (_are_ascending(answers) and len(answers) >= _MIN_DISTINCT_PAIRS):
        return False
    options = {option for answer in answers for option in answer}
    return len({first for first, _ in answers}) > 2 and max(options) - min(options) < len(options)


def is_choice_column(cells: Collection[str]) -> bool:
    """Return whether all `cells` list options in ascending order, as survey tools export them."""
    return _are_ascending(_parse_choices(cells))


def describe_ambiguous_choices(cell: str) -> str:
    remedy = "Pass --decimal , for numbers, or --decimal . for text."
    return f"{cell!r} could be a decimal number or a list of choices. {remedy}"


def interpret_commas(
    location: str,
    columns: Mapping[int, Collection[str]],
    known_decimal: str | None,
    default_decimal: str | None,
    is_comma_delimited: bool,
) -> CommaUsage:
    """Find the decimal mark of `columns`, and those of them that hold multiple choices.

    `columns` has the non-missing cells of the columns that look numeric, by column index.
    `known_decimal` is the value of --decimal; `default_decimal` applies if no cell has a mark.
    Any delimiter other than a comma suggests decimal commas, so pass `is_comma_delimited=False`.
    """
    answers = {index: parsed for index in columns if (parsed := _parse_choices(columns[index]))}
    choices = {index for index, parsed in answers.items() if _are_certainly_choices(parsed)}
    ambiguous = answers.keys() - choices
    if known_decimal != ".":
        ambiguous = {k for k in ambiguous if is_comma_delimited and _are_ascending(answers[k])}
    numeric = [columns[index] for index in sorted(columns.keys() - choices - ambiguous)]
    detected = numbers.infer_decimal_mark(cell for cells in numeric for cell in cells)
    decimal = known_decimal or detected or default_decimal
    if ambiguous and not (decimal or choices):
        cell = min(cell for cell in columns[min(ambiguous)] if "," in cell)
        raise InputError(f"{location}: {describe_ambiguous_choices(cell)}")
    for cells in numeric if detected == "," and not (known_decimal or default_decimal) else ():
        if cells and all("." in cell and numbers.is_ambiguous_thousands(cell) for cell in cells):
            raise InputError(f"{location}: {numbers.describe_invalid_number(min(cells), None)}")
    return CommaUsage(decimal, choices if decimal == "," else choices | ambiguous)
