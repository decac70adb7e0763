"""Fuzzy c-means (Bezdek 1981): the model, its update rule, and the hooks for variants."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from dfcm.models.statistics import ClusterStatistics, MembershipChange, SufficientStatistics
from dfcm.numerics.jit import entry_point
from dfcm.settings import FitConfig

# The squared distance between two vectors of this length is 1 - cos.
COSINE_LENGTH = math.sqrt(0.5)

_get_field_names: Callable[[type], list[str]] = cache(
    lambda cls: [field.name for field in dataclasses.fields(cls)]
)


def _compute_norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]


@entry_point(n_inputs=3)
def _divide(sums: np.ndarray, weights: np.ndarray, fallback: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to ``sums / weights``, or to `fallback` where the weight is 0."""
    for j in range(len(out)):
        for k in range(np.uintp(out.shape[1])):
            out[j, k] = sums[j, k]
        if weights.shape[1] == 1 and weights[j, 0] > 0:
            row, weight = out[j], weights[j, 0]
            for k in range(np.uintp(len(row))):  # a separate loop, so that LLVM vectorizes it
                row[k] /= weight
            continue
        for k in range(out.shape[1]):
            weight = weights[j, min(k, weights.shape[1] - 1)]
            out[j, k] = out[j, k] / weight if weight > 0 else fallback[j, k]


class AssignedSample(NamedTuple):
    """A sample with its cluster assignment, from which a variant estimates its parameters."""

    points: np.ndarray
    std: np.ndarray  # per feature
    weights: np.ndarray
    row_counts: np.ndarray  # number of input rows that each point represents
    labels: np.ndarray
    squared_distances: np.ndarray  # to the assigned cluster
    memberships: np.ndarray  # (n_memberships, n_points)


