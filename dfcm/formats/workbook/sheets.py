"""Opening a workbook, selecting the sheet with the table, and loading its cells."""

import io
import zipfile
import zlib
from typing import NamedTuple
from xml.etree import ElementTree

from dfcm.errors import InputError, suggest_name
from dfcm.formats.text import numbers
from dfcm.formats.workbook.cells import Cell
from dfcm.formats.workbook.markup import Markup, SheetTooLargeError, check_extent
from dfcm.formats.workbook.ods import CONTENT_PART, scan_ods
from dfcm.formats.workbook.xlsx import WORKBOOK_PART, scan_xlsx
from dfcm.formatting import normalize_name
from dfcm.io.files import File
from dfcm.limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES

_ARCHIVE_ERRORS = zipfile.BadZipFile, zlib.error, ElementTree.ParseError
_MIN_TABLE_ROWS, _ROWS_TO_INSPECT = 3, 200  # a sheet with fewer numeric rows is a cover or notes


class Sheet(NamedTuple):
    name: str
    location: str  # the file and the sheet, for messages
    rows: list[list[Cell]]  # equally long; they start at row 0 and at `first_column`
    first_column: int
    markup: Markup


class _Workbook:
    def __init__(self, file: File) -> None:
        from python_calamine import CalamineWorkbook

        with file.open() as stream:
            content = stream.read(MAX_WORKBOOK_BYTES + 1)
            is_zip = zipfile.is_zipfile(buffer := io.BytesIO(content))
            archive = zipfile.ZipFile(buffer) if is_zip else None
            parts = {part.filename: part.file_size for part in archive.filelist} if archive else {}
        if max(len(content), sum(parts.values())) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{file.name} is past the limit of 1 GB unpacked. Save it as CSV.")
        self.file_name = file.name
        self.xlsx_archive = archive if WORKBOOK_PART in parts else None
        self.ods_markups = scan_ods(archive, file.name) if archive and CONTENT_PART in parts else {}
        self.reader = CalamineWorkbook.from_filelike(io.BytesIO(content))

    def load_sheet(self, name: str) -> Sheet:
        location, markup = f"{self.file_name}, sheet {name!r}", self.ods_markups.get(name)
        if self.xlsx_archive:
            markup = scan_xlsx(self.xlsx_archive, name, location)
        sheet = self.reader.get_sheet_by_name(name, load_merged_cells=markup is None)
        markup = markup or Markup(sheet.merged_cell_ranges)
        (first_row, first_column), end = sheet.start or (0, 0), sheet.end or (-1, -1)
        check_extent(location, end, end, MAX_SHEET_CELLS)
        rows: list[list[Cell]] = sheet.to_python(preserve_errors=True, empty_as_none=True)

        # Overridden cells may lie outside calamine's range, if it considers them empty.
        row_count = max([end[0], *(row for row, _ in markup.overrides)]) + 1
        columns = {column for _, column in markup.overrides} | {first_column, end[1]}
        left, right = min(columns - {-1}), max(columns)
        if (left, right) != (first_column, end[1]):
            left_padding, right_padding = [None] * (first_column - left), [None] * (right - end[1])
            rows = [left_padding + row + right_padding for row in rows]
        rows[:0] = ([None] * (right - left + 1) for _ in range(first_row))
        rows += ([None] * (right - left + 1) for _ in range(row_count - len(rows)))
        for (row, column), value in markup.overrides.items():
            rows[row][column - left] = value
        return Sheet(name, location, rows, left, markup)

    def load_named_sheet(self, name: str) -> Sheet:
        names = {normalize_name(each): each for each in self.reader.sheet_names}
        if normalize_name(name) not in names:
            hint = suggest_name(name, names.values()) or f" It has {', '.join(names.values())}."
            raise InputError(f"{self.file_name} has no sheet {name!r}.{hint}")
        return self.load_sheet(names[normalize_name(name)])

    def load_only_table(self) -> Sheet:
        """Load the one visible sheet that has rows of numbers, unless a sheet of text is longer."""
        from python_calamine import SheetTypeEnum, SheetVisibleEnum

        expected = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
        names = [s.name for s in self.reader.sheets_metadata if (s.typ, s.visible) == expected]
        if len(names) == 1:
            return self.load_sheet(names[0])
        numeric_lengths, text_lengths, loaded = {}, {}, None
        for name in names:
            try:
                sheet = self.load_sheet(name)
            except SheetTooLargeError:
                numeric_lengths[name] = 0
                continue
            rows = [row for row in sheet.rows if row.count(None) < len(row)]
            if sum(map(_has_number, rows[:_ROWS_TO_INSPECT])) >= _MIN_TABLE_ROWS:
                numeric_lengths[name], loaded = len(rows), sheet
            else:
                text_lengths[name] = sum(len(row) - row.count(None) > 1 for row in rows)
        min_length = max([_MIN_TABLE_ROWS - 1, *numeric_lengths.values()]) + 1
        tables = [n for n in names if n in numeric_lengths or text_lengths[n] >= min_length]
        if len(tables) != 1:
            listed = ", ".join(map(repr, tables or self.reader.sheet_names))
            problem = f"{self.file_name} has several sheets: {listed}."
            raise InputError(f"{problem} Name one with --sheet.")
        return loaded or self.load_sheet(tables[0])


def _has_number(row: list[Cell]) -> bool:
    return any(
        numbers.has_number(cell.strip()) if type(cell) is str else type(cell) in (int, float)
        for cell in row
    )


def load_sheet(file: File, name: str | None) -> Sheet:
    """Load the sheet `name`, or else the only one with a table."""
    from python_calamine import CalamineError

    try:
        workbook = _Workbook(file)
        return workbook.load_only_table() if name is None else workbook.load_named_sheet(name)
    except InputError:
        raise
    except (CalamineError, *_ARCHIVE_ERRORS, ValueError, KeyError, StopIteration) as error:
        raise InputError(f"{file.name} is damaged, protected or no workbook: {error}") from None
