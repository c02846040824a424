"""Sequential compositing of views, each into the part of the hole that the previous ones left unfilled."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synth.completion.boundary_score import MAX_EXACT_MATCH_ERROR
from synth.completion.compositing.blending import blend_view
from synth.completion.source_image import SourceImage
from synth.completion.views.piecewise_alignment import PiecewiseAlignment
from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.files import Picture
from synth.imaging.morphology import max_pool_mask

_MIN_REMAINING_FRACTION = 0.15  # of a hole; in a smaller remainder, an inexactly aligned view would add only fragments
_CONTEXT_MARGIN_PX = 32  # beyond the seam band, for estimating illumination and sharpness


class RegionCandidate(NamedTuple):
    """One view aligned to one ROI."""

    source_image: SourceImage
    picture: Picture  # the full-resolution pixels and metadata of `source_image`
    alignment: PiecewiseAlignment
    excluded_mask: Mask  # coarse pixels that must not be copied
    boundary_error: float  # from `BoundaryScorer.compute_error`

    @property
    def fillable_mask(self) -> Mask:
        """The coarse hole pixels that the view covers and that are not excluded."""
        return self.alignment.roi.coarse_hole_mask & self.alignment.coarse_image.known_mask & ~self.excluded_mask


class Compositor:
    """A copy of a photo into which views are pasted. Pixels in `protected_mask` are never changed."""

    def __init__(self, image: ImageArray, band_width_px: int, protected_mask: Mask | None = None) -> None:
        self.image, self.replaced_mask = image.copy(), np.zeros(image.shape[:2], bool)
        self._band_width_px, self._protected_mask, self._filled_areas = (
            band_width_px,
            protected_mask,
            Counter[SourceImage](),
        )

    @property
    def source_images(self) -> list[SourceImage]:
        """The sources that filled part of the hole, by descending area."""
        return [source for source, area in self._filled_areas.most_common() if area]

    def paste_candidates(self, remaining_mask: Mask, candidates: Sequence[RegionCandidate]) -> None:
        """Paste `candidates` into `remaining_mask`, clearing the filled pixels from that mask in place.

        Each view is blended with the current composite, so no discontinuity appears between views. An inexactly aligned
        view is skipped if less than `_MIN_REMAINING_FRACTION` of its ROI's hole remains.
        """
        for candidate in candidates:
            roi = candidate.alignment.roi
            if candidate.boundary_error > MAX_EXACT_MATCH_ERROR and np.count_nonzero(
                remaining_mask[roi.bbox]
            ) < _MIN_REMAINING_FRACTION * np.count_nonzero(roi.hole_mask):
                continue
            if not (
                target_mask := candidate.fillable_mask & max_pool_mask(remaining_mask[roi.bbox], roi.coarse_factor)
            ).any():
                continue
            subregion = roi.extract_subregion(
                self.image, remaining_mask, target_mask, self._band_width_px + _CONTEXT_MARGIN_PX
            )
            values, valid_mask = candidate.alignment.warp_source(candidate.picture, subregion)
            if candidate.excluded_mask.any():
                valid_mask &= roi.upscale(candidate.excluded_mask, subregion.bbox) < 0.01
            if self._protected_mask is not None:
                valid_mask &= ~self._protected_mask[subregion.bbox]
            blended, region_mask = blend_view(subregion, values, valid_mask, self._band_width_px)
            np.copyto(np.atleast_3d(self.image)[subregion.bbox], blended, where=region_mask[..., None])
            self._filled_areas[candidate.source_image] += int(np.count_nonzero(region_mask & subregion.hole_mask))
            self.replaced_mask[subregion.bbox] |= region_mask
            remaining_mask[subregion.bbox] &= ~region_mask
