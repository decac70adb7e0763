"""Conversion of dense arrays."""

import numpy as np
from numpy.typing import DTypeLike


def convert_to_float(values: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Convert `values` to `dtype`, except float32, which backends read without a copy."""
    return values if values.dtype == np.float32 else values.astype(dtype, copy=False)
