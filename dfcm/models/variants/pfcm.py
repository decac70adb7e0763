"""Possibilistic fuzzy c-means (Pal, Pal, Keller and Bezdek 2005), with a = b = 1 and η = 2.

Besides its memberships u, a row has a typicality t = 1 / (1 + d² / gamma) in each cluster, which
depends on that center only. Centers are means weighted by u^m + t², which down-weights outliers.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from dfcm.models.fcm import AssignedSample, Model
from dfcm.models.statistics import ClusterStatistics
from dfcm.settings import FitConfig


@dataclass(frozen=True, eq=False)
class PossibilisticFuzzyModel(Model):
    """Possibilistic fuzzy c-means.

    Parameters
    ----------
    gamma : ndarray of shape (n_clusters,)
        Squared distance at which the typicality is 1/2.
    """

    gamma: np.ndarray = field(kw_only=True)

    name = "pfcm"
    extra_outputs = ("typicality",)

    def compute_extra_outputs(self, labels: np.ndarray, distances: np.ndarray) -> list[np.ndarray]:
        gamma = np.maximum(self.gamma, np.finfo(float).tiny)[labels]
        return [gamma / (distances + gamma)]

    def create_fallback_start(self, config: FitConfig) -> Self:
        return self.replace(gamma=self.gamma / 4)  # lowers the paper's factor K

    @classmethod
    def from_plain_fit(
        cls, plain: Model, totals: ClusterStatistics, sample: AssignedSample, config: FitConfig
    ) -> Model:
        gamma = totals.fuzzy_scatter / totals.fuzzy_weights
        return cls(plain.centers, plain.m, plain.spherical, gamma=gamma)
