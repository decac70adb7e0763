"""Gustafson and Kessel (1979): ellipsoidal clusters of equal volume."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dfcm.models import covariance
from dfcm.models.fcm import AssignedSample, Model
from dfcm.models.statistics import SufficientStatistics
from dfcm.settings import FitConfig


def _normalize_volume(scatters: np.ndarray) -> np.ndarray:
    """Add the ridge to each matrix, and scale it to determinant 1."""
    variances, axes = covariance.regularize_covariances(scatters)
    variances /= np.exp(np.log(variances).mean(axis=1, keepdims=True))
    return (axes * variances[:, None]) @ axes.mT


@dataclass(frozen=True, eq=False)
class GustafsonKesselModel(covariance.CovarianceModel):
    """Gustafson-Kessel clustering. Each matrix in `shapes` has determinant 1."""

    name = "gustafson-kessel"

    @property
    def n_extra_sums(self) -> int:
        return self.centers.shape[1]

    @property
    def relative_tolerance(self) -> float:
        # If the ridge dominates a cluster's smallest variance, the fixed point does not minimize
        # J exactly. The product of the traces estimates the condition number.
        condition = np.einsum("jkk->j", self.shapes) * np.einsum("jkk->j", self.precisions)
        return float(1e-4 * covariance.RIDGE * condition.max() / self.centers.shape[1])

    @property
    def penalty(self) -> float:
        return float(np.einsum("jkk,jk", self.precisions, self.prior))

    @cached_property
    def coordinates(self) -> np.ndarray:
        return np.append(self.centers, self.shapes)

    def _compute_shrunk_scatters(self, statistics: SufficientStatistics) -> np.ndarray:
        prior = self.prior[:, None] * np.eye(self.centers.shape[1])
        return self.compute_thresholded_scatters(statistics) + prior

    def update(self, statistics: SufficientStatistics) -> Self:
        model = self.update_centers(statistics)
        return model.replace(shapes=_normalize_volume(model._compute_shrunk_scatters(statistics)))

    def compute_cost(self, statistics: SufficientStatistics) -> float:
        return float(np.vdot(self.precisions, self.compute_scatters(statistics)))

    def shift(self, step: np.ndarray) -> Self:
        center_step, shape_step = np.split(step, [self.centers.size])
        shapes, d = self.shapes + shape_step.reshape(self.shapes.shape), self.centers.shape[1]
        # Remove the ridge and add it again, so that no step takes a variance below the ridge.
        ridges = np.trace(shapes, axis1=1, axis2=2) * covariance.RIDGE / (1 + covariance.RIDGE)
        shapes = _normalize_volume(shapes - ridges[:, None, None] * np.eye(d) / d)
        return super().shift(center_step).replace(shapes=shapes)

    def multiply_hessian(self, statistics: SufficientStatistics, steps: np.ndarray) -> np.ndarray:
        (c, d), precisions = self.centers.shape, self.precisions
        centers, shapes = np.split(steps, [c * d], axis=1)
        centers = super().multiply_hessian(statistics, centers).reshape(-1, c, 1, d) @ precisions
        costs = np.einsum("jab,jab->j", precisions, self._compute_shrunk_scatters(statistics))
        scaled_precisions = precisions * (costs / (2 * d))[:, None, None]
        shapes = scaled_precisions @ shapes.reshape(-1, c, d, d) @ precisions
        return np.hstack([block.reshape(len(steps), -1) for block in (centers, shapes)])

    def calibrate(self, sample: AssignedSample, config: FitConfig) -> dict[str, object]:
        """Set `prior`, scaled as a scatter: two pseudo-observations per covariance parameter."""
        c, d = self.centers.shape
        prior = covariance.estimate_prior_variances(sample, c, 40 * d, d * (d + 1), binary_factor=4)
        return {"prior": config.shrinkage * prior * sample.weights.sum() / c}

    @classmethod
    def create_initial_models(
        cls, plain: Model, points: np.ndarray, weights: np.ndarray, config: FitConfig
    ) -> list[Model]:
        # Spherical starts split long parallel clusters crosswise; the data's covariance does not.
        centered = points - np.average(points, axis=0, weights=weights)
        overall = _normalize_volume((centered.T @ (centered * weights[:, None]))[None])
        sphere, prior = np.eye(points.shape[1])[None], np.zeros_like(plain.centers)
        return [cls(plain.centers, plain.m, shapes=s, prior=prior) for s in (sphere, overall)]
