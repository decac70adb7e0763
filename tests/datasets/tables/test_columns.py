"""Selection of feature columns, and passthrough of the others."""

import datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dfcm import DfcmWarning, FuzzyCMeans, read_array
from tests.helpers import generate_three_clusters, measure_command, write_long_column_table

FEATURES = ["x0", "x1", "x2"]
TABLE = generate_three_clusters()
DOUBLED = pd.concat([TABLE, TABLE])


def write_with_dask(path):
    for k in range(2):
        TABLE.to_csv(path.parent / f"{k}.txt", index=False)
    dd.read_csv(f"{path.parent}/*.txt").to_parquet(path)


INDEXED = {
    "twice.parquet": DOUBLED.to_parquet,
    "dask": write_with_dask,
    "named.parquet": DOUBLED.set_axis(pd.Index(np.arange(120) / 7, name="depth")).to_parquet,
    "levels.parquet": pd.concat([TABLE, TABLE], keys=[5, 9]).to_parquet,
    "bare.feather": lambda path: pa.feather.write_feather(
        pa.Table.from_pandas(DOUBLED).replace_schema_metadata(), path
    ),
    "twice.csv": DOUBLED.to_csv,
    "shuffled.csv": DOUBLED.sample(frac=1, random_state=0).to_csv,
    "levels.csv": pd.concat([TABLE, TABLE], keys=[5, 9]).to_csv,
    "reset.csv": lambda path: DOUBLED.reset_index().to_csv(path, index=False),
}


@pytest.mark.parametrize("name", INDEXED)
def test_saved_index_is_dropped(dfcm, tmp_path, name):
    INDEXED[name](tmp_path / name)

    summary = dfcm.fit(tmp_path / name, "-c", 3)

    assert summary["columns"] == FEATURES and summary["sizes"] == [40, 40, 40]
    assert set(summary["left_out"].values()) <= {"a saved index", "a row number"}
    index = next(iter(summary["left_out"]))
    assert read_array(tmp_path / name, columns=index).shape == (120, 1)


@pytest.mark.parametrize(
    ("name", "is_feature"),
    [
        *((name, True) for name in ("paid", "ACID", "lipid", "max_bid")),
        *((name, False) for name in ("userid", "PID", "listingid", "JOBID")),
    ],
)
def test_id_suffix_is_distinguished_from_english_words(dfcm, write, name, is_feature):
    path = write(DOUBLED.assign(**{name: 100 + 7 * np.arange(120)}).to_csv(index=False))

    assert (name in dfcm.json("inspect", path)["columns"]) == is_feature


@pytest.mark.parametrize("row", [5, 29_000])
@pytest.mark.parametrize("code", ["20996B", "C20996"])
@pytest.mark.slow
def test_codes_that_are_mostly_digits_are_text(dfcm, write, row, code):
    codes = 20700 + 37 * (np.arange(30_000) % 99)
    table = pd.concat([TABLE] * 500).assign(code=codes.astype(str))
    table.iloc[row, 3] = code

    summary = dfcm.fit(write(table.to_csv(index=False)), "-c", 3, "--codes", "use")

    assert summary["left_out"] == {"code": "text"}


@pytest.mark.parametrize(
    ("template", "typo"),
    [("2.{}", "2.o5"), ("20{}", "2O15"), ("{}", "12B"), ("45{}", "4521E"), ("450{}", "45021O")],
)
def test_typo_in_numeric_column_is_an_error(dfcm, write, template, typo):
    cells = [template.format(10 + k * 7 % 60) for k in range(59)] + [typo]

    error = dfcm.error("fit", write(TABLE.assign(w=cells).to_csv(index=False)), "-c", 3)

    assert f"line 61, column 'w': '{typo}' is not a number" in error


