import json
import subprocess
import sys
import time
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

ROOT = Path(__file__).parent.parent
IRIS, SONAR, CONFIGS = ROOT / "examples/iris.csv", ROOT / "examples/sonar.csv", ROOT / "configs"
DFCM = [sys.executable, "-m", "dfcm"]


def read_iris():
    return pd.read_csv(IRIS).iloc[:, :4].to_numpy()


def generate_blobs(n, d, c, seed=0, spread=6.0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(c, size=n)
    return rng.normal(0, spread, (c, d))[labels] + rng.normal(size=(n, d)), labels


def to_frame(X):
    return pd.DataFrame(X, columns=[f"x{k}" for k in range(X.shape[1])])


def write_parts(table, directory, n_parts, **options):
    directory.mkdir(parents=True, exist_ok=True)
    for k, rows in enumerate(np.array_split(np.arange(len(table)), n_parts)):
        part = pa.Table.from_pandas(table.iloc[rows], preserve_index=False)
        pq.write_table(part, directory / f"part.{k}.parquet", **options)
    return directory


def assert_same_centers(actual, expected, atol):
    """Compare centers up to their order."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert_allclose(actual, expected[linear_sum_assignment(cdist(actual, expected))[1]], 0, atol)


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result


class Cluster:
    """`dask scheduler` and two `dask worker` processes on loopback."""

    def __init__(self, directory, n_workers=2, env=None, protocol="tcp", memory="2GB", nanny=False):
        self.directory, self.n_workers, self.env, self.protocol = (
            directory,
            n_workers,
            env,
            protocol,
        )
        self.options = ["--nthreads", 1, "--memory-limit", memory, *["--no-nanny"] * (not nanny)]
        self.file, self.processes, self.workers = directory / "scheduler.json", [], {}

    def _start(self, *arguments, env=None):
        command = [sys.executable, "-m", "dask", *map(str, arguments), "--host", "127.0.0.1"]
        command += ["--protocol", self.protocol, "--scheduler-file", str(self.file)]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        with open(self.directory / f"{len(self.processes)}.log", "w") as log:
            process = subprocess.Popen(command, stderr=log, cwd=self.directory, env=env or self.env)
        self.processes.append(process)
        return process

    def __enter__(self):
        try:
            self._start("scheduler", "--port", "0")
            wait_until(lambda: self.file.exists() and self.file.read_text().endswith("}"))
            self.address = json.loads(self.file.read_text())["address"]
            self.client = distributed.Client(self.address, set_as_default=False)
            self.restore_workers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def add_worker(self, env=None):
        name = f"worker-{len(self.processes)}"
        options = [*self.options, "--name", name]
        self.workers[name] = self._start("worker", *options, "--local-directory", name, env=env)
        return name

    def get_addresses(self):
        workers = self.client.scheduler_info()["workers"]
        return {worker["name"]: address for address, worker in workers.items()}

    def restore_workers(self):
        while len(self.workers) < self.n_workers:
            self.add_worker()
        wait_until(lambda: self.get_addresses().keys() == self.workers.keys())

    def kill(self, name):
        process = self.workers.pop(name)
        process.kill()
        process.wait()

    def find_busy_workers(self, prefix):
        """Return the workers that are processing a task whose key contains `prefix`."""
        names = {address: name for name, address in self.get_addresses().items()}
        processing = self.client.processing().items()
        return [names[at] for at, keys in processing if any(prefix in str(key) for key in keys)]

    def count_tasks(self):
        return self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    def __exit__(self, *_):
        if hasattr(self, "client"):
            self.client.close()
        for process in self.processes:
            if process.poll() is None:
                for child in psutil.Process(process.pid).children():  # a nanny's worker
                    child.kill()
            process.kill()
            process.wait()


def generate_three_clusters():
    """Return 60 rows of three features, in three separated clusters of 20."""
    rng = np.random.default_rng(0)
    centers = np.array([[2, 12, 22], [12, 22, 2], [22, 2, 12]])
    return to_frame(centers[np.arange(60) % 3] + rng.normal(0, 0.5, (60, 3)).round(3))


def read_directory(directory):
    return {
        str(p.relative_to(directory)): p.read_bytes() for p in directory.rglob("*") if p.is_file()
    }


# A child inherits its parent's peak RSS, so a small intermediate process measures it.
_MEASURE_SCRIPT = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def measure_command(*arguments):
    """Run dfcm. Returns its summary, the seconds, and its peak resident memory in MB."""
    line = [sys.executable, "-c", _MEASURE_SCRIPT, *DFCM, *map(str, arguments), "--json", "--quiet"]
    start = time.perf_counter()
    summary, peak = subprocess.check_output(line, text=True, stderr=subprocess.PIPE).splitlines()
    return json.loads(summary), time.perf_counter() - start, round(int(peak) * 1024 / 1e6)


def write_long_column_table(path, n_rows, kind):
    """Four features, and a note of 2 kB or an embedding of 768 numbers, in large row groups."""
    rng, n = np.random.default_rng(0), min(n_rows, 200_000)
    if kind == "embedding":
        long = pa.FixedSizeListArray.from_arrays(rng.random(n * 768, np.float32), 768)
    else:
        letters = rng.integers(97, 123, (n if kind == "text" else 7, 2000), np.uint8)
        long = pa.array(letters.view("S2000").ravel()).cast(pa.string())
        long = long.take(np.arange(n) % len(long))
    table = pa.Table.from_pandas(to_frame(generate_blobs(n, 4, 3)[0])).append_column("long", long)
    opener = pa.csv.CSVWriter if path.suffix == ".csv" else pq.ParquetWriter
    with opener(path, table.schema) as writer:
        for _ in range(n_rows // n):
            writer.write_table(table)
    return path


def generate_image(shape, n_bands=3, noise=4.0, seed=0):
    """Return a channels-last image with three region classes, and each pixel's label."""
    rng = np.random.default_rng(seed)
    field = gaussian_filter(rng.normal(size=shape), 3)
    labels = np.digitize(field, np.quantile(field, [0.3, 0.65])) + 1
    levels = np.array([[0, 0, 0, 0], [50, 70, 190, 90], [120, 180, 60, 130], [190, 90, 120, 60]])
    image = levels[labels, :n_bands] + rng.normal(0, noise, (*shape, n_bands))
    return image.clip(1, 255).astype(np.uint8), labels
