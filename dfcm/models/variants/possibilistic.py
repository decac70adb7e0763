"""Possibilistic c-means (Krishnapuram and Keller 1993): memberships independent per cluster.

Independent centers tend to converge to the same density mode. By default, therefore, a row
contributes only to its nearest center (Yu and Fan 2018).
"""

from dataclasses import dataclass, field

import numpy as np

from dfcm.models.fcm import AssignedSample, Model
from dfcm.models.statistics import ClusterStatistics
from dfcm.settings import FitConfig


@dataclass(frozen=True, eq=False)
class PossibilisticModel(Model):
    """Possibilistic c-means.

    Parameters
    ----------
    eta : ndarray of shape (n_clusters,)
        Squared distance at which the membership is 1/2.
    nearest_only : bool
        Whether a row contributes only to its nearest center.
    """

    eta: np.ndarray = field(kw_only=True)
    nearest_only: bool = field(kw_only=True)

    name = "possibilistic"
    memberships_sum_to_one = False
    options = ("attraction",)

    @property
    def has_monotone_loss(self) -> bool:
        return not self.nearest_only

    @classmethod
    def from_plain_fit(
        cls, plain: Model, totals: ClusterStatistics, sample: AssignedSample, config: FitConfig
    ) -> Model:
        eta = totals.fuzzy_scatter / totals.fuzzy_weights
        nearest_only = config.attraction == "nearest"
        return cls(plain.centers, plain.m, plain.spherical, eta=eta, nearest_only=nearest_only)
