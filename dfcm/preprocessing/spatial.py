"""The neighborhood weight of spatial FCM."""

import math

import numpy as np

from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.sampling.priority import DrawnRows
from dfcm.settings import FitConfig

_NORMAL_MAD = 0.6745  # median absolute deviation of N(0, 1); the median ignores edge pixels
# This multiple of the noise-to-signal ratio labeled simulated brain scans and shapes best.
_NOISE_RATIO_FACTOR = 3.0
_MAX_WEIGHT = 10.0  # at this weight, the pixel's own value has little influence left


def _estimate_spatial_weight(preprocessor: Preprocessor, rows: DrawnRows) -> float:
    """Return a weight proportional to the noise variance over the smoothed image's variance."""
    pixels, means = preprocessor.transform(rows.values), preprocessor.transform(rows.neighbors)
    is_complete = ~np.isnan(pixels + means).any(axis=1)
    pixels, means = pixels[is_complete], means[is_complete]
    if not len(pixels) or not (signal := means.var(axis=0).sum()):
        return 0.0
    noise = ((np.median(np.abs(pixels - means), axis=0) / _NORMAL_MAD) ** 2).sum()
    return float(f"{min(_NOISE_RATIO_FACTOR * noise / signal, _MAX_WEIGHT):.2g}")


def fit_spatial_term(scaler: Preprocessor, config: FitConfig, rows: DrawnRows) -> Preprocessor:
    """Return `scaler` with the neighborhood weight alpha that `config.spatial` specifies."""
    alpha = _estimate_spatial_weight(scaler, rows) if config.spatial == "auto" else config.spatial
    # The kernel omits the factor 1 + alpha from its distances, so fold it into the scale. That is
    # impossible for the cosine metric, which is scale-invariant.
    factor = 1.0 if scaler.cosine else math.sqrt(1 + alpha)
    return scaler.replace(spatial=float(alpha), scale=scaler.scale / factor)
