"""A low-dimensional sketch of a high-dimensional sample, which makes the search cheaper.

Clusters differ along the leading principal directions; the other directions add noise and cost.
The sketch projects each row onto the leading directions, and appends the norm of the residual as a
last coordinate, in which every center is 0. Distances to centers are therefore exact, and an m
that suits the sketch also suits the original data.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from dfcm.models.fcm import Model
from dfcm.models.statistics import SufficientStatistics
from dfcm.numerics.sparse import Matrix, is_sparse
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.problem import Problem
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.summary import Indices

# One less than a power of two, which leaves room for the residual coordinate.
_MIN_COMPONENTS, _MAX_SPARSE_COMPONENTS = 31, 127
_MIN_REDUCTION = 3  # a dense sample is sketched only if its width shrinks by this factor
_POWER_ITERATIONS = 4  # the search needs only an approximate subspace
_MAX_INDEX_ROWS = 4096  # bounds the cost of validity indices in the original dimensions
# With fewer features per component, forming the scatter matrix is cheaper than all the products.
_MIN_FEATURES_PER_COMPONENT = 10
_BLOCK_ROWS = 1024  # bounds the temporary copy of centered rows


def _orthonormalize(basis: np.ndarray) -> np.ndarray:
    """Orthonormalize through the Gram matrix, ten times faster than QR. Drops null directions."""
    blocks = (block.astype(float) for block in np.array_split(basis, len(basis) // 8192 + 1))
    eigenvalues, axes = np.linalg.eigh(sum(block.T @ block for block in blocks))
    is_kept = eigenvalues > (100 * np.finfo(basis.dtype).eps) ** 2 * eigenvalues[-1]
    return basis @ (axes[:, is_kept] / np.sqrt(eigenvalues[is_kept])).astype(basis.dtype)[:, ::-1]


def _compute_basis(X: Any, weights: np.ndarray, mean: np.ndarray, k: int) -> np.ndarray:
    """Return the leading `k` principal directions of `X - mean`, as orthonormal columns.

    Uses randomized subspace iteration (Halko, Martinsson and Tropp 2011). `X` is a dense or SciPy
    sparse matrix, and is centered implicitly.
    """
    (n_rows, n_features), dtype = X.shape, X.dtype
    mean, weights = mean.astype(dtype), (weights / weights.max()).astype(dtype)[:, None]

    def multiply_implicitly(basis: np.ndarray) -> np.ndarray:
        scores = (X @ basis - mean @ basis) * weights
        return X.T @ scores - np.outer(mean, scores.sum(axis=0))

    multiply: Callable[..., np.ndarray] = multiply_implicitly
    if not is_sparse(X) and n_features < _MIN_FEATURES_PER_COMPONENT * k:
        slices = (slice(start, start + _BLOCK_ROWS) for start in range(0, n_rows, _BLOCK_ROWS))
        blocks = ((X[rows] - mean) * np.sqrt(weights[rows]) for rows in slices)
        multiply = np.asarray(sum(block.T @ block for block in blocks)).dot
    basis = np.random.default_rng(0).standard_normal((n_features, k), dtype)
    for _ in range(_POWER_ITERATIONS):
        basis = _orthonormalize(multiply(basis))
    return _orthonormalize(basis)  # a second time, since the Gram matrix loses half of the digits


class Subspace(NamedTuple):
    """An affine subspace of the transformed feature space."""

    origin: np.ndarray
    columns: np.ndarray | slice  # the features that it spans; for sparse data, the nonzero ones
    basis: np.ndarray  # (n_columns, k), orthonormal

    @classmethod
    def fit_transform(cls, sample: Sample, origin: np.ndarray, k: int) -> tuple[Self, np.ndarray]:
        """Return the leading `k`-dimensional subspace, and the sample's coordinates in it."""
        X = sample.matrix
        columns: np.ndarray | slice = slice(None)
        if is_sparse(X):
            X = X[:, (columns := np.unique(X.indices))].astype(np.float32)
        basis = _compute_basis(X, sample.weights, origin[columns], k)
        return cls(origin, columns, basis), X @ basis - origin[columns] @ basis

    def transform(self, X: np.ndarray) -> np.ndarray:
        return (X - self.origin)[:, self.columns] @ self.basis

    def inverse_transform(self, model: Model) -> Model:
        """Map a model that was fitted on the sketch back to the original dimensions."""
        centers = np.tile(self.origin, (model.n_clusters, 1))
        centers[:, self.columns] += model.centers[:, :-1].astype(self.basis.dtype) @ self.basis.T
        return model.with_centers(centers)


@dataclass(frozen=True, eq=False)
class _SketchedSample(Sample):
    """A sample whose last coordinate is the residual norm. Centers stay 0 in that coordinate."""

    source: tuple[Problem, Subspace] | None = None  # None for a subsample

    @property
    def full_points(self) -> Matrix:
        return self.source[0].sample.points if self.source else self.points

    def get_imputed_points(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        points = self.points[rows].astype(np.float64)
        points[:, -1] = 0
        return points

    def impute_from_centers(self, model: Model, labels: np.ndarray) -> np.ndarray:
        return self.get_imputed_points()

    def sum_parts(self, *args: Any, **kwargs: Any) -> SufficientStatistics:
        statistics = super().sum_parts(*args, **kwargs)
        statistics.weighted_sums[:, -1] = 0
        return statistics

    def estimate_indices(self, model: Model, mean_model: Model, size: int) -> Indices:
        """Estimate on the original rows, since the sketch understates distances between rows."""
        assert self.source is not None
        problem, subspace = self.source
        sample = problem.sample.subsample(0, _MAX_INDEX_ROWS)
        return sample.estimate_indices(subspace.inverse_transform(model), problem.mean_model, size)


class Sketch(NamedTuple):
    problem: Problem  # its sample is sketched; its dataset must not be read
    subspace: Subspace


def sketch_problem(problem: Problem) -> Sketch | None:
    """Sketch the sample. Returns None for dense data that would gain little or cannot be used."""
    sample, c, n_features = problem.sample, problem.config.candidates[-1], len(problem.mean)
    k, cosine = max(_MIN_COMPONENTS, c + c // 4), problem.preprocessor.cosine
    is_small = n_features < _MIN_REDUCTION * k or len(sample) < 8 * k
    if problem.is_sparse:
        # Deduplication makes the sketch independent of the row order, and of weights versus copies.
        k, sample = min(k, _MAX_SPARSE_COMPONENTS, n_features), sample.deduplicate()
        problem = replace(problem, sample=sample)
    elif is_small or sample.has_missing or sample.spatial:
        return None
    origin = problem.mean * (not cosine)  # centering would change the norm of cosine centers
    subspace, scores = Subspace.fit_transform(sample, origin, k)
    squared_norms = sample.compute_nearest_distances(Model(origin[None], 2.0))
    residuals = np.sqrt((squared_norms - np.einsum("ij,ij->i", scores, scores)).clip(0))
    points = np.asfortranarray(np.c_[scores, residuals], sample.points.dtype)
    row_data = sample.row_numbers, sample.input_weights, sample.weights
    sketch = _SketchedSample(points, *row_data, None, sample.map_parts, (problem, subspace))
    identity = Preprocessor.create_identity(points.shape[1]).replace(cosine=cosine)
    mean, std = np.append(sketch.mean[:-1], 0), np.where(sketch.std > 0, sketch.std, 1.0)
    sketched = replace(problem, sample=sketch, preprocessor=identity, mean=mean, std=std)
    return Sketch(sketched, subspace)