@dataclass(frozen=True, eq=False)
class Model:
    """Standard fuzzy c-means. Each variant is a subclass in `dfcm.models.variants`.

    A model is immutable. Its dataclass fields are saved under their names, and the first axis of
    every array field is the cluster.

    Parameters
    ----------
    centers : ndarray of shape (n_clusters, n_features)
        In the preprocessed space.
    m : float
        Fuzziness exponent.
    spherical : bool
        Whether centers are normalized to `COSINE_LENGTH` (cosine metric).
    """

    centers: np.ndarray
    m: float
    spherical: bool = False

    name: ClassVar[str] = "fcm"
    memberships_sum_to_one: ClassVar[bool] = True
    # True implies float64, no missing values, no cosine metric and a limit on n_features.
    has_covariances: ClassVar[bool] = False
    default_scale: ClassVar[str] = "auto"
    extra_outputs: ClassVar[tuple[str, ...]] = ()  # column names for `compute_extra_outputs`
    options: ClassVar[tuple[str, ...]] = ()  # the `VariantOptions` fields that it accepts

    # A variant overrides these with a constant or a property.
    n_extra_sums: ClassVar[Any] = 0  # rows per cluster in `SufficientStatistics.extra`
    has_monotone_loss: ClassVar[Any] = True  # `update` never increases the loss; L-BFGS needs that
    penalty: ClassVar[Any] = 0.0  # the term of the loss that does not depend on the rows
    relative_tolerance: ClassVar[Any] = 1e-12  # two losses closer than this count as equal
    noise_distances: ClassVar[Any] = ()  # squared distances to extra clusters without a center

    @property
    def n_clusters(self) -> int:
        return len(self.centers)

    @property
    def n_memberships(self) -> int:
        """Number of memberships per row, including noise clusters."""
        return self.n_clusters + len(self.noise_distances)

    @property
    def work_per_row(self) -> int:
        """Approximate multiplications per row; a membership costs about four."""
        n_clusters, n_features = self.centers.shape
        return n_clusters * (4 + n_features * (1 + self.n_extra_sums))

    @property
    def coordinates(self) -> np.ndarray:
        """All parameters that `update` changes, as a vector that starts with the centers."""
        return self.centers.ravel()

    def replace(self, **changes: Any) -> Self:
        """Like `dataclasses.replace`, which takes as long as a small evaluation."""
        copy, fields = object.__new__(type(self)), vars(self)
        vars(copy).update({name: fields[name] for name in _get_field_names(type(self))}, **changes)
        return copy

    def get_cluster_arrays(self) -> dict[str, np.ndarray]:
        """Return the array fields by name."""
        fields = {name: getattr(self, name) for name in _get_field_names(type(self))}
        return {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}

    def with_centers(self, centers: np.ndarray) -> Self:
        """Replace the centers. If their number changes, other arrays repeat cluster 0's values."""
        centers = centers.astype(np.float64, copy=False)
        if self.spherical:
            norms = _compute_norms(centers)
            centers = centers * (COSINE_LENGTH / np.where(norms > 0, norms, 1))
        if len(centers) == len(self.centers):
            return self.replace(centers=centers)
        return self.reorder(np.zeros(len(centers), int)).replace(centers=centers)

    def reorder(self, order: np.ndarray) -> Self:
        """Return the model whose clusters are those at the indices `order`."""
        arrays = self.get_cluster_arrays()
        return self.replace(**{name: array[order] for name, array in arrays.items()})

    def update_centers(self, statistics: SufficientStatistics) -> Self:
        """Move the centers to the weighted means. A coordinate with zero weight is unchanged."""
        centers = np.empty(self.centers.shape)
        _divide(statistics.weighted_sums, statistics.weight_sums, self.centers, centers)
        return self.with_centers(centers)

    def update(self, statistics: SufficientStatistics) -> Self:
        """Apply one fixed-point update to all parameters."""
        return self.update_centers(statistics)

    def compute_cost(self, statistics: SufficientStatistics) -> float:
        """Return Σ w u^m d², up to a constant, with the memberships of `statistics` held fixed."""
        centers, weights, sums = self.centers, statistics.weight_sums, statistics.weighted_sums
        if weights.shape[1] > 1:
            return float(np.vdot(weights * centers - 2 * sums, centers))
        squared_norms, dot_products = np.vecdot(centers, centers), np.vecdot(centers, sums)
        return float(weights[:, 0] @ squared_norms - 2 * dot_products.sum())

    def shift(self, step: np.ndarray) -> Self:
        """Add `step` to `coordinates`."""
        return self.with_centers(self.centers + step.reshape(self.centers.shape))

    def multiply_hessian(self, statistics: SufficientStatistics, steps: np.ndarray) -> np.ndarray:
        """Multiply each row of `steps` by half the Hessian of `compute_cost`."""
        weights = statistics.weight_sums
        if self.spherical:
            weights = _compute_norms(statistics.weighted_sums) / COSINE_LENGTH
        return (steps.reshape(-1, *self.centers.shape) * weights).reshape(steps.shape)

    def has_distinct_shapes(self, first: int, second: int) -> bool:
        """Return whether two clusters would differ even if their centers coincided."""
        return False

    def compute_extra_outputs(self, labels: np.ndarray, distances: np.ndarray) -> list[np.ndarray]:
        """Return the `extra_outputs` columns from each row's label and squared distance."""
        return []

    def get_summary_entries(self) -> dict[str, float]:
        """Return the variant's additions to the fit summary."""
        return {}

    @classmethod
    def create_initial_models(
        cls, plain: "Model", points: np.ndarray, weights: np.ndarray, config: FitConfig
    ) -> list["Model"]:
        """Return one-cluster templates based on `plain`. Successive starts cycle through them."""
        return [plain]

    def calibrate(self, sample: AssignedSample, config: FitConfig) -> dict[str, object]:
        """Return fields to set in every start, estimated from a preliminary assignment."""
        return {}

    @classmethod
    def from_plain_fit(
        cls, plain: "Model", totals: ClusterStatistics, sample: AssignedSample, config: FitConfig
    ) -> "Model":
        """Return the start of a variant that refines a standard fit. `totals` covers all rows."""
        return plain

    def create_fallback_start(self, config: FitConfig) -> Self | None:
        """Return a start closer to standard FCM, to retry with if this one loses a cluster."""
        return None


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model and its sufficient statistics, over the sample or over all rows."""

    model: Model
    statistics: SufficientStatistics
    change: MembershipChange | None = None  # since the previous model, if the stop rule needs it

    @property
    def loss(self) -> float:
        return self.statistics.loss + self.model.penalty

    @cached_property
    def next_model(self) -> Model:
        """The model after one fixed-point update."""
        return self.model.update(self.statistics)

    @cached_property
    def residual(self) -> np.ndarray:
        """The change in coordinates made by that update."""
        return self.next_model.coordinates - self.model.coordinates

    @cached_property
    def secant_pair(self) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates and their residual, for quasi-Newton updates."""
        return self.model.coordinates, self.residual
