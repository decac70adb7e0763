"""The Arrow struct type of Spark ML vectors. All sparse formats are read as such a column."""

import numpy as np
import pyarrow as pa

from dfcm.formats.arrow_types import is_list
from dfcm.numerics.sparse import SparseRows


def build_vector_type(dtype: np.dtype) -> pa.DataType:
    """Return the struct type. For a dense vector, `size` and `indices` are null."""
    lists = pa.list_(pa.int64()), pa.list_(pa.from_numpy_dtype(dtype))
    return pa.struct(zip(("size", "indices", "values"), (pa.int64(), *lists), strict=True))


def is_vector(dtype: pa.DataType) -> bool:
    names = {item.name for item in dtype} if pa.types.is_struct(dtype) else set()
    return names - {"type"} == {"size", "indices", "values"} and is_list(dtype["values"].type)


def convert_to_vectors(rows: SparseRows) -> pa.Array:
    offsets = pa.array(rows.indptr, pa.int32())
    indices = pa.ListArray.from_arrays(offsets, rows.indices.astype(np.int64))
    values = pa.ListArray.from_arrays(offsets, rows.data)
    sizes = pa.array(np.full(len(rows), rows.width, np.int64))
    fields = list(build_vector_type(rows.dtype))
    return pa.StructArray.from_arrays([sizes, indices, values], fields=fields)
