"""Run the examples and the code in the manual, and check the built wheel."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from tests.helpers import IRIS, ROOT

EXPECTED_OUTPUT = {
    "textbook.sh": "115 of 208 (55.29%)",
    "documents.py": "documents by TF-IDF",
    "tables.sh": "4 clusters of 1,200 rows",
    "choose_c.py": "5 clusters have",
    "flights.sh": "row,carrier,flight,origin,dest,time_hour,cluster",
    "segment.py": "Spatial weight",
    "images.sh": "3 clusters of 33,825 pixels",
    "on_a_cluster.py": "of 2,000,000 rows",
    "from_scikit_fuzzy.py": "partition coefficient 0.783",
}


def run_with_examples(command, directory):
    for name in ("examples", "configs"):
        shutil.copytree(ROOT / name, directory / name, dirs_exist_ok=True)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.check_output(command, cwd=directory, env=env, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(p.name for p in (ROOT / "examples").glob("*.[ps][yh]")))
def test_example_prints_expected_output(name, tmp_path):
    program = "sh" if name.endswith(".sh") else sys.executable

    assert EXPECTED_OUTPUT[name] in run_with_examples([program, f"examples/{name}"], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/images.md"])
def test_python_blocks_in_docs_run(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    code = "\n".join([*blocks, "print(model.n_clusters_)"])

    assert run_with_examples([sys.executable, "-c", code], tmp_path).endswith("3\n")


@pytest.mark.slow
def test_readme_commands_run(tmp_path):
    lines = re.findall(r"^dfcm .*", (ROOT / "README.md").read_text(), re.MULTILINE)

    run_with_examples(["sh", "-ec", "\n".join(lines)], tmp_path)

    assert (tmp_path / "results/iris/report.html").exists()
    assert (tmp_path / "results/new/memberships.csv").exists()


@pytest.mark.slow
def test_installed_wheel_works_without_writable_cache(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    options = ["-q", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "install", *options, wheel], check=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    # Reuse this environment's dependencies. Its own .pth files, and so the editable dfcm, are
    # not loaded.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    # Block the cache directories with files, because root ignores permissions.
    for package in (packages / "dfcm").rglob("__init__.py"):
        (package.parent / "__pycache__").touch()
    env = os.environ | {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull}
    env.pop("NUMBA_CACHE_DIR", None)

    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, env=env, text=True, capture_output=True, check=True
        )

    result = run(tmp_path / "env/bin/dfcm", "fit", IRIS, "-c", "3", "-o", "out")
    assert "Compiling" in result.stderr and "3 clusters of 150 rows" in result.stdout
    code = "import dfcm; print(dfcm.__file__, dfcm.load('out').n_clusters_)"
    assert run(python, "-c", code).stdout == f"{packages}/dfcm/__init__.py 3\n"
    assert (packages / "dfcm/py.typed").exists() and (packages / "dfcm/report/page.html").exists()


@pytest.mark.slow
def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = project["optional-dependencies"]
    extras = [requirement for name in groups if name != "dev" for requirement in groups[name]]
    declared = {
        re.match(r"[\w-]+", requirement)[0] for requirement in project["dependencies"] + extras
    }
    sources = "\n".join(path.read_text() for path in (ROOT / "dfcm").rglob("*.py"))
    imported = set(
        re.findall(r"^ *(?:from|import) (\w+)(?:[\w.]*$|[\w.]* (?:import|as|  ?#))", sources, re.M)
    )

    distributions = packages_distributions()
    required = {distributions[name][0] for name in imported - sys.stdlib_module_names - {"dfcm"}}

    assert {name.lower().replace("_", "-") for name in required} - declared == set()
    assert "numba" in required
