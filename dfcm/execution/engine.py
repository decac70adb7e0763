"""Engines that run task graphs on this machine. `dfcm.execution.distributed` has the other."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property
from typing import Any, Self, TypeVar

import dask
import dask.multiprocessing
import dask.threaded
import psutil
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.typing import Key

from dfcm.execution.cache import CacheBudget
from dfcm.execution.threads import CPU_COUNT, CancellablePool, blas_limiter, raise_if_cancelled
from dfcm.settings import Resources

_In = TypeVar("_In")
_Out = TypeVar("_Out")
Graph = dict[Key, object]

MB = 2**20
THREAD_MEMORY = 100 * MB  # for one thread to decode, evaluate and write its batches
PROCESS_MEMORY = 350 * MB  # for the interpreter, the libraries, the compiler and the sample
MIN_PROCESS_MEMORY = PROCESS_MEMORY + THREAD_MEMORY
_CACHE_FRACTION = 0.7  # of the remaining memory; the rest covers readers and fragmentation
_TASKS_PER_THREAD = 4  # evens out the threads' finishing times

# Values of Dask's `scheduler` setting.
CLUSTER_SCHEDULERS = ("dask.distributed", "distributed")
_THREADED = (None, "threads", "threading", *CLUSTER_SCHEDULERS)
_SYNCHRONOUS = ("sync", "synchronous", "single-threaded")


class ProgressListener:
    """Receives an engine's progress. The default methods do nothing."""

    def on_progress(self, phase: str, done: int, total: int) -> None:
        """`done` of the `total` chunks of the current pass are finished."""

    def on_wait(self, message: str | None) -> None:
        """The work is blocked for the reason in `message`, or has resumed if it is None."""


def compute_cache_bytes(memory_limit: int, threads: int) -> int:
    """Return the cache size in bytes for a process with this limit and thread count."""
    return max(0, int(_CACHE_FRACTION * (memory_limit - PROCESS_MEMORY - threads * THREAD_MEMORY)))


