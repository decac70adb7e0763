"""Parsing a block of text into Arrow columns.

Three strategies are tried, from fastest to most tolerant: Arrow on the original text, Arrow on the
normalized text, and `numbers.parse_numbers` on the normalized text's cells.
"""

import contextlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dfcm.formats.source import ColumnArrays, ReadRequest
from dfcm.formats.text import normalization, numbers
from dfcm.formats.text.commas import describe_ambiguous_choices, is_choice_column
from dfcm.formats.text.dialect import Dialect
from dfcm.formats.text.records import WHITESPACE

# Arrow matches null values exactly, so rarer spellings are left to `numbers.parse_numbers`.
_COMMON_NULLS = "", "NA", "N/A", "NULL", "null", "?", ":"


@dataclass(eq=False)
class ParseError(Exception):
    """An error at a byte `offset` of the file. The reader converts the offset to a line number."""

    offset: int
    problem: str
    column: str | None = None
    cell: str | None = None
    is_invalid_row: bool = False  # the row may be a note or a header rather than data


@dataclass(frozen=True)
class BlockParser:
    dialect: Dialect
    na_values: tuple[str, ...]
    request: ReadRequest

    def parse(self, block: bytes, offset: int, is_last: bool) -> tuple[int, ColumnArrays | None]:
        """Parse the complete records in `block`. Return their length in bytes, and the columns."""
        dialect, delimiter, width = self.dialect, self.dialect.delimiter, len(self.dialect.columns)
        is_padded = b" " in block or (delimiter != "\t" and b"\t" in block)
        is_ambiguous = dialect.is_point_ambiguous and b"." in block
        is_irregular = b'"' in block or delimiter == WHITESPACE or (self.request.raw and is_padded)
        if not (is_irregular or is_ambiguous):
            with contextlib.suppress(pa.ArrowInvalid):
                return len(block), self._read_columns(block, dialect.n_fields)

        normalized = normalization.normalize_block(block, delimiter, width)
        text, consumed_bytes, row_offsets, status, error_offset, n_fields = normalized
        if status == normalization.WRONG_WIDTH:
            problem = f"this row has {n_fields} fields, but the table has {width}."
            remedy = "Correct the row, or check --delimiter."
            raise ParseError(offset + error_offset, f"{problem} {remedy}", is_invalid_row=True)
        # An open quote may still be closed in the next block.
        if status != normalization.OK and (status != normalization.OPEN_QUOTE or is_last):
            column = dialect.columns[min(n_fields, width - 1)].name
            problem = 'a quote is not closed where its field ends. Write "" for a quote in quotes.'
            raise ParseError(offset + error_offset, problem, column)
        if not len(row_offsets):
            return consumed_bytes, None
        if not is_ambiguous:
            with contextlib.suppress(pa.ArrowInvalid):
                return consumed_bytes, self._read_columns(text, width)
        cells, raw = self._read_columns(text, width, as_strings=True)
        return consumed_bytes, (self._parse_cells(cells, offset + row_offsets.astype(int)), raw)

    def _read_columns(
        self, text: bytes | np.ndarray, n_fields: int, as_strings: bool = False
    ) -> ColumnArrays:
        """Parse `text` with Arrow. With `as_strings`, numeric columns are not converted."""
        dialect, use_threads = self.dialect, self.request.use_threads
        numeric = [str(dialect.columns.find_index(name)) for name in self.request.numbers]
        raw = [str(dialect.columns.find_index(name)) for name in self.request.raw]
        types = dict.fromkeys(numeric, pa.string() if as_strings else pa.float64())
        types |= dict.fromkeys(map(str, range(len(dialect.columns), n_fields)), pa.null())
        size = len(text) // (4 if use_threads and not as_strings else 1) + 1
        keys, is_normalized = list(map(str, range(n_fields))), type(text) is not bytes

        def read_csv(types: dict[str, pa.DataType]) -> dict[str, pa.ChunkedArray]:
            table = pa.csv.read_csv(
                pa.BufferReader(pa.py_buffer(text)),
                pa.csv.ReadOptions(use_threads=use_threads, block_size=size, column_names=keys),
                pa.csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=is_normalized),
                pa.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    include_columns=list(types),
                    null_values=[*_COMMON_NULLS, *self.na_values],
                    decimal_point=dialect.decimal or ".",
                ),
            )
            return dict(zip(types, table.columns, strict=True))

        columns = read_csv(types | dict.fromkeys(raw, pa.string()))
        values = [columns[key] for key in numeric]
        # A column requested both raw and as numbers was read as strings: cast it, or parse again.
        if types.keys() & set(raw) and not as_strings:
            values = self._cast_numbers(values) or [*map(read_csv(types).__getitem__, numeric)]
        return values, [columns[key] for key in raw]

    def _cast_numbers(self, columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray] | None:
        """Return the columns as float64, or None if their text needs the CSV parser's rules."""
        if self.dialect.decimal != "," and not self.na_values:
            with contextlib.suppress(pa.ArrowInvalid):
                return [column.cast(pa.float64()) for column in columns]
        return None

    def _parse_cells(self, columns: list[pa.ChunkedArray], offsets: np.ndarray) -> list[pa.Array]:
        """Convert string `columns` to float64. `offsets` has the file offset of each row."""
        decimal, names = self.dialect.decimal, self.request.numbers
        marks = ",." if self.dialect.is_point_ambiguous else ","
        results = [numbers.parse_numbers(x, decimal, self.na_values, marks) for x in columns]
        if invalid := [(row, index) for index, (_, row) in enumerate(results) if row >= 0]:
            row, index = min(invalid)
            cell, offset = columns[index][row].as_py(), int(offsets[row])
            problem = numbers.describe_invalid_number(cell, decimal)
            raise ParseError(offset, problem, names[index], cell, not numbers.is_number(cell))
        if self.dialect.delimiter == "," and decimal is None:
            for name, cells in zip(names, columns, strict=True):
                self._check_not_choices(name, cells, offsets)
        return [values for values, _ in results]

    def _check_not_choices(self, name: str, cells: pa.ChunkedArray, offsets: np.ndarray) -> None:
        """Raise for a cell such as "1,3" in a file whose first rows have no decimal mark."""
        import pyarrow.compute as pc

        if (row := pc.index(pc.match_substring(cells, ","), True).as_py()) < 0:
            return
        missing = numbers.get_null_spellings(self.na_values)
        if is_choice_column([c for c in cells.unique().to_pylist() if c.lower() not in missing]):
            problem = describe_ambiguous_choices(cells[row].as_py())
            raise ParseError(int(offsets[row]), problem, name)
