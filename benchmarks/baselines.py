"""Other libraries to compare with: iterations at m = 2, and complete fits with labels."""

import dask
import dask.array as da
import fcmeans
import numpy as np
import skfuzzy
import tribbleclustering
from sklearn.cluster import KMeans
from tribbleclustering.cfcm import fuzzy_c_means as tribble

from benchmarks.harness import Runner


def build_fcm_runners(X: np.ndarray, init: np.ndarray) -> dict[str, Runner]:
    c = len(init)
    return {
        "scikit-fuzzy": lambda count: skfuzzy.cmeans(X.T, c, 2, 0, count, seed=0),
        "fuzzy-c-means": lambda count: fcmeans.FCM(n_clusters=c, max_iter=count, error=1e-9).fit(X),
        "tribble-clustering": lambda count: tribble(X, c, 2.0, max_iter=count, initial_guess=init),
    }


def build_kmeans_runner(X: np.ndarray, init: np.ndarray) -> Runner:
    def run(n_iter: int) -> None:
        # Nearly coincident initial centers prevent early convergence.
        centers = init[:1] + 0.01 * init
        model = KMeans(len(init), init=centers, max_iter=n_iter, tol=0).fit(X)
        assert model.n_iter_ == n_iter

    return run


def _fit_scikit_fuzzy(X: np.ndarray, c: int):
    centers, memberships, *_ = skfuzzy.cmeans(X.T, c, 2, 1e-5 * len(X) ** 0.5, 1000, seed=0)
    return centers, memberships.argmax(axis=0)


def _fit_fuzzy_c_means(X: np.ndarray, c: int):
    model = fcmeans.FCM(n_clusters=c, error=1e-5 * len(X) ** 0.5, random_state=0)
    model.fit(X)
    return model.centers, model.u.argmax(axis=1)


def _fit_tribble(X: np.ndarray, c: int):
    model = tribbleclustering.FuzzyCMeans(c, random_state=0)
    model.fit(X)
    return model.cluster_centers_, model.labels_


# Each returns centers and labels. The first two test a norm over all rows, so their tolerance is
# scaled to 1e-5 per row.
FIT_FUNCTIONS = {
    "scikit-fuzzy": _fit_scikit_fuzzy,
    "fuzzy-c-means": _fit_fuzzy_c_means,
    "tribble-clustering": _fit_tribble,
}


def fit_dask_array(X: da.Array, c: int, tol: float = 1e-5) -> tuple[np.ndarray, int]:
    """Run a straightforward dask.array FCM at m = 2, on standardized data persisted in memory."""
    X = ((X - X.mean(axis=0)) / X.std(axis=0)).persist()
    centers = X[:c].compute() + 0.01
    for n_iter in range(1, 1001):
        distances = (X**2).sum(axis=1)[:, None] - 2 * X @ centers.T + (centers**2).sum(axis=1)
        inverse = 1 / da.maximum(distances, 1e-300)
        weights = (inverse / inverse.sum(axis=1, keepdims=True)) ** 2
        weighted_sums, weight_sums = dask.compute(weights.T @ X, weights.sum(axis=0))
        centers, previous = weighted_sums / weight_sums[:, None], centers
        if np.abs(centers - previous).max() <= tol:
            return centers, n_iter
    return centers, 1000
