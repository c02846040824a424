"""Tests for the smooth tone offset."""

import numpy as np
import pytest

from synth.imaging.tone_offset import estimate_tone_offset

CENTER_MASK = np.pad(np.ones((8, 8), bool), 12)


def test_offset_is_interpolated_across_unknown_pixels():
    ramp = np.tile(np.linspace(0, 1, 32, dtype=np.float32)[:, None], (32, 1, 3))
    offset = estimate_tone_offset(ramp + 9 * CENTER_MASK[..., None], ~CENTER_MASK, 0.5, interpolated_mask=CENTER_MASK)
    assert offset[CENTER_MASK] == pytest.approx(ramp[CENTER_MASK], abs=0.02)


def test_outliers_take_offset_of_wider_neighborhood():
    differences = np.where(CENTER_MASK, 1, 0.02).astype(np.float32)[..., None]
    offset = estimate_tone_offset(differences, np.ones((32, 32), bool), 1.0, outlier_scale=0.1, fallback_sigma=6.0)
    assert offset == pytest.approx(0.02, abs=0.002)
