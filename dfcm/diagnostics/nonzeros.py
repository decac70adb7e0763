"""Counts of nonzero values, for the disclosure rule.

A mean of many zeros and a few nonzero values reveals those few. A dense count is exact below
MIN_COUNT and a lower bound above it, which lets the scan stop early. Counts are additive over
chunks. Rows with a NaN label are skipped.
"""

import numpy as np

from dfcm.numerics.jit import entry_point
from dfcm.numerics.sparse import SparseRows
from dfcm.summary import MIN_COUNT


@entry_point(n_inputs=3)
def _count_dense(
    values: np.ndarray,
    labels: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    pending: np.ndarray,
    n_pending: np.ndarray,
) -> None:
    """`pending[j, :n_pending[j]]` lists the features of cluster j that are below MIN_COUNT."""
    remaining = 0
    for j in range(len(counts)):
        for k in range(counts.shape[1]):
            if counts[j, k] < MIN_COUNT and sums[j, k] != 0:
                pending[j, n_pending[j]] = k
                n_pending[j] += 1
        remaining += n_pending[j]
    for i in range(len(values)):
        if not remaining:
            return
        if not labels[i] >= 0:
            continue
        j = int(labels[i])
        for position in range(n_pending[j] - 1, -1, -1):
            k = pending[j, position]
            if abs(values[i, k]) > 0:
                counts[j, k] += 1
                if counts[j, k] == MIN_COUNT:
                    n_pending[j] -= 1
                    pending[j, position] = pending[j, n_pending[j]]
                    remaining -= 1


def count_member_nonzeros(
    values: np.ndarray, labels: np.ndarray, sums: np.ndarray, counts: np.ndarray
) -> None:
    """Add a dense batch to `counts`, of shape (n_clusters, n_features).

    `sums` holds the batch's sums by cluster. Where a sum is 0, the batch does not affect the mean
    and is not counted.
    """
    pending, n_pending = np.empty(counts.shape, np.int32), np.zeros(len(counts), np.intp)
    _count_dense(values, labels, sums, counts, pending, n_pending, key=values.dtype)


@entry_point(n_inputs=4)
def _count_sparse(
    is_nonzero: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
) -> None:
    for i in range(len(labels)):
        if labels[i] >= 0:
            for position in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
                counts[np.uintp(indices[position])] += is_nonzero[position]


def count_term_nonzeros(values: SparseRows, labels: np.ndarray, counts: np.ndarray) -> None:
    """Add a sparse batch to `counts`, of shape (n_features,), over all clusters."""
    _count_sparse(values.data != 0, values.indices, values.indptr, labels, counts)
