"""Each option and command at several data sizes, to detect poor scaling."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from benchmarks.harness import (
    Options,
    Table,
    create_temp_directory,
    format_seconds,
    make_blobs,
    measure_best,
    to_arrow,
)
from dfcm import FuzzyCMeans
from tests.helpers import measure_command, to_frame

SHAPES = [(1000, 8, 6), (10**6, 8, 6), (10**7, 8, 6), (10**5, 8, 300), (20_000, 2000, 6)]
_MEMBERSHIP_STOPPING = {"stop": "memberships-max", "tol": 0, "max_iter": 10, "n_init": 1}
CASES = {
    "default": {},
    "10% missing": {},
    "weights": {},
    "a categorical column": {"categories": "kind"},
    "`--log all`": {"log": "all"},
    "`--scale rank`": {"scale": "rank"},
    "`--scale rows`": {"scale": "rows"},
    "PCA": {"pca": 0.95},
    "cosine": {"metric": "cosine", "scale": "none"},
    "10 iterations, `memberships-max`": _MEMBERSHIP_STOPPING,
    "sweep of five cluster counts": {},
    "`--stability`": {"stability": True},
    "noise": {"variant": "noise"},
    "possibilistic": {"variant": "possibilistic"},
    "PFCM": {"variant": "pfcm"},
    "kernel": {"variant": "kernel"},
    "Gustafson-Kessel (PCA to 8)": {"variant": "gustafson-kessel", "pca": 8},
    "Gath-Geva (PCA to 8)": {"variant": "gath-geva", "pca": 8},
}


def _measure_cell(python_call, *command: object) -> str:
    """Return the times of a Python call and of the equivalent command. Either may be absent."""
    times = measure_best(2, python_call) if python_call else []
    times += [measure_command(*command)[1]] if command else []
    return " / ".join(map(format_seconds, times))


def _measure_fit(case: str, X: np.ndarray, c: int, directory: Path) -> str:
    options, path, weights, table = CASES[case], directory / "data.parquet", None, None
    flags = [f"--{k.replace('_', '-')}={x}".removesuffix("=True") for k, x in options.items()]
    if case == "10% missing":
        table = to_arrow(X := np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X))
    if case == "weights":
        weights, flags = np.abs(X[:, 0]), ["--weights=w"]
        table = to_arrow(X).append_column("w", [weights])
    if case == "a categorical column":
        column = pd.Categorical.from_codes((X[:, :3] > 0).sum(axis=1), list("abcd"))
        table = to_arrow(X).append_column("kind", [column.tolist()])
        X = to_frame(X).assign(kind=column)
    if table:
        pq.write_table(table, path := directory / "other.parquet", row_group_size=250_000)
    clusters = f"{c - 2}..{c + 2}" if case.startswith("sweep") else c
    model = FuzzyCMeans(clusters, **{"scale": "standard"} | options)
    command = "fit", path, "-c", clusters, "-o", directory / "out", "--overwrite", *flags
    return _measure_cell(partial(model.fit, X, sample_weight=weights), *command)


def _measure_other_commands(X: np.ndarray, c: int, directory: Path) -> dict[str, str]:
    path, model_path, table = directory / "data.parquet", directory / "model", to_frame(X)
    measure_command("fit", path, "-c", c, "-o", model_path)
    model, median = FuzzyCMeans(c, scale="standard").fit(table), float(np.median(X[:, 0]))
    filtered = FuzzyCMeans(c, scale="standard", filters=[("x0", ">", median)])
    where, output = ("-c", c, "--where", f"x0 > {median}"), ("-o", directory / "out", "--overwrite")
    return {
        "`--where`, selecting half of a file": _measure_cell(
            partial(filtered.fit, path), "fit", path, *where, *output
        ),
        "refit": _measure_cell(
            partial(FuzzyCMeans(init=model).fit, table), "fit", path, "--init", model_path, *output
        ),
        "`predict`": _measure_cell(
            partial(model.predict, table), "predict", model_path, path, "-o", directory / "new"
        ),
        "`assign`": _measure_cell(partial(model.assign, table)),
        "`report`": _measure_cell(
            partial(model.report, directory / "page.html"), "report", model_path
        ),
        "`inspect`": _measure_cell(None, "inspect", path),
    }


def measure_scaling(options: Options) -> Table:
    """Time by data size: a Python call in memory / the command from Parquet to Parquet"""
    yield ["case", *(f"{n:,} x {d:,}, c = {c}" for n, d, c in SHAPES)]
    with create_temp_directory(options, 6) as root:
        datasets = [(make_blobs(n, d, c, spread=3), c, root / f"{n}-{d}") for n, d, c in SHAPES]
        for X, _, directory in datasets:
            directory.mkdir()
            pq.write_table(to_arrow(X), directory / "data.parquet", row_group_size=250_000)
        for case in CASES:
            yield [case, *(_measure_fit(case, *dataset) for dataset in datasets)]
        columns = [_measure_other_commands(*dataset) for dataset in datasets]
        yield from ([case, *(column[case] for column in columns)] for case in columns[0])
