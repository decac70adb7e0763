"""Gath and Geva (1989): each cluster is a Gaussian with its own covariance and prior probability.

The paper's distance is √det F / P · exp(q / 2), where q is the squared Mahalanobis distance. It
overflows, so memberships are computed from its logarithm, and J and the output use q instead.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from dfcm.models import covariance
from dfcm.models.fcm import AssignedSample, Model
from dfcm.models.statistics import ClusterStatistics, SufficientStatistics
from dfcm.settings import FitConfig

# Minimum variance, relative to the pooled total variance. Without it, a cluster of identical rows
# would have zero volume and infinite density.
_VARIANCE_FLOOR = 1e-9


def _estimate_shapes(scatters: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> np.ndarray:
    identity = np.eye(scatters.shape[1])
    empirical = scatters / np.maximum(weights, np.finfo(float).tiny)[:, None, None]
    floor = _VARIANCE_FLOOR * np.einsum("jkk->", scatters) / weights.sum()
    shrunk = empirical + floor * identity + prior[:, None] * identity
    variances, axes = covariance.regularize_covariances(shrunk)
    return (axes * variances[:, None]) @ axes.mT


@dataclass(frozen=True, eq=False)
class GathGevaModel(covariance.CovarianceModel):
    """Gath-Geva clustering.

    Column 0 of the last `n_clusters` rows of `SufficientStatistics.extra` holds Σ w u.

    Parameters
    ----------
    shares : ndarray of shape (n_clusters,)
        The prior probabilities P, which are the mean memberships.
    """

    shares: np.ndarray = field(kw_only=True)

    name = "gath-geva"
    has_monotone_loss = False

    @property
    def n_extra_sums(self) -> int:
        return self.centers.shape[1] + 1

    def update(self, statistics: SufficientStatistics) -> Self:
        model = self.update_centers(statistics)
        scatters = model.compute_thresholded_scatters(statistics)
        shapes = _estimate_shapes(scatters, statistics.get_cluster_weights(), self.prior)
        membership_sums = statistics.extra[-self.n_clusters :, 0].clip(0)
        return model.replace(shapes=shapes, shares=membership_sums / membership_sums.sum())

    @classmethod
    def from_plain_fit(
        cls, plain: Model, totals: ClusterStatistics, sample: AssignedSample, config: FitConfig
    ) -> Model:
        # Shrinkage biases the volumes, so it applies only where a covariance could be singular.
        c, d = plain.centers.shape
        variances = covariance.estimate_prior_variances(sample, c, 3 * d, 2 * d, binary_factor=1)
        prior, weights = config.shrinkage * variances, sample.memberships**plain.m * sample.weights
        offsets = (sample.points - center for center in plain.centers)
        scatters = np.array([x.T * w @ x for x, w in zip(offsets, weights, strict=True)])
        shapes = _estimate_shapes(scatters, weights.sum(axis=1), prior)
        shares = sample.memberships @ sample.weights / sample.weights.sum()
        return cls(plain.centers, plain.m, shapes=shapes, prior=prior, shares=shares)
