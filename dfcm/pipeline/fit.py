"""The fit: preprocess, solve, assign every row, and summarize."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dfcm.datasets.base import LoadedInput, OutputOpener
from dfcm.diagnostics.baseline import Baseline
from dfcm.diagnostics.exemplars import Exemplars
from dfcm.diagnostics.pass_statistics import OutputRequest
from dfcm.diagnostics.refit import align_with_warm_start, transform_warm_start_centers
from dfcm.diagnostics.summaries import summarize_fit
from dfcm.persistence.checkpoint import Checkpoint
from dfcm.pipeline.engines import Observer
from dfcm.pipeline.predict import run_final_pass
from dfcm.prediction.fitted_model import FittedModel
from dfcm.prediction.predictor import Predictor
from dfcm.preprocessing.classes import get_initial_centers
from dfcm.preprocessing.preparation import prepare
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.settings import Settings
from dfcm.solver.solver import SolverState, solve


class Initialization(NamedTuple):
    """The initial centers that the user supplied, if any."""

    warm_start: FittedModel | None  # the model to refit
    read_centers: Callable[[list[str]], np.ndarray | None]  # otherwise; takes the feature names


class FitOutcome(NamedTuple):
    fitted: FittedModel
    data: LoadedInput  # with the features that the fit has kept
    results: Mapping[str, Any]  # of the `Output`
    sample: Sample  # for the report's plots
    exemplars: Exemplars | None


def fit(
    data: LoadedInput,
    settings: Settings,
    init: Initialization,
    open_output: OutputOpener,
    observer: Observer,
    checkpoint: Checkpoint | None = None,
) -> FitOutcome:
    """Fit a model to `data`, which was loaded with a cache, and write each row's assignment."""
    schema, provenance, warm_start = data.schema, data.provenance, init.warm_start
    flags = data.source.is_weighted, data.source.has_explicit_features
    with data.locate_errors():
        problem = prepare(data.dataset, settings, schema.features, *flags, schema.indicators)
    data = data.with_features(problem.features, problem.dataset)

    def on_pass(state: SolverState) -> None:
        if checkpoint:
            checkpoint.save(state)
        observer.on_pass(state)

    state = checkpoint.load() if checkpoint else None
    if warm_start:
        previous = transform_warm_start_centers(problem, warm_start)
        centers = previous if list(problem.config.candidates) == [len(previous)] else None
        result = solve(problem, centers, state, on_pass, observer.on_message)
        result, shifts, lost = align_with_warm_start(result, previous, warm_start.summary.sizes)
        metadata = {**provenance.metadata, "moved": shifts}
        provenance = provenance._replace(metadata=metadata, warnings=[*lost, *provenance.warnings])
    else:
        centers = get_initial_centers(problem, init.read_centers(problem.features))
        result = solve(problem, centers, state, on_pass, observer.on_message)

    model, mean_model = result.model, None if problem.total_scatter else problem.mean_model
    request = OutputRequest(sum_members=True, total_scatter_model=mean_model, core=settings.core)
    predictor = Predictor(problem.preprocessor, model)
    with open_output(data, model) as output:
        request = request._replace(passthrough=output.passthrough, is_complete=problem.is_complete)
        # Outliers are assigned by their true values, but have weight 0 in the statistics.
        dataset = output.dataset.exclude_rows([outlier.row for outlier in problem.outliers])
        statistics = run_final_pass(predictor, output._replace(dataset=dataset), request)
    outliers = data.locate_outliers(problem.outliers)
    summary = summarize_fit(result, statistics, request, provenance, outliers)
    fitted = FittedModel(
        Settings.build(settings.to_saved_dict()),
        replace(data.schema, is_sparse=problem.is_sparse, dropped_columns=tuple(summary.left_out)),
        problem.preprocessor,
        model,
        problem.input_moments.mean,
        problem.input_moments.std,
        result.history,
        summary,
        Baseline.from_problem(problem, model),
    )
    return FitOutcome(fitted, data, output.results, result.problem.sample, statistics.exemplars)
