"""The smooth offset that matches the tone of one image to another, estimated from their differences."""

import numpy as np

from synth.imaging.arrays import Mask
from synth.imaging.channels import compute_channel_mean
from synth.imaging.interpolation import compute_local_mean
from synth.imaging.poisson import solve_laplace
from synth.runtime.types import Float32Array

_FALLBACK_WEIGHT = 0.3  # of the wider mean for each outlier, relative to the weight of an inlier


def estimate_tone_offset(
    differences: Float32Array,
    valid_mask: Mask,
    sigma: float,
    *,
    outlier_scale: float | None = None,
    fallback_sigma: float | None = None,
    interpolated_mask: Mask | None = None,
    cycle_count: int = 2,
) -> Float32Array:
    """Return the Gaussian local mean of the `(H, W, C)` `differences` in `valid_mask`.

    A pixel whose RMS difference exceeds `outlier_scale` shows different content, and has little weight. Where most
    nearby pixels are outliers, the mean over `fallback_sigma` is used. Within `interpolated_mask`, the offset is
    interpolated harmonically, as in Poisson blending, by `solve_laplace` with `cycle_count`.
    """
    weights = valid_mask.astype(np.float32)
    if outlier_scale:
        weights /= 1 + (compute_channel_mean(differences**2) / outlier_scale**2) ** 2
    offset = compute_local_mean(differences, weights, sigma)
    if fallback_sigma:
        fallback = compute_local_mean(differences, weights, fallback_sigma)
        inlier_fraction = compute_local_mean(weights, valid_mask, sigma)[..., None]
        alpha = inlier_fraction / (inlier_fraction + _FALLBACK_WEIGHT * (1 - inlier_fraction))
        offset = fallback + alpha * (offset - fallback)
    return offset if interpolated_mask is None else solve_laplace(offset, interpolated_mask, cycle_count)
