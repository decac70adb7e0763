"""The base class and estimators shared by variants with a covariance per cluster."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dfcm.models.fcm import AssignedSample, Model
from dfcm.models.statistics import SufficientStatistics

# Added to the diagonal of a covariance, as a fraction of its mean variance, to keep it invertible.
RIDGE = 1e-6
# Two shapes are distinct if the ratio of their stds exceeds this in some direction.
_DISTINCT_STD_RATIO = 1.5


def regularize_covariances(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues, with the ridge added, and the eigenvectors of each covariance."""
    variances, axes = np.linalg.eigh(covariances)
    variances = np.maximum(variances, 0)
    mean = variances.mean(axis=1, keepdims=True)
    return variances + np.where(mean > 1e-300, RIDGE * mean, 1), axes


def estimate_prior_variances(
    sample: AssignedSample, n_clusters: int, min_rows: int, pseudo_rows: float, binary_factor: float
) -> np.ndarray:
    """Return variances to add to the diagonal of each covariance (Friedman 1989).

    Parameters
    ----------
    sample : AssignedSample
    n_clusters : int
    min_rows, pseudo_rows : int, float
        If a cluster has fewer than `min_rows` rows, every cluster gets up to `pseudo_rows`
        pseudo-observations with independent features.
    binary_factor : float
        A binary feature gets this multiple of its variance. Otherwise a cluster with only one of
        its values would have zero variance there, and fit better than any other.

    Returns
    -------
    ndarray of shape (n_clusters, n_features)
    """
    points, weights = sample.points, sample.weights / sample.weights.sum()
    sizes = np.bincount(sample.labels, sample.row_counts, n_clusters)
    shortfall = max(0.0, 1 - sizes.min() / min_rows)
    members = (sample.labels == np.arange(n_clusters)[:, None]) * weights
    means = members @ points / np.maximum(members.sum(axis=1, keepdims=True), 1e-300)
    pooled = weights @ (points - means[sample.labels]) ** 2
    is_binary = ((points == points.min(axis=0)) | (points == points.max(axis=0))).all(axis=0)
    binary = is_binary * binary_factor * (weights @ (points - weights @ points) ** 2)
    return np.tile(shortfall * pseudo_rows / sizes.mean() * pooled + binary, (n_clusters, 1))


@dataclass(frozen=True, eq=False)
class CovarianceModel(Model):
    """A model that uses Mahalanobis distances.

    The first ``n_clusters * n_features`` rows of `SufficientStatistics.extra` hold the lower
    triangles of Σ w u^m x xᵀ.

    Parameters
    ----------
    shapes : ndarray of shape (n_clusters, n_features, n_features)
        Covariances.
    prior : ndarray of shape (n_clusters, n_features)
        See `estimate_prior_variances`.
    """

    shapes: np.ndarray = field(kw_only=True)
    prior: np.ndarray = field(kw_only=True)

    has_covariances = True
    options = ("shrinkage",)

    @cached_property
    def precisions(self) -> np.ndarray:
        """The inverses of the covariances."""
        return np.linalg.inv(self.shapes)

    @cached_property
    def whitening_matrices(self) -> np.ndarray:
        """Upper triangular R such that the squared distance is |R (x - center)|²."""
        return np.linalg.cholesky(self.precisions).mT

    def compute_scatters(self, statistics: SufficientStatistics) -> np.ndarray:
        """Return Σ w u^m (x - v)(x - v)ᵀ for each center v of this model."""
        c, d = self.centers.shape
        lower = np.tril(statistics.extra[: c * d].reshape(c, d, d))
        offsets = statistics.weighted_sums - statistics.weight_sums * self.centers / 2
        cross = self.centers[:, :, None] * offsets[:, None]
        return lower + np.tril(lower, -1).mT - cross - cross.mT

    def compute_thresholded_scatters(self, statistics: SufficientStatistics) -> np.ndarray:
        """Like `compute_scatters`, but 0 where only rounding error is left (a one-row cluster)."""
        scatters = self.compute_scatters(statistics)
        rounding_error = 1e-14 * (statistics.weight_sums * self.centers**2).sum(axis=1)
        scatters[np.trace(scatters, axis1=1, axis2=2) <= rounding_error] = 0
        return scatters

    def has_distinct_shapes(self, first: int, second: int) -> bool:
        whitening = self.whitening_matrices[first]
        ratios = np.linalg.eigvalsh(whitening @ self.shapes[second] @ whitening.T)
        return not _DISTINCT_STD_RATIO**-2 <= ratios[0] <= ratios[-1] <= _DISTINCT_STD_RATIO**2
