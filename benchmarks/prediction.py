"""Using a fitted model: drift detection and refits."""

import warnings
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.harness import (
    Options,
    Table,
    create_temp_directory,
    format_ratio,
    format_seconds,
    make_blobs,
    measure_best,
    to_arrow,
)
from benchmarks.in_memory import FLIGHT_COLUMNS, load_flights
from dfcm import FuzzyCMeans
from dfcm.api.inputs import open_prediction_input
from dfcm.cli.commands.predict import predict_files
from dfcm.persistence.model_file import load_model
from dfcm.pipeline.engines import Observer
from dfcm.settings import Settings


def _has_drift_warning(model: FuzzyCMeans, rows: pd.DataFrame) -> bool:
    messages = model._run_prediction(open_prediction_input(model, rows)).summary.warnings
    return any("drift" in message or "far from" in message for message in messages)


def _has_same_cluster_order(original: FuzzyCMeans, refit: FuzzyCMeans, stds: np.ndarray) -> bool:
    costs = cdist(original.cluster_centers_ / stds, refit.cluster_centers_ / stds, "sqeuclidean")
    return bool(np.equal(*linear_sum_assignment(costs)).all())


def measure_drift_accuracy(_: Options) -> Table:
    """Drift detection and refits on the flights, including missing values, with c = 6"""
    yield ["trial", "correct"]
    table, half_results, batch_results = load_flights(), [], []
    for seed in range(20):
        rows = table.sample(frac=1, random_state=seed)
        old, new = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        model = FuzzyCMeans(6, scale="auto").fit(old)
        half_results.append(not _has_drift_warning(model, new))
        batches = (new[start : start + 10] for start in range(0, 500, 10))
        batch_results += [not _has_drift_warning(model, batch) for batch in batches]
    rescaled_results = [
        model.drift(new.assign(**{name: new[name] * factor}))["features"] == [name]
        for name in FLIGHT_COLUMNS
        for factor in (1 / 60, 60, 1000, np.nan)
    ]
    samples = [table.sample(5000, random_state=seed) for seed in range(12)]
    with warnings.catch_warnings(action="ignore"):
        refits = [FuzzyCMeans(init=model).fit(sample) for sample in samples]
    refit_results = [_has_same_cluster_order(model, refit, table.std().values) for refit in refits]
    for name, results in (
        ("no drift between two random halves", half_results),
        ("no drift in a batch of 10 rows", batch_results),
        ("only the rescaled or all-missing feature is reported", rescaled_results),
        ("a refit on 5,000 rows preserves the cluster numbering", refit_results),
    ):
        yield [name, f"{sum(results):,} of {len(results):,}"]


def _run_without_drift_check(predict) -> None:
    no_sampler = mock.Mock(from_total_importance=lambda *_: None)
    with (
        mock.patch("dfcm.pipeline.predict.Sampler", no_sampler),
        mock.patch("dfcm.api.estimator.open_and_check_drift", open_prediction_input),
    ):
        predict()


def _measure_drift_overhead(predict) -> str:
    seconds, baseline = measure_best(9, predict, partial(_run_without_drift_check, predict))
    return f"{format_seconds(seconds)}, {format_ratio(seconds / baseline)}"


def measure_drift_cost(options: Options) -> Table:
    """Time of `predict`, and its ratio to the time without the drift check"""
    yield ["rows x features, c", "Parquet to Parquet", "with `--format none`", "array in Python"]
    for n, d, c in ((336_776, 6, 6), (5_000_000, 3, 4), (200_000, 384, 20)):
        with create_temp_directory(options, 2) as directory:
            X = make_blobs(n, d, c)
            pq.write_table(to_arrow(X), path := directory / "new.parquet", row_group_size=100_000)
            FuzzyCMeans(c).fit(path).save(directory / "model.json")
            fitted, calls = load_model(str(directory / "model.json")), []
            for format in (None, "none"):
                settings = Settings(output=str(directory / "out"), overwrite=True, format=format)
                calls.append(partial(predict_files, fitted, [str(path)], settings, Observer()))
            calls.append(partial(FuzzyCMeans(c).fit(X).predict, X))
            yield [f"{n:,} x {d}, {c}", *map(_measure_drift_overhead, calls)]
