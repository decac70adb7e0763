"""`dfcm fit --detach`: run the whole job as a Dask task that outlives its client."""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import distributed

from dfcm.cli.commands.fit import FitJob
from dfcm.cli.commands.monitoring import check_shared_directory, claim_directory
from dfcm.errors import DfcmError, InputError, get_cli_message
from dfcm.execution.distributed.connection import connect
from dfcm.execution.distributed.engine import DistributedEngine
from dfcm.persistence.directory import OutputDirectory
from dfcm.persistence.status import Status, read_status
from dfcm.pipeline.engines import Observer
from dfcm.settings import INITS, Settings

# The command waits this long for the job to start, so that `dfcm status` then shows it running.
_START_TIMEOUT_SECONDS, _POLL_SECONDS = 5, 0.05


def _make_absolute(path: str) -> str:
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))


@dataclass(frozen=True)
class _DetachedFit:
    """The task. If its worker dies, Dask reruns it, and the job resumes from its checkpoint."""

    name: str
    # Dask logs the repr of a failed task, and these fields may hold credentials.
    inputs: list[str] = field(repr=False)
    settings: Settings = field(repr=False)

    def __call__(self) -> None:
        settings = self.settings
        directory = OutputDirectory.from_url(settings.output or "", settings.storage_options)
        status = read_status(directory)
        if not status or status["job"] != self.name or status.get("stopped"):
            return  # the job has ended, or another one has claimed the directory
        try:
            job = FitJob(self.inputs, settings, self.name)
            job.check_directory()
        except InputError as error:
            Status(directory, self.name, True).write("failed", error=get_cli_message(error))
            return
        with contextlib.suppress(DfcmError), distributed.worker_client() as client:
            job.run(lambda monitor: DistributedEngine(client, settings, monitor), Observer())


def submit(inputs: Sequence[str], settings: Settings, observer: Observer) -> None:
    """Validate a fit, claim its output directory, and submit it to the cluster."""
    if not settings.has_scheduler:
        raise InputError("--detach needs a cluster that outlives the command: give --scheduler.")
    paths = {"output": settings.output, "init": settings.init not in INITS and settings.init}
    paths |= {"terms": settings.terms, "mask": settings.mask}
    settings = settings.model_copy(update={k: _make_absolute(x) for k, x in paths.items() if x})
    inputs = list(map(_make_absolute, inputs))
    job = FitJob(inputs, settings)
    directory = job.directory
    assert directory is not None
    status = Status(directory, job.name, is_detached=True)
    status.check_no_other_job()
    job.check_directory()
    with connect(settings, observer) as engine:
        job.data.check_workers(engine)
        claim_directory(status, "queued", job.check_directory)
        try:
            check_shared_directory(engine, directory)
        except BaseException:
            status.end()
            raise
        task = _DetachedFit(job.name, inputs, settings)
        future = engine.client.submit(task, key=f"dfcm-fit-{job.name}")
        distributed.fire_and_forget(future)
        deadline = time.time() + _START_TIMEOUT_SECONDS
        while time.time() < deadline and (read_status(directory) or {}).get("state") == "queued":
            time.sleep(_POLL_SECONDS)
