"""Scoring on the boundary band: how well an image predicts the known pixels around a hole."""

import numpy as np

from synth.geometry.registration.lucas_kanade import LucasKanadeTemplate
from synth.imaging.arrays import Mask
from synth.imaging.morphology import compute_bbox, compute_distance_transform, expand_bbox
from synth.runtime.types import Float32Array

_PRIOR_NOISE_STDS = 2  # contrast that always counts as unmatched, so that a barely covered band cannot score well


class BandTemplate(LucasKanadeTemplate):
    """A template of the known pixels of `image` within `width_px` of the nonempty `hole_mask`.

    `distance_to_hole` is exact within the band, and larger than `width_px` elsewhere.
    """

    def __init__(
        self, image: Float32Array, hole_mask: Mask, width_px: int, noise_std: float, max_block_count: int = 1000
    ) -> None:
        bbox = expand_bbox(compute_bbox(hole_mask), width_px + 1, hole_mask.shape)
        self.distance_to_hole = np.full(hole_mask.shape, np.inf, np.float32)
        self.distance_to_hole[bbox] = compute_distance_transform(~hole_mask[bbox])
        self._prior_contrast = _PRIOR_NOISE_STDS * noise_std
        band_mask = (self.distance_to_hole <= width_px) & ~np.isnan(image[..., 0])
        super().__init__(image, band_mask, noise_std, max_block_count)

    def compute_error(self, aligned: Float32Array) -> float:
        """Return the contrast-weighted error of an aligned image: 0 if its detail matches, about 1 if unrelated."""
        errors, contrasts, *_ = self.compute_residuals(aligned, np.eye(3)[None])
        return float(((errors * contrasts).sum() + self._prior_contrast) / (contrasts.sum() + self._prior_contrast))
