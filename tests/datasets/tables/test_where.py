"""Row selection with `--where` and `filters`."""

import datetime
import json
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from dfcm import FuzzyCMeans, InputError, read_array, segment
from tests.helpers import generate_blobs, generate_image, to_frame

ROW_COUNT, FEATURES = 400, ("--columns", "x0,x1")
ROWS = np.arange(ROW_COUNT)
TABLE = to_frame(generate_blobs(ROW_COUNT, 2, 3)[0]).assign(
    count=pd.array(np.where(ROWS % 9 == 0, None, ROWS % 13), "Int64"),
    key=2**60 + ROWS,
    share=np.float32(ROWS % 10) / 10,
    city=np.array(["New York", "Rome", "in, or out", None])[ROWS % 4],
    day=pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS * 6, "h"),
    is_open=ROWS % 3 == 0,
    price=[f"${k}" for k in ROWS],
)
CONDITIONS = {
    ("count >= 5",): TABLE["count"] >= 5,
    ("COUNT!=3", "x0<2.5"): (TABLE["count"] != 3) & (TABLE.x0 < 2.5),
    ("count not in (1, 2)",): (TABLE["count"] != 1) & (TABLE["count"] != 2),
    (f"key > {2**60 + 301}",): ROWS > 301,
    ("share in 0.1,0.7",): np.isin(ROWS % 10, [1, 7]),
    ("city = new york",): ROWS % 4 == 0,
    ("city in ['Rome', 'in, or out']",): np.isin(ROWS % 4, [1, 2]),
    ("city != Rome",): np.isin(ROWS % 4, [0, 2]),
    ("day >= 2024-02-01", "day <= 2024-03-01T06:00"): (ROWS >= 124) & (ROWS <= 241),
    ("is_open == true",): ROWS % 3 == 0,
    ("price > 90",): ROWS > 90,
}
WRITERS = {
    "t.parquet": lambda path: TABLE.to_parquet(path, row_group_size=30),
    "t.csv": lambda path: TABLE.to_csv(path, index=False),
    "t.txt": lambda path: TABLE.to_csv(path, index=False, sep=";", decimal=","),
    "t.feather": lambda path: TABLE.astype({"city": "category"}).to_feather(path, chunksize=64),
}


def build_where_flags(conditions):
    return [word for condition in conditions for word in ("--where", condition)]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.slow
def test_filtered_fit_equals_fit_on_selected_rows(dfcm, tmp_path, small_chunks, name):
    WRITERS[name](path := tmp_path / name)
    for conditions, is_selected in CONDITIONS.items():
        rows = np.flatnonzero(pd.array(is_selected, "boolean").fillna(False))
        flags = *FEATURES, "-o", tmp_path / "out", "--overwrite", "--format", "parquet"

        summary = dfcm.fit(path, "-c", 3, *flags, *build_where_flags(conditions))

        reference = FuzzyCMeans(3, scale="auto").fit(TABLE.iloc[rows, :2])
        written = pd.read_parquet(tmp_path / "out/memberships")
        assert_array_equal(written.row, rows, str(conditions))
        assert_array_equal(written.price, TABLE.price[rows])
        assert_array_equal(written.cluster, reference.labels_)
        assert_allclose(summary["centers"], reference.cluster_centers_, atol=1e-7)


@pytest.mark.parametrize("first", [2**60, 10**20, 1000])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_long_ids_and_codes_are_compared_exactly(dfcm, tmp_path, first, name):
    ids = [str(first + k % 10) for k in range(2000)]
    ids[5], ids[1999] = None, "C77" if name == "t.parquet" else None
    table = to_frame(generate_blobs(2000, 2, 2)[0]).assign(id=ids)
    getattr(table, f"to_{name[2:]}")(path := tmp_path / name, index=False)

    def count_rows(condition):
        return dfcm.json("inspect", path, *FEATURES, "--where", condition)["n_rows"]

    assert count_rows(f"id == {first + 3}") == 200
    assert count_rows(f"id not in {first + 3}, {first + 4}") == 1599 - (name == "t.csv")
    condition, expected = ("id == C77", 1) if name == "t.parquet" else (f"id > {first + 7}", 399)
    assert count_rows(condition) == expected


