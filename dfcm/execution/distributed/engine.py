"""The engine that runs graphs on a `distributed.Client`."""

import contextlib
import importlib.metadata
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any, Self

import dask
import distributed
from dask.typing import Key
from distributed import Client, Future

from dfcm import __version__
from dfcm.errors import ClusterError
from dfcm.execution import CacheBudget, ProgressListener
from dfcm.execution.distributed.workers import WorkerMonitor, fetch_workers
from dfcm.execution.engine import MB, Engine, Graph, compute_cache_bytes, get_default_memory_limit
from dfcm.settings import Resources

_POLL_SECONDS = 0.25  # between progress reports
# Dask spills at 60% of a worker's memory limit, and would then rewrite the cache in every pass.
_MAX_CACHE_FRACTION = 0.45
# A future keeps its task's result in memory, so progress is estimated from this many tasks.
_MAX_TRACKED_TASKS = 64
# The default of `worker_timeout` at startup, if no cluster manager will start workers.
_STARTUP_TIMEOUT_SECONDS = 60
_MIN_CHUNKS_PER_WORKER = 4  # a chunk is cached whole or not at all, so several must fit


class LostDataError(ClusterError):
    """Scattered chunks were lost with their worker, and the scheduler cannot recompute them."""


def _get_cache_bytes(memory_limit: int | None, threads: int) -> int:
    """Return the cache size that keeps a worker below Dask's memory thresholds."""
    limit = memory_limit or get_default_memory_limit()
    thresholds = [dask.config.get(f"distributed.worker.memory.{x}") for x in ("pause", "terminate")]
    usable = int(limit * min(filter(None, thresholds), default=1))
    return min(compute_cache_bytes(usable, threads), int(_MAX_CACHE_FRACTION * limit))


def _release_futures(futures: Iterable[Future]) -> None:
    for future in futures:
        future.release()


class _WorkerBudget(CacheBudget):
    def resolve(self) -> CacheBudget:
        try:
            worker = distributed.get_worker()
        except ValueError:  # a lazy result can be computed outside the cluster
            return self
        limit, threads = worker.memory_manager.memory_limit, worker.state.nthreads
        return CacheBudget(_get_cache_bytes(limit, threads), self.spill_directory, threads)


