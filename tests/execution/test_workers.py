"""Absent, paused, unequal and lost workers, and Dask's scheduler configuration."""

import functools
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import distributed
import pytest
from dask.callbacks import Callback
from numpy.testing import assert_allclose, assert_array_equal

from dfcm import DfcmWarning, FuzzyCMeans
from tests.helpers import (
    DFCM,
    IRIS,
    Cluster,
    generate_blobs,
    read_iris,
    to_frame,
    wait_until,
    write_parts,
)

pytestmark = pytest.mark.slow
ON_PASS = "dfcm.cli.progress.Progress.on_pass"


@pytest.fixture
def short_timeouts(monkeypatch):
    timeouts = {"POLL": 0.1, "WARNING": 0.2, "PAUSE_TIMEOUT": 1.5, "HEARTBEAT_TIMEOUT": 2}
    for name, seconds in timeouts.items():
        monkeypatch.setattr(f"dfcm.execution.distributed.workers._{name}_SECONDS", seconds)


def test_local_workers_with_little_memory_are_never_paused(tmp_path):
    to_frame(generate_blobs(1_500_000, 4, 3)[0]).to_parquet(path := tmp_path / "t.parquet")
    resources = "--workers", "2", "--memory-limit", "1GB"
    command = "fit", path, "-c", "3", *resources, "-o", tmp_path / "out"
    # Simulates a machine on which the imported libraries alone exceed the pause threshold.
    env = os.environ | {"DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "0.1"}

    assert "1,500,000 rows" in subprocess.check_output([*DFCM, *command], env=env, text=True)


def set_pause_fraction(dask_worker, fraction):
    dask_worker.memory_manager.memory_pause_fraction = fraction


def test_permanently_paused_workers_fail_the_fit(dfcm, cluster, short_timeouts):
    def get_statuses():
        return {worker["status"] for worker in cluster.client.scheduler_info()["workers"].values()}

    cluster.client.run(set_pause_fraction, fraction=0.01)
    try:
        wait_until(lambda: get_statuses() == {"paused"})
        error = dfcm.error("fit", IRIS, "-c", 3, "--scheduler", cluster.file, status=1)
    finally:
        cluster.client.run(set_pause_fraction, fraction=0.8)

    assert "Warning: Dask has paused the worker" in error and "It stays paused" in error
    assert dfcm.fit(IRIS, "-c", 3, "--scheduler", cluster.file)["converged"]


def test_unresponsive_worker_is_reported(dfcm, cluster, short_timeouts):
    process = next(iter(cluster.workers.values()))
    process.send_signal(signal.SIGSTOP)
    threading.Timer(3.5, process.send_signal, [signal.SIGCONT]).start()

    output = dfcm("fit", IRIS, "-c", 3, "--scheduler", cluster.file, "--quiet")

    assert "does not answer" in output.err


def test_fit_recovers_from_losing_scattered_chunks(cluster):
    X = generate_blobs(400_000, 4, 3)[0]
    expected = FuzzyCMeans(3).fit(X)

    class KillDuringPass(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and "dfcm-iterate-" in str(key):
                os.kill(os.getpid(), signal.SIGKILL)

    async def register_plugin(dask_worker):
        await dask_worker.plugin_add(KillDuringPass())

    name, address = cluster.get_addresses().popitem()
    cluster.client.run(register_plugin, workers=[address])
    with cluster.client.as_current():
        model = FuzzyCMeans(3).fit(X)

    assert cluster.workers.pop(name).wait(5) == -signal.SIGKILL
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=0, atol=1e-9)
    cluster.restore_workers()


def test_fit_times_out_after_last_worker_dies(dfcm, tmp_path, short_timeouts, monkeypatch):
    with Cluster(tmp_path, n_workers=1) as cluster:
        monkeypatch.setattr(ON_PASS, lambda *_: cluster.kill("worker-1"))
        command = ["fit", IRIS, "-c", 3, "--scheduler", cluster.file, "--worker-timeout", 1]

        error = dfcm.error(*command, status=1)

    assert "Waiting for one" in error and "no workers, after 1 seconds" in error


def test_adaptive_cluster_scales_up_from_zero(dfcm, short_timeouts, monkeypatch):
    monkeypatch.setattr("dfcm.execution.distributed.engine._STARTUP_TIMEOUT_SECONDS", 0.01)
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, threads_per_worker=1, **addresses) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="400ms")
        assert dfcm.fit(IRIS, "-c", 3, "--scheduler", cluster.scheduler_address)["converged"]

        wait_until(lambda: not cluster.workers)
        with distributed.Client(cluster), pytest.warns(DfcmWarning, match="Waiting for one"):
            assert FuzzyCMeans(3).fit(read_iris()).summary_["converged"]