def corrupt_row_groups(path, groups):
    """Overwrite the first data page of each of `groups`, leaving the footer intact."""
    content, metadata = bytearray(path.read_bytes()), pq.read_metadata(path)
    for group in map(metadata.row_group, groups):
        start = (first := group.column(0)).dictionary_page_offset or first.data_page_offset
        content[start : start + 200] = b"\xff" * 200
    path.write_bytes(content)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_only_the_selected_partition_is_read(dfcm, tmp_path, suffix):
    for month in range(1, 11):
        (directory := tmp_path / f"data/month={month:02}").mkdir(parents=True)
        part = TABLE.iloc[40 * month - 40 : 40 * month, :2]
        getattr(part, f"to_{suffix}")(path := directory / f"0.{suffix}", index=False)
        if month > 7:
            path.write_bytes(b"\0\1" * 99)
        elif month < 7 and suffix == "parquet":
            corrupt_row_groups(path, [0])
    reference = dfcm.fit(tmp_path / "data/month=07", "-c", 3)

    flags = "-o", tmp_path / "out", "--format", "csv"
    summary = dfcm.fit(tmp_path / "data", "-c", 3, "--where", "month == 7", *flags)

    written = pd.read_csv(tmp_path / "out/memberships.csv")
    assert summary["centers"] == reference["centers"] and summary["n_files"] == 1
    assert list(written.row) == list(range(240, 280)) and set(written.month) == {7}
    (tmp_path / f"data/month=01/0.{suffix}").write_bytes(b"\0\1" * 99)
    arguments = tmp_path / "data", "-c", 3
    assert dfcm.fit(*arguments, *build_where_flags(["month > 6", "month < 8"]))["n_rows"] == 40
    assert "leaves no rows" in dfcm.error("fit", *arguments, "--where", "month > 10")


@pytest.mark.parametrize(
    "condition",
    [
        f"key >= {2**60 + 100}",
        "day >= 2024-01-26",
        "when > 2024-01-25 18:00",
        "cost > 0.99",
        "part == b",
    ],
)
def test_row_group_statistics_skip_reads(dfcm, tmp_path, condition):
    table = TABLE.assign(
        when=TABLE.day.dt.tz_localize("America/Lima"),
        cost=[Decimal(int(k)) / 100 for k in ROWS],
        part=np.where(ROWS < 100, "a", "b"),
    )
    table.to_parquet(path := tmp_path / "t.parquet", row_group_size=50)
    corrupt_row_groups(path, [0, 1])

    flags = "-o", tmp_path / "out", "--keep", "none"
    dfcm.fit(path, "-c", 3, *FEATURES, "--where", condition, *flags)

    assert list(pd.read_parquet(tmp_path / "out/memberships").row) == list(range(100, ROW_COUNT))


@pytest.mark.slow
def test_row_numbers_refer_to_unfiltered_input(dfcm, tmp_path):
    table = TABLE.copy()
    table.loc[[200, 201], "x0"] = np.inf, 1e9
    table.to_csv(path := tmp_path / "t.csv", index=False)
    command = path, "-c", 3, *FEATURES, "--where"

    summary = dfcm.fit(*command, "city != New York", "-o", tmp_path / "out")

    assert summary["outliers"][0]["row"] == 201 and "row 201" in summary["warnings"][0]
    assert json.loads((tmp_path / "out/digest.json").read_text())["far"][0]["row"] == 201
    assert "line 202" in dfcm.error("fit", *command, "city != Rome")
    flags = "-o", tmp_path / "new", "--where", "x0 < 1e5"
    assert dfcm.json("predict", tmp_path / "out", path, *flags)["n_rows"] == ROW_COUNT - 2
    assert dfcm.json("inspect", path, *FEATURES, "--where", "city == Rome")["n_rows"] == 100


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("cuont > 3", "has no column 'cuont'. Did you mean 'count'?"),
        ("count > many", "wrong type: 'count' holds numbers"),
        ("city > 3", "wrong type: 'city' holds text"),
        ("day > 1/2/2024", "wrong type: 'day' holds dates or times"),
        ("count > 99", "leaves no rows"),
        ("city == Paris", "leaves no rows"),
        ("count", "must be NAME OP VALUE"),
        ("count => 3", "must be NAME OP VALUE"),
        ("count > 1 and x0 < 2", "must be one condition"),
        ("city != Rome and city in Paris", "must be one condition"),
        ("count == __import__('os').getpid()", "wrong type"),
    ],
)
def test_invalid_condition_is_reported(dfcm, tmp_path, name, condition, message):
    WRITERS[name](tmp_path / name)

    assert message in dfcm.error("fit", tmp_path / name, "-c", 2, "--where", condition)


