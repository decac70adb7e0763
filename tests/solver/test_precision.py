"""The choice between float32 and float64 passes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dfcm import FuzzyCMeans
from tests import oracle
from tests.helpers import generate_blobs

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")]


def measure_fixed_point_error(X, model):
    X, centers = X.astype(np.float64), model.cluster_centers_
    return np.abs((oracle.run_step(X, centers, model.m_) - centers) / X.std(axis=0)).max()


@pytest.mark.parametrize(("offset", "far_count"), [(1e5, 15_000), (1e7, 15_000), (1e6, 1500)])
def test_float32_groups_far_apart_converge_to_the_tolerance(offset, far_count):
    X = generate_blobs(30_000, 6, 4, spread=3)[0]
    X[:far_count, 0] += offset

    model = FuzzyCMeans(8).fit(X := X.astype(np.float32))

    assert model.summary_["converged"]
    assert measure_fixed_point_error(X, model) <= 1e-5


def test_many_float32_centers_far_from_the_mean_converge_as_in_float64():
    X = np.random.default_rng(1).normal(size=(600, 50))
    X[:300, 0] += 1e4
    X = X.astype(np.float32)

    single, double = (FuzzyCMeans(50, max_iter=100).fit(data) for data in (X, X.astype(float)))

    assert single.summary_["converged"] and single.n_iter_ == double.n_iter_
    assert_allclose(single.cluster_centers_, double.cluster_centers_, atol=1e-4)
