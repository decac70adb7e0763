"""Compare the CPU backend and the classic solver with the oracle."""

import os
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dfcm import FuzzyCMeans
from dfcm.backends import get_backend
from dfcm.execution import Batch
from dfcm.models.fcm import Model
from dfcm.models.statistics import ClusterStatistics
from dfcm.preprocessing.preprocessor import Preprocessor
from tests import oracle
from tests.helpers import ROOT, generate_blobs

pytestmark = pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")

BACKEND = get_backend()
LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "nan_in_padding": lambda X: np.c_[X, np.full(len(X), np.nan, X.dtype)][:, :-1],
}


@pytest.mark.slow
@settings(max_examples=150)
@given(
    n=st.integers(1, 1200),
    d=st.integers(1, 21),
    c=st.integers(1, 11),
    m=st.sampled_from([2.0, 1.5, 1.125]) | st.floats(1.05, 6),
    layout=st.sampled_from(list(LAYOUTS)),
    dtypes=st.sampled_from([(np.float64,) * 2, (np.float32,) * 2, (np.float32, np.float64)]),
    is_weighted=st.booleans(),
    missing_rate=st.sampled_from([0, 0.001, 0.3]),
)
def test_batch_matches_oracle(n, d, c, m, layout, dtypes, is_weighted, missing_rate):
    rng, (input_dtype, precision) = np.random.default_rng([n, d, c]), dtypes
    X, V = rng.normal(3, 2, (n, d)).astype(input_dtype), rng.normal(size=(c, d))
    X[:, 1:][rng.random((n, d - 1)) < missing_rate] = np.nan
    w = rng.random(n) if is_weighted else None
    preprocessor, model = Preprocessor(np.full(d, 3.0), rng.uniform(1, 3, d)), Model(V, m)
    batch = preprocessor.prepare_batch(Batch(LAYOUTS[layout](X), w), precision)
    totals = BACKEND.create_statistics(batch, model)

    result = BACKEND.predict_batch(batch, model, labels=True, memberships=True, statistics=totals)

    Z, tol = (X.astype(float) - 3) / preprocessor.scale, 1e-11 if precision is np.float64 else 3e-4
    D = oracle.compute_squared_distances(Z, V)
    U = oracle.compute_memberships(D, m)
    P = oracle.compute_fuzzy_weights(U, m, w)
    assert_allclose(result.memberships.T, U, atol=tol)
    assert_allclose(result.top_memberships, U.max(axis=1), atol=tol)
    assert_allclose(result.squared_distances, D.min(axis=1), tol, tol)
    assert_allclose(totals.weighted_sums, P.T @ np.nan_to_num(Z), tol, tol)
    assert_allclose(np.broadcast_to(totals.weight_sums, (c, d)), P.T @ ~np.isnan(Z), tol, tol)
    assert totals.objective == pytest.approx((P * D).sum(), rel=tol)


def test_cluster_statistics_match_oracle():
    X, w = generate_blobs(300, 3, 4)[0], np.linspace(0.5, 2, 300)
    model = Model(X[:4] + 0.1, 1.5)
    totals = ClusterStatistics.zeros(model)

    BACKEND.predict_batch(BACKEND.prepare_batch(X, w), model, cluster_statistics=totals)

    D = oracle.compute_squared_distances(X, model.centers)
    U, is_member = oracle.compute_memberships(D, 1.5), D.min(axis=1, keepdims=True) == D
    assert_allclose(totals.sizes, is_member.sum(axis=0))
    assert_allclose([totals.hard_weights, totals.hard_scatter], w @ [is_member, is_member * D])
    assert_allclose([totals.fuzzy_weights, totals.fuzzy_scatter], w @ [U**1.5, U**1.5 * D])
    assert_allclose(totals.squared_memberships, w @ U**2)
    assert_allclose(totals.squared_membership_scatter, w @ (U**2 * D))
    assert_allclose(totals.entropy, w @ (-U * np.log(U)))
    assert totals.objective == pytest.approx(oracle.compute_objective(X, model.centers, 1.5, w))


