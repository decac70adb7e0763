"""The output directory: overwriting, concurrent jobs and damaged files."""

import json
import os
import shutil
import subprocess
import threading

import pytest

from dfcm import InputError, load
from dfcm.cli.main import run
from tests.helpers import DFCM, IRIS, ROOT, read_directory

FIT = ("fit", IRIS, "-c", 3, "-o")
FORMAT_1 = ROOT / "tests/persistence/saved/1/folders"


@pytest.fixture(params=["this release", "format 1"])
def out(request, dfcm, tmp_path):
    """A finished fit, with CSV files."""
    if request.param == "format 1":
        return shutil.copytree(FORMAT_1 / "csv", tmp_path / "out")
    dfcm(*FIT, tmp_path / "out")
    return tmp_path / "out"


USER_FILES = [
    "centers.tsv",
    "memberships.tsv",
    "memberships/notes.txt",
    "report.html",
    "prediction.csv",
]


def test_overwrite_replaces_only_what_dfcm_wrote(dfcm, write, out):
    copies = {name: (out / "centers.csv").read_bytes().replace(b",", b"\t") for name in USER_FILES}
    for name, content in copies.items():
        write(content, out / name)

    dfcm(*FIT, out, "--overwrite", "--format", "parquet")

    new = {"model.json", "centers.csv", "digest.json", "memberships/part-00000.parquet"}
    assert (
        copies.items() <= read_directory(out).items() and read_directory(out).keys() - copies == new
    )
    before = read_directory(out)
    assert "centers.tsv" in dfcm.error(*FIT, out, "--overwrite", "--format", "tsv")
    assert "report.html" in dfcm.error("report", out)
    assert read_directory(out) == before


def test_modified_result_is_not_overwritten(dfcm, out):
    (out / "centers.csv").write_text((out / "centers.csv").read_text().replace("\n0,5", "\n0,6"))

    assert "has been changed" in dfcm.error(*FIT, out, "--overwrite")


@pytest.mark.parametrize("format", ["csv", "tsv", "parquet", "prediction"])
@pytest.mark.slow
def test_overwrite_removes_all_results_of_format_1(dfcm, tmp_path, format):
    out = shutil.copytree(FORMAT_1 / format, tmp_path / "out")
    if format != "prediction":
        dfcm("report", out)

    dfcm(*FIT, out, "--overwrite", "--format", "none")

    assert set(read_directory(out)) == {"model.json", "centers.csv", "digest.json"}


@pytest.mark.parametrize("n_moves", range(5))
@pytest.mark.slow
def test_overwrite_recovers_from_a_kill_during_publish(dfcm, write, tmp_path, n_moves):
    dfcm(*FIT, out := tmp_path / "out", "--format", "tsv")
    write("mine", out / "memberships/part-7.parquet")
    script = f"""import itertools, os, sys
from dfcm.cli.main import run
from dfcm.persistence.directory import OutputDirectory
move, count = OutputDirectory.move, itertools.count()
OutputDirectory.move = lambda *args: os._exit(9) if next(count) == {n_moves} else move(*args)
run(sys.argv[1:])"""
    killed = subprocess.run([DFCM[0], "-c", script, *map(str, FIT), out, "--overwrite"])
    assert killed.returncode == 9 and (out / "model.json").exists() == (n_moves == 0)

    dfcm(*FIT, out, "--overwrite", "--format", "none")

    expected = {"model.json", "centers.csv", "digest.json", "memberships/part-7.parquet"}
    assert set(read_directory(out)) == expected


@pytest.mark.parametrize(
    "second", [FIT, ("predict", FORMAT_1 / "csv", IRIS, "-o")], ids=["fit", "predict"]
)
@pytest.mark.slow
def test_one_of_two_concurrent_jobs_is_refused(tmp_path, second):
    for trial in range(8):
        barrier, statuses, out = threading.Barrier(2), [], tmp_path / str(trial)

        def run_command(command, barrier=barrier, statuses=statuses, out=out):
            barrier.wait()
            statuses.append(run([*map(str, command), str(out), "--quiet"]))

        threads = [
            threading.Thread(target=run_command, args=[command]) for command in (FIT, second)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

        assert sorted(statuses) == [0, 2]
        assert not [name for name in os.listdir(out) if name.startswith((".", "status"))]


@pytest.mark.parametrize("name", ["checkpoint.json", "status.json"])
@pytest.mark.parametrize("content", ["", '{"format":"dfcm checkpoint","format_ver', "my notes"])
def test_overwrite_discards_a_damaged_checkpoint_or_status(dfcm, write, name, content):
    out = write(content, f"out/{name}").parent
    if (name, content) == ("status.json", "my notes"):
        assert name in dfcm.error(*FIT, out, "--overwrite") and list(read_directory(out)) == [name]
        return
    if name == "checkpoint.json":
        assert "--overwrite" in dfcm.error(*FIT, out, "--resume")

    dfcm(*FIT, out, "--overwrite")

    assert (content.encode() in read_directory(out).values()) == (content == "my notes")
    assert len(read_directory(out)) == 4 + (content == "my notes")


def iter_key_paths(content, path=()):
    for key, value in content.items():
        yield (*path, key)
        if key in ("settings", "space", "model", "summary"):
            yield from iter_key_paths(value, (*path, key))


@pytest.mark.parametrize("variant", ["noise", "gustafson-kessel"])
@pytest.mark.parametrize("damage", ["missing", "mistyped"])
def test_every_model_key_is_validated(write, variant, damage):
    text = (ROOT / f"tests/persistence/saved/1/{variant}.json").read_text()
    optional = ("dfcm", "input", "n_files", "decimal", "n_noise", "n_components")
    for *sections, key in iter_key_paths(json.loads(text)):
        section_content = model = json.loads(text)
        for section in sections:
            section_content = section_content[section]
        section_content[key] = {"a": ["b"]}
        if damage == "missing":
            del section_content[key]
        if key in optional or (key == "noise_distance" and sections != ["model"]):
            continue

        with pytest.raises(InputError, match="damaged"):
            load(write(json.dumps(model), "model.json"))
