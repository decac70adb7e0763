"""Delimited text in the dialects that spreadsheets and other tools export."""

import bz2
import csv
import gzip
import io
import re
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from dfcm import InputError, read_array
from tests.helpers import generate_blobs, generate_three_clusters, to_frame

VALUES = [[1.5, 20], [-2.25, 1300], [7.5, 4]]
CLEAN = "x,y\n1.5,20\n-2.25,1300\n7.5,4\n"
DIALECTS = {
    "semicolons and decimal commas": "x;y\n1,5;20\n-2,25;1300\n7,5;4\n",
    "thousands points": "x;y\n1,5;20\n-2,25;1.300\n7,5;4\n",
    "thousands commas": 'x,y\n1.5,20\n-2.25,"1,300"\n7.5,4\n',
    "quoted decimal commas": 'x,y\n"1,5",20\n"-2,25",1300\n"7,5",4\n',
    "pipes": CLEAN.replace(",", "|"),
    "aligned": "    x     y\n  1.5    20\n-2.25  1300 \n  7.5\t4\n",
    "aligned decimal commas": "x y\n1,5 20\n-2,25 1300\n7,5 4\n",
    "extra tabs": "1.5\t20\n-2.25\t\t1300\n7.5\t4\n",
    "no header": CLEAN[4:],
    "no last line end": CLEAN[:-1],
    "old Mac": CLEAN.replace("\n", "\r"),
    "UTF-16, as Excel saves it": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, high byte first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "BOM": "\ufeff" + CLEAN,
    "BOM and no header": "\ufeff" + CLEAN[4:],
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Sales of 2024\n\n" + CLEAN,
    "title in a sheet": "Sales,\n,\n" + CLEAN,
    "comments": "# made by hand, 2024\n# units: cm, g\n" + CLEAN,
    "comment as header": "# x y\n1.5 20\n-2.25 1300\n7.5 4\n",
    "blank lines, and bare rows at the end": "x,y\n\n1.5,20\n  \n-2.25,1300\n7.5,4\n,\n,\n",
    "trailing separators": "x,y,\n1.5,20,\n-2.25,1300,\n7.5,4,\n",
    "trailing separators in rows": "x,y\n1.5,20,\n-2.25,1300,\n7.5,4\n",
    "padding": 'x , y\n 1.5 , "20"\n-2.25, 1300 \n7.5,4\n',
    "a space after each comma": "id, name, x, y\n1, Ann Lee, 1.5, 20\n2, Bo, -2.25, 1300\n"
    "3, Cy, 7.5, 4\n",
    "signs and exponents": "x,y\n+15e-1,2E1\n\u22122.25,1300\n7.5,4.\n",
    "line breaks in quotes": 'x,note,y\n1.5,"a\n1,b,2",20\n-2.25,"""",1300\n7.5,5" nail,4\n',
    "row names from R": '"x" "y"\n"1" 1.5 20\n"2" -2.25 1300\n"3" 7.5 4\n',
    "index from pandas": ",x,y\n0,1.5,20\n5,-2.25,1300\n7,7.5,4\n",
    "dates with spaces": "date,x,y\n18 Jan 2024,1.5,20\n9 Feb 2024,-2.25,1300\n1 May 2024,7.5,4\n",
    "addresses, no header": "4312 Main St,1.5,20\n7001 High St,-2.25,1300\n1200 Elm St,7.5,4\n",
    "dates and tabs, no header": "18 Jan 24\t1.5\t20\n9 Feb 24\t-2.25\t1300\n1 May 24\t7.5\t4\n",
    "lists in a cell": "tags,x,y\n123;456;789,1.5,20\n124;457;780,-2.25,1300\n1;2;3,7.5,4\n",
    "a year in the title": "Survey,2024,\nname,x,y\na,1.5,20\nb,-2.25,1300\nc,7.5,4\n",
    "details above": "Rate,100\nOperator,Bob\n\n" + CLEAN,
    "years as names": "country,2020,2010\na,1.5,20\nb,-2.25,1300\nc,7.5,4\n",
    "a name and a year": "height,2024\n" + CLEAN[4:],
    "groups above names": ",size,\nname,x,y\na,1.5,20\nb,-2.25,1300\nc,7.5,4\n",
}


@pytest.mark.parametrize("kind", DIALECTS)
def test_dialect_matches_standard_csv(write, kind):
    assert_array_equal(read_array(write(DIALECTS[kind])), VALUES)


def build_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.CSV.GZ", gzip.compress(CLEAN[:11].encode()) + gzip.compress(CLEAN[11:].encode())),
        ("t.csv.bz2", bz2.compress(CLEAN.encode())),
        ("t.csv.zst", pa.compress(CLEAN.encode(), "zstd", asbytes=True)),
        ("t.zip", build_zip({"10.csv": "y,X\n4,7.5", "2.csv": CLEAN[:-6], "README.txt": "1,2"})),
    ],
    ids=["gz", "bz2", "zst", "zip"],
)
def test_compressed_and_truncated_files(write, name, content):
    assert_array_equal(read_array(write(content, name)), VALUES)
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_array(write(content[:-9], name)).compute()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_other_encoding_needs_option(dfcm, write, encoding):
    path = write(CLEAN.replace("x", "°C").encode(encoding))

    assert "table.csv, line 1" in (error := dfcm.error("fit", path, "-c", 2))
    assert "--encoding" in error
    assert dfcm.fit(path, "-c", 2, "--encoding", encoding)["columns"] == ["°C", "y"]


def test_missing_value_spellings(write):
    spellings = ["", "NA", "n/a", "NaN", "?", " ? ", "null", "#N/A", "-", "gone", "-200.0"]
    path = write("x,y\n1.5,2\n" + "".join(f"3,{spelling}\n" for spelling in spellings))

    actual = read_array(path, na_values="gone,-200").compute()

    assert_array_equal(actual[:, 1], [2] + [np.nan] * len(spellings))


@pytest.mark.parametrize(
    ("text", "option", "expected"),
    [
        ("x;y\n1,234;5\n2,345;6\n", {"decimal": ","}, [[1.234, 5], [2.345, 6]]),
        ("x;y\n1.234;5\n2.345;6\n", {"decimal": ","}, [[1234, 5], [2345, 6]]),
        ('x,y\n"1,234",5\n7,6\n', {"decimal": "."}, [[1234, 5], [7, 6]]),
        ("x;y\n4.437;8,5\n5.111;2\n", {"decimal": ","}, [[4437, 8.5], [5111, 2]]),
        ("height\n1,5\n2,5\n", {"decimal": ","}, [[1.5], [2.5]]),
        ("2019,2020\n5,3\n8,1\n", {"header": True}, [[5, 3], [8, 1]]),
        ("x,y\n1,5,2,5\n3,5,7,5\n", {"skip_rows": 1}, [[1, 5, 2, 5], [3, 5, 7, 5]]),
    ],
)
def test_ambiguous_file_needs_option(write, text, option, expected):
    remedy = rf"line \d.* (with|Specify|or) {next(iter(option))}(\.|=| or )"
    with pytest.raises(InputError, match=remedy):
        read_array(write(text)).compute()

    assert_array_equal(read_array(write(text), **option), expected)


@pytest.mark.parametrize(("d", "index"), [(3, True), (3, False), (1, True)])
def test_numbered_columns_from_pandas(write, d, index):
    X = generate_blobs(30, d, 2)[0]

    assert_array_equal(read_array(write(pd.DataFrame(X).to_csv(index=index))), X)


def build_csv(first_line, cell="{:.3f}"):
    X = np.random.default_rng(0).uniform(10, 90, (30, 3))
    return first_line + "".join(
        f"\nr{k}," + ",".join(map(cell.format, row)) for k, row in enumerate(X)
    )


@pytest.mark.parametrize(
    "text",
    [
        build_csv("sample,400.5,401.0,401.5"),
        build_csv("gene,0,0.5,2"),
        build_csv("bob,5,12,40"),
        build_csv("gene,0,2,24", "{:.0f}"),
        build_csv(",40,20,50", "{:.0f}"),
        build_csv("r99,400,900,700", "{:.0f}"),
        "id,10,20,50"
        + "".join(f"\n{k},{k * 7 % 50},{k * 11 % 60},{k * 13 % 70}" for k in range(30)),
        build_csv("Country,20,50,30", "{:.0f}").replace("Country", "Big country"),
        build_csv("respondent,1,2,3", "{:.0f}"),
        build_csv("country,2000,2005,2015", "{:.0f}"),
    ],
    ids=lambda text: text[:12],
)
def test_ambiguous_first_row_needs_header_option(write, text):
    with pytest.raises(InputError, match=r"line 1.* header=True.* header=False"):
        read_array(write(text))

    assert [len(read_array(write(text), header=has)) for has in (True, False)] == [30, 31]


@pytest.mark.parametrize("header", ["", ",x,x,z\n"])
@pytest.mark.parametrize("first", ["bob,NA,?,-", "bob,,,", "NA,NA,NA,NA", "bob,,7,"])
def test_first_row_with_missing_values_is_data(write, header, first):
    assert read_array(write(build_csv(header + first))).shape == (31, 3)


def test_predict_defaults_to_decimal_mark_of_fit(dfcm, write, tmp_path):
    path = write("x\ty\n4.085\t400\n1.200\t7\n9.500\t80\n")
    fitted = dfcm.fit(path, "-c", 2, "--decimal", ",", "-o", tmp_path / "fit")

    predicted = dfcm.json("predict", tmp_path / "fit", path, "-o", tmp_path / "new")

    assert predicted["objective"] == pytest.approx(fitted["objective"])


def test_directory_skips_only_metadata_files(write, tmp_path):
    for name in ("license-2024.csv", "notice 1.csv", "LICENSE.txt", "_part.csv"):
        write(CLEAN, f"a [1]/{name}")

    actual = [len(read_array(f"{tmp_path}/a [1]{end}")) for end in ("", "/*.csv", "/_*.csv")]

    assert actual == [6, 6, 3]


def test_column_is_numeric_if_numeric_in_any_file(dfcm, write, tmp_path):
    write("x,z\n1,pending\n", "data/1.csv")
    write("x,z\n2,5\n3,8\n", "data/2.csv")

    assert "1.csv, line 2, column 'z'" in dfcm.error("fit", tmp_path / "data", "-c", 2)


def build_long_csv(invalid_row, line=30_000):
    lines = ["name,x,y", *(f"n{k},{k % 97}.5,{k % 89}.25" for k in range(40_000))]
    lines[line - 1] = invalid_row
    return "\r\n".join(lines) + "\r\n"