@settings(max_examples=40)
@given(n=st.integers(2, 900), d=st.integers(1, 9), split=st.floats(0, 1))
def test_merged_moments_are_accurate_far_from_zero(n, d, split):
    rng = np.random.default_rng([n, d])
    X, w, k = rng.normal(size=(n, d)) + 1e9, rng.random(n), int(split * n)
    X[2:][rng.random((n - 2, d)) < 0.1] = np.nan

    moments = BACKEND.compute_moments(X[:k], w[:k]) + BACKEND.compute_moments(X[k:], w[k:])

    masked = np.ma.masked_invalid(X - 1e9)
    mean = np.ma.average(masked, axis=0, weights=w)
    assert_allclose(moments.mean - 1e9, mean, atol=1e-6)
    variance = np.ma.average((masked - mean) ** 2, axis=0, weights=w)
    assert_allclose(moments.std, np.sqrt(variance), atol=1e-6)
    assert_allclose(moments.minimum, np.nanmin(X, axis=0), 0)
    assert_allclose(moments.maximum, np.nanmax(X, axis=0), 0)
    assert list(moments.observed_count) == list(masked.count(axis=0))


@settings(max_examples=40)
@given(
    n=st.integers(1, 60),
    d=st.integers(1, 20),
    layout=st.sampled_from(list(LAYOUTS)),
    has_missing=st.booleans(),
)
def test_sum_by_cluster_matches_matrix_product(n, d, layout, has_missing):
    rng = np.random.default_rng([n, d])
    X, labels = rng.normal(size=(n, d)).astype(np.float32), rng.choice([0, 1, 2, np.nan], n)
    X[rng.random((n, d)) < 0.2 * has_missing] = np.nan

    sums, missing_counts = BACKEND.sum_by_cluster(LAYOUTS[layout](X), labels, 3, not has_missing)

    members = 1.0 * (labels == np.arange(3)[:, None])
    assert_allclose(sums, members @ np.nan_to_num(X), 0, 1e-12)
    assert_allclose(missing_counts, members @ np.isnan(X))


@pytest.mark.slow
@pytest.mark.parametrize("m", [1.1, 1.5, 2, 2.7])
@pytest.mark.parametrize(
    ("shape", "c", "chunks"),
    [
        ((10, 1), 2, ((0, 5, 5), 1)),
        ((333, 3), 4, (7, 3)),
        ((2000, 17), 9, (600, 5)),
        ((700, 130), 5, (-1, -1)),
        ((3000, 2), 300, (1100, 2)),
    ],
)
def test_classic_iterations_match_oracle(shape, c, chunks, m):
    X, _ = generate_blobs(*shape, c, spread=2)
    init = V = X[:c] + 0.01
    for n_steps in range(1, 4):
        model = FuzzyCMeans(c, m=m, init=init, solver="classic", tol=0, max_iter=n_steps)
        model.fit(da.from_array(X, chunks))

        assert model.objective_history_[-1] == pytest.approx(
            oracle.compute_objective(X, V, m), rel=1e-10
        )
        V = oracle.run_step(X, V, m)
        assert model.n_iter_ == n_steps
        assert_allclose(model.cluster_centers_, V, atol=1e-10)
        assert model.objective_ == pytest.approx(oracle.compute_objective(X, V, m), rel=1e-10)


@pytest.mark.slow
def test_kernel_without_avx512(tmp_path):
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    if not features.get("avx512f"):
        pytest.skip("this CPU has no AVX-512, so the other tests cover this")
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    files = [__file__, "tests/solver/test_many_and_wide.py"]
    tests = [*files, "-k", "batch_matches_oracle or screened", "-q", "-p", "no:cacheprovider"]
    env = os.environ | avx2 | {"NUMBA_CACHE_DIR": str(tmp_path)}

    result = subprocess.run([sys.executable, "-m", "pytest", *tests], env=env, cwd=ROOT)

    assert result.returncode == 0
