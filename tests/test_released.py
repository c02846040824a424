"""Files stored by released versions still load completely."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import synth
from synth.runtime.assets import ASSETS_DIRECTORY
from synth.web.app_state import AppState
from synth.web.server import serve_in_background
from synth.web.storage import SessionRepository
from tests.web.client import Client
from tests.web.retention import backdate_sessions

RELEASED_DIRECTORY = Path(__file__).parent / "released"


def read_rgb(path):
    return np.array(Image.open(path).convert("RGB"))


@pytest.mark.parametrize(
    ("name", "expected_matches"), json.loads((RELEASED_DIRECTORY / "index_v1_answers.json").read_text()).items()
)
def test_index_v1_returns_recorded_matches(name, expected_matches, tmp_path):
    library = synth.Library.open(shutil.copytree(RELEASED_DIRECTORY / "index_v1", tmp_path / "index"))
    photo = read_rgb(ASSETS_DIRECTORY / "landscapes" / name)
    hole_mask = np.zeros(photo.shape[:2], bool)
    hole_mask[photo.shape[0] // 2 :, : photo.shape[1] // 3] = True
    matches = library.search(photo, hole_mask, count=8)
    assert len(library) == 8
    assert [(match.path.name, match.mirrored) for match in matches] == [(row[0], row[2]) for row in expected_matches]
    assert [match.distance for match in matches] == pytest.approx([row[1] for row in expected_matches], abs=0.05)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("scale", "suffix"), [(1, "result"), (2, "result_2x")])
def test_source_map_reproduces_its_result(version, scale, suffix):
    example = read_rgb(ASSETS_DIRECTORY / "textures" / "pebbles.png")[:48, :56].repeat(scale, 0).repeat(scale, 1)
    result = synth.SourceMap.load(RELEASED_DIRECTORY / f"source_map_v{version}.npz").apply(example)
    assert np.array_equal(result, read_rgb(RELEASED_DIRECTORY / f"source_map_v{version}_{suffix}.png"))


def test_stretched_source_map_v2_reproduces_its_result():
    example = read_rgb(ASSETS_DIRECTORY / "textures" / "bricks.png")[:128, :128]
    result = synth.SourceMap.load(RELEASED_DIRECTORY / "source_map_v2_stretched.npz").apply(example)
    # Interpolation is in floating point, so another processor may round differently.
    np.testing.assert_allclose(result, read_rgb(RELEASED_DIRECTORY / "source_map_v2_stretched_result.png"), atol=1)


@pytest.fixture
def resume_session(tmp_path):
    """Yield a function that resumes the stored paint session of one kind and returns the client."""
    session_root = shutil.copytree(RELEASED_DIRECTORY / "paint_v1", tmp_path / "paint")
    with (
        serve_in_background(AppState(repository=SessionRepository(session_root))) as url,
        Client(url) as client,
    ):

        def resume(kind):
            (session_directory,) = session_root.glob(f"{kind}-*")
            client.kind = kind
            client.post_action("resume_session", session_id=session_directory.name).raise_for_status()
            return client

        yield resume


def test_photo_session_v1_restores_pixels_mask_and_history(resume_session):
    client = resume_session("photo")
    assert np.array_equal(client.download_image(), read_rgb(RELEASED_DIRECTORY / "paint_v1_photo.png"))
    assert np.array_equal(client.download_mask(), np.array(Image.open(RELEASED_DIRECTORY / "paint_v1_mask.png")))
    assert [source_file["name"] for source_file in client.session_state["sourceFiles"]] == ["other.png"]
    assert len(client.session_state["fill"]["alternatives"]) == 4
    client.post_action("redo")
    assert len(client.session_state["strokes"]) == 2
    while len(client.session_state["layers"]) > 1:
        client.post_action("undo").raise_for_status()
    assert np.array_equal(client.download_image(), read_rgb(RELEASED_DIRECTORY / "paint_v1_first_fill.png"))


def test_texture_session_v1_restores_texture_and_parameters(resume_session):
    client = resume_session("texture")
    assert np.array_equal(client.download_image(), read_rgb(RELEASED_DIRECTORY / "paint_v1_texture.png"))
    expected = {"width": 80, "height": 64, "seed": 3, "tile": True, "flatten": True, "straighten": False, "corners": []}
    assert client.session_state["result"]["settings"] == expected


def read_session_files(directory):
    """Return the parsed content of each file of a session, except the lock and the lossy thumbnail."""
    contents = {}
    for path in directory.iterdir():
        if path.suffix == ".json":
            contents[path.name] = json.loads(path.read_bytes())
        elif path.suffix == ".npz":
            with np.load(path) as arrays:
                contents[path.name] = {key: array.tolist() for key, array in arrays.items()}
        elif path.name not in ("lock", "thumbnail.jpg"):
            contents[path.name] = path.read_bytes()
    return contents


def assert_session_round_trips(session_directory, resume_session):
    """Resume a locked session, which writes every file to a new directory, and compare keys and values."""
    expected = read_session_files(session_directory)
    expected["index.json"]["saved"] = False
    store = SessionRepository(session_directory.parent)
    existing_directories = set(store.root.iterdir())
    locked_session = store.find_store(session_directory.name)
    assert locked_session.acquire_lock()
    resume_session(locked_session.kind)
    locked_session.release_lock()
    (copy_directory,) = set(store.root.iterdir()) - existing_directories
    assert read_session_files(copy_directory) == expected


@pytest.mark.parametrize("kind", ["photo", "texture"])
def test_session_v1_is_rewritten_with_same_keys(resume_session, tmp_path, kind):
    (session_directory,) = tmp_path.glob(f"paint/{kind}-*")
    assert_session_round_trips(session_directory, resume_session)


def test_session_v1_values_absent_from_fixture_round_trip(resume_session, tmp_path):
    (session_directory,) = tmp_path.glob("paint/photo-*")
    index = json.loads((session_directory / "index.json").read_bytes())
    for stroke_id, label in enumerate(["hole", "avoid", "only", "lines", "none", "original"]):
        stroke = {"ink": label, "shape": "line", "radius": 2.5, "points": [[4.0, 5.0], [20.0, 9.0]]}
        (session_directory / f"{stroke_id}.json").write_text(json.dumps(stroke))
        index["done"].append({"step": "stroke", "id": stroke_id})
    entries = {entry["step"]: entry for entry in index["done"]}
    entries["fill"]["results"][0] |= {"source": "other.png", "outside": 7}
    index["done"].append({"step": "clear", "shot": entries["shot"]["id"]})
    (session_directory / "index.json").write_text(json.dumps(index))
    assert_session_round_trips(session_directory, resume_session)


@pytest.mark.parametrize(
    ("replaced_fields", "retained_count"),
    [({}, 2), ({"done": [], "grown": None}, 1), ({"done": [], "undone": [], "grown": None}, 0)],
)
def test_session_v1_expires_only_without_edits(tmp_path, replaced_fields, retained_count):
    store = SessionRepository(shutil.copytree(RELEASED_DIRECTORY / "paint_v1", tmp_path / "paint"))
    for path in store.root.glob("*/index.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()) | replaced_fields))
    backdate_sessions(store.root, 400)
    store.prune()
    assert len(store.list_stores()) == retained_count
