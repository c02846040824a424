"""Fixtures that provide sample photos and an isolated index cache."""

import numpy as np
import pytest
from PIL import Image

from synth.runtime.assets import ASSETS_DIRECTORY


@pytest.fixture(autouse=True)
def isolate_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("synth.completion.library.search.user_cache_dir", lambda name: tmp_path / "cache")


@pytest.fixture(scope="session")
def landscapes():
    return {path.stem: np.array(Image.open(path)) for path in sorted((ASSETS_DIRECTORY / "landscapes").glob("*.jpg"))}


@pytest.fixture
def photos(tmp_path, landscapes):
    """A directory of eight small scenes, two of them in a subdirectory."""
    directory = tmp_path / "photos"
    (directory / "trip").mkdir(parents=True)
    for index, (name, image) in enumerate(landscapes.items()):
        Image.fromarray(image).reduce(2).save(
            (directory / "trip" if index < 2 else directory) / f"{name}.jpg", quality=92
        )
    return directory


@pytest.fixture
def many_photos(tmp_path):
    """A directory of 300 tiny, distinct images."""
    directory = tmp_path / "many"
    directory.mkdir()
    for index, image in enumerate(np.random.default_rng(0).integers(0, 256, (300, 8, 8, 3), np.uint8)):
        Image.fromarray(image).save(directory / f"{index:03}.bmp")
    return directory
