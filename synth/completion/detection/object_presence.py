"""Detection of the removed object in a source image. This is the only use of the pixels under the hole."""

import numpy as np

from synth.completion.detection.color_difference import (
    SINGLE_PIXEL_BIN_WEIGHT,
    compute_color_bin_indices,
    compute_color_histogram,
)
from synth.completion.roi import Roi
from synth.geometry.registration.masked_image import MaskedImage
from synth.imaging.arrays import ImageArray, Mask, has_alpha
from synth.imaging.channels import compute_channel_max
from synth.imaging.contrast import normalize_local_contrast
from synth.imaging.filters import gaussian_blur
from synth.imaging.interpolation import limit_shape, resize
from synth.imaging.morphology import compute_distance_transform, label_components, max_pool_mask
from synth.neighbors.patches.windows import WindowSearch
from synth.runtime.types import Float32Array, IndexArray, Int32Array

# Fraction of the white level; a scene that differs less around the hole may be a duplicate.
_MAX_DUPLICATE_DIFFERENCE = 0.035
_CHANGE_THRESHOLD_RANGE = (0.015, 0.1)  # fractions of the white level; bounds of the noise-dependent change threshold
_MIN_DETAIL_CORRELATION = 0.5  # below this, two images show different content
_MIN_ILLUMINATION_CHANGE = 0.06  # fraction of the white level, where the detail is the same
_MIN_CHROMA_RATIO = 0.3  # of the source's chroma variation to the photo's
_MIN_CHANGED_FRACTION = 0.1  # of a hole, weighted toward its center; with less, the object is still present
_MIN_SHIFTED_MATCH_FRACTION = 0.3  # of the changed windows; if they match at one shift, the object has only moved
_SHIFT_SEARCH_SIZE_PX = 112  # longer side at which shifts are searched
_WINDOW_SIZE_PX = 9  # at that size
_SEARCH_RADIUS_PX = 28  # at that size
_MAX_MATCH_COST = 0.25  # mean squared difference of a window
_MIN_WINDOW_COUNT = 8
_MAX_WINDOW_COUNT = 100
_NOISE_CONTRAST = 0.02  # fraction of the white level; lower contrast is mostly noise
# Excluded because resizing mixes it with the outside; otherwise the outline of a painted-over hole would be detected as
# an object.
_BOUNDARY_MARGIN_PX = 4
_MIN_DISTINCTIVE_COLOR_RATIO = 10  # of a color's count in the changed pixels to its count around the holes
_MIN_DISTINCTIVE_AREA = (30, 0.05)  # pixel count, and fraction of the hole
# Minimum count of distinctive pixels in the source relative to the photo: in the hole, and in or around it.
# Most of the object must be found again: under parallax, background in a loose mask also changes but stays visible.
_MIN_REMAINING_COLOR_FRACTIONS = (0.15, 0.65)


class ObjectPresenceDetector:
    """Detects the content to be removed from one ROI. `original` is the photo before any earlier removal."""

    def __init__(self, roi: Roi, original: ImageArray) -> None:
        self._roi = roi
        original_crop = np.atleast_3d(original[roi.bbox])
        self._reference = roi.downscale(roi.encode(original_crop), np.ones(roi.shape, bool))
        self._earlier_removal_mask = np.zeros(roi.coarse_image.shape, bool)
        if original is not roi.full_image:
            self._earlier_removal_mask = max_pool_mask(
                (original_crop != np.atleast_3d(roi.full_image[roi.bbox])).any(axis=2), roi.coarse_factor
            )
        # Keep a margin from the holes, so that blurring does not mix them in.
        self._context_mask = roi.coarse_image.known_mask & (
            compute_distance_transform(~(roi.coarse_hole_mask | self._earlier_removal_mask)) > 3
        )

    def detect(self, source: MaskedImage, is_registered: bool) -> Mask:
        """Return the coarse mask of the holes and earlier removals whose original content `source` still shows.

        `source` must be warped and tone-matched. A loose mask also contains background, which a good view does show, so
        the test is whether enough of the hole has changed.

        `is_registered` is True for another view of the same scene. Otherwise the result is empty unless `source` nearly
        equals the photo around the hole.
        """
        hole_mask = self._roi.coarse_hole_mask
        present_mask = np.zeros(hole_mask.shape, bool)
        differences = compute_channel_max(abs(gaussian_blur(self._reference.values - source.values, 1.0)))
        context_mask = source.known_mask & self._context_mask
        noise = 2 * float(np.quantile(differences[context_mask], 0.75)) if context_mask.any() else 0.0
        # A different scene can match the hole only by chance.
        if not is_registered and noise > _MAX_DUPLICATE_DIFFERENCE:
            return present_mask
        changed_mask = self._compute_change_mask(source, differences, noise)
        if self._earlier_removal_mask.any():
            present_mask = _find_remaining_objects(self._reference, source, self._earlier_removal_mask, changed_mask)
            # A touch-up of an earlier fill contains no new object.
            if 2 * np.count_nonzero(hole_mask & self._earlier_removal_mask) > np.count_nonzero(hole_mask):
                return present_mask
        return present_mask | _find_remaining_objects(self._reference, source, hole_mask, changed_mask)

    def _compute_change_mask(self, source: MaskedImage, differences: Float32Array, noise: float) -> Mask:
        """Return where `source` has different detail, or very different illumination, as when a flare is gone.

        `differences` holds the per-pixel differences from the original photo, and `noise` their level around the holes.
        """
        first, second = (
            _compute_normalized_detail(masked_image.gray, source.known_mask, source.shape)[0]
            for masked_image in (self._reference, source)
        )
        correlated_mask = gaussian_blur(first * second, 3.0) > _MIN_DETAIL_CORRELATION * (
            gaussian_blur(first**2 + second**2, 3.0) / 2 + 0.02
        )
        changed_mask = (differences > np.clip(noise, *_CHANGE_THRESHOLD_RANGE)) & ~correlated_mask
        # A grayscale duplicate cannot be tone-matched to the photo.
        if _compute_chroma_variation(source) >= _MIN_CHROMA_RATIO * _compute_chroma_variation(self._reference):
            changed_mask |= gaussian_blur(differences, 2.0) > max(_MIN_ILLUMINATION_CHANGE, 2 * noise)
        return np.asarray(changed_mask & source.known_mask)


