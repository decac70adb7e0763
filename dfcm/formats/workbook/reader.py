"""`WorkbookSource`, which loads one sheet into memory as typed columns."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dfcm.errors import InputError
from dfcm.formats.arrow_types import is_number, is_text
from dfcm.formats.source import ColumnArrays, InvalidTextError, ReadRequest, Source, Span
from dfcm.formats.text import numbers
from dfcm.formats.text.dropped_lines import suggest_dropping
from dfcm.formats.text.totals import describe_totals, find_total_rows
from dfcm.formats.workbook.cells import format_reference
from dfcm.formats.workbook.columns import InvalidCell
from dfcm.formats.workbook.sheets import load_sheet
from dfcm.formats.workbook.table import SheetTable, extract_table
from dfcm.io.files import File
from dfcm.settings import ReadOptions


@functools.lru_cache(maxsize=2)
def _load_table(file: File, options: ReadOptions, decimal: str | None, key: str) -> SheetTable:
    """`key` is `Source.cache_key`."""
    return extract_table(load_sheet(file, options.sheet), options, decimal)


class WorkbookSource(Source):
    format, magic = "workbook", b"\xd0\xcf\x11\xe0"
    suffixes = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
    is_secondary_format = True
    is_quick_to_read, output_format = False, "csv"

    def read_head(self, template: Source | None) -> None:
        table = self._get_table()
        self.columns, self.decimal, self.warnings = table.columns, table.decimal, table.warnings
        self.has_names, self.row_count = bool(table.header.names), len(table.row_indexes)
        self.sheet_name, self.first_row_index = table.sheet_name, table.header.data_start

    def _get_table(self) -> SheetTable:
        """The table is cached instead of stored, because a source is pickled with each task."""
        return _load_table(self.file, self.read_options, self.default_decimal, self.cache_key)

    def plan_spans(self, chunk_bytes: int | None, row_bytes: int) -> list[Span]:
        return [Span(0, self.row_count, self.row_count * row_bytes, self.row_count)]

    def describe(self) -> dict[str, object]:
        return {
            "format": self.format,
            "sheet": self.sheet_name,
            "header": self.has_names,
            "first_row_line": self.first_row_index + 1,
            "rows": self.row_count,
        }

    def describe_row(self, span: Span, row: int) -> str:
        table = self._get_table()
        return f"{table.location}, row {table.row_indexes[row] + 1}"

    def _build_error(self, table: SheetTable, index: int, invalid: InvalidCell) -> InvalidTextError:
        name, row_index = self.columns[index].name, int(table.row_indexes[invalid.row])
        reference = format_reference((row_index, table.column_indexes[index]))
        message = f"{table.location}, cell {reference}, column {name!r}: {invalid.problem}"
        if not numbers.is_number(invalid.text):
            message += suggest_dropping(
                self.read_options.drop_lines, row_index, table.header.subheader
            )
        return InvalidTextError(message, name, invalid.text)

    def _read_numbers(self, table: SheetTable, indexes: list[int]) -> list[pa.Array]:
        """Return the columns with `indexes` as numbers, or raise for the topmost invalid cell."""
        arrays, invalid_cells = [], {}
        for index in indexes:
            array = cells = table.contents[index].array
            if invalid := table.contents[index].invalid_cell:
                invalid_cells[index] = invalid
            elif is_text(cells.type):
                array, row = numbers.parse_numbers(cells, self.decimal, self.read_options.na_values)
                if row >= 0:
                    text = cells[row].as_py().strip()
                    problem = numbers.describe_invalid_number(text, self.decimal)
                    invalid_cells[index] = InvalidCell(row, text, problem)
            arrays.append(array)
        if invalid_cells:
            index = min(invalid_cells, key=lambda index: invalid_cells[index].row)
            raise self._build_error(table, index, invalid_cells[index])
        return arrays

    def _check_no_totals(self, table: SheetTable, arrays: list[pa.Array]) -> None:
        vectors = [a.to_numpy(zero_copy_only=False) for a in arrays if is_number(a.type)]
        labels = [content.array for content in table.contents if is_text(content.array.type)]

        def get_line(row: int) -> bytes:
            return "\t".join(cells[row].as_py() or "" for cells in labels).encode()

        if vectors and (rows := find_total_rows(np.column_stack(vectors).astype(float), get_line)):
            row_indexes = table.row_indexes[rows].tolist()
            problem = describe_totals(self.read_options.drop_lines, row_indexes)
            raise InputError(f"{table.location}, row {row_indexes[0] + 1}: {problem}")

    def read(self, span: Span, request: ReadRequest) -> Iterator[ColumnArrays]:
        table = self._get_table()
        values = self._read_numbers(table, self.columns.get_indexes(request.numbers))
        raw = [table.contents[index].array for index in self.columns.get_indexes(request.raw)]
        self._check_no_totals(table, values)
        for start in range(0, self.row_count, size := request.batch_size):
            yield [a.slice(start, size) for a in values], [a.slice(start, size) for a in raw]
