"""Construction of a dense or sparse `Sample` from a `Reservoir`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dfcm.execution import Engine
from dfcm.models.fcm import Model
from dfcm.numerics.sparse import Matrix, SparseRows
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.sampling.priority import Reservoir
from dfcm.preprocessing.sampling.sample import Sample

# Measured costs, relative to one feature of a dense row: of a nonzero in an evaluation, and of a
# coordinate of the centers in the optimizer's own arithmetic.
_NONZERO_COST, _COORDINATE_COST = 8, 500


@dataclass(frozen=True, eq=False)
class SparseSample(Sample):
    """A sample whose `points` are `SparseRows`. Only points that become centers are densified."""

    has_missing = False

    @property
    def matrix(self) -> Any:
        return self.points.tocsr()

    @cached_property
    def mean(self) -> np.ndarray:
        return self._compute_mean(self.matrix)

    @cached_property
    def std(self) -> np.ndarray:
        mean_squares = self._compute_mean(self.points.with_data(self.points.data**2).tocsr())
        return np.sqrt((mean_squares - self.mean**2).clip(0))

    def get_imputed_points(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.points[rows].toarray()

    def estimate_row_cost(self, model: Model) -> int:
        nonzeros_per_row = len(self.points.data) // max(len(self), 1)
        return model.n_clusters * _NONZERO_COST * (1 + nonzeros_per_row)

    def estimate_cost(self, model: Model) -> int:
        return super().estimate_cost(model) + _COORDINATE_COST * model.centers.size

    def deduplicate(self) -> Self:
        indices, groups = self._group_duplicates()
        inputs, weights = (np.bincount(groups, w) for w in (self.input_weights, self.weights))
        return replace(self.take(indices), input_weights=inputs, weights=weights)

    def find_distinct(self, min_count: int, step: float = 0) -> Matrix:
        return self.points[self._group_duplicates()[0][: 4 * min_count]]

    def _group_duplicates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of one point per group of duplicates, and each point's group."""
        directions = np.random.default_rng(0).normal(size=(self.points.width, 2))
        # Rounding the projections to float32 hides the order in which a row's terms were summed.
        keys = (self.matrix @ directions).astype(np.float32).view(np.complex64).ravel()
        return np.unique(keys, return_index=True, return_inverse=True)[1:]


def build_sample(
    engine: Engine, preprocessor: Preprocessor, reservoir: Reservoir, precision: type = np.float64
) -> Sample:
    """Preprocess the rows of `reservoir`, and drop those that cannot be assigned.

    Dense points have the dtype `precision`.
    """
    rows, neighbors, spatial = reservoir.rows, None, 0.0
    points = preprocessor.transform(rows.values, precision)
    if preprocessor.spatial and rows.neighbors is not None:
        neighbors, spatial = preprocessor.transform(rows.neighbors, precision), preprocessor.spatial
        points += spatial / (1 + spatial) * (neighbors - points)
        points[np.isnan(points).any(axis=1)] = np.nan
    cls = SparseSample if isinstance(points, SparseRows) else Sample
    columns = rows.row_numbers, rows.input_weights, rows.weights, rows.values
    sample = cls(points, *columns, engine.map_locally, neighbors=neighbors, spatial=spatial)
    if cls is SparseSample and preprocessor.cosine:
        valid = np.flatnonzero(points.compute_squared_norms())
    elif sample.has_missing:
        valid = np.flatnonzero(~np.isnan(points).all(axis=1))
    else:
        return sample
    is_complete = len(valid) == len(sample)
    return sample if is_complete else replace(sample.take(valid), values=rows.values[valid])
