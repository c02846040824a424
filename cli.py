"""`python cli.py ...` in a checkout is the same as `synth ...`. It installs missing dependencies into `.venv`.

An older Python (3.9 or later) may start this file, so it avoids recent syntax.
"""

import sys

sys.path.append(sys.path.pop(0))  # search this directory last, so that a user's `random.py` in it shadows nothing

import os
import subprocess
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent
VENV_DIRECTORY = CHECKOUT / ".venv"
PINNED_VERSION = tuple(map(int, (CHECKOUT / ".python-version").read_text().split(".")))
REQUIRED_MODULES = ["chardet", "click", "filelock", "imagecodecs", "isal", "lazy_loader", "matplotlib", "numba"]
REQUIRED_MODULES += ["OpenImageIO", "openpyxl", "platformdirs", "python_calamine", "rich", "skimage", "starlette"]
REQUIRED_MODULES += ["uvicorn"]


def prepare_venv(extras: str = "") -> Path:
    """Return the interpreter of `.venv`, after installing the project with `extras` if `pyproject.toml` has changed."""
    python = VENV_DIRECTORY / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp_path = VENV_DIRECTORY / f"installed{extras}.toml"
    requirements = (CHECKOUT / "pyproject.toml").read_bytes()
    if python.exists() and stamp_path.exists() and stamp_path.read_bytes() == requirements:
        return python
    base_command = _select_interpreter()
    version = _query_version(base_command)
    if _query_version([str(python)]) != version:
        _run_module(base_command, "venv", "--clear", "--without-pip", str(VENV_DIRECTORY))
    print(f"Installing the dependencies into {VENV_DIRECTORY} ...", file=sys.stderr)
    _run_module([str(python)], "ensurepip")  # an existing environment may have been created without pip
    # Without --verbose, pip prints nothing while it compiles a package.
    verbosity = [] if version == PINNED_VERSION else ["--verbose"]
    _run_module([str(python)], "pip", "install", *verbosity, "--editable", f".{extras}")
    stamp_path.write_bytes(requirements)
    return python


def _select_interpreter() -> list[str]:
    """Return the command of the pinned Python if it is installed, or else of the running one if that is newer."""
    pinned, running = ("{}.{}".format(*version) for version in (PINNED_VERSION, sys.version_info))
    # In a virtual environment, `sys.executable` may be in the directory that is about to be cleared.
    running_command = [getattr(sys, "_base_executable", sys.executable)]
    for command in (running_command, [f"python{pinned}"], ["py", f"-{pinned}"]):
        if _query_version(command) == PINNED_VERSION:
            return command
    if sys.version_info < PINNED_VERSION:
        sys.exit(f"Error: synth requires Python {pinned} or later, got {running}; install Python {pinned}")
    print(
        f"Python {pinned} was not found. If scikit-image has no wheel for Python {running}, pip now compiles it, "
        f"which requires a C++ compiler and takes about ten minutes. To avoid that, install Python {pinned} and retry.",
        file=sys.stderr,
    )
    return running_command


def _query_version(command: list[str]) -> tuple[int, ...]:
    """Return the (major, minor) version of the interpreter that `command` starts, or () if it does not run."""
    arguments = [*command, "-I", "-c", "import sys; print(*sys.version_info[:2])"]
    with suppress(OSError, subprocess.CalledProcessError):
        return tuple(map(int, subprocess.check_output(arguments, cwd=CHECKOUT, stderr=subprocess.DEVNULL).split()))
    return ()


def _run_module(command: list[str], module: str, *arguments: str) -> None:
    """Run `python -m module` with its output on stderr, since stdout belongs to the synth command. Exit on failure."""
    if subprocess.call([*command, "-I", "-m", module, *arguments], cwd=CHECKOUT, stdout=sys.stderr):
        sys.exit(f"Error: {module} could not set up {VENV_DIRECTORY}")


def main() -> None:
    if sys.version_info < PINNED_VERSION or not all(map(find_spec, REQUIRED_MODULES)):
        python = prepare_venv()
        if Path(sys.prefix).resolve() != VENV_DIRECTORY.resolve():
            command = [str(python), str(CHECKOUT / "cli.py"), *sys.argv[1:]]
            # On Windows `exec` returns to the shell at once; elsewhere it delivers Ctrl-C to synth alone.
            sys.exit(subprocess.call(command)) if os.name == "nt" else os.execv(python, command)
    sys.path.insert(0, str(CHECKOUT))  # import this checkout's package, wherever the installed one points
    import_module("synth")
    del sys.path[0]
    import_module("synth.commands").main()


if __name__ == "__main__":
    main()
