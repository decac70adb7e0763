"""`dfcm status` exits with 1 unless the last job is running or has finished."""

import json
import signal
import subprocess

import pytest

from tests.helpers import DFCM, IRIS, wait_until


@pytest.mark.slow
def test_status_exits_with_1_after_sigterm(dfcm, tmp_path):
    options = ["-c", "3", "--solver", "classic", "--tol", "0", "--max-iter", "100000000", "--quiet"]
    process = subprocess.Popen([*DFCM, "fit", IRIS, *options, "-o", tmp_path])
    try:
        wait_until((tmp_path / "checkpoint.json").exists, 200)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 1
    finally:
        process.kill()

    assert json.loads(dfcm("status", tmp_path, "--json", status=1).out)["state"] == "interrupted"


def test_overwrite_interrupted_before_checkpoint_is_not_finished(dfcm, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    command = "fit", IRIS, "-c", 3, "-o", tmp_path, "--overwrite"
    dfcm(*command)
    with monkeypatch.context() as patch:
        patch.setattr("dfcm.cli.commands.fit.fit", interrupt)
        dfcm(*command, status=1)

    assert "Interrupted" in dfcm("status", tmp_path, status=1).out
    dfcm(*command, "--resume")
    assert "Finished" in dfcm("status", tmp_path).out
