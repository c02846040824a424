"""Tests of view registration by feature matching."""

import numpy as np
import pytest
from PIL import Image

from synth.completion.query_image import QueryImage
from synth.completion.source_image import SourceImage
from synth.completion.views.feature_matching import FeatureMatcher

# Homographies from view pixels to photo pixels.
HOMOGRAPHIES = {
    "perspective": [[1.1, 0.05, 60], [0.06, 1.05, -15], [5e-4, 0, 1]],
    "zoomed in": [[0.5, 0, 100], [0, 0.5, 80], [0, 0, 1]],
    "zoomed out": [[1.8, 0, -190], [0, 1.8, -120], [0, 0, 1]],
    "rolled": [[0.77, -0.64, 160], [0.64, 0.77, -110], [0, 0, 1]],
    "mirrored": [[-1, 0, 440], [0, 1, 10], [0, 0, 1]],
}


@pytest.mark.parametrize("scale", [0.6, 1, 4])
@pytest.mark.parametrize("homography", HOMOGRAPHIES.values(), ids=HOMOGRAPHIES)
def test_homography_is_recovered_at_any_scale_and_exposure(landscapes, homography, scale):
    photo, matrix = landscapes["lake"], np.array(homography) @ np.diag([1 / scale, 1 / scale, 1])
    hole = np.zeros(photo.shape[:2], bool)
    hole[:150, :110] = True
    width, height = (round(size * scale) for size in photo.shape[1::-1])
    view = Image.fromarray(photo).transform(
        (width, height), Image.Transform.PERSPECTIVE, matrix.flat[:8], Image.BICUBIC
    )
    registered = FeatureMatcher(QueryImage(photo, hole, None)).register(
        SourceImage(np.uint8(90 + 150 * (np.array(view) / 255) ** 0.7))
    )
    xs, ys = np.float32([140, 260]), np.float32([120, 200])
    u, v = np.moveaxis(registered.warps[0].transform_grid(xs, ys) + 0.5, -1, 0)
    x, y, w = np.tensordot(matrix, [u * width, v * height, np.ones_like(u)], 1)
    assert np.hypot(x / w - 0.5 - xs, y / w - 0.5 - ys[:, None]).max() < 2  # Pillow's centers are at half-integers


def test_different_scenes_are_not_registered(landscapes):
    matcher = FeatureMatcher(QueryImage(landscapes["lake"], np.zeros(landscapes["lake"].shape[:2], bool), None))
    assert [name for name, image in landscapes.items() if matcher.register(SourceImage(image))] == ["lake"]
