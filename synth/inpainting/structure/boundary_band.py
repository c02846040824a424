"""The band of known pixels around a hole, and the prediction of a warp's error inside the hole from that band.

Points are in full-resolution pixels of the context window, at any pyramid level.
"""

import numpy as np

from synth.geometry.points import make_rescaling, rescale_points
from synth.geometry.registration.band_template import BandTemplate
from synth.geometry.registration.lucas_kanade import BlockResiduals
from synth.imaging.arrays import Mask
from synth.imaging.filters import gaussian_blur
from synth.inpainting.pyramid import PyramidLevel
from synth.runtime.types import Float32Array, Float64Array

NOISE_STD = 0.05  # in standard deviations of the image
_BAND_WIDTH_PX = 10
_ANTIALIAS_SIGMA_PX = 0.6  # removes the aliasing of the pyramid
_MAX_BLOCK_COUNT = 300
_TENSOR_REGULARIZATION = 0.1  # a block's influence extends about 3 times as far along its edge as across it
_DISTANCE_EXPONENT = 1.5
_DISTANCE_FLOOR = 0.3  # in hole sizes: closer blocks have similar weights
_INVALID_BLOCK_ERROR = 0.7  # assumed where a warp maps a block into the hole or outside the image
_INVALID_BLOCK_WEIGHT = 0.3
_HALF_WEIGHT_TENSOR_TRACE = 0.01  # structure tensor trace at which a block has weight 0.5


class BoundaryBand:
    """The boundary band at a pyramid level downscaled by `scale`. `image` is NaN at unknown pixels."""

    def __init__(self, level: PyramidLevel, scale: int) -> None:
        self.scale, self.level_to_full, self.full_to_level = scale, make_rescaling(scale), make_rescaling(1 / scale)
        self.hole_mask = level.image_hole_mask
        self.planes, self.known_mask = (
            level.crop_to_target(level.sources.planes, axis=1),
            level.crop_to_target(level.source_known_mask),
        )
        self.image = _extract_colors(self.planes, self.known_mask)
        self.template = BandTemplate(self.image, self.hole_mask, _BAND_WIDTH_PX, NOISE_STD, _MAX_BLOCK_COUNT)
        self.block_centers = rescale_points(self.template.block_centers, scale)

    def refine_homographies(
        self, homographies: Float64Array, iteration_count: int, support: Float32Array | None = None
    ) -> Float64Array:
        """Refine `(K, 3, 3)` full-resolution homographies on the band. `support` holds `(K, N)` block weights."""
        level_homographies = self.full_to_level @ homographies @ self.level_to_full
        return (
            self.level_to_full
            @ self.template.refine_homographies(self.image, level_homographies, iteration_count, support)
            @ self.full_to_level
        )

    def compute_explained_fraction(self, homographies: Float64Array) -> float:
        """Return the fraction of the band whose detail at least one homography predicts. Flat blocks count as 0."""
        residuals = self._compute_residuals(homographies)
        similarities = (1 - residuals.errors - NOISE_STD**2 / (2 * residuals.contrasts**2 + 1e-9)).clip(0) ** 2
        # A uniform gradient, as in a sky, contributes nothing to the trace.
        gradient_energies = np.trace(self.template.structure_tensors, axis1=1, axis2=2)
        return float(
            (
                similarities.max(axis=0, initial=0)
                * gradient_energies
                / (gradient_energies + _HALF_WEIGHT_TENSOR_TRACE)
            ).mean()
        )

    def predict_errors(self, homographies: Float64Array, positions: Float64Array, hole_size_px: float) -> Float32Array:
        """Return the `(K, N)` expected error of each homography at N `positions` in the hole.

        Errors run from 0 (exact) to 1 (unrelated content). They are means of the block errors, weighted by contrast and
        by influence.
        """
        residuals, influence = self._compute_residuals(homographies), self._compute_influence(positions, hole_size_px)
        valid_mask = residuals.contrasts > 0
        errors = np.where(valid_mask, residuals.errors.clip(max=1.2), _INVALID_BLOCK_ERROR)
        weights = np.where(
            valid_mask, residuals.contrasts, _INVALID_BLOCK_WEIGHT * (self.template.contrasts + NOISE_STD)
        )
        # BLAS would leave its threads busy-waiting.
        return np.asarray(
            np.einsum("kn,np->kp", weights * errors, influence) / np.einsum("kn,np->kp", weights, influence)
        )

    def _compute_influence(self, positions: Float64Array, hole_size_px: float) -> Float32Array:
        """Return each block's weight at each position. It decays with distance, most slowly along the block's edge."""
        xx, xy, _, yy = (
            (self.template.structure_tensors + 1e-6 * np.eye(2, dtype=np.float32)).reshape(-1, 4).T[..., None]
        )
        xx, xy, yy = xx / (xx + yy) + _TENSOR_REGULARIZATION, xy / (xx + yy), yy / (xx + yy) + _TENSOR_REGULARIZATION
        centers, targets = (
            np.array(points.T / hole_size_px, np.float32, order="C") for points in (self.block_centers, positions)
        )
        x, y = centers[:, :, None] - targets[:, None]
        return np.asarray((x * (xx * x + 2 * xy * y) + yy * y * y + _DISTANCE_FLOOR**2 / 2) ** -_DISTANCE_EXPONENT)

    def _compute_residuals(self, homographies: Float64Array) -> BlockResiduals:
        """Compute the block residuals of the band under `(K, 3, 3)` full-resolution homographies."""
        return self.template.compute_residuals(self.image, self.full_to_level @ homographies @ self.level_to_full)


def _extract_colors(planes: Float32Array, known_mask: Mask) -> Float32Array:
    """Return blurred brightness and the next three color or data channels as `(H, W, 4)`, NaN where unknown."""
    image = np.empty((*known_mask.shape, 4), np.float32)
    image[..., 0], image[..., 1:] = planes[0, ..., 0], planes[1, ..., :3] if len(planes) > 1 else 0
    image = gaussian_blur(image * known_mask[..., None], _ANTIALIAS_SIGMA_PX)
    image /= np.where(known_mask, gaussian_blur(known_mask, _ANTIALIAS_SIGMA_PX), np.float32("nan"))[..., None]
    return image
