"""The tools of the Remove tab."""

import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import synth
from synth.imaging.files import decode_picture, encode_picture
from synthetic.browser import download_file, drag_mouse, to_screen_coords
from tests.web.page.driver import (
    BRICKS_PATH,
    download_image,
    download_mask,
    drop_image,
    fill_box,
    get_button,
    has_blue,
    paint_box,
    wait_for_square,
    wait_until_idle,
)


def test_paint_fill_compare_choose_undo_reload_and_save(page, photo):
    drag_mouse(page, [(62, 42), (78, 42), (78, 58), (62, 58)])
    get_button(page, "Fill").click()
    wait_for_square(page, is_visible=False)
    hole_mask = download_mask(page)
    name, file = download_file(page, "Save")
    first = decode_picture(file).pixels
    assert name == "leaves_filled.png"
    assert hole_mask[40:60, 60:80].all() and hole_mask.mean() < 0.1
    assert np.array_equal(first, synth.fill(photo, hole_mask).image)

    page.keyboard.down("c")
    wait_for_square(page, is_visible=True)
    page.keyboard.up("c")
    wait_for_square(page, is_visible=False)

    page.get_by_role("radio", name="Result 2").check()
    second = download_image(page)
    assert not np.array_equal(second, first)
    assert np.array_equal(second[~hole_mask], photo[~hole_mask]) and not has_blue(second)

    page.get_by_role("button", name="Undo").click()
    wait_for_square(page, is_visible=True)
    assert np.array_equal(download_image(page), photo)
    page.reload()
    assert np.array_equal(download_mask(page), hole_mask)
    page.keyboard.press("Control+Shift+z")
    assert np.array_equal(download_image(page), second)


def test_strokes_map_to_image_coordinates_after_zoom_and_pan(page):
    page.mouse.move(*to_screen_coords(page, [(80, 60)])[0])
    page.mouse.wheel(0, -100)
    expect(page.locator("#remove .fit")).not_to_have_text("200%")
    page.keyboard.down(" ")
    drag_mouse(page, [(80, 60), (90, 50)])
    page.keyboard.up(" ")
    paint_box(page)
    page.keyboard.press("l")
    drag_mouse(page, [(100, 20), (140, 20), (140, 60)])
    page.keyboard.press("e")
    drag_mouse(page, [(55, 35)])
    hole_mask = download_mask(page)
    assert hole_mask[50, 56:85].all() and not hole_mask[50, :54].any() and not hole_mask[50, 87:120].any()
    assert hole_mask[25, 135] and not hole_mask[55, 105]
    assert not hole_mask[37, 57]
    for key in ("Delete", "Backspace"):
        page.keyboard.press(key)
        assert not download_mask(page).any()
        page.keyboard.press("z")


def test_touch_and_pen_paint_and_pinch_zooms(page):
    send = page.context.new_cdp_session(page).send

    def dispatch_touch(kind, *positions):
        send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y} for x, y in positions]})

    finger, pen, (x, y) = to_screen_coords(page, [(20, 20), (140, 100), (80, 60)])
    page.touchscreen.tap(*finger)
    for kind in ("mousePressed", "mouseReleased"):
        send(
            "Input.dispatchMouseEvent", {"type": kind, "x": pen[0], "y": pen[1], "button": "left", "pointerType": "pen"}
        )
    dispatch_touch("touchStart", (x - 40, y))
    dispatch_touch("touchStart", (x - 40, y), (x + 40, y))
    dispatch_touch("touchMove", (x - 80, y), (x + 80, y))
    dispatch_touch("touchEnd")
    expect(page.locator("#remove .fit")).to_have_text("400%")
    hole_mask = download_mask(page)
    assert hole_mask[20, 20] and hole_mask[100, 140] and not hole_mask[40:80].any()


def test_page_is_usable_with_keyboard_only(page):
    while not page.evaluate("document.activeElement.matches('.stage')"):
        page.keyboard.press("Tab")
    page.keyboard.down("d")
    page.keyboard.press("Shift+ArrowRight")
    page.keyboard.up("d")
    page.keyboard.press("Enter")
    expect(page.get_by_role("radio", name="Result 1")).to_be_checked()
    with page.expect_download():
        page.keyboard.press("s")
    rows, columns = np.nonzero(download_mask(page))
    assert np.ptp(columns) - np.ptp(rows) == pytest.approx(30, abs=2)
    accessibility_lines = page.locator("body").aria_snapshot().splitlines()
    assert not [line for line in accessibility_lines if line.strip(" -:") in ("button", "radio", "slider", "checkbox")]


