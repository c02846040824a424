"""Tests of output handling in all commands: inputs are never overwritten, and output sets are written atomically."""

import errno
import hashlib
import json
import os
from dataclasses import make_dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import synth
from synth.commands import cli
from synth.imaging import files
from synth.runtime.assets import ASSETS_DIRECTORY

IMAGE = np.random.default_rng(0).integers(60, 200, (48, 64, 3), np.uint8)
MAP_STEMS = ("albedo", "height", "roughness")


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("synth.completion.library.search.user_cache_dir", lambda name: str(tmp_path / ".cache"))
    mask = np.zeros(IMAGE.shape[:2], np.uint8)
    mask[10:18, 20:28] = 255
    files.write_picture("mask.png", mask)
    for name in ("a", "client/a", "client/b", *(f"bark/{stem}" for stem in MAP_STEMS)):
        files.write_picture(f"{name}.png", IMAGE)


def run_command(command_line, status=0):
    result = CliRunner().invoke(cli, command_line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def read_tree(directory="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}


def list_names(directory):
    return sorted(path.name for path in Path(directory).glob("[!.]*"))


@pytest.mark.parametrize(
    ("command_line", "target"),
    [
        ("grow bark --animate bark/preview.png", "bark/preview.png"),
        ("fill a.png masks -o masks/b.png", "masks/b.png"),
        ("fill a.png mask.png --library library -o linked.png", "linked.png"),
    ],
)
def test_file_in_an_input_directory_is_not_overwritten(command_line, target):
    for name in ("bark/preview.png", "masks/a.png", "masks/b.png", "linked.png"):
        files.write_picture(name, files.read_picture("mask.png").pixels)
    Path("library").mkdir()
    Path("library/link.png").symlink_to("../linked.png")
    original = Path(target).read_bytes()
    assert "is an input" in run_command(command_line, 1).stderr
    assert Path(target).read_bytes() == original


@pytest.mark.parametrize(
    "stems", [["gravel", "metal_sheet", "sneak_preview", "floor_tiled", "thumb"], ["sheet_metal", "rusty_metal"]]
)
def test_each_processes_every_image_regardless_of_name(stems):
    for stem in stems:
        files.write_picture(f"input/{stem}.png", IMAGE)
    run_command("tile input --each -o output")
    assert list_names("output") == sorted(f"{stem}_tiled.png" for stem in stems)


def test_each_recognizes_a_material_named_sheet():
    for stem in ("sheet", "sheet_normal"):
        files.write_picture(f"input/cloth/{stem}.png", np.full_like(IMAGE, (128, 128, 255)))
    run_command("tile input --each -o output")
    assert list_names("output/cloth_tiled") == ["sheet.png", "sheet_normal.png"]


def test_batch_fills_a_photo_named_mask_and_reports_a_skipped_mask():
    files.write_picture(
        "client/a_mask.png", files.read_picture(ASSETS_DIRECTORY / "photos/rocket.jpg").pixels[200:248, 280:344]
    )
    files.write_picture("client/b_mask.png", files.read_picture("mask.png").pixels)
    assert "b_mask.png, which is a mask" in run_command("fill client mask.png -o output").stderr
    assert list_names("output") == ["a_filled.png", "a_mask_filled.png", "b_filled.png"]


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "Disk full"), 1)])
@pytest.mark.parametrize(
    "command_line",
    [
        "grow bark --save-map map.npz",
        "tile a.png -o client/b.png --preview",
        "grow a.png --variants 2",
        "fill a.png mask.png --with bark/height.png",
        "fill a.png mask.png --alternatives 2",
    ],
)
def test_failure_at_the_second_file_leaves_no_output(command_line, error, status, monkeypatch):
    encode, calls = files.encode_file, []

    def fail_second_call(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise error
        encode(*arguments)

    monkeypatch.setattr(files, "encode_file", fail_second_call)
    expected = read_tree()
    assert ".synth-" not in run_command(command_line, status).stderr
    assert read_tree() == expected


@pytest.mark.parametrize(
    ("option", "conflicting_path", "pattern"),
    [("-o output", "output/roughness.png", "output/{}_2.png"), ("", "bark_grown/other.png", "bark_grown_2/{}.png")],
)
def test_name_collision_during_synthesis_renumbers_output_set(option, conflicting_path, pattern, monkeypatch):
    grow = synth.grow

    def grow_with_concurrent_write(*arguments, **options):
        files.write_picture(conflicting_path, IMAGE)
        return grow(*arguments, **options)

    monkeypatch.setattr(synth, "grow", grow_with_concurrent_write)
    before = set(Path().rglob("*.png"))
    run_command(f"grow bark {option}")
    assert set(Path().rglob("*.png")) - before == {
        Path(conflicting_path),
        *(Path(pattern.format(stem)) for stem in MAP_STEMS),
    }


def test_record_lists_renumbered_files_after_collision(monkeypatch):
    link = os.link

    def link_after_concurrent_write(source, target):
        Path("a_filled_record.json").touch()
        link(source, target)

    monkeypatch.setattr(os, "link", link_after_concurrent_write)
    run_command("fill a.png mask.png --from client/b.png")
    assert json.loads(Path("a_filled_2_record.json").read_text())["results"][0]["files"] == ["a_filled_2.png"]
    assert not Path("a_filled.png").exists()


@pytest.mark.parametrize("option", ["--from {}/private/shots/other.jpg", "--library {}/private"])
def test_batch_output_omits_input_paths_and_rerun_reports_source(option, tmp_path):
    Path("private/shots").mkdir(parents=True)
    (ASSETS_DIRECTORY / "photos/stream_other.jpg").copy("private/shots/other.jpg")
    Path("secret").mkdir()
    (ASSETS_DIRECTORY / "photos/stream.jpg").copy_into("secret")
    command_line = f"fill {tmp_path}/secret {ASSETS_DIRECTORY}/photos/stream_mask.png -o {tmp_path}/output --json "
    first, second = (json.loads(run_command(command_line + option.format(tmp_path)).stdout) for _ in range(2))
    assert first["results"][0]["source"] == str(tmp_path / "private/shots/other.jpg")
    assert second == first | {"status": "skipped"}
    content = b"".join(read_tree("output").values())
    assert not [
        text for text in (tmp_path.name, ASSETS_DIRECTORY.name, "private", "secret") if text.encode() in content
    ]


def test_version_1_journal_is_recognized_and_paths_are_redacted(tmp_path):
    def get_signature(path):
        return [path.stat().st_size, path.stat().st_mtime_ns]

    values = {"invert_mask": False, "large_hole": False, "expand": 2, "avoid": None, "only": None, "lines": None}
    values |= {"extend": Fraction(3, 2), "donors": (), "library": None, "band": None, "maps": (), "alternatives": 1}
    values |= {"layer": False, "seed": 0}
    options, mask, lines = make_dataclass("FillOptions", values)(**values), tmp_path / "mask.png", []
    for photo in sorted(tmp_path.glob("client/*")):
        result = files.write_picture(tmp_path / f"output/{photo.stem}_filled.png", IMAGE)
        key = ascii((options, None, None, [(path, get_signature(path)) for path in (photo, mask)]))
        report = {"photo": str(photo), "mask": str(mask), "status": "done", "results": [{"files": [str(result)]}]}
        entry = {"version": 1, "key": hashlib.sha256(key.encode()).hexdigest(), "origin": str(photo)}
        lines.append(json.dumps(entry | {"files": {result.name: get_signature(result)}, "report": report}))
    journal = Path("output/.synth-fill.jsonl")
    journal.write_text("\n".join([*lines, lines[0][:-20]]))  # the last line is truncated, as by a full disk
    for _ in range(2):
        assert "0 filled, 2 done before" in run_command("fill client mask.png -o output --expand 2 --extend 3:2").stderr
        assert tmp_path.name not in journal.read_text()
    run_command("fill client mask.png -o output")
    assert list_names("output") == ["a_filled.png", "b_filled.png"]


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("grow a.png --size 16384x8 --format webp", "16383 pixels"),
        ("grow bark --size 8x65501 --format jpg", "65500 pixels"),
        ("grow wide.png -o out.webp", "16383 pixels"),
        ("grow a.png --like wider.png --format webp", "16383 pixels"),
        ("grow a.png --guide mask.png wider.png --format webp", "16383 pixels"),
        ("fill a.png --extend 0,8200 --format webp", "16383 pixels"),
        (f"grow a.png --preview -o new/{'x' * 250}.png", "too long"),
    ],
)
def test_unwritable_output_is_rejected_before_synthesis(command_line, message, monkeypatch):
    files.write_picture("wide.png", np.zeros((8, 8192), np.uint8))
    files.write_picture("wider.png", np.zeros((8, 16384), np.uint8))
    for name in ("grow", "fill"):
        monkeypatch.setattr(synth, name, lambda *arguments, **options: pytest.fail("the solver was called"))
    assert message in run_command(command_line, 1).stderr
