"""Boundary score that ranks all candidate fills: the prediction error on a band of known pixels around the hole."""

from functools import cached_property

import numpy as np

from synth.completion.roi import Roi
from synth.geometry.registration.band_template import BandTemplate
from synth.geometry.registration.masked_image import MaskedImage
from synth.imaging.color import to_dtype
from synth.imaging.morphology import compute_distance_transform, dilate, expand_bbox, make_bbox_relative, max_pool_mask
from synth.inpainting.api import inpaint
from synth.materials.normal_maps import TextureMap
from synth.runtime.progress import ProgressCallback

NOISE_STD = 0.02  # fraction of the white level; weaker detail is uninformative
MAX_EXACT_MATCH_ERROR = 0.15  # below this, alignment is so accurate that any remaining difference is an object
_MAX_CONCLUSIVE_ERROR = 0.5  # only the same scene scores below this, so the baseline fill need not be computed
_BAND_WIDTH_FRACTION = 0.3  # of the hole radius
_MIN_BAND_WIDTH_PX = 8  # at the coarse scale
# Masked for the baseline fill, so that the band is as far from known pixels as most of the hole is.
_HELD_OUT_BAND_WIDTHS = 2


class BoundaryScorer:
    """Scores candidates on the band of known pixels around the holes of one ROI, at its coarse scale."""

    def __init__(self, roi: Roi, seed: int, progress: ProgressCallback) -> None:
        self._roi, self._seed, self._progress = roi, seed, progress
        hole_radius = min(float(compute_distance_transform(roi.coarse_hole_mask).max()), max(roi.coarse_image.shape))
        self._band_width_px = max(round(_BAND_WIDTH_FRACTION * hole_radius), _MIN_BAND_WIDTH_PX)
        self._template = BandTemplate(
            roi.coarse_image.pixel_vectors, roi.coarse_hole_mask, self._band_width_px, NOISE_STD
        )

    def compute_error(self, warped: MaskedImage) -> float:
        """Return the error of a source warped to the ROI: 0 if its detail matches the band, about 1 if unrelated."""
        return self._template.compute_error(warped.pixel_vectors)

    def is_better_than_baseline(self, error: float) -> bool:
        """Return whether `error` is conclusively low, or else lower than `baseline_error`."""
        return error < _MAX_CONCLUSIVE_ERROR or error < self.baseline_error

    @cached_property
    def baseline_error(self) -> float:
        """The boundary error of inpainting from the photo alone with the band held out; 1 if too little is known."""
        roi, factor = self._roi, self._roi.coarse_factor
        margins = (min(axis_slice.start, max(roi.shape) // 3) // factor * factor for axis_slice in roi.bbox)
        expanded_bbox = expand_bbox(roi.bbox, max(roi.shape) // 3, roi.full_hole_mask.shape)
        rows, columns = (
            slice(inner.start - margin, outer.stop)
            for inner, margin, outer in zip(roi.bbox, margins, expanded_bbox, strict=True)
        )
        expanded_roi = Roi(roi.full_image, roi.full_hole_mask, (rows, columns), roi.profile)
        masked_image = MaskedImage(
            expanded_roi.values[..., : roi.color_channel_count], expanded_roi.known_mask, np.eye(3)
        ).downscale(factor)
        held_out_mask = (
            dilate(max_pool_mask(expanded_roi.hole_mask, factor), _HELD_OUT_BAND_WIDTHS * self._band_width_px)
            | ~masked_image.known_mask
        )
        if 4 * np.count_nonzero(~held_out_mask) < held_out_mask.size:
            return 1.0  # too few known pixels to predict from
        image_uint8 = np.array(np.minimum(masked_image.values, 1) * 255 + 0.5, np.uint8)
        filled = inpaint([TextureMap(image_uint8)], held_out_mask, seed=self._seed, progress=self._progress)[0].image
        top, left = (axis_slice.start // factor for axis_slice in make_bbox_relative(roi.bbox, expanded_roi.bbox))
        height, width = roi.coarse_image.shape
        return self.compute_error(
            roi.coarse_image.replace_values(
                to_dtype(filled[top : top + height, left : left + width], np.float32), roi.coarse_image.known_mask
            )
        )
