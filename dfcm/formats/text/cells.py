"""Classification of text cells, and the column type that follows from their counts."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from dfcm.formats.text import numbers

CellKind = Literal["digits", "number", "amount", "vector", "duration", "date", "code", "word"]
_NUMERIC_KINDS: tuple[CellKind, ...] = ("digits", "number")

# Enough for all country codes. The smallest are kept, so that row order does not matter.
_MAX_EXAMPLES = 300
# A column with at most this many distinct words, and more distinct numbers, has sentinels.
_MAX_SENTINEL_WORDS = 4

# Codes such as AB-1234 or 20996B. A single O or I is more likely a mistyped 0 or 1.
_match_code = re.compile(
    r"(?![OI]\d)(?:[A-Z][A-Z./]*[- ]?)?([0-9]{3,})(?![OI]$)(?:-?[A-Z]+)?"
).fullmatch
is_iso_date = re.compile(r"\d{4}-\d\d-\d\d([ T].*)?").fullmatch
# The format in which pandas writes a timedelta.
is_duration = re.compile(r"-?\d+ days?(,? \+?\d\d?:\d\d:\d\d(\.\d+)?)?").fullmatch


class CellType(NamedTuple):
    kind: CellKind
    length: int = 0  # number of digits, or of vector elements
    sign: str = ""  # currency or percent sign of an amount; empty for a bound such as <5
    decimal: str | None = None  # the decimal mark of an amount, if unambiguous
    starts_with_zero: bool = False


ZERO = CellType("digits", 1, starts_with_zero=True)


def classify_cell(cell: str) -> CellType:
    """Classify a trimmed cell that is not missing."""
    if cell.isdecimal() and cell.isascii():
        return CellType("digits", len(cell), starts_with_zero=cell[0] == "0")
    if numbers.is_number(cell):
        return CellType("number")
    if numbers.is_formatted_number(cell):
        signs = set(cell) & set(numbers.SIGNS)
        is_exact = cell[0] not in "<>" and not re.search(r"\d\s*-$", cell)
        decimal = numbers.infer_decimal_mark([re.sub(rf"[{numbers.SIGNS}()]", "", cell).strip()])
        return CellType("amount", 0, signs.pop() if is_exact and len(signs) == 1 else "", decimal)
    if numbers.is_vector_literal(cell):
        return CellType("vector", len(cell[1:-1].replace(",", " ").split()))
    if code := _match_code(cell):
        return CellType("code", len(code[1]))
    return CellType("date" if is_iso_date(cell) else "duration" if is_duration(cell) else "word")


def _limit_examples(cells: Iterable[str]) -> frozenset[str]:
    return frozenset(sorted(cells)[:_MAX_EXAMPLES])


def get_buffers(cells: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets, starting at 0, and the bytes of a string array."""
    _, offset_buffer, data = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(cells) + 1, 4 * cells.offset)
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def _mask_digits(cells: pa.StringArray) -> pa.StringArray:
    """Replace all digits except leading zeros by 1, which keeps cell types but merges values."""
    offsets, data = get_buffers(cells)
    is_digit = data - np.uint8(ord("0")) <= 9
    is_leading = ~np.roll(is_digit, 1)
    is_leading[offsets[:-1]] = True
    masked = np.where(is_digit & ~(is_leading & (data == ord("0"))), np.uint8(ord("1")), data)
    return pa.StringArray.from_buffers(len(cells), pa.py_buffer(offsets), pa.py_buffer(masked))


