"""Compare `cmeans` and `cmeans_predict` with scikit-fuzzy."""

import numpy as np
import pytest
import skfuzzy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from dfcm import DfcmWarning, cmeans, cmeans_predict
from tests.helpers import generate_blobs, read_iris

pytestmark = pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")


def assert_same_results(results, reference):
    for actual, expected in zip(results, reference, strict=True):
        assert np.shape(actual) == np.shape(expected)
        assert_allclose(actual, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "seuclidean"])
@pytest.mark.parametrize("m", [1.05, 1.5, 2, 3.3])
@pytest.mark.parametrize(("n", "d", "c"), [(30, 2, 1), (150, 4, 3), (900, 33, 7), (50_000, 5, 6)])
def test_results_match_scikit_fuzzy(n, d, c, m, metric):
    data = generate_blobs(n, d, c)[0].T + 10
    arguments = (m, 1e-4, 60 if n < 1000 else 4, metric)

    expected = skfuzzy.cmeans(data, c, *arguments, seed=3)

    assert_same_results(cmeans(data, c, *arguments, seed=3), expected)
    assert_same_results(
        cmeans_predict(data[:, :25], expected[0], *arguments, seed=5),
        skfuzzy.cmeans_predict(data[:, :25], expected[0], *arguments, seed=5),
    )


@pytest.mark.parametrize("error", [0, 1e-3])
def test_crisp_unnormalized_init_with_an_empty_cluster(error):
    data, init = read_iris().T, 3 * np.eye(4, dtype=int)[:, np.arange(150) // 50]
    before = init.copy()

    actual = cmeans(data, 4, 2, error, 30, init=init)

    assert_same_results(actual, skfuzzy.cmeans(data, 4, 2, error, 30, init=init))
    assert_array_equal(init, before)


def test_global_random_state_is_unchanged():
    before = np.random.get_state()
    for seed in (None, 4):
        cmeans(read_iris().T, 3, 2, 1e-3, 10, seed=seed)

    np.testing.assert_equal(np.random.get_state(), before)


def test_nan_raises():
    with pytest.raises(ValueError, match="NaN"):
        cmeans(np.array([[1, 2, np.nan, 4]]), 2, 2, 1e-3, 10)
    with pytest.raises(ValueError, match="NaN"):
        cmeans_predict(np.array([[np.nan]]), np.array([[0], [1]]), 2, 1e-3, 10)


def test_merged_centers_warn():
    with pytest.warns(DfcmWarning, match="merged"):
        cmeans(load_digits().data.T, 10, 2, 1e-4, 100, seed=0)


def test_masked_values_raise():
    data = np.ma.masked_equal(read_iris().T, 5.1)

    with pytest.raises(ValueError, match="missing"):
        cmeans(data, 3, 2, 1e-3, 10)
    with pytest.raises(ValueError, match="missing"):
        cmeans_predict(data, read_iris()[:3], 2, 1e-3, 10)
