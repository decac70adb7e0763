"""Workbooks, ARFF, amounts, vectors in text and notes must fit like the equivalent Parquet file."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.helpers import generate_three_clusters

pytestmark = pytest.mark.slow
TABLE = generate_three_clusters()


@pytest.fixture
def assert_same_fit(dfcm, tmp_path):
    def assert_same_fit(path, *flags, table=TABLE):
        table.to_parquet(clean := tmp_path / "clean.parquet")
        expected, actual = dfcm.fit(clean, "-c", 3), dfcm.fit(path, "-c", 3, *flags)
        assert_allclose(actual["centers"], expected["centers"], 1e-12)
        assert actual["n_rows"] == len(table)
        return actual

    return assert_same_fit


@pytest.mark.parametrize("suffix", ["xlsx", "ods"])
def test_workbook_title_and_note_are_skipped(suffix, assert_same_fit, dfcm, tmp_path):
    table = TABLE.assign(day=pd.date_range("2024-01-01", periods=60), note='a, "b"\nc')
    with pd.ExcelWriter(path := tmp_path / f"t.{suffix}") as writer:
        pd.DataFrame({"About": ["Read me"]}).to_excel(writer, sheet_name="Notes", index=False)
        rows = [[*table.columns], *table.to_numpy().tolist()]
        sheet = pd.DataFrame([["Sales by shop"], [None], *rows, [None], ["Source: our tills"]])
        sheet.to_excel(writer, sheet_name="Data", index=False, header=False, startrow=2, startcol=1)

    actual = assert_same_fit(path, "-o", tmp_path / "out")

    assert actual["columns"] == ["x0", "x1", "x2"] and list(actual["left_out"]) == ["day", "note"]
    assert set(pd.read_csv(tmp_path / "out/memberships.csv")["note"]) == {'a, "b"\nc'}
    expected = {"format": "workbook", "sheet": "Data", "header": True, "first_row_line": 6}
    assert dfcm.json("inspect", path)["reading"] == expected


def test_multiple_sheets_need_sheet_option(assert_same_fit, dfcm, tmp_path, write):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as writer:
        invalid = (TABLE * 2).astype(object).mask(np.eye(60, 3, -5, bool), "oops")
        invalid.to_excel(writer, sheet_name="2023", index=False)
        TABLE.to_excel(writer, sheet_name="This year", index=False)

    assert_same_fit(path, "--sheet", "this year")
    assert "'2023', 'This year'. Name one with --sheet" in dfcm.error("fit", path, "-c", 3)
    assert "no sheet '2024'" in dfcm.error("fit", path, "-c", 3, "--sheet", 2024)
    assert "cell A7, column 'x0': 'oops'" in dfcm.error("fit", path, "-c", 3, "--sheet", 2023)
    assert "cut.xlsx" in dfcm.error("fit", write(path.read_bytes()[:900], "cut.xlsx"), "-c", 3)


def test_arff_keeps_declared_types(assert_same_fit, dfcm, write):
    text = "% wine\n@RELATION w\n@attribute class {1,2,3}\n@attribute 'made on' DATE \"yyyy\"\n"
    text += "@attribute x0 REAL\n@attribute x1 numeric\n@attribute x2 real\n@data\n"
    text += "".join(f"{i % 3 + 1},2020,{a},{b},{c}\n" for i, (a, b, c) in enumerate(TABLE.values))
    valid, invalid = write(text, "t.arff"), write(text + "4,2020,1,2,3\n", "bad.arff")

    assert assert_same_fit(valid, "--truth", "class")["accuracy"] == 1
    assert dfcm.fit(valid, "-c", 3, "--columns", "x0,class")["columns"][1] == "class=1"
    assert "line 69" in dfcm.error("fit", invalid, "-c", 3)


@pytest.mark.parametrize(
    "delimiter, format_value",
    [
        (",", lambda x: f"${x:,.2f}" if x >= 0 else f"(${-x:,.2f})"),
        (",", lambda x: f"{'-' * (x < 0)}£{abs(x):.2f}"),
        (";", lambda x: f"{x:.2f} €".replace(".", ",")),
        ("\t", lambda x: f"{x:.2f}%"),
    ],
)
def test_amounts_are_parsed(delimiter, format_value, assert_same_fit, tmp_path):
    table = TABLE.assign(x0=(TABLE.x0 * 200 - 500).round(2))
    decimal = "," if delimiter == ";" else "."
    formatted = table.assign(x0=table.x0.map(format_value))
    formatted.to_csv(path := tmp_path / "t.csv", sep=delimiter, decimal=decimal, index=False)

    assert_same_fit(path, table=table)


def test_mixed_currency_signs_are_rejected(dfcm, tmp_path):
    table = pd.concat([TABLE] * 200, ignore_index=True)
    table.assign(x0=["$5", "€5"] * 6000).to_csv(mixed := tmp_path / "mixed.csv", index=False)
    amounts = ["$5", "$6"] * 5999 + ["$5", "€5"]
    table.assign(x0=amounts).to_csv(late := tmp_path / "late.csv", index=False)

    assert "mixed signs" in dfcm.fit(mixed, "-c", 3)["left_out"]["x0"]
    assert "line 12001, column 'x0': '€5' lacks the $" in dfcm.error("fit", late, "-c", 3)


@pytest.mark.parametrize("format_value", [lambda row: str(row.tolist()), str])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_vectors_in_text_cells_are_features(format_value, suffix, assert_same_fit, tmp_path):
    vectors = list(map(format_value, TABLE.to_numpy()))
    table = pd.DataFrame({"name": list("ab") * 30, "embedding": vectors})
    getattr(table, f"to_{suffix}")(path := tmp_path / f"t.{suffix}", index=False)

    assert assert_same_fit(path)["columns"] == ["embedding[0]", "embedding[1]", "embedding[2]"]


def test_eurostat_colon_is_missing(assert_same_fit, write):
    table = TABLE.mask(np.eye(60, 3, -9, bool))

    assert_same_fit(write(table.to_csv(sep="\t", index=False, na_rep=": ")), table=table)


def test_mfuzz_time_row_and_geo_footer_are_skipped(assert_same_fit, dfcm, write):
    table = TABLE.set_axis([f"g{k}" for k in range(60)])
    header, *rows = table.to_csv(sep="\t", index_label="ID").splitlines(True)

    lines = [header, "TIME\t0\t10\t20\n", *rows, "!series_matrix_table_end\n"]
    assert_same_fit(write("".join(lines)))
    assert "line 62" in dfcm.error("fit", write("".join([header, *rows, "g60\n"])), "-c", 3)
