"""Validation of the values and weights in a batch."""

import numpy as np

from dfcm.errors import InputError
from dfcm.execution.batch import Batch
from dfcm.limits import MAX_MAGNITUDE
from dfcm.numerics.sparse import SparseRows


class InvalidValueError(InputError):
    """A value that cannot be clustered. `feature` is None for a weight.

    `row` is an index into the dataset. File inputs translate it to a file and line.
    """

    def __init__(self, row: int, feature: int | None, problem: str) -> None:
        super().__init__(row, feature, problem)
        self.row, self.feature, self.problem = row, feature, problem

    def format_message(self) -> str:
        column = "" if self.feature is None else f", column {self.feature}"
        return f"Row {self.row}{column}: {self.problem}"


def _describe_invalid_value(value: float, is_sparse: bool) -> str:
    if np.isnan(value) and is_sparse:
        return "the value is missing (NaN), which sparse rows cannot hold. Impute it."
    if np.isnan(value):
        return "the value is missing (NaN). Impute it, or use --missing partial or drop."
    if np.isinf(value):
        return f"the value is infinite ({value}). Correct it, or mark it as missing."
    return f"{value:g} is past the limit of {MAX_MAGNITUDE:g}. Rescale the column, or exclude it."


def check_values(batch: Batch, allow_missing: bool) -> None:
    """Raise InvalidValueError at the first invalid weight or value."""
    values, weights = batch.values, batch.weights
    if weights is not None and not (is_valid := (weights >= 0) & (weights <= MAX_MAGNITUDE)).all():
        row = int(is_valid.argmin())
        weight = "missing" if np.isnan(weights[row]) else f"{weights[row]:g}"
        problem = f"the weight is {weight}, but must be 0 or more."
        raise InvalidValueError(batch.start + row, None, problem)
    if isinstance(sparse := values, SparseRows):
        values, allow_missing = sparse.data[:, None], False
    if values.dtype.kind != "f" or not values.size:
        return
    reductions = (np.fmin, np.fmax) if allow_missing else (np.minimum, np.maximum)
    if all(abs(float(ufunc.reduce(values, axis=None))) <= MAX_MAGNITUDE for ufunc in reductions):
        return
    is_huge = np.abs(values, dtype=np.float64) > MAX_MAGNITUDE
    for row, feature in np.argwhere(is_huge if allow_missing else is_huge | np.isnan(values))[:1]:
        problem = _describe_invalid_value(values[row, feature], isinstance(sparse, SparseRows))
        if isinstance(sparse, SparseRows):
            row, feature = sparse.indptr.searchsorted(row, "right") - 1, sparse.indices[row]
        raise InvalidValueError(batch.start + int(row), int(feature), problem)