def limit_threads(threads: int, memory_limit: int) -> int:
    """Reduce `threads` to the number that `memory_limit` allows, but not below 1."""
    return max(1, min(threads, (memory_limit - PROCESS_MEMORY) // THREAD_MEMORY))


def get_default_memory_limit() -> int:
    """Return half of the machine's or container's memory, or the free memory if that is less."""
    from distributed.system import MEMORY_LIMIT  # reads cgroup limits, but is slow to import

    return min(MEMORY_LIMIT // 2, psutil.virtual_memory().available + PROCESS_MEMORY)


class Engine:
    """Runs graphs on Dask's threaded scheduler. Use it as a context manager.

    Parameters
    ----------
    threads : int, optional
        By default, Dask's `num_workers` setting or the CPU count, as far as `memory_limit` allows.
    memory_limit : int, optional
        In bytes. See `get_default_memory_limit` for the default.
    scratch : str, optional
        The directory for spill files.
    listener : ProgressListener, optional
        Receives the progress of each pass.
    """

    is_local = True  # whether tasks run in this process
    min_chunk_bytes = 4 * MB  # outweighs the overhead of a task
    max_chunk_bytes = 256 * MB  # bounds the work that a lost or uncached chunk repeats

    def __init__(
        self,
        threads: int | None = None,
        memory_limit: int | None = None,
        scratch: str | None = None,
        listener: ProgressListener | None = None,
    ) -> None:
        self.is_synchronous = dask.config.get("scheduler", None) in _SYNCHRONOUS
        default = dask.config.get("num_workers", None) or CPU_COUNT
        default = limit_threads(default, memory_limit) if memory_limit else default
        self.threads: int = 1 if self.is_synchronous else threads or default
        self.memory_limit, self.listener = memory_limit, listener
        self.scratch = scratch and os.path.abspath(scratch)
        self._is_mapping = False

    def __enter__(self) -> Self:
        blas_limiter.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self._cancel_tasks()
        blas_limiter.release()

    def _cancel_tasks(self) -> None:
        if pool := vars(self).pop("_pool", None):
            pool.cancel()

    @property
    def _local_threads(self) -> int:
        return self.threads if self.is_local or self.is_synchronous else CPU_COUNT

    @cached_property
    def _pool(self) -> CancellablePool:
        return CancellablePool(self._local_threads)

    def map_locally(self, function: Callable[[_In], _Out], items: Iterable[_In]) -> list[_Out]:
        """Map in parallel on the calling thread and the local pool, without a Dask graph.

        A nested call runs serially.
        """
        pending, results = enumerate(items := list(items)), dict[int, _Out]()

        def process_items() -> None:
            for index, item in pending:
                raise_if_cancelled()
                results[index] = function(item)

        helper_count = min(self._local_threads, len(items)) - 1
        if helper_count < 1 or self._is_mapping or CancellablePool.is_pool_thread():
            process_items()
            return list(results.values())
        try:
            self._is_mapping = True
            futures = [self._pool.submit(process_items) for _ in range(helper_count)]
            process_items()
            for future in futures:
                _ = future.cancel() or future.result()
        except BaseException:
            self._cancel_tasks()
            raise
        finally:
            self._is_mapping = False
        return [results[index] for index in range(len(items))]

    @property
    def can_bypass_dask(self) -> bool:
        """Whether tasks can be called directly. Active Dask callbacks would not see them."""
        return self.is_local and not Callback.active

    def limit_sample_cells(self, requested: int) -> int:
        """Limit the `requested` number of values in an in-memory sample to what memory allows."""
        if not self.is_local or self.memory_limit:
            return min(requested, 2**23)  # fits in PROCESS_MEMORY
        if requested <= 2**24:  # not worth the slow lookup of the default limit
            return requested
        # A value takes 32 bytes at the peak, and the sample can use a quarter of the limit.
        return min(requested, 2**26, get_default_memory_limit() // (4 * 32))

    def choose_chunk_bytes(self, total_bytes: int) -> int:
        chunk_bytes = total_bytes // (_TASKS_PER_THREAD * self.threads)
        return min(max(chunk_bytes, self.min_chunk_bytes), self.max_chunk_bytes)

    def get_cache_budget(self, expected_bytes: float) -> CacheBudget:
        if self.memory_limit is None and expected_bytes < THREAD_MEMORY:
            # A small input is not worth the slow lookup of the default limit.
            return CacheBudget(4 * THREAD_MEMORY, self.scratch, self.threads)
        limit = self.memory_limit or get_default_memory_limit()
        return CacheBudget(compute_cache_bytes(limit, self.threads), self.scratch, self.threads)

    def report_progress(self, label: str, done: int, total: int) -> None:
        """Report the progress of the pass `label` to the listener."""
        if self.listener and total:
            self.listener.on_progress(label, done, total)

    def compute(self, label: str, graph: Graph, keys: list[Key], tracked: list[Key]) -> list[Any]:
        """Return the values of `keys`. Progress reports count the tasks in `tracked`."""
        pending = set(tracked)

        def on_task_end(key: Key, *_: object) -> None:
            pending.discard(key)
            self.report_progress(label, len(tracked) - len(pending), len(tracked))

        progress = [(None, None, None, on_task_end, None)] if self.listener else []
        callbacks = [*Callback.active, *progress]
        try:
            if self.is_synchronous:
                return list(dask.get(graph, keys, callbacks=callbacks))
            return list(dask.threaded.get(graph, keys, pool=self._pool, callbacks=callbacks))
        except BaseException:
            self._cancel_tasks()  # running tasks would write to a directory that is being removed
            raise

    def persist(self, label: str, graph: Graph, keys: list[Key]) -> list[Any]:
        """Compute `keys`, and return values or futures that later tasks can take as arguments."""
        return self.compute(label, graph, keys, keys)

    def scatter_chunks(self, chunks: list[Any]) -> list[Any]:
        """Send in-memory chunks to the processes that run the tasks."""
        return chunks

    def find_failing_workers(self, predicate: Callable[[], bool]) -> list[str]:
        """Return the addresses of the workers on which `predicate` does not return True."""
        return []


class _ConfiguredEngine(Engine):
    """Runs graphs on any other scheduler in Dask's configuration, possibly in other processes."""

    is_local = False

    @cached_property
    def _processes(self) -> ProcessPoolExecutor:
        """One pool for all passes. Dask would start new processes for each."""
        return ProcessPoolExecutor(self.threads, dask.multiprocessing.get_context())

    def _cancel_tasks(self) -> None:
        super()._cancel_tasks()
        if processes := vars(self).pop("_processes", None):
            processes.shutdown(cancel_futures=True)

    def compute(self, label: str, graph: Graph, keys: list[Key], tracked: list[Key]) -> list[Any]:
        self.report_progress(label, 0, len(tracked))
        get = get_scheduler() if dask.config.get("scheduler", None) else dask.threaded.get
        if get is dask.multiprocessing.get and not dask.config.get("pool", None):
            return list(get(graph, keys, pool=self._processes, chunksize=1, optimize_graph=False))
        return list(get(graph, keys))


def create_local_engine(resources: Resources, listener: ProgressListener | None = None) -> Engine:
    """Create a threaded engine, unless Dask's configuration names another scheduler or a pool."""
    is_builtin = dask.config.get("scheduler", None) in (*_THREADED, *_SYNCHRONOUS)
    engine_type = Engine if is_builtin and not dask.config.get("pool", None) else _ConfiguredEngine
    return engine_type(resources.threads, resources.memory_limit, resources.scratch, listener)
