"""Kernel fuzzy c-means (Zhang and Chen 2003), with the Gaussian kernel K = exp(-d² / width²).

Memberships use 1 - K instead of d², and centers are means weighted by u^m K. Since 1 - K is at
most 1, outliers have little influence. Distances in the output remain Euclidean.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from dfcm.models.fcm import AssignedSample, Model
from dfcm.models.statistics import ClusterStatistics, SufficientStatistics
from dfcm.settings import FitConfig


@dataclass(frozen=True, eq=False)
class KernelModel(Model):
    """Kernel fuzzy c-means.

    Parameters
    ----------
    kernel_width : float
        A fit defaults to the root mean square distance of the rows from their mean.
    """

    kernel_width: float = field(kw_only=True)

    name = "kernel"
    options = ("kernel_width",)

    def compute_cost(self, statistics: SufficientStatistics) -> float:
        return super().compute_cost(statistics) / self.kernel_width**2

    def get_summary_entries(self) -> dict[str, float]:
        return {"kernel_width": self.kernel_width}

    def create_fallback_start(self, config: FitConfig) -> Self | None:
        return None if config.kernel_width else self.replace(kernel_width=2 * self.kernel_width)

    @classmethod
    def from_plain_fit(
        cls, plain: Model, totals: ClusterStatistics, sample: AssignedSample, config: FitConfig
    ) -> Model:
        width = config.kernel_width or float(np.linalg.norm(sample.std)) or 1.0
        return cls(plain.centers, plain.m, plain.spherical, kernel_width=width)
