"""Registration and color matching of each burst frame to the reference frame, at reduced resolution."""

from functools import partial
from typing import NamedTuple

import numpy as np

from synth.completion.compositing.color_transfer import fit_tone_curve
from synth.completion.query_image import QueryImage
from synth.completion.registration import PyramidRegistration
from synth.completion.source_image import SourceImage
from synth.completion.views.feature_matching import FeatureMatcher
from synth.geometry.homography import make_resize_transform
from synth.geometry.registration.masked_image import MaskedImage, build_masked_pyramid
from synth.geometry.registration.spline_flow import UNIT_SHAPE, PyramidLevelPair, Warp
from synth.imaging.arrays import ImageArray
from synth.imaging.color import to_dtype
from synth.imaging.interpolation import upscale_bilinear
from synth.imaging.tone_offset import estimate_tone_offset
from synth.runtime.types import Float64Array

COMPARISON_SIZE_PX = 1024  # longer side at which frames are compared
_PYRAMID_LEVEL_COUNT = 3  # registration starts at half the comparison size
_MAX_BLOCK_COUNT = 3000
_FLOW_STIFFNESS = 1e-4  # high enough that the flow does not track a slow pedestrian
_MAX_INLIER_BLOCK_ERROR = 0.3
_MIN_INLIER_FRACTION = 0.2  # of the total block contrast
_ILLUMINATION_BLOCK_SIZE_PX = 8
_ILLUMINATION_SIGMA_BLOCKS = 5.0  # smoothing of the illumination correction
# Fraction of the white level; a larger difference is more likely an object or its shadow.
_MAX_ILLUMINATION_OFFSET = 0.04


class AlignedFrame(NamedTuple):
    """A frame, its warp, and its thumbnail warped and color-matched to the reference frame."""

    source_image: SourceImage
    warp: Warp
    warped: MaskedImage


class BurstAligner:
    """Aligns frames to the reference (first) frame of a burst."""

    def __init__(self, image: ImageArray, profile: bytes | None) -> None:
        height, width = image.shape[:2]
        self._matcher = FeatureMatcher(QueryImage(image, np.broadcast_to(False, (height, width)), profile))
        self.reference = _make_masked_image(
            SourceImage(image, "the photo", profile, thumbnail_size_px=COMPARISON_SIZE_PX).thumbnail, (height, width)
        )
        pyramid = build_masked_pyramid(self.reference.downscale(), _PYRAMID_LEVEL_COUNT)
        self._registration = PyramidRegistration(pyramid, np.s_[0:height, 0:width], _MAX_BLOCK_COUNT, _FLOW_STIFFNESS)

    def align_frame(self, source: SourceImage) -> AlignedFrame | None:
        """Register `source` coarse to fine and match its colors. Return None if it shows a different view."""
        if (view := self._matcher.register(source)) is None:
            return None
        frame = _make_masked_image(source.thumbnail, UNIT_SHAPE)
        moving_pyramid = build_masked_pyramid(frame.downscale(), _PYRAMID_LEVEL_COUNT)
        warps, _ = self._registration.fit_warps(
            moving_pyramid, view.warps[0], partial(_select_background_plane, view.warps)
        )
        if not warps:
            return None
        warped = warps[0].warp_image(frame, self.reference)
        fit_tone_curve(self.reference, warped, np.zeros(warped.shape, np.float32)).apply_in_place(warped.values)
        return AlignedFrame(source, warps[0], self._correct_illumination(warped))

    def _correct_illumination(self, warped: MaskedImage) -> MaskedImage:
        """Remove smooth illumination differences, such as vignetting, which moves with the camera."""
        differences = warped.replace_values(self.reference.values - warped.values, warped.known_mask).downscale(
            _ILLUMINATION_BLOCK_SIZE_PX
        )
        offset = estimate_tone_offset(
            differences.values,
            differences.known_mask,
            _ILLUMINATION_SIGMA_BLOCKS,
            outlier_scale=_MAX_ILLUMINATION_OFFSET,
        ).clip(-_MAX_ILLUMINATION_OFFSET, _MAX_ILLUMINATION_OFFSET)
        return warped.replace_values(
            warped.values + upscale_bilinear(offset, _ILLUMINATION_BLOCK_SIZE_PX, warped.shape), warped.known_mask
        )


def _select_background_plane(warps: list[Warp], levels: list[PyramidLevelPair]) -> Float64Array:
    """Refine `warps` and return the `(1, 3, 3)` homography with the most inliers, or none if it has too few."""
    matrices = np.array([warp.matrix for warp in warps])
    for level in levels[::-1]:
        matrices = level.refine_homographies(matrices)
    errors, contrasts, *_ = levels[0].compute_residuals(matrices)
    inlier_contrasts = (contrasts * (errors < _MAX_INLIER_BLOCK_ERROR)).sum(axis=1)
    best_index = int(inlier_contrasts.argmax())
    has_enough_inliers = inlier_contrasts[best_index] >= _MIN_INLIER_FRACTION * contrasts[best_index].sum()
    return matrices[[best_index] if has_enough_inliers else []]


def _make_masked_image(thumbnail: ImageArray, full_shape: tuple[int, int]) -> MaskedImage:
    """Wrap `thumbnail` as a fully known, resized copy of an image of `full_shape`."""
    transform = make_resize_transform(full_shape, thumbnail.shape)
    return MaskedImage(to_dtype(thumbnail, np.float32), np.ones(thumbnail.shape[:2], bool), transform)
