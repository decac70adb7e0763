"""Results with default settings on data whose clusters are known."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from dfcm import DfcmWarning, FuzzyCMeans
from tests.helpers import IRIS, generate_blobs, read_iris, to_frame


def make_gaussians(centers, sizes, std=1):
    y = np.repeat(np.arange(len(centers)), sizes)
    noise = np.random.default_rng(0).normal(size=(len(y), len(centers[0])))
    return np.array(centers)[y] + noise * std, y


DATASETS = {
    "forty": make_gaussians([(9 * (k % 8), 9 * (k // 8)) for k in range(40)], 30),
    "unequal": make_gaussians([(0, 0), (9, 0), (0, 9), (9, 9)], [2000, 60, 200, 40]),
    "elongated": make_gaussians([(0, 0), (0, 8), (0, 16)], 400, [6, 1]),
    "high-dimensional": generate_blobs(1500, 50, 23, spread=1.5),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The density test found")
@pytest.mark.parametrize("name", DATASETS)
def test_auto_finds_many_unequal_and_elongated_clusters(name):
    X, y = DATASETS[name]

    summary = FuzzyCMeans("auto").fit(X).summary_

    assert summary["clear_clusters"] and summary["n_clusters"] == y.max() + 1


@pytest.mark.slow
def test_warns_if_clusters_do_not_match_density_modes():
    X, y = make_gaussians([(0, 0), (0, 8)], 600, [12, 1])

    with pytest.warns(DfcmWarning, match="The density test found 2 modes"):
        FuzzyCMeans("auto").fit(X)

    labels = FuzzyCMeans("auto", variant="gustafson-kessel").fit_predict(X)
    assert adjusted_rand_score(y, labels) > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("d", [2, 12])
def test_missing_values_do_not_hide_clusters(d):
    X = make_gaussians(
        20 * np.resize([[0, 0], [0, 1], [1, 0], [1, 1]], (4, 2)).repeat(d // 2, 1), 300
    )[0]
    X[np.random.default_rng(1).random(X.shape) < 0.25] = np.nan
    X = X[~np.isnan(X).all(axis=1)]

    summary = FuzzyCMeans("auto").fit(X).summary_

    assert summary["clear_clusters"] and summary["n_clusters"] == 4


@pytest.mark.parametrize("n", [40, 70, 120])
def test_small_unimodal_data_gets_unmerged_suggestions(n):
    with pytest.warns(DfcmWarning, match=r"no clear clusters.*c = \d+ \(sharpness"):
        summary = FuzzyCMeans("auto").fit(np.random.default_rng(n).normal(size=(n, 3))).summary_

    merged = {row["n_clusters"] for row in summary["candidates"] if row["merged"]}
    assert summary["n_clusters"] == summary["suggested_clusters"][0]
    assert len(summary["suggested_clusters"]) == 3 and not merged & {*summary["suggested_clusters"]}


@pytest.mark.slow
def test_candidates_whose_centers_merge_are_marked(dfcm, tmp_path):
    to_frame(generate_blobs(1000, 12, 3)[0]).to_parquet(tmp_path / "data.parquet")

    lines = dfcm("fit", tmp_path / "data.parquet", "-c", "2..6", "-m", 2).out.splitlines()

    assert [line[0] for line in lines if "centers merge" in line] == ["4", "5", "6"]
    assert any(line.startswith("3 *") for line in lines)


def test_m_is_lowered_where_2_would_split_a_large_cluster():
    X, y = make_gaussians([(0, 0), (5, 0), (0, 5), (5, 5)], [770, 77, 77, 77])

    default, fixed = FuzzyCMeans(4).fit(X), FuzzyCMeans(4, m=2).fit(X)

    assert adjusted_rand_score(y, fixed.labels_) < 0.6 < adjusted_rand_score(y, default.labels_)
    assert "split" in default.summary_["m_reason"]


def test_mestimate_matches_mfuzz():
    X = generate_blobs(3000, 17, 4)[0]

    assert FuzzyCMeans(4, m="mestimate").fit(X).m_ == pytest.approx(1.149, abs=1e-3)


def test_auto_scaling_maps_binary_feature_to_unit_range(dfcm, tmp_path):
    flag = 5 + 2 * np.random.default_rng(0).integers(2, size=150)
    to_frame(read_iris()).assign(flag=flag).to_csv(tmp_path / "data.csv", index=False)
    X = np.c_[(read_iris() - read_iris().mean(axis=0)) / read_iris().std(axis=0), flag == 7]

    summary = dfcm.fit(tmp_path / "data.csv", "-c", 3)

    assert summary["objective"] == pytest.approx(FuzzyCMeans(3).fit(X).objective_)


def test_warns_about_dominant_feature():
    with pytest.warns(DfcmWarning, match="'column_3' alone decides"):
        FuzzyCMeans(3).fit(read_iris() * [1, 1, 100, 1])


def test_stability_is_low_only_for_arbitrary_partitions(dfcm):
    with pytest.warns(DfcmWarning, match="often miss cluster"):
        unimodal = FuzzyCMeans(6, stability=True).fit(generate_blobs(400, 4, 1)[0])

    assert np.mean(unimodal.summary_["stability"]) < 0.6
    assert min(dfcm.fit(IRIS, "-c", 2, "--stability")["stability"]) > 0.95
    assert "stability" in dfcm("fit", IRIS, "-c", 2, "--stability").out
