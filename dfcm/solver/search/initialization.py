"""Initial centers: greedy k-means++ (Arthur and Vassilvitskii 2007), random rows or memberships."""

import math
from collections.abc import Sequence

import numpy as np

from dfcm.execution import AdditiveTuple, Batch, Dataset
from dfcm.models.fcm import Model
from dfcm.models.statistics import SufficientStatistics
from dfcm.numerics.jit import entry_point, summing
from dfcm.numerics.random import draw_uniforms
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.sampling.sample import Sample

_KMEANS_M = 1 + 2**-14  # at this fuzzifier, FCM is numerically k-means


def run_lloyd(sample: Sample, model: Model, n_iter: int) -> Model:
    """Run k-means iterations. They also move centers off rows, where a large m would trap them."""
    kmeans = model.replace(m=_KMEANS_M)
    for _ in range(n_iter):
        kmeans = kmeans.update_centers(sample.compute_statistics(kmeans))
    return kmeans.replace(m=model.m)


def count_local_trials(c: int) -> int:
    """Return the number of candidate rows per center in greedy k-means++."""
    return 2 + int(2 * math.log(c))


@entry_point()
def _draw_rows(weights: np.ndarray, uniforms: np.ndarray, out: np.ndarray) -> None:
    """Draw row indices `out` (n_starts, n_trials) by inverse CDF. Overwrites `weights`."""
    for start in range(len(out)):
        cumulative, total = weights[start], 0.0
        for i in range(np.uintp(len(cumulative))):
            cumulative[i] = total = total + cumulative[i]
        for trial in range(out.shape[1]):
            low, high = 0, len(cumulative) - 1
            while low < high:
                middle = (low + high) // 2
                is_above = cumulative[middle] > uniforms[start, trial] * total
                low, high = (low, middle) if is_above else (middle + 1, high)
            out[start, trial] = low


@summing
def _compute_inertia(distances: np.ndarray, nearest: np.ndarray, weights: np.ndarray) -> float:
    """Return the inertia after adding a center at squared `distances` from the rows."""
    total = np.float32(0)  # Numba promotes it to the dtype of the terms
    for i in range(np.uintp(len(weights))):
        total += weights[i] * (distances[i] if distances[i] < nearest[i] else nearest[i])
    return float(total)


@entry_point()
def _select_best_trials(
    distances: np.ndarray, weights: np.ndarray, nearest: np.ndarray, n_trials: int, best: np.ndarray
) -> None:
    """For each start, write the best of the first `n_trials` to `best`, and update `nearest`."""
    for start in range(len(best)):
        min_inertia, current, best[start] = math.inf, nearest[start], 0
        for trial in range(n_trials):
            inertia = _compute_inertia(distances[start, trial], current, weights)
            if inertia < min_inertia:
                min_inertia, best[start] = inertia, trial
        new = distances[start, best[start]]
        for i in range(np.uintp(len(current))):
            current[i] = new[i] if new[i] < current[i] else current[i]


def seed_from_rows(
    sample: Sample, template: Model, c: int, rngs: Sequence[np.random.Generator], by_distance: bool
) -> list[Model]:
    """Return one start per generator, with `c` distinct rows as its centers.

    With `by_distance` this is greedy k-means++; otherwise rows are drawn by weight alone. All
    starts advance together, so that they share each call to the backend.
    """
    n_trials, starts = count_local_trials(c) if by_distance else 1, np.arange(len(rngs))
    weights = (sample.weights / sample.weights.max()).astype(sample.points.dtype)
    odds, centers = np.tile(weights.astype(np.float64), (len(rngs), 1)), list[np.ndarray]()
    nearest = np.full(odds.shape, min(template.noise_distances, default=np.inf), weights.dtype)
    drawn, best = np.empty((len(rngs), n_trials), np.intp), np.empty_like(starts)
    for uniforms in np.stack([rng.random((c, n_trials)) for rng in rngs], axis=1):
        _draw_rows(odds, uniforms, drawn)
        candidates = sample.get_imputed_points(drawn.ravel())
        assignment = sample.assign(template.with_centers(candidates), distance_matrix=True)
        distances = assignment.distance_matrix[: drawn.size].reshape(*drawn.shape, -1)
        # The first center is not selected greedily, or all starts would share it.
        n_compared = n_trials if centers or template.noise_distances else 0
        _select_best_trials(distances, weights, nearest, n_compared, best, key=weights.dtype)
        centers.append(candidates[starts * n_trials + best])
        np.multiply(weights, nearest if by_distance else nearest > 0, out=odds)
    return list(map(template.with_centers, np.stack(centers, axis=1)))


def seed_from_memberships(
    dataset: Dataset, preprocessor: Preprocessor, template: Model, n_starts: int, seed: int
) -> list[Model]:
    """Return `n_starts` copies of `template`, each with the centers of random memberships."""

    def compute_statistics(batch: Batch) -> AdditiveTuple:
        X, statistics = preprocessor.transform(batch.values), []
        row_weights = 1 if batch.weights is None else batch.weights
        for start in range(1, n_starts + 1):
            streams = [seed + ((start * 2**16 + j) << 32) for j in range(template.n_clusters)]
            u = np.array([draw_uniforms(stream, batch.start, len(batch)) for stream in streams])
            weights = (u / u.sum(axis=0)) ** template.m * row_weights
            statistics.append(SufficientStatistics.from_weights(X, weights, template))
        return AdditiveTuple(statistics)

    totals = dataset.with_result_width(template.n_clusters).reduce("start", compute_statistics)
    return list(map(template.update_centers, totals))
