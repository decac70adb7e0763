"""`read_array`: table files as a Dask array."""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from dfcm.api.inputs import list_paths
from dfcm.datasets.arrays.input import Data
from dfcm.datasets.discovery import discover_files
from dfcm.datasets.tables.input import TableInput
from dfcm.errors import DfcmWarning, InputError
from dfcm.execution import Batch
from dfcm.pipeline.predict import load_lazily
from dfcm.settings import Settings
from dfcm.spelling import translate_options

if TYPE_CHECKING:
    import dask.array as da


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    """Spell the options in an error as keyword arguments of `read_array`."""
    try:
        yield
    except InputError as error:
        raise InputError(translate_options(error.format_message(), is_nested=False)) from None


def _read_block(empty: np.ndarray, batches: Iterator[Batch], _: int) -> np.ndarray:
    with _translate_errors():
        return np.concatenate([empty, *(x.values.astype(empty.dtype, copy=False) for x in batches)])


def read_array(path: Data, filters: Any = None, **options: Any) -> "da.Array":
    """Read the feature columns of table files as a Dask array.

    Columns are selected and parsed as in ``dfcm fit``. Text files are scanned once, during the
    call, to count their rows.

    Parameters
    ----------
    path : str, path-like or list of them
        Parquet, text, Arrow or .npy files. Each item is a file, a directory, a glob or a URL.
    filters : list, default=None
        The rows to read, as in ``dask.dataframe.read_parquet``: ``[("year", ">=", 2020)]``.
    **options
        Options of the command line, such as `columns`, `na_values` and `storage_options`.

    Returns
    -------
    X : dask.array.Array of shape (n_samples, n_features)
        Chunked by rows. The dtype is float32 if the files store that, and otherwise float64.

    Raises
    ------
    InputError
        If the files cannot be read, or hold a sparse matrix.

    Examples
    --------
    >>> read_array("examples/iris.csv").shape
    (150, 4)
    """
    settings = Settings.build({"where": filters} | options, {"where": "filters"})
    with _translate_errors():
        data = TableInput(discover_files(list_paths(path), settings), settings)
        for message in data.table.warnings:
            warnings.warn(translate_options(message, is_nested=False), DfcmWarning, stacklevel=2)
        dataset = load_lazily(data, n_clusters=1)
    if dataset.is_sparse:
        raise InputError(f"{data.table.name} holds sparse rows. Pass its path to `fit` directly.")
    empty = np.empty((0, dataset.n_features), np.float32 if dataset.dtype == np.float32 else float)
    counts = tuple(dataset.counts or ())  # loading a table always counts its rows
    functions, width = [functools.partial(_read_block, empty)] * len(counts), dataset.n_features
    return dataset.to_blocks("read", functions, (sum(counts), width), (counts, width), empty.dtype)
