"""Parallel maps on the local thread pool."""

import threading

import pytest

from dfcm.execution import Engine


def test_map_uses_calling_thread_and_pool_and_preserves_order():
    barrier = threading.Barrier(2, timeout=30)

    def run_task(item):
        barrier.wait()
        return threading.get_ident(), engine.map_locally(lambda k: item * k, [1, 10])

    with Engine(2) as engine:
        threads, results = zip(*engine.map_locally(run_task, range(4)), strict=True)

    assert results == ([0, 0], [1, 10], [2, 20], [3, 30])
    assert len(set(threads)) == 2 and threading.get_ident() in threads


@pytest.mark.parametrize("fails_on_caller", [True, False])
def test_map_propagates_error_from_either_thread(fails_on_caller):
    barrier, caller = threading.Barrier(2, timeout=30), threading.get_ident()

    def run_task(_):
        barrier.wait()
        if (threading.get_ident() == caller) == fails_on_caller:
            raise KeyError

    with Engine(2) as engine:
        with pytest.raises(KeyError):
            engine.map_locally(run_task, range(2))

        assert engine.map_locally(abs, [-1, -2, -3]) == [1, 2, 3]
