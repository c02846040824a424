import numpy as np

import synth
from synth.web.photo_session import history


def make_box_mask(left, top, right, bottom):
    mask = np.zeros((120, 160), bool)
    mask[top:bottom, left:right] = True
    return mask


def test_fills_accumulate_and_respect_avoid_mask(client):
    client.paint_rectangle(0, 0, 40, 120, "avoid")
    client.paint_rectangle()
    client.post_action("request_fill")
    first = client.download_image()
    client.paint_rectangle(30, 50, 65, 80)
    client.post_action("request_fill")
    assert np.array_equal(
        client.download_image(),
        synth.fill(first, make_box_mask(30, 50, 65, 80), avoid=make_box_mask(0, 0, 40, 120)).image,
    )
    assert np.array_equal(client.download_mask(), make_box_mask(30, 50, 65, 80) | make_box_mask(56, 36, 84, 64))


def test_pending_fills_run_in_order_with_separate_masks(client, photo, block_function):
    fill = block_function("fill")
    client.paint_rectangle(auto_fill="true", wait=False)
    client.paint_rectangle(70, 50, 100, 80, auto_fill="true", wait=False)
    client.paint_rectangle(0, 0, 20, 20, wait=False)
    fill.release.set()
    client.wait_for_jobs()
    first = fill.original_function(photo, make_box_mask(56, 36, 84, 64)).image
    assert np.array_equal(client.download_image(), fill.original_function(first, make_box_mask(70, 50, 100, 80)).image)
    assert len(client.session_state["strokes"]) == 1


def test_redo_restarts_canceled_fill(client, block_function):
    fill = block_function("fill")
    client.paint_rectangle(auto_fill="true", wait=False)
    client.post_action("cancel_jobs")
    assert not client.session_state["strokes"]
    fill.release.set()
    client.post_action("redo")
    assert client.session_state["layers"] and not client.session_state["canRedo"]


def test_undo_cancels_pending_fill_and_keeps_strokes(client, block_function):
    block_function("fill")
    client.paint_rectangle()
    client.post_action("request_fill", wait=False)
    client.post_action("undo", wait=False)
    assert client.session_state["hasHole"] and not client.session_state["layers"] and not client.state["jobs"]


def test_erasing_strokes_preserves_fill_below(client):
    client.paint_rectangle(auto_fill="true")
    filled = client.download_image()
    client.paint_rectangle(60, 40, 70, 50)
    client.paint_rectangle(label="none")
    assert np.array_equal(client.download_image(), filled) and not client.session_state["hasHole"]


def test_erased_region_persists_after_selection_and_refill(client, photo):
    client.paint_rectangle(auto_fill="true")
    client.paint_rectangle(50, 30, 70, 70, "none")
    client.post_action("select_alternative", layer_id=client.session_state["fill"]["alternatives"][1]["id"])
    assert np.array_equal(client.download_image()[:, :70], photo[:, :70])
    client.paint_rectangle(0, 0, 40, 120, "avoid")
    client.post_action("request_fill")
    assert np.array_equal(
        client.download_image(),
        synth.fill(photo, make_box_mask(70, 36, 84, 64), avoid=make_box_mask(0, 0, 40, 120)).image,
    )


def test_changing_selection_discards_dependent_redo_fills(client):
    for _ in range(2):
        client.paint_rectangle(auto_fill="true")
    client.post_action("undo")
    first, second = (result["id"] for result in client.session_state["fill"]["alternatives"][:2])
    client.post_action("select_alternative", layer_id=first)
    assert client.session_state["canRedo"]
    client.post_action("select_alternative", layer_id=second)
    assert not client.session_state["canRedo"]


def test_full_history_rejects_fill_and_allows_download(client, photo, monkeypatch):
    client.paint_rectangle()
    monkeypatch.setattr(history, "MAX_HISTORY_BYTES", 1000)
    client.post_action("request_fill")
    assert "history is full" in client.state["notification"]["text"]
    assert np.array_equal(client.download_image(), photo) and client.session_state["hasHole"]


def test_line_outside_hole_is_ignored(client, photo):
    client.paint_rectangle(0, 100, 60, 103, "lines")
    client.paint_rectangle(auto_fill="true")
    assert np.array_equal(client.download_image(), synth.fill(photo, make_box_mask(56, 36, 84, 64)).image)


def test_too_small_source_mask_keeps_last_fill_and_names_tool(client):
    client.paint_rectangle(auto_fill="true")
    filled = client.download_image()
    client.paint_rectangle(0, 0, 2, 2, "only")
    assert "“Copy only from here”" in client.state["notification"]["text"] and np.array_equal(
        client.download_image(), filled
    )
