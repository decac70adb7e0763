"""Detection of sentinels: numbers such as -999 that encode a missing value."""

import re
from collections.abc import Sequence

import numpy as np

_SENTINEL = re.compile(r"-?(9{2,}(\.9+)?|8{3,}|3276[78]|65535|214748364[78]|4294967295)|-[1-9]00+")
_MIN_FILL_VALUE = 1e19  # rasters and NetCDF files use fill values such as 1e20, 9.97e36 and 3.4e38
LARGE_SENTINEL = 999  # from this magnitude, one occurrence is suspect; 99 must repeat
_MAX_ROWS = 2000  # enough to estimate the range of the other values


def is_sentinel_like(value: np.number) -> bool:
    text = str(value).removesuffix(".0")
    return abs(float(value)) >= _MIN_FILL_VALUE or bool(_SENTINEL.fullmatch(text))


def _is_sentinel(extreme: np.number, column: np.ndarray) -> bool:
    """Whether a column's minimum or maximum is sentinel-like and far from its other values."""
    if not is_sentinel_like(extreme):
        return False
    others = column[~np.isnan(column) & (column != extreme)].astype(np.float64)
    is_suspect = abs(float(extreme)) >= LARGE_SENTINEL or (column == extreme).sum() > 1
    if not is_suspect or len(np.unique(others)) < 5:  # few distinct values suggest a code
        return False
    low, high = others.min(), others.max()
    return bool(max(low - extreme, extreme - high) > high - low or extreme < 0 <= low)


def build_sentinel_warnings(
    names: Sequence[str], X: np.ndarray, minima: np.ndarray, maxima: np.ndarray
) -> list[str]:
    """Return a warning per likely sentinel, from the sample `X` and the extremes of all rows."""
    X = X[:: max(1, len(X) // _MAX_ROWS)]
    columns_by_sentinel: dict[str, list[str]] = {}
    for extremes in (minima, maxima):
        for k in np.flatnonzero(np.isfinite(extremes) & (np.abs(extremes) >= 99)).tolist():
            # Recover the file's spelling: float32(-9999.9) has more digits as a float64.
            with np.errstate(over="ignore"):
                single = np.float32(extremes[k])
            is_single = single == extremes[k] and (single % 1 > 0 or abs(single) >= _MIN_FILL_VALUE)
            extreme = single if is_single else extremes[k]
            if _is_sentinel(extreme, X[:, k]):
                sentinel = str(extreme).removesuffix(".0")
                columns_by_sentinel.setdefault(sentinel, []).append(repr(names[k]))
    return [
        f"{sentinel} looks like a marker for a missing value in {', '.join(columns[:4])}"
        + (f" and {len(columns) - 4} more columns" if len(columns) > 4 else "")
        + f". If it is, replace it with NaN, or pass --na-values={sentinel}."
        for sentinel, columns in columns_by_sentinel.items()
    ]
