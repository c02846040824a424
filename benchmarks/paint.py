"""Benchmark `synth paint` in headless Chromium: fill latency versus the API; zoom, pan and persistence at 24 MP."""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import psutil
from PIL import Image
from playwright.sync_api import expect
from skimage.measure import approximate_polygon, find_contours

import synth
from benchmarks.measure import measure_seconds, parse_arguments, print_header, print_row
from synth.imaging.files import decode_picture, encode_picture, read_picture
from synth.web.app_state import AppState
from synth.web.storage import SessionRepository, SessionStore
from synth.web.strokes import parse_stroke
from synth.web.uploaded_file import UploadedFile
from synthetic.browser import download_file, drag_mouse, launch_chromium, open_page, to_screen_coords

RUN_COUNT = 3
FILL_LATENCY_SCRIPT = """async () => {
    const { viewer } = await import("./photo-tab.js");
    const api = await import("./api.js");
    performance.clearResourceTimings();
    const start = performance.now();
    document.querySelector("#fill").click();
    do await new Promise((resolve) => viewer.addEventListener("shown", resolve, { once: true }));
    while (!api.state.photo.layers.length);
    const drawn = performance.now();
    await new Promise(requestAnimationFrame);
    const requests = performance.getEntriesByType("resource").filter(({ responseEnd }) => responseEnd <= drawn);
    return [(performance.now() - start) / 1000, requests.reduce((sum, { transferSize }) => sum + transferSize, 0)];
}"""
FRAME_TIMES_SCRIPT = """async () => {
    const { viewer } = await import("./photo-tab.js");
    const times = [];
    for (let frame = 0; frame < 180; frame++) {
        if (frame < 60) viewer.zoom(1.04);
        else if (frame < 120) viewer.pan(-20, -10);
        else viewer.zoom(1 / 1.04);
        times.push(await new Promise(requestAnimationFrame));
    }
    return times;
}"""


@contextmanager
def open_paint_page(browser, path):
    """Run `synth paint` on `path`. Yield the page, the server process and the seconds until the URL was printed."""
    command, start = [sys.executable, "-m", "synth", "paint", path, "--no-browser"], time.perf_counter()
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with (
        TemporaryDirectory() as state_directory,
        subprocess.Popen(command, env=os.environ | {"XDG_STATE_HOME": state_directory}, **options) as server,
    ):
        try:
            url = server.stdout.readline().strip()
            startup_seconds = time.perf_counter() - start
            page = open_page(browser, url)
            to_screen_coords(page, [])
            expect(page.locator("#warmup-job")).to_be_hidden()
            yield page, psutil.Process(server.pid), startup_seconds
            page.context.close()
        finally:
            server.terminate()


def draw_lasso(page, mask):
    """Trace `mask` with the lasso tool and return the mask that the server rasterized."""
    page.keyboard.press("l")
    for outline in find_contours(np.pad(mask, 1), 0.5):
        drag_mouse(page, approximate_polygon(outline, len(mask) / 300)[:, ::-1] - 1)
    page.get_by_role("button", name="More ways to save").click()
    return decode_picture(download_file(page, "Save the mask")[1]).pixels > 0


