"""Results are the same in any host program: with other threads, after a fork, and with a damaged cache or none."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import synth
from synth.imaging.files import read_picture
from synth.runtime.assets import ASSETS_DIRECTORY


def compute_fill_bytes(seed):
    photo = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)
    return synth.fill(photo, np.pad(np.ones((40, 40), bool), 28), seed=seed).image.tobytes()


def test_fill_from_two_python_threads():
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(compute_fill_bytes, range(4))) == list(map(compute_fill_bytes, range(4)))


@pytest.mark.skipif(sys.platform != "linux", reason="forking is usual on Linux only")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fill_in_a_forked_process():
    expected = compute_fill_bytes(7)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(compute_fill_bytes(7) != expected), daemon=True
    )
    child.start()
    child.join(300)
    assert child.exitcode == 0


def test_damaged_kernel_cache_is_rebuilt(tmp_path):
    code = (
        "import numpy; from synth.commands.terminal import notify_on_compile\n"
        "from synth.imaging.morphology import label_components\n"
        "with notify_on_compile(): assert len(label_components(numpy.array([[True, False, True]]))[1]) == 2"
    )

    def triggers_compilation(cache):
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache)}
        return (
            b"Compiling"
            in subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True).stderr
        )

    assert triggers_compilation(tmp_path)
    for entry in filter(Path.is_file, tmp_path.rglob("*")):
        entry.write_bytes(entry.read_bytes()[:50])
    assert triggers_compilation(tmp_path)
    assert not triggers_compilation(tmp_path)


def test_read_only_install_and_home(tmp_path):
    """Permissions do not stop root, so a regular file blocks each possible cache directory."""
    install, home, output_directory = tmp_path / "install", tmp_path / "home", tmp_path / "out"
    shutil.copytree(Path(synth.__file__).parent, install / "synth", ignore=shutil.ignore_patterns("__pycache__"))
    for blocker in (home, *(module.with_name("__pycache__") for module in install.rglob("__init__.py"))):
        blocker.touch()
    before = set(tmp_path.rglob("*"))
    environment = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"), str(home))
    environment.pop("NUMBA_CACHE_DIR", None)
    photo, mask = (ASSETS_DIRECTORY / "photos" / name for name in ("rocket.jpg", "rocket_mask.png"))
    command = [sys.executable, "-m", "synth", "fill", photo, mask, "-o", output_directory]
    assert b"Compiling" in subprocess.run(command, cwd=install, env=environment, capture_output=True, check=True).stderr
    assert set(tmp_path.rglob("*")) - before == {output_directory, output_directory / "rocket_filled.png"}
    expected = synth.fill(read_picture(photo).pixels, read_picture(mask).pixels).image
    np.testing.assert_array_equal(read_picture(output_directory / "rocket_filled.png").pixels, expected)


@pytest.mark.parametrize(
    "arguments",
    [
        ["grow", ASSETS_DIRECTORY / "textures/bricks.png", "--size", "96"],
        ["fill", ASSETS_DIRECTORY / "photos/rocket.jpg", ASSETS_DIRECTORY / "photos/rocket_mask.png"],
        ["classify", ASSETS_DIRECTORY / "tables/fruit.csv"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_second_process_compiles_nothing(arguments, tmp_path):
    for _ in range(2):
        run = subprocess.run([sys.executable, "-m", "synth", *arguments], cwd=tmp_path, capture_output=True, check=True)
    assert b"Compiling" not in run.stderr
