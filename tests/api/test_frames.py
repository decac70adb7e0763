"""Data frames of each library: matching features by name, `assign` and `report`."""

import pickle

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from dask.callbacks import Callback
from numpy.testing import assert_allclose, assert_array_equal

from dfcm import FuzzyCMeans, InputError, load
from tests.helpers import IRIS, generate_blobs, to_frame, write_parts

X = generate_blobs(300, 3, 3)[0]
CONVERTERS = {
    "pandas": lambda table: table,
    "dask": lambda table: dd.from_pandas(table, npartitions=4),
    "arrow": lambda table: pa.Table.from_pandas(table, preserve_index=False),
    "arrow stream": lambda table: CONVERTERS["arrow"](table).to_reader(50),
    "polars": pl.from_pandas,
    "lazy polars": lambda table: pl.from_pandas(table).lazy(),
    "duckdb": lambda table: duckdb.from_arrow(CONVERTERS["arrow"](table)),
    "xarray": lambda table: table.to_xarray(),
    "lazy xarray": lambda table: table.to_xarray().chunk(100),
}


@pytest.fixture(scope="module")
def model():
    return FuzzyCMeans(3).fit(to_frame(X))


@pytest.mark.parametrize("kind", CONVERTERS)
def test_features_are_matched_by_name(model, kind):
    new = to_frame(X).assign(note="text", other=1.5).rename(columns={"x1": "X1"}).iloc[:, ::-1]

    fitted = FuzzyCMeans(3).fit(CONVERTERS[kind](to_frame(X)))

    assert_allclose(fitted.cluster_centers_, model.cluster_centers_)
    assert list(fitted.feature_names_in_) == ["x0", "x1", "x2"]
    assert_allclose(model.predict_proba(CONVERTERS[kind](new)), model.memberships_)
    with pytest.raises(InputError, match="X has no column 'x2'"):
        model.predict(CONVERTERS[kind](new.drop(columns="x2")))


def test_two_dimensional_xarray_is_a_feature_matrix(model):
    named = xr.DataArray(X[:, ::-1], {"feature": ["x2", "x1", "x0"]}, ("row", "feature"))

    assert_array_equal(model.predict(named), model.labels_)
    assert_array_equal(FuzzyCMeans(3).fit(xr.DataArray(X).chunk(70)).labels_, model.labels_)
    with pytest.raises(InputError, match=r"dfcm\.segment"):
        FuzzyCMeans(3).fit(xr.DataArray(X.reshape(10, 30, 3)))


def test_list_and_categorical_columns_are_matched_by_name():
    table = pa.table({"e": X.tolist(), "kind": list("abc") * 100, "id": range(300)})
    by_list = FuzzyCMeans(3).fit(table.select(["e"]))
    by_kind = FuzzyCMeans(3, categories=["kind"]).fit(to_frame(X).assign(kind=list("abc") * 100))
    mixed = pl.from_arrow(table).hstack(pl.from_pandas(to_frame(X))).lazy()

    assert_array_equal(by_list.predict(mixed), by_list.labels_)
    assert_array_equal(by_kind.predict(mixed), by_kind.labels_)


@pytest.mark.parametrize("kind", [kind for kind in CONVERTERS if "xarray" not in kind])
def test_assign_matches_cli_predict_output(dfcm, model, tmp_path, kind):
    table = to_frame(X).assign(cluster="existing").set_axis(np.arange(300) // 2)
    table.iloc[7, :3] = np.nan
    table.to_parquet(tmp_path / "t.parquet", index=False)
    model.save(tmp_path / "model.json")
    paths = tmp_path / "model.json", tmp_path / "t.parquet"
    dfcm("predict", *paths, "-o", tmp_path / "out", "--keep", "all")
    converted = CONVERTERS[kind](table)

    with Callback(start=lambda _: pytest.fail("it was computed")) if kind == "dask" else Callback():
        result = model.assign(converted)

    assert type(result) is (pa.Table if kind == "arrow stream" else type(converted))
    result = result.compute() if kind == "dask" else result.collect() if "lazy" in kind else result
    if kind in ("pandas", "dask"):
        assert result.index.equals(table.index)
    actual = (
        result.reset_index(drop=True)
        if kind in ("pandas", "dask")
        else pa.table(result).to_pandas()
    )
    expected = pd.read_parquet(tmp_path / "out/memberships").drop(columns="row")
    pd.testing.assert_frame_equal(actual.astype({"cluster": float}), expected, check_dtype=False)


def test_assign_accepts_small_files_and_empty_partitions(model, tmp_path):
    lazy = dd.read_parquet(write_parts(to_frame(X).assign(n=range(300)), tmp_path, 30))

    result = model.assign(lazy[lazy.n >= 200]).compute()

    assert_array_equal(result.cluster, model.labels_[200:])
    with pytest.raises(InputError, match="assign takes a data frame"):
        model.assign(X)


@pytest.mark.slow
def test_report_method(dfcm, model, tmp_path):
    def render_report(model, *arguments, **options):
        model.report(tmp_path / "page.html", *arguments, **options)
        return (tmp_path / "page.html").read_text()

    dfcm.fit(IRIS, "-c", 3, "-o", tmp_path / "fit")
    dfcm("report", tmp_path / "fit")

    assert render_report(load(tmp_path / "fit")) == (tmp_path / "fit/report.html").read_text()
    assert "<h2>The rows" in render_report(model) and "Borderline" not in render_report(model)
    assert "Borderline" in render_report(model, to_frame(X))
    without_rows = load(tmp_path / "fit/model.json"), pickle.loads(pickle.dumps(model))
    for text in (render_report(model, rows=False), *map(render_report, without_rows)):
        assert "<h2>The clusters" in text and "<h2>The rows" not in text
    with pytest.raises(InputError, match="Cannot write"):
        model.report(tmp_path / "absent/page.html")


def test_feature_renamed_by_assign_is_still_matched():
    table = to_frame(X).rename(columns={"x0": "distance"})
    model = FuzzyCMeans(3).fit(table)

    assert_allclose(model.predict_proba(model.assign(table)), model.memberships_)
