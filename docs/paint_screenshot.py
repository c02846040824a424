"""Take the screenshot of `synth paint`: `python docs/paint_screenshot.py`. Needs Chromium."""

import io
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import expect

from synth.runtime.assets import ASSETS_DIRECTORY
from synth.web.app_state import AppState
from synth.web.server import serve_in_background
from synth.web.storage import SessionRepository
from synth.web.uploaded_file import UploadedFile
from synthetic.browser import drag_mouse, launch_chromium, open_page

POST_STROKE = [(6, 335), (16, 398), (8, 430), (20, 472)]
SUNDIAL_STROKE = [
    *[(520, 372), (560, 358), (610, 355), (670, 362), (712, 380), (727, 402), (700, 418), (640, 424), (570, 412)],
    *[(530, 392), (560, 380), (690, 392), (590, 395), (584, 440), (586, 530), (612, 530), (612, 440), (640, 440)],
    (640, 505),
]

directory = TemporaryDirectory()
app_state = AppState(repository=SessionRepository(Path(directory.name)))
app_state.warm_up(600)
app_state.open_session(
    "photo", UploadedFile.from_bytes("sundial.jpg", (ASSETS_DIRECTORY / "photos" / "sundial.jpg").read_bytes())
)
with directory, serve_in_background(app_state) as url, launch_chromium() as browser:
    page = open_page(browser, url, 1440, 900, color_scheme="dark")
    drag_mouse(page, POST_STROKE)
    page.keyboard.press("Enter")
    expect(page.locator(".result")).to_have_count(4)
    page.keyboard.press("a")
    drag_mouse(page, [(420, 312), (417, 330)])
    page.keyboard.press("b")
    page.keyboard.press("]")
    drag_mouse(page, SUNDIAL_STROKE)
    page.wait_for_timeout(1000)  # lets the last thumbnail load
    screenshot = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
screenshot.save(Path(__file__).parent / "pictures" / "paint.jpg", quality=88, subsampling=0, optimize=True)
