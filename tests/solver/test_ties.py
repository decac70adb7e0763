"""Local minima with nearly equal objectives."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from dfcm import FuzzyCMeans

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")]


def generate_shuffles(separation):
    """Yield three groups with a log-normal column, splitting which gives a nearly tied minimum."""
    rng = np.random.default_rng(2)
    labels = rng.integers(3, size=10_000)
    groups = separation * labels[:, None] + rng.normal(size=(10_000, 2))
    X = np.c_[groups, rng.lognormal(3, 1.2, 10_000)]
    for _ in range(12):
        order = rng.permutation(len(X))
        yield X[order], labels[order]


def test_every_shuffle_finds_the_groups_beside_a_nearly_tied_minimum():
    for X, labels in generate_shuffles(4.5):
        model = FuzzyCMeans(3, scale="auto", log="auto").fit(X)

        assert adjusted_rand_score(labels, model.labels_) > 0.9


def test_nearly_tied_minima_are_ranked_on_the_whole_sample():
    model = FuzzyCMeans(3, m=1.25, scale="auto", log="auto")

    objectives = [model.fit(X).objective_ for X, _ in generate_shuffles(4.18)]

    assert np.ptp(objectives) < 1e-7 * min(objectives)
