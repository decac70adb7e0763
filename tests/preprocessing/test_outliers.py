"""Detection and exclusion of gross outliers."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.metrics import adjusted_rand_score

from dfcm import DfcmWarning, FuzzyCMeans
from tests import oracle
from tests.helpers import generate_blobs, read_iris, to_frame


@pytest.mark.parametrize("typos", [[5000], [-999, 9999, 1e20], [9999] * 3, [1e100]])
@pytest.mark.parametrize("options", [{}, {"pca": 5}, {"solver": "classic", "n_init": 2}], ids=str)
def test_outliers_do_not_affect_centers(typos, options):
    X, rows = load_wine().data, [3, 90, 177][: len(typos)]
    X[rows, 4] = typos
    model = FuzzyCMeans(3, scale="standard", tol=1e-9, **options)
    expected = model.fit(np.delete(X, rows, axis=0)).cluster_centers_

    with pytest.warns(DfcmWarning, match="took no part in the fit"):
        model.fit(da.from_array(X, (50, 13)))

    assert_allclose(model.cluster_centers_, expected, 1e-6)
    assert [item["row"] for item in model.summary_["outliers"]] == rows
    assert sum(model.summary_["sizes"]) == len(X)


def test_outlier_is_assigned_by_its_original_values(dfcm, tmp_path):
    X = generate_blobs(200_000, 3, 3)[0]
    X[150_000, 1] = 900
    to_frame(X).to_parquet(tmp_path / "data.parquet", row_group_size=30_000)

    summary = dfcm.fit(
        tmp_path / "data.parquet", "-c", 3, "--scale", "none", "-o", tmp_path / "out"
    )

    V, saved = np.array(summary["centers"]), pd.read_parquet(tmp_path / "out/memberships")
    assert [(item["row"], item["column"]) for item in summary["outliers"]] == [(150_000, "x1")]
    assert saved.distance[150_000] ** 2 == pytest.approx(((X[150_000] - V) ** 2).sum(axis=1).min())
    assert summary["objective"] == pytest.approx(
        oracle.compute_objective(np.delete(X, 150_000, 0), V, 2)
    )


@pytest.mark.parametrize("load_table", [load_digits, load_breast_cancer, load_wine])
def test_clean_datasets_have_no_outliers(load_table):
    assert FuzzyCMeans(3, scale="standard").fit(load_table().data).summary_["outliers"] == []


def test_small_distant_group_is_a_cluster():
    X = np.r_[read_iris(), np.random.default_rng(0).normal(60, 0.3, (4, 4))]

    with pytest.warns(DfcmWarning, match=r"Very few rows are in cluster 3 \(4 rows\)"):
        assert FuzzyCMeans(4).fit(X).summary_["outliers"] == []


@pytest.mark.filterwarnings("ignore:Very few rows", "ignore:.*marker")
@pytest.mark.parametrize("scale", ["none", "standard"])
def test_kept_huge_row_does_not_affect_other_clusters(scale):
    X = np.r_[read_iris(), np.full((1, 4), 1e20)]

    kept = FuzzyCMeans(4, scale=scale, outliers="keep").fit(X)

    expected = FuzzyCMeans(3).fit(read_iris())
    assert_allclose(kept.cluster_centers_[:3], expected.cluster_centers_, 1e-3)
    assert adjusted_rand_score(kept.labels_[:-1], expected.labels_) == 1


def make_intensities(row_count, band_count=1):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=row_count)
    return 50.0 * (1 + labels[:, None]) + rng.normal(0, 8, (row_count, band_count)), labels


def get_outlier_rows(model):
    return [item["row"] for item in model.summary_["outliers"]]


@pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")
@pytest.mark.parametrize(
    ("row_count", "band_count", "outlier_count", "factors"),
    [
        (100_000, 1, 30, (30, 100)),
        (100_000, 1, 6, (30, 100)),
        (100_000, 1, 900, (30, 100)),
        (100_000, 3, 30, (-100, -30)),
        (2000, 2, 30, (30, 1000)),
    ],
)
def test_scattered_outliers_do_not_mask_each_other(row_count, band_count, outlier_count, factors):
    X, labels = make_intensities(row_count, band_count)
    rng = np.random.default_rng(1)
    rows = np.sort(rng.choice(row_count, outlier_count, replace=False))
    X[rows] *= rng.uniform(*factors, (outlier_count, 1))

    model = FuzzyCMeans(3, scale="auto").fit(da.from_array(X, (30_000, band_count)))

    assert get_outlier_rows(model) == rows.tolist()
    actual = np.delete(model.labels_.compute(), rows)
    assert adjusted_rand_score(np.delete(labels, rows), actual) > 0.99
    assert_allclose(model.cluster_centers_[:, 0], [50, 100, 150], atol=1.5)


@pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")
def test_outliers_without_a_gap_are_excluded():
    X, labels = make_intensities(100_000)
    X[:300] *= np.random.default_rng(1).uniform(1, 100, (300, 1))

    model = FuzzyCMeans(3).fit(X)

    assert max(get_outlier_rows(model)) < 300
    assert adjusted_rand_score(labels[300:], model.labels_[300:]) > 0.99


@pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")
@pytest.mark.parametrize("scattered_count", [0, 30])
def test_tight_distant_group_is_kept_beside_scattered_outliers(scattered_count):
    X, _ = make_intensities(100_000)
    rng = np.random.default_rng(1)
    X[:scattered_count] = rng.uniform(5000, 15_000, (scattered_count, 1))
    X[-30:] = rng.normal(3000, 10, (30, 1))

    model = FuzzyCMeans(4).fit(X)

    assert get_outlier_rows(model) == list(range(scattered_count))
    assert_allclose(model.cluster_centers_[:, 0], [50, 100, 150, 3000], 0.03)


@pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")
@pytest.mark.parametrize(("row_count", "sigma"), [(200, 1), (200, 2), (50, 1)])
def test_wide_log_normal_data_has_no_false_outliers(row_count, sigma):
    X = np.random.default_rng(0).lognormal(0, sigma, (row_count, 1000))
    model = FuzzyCMeans(2, m=1.1, scale="standard", n_init=1)

    assert get_outlier_rows(model.fit(X)) == []
    X[7, 500] = 1e6**sigma * 3
    assert get_outlier_rows(model.fit(X)) == [7]
