"""`solve` and its result."""

import copy
import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dfcm.execution import Engine, from_numpy
from dfcm.preprocessing.preparation import prepare
from dfcm.settings import FitConfig
from dfcm.solver.result import MergedCenters, SelectionResult
from dfcm.solver.solver import solve
from tests.helpers import generate_blobs

X = generate_blobs(300, 2, 3, seed=3)[0]


@pytest.fixture
def make_problem():
    with Engine() as engine:

        def make_problem(data=X, **settings):
            config = FitConfig(**{"clusters": 3, "scale": "none", **settings})
            names = [f"x{k}" for k in range(data.shape[1])]
            return prepare(from_numpy(engine, 3, data), config, names, False, True)

        yield make_problem


def solve_and_record(problem):
    states = []
    return solve(problem, on_pass=lambda state: states.append(copy.deepcopy(state))), states


@pytest.mark.parametrize("solver", ["fast", "classic"])
def test_result_is_immutable_and_every_pass_is_reported(make_problem, solver):
    result, states = solve_and_record(make_problem(solver=solver))

    assert result.converged
    assert [state.n_iter for state in states] == list(range(1, result.n_iter + 1))
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.model = None


@pytest.mark.parametrize("solver", ["fast", "classic"])
def test_init_centers_keep_their_order(make_problem, solver):
    problem = make_problem(solver=solver)
    init_centers = solve(problem).model.centers[::-1].copy()

    assert_allclose(solve(problem, init_centers).model.centers, init_centers, atol=1e-3)


def test_other_stopping_rules_select_the_classic_solver(make_problem):
    default, classic = (
        solve(make_problem(stop="objective", solver=solver)) for solver in ("fast", "classic")
    )

    assert default.history == classic.history


def test_resumed_fit_equals_uninterrupted_fit(make_problem):
    problem, messages = make_problem(solver="classic"), []
    expected, states = solve_and_record(problem)

    actual = solve(problem, state=states[0], on_message=messages.append)

    assert messages == ["Resuming after pass 1."]
    assert_array_equal(actual.model.centers, expected.model.centers)


@pytest.mark.parametrize("other", [2 * X, X[:, :1]], ids=["scale", "features"])
def test_state_of_another_problem_restarts(make_problem, other):
    problem, messages = make_problem(other), []
    _, states = solve_and_record(make_problem())

    actual = solve(problem, state=states[0], on_message=messages.append)

    assert len(messages) == 1 and "Restarting" in messages[0]
    assert_array_equal(actual.model.centers, solve(problem).model.centers)


def test_state_without_a_selection_gets_one(make_problem):
    problem = make_problem(clusters=(2, 4))
    expected, states = solve_and_record(problem)

    actual = solve(problem, state=dataclasses.replace(states[0], selection=SelectionResult([])))

    assert actual.selection == expected.selection


def test_reorder_permutes_per_cluster_diagnostics(make_problem):
    diagnostics = {"stability": [0.1, 0.2, 0.3], "merged_centers": MergedCenters((0, 2), 1.5)}
    result = dataclasses.replace(solve(make_problem()), **diagnostics)

    reordered = result.reorder(np.array([2, 0, 1]))

    assert_array_equal(reordered.model.centers, result.model.centers[[2, 0, 1]])
    assert reordered.stability == [0.3, 0.1, 0.2]
    assert reordered.merged_centers == ((0, 1), 1.5)
