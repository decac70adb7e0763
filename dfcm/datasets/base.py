"""The interface between the pipelines and their inputs and outputs.

An `Input` is opened and validated without reading its rows. `Input.load` returns an immutable
`LoadedInput`, which is all that a fit or a prediction needs.
"""

import bisect
import contextlib
import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from dfcm.diagnostics.members import PassthroughColumns
from dfcm.diagnostics.summaries import Provenance
from dfcm.errors import ClusterError, InputError
from dfcm.execution import Dataset, Engine, InvalidValueError
from dfcm.io.files import File
from dfcm.io.location import Location
from dfcm.models.fcm import Model
from dfcm.prediction.predictor import OrderedSink, Sink
from dfcm.prediction.schema import Schema
from dfcm.settings import Settings
from dfcm.summary import Outlier

# Each check is a round trip to every worker, so only a few evenly spaced files are checked.
_MAX_CHECKED_FILES = 8


class Output(NamedTuple):
    """The destination of a final pass. By default, the assignments are discarded."""

    dataset: Dataset  # the rows to assign, in the chunks that `sink` expects
    sink: Sink | OrderedSink = Sink()
    results: Mapping[str, Any] = {}  # for the caller; complete once the output is closed
    passthrough: PassthroughColumns | None = None  # copied columns to summarize for the report


OutputContext = contextlib.AbstractContextManager[Output]
OutputOpener = Callable[[Any, Model], OutputContext]
"""Opens an `Output`, given the `LoadedInput` and the model that assigns its rows."""


def open_null_output(data: "LoadedInput", model: Model) -> OutputContext:
    """Open an output that discards the assignments."""
    return contextlib.nullcontext(Output(data.dataset))


class Input(ABC):
    """Rows to fit or to predict. There is one subclass for each kind of storage."""

    files: Sequence[File] = ()
    settings: Settings  # of an input with `files`: the options, resolved against those files
    is_weighted = False
    has_explicit_features = True  # if not, a fit drops the constant and the empty features
    is_in_memory = False  # whether per-row results are NumPy arrays, not Dask arrays

    @abstractmethod
    def load(self, engine: Engine, n_clusters: int, cache: bool = False) -> "LoadedInput":
        """Return the rows as a dataset on `engine`, with their schema.

        With `cache`, the rows are counted, and decoded only once if they fit in the memory that
        `n_clusters` centers leave free. Without it, every pass reads the storage again.
        """

    def open_array_output(self, data: Any, model: Model) -> OutputContext:
        """Open an output with the `results` "labels" and "memberships", if `is_in_memory`."""
        return open_null_output(data, model)

    def sample_rows(self) -> np.ndarray | None:
        """Return a dense sample for the drift check, or None if that would take a pass."""
        return None

    def check_workers(self, engine: Engine) -> None:
        """Raise ClusterError if a worker cannot read the input files."""
        for file in self.files[:: len(self.files) // _MAX_CHECKED_FILES + 1]:
            check_worker_access(engine, file.location, "read")


@dataclass(frozen=True)
class LoadedInput:
    """A dataset and its description. Subclasses map row indices back to the storage."""

    source: Input
    dataset: Dataset
    schema: Schema
    provenance: Provenance

    def with_features(self, features: list[str], dataset: Dataset) -> Self:
        """Return a copy for `dataset`, which has the same rows and only these `features`."""
        return replace(self, dataset=dataset, schema=replace(self.schema, features=features))

    def to_input(self) -> Input:
        """Return an input with these rows and features that holds no cache."""
        return self.source

    def build_output_dataset(self, passthrough: Any = None, labels: Sequence[str] = ()) -> Dataset:
        """Return the rows with their original numbers and the `passthrough` columns.

        `labels` names the passthrough columns whose values are counted.
        """
        return self.dataset

    def locate_outliers(self, outliers: list[Outlier]) -> list[Outlier]:
        """Return `outliers` with their positions in the storage, before any filter or mask."""
        return outliers

    def locate_error(self, error: InvalidValueError) -> InputError:
        """Return `error` with the file, line or pixel in place of the row index."""
        return error

    @contextlib.contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Apply `locate_error` to an invalid value that a pass finds."""
        try:
            yield
        except InvalidValueError as error:
            raise self.locate_error(error) from None


def find_chunk(dataset: Dataset, row: int) -> tuple[int, int]:
    """Return the index of the chunk that contains `row`, and the row's offset in that chunk."""
    index = bisect.bisect_right(dataset.starts, row) - 1
    return index, row - dataset.starts[index]


def _can_read(location: Location) -> bool:
    # It must not raise: the worker would log the error, and the URL may hold credentials.
    with contextlib.suppress(Exception):
        location.fetch_info()
        return not location.is_local or os.access(location.path, os.R_OK)
    return False


def check_worker_access(engine: Engine, location: Location, action: str) -> None:
    """Raise ClusterError if a worker cannot read `location`. `action` is the message's verb."""
    if workers := engine.find_failing_workers(functools.partial(_can_read, location)):
        raise ClusterError(
            f"The worker {workers[0]} cannot {action} {location.name}. Use storage that every "
            "worker reaches at the same path or URL, with its own credentials."
        )
