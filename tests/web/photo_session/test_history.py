"""Property test over random action sequences, with a fast stub in place of the inpainting solver."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import synth
from synth import InputError
from synth.imaging.files import encode_picture
from synth.runtime.progress import ignore_progress
from synth.web.photo_session.session import PhotoSession
from synth.web.storage import SessionRepository
from synth.web.strokes import parse_stroke
from synth.web.uploaded_file import UploadedFile

BLACK_UPLOAD = UploadedFile.from_bytes("black.png", encode_picture(np.zeros((8, 30), np.uint8), ".png"))
LABELS = st.sampled_from(["hole", "hole", "hole", "none", "none", "avoid", "only", "lines"])
ACTIONS = st.tuples(LABELS, st.integers(0, 30), st.booleans()) | st.sampled_from(
    ["request_fill", "finish", "finish", "cancel_jobs", "clear", "undo", "redo"]
)


def brighten_hole(photo, hole, **_):
    return SimpleNamespace(image=photo + hole, hole=hole)


def apply_action(session, action):
    if isinstance(action, tuple):
        label, x, auto_fill = action
        session.add_stroke(
            parse_stroke(json.dumps({"ink": label, "shape": "line", "radius": 5, "points": [[x, 4]]}), (8, 30)),
            auto_fill,
        )
    elif action != "finish":
        getattr(session.history if action in ("undo", "redo") else session, action)()
    elif request := session.get_job_requests().get("fill"):
        try:
            request.compute(ignore_progress)()
        except InputError:
            request.on_failure()


def take_snapshot(session):
    return session.document.composite_layers(session.get_result()[1]).tolist(), session.to_dict()["strokes"]


@settings(max_examples=150)
@given(st.lists(ACTIONS, min_size=10, max_size=30))
def test_image_matches_mask_after_undo_redo_and_restore(actions):
    with TemporaryDirectory() as directory, patch.object(synth, "fill", brighten_hole):
        repository = SessionRepository(Path(directory))
        session, restored = (
            PhotoSession(BLACK_UPLOAD, repository.create_store("photo", BLACK_UPLOAD.digest)) for _ in range(2)
        )
        for action in actions:
            if action != "request_fill" or session.to_dict()["hasHole"] or session.to_dict()["hasChangedConstraints"]:
                apply_action(session, action)
        session.save()
        session.store.release_lock()
        assert restored.resume_from(session.store) == ""
        restored.store.release_lock()
    assert take_snapshot(restored) == take_snapshot(session)

    before, undo_count = take_snapshot(restored), 0
    while restored.history.undo_stack:
        restored.history.undo()
        undo_count += 1
    assert take_snapshot(restored) == (BLACK_UPLOAD.picture.pixels.tolist(), [])
    for _ in range(undo_count):
        restored.history.redo()
    assert take_snapshot(restored) == before
    restored.clear()
    assert np.array_equal(restored.compute_removal_mask(), np.array(before[0]) > 0)
