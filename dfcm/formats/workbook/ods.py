"""The markup of the sheets in an .ods file, found by byte searches as in `xlsx.py`."""

import html
import re
import zipfile
from collections.abc import Iterator

from dfcm.formats.workbook.cells import Cell, UncachedFormula
from dfcm.formats.workbook.markup import Markup, check_extent

CONTENT_PART = "content.xml"
_CELL_TAGS = b"<table:table-cell", b"<table:covered-table-cell"
_VALUE_TYPE = b"office:value-type"
_HIDDEN = b"collapse", b"filter"
_find_attributes = re.compile(rb"""([\w-]+)=(?:"([^"]*)"|'([^']*)')""").findall
# Matches cells that calamine misreads, and repeated or merged cells.
_search_special_cell = re.compile(
    rb""":(?:number-(?:columns-repeated|\w+-spanned)|formula|time-value|value=["']-?\d{16})"""
).search
_search_tag_end = re.compile(rb"""(?:[^>"']+|"[^"]*"|'[^']*')*+>""").match


def _parse_tag(xml: bytes, start: int) -> tuple[dict[bytes, bytes], int]:
    """Return the attributes of the tag at `start`, without their prefixes, and its end offset."""
    end = match.end() if (match := _search_tag_end(xml, start)) else len(xml)
    return {name: a or b for name, a, b in _find_attributes(xml, start, end)}, end


def _count_cells(row: bytes, start: int, end: int) -> int:
    return sum(row.count(tag, start, end) for tag in _CELL_TAGS)


def _find_special_cells(row: bytes) -> Iterator[tuple[int, int, dict[bytes, bytes]]]:
    """Yield the column index, byte offset and attributes of each special cell in `row`."""
    column = counted_end = search_start = 0
    while match := _search_special_cell(row, search_start):
        start, search_start = row.rfind(b"<", 0, match.start()), match.end()
        if start >= 0 and row.startswith(_CELL_TAGS, start):
            column += _count_cells(row, counted_end, start)
            attributes, counted_end = _parse_tag(row, start)
            yield column, start, attributes
            column += int(attributes.get(b"number-columns-repeated", 1))
            search_start = max(search_start, counted_end)


def _read_override(row: bytes, start: int, attributes: dict[bytes, bytes]) -> Cell:
    """Return the value of a cell that calamine misreads, or None."""
    if attributes.get(b"value-type") == b"error":
        match = re.compile(rb"<text:p>([^<]*)").search(row, start)
        return match[1].decode() if match else "#VALUE!"
    if b"formula" in attributes and b"value-type" not in attributes:
        has_text = row.startswith(b"<text:p", _parse_tag(row, start)[1])
        return None if has_text else UncachedFormula
    if re.fullmatch(rb"-?\d{16,19}", value := attributes.get(b"value", b"")):
        return int(value)
    duration = attributes.get(b"time-value")
    if duration and not re.match(rb"PT([01]?\d|2[0-3])H", duration):
        import pandas as pd

        return pd.Timedelta(duration.decode()).to_pytimedelta()
    return None


def _scan_table(table: bytes, location: str) -> Markup:
    markup, (head, *rows) = Markup(), re.split(rb"<table:table-row(?=[\s>/])", table)
    column = 0
    for match in re.finditer(rb"<table:table-column[\s/]", head):
        attributes, _ = _parse_tag(head, match.start())
        columns = range(column, column + int(attributes.get(b"number-columns-repeated", 1)))
        column = columns.stop
        markup.hidden_columns += [columns] * (attributes.get(b"visibility") in _HIDDEN)

    overrides: list[tuple[range, range, Cell]] = []
    row_index, value_count, bottom, right = 0, 0, (0, 0), (0, 0)
    for row in rows:
        attributes, _ = _parse_tag(row, 0)
        row_indexes = range(row_index, row_index + int(attributes.get(b"number-rows-repeated", 1)))
        markup.hidden_rows += [row_indexes] * (attributes.get(b"visibility") in _HIDDEN)
        last_value = max(row.rfind(_VALUE_TYPE), row.rfind(b"table:formula"))
        width, row_value_count = _count_cells(row, 0, max(last_value, 0)), row.count(_VALUE_TYPE)
        for column, start, attributes in _find_special_cells(row):
            repeat_count = int(attributes.get(b"number-columns-repeated", 1))
            width += (repeat_count - 1) * (start < last_value)
            row_value_count += (repeat_count - 1) * (b"value-type" in attributes)
            last_row = row_index + int(attributes.get(b"number-rows-spanned", 1)) - 1
            last_column = column + int(attributes.get(b"number-columns-spanned", 1)) - 1
            if (last_row, last_column) != (row_index, column):
                markup.merged_ranges.append(((row_index, column), (last_row, last_column)))
            if (value := _read_override(row, start, attributes)) is not None:
                overrides.append((row_indexes, range(column, column + repeat_count), value))
        if width:
            value_count += row_value_count * len(row_indexes)
            bottom = (row_indexes.stop - 1, width - 1)
            right = bottom if bottom[1] > right[1] else right
        row_index = row_indexes.stop
    check_extent(location, bottom, right, value_count)
    for row_indexes, columns, value in overrides:
        markup.overrides |= {(row, column): value for row in row_indexes for column in columns}
    return markup


def scan_ods(archive: zipfile.ZipFile, file_name: str) -> dict[str, Markup]:
    """Check the extent of every sheet, since calamine loads them all, and return their markup."""
    markups = {}
    for table in re.split(rb"<table:table\s", archive.read(CONTENT_PART))[1:]:
        name = html.unescape(_parse_tag(table, 0)[0].get(b"name", b"").decode())
        markups[name] = _scan_table(table, f"{file_name}, sheet {name!r}")
    return markups