def _find_remaining_objects(reference: MaskedImage, source: MaskedImage, hole_mask: Mask, changed_mask: Mask) -> Mask:
    """Return the mask of the holes in which the object is still present: unchanged, shifted, or in another pose."""
    labels, bboxes = label_components(hole_mask)
    center_weights, changed_mask = compute_distance_transform(hole_mask) * source.known_mask, changed_mask & hole_mask
    totals = [
        np.bincount(labels.ravel(), weights.ravel(), len(bboxes) + 1)
        for weights in (center_weights * changed_mask, center_weights)
    ]
    is_present = totals[0] < _MIN_CHANGED_FRACTION * totals[1]
    is_present[_find_shifted_objects(reference, source, changed_mask, labels)] = True
    is_present |= _has_object_colors(reference.values, source.values, source.known_mask, changed_mask, labels)
    is_present[0] = False
    return np.asarray(is_present[labels])


def _compute_chroma_variation(masked_image: MaskedImage) -> float:
    """Return the mean color residual that a quadratic function of brightness does not explain."""
    colors = masked_image.values[::4, ::4][masked_image.known_mask[::4, ::4]].astype(float)
    design = np.vander(colors.mean(axis=1), 3)
    return float(abs(colors - design @ np.linalg.lstsq(design, colors)[0]).sum() / (len(colors) + 1))


def is_hole_erased(image: ImageArray, hole_mask: Mask) -> bool:
    """Return whether the hole is mostly transparent with a constant color, so that the object is unknown."""
    if not has_alpha(image):
        return False
    erased_pixels = image[hole_mask & (image[..., -1] == 0)]
    return bool(2 * len(erased_pixels) > np.count_nonzero(hole_mask) and (erased_pixels == erased_pixels[0]).all())


def _has_object_colors(
    reference: Float32Array, moving: Float32Array, valid_mask: Mask, changed_mask: Mask, labels: Int32Array
) -> Mask:
    """Return, for each label, whether the source has the object's distinctive colors there, in any arrangement."""
    reference_bins, source_bins = compute_color_bin_indices(reference), compute_color_bin_indices(moving)
    is_distinctive = (
        compute_color_histogram(reference_bins[changed_mask])
        > _MIN_DISTINCTIVE_COLOR_RATIO * compute_color_histogram(reference_bins[labels == 0]) + SINGLE_PIXEL_BIN_WEIGHT
    )
    area, reference_counts, source_counts = (
        np.bincount(labels[mask], minlength=labels.max() + 1)
        for mask in (
            valid_mask,
            changed_mask & is_distinctive[reference_bins],
            valid_mask & is_distinctive[source_bins],
        )
    )
    has_enough_pixels = reference_counts >= np.maximum(_MIN_DISTINCTIVE_AREA[0], _MIN_DISTINCTIVE_AREA[1] * area)
    return np.asarray(
        has_enough_pixels
        & (source_counts >= _MIN_REMAINING_COLOR_FRACTIONS[0] * reference_counts)
        & (source_counts + source_counts[0] >= _MIN_REMAINING_COLOR_FRACTIONS[1] * reference_counts)
    )


