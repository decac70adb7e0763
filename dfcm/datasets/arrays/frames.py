"""Converting the data frames of any library, and selecting a model's features by name."""

import re
from typing import Any

import pandas as pd
import pyarrow as pa
from dask.base import is_dask_collection

from dfcm.datasets.images.xarrays import is_xarray
from dfcm.errors import InputError
from dfcm.formats.source import Column, Columns
from dfcm.prediction.columns import INPUT_PREFIX
from dfcm.prediction.schema import Schema


def read_arrow_stream(X: Any) -> pa.Table | None:
    """Read `X` through Arrow's stream interface (polars, DuckDB), or return None if it has none."""
    if isinstance(X, pd.DataFrame | pd.Series) or is_dask_collection(X):
        return None
    if not hasattr(X, "__arrow_c_stream__") and callable(getattr(type(X), "collect", None)):
        X = X.collect()  # a lazy frame
    if isinstance(X, pa.Table) or not hasattr(X, "__arrow_c_stream__"):
        return X if isinstance(X, pa.Table) else None
    try:
        return pa.RecordBatchReader.from_stream(X).read_all()
    except pa.ArrowException as error:
        raise InputError(f"X cannot be read as a table: {error}") from None


def _convert_xarray(X: Any) -> Any:
    if len(X.dims) != (1 if hasattr(X, "data_vars") else 2):
        raise InputError(
            f"X has the dimensions {tuple(X.dims)}, but must be (n_samples, n_features). "
            "Pass an image or a volume to dfcm.segment."
        )
    if not hasattr(X, "data_vars"):
        names = X.indexes.get(X.dims[1], ())
        if not (len(names) and all(isinstance(name, str) for name in names)):
            return X.data
        X = X.to_dataset(X.dims[1])
    return (X.to_dask_dataframe() if X.chunks else X.to_dataframe())[list(X.data_vars)]


def _has_default_labels(labels: list[Any]) -> bool:
    """Return whether the column labels are 0, 1, 2, ... in any order, as if from an array."""
    return set(labels) == set(range(len(labels)))


def _normalize_labels(X: Any) -> Any:
    """Convert column labels such as 2021 to strings. Default labels are sorted instead."""
    labels = [] if isinstance(X, pa.Table) else list(getattr(X, "columns", ()))
    if all(isinstance(label, str) for label in labels):
        return X
    if _has_default_labels(labels):
        return X if labels == sorted(labels) else X[sorted(labels)]
    X = X.copy(deep=False)
    X.columns = list(map(str, labels))
    return X


def _select_by_name(X: Any, schema: Schema) -> Any:
    labels = X.column_names if isinstance(X, pa.Table) else list(getattr(X, "columns", ()))
    names, is_default = list(map(str, labels)), _has_default_labels(labels)
    if not schema.has_names or (is_default and not set(schema.columns) <= set(names)):
        dropped = [x for x in labels if type(x) is not str and str(x) in schema.dropped_columns]
        X = _normalize_labels(X) if is_default else X
        return X.drop(columns=dropped) if dropped else X
    if labels == schema.columns:
        return X
    columns = Columns([Column(name, "number", None) for name in names])
    indices, is_assign_result = {}, bool(columns.get("membership_0"))
    for feature in schema.columns:
        # A feature such as embedding[3] is an item of the list column embedding.
        name = feature if columns.get(feature) else re.sub(r"\[\d+\]$", "", feature)
        # `assign` prefixes an input column whose name, such as distance, is also a result's.
        renamed = is_assign_result and columns.get(f"{INPUT_PREFIX}{name}")
        indices[name] = columns.find_index((renamed or columns.require(name, "X")).name)
    if isinstance(X, pa.Table):
        return X.select(list(indices.values())).rename_columns(list(indices))
    selected = X.iloc[:, list(indices.values())]
    selected.columns = list(indices)
    return selected


def select_columns(X: Any, schema: Schema | None) -> Any:
    """Return `X` as a NumPy, SciPy, pandas, Dask or Arrow object.

    A data frame is reduced to the columns that `schema` needs, if any, in the schema's order.
    """
    if is_xarray(X):
        X = _convert_xarray(X)
    elif (table := read_arrow_stream(X)) is not None:
        X = table
    return _select_by_name(X, schema) if schema else _normalize_labels(X)
