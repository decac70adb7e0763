"""The names of an image's bands, and matching them to those of a model or another image."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from dfcm.errors import InputError
from dfcm.formats.images.image import build_band_names
from dfcm.formatting import format_count, normalize_name

# An ISO date, a number with the letter before it (B04), or a word.
_TOKEN = re.compile(r"\d{4}-\d\d-\d\d|[^\W\d_]?\d+|(?:[^\W\d_](?!\d))+")
_SPECTRAL_BAND = re.compile(r"b\d+")
_MAX_LISTED = 12  # band names in a message


class BandError(InputError):
    """An image does not have the expected bands."""


@dataclass(frozen=True)
class Bands:
    """The band names of an image or a model."""

    source: str  # the image that has them, for messages; empty for a model
    names: Sequence[str]
    colors: Sequence[str] = ()  # each band's color interpretation, such as "red"

    @cached_property
    def are_named(self) -> bool:
        return list(self.names) != build_band_names(len(self.names))

    @cached_property
    def _indexes(self) -> dict[str, int]:
        # Colors are often GDAL's default, so they only identify bands that have no name.
        numbered = build_band_names(len(self.names))
        colors = [(k, x) for k, x in enumerate(self.colors) if self.names[k] == numbered[k]]
        normalized = {normalize_name(name): k for k, name in (*colors, *enumerate(self.names))}
        return normalized | {name: k for k, name in enumerate(self.names)}

    def find_index(self, name: str) -> int | None:
        """Return the index of the band with this name or color, in any letter case."""
        return self._indexes.get(name, self._indexes.get(normalize_name(name)))


def _tokenize(name: str) -> Counter[str]:
    """Split a band name into tokens. B4 and b04 give the same token."""
    tokens = _TOKEN.findall(normalize_name(name))
    return Counter(re.sub(r"(?<!\d)0+(?=\d)", "", token) for token in tokens)


def _compute_keys(names: Sequence[str]) -> list[frozenset[str]]:
    """Return each name's tokens, without those that all names share, such as a scene id."""
    tokens = list(map(_tokenize, names))
    common = Counter({t: n for t, n in tokens[0].items() if not _SPECTRAL_BAND.fullmatch(t)})
    for counts in tokens:
        common &= counts
    return [frozenset(counts - common) for counts in tokens]


def _find_conflict(expected: list[frozenset[str]], actual: list[frozenset[str]]) -> int | None:
    """Return the first index at which the keys contradict a match by position."""
    shared = frozenset().union(*expected) & frozenset().union(*actual)
    for index, pair in enumerate(zip(expected, actual, strict=True)):
        first, second = (key & shared for key in pair)
        spectral = [set(filter(_SPECTRAL_BAND.fullmatch, key)) for key in pair]
        is_other_band = all(spectral) and spectral[0] != spectral[1]
        if first != second or (shared and not first) or is_other_band:
            return index
    return None


def _find_by_name(expected: Bands, actual: Bands, indexes: Sequence[int]) -> list[int] | None:
    """`band_2` only gives a position, so it identifies nothing among a different band count."""
    numbered = build_band_names(len(expected.names))
    are_numbered = any(expected.names[k] == numbered[k] for k in indexes)
    if are_numbered and len(actual.names) != len(expected.names):
        return None
    found = [actual.find_index(expected.names[k]) for k in indexes]
    matched = [index for index in found if index is not None]
    return matched if len(set(matched)) == len(indexes) else None


def match_bands(
    expected: Bands, actual: Bands, indexes: Sequence[int]
) -> tuple[list[int], list[str]]:
    """Return the index in `actual` of each of the `indexes` of `expected`, and any warnings.

    Bands match by whole name, else by the distinguishing part of their names, else by position
    unless the names contradict it.

    >>> model, scene = Bands("", ["may_B04", "may_B08"]), Bands("", ["june_B8", "june_B4"])
    >>> match_bands(model, scene, [0, 1])
    ([1, 0], [])
    """
    subject = f"{expected.source} has" if expected.source else "the model was fitted on"
    if expected.are_named and (found := _find_by_name(expected, actual, indexes)):
        return found, []
    if len(actual.names) != len(expected.names):
        raise BandError(
            f"{actual.source} has {format_count(len(actual.names), 'band')}, but {subject} "
            f"{format_count(len(expected.names), 'band')}."
        )
    expected_keys, actual_keys = _compute_keys(expected.names), _compute_keys(actual.names)
    by_key = {key: index for index, key in enumerate(actual_keys)}
    if len(by_key) == len(actual_keys) and by_key.keys() == set(expected_keys):
        return [by_key[expected_keys[k]] for k in indexes], []
    are_named = expected.are_named and actual.are_named
    if are_named:
        conflict = _find_conflict(expected_keys, actual_keys)
    else:
        found_indexes = enumerate(map(expected.find_index, actual.names))
        conflict = next((k for k, index in found_indexes if index not in (None, k)), None)
    actual_names, expected_names = (", ".join(x.names[:_MAX_LISTED]) for x in (actual, expected))
    difference = f"The bands of {actual.source} are {actual_names}, but {subject} {expected_names}"
    if conflict is not None:
        raise BandError(
            f"{difference}: {actual.names[conflict]!r} is another band than "
            f"{expected.names[conflict]!r}, or is in another position. Give the same bands, or "
            "rename them."
        )
    is_confirmed = not are_named or not expected_keys[0].isdisjoint(actual_keys[0])
    return list(indexes), [f"{difference}. They are matched by position."] * (not is_confirmed)
