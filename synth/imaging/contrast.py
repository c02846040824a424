"""Contrast normalization for matching: local, against illumination changes, and global, against HDR highlights."""

import numpy as np

from synth.imaging.arrays import ImageArray
from synth.imaging.interpolation import compute_local_mean
from synth.runtime.types import Float32Array

_RELATIVE_NOISE_ENERGY = 0.2  # of the mean local energy, if the noise level is unknown
_KNEE_MEDIANS = 4
_MAX_PEAK_TO_KNEE_RATIO = 2.0**108  # must fit in float32


def normalize_local_contrast(
    gray: Float32Array,
    weights: ImageArray,
    mean_sigma: float,
    contrast_sigma: float,
    *,
    denoise_sigma: float = 0,
    noise_std: float | None = None,
) -> Float32Array:
    """Subtract the local mean from `(H, W)` `gray`, and divide the remaining detail by its local standard deviation.

    `weights` is a mask or the coverage of each pixel, and the sigmas are in pixels. Detail weaker than `noise_std`
    stays weak; by default, that level is relative to the image's mean contrast.
    """
    denoised = compute_local_mean(gray, weights, denoise_sigma) if denoise_sigma else gray
    detail = denoised - compute_local_mean(gray, weights, mean_sigma)
    energy = compute_local_mean(detail**2, weights, contrast_sigma)
    noise_energy = _RELATIVE_NOISE_ENERGY * energy[weights > 0].mean() if noise_std is None else noise_std**2
    return np.asarray(detail / np.sqrt(energy + noise_energy + 1e-30), np.float32)


def estimate_highlight_knee(sample: ImageArray, peak: float, white_level: float) -> float:
    """Estimate the value above which `compress_highlights` is logarithmic, or return 0 if the image is not HDR.

    `sample` holds finite color values of the image, and `peak` is the image's largest value.
    """
    if not peak > white_level:
        return 0
    knee = _KNEE_MEDIANS * float(np.median(np.abs(sample))) or white_level
    return min(max(knee, peak / _MAX_PEAK_TO_KNEE_RATIO), float(np.finfo(np.float32).max))


def compress_highlights(values: Float32Array, knee: float) -> None:
    """Replace `values` in place by `arcsinh(values / knee)`, so that highlights do not dominate patch distances.

    The curve is about linear below `knee` and logarithmic above it. If `knee` is 0, `values` is unchanged.
    """
    if knee:
        np.arcsinh(values / np.float32(knee), out=values)


def expand_highlights(values: Float32Array, knee: float) -> None:
    """Invert `compress_highlights` in place."""
    if knee:
        values[:] = np.sinh(values) * np.float32(knee)
