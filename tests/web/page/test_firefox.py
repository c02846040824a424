"""The main path in Firefox, which Playwright cannot drive."""

import shutil

import numpy as np
import pytest

import synth
from synth.imaging.files import read_picture, write_picture
from tests.web.page.driver import SQUARE_VISIBILITY_SCRIPT, has_blue

driver = pytest.importorskip("marionette_driver", reason="it does not import on every version of Python")
By, Wait, Keys, Marionette = driver.By, driver.Wait, driver.keys.Keys, driver.marionette.Marionette

FIREFOX_PATH = shutil.which("firefox-esr") or shutil.which("firefox")

pytestmark = pytest.mark.skipif(not FIREFOX_PATH, reason="Firefox is not installed")


@pytest.fixture
def firefox(tmp_path):
    prefs = {"network.dns.disabled": True, "browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    prefs["browser.download.alwaysOpenPanel"] = False
    firefox = Marionette(port=0, bin=FIREFOX_PATH, headless=True, prefs=prefs, gecko_log=str(tmp_path / "firefox.log"))
    try:
        firefox.start_session({"strictFileInteractability": False})
        yield firefox
    finally:
        firefox.cleanup()


def test_open_paint_fill_choose_undo_save_and_grow(firefox, url, photo, tmp_path):
    wait_until = Wait(firefox, timeout=60).until

    def find_element(selector):
        return wait_until(lambda _: firefox.find_elements(By.CSS_SELECTOR, selector))[0]

    def save_image(name):
        find_element("#save:enabled").click()
        wait_until(lambda _: (tmp_path / name).exists() and (tmp_path / name).stat().st_size)
        return read_picture(tmp_path / name).pixels

    def wait_for_square(is_visible):
        wait_until(
            lambda _: firefox.execute_script(f"return ({SQUARE_VISIBILITY_SCRIPT})(arguments[0])", [[x, y, is_visible]])
        )

    firefox.navigate(url)
    find_element("#remove .samples button")
    find_element("#file-input").send_keys(str(write_picture(tmp_path / "leaves.png", photo)))
    stage = find_element("#remove:not(.empty) .image-canvas[width]").rect
    x, y = int(stage["x"] + stage["width"] / 2 + 13), int(stage["y"] + stage["height"] / 2 - 53)  # on the square
    wait_for_square(is_visible=True)

    mouse = firefox.actions.sequence("pointer", "mouse").pointer_move(x - 15, y - 15).pointer_down()
    mouse.pointer_move(x + 15, y - 15).pointer_move(x + 15, y + 15).pointer_move(x - 15, y + 15).pointer_up().perform()
    find_element("#fill:enabled").click()
    wait_for_square(is_visible=False)
    find_element(".result:nth-child(2) input").click()
    for key, is_visible in (("z", True), ("y", False)):
        firefox.actions.sequence("key", "keyboard").send_keys(key).perform()
        wait_for_square(is_visible)
    firefox.refresh()
    find_element(".result:nth-child(2) input:checked")
    filled = save_image("leaves_filled.png")
    assert not has_blue(filled) and np.array_equal(filled[80:], photo[80:])

    find_element("#grow-tab").click()
    find_element("#file-input").send_keys(str(tmp_path / "leaves_filled.png"))
    find_element("#save:enabled")
    for name in ("width", "height"):
        find_element(f"[name={name}]").clear()
        find_element(f"[name={name}]").send_keys("200")
    find_element("[name=height]").send_keys(Keys.ENTER)
    assert np.array_equal(save_image("leaves_filled_grown.png"), synth.grow(filled, (200, 200), tile=True).image)
