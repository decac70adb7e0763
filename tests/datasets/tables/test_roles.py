"""Column roles follow from whole words of the name and from all values."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dfcm import FuzzyCMeans, InputError, read_array
from dfcm.datasets.paths import open_input
from dfcm.datasets.tables import profiles
from dfcm.execution import Engine
from dfcm.settings import Settings
from tests.helpers import generate_blobs, generate_three_clusters, to_frame

ROW_COUNT = 20_000
RNG = np.random.default_rng(0)
BASE = to_frame(generate_blobs(ROW_COUNT, 2, 3)[0].round(3))


def draw_integers(low, high):
    return RNG.integers(low, high, ROW_COUNT)


def draw_cents(low, high):
    return draw_integers(100 * low, 100 * high) / 100


def save_table(table, path):
    getattr(table, f"to_{path.suffix[1:]}")(path, index=False)
    return path


def find_dropped_columns(path, **settings):
    data = open_input([str(path)], Settings(**settings))
    with Engine() as engine:
        return data.load(engine, 1, cache=True).provenance.dropped_columns


MEASUREMENTS = {
    "elevation": draw_integers(2000, 2700),
    "salary": draw_integers(43_000, 120_000),
    "revenue": draw_integers(1_200_000_000, 1_900_000_000),
    "lifetime_value": draw_cents(15_000, 60_000),
    "salary_to_date": draw_cents(20_000, 55_000),
    "hours_per_year": draw_integers(1500, 2100),
    "steps_per_day": draw_integers(15_000, 30_000),
    "lines_of_code": draw_integers(10, 5000),
    "copy_number": RNG.poisson(2, ROW_COUNT),
    "number_of_rooms": draw_integers(1, 9),
    "soil_Cd": draw_integers(0, 400),
    "gas_NO": draw_integers(0, 400),
    "medicaid": draw_integers(0, 2),
    "android": draw_integers(0, 2),
    "has_phone": draw_integers(0, 2),
    "aphid": RNG.poisson(9, ROW_COUNT),
    "yearly_sales": draw_integers(1500, 2100),
    "season_points": draw_integers(1500, 2100),
    "created_tickets": draw_integers(15_000, 30_000),
    "candidate": draw_integers(15_000, 60_000),
    "Id": np.where(np.arange(ROW_COUNT) < 5000, 0, draw_cents(0, 9)),
    "partial_ranking": np.where(np.arange(ROW_COUNT) < 200, np.arange(ROW_COUNT) + 1, np.nan),
}
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(draw_integers(0, 900), "D")
LABELS = {
    "n": (np.arange(ROW_COUNT) % 8000, None),  # only in the first column
    "customer": (np.arange(ROW_COUNT) + 70_001, "a row number"),
    "obs": (np.delete(np.arange(ROW_COUNT + 400), np.s_[::51]), "a row number"),
    "No": (np.arange(ROW_COUNT) % 500 + 1, "a row number"),
    "user_id": (draw_integers(1, 900), "an id"),
    "invoiceid": (RNG.permutation(10**6)[:ROW_COUNT], "an id"),
    "userid": (draw_integers(1, 900), "a code"),
    "order_number": (draw_integers(1, 9000), "a code"),
    "hhid": (draw_integers(1, 900), "a code"),
    "sales_order_number": (draw_integers(1, 9000), "a code"),
    "graduation": (draw_integers(1975, 2020), "a year"),
    "store_no": (draw_integers(1, 45), "a code"),
    "STATE_CD": (draw_integers(1, 50), "a code"),
    "Zip Code": (draw_integers(501, 99_999), "a code"),
    "year_of_birth": (draw_integers(1940, 2005), "a year"),
    "YearBuilt": (np.where(np.arange(ROW_COUNT) < 30, 0, draw_integers(1872, 2010)), "a year"),
    "founded": (draw_integers(1975, 2020), "a year"),
    "last_login": (draw_integers(1_600_000_000, 1_700_000_000), "a timestamp"),
    "event_time_ms": (draw_integers(16 * 10**11, 17 * 10**11), "a timestamp"),
    "orderdate": (draw_cents(40_000, 45_000), "a date"),
    "snapshot": (DAYS.strftime("%Y%m%d").astype(int), "a date"),
}
TABLE = BASE.assign(**MEASUREMENTS, **{name: values for name, (values, _) in LABELS.items()})
EXPECTED = {name: reason for name, (_, reason) in LABELS.items() if reason}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("order", ["as drawn", "shuffled", "each column sorted", "descending"])
@pytest.mark.slow
def test_roles_do_not_depend_on_row_order(tmp_path, order, suffix):
    table = {
        "as drawn": TABLE,
        "shuffled": TABLE.sample(frac=1, random_state=0),
        "each column sorted": TABLE.apply(np.sort),
        "descending": TABLE.apply(np.sort)[::-1],
    }[order]

    assert find_dropped_columns(save_table(table, tmp_path / f"t.{suffix}")) == EXPECTED


@pytest.mark.slow
def test_inspect_agrees_with_fit_on_sorted_columns(dfcm, tmp_path):
    path = save_table(TABLE.apply(np.sort), tmp_path / "t.csv")

    assert dfcm.json("inspect", path)["left_out"] == EXPECTED


def test_first_column_that_restarts_in_each_file_is_row_number(tmp_path):
    for part, rows in enumerate([slice(8000), slice(8000, 16_000), slice(16_000, None)]):
        save_table(TABLE[["n", "x0", "x1"]][rows], tmp_path / f"{part}.csv")

    assert find_dropped_columns(tmp_path) == {"n": "a row number"}


def test_zero_padding_beyond_preview_marks_code(tmp_path):
    branches = [f"{value:05}" for value in np.sort(draw_integers(9000, 99_999))[::-1]]

    path = save_table(BASE.assign(branch=branches), tmp_path / "t.csv")

    assert find_dropped_columns(path) == {"branch": "a code"}


@pytest.mark.slow
def test_roles_are_found_on_a_cluster(dfcm, tmp_path, cluster, small_chunks):
    table = TABLE[["x0", "x1", "salary", "customer", "founded"]][:3000]
    path = save_table(table.sample(frac=1, random_state=0), tmp_path / "t.csv")

    summary = dfcm.fit(path, "-c", 2, "--scheduler", cluster.file)

    assert summary["left_out"] == {"customer": "a row number", "founded": "a year"}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("leading_cell", "leading_value", "template"),
    [
        (" $-   ", 0, " ${:,.2f} "),
        ("$ -", 0, "$   {:,.2f}"),
        ("- €", 0, "{:.2f} €"),
        ("0", 0, "${:.2f}"),
        (None, np.nan, "{:.2f}%"),
    ],
)
@pytest.mark.slow
def test_amounts_after_a_run_of_zeros_or_empty_cells(
    tmp_path, leading_cell, leading_value, template, suffix
):
    values, is_leading = draw_cents(1, 5000), np.arange(ROW_COUNT) < 15_000
    cells = np.where(is_leading, leading_cell, list(map(template.format, values)))

    path = save_table(BASE.assign(profit=cells), tmp_path / f"t.{suffix}")

    model = FuzzyCMeans(1, outliers="keep").fit(path)

    expected = np.nanmean(np.where(is_leading, leading_value, values))
    assert model.cluster_centers_[0, 2] == pytest.approx(expected, rel=1e-9)


def test_decimal_mark_of_amounts_comes_from_all_rows(tmp_path):
    cells = ["1.250 €"] * (ROW_COUNT - 1) + ["1.250,50 €"]

    path = save_table(BASE.assign(price=cells), tmp_path / "t.parquet")

    assert set(read_array(path)[:, 2].compute()) == {1250, 1250.5}


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.slow
def test_text_or_error_does_not_depend_on_row_order(tmp_path, step):
    is_leading = np.arange(ROW_COUNT) < 8000
    sizes = np.where(is_leading, "38", RNG.choice(list("SMLXY"), ROW_COUNT))
    masses = np.where(is_leading, "unknown", draw_cents(1, 9).astype(str))
    path = save_table(BASE.assign(size=sizes, mass=masses)[::step], tmp_path / "t.csv")

    assert find_dropped_columns(path, na_values="unknown") == {"size": "text"}
    with pytest.raises(InputError, match="column 'mass': 'unknown' is not a number"):
        find_dropped_columns(path)


@pytest.mark.slow
def test_wide_table_is_not_profiled_column_by_column(tmp_path, monkeypatch):
    calls, profile_column = [], profiles._profile_column
    monkeypatch.setattr(
        profiles, "_profile_column", lambda *args: calls.append(1) or profile_column(*args)
    )
    table = to_frame(RNG.integers(10**6, size=(40, 2000))).assign(
        sample_id=RNG.integers(9, size=40)
    )

    assert find_dropped_columns(save_table(table, tmp_path / "t.csv")) == {"sample_id": "an id"}
    assert len(calls) < 200


SECONDS = generate_three_clusters().assign(wait=np.arange(60) % 7 * 40_000.5 - 90)
DURATIONS = SECONDS.assign(wait=pd.to_timedelta(SECONDS.wait, "s"))


@pytest.mark.parametrize("kind", ["csv", "parquet", "pandas", "objects", "dask", "arrow"])
def test_duration_is_a_feature_in_seconds(tmp_path, kind):
    X = {
        "pandas": lambda: DURATIONS,
        "objects": lambda: DURATIONS.astype({"wait": object}),
        "dask": lambda: dd.from_pandas(DURATIONS, 2),
        "arrow": lambda: pa.Table.from_pandas(DURATIONS),
    }.get(kind, lambda: save_table(DURATIONS, tmp_path / f"t.{kind}"))()

    model = FuzzyCMeans(3, scale="standard").fit(X)

    expected = FuzzyCMeans(3, scale="standard").fit(SECONDS)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.predict(DURATIONS), expected.labels_)


@pytest.mark.parametrize("convert", [lambda table: table, lambda table: dd.from_pandas(table, 2)])
@pytest.mark.parametrize("labels", [[2021, 2022, 2023], [0, 1, 2], [0.5, "b", 7]])
def test_frame_columns_match_by_label_of_any_type(labels, convert):
    table = generate_three_clusters().set_axis(labels, axis=1)

    model = FuzzyCMeans(3).fit(convert(table))

    assert_array_equal(model.predict(convert(table[labels[::-1]])), model.labels_)


def test_names_with_commas_can_be_listed(dfcm, tmp_path):
    table = generate_three_clusters().assign(
        **{"In general, how often": 1.5, "In general": np.arange(60) / 7}
    )
    path = save_table(table, tmp_path / "t.csv")

    def list_excluded(names):
        reasons = dfcm.fit(path, "-c", 3, "--exclude", names)["left_out"]
        return [name for name, reason in reasons.items() if reason == "excluded"]

    assert list_excluded("In general, how often") == ["In general, how often"]
    assert list_excluded('x0,"In general, how often"') == ["x0", "In general, how often"]
    assert list_excluded("In general,x1") == ["x1", "In general"]


@pytest.mark.parametrize("dtype", [int, float, object])
def test_y_of_minus_one_is_unlabeled(dtype):
    classes = np.where(np.arange(60) < 6, np.arange(60) % 3, -1).astype(dtype)

    model = FuzzyCMeans(3, init="truth").fit(generate_three_clusters(), classes)

    assert_array_equal(model.labels_, np.arange(60) % 3)
    assert model.summary_["accuracy"] == 1
