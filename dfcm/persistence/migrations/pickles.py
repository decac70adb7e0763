"""Migration of the estimators that dfcm 0.1 and 0.2 pickled as graphs of internal objects."""

import copy
import json
from collections.abc import Callable
from typing import Any

import dask
import numpy as np

from dfcm.persistence.documents import Document, add_header, encode_json
from dfcm.persistence.migrations.documents import get_format_1_parameters
from dfcm.persistence.migrations.import_hook import LegacyRecord
from dfcm.settings import SAVED_SETTINGS

# predict(estimator, output_name, X) returns a Dask array. The API layer implements it.
Predict = Callable[[Any, str, Any], Any]


def _get_fields(record: object) -> Document:
    """Return the attributes of `record`, without cached properties that hold further records."""
    return {key: x for key, x in vars(record).items() if not isinstance(x, LegacyRecord | dict)}


def _build_model_document(record: Any, format_version: int) -> Document:
    """Return the document that the release which pickled `record` would have saved."""
    variant = type(record.model).__module__.rpartition(".")[2].replace("_", "-")
    summary, baseline = record.summary, getattr(record, "baseline", None)
    content = {
        "format_version": format_version,
        "settings": {key: x for key, x in vars(record.settings).items() if key in SAVED_SETTINGS},
        "categories": getattr(record, "categories", {}),
        "space": _get_fields(record.space),
        "model": _get_fields(record.model) | {"variant": variant.replace("model", "fcm")},
        "baseline": baseline and _get_fields(baseline),
        "summary": summary if format_version == 1 else summary.as_dict(),
    } | {key: getattr(record, key) for key in ("features", "means", "deviations", "history")}
    return json.loads(encode_json(add_header("model", content)))


def migrate_estimator_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of an estimator of any release, with a model document in `_fitted`."""
    if "storage_options" not in state:  # dfcm 0.1
        added = get_format_1_parameters(str(state.get("variant")).lower())
        state = added | {"filters": None, "storage_options": None} | state
    if run := state.pop("_run", None):
        return state | {"_fitted": _build_model_document(run, 1)}
    if isinstance(state.get("_fitted"), LegacyRecord):
        return state | {"_fitted": _build_model_document(state["_fitted"], 2)}
    return state


def _predict_files(predict: Predict, estimator: Any, output: str, urls: list[str]) -> np.ndarray:
    return predict(estimator, output, urls).compute()


def _get_block(chunk: LegacyRecord) -> Any:
    """Return the block of X that the old graph passed to its chunk constructor."""
    return chunk.args[0]


def _build_lazy_result(predict: Predict, estimator: Any, output: str, old: Any) -> Any:
    """Return a Dask array that computes `output` from the input of the lazy result `old`."""
    import dask.array as da
    from scipy.sparse import csr_array

    graph = dict(old.dask)
    tasks = [graph[key] for key in dask.core.flatten(old.__dask_keys__())]
    if not tasks[0].dependencies:  # the tasks read files
        chunks = [x for task in tasks for x in task.args if isinstance(x, LegacyRecord)]
        files = [source.file for chunk in chunks for source, _ in getattr(chunk, "parts", ())]
        locations = [vars(vars(file).get("location", file)) for file in files]
        urls = dict.fromkeys(x["system"].unstrip_protocol(x["path"]) for x in locations)
        result = dask.delayed(_predict_files)(predict, estimator, output, list(urls))
        return da.from_delayed(result, old.shape, old.dtype)
    name, shape = f"input-{old.name}", (old.chunks[0], (estimator.n_features_in_,))
    graph |= {(name, i, 0): (_get_block, *task.dependencies) for i, task in enumerate(tasks)}
    meta = csr_array((0, 0)) if estimator._fitted.schema.is_sparse else np.empty((0, 0))
    vars(estimator).pop("feature_names_in_", None)  # the blocks are arrays
    return predict(estimator, output, da.Array(graph, name, shape, meta=meta))


def migrate_lazy_results(estimator: Any, predict: Predict) -> None:
    """Replace the lazy results of an old pickle, whose tasks are inert, with working ones."""
    state = vars(estimator)
    names = [x for x in estimator._list_row_attributes() if dask.is_dask_collection(state.get(x))]
    for name, old in {name: state.pop(name) for name in names}.items():
        # The graph of a Dask DataFrame with categories encodes them with an inert function, so
        # its results are omitted, as in a current pickle.
        if not (estimator._fitted.schema.categories and len(old.dask) > old.npartitions):
            state[name] = _build_lazy_result(predict, copy.copy(estimator), name[:-1], old)
