"""Inputs many times larger than the memory limit."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.harness import (
    Options,
    Table,
    create_temp_directory,
    format_disk_size,
    format_ratio,
    format_seconds,
    make_blobs,
    to_arrow,
    write_partitions,
)
from tests.helpers import measure_command, write_long_column_table

_HEADER = ["input", "rows", "passes", "time", "peak resident memory"]


class CommandResult(NamedTuple):
    input_size: str
    n_rows: int
    n_passes: int
    seconds: float
    peak_megabytes: int

    def format_cost(self) -> str:
        return f"{format_seconds(self.seconds)}, {self.peak_megabytes} MB"

    def format_row(self, name: str) -> list[str]:
        cost = format_seconds(self.seconds), f"{self.peak_megabytes} MB"
        return [f"{name}, {self.input_size}", f"{self.n_rows:,}", str(self.n_passes), *cost]


def run_fit_command(path: Path, c: int, *flags: object) -> CommandResult:
    """Run `dfcm fit` with `--memory-limit 1GB`, and delete its output."""
    output, limits = path.parent / "out", ["--memory-limit", "1GB", "--scratch", path.parent]
    summary, seconds, peak = measure_command("fit", path, "-c", c, "-o", output, *limits, *flags)
    shutil.rmtree(output)
    size = format_disk_size(path)
    return CommandResult(size, summary["n_rows"], summary["n_iter"], seconds, peak)


def _write_csv(path: Path) -> Path:
    """Write 20 million rows, gzipped if `path` ends in .gz."""
    with open(path, "wb") as file:
        for seed in range(20):
            buffer, options = pa.BufferOutputStream(), pa.csv.WriteOptions(include_header=seed == 0)
            pa.csv.write_csv(to_arrow(make_blobs(10**6, 8, 6, seed)), buffer, options)
            text = buffer.getvalue()
            file.write(pa.Codec("gzip", 1).compress(text) if path.suffix == ".gz" else text)
    return path


def measure_large_inputs(options: Options) -> Table:
    """`dfcm fit --memory-limit 1GB`, including the memberships output"""
    yield _HEADER
    with create_temp_directory(options, 20) as directory:
        path = write_partitions(directory / "data", 80, 10**6, 16, 6)
        yield run_fit_command(path, 6).format_row("Parquet directory")
    with create_temp_directory(options, 4) as directory:
        table = to_arrow(make_blobs(2 * 10**7, 8, 6))
        pq.write_table(table, path := directory / "one.parquet", row_group_size=len(table))
        yield run_fit_command(path, 6).format_row("Parquet, one row group")
        del table
        path = write_partitions(directory / "tiny", 4000, 500, 8, 6)
        yield run_fit_command(path, 6).format_row("4,000 Parquet files")
    with create_temp_directory(options, 8) as directory:
        table = to_arrow(make_blobs(200_000, 2000, 6, dtype=np.float32))
        pq.write_table(table, path := directory / "wide.parquet")
        del table
        yield run_fit_command(path, 6).format_row("2,000 columns in one row group")
    with create_temp_directory(options, 4) as directory:
        X = make_blobs(10**6, 384, 20, dtype=np.float32)
        table = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(X.ravel(), 384)})
        pq.write_table(table, path := directory / "embeddings.parquet", row_group_size=100_000)
        result = run_fit_command(path, 20, "--metric", "cosine")
        yield result.format_row("384-dimensional embeddings, cosine")
    for name, filename in (("CSV", "table.csv"), ("the same CSV, gzipped", "table.csv.gz")):
        with create_temp_directory(options, 10) as directory:
            yield run_fit_command(_write_csv(directory / filename), 6).format_row(name)


def measure_passthrough(options: Options) -> Table:
    """Four features and a large passthrough column, with `--memory-limit 650MB`"""
    yield ["passthrough column", "input", "rows", "time", "peak resident memory"]
    flags = ["-c", 3, "--columns", "x0,x1,x2,x3", "--memory-limit", "650MB"]
    for column_type, suffix in (("text", "parquet"), ("text", "csv"), ("embedding", "parquet")):
        for n_rows in (400_000, 4_000_000):
            with create_temp_directory(options, 27) as directory:
                path = write_long_column_table(directory / f"t.{suffix}", n_rows, column_type)
                _, seconds, peak = measure_command("fit", path, *flags, "-o", directory / "out")
                yield [
                    "2 kB of text" if column_type == "text" else "768 float32",
                    f"{'CSV' if suffix == 'csv' else 'Parquet'}, {format_disk_size(path)}",
                    f"{n_rows:,}",
                    format_seconds(seconds),
                    f"{peak} MB",
                ]


def measure_billion_rows(options: Options) -> Table:
    """Four float32 features, c = 8, with `--memory-limit 1GB --format none`"""
    yield [*_HEADER, "time per row"]
    with create_temp_directory(options, 17) as directory:
        for n_files in (20, 200):
            path = write_partitions(directory / "data", n_files, 5 * 10**6, 4, 8, np.float32)
            result = run_fit_command(path, 8, "--format", "none")
            nanoseconds = result.seconds / result.n_rows * 1e9
            yield [*result.format_row("Parquet directory"), f"{nanoseconds:.0f} ns"]


def measure_categories(options: Options) -> Table:
    """10,000,000 rows with five numeric and five 4-level categorical columns, in 1 GB"""
    yield ["input", "categorical columns", "one-hot encoded as 25 numeric columns", "time ratio"]
    rng, n, levels = np.random.default_rng(0), 10**6, pa.array(["north", "south", "east", "west"])
    with create_temp_directory(options, 8) as directory:
        for seed in range(10):
            X = make_blobs(n, 5, 4, seed)
            codes = np.where(
                rng.random((n, 5)) < 0.7, (X > 0) + 2 * (X[:, :1] > 1), rng.integers(4, size=(n, 5))
            )
            mixed = to_arrow(X)
            for k in range(5):
                mixed = mixed.append_column(f"category{k}", levels.take(codes[:, k]))
            encoded = to_arrow(np.c_[X, np.eye(4)[codes].reshape(n, -1)])
            for name, table in (("mixed", mixed), ("encoded", encoded)):
                (directory / name).mkdir(exist_ok=True)
                pq.write_table(table, directory / name / f"part.{seed}.parquet")
        result = run_fit_command(directory / "mixed", 4, "--categories", "auto")
        baseline = run_fit_command(directory / "encoded", 4)
        ratio = format_ratio(result.seconds / baseline.seconds)
        yield ["Parquet", result.format_cost(), baseline.format_cost(), ratio]
