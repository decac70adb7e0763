"""Choosing the engine on which a pipeline runs, and observing its progress."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

import dask
import pyarrow as pa

from dfcm.credentials import redact_credentials
from dfcm.errors import DfcmWarning, InputError
from dfcm.execution import CLUSTER_SCHEDULERS, Engine, ProgressListener, create_local_engine
from dfcm.settings import Resources
from dfcm.solver.solver import SolverState

if TYPE_CHECKING:
    import distributed

_Result = TypeVar("_Result")
# An array that was scattered to a cluster is lost with its worker, so the work is retried.
_MAX_ATTEMPTS = 4


class Observer(ProgressListener):
    """Receives the progress of a job. This base class ignores it."""

    def on_message(self, message: str) -> None:
        """Receive a message to show to the user immediately."""

    def on_pass(self, state: SolverState) -> None:
        """Receive the solver's state after a pass."""


@contextlib.contextmanager
def open_engine(resources: Resources, observer: Observer) -> Iterator[Engine]:
    """Open the engine that `resources` specifies: a Dask cluster, or local threads."""
    if resources.scratch and not resources.has_scheduler and not os.path.isdir(resources.scratch):
        raise InputError(f"The scratch directory {resources.scratch} does not exist.")
    if resources.has_scheduler or resources.workers:
        from dfcm.execution.distributed.connection import connect  # distributed is slow to import

        with connect(resources, observer) as cluster:
            dashboard = redact_credentials(cluster.client.dashboard_link)
            observer.on_message(f"Dask's dashboard is at {dashboard}")
            yield cluster
        return
    with create_local_engine(resources, observer) as engine:
        pa.set_cpu_count(engine.threads)
        yield engine


class _WarningListener(ProgressListener):
    def on_wait(self, message: str | None) -> None:
        if message:
            warnings.warn(message, DfcmWarning, stacklevel=1)


def _get_current_client() -> "distributed.Client | None":
    if "distributed" not in sys.modules:  # no client can exist, and the import is slow
        return None
    import distributed

    # Inside a task, as in a grid search on Dask, waiting for other tasks could deadlock.
    with contextlib.suppress(ValueError):
        distributed.get_worker()
        return None
    if isinstance(configured := dask.config.get("scheduler", None), distributed.Client):
        return configured
    with contextlib.suppress(ValueError):
        if configured is None or configured in CLUSTER_SCHEDULERS:
            return distributed.Client.current()
    return None


def run_on_current_engine(resources: Resources, work: Callable[[Engine], _Result]) -> _Result:
    """Run `work` on Dask's configured scheduler, its current client, or else local threads."""
    if (client := _get_current_client()) is None:
        with create_local_engine(resources) as engine:
            return work(engine)
    from dfcm.execution.distributed.engine import DistributedEngine, LostDataError

    for _ in range(_MAX_ATTEMPTS - 1):
        engine = DistributedEngine(client, resources, _WarningListener())
        with contextlib.suppress(LostDataError), engine:
            return work(engine)
    with DistributedEngine(client, resources, _WarningListener()) as engine:
        return work(engine)
