"""One-hot encoding of the categorical columns of a pandas or Dask data frame."""

import functools
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa

from dfcm.datasets.tables.categories import ValueCounts, build_categories
from dfcm.datasets.tables.encoders import CategoryEncoder
from dfcm.datasets.tables.labels import LabelFormat, normalize_number
from dfcm.datasets.tables.layout import list_indicator_names
from dfcm.errors import InputError, suggest_name

DataFrame = Any  # of pandas or Dask


def convert_to_frame(X: Any) -> DataFrame:
    if isinstance(X, pa.Table):
        return X.to_pandas()
    if hasattr(X, "to_dask_array") or isinstance(X, pd.DataFrame):
        return X.rename(columns=str)
    raise InputError("categories are the columns of a data frame or a file, and X is neither.")


def _convert_to_arrow(column: pd.Series) -> pa.Array:
    """Convert a column to Arrow, with strings for the values that Arrow cannot hold or cast."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        labels = _convert_to_arrow(column.cat.categories.to_series())
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), labels)
    is_opaque = isinstance(column.dtype, pd.IntervalDtype | pd.PeriodDtype)
    if not (is_opaque or column.dtype.kind == "m" or pd.api.types.is_object_dtype(column.dtype)):
        return pa.array(column, from_pandas=True)
    # An object column may mix 1 and 1.0, which are the same category.
    cells = [normalize_number(str(x), None) if isinstance(x, float) else str(x) for x in column]
    return pa.array(cells, pa.string(), mask=column.isna().to_numpy())


def _count_values(frame: pd.DataFrame) -> ValueCounts:
    return ValueCounts.from_table(pa.table({x: _convert_to_arrow(frame[x]) for x in frame.columns}))


def _is_categorical(dtype: Any) -> bool:
    is_text = pd.api.types.is_string_dtype(dtype) or isinstance(dtype, pd.CategoricalDtype)
    return is_text or pd.api.types.is_bool_dtype(dtype)


def fit_encoders(
    frame: DataFrame, names: Sequence[str], na_values: tuple[str, ...]
) -> tuple[dict[str, CategoryEncoder], dict[str, str]]:
    """Return an encoder for each categorical column, and the reason for each rejected column."""
    if [name.lower() for name in names] == ["auto"]:
        is_named = {name: False for name, dtype in frame.dtypes.items() if _is_categorical(dtype)}
    else:
        is_named = dict.fromkeys(names, True)
    for name in is_named.keys() - set(frame.columns):
        raise InputError(f"X has no column {name!r}.{suggest_name(name, list(frame.columns))}")

    def get_label_format(name: str, labels: Collection[str]) -> LabelFormat:
        return LabelFormat(na_values, pd.api.types.is_numeric_dtype(frame.dtypes[name]))

    if isinstance(selected := frame[list(is_named)], pd.DataFrame):
        return build_categories(_count_values(selected), is_named, get_label_format)
    counts = dask.compute(*map(dask.delayed(_count_values), selected.to_delayed()))
    return build_categories(functools.reduce(operator.add, counts), is_named, get_label_format)


def encode_categories(
    frame: DataFrame, encoders: Mapping[str, CategoryEncoder], na_values: tuple[str, ...]
) -> DataFrame:
    """Replace each column that has an encoder by its indicator columns."""
    for name in encoders.keys() - set(frame.columns):
        raise InputError(f"X has no column {name!r}, which is one of the model's categories.")
    if not isinstance(frame, pd.DataFrame):
        meta = encode_categories(frame._meta, encoders, na_values)
        return frame.map_partitions(encode_categories, encoders, na_values, meta=meta)

    def encode_column(name: str) -> pd.DataFrame:
        if not (encoder := encoders.get(name)):
            return frame[[name]]
        values = encoder.encode(_convert_to_arrow(frame[name]), na_values) if len(frame) else None
        return pd.DataFrame(values, frame.index, list_indicator_names(name, encoder), np.float64)

    return pd.concat(list(map(encode_column, frame.columns)), axis=1)
