"""Splitting the first lines of a text file into records, and detecting the delimiter."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dfcm.formats.text import numbers
from dfcm.limits import MAX_RECORD_BYTES

WHITESPACE = " "  # as a delimiter, any run of spaces and tabs
_DELIMITERS = (",", ";", "\t", "|", WHITESPACE)
_CELLS_PER_DELIMITER = 4_000  # small, because the sample is parsed once per candidate delimiter
# A sample is extended past a long preamble until it has enough numeric rows to compare.
_MIN_NUMERIC_RECORDS, _MAX_RECORDS = 12, 2_000
# The space is required, because data may start with such a character, as in #ff0000 or "# of".
_match_comment = re.compile(r"(#+|//|%)( |$)(?!of )").match


class Record(NamedTuple):
    """A non-blank row. It spans several lines if a quoted field contains line breaks."""

    cells: list[str]
    first_line: int
    end_line: int  # exclusive
    n_numbers: int

    @property
    def used_width(self) -> int:
        """The number of cells, without trailing empty ones."""
        return max(i for i, cell in enumerate(self.cells, 1) if cell)

    @property
    def is_comment(self) -> bool:
        return bool(_match_comment(self.cells[0]))


def collect_records(rows: Iterable[tuple[Iterable[str], int, int]], n_cells: int) -> list[Record]:
    """Return the first non-blank `rows`, with about `n_cells` cells in total.

    Each row is given as (cells, first_line, end_line).
    """
    records, n_numeric = [], 0
    for raw_cells, first_line, end_line in rows:
        cells = [cell.strip() for cell in raw_cells]
        if any(cells):
            records.append(Record(cells, first_line, end_line, sum(map(numbers.has_number, cells))))
            n_numeric += records[-1].n_numbers > 0 and not records[-1].is_comment
            n_cells -= len(cells)
        if n_cells < 0 and (n_numeric >= _MIN_NUMERIC_RECORDS or len(records) > _MAX_RECORDS):
            break
    return records


def read_records(lines: Sequence[str], start: int, delimiter: str, n_cells: int) -> list[Record]:
    """Split `lines` from index `start` on, and return their first records."""
    text: Iterator[str] = iter(lines[start:])
    if delimiter == WHITESPACE:
        text = (line.replace("\t", " ").strip() + "\n" for line in text)
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_RECORD_BYTES))

    def split_rows() -> Iterator[tuple[list[str], int, int]]:
        reader, first_line = csv.reader(text, delimiter=delimiter, skipinitialspace=True), start
        for cells in reader:
            yield cells, first_line, start + reader.line_num
            first_line = start + reader.line_num

    return collect_records(split_rows(), n_cells)


def infer_field_count(records: list[Record]) -> int:
    """Return the number of fields per row, by a vote of numeric rows and possible headers."""
    rows = [r for r in records if r.n_numbers and not r.is_comment]
    votes: Counter[int] = Counter()
    for record in rows or [r for r in records if r.n_numbers] or records:
        votes[len(record.cells)] += 2 + (record.n_numbers > 1)
    for previous, record in itertools.pairwise(records):
        if not previous.n_numbers and record.n_numbers and len(previous.cells) in votes:
            votes[len(previous.cells)] += 2
    return max(votes, key=lambda width: (votes[width], width))


class _Candidate:
    """The table that results from splitting the first lines with one candidate delimiter."""

    def __init__(self, records: list[Record]) -> None:
        self.width = infer_field_count(records)
        self.rows = [r for r in records if len(r.cells) == self.width and r.n_numbers]
        start = records.index(self.rows[0]) if self.rows else 0
        # Only a line as wide as the rows counts as a header; a shorter one may be a title.
        self.has_header = any(
            self.rows[0].used_width <= len(record.cells) <= self.width and record.used_width > 1
            for record in records[:start]
            if not (record.n_numbers or record.is_comment)
        )
        is_consistent = 2 * len(self.rows) >= len(records) - start
        self.is_table = bool(self.rows) and self.width > 1 and is_consistent

    def has_unsplit(self, delimiter: str) -> bool:
        """Whether most rows have a text cell that contains another candidate `delimiter`."""

        def is_unsplit(cell: str) -> bool:
            # Spaces are normal between words, but not between numbers.
            is_prose = delimiter == WHITESPACE and not all(map(numbers.is_number, cell.split()))
            return delimiter in cell and not (is_prose or numbers.is_number(cell))

        return 2 * sum(any(map(is_unsplit, row.cells)) for row in self.rows) > len(self.rows)


def detect_delimiter(lines: Sequence[str], start: int, decimal: str | None) -> str:
    """Return the delimiter that best splits `lines[start:]` into equally long rows of numbers."""
    text = "".join(lines[start:])
    excluded = "," if decimal == "," and '"' not in text else None
    candidates = {
        delimiter: _Candidate(records)
        for delimiter in _DELIMITERS
        if delimiter in text and delimiter != excluded
        if (records := read_records(lines, start, delimiter, _CELLS_PER_DELIMITER))
    }

    def score(delimiter: str) -> tuple[bool | int, ...]:
        """Return criteria in order of priority."""
        candidate, rows = candidates[delimiter], candidates[delimiter].rows
        others = [d for d in candidates if d != delimiter and candidates[d].is_table]
        numeric = [cell for row in rows for cell in row.cells if numbers.is_number(cell)]
        has_decimal_commas = 2 * sum("," in cell[:-1] for cell in numeric) > len(rows)
        return (
            candidate.is_table,
            candidate.has_header,
            has_decimal_commas,
            not any(map(candidate.has_unsplit, others)),
            delimiter != WHITESPACE,
            sum(map(len, numeric)) // max(len(rows), 1),
        )

    best = max((d for d in candidates if candidates[d].width > 1), key=score, default=None)
    is_one_column = any(c.width == 1 and c.rows for c in candidates.values())
    if best is None or (is_one_column and not candidates[best].is_table):
        return ";" if decimal == "," else ","
    return best
