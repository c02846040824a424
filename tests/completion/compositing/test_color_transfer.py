"""Tests of tone curve fitting and sharpness matching."""

import numpy as np
import pytest

from synth.completion.compositing.color_transfer import fit_tone_curve, match_sharpness
from synth.completion.roi import Roi
from synth.geometry.registration.masked_image import MaskedImage
from synth.imaging.filters import gaussian_blur


def fit_curve(photo, view):
    known_mask = np.ones(photo.shape[:2], bool)
    return fit_tone_curve(
        *(MaskedImage(np.float32(image), known_mask, np.eye(3)) for image in (photo, view)), np.float32(known_mask)
    )


def test_haze_and_white_balance_are_recovered_despite_occluder(landscapes):
    clean = np.float32(landscapes["lake"] / 255)
    photo, view = 0.25 + clean**1.2 * (0.65, 0.6, 0.5), clean.copy()
    view[100:180, 200:260] = (0.9, 0.1, 0.6)
    fit_curve(photo, view).apply_in_place(clean)
    assert abs(clean - photo).mean() < 0.006


def test_unsampled_color_keeps_its_hue(landscapes):
    stone = landscapes["peaks"][200:, :300] / 255
    chroma = stone - stone.mean(axis=2, keepdims=True)
    leaves = np.float32([[[0.6, 0.8, 0.05], [0.1, 0.5, 0.1]]])
    mapped = leaves.copy()
    fit_curve(stone + np.roll(chroma, 1, axis=2) * 0.8, stone).apply_in_place(mapped)
    assert abs(mapped - leaves).max() < 0.15


@pytest.mark.parametrize(("blur_sigma", "shift"), [(0.5, 0.0), (0.5, 3.0), (0.0, 0.3)])
def test_grain_matches_photo_despite_misalignment(blur_sigma, shift):
    def measure_grain(image):
        return abs(image - gaussian_blur(image, 0.7))[60:100, 60:100].mean()

    gray = gaussian_blur(np.random.default_rng(0).random((160, 160), np.float32), 0.7)
    phases = np.exp(2j * np.pi * shift * np.fft.rfftfreq(160))
    shifted = np.float32(np.fft.irfft(np.fft.rfft(gray) * phases))
    photo, view = (
        np.dstack([image] * 3) for image in (gray, gaussian_blur(shifted, blur_sigma) if blur_sigma else shifted)
    )
    hole = np.zeros((160, 160), bool)
    hole[60:100, 60:100] = True
    roi = Roi(np.uint8(photo * 255 + 0.5), hole, np.s_[0:160, 0:160], None)
    assert measure_grain(match_sharpness(roi, view, np.ones_like(hole))) == pytest.approx(
        measure_grain(photo), rel=0.17
    )
