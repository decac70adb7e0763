"""Selection of the features that get a log or rank transform."""

import re

import numpy as np

from dfcm.errors import InputError, suggest_name
from dfcm.preprocessing.nonlinear import apply_signed_log, compute_knots
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.sampling.priority import DrawnRows
from dfcm.settings import FitConfig

_MIN_SKEWNESS = 1.5  # a little below the exponential distribution's 2
_MAX_SKEWNESS_RATIO = 0.85  # after the log transform to before; above it, the transform is useless
_MIN_ROWS, _MAX_ROWS = 30, 2000  # for an estimate that is both stable and cheap
_MIN_DISTINCT_VALUES = 10  # a feature with fewer is a flag or a small count


def _compute_skewness(values: np.ndarray) -> float:
    offsets = values - values.mean()
    squares = offsets * offsets
    return np.abs(squares @ offsets / len(values)) / (squares.mean() ** 1.5 or np.inf)


def find_skewed_features(X: np.ndarray) -> dict[int, float]:
    """Return the absolute skewness, by index, of each feature that a log transform improves."""
    columns = np.sort(X[:: len(X) // _MAX_ROWS + 1].T.astype(np.float64), axis=1)
    skewed = {}
    for feature, column in enumerate(columns):
        column = column[: len(column) - np.isnan(column).sum()]
        if len(column) < _MIN_ROWS or np.count_nonzero(np.diff(column)) < _MIN_DISTINCT_VALUES:
            continue
        trim_count = len(column) // 400 + 1  # so that a few typos do not decide
        column = column[trim_count:-trim_count]
        skewness = _compute_skewness(column / (np.abs(column).max() or 1))
        limit = _MAX_SKEWNESS_RATIO * skewness
        if skewness > _MIN_SKEWNESS and _compute_skewness(apply_signed_log(column)) < limit:
            skewed[feature] = skewness
    return skewed


def _match_names(names: set[str], features: list[str]) -> np.ndarray:
    """Return a mask of the features in `names`. A list column's name matches all its items."""
    keys = np.array([[name, re.sub(r"\[\d+\]$", "", name)] for name in map(str.casefold, features)])
    for name in names:
        if name.casefold() not in keys:
            hint = suggest_name(name, features)
            raise InputError(f"--log names {name!r}, which is not a numeric feature.{hint}")
    return np.logical_or(*np.isin(keys, [name.casefold() for name in names]).T)


def fit_nonlinear_transform(
    config: FitConfig, names: list[str], is_one_hot: np.ndarray, dropped: set[str], rows: DrawnRows
) -> Preprocessor:
    """Return a preprocessor with only the log and rank steps, fitted on the sampled `rows`.

    `names` are the features' names. `config.log` may also name columns that were `dropped`.
    """
    match [name.lower() for name in config.log]:
        case []:
            is_logged = np.zeros(len(names), bool)
        case ["all"]:
            is_logged = ~is_one_hot
        case ["auto"]:
            is_logged = np.isin(range(len(names)), list(find_skewed_features(rows.values)))
        case _:
            is_logged = _match_names(set(config.log) - dropped, names) & ~is_one_hot
    logged = is_logged.astype(float) if is_logged.any() else None
    preprocessor = Preprocessor.create_identity(len(names)).replace(logged=logged)
    if config.scale != "rank":
        return preprocessor
    knots = compute_knots(preprocessor.apply_nonlinear(rows.values), rows.weights)
    return preprocessor.replace(ranked=(~is_one_hot).astype(float), knots=knots)
