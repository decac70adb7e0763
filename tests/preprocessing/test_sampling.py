"""Unit tests of priority sampling, the sample size and `Sample`."""

import dataclasses
import functools
import operator

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from dfcm.execution import Batch, Engine
from dfcm.numerics.sparse import SparseRows
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.sampling import priority
from dfcm.preprocessing.sampling.construction import build_sample
from dfcm.preprocessing.sampling.priority import Sampler
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.preprocessing.sampling.sizes import MAX_SAMPLE_CELLS, compute_sample_size

X = np.random.default_rng(0).normal(size=(2000, 2))
WEIGHTS = np.random.default_rng(1).lognormal(size=len(X))


def draw(sampler, values=X, weights=None, batch_size=2000):
    batches = Batch(values, weights).split(batch_size)
    return functools.reduce(operator.add, map(sampler.draw, batches))


def create_sample(points, weights):
    return Sample(points, np.arange(len(points)), weights, weights)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("batch_size", [7, 100, 1999])
def test_sample_is_independent_of_batch_size(weights, batch_size):
    expected = draw(Sampler(3, 50), X, weights).rows

    actual = draw(Sampler(3, 50), X, weights, batch_size).rows

    assert len(actual.values) == 50
    assert_array_equal(actual.row_numbers, expected.row_numbers)
    assert_array_equal(actual.weights, expected.weights)
    assert_array_equal(actual.values, X[actual.row_numbers])


def test_seed_changes_the_sample():
    first, second = (draw(Sampler(seed, 50)).rows.row_numbers for seed in (0, 1))

    assert len(np.intersect1d(first, second)) < 10


def test_small_input_is_complete_and_omits_zero_weights():
    reservoir = draw(Sampler(0, 50), X[:4], np.array([2.0, 0, 1, 3]))

    assert reservoir.is_complete and not draw(Sampler(0, 50)).is_complete
    assert reservoir.rows.row_numbers.tolist() == [0, 2, 3]
    assert reservoir.rows.weights.tolist() == [2, 1, 3]


@pytest.mark.parametrize("distances", [None, X[:, 0] ** 2], ids=["weight", "distance"])
def test_adjusted_weights_are_unbiased(distances):
    samples = [Sampler(k, 100, floor=1).draw(Batch(X, WEIGHTS), distances).rows for k in range(200)]

    estimates = [rows.weights @ rows.values**2 for rows in samples]

    assert_allclose(np.mean(estimates, axis=0), WEIGHTS @ X**2, rtol=0.04)


def test_distant_row_is_drawn_with_its_own_weight():
    distances = np.where(np.arange(len(X)) == 77, 1e9, 1.0)

    rows = Sampler(0, 20).draw(Batch(X), distances).rows

    assert rows.weights[rows.row_numbers == 77].tolist() == [1]


def test_threshold_from_total_importance_keeps_the_sample():
    sampler = Sampler.from_total_importance(0, 1000, len(X), len(X))

    assert sampler.threshold < 1
    assert_array_equal(draw(sampler).rows.row_numbers, draw(Sampler(0, 1000)).rows.row_numbers)


def test_sparse_reservoir_limits_nonzeros(monkeypatch):
    monkeypatch.setattr(priority, "_MAX_NONZEROS", 60)

    rows = draw(Sampler(0, 100), SparseRows.from_scipy(sp.csr_array(X))).rows

    assert 50 <= len(rows.values.data) <= 60
    assert_array_equal(rows.values.toarray(), X[rows.row_numbers])


def test_sample_size_bounds():
    assert compute_sample_size(4, 3) == 2**16
    assert compute_sample_size(4, 3, n_rows=100_000) == 2**14
    assert compute_sample_size(100, 1000) == 50 * 1000
    assert compute_sample_size(4096, 100) == MAX_SAMPLE_CELLS // 4096
    assert compute_sample_size(4096, 1000) == 4 * 1000


def test_build_sample_scales_rows_and_drops_all_missing_ones():
    values = np.array([[1.0, 3], [np.nan, np.nan], [5, np.nan]])
    preprocessor = Preprocessor(np.ones(2), np.full(2, 2.0))

    with Engine() as engine:
        sample = build_sample(engine, preprocessor, draw(Sampler(0, 10), values))

    assert_array_equal(sample.points, [[0, 1], [2, np.nan]])
    assert_array_equal(sample.values, values[sample.row_numbers])
    with pytest.raises(dataclasses.FrozenInstanceError):
        sample.weights = None


def test_subsample_preserves_total_weight():
    sample = create_sample(X, WEIGHTS)

    subsample = sample.subsample(0, 500)

    assert len(subsample) == 500 and sample.subsample(0, len(X)) is sample
    assert_array_equal(subsample.input_weights, WEIGHTS[subsample.row_numbers])
    assert subsample.weights.sum() == pytest.approx(WEIGHTS.sum(), rel=0.1)


def test_deduplicate_treats_repeated_rows_as_weights():
    counts = np.array([3.0, 1, 2])
    repeated = create_sample(X[[2, 0, 1, 0, 2, 0]], np.ones(6)).deduplicate()

    weighted = create_sample(X[:3], counts).deduplicate()

    assert_array_equal(repeated.points, weighted.points)
    assert_array_equal(repeated.weights, weighted.weights)