@pytest.mark.slow
def test_filters_parameter_matches_dask(tmp_path):
    TABLE.to_parquet(path := tmp_path / "t.parquet", row_group_size=30)
    both = [("day", ">", datetime.datetime(2024, 2, 1)), ("city", "in", ["Rome"])]

    for filters in (both, [both, [("count", "=", 3)]]):
        expected = pd.read_parquet(path, columns=["x0", "x1"], filters=filters)
        model = FuzzyCMeans(3, filters=filters, read_options={"columns": "x0,x1"}).fit(path)

        assert_array_equal(read_array(path, filters, columns="x0,x1"), expected)
        assert_array_equal(model.labels_, FuzzyCMeans(3).fit(expected).labels_)
    model.report(tmp_path / "page.html", path)
    listed = re.findall(r'class="row">(\d+)', (tmp_path / "page.html").read_text())
    assert listed and set(map(int, listed)) <= set(TABLE.index[TABLE.x0.isin(expected.x0)])
    with pytest.raises(InputError, match="filters apply to files"):
        model.fit(expected)


@pytest.mark.slow
def test_npy_workbook_and_image_inputs_are_filtered(dfcm, tmp_path):
    np.save(tmp_path / "t.npy", X := TABLE[["x0", "x1"]].to_numpy())
    TABLE[["x0", "x1", "city"]].to_excel(tmp_path / "t.xlsx", index=False)
    Image.fromarray(image := generate_image((30, 30))[0]).save(tmp_path / "a.png")
    (config := tmp_path / "config.yaml").write_text("where: [city == Rome, x0 < 99]")

    pixels = dfcm.fit(tmp_path / "a.png", "-c", 2, "--where", "red > 80", "--columns", "green,blue")

    expected = segment(image[..., 1:], 2, -1, image[..., 0] > 80).model.cluster_centers_
    assert_allclose(pixels["centers"], expected)
    assert dfcm.fit(tmp_path / "t.xlsx", "-c", 2, "--config", config)["n_rows"] == 100
    n_rows = dfcm.fit(tmp_path / "t.npy", "-c", 2, "--where", "column_2 > -5")["n_rows"]
    assert n_rows == (X[:, 1] > -5).sum() < ROW_COUNT


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_text_is_not_coerced_to_null_or_number(dfcm, tmp_path, name):
    table = TABLE[["x0", "x1"]][:24].assign(
        plan=["None", "Gold", None] * 8,
        at=pd.date_range("2024-01-31", periods=24, freq="h", tz="America/Lima"),
        version=["1.10", "1.1", *["next", "last"] * 2] * 4,
    )
    getattr(table, f"to_{name[2:]}")(tmp_path / name, index=False)
    counts = {"plan != Gold": 8, "version == 1.10": 4}
    counts |= {"at < 2024-01-31 12:00": 12, "at < 2024-01-31T12:00Z": 7}

    for condition, count in counts.items():
        description = dfcm.json("inspect", tmp_path / name, *FEATURES, "--where", condition)
        assert description["n_rows"] == count
