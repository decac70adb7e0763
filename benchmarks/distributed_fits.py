"""Fits on a Dask scheduler and worker processes on this machine."""

import time
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
import pyarrow.parquet as pq

from benchmarks.baselines import fit_dask_array
from benchmarks.harness import (
    Options,
    Table,
    create_temp_directory,
    format_disk_size,
    format_ratio,
    format_seconds,
    format_speedup,
    make_blobs,
    measure_best,
    write_partitions,
)
from dfcm import FuzzyCMeans
from dfcm.execution.arrays import ArrayChunk
from dfcm.execution.dataset import Dataset
from dfcm.execution.distributed.engine import DistributedEngine
from dfcm.execution.engine import Engine
from dfcm.models.fcm import Model
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.settings import Settings
from dfcm.solver.passes import Pass
from tests.helpers import Cluster, measure_command

_PROJECTED_WORKERS, _PROJECTED_BYTES = 100, 10**13


def _measure_dask_array_fit(directory: Path, n: int, d: int, c: int) -> tuple[float, int]:
    """Return the time and the number of passes. Each file in `directory` has `n` rows."""
    start = time.perf_counter()
    read = dask.delayed(lambda path: np.column_stack(pq.read_table(path).columns))
    blocks = [da.from_delayed(read(path), (n, d), float) for path in sorted(directory.iterdir())]
    _, n_passes = fit_dask_array(da.concatenate(blocks), c)
    return time.perf_counter() - start, n_passes


def _read_peak_megabytes() -> int:
    with open("/proc/self/status") as status:
        return next(round(int(line.split()[1]) * 1024 / 1e6) for line in status if "VmHWM" in line)


def measure_cluster(options: Options) -> Table:
    """Two workers with one thread each"""
    yield ["job", "dfcm", "baseline", "result"]
    with create_temp_directory(options, 4) as root, Cluster(root, memory="4GB") as cluster:
        data = write_partitions(root / "data", 20, 10**6, 8, 6)
        command = ["fit", data, "-c", 6, "-m", 2, "-o", root / "out", "--overwrite"]
        times = [
            [measure_command(*command, *flags)[1] for flags in (["--scheduler", cluster.file], [])]
            for _ in range(4)
        ]
        seconds, local_seconds = np.min(times, axis=0)
        yield [
            f"fit and label {format_disk_size(data)}",
            format_seconds(seconds),
            f"two local threads {format_seconds(local_seconds)}",
            f"time ratio {format_ratio(seconds / local_seconds)}",
        ]

        (seconds,) = measure_best(3, partial(FuzzyCMeans(6, m=2, scale="standard").fit, data))
        baseline, n_passes = _measure_dask_array_fit(data, 10**6, 8, 6)
        yield [
            "fit the same data on local threads",
            format_seconds(seconds),
            f"plain `dask.array` {format_seconds(baseline)}, {n_passes} passes",
            f"speedup {format_speedup(baseline / seconds)}",
        ]

    with (
        create_temp_directory(options, 11) as root,
        Cluster(root, memory="600MB", nanny=True) as cluster,
    ):
        data, addresses = write_partitions(root / "data", 48, 10**6, 16, 6), cluster.get_addresses()
        seconds = measure_command(
            "fit", data, "-c", 6, "-o", root / "out", "--scheduler", cluster.file
        )[1]
        peak = max(cluster.client.run(_read_peak_megabytes).values())
        outcome = "no restart" if cluster.get_addresses() == addresses else "a worker restarted"
        name = f"fit and label {format_disk_size(data)} on workers with 600 MB"
        yield [name, format_seconds(seconds), "", f"{outcome}; peak {peak} MB"]


def _format_cost(name: str, n_chunks: int, chunk_seconds: float, chunk_bytes: float) -> list[str]:
    times = format_seconds(chunk_seconds * n_chunks), format_seconds(chunk_seconds)
    return [name, *times, f"{chunk_bytes * n_chunks / 1e6:.3g} MB", f"{chunk_bytes / 1e3:.1f} kB"]


def measure_scheduler(options: Options) -> Table:
    """Scheduler overhead of one pass, with 16 features and c = 10"""
    yield ["chunks", "scheduler CPU time", "per chunk", "network traffic", "per chunk"]
    X = make_blobs(16, 16, 10)
    data_pass = Pass(Preprocessor.create_identity(16), [Model(X[:10] + 0.1, 2.0)])
    with create_temp_directory(options, 0) as directory, Cluster(directory) as cluster:
        scheduler = psutil.Process(cluster.processes[0].pid)

        def read_counters() -> np.ndarray:
            """Return the scheduler's CPU seconds and the bytes sent over loopback."""
            time.sleep(0.5)  # until the scheduler has deleted the released tasks
            bytes_sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
            return np.array([sum(scheduler.cpu_times()[:2]), bytes_sent])

        for n_chunks in (100, 1000, 10_000):
            with DistributedEngine(cluster.client, Settings()) as engine:
                chunks = engine.scatter_chunks([ArrayChunk(X) for _ in range(n_chunks)])
                dataset = Dataset(engine, chunks, [len(X)] * n_chunks, 16, X.dtype)
                data_pass.run(dataset)
                repeats, before = max(2, 2000 // n_chunks), read_counters()
                for _ in range(repeats):
                    data_pass.run(dataset)
                per_chunk = (read_counters() - before) / (repeats * n_chunks)
            yield _format_cost(f"{n_chunks:,}", n_chunks, *per_chunk)
    n_chunks = _PROJECTED_BYTES // Engine.max_chunk_bytes
    name = f"{n_chunks:,}: a projection for 10 TB on {_PROJECTED_WORKERS} workers"
    yield _format_cost(name, n_chunks, *per_chunk)
