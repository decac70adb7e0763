"""Fits on real `dask scheduler` and `dask worker` processes, with failures and interruptions."""

import gc
import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
import urllib.request
from functools import partial

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import trustme
from distributed import WorkerPlugin
from numpy.testing import assert_allclose, assert_array_equal

from dfcm import FuzzyCMeans, segment
from dfcm.cli.commands.fit import FitJob
from dfcm.pipeline.engines import Observer, open_engine
from dfcm.settings import Settings
from tests.datasets.images.test_files import TILES, read_tiff, write_tiff
from tests.helpers import (
    DFCM,
    IRIS,
    Cluster,
    generate_blobs,
    generate_image,
    to_frame,
    wait_until,
    write_parts,
)

pytestmark = pytest.mark.slow

N_ROWS = 1_500_000
# A fit that runs long enough to be interrupted.
LONG_FIT = ["-c", 12, "-m", 1.7, "--solver", "classic", "--n-init", 1, "--tol", 0, "--max-iter", 25]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    table = to_frame(generate_blobs(N_ROWS, 8, 5, spread=2)[0]).assign(id=np.arange(N_ROWS) * 3)
    return write_parts(table, tmp_path_factory.mktemp("data"), 12)


def read_results(directory):
    centers = json.loads((directory / "model.json").read_text())["summary"]["centers"]
    rows = pd.read_parquet(
        directory / "memberships", columns=["row", "id", "cluster", "membership"]
    )
    return centers, rows, sorted(os.listdir(directory))


