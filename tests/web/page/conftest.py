import pytest

from synthetic.browser import CHROMIUM_PATH, launch_chromium, open_page, to_screen_coords


@pytest.fixture(scope="package")
def browser():
    if not CHROMIUM_PATH:
        pytest.skip("Chromium is not installed")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_window(browser):
    """Yield a function that opens a URL in a new window. Script errors and external requests fail the test."""
    pages, errors = [], []

    def open_url(url, width=1000, height=600):
        pages.append(page := open_page(browser, "about:blank", width, height, has_touch=True))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: request.url.startswith(url) or errors.append(request.url))
        page.goto(url)
        return page

    yield open_url
    for page in pages:
        page.context.close()
    assert not errors


@pytest.fixture
def page(open_window, client, url):
    """Return a window that displays the test photo."""
    page = open_window(url)
    to_screen_coords(page, [])
    return page
