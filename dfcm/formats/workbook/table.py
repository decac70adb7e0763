"""Extracting the table from a sheet: its header, data rows and typed columns."""

import itertools
from typing import NamedTuple

import numpy as np

from dfcm.errors import InputError
from dfcm.formats.source import Column, Columns
from dfcm.formats.text.dialect import DETECTION_SAMPLE_CELLS
from dfcm.formats.text.dropped_lines import build_line_mask
from dfcm.formats.text.header import Header, HeaderDetector, build_column_names
from dfcm.formats.text.notes import MAX_NOTE_ROWS, count_note_rows
from dfcm.formats.text.records import collect_records
from dfcm.formats.workbook.cells import Cell, UncachedFormula, format_cell, format_reference
from dfcm.formats.workbook.columns import TypedColumn, build_columns
from dfcm.formats.workbook.sheets import Sheet
from dfcm.settings import ReadOptions


class SheetTable(NamedTuple):
    sheet_name: str
    location: str
    columns: Columns
    contents: list[TypedColumn]
    row_indexes: np.ndarray  # the sheet row of each table row
    column_indexes: list[int]  # the sheet column of each table column
    header: Header
    decimal: str | None
    warnings: list[str]


def _is_blank(cells: list[Cell] | tuple[Cell, ...]) -> bool:
    return all(cell is None or (type(cell) is str and not cell.strip()) for cell in cells)


def _fill_merged_rows(sheet: Sheet) -> None:
    """Copy the value of each merged range down its first column."""
    for (top, left), (bottom, _) in sheet.markup.merged_ranges:
        column = left - sheet.first_column
        if top < len(sheet.rows) and 0 <= column < len(sheet.rows[top]):
            for row in sheet.rows[top + 1 : bottom + 1]:
                row[column] = sheet.rows[top][column]


def _fill_merged_columns(sheet: Sheet, first_row: int, numeric_columns: set[int]) -> None:
    """Copy merged values across columns, except text into numeric columns."""
    for (top, left), (bottom, right) in sheet.markup.merged_ranges:
        source = left - sheet.first_column
        for row in sheet.rows[max(top, first_row) : bottom + 1] if source >= 0 else ():
            for column in range(source + 1, min(right - sheet.first_column + 1, len(row))):
                if type(row[source]) is not str or column not in numeric_columns:
                    row[column] = row[source]


def _strip_notes(sheet: Sheet, row_indexes: list[int]) -> list[int]:
    """Return `row_indexes` without the notes and blank rows at the end."""

    def strip_blank_rows(indexes: list[int]) -> list[int]:
        blank = itertools.takewhile(lambda index: _is_blank(sheet.rows[index]), reversed(indexes))
        return indexes[: len(indexes) - sum(1 for _ in blank)]

    row_indexes, width = strip_blank_rows(row_indexes), len(sheet.rows[0])
    tail = [[format_cell(c).strip() for c in sheet.rows[k]] for k in row_indexes[-MAX_NOTE_ROWS:]]
    note_count = count_note_rows(tail, width) if width > 1 else 0
    return strip_blank_rows(row_indexes[: len(row_indexes) - note_count])


def _describe_hidden_cells(sheet: Sheet, rows: list[int], columns: list[int]) -> list[str]:
    warnings = []
    for noun, ranges, indexes, remedy in (
        ("row", sheet.markup.hidden_rows, rows, "--where or --drop-lines"),
        ("column", sheet.markup.hidden_columns, columns, "--exclude"),
    ):
        bounds = np.searchsorted(indexes, [(hidden.start, hidden.stop) for hidden in ranges])
        if ranges and (count := int(np.diff(bounds).sum())):
            warnings.append(
                f"{sheet.location} has {count:,} hidden {noun}{'s' * (count > 1)}. Hidden {noun}s "
                f"are read like any other; exclude them with {remedy}."
            )
    return warnings


def _describe_uncached_text(sheet: Sheet, text_columns: set[int], first_row: int) -> list[str]:
    uncached = (key for key, value in sheet.markup.overrides.items() if value is UncachedFormula)
    positions = [(row, k) for row, k in uncached if row >= first_row and k in text_columns]
    if not positions:
        return []
    problem = "formulas without a cached value are read as missing"
    extent = f"{len(positions):,}, from cell {format_reference(min(positions))} on"
    remedy = "Open and save the workbook in a spreadsheet program."
    return [f"{sheet.location}: {problem} ({extent}). {remedy}"]


def extract_table(sheet: Sheet, options: ReadOptions, default_decimal: str | None) -> SheetTable:
    """Find the table in `sheet`, whose merged ranges are filled in place."""
    _fill_merged_rows(sheet)
    is_kept = ~build_line_mask(options.drop_lines, len(sheet.rows))
    is_kept[: options.skip_rows or 0] = False
    row_indexes = _strip_notes(sheet, np.flatnonzero(is_kept).tolist()) if sheet.rows else []
    # Empty columns, such as those between a table and a side note, would hide the header.
    used = [k for k, cells in enumerate(zip(*sheet.rows, strict=True)) if not _is_blank(cells)]
    # The first rows are converted to text, so that header detection is the same as for CSV.
    head = (([format_cell(sheet.rows[i][k]) for k in used], i, i + 1) for i in row_indexes)
    if not (records := collect_records(head, DETECTION_SAMPLE_CELLS)):
        has_formulas = bool(sheet.markup.overrides)
        problem = "has only formulas without cached values" if has_formulas else "is empty"
        raise InputError(f"{sheet.location} {problem}: it has 0 rows.")
    detector = HeaderDetector(sheet.location, records, "\t", options)
    header = detector.detect()
    _fill_merged_columns(sheet, header.data_start, {used[k] for k in detector.numeric_columns})

    row_indexes = [index for index in row_indexes if index >= header.data_start]
    width = len(sheet.rows[0])
    cells = list(zip(*map(sheet.rows.__getitem__, row_indexes), strict=True)) or [()] * width
    header_cells = dict(zip(used, header.names, strict=False))
    kept = [k for k in used if header_cells.get(k) or not _is_blank(cells[k])]
    kept_cells = [cells[k] for k in kept]
    contents, decimal = build_columns(sheet.location, kept_cells, options, default_decimal)
    names, is_index = build_column_names([header_cells.get(k, "") for k in range(width)], width)
    columns = Columns(
        Column(names[k], content.kind, content.array.type, is_index[k], content.is_nominal)
        for k, content in zip(kept, contents, strict=True)
    )
    column_indexes = [sheet.first_column + k for k in kept]
    text_columns = {k for k, c in zip(column_indexes, columns, strict=True) if c.kind != "number"}
    warnings = _describe_hidden_cells(sheet, row_indexes, column_indexes)
    warnings += _describe_uncached_text(sheet, text_columns, header.data_start)
    rows, location = np.array(row_indexes, np.int64), sheet.location
    return SheetTable(
        sheet.name, location, columns, contents, rows, column_indexes, header, decimal, warnings
    )
