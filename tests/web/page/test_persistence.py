"""Edits survive process termination, session changes and write failures."""

import errno
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from synth.imaging.files import write_picture
from synthetic.browser import to_screen_coords
from tests.web.page.driver import (
    BRICKS_PATH,
    download_image,
    download_mask,
    drop_image,
    fill_box,
    get_button,
    has_blue,
    open_example,
    paint_box,
    wait_for_square,
    wait_until_idle,
)
from tests.web.retention import backdate_sessions


@contextmanager
def run_paint_command(*arguments):
    command = [sys.executable, "-m", "synth", "paint", "--no-browser", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def get_recent_sessions(page):
    return page.get_by_role("list", name="Recent work").get_by_role("listitem")


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_STATE_HOME applies only to Linux")
def test_session_survives_sighup_sigint_and_sigkill(open_window, photo, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    path, expected = write_picture(tmp_path / "leaves.png", photo), photo
    for signal_number, left in ((signal.SIGHUP, 10), (signal.SIGINT, 110), (signal.SIGKILL, 55)):
        with run_paint_command(path) as (process, url):
            page = open_window(url)
            to_screen_coords(page, [])
            assert np.array_equal(download_image(page), expected)
            fill_box(page, [(left, 35), (left + 30, 65)])
            page.get_by_role("radio", name="Result 2").check()
            expected = download_image(page)
            get_button(page, "More").click()  # so that a job is running
            process.send_signal(signal_number)
            assert "Traceback" not in process.communicate(timeout=60)[1]
            expect(page.get_by_text("“synth paint” has stopped")).to_be_visible()
            page.close()

    with run_paint_command(path) as (_, url):
        page = open_window(url)
        expect(page.get_by_role("radio", name="Result 2")).to_be_checked()
        expect(get_button(page, "Start afresh")).to_be_visible()
        assert np.array_equal(download_image(page), expected)
        page.keyboard.press("z")
        wait_for_square(page, is_visible=True)


def test_canceled_download_keeps_session(page):
    fill_box(page)
    with page.expect_download() as download_info:
        get_button(page, "Save").click()
    download_info.value.cancel()
    get_button(page, "Recent work").click()
    get_recent_sessions(page).get_by_text("1 fill").click()
    assert not has_blue(download_image(page))


def test_opening_another_photo_keeps_strokes_and_redo_stack(page):
    fill_box(page)
    filled = download_image(page)
    page.keyboard.press("z")
    page.locator("#file-input").set_input_files(BRICKS_PATH)
    expect(page.locator("#name")).to_have_text("bricks.png")
    get_button(page, "Recent work").click()
    get_recent_sessions(page).get_by_text("leaves.png").click()
    assert download_mask(page)[36:64, 56:84].all()
    page.keyboard.press("y")
    assert np.array_equal(download_image(page), filled)


def test_drop_in_second_window_keeps_previous_session(page, open_window, url, photo):
    other_page = open_window(url)
    fill_box(page)
    drop_image(other_page, "small.png", photo[:30, :30])
    expect(page.locator("#name")).to_have_text("small.png")
    drop_image(page, "leaves.png", photo)
    expect(page.locator("#name")).to_have_text("leaves.png")
    assert not has_blue(download_image(page))


def test_restart_keeps_previous_session_until_deleted(page, photo, repository):
    fill_box(page)
    drop_image(page, "leaves.png", photo)
    get_button(page, "Start afresh").click()
    wait_for_square(page, is_visible=True)
    expect(get_button(page, "Undo")).to_be_disabled()
    get_button(page, "Recent work").click()
    expect(get_recent_sessions(page)).to_contain_text(["no changes", "1 fill"])
    page.on("dialog", lambda dialog: dialog.accept())
    get_recent_sessions(page).last.get_by_role("button", name="Delete").click()
    expect(get_recent_sessions(page)).to_have_count(1)
    assert [store.to_dict()["summary"] for store in repository.list_stores()] == ["no changes"]


def test_texture_is_restored_with_settings(page):
    open_example(page, 96, 80)
    page.get_by_label("Tile").uncheck()
    texture = download_image(page)
    get_button(page, "Recent work").click()
    expect(get_recent_sessions(page)).to_have_count(1)
    page.reload()
    get_recent_sessions(page).get_by_text("pebbles.png").click()
    expect(page.get_by_label("Width")).to_have_value("96")
    expect(page.get_by_label("Tile")).not_to_be_checked()
    assert np.array_equal(download_image(page), texture)


def test_full_disk_is_reported_and_write_is_retried(page, repository, monkeypatch):
    def fail_write(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr("synth.web.storage.write_atomically", fail_write)
        fill_box(page)
        expect(page.locator("#warning")).to_contain_text("No space left")
        assert not has_blue(download_image(page))
        messages = []
        page.once("dialog", lambda dialog: (messages.append(dialog.message), dialog.dismiss()))
        page.locator("#file-input").set_input_files(BRICKS_PATH)
        wait_until_idle(page)
        assert "could not be written to disk" in messages[0]
    paint_box(page, [(110, 80), (130, 100)])
    expect(page.locator("#warning")).to_be_empty()
    assert repository.list_stores()[0].to_dict()["summary"] == "1 fill"


def test_page_shows_expiry_or_unsaved_edits(page, repository):
    footer = page.locator("#storage-status")
    expect(footer).to_contain_text("expires in 30 days")
    fill_box(page)
    download_mask(page)
    wait_until_idle(page)
    expect(footer).to_contain_text("Unsaved edits are kept")
    download_image(page)
    expect(footer).to_contain_text("expires in 30 days")
    get_button(page, "Recent work").click()
    expect(get_recent_sessions(page)).to_contain_text("Expires in 30 days")
    for day_count, expected_text in ((18, "Expires in 12 days"), (29.75, "in 6 hours"), (31, "at next start")):
        backdate_sessions(repository.root, day_count)
        page.reload()
        expect(get_recent_sessions(page)).to_contain_text(expected_text)
    get_recent_sessions(page).get_by_text("leaves.png").click()
    paint_box(page, [(110, 80), (130, 100)])
    get_button(page, "Recent work").click()
    expect(get_recent_sessions(page)).to_contain_text("Unsaved edits, kept")


def test_delete_button_requires_confirmation_of_unsaved_edits(page, repository):
    paint_box(page)
    get_button(page, "Recent work").click()
    messages = []
    page.once("dialog", lambda dialog: (messages.append(dialog.message), dialog.dismiss()))
    get_recent_sessions(page).get_by_role("button", name="Delete").click()
    wait_until_idle(page)
    assert "Unsaved edits will be lost" in messages[0] and len(repository.list_stores()) == 1


def test_start_afresh_requires_confirmation_if_edits_are_only_in_memory(page, photo, monkeypatch):
    def fail_write(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("synth.web.storage.write_atomically", fail_write)
    paint_box(page)
    expect(page.locator("#warning")).to_contain_text("No space left")
    page.once("dialog", lambda dialog: dialog.accept())
    drop_image(page, "leaves.png", photo)
    expect(get_button(page, "Start afresh")).to_be_visible()
    page.once("dialog", lambda dialog: dialog.dismiss())
    get_button(page, "Start afresh").click()
    wait_until_idle(page)
    expect(get_button(page, "Undo")).to_be_enabled()
