"""Tests for whether float32, which halves the run time, is accurate enough."""

import math

import numpy as np

from dfcm.metrics.indices import compute_pairwise_distances
from dfcm.models.fcm import Model
from dfcm.models.variants import get_variant
from dfcm.numerics.moments import Moments
from dfcm.numerics.sparse import Matrix, is_sparse
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.settings import FitConfig

_MIN_TOLERANCE = 1e-6  # the smallest `tol` that float32 can meet
_DEFAULT_TOLERANCE = 1e-5  # the accuracy target if `tol` is 0, which runs to `max_iter`
_FLOAT32_RMS_ERROR = 2**-25  # relative
# Memberships near 1/c, raised to the power m, must stay far above float32's underflow.
_MAX_DECADES = 15
# Multiplications per evaluation of the sample, below which interpreter overhead dominates. The
# second value applies if the sample holds all rows, where float64 saves correcting passes.
_MIN_COST, _MIN_COST_IF_COMPLETE = 2**18, 2**24
# Minimum distance between nearest neighbors, relative to the largest magnitude. Below it, rounding
# could hide clusters.
_MIN_RELATIVE_DISTANCE = 1e-4
_PROBE_ROWS = 128  # enough to estimate the median of that distance


def _compute_max_magnitude(preprocessor: Preprocessor, moments: Moments) -> float:
    """Return the largest absolute value of any feature after scaling."""
    offsets = np.maximum(moments.maximum - preprocessor.shift, preprocessor.shift - moments.minimum)
    return float((offsets / preprocessor.scale).max())


def supports_float32(
    config: FitConfig, preprocessor: Preprocessor, moments: Moments, std: np.ndarray, m: float
) -> bool:
    """Whether the tolerance and value ranges suit float32. `std` is in transformed units."""
    factors = [preprocessor.scale, std, moments.weight / moments.observed_count.max()]
    is_loose = config.stop == "centers" and (config.tol == 0 or config.tol >= _MIN_TOLERANCE)
    if not is_loose or (m - 1) * math.log10(config.candidates[-1]) >= _MAX_DECADES:
        return False
    # Squares and products of these values must neither overflow nor underflow.
    is_in_range = all(((factor > 1e-8) & (factor < 1e8)).all() for factor in factors)
    return is_in_range and _compute_max_magnitude(preprocessor, moments) < 1e9


def is_resolved_in_float32(model: Model, sample: Sample, tolerance: float) -> bool:
    """Whether rounding to float32 changes the memberships by less than about `tolerance`.

    Rounding moves a center, and the points near it, in proportion to their distance from the
    origin. Memberships change over the distance to the next center, or over the cluster's radius
    where centers have merged.
    """
    ratio = _FLOAT32_RMS_ERROR / (tolerance or _DEFAULT_TOLERANCE)
    min_squares = ratio**2 * np.vecdot(model.centers, model.centers)
    if not (is_close := compute_pairwise_distances(model.centers).min(axis=0) < min_squares).any():
        return True
    labels, c = sample.compute_labels(model), model.n_clusters
    inertias = np.bincount(labels, sample.weights * sample.compute_nearest_distances(model), c)[:c]
    weights = np.bincount(labels, sample.weights, c)[:c]
    return bool((inertias >= weights * min_squares)[is_close].all())


def choose_sample_dtype(
    config: FitConfig, preprocessor: Preprocessor, moments: Moments, X: Matrix, is_complete: bool
) -> type:
    """Choose the dtype of the sample `X`. The passes correct its rounding, even of float64 data."""
    has_covariances = get_variant(config.variant).has_covariances
    if is_sparse(X) or has_covariances or config.is_classic or not config.tol:
        return np.float64
    cost = len(X) * config.candidates[-1] * (4 + preprocessor.n_dimensions)
    if cost < (_MIN_COST_IF_COMPLETE if is_complete else _MIN_COST):
        return np.float64
    probes = np.nan_to_num(preprocessor.transform(X[:: len(X) // _PROBE_ROWS + 1]))
    std, distances = probes.std(axis=0), compute_pairwise_distances(probes)
    nearest = np.where(distances > 0, distances, np.inf).min(axis=0)
    is_affine = preprocessor.is_affine
    magnitude = _compute_max_magnitude(preprocessor, moments) if is_affine else np.abs(probes).max()
    is_resolved = np.median(nearest) > (_MIN_RELATIVE_DISTANCE * magnitude) ** 2
    m = config.fuzziness if isinstance(config.fuzziness, float) else 2.0
    is_supported = supports_float32(config, preprocessor, moments, std[std > 0], m)
    return np.float32 if is_resolved and is_supported else np.float64
