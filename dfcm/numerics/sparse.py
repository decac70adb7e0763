"""A CSR matrix type that can be used wherever a batch holds a dense matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from dfcm.errors import InputError

_DUPLICATE_CHECK_NONZEROS = 2**20  # bounds the copy that the check sorts
# Assumed number of nonzeros per row, for sizing batches and samples before any row is read.
TYPICAL_NONZEROS = 64


def is_sparse(matrix: object) -> bool:
    """Return whether `matrix` is `SparseRows` or a SciPy sparse type, without importing SciPy."""
    return hasattr(matrix, "tocsr")


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A CSR matrix whose row slices are views, unlike SciPy's.

    Parameters
    ----------
    data : ndarray of shape (n_nonzeros,)
    indices : ndarray of int32, shape (n_nonzeros,)
        Column indices, without duplicates in a row.
    indptr : ndarray of int64, shape (n_rows + 1,)
        Starts at 0.
    width : int
        Number of columns.
    """

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    width: int

    @classmethod
    def from_scipy(cls, matrix: Any) -> "SparseRows":
        """Convert any SciPy sparse format. Backends do not check indices, so this does."""
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise InputError(f"A sparse matrix must be 2-D and real-valued; got {matrix!r}.")
        rows = cls._from_csr(csr := matrix.tocsr())
        extremes = csr.indices.min(initial=0), csr.indices.max(initial=0) - max(rows.width, 1)
        ends = np.r_[0, csr.indptr, min(len(csr.data), len(csr.indices))]
        if extremes[0] < 0 or extremes[1] >= 0 or (np.diff(ends) < 0).any():
            raise InputError("The sparse matrix is damaged: an index is out of range.")
        if not csr.has_canonical_format and rows._has_duplicates():
            (csr := csr.copy()).sum_duplicates()
            rows = cls._from_csr(csr)
        return rows

    @classmethod
    def _from_csr(cls, csr: Any) -> "SparseRows":
        indices, indptr = csr.indices.astype(np.int32, copy=False), csr.indptr.astype(np.int64)
        return cls(csr.data, indices, indptr, csr.shape[1])[:]

    def _has_duplicates(self) -> bool:
        step = max(1, _DUPLICATE_CHECK_NONZEROS * len(self) // max(len(self.data), 1))
        for start in range(0, len(self), step):
            block = self[start : start + step]
            (merged := block.tocsr().copy()).sum_duplicates()
            if merged.nnz < len(block.data):
                return True
        return False

    def tocsr(self) -> Any:
        """Return a SciPy ``csr_array`` that shares `data` and `indices`."""
        from scipy.sparse import csr_array  # slow to import

        indptr = self.indptr.astype(np.int32 if len(self.data) < 2**31 else np.int64)
        return csr_array((self.data, self.indices, indptr), self.shape)

    def toarray(self) -> np.ndarray:
        """Return a dense float64 copy. Use it on a few rows at a time."""
        return self.astype(np.float64, copy=False).tocsr().toarray()

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.indices.nbytes + self.indptr.nbytes

    def __getitem__(self, rows: slice | np.ndarray) -> "SparseRows":
        if isinstance(rows, slice) and rows.step is None:
            start, stop, _ = rows.indices(len(self))
            indptr = self.indptr[start : stop + 1]
            span = slice(indptr[0], indptr[-1])
            return SparseRows(self.data[span], self.indices[span], indptr - indptr[0], self.width)
        starts = self.indptr[:-1][rows]
        counts = self.indptr[1:][rows] - starts
        indptr = np.append(0, np.cumsum(counts))
        positions = np.repeat(starts - indptr[:-1], counts) + np.arange(indptr[-1])
        return SparseRows(self.data[positions], self.indices[positions], indptr, self.width)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "SparseRows":
        """Convert the nonzeros to `dtype`."""
        return self.with_data(self.data.astype(dtype, copy=copy))

    def with_data(self, data: np.ndarray) -> "SparseRows":
        """Replace the nonzeros, keeping the sparsity pattern."""
        return replace(self, data=data)

    def repeat_per_value(self, row_values: np.ndarray) -> np.ndarray:
        """Expand one value per row to one value per nonzero."""
        return np.repeat(row_values, np.diff(self.indptr))

    def sum_rows(self, terms: np.ndarray) -> np.ndarray:
        """Sum one term per nonzero within each row."""
        return np.bincount(self.repeat_per_value(np.arange(len(self))), terms, len(self))

    def compute_squared_norms(self) -> np.ndarray:
        """Return the squared Euclidean norm of each row."""
        return self.sum_rows(self.data**2)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("SparseRows cannot be converted implicitly; call toarray().")

    def __array_function__(
        self, function: Callable[..., Any], _: object, arguments: Sequence[Any], __: object
    ) -> "SparseRows":
        """Support `np.concatenate`, so that callers can treat dense and sparse batches alike."""
        if function is not np.concatenate:
            return NotImplemented
        parts = arguments[0]
        counts = np.concatenate([np.diff(part.indptr) for part in parts])
        data = np.concatenate([part.data for part in parts])
        indices = np.concatenate([part.indices for part in parts])
        return SparseRows(data, indices, np.append(0, np.cumsum(counts)), self.width)


Matrix = Any
"""A 2-D ndarray or `SparseRows`."""
