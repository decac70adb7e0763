"""The driver and its proposals, on small problems with known solutions."""

import typing

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dfcm.execution import Engine, from_numpy
from dfcm.models.fcm import Evaluation, Model
from dfcm.models.statistics import SufficientStatistics
from dfcm.preprocessing.preparation import prepare
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.settings import FitConfig
from dfcm.solver.optimization.acceleration import (
    compute_quasi_newton_step,
    propose_cautious_lbfgs,
    propose_lbfgs,
)
from dfcm.solver.optimization.correction import SampleCorrection
from dfcm.solver.optimization.driver import Driver, Iteration, propose_fixed_point_update
from dfcm.solver.optimization.stopping import STOPPING_RULES
from dfcm.solver.passes import Pass
from dfcm.solver.solver import SOLVERS
from tests import oracle
from tests.helpers import generate_blobs

# On this quadratic, a fixed-point update covers 1%, 30% and 90% of the distance along each axis.
CURVATURE, MINIMUM = np.array([0.01, 0.3, 0.9]), np.array([1.0, -2, 3])
SAMPLE = Sample(np.array([[0.0, 0, 0], [50, 0, 0]]), np.arange(2), np.ones(2), np.ones(2))


def make_model(*point):
    return Model(np.array([point], float), 2.0)


def evaluate_quadratic(model, curvature=CURVATURE):
    offset = model.centers[0] - MINIMUM
    statistics = SufficientStatistics.zeros(model)
    statistics.weighted_sums[:], statistics.weight_sums[:] = model.centers - curvature * offset, 1
    statistics.objective = statistics.loss = 100 + curvature @ offset**2
    return Evaluation(model, statistics)


def make_driver(propose, tolerance=1e-10):
    return Driver(propose, lambda new, _: np.abs(new.residual).max(), tolerance, SAMPLE)


def test_fixed_point_updates_follow_the_recurrence():
    actual = make_driver(propose_fixed_point_update).run(
        make_model(0, 0, 0), evaluate_quadratic, max_iter=7
    )

    assert_allclose(actual.centers[0], MINIMUM * (1 - (1 - CURVATURE) ** 7))


def test_lbfgs_converges_faster_than_fixed_point_updates():
    fast, slow = (
        make_driver(p).run(make_model(0, 0, 0), evaluate_quadratic, max_iter=20)
        for p in (propose_lbfgs, propose_fixed_point_update)
    )

    assert_allclose(fast.centers[0], MINIMUM, atol=1e-7)
    assert abs(slow.centers[0, 0] - MINIMUM[0]) > 0.8


def test_axis_aligned_steps_give_the_newton_step():
    recent = [evaluate_quadratic(make_model(*point)) for point in np.tril(np.ones((4, 3)), -1)]

    assert_allclose(compute_quasi_newton_step(recent[-1], recent), MINIMUM - 1, atol=1e-12)


def test_step_descends_from_saddle_point():
    recent = [evaluate_quadratic(make_model(x, -2, 3), -CURVATURE) for x in (1.1, 1.2)]

    assert_allclose(compute_quasi_newton_step(recent[-1], recent), [0.2, 0, 0], atol=1e-12)


def test_cautious_proposal_requires_small_change():
    recent = [evaluate_quadratic(make_model(x, -2, 3)) for x in (0, 0.1)]
    early, late = (Iteration(make_model(0, 0, 0), recent=recent, change=c) for c in (0.1, 0.001))

    assert propose_cautious_lbfgs(early, recent[-1]) is None
    assert_allclose(propose_cautious_lbfgs(late, recent[-1]).centers[0], MINIMUM)


def test_repeated_rejections_fall_back_to_fixed_point_update():
    driver = make_driver(lambda *_: make_model(99, 99, 99))
    iteration, models = Iteration(make_model(0, 0, 0)), []
    for _ in range(5):
        models.append(iteration.model.centers[0])
        driver.advance(iteration, evaluate_quadratic(iteration.model))
        assert iteration.result.centers.max() < 9

    assert_allclose(models[1:], [[99] * 3] * 3 + [MINIMUM * CURVATURE])
    assert len(iteration.history) == 2 and iteration.history[1] < iteration.history[0]


@pytest.mark.parametrize(("tolerance", "converged"), [(1e-3, True), (0, False)])
def test_zero_tolerance_is_never_met(tolerance, converged):
    iteration = Iteration(make_model(*MINIMUM))

    make_driver(propose_fixed_point_update, tolerance).advance(
        iteration, evaluate_quadratic(iteration.model)
    )

    assert (iteration.change, iteration.converged) == (0, converged)


def test_empty_cluster_is_reseeded_at_farthest_row():
    model = Model(np.array([[0.0, 0, 0], [-1e6, 0, 0]]), 1.001)
    iteration = Iteration(model)
    near = Sample(SAMPLE.points[:1], np.arange(1), np.ones(1), np.ones(1))

    make_driver(propose_fixed_point_update).advance(
        iteration, Evaluation(model, near.compute_statistics(model))
    )

    assert_array_equal(iteration.model.centers, SAMPLE.points)
    assert not iteration.converged


def test_correction_is_exact_at_anchor_and_reduces_error_nearby():
    X = generate_blobs(300_000, 2, 3, spread=2)[0]
    with Engine() as engine:
        config = FitConfig(clusters=3, scale="none")
        problem = prepare(from_numpy(engine, 3, X), config, ["a", "b"], False, True)
        transformed = problem.preprocessor.transform(X)
        anchor, near = (Model(transformed[:3] + move, 2.0) for move in (0.1, 0.11))
        (exact,), _ = Pass(problem.preprocessor, [anchor]).run(problem.dataset)
        corrected = SampleCorrection(problem).correct(problem.sample, exact, [exact])

        expected = oracle.run_step(transformed, near.centers, 2)
        uncorrected = near.update(problem.sample.compute_statistics(near))
        assert_allclose(
            corrected(anchor).next_model.centers,
            oracle.run_step(transformed, anchor.centers, 2),
            0,
            1e-12,
        )
        errors = [
            np.abs(model.centers - expected).max()
            for model in (corrected(near).next_model, uncorrected)
        ]
    assert errors[0] < errors[1] / 20


def test_settings_list_exactly_the_registered_solvers():
    assert set(typing.get_args(FitConfig.model_fields["solver"].annotation)) == set(SOLVERS)


def test_settings_list_exactly_the_stopping_rules():
    assert set(typing.get_args(FitConfig.model_fields["stop"].annotation)) == set(STOPPING_RULES)
