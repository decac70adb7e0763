"""Operations on contiguous vectors for compiled code. Numba's `np.dot` would require SciPy."""

import numpy as np

from dfcm.numerics.jit import compiled, summing


@summing
def dot(x: np.ndarray, y: np.ndarray) -> float:
    """Return the dot product of `x` and `y`, accumulated in float64."""
    total = 0.0
    for k in range(np.uintp(len(x))):  # unsigned indices need no check for negative values
        total += x[k] * y[k]
    return total


@compiled
def combine_in_place(target: np.ndarray, alpha: float, source: np.ndarray, beta: float) -> None:
    """Set `target` to `alpha * target + beta * source`."""
    for k in range(np.uintp(len(target))):
        target[k] = alpha * target[k] + beta * source[k]