@pytest.fixture(scope="module")
def reference(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    subprocess.run(
        [*DFCM, *map(str, ["fit", data, *LONG_FIT, "-o", directory, "--quiet"])], check=True
    )
    return read_results(directory)


def assert_matches_reference(directory, reference):
    centers, rows, names = read_results(directory)
    assert_allclose(centers, reference[0], rtol=0, atol=1e-9)
    pd.testing.assert_frame_equal(rows, reference[1], atol=1e-9)
    assert names == reference[2]
    assert all(name.startswith("part-") for name in os.listdir(directory / "memberships"))


def restore_sigint():
    """A background job inherits an ignored SIGINT, and would pass that on to its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def spawn():
    """Return a function that starts the command line in a subprocess."""
    processes = []

    def spawn_cli(*arguments):
        command = [*DFCM, *map(str, arguments)]
        options = {"stderr": subprocess.PIPE, "text": True, "preexec_fn": restore_sigint}
        processes.append(subprocess.Popen(command, **options))
        return processes[-1]

    yield spawn_cli
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def two_workers(cluster):
    cluster.restore_workers()
    yield cluster
    wait_until(lambda: cluster.count_tasks() == 0, 30)  # no task has leaked


def test_threads_processes_and_scheduler_give_same_centers(
    dfcm, data, two_workers, spawn, tmp_path
):
    expected = dfcm.fit(data, "-c", 5)

    actual = dfcm.fit(data, "-c", 5, "--scheduler", two_workers.file)
    assert_allclose(actual["centers"], expected["centers"], rtol=0, atol=1e-9)

    local = spawn("fit", data, "-c", 5, "--workers", 2, "-o", tmp_path)
    dashboard = re.search(r"http://127\.0\.0\.1:\d+/status", local.stderr.readline())[0]
    assert b"Dask" in urllib.request.urlopen(dashboard).read()
    assert local.wait() == 0
    assert_allclose(read_results(tmp_path)[0], expected["centers"], rtol=0, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_estimator_uses_current_client(two_workers):
    X, _ = generate_blobs(400_000, 4, 3)
    expected = FuzzyCMeans(3, variant="gustafson-kessel").fit(X)
    client = two_workers.client

    def count_transitions():
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.transition_counter)

    with client.as_current():
        for data in (X, da.from_array(X, (90_000, 4)), client.persist(da.from_array(X, 90_000))):
            before = count_transitions()
            model = FuzzyCMeans(3, variant="gustafson-kessel").fit(data)
            assert count_transitions() > before
            assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=0, atol=1e-9)
        assert_array_equal(client.compute(model.labels_).result(), expected.labels_)


def test_pca_on_cluster_matches_local_fit(dfcm, two_workers, tmp_path):
    write_parts(to_frame(generate_blobs(80_000, 120, 4, spread=1)[0]), tmp_path / "data", 2)
    command = [tmp_path / "data", "-c", 4, "--pca", 3]

    actual = dfcm.fit(*command, "--scheduler", two_workers.file)

    assert actual["n_iter"] > 1
    assert_allclose(actual["centers"], dfcm.fit(*command)["centers"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("phase", ["read", "survey", "iterate", "place"])
def test_fit_survives_worker_failure(dfcm, data, reference, two_workers, tmp_path, phase):
    class KillWorkerInPhase(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and f"dfcm-{phase}-" in str(key):
                threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGKILL)).start()

    async def install_plugin(dask_worker):
        await dask_worker.plugin_add(KillWorkerInPhase())

    name, address = two_workers.get_addresses().popitem()
    two_workers.client.run(install_plugin, workers=[address])
    two_workers.add_worker()

    dfcm.fit(data, *LONG_FIT, "--scheduler", two_workers.address, "-o", tmp_path)

    assert two_workers.workers.pop(name).wait(5) == -signal.SIGKILL
    assert_matches_reference(tmp_path, reference)


def test_fit_survives_retiring_worker_with_spilled_chunks(two_workers, tmp_path, monkeypatch):
    monkeypatch.setattr("dfcm.execution.distributed.engine.compute_cache_bytes", lambda *_: 0)
    monkeypatch.setattr(
        "dfcm.execution.distributed.engine.DistributedEngine.min_chunk_bytes", 2**18
    )
    X = generate_blobs(100_000, 3, 4, spread=2)[0]
    to_frame(X).to_csv(path := tmp_path / "t.csv", index=False)

    class RetireWorker(Observer):
        def on_pass(self, state):
            if state.n_iter == 1:
                name, address = two_workers.get_addresses().popitem()
                two_workers.client.retire_workers([address])
                two_workers.kill(name)

    settings = Settings(clusters=4, scheduler=two_workers.address)
    fitted = FitJob([str(path)], settings).run(partial(open_engine, settings), RetireWorker())

    expected = FuzzyCMeans(4, scale="standard").fit(X)
    assert fitted.summary.n_iter > 1 and len(two_workers.workers) == 1
    assert_allclose(fitted.summary.centers, expected.cluster_centers_, rtol=0, atol=1e-9)


def count_checkpointed_passes(directory):
    path = directory / "checkpoint.json"
    return json.loads(path.read_text())["state"]["n_iter"] if path.exists() else 0


@pytest.mark.parametrize(
    ("phase", "signal_number", "is_remote"),
    [
        ("fit", signal.SIGKILL, True),
        ("writing", signal.SIGKILL, True),
        ("fit", signal.SIGINT, True),
        ("writing", signal.SIGTERM, False),
    ],
)
def test_fit_resumes_after_client_is_signaled(
    dfcm, data, reference, two_workers, spawn, tmp_path, phase, signal_number, is_remote
):
    command = [
        "fit",
        data,
        *LONG_FIT,
        "-o",
        tmp_path,
        *["--scheduler", two_workers.file] * is_remote,
    ]
    client = spawn(*command)
    wait_until(lambda: count_checkpointed_passes(tmp_path) >= 2)
    if phase == "writing":
        wait_until(lambda: list(tmp_path.glob(".dfcm-staging-*/memberships/*")))

    client.send_signal(signal_number)
    message = client.communicate(timeout=15)[1]

    assert not {"model.json", "memberships", "centers.csv"} & set(os.listdir(tmp_path))
    if signal_number != signal.SIGKILL:
        assert client.returncode == 1 and "--resume" in message and "Traceback" not in message
        assert not list(tmp_path.glob(".dfcm-*"))
    assert json.loads(dfcm("status", tmp_path, "--json", status=1).out)["state"] == "interrupted"
    assert "--resume" in dfcm.error(*command)
    assert (
        f"Resuming after pass {count_checkpointed_passes(tmp_path)}"
        in dfcm(*command, "--resume").err
    )
    assert_matches_reference(tmp_path, reference)


def raise_keyboard_interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("variant", ["fcm", "noise", "gustafson-kessel", "possibilistic"])
def test_fast_solver_resumes_after_any_pass(dfcm, tmp_path, monkeypatch, variant):
    to_frame(generate_blobs(200_000, 3, 4, spread=3)[0]).to_parquet(path := tmp_path / "t.parquet")
    command = ["fit", path, "-c", "3..4", "--variant", variant, "--format", "none", "--n-init", 2]
    expected = dfcm.json(*command)
    command += ["-o", tmp_path / "out", "--resume"]

    with monkeypatch.context() as patch:
        patch.setattr("dfcm.cli.progress.Progress.on_pass", raise_keyboard_interrupt)
        for _ in range(expected["n_iter"]):
            assert "Interrupted" in dfcm.error(*command, status=1)

    assert "seed was 0 and is now 1" in dfcm.error(*command, "--seed", 1)
    before = path.stat()
    os.utime(path, (0, 0))
    assert "input has changed" in dfcm.error(*command)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert dfcm.json(*command) == expected
    assert "nothing to resume" in dfcm.error(*command)


def test_slowly_converging_fit_resumes_to_same_result(dfcm, tmp_path, monkeypatch):
    to_frame(np.random.default_rng(0).random((70_000, 2))).to_parquet(
        path := tmp_path / "t.parquet"
    )
    command = ["fit", path, "-c", 100, "-m", 2, "--format", "none", "--n-init", 1]
    expected = dfcm.json(*command)
    command += ["-o", tmp_path / "out", "--resume"]

    def interrupt_pass_twenty(_, state):
        if state.n_iter == 20:
            raise KeyboardInterrupt

    monkeypatch.setattr("dfcm.cli.progress.Progress.on_pass", interrupt_pass_twenty)
    assert "Interrupted" in dfcm.error(*command, status=1)
    assert dfcm.json(*command) == expected


def read_job_state(directory):
    try:
        return json.loads((directory / "status.json").read_text())["state"]
    except FileNotFoundError:
        return "finished"


def test_detached_fit_survives_client_exit_and_worker_failure(
    dfcm, data, reference, two_workers, tmp_path
):
    command = ["fit", data, *LONG_FIT, "-o", tmp_path, "--scheduler", two_workers.file, "--detach"]

    # The workers' clients stay open, so futures must be released without garbage collection.
    two_workers.client.run(gc.disable)
    assert "dfcm status" in dfcm(*command).out
    assert dfcm.json("status", tmp_path)["state"] == "running"
    assert "is running" in dfcm.error(*command, "--overwrite")
    wait_until(lambda: count_checkpointed_passes(tmp_path) >= 2)
    two_workers.kill(two_workers.find_busy_workers("dfcm-fit-")[0])

    wait_until(lambda: read_job_state(tmp_path) != "running")
    assert "Finished" in dfcm("status", tmp_path).out
    assert_matches_reference(tmp_path, reference)


def test_stop_interrupts_detached_fit_and_keeps_checkpoint(dfcm, data, two_workers, tmp_path):
    command = ["fit", data, *LONG_FIT[:-1], 10**6, "-o", tmp_path, "--scheduler", two_workers.file]
    dfcm(*command, "--detach")
    wait_until(lambda: count_checkpointed_passes(tmp_path) >= 2)

    assert "--resume" in dfcm("stop", tmp_path).out

    wait_until(lambda: two_workers.count_tasks() == 0, 10)
    assert sorted(os.listdir(tmp_path)) == ["checkpoint.json", "status.json"]
    before = count_checkpointed_passes(tmp_path)
    dfcm(*command, "--detach", "--resume")
    wait_until(lambda: count_checkpointed_passes(tmp_path) > before)
    assert dfcm.json("stop", tmp_path)["state"] == "interrupted"


def test_status_reports_detached_failure(dfcm, two_workers, write, tmp_path):
    out = tmp_path / "out"
    path = write("x\n1\n2\ninf\n")
    dfcm("fit", path, "-c", 2, "-o", out, "--scheduler", two_workers.file, "--detach")

    wait_until(lambda: read_job_state(out) == "failed")

    assert "line 4, column 'x'" in dfcm("status", out, status=1).out


def test_error_if_workers_cannot_access_input_or_output(dfcm, two_workers, write, monkeypatch):
    # /proc/self/cwd resolves to a different directory in each process.
    if not os.path.exists("/proc/self/cwd"):
        pytest.skip("needs /proc")
    monkeypatch.chdir(write(IRIS.read_bytes()).parent)
    options = ["-c", 3, "--scheduler", two_workers.file]

    assert "cannot read" in dfcm.error("fit", "/proc/self/cwd/table.csv", *options, status=1)
    assert "cannot write" in dfcm.error("fit", IRIS, "-o", "/proc/self/cwd/out", *options, status=1)
    assert os.listdir() == ["table.csv"]


def test_error_if_scheduler_is_unreachable(dfcm, monkeypatch):
    monkeypatch.setattr("dfcm.execution.distributed.connection._CONNECT_SECONDS", 1)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*reserved_socket.getsockname())

        assert "dask scheduler" in dfcm.error(
            "fit", IRIS, "-c", 3, "--scheduler", address, status=1
        )


def test_error_if_no_workers_or_version_mismatch(dfcm, write, tmp_path, monkeypatch):
    monkeypatch.setattr("dfcm.execution.distributed.engine._STARTUP_TIMEOUT_SECONDS", 0.2)
    write(
        "Metadata-Version: 2.1\nName: dfcm\nVersion: 0.0.1\n", "old/dfcm-0.0.1.dist-info/METADATA"
    )
    with Cluster(tmp_path, n_workers=0) as cluster:
        command = ["fit", IRIS, "-c", 3, "--scheduler", cluster.address]
        assert "has no workers" in dfcm.error(*command, status=1)

        name = cluster.add_worker(os.environ | {"PYTHONPATH": str(tmp_path / "old")})
        cluster.restore_workers()
        assert "has dfcm 0.0.1" in dfcm.error(*command, status=1)
        time.sleep(0.2)
        assert cluster.workers[name].poll() is None


def test_tls_from_dask_config(dfcm, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "key.pem"
    )
    tls = {f"{role}.cert": str(tmp_path / "key.pem") for role in ("scheduler", "worker", "client")}
    config = {
        f"distributed.comm.tls.{k}": v
        for k, v in (tls | {"ca-file": str(tmp_path / "ca.pem")}).items()
    }
    config["distributed.comm.require-encryption"] = True
    variables = {
        "DASK_" + k.upper().replace(".", "__").replace("-", "_"): str(v) for k, v in config.items()
    }

    with dask.config.set(config), Cluster(tmp_path, 1, os.environ | variables, "tls") as cluster:
        assert cluster.address.startswith("tls://")
        assert dfcm.fit(IRIS, "-c", 3, "--scheduler", cluster.file)["sizes"] == [50, 52, 48]


def test_image_results_match_on_cluster_and_threads(dfcm, cluster, tmp_path, small_windows):
    image = generate_image((64, 48), noise=25)[0]
    image[:20, :20] = 0
    command = write_tiff(tmp_path / "a.tif", image, nodata=0, **TILES), "-c", 3, "--spatial", "auto"
    cluster.restore_workers()

    local = dfcm.fit(*command, "-o", tmp_path / "local")
    remote = dfcm.fit(*command, "-o", tmp_path / "remote", "--scheduler", cluster.address)
    with cluster.client.as_current():
        result = segment(image, 3, -1, spatial="auto", nodata=0, scale="auto")

    assert_allclose(remote["centers"], local["centers"], 1e-9)
    labels = read_tiff(tmp_path / "local/clusters.tif")
    assert_array_equal(read_tiff(tmp_path / "remote/clusters.tif"), labels)
    assert_array_equal(result.labels, labels)
