import signal
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from synth.commands import COMMANDS, cli
from synth.commands.terminal import format_error, notify_on_compile
from synth.imaging.files import encode_picture


def start_python(code, **options):
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def test_help_lists_every_command_and_imports_nothing_heavy():
    process = start_python(
        "import sys; from synth.commands import cli; cli.main(['--help'], standalone_mode=False)\n"
        "print({'numpy', 'numba', 'PIL', 'rich'} & set(sys.modules))"
    )
    lines = process.communicate()[0].decode().splitlines()
    assert [line.split()[0] for line in lines[-len(COMMANDS) - 1 : -1]] == list(COMMANDS)
    assert lines[-1] == "set()"


def test_fast_exit_preserves_status_output_and_exit_handlers():
    process = start_python(
        "import atexit, sys; from synth.commands.process import run_and_exit\n"
        "run_and_exit(lambda: (atexit.register(print, 'cleanup'), print('result'), sys.exit(3)))"
    )
    assert (process.communicate()[0].split(), process.returncode) == ([b"result", b"cleanup"], 3)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one process")
@pytest.mark.parametrize("blocking_call", ["time.sleep(999)", "hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)"])
def test_ctrl_c_while_saving_leaves_no_file_even_inside_compiled_code(blocking_call, tmp_path):
    process = start_python(
        "import hashlib, pathlib, signal, time\n"
        "from synth.commands.process import run_and_exit; from synth.runtime.atomic_write import write_atomically\n"
        f"def write(file): file.write(b'half'); print('saving', flush=True); {blocking_call}\n"
        f"run_and_exit(lambda: write_atomically(pathlib.Path({str(tmp_path / 'a.png')!r}), write))",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        assert process.stdout.readline() == b"saving\n"
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=120)[1], process.returncode) == (b"", 130)
    finally:
        process.kill()
    assert not list(tmp_path.iterdir())


def test_compilation_is_announced_once(capsys, monkeypatch):
    import numba

    monkeypatch.setattr("synth.commands.terminal._has_announced_compilation", False)
    with notify_on_compile():
        assert capsys.readouterr().err == ""
        for _ in range(2):
            numba.njit(lambda: 1)()
    assert capsys.readouterr().err.count("Compiling") == 1


def test_unknown_command_prints_one_line():
    result = CliRunner().invoke(cli, ["fil"])
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)


def test_control_characters_in_file_names_are_escaped():
    assert format_error(FileNotFoundError(2, "Gone", "a\x1b[2J\udcff")) == r"a\x1b[2J\udcff: Gone"


@pytest.mark.parametrize(("name", "dtype"), [("a.tif", np.uint8), ("a.png", np.uint16)])
def test_native_decoder_errors_are_not_printed(name, dtype, tmp_path):
    data = bytearray(encode_picture(np.random.default_rng(0).integers(0, 9, (64, 64, 3), dtype), name[1:]))
    data[1000:1200] = bytes(range(200))
    (tmp_path / name).write_bytes(data)
    process = subprocess.run(
        [sys.executable, "-m", "synth", "fill", name], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.stderr.startswith(f"Error: cannot read {name}: the file is damaged")
    assert process.stderr.count("\n") == 1
