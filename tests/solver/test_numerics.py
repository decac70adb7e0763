"""Numerical edge cases, in which a naive implementation returns NaN or a wrong result."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans

from dfcm import DfcmWarning, FuzzyCMeans, InputError
from tests import oracle
from tests.helpers import assert_same_centers, generate_blobs, read_iris

for_each_solver = pytest.mark.parametrize("solver", ["fast", "classic"])


@for_each_solver
def test_rows_on_centers_have_crisp_memberships(solver):
    V = np.array([[0.0, 0], [4, 1], [1, 7]])
    model = FuzzyCMeans(3, m=2, init=V, solver=solver).fit(np.repeat(V, 20, axis=0))

    assert_allclose(model.memberships_, np.repeat(np.eye(3), 20, axis=0), atol=1e-25)
    assert model.objective_ == pytest.approx(0, abs=1e-25)


@pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")
def test_row_on_two_centers_has_equal_memberships():
    X = np.array([[-1.0], [0], [1]])
    model = FuzzyCMeans(2, m=2, init=[[0], [0]], solver="classic", tol=0, max_iter=1).fit(X)

    assert_array_equal(model.memberships_, np.full((3, 2), 0.5))
    assert model.indices_["partition_coefficient"] == 0.5
    assert model.indices_["xie_beni"] is None


@for_each_solver
def test_m_near_one_is_kmeans(solver):
    model = FuzzyCMeans(3, m=1.0001, solver=solver).fit(read_iris())

    expected = KMeans(3, n_init=30, random_state=0).fit(read_iris()).cluster_centers_
    assert_same_centers(model.cluster_centers_, expected, 1e-6)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_large_m_does_not_trap_centers_on_seed_rows(init):
    X = read_iris()
    model = FuzzyCMeans(3, m=50, init=init, solver="classic", n_init=1, tol=0, max_iter=1).fit(X)

    assert oracle.compute_squared_distances(X, model.cluster_centers_).min() > 1e-4
    assert model.objective_ == pytest.approx(
        oracle.compute_objective(X, model.cluster_centers_, 50), 1e-9, 0
    )


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.eye(4), {"n_clusters": 14}, "14 clusters.* are 4"),
        (np.repeat(np.eye(3), 9, axis=0), {"n_clusters": 5}, "5 distinct rows.* are 3"),
        (np.repeat(np.eye(3), 99_000, axis=0), {"n_clusters": 5}, "5 distinct rows.* are 3"),
        (np.eye(4), {"m": 1}, "m is 1.*greater than 1"),
        (np.eye(4), {"m": 5000}, "too large"),
        (np.eye(4), {"n_clusters": 5001}, "5,000"),
        (np.eye(2, 50_001), {"n_clusters": 2}, "50,000"),
        (np.diag([1, np.inf, 1]), {}, "Row 1, column 1.*infinite"),
        (np.diag([1, 1, 1e200]), {}, "Row 2, column 2.*limit"),
        (np.diag([1, np.nan, 1]), {"missing": "error"}, "Row 1, column 1.*missing"),
        (np.diag([np.nan] * 3), {"missing": "drop"}, "0 of 3 rows"),
    ],
)
def test_invalid_input_error_names_the_cause(X, options, message):
    with pytest.raises(InputError, match=message):
        FuzzyCMeans(**options).fit(X)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.int16, np.uint8, np.int64, np.float16, ">f8"])
@pytest.mark.parametrize(("d", "c"), [(1, 3), (3, 1), (3, 4)])
def test_numeric_dtypes_match_float64(dtype, d, c):
    X = np.random.default_rng(0).integers(0, 255, (500, d))

    actual, expected = (FuzzyCMeans(c).fit(X.astype(t)) for t in (dtype, float))

    assert_array_equal(actual.cluster_centers_, expected.cluster_centers_)


@pytest.mark.slow
@pytest.mark.parametrize("n", [1000, 2_200_000])
@pytest.mark.parametrize(
    ("dtype", "offset", "half_distance", "noise"),
    [(np.float32, 0, 1, 1e-4), (np.float32, 1e6, 5, 1), (np.float64, 1e9, 5, 1)],
)
def test_small_variance_survives_rounding(n, dtype, offset, half_distance, noise):
    rng = np.random.default_rng(0)
    X = (
        offset + rng.choice([-half_distance, half_distance], (n, 1)) + rng.normal(0, noise, (n, 4))
    ).astype(dtype)

    model = FuzzyCMeans(2, m=2).fit(X)

    Z, V = X.astype(float) - offset, model.cluster_centers_ - offset
    assert model.objective_ == pytest.approx(oracle.compute_objective(Z, V, 2), rel=1e-7)
    assert model.objective_ == pytest.approx(4 * n * noise**2, rel=0.05)
    assert np.abs(oracle.run_step(Z, V, 2) - V).max() < 1.1e-5 * Z.std()


@pytest.mark.parametrize("scale", ["standard", "minmax", "robust", "none"])
def test_constant_column_does_not_change_result(scale):
    original = FuzzyCMeans(3, scale=scale).fit(read_iris())
    padded = FuzzyCMeans(3, scale=scale).fit(np.c_[read_iris(), np.full(150, 0.1)])

    assert_allclose(padded.cluster_centers_, np.c_[original.cluster_centers_, [0.1] * 3], atol=1e-5)
    assert_array_equal(padded.labels_, original.labels_)


@for_each_solver
@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_integer_weights_equal_repeated_rows(solver, scale):
    X, w = read_iris(), np.arange(150) % 4

    weighted = FuzzyCMeans(4, scale=scale, solver=solver).fit(X, sample_weight=w)
    repeated = FuzzyCMeans(4, scale=scale, solver=solver).fit(np.repeat(X, w, axis=0))

    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=1e-9)
    assert weighted.objective_ == pytest.approx(repeated.objective_, rel=1e-10)
    assert weighted.indices_ == pytest.approx(repeated.indices_, rel=1e-8)
    assert sum(weighted.summary_["sizes"]) == 150


@pytest.mark.parametrize("stop", ["centers", "objective", "centers-squared"])
def test_random_memberships_do_not_stop_at_the_mean(stop):
    X, _ = generate_blobs(1_000_000, 2, 3, seed=3)
    options = {"m": 2, "init": "random-memberships", "solver": "classic", "n_init": 1}

    model = FuzzyCMeans(3, stop=stop, tol=1e-3, **options).fit(X)

    assert_same_centers(model.cluster_centers_, FuzzyCMeans(3, m=2).fit(X).cluster_centers_, 0.05)


@for_each_solver
def test_identical_initial_centers_separate(solver):
    model = FuzzyCMeans(3, m=2, init=np.tile(read_iris().mean(axis=0), (3, 1)), solver=solver)

    assert model.fit(read_iris()).objective_ == pytest.approx(60.505711, abs=1e-5)


@for_each_solver
def test_empty_cluster_is_reseeded(solver):
    start = np.r_[read_iris()[[0, 100]], [[1e4] * 4]]

    model = FuzzyCMeans(3, m=1.001, init=start, solver=solver).fit(read_iris())

    assert min(model.summary_["sizes"]) > 10


def test_missing_values_partial_and_drop():
    X, _ = generate_blobs(3000, 4, 3)
    X[np.random.default_rng(0).random(X.shape) < 0.15] = np.nan
    X[5] = np.nan
    has_any, has_all = ~np.isnan(X).all(axis=1), ~np.isnan(X).any(axis=1)

    for missing, used in (("partial", has_any), ("drop", has_all)):
        with pytest.warns(DfcmWarning, match=f"{(~used).sum():,} of 3,000 rows"):
            model = FuzzyCMeans(3, m=2, missing=missing, scale="standard", tol=1e-10).fit(X)

        scale = np.nanstd(X[used], axis=0)
        Z, V = X[used] / scale, model.cluster_centers_ / scale
        assert_allclose(oracle.run_step(Z, V, 2), V, atol=1e-9)
        assert model.objective_ == pytest.approx(oracle.compute_objective(Z, V, 2), rel=1e-10)
        assert_array_equal(model.labels_ >= 0, used)
        assert np.isnan(model.memberships_[~used]).all()


@pytest.mark.parametrize(
    ("stop", "tol", "measure"),
    [
        ("centers", 1e-3, lambda X, a, b: np.abs((a - b) / X.std(axis=0)).max()),
        ("centers-squared", 1e-5, lambda X, a, b: ((a - b) ** 2).sum()),
        ("objective", 1e-5, lambda X, a, b: 1 - compute_objective(X, b) / compute_objective(X, a)),
        ("memberships-max", 1e-3, lambda X, a, b: np.abs(compute_membership_change(X, a, b)).max()),
        ("memberships-sum", 0.5, lambda X, a, b: np.abs(compute_membership_change(X, a, b)).sum()),
        (
            "memberships-norm",
            1e-2,
            lambda X, a, b: np.linalg.norm(compute_membership_change(X, a, b)),
        ),
    ],
)
def test_stopping_rules(stop, tol, measure):
    X, _ = generate_blobs(40_000, 3, 4, spread=2)
    path = [X[:4] + 0.5, oracle.run_step(X, X[:4] + 0.5, 2)]
    while measure(X, *path[-2:]) > tol:
        path.append(oracle.run_step(X, path[-1], 2))
    if not stop.startswith("centers"):  # these rules need one more pass
        path.append(oracle.run_step(X, path[-1], 2))

    model = FuzzyCMeans(4, m=2, init=path[0], solver="classic", stop=stop, tol=tol).fit(X)

    assert model.n_iter_ == len(path) - 1
    assert_allclose(model.cluster_centers_, path[-1], atol=1e-9)


def compute_objective(X, V):
    return oracle.compute_objective(X, V, 2)


def compute_membership_change(X, *centers):
    before, after = (
        oracle.compute_memberships(oracle.compute_squared_distances(X, V), 2) for V in centers
    )
    return after - before


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["fcm", "noise", "possibilistic"])
def test_fast_and_classic_solvers_agree_from_init_centers(variant):
    mismatch_count = 0
    for seed in range(40):
        X, _ = generate_blobs(300, 2, 6, seed=seed, spread=3)
        options = {"m": 1.5, "init": X[:6] + 0.01, "variant": variant}

        with warnings.catch_warnings(action="ignore", category=DfcmWarning):
            fast, classic = (
                FuzzyCMeans(6, solver=s, **options).fit(X) for s in ("fast", "classic")
            )

        mismatch_count += np.abs(fast.cluster_centers_ - classic.cluster_centers_).max() > 0.02
    assert mismatch_count <= 1, "only a start on the boundary of a basin may end elsewhere"


@pytest.mark.filterwarnings("ignore:Clusters .* have merged")
@pytest.mark.parametrize("solver", ["fast", "classic"])
def test_exact_fit_with_redundant_centers_converges(solver):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(20, 5))[rng.integers(20, size=400)]
        X[rng.random(X.shape) < 0.1] = np.nan

        assert FuzzyCMeans(25, m=5, solver=solver).fit(X).summary_["converged"]
