"""Jobs are visible and can be canceled, and every window shows the server's state."""

import numpy as np
from playwright.sync_api import expect

from synth.imaging.files import decode_picture
from synthetic.browser import drag_mouse, to_screen_coords
from tests.web.page.driver import (
    download_image,
    download_mask,
    fill_box,
    get_button,
    has_blue,
    open_example,
    paint_box,
    request_texture,
    wait_for_square,
    wait_until_idle,
)

SECOND_BOX_CORNERS = [(110, 80), (130, 100)]
TAB_NAMES = ("Grow", "Remove")
IS_UNOBSCURED_SCRIPT = """(element) => {
    const { left, top, right, bottom } = element.getBoundingClientRect(), y = (top + bottom) / 2;
    return [left + 2, right - 2].every((x) => element.contains(document.elementFromPoint(x, y)));
}"""


def get_job_list(page):
    return page.get_by_role("list", name="Jobs")


def test_fill_progress_shows_in_both_tabs_and_survives_reload(page, block_function):
    fill_stub = block_function("fill")
    paint_box(page)
    page.keyboard.press("Enter")
    page.get_by_role("tab", name="Grow").click()
    expect(get_job_list(page).get_by_role("progressbar")).not_to_have_attribute("value", "0")
    page.reload()
    page.get_by_role("tab", name="Remove").click()
    expect(get_button(page, "Cancel")).to_be_visible()
    fill_stub.release.set()
    expect(page.get_by_role("radio", name="Result 1")).to_be_checked()
    assert fill_stub.call_count == 1


def test_cancel_stops_all_auto_fills(page, photo, block_function):
    fill_stub = block_function("fill")
    page.get_by_label("Auto").check()
    for y in (20, 50, 90):
        drag_mouse(page, [(20, y), (140, y)])
    expect(get_job_list(page)).to_contain_text("Filling, 2 to follow")
    get_button(page, "Cancel").click()
    wait_until_idle(page)
    fill_stub.release.set()
    assert np.array_equal(download_image(page), photo) and not download_mask(page).any() and fill_stub.call_count == 1


def test_auto_fill_and_stroke_are_one_undo_step(page, block_function):
    fill_stub = block_function("fill")
    page.get_by_label("Auto").check()
    for revert_key in ("Escape", "z"):
        paint_box(page)
        if revert_key == "z":
            wait_until_idle(page)
        page.keyboard.press(revert_key)
        paint_box(page, SECOND_BOX_CORNERS)
        page.evaluate("import('./photo-tab.js').then(({ session }) => session.idle)")
        fill_stub.release.set()
        wait_until_idle(page)
        assert has_blue(download_image(page)) and not download_mask(page)[:70].any()
        page.keyboard.press("z")
        expect(get_button(page, "Undo")).to_be_disabled()


def test_double_click_triggers_one_action(page, block_function):
    open_example(page)
    for tab, name, stub in (("Grow", "Grow", block_function("grow")), ("Remove", "Fill", block_function("fill"))):
        page.get_by_role("tab", name=tab).click()
        if tab == "Remove":
            paint_box(page)
        get_button(page, name).dblclick(delay=100)
        expect(get_job_list(page).get_by_role("progressbar")).not_to_have_attribute("value", "0")
        get_button(page, "Cancel").dblclick(delay=100)
        wait_until_idle(page)
        expect(get_button(page, name)).to_be_enabled()
        assert stub.call_count == 1


def test_selection_is_disabled_while_fill_is_pending(page, block_function):
    fill_box(page)
    fill_stub = block_function("fill")
    paint_box(page, SECOND_BOX_CORNERS)
    page.keyboard.press("Enter")
    expect(page.get_by_role("radio", name="Result 3")).to_be_disabled()
    page.keyboard.press("3")
    expect(page.get_by_role("radio", name="Result 1")).to_be_checked()
    fill_stub.release.set()
    wait_until_idle(page)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_escape_cancels_alternatives_job(page, block_function):
    block_function("fill_alternatives")
    paint_box(page)
    page.keyboard.press("Enter")
    expect(get_job_list(page).get_by_text("Making more")).to_be_visible()
    page.keyboard.press("Escape")
    wait_until_idle(page)
    expect(page.locator(".result")).to_have_count(1)