def test_files_open_by_dialog_drop_and_paste_with_escaped_names(page, photo):
    paste_script = """([name, bytes]) => {
        const clipboardData = new DataTransfer();
        clipboardData.items.add(new File([new Uint8Array(bytes)], name));
        dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
    }"""
    drop_image(page, "<b>drop & 'é'.png", photo[:8, :8])
    expect(page.locator("#name")).to_have_text("<b>drop & 'é'.png")
    page.evaluate(paste_script, ["<b>paste.png", list(encode_picture(photo[:9, :9], ".png"))])
    expect(page.locator("#name")).to_have_text("<b>paste.png")
    page.locator("#file-input").set_input_files({"name": "<i>notes.png", "mimeType": "image/png", "buffer": b"words"})
    expect(page.get_by_role("alert")).to_contain_text("<i>notes.png")

    rotated_file, exif = io.BytesIO(), Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(photo)).save(rotated_file, "PNG", exif=exif)
    page.locator("#file-input").set_input_files(
        {"name": "a.png", "mimeType": "image/png", "buffer": rotated_file.getvalue()}
    )
    expect(page.locator("#image-info")).to_contain_text("160 \u00d7 120")
    wait_for_square(page, is_visible=True)


def test_double_loop_lasso_fills_interior(page):
    page.keyboard.press("l")
    drag_mouse(page, [(50, 30), (90, 30), (90, 70), (50, 70), (54, 34), (86, 34), (86, 66), (54, 66)])
    assert download_mask(page)[36:64, 56:84].all()


def test_shift_click_draws_line_from_last_stroke(page):
    drag_mouse(page, [(20, 20)])
    page.keyboard.down("Shift")
    drag_mouse(page, [(140, 100)])
    page.keyboard.up("Shift")
    hole_mask = download_mask(page)
    assert hole_mask[20, 20] and hole_mask[60, 80] and hole_mask[100, 140] and not hole_mask[20, 140]


def test_no_op_stroke_adds_no_edit(page):
    fill_box(page)
    for key in "zze":
        page.keyboard.press(key)
    drag_mouse(page, [(-30, 60)])
    drag_mouse(page, [(20, 100)])
    for key in "yy":
        page.keyboard.press(key)
    assert not has_blue(download_image(page))


def test_erasing_fill_restores_original_pixels(page, photo):
    fill_box(page)
    filled = download_image(page)
    page.keyboard.press("e")
    drag_mouse(page, [(64, 50)])  # the brush is 24 of the photo's pixels wide
    wait_for_square(page, is_visible=True)
    erased = download_image(page)
    assert np.array_equal(erased[44:56, 58:70], photo[44:56, 58:70]) and np.array_equal(erased[:, 78:], filled[:, 78:])
    assert not download_mask(page)[44:56, 58:70].any()
    page.keyboard.press("z")
    assert np.array_equal(download_image(page), filled)


def test_click_that_closes_menu_does_not_paint(page):
    get_button(page, "More ways to save").click()
    drag_mouse(page, [(20, 100)])
    expect(page.locator("#save-menu")).to_be_hidden()
    assert not download_mask(page).any()


def test_click_during_file_open_does_not_paint(page):
    blocked_routes = []
    page.route("**/open_file?*", lambda route: blocked_routes.append(route))
    page.locator("#file-input").set_input_files(BRICKS_PATH)
    expect(page.get_by_role("list", name="Jobs")).to_contain_text("Opening bricks.png")
    drag_mouse(page, [(20, 100)])
    blocked_routes[0].continue_()
    wait_until_idle(page)
    expect(page.get_by_role("alert")).to_be_hidden()
    assert not download_mask(page).any()


@pytest.mark.parametrize("kind", ["16-bit", "EXR", "transparent"])
def test_any_pixel_format_saves_as_jpeg(page, kind):
    file = {
        "16-bit": lambda: encode_picture(np.full((16, 16, 3), 188 * 257, np.uint16), ".png"),
        "EXR": lambda: encode_picture(np.full((16, 16, 3), 0.503, np.float16), ".exr"),
        "transparent": lambda: encode_picture(np.full((16, 16, 4), (121, 121, 121, 128), np.uint8), ".png"),
    }[kind]()
    page.locator("#file-input").set_input_files({"name": "deep.x", "mimeType": "image/png", "buffer": file})
    wait_until_idle(page)
    get_button(page, "More ways to save").click()
    name, jpeg = download_file(page, "Save as JPEG")
    assert name == "deep_filled.jpg"
    assert np.allclose(Image.open(io.BytesIO(jpeg), formats=["JPEG"]), 188, atol=1)
    expect(page.get_by_role("alert")).to_contain_text("on white" if kind == "transparent" else "8 bits")