def test_cache_size_follows_each_workers_memory_limit(dfcm, tmp_path, monkeypatch):
    data = write_parts(to_frame(generate_blobs(2_400_000, 8, 3)[0]), tmp_path / "data", 6)
    cached_bytes = {}

    def get_cached_bytes(dask_worker):
        return sum(task.nbytes or 0 for task in dask_worker.state.tasks.values())

    with Cluster(tmp_path, n_workers=1, memory="550MB") as cluster:
        cluster.options[3] = "4GB"
        cluster.add_worker()
        cluster.restore_workers()
        monkeypatch.setattr(
            ON_PASS, lambda *_: cached_bytes.update(cluster.client.run(get_cached_bytes))
        )
        dfcm.fit(data, "-c", 3, "--scheduler", cluster.file)
        small, large = (
            cached_bytes[address] for _, address in sorted(cluster.get_addresses().items())
        )

    assert small < 1e6 and large > 20e6


@pytest.mark.parametrize("scheduler", ["threads", "sync", "processes", "a function", "a pool"])
def test_configured_scheduler_runs_the_passes(scheduler, tmp_path):
    X, graphs = generate_blobs(2000, 3, 3)[0], []

    def get(graph, keys, **options):
        graphs.append(graph)
        return dask.get(graph, keys, **options)

    def record_thread(block):
        (tmp_path / f"{os.getpid()} {threading.current_thread().name}").touch()
        return block

    lazy = da.from_array(X, (1000, 3)).map_blocks(record_thread, meta=X[:0])
    with ThreadPoolExecutor(2, "custom") as pool:
        config = {"a function": {"scheduler": get}, "a pool": {"pool": pool}}
        with dask.config.set(config.get(scheduler, {"scheduler": scheduler})):
            model = FuzzyCMeans(3).fit(lazy)

    assert_array_equal(model.labels_, FuzzyCMeans(3).fit_predict(X))
    process, thread = min(tmp_path.iterdir(), key=os.path.getmtime).name.split(" ", 1)
    assert (int(process) != os.getpid()) == (scheduler == "processes")
    assert thread.startswith({"threads": "dfcm", "a pool": "custom"}.get(scheduler, "MainThread"))
    assert (len(graphs) >= 4) == (scheduler == "a function")


def test_configured_scheduler_overrides_current_client(cluster):
    def get_counter(dask_scheduler):
        return dask_scheduler.transition_counter

    count_transitions = functools.partial(cluster.client.run_on_scheduler, get_counter)

    wait_until(lambda: cluster.count_tasks() == 0)
    before = count_transitions()
    with cluster.client.as_current(), dask.config.set(scheduler="threads"):
        FuzzyCMeans(3).fit(read_iris())
    assert count_transitions() == before

    with dask.config.set(scheduler=cluster.client):
        FuzzyCMeans(3).fit(read_iris())
    assert count_transitions() > before


def test_dask_callbacks_receive_tasks():
    keys = []
    with Callback(posttask=lambda key, *_: keys.append(str(key))):
        FuzzyCMeans(3).fit(read_iris())

    for phase in ("survey", "iterate", "place"):
        assert any(f"dfcm-{phase}-" in key for key in keys)
