import json
import os
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest

from synth.imaging.files import encode_picture
from synth.web import storage
from synth.web.app_state import AppState
from synth.web.server import serve_in_background
from synth.web.storage import SessionRepository
from tests.web.client import Client


@contextmanager
def start_server_with_photo(repository, photo):
    with serve_in_background(AppState(repository=repository)) as url, Client(url) as client:
        client.open_file(encode_picture(photo, ".png"))
        yield client


@pytest.fixture
def stored_session(repository, photo):
    """Return the directory of a session with two fills, and the image after each fill."""
    with start_server_with_photo(repository, photo) as client:
        images = []
        for left in (56, 100):
            client.paint_rectangle(left, 36, left + 28, 64)
            client.post_action("request_fill")
            images.append(client.download_image())
    return repository.list_stores()[0].path, images


def test_every_edit_type_is_restored(repository, photo):
    with start_server_with_photo(repository, photo) as client:
        client.paint_rectangle(0, 0, 30, 30, "avoid")
        client.paint_rectangle(auto_fill="true")
        client.post_action("select_alternative", layer_id=client.session_state["fill"]["alternatives"][2]["id"])
        client.paint_rectangle(56, 36, 70, 50, "none")
        client.post_action("clear")
        client.post_action("request_fill")
        client.post_action("undo")
        client.paint_rectangle(100, 80, 120, 100)
        client.post_action("add_source_file", content=encode_picture(photo[::-1], ".png"), name="other.png")
        client.paint_rectangle(0, 0, 9, 9)
        client.post_action("undo")
        expected_state, image = client.session_state, client.download_image()
    with start_server_with_photo(repository, photo) as client:
        assert client.session_state == expected_state | {
            "id": client.session_state["id"],
            "editCount": 0,
            "isResumed": True,
        }
        assert np.array_equal(client.download_image(), image)


def test_pending_fill_is_restored_as_strokes(repository, photo, block_function):
    block_function("fill")
    with start_server_with_photo(repository, photo) as client:
        client.paint_rectangle(auto_fill="true", wait=False)
        client.paint_rectangle(100, 80, 120, 100, wait=False)
    with start_server_with_photo(repository, photo) as client:
        assert len(client.session_state["strokes"]) == 2 and not client.state["jobs"]


def test_modified_photo_starts_new_session(stored_session, repository, photo):
    with start_server_with_photo(repository, photo[::-1]) as client:
        assert not client.session_state["canUndo"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_session_directory_is_private(stored_session):
    directory, _ = stored_session
    assert directory.stat().st_mode & 0o777 == directory.parent.stat().st_mode & 0o777 == 0o700


def test_concurrent_servers_use_separate_directories(stored_session, repository, photo):
    directory, (_, expected) = stored_session
    with start_server_with_photo(repository, photo) as first, start_server_with_photo(repository, photo) as second:
        assert "open in another" in second.state["notification"]["text"]
        assert "open in another" in second.post_action("delete_session", session_id=directory.name).text
        second.paint_rectangle(0, 0, 20, 20, auto_fill="true")
        assert np.array_equal(first.download_image(), expected)
    assert sorted(store.to_dict()["summary"] for store in repository.list_stores()) == ["2 fills", "3 fills"]


@pytest.mark.parametrize("damage", ["last fill", "index", "version"])
def test_damaged_session_is_partially_restored_and_not_modified(stored_session, repository, photo, damage):
    directory, (first, _) = stored_session
    index = json.loads((directory / "index.json").read_text())
    if damage == "last fill":
        (directory / f"{index['done'][-1]['results'][0]['id']}.npz").write_bytes(b"")
    else:
        (directory / "index.json").write_text("{" if damage == "index" else json.dumps(index | {"version": 2}))
    files = {path: path.read_bytes() for path in directory.iterdir() if path.name != "lock"}
    with start_server_with_photo(repository, photo) as client:
        assert ("another version" if damage == "version" else "damaged") in client.state["notification"]["text"]
        assert np.array_equal(client.download_image(), first if damage == "last fill" else photo)
        assert len(client.get("list_sessions").json()) == 2
    assert all(path.read_bytes() == content for path, content in files.items())
    with start_server_with_photo(repository, photo) as client:
        assert client.state["notification"] is None


def test_editing_continues_when_directory_cannot_be_created(tmp_path, photo):
    (tmp_path / "file").touch()
    with start_server_with_photo(SessionRepository(tmp_path / "file" / "paint"), photo) as client:
        client.paint_rectangle(auto_fill="true")
        assert "cannot write to" in client.session_state["saveError"] and client.session_state["layers"]
        assert client.get("list_sessions").json() == []


def test_oldest_sessions_are_pruned_first(repository, photo, monkeypatch):
    for age_days in (40, 25, 20, 10):
        with start_server_with_photo(repository, photo[age_days:]):
            timestamp = time.time() - age_days * 86400
            os.utime(repository.list_stores()[0].path / "index.json", (timestamp, timestamp))
    (repository.root / "notes.txt").touch()
    assert [round(store.get_age_days()) for store in repository.list_stores()] == [10, 20, 25]
    monkeypatch.setattr(storage, "MAX_STORAGE_BYTES", 1)
    with start_server_with_photo(repository, photo):
        assert [round(store.get_age_days()) for store in repository.list_stores()] == [0, 10, 20]
    assert (repository.root / "notes.txt").exists()


def test_discarded_edits_leave_no_files(stored_session, repository, photo):
    with start_server_with_photo(repository, photo) as client:
        for _ in range(4):
            client.post_action("undo")
        client.paint_rectangle()
    assert not list(stored_session[0].glob("*.npz"))
