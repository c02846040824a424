"""Installs the built wheel with the lowest declared versions in a directory outside the checkout, and uses it there."""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path
from threading import Timer
from urllib.parse import urljoin, urlsplit
from urllib.request import ProxyHandler, build_opener

CHECKOUT = Path(__file__).resolve().parents[1]
STEP_TIMEOUT_SECONDS = 300


def list_minimum_versions() -> list[str]:
    """Return each requirement that has a lower bound, pinned to that bound."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    bounds = (re.match(r"([\w-]+)>=([\d.]+)", requirement) for group in groups for requirement in group)
    return [f"{bound[1]}=={bound[2]}" for bound in bounds if bound]


def run_command(*command: str | Path) -> str:
    """Return the output of `command`, or exit with it if the command fails."""
    process = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=STEP_TIMEOUT_SECONDS
    )
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{process.stdout}")
    return process.stdout


def install_wheel(bin_directory: Path) -> None:
    venv.create(bin_directory.parent, with_pip=True)
    Path("lowest.txt").write_text("\n".join(list_minimum_versions()))
    run_command(bin_directory / "pip", "wheel", "--no-deps", CHECKOUT)
    (wheel,) = Path().glob("*.whl")
    requirement = f"{wheel}[heic,cluster]"
    run_command(
        bin_directory / "pip",
        "install",
        "--quiet",
        "--only-binary=:all:",
        "--no-compile",
        "--constraint=lowest.txt",
        requirement,
    )


def check_commands(bin_directory: Path, assets: Path) -> None:
    """Check that each command writes its file, and compiles nothing on the second run."""
    jobs = {
        "grown.png": ["grow", assets / "textures/bricks.png", "--size", "256"],
        "filled.jpg": ["fill", assets / "photos/rocket.jpg", assets / "photos/rocket_mask.png"],
        "predicted.csv": ["classify", assets / "tables/fruit.csv"],
    }
    for output, arguments in jobs.items():
        first, second = (run_command(bin_directory / "synth", *arguments, "-o", output) for _ in range(2))
        assert "Compiling" in first and "Compiling" not in second, (first, second)
        assert Path(output).stat().st_size > 500, output


def check_page(bin_directory: Path) -> None:
    """Check that the server returns the page and each of the checkout's scripts, styles and icons."""
    with subprocess.Popen(
        [bin_directory / "synth", "paint", "--no-browser"], stdout=subprocess.PIPE, text=True
    ) as server:
        watchdog = Timer(STEP_TIMEOUT_SECONDS, server.kill)
        watchdog.start()
        try:
            address = server.stdout.readline().strip()
            assert urlsplit(address).hostname == "127.0.0.1", address
            browser = build_opener(ProxyHandler({}))
            assert b"<title>" in browser.open(address).read()
            page = CHECKOUT / "synth/web/page"
            for file in (file for extension in ("js", "css", "svg") for file in page.rglob(f"*.{extension}")):
                served = browser.open(urljoin(address, file.relative_to(page).as_posix())).read()
                assert served == file.read_bytes(), file
        finally:
            server.terminate()
            server.wait()
            watchdog.cancel()


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ.pop("PYTHONPATH", None)
        os.environ.update(NUMBA_CACHE_DIR=f"{directory}/cache", XDG_STATE_HOME=f"{directory}/state")
        bin_directory = Path(directory, "environment/bin")
        install_wheel(bin_directory)
        (assets,) = bin_directory.parent.glob("lib/*/site-packages/synth/_assets")
        check_commands(bin_directory, assets)
        check_page(bin_directory)
    print("The wheel works with", ", ".join(list_minimum_versions()))


if __name__ == "__main__":
    main()
