"""Conversion of user-supplied centers to transformed units.

Centers are normally in input units. Row normalization (`metric="cosine"` or `scale="rows"`) is not
invertible, so such a fit reports centers that are still normalized and log- or rank-transformed.
Both forms are accepted as initial centers.
"""

import numpy as np

from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.problem import Problem

# Maximum deviation of a normalized center from unit length or zero mean. It allows for rounded
# digits, missing values, and a scaler that was fitted on other rows.
_NORMALIZATION_TOLERANCE = 0.1


def transform_normalized_centers(preprocessor: Preprocessor, centers: np.ndarray) -> np.ndarray:
    """Transform `centers` that a fit with row normalization reported."""
    linear = preprocessor.replace(logged=None, ranked=None, knots=None, by_row=False)
    return linear.transform(centers)


def _are_normalized(preprocessor: Preprocessor, centers: np.ndarray) -> bool:
    if preprocessor.cosine:
        scaled = (centers - preprocessor.shift) / preprocessor.scale
        errors = np.abs(np.linalg.norm(scaled, axis=1) - 1)
    else:  # an average of standardized rows has mean 0 and a standard deviation of at most 1
        errors = np.maximum(np.abs(centers.mean(axis=1)), centers.std(axis=1) - 1)
    return bool((errors <= _NORMALIZATION_TOLERANCE).all())


def transform_init_centers(problem: Problem, centers: np.ndarray) -> np.ndarray:
    """Transform `centers`, detecting whether they are in input units or already normalized."""
    preprocessor = problem.preprocessor
    transformed = preprocessor.transform(centers)
    is_ambiguous = preprocessor.by_row or (preprocessor.cosine and preprocessor.is_nonlinear)
    if not (is_ambiguous and _are_normalized(preprocessor, centers)):
        return transformed

    def compute_inertia(candidate: np.ndarray) -> float:
        model = problem.mean_model.with_centers(candidate)
        return problem.sample.compute_scatter(model) if np.isfinite(candidate).all() else np.inf

    # The input rows may be normalized too, as embeddings are, so let the sample decide.
    normalized = transform_normalized_centers(preprocessor, centers)
    return min(transformed, normalized, key=compute_inertia)