def test_rejected_file_keeps_fill_running_and_error_clears_on_next_action(page, block_function):
    fill_stub = block_function("fill")
    paint_box(page)
    page.keyboard.press("Enter")
    page.locator("#file-input").set_input_files({"name": "notes.png", "mimeType": "image/png", "buffer": b"words"})
    expect(page.get_by_role("alert")).to_contain_text("notes.png")
    fill_stub.release.set()
    wait_for_square(page, is_visible=False)
    page.keyboard.press("z")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_failed_fill_reports_error_and_keeps_strokes(page):
    paint_box(page, [(-9, -9), (170, 130)])
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("whole photo")
    page.keyboard.press("z")
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(get_button(page, "Undo")).to_be_disabled()


def test_photo_tab_works_during_grow_and_download_waits_for_job(page, block_function):
    open_example(page)
    grow_stub = block_function("grow")
    request_texture(page, 120, 100)
    page.get_by_role("tab", name="Remove").click()
    paint_box(page)
    page.keyboard.press("Enter")
    get_button(page, "More").click()
    expect(page.get_by_role("radio", name="Result 5")).to_be_attached()
    assert not has_blue(download_image(page))
    expect(get_job_list(page).get_by_text("Growing 120 \u00d7 100")).to_be_visible()

    page.get_by_role("tab", name="Grow").click()
    with page.expect_download() as download_info:
        get_button(page, "Save").click()
        expect(get_job_list(page)).to_contain_text("is saved when the grow is done")
        grow_stub.release.set()
    assert decode_picture(download_info.value.path().read_bytes()).pixels.shape[:2] == (100, 120)


def test_windows_synchronize_and_stale_edit_is_rejected(page, open_window, url):
    other_page = open_window(url)
    fill_box(page)
    wait_for_square(other_page, is_visible=False)

    other_page.route("**/get_state?since=*", lambda route: None)  # blocks polling, so this window becomes stale
    with other_page.expect_request("**/get_state?since=*"):
        pass
    fill_box(page, SECOND_BOX_CORNERS)
    expected = download_image(page)
    other_page.keyboard.press("z")
    expect(other_page.get_by_role("alert")).to_contain_text("Another window")
    assert np.array_equal(download_image(other_page), expected)


def test_image_and_controls_are_visible_at_every_viewport_size(page, block_function):
    fill_box(page)
    page.get_by_text("Shortcuts").click()
    open_example(page)
    block_function("grow"), block_function("fill")
    request_texture(page, 120, 100)
    page.get_by_role("tab", name="Remove").click()
    paint_box(page, SECOND_BOX_CORNERS)
    page.keyboard.press("Enter")
    expect(get_job_list(page).get_by_role("progressbar")).to_have_count(2)
    for width, height in ((1366, 657), (800, 600), (844, 390), (390, 720)):
        page.set_viewport_size({"width": width, "height": height})
        for tab in TAB_NAMES:
            page.get_by_role("tab", name=tab).click()
            controls = [
                get_button(page, "Cancel"),
                get_button(page, "Save"),
                *get_job_list(page).get_by_role("progressbar").all(),
            ]
            assert all(control.evaluate(IS_UNOBSCURED_SCRIPT) for control in controls), (width, tab)
        assert all(tool.evaluate(IS_UNOBSCURED_SCRIPT) for tool in page.locator(".tool").all())
        page.keyboard.press("0")
        (left, top), (right, bottom) = to_screen_coords(page, [(1, 1), (159, 119)])
        assert right - left > 250
        for corner in ((left, top), (right, top), (left, bottom), (right, bottom)):
            assert page.evaluate("([x, y]) => Boolean(document.elementFromPoint(x, y).closest('.stage'))", corner)
