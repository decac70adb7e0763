"""Writers of the same rows in several formats, and direct access to a file's `Source`."""

import csv
import datetime

import openpyxl
import pyarrow as pa
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import CoveredTableCell, Table, TableCell, TableRow
from odf.text import P

from dfcm.datasets.discovery import discover_files
from dfcm.datasets.tables.table import Table as InputTable
from dfcm.formats.source import ReadRequest
from dfcm.settings import Settings

COVERED = object()  # in an .ods file, a cell under a merged range


def build_xlsx(rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


def _build_ods_cell(value):
    """Build a cell from a Python value, or from a dict of ODF attributes."""
    if value is COVERED:
        return CoveredTableCell()
    if value is None or isinstance(value, dict):
        return TableCell(**value or {})
    if isinstance(value, bool):
        return TableCell(valuetype="boolean", booleanvalue=str(value).lower())
    if isinstance(value, datetime.date):
        return TableCell(valuetype="date", datevalue=value.isoformat())
    if isinstance(value, datetime.time):
        return TableCell(valuetype="time", timevalue=value.strftime("PT%HH%MM%SS"))
    if isinstance(value, datetime.timedelta):
        hours = value // datetime.timedelta(hours=1)
        return TableCell(valuetype="time", timevalue=f"PT{hours:02}H00M00S")
    if not isinstance(value, str):
        return TableCell(valuetype="float", value=value)
    if value.startswith("="):
        return TableCell(formula=f"of:{value}")
    cell = TableCell(valuetype="string")
    if value.startswith("#"):  # an error, as LibreOffice saves it
        cell = TableCell(valuetype="string", stringvalue="", formula="of:=1/0")
        namespace = "urn:org:documentactualation:names:experimental:calc:xmlns:calcext:1.0"
        cell.setAttrNS(namespace, "value-type", "error")
    cell.addElement(P(text=value))
    return cell


def write_ods(path, rows, row_attributes=None):
    document, table = OpenDocumentSpreadsheet(), Table(name="Sheet")
    document.spreadsheet.addElement(table)
    for index, values in enumerate(rows):
        table.addElement(row := TableRow(**(row_attributes or {}).get(index, {})))
        for value in values or [None]:
            row.addElement(_build_ods_cell(value))
    document.save(path)
    return path


def write_rows(path, rows):
    """Write .xlsx, .ods or .csv. CSV rows are padded to one width, as a spreadsheet does."""
    if path.suffix == ".ods":
        return write_ods(path, rows)
    if path.suffix == ".xlsx":
        build_xlsx(rows).save(path)
        return path
    width = max(map(len, rows))
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([*row, *[None] * (width - len(row))] for row in rows)
    return path


def open_source(path, **options):
    settings = Settings.build(options)
    return InputTable(discover_files([str(path)], settings), settings).sources[0]


def read_raw_columns(source):
    names = [column.name for column in source.columns]
    ((_, arrays),) = source.read(source.plan_spans(None, 1)[0], ReadRequest((), names, 10_000))
    return pa.table(arrays, names=names)
