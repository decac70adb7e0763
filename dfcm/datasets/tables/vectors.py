"""Conversion of Spark ML vector columns to sparse rows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dfcm.errors import InvalidCellError
from dfcm.formats.vectors import is_vector
from dfcm.numerics.sparse import SparseRows


class UnpackedVectors(NamedTuple):
    sizes: np.ndarray  # each vector's dimension; 0 for a null
    counts: np.ndarray  # each vector's number of stored values
    is_dense: np.ndarray
    indices: pa.Array  # concatenated, of the sparse vectors only
    values: pa.Array  # concatenated


def unpack_vectors(array: pa.Array) -> UnpackedVectors:
    import pyarrow.compute as pc

    fields = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
    lists = fields["indices"], fields["values"]
    index_counts, counts = (pc.list_value_length(x).fill_null(0).to_numpy() for x in lists)
    sizes = fields["size"].fill_null(-1).to_numpy()
    is_dense = sizes < 0
    for row in map(int, np.flatnonzero(index_counts != np.where(is_dense, 0, counts))):
        problem = f"this vector has {index_counts[row]} indices for {counts[row]} values."
        raise InvalidCellError(row, problem)
    sizes = np.where(is_dense, counts, sizes)
    return UnpackedVectors(sizes, counts, is_dense, *(x.flatten() for x in lists))


def convert_vectors(array: pa.Array, width: int, dtype: np.dtype) -> tuple[SparseRows, np.ndarray]:
    """Return the rows, and a mask of the null vectors, whose rows are empty."""
    from scipy.sparse import csr_array

    if not is_vector(array.type):
        raise InvalidCellError(0, f"the column holds {array.type}, not vectors.")
    sizes, counts, is_dense, stored_indices, values = unpack_vectors(array)
    is_null = array.is_null().to_numpy(zero_copy_only=False)
    for row in map(int, np.flatnonzero((sizes != width) & ~is_null)):
        raise InvalidCellError(row, f"this vector has size {sizes[row]}, but others {width}.")
    indptr = np.append(0, np.cumsum(counts, dtype=np.int64))
    indices = sparse_indices = stored_indices.to_numpy(zero_copy_only=False)
    if is_dense.any():
        indices = np.arange(indptr[-1]) - np.repeat(indptr[:-1], counts)
        indices[np.repeat(~is_dense, counts)] = sparse_indices
    for offset in np.flatnonzero(~((indices >= 0) & (indices < width))):
        problem = f"the index {indices[offset]} is outside the vector's size of {width}."
        raise InvalidCellError(int(indptr.searchsorted(offset, "right")) - 1, problem)
    # Always copy: the rows may be cached, and an Arrow buffer can be twice its content's size.
    data = values.to_numpy(zero_copy_only=False).astype(dtype)
    matrix = csr_array((data, indices.astype(np.int32), indptr), (len(array), width))
    return SparseRows.from_scipy(matrix), is_null
