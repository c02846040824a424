"""The Grow tab."""

import httpx
import numpy as np
from playwright.sync_api import expect

import synth
from synth.imaging.files import decode_picture, read_picture
from synth.runtime.assets import ASSETS_DIRECTORY
from synthetic.browser import download_file
from synthetic.planes import make_surface_texture, render_plane_photo
from tests.web.page.driver import download_image, drop_image, get_button, open_example, request_texture, wait_until_idle

PEBBLES = read_picture(ASSETS_DIRECTORY / "textures" / "pebbles.png").pixels


def test_sample_texture_matches_api_result(page):
    page.get_by_role("tab", name="Grow").click()
    expect(page.locator("#grow .start-screen .samples button")).to_have_count(6)  # and no mask or guide
    get_button(page, "pebbles.png").click()
    request_texture(page, 200, 150)
    assert np.array_equal(download_image(page), synth.grow(PEBBLES, (150, 200), tile=True).image)

    page.get_by_label("Width").fill("180")
    page.keyboard.press("n")  # straight from the field
    page.get_by_label("Flatten").check()
    wait_until_idle(page)
    page.reload()
    name, file = download_file(page, "Save")
    seed = int(page.get_by_label("Seed").input_value())
    assert name == "pebbles_grown.png"
    expected = synth.grow(PEBBLES, (150, 180), tile=True, seed=seed, flatten=True).image
    assert np.array_equal(decode_picture(file).pixels, expected)


def test_form_matches_result_or_shows_outdated_warning(page, open_window, url, block_function):
    open_example(page, 96, 80)
    other_page = open_window(url)
    other_page.get_by_role("tab", name="Grow").click()
    page.get_by_label("Width").fill("120")
    assert download_image(page).shape[:2] == (80, 96)
    expect(page.get_by_text("was made with other settings")).to_be_visible()

    block_function("grow")
    page.get_by_label("Tile").uncheck()
    expect(other_page.get_by_label("Tile")).not_to_be_checked()
    page.reload()
    expect(page.get_by_label("Width")).to_have_value("120")
    get_button(page, "Cancel").click()
    for current_page in (page, other_page):
        expect(current_page.get_by_label("Width")).to_have_value("96")
        expect(current_page.get_by_label("Tile")).to_be_checked()
        expect(current_page.locator("#outdated")).to_be_hidden()


def test_rejected_size_keeps_job_and_cancel_ignores_invalid_form(page, block_function):
    open_example(page, 96, 80)
    grow_stub = block_function("grow")
    request_texture(page, 120, 100)
    request_texture(page, 99999, 99999)
    expect(page.get_by_role("alert")).to_contain_text("limit of 67 megapixels")
    expect(page.get_by_text("Growing 120 \u00d7 100")).to_be_visible()
    page.get_by_label("Width").fill("")
    get_button(page, "Cancel").click()
    assert download_image(page).shape[:2] == (80, 96) and grow_stub.call_count == 1


def test_corner_handles_start_at_detected_plane_and_are_draggable(page):
    slanted, _ = render_plane_photo(make_surface_texture("bricks"), (28, 15, -5))
    view = synth.find_view(slanted)
    open_example(page)
    drop_image(page, "wall.png", slanted)
    expect(page.locator("#name")).to_have_text("wall.png")
    page.get_by_label("Straighten").check()
    assert np.array_equal(download_image(page), synth.grow(view.apply(slanted), (80, 96), tile=True).image)

    handle, frame = get_button(page, "Top left corner"), page.locator("#plane .frame").bounding_box()
    box, scale = handle.bounding_box(), frame["width"] / slanted.shape[1]
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    assert np.allclose(np.array([x - frame["x"], y - frame["y"]]) / scale, view.corners[0], atol=2)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 30, y + 20)
    with page.expect_request("**/request_texture?*") as request_info:
        page.mouse.up()
    corners = np.array(httpx.URL(request_info.value.url).params["corners"].split(","), int).reshape(4, 2)
    assert np.allclose(corners - view.corners, [(30 / scale, 20 / scale), (0, 0), (0, 0), (0, 0)], atol=1.5)
    assert np.array_equal(
        download_image(page), synth.grow(synth.straighten(slanted, corners), (80, 96), tile=True).image
    )
    moved = handle.bounding_box()
    page.reload()
    expect(handle).to_be_visible()
    assert handle.bounding_box() == moved
