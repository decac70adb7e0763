"""Per-cluster statistics and exemplars, compared with pandas on the memberships output."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dfcm import FuzzyCMeans
from tests.helpers import generate_blobs, to_frame, write_parts


@pytest.fixture
def fit_customers(dfcm, tmp_path, small_chunks):
    """Fit a table with missing values, an outlier in row 77 and passthrough columns."""

    def fit_customers(*options):
        rng, (X, group) = np.random.default_rng(1), generate_blobs(3000, 3, 3, spread=1.5)
        X[::11, 1], X[77] = np.nan, 500
        table = to_frame(X).assign(
            x0_copy=X[:, 0] + rng.normal(0, 0.05, 3000), income=group * 9 + rng.random(3000)
        )
        table = table.assign(
            plan=np.where((group == 0) | (rng.random(3000) < 0.3), "monthly", "yearly")
        )
        path = write_parts(table.assign(user_id=np.arange(3000) * 3), tmp_path / "t", 5)
        summary = dfcm.fit(
            path, "-c", 3, "--exclude", "income", "--keep", "all", "-o", tmp_path / "out", *options
        )
        report_data = json.loads((tmp_path / "out/digest.json").read_text())
        return summary, report_data, pd.read_parquet(tmp_path / "out/memberships")

    return fit_customers


def test_member_statistics_match_pandas_groupby(fit_customers):
    summary, _, output = fit_customers("--core", 0.7)

    assert [outlier["row"] for outlier in summary["outliers"]] == [77]
    members, passthrough = output.drop(77), summary["kept_columns"]
    groups = members.groupby("cluster")
    assert summary["observed_counts"] == groups[summary["columns"]].count().to_numpy().tolist()
    assert_allclose(summary["member_means"], groups[summary["columns"]].mean(), 1e-12)
    assert_allclose(passthrough["income"]["means"], groups["income"].mean(), 1e-12)
    plan_counts = pd.crosstab(members.cluster, members.plan)
    assert passthrough["plan"]["counts"] == plan_counts.to_numpy().tolist()
    assert summary["core_sizes"] == output.groupby("cluster")["core"].sum().tolist()
    assert (output.core == (output.membership >= 0.7)).all()
    trait_columns = [{trait["column"] for trait in traits} for traits in summary["traits"]]
    assert not any({"x0", "x0_copy"} <= names for names in trait_columns)
    assert {"plan", "income"} <= set.union(*trait_columns)
    assert {"x0", "x0_copy"} & set.union(*trait_columns)


def test_rare_features_match_pandas_groupby(dfcm, tmp_path, small_chunks):
    rng = np.random.default_rng(0)
    X = np.c_[
        generate_blobs(3000, 2, 3)[0], rng.random((3000, 20)) * (rng.random((3000, 20)) < 0.004)
    ]
    path = write_parts(to_frame(X), tmp_path / "t", 5)

    summary = dfcm.fit(
        path, "-c", 3, "--scale", "none", "--outliers", "keep", "-o", tmp_path / "out"
    )

    counts = to_frame(X != 0).groupby(pd.read_parquet(tmp_path / "out/memberships").cluster).sum()
    is_rare = counts[summary["columns"]].isin(range(1, 5)).to_numpy()
    assert summary["rare_features"] == [np.flatnonzero(row).tolist() for row in is_rare]


def test_exemplars_and_overlaps_are_exact(fit_customers):
    _, report_data, output = fit_customers()

    memberships = output.filter(regex=r"membership_\d").to_numpy()
    second = np.argsort(memberships)[:, -2]
    ratio = np.sort(memberships)[:, -2] / memberships.max(axis=1)
    complete = output.dropna()
    expected = {
        "far": output.distance.nlargest(8).index,
        "borderline": np.argsort(-ratio)[:8],
        "typical": complete.groupby("cluster").distance.idxmin(),
    }
    for key, rows in expected.items():
        actual = [(row["row"], row["second"], row["ids"]) for row in report_data[key]]
        assert actual == [(i, second[i], [str(3 * i)]) for i in rows]
    overlap = report_data["overlaps"][0]
    in_pair = np.isin(output.cluster, overlap["clusters"])
    is_borderline = in_pair & np.isin(second, overlap["clusters"]) & (ratio >= 0.5)
    assert overlap["share"] == pytest.approx(is_borderline.sum() / in_pair.sum())
    assert report_data["n_between"] == (ratio >= 0.5).sum()


@pytest.mark.slow
def test_distant_rows_include_noise_rows(fit_customers):
    _, report_data, output = fit_customers("--variant", "noise")

    assert report_data["far"][0]["row"] == 77 and output.cluster[77] == -1


def test_estimator_summary_has_member_means():
    X = generate_blobs(500, 4, 3, spread=1)[0]

    model = FuzzyCMeans(3).fit(X)

    assert_allclose(
        model.summary_["member_means"], to_frame(X).groupby(model.labels_).mean(), 1e-12
    )


def test_passthrough_mean_ignores_fractional_sentinel(dfcm, tmp_path):
    income = pd.Series(np.arange(500.0)).mask(np.arange(500) % 7 == 0)
    table = to_frame(generate_blobs(500, 4, 3, spread=1)[0]).assign(income=income.fillna(-999.9))
    table.to_parquet(tmp_path / "t.parquet")
    options = ("-c", 3, "--exclude", "income", "--keep", "all", "--na-values=-999.9")

    summary = dfcm.fit(tmp_path / "t.parquet", *options, "-o", tmp_path / "out")

    clusters = pd.read_parquet(tmp_path / "out/memberships").cluster
    assert_allclose(summary["kept_columns"]["income"]["means"], income.groupby(clusters).mean())
