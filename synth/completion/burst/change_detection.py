"""Change detection in a burst: where the reference frame differs from the others, and which frame has the object."""

from collections.abc import Sequence

import numpy as np

from synth.completion.detection.color_difference import compute_range_dissimilarity
from synth.completion.detection.occluders import select_occluder_regions
from synth.geometry.registration.masked_image import MaskedImage
from synth.imaging.arrays import Mask
from synth.imaging.filters import gaussian_blur
from synth.imaging.morphology import BBox, dilate
from synth.runtime.threads import parallel_map
from synth.runtime.types import Float32Array

_MISALIGNMENT_TOLERANCE_PX = 1
_MIN_LOW_THRESHOLD = 0.018  # fraction of the white level; a larger difference can belong to an object
_MIN_HIGH_THRESHOLD = 0.045  # a larger difference can seed an object
_BACKGROUND_VARIATION_FACTOR = 3.0  # a difference must exceed this multiple of the variation among the other frames
_BACKGROUND_VARIATION_SIGMA_PX = 5.0
_NOISE_FACTOR = 3.0  # a difference must also exceed this multiple of the upper quartile of all differences
_OPENING_RADIUS_PX = 2  # thinner structures are kept only near a thicker region
_MAX_THRESHOLD = 0.09  # a larger difference is never attributed to background variation
# Of a region's outline that must be an edge in a frame to count as that frame's occluder.
_MIN_OCCLUDER_EDGE_FRACTION = 0.33
MIN_OBJECT_AREA_PX = 24


class ChangeDetector:
    """Compares the reference frame with the other, aligned frames.

    For each other frame, `difference_masks` marks where it differs from the reference, and `occluder_masks` the
    differences caused by objects in that frame. `motion_mask` marks where most frames differ for any other reason, and
    `seed_mask` where they do so by more than the high threshold.
    """

    def __init__(self, reference: MaskedImage, frames: Sequence[MaskedImage]) -> None:
        self.reference, *self.frames = parallel_map(_to_perceptual, [reference, *frames])
        differences = parallel_map(lambda frame: _compute_difference(self.reference, frame), self.frames)
        variation = _BACKGROUND_VARIATION_FACTOR * self._estimate_background_variation()
        self._low_threshold, high_threshold = (
            np.clip(variation, minimum, _MAX_THRESHOLD) for minimum in (_MIN_LOW_THRESHOLD, _MIN_HIGH_THRESHOLD)
        )
        self.difference_masks = parallel_map(self._threshold_difference, differences)
        # An occluder is detectable only where another frame agrees with the reference.
        consensus_mask = np.any(
            [frame.known_mask & ~mask for frame, mask in zip(frames, self.difference_masks, strict=True)], axis=0
        )
        self.occluder_masks = parallel_map(
            lambda index: select_occluder_regions(
                self.frames[index],
                self.reference,
                self.difference_masks[index] & consensus_mask,
                consensus_mask,
                2 * MIN_OBJECT_AREA_PX,
                _MIN_OCCLUDER_EDGE_FRACTION,
            ),
            range(len(frames)),
        )
        coverage_count = np.sum([frame.known_mask for frame in frames], axis=0, dtype=np.int16)
        self.motion_mask, self.seed_mask = (
            (2 * np.sum(np.array(votes) & ~np.array(self.occluder_masks), axis=0, dtype=np.int16) > coverage_count)
            & (coverage_count > 1)
            for votes in (
                self.difference_masks,
                [
                    mask & (difference > high_threshold)
                    for mask, difference in zip(self.difference_masks, differences, strict=True)
                ],
            )
        )

    def _estimate_background_variation(self) -> Float32Array:
        """Estimate the per-pixel variation among the other frames, as caused by leaves, water and clouds."""

        def compute_pair_variation(pair: tuple[MaskedImage, MaskedImage]) -> Float32Array:
            return np.where(
                pair[0].known_mask & pair[1].known_mask,
                gaussian_blur(_compute_difference(*pair), _BACKGROUND_VARIATION_SIGMA_PX),
                np.inf,
            )

        minimum = np.min(parallel_map(compute_pair_variation, zip(self.frames, self.frames[1:], strict=False)), axis=0)
        return np.where(np.isfinite(minimum), minimum, 0)

    def _threshold_difference(self, difference: Float32Array) -> Mask:
        """Threshold `difference` and remove thin artifacts of noise, blur and parallax, which would merge regions."""
        noise = _NOISE_FACTOR * float(np.quantile(difference[::4, ::4], 0.75))
        difference_mask = difference > np.maximum(self._low_threshold, min(noise, _MIN_HIGH_THRESHOLD))
        return np.asarray(
            difference_mask & dilate(~dilate(~difference_mask, _OPENING_RADIUS_PX), 3 * _OPENING_RADIUS_PX)
        )

    def compute_agreement_mask(self, first_index: int, second_index: int, bbox: BBox) -> Mask:
        """Return the mask, within `bbox`, of the pixels where two non-reference frames agree."""
        first, second = (
            frame.replace_values(frame.values[bbox], frame.known_mask[bbox])
            for frame in (self.frames[first_index], self.frames[second_index])
        )
        return np.asarray(
            (_compute_difference(first, second) <= self._low_threshold[bbox]) & first.known_mask & second.known_mask
        )


def _to_perceptual(masked_image: MaskedImage) -> MaskedImage:
    """Blur and apply a square root, which expands dark tones so that shadows on dark ground are detected."""
    return masked_image.replace_values(
        np.sqrt(np.maximum(gaussian_blur(masked_image.values, 1.0), 0) + np.float32(0.03)), masked_image.known_mask
    )


def _compute_difference(first: MaskedImage, second: MaskedImage) -> Float32Array:
    """Return the smoothed symmetric range dissimilarity, with unknown pixels counted as zero."""
    differences = np.maximum(
        compute_range_dissimilarity(first, second, _MISALIGNMENT_TOLERANCE_PX),
        compute_range_dissimilarity(second, first, _MISALIGNMENT_TOLERANCE_PX),
    )
    differences[~(first.known_mask & second.known_mask)] = 0
    return gaussian_blur(differences, 1.0)
