"""Exemplars (typical, borderline and distant rows) and membership counts, exact over all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from dfcm.backends.base import Assignment
from dfcm.execution import Batch
from dfcm.numerics.jit import entry_point
from dfcm.numerics.sparse import Matrix

MAX_EXEMPLARS = 8  # in each of the report's lists
N_BINS = 20  # of the histogram of largest memberships
_BORDERLINE_RATIO = 0.5  # a row is borderline from this ratio of second to largest membership
_MAX_CLUSTERS = 256  # tracked individually; the pair counts grow with the square of this
_MAX_ID_LENGTH = 80  # bounds the size of digest.json


@entry_point()
def _scan_batch(
    assigned: tuple[np.ndarray, np.ndarray, np.ndarray],
    memberships: np.ndarray,
    n_missing: np.ndarray,
    counts: tuple[np.ndarray, np.ndarray],
    outputs: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Add the batch to `counts`, and fill `outputs`, which must be initialized to -1.

    The outputs are each row's second cluster, its ratio of second to largest membership, and each
    cluster's most typical row.
    """
    labels, top_memberships, distances = assigned
    (histogram, pair_counts), (second_labels, ratios, typical) = counts, outputs
    for j in range(len(memberships)):
        for i in range(len(labels)):
            is_larger = (memberships[j, i] > ratios[i]) & (labels[i] != j)
            second_labels[i] = j if is_larger else second_labels[i]
            ratios[i] = memberships[j, i] if is_larger else ratios[i]
    for i in range(len(labels)):
        if not labels[i] >= 0:
            continue
        j, second, last = int(labels[i]), int(second_labels[i]), len(pair_counts) - 1
        ratios[i] /= top_memberships[i]
        histogram[min(int(top_memberships[i] * N_BINS), N_BINS - 1)] += 1
        if ratios[i] >= _BORDERLINE_RATIO:
            pair_counts[min(j, second, last), min(max(j, second), last)] += 1
        # Prefer complete rows: a mostly missing row is often near a center by chance.
        if j < len(typical):
            best = typical[j]
            if best < 0 or (n_missing[i], distances[i]) < (n_missing[best], distances[best]):
                typical[j] = i


class Exemplar(NamedTuple):
    sort_key: tuple[float, ...]  # ascending; the last item is the row index, which breaks ties
    record: dict[str, Any]  # its entry in digest.json, without the feature values
    values: Matrix  # shape (1, n_features)


def _select_best(rows: list[Exemplar], count: int | None = MAX_EXEMPLARS) -> list[Exemplar]:
    return sorted(rows, key=lambda row: row.sort_key)[:count]


def _find_candidates(current: list[Exemplar], scores: np.ndarray) -> list[int]:
    """Find the rows with the highest `scores` that could displace one of `current`."""
    threshold = -current[-1].sort_key[0] if len(current) == MAX_EXEMPLARS else 0
    rows = np.flatnonzero(scores > threshold)
    if len(rows) > MAX_EXEMPLARS:
        rows = rows[scores[rows] >= np.partition(scores[rows], -MAX_EXEMPLARS)[-MAX_EXEMPLARS]]
    return rows[np.argsort(-scores[rows], kind="stable")[:MAX_EXEMPLARS]].tolist()


@dataclass
class Exemplars:
    """An accumulator over batches. The accumulators of different chunks combine with `+`."""

    n_clusters: int
    id_columns: Sequence[str]  # the passthrough columns that identify a row
    histogram: np.ndarray  # of each row's largest membership
    # By pair of clusters, upper triangular. The last index stands for all untracked clusters.
    borderline_counts: np.ndarray
    typical: dict[int, Exemplar] = field(default_factory=dict)
    borderline: list[Exemplar] = field(default_factory=list)
    distant: list[Exemplar] = field(default_factory=list)

    @classmethod
    def create_empty(cls, n_clusters: int, ids: Sequence[str]) -> "Exemplars":
        size = min(n_clusters + 1, _MAX_CLUSTERS) + 1
        return cls(n_clusters, ids, np.zeros(N_BINS, np.int64), np.zeros((size, size), np.int64))

    def add(self, batch: Batch, assignment: Assignment) -> None:
        """Add a batch. `assignment` needs `memberships`, and with noise `distance_matrix`."""
        labels, top_memberships = assignment.labels, assignment.top_memberships
        distances, memberships = assignment.squared_distances, assignment.memberships
        second_labels, ratios = np.full((2, len(batch)), -1.0)
        typical = np.full(min(self.n_clusters, _MAX_CLUSTERS), -1)
        n_missing = np.zeros(len(batch), np.int64)
        if isinstance(batch.values, np.ndarray) and np.isnan(batch.values.min()):
            n_missing = np.isnan(batch.values).sum(axis=1)
        counts, outputs = (self.histogram, self.borderline_counts), (second_labels, ratios, typical)
        _scan_batch((labels, top_memberships, distances), memberships, n_missing, counts, outputs)
        to_centers = assignment.distance_matrix[: self.n_clusters]
        nearest = to_centers.min(axis=0) if len(to_centers) else distances
        row_numbers = batch.row_numbers

        def build_exemplar(i: int, *sort_key: float) -> Exemplar:
            ids = [batch.passthrough[name][i] for name in self.id_columns]
            record: dict[str, Any] = {"row": int(row_numbers[i]), "cluster": int(labels[i])}
            record |= {"membership": top_memberships[i], "distance": nearest[i] ** 0.5}
            record["ids"] = [str(cell)[:_MAX_ID_LENGTH] if cell.is_valid else "" for cell in ids]
            if (second := int(second_labels[i])) >= 0:
                record |= {"second": second, "second_membership": memberships[second, i]}
            return Exemplar((*sort_key, batch.start + i), record, batch.values[np.array([i])])

        def merge(current: list[Exemplar], scores: np.ndarray) -> list[Exemplar]:
            rows = _find_candidates(current, scores)
            return _select_best(current + [build_exemplar(i, -scores[i]) for i in rows])

        for cluster in np.flatnonzero(typical >= 0).tolist():
            i = int(typical[cluster])
            key, current = (n_missing[i], distances[i]), self.typical.get(cluster)
            if current is None or key < current.sort_key[:-1]:
                self.typical[cluster] = build_exemplar(i, *key)
        self.borderline, self.distant = merge(self.borderline, ratios), merge(self.distant, nearest)

    def __add__(self, other: "Exemplars") -> "Exemplars":
        typical = _select_best([*self.typical.values(), *other.typical.values()], None)
        return replace(
            self,
            histogram=self.histogram + other.histogram,
            borderline_counts=self.borderline_counts + other.borderline_counts,
            typical={row.record["cluster"]: row for row in reversed(typical)},  # the best wins
            borderline=_select_best(self.borderline + other.borderline),
            distant=_select_best(self.distant + other.distant),
        )