class DistributedEngine(Engine):
    """Runs graphs on a cluster. Entering it waits for a worker and checks dfcm's versions."""

    is_local = False
    min_chunk_bytes = 32 * MB  # outweighs the scheduler's overhead per task

    def __init__(
        self, client: Client, resources: Resources, listener: ProgressListener | None = None
    ) -> None:
        super().__init__(listener=listener)
        self.client, self.scratch = client, resources.scratch
        self._monitor = WorkerMonitor(client, (listener or ProgressListener()).on_wait)
        self._timeout, self._has_scattered = resources.worker_timeout, False
        self._futures: list[Future] = []  # released on exit

    def __enter__(self) -> Self:
        super().__enter__()
        try:
            self._monitor.start()
            while not (workers := fetch_workers(self.client).values()):
                self._wait_for_worker()
            self._check_versions()
        except BaseException:
            self.__exit__()
            raise
        self.threads = sum(worker["nthreads"] for worker in workers)
        for worker in workers:
            cache_bytes = _get_cache_bytes(worker["memory_limit"], worker["nthreads"])
            if (chunk_bytes := cache_bytes // _MIN_CHUNKS_PER_WORKER) > self.min_chunk_bytes:
                self.max_chunk_bytes = min(self.max_chunk_bytes, chunk_bytes)
        return self

    def __exit__(self, *_: object) -> None:
        self._monitor.stop()
        super().__exit__()

    def _wait_for_worker(self) -> None:
        is_managed = self.client.get_metadata("cluster-manager-info", None)
        timeout = self._timeout or (None if is_managed else _STARTUP_TIMEOUT_SECONDS)
        # An adaptive cluster starts a worker only for a task, and keeps it while it has a result.
        self._futures.append(self.client.submit(int, pure=False))
        self._wait("start", self._futures[-1], [], 1, timeout)

    def _wait(
        self, label: str, future: Future, tracked: list[Future], total: int, timeout: float | None
    ) -> None:
        while not future.done():
            with contextlib.suppress(TimeoutError):
                future.exception(_POLL_SECONDS)  # waits without fetching the result
            self._monitor.check(timeout)
            done_count = sum(task.done() for task in tracked)
            self.report_progress(label, done_count * total // max(len(tracked), 1), total)
        if future.status in ("error", "cancelled"):
            future.result()

    def _cancel_tasks(self) -> None:
        super()._cancel_tasks()
        _release_futures(self._futures)

    def get_cache_budget(self, expected_bytes: float) -> CacheBudget:
        return _WorkerBudget(0, self.scratch, 1)

    @contextlib.contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker:
            raise ClusterError(
                "Workers keep dying on one task. Give each more memory, and see their logs."
            ) from None
        except (CancelledError, distributed.comm.CommClosedError):
            if self._has_scattered and self.client.status == "running":
                raise LostDataError("Workers keep dying with rows of X. See their logs.") from None
            raise ClusterError("The scheduler was lost, or it cancelled the work.") from None

    def _run(self, label: str, graph: Graph, keys: list[Key], tracked: list[Key]) -> list[Future]:
        """Submit `graph`, and return the futures of `keys` once they are finished."""
        step = -(-len(tracked) // _MAX_TRACKED_TASKS) or 1
        sampled_keys = tracked[::step] if self.listener else []
        futures = self.client.get(graph, [*keys, *sampled_keys], sync=False)
        results, sampled = futures[: len(keys)], futures[len(keys) :]
        try:
            for future in results:
                self._wait(label, future, sampled, len(tracked), self._timeout)
        finally:
            # A traceback, even of a poll that timed out, references the futures until the next
            # garbage collection. That would keep their tasks on the cluster.
            retained = set(keys if all(result.status == "finished" for result in results) else ())
            _release_futures(future for future in futures if future.key not in retained)
        return results

    def compute(self, label: str, graph: Graph, keys: list[Key], tracked: list[Key]) -> list[Any]:
        with self._wrap_errors():
            futures = self._run(label, graph, keys, tracked)
            try:
                return self.client.gather(futures)
            finally:
                _release_futures(futures)

    def persist(self, label: str, graph: Graph, keys: list[Key]) -> list[Any]:
        with self._wrap_errors():
            futures = self._run(label, graph, keys, keys)
        self._futures += futures
        return futures

    def scatter_chunks(self, chunks: list[Any]) -> list[Any]:
        self._has_scattered = True
        try:
            futures = self.client.scatter(chunks, hash=False)
        except OSError as error:
            raise LostDataError(f"Cannot send the rows of X to the workers: {error}") from None
        self._futures += futures
        return futures

    def _run_on_workers(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        """Return each worker's result or exception, omitting workers that have just died."""
        results = self.client.run(function, *args, on_error="return")
        closed = distributed.comm.CommClosedError
        return {worker: x for worker, x in results.items() if not isinstance(x, closed)}

    def _check_versions(self) -> None:
        # A worker without dfcm can only unpickle a function from the standard library.
        for worker, version in self._run_on_workers(importlib.metadata.version, "dfcm").items():
            if version != __version__:
                installed = f"dfcm {version}" if isinstance(version, str) else "no dfcm"
                raise ClusterError(
                    f"The worker {worker} has {installed}. Install dfcm {__version__} "
                    "for every worker and the scheduler, and restart them."
                )
        try:
            version = self.client.run_on_scheduler(importlib.metadata.version, "dfcm")
        except importlib.metadata.PackageNotFoundError:
            version = None
        if version != __version__:
            raise ClusterError(
                f"The scheduler needs dfcm {__version__} to deserialize tasks. "
                "Install it there, and restart the scheduler."
            )

    def find_failing_workers(self, predicate: Callable[[], bool]) -> list[str]:
        return [worker for worker, x in self._run_on_workers(predicate).items() if x is not True]
