"""Drop-in replacements for scikit-fuzzy's `cmeans` and `cmeans_predict`."""

import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from dfcm.backends import get_backend
from dfcm.errors import DfcmWarning, InputError
from dfcm.execution import AdditiveTuple, Batch, Engine, check_values, fill_masked, from_numpy
from dfcm.models.fcm import Model
from dfcm.models.statistics import SufficientStatistics
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.solver.passes import get_comparison_batch_size
from dfcm.solver.search.separation import find_merged_pair

Metric = str | Callable[[np.ndarray, np.ndarray], float]
Results = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int, float]
_EPS = np.finfo(np.float64).eps
_SUBSET_ROWS = 4096  # enough to estimate the mean and to detect merged centers


def _validate_data(data: ArrayLike, c: int, m: float, maxiter: int) -> np.ndarray:
    """Check the arguments, and return `data` transposed to (n_samples, n_features)."""
    X = np.asarray(fill_masked(data), np.float64).T
    if X.ndim != 2 or not X.size:
        raise InputError(f"data must have shape (n_features, n_samples), not {X.T.shape}.")
    if not (m > 1 and c >= 1 and maxiter >= 1):
        raise InputError(f"Expected m > 1, c >= 1 and maxiter >= 1; got {m=}, {c=}, {maxiter=}.")
    check_values(Batch(X), allow_missing=False)
    return X


def _initialize_memberships(init: ArrayLike | None, seed: int | None, c: int, n: int) -> np.ndarray:
    if init is None:
        u0 = np.random.RandomState(seed).rand(c, n)
        u0 /= u0.sum(axis=0)
        return u0
    u0 = fill_masked(init)
    if u0.shape != (c, n) or not np.isfinite(u0).all():
        raise InputError(f"init must be finite memberships of shape {(c, n)}, not {u0.shape}.")
    return u0


def _compute_fuzzy_weights(u: np.ndarray, m: float) -> np.ndarray:
    """Return u^m, with scikit-fuzzy's normalization and lower bound on u."""
    fuzzy_weights = np.maximum(u / u.sum(axis=0), _EPS)
    fuzzy_weights **= m
    return fuzzy_weights


