"""Compare the variants and transforms with the oracle and with other libraries."""

from functools import partial

import dask.array as da
import fcmeans
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from dfcm import DfcmWarning, FuzzyCMeans, InputError, load
from tests import oracle
from tests.helpers import assert_same_centers, generate_blobs, read_iris, to_frame

pytestmark = pytest.mark.slow  # each variant compiles its own kernel

CONFIGURATIONS = [
    {"metric": "cosine"},
    {"variant": "noise"},
    {"variant": "gustafson-kessel"},
    {"variant": "possibilistic"},
    {"variant": "gath-geva"},
    {"variant": "pfcm"},
    {"variant": "kernel", "kernel_width": 9},
    {"variant": "noise", "metric": "cosine", "pca": 3},
    {"pca": 0.9, "scale": "standard"},
    {"scale": "rows"},
]
VARIANTS = ["gustafson-kessel", "gath-geva", "possibilistic", "pfcm", "kernel", "noise"]
parametrize_m = pytest.mark.parametrize("m", [2, 1.5, 2.3])


def fit_steps(X, V, m, n_steps, **options):
    model = FuzzyCMeans(len(V), m=m, init=V, solver="classic", tol=0, max_iter=n_steps, **options)
    return model.fit(X)


@pytest.fixture
def data():
    X, y = generate_blobs(1500, 5, 3, spread=3)
    return X, np.array([X[y == j][0] for j in range(3)]) + 0.1


@parametrize_m
@pytest.mark.parametrize(
    ("options", "step"),
    [
        ({"metric": "cosine"}, oracle.run_cosine_step),
        ({"variant": "noise", "noise_distance": 3}, lambda *args: oracle.run_noise_step(*args, 3)),
    ],
)
def test_cosine_and_noise_match_oracle(data, m, options, step):
    X, V = data
    model = fit_steps(X, V, m, 3, **options)

    for _ in range(3):
        V, _ = step(X, V, m)
    assert_allclose(model.cluster_centers_, V, atol=1e-10)
    assert_allclose(model.memberships_, step(X, V, m)[1], atol=1e-10)


@parametrize_m
@pytest.mark.parametrize("attraction", ["all", "nearest"])
def test_possibilistic_matches_oracle(data, m, attraction):
    X, V = data
    model = fit_steps(X, V, m, 3, variant="possibilistic", attraction=attraction)

    V = oracle.iterate(X, V, m, 3)
    eta = oracle.compute_possibilistic_eta(X, V, m)
    for _ in range(3):
        V, _ = oracle.run_possibilistic_step(X, V, m, eta, attraction)
    assert_allclose(model.cluster_centers_, V, atol=1e-10)
    assert_allclose(model.memberships_, oracle.run_possibilistic_step(X, V, m, eta)[1], atol=1e-10)


@parametrize_m
def test_gustafson_kessel_matches_oracle(data, m):
    X, V = data
    model = fit_steps(X, V, m, 3, variant="gustafson-kessel")

    U = oracle.compute_memberships(oracle.compute_squared_distances(X, V), m)
    for _ in range(3):
        V, U = oracle.update_gustafson_kessel(X, U, m)
    assert_allclose(model.cluster_centers_, V, atol=1e-9)
    assert_allclose(model.memberships_, U, atol=1e-9)


@parametrize_m
def test_pfcm_matches_oracle(data, m):
    X, V = data
    model = fit_steps(X, V, m, 3, variant="pfcm")

    V = oracle.iterate(X, V, m, 3)
    gamma = oracle.compute_possibilistic_eta(X, V, m)
    for _ in range(3):
        V = oracle.run_pfcm_step(X, V, m, gamma)[0]
    _, U, T = oracle.run_pfcm_step(X, V, m, gamma)
    assert_allclose(model.cluster_centers_, V, atol=1e-10)
    assert_allclose(model.memberships_, U, atol=1e-10)
    assert_allclose(model.typicality_, T[np.arange(len(X)), model.labels_], atol=1e-10)


def test_pfcm_reproduces_published_x12_centers(dfcm, tmp_path):
    half = np.array([[5, 0], [3.34, 1.67], [3.34, 0], [3.34, -1.67], [1.67, 0]])
    to_frame(np.r_[half, -half, [[0, 0], [0, 10]]]).to_csv(tmp_path / "x12.csv", index=False)
    options = ["--variant", "pfcm", "--scale", "none", "-o", tmp_path / "out"]

    summary = dfcm.fit(tmp_path / "x12.csv", "-c", 2, "-m", 2, *options)

    assert_allclose(summary["centers"], [[-2.8386, 0.3648], [2.8386, 0.3648]], atol=1e-4)
    assert pd.read_csv(tmp_path / "out/memberships.csv").typicality.idxmin() == 11