def benchmark_fill_latency(browser, data_directory):
    """Time click-to-display: the best on an idle server, the first, and one that cancels an alternatives job."""
    times = (f"{name} (s)" for name in ("library", "limit", "click", "first click", "click while busy"))
    print_header("photo", "MP", *times, "sent (MB)", "server (MB)")
    for path in sorted((data_directory / "large").glob("*.jpg")):
        photo, mask = read_picture(path).pixels, read_picture(path.with_name(f"{path.stem}_mask.png")).pixels > 0
        with open_paint_page(browser, path) as (page, server, _):
            hole_mask, clicks = draw_lasso(page, mask), []
            for run in range(RUN_COUNT + 1):
                expect(page.locator("#fill")).to_be_enabled()
                clicks.append(page.evaluate(FILL_LATENCY_SCRIPT))
                if run != RUN_COUNT - 1:
                    expect(page.locator("#more")).to_be_enabled()
                page.keyboard.press("z")
            memory = server.memory_info().rss / 1e6
        api_seconds = measure_seconds(lambda photo=photo, hole_mask=hole_mask: synth.fill(photo, hole_mask), RUN_COUNT)
        (best, sent_bytes), first, busy = min(clicks[:RUN_COUNT]), clicks[0][0], clicks[RUN_COUNT][0]
        name = path.stem.split("_")[0]
        print_row(
            name,
            hole_mask.size / 1e6,
            api_seconds,
            1.3 * api_seconds + 0.1,
            best,
            first,
            busy,
            sent_bytes / 1e6,
            memory,
        )


def benchmark_persistence(browser, data_directory):
    """Time session writes at 24 MP, for a stroke that covers 1/25 of the photo and after 200 edits."""
    print_header("open (ms)", "stroke (ms)", "first result (ms)", "three more (ms)", "step 200 (ms)", "folder (MB)")
    source, file = Image.open(next((data_directory / "large").glob("*.jpg"))), io.BytesIO()
    source.resize((6000, 4000)).save(file, "JPEG", quality=92)
    times, write = [], SessionStore.write

    def timed_write(*args):
        start = time.perf_counter()
        write(*args)
        times.append(1000 * (time.perf_counter() - start))

    with TemporaryDirectory() as directory, patch.object(SessionStore, "write", timed_write):
        app_state = AppState(repository=SessionRepository(Path(directory)))
        app_state.open_session("photo", UploadedFile.from_bytes("photo.jpg", file.getvalue()))

        def add_stroke(points, radius, auto_fill):
            stroke = json.dumps({"ink": "hole", "shape": "line", "radius": radius, "points": points})
            with app_state.lock_for_editing(app_state.poll_state()["photo"]["id"], None) as session:
                session.add_stroke(parse_stroke(stroke, (4000, 6000)), auto_fill)

        add_stroke([[2000, 2000], [3600, 2300]], 250, auto_fill=True)
        while app_state.poll_state()["jobs"]:
            time.sleep(0.1)
        for stroke_index in range(200):
            add_stroke([[25 * stroke_index, 100]], 10, auto_fill=False)
        print_row(*times[:4], times[-1], sum(path.stat().st_size for path in Path(directory).glob("*/*")) / 1e6)
        app_state.close()


def benchmark_viewer(browser, data_directory):
    """Time startup, reload, zoom and pan frames, and download at two image sizes."""
    print_header(
        "MP", "start (s)", "reload (s)", "median frame (ms)", "95% of frames (ms)", "save (s)", "encoding alone (s)"
    )
    source = Image.open(max((data_directory / "large").glob("*.jpg"), key=lambda path: path.stat().st_size))
    for size in ((1500, 1000), (6000, 4000)):
        with TemporaryDirectory() as directory:
            path = Path(directory, "photo.jpg")
            source.resize(size).save(path, quality=92)
            image = read_picture(path).pixels
            with open_paint_page(browser, path) as (page, _, startup_seconds):
                reload = measure_seconds(lambda: (page.reload(), to_screen_coords(page, [])), 1)
                frames = np.percentile(np.diff(page.evaluate(FRAME_TIMES_SCRIPT)), [50, 95])
                save = measure_seconds(lambda: download_file(page, "Save"), 1)
        encode = measure_seconds(lambda image=image: encode_picture(image, ".png"), 1)
        print_row(size[0] * size[1] / 1e6, startup_seconds, reload, *frames, save, encode)


if __name__ == "__main__":
    parts = {"click": benchmark_fill_latency, "view": benchmark_viewer, "keep": benchmark_persistence}
    options = parse_arguments(__doc__, parts)
    with launch_chromium() as browser:
        for part in options.parts:
            parts[part](browser, options.data)
