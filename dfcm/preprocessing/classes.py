"""Sums per ground-truth class, and the initial centers that `init` specifies."""

import numpy as np

from dfcm.errors import InputError
from dfcm.execution import Batch
from dfcm.limits import MAX_CLASSES
from dfcm.numerics.sparse import SparseRows
from dfcm.preprocessing.initial_centers import transform_init_centers
from dfcm.preprocessing.problem import Problem


class ClassTotals(dict[str, np.ndarray]):
    """A vector of sums for each class, in order of first appearance."""

    def __add__(self, other: "ClassTotals") -> "ClassTotals":
        names = self | other
        _check_class_count(len(names))
        return ClassTotals({name: np.add(self.get(name, 0), other.get(name, 0)) for name in names})


def _check_class_count(n_classes: int) -> None:
    if n_classes > MAX_CLASSES:
        raise InputError(f"The --truth column has more than the limit of {MAX_CLASSES:,} classes.")


def sum_by_class(batch: Batch, columns: np.ndarray, values: np.ndarray, width: int) -> ClassTotals:
    """Scatter-add `values` (n_rows, k) at `columns` into one vector of length `width` per class."""
    encoded = batch.classes.dictionary_encode()
    _check_class_count(n_classes := len(encoded.dictionary))
    cells = encoded.indices.fill_null(n_classes).to_numpy()[:, None] * np.intp(width) + columns
    totals = np.bincount(cells.ravel(), values.ravel(), (n_classes + 1) * width)
    return ClassTotals(zip(encoded.dictionary.to_pylist(), totals.reshape(-1, width), strict=False))


def _sum_sparse_rows(batch: Batch, X: SparseRows, weights: np.ndarray) -> ClassTotals:
    weight_sums = sum_by_class(batch, np.zeros((1, 1), int), weights, 1)
    nonzeros = Batch(X.data, classes=batch.classes.take(X.repeat_per_value(np.arange(len(batch)))))
    sums = sum_by_class(nonzeros, X.indices[:, None], X.data * X.repeat_per_value(weights), X.width)
    zeros = np.zeros(X.width)
    return ClassTotals({k: np.r_[sums.get(k, zeros), zeros + w] for k, w in weight_sums.items()})


def _compute_class_means(problem: Problem) -> np.ndarray:
    """Return the class means. A feature that a class never observes gets the overall mean."""
    preprocessor = problem.preprocessor  # tasks must not capture `problem`

    def sum_batch(batch: Batch) -> ClassTotals:
        """Return the weighted sum of each feature, followed by the weight sum of each."""
        X = preprocessor.transform(batch.values)
        weights = np.ones(len(batch)) if batch.weights is None else batch.weights
        if isinstance(X, SparseRows):
            return _sum_sparse_rows(batch, X, weights)
        terms = np.hstack([np.nan_to_num(X), ~np.isnan(X)])
        terms *= weights[:, None]
        return sum_by_class(batch, np.arange(terms.shape[1]), terms, terms.shape[1])

    totals, mean = problem.dataset.reduce("start", sum_batch), problem.mean_model.centers[0]
    sums, weights = np.reshape(list(totals.values()), (-1, 2, len(mean))).transpose(1, 0, 2)
    return np.divide(sums, weights, out=np.tile(mean, (len(weights), 1)), where=weights > 0)


def get_initial_centers(problem: Problem, centers: np.ndarray | None) -> np.ndarray | None:
    """Return the class means for `init="truth"`, or else `centers`, in transformed units."""
    if problem.config.init == "truth":
        centers, source = _compute_class_means(problem), "The --truth column has {} classes"
    elif centers is None:
        return None
    else:
        centers, source = transform_init_centers(problem, centers), "--init has {} starting centers"
    if not np.isfinite(centers).all():
        raise InputError("A center in --init has a missing or infinite value, or no direction.")
    if list(problem.config.candidates) != [len(centers)]:
        requested = problem.config.clusters_text
        raise InputError(f"{source.format(len(centers))}, but {requested} clusters were requested.")
    return centers
