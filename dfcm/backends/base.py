"""The interface between dfcm and the code that computes on batches of rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from dfcm.models.fcm import Model
from dfcm.models.statistics import ClusterStatistics, SufficientStatistics
from dfcm.numerics.moments import Moments
from dfcm.numerics.sparse import Matrix

if TYPE_CHECKING:
    from dfcm.preprocessing.sampling.sample import Sample

PreparedBatch = Any
"""The result of `Backend.prepare_batch`. Only the backend that created it can read it."""


@dataclass(frozen=True, eq=False)
class AffineTransform:
    """The scaling ``(row - shift) * factor``, which a backend applies as it reads each row.

    Attributes
    ----------
    shift, factor : ndarray of shape (n_features,)
        Their dtype sets the precision of the per-row arithmetic.
    length : float
        If nonzero, each scaled row is normalized to this length (cosine metric).
    min_observed : int
        A row with fewer non-missing features is left unassigned.
    """

    shift: np.ndarray
    factor: np.ndarray
    length: float = 0.0
    min_observed: int = 1


class Neighborhood(NamedTuple):
    """The spatial term of a batch of pixels.

    Attributes
    ----------
    means : ndarray of shape (n_rows, n_features)
        Mean of the neighbors of each pixel.
    weight : float
        Weight of the distance to that mean, relative to the pixel's own distance.
    is_blended : bool
        Whether the rows already equal ``(pixel + weight * mean) / (1 + weight)``.
    """

    means: np.ndarray
    weight: float
    is_blended: bool = False


@dataclass(frozen=True, slots=True)
class Assignment:
    """Per-row results. All are NaN for an unassigned row, and empty if not requested.

    Attributes
    ----------
    labels : ndarray of shape (n_rows,)
        Index of the largest membership, as a float. Noise is ``n_clusters``.
    top_memberships : ndarray of shape (n_rows,)
        Membership in that cluster.
    squared_distances : ndarray of shape (n_rows,)
        Squared distance to that cluster.
    memberships : ndarray of shape (n_memberships, n_rows)
        Membership in every cluster.
    distance_matrix : ndarray of shape (n_memberships, n_rows)
        Squared distance to every cluster.
    """

    labels: np.ndarray
    top_memberships: np.ndarray
    squared_distances: np.ndarray
    memberships: np.ndarray
    distance_matrix: np.ndarray


class Evaluator(Protocol):
    """Evaluates models on a fixed set of rows. `Sample` is the exact implementation."""

    def compute_statistics(self, model: Model) -> SufficientStatistics:
        """Return the sufficient statistics of `model` over the rows."""

    def estimate_cost(self, model: Model) -> int:
        """Return the cost of one evaluation, in the unit of `Model.work_per_row`."""


class Backend(Protocol):
    """Computes on batches of rows on one type of device.

    Arguments and results are host arrays. Methods are called from several threads at once.
    Totals are float64 whatever the precision of the per-row arithmetic.
    """

    def prepare_batch(
        self,
        values: Matrix,
        weights: np.ndarray | None = None,
        transform: AffineTransform | None = None,
        neighborhood: Neighborhood | None = None,
    ) -> PreparedBatch:
        """Convert rows to the backend's representation, once for any number of models.

        Parameters
        ----------
        values : ndarray or SparseRows of shape (n_rows, n_features)
            NaN marks a missing value.
        weights : ndarray of shape (n_rows,), optional
            Default 1.
        transform : AffineTransform, optional
            Default identity, in float32 for dense float32 `values` and otherwise in float64.
        neighborhood : Neighborhood, optional
            For spatial FCM.
        """

    def create_statistics(self, batch: PreparedBatch, model: Model) -> SufficientStatistics:
        """Return zero statistics to which batches of the same type as `batch` can be added."""

    def compute_statistics(
        self, batch: PreparedBatch, model: Model, total: SufficientStatistics | None = None
    ) -> SufficientStatistics:
        """Return the sufficient statistics of `batch`, added in place to `total` if it is given."""

    def predict_batch(
        self,
        batch: PreparedBatch,
        model: Model,
        *,
        labels: bool = False,
        memberships: bool | np.ndarray = False,
        distance_matrix: bool = False,
        statistics: SufficientStatistics | None = None,
        cluster_statistics: ClusterStatistics | None = None,
    ) -> Assignment:
        """Compute the requested outputs in one read of `batch`.

        Parameters
        ----------
        batch : PreparedBatch
        model : Model
        labels : bool
            Whether to return `labels`, `top_memberships` and `squared_distances`.
        memberships : bool or ndarray of shape (n_memberships, n_rows)
            Whether to return `memberships`, or an output array with contiguous rows.
        distance_matrix : bool
            Whether to return `distance_matrix`.
        statistics, cluster_statistics : optional
            Totals to which the batch is added in place.
        """

    def supports_approximation(self, model: Model) -> bool:
        """Return whether an approximate evaluator exists for the size and variant of `model`."""

    def create_approximate_evaluator(
        self, sample: "Sample", model: Model, max_lost_fraction: float
    ) -> Evaluator | None:
        """Return a cheaper evaluator of `sample` for a sequence of small steps from `model`.

        The evaluator is stateful, and its first evaluation is exact. Returns None if there is
        none for `model` or `sample`, or if it would ignore more than `max_lost_fraction` of the
        total membership.
        """

    def apply_transform(
        self, values: np.ndarray, transform: AffineTransform, out: np.ndarray, offset: int
    ) -> None:
        """Write the transformed rows to the columns of `out` from `offset` on.

        `transform` is float64. `out` is C-contiguous, with one row per feature.
        """

    def standardize_rows(self, values: np.ndarray) -> np.ndarray:
        """Scale each row to mean 0 and std 1, ignoring NaN. A constant row becomes NaN."""

    def compute_moments(
        self, values: Matrix, weights: np.ndarray | None, min_observed: int = 1
    ) -> Moments:
        """Return per-feature moments of the rows with at least `min_observed` non-NaN values."""

    def compute_squared_distances(self, points: Matrix, centers: Matrix) -> np.ndarray:
        """Return squared Euclidean distances of shape (n_centers, n_points).

        The arguments are both dense or both sparse.
        """

    def sum_by_cluster(
        self, values: np.ndarray, labels: np.ndarray, n_clusters: int, is_complete: bool = False
    ) -> np.ndarray:
        """Return per-cluster sums and counts of NaN, stacked as (2, n_clusters, n_features).

        A row whose label is NaN is skipped. `is_complete` declares that `values` has no NaN.
        """
