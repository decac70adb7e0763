"""Opening the `X` of an estimator's methods as an `Input`."""

import os
import warnings

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from dfcm.api.parameters import FitSetup, Parameters
from dfcm.datasets.arrays.frames import select_columns
from dfcm.datasets.arrays.input import Data, build_array_input
from dfcm.datasets.base import Input
from dfcm.datasets.discovery import discover_files
from dfcm.datasets.tables.input import TableInput
from dfcm.diagnostics.drift import find_drifted_features
from dfcm.errors import DfcmWarning, InputError
from dfcm.formatting import format_drift_warnings


def list_paths(X: Data) -> list[str]:
    """Return `X` as a list of paths or URLs, which is empty if `X` is anything else."""
    items = X if isinstance(X, list | tuple) else [X]
    are_paths = all(isinstance(item, str | os.PathLike) for item in items)
    return list(map(os.fspath, items)) if are_paths else []


def _get_weights_option(paths: list[str], weights: Data) -> dict[str, str]:
    if paths and not isinstance(weights, str | None):
        raise InputError("For files, sample_weight is the name of a column.")
    if not paths and isinstance(weights, str):
        raise InputError("sample_weight can name a column only for files. Pass the weights.")
    return {"weights": weights} if paths and weights else {}


def open_fit_input(
    estimator: Parameters, X: Data, y: Data, weights: Data, terms: Data
) -> tuple[Input, FitSetup]:
    """Validate the parameters and the arguments of a fit."""
    paths = list_paths(X)
    setup = estimator._build_setup(bool(paths), **_get_weights_option(paths, weights))
    settings, warm_start = setup
    if settings.init == "truth" and (not settings.truth if paths else y is None):
        raise InputError('init="truth" needs the classes: y, or truth in read_options for files.')
    if paths and terms is not None:
        raise InputError('For files, name the terms in a file: read_options={"terms": path}.')
    if paths:
        return TableInput(discover_files(paths, settings), settings), setup
    if settings.where:
        raise InputError("filters apply to files. Select the rows of X before the call.")
    if settings.columns or settings.exclude:
        raise InputError("read_options apply to files. Select the columns of X before the call.")
    X = select_columns(X, warm_start.schema if warm_start else None)
    classes = y if settings.init == "truth" else None
    return build_array_input(X, settings, None, weights, classes, terms), setup


def open_prediction_input(estimator: Parameters, X: Data, weights: Data = None) -> Input:
    """Match `X` to the features of a fitted estimator."""
    fitted, paths = estimator._get_fitted(), list_paths(X)
    settings = estimator._build_read_settings(bool(paths), **_get_weights_option(paths, weights))
    if paths:
        return TableInput(discover_files(paths, settings), settings, fitted)
    X = select_columns(X, fitted.schema)
    data = build_array_input(X, fitted.settings, fitted.schema, weights)
    # scikit-learn checks the feature names and count, for which it needs no rows.
    if data.provenance.has_names:
        header = pd.DataFrame(columns=data.schema.columns)
    else:
        header = np.empty((0, len(data.schema.features)))
    validate_data(estimator, header, reset=False, skip_check_array=True)
    return data


def open_and_check_drift(estimator: Parameters, X: Data) -> Input:
    """Open `X` for a prediction, and warn of drift if its rows are in memory."""
    data, fitted = open_prediction_input(estimator, X), estimator._fitted
    if not fitted.schema.is_sparse and (sample := data.sample_rows()) is not None:
        for message in format_drift_warnings(find_drifted_features(fitted, sample)):
            warnings.warn(message, DfcmWarning, stacklevel=3)
    return data
