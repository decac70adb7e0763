"""The estimator's parameters, and their conversion to and from `Settings`."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from dfcm.credentials import StorageOptions
from dfcm.datasets.arrays.input import Data
from dfcm.errors import InputError
from dfcm.formatting import build_default_names
from dfcm.persistence.centers import open_centers, read_centers
from dfcm.persistence.model_file import load_warm_start_model
from dfcm.pipeline.refit import inherit_settings
from dfcm.prediction.fitted_model import FittedModel
from dfcm.preprocessing.validation import needs_complete_rows, needs_dense_rows
from dfcm.settings import VARIANTS, ColumnOptions, FitConfig, ReadOptions, Settings

# The settings whose parameters have a different name.
_RENAMED = {"clusters": "n_clusters", "fuzziness": "m", "seed": "random_state", "where": "filters"}
_PARAMETERS = {k: _RENAMED.get(k, k) for k in FitConfig.model_fields if k != "spatial"}
_READ_OPTIONS = (*ColumnOptions.model_fields, *ReadOptions.model_fields)
_EXPLICIT_CENTERS = "given centers"  # the saved `init` of a fit from an array or an estimator


class FitSetup(NamedTuple):
    settings: Settings
    warm_start: FittedModel | None  # the model to refit


def build_parameters(fitted: FittedModel) -> dict[str, Any]:
    """Return the estimator parameters that would reproduce `fitted`."""
    saved, candidates = fitted.settings, fitted.settings.candidates
    read_options = saved.model_dump(include=set(_READ_OPTIONS), exclude_defaults=True)
    return {parameter: getattr(saved, name) for name, parameter in _PARAMETERS.items()} | {
        "n_clusters": candidates[0] if len(candidates) == 1 else candidates,
        "m": saved.fuzziness or "auto",
        "scale": fitted.summary.scale,
        "init": fitted.centers if saved.init == _EXPLICIT_CENTERS else saved.init,
        "read_options": read_options or None,
    }


class Parameters(BaseEstimator):
    """The parameters and private state of `FuzzyCMeans`, which documents them."""

    _fitted: FittedModel
    _has_new_init = False  # whether `init` was set after the last fit
    _for_the_report: Any = None  # a `Sample` of the fit's rows, or the path that was loaded

    def __init__(
        self,
        n_clusters: int | range | str = 3,
        *,
        m: float | str = "auto",
        init: Data = "k-means++",
        n_init: int = 10,
        solver: str = "fast",
        stop: str = "centers",
        tol: float = 1e-5,
        max_iter: int = 1000,
        scale: str | None = "none",
        log: Sequence[str] = (),
        categories: Sequence[str] = (),
        missing: str = "partial",
        outliers: str = "aside",
        variant: str = "fcm",
        noise_distance: float | None = None,
        kernel_width: float | None = None,
        shrinkage: float = 1.0,
        attraction: str = "nearest",
        stability: bool = False,
        metric: str = "euclidean",
        pca: float | None = None,
        random_state: int | np.random.RandomState | None = 0,
        read_options: dict[str, Any] | None = None,
        filters: Sequence[Any] | None = None,
        memory_limit: int | str | None = None,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.m = m
        self.init = init
        self.n_init = n_init
        self.solver = solver
        self.stop = stop
        self.tol = tol
        self.max_iter = max_iter
        self.scale = scale
        self.log = log
        self.categories = categories
        self.missing = missing
        self.variant = variant
        self.outliers = outliers
        self.noise_distance = noise_distance
        self.kernel_width = kernel_width
        self.shrinkage = shrinkage
        self.attraction = attraction
        self.stability = stability
        self.metric = metric
        self.pca = pca
        self.random_state = random_state
        self.read_options = read_options
        self.filters = filters
        self.memory_limit = memory_limit
        self.storage_options = storage_options

    def __setattr__(self, name: str, value: object) -> None:
        # StorageOptions hides credentials in its repr, which a notebook would print and save.
        if name == "storage_options" and type(value) is dict:
            value = StorageOptions(value)
        if name == "init" and "_fitted" in self.__dict__ and value is not self.init:
            self._has_new_init = True
        super().__setattr__(name, value)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # scikit-learn reads the tags before the parameters are validated.
        variant = self.variant if str(self.variant) in VARIANTS else "fcm"
        config = FitConfig.model_construct(variant=variant, metric=self.metric, pca=self.pca)
        scaled_config = config.model_copy(update={"scale": self.scale})
        tags.input_tags.sparse = not needs_dense_rows(scaled_config)
        uses_partial_rows = self.missing == "partial" and not needs_complete_rows(config)
        tags.input_tags.allow_nan = self.missing == "drop" or uses_partial_rows
        return tags

    def __sklearn_clone__(self) -> Self:
        clone = super().__sklearn_clone__()
        if isinstance(self.init, Parameters):  # a clone of the warm-start model is not fitted
            clone.init = self.init
        return clone

    def _get_fitted(self) -> FittedModel:
        """Return the fitted model, or raise NotFittedError."""
        if not hasattr(self, "_fitted"):  # the check builds the tags, which slows a small predict
            check_is_fitted(self)
        return self._fitted

    def _list_row_attributes(self) -> list[str]:
        """Return the attributes in which the last fit stored a result for each row."""
        extras = self._fitted.model.extra_outputs if hasattr(self, "_fitted") else ()
        return [f"{name}_" for name in ("labels", "memberships", *extras)]

    def _build_setup(self, from_files: bool, **overrides: Any) -> FitSetup:
        """Validate the parameters for a fit, and load the warm-start model if `init` is one."""
        values = {name: getattr(self, parameter) for name, parameter in _PARAMETERS.items()}
        if not isinstance(self.random_state, int | np.integer):
            rng = None if self.random_state is None else check_random_state(self.random_state)
            values["seed"] = (rng or np.random.RandomState()).randint(2**31)
        is_named = isinstance(self.init, str | os.PathLike)
        values["init"] = os.fspath(self.init) if is_named else _EXPLICIT_CENTERS
        values["scale"] = self.scale or "none"
        values |= {name: () for name in ("log", "categories") if values[name] is None}
        values["clusters"] = "none" if self.n_clusters is None else self.n_clusters
        read_options = self._get_read_options() | overrides
        settings = Settings.build(values | read_options, _RENAMED)
        warm_start = load_warm_start_model(settings) if is_named else None
        if isinstance(self.init, Parameters):
            warm_start = self.init._get_fitted()
        if warm_start is None:
            return FitSetup(settings, None)
        # A parameter that has its default value is inherited from the warm-start model.
        defaults = Parameters()._build_setup(from_files).settings
        explicit = {k: x for k, x in values.items() if getattr(settings, k) != getattr(defaults, k)}
        if isinstance(self.n_clusters, str | range):
            explicit["clusters"] = self.n_clusters
        settings = Settings.build(explicit | read_options)
        return FitSetup(inherit_settings(settings, warm_start, from_files), warm_start)

    def _get_read_options(self) -> dict[str, Any]:
        options = {"storage_options": self.storage_options, "where": self.filters}
        return {**options, **(self.read_options or {}), "memory_limit": self.memory_limit}

    def _build_read_settings(self, for_files: bool = True, **overrides: Any) -> Settings:
        """Return the settings for reading new rows. The model's schema selects the columns."""
        ignored = ColumnOptions.model_fields if for_files else _READ_OPTIONS
        options = {name: x for name, x in self._get_read_options().items() if name not in ignored}
        return Settings.build(options | overrides, _RENAMED)

    def _read_init_centers(self, settings: Settings, features: list[str]) -> np.ndarray | None:
        """Return the centers that `init` holds or names, if any, in the order of `features`."""
        if settings.init != _EXPLICIT_CENTERS:
            return read_centers(open_centers(settings), features)
        width = len(features)
        by_name = isinstance(self.init, pd.DataFrame) and features != build_default_names(width)
        if by_name and (missing := [name for name in features if name not in self.init.columns]):
            raise InputError(f"init has no column {missing[0]!r}.")
        centers = np.asarray(self.init[features] if by_name else self.init, np.float64)
        if centers.ndim != 2 or centers.shape[1] != width:
            raise InputError(f"init has shape {centers.shape}, but must be (n_clusters, {width}).")
        return centers
