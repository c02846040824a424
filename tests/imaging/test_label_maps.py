import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

import synth
from synth.imaging.files import read_picture
from synth.imaging.label_maps import is_label_map
from synth.runtime.assets import ASSETS_DIRECTORY

RNG = np.random.default_rng(0)
CELLS = KDTree(RNG.uniform(0, 96, (400, 2))).query(np.moveaxis(np.indices((96, 96)), 0, 2))[1]
LABEL_MAPS = {
    "gray": (CELLS % 40 * 6).astype(np.uint8),
    "16-bit": (CELLS * 100).astype(np.uint16),
    "color": RNG.integers(256, size=(400, 3), dtype=np.uint8)[CELLS],
    "stripes": (np.indices((96, 96))[1] // 4 * 9).astype(np.uint8),
}
TEXTURE = RNG.random((96, 96, 3))
HOLE = np.pad(np.ones((32, 32), bool), 32)
LATTICE = np.arange(96) % 8 > 0
OPERATIONS = {
    "fill": lambda labels: synth.fill(labels, HOLE).image,
    "fill as a map": lambda labels: synth.fill(TEXTURE, HOLE, maps=[labels]).maps[0],
    "fill with sources": lambda labels: synth.fill(labels, HOLE, sources=[labels[::-1]]).image,
    "fill without whole patches": lambda labels: synth.fill(labels, HOLE | ~LATTICE | ~np.roll(LATTICE, 4)).image,
    "grow": lambda labels: synth.grow(labels).image,
    "tile as a map": lambda labels: synth.tile(TEXTURE, maps=[labels]).maps[0],
    "straighten": lambda labels: synth.straighten(labels, [(4, 4), (90, 9), (85, 90), (2, 80)]),
}


def collect_values(image):
    return set(map(tuple, image.reshape(image.shape[0] * image.shape[1], -1).tolist()))


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("name", LABEL_MAPS)
def test_result_contains_only_input_labels(name, operation):
    assert collect_values(OPERATIONS[operation](LABEL_MAPS[name])) <= collect_values(LABEL_MAPS[name])


def test_filled_labels_form_regions():
    filled = synth.fill(LABEL_MAPS["16-bit"], HOLE).image[32:64, 32:64]
    assert np.mean(filled[1:] == filled[:-1]) > 0.6


def test_continuous_images_are_not_label_maps():
    photo = read_picture(ASSETS_DIRECTORY / "photos/rocket.jpg").pixels
    height = (gaussian_filter(np.random.default_rng(0).normal(size=(300, 300, 1)), 20) * 1000 + 128).astype(np.uint8)
    on_white = np.pad(photo[200:300, 300:400], [(150, 150), (150, 150), (0, 0)], constant_values=255)
    for image in (photo, photo[..., :1] // 5, on_white, height, height * np.uint16(257), height / 255):
        assert not is_label_map(image)