@dataclass(frozen=True)
class CellCounts:
    """Counts of a column's non-missing cells by type. Counts of separate batches can be added."""

    types: Counter[CellType] = field(default_factory=Counter)
    words: frozenset[str] = frozenset()  # distinct cells that are neither numbers nor amounts
    numbers: frozenset[str] = frozenset()  # distinct; may be truncated at _MAX_SENTINEL_WORDS

    @classmethod
    def from_cells(cls, cells: Iterable[str]) -> Self:
        types, words, numeric = Counter[CellType](), list[str](), list[str]()
        for cell, count in Counter(cells).items():
            types[cell_type := classify_cell(cell)] += count
            if cell_type.kind != "amount":
                (numeric if cell_type.kind in _NUMERIC_KINDS else words).append(cell)
        return cls(types, _limit_examples(words), _limit_examples(numeric))

    @classmethod
    def from_distinct_cells(cls, cells: pa.StringArray, counts: np.ndarray) -> Self:
        """The vectorized equivalent of `from_cells`, for non-empty cells with their counts."""
        import pyarrow.compute as pc

        patterns = _mask_digits(cells).dictionary_encode()
        cell_types = list(map(classify_cell, patterns.dictionary.to_pylist()))
        indices, types = patterns.indices.to_numpy(), Counter[CellType]()
        for cell_type, count in zip(cell_types, np.bincount(indices, counts), strict=True):
            types[cell_type] += int(count)
        kinds = np.array([cell_type.kind for cell_type in cell_types], str)
        is_number = np.isin(kinds, _NUMERIC_KINDS)
        words = cells.filter((~is_number & (kinds != "amount"))[indices])
        words = words.take(pc.sort_indices(words)[:_MAX_EXAMPLES])
        numeric = cells.filter(is_number[indices])[: _MAX_SENTINEL_WORDS + 1]
        return cls(types, frozenset(words.to_pylist()), frozenset(numeric.to_pylist()))

    @classmethod
    def from_digits(cls, cells: pa.StringArray, values: np.ndarray) -> Self:
        """The fast path for non-empty cells of digits, such as identifiers, given their values."""
        offsets, data = get_buffers(cells)
        counts = np.bincount(2 * np.diff(offsets) + (data[offsets[:-1]] == ord("0")))
        types = Counter[CellType]()
        for key in np.flatnonzero(counts).tolist():
            types[CellType("digits", key // 2, starts_with_zero=bool(key % 2))] = int(counts[key])
        changes = values[np.flatnonzero(np.diff(values, prepend=-1))]
        distinct = np.unique(changes[:_MAX_EXAMPLES])
        distinct = distinct if len(distinct) > _MAX_SENTINEL_WORDS else np.unique(changes)
        return cls(types, numbers=frozenset(map(str, distinct[:_MAX_EXAMPLES].tolist())))

    def __add__(self, other: "CellCounts") -> "CellCounts":
        words, numeric = self.words | other.words, self.numbers | other.numbers
        return CellCounts(self.types + other.types, *map(_limit_examples, (words, numeric)))

    def count(self, *kinds: CellKind) -> int:
        return sum(count for cell_type, count in self.types.items() if cell_type.kind in kinds)

    def count_by_length(self, kind: CellKind) -> Counter[int]:
        lengths = Counter[int]()
        for cell_type, count in self.types.items():
            if cell_type.kind == kind:
                lengths[cell_type.length] += count
        return lengths

    @property
    def total(self) -> int:
        return self.types.total()

    @property
    def number_count(self) -> int:
        return self.count(*_NUMERIC_KINDS)

    @property
    def holds_codes(self) -> bool:
        """Whether the cells are codes that are mostly digits, such as 20700, 20737 and 20996B.

        A cell with a letter instead of a digit, or among non-integers, is a typo and not a code.
        """
        digit_lengths, code_lengths = self.count_by_length("digits"), self.count_by_length("code")
        if not digit_lengths or self.count("number"):
            return False
        length, count = max(digit_lengths.items(), key=lambda item: item[::-1])
        has_fixed_length = count >= 0.9 * digit_lengths.total() and length >= 5
        has_many_codes = len(self.words) >= 3 and code_lengths.total() >= max(3, self.total / 10)
        return has_many_codes or (has_fixed_length and length in code_lengths)

    @property
    def holds_numbers(self) -> bool:
        """Whether the cells are a numeric column, possibly with invalid cells."""
        if not self.number_count or self.holds_codes:
            return False
        word_count = self.total - self.number_count - self.count("amount")
        has_sentinels = len(self.words) <= _MAX_SENTINEL_WORDS < len(self.numbers)
        return 2 * word_count <= self.total or has_sentinels

    @property
    def holds_formatted_numbers(self) -> bool:
        """Whether all cells are amounts, such as $12, vectors or durations. 0 needs no sign."""
        formatted_count = self.count("amount", "vector", "duration")
        return formatted_count > 0 and formatted_count + self.types[ZERO] == self.total

    @property
    def kind(self) -> Literal["empty", "written", "number", "text"]:
        if not self.total:
            return "empty"
        if self.holds_formatted_numbers:
            return "written"
        return "number" if self.holds_numbers else "text"


def infer_kind(cells: Sequence[str]) -> Literal["empty", "written", "number", "text"]:
    """Return the kind of a column with these trimmed cells, none of which is missing."""
    if cells and all(map(numbers.is_number, cells)):  # the common case needs no counts
        return "number"
    return CellCounts.from_cells(cells).kind
