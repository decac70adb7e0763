"""Finding an image's missing values, and scaling stored values to physical units."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dfcm.execution import mask_sentinels
from dfcm.formats.images.image import Image

# GDAL's tolerance for a float32 nodata value. It also covers NIfTI's float32 slope and intercept.
_RELATIVE_TOLERANCE = 4 * float(np.finfo(np.float32).eps)


def _get_scaling(image: Image) -> np.ndarray:
    assert image.scaling is not None
    return np.reshape(image.scaling, (2, -1, *[1] * len(image.shape)))


def apply_scaling(image: Image, stored: np.ndarray) -> np.ndarray:
    if image.scaling is None:
        return stored
    scale, offset = _get_scaling(image)
    return stored * scale + offset


def match_scaled_value(image: Image, stored: np.ndarray, value: float) -> np.ndarray:
    """Return where `stored` encodes `value`, which is in physical units."""
    if image.scaling is None:
        return stored == value
    scale, offset = _get_scaling(image)
    tolerance = _RELATIVE_TOLERANCE * (abs(value) + np.abs(offset))
    if stored.dtype.kind != "f":
        # A writer that derives the scaling from the data's range rounds to the nearest step.
        is_rounded = image.is_quantized & (scale % 1 != 0)
        half_step = np.abs(scale) * 0.4999
        tolerance = np.where(is_rounded, half_step, np.minimum(tolerance, half_step))
    # Bounds on the stored values avoid a scaled copy of the window.
    center, radius = (value - offset) / scale, tolerance / np.abs(scale)
    return (stored >= center - radius) & (stored <= center + radius)


def _match_nodata(band: np.ndarray, nodata: float | None) -> np.ndarray:
    if nodata is None:
        return np.zeros(band.shape, bool)
    with np.errstate(over="ignore"):
        if band.dtype != np.float32 or not nodata or not np.isfinite(nodata):
            return band == nodata
        radius = _RELATIVE_TOLERANCE * abs(nodata)
        return (band >= nodata - radius) & (band <= nodata + radius)


def _match_sentinels(image: Image, stored: np.ndarray, values: Sequence[float]) -> Iterator[Any]:
    if any(nodata is not None for nodata in image.nodata):
        yield np.array([_match_nodata(*pair) for pair in zip(stored, image.nodata, strict=True)])
    for value in values:
        if image.scaling:
            yield match_scaled_value(image, stored, value)
        if not (image.scaling and image.is_quantized):
            yield np.isnan(mask_sentinels(stored, [value]))


def find_missing(image: Image, stored: np.ndarray, na_values: Sequence[float]) -> np.ndarray | None:
    """Return where values are nodata, one of `na_values`, NaN or infinite, or None if none are."""
    matches = list(_match_sentinels(image, stored, na_values))
    if image.has_color_channels:  # (255, 0, 0) is red, even if the nodata value is 0
        matches = [match & match.all(axis=0) for match in matches]
    if stored.dtype.kind == "f":
        matches.append(~np.isfinite(stored))
    missing = functools.reduce(np.logical_or, matches) if matches else None
    return missing if missing is not None and missing.any() else None
