"""Collecting the data for an estimator's report and plots."""

from typing import Any

from dfcm.api.inputs import open_prediction_input
from dfcm.api.parameters import Parameters
from dfcm.datasets.arrays.input import Data
from dfcm.datasets.base import Output
from dfcm.diagnostics.members import PassthroughColumns
from dfcm.diagnostics.pass_statistics import OutputRequest
from dfcm.diagnostics.report_data import build_report_data, draw_report_sample
from dfcm.execution import Engine
from dfcm.pipeline.engines import run_on_current_engine
from dfcm.pipeline.predict import run_final_pass
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.report.findings import ReportContent, load_report_data
from dfcm.settings import Settings


def build_report_content(estimator: Parameters, X: Data, exemplars: bool = False) -> ReportContent:
    """Describe the rows `X`, or else the fit's sample. `exemplars` takes one more pass over `X`."""
    fitted, source = estimator._get_fitted(), estimator._for_the_report
    if X is None and isinstance(source, Sample):
        return ReportContent(fitted, build_report_data(fitted, source))
    if X is None:
        saved = load_report_data(source, estimator.storage_options) if source else None
        return ReportContent.restore(fitted, saved)
    data = open_prediction_input(estimator, X)

    def describe_rows(engine: Engine) -> dict[str, Any]:
        loaded = data.load(engine, fitted.model.n_clusters, cache=True)
        if not exemplars:
            return build_report_data(fitted, draw_report_sample(fitted, loaded.dataset))
        output = Output(dataset := loaded.build_output_dataset())
        request = OutputRequest(passthrough=PassthroughColumns())
        statistics = run_final_pass(fitted.build_predictor(), output, request)
        return build_report_data(fitted, draw_report_sample(fitted, dataset), statistics.exemplars)

    return ReportContent(fitted, run_on_current_engine(Settings(), describe_rows))
