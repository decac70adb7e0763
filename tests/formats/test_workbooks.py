"""Cell types, formulas, merged ranges and size limits of workbooks."""

import datetime
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from dfcm import InputError, read_array
from tests.formats import helpers
from tests.formats.helpers import build_xlsx, open_source, read_raw_columns, write_ods, write_rows

HEADER = ["x", "y"]
ROWS = [[index % 7 + 0.5, index * index % 11 + 0.25] for index in range(30)]
DAY, NOON = datetime.date(2024, 1, 31), datetime.datetime(2024, 1, 31, 12)
HOUR, LONG_ID = datetime.timedelta(hours=1), 1234567890123456789


@pytest.fixture(params=["xlsx", "ods"])
def path(request, tmp_path):
    return tmp_path / f"t.{request.param}"


def add_column(name, cells):
    return [[*HEADER, name], *([*row, cell] for row, cell in zip(ROWS, cells, strict=True))]


def replace_in_sheet_xml(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    assert old in parts[sheet]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(old, new) if name == sheet else content)


# Each column's cells, kind, type, and values if they differ from the cells.
TYPED_COLUMNS = {
    "count": ([1, 2, None], "number", pa.int64(), None),
    "length": ([2.617, "NA", 3], "number", pa.float64(), [2.617, None, 3]),
    "as_text": ([" 1.5", "2", 4.25], "number", pa.float64(), [1.5, 2, 4.25]),
    "long_id": ([str(LONG_ID), "n/a", 7], "number", pa.int64(), [LONG_ID, None, 7]),
    "longer_id": (["1" * 22, "2" * 22, "3" * 22], "text", pa.string(), None),
    "zip": (["10001", 94105, "00501"], "text", pa.string(), ["10001", "94105", "00501"]),
    "region": (["NA", "EU", None], "text", pa.string(), None),
    "price": (["$1,200", "$3", "$4.50"], "written", pa.string(), None),
    "flag": ([True, False, None], "other", pa.bool_(), None),
    "day": ([DAY, "NA", DAY], "other", pa.date32(), [DAY, None, DAY]),
    "at": ([DAY, NOON, None], "other", pa.timestamp("s"), [NOON - 12 * HOUR, NOON, None]),
    "clock": ([NOON.time()] * 3, "other", pa.time32("s"), None),
    "duration": ([HOUR, 49 * HOUR, None], "other", pa.duration("s"), None),
    "nothing": ([None] * 3, "empty", pa.null(), None),
}


@pytest.mark.parametrize("step", [1, -1])
def test_column_types_follow_all_cells_in_any_order(path, step):
    rows = list(zip(*(cells for cells, *_ in TYPED_COLUMNS.values()), strict=True))

    source = open_source(write_rows(path, [list(TYPED_COLUMNS), *rows[::step]]))

    table = read_raw_columns(source)
    for name, (cells, kind, arrow_type, values) in TYPED_COLUMNS.items():
        column = source.columns.get(name)
        assert (column.kind, column.type, table[name].type) == (kind, arrow_type, arrow_type), name
        assert table[name].to_pylist()[::step] == (values or cells), name


def test_long_integer_cells_keep_their_digits(path):
    write_rows(path, add_column("id", [LONG_ID if path.suffix == ".ods" else 777] * 30))
    if path.suffix == ".xlsx":  # openpyxl would round it
        replace_in_sheet_xml(path, b">777<", b">%d<" % LONG_ID)

    assert set(read_raw_columns(open_source(path))["id"].to_pylist()) == {LONG_ID}


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_decimal_commas_in_text_do_not_affect_numeric_cells(path, options):
    write_rows(path, [HEADER, [2.617, "7,5"], [1.234, "8,25"], [3.5, 1.125]])

    assert_array_equal(read_array(path, **options), [[2.617, 7.5], [1.234, 8.25], [3.5, 1.125]])


def test_ambiguous_text_number_needs_decimal_option(path):
    write_rows(path, [HEADER, [2.5, "1,234"], [1.5, "2,345"]])

    with pytest.raises(InputError, match=r"cell B2, column 'y': '1,234'.*with decimal"):
        read_array(path).compute()
    assert_array_equal(read_array(path, decimal="."), [[2.5, 1234], [1.5, 2345]])


@pytest.mark.parametrize("cell", ["oops", "#DIV/0!"])
def test_invalid_cell_is_an_error_only_in_a_feature(dfcm, path, tmp_path, cell):
    write_rows(path, add_column("z", [*range(0, 56, 2), "#N/A", cell]))

    error = dfcm.error("fit", path, "-c", 2)
    dfcm.fit(path, "-c", 2, "--exclude", "z", "-o", tmp_path / "out")

    assert f"sheet 'Sheet', cell C31, column 'z': {cell!r} is not a number" in error
    assert pd.read_csv(tmp_path / "out/memberships.csv").z.iloc[-1] == cell
    assert_array_equal(read_array(path, na_values=[cell])[-3:, 2], [54, np.nan, np.nan])


def test_uncached_formula_error_names_cell(dfcm, path):
    write_rows(path, add_column("z", ["=1+1"] * 30))

    error = dfcm.error("fit", path, "-c", 2)

    assert "cell C2, column 'z': the formula has no cached value" in error
    assert_array_equal(read_array(path, exclude="z"), ROWS)


