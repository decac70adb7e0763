"""Density modes: groups of rows that are separated by density minima.

The sample is overclustered with k-means. The resulting groups are merged by Ward's (1963)
criterion, but never across a density minimum, so a mode can have any size and shape.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from dfcm.metrics.indices import compute_adjusted_rand, compute_pairwise_distances
from dfcm.models.fcm import Model
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.solver.search.density_test import score_density_minimum

SIGNIFICANT_Z = 3.3  # unimodal data rarely reaches this z-score
_N_NEIGHBORS = 6  # only this many nearest groups can be adjacent to a group
_MAX_MERGES = 300  # each merge recomputes all distances between groups


def _dither(X: np.ndarray) -> np.ndarray:
    """Add noise as wide as each feature's smallest step, so that integers do not form modes."""
    steps = np.diff(np.sort(X, axis=0), axis=0)
    min_steps = np.where(steps > 0, steps, np.inf).min(axis=0, initial=np.inf)
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, X.shape)
    return np.ascontiguousarray(X + np.nan_to_num(min_steps, posinf=0) * noise)


class Partition:
    """A partition of the sample into groups that can be merged. It starts as a model's clusters."""

    def __init__(self, sample: Sample, model: Model) -> None:
        self.sample, self._points = sample, _dither(sample.points)
        _, members = sample.group_by_cluster(model)
        # Group IDs are never reused, so the score of a pair can be cached.
        self._rows = {k: rows for k, rows in enumerate(members) if len(rows)}
        self._means = {k: model.centers[k] for k in self._rows}
        self._weights = {k: sample.weights[rows].sum() for k, rows in self._rows.items()}
        self._get_score = functools.cache(self._compute_score)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def centers(self) -> np.ndarray:
        return np.array(list(self._means.values()))

    def compute_ari(self, model: Model) -> float:
        """Return the adjusted Rand index between the groups and the clusters of `model`."""
        labels = np.zeros(len(self.sample), np.intp)
        for label, rows in enumerate(self._rows.values()):
            labels[rows] = label
        contingency = self.sample.compute_contingency(labels, self.sample.compute_labels(model))
        return compute_adjusted_rand(contingency)

    def _compute_score(self, *pair: int) -> float:
        weights = [self.sample.weights[self._rows[k]] for k in pair]
        return score_density_minimum([self._points[self._rows[k]] for k in pair], weights)

    def _iter_neighbors(self) -> Iterator[tuple[int, int]]:
        """Iterate over the pairs of neighboring groups, in ascending order of Ward's cost."""
        ids, weights = list(self._rows), np.array(list(self._weights.values()))
        distances, n = compute_pairwise_distances(self.centers), min(_N_NEIGHBORS, len(self) - 1)
        is_near = np.zeros(distances.shape, bool)
        np.put_along_axis(is_near, np.argpartition(distances, n - 1)[:, :n], True, axis=1)
        first, second = np.nonzero(np.triu(is_near | is_near.T, 1))
        costs = distances[first, second] / (1 / weights[first] + 1 / weights[second])
        return ((ids[first[k]], ids[second[k]]) for k in np.argsort(costs, kind="stable"))

    def _merge(self, *pair: int) -> None:
        new, weights = max(self._rows) + 1, [self._weights.pop(k) for k in pair]
        self._rows[new] = np.concatenate([self._rows.pop(k) for k in pair])
        self._means[new] = np.average([self._means.pop(k) for k in pair], axis=0, weights=weights)
        self._weights[new] = sum(weights)

    def is_separated(self, min_z: float) -> bool:
        """Whether every two neighbors have a density minimum with a z-score above `min_z`."""
        return all(self._get_score(*pair) > min_z for pair in self._iter_neighbors())

    def merge_into_modes(self) -> None:
        """Merge neighbors until every pair has a significant density minimum."""
        for _ in range(min(len(self) - 1, _MAX_MERGES)):
            min_z = math.sqrt(SIGNIFICANT_Z**2 + math.log(len(self) - 1))  # for multiple testing
            pairs = (pair for pair in self._iter_neighbors() if self._get_score(*pair) < min_z)
            if not (pair := next(pairs, None)):
                break
            self._merge(*pair)

    def merge_down_to(self, min_count: int) -> dict[int, np.ndarray]:
        """Merge regardless of density, and return the centers for each number of groups."""
        centers = {len(self): self.centers}
        while len(self) > min_count and len(centers) < _MAX_MERGES:
            self._merge(*next(self._iter_neighbors()))
            centers[len(self)] = self.centers
        return centers