@pytest.mark.slow
@pytest.mark.parametrize("line", [3, 30_000, 40_001])
@pytest.mark.parametrize(
    ("invalid_row", "message"),
    [
        ("a,1.5,oops", ", column 'y': 'oops' is not a number"),
        ("a,1.5", ": this row has 2 fields"),
        ("a,1.5,2,3", ": this row has 4 fields"),
        ('"a,1.5,2', ", column 'name': a quote is not closed"),
        ("a,-inf,2", ", column 'x': the value is infinite"),
        ("a,1.5,-2", ", column 'y': the weight is -2"),
    ],
)
def test_error_has_file_line_and_column(dfcm, write, monkeypatch, invalid_row, message, line):
    monkeypatch.setattr("dfcm.execution.engine.Engine.min_chunk_bytes", 2**16)

    error = dfcm.error("fit", write(build_long_csv(invalid_row, line)), "-c", 2, "--weights", "y")

    assert f"table.csv, line {line}{message}" in error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no numeric column|are 0"),
        ("a,b\nu,v\nw,z\n", "no numeric column"),
        ("oops,2,3\n4,5,6\n7,8,1\n", "line 1, column 'column_1'"),
        ("1,2\n4,5,6\n7,8,1\n3,2,1\n", "line 1: this row has 2"),
        ("x,y\ncm,kg\n1,2\n3,5\n", "line 2, column 'x'"),
        ("name,x\na,1\nb,2\nTotal,3\n", "line 4.*totals"),
        ("name x\nTotally 1\nb 2\nTotal 3\n", "line 4.*totals"),
        ("name,x,y\na,1,5\nb,2,5\nc,4,1\nd,2,2\n,9,13\n", "line 6.*totals"),
        ("x;y\n" + "1;2\n3;7\n" * 30_000 + "1.234;5\n", "line 60002.*two ways"),
        ("x,y\n1,2\n3," + "9" * 2**25, "limit of 16 MB"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_files_are_rejected(dfcm, write, text, message):
    assert re.search(message, dfcm.error("fit", write(text), "-c", 2))


def test_encoding_error_has_line_number(dfcm, write):
    path = write(build_long_csv("caf\xe9,1,2").encode("cp1252"))

    assert "line 30000: this is not utf-8" in dfcm.error("fit", path, "-c", 2)


def test_initially_empty_columns_are_typed(dfcm, write):
    rows = [f"{k % 7}.5,,," for k in range(30_000)] + ["1,4,late,", "2,9,text,"]
    path = write("\n".join(["x,late_number,late_text,never", *rows]))

    summary = dfcm.fit(path, "-c", 2)

    assert summary["columns"] == ["x", "late_number"]
    assert summary["left_out"] == {"late_text": "text", "never": "empty"}


@pytest.mark.slow
def test_quoted_line_breaks_across_chunks(write, small_chunks):
    X = generate_blobs(600, 2, 2)[0]
    path = write(to_frame(X).assign(note="a\n1,2,b\n3,4,c\n" * 3).to_csv(index=False))

    assert_array_equal(read_array(path), X)


def test_files_are_matched_by_column_name(dfcm, write, tmp_path):
    write("x,y\n1.5,20\n", "data/1.csv")
    write("Y ;X\n1300;-2,25\n", "data/2.csv")
    write("x,y\n", "data/3.csv")
    write("x,y\n7.5,4\n", "data/10.csv")
    assert_array_equal(read_array(tmp_path / "data"), VALUES)

    write("x\n3\n", "data/11.csv")
    assert "11.csv has no column 'y'" in dfcm.error("fit", tmp_path / "data", "-c", 2)


DELIMITERS, LINE_ENDS = [",", ";", "\t", "|", "  "], ["\n", "\r\n", "\r"]
PREAMBLES = ["", "\ufeff", "A title\n\n", "# a comment\n"]
WORDS = st.text("ab é,;|\t\"'\n#", max_size=6).map(lambda text: f"w{text}w")


@pytest.mark.slow
@settings(max_examples=250)
@given(
    seed=st.integers(0, 99),
    shape=st.tuples(st.integers(3, 120), st.integers(2, 5)),
    dialect=st.tuples(*map(st.sampled_from, (DELIMITERS, ".,", LINE_ENDS, PREAMBLES))),
    words=st.lists(WORDS, min_size=1, max_size=3),
    quirks=st.sets(st.sampled_from(["header", "quotes", "padding", "trailing", "blank", "nan"])),
)
def test_random_dialect_round_trips(
    dfcm, write, tmp_path, small_chunks, seed, shape, dialect, words, quirks
):
    (delimiter, decimal, line_end, preamble), rng = dialect, np.random.default_rng(seed)
    X = rng.normal(0, 50, shape)
    X[2:, 1:][rng.random(X[2:, 1:].shape) < 0.1 * ("nan" in quirks)] = np.nan
    notes, note_index = [words[k % len(words)] for k in range(len(X))], seed % (shape[1] + 1)

    def quote(cell):
        special = set(delimiter + '"\n' + "\t" * (delimiter == "  "))
        is_quoted = "quotes" in quirks or special & set(cell)
        return '"' + cell.replace('"', '""') + '"' if is_quoted else cell

    def format_line(cells, note):
        cells = map(quote, [*cells[:note_index], note, *cells[note_index:]])
        padding = " " * ("padding" in quirks)
        ending = delimiter * ("trailing" in quirks) + line_end * (1 + ("blank" in quirks))
        return f"{padding}{delimiter}{padding}".join(cells) + ending

    text = preamble.replace("\n", line_end)
    text += format_line([f"x{k}" for k in range(shape[1])], "note") * ("header" in quirks)
    for row, note in zip(X.tolist(), notes, strict=True):
        cells = [repr(value).replace(".", decimal).replace("nan", "NA") for value in row]
        text += format_line(cells, note)
    path = write(text)

    assert_array_equal(read_array(path), X)
    dfcm("fit", path, "-c", 1, "--format", "parquet", "-o", tmp_path / "out", "--overwrite")
    assert pd.read_parquet(tmp_path / "out/memberships").iloc[:, 1].tolist() == notes


@pytest.mark.parametrize("names", ["g{}", "Gene"])
@pytest.mark.parametrize("hours", ["0,2,4,8,12,24", "0,0,2,2,8,24"])
def test_hours_above_counts_need_header_option(write, names, hours):
    counts = np.random.default_rng(0).poisson(12, (60, 6))
    rows = [",".join([names.format(k), *map(str, row)]) for k, row in enumerate(counts)]
    path = write("\n".join([f"{names.format('ene')},{hours}", *rows]))

    with pytest.raises(InputError, match="could be a header or a row"):
        read_array(path)
    assert_array_equal(read_array(path, header=True), counts)
    assert_array_equal(read_array(write("\n".join(rows))), counts)


@pytest.mark.parametrize("skip_rows", [None, 0])
@pytest.mark.parametrize("label", ["g{}", "{}"])
def test_numeric_header_from_r_without_index_name(dfcm, write, label, skip_rows):
    rows = [f'"{label.format(3 * k + 2)}" {k % 7}.5 {k % 5}.25 {k % 3}.5\n' for k in range(60)]
    path = write('"10" "20" "30"\n' + "".join(rows))

    options = ["--header", *["--skip-rows", 0] * (skip_rows == 0)]
    summary = dfcm.fit(path, "-c", 1, *options)

    assert (summary["columns"], summary["n_rows"]) == (["10", "20", "30"], 60)
    assert summary["centers"][0][1] == pytest.approx(2.25)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "csv.gz"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_only_trailing_empty_rows_are_dropped(tmp_path, small_chunks, suffix, quoting):
    X = generate_blobs(30_000, 3, 3)[0]
    X[[0, 7, 400]] = X[1000:14_000] = X[15_000:] = np.nan
    to_frame(X).to_csv(path := tmp_path / f"t.{suffix}", index=False, quoting=quoting)

    assert_array_equal(read_array(path), X[:15_000])


@pytest.mark.parametrize("options", [(), ("--metric", "cosine"), ("--weights", "x2")], ids=str)
def test_empty_row_is_not_assigned(dfcm, write, tmp_path, options):
    table = generate_three_clusters()
    table.iloc[10] = np.nan
    path = write(table.to_csv(index=False))

    dfcm.fit(path, "-c", 3, "--keep", "x0", "-o", tmp_path / "out", *options)

    saved = pd.read_csv(tmp_path / "out/memberships.csv", index_col="row")
    assert_allclose(saved.x0, table.x0)
    assert saved.index[saved.cluster.isna()].tolist() == [10]


def build_csv_ending_in(*rows, copies=1):
    table = pd.concat([generate_three_clusters()] * copies).assign(rating="good")
    last = [[*aggregate(table.iloc[:, :3]), label] for label, aggregate in rows]
    return pd.concat([table, pd.DataFrame(last, columns=table.columns)]).to_csv(index=False)


@pytest.mark.parametrize(
    "rows",
    [
        [("average", lambda table: table.iloc[4])],
        [("total", lambda table: table.iloc[4])],
        [("good", lambda _: [1e20] * 3)] * 2,
    ],
)
def test_last_data_row_is_not_a_total(write, rows):
    assert read_array(write(build_csv_ending_in(*rows))).compute().shape == (60 + len(rows), 3)


TOTAL_ROWS = [
    [("Average", lambda table: table.mean().round(2))],
    [("Promedio", lambda table: table.mean().round(3))],
    [("SD", lambda table: table.std()), ("Mean", lambda table: table.mean().round(1))],
    [("Total", lambda table: [table.x0.sum(), *table.mean()[1:]])],
    [("合計", lambda table: table.sum().round(1))],
    [("Total", lambda table: table.sum() / 2), ("n", lambda table: table.count())],
]


@pytest.mark.slow
@pytest.mark.parametrize("copies", [1, 2000])
@pytest.mark.parametrize("rows", TOTAL_ROWS)
def test_total_row_is_rejected(dfcm, write, rows, copies):
    error = dfcm.error("fit", write(build_csv_ending_in(*rows, copies=copies)), "-c", 3)

    line = 60 * copies + 2 + (rows[0][0] == "SD")
    assert f"line {line}: this looks like a row of totals" in error


@pytest.mark.parametrize(("name", "kind"), [("photo.gif", "image/gif"), ("t.csv", "binary file")])
def test_binary_file_is_rejected(dfcm, write, name, kind):
    Image.new("RGB", (64, 64)).save(photo := io.BytesIO(), "JPEG")

    error = dfcm.error("fit", write(photo.getvalue(), name), "-c", 3)

    assert kind in error and "encoding" not in error


@pytest.mark.slow
def test_typical_first_row_is_data(write):
    assert len(read_array(write(build_csv("USA,46.671,58.952,53.743")))) == 31
    for seed in range(40):
        X = np.c_[1:61, np.random.default_rng(seed).integers(100, size=(60, 3))]
        assert len(read_array(write(to_frame(X).to_csv(index=False, header=False)))) == 60
