"""The approximations for many clusters or features: pruning, candidate lists and the sketch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from dfcm import FuzzyCMeans
from dfcm.backends import get_backend
from dfcm.execution import Engine, from_numpy
from dfcm.models.fcm import Evaluation, Model
from dfcm.preprocessing.preparation import prepare
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.preprocessing.sketch import sketch_problem
from dfcm.settings import FitConfig
from dfcm.solver.search.fuzziness import separate_merged_centers
from tests import oracle
from tests.helpers import generate_blobs

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")]


def make_problem(X, c):
    with Engine() as engine:
        names, config = list(map(str, range(X.shape[1]))), FitConfig(clusters=c, scale="none")
        return prepare(from_numpy(engine, c, X), config, names, False, True)


@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-12), (np.float32, 2e-5)])
@pytest.mark.parametrize("m", [1 + 2**-6, 1.125, 2])
def test_pruned_terms_do_not_affect_a_distant_empty_cluster(dtype, tolerance, m):
    X = np.sort(generate_blobs(3001, 70, 50, spread=1.5)[0], axis=0).astype(dtype)
    V = np.r_[X[::60], X[-1:] + 0.3].astype(float) + 0.05
    model, backend = Model(V, m), get_backend()

    statistics = backend.compute_statistics(backend.prepare_batch(X), model)

    assert_allclose(
        model.update_centers(statistics).centers,
        oracle.run_step(X.astype(float), V, m),
        0,
        5 * tolerance,
    )


@settings(max_examples=12)
@given(
    d=st.integers(171, 260),
    c=st.integers(96, 110),
    m=st.sampled_from([1 + 2**-14, 1 + 2**-6, 1.1, 1.25]),
    spread=st.sampled_from([0.05, 0.5, 300.0]),
    has_missing=st.booleans(),
)
def test_screened_distances_match_exact_statistics_and_memberships(d, c, m, spread, has_missing):
    X = (generate_blobs(700, d, 30, spread=spread)[0] + 5).astype(np.float32)
    V, w = (X[:c] * 0.9 + X[c : 2 * c] * 0.1).astype(float), np.linspace(0.1, 3, len(X))
    X[0] = V[0]
    X[300:310, 5] += np.nan if has_missing else 0
    model, backend = Model(V, m), get_backend()
    statistics = backend.create_statistics(batch := backend.prepare_batch(X, w), model)

    assignment = backend.predict_batch(batch, model, memberships=True, statistics=statistics)

    D = oracle.compute_squared_distances(X.astype(float), V)
    U, tolerance = (
        oracle.compute_memberships(D, m),
        1e-6 / (m - 1),
    )  # float32 rounding, amplified by m
    P = oracle.compute_fuzzy_weights(U, m, w)
    assert_allclose(assignment.memberships.T, U, 0, tolerance)
    assert_allclose(
        statistics.weighted_sums,
        P.T @ np.nan_to_num(X),
        tolerance,
        5 * tolerance * np.nanmax(np.abs(X)),
    )
    assert statistics.objective == pytest.approx((P * D).sum(), rel=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_approximate_evaluator_stays_accurate_across_a_refresh(dtype):
    X = generate_blobs(2001, 50, 60, spread=0.7)[0].astype(dtype).astype(float)
    w, m = np.linspace(0.5, 2, len(X)), 1.0625
    sample = Sample(np.asfortranarray(X, dtype), np.arange(len(X)), w, w)
    start = model = Model(oracle.iterate(X, X[:60], m, 3), m)
    evaluator = get_backend().create_approximate_evaluator(sample, model, 0.1)

    for _ in range(17):
        actual, exact = (
            Evaluation(model, evaluator.compute_statistics(model)),
            oracle.run_step(X, model.centers, m, w),
        )
        assert np.linalg.norm(actual.next_model.centers - exact) < 0.05 * np.linalg.norm(
            actual.residual
        )
        last, model = model, model.shift(0.1 * actual.residual)

    first, final = (oracle.compute_objective(X, each.centers, m, w) for each in (start, last))
    assert first - actual.loss == pytest.approx(first - final, rel=0.02)
    assert get_backend().create_approximate_evaluator(sample, model.replace(m=2.0), 0.1) is None


def test_approximate_evaluator_keeps_residual_coordinate_zero():
    sketched, _ = sketch_problem(make_problem(generate_blobs(2000, 200, 50, spread=0.5)[0], 50))
    start = Model(sketched.sample.get_imputed_points(slice(50)), 1 + 2**-7)
    evaluator = get_backend().create_approximate_evaluator(sketched.sample, start, 0.1)

    first = start.update_centers(evaluator.compute_statistics(start))
    second = first.update_centers(evaluator.compute_statistics(first))

    assert sketched.sample.points[:, -1].all() and not second.centers[:, -1].any()


def test_sketch_preserves_distances_to_centers():
    problem = make_problem(generate_blobs(1000, 200, 5)[0], 5)
    sketched, subspace = sketch_problem(problem)
    model = Model(sketched.sample.get_imputed_points(slice(5)), 2.0)

    actual = sketched.sample.assign(model, distance_matrix=True).distance_matrix.T

    assert sketched.sample.points.shape[1] < 40
    assert_allclose(
        actual,
        oracle.compute_squared_distances(
            problem.sample.points, subspace.inverse_transform(model).centers
        ),
        1e-9,
    )


def test_large_model_reaches_fixed_point_with_kmeans_inertia():
    X = np.random.default_rng(0).normal(size=(9000, 250)) * (0.9 ** np.arange(250) + 0.05)

    model = FuzzyCMeans(48).fit(X)

    V, kmeans = model.cluster_centers_, KMeans(48, random_state=0, max_iter=30).fit(X)
    assert (
        np.abs((oracle.run_step(X.astype(float), V, model.m_) - V) / X.std(axis=0)).max() < 1.2e-5
    )
    means = np.array([X[model.labels_ == j].mean(axis=0) for j in range(48)])
    assert ((X - means[model.labels_]) ** 2).sum() < 1.03 * kmeans.inertia_


def test_finds_weak_clusters_in_high_dimensions():
    X, y_true = generate_blobs(20_000, 200, 24, spread=0.4)

    assert adjusted_rand_score(y_true, FuzzyCMeans(24).fit_predict(X)) > 0.99


def test_merged_centers_are_separated_at_a_lower_m():
    sample = make_problem(np.array([[-3.0], [-1], [1], [3]]), 2).sample

    separated = separate_merged_centers(sample, Model(np.array([[-1e-3], [1e-3]]), 1.5))

    assert separated.m == 1.25 and separated.centers.ravel() == pytest.approx([-2, 2])
    assert separate_merged_centers(sample, separated) is None
