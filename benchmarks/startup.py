"""Benchmark process startup against the minimum for any Numba program: one call of a cached function."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measure import measure_seconds, parse_arguments, print_header, print_row

_BASELINE_SCRIPT = "import numba\n@numba.njit(cache=True)\ndef same(value):\n    return value\nsame(1)\n"


def benchmark_processes(data_directory: Path, temp_directory: Path) -> None:
    environment = os.environ | {"NUMBA_CACHE_DIR": str(temp_directory)}  # empty, as after installing
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def run_python(*args: object) -> None:
        subprocess.run(
            [sys.executable, *map(str, args)], cwd=temp_directory, env=environment, check=True, capture_output=True
        )

    def report_command(name: str, run_count: int, *args: object) -> None:
        elapsed = measure_seconds(partial(run_python, "-m", "synth", *args), run_count)
        print_row(name, elapsed, elapsed / baseline_seconds)

    (temp_directory / "floor.py").write_text(_BASELINE_SCRIPT)
    baseline_seconds = measure_seconds(partial(run_python, "floor.py"), 5)
    print_header("process", "seconds", "time / baseline")
    print_row("baseline", baseline_seconds, 1.0)
    report_command("`synth --help`", 5, "--help")
    photo = min(data_directory.glob("holes/*.jpg"))
    for name, args in {
        "`grow`, 512x512": ("grow", min(data_directory.glob("textures/*.png")), "--size", "512x512"),
        "`fill`, 481x321": ("fill", photo, photo.with_name(f"{photo.stem}_mask.png")),
    }.items():
        report_command(f"first {name}", 1, *args)
        report_command(f"later {name}", 3, *args)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        benchmark_processes(parse_arguments(__doc__, ["processes"]).data.resolve(), Path(directory))
