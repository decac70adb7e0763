"""Categories, logarithms and ranks, compared with equivalent manual preprocessing."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata

from dfcm import FuzzyCMeans, InputError, load
from tests.helpers import generate_blobs, to_frame, write_parts

pytestmark = pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")


def generate_customers(n=600):
    rng, (X, group) = np.random.default_rng(0), generate_blobs(n, 2, 3, spread=3)
    plans = np.array(["Monthly", "One year", "Two years"])
    return to_frame(X).assign(
        plan=plans[np.where(rng.random(n) < 0.8, group, rng.integers(3, size=n))],
        online=(group == 1) ^ (rng.random(n) < 0.1),
        name=[f"customer {k}" for k in range(n)],
    )


TABLE = generate_customers()
NUMBERS = TABLE[["x0", "x1"]]
STANDARDIZED = (NUMBERS - NUMBERS.mean()) / NUMBERS.std(ddof=0)
PREPROCESSED = STANDARDIZED.join(pd.get_dummies(TABLE[["plan", "online"]].astype(str), dtype=float))


@pytest.fixture(scope="module")
def expected():
    return FuzzyCMeans(3, tol=1e-9).fit(PREPROCESSED)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.slow
def test_categories_equal_one_hot_encoding(kind, dfcm, tmp_path, expected, small_chunks):
    table = TABLE.assign(plan=TABLE.plan.where(TABLE.index % 7 > 0, TABLE.plan.str.upper() + " "))
    table.to_csv(path := tmp_path / "t.csv", index=False)
    if kind == "parquet":
        path = write_parts(table.astype({"plan": "category"}), tmp_path / "t", 4)

    summary = dfcm.fit(path, "-c", 3, "--categories", "auto", "--tol", 1e-9, "-o", tmp_path / "fit")

    assert summary["columns"][2:5] == ["plan=Monthly", "plan=One year", "plan=Two years"]
    assert list(summary["left_out"]) == ["name"]
    assert_allclose(np.array(summary["centers"])[:, 2:], expected.cluster_centers_[:, 2:], 0, 1e-7)
    assert summary["objective"] == pytest.approx(expected.objective_)
    assert_array_equal(load(tmp_path / "fit").predict(TABLE), expected.labels_)


@pytest.mark.parametrize("convert", [lambda table: table, lambda table: dd.from_pandas(table, 3)])
def test_categories_in_data_frames(convert, expected):
    model = FuzzyCMeans(3, scale="standard", categories="auto", tol=1e-9).fit(convert(TABLE))

    assert_allclose(model.predict_proba(convert(TABLE)), expected.memberships_, 0, 1e-6)
    assert list(model.feature_names_in_) == ["x0", "x1", "plan", "online"]


def test_unseen_category_value_is_missing(dfcm, tmp_path, write):
    TABLE.to_csv(path := tmp_path / "t.csv", index=False)
    dfcm.fit(path, "-c", 3, "--columns", "plan,x0,x1", "-o", tmp_path / "fit")
    new = write("x1,x0,Plan\n1,2,Lifetime\n1,2,\n1,2,monthly\n1,2,Monthly\n", "new.csv")

    dfcm("predict", tmp_path / "fit", new, "-o", tmp_path / "new")

    unseen, missing, lower, exact = pd.read_csv(tmp_path / "new/memberships.csv")["membership_0"]
    assert unseen == missing != lower == exact


def test_table_without_numeric_columns_uses_categories(dfcm, write, tmp_path):
    path = write("genotype,site\n" + "AA,north\nAa,south\naa,south\n" * 9)

    summary = dfcm.fit(path, "-c", 3, "-o", tmp_path / "fit")

    assert summary["columns"][:3] == ["genotype=AA", "genotype=Aa", "genotype=aa"]
    assert summary["sizes"] == [9, 9, 9]
    new = write("SITE,Genotype\n" + "north,AA\nsouth,Aa\nsouth,aa\n", "new.csv")
    assert dfcm.json("predict", tmp_path / "fit", new, "-o", tmp_path / "new")["sizes"] == [1, 1, 1]


def test_invalid_category_error_names_the_column(dfcm, tmp_path):
    TABLE.to_csv(path := tmp_path / "t.csv", index=False)
    command = "fit", path, "-c", 3, "--categories"

    assert "'name' has 600 different values" in dfcm.error(*command, "name")
    assert "'plan'?" in dfcm.error(*command, "plann")
    assert "both a category and truth" in dfcm.error(*command, "plan", "--truth", "plan")
    with pytest.raises(InputError, match="data frame"):
        FuzzyCMeans(categories="auto").fit(np.eye(5))


AGES = np.linspace(20, 70, 500) ** 1.01
SKEWED = to_frame(np.exp(generate_blobs(500, 2, 3, spread=1.2)[0] + 6)).assign(age=AGES)


@pytest.mark.parametrize("names", ["auto", "x0,X1"])
def test_log_option_equals_log1p(names, dfcm, tmp_path):
    SKEWED.to_parquet(path := tmp_path / "t.parquet")
    logged = SKEWED.assign(x0=np.log1p(SKEWED.x0), x1=np.log1p(SKEWED.x1))
    expected = FuzzyCMeans(3, scale="standard", tol=1e-9).fit(logged)

    summary = dfcm.fit(path, "-c", 3, "--log", names, "--tol", 1e-9, "-o", tmp_path / "fit")

    assert summary["logged"] == ["x0", "x1"] and not summary["warnings"]
    assert_allclose(np.log1p(summary["centers"])[:, :2], expected.cluster_centers_[:, :2], 1e-7)
    assert_allclose(load(tmp_path / "fit").predict_proba(SKEWED), expected.memberships_, 0, 1e-6)


def test_skewed_columns_warn_and_unknown_log_column_fails(dfcm, tmp_path):
    SKEWED.to_parquet(path := tmp_path / "t.parquet")

    assert any(
        "'x0', 'x1' are skewed" in text and "--log" in text
        for text in dfcm.fit(path, "-c", 3)["warnings"]
    )
    assert "'x9', which is not a numeric feature" in dfcm.error("fit", path, "-c", 3, "--log", "x9")


@pytest.mark.slow
def test_rank_scaling_matches_scipy_with_ties_and_nan(tmp_path):
    X = SKEWED.assign(age=SKEWED.age // 10).to_numpy()
    ranks = (rankdata(X, axis=0) - 1) / (len(X) - 1)
    expected = FuzzyCMeans(3, tol=1e-9).fit(ranks)

    FuzzyCMeans(3, scale="rank", tol=1e-9).fit(X).save(tmp_path / "model.json")

    model = load(tmp_path / "model.json")
    X[0, 0] = ranks[0, 0] = np.nan
    assert_allclose(model.predict_proba(X), expected.predict_proba(ranks), 0, 1e-6)
    quantiles = np.quantile(X[:, 1], expected.cluster_centers_[:, 1])
    assert_allclose(model.cluster_centers_[:, 1], quantiles, 1e-6)
