"""Compilation of entry points, and the cache of compiled code."""

import ast
import gc
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import dfcm
from dfcm.numerics.jit import SHARED_SOURCES, entry_point
from dfcm.numerics.random import draw_uniforms

SCRIPT = "from dfcm.numerics.random import draw_uniforms; print(*draw_uniforms(0, 0, 3).tolist())"
PACKAGE = Path(dfcm.__file__).parent


def check_draws_in_subprocess(cache_directory, **variables):
    env = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory), **variables}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=env, text=True)
    np.testing.assert_array_equal(np.array(output.split(), float), draw_uniforms(0, 0, 3))


@pytest.mark.slow
def test_truncated_cache_files_are_recompiled(tmp_path):
    check_draws_in_subprocess(tmp_path)
    for suffix, size in (("nbc", 0), ("nbi", 30)):
        (path,) = tmp_path.rglob(f"*.{suffix}")
        os.truncate(path, size)

        check_draws_in_subprocess(tmp_path)

        assert path.stat().st_size > size


@pytest.mark.slow
def test_each_processor_has_its_own_cache_index(tmp_path):
    check_draws_in_subprocess(tmp_path)
    check_draws_in_subprocess(tmp_path, NUMBA_CPU_NAME="generic")

    assert len(list(tmp_path.rglob("*.nbi"))) == 2


@pytest.mark.slow
def test_compiling_an_entry_point_does_not_affect_other_numba_code(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    @entry_point()
    def compute_in_dfcm(x):
        return min(x[0], x[1]) + x.argmax() + x[2] ** 2

    @numba.njit
    def compute_elsewhere(x):  # allocates, which needs Numba's default pipeline
        return min(x[0], x[1]) + (2 * x).argmax() + x[2] ** 2

    x = np.arange(4.0)

    assert compute_in_dfcm(x) == compute_elsewhere(x) == 7
    assert gc.isenabled()


@pytest.mark.slow
def test_cache_key_covers_compiled_functions_used_by_other_modules():
    trees = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
    imports = {
        (node.module, alias.name)
        for tree in trees.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    shared = set()
    for path, tree in trees.items():
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in tree.body:
            for decorator in map(ast.unparse, getattr(node, "decorator_list", ())):
                is_inner = decorator in ("compiled", "inlined", "summing")
                is_imported = is_inner and (module, node.name) in imports
                if is_imported or "register_override" in decorator:
                    shared.add(path)

    assert shared
    assert shared <= {path for pattern in SHARED_SOURCES for path in PACKAGE.glob(pattern)}
