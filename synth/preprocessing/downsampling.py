"""Masked downsampling, for estimating perspective and illumination at low resolution."""

import numpy as np

from synth.imaging.arrays import PIXELS_PER_STRIP, ImageArray, Mask, has_alpha
from synth.imaging.pyramid import downscale_local_mean
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array


def compute_block_means(image: ImageArray, valid_mask: Mask | None, factor: int) -> tuple[Float32Array, Float32Array]:
    """Average the valid, non-transparent, finite pixels in each `factor` x `factor` block.

    Returns the `(h, w, C)` means without alpha, and the `(h, w)` fraction of each block that contributed.
    """
    planes = np.atleast_3d(image)

    def downscale_rows(top: int, bottom: int) -> Float32Array:
        colors = planes[top:bottom, :, : planes.shape[2] - has_alpha(planes)]
        weights = (
            np.ones(colors.shape[:2], np.float32) if valid_mask is None else valid_mask[top:bottom].astype(np.float32)
        )
        if has_alpha(planes):
            weights *= planes[top:bottom, :, -1] > 0
        if planes.dtype.kind == "f":
            weights *= np.isfinite(colors).all(axis=2)
        if not weights.all():
            colors = np.where(weights[..., None] > 0, colors, 0)
        return np.dstack([downscale_local_mean(colors, factor), downscale_local_mean(weights, factor)])

    sums = np.concatenate(
        parallel_map_ranges(downscale_rows, len(planes), factor * (1 + PIXELS_PER_STRIP // (factor * planes.shape[1])))
    )
    return sums[..., :-1] / np.maximum(sums[..., -1:], np.float32(1e-9)), sums[..., -1]
