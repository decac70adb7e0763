"""Distances between centers, internal validity indices, and agreement with true labels.

References: partition coefficient and entropy, Bezdek (1981); modified partition coefficient,
Davé (1996); Xie and Beni (1991); Fukuyama and Sugeno (1989); Kwon (1998); Caliński and
Harabasz (1974).
"""

import math
from typing import NamedTuple

import numpy as np

from dfcm.backends import get_backend
from dfcm.models.fcm import Model
from dfcm.models.statistics import ClusterStatistics, SufficientStatistics
from dfcm.numerics.sparse import Matrix
from dfcm.summary import Indices


def compute_squared_distances(points: Matrix, centers: Matrix) -> np.ndarray:
    """Return squared Euclidean distances of shape (n_centers, n_points)."""
    return get_backend().compute_squared_distances(points, centers)


def compute_pairwise_distances(centers: np.ndarray) -> np.ndarray:
    """Return the squared distances between `centers`, with infinity on the diagonal."""
    distances = compute_squared_distances(centers, centers)
    np.fill_diagonal(distances, np.inf)
    return distances


def compute_min_center_distance(centers: np.ndarray) -> float:
    """Return the distance between the two closest centers (Dmin in Mfuzz)."""
    return float(compute_pairwise_distances(centers).min() ** 0.5)


def divide_or_none(numerator: float, denominator: float) -> float | None:
    """Return the quotient if it is finite and `denominator` is positive and finite, else None."""
    quotient = float(numerator) / float(denominator) if 0 < denominator < math.inf else math.nan
    return quotient if math.isfinite(quotient) else None


class TotalScatter(NamedTuple):
    """The weighted mean of all points, and their scatter Σ w |x - mean|²."""

    mean: np.ndarray
    scatter: float

    @classmethod
    def from_statistics(cls, model: Model, statistics: SufficientStatistics) -> "TotalScatter":
        """Compute both from the statistics of a model with one cluster."""
        mean, objective = model.update(statistics), statistics.objective
        scatter = objective - model.compute_cost(statistics) + mean.compute_cost(statistics)
        return cls(mean.centers[0], scatter)


def compute_validity_indices(
    statistics: ClusterStatistics, model: Model, total: TotalScatter
) -> Indices:
    """Return every validity index except the silhouette. An undefined index is None."""
    c, k, sums = model.n_clusters, model.n_memberships, ClusterStatistics(statistics.table.sum(0))
    n, squares, within = sums.hard_weights, sums.squared_memberships, sums.hard_scatter
    separation = compute_pairwise_distances(model.centers).min()
    offsets = ((model.centers - total.mean) ** 2).sum(axis=1)
    between = statistics.fuzzy_weights[:c] @ offsets
    scaled_within = within * ((c - 1) / (n - c)) if n > c else 0.0
    partition: Indices = {
        "partition_coefficient": divide_or_none(squares, n),
        "modified_partition_coefficient": divide_or_none(k * squares - n, (k - 1) * n),
        "partition_entropy": divide_or_none(sums.entropy, n),
    }
    return {
        **(partition if model.memberships_sum_to_one else dict.fromkeys(partition)),
        "xie_beni": divide_or_none(sums.fuzzy_scatter, n * separation),
        "fukuyama_sugeno": float(statistics.fuzzy_scatter[:c].sum() - between),
        "kwon": divide_or_none(sums.squared_membership_scatter + offsets.mean(), separation),
        "calinski_harabasz": divide_or_none(total.scatter - within, scaled_within),
    }


def _count_pairs(counts: np.ndarray) -> float:
    return float((counts * (counts - 1.0)).sum() / 2)


def compute_adjusted_rand(confusion: np.ndarray) -> float:
    """Return the adjusted Rand index (Hubert and Arabie 1985) of a contingency table."""
    by_class, by_cluster = _count_pairs(confusion.sum(axis=1)), _count_pairs(confusion.sum(axis=0))
    expected = by_class * by_cluster / max(_count_pairs(confusion.sum()), 1)
    maximum = (by_class + by_cluster) / 2
    index = divide_or_none(_count_pairs(confusion) - expected, maximum - expected)
    return 1.0 if index is None else index


def compute_accuracy(confusion: np.ndarray, n_clusters: int) -> float:
    """Return the accuracy under the best matching of classes to clusters, excluding noise."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    matched = confusion[linear_sum_assignment(confusion[:, :n_clusters], maximize=True)]
    return float(matched.sum() / confusion.sum())
