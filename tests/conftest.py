import json
import os
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, Phase, settings

from dfcm.cli.main import run
from tests.helpers import Cluster

os.environ["MPLBACKEND"] = "Agg"
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    report_multiple_bugs=False,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@dataclass
class Command:
    """The command line, run in this process."""

    capture: pytest.CaptureFixture

    def __call__(self, *arguments, status=0):
        self.capture.readouterr()
        actual = run([str(argument) for argument in arguments])
        printed = self.capture.readouterr()
        assert actual == status, printed.err
        return printed

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").out)

    def fit(self, *arguments):
        return self.json("fit", *arguments)

    def error(self, *arguments, status=2):
        printed = self(*arguments, status=status)
        assert not printed.out and "Traceback" not in printed.err
        return printed.err


@pytest.fixture
def dfcm(capsys):
    return Command(capsys)


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def small_chunks(monkeypatch):
    """Split small files into many tasks and blocks."""
    monkeypatch.setattr("dfcm.execution.engine.Engine.min_chunk_bytes", 2**10)
    monkeypatch.setattr("dfcm.execution.engine.Engine.max_chunk_bytes", 2**13)
    monkeypatch.setattr("dfcm.datasets.tables.planning._OPEN_COST", 0)
    monkeypatch.setattr("dfcm.formats.text.reader._BLOCK_BYTES", 2**8)


@pytest.fixture
def small_windows(monkeypatch):
    """Split small images into many windows."""
    monkeypatch.setattr("dfcm.datasets.images.windows._WINDOW_CELLS", 2**11)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster
