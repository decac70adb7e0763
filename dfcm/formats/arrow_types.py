"""Predicates and helpers for Arrow types."""

import re

import pyarrow as pa

is_index_name = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)*").fullmatch


def is_number(dtype: pa.DataType) -> bool:
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)


def is_list(dtype: pa.DataType) -> bool:
    lists = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    views = (pa.types.is_list_view, pa.types.is_large_list_view)
    return any(predicate(dtype) for predicate in lists + views)


def get_storage_type(dtype: pa.DataType) -> pa.DataType:
    """Return the value type of a dictionary, the storage type of a tensor, or else `dtype`."""
    if isinstance(dtype, pa.FixedShapeTensorType):
        return dtype.storage_type
    return dtype.value_type if pa.types.is_dictionary(dtype) else dtype


def find_saved_indexes(schema: pa.Schema) -> set[str]:
    """Return the names of the columns that store a pandas or Dask index."""
    listed = (schema.pandas_metadata or {}).get("index_columns", [])
    return {name for name in schema.names if name in listed or is_index_name(name)}


def is_text(dtype: pa.DataType) -> bool:
    return dtype in (pa.string(), pa.large_string(), pa.string_view())
