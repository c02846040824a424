"""Page actions and queries for the browser tests."""

from base64 import b64encode

import numpy as np
from playwright.sync_api import expect

from synth.imaging.files import decode_picture, encode_picture
from synth.runtime.assets import ASSETS_DIRECTORY
from synthetic.browser import download_file, drag_mouse, to_screen_coords

SQUARE_CORNERS = [(55, 35), (85, 65)]  # around the photo's blue square
BRICKS_PATH = ASSETS_DIRECTORY / "textures" / "bricks.png"
SQUARE_VISIBILITY_SCRIPT = """([x, y, blue]) => {
    const canvas = document.querySelector("#remove .image-canvas"), { left, top } = canvas.getBoundingClientRect();
    return (`${canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data}` === "0,0,255,255") === blue;
}"""
_DROP_SCRIPT = """([name, bytes, x, y]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(bytes), (letter) => letter.charCodeAt())], name));
    for (const kind of ["dragover", "drop"])
        document.elementFromPoint(x, y).dispatchEvent(new DragEvent(kind, { dataTransfer, bubbles: true }));
}"""


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def download_image(page):
    return decode_picture(download_file(page, "Save")[1]).pixels


def download_mask(page):
    get_button(page, "More ways to save").click()
    return decode_picture(download_file(page, "Save the mask")[1]).pixels > 0


def has_blue(image):
    return bool(np.all(image == (0, 0, 255), axis=2).any())


def paint_box(page, corners=SQUARE_CORNERS):
    page.keyboard.press("r")
    drag_mouse(page, corners)


def wait_until_idle(page):
    """Wait until the window's requests have completed and no job is running."""
    page.evaluate("import('./photo-tab.js').then(({ session }) => session.idle)")
    page.evaluate("import('./texture-tab.js').then(({ session }) => session.idle)")
    expect(page.get_by_role("list", name="Jobs").get_by_role("listitem")).to_have_count(0)


def fill_box(page, corners=SQUARE_CORNERS):
    paint_box(page, corners)
    page.keyboard.press("Enter")
    wait_until_idle(page)


def wait_for_square(page, is_visible):
    """Wait until the photo's blue square is visible on the canvas, or is gone if not `is_visible`."""
    page.wait_for_function(SQUARE_VISIBILITY_SCRIPT, arg=[*to_screen_coords(page, [(70, 50)])[0], is_visible])


def drop_image(page, name, image, position=(500, 20)):
    """Drop `image` as a PNG file at window `position`, which defaults to the header."""
    page.evaluate(_DROP_SCRIPT, [name, b64encode(encode_picture(image, ".png")).decode(), *position])


def open_example(page, width=96, height=80):
    page.get_by_role("tab", name="Grow").click()
    page.locator("#file-input").set_input_files(ASSETS_DIRECTORY / "textures" / "pebbles.png")
    expect(page.get_by_label("Width")).to_be_visible()
    request_texture(page, width, height)
    wait_until_idle(page)


def request_texture(page, width, height):
    page.get_by_label("Width").fill(str(width))
    page.get_by_label("Height").fill(str(height))
    page.keyboard.press("Enter")
