"""Validity indices for a fuzzy clustering from any tool.

`X` has shape (n_samples, n_features), `centers` (n_clusters, n_features) and `memberships`
(n_samples, n_clusters): transpose scikit-fuzzy's. An undefined index is None.
Rows whose memberships are all NaN are ignored.

>>> X, centers = np.array([[0.0], [1], [8], [9]]), np.array([[0.5], [8.5]])
>>> memberships = np.array([[0.9, 0.1], [0.9, 0.1], [0.1, 0.9], [0.1, 0.9]])
>>> round(partition_coefficient(memberships), 2)
0.82
>>> round(xie_beni(X, centers, memberships), 4)
0.0132
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from dfcm.errors import InputError
from dfcm.execution import Batch, check_values, fill_masked, get_batch_size
from dfcm.metrics.indices import TotalScatter, compute_squared_distances, compute_validity_indices
from dfcm.metrics.silhouette import SILHOUETTE_ROWS, compute_fuzzy_silhouette
from dfcm.models.fcm import Model
from dfcm.models.statistics import ClusterStatistics
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.summary import Indices

Weights = ArrayLike | None

_DOC = "{}\n\nSee `all_indices` for the parameters. Returns a float, or None if undefined."


def _compute_cluster_statistics(batch: Batch, model: Model, u: np.ndarray) -> ClusterStatistics:
    """Return the totals that a backend computes, but for the given memberships `u`."""
    totals = ClusterStatistics.zeros(model)
    for rows in batch.split(get_batch_size(model.n_clusters)):
        memberships = u[rows.start : rows.start + len(rows)].T
        squares, fuzzy_weights = memberships**2, memberships**model.m
        distances = compute_squared_distances(rows.values, model.centers)
        is_nearest = np.arange(model.n_clusters)[:, None] == distances.argmin(axis=0)
        for column, terms in (
            (totals.hard_weights, is_nearest),
            (totals.hard_scatter, is_nearest * distances),
            (totals.squared_memberships, squares),
            (totals.squared_membership_scatter, squares * distances),
            (totals.entropy, -memberships * np.log(np.where(memberships > 0, memberships, 1))),
            (totals.fuzzy_weights, fuzzy_weights),
            (totals.fuzzy_scatter, fuzzy_weights * distances),
        ):
            column += terms @ rows.weights
    return totals


def _validate_inputs(
    X: ArrayLike, centers: ArrayLike, memberships: ArrayLike, weights: Weights
) -> list[np.ndarray]:
    """Return the arguments as float64 arrays, without the unassigned rows."""
    weights = np.ones(np.shape(memberships)[0]) if weights is None else weights
    arrays = X, centers, memberships, weights
    X, centers, u, w = (np.asarray(fill_masked(array), np.float64) for array in arrays)
    expected = [X.shape[1:], (len(X), len(centers)), X.shape[:1]]
    if X.ndim != 2 or [centers.shape[1:], u.shape, w.shape] != expected:
        raise InputError(
            "The shapes must be (n, d) for X, (c, d) for centers, (n, c) for memberships and "
            f"(n,) for sample_weight; got {X.shape}, {centers.shape}, {u.shape} and {w.shape}."
        )
    if not (is_assigned := ~np.isnan(u).all(axis=1)).all():
        X, u, w = X[is_assigned], u[is_assigned], w[is_assigned]
    for rows in (Batch(X, w), Batch(centers)):
        check_values(rows, allow_missing=False)
    if not ((u >= 0) & (u <= 1 + 1e-6)).all():
        raise InputError(f"Memberships must lie between 0 and 1; got {u.min():g} to {u.max():g}.")
    return [X, centers, u, w]


def _compute_indices(
    X: ArrayLike, centers: ArrayLike, memberships: ArrayLike, m: float, weights: Weights
) -> Indices:
    """Return every index except the silhouette."""
    X, centers, u, w = _validate_inputs(X, centers, memberships, weights)
    mean, model = np.average(X, axis=0, weights=w), Model(centers, m)
    total = TotalScatter(mean, float(compute_squared_distances(X, mean[None])[0] @ w))
    statistics = _compute_cluster_statistics(Batch(X, w), model, u)
    return compute_validity_indices(statistics, model, total)


def _define_partition_index(name: str, summary: str) -> Callable[..., float | None]:
    """Return the public function for an index that depends only on the memberships."""

    def compute(memberships: ArrayLike, *, sample_weight: Weights = None) -> float | None:
        shape = np.shape(memberships)
        sums = np.nan_to_num(np.sum(memberships, axis=1), nan=1) if len(shape) == 2 else 0
        if not np.allclose(sums, 1, atol=1e-3):
            raise InputError("Memberships must have a row for each sample, summing to 1.")
        X, centers = np.zeros((shape[0], 1)), np.zeros((shape[1], 1))
        return _compute_indices(X, centers, memberships, 2.0, sample_weight)[name]

    compute.__name__, compute.__qualname__, compute.__doc__ = name, name, _DOC.format(summary)
    return compute


def _define_index(name: str, summary: str) -> Callable[..., float | None]:
    """Return the public function for an index that also depends on the data and the centers."""

    def compute(
        X: ArrayLike,
        centers: ArrayLike,
        memberships: ArrayLike,
        m: float = 2.0,
        *,
        sample_weight: Weights = None,
    ) -> float | None:
        return _compute_indices(X, centers, memberships, m, sample_weight)[name]

    compute.__name__, compute.__qualname__, compute.__doc__ = name, name, _DOC.format(summary)
    return compute


partition_coefficient = _define_partition_index("partition_coefficient", "From 1/c to 1 (hard).")
modified_partition_coefficient = _define_partition_index(
    "modified_partition_coefficient", "The partition coefficient, rescaled to run from 0 to 1."
)
partition_entropy = _define_partition_index("partition_entropy", "From 0 (hard) to ln c.")
xie_beni = _define_index("xie_beni", "Scatter over minimum center separation. Lower is better.")
kwon = _define_index("kwon", "Xie-Beni with a penalty on many clusters. Lower is better.")
fukuyama_sugeno = _define_index("fukuyama_sugeno", "Within minus between scatter. Lower is better.")
calinski_harabasz = _define_index("calinski_harabasz", "Variance ratio. Higher is better.")


def fuzzy_silhouette(
    X: ArrayLike, memberships: ArrayLike, *, sample_weight: Weights = None
) -> float | None:
    """Compute the fuzzy silhouette, on a sample if there are more than 2,000 rows.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    memberships : array-like of shape (n_samples, n_clusters)
    sample_weight : array-like of shape (n_samples,), optional

    Returns
    -------
    float or None
        From -1 to 1. Higher is better.
    """
    centers = np.zeros((np.shape(memberships)[-1], np.shape(X)[-1]))
    X, _, u, w = _validate_inputs(X, centers, memberships, sample_weight)
    rows = np.flatnonzero(w)
    sample = Sample(rows[:, None], rows, w[rows], w[rows]).subsample(0, SILHOUETTE_ROWS)
    rows = sample.row_numbers
    return compute_fuzzy_silhouette(X[rows], sample.weights, sample.input_weights, u[rows].T)


def all_indices(
    X: ArrayLike,
    centers: ArrayLike,
    memberships: ArrayLike,
    m: float = 2.0,
    *,
    sample_weight: Weights = None,
) -> Indices:
    """Compute every index.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    centers : array-like of shape (n_clusters, n_features)
    memberships : array-like of shape (n_samples, n_clusters)
    m : float, default=2.0
        Fuzziness exponent.
    sample_weight : array-like of shape (n_samples,), optional

    Returns
    -------
    dict
        With the keys of the indices in a fit's summary.
    """
    silhouette = fuzzy_silhouette(X, memberships, sample_weight=sample_weight)
    indices = _compute_indices(X, centers, memberships, m, sample_weight)
    return indices | {"fuzzy_silhouette": silhouette}
