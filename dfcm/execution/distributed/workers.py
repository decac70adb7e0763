"""Detection of absent, paused and unresponsive workers, which would block a fit indefinitely."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

import distributed

from dfcm.errors import ClusterError

_POLL_SECONDS = 1.0
_WARNING_SECONDS = 4  # shorter waits are routine, as when a worker restarts
# dfcm frees no memory while it waits, so a worker that is paused this long will not resume.
_PAUSE_TIMEOUT_SECONDS = 20
_HEARTBEAT_TIMEOUT_SECONDS = 15  # several of Dask's heartbeat intervals

Workers = dict[str, dict[str, Any]]


def fetch_workers(client: distributed.Client) -> Workers:
    return client.scheduler_info(n_workers=-1)["workers"]


def _find_blocking_workers(workers: Workers) -> list[str]:
    """Return the idle paused workers that have queued tasks, or all if every worker is paused."""

    def count_tasks(address: str, *states: str) -> int:
        return sum(workers[address]["metrics"].get("task_counts", {}).get(x, 0) for x in states)

    paused = [address for address, worker in workers.items() if worker["status"] == "paused"]
    idle = [address for address in paused if not count_tasks(address, "executing")]
    return [x for x in idle if len(paused) == len(workers) or count_tasks(x, "ready", "waiting")]


class WorkerMonitor:
    """Polls the scheduler on a separate thread, because any call to the cluster can block.

    `on_wait` receives the reason why the work is blocked, and None when it resumes.
    """

    def __init__(self, client: distributed.Client, on_wait: Callable[[str | None], None]) -> None:
        self._client, self._on_wait, self._stopped = client, on_wait, threading.Event()
        self._first_seen: dict[object, float] = {}  # by current condition
        self._longest_absence = 0.0  # seconds without any worker
        self._message: str | None = None
        self._failure: str | None = None

    def start(self) -> None:
        self._stopped = threading.Event()
        threading.Thread(None, self._run, "dfcm-workers", [self._stopped], daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def check(self, timeout: float | None) -> None:
        """Raise ClusterError if a worker stays paused, or none has existed for `timeout` s."""
        if timeout and self._longest_absence >= timeout:
            raise ClusterError(
                f"The scheduler has no workers, after {timeout:g} seconds. Start some with "
                "`dask worker`, or raise --worker-timeout."
            )
        if self._failure:
            raise ClusterError(self._failure)

    def _run(self, stopped: threading.Event) -> None:
        while not stopped.wait(_POLL_SECONDS):
            with contextlib.suppress(Exception):  # the main thread reports a lost scheduler
                self._poll()

    def _poll(self) -> None:
        workers, now = fetch_workers(self._client), time.monotonic()
        heartbeats = [(address, worker["last_seen"]) for address, worker in workers.items()]
        blocking = _find_blocking_workers(workers)
        conditions: list[object] = [*heartbeats, *blocking] if workers else ["absent"]
        self._first_seen = {x: self._first_seen.get(x, now) for x in conditions}
        durations = {condition: now - start for condition, start in self._first_seen.items()}

        message = None
        for address, _ in (x for x in heartbeats if durations[x] >= _HEARTBEAT_TIMEOUT_SECONDS):
            message = f"The worker {address} does not answer. Waiting until it does, or is removed."
        for address in (x for x in blocking if durations[x] >= _WARNING_SECONDS):
            message = f"Dask has paused the worker {address}, which is low on memory."
            if durations[address] >= _PAUSE_TIMEOUT_SECONDS:
                self._failure = f"{message} It stays paused: give each worker more memory."
        if (absence := durations.get("absent", 0)) >= _WARNING_SECONDS:
            message = "The scheduler has no workers. Waiting for one."
        if message != self._message:
            self._message = message
            self._on_wait(message)
        self._longest_absence = max(self._longest_absence, absence)
