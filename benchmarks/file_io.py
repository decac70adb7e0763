"""Startup time, file input and output, and download volume."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import s3fs

from benchmarks.harness import (
    N_THREADS,
    Options,
    Table,
    build_runner,
    create_temp_directory,
    format_ratio,
    format_seconds,
    make_blobs,
    measure_best,
    measure_iteration_time,
    measure_seconds,
    to_arrow,
    write_partitions,
)
from dfcm import FuzzyCMeans
from dfcm.cli.commands.predict import predict_files
from dfcm.datasets.paths import open_input
from dfcm.execution.engine import Engine
from dfcm.persistence.model_file import load_model
from dfcm.pipeline.engines import Observer
from dfcm.settings import Settings
from tests.helpers import DFCM, IRIS, Cluster, measure_command
from tests.servers import S3Server


def _format_row(name: str, seconds: float, baseline_name: str, baseline: float) -> list[str]:
    baseline_text = f"{baseline_name}, {format_seconds(baseline)}"
    return [name, format_seconds(seconds), baseline_text, format_ratio(seconds / baseline)]


def measure_startup(options: Options) -> Table:
    """Startup time of the command"""
    yield ["command", "dfcm", "baseline", "time ratio"]
    run = partial(subprocess.run, check=True, capture_output=True)
    fit = [*DFCM, "fit", IRIS, "-c", "3"]
    imports = [sys.executable, "-c", "import dask.array, numba, pandas, pyarrow"]
    calls = (partial(run, command) for command in (imports, fit, [*DFCM, "--help"]))
    import_seconds, fit_seconds, help_seconds = measure_best(9, *calls)
    baseline_name = "importing dask.array, numba, pandas and pyarrow"
    yield _format_row("`dfcm fit` on iris", fit_seconds, baseline_name, import_seconds)
    yield _format_row("`dfcm --help`", help_seconds, "the same imports", import_seconds)
    with create_temp_directory(options, 0) as empty_cache:
        env = os.environ | {"NUMBA_CACHE_DIR": str(empty_cache)}
        seconds = measure_seconds(partial(run, fit, env=env))
    yield ["`dfcm fit` on iris, with an empty JIT cache", format_seconds(seconds), "", ""]


def _decode_parquet_files(directory: Path) -> None:
    def decode(path: Path) -> int:
        return pq.ParquetFile(path).read(use_threads=False).num_rows

    with ThreadPoolExecutor(N_THREADS) as pool:
        list(pool.map(decode, sorted(directory.iterdir())))


def _load_dataset(path: Path) -> None:
    with Engine() as engine:
        open_input([str(path)], Settings()).load(engine, 1, cache=True)


def measure_file_io(options: Options) -> Table:
    """Reading and writing files"""
    yield ["job", "dfcm", "baseline", "time ratio"]
    with create_temp_directory(options, 8) as directory:
        data, init = write_partitions(directory / "data", 20, 10**6, 8, 10), make_blobs(10, 8, 10)
        (baseline,) = measure_best(5, partial(_decode_parquet_files, data))
        seconds = measure_iteration_time(build_runner(data, init, memory_limit="600MB"), 4)
        name = "streamed iteration, 20M x 8, c = 10"
        yield _format_row(name, seconds, "decoding with pyarrow", baseline)

        models = [FuzzyCMeans(c, memory_limit="600MB") for c in ("2..10", 6)]
        seconds, baseline = measure_best(2, *(partial(model.fit, data) for model in models))
        yield _format_row("streamed sweep of 2..10", seconds, "one fit with c = 6", baseline)

        table = to_arrow(make_blobs(3 * 10**6, 8, 6))
        table = table.append_column("id", pa.array(range(len(table))))
        pa.csv.write_csv(table, csv_path := directory / "table.csv")
        pq.write_table(table, parquet_path := directory / "table.parquet", row_group_size=250_000)
        loads = (partial(load, csv_path) for load in (_load_dataset, pa.csv.read_csv))
        seconds, baseline = measure_best(5, *loads)
        yield _format_row("loading CSV, 3M x 9", seconds, "`pyarrow.csv.read_csv`", baseline)

        FuzzyCMeans(6).fit(parquet_path).save(directory / "model.json")
        fitted, output = load_model(str(directory / "model.json")), directory / "out"
        settings = Settings(output=str(output), overwrite=True)
        for name, path, read, write, filename in (
            ("Parquet", parquet_path, pq.read_table, pq.write_table, "memberships"),
            ("CSV", csv_path, pa.csv.read_csv, pa.csv.write_csv, "memberships.csv"),
        ):
            predict = partial(predict_files, fitted, [str(path)], settings, Observer())
            predict()
            write_copy = partial(write, read(output / filename), directory / "copy")
            seconds, baseline = measure_best(3, predict, lambda: (read(path), write_copy()))  # noqa: B023
            yield _format_row(f"`predict`, {name} to {name}", seconds, "pyarrow I/O only", baseline)


def _sum_column_bytes(path: Path, prefixes: str) -> int:
    """Return the compressed size of the Parquet columns that start with one of `prefixes`."""
    footers = map(pq.read_metadata, path.iterdir() if path.is_dir() else [path])
    return sum(
        column["total_compressed_size"]
        for footer in footers
        for group in footer.to_dict()["row_groups"]
        for column in group["columns"]
        if column["path_in_schema"].startswith(tuple(prefixes.split(",")))
    )


def measure_downloads(options: Options) -> Table:
    """Bytes downloaded from an S3 server on loopback, relative to the minimum required"""
    yield ["input", "job", "passes over the input", "downloaded", "ratio to the minimum"]
    table = to_arrow(make_blobs(10**6, 8, 6)).append_column("id", pa.array(range(10**6)))
    inputs = {"one.parquet": "Parquet", "parts": "200 Parquet files", "one.csv": "CSV"}
    with (
        create_temp_directory(options, 1) as directory,
        S3Server().run() as server,
        Cluster(directory) as cluster,
    ):
        filesystem = s3fs.S3FileSystem(**server.options)
        filesystem.mkdir("bucket")
        pq.write_table(table, directory / "one.parquet", row_group_size=100_000)
        pa.csv.write_csv(table, directory / "one.csv")
        write_partitions(directory / "parts", 200, 5000, 8, 6)
        storage_flags = ["--storage-options", json.dumps(server.options)]
        jobs = {
            "fit": [],
            "two columns": ["--columns", "x2,x5"],
            "passthrough columns": ["-o", directory / "out", "--overwrite", "--keep", "all"],
            "on two workers": ["--scheduler", cluster.file],
        }
        for name, description in inputs.items():
            filesystem.put(str(directory / name), f"bucket/{name}", recursive=True)
            size = filesystem.du(f"bucket/{name}")
            for job, flags in jobs.items():
                n_passes = 2 if job == "passthrough columns" else 1
                min_bytes = size * n_passes
                if name != "one.csv" and n_passes == 1:
                    prefixes = flags[1] if job == "two columns" else "x"
                    min_bytes = _sum_column_bytes(directory / name, prefixes)
                server.downloads.clear()
                measure_command("fit", f"s3://bucket/{name}", "-c", 6, *storage_flags, *flags)
                yield [
                    f"{description}, {size / 1e6:.0f} MB",
                    job,
                    str(n_passes),
                    f"{server.sent / 1e6:.0f} MB",
                    format_ratio(server.sent / min_bytes),
                ]