def _take_subset(X: np.ndarray) -> np.ndarray:
    return X[:: -(-len(X) // _SUBSET_ROWS)]


class _EuclideanSolver:
    """Updates the memberships `u` in place, in parallel batches that fit in the cache."""

    def __init__(self, engine: Engine, X: np.ndarray, u0: np.ndarray, m: float) -> None:
        self.u, self.m = np.maximum(u0, _EPS, dtype=np.float64), m
        self.mean = _take_subset(X).mean(axis=0)  # centering avoids cancellation in J
        self.preprocessor = Preprocessor(self.mean, np.ones(X.shape[1]))
        self.origin = self.model = Model(np.zeros((len(u0), X.shape[1])), m)
        self.statistics: SufficientStatistics | None = None
        batch_size = get_comparison_batch_size(self.model)
        self.dataset = from_numpy(engine, len(u0), X).with_batch_size(batch_size)

    def _sum_stored_memberships(self, batch: Batch) -> SufficientStatistics:
        """Return the statistics of `u`, with the objective measured at `origin`."""
        points = batch.values - self.mean
        weights = _compute_fuzzy_weights(self.u[:, batch.start : batch.start + len(batch)], self.m)
        statistics = SufficientStatistics.from_weights(points, weights, self.origin)
        statistics.objective = np.einsum("ij,ij->i", points, points) @ weights.sum(axis=0)
        return statistics

    def _update_memberships(self, batch: Batch) -> AdditiveTuple:
        rows, total = self.preprocessor.prepare_batch(batch), SufficientStatistics.zeros(self.model)
        result = get_backend().predict_batch(rows, self.model, memberships=True, statistics=total)
        stored = self.u[:, batch.start : batch.start + len(batch)]
        difference = (result.memberships - stored).ravel()
        stored[:] = result.memberships
        return AdditiveTuple((total, np.einsum("i,i", difference, difference)))

    def update(self, fixed_centers: np.ndarray | None) -> tuple[float, float]:
        """Run one iteration. Return J and the norm of the change in `u`."""
        totals, previous = self.statistics, self.model
        # scikit-fuzzy's lower bound on u affects only a cluster with less weight than this.
        min_weight = 1e10 * self.u.shape[1] * _EPS**self.m
        if totals is None or totals.get_cluster_weights().min() < min_weight:
            previous = self.origin
            totals = self.dataset.reduce("cmeans", self._sum_stored_memberships)
        if fixed_centers is None:
            self.model = previous.update_centers(totals)
        else:
            self.model = previous.with_centers(fixed_centers - self.mean)
        jm = totals.objective + self.model.compute_cost(totals) - previous.compute_cost(totals)
        self.statistics, squared_change = self.dataset.reduce("cmeans", self._update_memberships)
        return jm, squared_change**0.5

    def finalize(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the centers and the distances."""
        distances = np.empty(self.u.shape)

        def fill_distances(batch: Batch) -> None:
            rows = self.preprocessor.prepare_batch(batch)
            result = get_backend().predict_batch(rows, self.model, distance_matrix=True)
            out = distances[:, batch.start : batch.start + len(batch)]
            np.maximum(np.sqrt(result.distance_matrix), _EPS, out=out)

        self.dataset.reduce("cmeans", fill_distances)
        return self.model.centers + self.mean, distances


class _CdistSolver:
    """The same for SciPy's other metrics. It does not batch, as some depend on all rows."""

    def __init__(self, X: np.ndarray, u0: np.ndarray, m: float, metric: Metric) -> None:
        self.X, self.u, self.m, self.metric = X, np.maximum(u0, _EPS), m, metric

    def update(self, fixed_centers: np.ndarray | None) -> tuple[float, float]:
        from scipy.spatial.distance import cdist  # slow to import

        previous, weights = self.u, _compute_fuzzy_weights(self.u, self.m)
        means = weights @ self.X / weights.sum(axis=1)[:, None]
        self.centers = means if fixed_centers is None else fixed_centers
        self.distances = np.fmax(cdist(self.X, self.centers, self.metric).T, _EPS)
        ratios = np.maximum(self.distances / self.distances.max(axis=0), _EPS)
        powers = (ratios.min(axis=0) / ratios) ** (2 / (self.m - 1))
        self.u = powers / powers.sum(axis=0)
        return float((weights * self.distances**2).sum()), float(np.linalg.norm(self.u - previous))

    def finalize(self) -> tuple[np.ndarray, np.ndarray]:
        return self.centers, self.distances


def _iterate(
    X: np.ndarray,
    u0: np.ndarray,
    m: float,
    error: float,
    maxiter: int,
    metric: Metric,
    fixed_centers: np.ndarray | None = None,
) -> Results:
    with Engine() as engine:
        is_fast = metric == "euclidean"
        solver = _EuclideanSolver(engine, X, u0, m) if is_fast else _CdistSolver(X, u0, m, metric)
        history: list[float] = []
        while len(history) < maxiter:
            jm, change = solver.update(fixed_centers)
            history.append(jm)
            if change < error:
                break
        centers, distances = solver.finalize()
    partition_coefficient = float(np.einsum("ij,ij", solver.u, solver.u) / len(X))
    return centers, solver.u, u0, distances, np.array(history), len(history), partition_coefficient


def _warn_if_merged(X: np.ndarray, centers: np.ndarray, m: float) -> None:
    ones = np.ones(len(subset := _take_subset(X)))
    if pair := find_merged_pair(Sample(subset, ones, ones, ones), Model(centers, m)):
        message = (
            f"Clusters {pair[0]} and {pair[1]} have merged at m = {m:g}: their centers nearly "
            'coincide. Lower m or error, or use FuzzyCMeans(m="auto").'
        )
        warnings.warn(message, DfcmWarning, stacklevel=3)


def cmeans(
    data: ArrayLike,
    c: int,
    m: float,
    error: float,
    maxiter: int,
    metric: Metric = "euclidean",
    init: ArrayLike | None = None,
    seed: int | None = None,
) -> Results:
    """Run fuzzy c-means with the arguments and results of ``skfuzzy.cmeans``.

    Parameters
    ----------
    data : array-like of shape (n_features, n_samples)
    c : int
        Number of clusters.
    m : float
        Fuzziness exponent, greater than 1.
    error : float
        Stop when the Frobenius norm of the change in memberships is below this.
    maxiter : int
        Maximum number of iterations.
    metric : str or callable, default="euclidean"
        Any metric of ``scipy.spatial.distance.cdist``.
    init : array-like of shape (c, n_samples), optional
        Initial memberships. Default random.
    seed : int, optional
        Seed for the random initial memberships.

    Returns
    -------
    cntr : ndarray of shape (c, n_features)
        Centers.
    u, u0 : ndarray of shape (c, n_samples)
        Final and initial memberships.
    d : ndarray of shape (c, n_samples)
        Distances to the centers.
    jm : ndarray of shape (p,)
        Objective at each iteration.
    p : int
        Number of iterations.
    fpc : float
        Fuzzy partition coefficient.

    Examples
    --------
    >>> data = np.array([[0.0, 1, 8, 9]])
    >>> centers, u, u0, d, jm, p, fpc = cmeans(data, 2, 2, error=1e-6, maxiter=100, seed=0)
    >>> np.sort(centers.ravel()).round(1)
    array([0.5, 8.5])
    """
    X = _validate_data(data, c, m, maxiter)
    if len(X) < c:
        raise InputError(f"{c} clusters need at least {c} rows (data.shape[1]); got {len(X)}.")
    results = _iterate(X, _initialize_memberships(init, seed, c, len(X)), m, error, maxiter, metric)
    _warn_if_merged(X, results[0], m)
    return results


def cmeans_predict(
    test_data: ArrayLike,
    cntr_trained: ArrayLike,
    m: float,
    error: float,
    maxiter: int,
    metric: Metric = "euclidean",
    init: ArrayLike | None = None,
    seed: int | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int, float]:
    """Compute memberships for fixed centers, like ``skfuzzy.cmeans_predict``.

    Parameters
    ----------
    test_data : array-like of shape (n_features, n_samples)
    cntr_trained : array-like of shape (c, n_features)
        Centers.
    m, error, maxiter, metric, init, seed
        As in `cmeans`.

    Returns
    -------
    u, u0, d, jm, p, fpc
        As in `cmeans`.

    Examples
    --------
    >>> u, *_ = cmeans_predict(np.array([[3.0]]), np.array([[0.0], [9.0]]), 2, 1e-6, 10)
    >>> u.ravel().round(2)
    array([0.8, 0.2])
    """
    centers = np.asarray(fill_masked(cntr_trained), np.float64)
    X = _validate_data(test_data, len(centers), m, maxiter)
    if centers.shape[1:] != X.shape[1:] or not np.isfinite(centers).all():
        expected = f"finite and of shape (c, {X.shape[1]})"
        raise InputError(f"cntr_trained must be {expected}; got shape {centers.shape}.")
    u0 = _initialize_memberships(init, seed, len(centers), len(X))
    return _iterate(X, u0, m, error, maxiter, metric, centers)[1:]
