"""A batch of rows: the unit that a task holds in memory at one time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from dfcm.numerics.sparse import TYPICAL_NONZEROS, Matrix, SparseRows

# 4 MiB of float64: amortizes the Python overhead of a batch, and keeps its copies in CPU cache.
_BATCH_CELLS = 2**19
# Batch boundaries align with the backend's blocks, so float32 sums do not depend on batch size.
ROW_MULTIPLE = 512
_ARRAY_FIELDS = "values", "weights", "neighbors", "origins"
_ROW_FIELDS = *_ARRAY_FIELDS, "classes", "passthrough"


def get_batch_size(width: int) -> int:
    """Return the number of rows in a batch with `width` values per row."""
    return max(1, _BATCH_CELLS // max(width, 1) // ROW_MULTIPLE) * ROW_MULTIPLE


def get_row_size(values: Matrix) -> int:
    """Return the number of stored values per row. It is an estimate for sparse rows."""
    return TYPICAL_NONZEROS if isinstance(values, SparseRows) else values.shape[1]


def mask_sentinels(values: Matrix, sentinels: Sequence[float]) -> Matrix:
    """Return `values` with NaN in place of each of `sentinels`."""
    if not sentinels:
        return values
    if isinstance(values, SparseRows):
        return values.with_data(mask_sentinels(values.data, sentinels))
    with np.errstate(over="ignore"):
        exact = np.array(sentinels, values.dtype if values.dtype.kind == "f" else np.float64)
        # A raster's fill value stays rounded to float32 after conversion to float64 or text.
        rounded = np.array([x for x in sentinels if abs(x) > 2**63 or x % 1], np.float32)
    is_sentinel = np.isin(values, exact) | np.isin(values, rounded[np.isfinite(rounded)])
    return np.where(is_sentinel, np.nan, values)


def fill_masked(array: ArrayLike) -> np.ndarray:
    """Convert to an ndarray. Masked entries become NaN, or None if the dtype is not numeric."""
    if not isinstance(array, np.ma.MaskedArray) or not np.ma.is_masked(array):
        return np.asarray(array)
    fill_value = np.nan if array.dtype.kind in "biuf" else np.array(None)
    return np.where(array.mask, fill_value, array.data)


@dataclass(slots=True)
class Batch:
    """Consecutive rows of a dataset, with their optional per-row data."""

    values: Matrix  # (n_rows, n_features), any numeric dtype and memory layout; NaN is missing
    weights: np.ndarray | None = None
    classes: pa.StringArray = None  # ground-truth labels
    passthrough: pa.Table = None  # columns that are copied to the output
    start: int = 0  # index of the first row in the dataset
    neighbors: np.ndarray | None = None  # (n_rows, n_features): each pixel's neighborhood mean
    # After filtering or masking: each row's index in the input table, or in its image window.
    origins: np.ndarray | None = None
    statistics: Any = None  # an additive result of decoding; the cache sums it per chunk

    def __len__(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        arrays = self.values, self.weights, self.classes, self.neighbors, self.origins
        return sum(array.nbytes for array in arrays if array is not None)

    @property
    def row_numbers(self) -> np.ndarray:
        """Each row's index in the input table."""
        stop = self.start + len(self)
        return np.arange(self.start, stop) if self.origins is None else self.origins

    def split(self, size: int) -> Iterator["Batch"]:
        """Yield views of at most `size` rows."""
        columns = {name: x for name in _ROW_FIELDS if (x := getattr(self, name)) is not None}
        for offset in range(0, len(self), size):
            slices = {name: column[offset : offset + size] for name, column in columns.items()}
            yield Batch(**slices, start=self.start + offset)


Chunk = Iterable[Batch]
"""The rows of one task. A chunk can be iterated repeatedly."""


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    """Concatenate batches that have the same fields. Passthrough columns are not supported."""
    if len(batches) == 1:
        return batches[0]
    names = [name for name in _ARRAY_FIELDS if getattr(batches[0], name) is not None]
    arrays: dict[str, Any] = {x: np.concatenate([getattr(b, x) for b in batches]) for x in names}
    if batches[0].classes is not None:
        arrays["classes"] = pa.concat_arrays([batch.classes for batch in batches])
    return Batch(**arrays)
