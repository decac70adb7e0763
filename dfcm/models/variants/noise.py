"""Noise clustering (Davé 1991): an additional cluster at a constant distance from every row."""

from dataclasses import dataclass

import numpy as np

from dfcm.models.fcm import AssignedSample, Model
from dfcm.numerics.moments import compute_quantiles
from dfcm.numerics.sparse import Matrix, SparseRows
from dfcm.settings import FitConfig

# The noise distance before there are centers, in median distances from the per-feature median.
_INITIAL_DISTANCE_FACTOR = 2.5
# The outer fence of Tukey (1977), in interquartile ranges above the upper quartile.
_FENCE_FACTOR = 3


def _compute_median_radius(points: Matrix, weights: np.ndarray) -> float:
    """Return the median nonzero distance from the per-feature median, taken as 0 if sparse."""
    if isinstance(points, SparseRows):
        radii = np.sqrt(points.compute_squared_norms())
    else:
        offsets = points - compute_quantiles(points, weights, [0.5])
        radii = np.sqrt(np.nanmean(offsets**2, axis=1) * points.shape[1])
    if not (is_nonzero := radii > 0).any():
        return 1.0
    return compute_quantiles(radii[is_nonzero, None], weights[is_nonzero], [0.5]).item()


@dataclass(frozen=True, eq=False)
class NoiseModel(Model):
    """Fuzzy c-means with a noise cluster.

    Parameters
    ----------
    noise_distance : float
        Distance from every row to the noise cluster.
    """

    noise_distance: float = 1.0

    name = "noise"
    default_scale = "robust"  # outliers would inflate the std
    options = ("noise_distance",)

    def get_summary_entries(self) -> dict[str, float]:
        return {"noise_distance": self.noise_distance}

    @property
    def noise_distances(self) -> tuple[float, ...]:
        return (self.noise_distance**2,)

    def calibrate(self, sample: AssignedSample, config: FitConfig) -> dict[str, object]:
        """Set the noise distance to the largest outer fence of the within-cluster distances."""
        if config.noise_distance:
            return {}
        sizes, fences = np.bincount(sample.labels, sample.weights)[: self.n_clusters], []
        # Skip small clusters, which may consist of outliers.
        for cluster in np.flatnonzero(sizes >= sizes.sum() / self.n_clusters / 4):
            members = sample.labels == cluster
            distances = np.sqrt(sample.squared_distances[members, None])
            low, high = compute_quantiles(distances, sample.weights[members], [0.25, 0.75]).ravel()
            # In high dimensions the quartiles nearly coincide, so the margin has a minimum.
            fences.append(high + max(_FENCE_FACTOR * (high - low), high / 4))
        return {"noise_distance": float(max(fences, default=0)) or self.noise_distance}

    @classmethod
    def create_initial_models(
        cls, plain: Model, points: np.ndarray, weights: np.ndarray, config: FitConfig
    ) -> list[Model]:
        if (distance := config.noise_distance) is None:
            distance = _INITIAL_DISTANCE_FACTOR * _compute_median_radius(points, weights)
        return [cls(plain.centers, plain.m, plain.spherical, distance)]
