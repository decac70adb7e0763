"""Detection of the header and the first data row among the first records of a table.

Mistaking a data row for a header or a title would drop it silently, so ambiguous cases raise an
error that names the option to set.
"""

import itertools
import re
from typing import NamedTuple

import numpy as np

from dfcm.errors import InputError
from dfcm.formats.arrow_types import is_index_name
from dfcm.formats.source import deduplicate_names
from dfcm.formats.text.cells import infer_kind
from dfcm.formats.text.numbers import get_null_spellings, is_integer_literal, is_number
from dfcm.formats.text.records import WHITESPACE, Record, infer_field_count
from dfcm.settings import ReadOptions

_MIN_REFERENCE_ROWS = 5  # with fewer rows below it, any first row may look atypical
_match_common_column_name = re.compile(
    r"(?i)(\w+[ _])?(name|id|gene|sample|country|region|city|product|item)s?"
).fullmatch


class Header(NamedTuple):
    names: list[str]  # empty if the table has no header
    data_start: int  # index of the first line after the header and any titles
    subheader: range  # lines of text directly below the header, such as units


def _parse_float(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def _parse_floats(cells: list[str]) -> np.ndarray:
    return np.array(list(map(_parse_float, cells)))


def _is_monotonic(values: np.ndarray) -> np.ndarray | np.bool_:
    """Whether `values` are monotonic and not constant along the last axis."""
    steps = np.diff(values)
    return ((steps >= 0).all(axis=-1) | (steps <= 0).all(axis=-1)) & steps.any(axis=-1)


def _are_years(cells: list[str]) -> bool:
    return all(cell.isdecimal() and len(cell) == 4 and 1900 <= int(cell) <= 2100 for cell in cells)


def _are_mostly_fractional(rows: list[list[str]]) -> bool:
    return sum(not all(map(is_integer_literal, row)) for row in rows) > 0.7 * len(rows)


def _are_numeric_names(cells: list[str], below: list[list[str]], has_name: bool) -> bool | None:
    """Whether a first row of numbers is a header, such as 0,1,2 or 2019,2020 above fractions.

    `has_name` is True if the row also has a word or an empty cell in a numeric column.
    Returns None for years above integers, which are ambiguous.
    """
    has_fractions = _are_mostly_fractional(below)
    if below and _are_years(cells) and not any(map(_are_years, below)):
        is_series = len(cells) > 1 and _is_monotonic(_parse_floats(cells))
        return True if has_name or (has_fractions and is_series) else len(cells) > 1 and None
    is_range = cells == [str(k) for k in range(len(cells))]
    return is_range and has_fractions and (has_name or len(cells) > 2)


def _is_atypical_row(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a first row's numbers differ so much from those `below` that they may be names."""
    first, rest = _parse_floats(cells), np.array(list(map(_parse_floats, below)))
    if first[0] + 1 == rest[0, 0] == rest[1, 0] - 1:  # the first column numbers the rows
        return False
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    if ((first < 2 * low - high) | (first > 2 * high - low)).all() and (high > low).all():
        return len(cells) > 1
    if not _is_monotonic(first):
        return False
    steps, are_integers = np.round(np.diff(first), 9), all(map(is_integer_literal, cells))
    is_evenly_spaced = len(cells) > 2 and np.ptp(steps) == 0 < np.ptp(np.round(np.diff(rest[0]), 9))
    has_fewer_digits = len("".join(cells)) < min(len("".join(row)) for row in below)
    has_fewer_digits &= _are_mostly_fractional(below) and (len(cells) > 2 or are_integers)
    # Column names such as times or doses ascend, which many data values rarely do by chance.
    is_series = len(set(first)) > (3 if are_integers else 6) and steps.min() >= 0
    is_series = is_series and _is_monotonic(rest).mean() < 0.2
    return bool(is_evenly_spaced or has_fewer_digits or is_series)


def _is_atypical_label(cell: str, below: list[str]) -> bool:
    """Whether `cell` differs in case or digits from all labels `below`, as `gene` above BRCA1."""

    def get_style(text: str) -> tuple[bool, ...]:
        return bool(text), any(map(str.isdigit, text)), text.isupper(), text.islower()

    styles = set(map(get_style, below))
    return get_style(cell) not in styles and len(below) >= _MIN_REFERENCE_ROWS * len(styles) ** 2


def build_column_names(names: list[str], column_count: int) -> tuple[list[str], list[bool]]:
    """Return a unique name for each column, and whether each is a saved row index."""
    padded = [*names, *[""] * column_count][:column_count]
    # pandas and R write an empty name for the row index.
    unnamed_count = next((index for index, name in enumerate(padded) if name), 0)
    unique = deduplicate_names(padded)
    return unique, [k < unnamed_count or bool(is_index_name(name)) for k, name in enumerate(unique)]


class HeaderDetector:
    """Finds the header by comparing the first `records` with the table's numeric columns."""

    def __init__(self, name: str, records: list[Record], delimiter: str, options: ReadOptions):
        self.name, self.records, self.delimiter, self.options = name, records, delimiter, options
        self.null_spellings = missing = get_null_spellings(options.na_values)
        self.n_fields = infer_field_count(records)
        self.full_records = [record for record in records if len(record.cells) == self.n_fields]
        self.rows = [record for record in self.full_records if record.n_numbers]
        self.width = max(record.used_width for record in self.rows or self.full_records)
        body = self.rows[1:] or self.rows  # the first row may be a header of numbers
        columns = zip(*(row.cells for row in body), strict=True)
        kinds = (infer_kind([c for c in cells if c.lower() not in missing]) for cells in columns)
        self.numeric_columns = [index for index, kind in enumerate(kinds) if kind == "number"]

    def detect(self) -> Header:
        records, has_header = self.records, self.options.header
        has_skip_rows = self.options.skip_rows is not None
        if not self.numeric_columns or (has_header is not None and has_skip_rows):
            # Skip titles, which a spreadsheet exports as one cell padded to the full width.
            others = (r for r in self.full_records if self.width < 3 or sum(map(bool, r.cells)) > 1)
            first = records[0] if has_skip_rows else next(others, self.full_records[0])
            return self._use_first_record(first, has_header is not False)
        data_index = next((i for i, r in enumerate(records) if self._is_data(r)), len(records) - 1)
        parsed = enumerate(map(self._parse_names, records[:data_index]))
        candidates = {index: names for index, names in parsed if names}
        if candidates and has_header is not False:
            best = max(candidates, key=lambda i: self._score_header(i, candidates[i], data_index))
            last = records[best + self._is_time_row(records[best + 1])]
            return self._build_header(candidates[best], last.end_line)

        first = records[0 if has_skip_rows else self._find_first_row(data_index)]
        if has_header is None and len(first.cells) >= self.width:
            has_header = self._is_numeric_header(first)
        return self._use_first_record(first, bool(has_header))

    def _build_error(self, record: Record, problem: str, flags: str = "") -> InputError:
        remedy = f" Specify {flags}." if flags else ""
        return InputError(f"{self.name}, line {record.first_line + 1}: {problem}.{remedy}")

    def _count_cells(self, cells: list[str]) -> tuple[int, int]:
        """Count the numbers and the words among those of `cells` that are in numeric columns."""
        cells = [cells[k] for k in self.numeric_columns if k < len(cells)]
        n_numbers = sum(1 for cell in cells if is_number(cell))
        return n_numbers, sum(cell.lower() not in self.null_spellings for cell in cells) - n_numbers

    def _is_data(self, record: Record) -> bool:
        """Whether `record` is certainly a data row."""
        n_numbers, n_words = self._count_cells(record.cells)
        if n_words or record.is_comment or len(record.cells) < self.width:
            return False
        is_mostly_numeric = 2 * n_numbers > len(self.numeric_columns)
        return is_mostly_numeric or (n_numbers > 0 and record.used_width >= self.width)

    def _pad_index_name(self, names: list[str]) -> list[str]:
        """Prepend an empty name if the header omits the row names, as R's write.table does."""
        labels, is_declared = [row.cells[0] for row in self.rows], bool(self.options.header)
        are_row_names = len(set(labels)) == len(labels) and (
            0 not in self.numeric_columns
            or ((is_declared or labels[0] == "1") and all(map(str.isdigit, labels)))
        )
        is_one_short = len(names) == self.width - 1 and (is_declared or len(names) > 1)
        return ["", *names] if is_one_short and are_row_names else names

    def _use_first_record(self, record: Record, is_header: bool) -> Header:
        if not is_header:
            return Header([], record.first_line, range(0))
        if len(names := self._pad_index_name(record.cells)) < self.width:
            problem = f"this header has {len(names)} names, but the rows have {self.width} fields"
            raise self._build_error(record, problem)
        return self._build_header(names, record.end_line)

    def _build_header(self, names: list[str], data_start: int) -> Header:
        """The subheader consists of the following records with more words than numbers."""
        subheader_end = data_start
        for record in (record for record in self.records if record.first_line >= data_start):
            n_numbers, n_words = self._count_cells(record.cells)
            if n_words <= n_numbers:
                break
            subheader_end = record.end_line
        return Header(names, data_start, range(data_start, subheader_end))

    def _parse_names(self, record: Record) -> list[str] | None:
        """Return the column names in `record`, if it has only words in the numeric columns."""
        cells = list(record.cells)
        if cells[0] == "#" and self.delimiter == WHITESPACE:
            del cells[0]
        elif record.is_comment and cells[0].startswith("# "):
            cells[0] = cells[0][2:]
        if not record.is_comment:
            cells = self._pad_index_name(cells)
        n_numbers, n_words = self._count_cells(cells)
        is_full = 2 * sum(map(bool, cells)) > self.width or (self.width == 2 and any(cells[1:]))
        is_prose = record.is_comment and len(cells) > self.n_fields
        is_header = len(cells) >= self.width and is_full and n_words and not (n_numbers or is_prose)
        return cells if is_header else None

    def _is_time_row(self, record: Record) -> bool:
        """Whether `record` is the row of time points that Mfuzz tables have below the header."""
        label, *cells = record.cells
        is_rising = len(cells) > 2 and (np.diff(_parse_floats(cells[: self.width - 1])) > 0).all()
        return bool(re.fullmatch(r"(?i)time( ?point)?s?", label) and is_rising)

    def _score_header(self, index: int, names: list[str], data_index: int) -> tuple[int, ...]:
        """Return criteria in order of priority. Titles and units have fewer distinct cells."""
        record, is_comment = self.records[index], self.records[index].is_comment
        pairs = itertools.pairwise(self.records[index : data_index + 1])
        gap_count = sum(above.end_line < below.first_line for above, below in pairs)
        fits_width = record.used_width <= self.n_fields + is_comment
        return not is_comment, fits_width, -gap_count, len(set(names) - {""}), index * is_comment

    def _is_numeric_header(self, first: Record) -> bool:
        """Whether the `first` row is a header although it has numbers. Raises if ambiguous."""
        numeric = self.numeric_columns
        if not (indexes := [k for k in numeric if is_number(first.cells[k])]):
            return False
        rows = [row.cells for row in self.rows if row.first_line > first.first_line]
        cells, *below = ([row[k] for k in indexes] for row in (first.cells, *rows))
        _, n_words = self._count_cells(first.cells)
        has_name = n_words > 0 or (first.cells[0] == "" and 0 in numeric)
        are_names = _are_numeric_names(cells, below, has_name)
        is_comparable = not are_names and len(rows) >= _MIN_REFERENCE_ROWS
        is_ambiguous = is_comparable and (n_words or _is_atypical_row(cells, below))
        if is_comparable and len(indexes) == len(numeric) > 1 and 0 not in numeric:
            label, labels = first.cells[0], [row[0] for row in rows]
            is_name = _match_common_column_name(label) and label not in labels
            # A data row may have an atypical label too, so its numbers must be integers as well.
            is_atypical = _is_atypical_label(label, labels) and all(map(is_integer_literal, cells))
            is_ambiguous = is_ambiguous or bool(is_name) or is_atypical
        if are_names is None or is_ambiguous:
            problem = "this could be a header or a row"
            raise self._build_error(first, problem, "--header or --no-header")
        return are_names

    def _find_first_row(self, data_index: int) -> int:
        """Search upward from `data_index`, keeping rows that have missing or invalid cells."""
        for index in range(data_index, 0, -1):
            above, first = self.records[index - 1], self.records[index]
            n_numbers, n_words = self._count_cells(above.cells)
            is_wide = len(above.cells) >= self.width and (above.used_width > 1 or not n_words)
            if above.is_comment:
                return index
            if not (is_wide or n_numbers >= max(n_words, 1)):
                if above.end_line == first.first_line:
                    self._check_title(above, first)
                return index
        return 0

    def _check_title(self, title: Record, first: Record) -> None:
        """Raise if the line directly above the `first` row may be a header instead of a title."""
        if title.used_width > 1 and self.options.header is None:
            problem = f"{title.used_width} names above {self.width} fields"
            flags = "--skip-rows or --delimiter"
            raise self._build_error(title, f"this could be a title, or {problem}", flags)
        is_pair = self.delimiter == "," and self.width == 2 and not self.options.delimiter
        if is_pair and all(row.cells[1].isdigit() for row in self.rows):
            problem = "this could be two columns, or one with decimal commas"
            raise self._build_error(first, problem, "--delimiter or --decimal")
