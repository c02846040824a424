"""Tests of the detection of the removed object in a source image."""

import numpy as np
import pytest

from synth.completion.detection.object_presence import ObjectPresenceDetector
from synth.completion.roi import Roi

LEFT, RIGHT = np.s_[60:140, 30:110], np.s_[60:140, 160:240]


@pytest.fixture(scope="module")
def scene(landscapes):
    return landscapes["forest"][:200, :270]


def detect_presence(photo, source):
    """Return, for each of the two holes, the fraction in which `source` is detected to show the original content."""
    hole = np.zeros(photo.shape[:2], bool)
    hole[LEFT] = hole[RIGHT] = True
    roi = Roi(photo, hole, np.s_[0:200, 0:270], None)
    present_mask = ObjectPresenceDetector(roi, photo).detect(
        roi.downscale(roi.encode(source), np.ones_like(hole)), is_registered=True
    )
    return present_mask[LEFT].mean(), present_mask[RIGHT].mean()


@pytest.mark.parametrize(("left", "expected"), [(None, (0, 0)), (45, (1, 0)), (55, (1, 0))])
def test_object_is_detected_at_original_or_shifted_position(scene, landscapes, left, expected):
    photo, source = scene.copy(), scene.copy()
    photo[70:130, 45:95] = object_image = landscapes["lake"][110:170, 120:170]
    photo[70:130, 175:225] = (20, 40, 220)
    if left:
        source[70:130, left : left + 50] = object_image
    assert detect_presence(photo, source) == expected


def test_removed_flare_counts_as_change_despite_same_detail(scene):
    photo = scene // 2
    photo[75:125, 45:95] += np.uint8([70, 10, 0])
    assert detect_presence(photo, scene // 2) == (0, 1)
