"""Monotone per-feature transforms that precede scaling: signed logarithm and quantile rank."""

from typing import NamedTuple, Self

import numpy as np

from dfcm.numerics.jit import entry_point

_MAX_KNOTS = 1001  # resolves quantiles to 0.1%
_BLOCK_SIZE = 128  # values whose binary searches are interleaved


def apply_signed_log(values: np.ndarray) -> np.ndarray:
    """Return sign(x) * log(1 + |x|)."""
    result = np.abs(values)
    return np.copysign(np.log1p(result, out=result), values, out=result)


def compute_knots(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return evenly spaced weighted quantiles of shape (n_knots, n_features), ignoring NaN."""
    levels = np.linspace(0, 1, min(max(len(values), 2), _MAX_KNOTS))
    knots = np.zeros((len(levels), values.shape[1]))
    for k, column in enumerate(values.T):
        order = np.argsort(column)[: np.count_nonzero(~np.isnan(column))]
        if len(order):
            cumulative = np.cumsum(weights[order]) - weights[order] / 2
            targets = cumulative[0] + levels * (cumulative[-1] - cumulative[0])
            knots[:, k] = np.interp(targets, cumulative, column[order].astype(np.float64))
    return knots


@entry_point()
def _interpolate(
    columns: np.ndarray, features: np.ndarray, xs: np.ndarray, ys: np.ndarray, index: np.ndarray
) -> None:
    """Apply `np.interp` in place to `features`, using a branchless binary search."""
    for k in features:
        x, y = xs[k], ys[k]
        for start in range(0, columns.shape[1], len(index)):
            block, length = columns[k, start : start + len(index)], len(x) - 1
            for i in range(len(block)):
                index[i] = 0
            while length > 1:
                half = np.uintp(length // 2)
                for i in range(len(block)):
                    index[i] += half * np.uintp(x[index[i] + half] <= block[i])
                length -= length // 2
            for i in range(len(block)):
                low, high = index[i], index[i] + np.uintp(1)
                t = (block[i] - x[low]) / (x[high] - x[low]) if x[high] > x[low] else 0.0
                t = 0.0 if t < 0 else 1.0 if t > 1 else t
                block[i] = y[low] + t * (y[high] - y[low]) + 0 * block[i]  # propagates NaN


class RankMap(NamedTuple):
    """The piecewise linear map from values to quantiles."""

    features: np.ndarray  # indices of the ranked features
    knots: np.ndarray  # (n_features, n_knots)
    quantiles: np.ndarray  # same shape; tied knots get their mean quantile

    @classmethod
    def from_knots(cls, is_ranked: np.ndarray, knots: np.ndarray) -> Self:
        """Build the map from `knots` of shape (n_knots, n_features)."""
        columns = np.array(knots.T, order="C")
        ranks = [(x.searchsorted(x) + x.searchsorted(x, "right") - 1) / 2 for x in columns]
        return cls(np.flatnonzero(is_ranked), columns, np.array(ranks) / (len(knots) - 1))


def transform(values: np.ndarray, logged: np.ndarray | None, ranks: RankMap | None) -> np.ndarray:
    """Apply `apply_signed_log` to the features where `logged` is nonzero, and then `ranks`."""
    if ranks is None and logged is not None and logged.all():
        return apply_signed_log(values.astype(np.float64, copy=False))
    columns = np.array(values.T, np.float64, order="C")
    if logged is not None:
        features = slice(None) if logged.all() else np.flatnonzero(logged)
        columns[features] = apply_signed_log(columns[features])
    if ranks:
        _interpolate(columns, *ranks, np.empty(_BLOCK_SIZE, np.uintp))
    return columns.T


def invert(values: np.ndarray, logged: np.ndarray | None, ranks: RankMap | None) -> np.ndarray:
    """Invert `transform`."""
    columns = np.array(values.T, np.float64, order="C")
    if ranks:
        scratch = np.empty(_BLOCK_SIZE, np.uintp)
        _interpolate(columns, ranks.features, ranks.quantiles, ranks.knots, scratch)
    if logged is not None:
        logarithms = columns[features := np.flatnonzero(logged)]
        columns[features] = np.copysign(np.expm1(np.abs(logarithms)), logarithms)
    return columns.T
