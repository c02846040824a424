"""Coarse-to-fine direct registration of another view or a burst frame: homographies, then a spline flow for each."""

from collections.abc import Callable

import numpy as np

from synth.completion.boundary_score import NOISE_STD
from synth.completion.compositing.color_transfer import ToneCurve, fit_gain_and_offset
from synth.geometry.registration.lucas_kanade import BLOCK_SIZE_PX, BlockResiduals, LucasKanadeTemplate
from synth.geometry.registration.masked_image import MaskedImage
from synth.geometry.registration.spline_flow import PyramidLevelPair, Warp, fit_spline_flow
from synth.imaging.filters import gaussian_blur
from synth.imaging.morphology import BBox
from synth.runtime.threads import parallel_map
from synth.runtime.types import Float32Array, Float64Array

_MAX_BLOCK_ERROR = 0.4  # above this, a plane does not explain a block at all


class PyramidRegistration:
    """The templates of a fine-to-coarse reference `pyramid` that spans `bbox`, reusable for any number of images."""

    def __init__(self, pyramid: list[MaskedImage], bbox: BBox, max_block_count: int, flow_stiffness: float) -> None:
        self._pyramid, self._bbox, self._flow_stiffness = pyramid, bbox, flow_stiffness
        self._templates = [
            LucasKanadeTemplate(level.pixel_vectors, level.known_mask, NOISE_STD, max_block_count) for level in pyramid
        ]

    def fit_warps(
        self,
        moving_pyramid: list[MaskedImage],
        initial_warp: Warp,
        select_planes: Callable[[list[PyramidLevelPair]], Float64Array],
    ) -> tuple[list[Warp], ToneCurve]:
        """Return one warp per plane, and the gain and offset that roughly match the tone of the reference.

        `select_planes` takes the tone-matched levels, fine to coarse, and returns `(K, 3, 3)` refined homographies.
        """
        tone = fit_gain_and_offset(self._pyramid[-2], initial_warp.warp_image(moving_pyramid[-2], self._pyramid[-2]))
        levels = list(
            map(PyramidLevelPair, self._pyramid, self._templates, map(tone.apply_to_copy, moving_pyramid), strict=True)
        )
        matrices = select_planes(levels)
        coarse_to_fine, plane_weights = levels[::-1], []
        if len(matrices) > 1:  # each flow must stay on its plane, which the coarsest level does not resolve
            coarse_to_fine = coarse_to_fine[1:]
            plane_weights = [compute_plane_weights(level, matrices) for level in coarse_to_fine]

        def fit_plane_flow(plane_index: int) -> Warp:
            supports = [weights[plane_index] for weights in plane_weights]
            return fit_spline_flow(coarse_to_fine, matrices[plane_index], self._bbox, self._flow_stiffness, supports)

        return parallel_map(fit_plane_flow, range(len(matrices))), tone


def score_blocks(residuals: BlockResiduals, max_error: float = _MAX_BLOCK_ERROR) -> Float32Array:
    """Return a score in [0, 1] for how well each homography explains each block; it is 0 from `max_error` on."""
    return np.where(residuals.contrasts > 0, np.maximum(1 - residuals.errors / max_error, 0), 0)


def compute_plane_weights(level: PyramidLevelPair, matrices: Float64Array) -> Float32Array:
    """Return each block's weight for each plane, which is low where another plane fits its neighborhood better."""
    x, y = (level.template.block_centers // BLOCK_SIZE_PX).astype(int).T
    grid = np.zeros((*(-(-size // BLOCK_SIZE_PX) for size in level.reference.shape), len(matrices)), np.float32)
    grid[y, x] = (score_blocks(level.compute_residuals(matrices)) * level.template.contrasts).T
    votes = (gaussian_blur(grid, 1.0)[y, x].T + 1e-4) ** 2
    return np.asarray(votes / votes.max(axis=0))
