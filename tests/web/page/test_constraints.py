"""Constraint strokes, source files and libraries in the Remove tab."""

import numpy as np
import pytest
from playwright.sync_api import expect

import synth
from synth.imaging.files import read_picture, write_picture
from synth.runtime.assets import ASSETS_DIRECTORY
from synth.web.strokes import rasterize_strokes
from synthetic.browser import drag_mouse, to_screen_coords
from tests.web.page.driver import (
    download_image,
    download_mask,
    drop_image,
    fill_box,
    get_button,
    paint_box,
    wait_until_idle,
)


def get_label_mask(app_state, client, name):
    """Return the current mask of the stroke label `name`."""
    with app_state.lock_for_reading(client.session_state["id"], None) as session:
        return rasterize_strokes(session.history.current_state.strokes, name, session.document.bbox)


@pytest.mark.parametrize("button_name", ["Fill", "More"])
def test_avoid_stroke_and_button_recompute_last_fill(page, photo, app_state, client, button_name):
    fill_box(page)
    first, hole_mask = download_image(page), download_mask(page)
    page.keyboard.press("a")
    drag_mouse(page, [(45, 25), (95, 25), (95, 75), (45, 75), (45, 25)])
    get_button(page, button_name).click()
    refilled = download_image(page)
    assert not np.array_equal(refilled, first)
    assert np.array_equal(
        refilled, synth.fill(photo, hole_mask, avoid=get_label_mask(app_state, client, "avoid")).image
    )
    page.keyboard.press("z")
    assert np.array_equal(download_image(page), first)


@pytest.mark.parametrize(
    ("key", "name", "path"),
    [("f", "only", [(110, 30), (140, 30), (140, 90), (110, 90)]), ("g", "lines", [(20, 30), (130, 80)])],
)
def test_only_or_line_stroke_recomputes_last_fill_in_one_undo_step(page, photo, app_state, client, key, name, path):
    fill_box(page)
    first, hole_mask = download_image(page), download_mask(page)
    page.keyboard.press(key)
    drag_mouse(page, path)
    refilled, constraint_mask = download_image(page), get_label_mask(app_state, client, name)
    assert not np.array_equal(refilled, first)
    assert np.array_equal(refilled, synth.fill(photo, hole_mask, **{name: constraint_mask}).image)

    paint_box(page, [(10, 90), (30, 110)])
    wait_until_idle(page)
    assert not get_label_mask(app_state, client, name).any()  # the constraint applied only to the previous hole
    for key in "zz":
        page.keyboard.press(key)
    assert np.array_equal(download_image(page), first) and not get_label_mask(app_state, client, name).any()


class TestWithSourceFile:
    """The photo has a red object at x 200-239, y 140-179, and a second object beside it. The source has neither."""

    OBJECT_CORNERS = ((194, 134), (246, 186))

    @pytest.fixture
    def scene(self):
        return read_picture(ASSETS_DIRECTORY / "photos" / "stream.jpg").pixels[100:420, 150:630]

    @pytest.fixture
    def photo(self, scene):
        photo = scene[:300, :440].copy()
        photo[140:180, 200:240], photo[140:180, 270:304] = (255, 0, 0), (255, 0, 255)
        return photo

    @pytest.fixture
    def library(self, request, tmp_path, scene, photo):
        source_image = scene[10:, 25:]
        synth.complete(photo, (photo == (255, 0, 0)).all(axis=2), donors=[source_image], count=4)  # compiles
        if getattr(request, "param", False):
            write_picture(tmp_path / "photos" / "opened.png", photo)
            write_picture(tmp_path / "photos" / "shot.png", source_image)
            return synth.Library.build(tmp_path / "photos", tmp_path / "index")

    def compute_error(self, page, scene):
        return abs(download_image(page).astype(int) - scene[:300, :440])[140:180, 200:240].mean()

    def test_dropped_source_recomputes_last_fill(self, page, scene):
        fill_box(page, self.OBJECT_CORNERS)
        assert self.compute_error(page, scene) > 10
        drop_image(page, "shot.png", scene[10:, 25:], to_screen_coords(page, [(220, 200)])[0])
        assert self.compute_error(page, scene) < 3
        expect(page.get_by_role("radio", name="Result 1, from shot.png")).to_be_checked()
        get_button(page, "Stop using shot.png").click()
        get_button(page, "Fill").click()
        assert self.compute_error(page, scene) > 10

    @pytest.mark.parametrize("library", [True], indirect=True)
    def test_open_photo_in_library_is_not_used_as_source(self, page, scene):
        for box in (
            self.OBJECT_CORNERS,
            ((244, 134), (310, 186)),
            ((206, 146), (234, 174)),
        ):  # then beside it, and within it
            fill_box(page, box)
            expect(page.get_by_role("radio", name="Result 1, from shot.png")).to_be_checked()
            expect(page.get_by_role("radio", name="opened.png")).to_have_count(0)
            assert self.compute_error(page, scene) < 3


class TestWithLibrary:
    @pytest.fixture
    def library(self, tmp_path, photo):
        write_picture(
            tmp_path / "photos" / "<b>autumn.png", read_picture(ASSETS_DIRECTORY / "textures" / "leaves.png").pixels
        )
        library = synth.Library.build(tmp_path / "photos", tmp_path / "index")
        synth.complete(photo, (photo == (0, 0, 255)).all(axis=2), library, count=4)  # compiles
        return library

    def test_results_show_source_name(self, page):
        fill_box(page)
        expect(page.locator(".result small", has_text="<b>autumn.png").first).to_be_visible()

    def test_missing_library_directory_falls_back_to_inpainting_with_warning(self, page, photo, tmp_path):
        (tmp_path / "photos").rename(tmp_path / "moved")
        fill_box(page)
        expect(page.locator("#hint")).to_contain_text("without the library")
        assert np.array_equal(download_image(page), synth.fill(photo, download_mask(page)).image)
