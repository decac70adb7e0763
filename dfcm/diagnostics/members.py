"""Per-cluster statistics of the members, for features and for passthrough columns.

A passthrough column is copied to the output but is not a feature. Totals have the layout of
`Backend.sum_by_cluster`: sums in `totals[0]`, and counts of missing values in `totals[1]`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dfcm.backends import get_backend

_MAX_CATEGORIES = 60  # a column with more distinct values is not summarized
_MAX_DICTIONARY_SIZE = 100 * _MAX_CATEGORIES  # a batch's dictionary may hold unused values

_CategoryCounts = Counter[tuple[str, int]]  # by value and cluster


def compute_means(totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the means by cluster, with NaN where all of a cluster's values are missing."""
    with np.errstate(invalid="ignore"):
        return totals[0] / (sizes[:, None] - totals[1])


def to_json_lists(array: np.ndarray) -> list[Any]:
    """Convert `array` to nested lists for JSON, with None for non-finite values."""
    is_finite = np.isfinite(array)
    return (array if is_finite.all() else np.where(is_finite, array, np.array(None))).tolist()


class PassthroughColumns(NamedTuple):
    """The passthrough columns that a report describes, and how to decode them."""

    ids: Sequence[str] = ()  # identifiers, shown with each exemplar
    categorical: Sequence[str] = ()  # categorical columns, summarized by counts
    numeric: Sequence[str] = ()  # numeric columns, summarized by means
    encoders: Any = None  # per name in `labels`, a function from cells to (values, codes)
    to_numbers: Any = None  # a function from cells to a float array


def _count_categories(
    values: Sequence[str | None], codes: np.ndarray, labels: np.ndarray, n_clusters: int
) -> _CategoryCounts | None:
    """Count rows by value and cluster. The label `n_clusters` marks an unassigned row."""
    if len(values) > _MAX_DICTIONARY_SIZE:
        return None
    flat_counts, counts = np.bincount(codes * np.intp(n_clusters + 1) + labels), _CategoryCounts()
    for index in np.flatnonzero(flat_counts).tolist():
        code, cluster = divmod(index, n_clusters + 1)
        if (value := values[code]) is not None and cluster < n_clusters:
            counts[value, cluster] += int(flat_counts[index])
    return counts


def _add_counts(a: _CategoryCounts | None, b: _CategoryCounts | None) -> _CategoryCounts | None:
    total = None if a is None or b is None else a + b
    return None if total and len({value for value, _ in total}) > _MAX_CATEGORIES else total


@dataclass(frozen=True)
class PassthroughStatistics:
    """Totals by passthrough column. Those of different batches combine with `+`."""

    category_counts: dict[str, _CategoryCounts | None]  # None if there are too many categories
    numeric_totals: dict[str, np.ndarray]  # (2, n_clusters, 3): totals of x, x² and x != 0

    @classmethod
    def from_batch(
        cls, columns: PassthroughColumns, table: pa.Table, labels: np.ndarray, n_clusters: int
    ) -> "PassthroughStatistics":
        """`labels` is NaN for unassigned rows. `n_clusters` includes the noise cluster."""
        counts, totals = {}, {}
        indices = np.fmin(labels if columns.categorical else labels[:0], n_clusters).astype(np.intp)
        for name in columns.categorical:
            values, codes = columns.encoders[name](table[name])
            counts[name] = _count_categories(values, codes, indices, n_clusters)
        for name in columns.numeric:
            x = columns.to_numbers(table[name])
            with np.errstate(over="ignore"):
                terms = np.array([x, x * x, np.abs(x) > 0]).T
            totals[name] = get_backend().sum_by_cluster(terms, labels, n_clusters)
        return cls(counts, totals)

    def __add__(self, other: "PassthroughStatistics") -> "PassthroughStatistics":
        counts, totals = other.category_counts, other.numeric_totals
        return PassthroughStatistics(
            {name: _add_counts(own, counts[name]) for name, own in self.category_counts.items()},
            {name: own + totals[name] for name, own in self.numeric_totals.items()},
        )

    def to_summary(self, sizes: np.ndarray, n_clusters: int) -> dict[str, dict[str, Any]]:
        """Return the summary's `kept_columns`. `sizes` counts members, of the noise cluster too."""
        columns: dict[str, dict[str, Any]] = {}
        for name, counts in self.category_counts.items():
            if counts and len(values := sorted({value for value, _ in counts})) <= _MAX_CATEGORIES:
                table = [[counts[value, j] for value in values] for j in range(n_clusters)]
                columns[name] = {"values": values, "counts": table}
        for name, totals in self.numeric_totals.items():
            overall = compute_means(totals.sum(axis=1, keepdims=True), sizes.sum(keepdims=True))
            mean, mean_square, _ = overall[0]
            if np.isfinite(mean_square):
                columns[name] = {
                    "means": to_json_lists(compute_means(totals, sizes)[:n_clusters, 0]),
                    "mean": float(mean),
                    "deviation": float(max(mean_square - mean**2, 0) ** 0.5),
                    "observed_counts": (sizes - totals[1, :, 0])[:n_clusters].astype(int).tolist(),
                    "nonzero_counts": totals[0, :n_clusters, 2].astype(int).tolist(),
                }
        return columns
