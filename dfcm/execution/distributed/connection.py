"""Connecting to a Dask scheduler, or starting a local cluster."""

import contextlib
import json
import logging
import os
import signal
from collections.abc import Iterator

import dask
import distributed

from dfcm.credentials import redact_credentials
from dfcm.errors import ClusterError, InputError
from dfcm.execution import CPU_COUNT, ProgressListener
from dfcm.execution.distributed.engine import DistributedEngine
from dfcm.execution.engine import MIN_PROCESS_MEMORY, get_default_memory_limit, limit_threads
from dfcm.settings import Resources

_CONNECT_SECONDS = 5  # reports a wrong address sooner than Dask's default of 30
_LOOPBACK = "127.0.0.1"


def _resolve_address(scheduler: str) -> str:
    """Read a scheduler file here, because Dask waits indefinitely for one that is missing."""
    if "://" in scheduler or (":" in scheduler and not os.path.exists(scheduler)):
        return scheduler
    try:
        with open(scheduler, encoding="utf-8") as file:
            return str(json.load(file)["address"])
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{scheduler} is neither an address, such as tcp://host:8786, nor a scheduler file."
        ) from None


def _create_client(scheduler: str) -> distributed.Client:
    address = _resolve_address(scheduler)
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        redacted = redact_credentials(address)
        reason = error if redacted == address else type(error).__name__
        raise ClusterError(
            f"No Dask scheduler answers at {redacted} ({reason}). Start one with `dask scheduler`, "
            "and check the address; TLS needs tls:// and Dask's distributed.comm.tls settings."
        ) from None


def _mask_interrupts() -> None:
    """A terminal sends SIGINT to every process, and each worker would print a traceback."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _start_local_cluster(resources: Resources) -> distributed.LocalCluster:
    workers = resources.workers or 1
    worker_memory = (resources.memory_limit or get_default_memory_limit()) // workers
    if worker_memory < MIN_PROCESS_MEMORY:
        raise InputError(
            f"{workers} workers need {workers * MIN_PROCESS_MEMORY // 10**6:,} MB or more. "
            "Raise --memory-limit, or use fewer workers."
        )
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=resources.threads or limit_threads(CPU_COUNT // workers, worker_memory),
        memory_limit=worker_memory,
        host=_LOOPBACK,
        dashboard_address=f"{_LOOPBACK}:0",
        worker_dashboard_address=f"{_LOOPBACK}:0",
        local_directory=resources.scratch,
        silence_logs=logging.CRITICAL,
    )


@contextlib.contextmanager
def connect(resources: Resources, listener: ProgressListener) -> Iterator[DistributedEngine]:
    """Open an engine on `resources.scheduler`, or on `resources.workers` new processes."""
    with contextlib.ExitStack() as stack:
        if resources.workers:
            # The cache budgets these workers' memory. A chunk that Dask spilled would be decoded
            # again, and a paused worker would have nothing to free.
            disabled = {f"distributed.worker.memory.{key}": False for key in ("spill", "pause")}
            stack.enter_context(dask.config.set(disabled))
            cluster = stack.enter_context(_start_local_cluster(resources))
            client = distributed.Client(cluster, set_as_default=False)
        else:
            client = _create_client(resources.scheduler or "")
        stack.callback(client.close)
        if resources.workers:
            client.run(_mask_interrupts)
        yield stack.enter_context(DistributedEngine(client, resources, listener))
