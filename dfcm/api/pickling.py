"""Pickling of the estimator. A pickle may be shared, so it contains no rows of the data.

The fitted model is stored as the versioned document of model.json, with NumPy arrays.
"""

import copy
import os
from collections.abc import Mapping
from typing import Any, Self

from dask.base import is_dask_collection
from sklearn.base import BaseEstimator

from dfcm.api.inputs import open_prediction_input
from dfcm.credentials import StorageOptions
from dfcm.persistence.documents import add_header, check_header
from dfcm.persistence.migrations.pickles import migrate_estimator_state, migrate_lazy_results
from dfcm.persistence.model_file import parse_model, serialize_model
from dfcm.pipeline.predict import predict_array

_NAME_IN_ERRORS = "The pickled model"


def _extract_model(estimator: Any, state: Mapping[str, Any]) -> Any:
    """Return an estimator with `state`, but without its per-row results and its own `init`."""
    model = object.__new__(type(estimator))
    omitted = {"_has_new_init", *estimator._list_row_attributes()}
    vars(model).update({key: value for key, value in state.items() if key not in omitted})
    vars(model)["init"] = state["cluster_centers_"]
    return model


def _predict_output(estimator: Any, name: str, X: Any) -> Any:
    return predict_array(estimator._fitted, open_prediction_input(estimator, X), name)


class PickleMixin:
    """Implements pickling and copying for `FuzzyCMeans` and its subclasses."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # A pickle records the class's module, so that must be the public one.
        if cls.__module__.startswith("dfcm."):
            cls.__module__ = "dfcm"
        super().__init_subclass__(**kwargs)

    def __getstate__(self: Any) -> dict[str, Any]:
        # Lazy results are omitted, because a Dask graph contains its input.
        state = {
            key: value
            for key, value in BaseEstimator.__getstate__(self).items()
            if key != "_for_the_report" and not (key.endswith("_") and is_dask_collection(value))
        }
        init, fitted = self.init, state.get("_fitted")
        if fitted and not self._has_new_init:
            # The fit has used `init`, so a later fit can start from the result instead.
            if isinstance(init, PickleMixin):
                state["init"] = _extract_model(self, state)
            elif not isinstance(init, str | os.PathLike):
                state["init"] = state["cluster_centers_"]
        elif isinstance(init, PickleMixin) and hasattr(init, "_fitted"):
            state["init"] = _extract_model(init, vars(init))
        elif is_dask_collection(init):
            state["init"] = self.init.compute()
        if isinstance(state.get("storage_options"), StorageOptions):
            state["storage_options"] = dict(state["storage_options"])
        if fitted:
            state["_fitted"] = add_header("model", serialize_model(fitted, pack=False))
            state.pop("summary_", None)  # restored from the document, whose summary is redacted
        return state

    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        state = migrate_estimator_state(dict(state))
        if document := state.get("_fitted"):
            fitted = parse_model(check_header(document, "model", _NAME_IN_ERRORS), _NAME_IN_ERRORS)
            state |= {"_fitted": fitted, "summary_": fitted.summary.as_python_dict()}
        if type(state["storage_options"]) is dict:
            state["storage_options"] = StorageOptions(state["storage_options"])
        vars(self).update(state)
        migrate_lazy_results(self, _predict_output)

    # Unlike a pickle, a copy stays in this process and keeps every attribute.
    def __copy__(self) -> Self:
        duplicate = type(self).__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = copy.copy(self)
        for name, value in vars(self).items():
            if name != "_for_the_report":  # immutable, so it can be shared
                vars(duplicate)[name] = copy.deepcopy(value, memo)
        return duplicate
