"""Tests of building, updating and searching a `Library`."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import PurePosixPath, PureWindowsPath

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from synth import InputError, Library
from synth.commands import cli
from synth.completion.library import storage
from synth.completion.library.indexing import Changes
from synth.imaging import gist


def is_fully_indexed(library, directory):
    """Return whether the library has one entry per file, and each file is its own nearest match."""
    paths = [path for path in directory.rglob("*.*") if path.is_file()]
    return len(library) == len(paths) and all(library.search(Image.open(p), count=1)[0].path == p for p in paths)


def test_search_matches_naive_descriptor_scan(photos, tmp_path, landscapes):
    library = Library.build(photos, tmp_path / "index")
    query = gist.resize_to_input(landscapes["lake"])
    stored = np.fromfile(tmp_path / "index" / "descriptors-0.u8", np.uint8).reshape(-1, gist.DESCRIPTOR_LENGTH)
    query_descriptors = gist.compute_descriptors(np.stack([query, query[:, ::-1]])).astype(float)
    expected = np.sqrt(((stored - query_descriptors[:, None]) ** 2).mean(axis=2)).min(axis=0)
    matches = library.search(query, np.zeros(query.shape[:2], bool), count=20)
    assert [match.distance for match in matches] == pytest.approx(sorted(expected), abs=0.01)
    assert matches[0].path == photos / "lake.jpg"


def test_search_ignores_hole_and_matches_mirrored_photo(photos, landscapes):
    library = Library.build(photos)
    photo = landscapes["peaks"][:, ::-1].copy()
    hole = np.zeros(photo.shape[:2], bool)
    hole[100:, :200] = True
    matches = library.search(photo, hole)
    photo[hole] = np.random.default_rng(0).integers(0, 256, (hole.sum(), 3))
    assert library.search(photo, hole) == matches
    assert (matches[0].path.stem, matches[0].mirrored) == ("peaks", True)


@pytest.mark.parametrize(
    "convert", [lambda p: p.astype(np.uint16) * 257, lambda p: (p / 255) ** 2.2, lambda p: p[..., 1]]
)
def test_search_accepts_any_dtype(photos, landscapes, convert):
    assert Library.build(photos).search(convert(landscapes["lake"]))[0].path.stem == "lake"


def test_update_processes_only_changed_files(photos, tmp_path, landscapes):
    index = tmp_path / "index"
    searcher = Library.build(photos, index)
    assert searcher.changes == Changes(described=8)
    assert is_fully_indexed(searcher, photos)
    assert Library.build(photos, index).changes == Changes()
    (photos / "lake.jpg").rename(photos / "trip" / "renamed.JPG")
    (photos / "peaks.jpg").unlink()
    Image.fromarray(landscapes["ridge"][::-1]).save(photos / "ridge.jpg")
    Image.fromarray(landscapes["peaks"][::-1]).save(photos / "-é new.png")
    assert Library.build(photos, index).changes == Changes(described=2, moved=1, removed=1)
    assert is_fully_indexed(searcher, photos)


def test_swapped_and_replaced_files_are_detected_as_moves(photos):
    Library.build(photos)
    for old, new in ("lake", "spare"), ("peaks", "lake"), ("spare", "peaks"), ("ridge", "sunset"):
        (photos / f"{old}.jpg").replace(photos / f"{new}.jpg")
    library = Library.build(photos)
    assert (library.changes.described, library.changes.moved) == (0, 3)
    assert is_fully_indexed(library, photos)


def test_equal_size_and_mtime_do_not_imply_move(many_photos):
    for path in many_photos.iterdir():
        os.utime(path, (1e9, 1e9))
    (many_photos / "000.bmp").rename(many_photos / "hidden")
    Library.build(many_photos)
    (many_photos / "hidden").rename(many_photos / "000.bmp")
    (many_photos / "001.bmp").unlink()
    assert Library.build(many_photos).changes == Changes(described=1, removed=1)


def test_deleting_photos_compacts_descriptor_file(photos, tmp_path):
    searcher = Library.build(photos, tmp_path / "index")
    assert is_fully_indexed(searcher, photos)
    for path in photos.glob("*.jpg"):
        if path.stem != "ridge":
            path.unlink()
    Library.build(photos, tmp_path / "index", prune=True)
    assert [path.stat().st_size for path in (tmp_path / "index").glob("*.u8")] == [3 * gist.DESCRIPTOR_LENGTH]
    assert is_fully_indexed(searcher, photos)


def test_index_command_lists_unreadable_files(photos, tmp_path):
    (photos / "half.jpg").write_bytes((photos / "lake.jpg").read_bytes()[:3000])
    (photos / "text.png").write_text("not a picture")
    (photos / "dangling.jpg").symlink_to("nowhere")
    (photos / "loop").symlink_to(photos)
    (photos / "._lake.jpg").write_text("a resource fork")
    (photos / "notes.txt").write_text("no picture either")
    result = CliRunner().invoke(cli, ["index", str(photos), "--index", str(tmp_path / "index")])
    assert result.exit_code == 0
    assert result.stdout == f"8 photos in {tmp_path / 'index'} (8 new or changed, 3 skipped)\n"
    assert all(result.stderr.count(name) == 1 for name in ("half.jpg", "text.png", "dangling.jpg"))


def test_non_utf8_file_name_is_indexed(photos):
    try:
        non_utf8_path = (photos / "lake.jpg").rename(photos / os.fsdecode(b"caf\xe9.jpg"))
    except OSError:
        pytest.skip("this file system takes only Unicode names")
    assert Library.build(photos).search(Image.open(non_utf8_path))[0].path == non_utf8_path


def test_photo_directory_is_never_modified(photos):
    def read_mtimes():
        return {path: path.stat().st_mtime_ns for path in [photos, *photos.rglob("*")]}

    before = read_mtimes()
    assert len(Library.load(photos)) == 8
    assert read_mtimes() == before


@pytest.mark.parametrize("index", [None, "index"])
def test_moved_directory_is_not_reindexed(photos, tmp_path, index):
    Library.build(photos, index and tmp_path / index)
    moved = photos.rename(tmp_path / "elsewhere")
    library = Library.build(moved, index and tmp_path / index)
    assert library.changes == Changes()
    assert is_fully_indexed(library, moved)


def test_index_moved_with_photos_needs_no_update(photos, tmp_path):
    Library.build(photos, photos / "index")
    moved = photos.rename(tmp_path / "elsewhere")
    assert Library.load(moved / "index").search(Image.open(moved / "lake.jpg"))[0].path == moved / "lake.jpg"


def test_wrong_directory_does_not_empty_index(photos, many_photos, tmp_path):
    library = Library.build(photos, tmp_path / "index")
    with pytest.raises(InputError, match="is the index of"):
        Library.build(many_photos, tmp_path / "index")
    shutil.rmtree(photos)
    with pytest.raises(InputError, match="no such directory"):
        Library.build(photos, tmp_path / "index")
    photos.mkdir()  # like the mount point of an unmounted drive
    with pytest.raises(InputError, match="contains no images"):
        Library.build(photos, tmp_path / "index")
    assert len(library) == 8


@pytest.mark.parametrize("scenario", ["unmounted drive", "one file in common", "the same names"])
def test_different_library_cannot_take_over_index(photos, many_photos, tmp_path, scenario):
    library = Library.build(photos, tmp_path / "index")
    if scenario == "one file in common":
        shutil.copy2(photos / "lake.jpg", many_photos)
    else:
        for path in photos.glob("*.jpg") if scenario == "the same names" else ():
            shutil.copy(many_photos / "000.bmp", many_photos / path.name)
        photos.rename(tmp_path / "away")
    with pytest.raises(InputError, match=r"is the index of .* of the 8 indexed photos"):
        Library.build(many_photos, tmp_path / "index")
    assert (len(library), library.photo_directory) == (8, photos)


def test_removing_most_photos_requires_prune(photos, tmp_path):
    command = ["index", str(photos), "--index", str(tmp_path / "index")]
    library = Library.build(photos, tmp_path / "index")
    for path in photos.glob("*.jpg"):
        path.unlink()
    (photos / "trip").rename(photos / "journey")
    with pytest.raises(InputError, match=r"6 of the 8 .*prune"):
        Library.build(photos, tmp_path / "index")
    assert len(library) == 8
    assert "(2 moved, 6 removed)" in CliRunner().invoke(cli, [*command, "--prune"]).stdout


def test_copied_directory_with_new_mtimes_keeps_index(photos, tmp_path):
    Library.build(photos, tmp_path / "index")
    copy = shutil.copytree(photos, tmp_path / "copy", copy_function=shutil.copyfile)
    assert is_fully_indexed(Library.build(copy, tmp_path / "index"), copy)


def test_unreadable_subdirectory_keeps_its_entries(photos, monkeypatch):
    def scandir(directory, original_scandir=os.scandir):
        if str(directory).endswith("trip"):
            raise PermissionError(13, "Permission denied")
        return original_scandir(directory)

    Library.build(photos)
    monkeypatch.setattr(os, "scandir", scandir)
    library = Library.build(photos)
    assert (len(library), [path for path, _ in library.skipped]) == (8, [photos / "trip"])


def test_invalid_arguments_are_named_in_errors(photos, landscapes):
    library, photo = Library.build(photos), landscapes["lake"]
    with pytest.raises(InputError, match="not an index"):
        Library.open(photos)
    with pytest.raises(InputError, match="count"):
        library.search(photo, count=0)
    with pytest.raises(InputError, match="whole photo"):
        library.search(photo, np.ones(photo.shape[:2], bool))
    with pytest.raises(InputError, match="cannot write"):
        Library.build(photos, photos / "lake.jpg" / "index")


def test_swapped_index_and_photo_arguments_are_reported(photos, tmp_path):
    Library.build(photos, tmp_path / "index")
    with pytest.raises(InputError, match=r"is an index; to update it, index .*photos with `index="):
        Library.build(tmp_path / "index")
    with pytest.raises(InputError, match="it is a file"):
        Library.build(photos, photos / "peaks.jpg")


@pytest.mark.parametrize("path_class", [PurePosixPath, PureWindowsPath])
def test_catalog_path_cannot_escape_root(photos, tmp_path, monkeypatch, path_class):
    def round_trip_path(name):
        with closing(sqlite3.connect(tmp_path / "index" / storage.CATALOG_FILENAME)) as connection, connection:
            connection.execute("UPDATE photos SET path = ? WHERE row = 0", [name.encode()])
        with storage.open_for_reading(tmp_path / "index") as catalog:
            return catalog.get_path(0)

    Library.build(photos, tmp_path / "index")
    monkeypatch.setattr(storage, "PurePath", path_class)
    invalid_names = ["", ".", "..", "/x", "//host/share/x", "a/../../x", "a//x", "./C:x", "a\0"]
    valid_names = ["a/b c.jpg", "..x.jpg", "é.jpg"]
    windows_escapes = ["C:", "C:x", "C:/x", r"C:\x", r"\x", r"\\host\share\x", r"\\?\C:\x", r"..\x", r"a/b\..\..\..\x"]
    (invalid_names if path_class is PureWindowsPath else valid_names).extend(windows_escapes)
    assert [round_trip_path(name) for name in valid_names] == valid_names
    for name in invalid_names:
        with pytest.raises(InputError, match="not a relative path"):
            round_trip_path(name)
