"""The test for a density minimum between two groups of rows."""

import numpy as np
import pytest

from dfcm.solver.search.density_modes import SIGNIFICANT_Z
from dfcm.solver.search.density_test import score_density_minimum


def score(first, second, weight=1.0):
    weights = [np.full(len(group), weight) for group in (first, second)]
    return score_density_minimum([first, second], weights)


def make_groups(row_count, feature_count, distance, seed=0):
    """Return two standard normal groups whose means differ in the first feature."""
    first, second = np.random.default_rng(seed).normal(size=(2, row_count, feature_count))
    second[:, 0] += distance
    return first, second


@pytest.mark.parametrize("feature_count", [1, 2, 20])
def test_separated_groups_are_significant(feature_count):
    assert score(*make_groups(200, feature_count, 7)) > SIGNIFICANT_Z


@pytest.mark.parametrize("distribution", ["normal", "uniform", "exponential"])
@pytest.mark.parametrize("seed", range(5))
def test_halves_of_unimodal_data_are_not_significant(distribution, seed):
    X = getattr(np.random.default_rng(seed), distribution)(size=(1000, 3))
    is_low = X[:, 0] < np.median(X[:, 0])

    assert score(X[is_low], X[~is_low]) < SIGNIFICANT_Z


def test_arbitrary_groups_in_high_dimensions_are_not_significant():
    """Without leave-one-out means, their projections would not overlap at all."""
    assert score(*make_groups(40, 2000, 0)) < SIGNIFICANT_Z


def test_score_increases_with_distance_and_row_count():
    by_distance = [score(*make_groups(300, 2, distance)) for distance in (2, 5, 10)]
    by_row_count = [score(*make_groups(row_count, 2, 6)) for row_count in (20, 200, 2000)]

    assert (np.diff([by_distance, by_row_count]) > 0).all()


def test_group_of_two_rows_scores_zero():
    first, second = make_groups(100, 2, 100)

    assert score(first, second[:2]) == 0


def test_identical_rows_score_zero():
    assert score(np.ones((50, 2)), np.ones((50, 2))) == 0


def test_score_is_invariant_to_units_of_features_and_weights():
    first, second = make_groups(200, 3, 5)

    expected = score(first, second)

    assert score(1e3 * first + 7, 1e3 * second + 7) == pytest.approx(expected)
    assert score(first, second, weight=1e-6) == pytest.approx(expected)


def test_parallel_elongated_groups_are_significant():
    """The line between their means is oblique, so only a discriminant separates them."""
    first, second = (X * [1, 30] for X in make_groups(500, 2, 7))
    second[:, 1] += 30

    assert score(first, second) > SIGNIFICANT_Z


def test_rows_missing_the_separating_feature_do_not_fill_the_minimum():
    first, second = make_groups(300, 3, 8)
    first[::2, 0] = second[::2, 0] = np.nan

    assert score(first, second) > SIGNIFICANT_Z
