"""Predictions with a fitted model. Each function passes a different sink to `Predictor`."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dfcm.datasets.base import Input, LoadedInput, Output, OutputOpener, open_null_output
from dfcm.diagnostics.baseline import get_drift_sample_size
from dfcm.diagnostics.pass_statistics import OutputRequest, PassAccumulator, PassStatistics
from dfcm.diagnostics.summaries import summarize_prediction
from dfcm.execution import Dataset, Engine
from dfcm.pipeline.engines import run_on_current_engine
from dfcm.prediction.fitted_model import FittedModel
from dfcm.prediction.predictor import AssignedBatches, Predictor, Sink, extract_output
from dfcm.preprocessing.sampling.priority import Sampler
from dfcm.summary import Summary


class Prediction(NamedTuple):
    summary: Summary
    results: Mapping[str, Any]  # of the `Output`


def run_final_pass(predictor: Predictor, output: Output, request: OutputRequest) -> PassStatistics:
    """Assign every row of `output.dataset`, and return the requested statistics."""
    accumulator = functools.partial(PassAccumulator, predictor.model, request)
    return PassStatistics(*predictor.run(output.dataset, output.sink, accumulator).statistics)


def predict(
    fitted: FittedModel,
    data: LoadedInput,
    open_output: OutputOpener = open_null_output,
    missing: str | None = None,
    core: float | None = None,
) -> Prediction:
    """Write each row's assignment, and summarize the rows and their drift, in one pass."""
    predictor, dataset, sampler = fitted.build_predictor(missing), data.dataset, None
    if not (dataset.is_sparse or fitted.schema.is_sparse):
        size = get_drift_sample_size(dataset.n_features)
        sampler = Sampler.from_total_importance(0, size, dataset.n_rows, dataset.n_rows)
    threshold = fitted.baseline.far if fitted.baseline else math.inf
    request = OutputRequest(core=core, distance_threshold=threshold, sampler=sampler)
    with data.locate_errors(), open_output(data, fitted.model) as output:
        totals = run_final_pass(predictor, output, request)
    summary = summarize_prediction(fitted, predictor.preprocessor, totals, request, data.provenance)
    return Prediction(summary, output.results)


def load_lazily(data: Input, n_clusters: int) -> Dataset:
    """Return the dataset for a lazy result. Only files are scanned now, to count their rows."""
    load = functools.partial(data.load, n_clusters=n_clusters)
    return (run_on_current_engine(data.settings, load) if data.files else load(Engine())).dataset


def _concatenate(extract: Callable, empty: np.ndarray, batches: AssignedBatches, _: int) -> Any:
    return np.concatenate([empty, *(extract(assignment) for _, assignment in batches)])


def predict_array(fitted: FittedModel, data: Input, name: str) -> Any:
    """Return one output for every row, as a NumPy array or, unless in memory, a Dask array.

    `name` is "labels", "memberships", "distances" or one of `Model.extra_outputs`.
    """
    model, dtype = fitted.model, np.dtype(np.int32 if name == "labels" else np.float64)
    shape = {"memberships": (model.n_memberships,), "distances": (model.n_clusters,)}.get(name, ())
    sink = Sink(labels=not shape, memberships=name == "memberships")
    sink = sink._replace(distance_matrix=name == "distances")
    predictor, extract = fitted.build_predictor(), functools.partial(extract_output, name, model)
    if not data.is_in_memory:
        dataset, empty = load_lazily(data, model.n_memberships), np.empty((0, *shape), dtype)
        counts = (np.nan,) * len(dataset.chunks) if dataset.counts is None else (*dataset.counts,)
        consume = functools.partial(_concatenate, extract, empty)
        sinks = [sink._replace(consume=consume)] * len(counts)
        layout = (sum(counts), *shape), (counts, *shape), dtype
        return predictor.run_lazily(dataset, "predict", sinks, *layout)

    def store_output(batches: AssignedBatches, index: int) -> None:
        for batch, assignment in batches:
            result[batch.start : batch.start + len(batch)] = extract(assignment)

    with Engine() as engine:
        dataset = data.load(engine, model.n_memberships).dataset
        result = np.empty((dataset.n_rows, *shape), dtype, order="F")
        predictor.run(dataset, sink._replace(consume=store_output))
    return result