@parametrize_m
def test_kernel_matches_oracle(data, m):
    X, V = data
    model = fit_steps(X, V, m, 3, variant="kernel")

    V, width = oracle.iterate(X, V, m, 3), np.sqrt(X.var(axis=0).sum())
    for _ in range(3):
        V, _ = oracle.run_kernel_step(X, V, m, width)
    assert_allclose(model.cluster_centers_, V, atol=1e-9)
    assert_allclose(model.memberships_, oracle.run_kernel_step(X, V, m, width)[1], atol=1e-9)


@parametrize_m
def test_gath_geva_matches_oracle(m):
    X = generate_blobs(1500, 5, 3, spread=1.5)[0]
    model = FuzzyCMeans(3, m=m, variant="gath-geva", tol=1e-9).fit(X)

    V, U = oracle.update_gath_geva(X, model.memberships_, m)

    assert_allclose(model.cluster_centers_, V, atol=1e-7)
    assert_allclose(model.memberships_, U, atol=1e-4)  # the oracle has no ridge


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("load_table", [load_wine, load_breast_cancer])
def test_variant_ari_is_close_to_fcm_on_real_data(variant, load_table):
    X, y = load_table(return_X_y=True)
    X = np.c_[X, np.random.default_rng(0).integers(2, size=len(X))]

    fcm_ari, variant_ari = (
        adjusted_rand_score(y, FuzzyCMeans(y.max() + 1, scale="auto", variant=name).fit_predict(X))
        for name in ("fcm", variant)
    )

    assert variant_ari > fcm_ari - 0.12


def test_noise_cluster_is_small_for_clean_embeddings():
    X = generate_blobs(1500, 384, 6, spread=0.4)[0] + 0.5

    assert FuzzyCMeans(6, metric="cosine", variant="noise").fit(X).summary_["n_noise"] < 15


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ({}, fcmeans.FCM),
        ({"variant": "gustafson-kessel"}, fcmeans.GK),
        ({"variant": "possibilistic", "attraction": "all"}, fcmeans.PCM),
        ({"variant": "kernel", "kernel_width": 8}, partial(fcmeans.KFCM, gamma=8**-2)),
    ],
)
def test_centers_match_fcmeans_package(data, options, peer):
    expected = peer(n_clusters=3, max_iter=1000, error=1e-9, random_state=0, init="k-means++")
    expected.fit(data[0])

    actual = FuzzyCMeans(3, m=2, tol=1e-11, **options).fit(data[0])

    assert_same_centers(actual.cluster_centers_, expected.centers, 1e-7)


@pytest.mark.parametrize("n_components", [0.95, 2])
def test_pca_matches_scikit_learn(n_components):
    X = generate_blobs(4000, 12, 4)[0] + 1000
    pca = PCA(n_components, svd_solver="full").fit(X)
    expected = FuzzyCMeans(4, tol=1e-10).fit(pca.transform(X))

    model = FuzzyCMeans(4, pca=n_components, tol=1e-10).fit(da.from_array(X, (700, 12)))

    assert model.summary_["n_components"] == pca.n_components_
    assert_allclose(model.cluster_centers_, pca.inverse_transform(expected.cluster_centers_), 1e-10)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-9)


@pytest.mark.parametrize("memory_limit", [None, "1MB"])
@pytest.mark.parametrize("solver", ["fast", "classic"])
def test_pca_of_wide_weighted_rows(solver, memory_limit):
    X = generate_blobs(70_000, 40, 4, spread=1)[0]
    w = np.random.default_rng(0).integers(1, 4, len(X))
    pca = PCA(3, svd_solver="full").fit(X.repeat(w, axis=0))
    model = FuzzyCMeans(4, m=2, pca=3, solver=solver, n_init=1, tol=1e-8, memory_limit=memory_limit)

    V = pca.transform(model.fit(da.from_array(X, (9000, 40)), sample_weight=w).cluster_centers_)

    assert model.n_iter_ > 1
    assert_allclose(oracle.run_step(pca.transform(X), V, 2, w), V, atol=1e-6)


def test_row_scaling_ignores_row_offset_and_magnitude():
    rng = np.random.default_rng(0)
    profiles, y = rng.normal(size=(3, 8)), rng.integers(3, size=900)
    X = (profiles[y] + rng.normal(0, 0.1, (900, 8))) * rng.lognormal(0, 2, (900, 1)) + y[::-1, None]

    model = FuzzyCMeans(3, m=2, scale="rows", tol=1e-10).fit(X)

    Z = (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)
    assert_allclose(
        oracle.run_step(Z, model.cluster_centers_, 2), model.cluster_centers_, atol=1e-9
    )
    assert adjusted_rand_score(y, model.labels_) == 1
    assert model.predict(np.full((1, 8), 0.1)) == [-1]


def fit_and_get_ari(dfcm, tmp_path, X, y, *options):
    to_frame(X).assign(y=y).to_parquet(tmp_path / "data.parquet")
    summary = dfcm.fit(tmp_path / "data.parquet", "-c", y.max() + 1, "--truth", "y", *options)
    return summary["adjusted_rand"]


