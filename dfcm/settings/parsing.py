"""Parsers for setting values. Each raises a ValueError that states the valid values."""

import contextlib
import json
import re
from collections.abc import Mapping

from dfcm.limits import MAX_CANDIDATES, MAX_CLUSTERS

AUTO_CLUSTERS = (2, 50)
# A name that contains a comma may be quoted.
_NAME = re.compile(r"""\s*(?:"([^"]*,[^"]*)"|'([^']*,[^']*)')\s*(?=,|$)|([^,]+)""")


def parse_names(value: object) -> tuple[str, ...]:
    items = list(map("".join, _NAME.findall(value))) if isinstance(value, str) else value
    items = items if isinstance(items, list | tuple) else [items]
    if isinstance(value, Mapping):
        raise ValueError("must be a list of names")
    return tuple(str(item).strip() for item in items if str(item).strip())


def parse_cluster_range(value: object) -> tuple[int, int]:
    if isinstance(value, range):
        value = (value.start, value.stop - 1) if value.step == 1 else value
    text = "..".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if text.strip().lower() == "auto":
        return AUTO_CLUSTERS
    if not (match := re.fullmatch(r"\s*(\d+)\s*(?:\.\.\s*(\d+)\s*)?", text)):
        raise ValueError("must be an integer, a range such as 2..12, or auto")
    low, high = int(match[1]), int(match[2] or match[1])
    if not 1 <= low <= high <= MAX_CLUSTERS:
        raise ValueError(f"must be from 1 to {MAX_CLUSTERS:,}, and a range must ascend")
    if low < high and (low < 2 or high - low >= MAX_CANDIDATES):
        raise ValueError(f"must start at 2 or more and contain at most {MAX_CANDIDATES} numbers")
    return low, high


def parse_fuzziness(value: str | float | None) -> float | str | None:
    if value is None or str(value).lower() in ("auto", "mestimate"):
        return "mestimate" if str(value).lower() == "mestimate" else None
    with contextlib.suppress(TypeError, ValueError):
        if 1 < float(value) < float("inf"):
            return float(value)
    raise ValueError("must be auto, mestimate, or a number greater than 1")


def parse_pca(value: str | float) -> float:
    # 1.0 is rejected as ambiguous: it could mean one component or all of the variance.
    if re.fullmatch(r"[1-9]\d*", str(value)):
        return int(value)
    with contextlib.suppress(TypeError, ValueError):
        if 0 < float(value) < 1:
            return float(value)
    raise ValueError(
        "must be a fraction of the variance below 1, or an integer number of components"
    )


def check_memory_limit(value: int) -> int:
    if value < 10**6:
        raise ValueError("must be 1MB or more; give it a unit, as in 8GB")
    return value


def parse_delimiter(value: str) -> str:
    value = {"tab": "\t", r"\t": "\t", "space": " ", "whitespace": " "}.get(value.lower(), value)
    if len(value) != 1 or not value.isascii() or value in '"\r\n':
        raise ValueError("must be one ASCII character, tab or space")
    return value


def check_encoding(value: str) -> str:
    try:
        "a".encode(value)
    except LookupError:
        raise ValueError("must name an encoding, such as utf-8, cp1252 or utf-16") from None
    return value


def parse_key_values(value: object) -> object:
    """Parse JSON objects and KEY=VALUE items from the command line. A mapping is unchanged."""
    if not isinstance(value, str | tuple):
        return value or {}
    options: dict[str, object] = {}
    for item in [value] if isinstance(value, str) else value:
        key, is_pair, text = item.partition("=")
        if item.lstrip().startswith("{"):
            options |= json.loads(item)
        elif is_pair:
            options[key] = {"true": True, "false": False}.get(text.lower(), text)
        else:
            raise ValueError("must be KEY=VALUE or a JSON object")
    return options


def parse_line_ranges(value: object) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    for item in (items := text.replace(" ", "").split(",")):
        match = re.fullmatch(r"([1-9][0-9]{0,14})(?:-([0-9]{0,15}))?", item)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError("must be line numbers from 1 or ranges, such as 2,31-33,60-")
    return ",".join(items)


def parse_spatial(value: str | float | None) -> float | str:
    if str(value).lower() == "auto":
        return "auto"
    with contextlib.suppress(TypeError, ValueError):
        if 0 <= float(value or 0) <= 1e6:
            return float(value or 0)
    raise ValueError("must be auto, or a number from 0 to a million")
