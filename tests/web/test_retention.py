"""Saved and unedited sessions expire. Sessions with unsaved edits do not."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from synth.commands import cli
from synth.imaging.files import encode_picture
from synth.web.app_state import AppState
from synth.web.server import serve_in_background
from tests.web.client import Client
from tests.web.retention import backdate_sessions


def confirm_download(client, response):
    client.post_action("mark_saved", digest=response.headers["X-Edit-Digest"]).raise_for_status()


ACTIONS = {
    "paint": lambda client: client.paint_rectangle(),
    "fill": lambda client: client.paint_rectangle(auto_fill="true"),
    "grow": lambda client: client.post_action(
        "request_texture", width=48, height=48, seed=client.session_state["editCount"]
    ),
    "choose": lambda client: client.post_action(
        "select_alternative", layer_id=client.session_state["fill"]["alternatives"][1]["id"]
    ),
    "save": lambda client: confirm_download(client, client.download_result()),
    "interrupted_save": lambda client: client.download_result(),
    "save_mask": lambda client: client.download_mask(),
}


@pytest.mark.parametrize(
    ("kind", "actions", "is_retained"),
    [
        ("photo", "", False),
        ("photo", "paint", True),
        ("photo", "fill", True),
        ("photo", "fill undo", True),
        ("photo", "fill save_mask", True),
        ("photo", "fill interrupted_save", True),
        ("photo", "fill save", False),
        ("photo", "fill save request_alternatives cancel_jobs", False),
        ("photo", "fill save undo redo", False),
        ("photo", "fill save undo", True),
        ("photo", "fill save choose", True),
        ("photo", "fill save paint", True),
        ("photo", "fill save paint undo", True),
        ("photo", "save paint", True),
        ("texture", "", False),
        ("texture", "grow", True),
        ("texture", "grow save", False),
        ("texture", "grow save grow", True),
    ],
)
def test_only_unsaved_edits_are_retained(repository, photo, kind, actions, is_retained):
    for action_names in (actions.split(), []):  # reopening must preserve the saved state
        with serve_in_background(AppState(repository=repository)) as url, Client(url) as client:
            client.open_file(encode_picture(photo, ".png"), kind=kind)
            for name in action_names:
                ACTIONS[name](client) if name in ACTIONS else client.post_action(name).raise_for_status()
            assert client.session_state["hasUnsavedEdits"] == is_retained
            (listed,) = client.get("list_sessions").json()
            assert listed["daysToExpiry"] == (None if is_retained else pytest.approx(30, abs=0.1))
    backdate_sessions(repository.root, 29)
    repository.prune()
    assert len(repository.list_stores()) == 1
    backdate_sessions(repository.root, 31)
    repository.prune()
    assert len(repository.list_stores()) == is_retained


def test_edit_during_download_remains_unsaved(client):
    client.paint_rectangle(auto_fill="true")
    response = client.download_result()
    client.paint_rectangle(0, 0, 9, 9)
    confirm_download(client, response)
    assert client.session_state["hasUnsavedEdits"]


def test_size_limit_neither_deletes_nor_counts_unsaved_sessions(client, repository, photo, monkeypatch):
    monkeypatch.setattr("synth.web.storage.MAX_STORAGE_BYTES", 1)
    for index in range(10):
        client.open_file(encode_picture(photo[index:], ".png"), f"{index}.png")
        if index % 2:
            client.paint_rectangle()
    names = sorted(store.to_dict()["name"] for store in repository.list_stores())
    assert names == [f"{index}.png" for index in (1, 3, 5, 6, 7, 8, 9)]


def test_open_session_does_not_expire(client, repository):
    backdate_sessions(repository.root, 90)
    repository.prune()
    assert len(repository.list_stores()) == 1


@pytest.mark.parametrize(
    "content", [None, "", "[]", '{"version": 1}', json.dumps({"version": 2, "saved": True, "done": [], "undone": []})]
)
def test_session_with_unreadable_index_is_retained(client, repository, content):
    client.post_action("close_session")
    (index_path,) = repository.root.glob("*/index.json")
    index_path.unlink() if content is None else index_path.write_text(content)
    backdate_sessions(repository.root, 90)
    repository.prune()
    assert [session["daysToExpiry"] for session in client.get("list_sessions").json()] == [None]


def test_command_without_photo_deletes_expired_sessions(client, repository, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    client.post_action("close_session")
    backdate_sessions(repository.root, 31)
    monkeypatch.setattr("synth.web.app_state.SessionRepository", lambda: repository)
    monkeypatch.setattr(AppState, "warm_up", interrupt)
    assert CliRunner().invoke(cli, ["paint", "--no-browser"]).exit_code == 130
    assert not list(repository.root.iterdir())


def deny_access(monkeypatch, method_name, failure_count):
    """Make `Path.<method_name>` fail `failure_count` times for index.json, like a Windows sharing violation."""
    original_method, failures = getattr(Path, method_name), iter(range(failure_count))

    def call_or_fail(*paths):
        if Path(paths[-1]).name == "index.json" and next(failures, None) is not None:
            raise PermissionError(13, "Access is denied")
        return original_method(*paths)

    monkeypatch.setattr(Path, method_name, call_or_fail)
    return failures


@pytest.mark.parametrize("method_name", ["replace", "read_bytes"])
def test_index_access_is_retried_after_sharing_violation(client, monkeypatch, method_name):
    remaining_failures = deny_access(monkeypatch, method_name, 3)
    client.paint_rectangle()
    assert not client.session_state["saveError"]
    assert client.get("list_sessions").json()[0]["summary"] == "painted"
    assert not list(remaining_failures)


def test_persistent_permission_error_is_reported(client, monkeypatch):
    monkeypatch.setattr("synth.web.storage._RETRY_INTERVAL_SECONDS", 0)
    deny_access(monkeypatch, "replace", 1000)
    client.paint_rectangle()
    assert "Access is denied" in client.session_state["saveError"]