@pytest.mark.parametrize("angle", [0.3, 0.8, 2.0])
def test_gustafson_kessel_separates_long_parallel_clusters(dfcm, tmp_path, angle):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3000)
    rotation = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    X = np.c_[rng.normal(0, 10, 3000), 3 * y + rng.normal(0, 0.4, 3000)] @ rotation

    assert fit_and_get_ari(dfcm, tmp_path, X, y, "--variant", "gustafson-kessel") > 0.95
    assert fit_and_get_ari(dfcm, tmp_path, X, y) < 0.5


def test_cosine_metric_clusters_by_direction(dfcm, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=3000)
    directions = rng.random((4, 6))[y] + rng.normal(0, 0.03, (3000, 6))
    X = directions * 10 ** rng.uniform(-2, 2, (3000, 1))

    assert fit_and_get_ari(dfcm, tmp_path, X, y, "--metric", "cosine") > 0.95
    assert fit_and_get_ari(dfcm, tmp_path, X, y) < 0.5


@pytest.mark.parametrize("offsets", [(25, 60), (50, 500), (1e3, 1e5)])
@pytest.mark.parametrize("centers", [[[0, 0], [10, 0], [5, 9]], [[0, 0], [8, 8], [16, 16]]])
def test_noise_cluster_absorbs_one_sided_outliers(dfcm, tmp_path, offsets, centers):
    rng = np.random.default_rng(0)
    X = np.array(centers)[rng.integers(3, size=6000)] + rng.normal(size=(6000, 2))
    X[:300] = np.c_[20 + rng.uniform(*offsets, 300), rng.uniform(-1, 1, 300) * offsets[0]]
    to_frame(X).to_csv(tmp_path / "data.csv", index=False)

    summary = dfcm.fit(tmp_path / "data.csv", "-c", 3, "--variant", "noise", "-o", tmp_path / "out")

    assert_same_centers(summary["centers"], centers, 0.3)
    assert 280 <= summary["n_noise"] <= 330
    header, first = (tmp_path / "out/memberships.csv").read_text().splitlines()[:2]
    assert header.endswith("membership_noise") and first.startswith("0,-1,")


@pytest.mark.parametrize("variant", ["gustafson-kessel", "gath-geva"])
def test_covariances_handle_collinear_columns_and_tiny_clusters(variant):
    X = np.r_[
        np.c_[read_iris(), read_iris()[:, 0]], [[90, 90, 90, 90, 90]], [[-70, 5, 5, 5, -70]] * 2
    ]

    model = FuzzyCMeans(5, variant=variant, outliers="keep").fit(X)

    assert model.summary_["converged"]
    assert_allclose(model.memberships_.sum(axis=1), 1)


def test_coincident_possibilistic_clusters_warn():
    with pytest.warns(DfcmWarning, match="Clusters 1 and 2 coincide"):
        FuzzyCMeans(3, m=2, variant="possibilistic", attraction="all").fit(read_iris())
    with pytest.warns(DfcmWarning, match="coincide"):
        FuzzyCMeans(4, variant="possibilistic", attraction="all").fit(
            generate_blobs(2000, 12, 1)[0]
        )


@pytest.mark.parametrize("options", CONFIGURATIONS, ids=str)
def test_weighted_fast_fit_matches_classic_fit_and_saved_model(options, tmp_path):
    X, _ = generate_blobs(120_000, 5, 3, seed=4)
    w = np.random.default_rng(0).integers(1, 4, len(X))

    fast = FuzzyCMeans(3, m=2, **options).fit(X, sample_weight=w)

    if "noise" in options.values():
        options = options | {"noise_distance": fast.summary_["noise_distance"]}
    classic = FuzzyCMeans(3, m=2, solver="classic", n_init=4, tol=1e-7, **options)
    classic.fit(np.repeat(X, w, axis=0))
    assert_allclose(fast.cluster_centers_, classic.cluster_centers_, 0, 1e-3)
    assert fast.n_iter_ <= 8
    fast.save(path := tmp_path / "model.json")
    assert_allclose(load(path).predict_proba(X[:1]), fast.memberships_[:1], 1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "gustafson-kessel", "metric": "cosine"}, "gustafson-kessel.*cosine"),
        ({"noise_distance": 2}, "noise distance needs the variant noise"),
        ({"pca": 2.5}, "pca is 2.5"),
        ({"pca": 1.0}, "pca is 1.0"),
        ({"pca": 9, "missing": "drop"}, "9 components of 4"),
        ({"pca": 2}, "PCA cannot assign.*column_2"),
        ({"metric": "cosine"}, "cosine metric cannot assign"),
        ({"variant": "gustafson-kessel"}, "gustafson-kessel cannot assign"),
    ],
)
def test_invalid_option_combinations_raise(options, message):
    X = read_iris().copy()
    X[3, 1] = np.nan

    with pytest.raises(InputError, match=message):
        FuzzyCMeans(**options).fit(X)
