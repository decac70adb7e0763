"""Arrays and data frames as an `Input`, in memory or as Dask collections."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.base import is_dask_collection
from sklearn.utils import check_array

from dfcm.datasets.arrays import categories
from dfcm.datasets.base import Input, LoadedInput, Output
from dfcm.datasets.tables.conversion import convert_to_matrix
from dfcm.datasets.tables.encoders import CategoryEncoder
from dfcm.datasets.tables.layout import parse_numeric_sentinels
from dfcm.diagnostics.baseline import get_drift_sample_size
from dfcm.diagnostics.summaries import Provenance
from dfcm.errors import InputError
from dfcm.execution import Engine, fill_masked, from_dask, from_numpy, mask_sentinels
from dfcm.formats.arrow_types import find_saved_indexes, is_index_name
from dfcm.formatting import build_default_names
from dfcm.limits import MAX_FEATURES, MAX_SPARSE_FEATURES
from dfcm.models.fcm import Model
from dfcm.numerics.sparse import SparseRows, is_sparse
from dfcm.prediction.predictor import AssignedBatches, Sink, get_labels
from dfcm.prediction.schema import Schema
from dfcm.settings import Settings

Data = Any
"""An array, a data frame, a Dask collection, or paths. They have no common type."""

_NON_NUMERIC_HINT = "Remove it from X, or name it in `categories`."
_TEMPORAL_REASON, _INDEX_REASON = "a date or a time", "a saved index"


@dataclass(frozen=True, eq=False)
class ArrayInput(Input):
    """A numeric matrix of shape (n_samples, n_features), with optional weights and classes."""

    values: Data
    weights: Data
    classes: Data
    sentinels: Sequence[float]  # numbers that denote a missing value
    schema: Schema
    provenance: Provenance
    is_weighted: bool = False


class InMemoryInput(ArrayInput):
    """A NumPy array or `SparseRows`."""

    is_in_memory = True

    def load(self, engine: Engine, n_clusters: int, cache: bool = False) -> LoadedInput:
        dataset = from_numpy(engine, n_clusters, self.values, self.weights, self.classes)
        dataset = dataset.mask_sentinels(self.sentinels)
        return LoadedInput(self, dataset, self.schema, self.provenance)

    @contextlib.contextmanager
    def open_array_output(self, data: LoadedInput, model: Model) -> Iterator[Output]:
        labels = np.empty(len(self.values), np.int32)
        memberships = np.empty((model.n_memberships, len(self.values)))

        def store_labels(batches: AssignedBatches, index: int) -> None:
            for batch, assignment in batches:
                labels[batch.start : batch.start + len(batch)] = get_labels(assignment, model)

        sink = Sink(store_labels, memberships=memberships)
        results, engine = {"labels": labels, "memberships": memberships.T}, data.dataset.engine
        # The rows and the results are both in this process, so the pass does not use a cluster.
        with contextlib.nullcontext(engine) if engine.is_local else Engine() as engine:
            yield Output(self.load(engine, model.n_memberships).dataset, sink, results)

    def sample_rows(self) -> np.ndarray:
        values, size = self.values, get_drift_sample_size(self.values.shape[1])
        if len(values) > size:
            rng = np.random.default_rng(0)
            values = values[rng.choice(len(values), size, replace=False, shuffle=False)]
        values = mask_sentinels(values, self.sentinels)
        return values.toarray() if is_sparse(values) else values


class DaskInput(ArrayInput):
    """A Dask array. Its weights and classes have the same row chunks."""

    def load(self, engine: Engine, n_clusters: int, cache: bool = False) -> LoadedInput:
        dataset = from_dask(engine, self.values, self.weights, self.classes)
        dataset = dataset.mask_sentinels(self.sentinels)
        # Persisted sparse blocks are cached too, so that they are validated only once.
        if cache and _is_persisted(self.values) and not dataset.is_sparse:
            dataset = dataset.count_rows()
        elif cache:
            expected_bytes = np.nan_to_num(self.values.nbytes, nan=np.inf)
            dataset = dataset.cache(expected_bytes, n_clusters).rebalance()
        return LoadedInput(self, dataset, self.schema, self.provenance)


def _is_persisted(array: Data) -> bool:
    """Return whether every block is already in memory, locally or on a cluster."""
    if len(array.dask.layers) > 1:
        return False
    future = getattr(sys.modules.get("distributed"), "Future", np.ndarray)
    return all(isinstance(block, np.ndarray | future) for block in array.dask.values())


def _select_numeric_columns(frame: Data) -> tuple[Data, dict[str, str]]:
    """Drop the dates, times and saved index of a frame, and convert durations to seconds."""
    dropped, durations = {}, []
    for name, dtype in frame.dtypes.items():
        # The contents of an object column can be inspected only in memory.
        can_infer = isinstance(frame, pd.DataFrame) and pd.api.types.is_object_dtype(dtype)
        inferred = str(pd.api.types.infer_dtype(frame[name]) if can_infer else dtype)
        if getattr(dtype, "kind", None) == "m" or inferred == "timedelta":
            durations.append(name)
        elif getattr(dtype, "kind", None) == "M" or inferred in ("date", "time", "datetime"):
            dropped[name] = _TEMPORAL_REASON
        elif isinstance(name, str) and is_index_name(name):
            dropped[name] = _INDEX_REASON
        elif not (pd.api.types.is_numeric_dtype(dtype) or pd.api.types.is_object_dtype(dtype)):
            raise InputError(f"The column {name!r} holds {dtype}, not numbers. {_NON_NUMERIC_HINT}")
        elif inferred == "string" and pd.to_numeric(frame[name].dropna(), "coerce").hasnans:
            raise InputError(f"The column {name!r} holds text, not numbers. {_NON_NUMERIC_HINT}")
    frame = frame.copy() if durations else frame
    for name in durations:
        column = pd.to_timedelta(frame[name]) if isinstance(frame, pd.DataFrame) else frame[name]
        frame[name] = column.dt.total_seconds()
    reasons = {str(name): reason for name, reason in dropped.items()}
    return frame.drop(columns=list(dropped)) if dropped else frame, reasons


def _get_column_names(frame: Data) -> list[str] | None:
    names = list(getattr(frame, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def _convert_in_memory(X: Data) -> tuple[Data, list[str] | None, dict[str, str]]:
    """Return the matrix, its column names if any, and the reason for each dropped column."""
    names, dropped = _get_column_names(X), dict[str, str]()
    if isinstance(X, pd.DataFrame):
        X, dropped = _select_numeric_columns(X)
        names = _get_column_names(X)
        if {getattr(dtype, "fill_value", None) for dtype in X.dtypes} == {0}:
            X = X.sparse.to_coo()
    elif isinstance(X, pa.Table):
        dropped = dict.fromkeys(find_saved_indexes(X.schema), _INDEX_REASON)
        for field in X.schema:
            if pa.types.is_temporal(field.type) and not pa.types.is_duration(field.type):
                dropped[field.name] = _TEMPORAL_REASON
        X, names = convert_to_matrix(X.drop_columns(list(dropped)))
    elif isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        raise InputError(f"X holds {X.dtype}, not numbers.")
    elif np.ma.isMaskedArray(X):
        X = fill_masked(X)
    # Skip check_array where it has nothing to do: it dominates the time to predict one row.
    is_matrix = type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.size
    if not (is_matrix and X.dtype.kind in "biuf"):
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name="X")
    return SparseRows.from_scipy(X) if is_sparse(X) else np.asarray(X), names, dropped


def _convert_dask(X: Data) -> tuple[Data, list[str] | None, dict[str, str]]:
    """Return the same as `_convert_in_memory`, with a Dask array."""
    names, dropped = None, dict[str, str]()
    if hasattr(X, "to_dask_array"):
        if X.ndim == 2:
            X, dropped = _select_numeric_columns(X)
            names = _get_column_names(X)
            X = X.astype(np.float32 if all(t == np.float32 for t in X.dtypes) else np.float64)
        X = X.to_dask_array()
    if X.ndim != 2 or not X.shape[1] > 0 or X.dtype.kind not in "biuf":
        raise InputError(f"X must be a numeric matrix of known width, not {X.dtype} {X.shape}.")
    return X, names, dropped


def _check_column(column: Data, n_rows: int, name: str, dtype: type | None = None) -> Data:
    """Return the parameter `name` with shape (n_rows,). A scalar is broadcast."""
    if column is None:
        return None
    column = np.asarray(fill_masked(column), dtype)
    column = np.full(n_rows, column) if column.ndim == 0 else column
    if column.shape != (n_rows,):
        raise InputError(f"{name} has shape {column.shape}, but X has {n_rows:,} rows.")
    return column


def _align_column(array: Data, column: Data, name: str) -> tuple[Data, Data]:
    """Return the Dask `array` and the parameter `name`, with the same row chunks."""
    import dask.array as da  # slow to import

    if column is None:
        return array, None
    column = column.to_dask_array() if hasattr(column, "to_dask_array") else column
    is_lazy = is_dask_collection(column)
    has_unknown_length = np.isnan(array.shape[0]) or (is_lazy and np.isnan(column.shape[0]))
    if is_lazy and has_unknown_length and column.numblocks == array.numblocks[:1]:
        return array, column  # each block's length is checked when it is computed
    # Dask fuses small partitions by size, so X and the column may be partitioned differently.
    if np.isnan(array.shape[0]):
        array = array.copy().compute_chunk_sizes()
    if not is_lazy:
        column = da.from_array(_check_column(column, array.shape[0], name), -1, name=False)
    elif np.isnan(column.shape[0]):
        column = column.copy().compute_chunk_sizes()
    if column.shape != array.shape[:1]:
        raise InputError(f"{name} has shape {column.shape}, but X has {array.shape[0]:,} rows.")
    return array, column.rechunk(array.chunks[:1])


def _encode_categories(
    X: Data, settings: Settings, schema: Schema | None
) -> tuple[Data, dict[str, CategoryEncoder], dict[str, str]]:
    """Return `X` with indicator columns, the encoders, and the reasons for rejected columns."""
    if not (schema.categories if schema else settings.categories):
        return X, {}, {}
    X, rejected = categories.convert_to_frame(X), dict[str, str]()
    if schema:
        encoders = {name: CategoryEncoder(tuple(x)) for name, x in schema.categories.items()}
    else:
        encoders, rejected = categories.fit_encoders(X, settings.categories, settings.na_values)
    unused = [x for x in (schema.dropped_columns if schema else rejected) if x in X.columns]
    X = categories.encode_categories(X.drop(columns=unused), encoders, settings.na_values)
    return X, encoders, rejected


def build_array_input(
    X: Data,
    settings: Settings,
    schema: Schema | None = None,
    weights: Data = None,
    classes: Data = None,
    terms: Data = None,
) -> ArrayInput:
    """Validate `X`, as returned by `frames.select_columns`, and convert it to a numeric matrix.

    For a prediction, `settings` and `schema` are the model's. `terms` renames the features.
    """
    X, encoders, rejected = _encode_categories(X, settings, schema)
    is_lazy = is_dask_collection(X)
    values, names, dropped = _convert_dask(X) if is_lazy else _convert_in_memory(X)
    has_sparse_rows = is_sparse(values._meta if is_lazy else values)
    n_features, limit = values.shape[1], MAX_SPARSE_FEATURES if has_sparse_rows else MAX_FEATURES
    if n_features > limit:
        raise InputError(f"X has {n_features:,} features; the limit is {limit:,}.")
    if is_lazy:
        values, weights = _align_column(values, weights, "sample_weight")
        values, classes = _align_column(values, classes, "y")
    else:
        weights = _check_column(weights, len(values), "sample_weight", np.float64)
        classes = _check_column(classes, len(values), "y")
    sentinels = parse_numeric_sentinels(settings.na_values)
    if encoders and {0, 1} & set(sentinels):
        raise InputError("With categories, 0 and 1 cannot mark missing values. Use NaN for them.")
    if terms is not None and len(terms) != n_features:
        raise InputError(f"There are {len(terms):,} terms for {n_features:,} features.")
    features = names if terms is None else list(map(str, terms))
    category_values = {name: list(encoder.values) for name, encoder in encoders.items()}
    schema = Schema(features or build_default_names(n_features), category_values, has_sparse_rows)
    listed = ", ".join(f"{name!r} ({reason})" for name, reason in dropped.items())
    warnings = [f"Left out: {listed}."] if dropped else []
    provenance = Provenance(rejected | dropped, warnings, {}, (), bool(names))
    input_type = DaskInput if is_lazy else InMemoryInput
    return input_type(values, weights, classes, sentinels, schema, provenance, weights is not None)
