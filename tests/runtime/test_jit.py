"""Tests of the on-disk kernel cache."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import synth

KERNEL_SOURCE = """
from synth.constants import STEP
from synth.runtime.jit import kernel

@kernel
def add(x):
    return x + STEP
"""


def list_cache_entries(directory):
    return [path for path in directory.glob("cache/**/*") if path.is_file()]


@pytest.fixture
def run_kernel(tmp_path):
    """Return a function that runs a kernel in a subprocess, in a package copy, and returns [result, cache hits]."""
    shutil.copytree(Path(synth.__file__).parent / "runtime", tmp_path / "synth/runtime")
    for name, source in {"__init__": "", "constants": "STEP = 1", "adding": KERNEL_SOURCE}.items():
        (tmp_path / f"synth/{name}.py").write_text(source)

    def run_subprocess(cache_directory=tmp_path / "cache", argument=1):
        program = f"from synth.adding import add; print(add({argument}), len(add.stats.cache_hits))"
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache_directory), "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.check_output(
            [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
        ).split()

    return run_subprocess


def test_cache_recovers_from_corruption_and_tracks_dependencies(run_kernel, tmp_path):
    assert run_kernel() == ["2", "0"]
    assert run_kernel() == ["2", "1"]
    (entry,) = list_cache_entries(tmp_path)
    intact = entry.read_bytes()
    for corrupted in (intact[:40], intact[:500] + bytes([intact[500] ^ 4]) + intact[501:]):
        entry.write_bytes(corrupted)
        assert run_kernel() == ["2", "0"]
    assert run_kernel() == ["2", "1"]
    (tmp_path / "synth/constants.py").write_text("STEP = 5")
    assert run_kernel() == ["6", "0"]


@pytest.mark.parametrize(
    ("statement", "constants_path"),
    [
        ("import synth.constants\nSTEP = synth.constants.STEP", "constants.py"),
        ("from synth import constants\nSTEP = constants.STEP", "constants.py"),
        ("from synth.package import STEP", "package/__init__.py"),
    ],
    ids=["import", "submodule", "package"],
)
def test_cache_tracks_each_form_of_import(statement, constants_path, run_kernel, tmp_path):
    (tmp_path / "synth/adding.py").write_text(KERNEL_SOURCE.replace("from synth.constants import STEP", statement))
    (tmp_path / "synth/package").mkdir()
    for step in (1, 5):
        (tmp_path / "synth" / constants_path).write_text(f"STEP = {step}")
        assert run_kernel() == [str(1 + step), "0"]


def test_kernels_run_without_a_writable_cache(run_kernel, tmp_path):
    unwritable_directory = tmp_path / "synth/adding.py/cache"
    assert run_kernel(unwritable_directory) == ["2", "0"]
    (tmp_path / "synth/constants.py").write_text("STEP = 5")
    assert run_kernel(unwritable_directory) == ["6", "0"]


def test_concurrent_first_runs_cache_each_signature_separately(run_kernel, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda argument: run_kernel(argument=argument), [1, 1.5])) == [["2", "0"], ["2.5", "0"]]
    assert [run_kernel(argument=1), run_kernel(argument=1.5)] == [["2", "1"], ["2.5", "1"]]

    # An entry under the name of another signature is a miss.
    first, second = list_cache_entries(tmp_path)
    second.write_bytes(first.read_bytes())
    assert [run_kernel(argument=1)[0], run_kernel(argument=1.5)[0]] == ["2", "2.5"]
