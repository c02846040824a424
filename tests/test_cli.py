"""`cli.py`, in a minimal checkout whose `synth` prints its own location. pip never runs."""

import runpy
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the fake interpreters are shell scripts")

CLI = Path(__file__).parents[1] / "cli.py"
COMMANDS = "import random, sys\ndef main(): print(__file__, sys.prefix, sys.argv[1:], random.Random)"
RUNNING_VERSION = "{}.{}".format(*sys.version_info)


@pytest.fixture
def checkout(tmp_path):
    directory = tmp_path / "checkout"
    (directory / "synth").mkdir(parents=True)
    shutil.copy(CLI, directory)
    (directory / "synth/__init__.py").touch()
    (directory / "synth/commands.py").write_text(COMMANDS)
    (directory / "pyproject.toml").write_text("# requirements")
    return directory


@pytest.fixture
def pip_calls(monkeypatch):
    """The pip commands that were issued. They succeed without running."""
    commands, call = [], subprocess.call

    def call_without_pip(command, **options):
        if "pip" in command:
            commands.append(command)
        return call(command) if "venv" in command else 0

    monkeypatch.setattr(subprocess, "call", call_without_pip)
    return commands


@pytest.fixture
def load_cli(checkout, pip_calls, tmp_path, monkeypatch):
    """A function that pins a Python version and returns the module's names. PATH holds only `tmp_path / "bin"`."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def load(pinned_version=RUNNING_VERSION):
        (checkout / ".python-version").write_text(pinned_version + "\n")
        return SimpleNamespace(**runpy.run_path(str(checkout / "cli.py")))

    return load


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.mark.parametrize("directory_name", ["moved", "elsewhere"])
def test_moved_checkout_ignores_modules_in_the_working_directory(load_cli, checkout, tmp_path, directory_name):
    load_cli().prepare_venv()
    moved = checkout.rename(tmp_path / "moved").resolve()
    working_directory = tmp_path / directory_name
    working_directory.mkdir(exist_ok=True)
    for name in ("random", "subprocess"):
        (working_directory / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    command = [sys.executable, "-E", "-S", moved / "cli.py", "grow"]  # -S hides the installed packages
    output = subprocess.check_output(command, cwd=working_directory, text=True)
    assert output.startswith(f"{moved / 'synth/commands.py'} {moved / '.venv'} ['grow']")


@pytest.mark.parametrize("pinned_version", ["3.1", "3.99"])
def test_pinned_python_creates_the_venv_whichever_python_runs(load_cli, pip_calls, tmp_path, capsys, pinned_version):
    log_path = tmp_path / "arguments.log"
    body = f'echo "$@" >> "{log_path}"; echo {pinned_version.replace(".", " ")}'
    write_script(tmp_path / f"bin/python{pinned_version}", body)
    (tmp_path / "checkout/.venv").mkdir()
    load_cli(pinned_version).prepare_venv()
    assert "-m venv" in log_path.read_text()
    assert "--verbose" not in pip_calls[0] and "compile" not in capsys.readouterr().err


def test_newer_python_announces_compilation_and_shows_progress(load_cli, pip_calls, tmp_path, capsys):
    write_script(tmp_path / "bin/python3.1", "exit 127")  # as a version manager's shim does for an inactive version
    load_cli("3.1").prepare_venv()
    assert "scikit-image" in capsys.readouterr().err and "--verbose" in pip_calls[0]


def test_older_python_is_rejected_without_creating_a_venv(load_cli, checkout):
    with pytest.raises(SystemExit, match=f"Python 3.99 or later, got {RUNNING_VERSION}"):
        load_cli("3.99").main()
    assert not (checkout / ".venv").exists()


@pytest.mark.parametrize("body", ["exit 1", "echo 3 11", "echo 3 99"])
def test_broken_venv_or_venv_of_another_version_is_replaced(load_cli, checkout, body):
    write_script(checkout / ".venv/bin/python", body)
    assert subprocess.check_output([load_cli().prepare_venv(), "-c", "print(1)"]) == b"1\n"


def test_working_venv_is_kept_and_reinstalled_when_requirements_change(load_cli, pip_calls, checkout):
    venv.create(checkout / ".venv", symlinks=True)
    (checkout / ".venv/user_file").touch()
    for requirements, expected_install_count in (("# one", 1), ("# one", 1), ("# two", 2)):
        (checkout / "pyproject.toml").write_text(requirements)
        load_cli().prepare_venv()
        assert len(pip_calls) == expected_install_count
    assert (checkout / ".venv/user_file").exists()
