"""Parsing of the row filters in `--where` and `filters`. They are never evaluated as code."""

import numbers
import re
from typing import Any, NamedTuple

_LIST_OPERATORS = ("in", "not in")
_OPERATORS = ("==", "!=", "<", "<=", ">", ">=", *_LIST_OPERATORS)
_QUOTED = r"""(?:"[^"]*"|'[^']*'|`[^`]*`)"""
_CONDITION = re.compile(
    rf"\s*(?:({_QUOTED}|[^<>=!]+?)\s*([<>=!]=|[<>=])|({_QUOTED}|.+?)\s+(not\s+in|in)(?=[\s(\[{{]))"
    r"\s*([^<>=].*?|[^<>=\s])\s*",
    re.IGNORECASE | re.DOTALL,
)
_ITEM = re.compile(rf"\s*({_QUOTED}|[^,]*?)\s*(?:,|$)")
_MAX_LENGTH = 2**20  # bounds the time that the regular expressions take
NULL_TESTS = ("is", "is not")
_SYNTAX_ERROR = f"must be NAME OP VALUE, with OP one of {', '.join(_OPERATORS)}"


class Condition(NamedTuple):
    """A comparison of the column `name` with one or more values."""

    name: str
    operator: str
    values: tuple[str | None, ...]  # text, to be converted to the column's type

    def __str__(self) -> str:
        values = ", ".join(map(str, self.values[:5])) + ", …" * (len(self.values) > 5)
        return f"{self.name} {self.operator} {values}"


class ExactCondition(Condition):
    """A condition given as a tuple. It selects the same rows as Dask's `filters`."""


Alternatives = tuple[tuple[Condition, ...], ...]
"""Disjunctive normal form: a row is selected if it meets all conditions of any inner tuple."""


def _strip_quotes(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


def _parse_text(text: str) -> Condition:
    if len(text) > _MAX_LENGTH or not (match := _CONDITION.fullmatch(" ".join(text.split()))):
        raise ValueError(_SYNTAX_ERROR)
    name, operator, value = match[1] or match[3], (match[2] or match[4]).lower(), match[5]
    if re.search(r"(\b(and|or)\b|[&|]).*([<>=]|\bin\b)", re.sub(_QUOTED, "", value), re.IGNORECASE):
        raise ValueError(
            "must be one condition. Repeat it for several, or use `in` for a list of values"
        )
    name = _strip_quotes(name)
    if operator not in _LIST_OPERATORS:
        return Condition(name, "==" if operator == "=" else operator, (_strip_quotes(value),))
    items = value[1:-1] if value[0] + value[-1] in ("()", "[]", "{}") else value
    return Condition(name, operator, tuple(map(_strip_quotes, filter(None, _ITEM.findall(items)))))


def _is_triple(item: object) -> bool:
    operators = ("=", *_OPERATORS, *NULL_TESTS)
    return isinstance(item, list | tuple) and len(item) == 3 and item[1] in operators


def _format_value(value: Any) -> str | None:
    """Return text from which `value` can be restored exactly, or None for a null."""
    if value is None or (isinstance(value, float) and value != value):
        return None
    is_float = isinstance(value, numbers.Real) and not isinstance(value, numbers.Rational)
    return str(float(value) if is_float else value)


def _parse_condition(item: Any) -> Condition:
    if isinstance(item, Condition):
        return item
    if isinstance(item, str):
        return _parse_text(item)
    if not _is_triple(item):
        raise ValueError(_SYNTAX_ERROR)
    name, operator, value = item
    is_list = hasattr(value, "__iter__") and not isinstance(value, str)
    if is_list != (operator in _LIST_OPERATORS):
        raise ValueError("must have a list after `in` and `not in`, and one value otherwise")
    values = tuple(map(_format_value, value if is_list else [value]))
    if not is_list and (values == (None,)) != (operator in NULL_TESTS):
        raise ValueError("must compare with None by is or is not, and use these only for None")
    return ExactCondition(str(name), "==" if operator == "=" else operator, values)


def parse_alternatives(value: Any) -> Alternatives:
    """Parse strings, (name, operator, value) tuples, or lists of lists of them as in Dask."""
    if not value:
        return ()
    items = [value] if not isinstance(value, list | tuple) or _is_triple(value) else value
    are_lists = all(isinstance(x, list | tuple) and x and not _is_triple(x) for x in items)
    if are_lists and not any(isinstance(item[0], str) for item in items):
        return tuple(tuple(map(_parse_condition, group)) for group in items)
    return (tuple(map(_parse_condition, items)),)


def format_conditions(where: Alternatives) -> str:
    return " or ".join(" and ".join(map(str, group)) for group in where)
