"""The fitted transform from rows in input units to the points that are clustered."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfcm.backends import get_backend
from dfcm.backends.base import AffineTransform, Neighborhood, PreparedBatch
from dfcm.execution import Batch
from dfcm.limits import MAX_FEATURES
from dfcm.models.fcm import COSINE_LENGTH
from dfcm.numerics.sparse import Matrix, SparseRows
from dfcm.preprocessing import nonlinear

_BLOCK_CELLS = 2**18  # `transform` works in blocks, so that temporary arrays stay in the cache


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Applies, in order: log or rank, row standardization, scaling, PCA, and normalization.

    The field names are keys in saved models.

    Parameters
    ----------
    shift, scale : ndarray of shape (n_features,)
        Scaling is ``(x - shift) / scale``.
    by_row : bool
        Whether each row is standardized to mean 0 and std 1.
    components : ndarray of shape (n_components, n_features), optional
        Orthonormal PCA basis.
    cosine : bool
        Whether points are normalized to `COSINE_LENGTH`.
    partial : bool
        Whether rows with missing values are assigned, using partial distances.
    logged, ranked : ndarray of shape (n_features,), optional
        1 for each feature that is replaced by its signed logarithm, or by its quantile.
    knots : ndarray of shape (n_knots, n_features), optional
        Evenly spaced quantiles, for `ranked`.
    spatial : float
        Weight of a pixel's neighbors.
    """

    shift: np.ndarray
    scale: np.ndarray
    by_row: bool = False
    components: np.ndarray | None = None
    cosine: bool = False
    partial: bool = True
    logged: np.ndarray | None = None
    ranked: np.ndarray | None = None
    knots: np.ndarray | None = None
    spatial: float = 0.0

    @classmethod
    def create_identity(cls, n_dimensions: int) -> "Preprocessor":
        """Return a preprocessor that changes nothing."""
        return cls(np.zeros(n_dimensions), np.ones(n_dimensions))

    def replace(self, **changes: object) -> "Preprocessor":
        """Return a copy with the given fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, object]:
        """Exclude cached properties, which would enlarge every task."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def n_dimensions(self) -> int:
        """Number of features after the transform."""
        return len(self.shift if self.components is None else self.components)

    @property
    def is_affine(self) -> bool:
        """Whether the transform is only per-feature scaling."""
        return self.is_backend_only and not self.cosine

    @property
    def is_nonlinear(self) -> bool:
        """Whether any feature is logged or ranked."""
        return self.logged is not None or self.ranked is not None

    @property
    def is_backend_only(self) -> bool:
        """Whether `get_affine_transform` is the entire transform, so that rows need no copy."""
        return not (self.by_row or self.is_nonlinear or self.components is not None)

    @cached_property
    def _preserves_sparsity(self) -> bool:
        return self.is_backend_only and not self.shift.any() and bool((self.scale == 1).all())

    @cached_property
    def _ranks(self) -> nonlinear.RankMap | None:
        if self.ranked is None or self.knots is None:
            return None
        return nonlinear.RankMap.from_knots(self.ranked, self.knots)

    @cached_property
    def _projection(self) -> np.ndarray:
        return np.asarray(self.components) / self.scale

    @cached_property
    def _affine_transforms(self) -> dict[type, AffineTransform]:
        shift, factor, d = self.shift, 1 / self.scale, self.n_dimensions
        if self.components is not None:  # `_projection` includes the scaling
            shift, factor = np.zeros(d), np.ones(d)
        length, min_observed = COSINE_LENGTH * self.cosine, 1 if self.partial else d
        with np.errstate(over="ignore"):
            return {
                cls: AffineTransform(shift.astype(cls), factor.astype(cls), length, min_observed)
                for cls in (np.float32, np.float64)
            }

    def get_affine_transform(self, precision: type = np.float64) -> AffineTransform:
        """Return the last steps, which a backend applies after `apply_pre_affine_steps`."""
        return self._affine_transforms[precision]

    def apply_nonlinear(self, values: Matrix) -> Matrix:
        """Apply the logarithms and ranks."""
        if not self.is_nonlinear:
            return values
        return nonlinear.transform(values, self.logged, self._ranks)

    def invert_nonlinear(self, values: np.ndarray) -> np.ndarray:
        """Invert `apply_nonlinear`."""
        return nonlinear.invert(values, self.logged, self._ranks)

    def apply_pre_affine_steps(self, values: Matrix) -> Matrix:
        """Apply the steps that precede `get_affine_transform`."""
        if isinstance(values, SparseRows) and not self._preserves_sparsity:
            values = values.toarray()
        values = self.apply_nonlinear(values)
        if self.by_row:
            values = get_backend().standardize_rows(values)
        if self.components is not None:
            values = (self._projection @ (values - self.shift).T).T
        return values

    def prepare_batch(self, batch: Batch, precision: type = np.float64) -> PreparedBatch:
        """Return `batch` in the backend's representation, for arithmetic in `precision`.

        In a spatial model, a row without neighbors counts as a pixel in a uniform area.
        """
        neighborhood = None
        if self.spatial and batch.neighbors is not None:
            neighborhood = Neighborhood(self.apply_pre_affine_steps(batch.neighbors), self.spatial)
        values = self.apply_pre_affine_steps(batch.values)
        transform = self.get_affine_transform(precision)
        return get_backend().prepare_batch(values, batch.weights, transform, neighborhood)

    def _transform_sparse(self, values: SparseRows) -> SparseRows:
        values = values.astype(np.float64, copy=False)
        if not self.cosine:
            return values
        norms = np.sqrt(values.compute_squared_norms())
        factors = COSINE_LENGTH / np.where(norms > 0, norms, 1)
        return values.with_data(values.data * values.repeat_per_value(factors))

    def transform(self, values: Matrix, precision: type = np.float64) -> Matrix:
        """Return the points of shape (n_rows, n_dimensions) for rows in input units.

        Dense output is column-major, and NaN for a row that cannot be assigned.
        """
        if isinstance(values, SparseRows) and self._preserves_sparsity:
            return self._transform_sparse(values)
        if self.n_dimensions > MAX_FEATURES:  # only the centers of a sparse model are this wide
            norms = np.linalg.norm(values, axis=1, keepdims=True) / COSINE_LENGTH
            return values / np.where(norms > 0, norms, np.nan) if self.cosine else values
        columns: np.ndarray = np.empty((self.n_dimensions, len(values)), precision)
        block_size = _BLOCK_CELLS // self.n_dimensions + 256
        for start in range(0, len(values), block_size):
            block = self.apply_pre_affine_steps(values[start : start + block_size])
            get_backend().apply_transform(block, self.get_affine_transform(), columns, start)
        if not self.partial and np.isnan(columns.min(initial=0)):
            columns[:, np.isnan(columns).any(axis=0)] = np.nan
        return columns.T

    def inverse_transform(self, points: np.ndarray) -> np.ndarray:
        """Return `points` in input units.

        Row standardization and normalization discard a row's magnitude, so neither they nor the
        logarithms and ranks before them are inverted.
        """
        if self.cosine:
            points = points / COSINE_LENGTH
        if self.components is not None:
            points = points @ self.components
        values = points * self.scale + self.shift
        is_invertible = self.is_nonlinear and not (self.by_row or self.cosine)
        return self.invert_nonlinear(values) if is_invertible else values
