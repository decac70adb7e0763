"""The markup of an .xlsx sheet, found by byte searches because XML parsing is too slow."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

from dfcm.formats.workbook import cells
from dfcm.formats.workbook.cells import Position, UncachedFormula, parse_reference
from dfcm.formats.workbook.markup import Markup, check_extent, is_within_limits

WORKBOOK_PART = "xl/workbook.xml"
_TRUE = rb"""=["'](?:1|true)["']"""


def _read_sheet_xml(archive: zipfile.ZipFile, sheet_name: str) -> bytes:
    sheets = ElementTree.fromstring(archive.read(WORKBOOK_PART)).iterfind(".//{*}sheet")
    attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == sheet_name)
    relation_id = next(value for key, value in attributes.items() if key.endswith("}id"))
    relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(item.attrib["Target"] for item in relations if item.get("Id") == relation_id)
    path = posixpath.normpath(posixpath.join("/xl", target)).lower()
    return archive.read(next(name for name in archive.namelist() if path == f"/{name.lower()}"))


def _get_attribute(tag: bytes, name: bytes) -> bytes:
    match = re.search(rb"""\s%b=["']([^"']*)""" % name, tag)
    return match[1] if match else b""


class _SheetXml:
    def __init__(self, xml: bytes) -> None:
        self.xml = xml
        match = re.search(rb"<(\w+:|)sheetData", xml)
        self.prefix = match[1] if match else b""

    def find_all(self, pattern: bytes, start: int = 0) -> Iterator[re.Match[bytes]]:
        """Search for `pattern`, in which `~` stands for the namespace prefix."""
        return re.compile(pattern.replace(b"~", self.prefix)).finditer(self.xml, start)

    def get_enclosing_tag(self, offset: int, name: bytes) -> bytes:
        opening = b"<%b%b " % (self.prefix, name)
        start = max(self.xml.rfind(opening, max(offset - 4096, 0), offset), 0)
        return self.xml[start : self.xml.find(b">", start)]

    def locate_cell(self, offset: int) -> Position | None:
        reference = _get_attribute(self.get_enclosing_tag(offset, b"c"), b"r")
        return parse_reference(reference) if reference else None

    def check_extent(self, location: str) -> None:
        """Check the cells' extent. The declared dimension may be wrong or include empty cells."""
        last_row_tag = self.get_enclosing_tag(self.xml.rfind(b"<%brow " % self.prefix) + 64, b"row")
        row_count = int(_get_attribute(last_row_tag, b"r") or 2**20)
        wide_columns = set(re.findall(rb""" r=["']([A-Z]{2,3})\d""", self.xml))
        column_count = max(map(cells.parse_column_letters, wide_columns), default=25) + 1
        size, value_tag = row_count * column_count, b"</%bv>" % self.prefix
        if is_within_limits(size, 0) or is_within_limits(size, self.xml.count(value_tag)):
            return
        last_rows: dict[bytes, bytes] = {}
        value_count = 0
        for match in self.find_all(rb"""<~c\s[^>]*?\br=["']([A-Z]+)(\d+)[^>/]*>\s*<~[vif]"""):
            last_rows[match[1]] = match[2]
            value_count += 1
        if positions := [parse_reference(b"".join(item)) for item in last_rows.items()]:
            right = max(positions, key=lambda position: position[1])
            check_extent(location, max(positions), right, value_count)

    def find_uncached_formulas(self, needs_recalculation: bool) -> list[int]:
        """Return their offsets. XlsxWriter stores 0 for every formula and sets fullCalcOnLoad."""
        formula_end = rb"<~f(?:\s[^>]*/>|/>|(?:\s[^>]*)?>[^<]*+</~f>)\s*+"
        has_results = not needs_recalculation or any(self.find_all(formula_end + rb"<~v>(?!0?<)"))
        matches = self.find_all(formula_end + (rb"(?!<~v[^>/]*>[^<]|<~is)" if has_results else b""))
        # A formula that returns "" has the type str and an empty value.
        return [
            match.start()
            for match in matches
            if _get_attribute(self.get_enclosing_tag(match.start(), b"c"), b"t") != b"str"
            or not self.xml.startswith(b"<%bv" % self.prefix, match.end())
        ]


def scan_xlsx(archive: zipfile.ZipFile, sheet_name: str, location: str) -> Markup:
    """Check a sheet's extent, and return its markup. `location` names it in messages."""
    sheet, markup = _SheetXml(_read_sheet_xml(archive, sheet_name)), Markup()
    sheet.check_extent(location)
    data_end = max(sheet.xml.rfind(b"sheetData>"), 0)
    for match in sheet.find_all(rb"""<~mergeCell\s+ref=["']([A-Z]+\d+):([A-Z]+\d+)""", data_end):
        markup.merged_ranges.append((parse_reference(match[1]), parse_reference(match[2])))
    for match in sheet.find_all(rb"hidden" + _TRUE):
        tag = sheet.get_enclosing_tag(match.start(), b"row")
        if match[0] in tag and (row := _get_attribute(tag, b"r")):
            markup.hidden_rows.append(range(int(row) - 1, int(row)))
        elif match[0] in (tag := sheet.get_enclosing_tag(match.start(), b"col")):
            first, last = (int(_get_attribute(tag, name) or 0) for name in (b"min", b"max"))
            markup.hidden_columns.append(range(first - 1, last))
    # calamine reads every number as float64, which rounds a long id.
    for match in sheet.find_all(rb"<~v>(-?\d{16,19})<"):
        cell_type = _get_attribute(sheet.get_enclosing_tag(match.start(), b"c"), b"t")
        if cell_type in (b"", b"n") and (position := sheet.locate_cell(match.start())):
            markup.overrides[position] = int(match[1])
    needs_recalculation = bool(re.search(b"fullCalcOnLoad" + _TRUE, archive.read(WORKBOOK_PART)))
    positions = map(sheet.locate_cell, sheet.find_uncached_formulas(needs_recalculation))
    markup.overrides |= dict.fromkeys(filter(None, positions), UncachedFormula)
    return markup
