"""Chromium automation of the `synth paint` page, for its benchmark, its tests and the manual's screenshot."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
TIMEOUT_MS = 60_000  # a fill may have to compile its kernels

expect.set_options(timeout=TIMEOUT_MS)


@contextmanager
def launch_chromium():
    options = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=options) as browser,
    ):
        yield browser


def open_page(browser, url, width=1440, height=860, **options):
    page = browser.new_page(viewport={"width": width, "height": height}, **options)
    page.set_default_timeout(TIMEOUT_MS)
    page.goto(url)
    return page


def to_screen_coords(page, points):
    """Wait for the photo to load, then convert image (x, y) `points` to window coordinates."""
    page.locator("#remove:not(.empty) .image-canvas[width]").wait_for(state="attached")
    script = """async (points) => {
        const { x, y, scale, stage } = (await import("./photo-tab.js")).viewer;
        const { left, top } = stage.getBoundingClientRect();
        return points.map(([imageX, imageY]) => [left + x + imageX * scale, top + y + imageY * scale]);
    }"""
    return page.evaluate(script, [[float(x), float(y)] for x, y in points])


def drag_mouse(page, points):
    """Drag the mouse through `points`, given in image coordinates."""
    first, *rest = to_screen_coords(page, points)
    page.mouse.move(*first)
    page.mouse.down()
    for point in rest:
        page.mouse.move(*point)
    page.mouse.up()


def download_file(page, button_name):
    """Click the button named `button_name`, and return the name and bytes of the downloaded file."""
    with page.expect_download() as download_info:
        page.get_by_role("button", name=button_name).first.click()
    return download_info.value.suggested_filename, download_info.value.path().read_bytes()
