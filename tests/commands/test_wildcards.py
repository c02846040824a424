import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from synth import commands
from synth.commands.fill import fill
from synth.commands.wildcards import expand_wildcards
from synth.imaging.files import read_picture, write_picture


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, "home")
    for index, name in enumerate(("photo1.png", "photo[1].png", "out1.png", "shots [2]/a.png", "shots [2]/b.png")):
        write_picture(name, np.full((24, 24), index, np.uint8))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("photo[1].png|-o|out[1].png", None),
        ("out[1].png|missing*.png", None),
        ("-o|out?.png|--output=out*.png|-oout*.png|--extend|*", None),
        ("--layer|photo*.png|--avoid|out?.png", "--layer|photo1.png|photo[1].png|--avoid|out1.png"),
        ("--from|shots [2]/*", "--from|shots [2]/a.png|--from|shots [2]/b.png"),
        ("~/a.png|-o|~/b.png", "home/a.png|-o|home/b.png"),
    ],
)
def test_only_nonexistent_input_paths_are_expanded(arguments, expected):
    assert list(map(Path, expand_wildcards(fill, arguments.split("|")))) == list(
        map(Path, (expected or arguments).split("|"))
    )


@pytest.fixture
def run_on_windows(monkeypatch):
    monkeypatch.setattr(commands, "_SHELL_EXPANDS_WILDCARDS", False)
    monkeypatch.setattr(commands, "run_and_exit", lambda command: command())

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["synth", *arguments])
        with pytest.raises(SystemExit) as raised:
            commands.main()
        return raised.value.code

    return run


def test_literal_and_wildcard_paths_resolve_to_the_named_files(run_on_windows):
    assert run_on_windows("grow", "photo[1].png", "-o", "out[1].png") == 0
    assert run_on_windows("grow", "out?.png") == 0
    values = {name: read_picture(name).pixels.max() for name in ("out[1].png", "out1.png", "out1_grown.png")}
    assert values == {"out[1].png": 1, "out1.png": 2, "out1_grown.png": 2}


def test_several_matches_for_a_single_value_option_are_an_error(run_on_windows, capsys):
    assert run_on_windows("fill", "out1.png", "--avoid", "photo*") == 2
    assert capsys.readouterr().err == "Error: --avoid takes one file there, and photo* matches 2\n"


def test_arguments_from_a_shell_or_program_are_not_expanded():
    assert CliRunner().invoke(commands.cli, ["grow", "out?.png"]).exit_code == 1
