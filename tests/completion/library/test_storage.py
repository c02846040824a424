"""Tests that an index keeps its committed entries after crashes, interrupts and corruption."""

import errno
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress

import numpy as np
import pytest
from PIL import Image

from synth import InputError, Library
from synth.completion.library.storage import CATALOG_FILENAME, open_for_reading

# Exits abruptly, like `kill -9`, when the second descriptor batch is written but not yet committed.
CRASHING_WRITER_SCRIPT = """
import os, sys, synth, synth.completion.library.indexing
synth.completion.library.indexing._COMMIT_INTERVAL_SECONDS = 0
synth.set_threads(2)
syncs = iter([os.fsync, os._exit])
os.fsync = lambda file: next(syncs)(file)
synth.Library.build(*sys.argv[1:])
"""


def assert_fully_indexed(library, directory):
    assert len(library) == 300
    for path in sorted(directory.iterdir())[::37]:
        assert library.search(Image.open(path).resize((128, 128), Image.Resampling.HAMMING))[0].path == path


def test_build_resumes_after_writer_is_killed(many_photos, tmp_path):
    assert subprocess.run([sys.executable, "-c", CRASHING_WRITER_SCRIPT, many_photos, tmp_path / "index"]).returncode
    assert len(Library.open(tmp_path / "index")) == 64
    library = Library.build(many_photos, tmp_path / "index")
    assert library.changes.described == 300 - 64
    assert_fully_indexed(library, many_photos)


def test_interrupt_keeps_finished_entries(many_photos, tmp_path, set_threads):
    def interrupt(fraction):
        if fraction > 0.3:
            raise KeyboardInterrupt

    set_threads(2)
    with pytest.raises(KeyboardInterrupt):
        Library.build(many_photos, tmp_path / "index", progress=interrupt)
    assert len(Library.open(tmp_path / "index")) == 128
    assert_fully_indexed(Library.build(many_photos, tmp_path / "index"), many_photos)


def test_concurrent_search_succeeds_and_second_writer_is_rejected(many_photos, monkeypatch, set_threads):
    def search_during_build(fraction):
        if 0 < fraction < 1:
            with pytest.raises(InputError, match="wait"):
                Library.build(many_photos)
            match_counts.append(len(Library.load(many_photos).search(np.zeros((9, 9), np.uint8), count=300)))

    match_counts = []
    set_threads(2)
    monkeypatch.setattr("synth.completion.library.indexing._COMMIT_INTERVAL_SECONDS", 0)
    Library.build(many_photos, progress=search_during_build)
    assert match_counts == [64, 128, 192, 256]


def test_full_disk_raises_input_error_and_keeps_index(photos, tmp_path, monkeypatch):
    def raise_disk_full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    library = Library.build(photos, tmp_path / "index")
    Image.new("RGB", (9, 9), "red").save(photos / "red.png")
    with monkeypatch.context() as patched, pytest.raises(InputError, match="No space left"):
        patched.setattr(os, "fsync", raise_disk_full)
        Library.build(photos, tmp_path / "index")
    assert len(library) == 8
    assert Library.build(photos, tmp_path / "index").search(Image.open(photos / "red.png"))[0].path.name == "red.png"


@pytest.mark.parametrize(
    ("corruption_sql", "message"),
    [
        ("PRAGMA user_version = 2", "has format 2"),
        ("DELETE FROM state", "damaged"),
        ("UPDATE state SET rows = 9", "truncated"),
        ("UPDATE state SET rows = 'many'", "damaged"),
        ("UPDATE state SET generation = 5", "missing"),
        ("UPDATE photos SET path = row", "damaged"),
        ("UPDATE photos SET path = NULL WHERE row = 1", "damaged"),
        ("UPDATE photos SET path = CAST('../' || path AS BLOB)", "damaged"),
        ("DROP TABLE retired", "damaged"),
    ],
)
def test_corrupt_catalog_is_reported(photos, tmp_path, landscapes, corruption_sql, message):
    Library.build(photos, tmp_path / "index")
    with closing(sqlite3.connect(tmp_path / "index" / CATALOG_FILENAME)) as connection:
        connection.executescript(corruption_sql)
    with pytest.raises(InputError, match=message):
        Library.open(tmp_path / "index").search(landscapes["lake"])


def test_random_corruption_raises_only_input_error(photos, tmp_path):
    index, rng = tmp_path / "index", np.random.default_rng(0)
    Library.build(photos, index)
    original_contents = {path: path.read_bytes() for path in index.iterdir()}
    for _ in range(int(os.environ.get("ROUNDS", 30))):
        for path, content in original_contents.items():
            path.write_bytes(content)
        content = np.frombuffer(original_contents[index / CATALOG_FILENAME], np.uint8).copy()
        content[rng.choice(np.flatnonzero(content), 2)] = rng.integers(0, 256, 2) * rng.integers(0, 2, 2)
        (index / CATALOG_FILENAME).write_bytes(content.data)
        with suppress(InputError):
            library = Library.open(index)
            matches = library.search(np.zeros((9, 9), np.uint8), count=8)
            assert len(matches) <= 8
            [library.find_adjacent_paths(match.path, 1) for match in matches[:2]]
        with suppress(InputError):
            Library.build(photos, index)


def test_interrupt_aborts_long_sql_statement(photos):
    slow_query = "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t LIMIT 300000000) SELECT max(n) FROM t"
    previous_handler = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # a shell's background job ignores the signal
    try:
        with pytest.raises(KeyboardInterrupt), open_for_reading(Library.build(photos).index) as catalog:
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            catalog.connection.execute(slow_query).fetchall()
    finally:
        signal.signal(signal.SIGINT, previous_handler)
