"""Claiming a job's output directory, and keeping its status file up to date."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from dfcm.datasets.base import check_worker_access
from dfcm.datasets.discovery import MODEL_FILE
from dfcm.errors import DfcmError, get_cli_message
from dfcm.execution import Engine
from dfcm.persistence.directory import CHECKPOINT_FILE, STATUS_FILE, OutputDirectory
from dfcm.persistence.status import Status, StopRequestedError, lock_directory
from dfcm.pipeline.engines import Observer
from dfcm.solver.solver import SolverState

EngineOpener = Callable[[Observer], contextlib.AbstractContextManager[Engine]]


class _StatusObserver(Observer):
    """Records progress in `status`, forwards it to `observer`, and stops the job on request."""

    def __init__(self, observer: Observer, status: Status) -> None:
        self.observer, self.status = observer, status

    def _update(self, **fields: object) -> None:
        self.status.progress.update(fields)
        if self.status.is_stop_requested:
            raise StopRequestedError("Stopped by `dfcm stop`. Repeat the command with --resume.")

    def on_message(self, message: str) -> None:
        self.observer.on_message(message)

    def on_wait(self, message: str | None) -> None:
        self.status.progress["waiting"] = message
        self.observer.on_wait(message)

    def on_progress(self, phase: str, done: int, total: int) -> None:
        self._update(phase=phase, chunks_done=done, chunks=total)
        self.observer.on_progress(phase, done, total)

    def on_pass(self, state: SolverState) -> None:
        iteration = state.iterations[0]
        objective = iteration.history[-1] if iteration.history else None
        self._update(n_iter=state.n_iter, objective=objective, measure=iteration.change)
        self.observer.on_pass(state)


def check_shared_directory(engine: Engine, directory: OutputDirectory) -> None:
    """Raise ClusterError unless every worker sees the status file in `directory`."""
    check_worker_access(engine, replace(directory / STATUS_FILE, name=directory.name), "write to")


def claim_directory(status: Status, state: str, check: Callable[[], None]) -> bool:
    """Write the first status if no other job runs there and `check` passes.

    Return whether the directory had to be created.
    """
    directory = status.directory
    is_new = not directory.has("")
    directory.create()
    with lock_directory(directory):
        status.check_no_other_job()
        check()
        status.begin(state)
    return is_new


@contextlib.contextmanager
def start_job(
    status: Status, observer: Observer, check: Callable[[], None], open_engine: EngineOpener
) -> Iterator[tuple[Observer, Engine, OutputDirectory]]:
    """Claim the output directory, and yield the job's observer, engine and staging directory.

    After a failure, only the files that explain it or allow resuming are kept.
    """
    directory, is_new = status.directory, claim_directory(status, "running", check)
    observer = _StatusObserver(observer, status)
    try:
        with status.run_heartbeat(), open_engine(observer) as engine:
            check_shared_directory(engine, directory)
            with directory.open_staging() as staging:
                yield observer, engine, staging
    except BaseException as error:
        with contextlib.suppress(OSError, DfcmError):
            has_failed = isinstance(error, Exception) and not isinstance(error, StopRequestedError)
            # Without a status file, a previous model would look like the result of this job.
            has_stale_model = not has_failed and directory.has(MODEL_FILE)
            if not (status.is_detached or directory.has(CHECKPOINT_FILE) or has_stale_model):
                status.end()
                if is_new:
                    directory.remove_if_empty()
            elif has_failed:
                status.write("failed", error=get_cli_message(error))
            else:
                status.write("interrupted")
        raise
    directory.remove(CHECKPOINT_FILE)
    status.end()