def test_cached_formula_values_are_read_unless_all_are_placeholders(tmp_path):
    write_rows(path := tmp_path / "t.xlsx", add_column("z", ["=1+1", "=0"] * 15))
    replace_in_sheet_xml(path, b"<v />", b"<v>0</v>")  # as XlsxWriter saves formulas

    with pytest.raises(InputError, match=r"cell C2.*no cached value"):
        read_array(path).compute()
    replace_in_sheet_xml(path, b"1+1</f><v>0", b"1+1</f><v>2")
    assert_array_equal(read_array(path)[:, 2], [2, 0] * 15)


def test_uncached_formula_in_text_column_is_a_warning(path):
    (warning,) = open_source(write_rows(path, add_column("z", ["a", "=A1"] * 15))).warnings

    assert "without a cached value are read as missing (15, from cell C3 on)" in warning


def test_merged_ranges_are_filled_but_a_merged_title_is_no_header(path):
    rows = [["Sales by region"], *add_column("region", ["North", *[None] * 29])]
    rows[-1][1] = None
    if path.suffix == ".xlsx":
        workbook = build_xlsx(rows)
        for cells in ("A1:C1", "C3:C32", "A32:B32"):
            workbook.active.merge_cells(cells)
        workbook.save(path)
    else:
        for row in rows[3:]:
            row[2] = helpers.COVERED
        rows[0][0] = {"valuetype": "string", "stringvalue": "Sales", "numbercolumnsspanned": 3}
        rows[2][2] = {"valuetype": "string", "stringvalue": "North", "numberrowsspanned": 30}
        rows[-1][0] = {"valuetype": "float", "value": 1.5, "numbercolumnsspanned": 2}
        rows[-1][1] = helpers.COVERED
        write_ods(path, rows)

    table = read_raw_columns(open_source(path))

    assert table["region"].to_pylist() == ["North"] * 30
    assert table.to_pylist()[-1] == {"x": 1.5, "y": 1.5, "region": "North"}


def test_hidden_rows_are_counted_in_a_warning(dfcm, path):
    rows, hidden = [["Title"], HEADER, *ROWS], [0, 4, 5, 9]
    if path.suffix == ".xlsx":
        workbook = build_xlsx(rows)
        for index in hidden:
            workbook.active.row_dimensions[index + 1].hidden = True
        workbook.active.column_dimensions["B"].hidden = True
        workbook.save(path)
    else:
        write_ods(path, rows, {index: {"visibility": "filter"} for index in hidden})

    source = open_source(path)

    assert source.warnings[0] in dfcm.fit(path, "-c", 2)["warnings"]
    assert "has 3 hidden rows" in source.warnings[0] and source.row_count == 30
    assert ("has 1 hidden column." in source.warnings[-1]) == (path.suffix == ".xlsx")


def test_percentage_cell_is_its_stored_value_and_text_is_as_written(tmp_path):
    workbook = build_xlsx([HEADER, [0.45, "45%"], [0.5, "50%"]])
    for cell in workbook.active["A"]:
        cell.number_format = "0%"
    workbook.save(path := tmp_path / "t.xlsx")

    assert_array_equal(read_array(path), [[0.45, 45], [0.5, 50]])


@pytest.mark.parametrize("template", ["{}", "${}", "answer {}"])
def test_sheet_of_text_beside_a_numeric_summary_needs_sheet_option(tmp_path, template):
    workbook = build_xlsx([HEADER, *([template.format(x) for x in row] for row in ROWS)])
    summary = workbook.create_sheet("Summary")
    for row in ROWS[:4]:
        summary.append(row)
    workbook.save(path := tmp_path / "t.xlsx")

    with pytest.raises(InputError, match=r"'Sheet', 'Summary'\. Name one with .*sheet"):
        read_array(path)


@pytest.mark.parametrize(
    ("reference", "row", "column"),
    [("XFD3100", 3100, 16384), ("XFD1000", 1000, 16384), ("J1048576", 2**20, 10)],
)
def test_distant_cell_is_rejected_before_loading(path, monkeypatch, reference, row, column):
    if path.suffix == ".xlsx":
        workbook = build_xlsx([HEADER, *ROWS])
        workbook.active[reference] = "x"
        workbook.save(path)
    else:
        rows = [HEADER, *ROWS, [], [{"numbercolumnsrepeated": column - 1}, "x"]]
        write_ods(path, rows, {31: {"numberrowsrepeated": row - 32}})
    monkeypatch.delattr("python_calamine.CalamineWorkbook.get_sheet_by_name")

    with pytest.raises(InputError, match=f"sheet 'Sheet' extends to cell {reference},"):
        read_array(path)


def test_distant_formatting_and_side_note_are_accepted(tmp_path):
    workbook = build_xlsx([HEADER, *ROWS])
    workbook.active["XFD3100"].number_format = "0%"
    workbook.active["Z5"] = "checked"
    workbook.save(path := tmp_path / "t.xlsx")

    assert [column.name for column in open_source(path).columns] == [*HEADER, "column_26"]
    assert_array_equal(read_array(path), ROWS)


def test_header_and_skip_rows_options(path):
    write_rows(path, [[], [9, 9], [2019, 2020], [5, 3], [8, 1]])

    assert len(read_array(path, skip_rows=2, header=False)) == 3
    table = read_raw_columns(open_source(path, skip_rows=2, header=True))
    assert table.to_pydict() == {"2019": [5, 8], "2020": [3, 1]}


def test_empty_sheet_is_rejected(path):
    with pytest.raises(InputError, match="is empty"):
        read_array(write_rows(path, [[]]))
