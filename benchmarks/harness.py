"""Timing, synthetic data and table formatting for the benchmarks.

Throughout the benchmarks, n is the number of rows, d of features and c of clusters.
"""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dfcm import FuzzyCMeans

N_THREADS = 2


@dataclass(frozen=True)
class Options:
    pixels_file: Path | None
    scratch_directory: Path | None
    labeled_directory: Path | None
    brain_directory: Path | None


Table = Iterator[list[str]]
"""The header of a table, then its rows."""

Runner = Callable[[int], object]
"""A function that runs the given number of iterations."""


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_best(repeats: int, *functions: Callable[[], object]) -> list[float]:
    """Return each function's minimum time. Runs are interleaved, so load affects all alike."""
    return np.min([list(map(measure_seconds, functions)) for _ in range(repeats)], axis=0).tolist()


def measure_iteration_times(runners: list[tuple[Runner, int]], repeats: int = 3) -> list[float]:
    """Return the marginal time per iteration of each (runner, n_iter) pair, without setup."""
    calls = (partial(run, count) for run, n_iter in runners for count in (1, 1 + n_iter))
    short, long = np.reshape(measure_best(repeats, *calls), (-1, 2)).T
    return ((long - short) / [n_iter for _, n_iter in runners]).tolist()


def measure_iteration_time(run: Runner, n_iter: int, repeats: int = 3) -> float:
    return measure_iteration_times([(run, n_iter)], repeats)[0]


def build_runner(X, init_centers: np.ndarray, **options) -> Runner:
    """Return a runner of the classic solver, called through the estimator."""
    options = {"m": 2, "init": init_centers, "solver": "classic", "tol": 0} | options
    return lambda n_iter: FuzzyCMeans(len(init_centers), max_iter=n_iter, **options).fit(X)


def format_seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def format_speedup(speedup: float) -> str:
    return f"{speedup:.3g}x"


def format_ratio(ratio: float) -> str:
    return f"{ratio:.2f}x"


def format_disk_size(path: Path) -> str:
    return f"{sum(file.stat().st_size for file in [path, *path.rglob('*')]) / 1e9:.1f} GB"


def make_blobs(
    n: int, d: int, c: int, seed: int = 0, spread: float = 2, dtype=np.float64
) -> np.ndarray:
    """Return isotropic Gaussian clusters. Their centers do not depend on `seed`."""
    centers = np.random.default_rng([d, c]).normal(0, spread, (c, d)).astype(dtype)
    rng = np.random.default_rng(seed)
    return centers[rng.integers(c, size=n)] + rng.standard_normal((n, d), dtype)


def to_arrow(X: np.ndarray) -> pa.Table:
    return pa.table(list(X.T), names=[f"x{k}" for k in range(X.shape[1])])


def write_partitions(
    directory: Path, n_files: int, n: int, d: int, c: int, dtype=np.float64
) -> Path:
    """Write `n_files` Parquet files of `n` rows each."""
    directory.mkdir(exist_ok=True)
    for index in range(n_files):
        table = to_arrow(make_blobs(n, d, c, index, dtype=dtype))
        pq.write_table(table, directory / f"part.{index}.parquet", use_dictionary=False)
    return directory


@contextlib.contextmanager
def create_temp_directory(options: Options, gigabytes: float) -> Iterator[Path]:
    """Create a temporary directory, or exit unless its disk has room for `gigabytes`."""
    with tempfile.TemporaryDirectory(prefix="dfcm-bench-", dir=options.scratch_directory) as name:
        if shutil.disk_usage(name).free < gigabytes * 1.2e9:
            raise SystemExit(f"{name} needs {gigabytes} GB free. Set a directory with --scratch.")
        yield Path(name)
