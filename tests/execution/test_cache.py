"""The batch cache and its spill file."""

import gc
import mmap
import pickle
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from dfcm.errors import DfcmError
from dfcm.execution import Batch, CacheBudget, SpillFile, cache
from dfcm.execution.cache import cache_chunk

BATCH_BYTES = 2**18
VALUES = np.arange(4 * BATCH_BYTES // 8, dtype=np.float64).reshape(-1, 8)


@dataclass
class CountingChunk:
    """A chunk of VALUES that counts its reads. Each batch's statistic is its length."""

    batch_count: int = 4
    is_in_files: bool = True
    is_quick_to_read: bool = False
    is_worth_spilling: bool = False
    nbytes: int = VALUES.nbytes
    read_count: int = 0

    def __iter__(self):
        self.read_count += 1
        for values in np.split(VALUES, self.batch_count):
            yield Batch(values.copy(), statistics=len(values))


@pytest.fixture(scope="module")
def make_budget():
    """Return a factory of budgets with `nbytes` beyond what earlier tests still reserve."""
    gc.collect()
    reserved = cache._reserved_bytes
    return lambda nbytes: CacheBudget(reserved + nbytes, None, 1)


def read_values(chunk):
    return np.concatenate([batch.values for batch in chunk])


@pytest.mark.parametrize("batches_in_memory", [0, 1, 4])
def test_batches_beyond_the_budget_are_spilled(make_budget, batches_in_memory):
    source = CountingChunk()

    chunk = cache_chunk(source, make_budget(batches_in_memory * BATCH_BYTES))

    assert chunk.__sizeof__() == batches_in_memory * BATCH_BYTES
    assert_array_equal(read_values(chunk), VALUES)
    assert chunk.n_rows == chunk.statistics == len(VALUES)
    assert source.read_count == 1


def test_cheap_chunk_is_cached_only_if_memory_is_free(make_budget):
    source, budget = CountingChunk(is_quick_to_read=True), make_budget(VALUES.nbytes)

    first = cache_chunk(source, budget)

    assert first is not source and cache_chunk(source, budget) is source
    del first
    assert cache_chunk(source, budget) is not source


def test_small_batches_are_concatenated(make_budget):
    chunk = cache_chunk(CountingChunk(batch_count=64), make_budget(VALUES.nbytes))

    assert [len(batch) for batch in chunk] == [len(VALUES)]
    assert chunk.statistics == len(VALUES)


def test_spilled_batch_keeps_weights_classes_and_strided_values(make_budget):
    class StridedChunk(CountingChunk):
        def __iter__(self):
            yield Batch(VALUES[:3, ::2], np.arange(3.0), pa.array(["a", None, "b"]))

    (batch,) = cache_chunk(StridedChunk(), make_budget(0))

    assert_array_equal(batch.values, VALUES[:3, ::2])
    assert_array_equal(batch.weights, [0, 1, 2])
    assert batch.classes.to_pylist() == ["a", None, "b"]


@pytest.mark.parametrize("is_in_files", [True, False])
def test_pickle_includes_rows_only_if_they_are_not_in_files(make_budget, is_in_files):
    pickled = pickle.dumps(cache_chunk(CountingChunk(is_in_files=is_in_files), make_budget(0)))

    assert (len(pickled) < VALUES.nbytes) == is_in_files
    assert_array_equal(read_values(pickle.loads(pickled)), VALUES)


def test_unpickled_chunk_reads_its_source_if_memory_is_full(make_budget):
    chunk = cache_chunk(CountingChunk(is_quick_to_read=True), make_budget(VALUES.nbytes))

    assert_array_equal(read_values(pickle.loads(pickle.dumps(chunk))), VALUES)


def test_spill_file_ranges_can_be_read_and_mapped(tmp_path):
    file = SpillFile(str(tmp_path))

    first = file.write([memoryview(b"abc"), memoryview(b"de")])
    second = file.write([memoryview(b"xyz")])

    assert (first, second) == ((0, 5), (mmap.ALLOCATIONGRANULARITY, 3))
    assert file.read(*first) == b"abcde" and file.map_range(*second) == b"xyz"
    assert pickle.loads(pickle.dumps(file)).write([memoryview(b"new")]) == (0, 3)


def test_spill_file_error_names_the_directory(tmp_path):
    file = SpillFile(str(tmp_path / "missing"))

    assert not file.has_disk_space(1)
    with pytest.raises(DfcmError, match=r"Cannot write scratch data in .*missing"):
        file.write([memoryview(b"abc")])