VECTORS = {
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray,
    "list_view": lambda X: pa.array(X.tolist(), pa.list_view(pa.float64())),
    "views out of order": lambda X: pa.LargeListViewArray.from_arrays(
        np.arange(len(X))[::-1] * 3, [3] * len(X), X[::-1].ravel()
    ),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_arrow_tensors_and_list_views_are_features(tmp_path, kind):
    table = pa.table({"e": VECTORS[kind](np.ascontiguousarray(TABLE))})
    pa.feather.write_feather(table, tmp_path / "t.arrow")

    assert_array_equal(read_array(tmp_path / "t.arrow"), TABLE)
    actual, expected = (FuzzyCMeans().fit(X).cluster_centers_ for X in (table, TABLE))
    assert_allclose(actual, expected)


@pytest.mark.parametrize("kind", ["polars", "arrow", "pandas", "dask"])
def test_date_column_in_frame_is_dropped(kind):
    days = pl.date_range(datetime.date(2024, 1, 1), datetime.date(2024, 2, 29), eager=True)
    table = pl.from_pandas(TABLE).with_columns(day=days)
    X = {
        "polars": lambda: table,
        "arrow": table.to_arrow,
        "pandas": table.to_pandas,
        "dask": lambda: dd.from_pandas(table.to_pandas(), npartitions=2),
    }[kind]()

    with pytest.warns(DfcmWarning, match="Left out: 'day'"):
        model = FuzzyCMeans().fit(X)

    assert model.summary_["columns"] == FEATURES
    assert_array_equal(model.predict(X), FuzzyCMeans().fit_predict(TABLE))


@pytest.mark.parametrize("sentinel", ["-9999", "-9999.9", "-3.4028235e+38"])
@pytest.mark.parametrize("kind", ["float32", "mixed", "text", "array"])
@pytest.mark.slow
def test_float32_sentinel_is_reported_and_masked(tmp_path, sentinel, kind):
    X = TABLE.astype(np.float32)
    X.iloc[[4, 17]] = np.float32(sentinel)
    if kind == "text":
        X.to_csv(X := tmp_path / "t.csv", index=False)
    elif kind != "array":
        X.astype({"x0": float} if kind == "mixed" else {}).to_parquet(X := tmp_path / "t.parquet")

    with pytest.warns(DfcmWarning) as caught:
        FuzzyCMeans(scale="standard").fit(X)
    assert any(f'"na_values": {sentinel}}}' in str(warning.message) for warning in caught)

    with pytest.warns(DfcmWarning, match="2 of 60 rows could not be assigned"):
        model = FuzzyCMeans(scale="standard", read_options={"na_values": sentinel}).fit(X)
    assert sorted(model.summary_["sizes"]) == [19, 19, 20]


@pytest.mark.parametrize("format", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("unit", "written"),
    [("us", "9999-12-31 00:00:00.000001"), ("ns", "2024-01-01 00:00:00.000000001")],
)
def test_int96_timestamps_pass_through_unchanged(dfcm, tmp_path, unit, written, format):
    times = pa.array(np.full(60, np.datetime64(written.replace(" ", "T"), unit)))
    table = pa.Table.from_pandas(TABLE).append_column("until", times)
    pq.write_table(table, path := tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)

    dfcm.fit(path, "-c", 3, "-o", tmp_path / "out", "--format", format)

    if format == "csv":
        assert set(pd.read_csv(tmp_path / "out/memberships.csv").until) == {written}
    else:
        assert pq.read_table(tmp_path / "out/memberships")["until"].combine_chunks() == times


def test_inspect_shows_dates_beyond_datetime_range(dfcm, tmp_path):
    far = pa.array(np.full(60, np.datetime64("20000-01-01", "ms")))
    nested = pa.StructArray.from_arrays([far], ["at"])
    table = pa.table({"x": TABLE.x0, "far": far, "in": nested})
    pq.write_table(table, path := tmp_path / "t.parquet")

    assert dfcm.json("inspect", path)["roles"][1]["examples"][0].startswith("20000-01-01")


def test_dictionaries_that_differ_between_files_round_trip(dfcm, tmp_path):
    names = [[f"{k}-{i}" for i in range(60)] for k in range(4)]
    for k, shops in enumerate(names):
        TABLE.assign(shop=pd.Categorical(shops)).to_parquet(tmp_path / f"{k}.parquet")

    dfcm.fit(tmp_path, "-c", 3, "-o", tmp_path / "out")

    saved = pd.read_parquet(tmp_path / "out/memberships").shop
    assert saved.dtype == "category" and saved.tolist() == np.ravel(names).tolist()


@pytest.mark.parametrize("kind", ["text", "repeated text", "embedding"])
@pytest.mark.slow
def test_wide_passthrough_column_respects_memory_limit(dfcm, tmp_path, kind):
    path = write_long_column_table(tmp_path / "t.parquet", 200_000, kind)
    options = ["--columns", "x0,x1,x2,x3", "--memory-limit", "650MB", "-o", tmp_path / "out"]

    *_, peak = measure_command("fit", path, "-c", 3, *options)

    assert peak <= 650
    assert "long" in pq.ParquetDataset(tmp_path / "out/memberships").schema.names
    for file in tmp_path.rglob("*.parquet"):
        file.unlink()


@pytest.mark.parametrize(
    ("name", "low", "high", "reason"),
    [
        ("Year", 1950, 1960, "a year"),
        ("built", 1995, 2024, "a year"),
        ("ZIP", 10_000, 99_999, "a code"),
        ("storeKey", 1, 9, "a code"),
        ("seen", 1_600_000_000, 1_700_000_000, "a timestamp"),
        ("created_at", 10**12, 17 * 10**11, "a timestamp"),
        ("order date", 40_000, 45_000, "a date"),
        ("years_employed", 0, 40, None),
        ("weight", 1500, 4000, None),
        ("time", 20_000, 50_000, None),
        ("income", 20_000, 90_000, None),
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_codes_and_times_are_dropped(dfcm, tmp_path, name, low, high, reason, suffix):
    table = TABLE.assign(**{name: np.random.default_rng(0).integers(low, high, len(TABLE))})
    getattr(table, f"to_{suffix}")(path := tmp_path / f"table.{suffix}", index=False)

    assert dfcm.fit(path, "-c", 3)["left_out"].get(name) == reason
    assert name in dfcm.fit(path, "-c", 3, "--codes", "use")["columns"]


@pytest.mark.slow
def test_year_is_dropped_from_file_sorted_by_year(dfcm, write):
    table = pd.concat([TABLE] * 100).assign(year=np.repeat([2010, 2011], 3000))

    assert dfcm.fit(write(table.to_csv(index=False)), "-c", 3)["left_out"] == {"year": "a year"}
