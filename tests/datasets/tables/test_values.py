"""Categories and conditions preserve the source's types and values."""

import datetime
import unicodedata
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from dfcm import FuzzyCMeans, InputError, load, read_array
from tests.helpers import generate_three_clusters

pytestmark = pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")

ROWS = np.arange(60)
BASE = generate_three_clusters().assign(position=ROWS + 0.5)
REGIONS = BASE.assign(region=np.array(["NA", "EU", "APAC"])[ROWS % 3])


def save_table(table, directory, kind):
    if kind == "hive":
        table.to_parquet(path := directory / "hive", partition_cols=["region"], index=False)
    else:
        getattr(table, f"to_{kind}")(path := directory / f"t.{kind}", index=False)
    return path


def select_rows(path, filters):
    return sorted(read_array(path, filters, columns="position").compute().ravel().astype(int))


@pytest.mark.parametrize("kind", ["parquet", "hive", "csv"])
def test_na_among_region_codes_is_a_value(dfcm, tmp_path, kind):
    path = save_table(REGIONS, tmp_path, kind)

    summary = dfcm.fit(path, "-c", 3, "--categories", "region", "--exclude", "position")
    scored = dfcm.fit(path, "-c", 3, "--truth", "region", "--exclude", "position")

    assert summary["columns"][3:] == ["region=APAC", "region=EU", "region=NA"]
    assert sorted(scored["confusion"]) == ["APAC", "EU", "NA"]
    assert select_rows(path, "region in NA,EU") == list(ROWS[ROWS % 3 < 2])
    assert select_rows(path, "region != EU") == list(ROWS[ROWS % 3 != 1])


@pytest.mark.parametrize("convert", [lambda table: table, lambda table: dd.from_pandas(table, 2)])
def test_na_in_a_frame_is_a_value(convert):
    model = FuzzyCMeans(3, categories=["region"]).fit(convert(REGIONS))

    assert model.summary_["columns"][4:] == ["region=APAC", "region=EU", "region=NA"]


@pytest.mark.parametrize("others", [("Europe", "Asia"), ("YES", "NO"), ("M", "F")])
def test_na_among_words_in_text_is_missing_unless_named(dfcm, tmp_path, others):
    path = save_table(BASE.assign(answer=np.array(["NA", *others])[ROWS % 3]), tmp_path, "csv")

    assert "answer=NA" not in dfcm.fit(path, "-c", 3, "--categories", "answer")["columns"]
    assert select_rows(path, f"answer != {others[0]}") == list(ROWS[2::3])
    assert select_rows(path, "answer == NA") == list(ROWS[::3])


def test_na_is_a_value_in_a_file_that_starts_with_it(tmp_path):
    table = pd.concat([REGIONS] * 400).sort_values("region", ascending=False)

    assert len(select_rows(save_table(table, tmp_path, "csv"), "region != EU")) == 16_000


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("cells", "conditions", "expected"),
    [
        (["Adams", "Kim", "young", "de Vries"], ["value >= K"], [1, 2]),
        (["B99", "C00", "C34.9", "D49"], ["value >= C00", "value < D49"], [1, 2]),
        (["1.0", "2.0", "2.1", "beta"], ["value != 2.0"], [0, 2, 3]),
        (["aB3xQ", "Ab3Xq", "AB3XQ", "other"], ["value == aB3xQ"], [0]),
        (["Zürich", "Zu\u0308rich", "ZÜRICH", "Zug"], ["value == Zürich"], [0, 1, 2]),
        ([True, False, False, True], ["value == yes"], [0, 3]),
        (pd.to_timedelta([1, 2, 30, 50], "h"), ["value > 90 min"], [1, 2, 3]),
    ],
)
def test_both_sides_of_a_condition_are_normalized_alike(
    tmp_path, cells, conditions, expected, kind
):
    path = save_table(BASE[:4].assign(value=cells), tmp_path, kind)

    assert select_rows(path, conditions) == expected


NOON = pd.Timestamp("2024-01-01 12:00")
TYPED = pa.table(
    {
        "position": ROWS[:6] + 0.5,
        "key": ["aB3xQ", "Ab3Xq", " aB3xQ", "NA", "", None],
        "word": ["Rome", "rome", "10", "9", "2024-01-01", None],
        "long": pa.array([Decimal(10**18 + k) for k in range(6)], pa.decimal128(19, 0)),
        "fine": pa.array([1 + Decimal(k) / 10**18 for k in range(6)], pa.decimal128(19, 18)),
        "big": pa.array([2**63 + k for k in range(6)], pa.uint64()),
        "at": pa.array([NOON.value + k for k in range(6)], pa.timestamp("ns")),
        "day": [datetime.date(year, 1, 1) for year in (1600, 2020, 2021, 2022, 2023, 9999)],
        "single": pa.array([0.1, 0.2, 0.5, np.nan, None, 0.1], pa.float32()),
        "clock": [datetime.time(hour) for hour in range(6)],
        "count": [1, 2, None, 4, 2, 6],
    }
)


