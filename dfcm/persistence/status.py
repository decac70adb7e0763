"""status.json: the progress of a running job. It also keeps other jobs out of the directory."""

import contextlib
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator

import psutil

from dfcm.datasets.discovery import MODEL_FILE
from dfcm.diagnostics.disclosure import restore_summary
from dfcm.errors import DfcmError, InputError
from dfcm.persistence.directory import CHECKPOINT_FILE, STATUS_FILE, OutputDirectory
from dfcm.persistence.documents import DamagedFileError, Document, wrap_schema_errors
from dfcm.persistence.ownership import DIGEST_FILE
from dfcm.summary import FitSummary

_HEARTBEAT_SECONDS = 1.0  # also the delay before a job notices `dfcm stop`
_HEARTBEAT_TIMEOUT = 60.0  # allows for slow object stores and clock skew between hosts
_POLL_SECONDS, _BACKOFF_SECONDS = 0.1, (0.01, 0.2)  # short, since a user is waiting
_CLAIM_PREFIX, _STOP_FILE = ".dfcm-claim-", ".dfcm-stop"
_ACTIVE_STATES = ("queued", "running")
# The schema of status.json: these keys, which `dfcm status` prints, and those that name the job.
_PROGRESS_KEYS = ["state", "n_iter", "phase", "chunks_done", "chunks", "objective", "measure"]
_PROGRESS_KEYS += ["waiting", "error"]


class StopRequestedError(DfcmError):
    """The job was ended by ``dfcm stop``."""


def _describe_process(is_detached: bool = False) -> Document:
    process = {"host": socket.gethostname(), "pid": os.getpid()}
    return process | {"time": time.time(), "detached": is_detached}


def _is_alive(status: Document) -> bool:
    if time.time() - status["time"] > _HEARTBEAT_TIMEOUT:
        return False
    # Dask restarts a detached fit on another worker if its process dies.
    if status["detached"] or status["host"] != socket.gethostname():
        return True
    try:
        return psutil.Process(status["pid"]).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextlib.contextmanager
def lock_directory(directory: OutputDirectory) -> Iterator[None]:
    """Exclude other processes while the status is read and then written.

    Object stores have no locks, so each process writes a claim file, and proceeds only if it then
    finds no other live claim.
    """

    def is_live_claim(name: str) -> bool:
        with contextlib.suppress(DamagedFileError):
            if (claim := directory.read(name, "claim")) and _is_alive(claim):
                return True
        directory.remove(name)
        return False

    own_claim = f"{_CLAIM_PREFIX}{uuid.uuid4().hex}"
    try:
        while True:
            directory.write(own_claim, "claim", _describe_process())
            names = directory.list_sizes().keys() - {own_claim}
            if not any(is_live_claim(name) for name in names if name.startswith(_CLAIM_PREFIX)):
                break
            directory.remove(own_claim)
            time.sleep(random.SystemRandom().uniform(*_BACKOFF_SECONDS))
        yield
    finally:
        directory.remove(own_claim)


def read_status(directory: OutputDirectory) -> Document | None:
    """Read status.json. A running job whose process is gone gets the state "interrupted"."""
    try:
        status = directory.read(STATUS_FILE, "status")
    except DamagedFileError:
        return None
    if status and status["state"] == "running" and not _is_alive(status):
        status["state"] = "interrupted"
    return status


class Status:
    """The writer of one job's status file.

    Parameters
    ----------
    directory : OutputDirectory
    job : str
        The job's ID.
    is_detached : bool
        Whether the job runs as a task on a Dask cluster.
    """

    def __init__(self, directory: OutputDirectory, job: str, is_detached: bool) -> None:
        self.directory, self.job, self.is_detached = directory, job, is_detached
        self.progress: Document = {"n_iter": 0}  # the progress that the next heartbeat writes
        self.is_stop_requested = False

    def write(self, state: str, **updates: str) -> None:
        progress = _select_progress(self.progress | updates | {"state": state})
        content = {"job": self.job} | progress | _describe_process(self.is_detached)
        self.directory.write(STATUS_FILE, "status", content)

    def check_no_other_job(self) -> None:
        """Raise `InputError` if another job is active in the directory."""
        try:
            other = self.directory.read(STATUS_FILE, "status")
        except DamagedFileError:
            if self.directory.has_dfcm_header(STATUS_FILE):
                return
            raise
        is_active = other and other["job"] != self.job and other["state"] in _ACTIVE_STATES
        if other and is_active and _is_alive(other):
            advice = "See `dfcm status`, or end it with `dfcm stop`."
            raise InputError(f"A fit or a prediction is running in {self.directory.name}. {advice}")

    def begin(self, state: str) -> None:
        self.directory.remove(_STOP_FILE)
        self.write(state)

    def end(self) -> None:
        self.directory.remove(STATUS_FILE, _STOP_FILE)

    @contextlib.contextmanager
    def run_heartbeat(self) -> Iterator[None]:
        """While the block runs, periodically rewrite the file and check for a stop request."""
        finished = threading.Event()

        def write_heartbeats() -> None:
            while not finished.wait(_HEARTBEAT_SECONDS):
                with contextlib.suppress(OSError, InputError):  # the job reports a full disk itself
                    self.is_stop_requested = self.directory.has(_STOP_FILE)
                    self.write("running")

        thread = threading.Thread(target=write_heartbeats, name="dfcm-status", daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()


def _select_progress(status: Document) -> Document:
    return {key: status[key] for key in _PROGRESS_KEYS if key in status}


def get_status(directory: OutputDirectory) -> Document:
    """Return the job's progress. Its state is queued, running, interrupted, failed or finished."""
    if status := read_status(directory):
        return _select_progress(status) | {"has_checkpoint": directory.has(CHECKPOINT_FILE)}
    if not (model := directory.read(MODEL_FILE, "model")):
        raise InputError(f"{directory.name} holds no dfcm fit.")
    with wrap_schema_errors((directory / MODEL_FILE).name):
        summary = FitSummary.model_validate(model["summary"])
    with contextlib.suppress(InputError), wrap_schema_errors(DIGEST_FILE):  # this file is optional
        summary = restore_summary(summary, directory.read(DIGEST_FILE, "digest"))
    return {"state": "finished", "n_iter": summary.n_iter, "summary": summary.as_dict()}


def stop_job(directory: OutputDirectory) -> Document:
    """Ask the job in `directory` to stop, wait until it has, and return its final status."""
    if (initial_status := get_status(directory))["state"] not in _ACTIVE_STATES:
        return initial_status
    with lock_directory(directory):
        directory.write(_STOP_FILE, "request", {})
        if (status := read_status(directory)) and status["state"] == "queued":
            Status(directory, status["job"], is_detached=True).write("interrupted")
    # If the job's worker is lost, the heartbeat timeout ends this loop.
    while (status := read_status(directory)) and status["state"] == "running":
        time.sleep(_POLL_SECONDS)
    if status:  # if Dask restarts the task, it reads `stopped` and returns
        directory.write(STATUS_FILE, "status", status | {"stopped": True})
    directory.remove(_STOP_FILE)
    has_output = status or directory.has(MODEL_FILE)
    return get_status(directory) if has_output else {"state": "interrupted", "n_iter": 0}
