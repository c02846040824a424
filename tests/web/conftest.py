"""Fixtures for a running server with an open photo."""

from threading import Event

import numpy as np
import pytest

import synth
from synth.imaging.files import encode_picture, read_picture
from synth.runtime.assets import ASSETS_DIRECTORY
from synth.web.app_state import AppState
from synth.web.server import serve_in_background
from synth.web.storage import SessionRepository
from tests.web.client import Client


@pytest.fixture(scope="session", autouse=True)
def _compile_kernels():
    """Compile the kernels first, so that no test's timeout includes compilation."""
    AppState().warm_up(600)


@pytest.fixture
def photo():
    """Return a 160x120 image of leaves with a blue square at x 60-79, y 40-59."""
    image = read_picture(ASSETS_DIRECTORY / "textures" / "leaves.png").pixels[:120, :160].copy()
    image[40:60, 60:80] = (0, 0, 255)
    return image


@pytest.fixture
def repository(tmp_path):
    return SessionRepository(tmp_path / "state" / "paint")


@pytest.fixture
def library():
    return None


@pytest.fixture
def app_state(library, repository):
    return AppState(library, repository)


@pytest.fixture
def url(app_state):
    with serve_in_background(app_state) as url:
        yield url


@pytest.fixture
def client(url, photo):
    with Client(url) as client:
        client.open_file(encode_picture(photo, ".png"), "leaves.png")
        yield client


class BlockingStub:
    """Wraps a function, counts its calls, and blocks each call at 40% progress until `release` is set."""

    def __init__(self, original_function):
        self.original_function, self.release, self.started, self.call_count = original_function, Event(), Event(), 0

    def __call__(self, *args, progress, **options):
        self.call_count += 1
        self.started.set()
        while not self.release.wait(0.01):
            progress(np.float32(0.4))
        return self.original_function(*args, progress=progress, **options)


@pytest.fixture
def block_function(monkeypatch):
    """Return a function that replaces `synth.<name>` with a `BlockingStub` and returns the stub."""

    def install_stub(name):
        monkeypatch.setattr(synth, name, BlockingStub(getattr(synth, name)))
        return getattr(synth, name)

    return install_stub