@pytest.mark.parametrize("row_group_size", [1, 2, 6])
@pytest.mark.slow
def test_filters_select_the_rows_that_dask_selects(tmp_path, row_group_size):
    pq.write_table(TYPED, path := tmp_path / "t.parquet", row_group_size=row_group_size)
    pq.write_table(TYPED, reference := tmp_path / "reference.parquet", write_statistics=False)
    for condition in [
        ("key", "==", "aB3xQ"),
        ("key", "in", ["NA", ""]),
        ("key", "is not", None),
        ("key", "is", None),
        ("key", "!=", "NA"),
        ("word", "<", "Z"),
        ("word", ">", "5"),
        ("word", "not in", ["rome"]),
        ("long", "==", Decimal(10**18 + 3)),
        ("fine", ">", Decimal("1.000000000000000002")),
        ("big", "<=", np.uint64(2**63 + 1)),
        ("at", ">", pa.scalar(NOON.value + 2, pa.timestamp("ns"))),
        ("day", ">=", datetime.date(2022, 1, 1)),
        ("single", ">", 0.1),
        ("single", "==", np.float32(0.1)),
        ("single", "is", None),
        ("count", "!=", 2),
        ("count", "in", [2, None]),
        ("count", "<", 2.5),
        ("clock", ">", datetime.time(1)),
    ]:
        expected = dd.read_parquet(reference, columns=["position"], filters=[condition])

        assert select_rows(path, [condition]) == list(expected.position.astype(int)), condition


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_conditions_keep_nanoseconds_and_long_decimals(tmp_path, kind):
    path = save_table(TYPED.select(["position", "at", "long", "fine"]).to_pandas(), tmp_path, kind)

    assert select_rows(path, [("at", ">", NOON + pd.Timedelta(2))]) == [3, 4, 5]
    assert select_rows(path, "at <= 2024-01-01 12:00:00.000000001") == [0, 1]
    assert select_rows(path, f"long == {10**18 + 3}") == [3]
    assert select_rows(path, "fine > 1.000000000000000003") == [4, 5]


def test_comparison_with_none_names_the_right_operator(tmp_path):
    with pytest.raises(InputError, match="by is or is not"):
        read_array(save_table(BASE, tmp_path, "csv"), [("x0", "==", None)])


def test_spellings_of_one_value_are_one_category(dfcm, tmp_path):
    cities = np.array(["Zürich", "Genève"])[ROWS % 2]
    table = BASE.assign(size=np.array([2.5, 3, 1e6])[ROWS % 3], city=cities)
    table.to_parquet(typed := tmp_path / "a.parquet")
    decomposed = [unicodedata.normalize("NFD", city) for city in cities]
    table.assign(size=table["size"].map("{:.2f}".format), city=decomposed).to_csv(
        text := tmp_path / "b.csv", index=False
    )
    options = "-c", 3, "--categories", "size,city"

    summary = dfcm.fit(typed, *options, "-o", tmp_path / "fit")

    expected = ["size=1000000", "size=2.5", "size=3", "city=Genève", "city=Zürich"]
    assert summary["columns"][4:] == dfcm.fit(text, *options)["columns"][4:] == expected
    assert dfcm.fit(typed, text, *options)["columns"][4:] == expected
    model = load(tmp_path / "fit")
    assert_array_equal(model.predict_proba(text), model.predict_proba(typed))


@pytest.mark.parametrize("convert", [lambda table: table, lambda table: dd.from_pandas(table, 2)])
def test_intervals_become_indicators(convert):
    table = BASE[["x0", "x1"]].assign(band=pd.cut(BASE.x2, [0, 7, 17, 30]))

    model = FuzzyCMeans(3, categories=["band"]).fit(convert(table))

    assert model.summary_["columns"][2:] == ["band=(0, 7]", "band=(17, 30]", "band=(7, 17]"]
    assert_array_equal(np.sort(model.cluster_centers_[:, 2:].round(), axis=1), [[0, 0, 1]] * 3)
