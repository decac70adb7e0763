"""The components of the search, on samples with known solutions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dfcm.execution import Engine, from_numpy
from dfcm.models.fcm import Model
from dfcm.preprocessing.preparation import prepare
from dfcm.settings import FitConfig
from dfcm.solver.search.fuzziness import reduce_m
from dfcm.solver.search.initialization import run_lloyd, seed_from_rows
from dfcm.solver.search.separation import escape_saddle_point, find_merged_pair, is_same_minimum
from dfcm.solver.search.split_merge import apply_split_merge
from tests.helpers import assert_same_centers

CORNERS = np.array([[-10.0, -10], [-10, 10], [10, -10], [10, 10]])
OFFSETS = np.array([[1.0, 0], [-1, 0], [0, 0.5], [0, -0.5]])


@pytest.fixture
def problem():
    """Four rows around each corner of a square."""
    X, config = (CORNERS[:, None] + OFFSETS).reshape(-1, 2), FitConfig(clusters=4, scale="none")
    with Engine() as engine:
        yield prepare(from_numpy(engine, 4, X), config, ["a", "b"], False, True)


@pytest.mark.parametrize("seed", range(5))
def test_k_means_plus_plus_gives_each_corner_a_center(problem, seed):
    rng = np.random.default_rng(seed)

    (start,) = seed_from_rows(problem.sample, problem.mean_model, 4, [rng], by_distance=True)

    assert_same_centers(run_lloyd(problem.sample, start, 1).centers, CORNERS, 1e-12)


def test_split_merge_relocates_redundant_center(problem):
    local_minimum = Model(np.array([[-11.0, -10], [-9, -10], [-10, 10], [10, 0]]), 1.1)

    assert_same_centers(apply_split_merge(problem, local_minimum, 1e-6).centers, CORNERS, 1e-3)
    assert apply_split_merge(problem, Model(CORNERS, 1.1), 1e-6) is None


def test_perturbation_separates_centers_merged_at_the_mean(problem):
    saddle = Model(CORNERS * 1e-9, 2.0)

    escaped = escape_saddle_point(problem, saddle)

    assert find_merged_pair(problem.sample, saddle)
    assert not find_merged_pair(problem.sample, Model(CORNERS, 2))
    assert problem.sample.compute_loss(escaped) < problem.sample.compute_loss(saddle) / 2
    assert escape_saddle_point(problem, Model(CORNERS, 2.0)) is None


def test_same_minimum_ignores_cluster_order():
    model = Model(CORNERS, 2.0)

    assert is_same_minimum(model, Model(CORNERS[::-1] + 0.1, 2.0))
    assert not is_same_minimum(model, Model(CORNERS + 3, 2.0))


def test_reduce_m_halves_distance_to_one():
    assert_allclose([reduce_m(m) for m in (5, 2, 1.7, 1.5)], [2, 1.5, 1.25, 1.25])
