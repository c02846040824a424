"""Tests of atomic writes and output path checks."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from synth import InputError
from synth.runtime.atomic_write import check_output_path, is_result_name, publish_files, write_atomically


@pytest.mark.parametrize(
    ("error", "expected_error"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "Full"), InputError)]
)
def test_write_error_keeps_old_file_and_removes_staging_file(error, expected_error, tmp_path):
    def write(file):
        file.write(b"half")
        raise error

    (tmp_path / "a").write_text("old")
    with pytest.raises(expected_error):
        write_atomically(tmp_path / "a", write)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_concurrent_writers_get_distinct_paths(tmp_path):
    def write(index):
        return write_atomically(tmp_path / "a.png", lambda file: file.write(bytes([index])), replace=False)

    with ThreadPoolExecutor(8) as pool:
        paths = list(pool.map(write, range(16)))
    assert [path.read_bytes()[0] for path in paths] == list(range(16))
    assert len(list(tmp_path.iterdir())) == 16


def test_numbered_paths_work_without_hard_links(tmp_path, monkeypatch):
    def fail_to_link(source, target):
        raise PermissionError

    monkeypatch.setattr(os, "link", fail_to_link)
    names = [write_atomically(tmp_path / "a.png", lambda file: None, replace=False).name for _ in range(2)]
    assert names == ["a.png", "a_2.png"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, InputError])
def test_failure_while_publishing_restores_every_path(error, tmp_path, monkeypatch):
    replace = Path.replace

    def fail_at_last_file(source, target):
        if target.name == "last":
            raise error
        return replace(source, target)

    for name in ("first", "last"):
        (tmp_path / name).write_text("old")
    files = [(tmp_path / f".{name}", tmp_path / name, name != "derived") for name in ("first", "derived", "last")]
    for staging_path, _, _ in files:
        staging_path.write_text("new")
    monkeypatch.setattr(Path, "replace", fail_at_last_file)
    with pytest.raises(error):
        publish_files(files)
    assert {path.name: path.read_text() for path in tmp_path.glob("[!.]*")} == {"first": "old", "last": "old"}


def test_replace_preserves_symlink_and_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    write_atomically(tmp_path / "link", lambda file: file.write(b"new"))
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["in.png", "soft.png", "hard.png", "directory/../in.png", "new/../in.png"])
def test_input_is_detected_through_links_and_relative_paths(name, tmp_path):
    (tmp_path / "directory").mkdir()
    (source := tmp_path / "in.png").touch()
    (tmp_path / "soft.png").symlink_to(source)
    (tmp_path / "hard.png").hardlink_to(source)
    with pytest.raises(InputError, match="is an input"):
        check_output_path(tmp_path / name, [source])


def test_unwritable_paths_are_rejected(tmp_path):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    for path, message in (
        (tmp_path, "a directory"),
        (tmp_path / "file/a", "not a directory"),
        (tmp_path / "pipe", "regular"),
    ):
        with pytest.raises(InputError, match=message):
            check_output_path(path)


def test_is_result_name_matches_only_result_files():
    results = ["a_filled", "a_filled_2", "a_filled_2_1", "a_filled_2_sheet", "a_layer_sheet"]
    others = ["a", "a_filled_jar", "unfilled", "ozone_layer", "a_cleared"]
    assert [stem for stem in results + others if is_result_name(Path(f"{stem}.png"))] == results