def _find_shifted_objects(
    reference: MaskedImage, moving: MaskedImage, changed_mask: Mask, labels: Int32Array
) -> list[int]:
    """Return the labels of the holes in which the source shows a shifted copy of any hole's changed content."""
    shape = limit_shape(labels.shape, _SHIFT_SEARCH_SIZE_PX)
    detail, confidence = _compute_normalized_detail(
        reference.gray, compute_distance_transform(labels > 0) > _BOUNDARY_MARGIN_PX, shape
    )
    # Textureless windows match anywhere.
    textured_mask = (resize(changed_mask, shape) > 0.5) & (gaussian_blur(confidence * detail**2, 2.0) > _MAX_MATCH_COST)
    if not textured_mask.any():
        return []
    centers, costs = _compute_shift_costs(
        detail, confidence, _compute_normalized_detail(moving.gray, moving.known_mask, shape)[0], textured_mask
    )
    before, after = (gaussian_blur(resize(masked_image.values, shape), 1.0) for masked_image in (reference, moving))
    is_match = costs < _MAX_MATCH_COST
    # A subpixel shift splits its votes between adjacent offsets.
    is_match[:, 1:] |= is_match[:, :-1]
    is_match[:, :, 1:] |= is_match[:, :, :-1]

    def get_labels_at(points: IndexArray) -> Int32Array:
        """Return the hole labels at `(N, 2)` (y, x) indices of the downscaled search image."""
        y, x = (points * np.divide(labels.shape, shape)).astype(int).clip(0, np.subtract(labels.shape, 1)).T
        return np.asarray(labels[y, x])

    hole_labels, window_labels = [], get_labels_at(centers)
    for label in np.flatnonzero(np.bincount(window_labels) >= _MIN_WINDOW_COUNT):
        votes = is_match[window_labels == label].mean(axis=0)
        y, x = np.unravel_index(votes.argmax(), votes.shape)
        reference_points = centers[(window_labels == label) & is_match[:, y, x]]
        source_points = (reference_points + np.subtract((y, x), _SEARCH_RADIUS_PX)).clip(0, np.subtract(shape, 1))
        source_points = source_points[
            abs(before[*reference_points.T] - after[*source_points.T]).max(axis=1) < _CHANGE_THRESHOLD_RANGE[1]
        ]
        if len(source_points) >= max(
            _MIN_WINDOW_COUNT, _MIN_SHIFTED_MATCH_FRACTION * np.count_nonzero(window_labels == label)
        ):
            hole_labels += np.flatnonzero(np.bincount(get_labels_at(source_points)) > len(source_points) / 4).tolist()
    return hole_labels


def _compute_normalized_detail(
    gray: Float32Array, valid_mask: Mask, shape: tuple[int, int]
) -> tuple[Float32Array, Float32Array]:
    """Resize `gray` to `shape` and apply local contrast normalization. Also return a confidence in [0, 1]."""
    coverage = resize(valid_mask, shape)
    coarse = resize(gray * valid_mask, shape) / (coverage + np.float32(1e-6))
    detail = normalize_local_contrast(coarse, coverage, 4.0, 4.0, denoise_sigma=0.7, noise_std=_NOISE_CONTRAST)
    return detail, np.clip(gaussian_blur(coverage, 1.0) * 5 - 4, 0, 1)


def _compute_shift_costs(
    reference: Float32Array, confidence: Float32Array, moving: Float32Array, sample_mask: Mask
) -> tuple[IndexArray, Float32Array]:
    """Match windows sampled from `sample_mask` against `moving` at every shift within `_SEARCH_RADIUS_PX`.

    Returns the (N, 2) window centers as (y, x), and the (N, S, S) weighted mean squared differences.
    """
    half, span = _WINDOW_SIZE_PX // 2, 2 * _SEARCH_RADIUS_PX + 1
    stride = max(half, int(np.ceil(np.sqrt(np.count_nonzero(sample_mask) / _MAX_WINDOW_COUNT))))
    corners = np.argwhere((sample_mask & (confidence > 0))[half:-half:stride, half:-half:stride]) * stride
    search, costs = WindowSearch([np.pad(moving, _SEARCH_RADIUS_PX)]), np.empty((len(corners), span, span), np.float32)
    for cost, (top, left) in zip(costs, corners, strict=True):
        template, weights = (
            values[top : top + _WINDOW_SIZE_PX, left : left + _WINDOW_SIZE_PX] for values in (reference, confidence)
        )
        cost[:] = search.compute_distances(template, weights / weights.sum())[top : top + span, left : left + span]
    return corners + half, costs
