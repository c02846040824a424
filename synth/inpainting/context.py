"""The context window of one hole: its source region, without halos and gradient outliers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from synth.geometry.points import sample_nearest, to_points
from synth.imaging.arrays import ImageArray, Mask, get_white_level
from synth.imaging.morphology import (
    BBox,
    dilate,
    dilate_3x3,
    expand_bbox,
    make_bbox_relative,
)
from synth.inpainting.atlas import Exemplar, min_pool_mask
from synth.inpainting.regions import HoleRegion
from synth.neighbors.patches.patchmatch import PATCH_SIZE, find_valid_patches
from synth.runtime.errors import InputError

_MARGIN_RADII = 4  # in hole radii
_MIN_MARGIN_PX = 32
_MAX_MARGIN_GROWTH = 4  # factor by which the margin grows in search of valid patches
_MIN_PATCH_COUNT = 256
_MAX_EXACT_COUNT_PIXELS = 2**16
_MIN_ANALYZED_RADIUS_PX = 4  # a smaller hole has too short a boundary for statistics
_MAX_HALO_WIDTH_PX = 7
_BASELINE_WIDTH_PX = 5  # the band beyond the halo that gives the baseline gradient
_TANGENT_OFFSETS_PX = np.arange(-3, 4)
_MAX_PROFILE_COUNT = 256
_MIN_HALO_GRADIENT_RATIO = 2.0  # relative to the baseline gradient
_QUANTIZATION_NOISE = 0.002  # as a fraction of the white level
_MIN_OUTLIER_RATIO = 4  # relative to the largest gradient on the boundary
_MIN_OUTLIER_FRACTION = 0.005  # of the neighborhood
_SAMPLE_PIXEL_COUNT = 2**13


@dataclass(frozen=True)
class InpaintingProblem:
    """The inputs shared by all hole regions of one fill. Images are `(H, W, C)`."""

    images: Sequence[ImageArray]  # the target image and its maps, modified in place
    unfilled_mask: Mask  # pixels that are not filled yet
    excluded_mask: Mask  # pixels that are never copied
    exemplars: Sequence[Exemplar]
    stroke_mask: Mask | None = None
    is_user_constrained: bool = False  # the caller has specified what to copy
    guide_image: ImageArray | None = None
    guided_level_count: int = 0  # number of coarsest levels that follow `guide_image`
    label_map_indices: Sequence[int] = ()  # indices of the images whose pixels are copied and never blended


class ContextWindow(NamedTuple):
    """The crop of the images around one hole region, with its masks."""

    bbox: BBox  # in the full image; all other fields are relative to this crop
    region_bbox: BBox  # the bounding box of the hole region
    images: Sequence[ImageArray]
    known_mask: Mask  # pixels that the fill must match
    source_mask: Mask  # pixels that may be copied
    hole_mask: Mask  # pixels to solve for: the region's hole and its halo
    hole_size_px: float  # the hole's radius, or more for an elongated hole


def extract_context_window(problem: InpaintingProblem, region: HoleRegion) -> ContextWindow:
    """Crop the context of `region`, and remove the halo and gradient outliers from its known and source masks."""
    bbox, known_mask, source_mask = _find_context_bbox(problem, region)
    region_bbox, images = make_bbox_relative(region.bbox, bbox), [image[bbox] for image in problem.images]
    hole_mask = np.zeros(known_mask.shape, bool)
    hole_mask[region_bbox] = region.hole_mask & problem.unfilled_mask[region.bbox]
    if region.radius_px >= _MIN_ANALYZED_RADIUS_PX and source_mask.any():
        unreliable_mask, dilated_hole_mask = None, hole_mask
        if halo_width := estimate_halo_width(images[0], known_mask, hole_mask, region_bbox):
            unreliable_mask = dilated_hole_mask = dilate(hole_mask, halo_width)
        if not problem.is_user_constrained:
            reliable_mask, halo_bbox = (
                known_mask & ~dilated_hole_mask if halo_width else known_mask,
                expand_bbox(region_bbox, halo_width, hole_mask.shape),
            )
            if (
                outlier_mask := find_gradient_outliers(
                    images[0], reliable_mask, dilated_hole_mask, halo_bbox, region.radius_px
                )
            ) is not None:
                unreliable_mask = outlier_mask | dilated_hole_mask
        if unreliable_mask is not None and (source_mask & ~unreliable_mask).any():
            known_mask, source_mask, hole_mask = (
                known_mask & ~unreliable_mask,
                source_mask & ~unreliable_mask,
                dilated_hole_mask,
            )
    return ContextWindow(
        bbox, region_bbox, images, known_mask, source_mask, hole_mask, max(region.radius_px, region.area_px**0.5 / 3)
    )


def _find_context_bbox(problem: InpaintingProblem, region: HoleRegion) -> tuple[BBox, Mask, Mask]:
    """Grow a box around `region` until it has enough source patches. Return it with its known and source masks.

    Growth also stops at the image bounds, or at the maximum margin if any source pixel exists and the user has not
    constrained the source. Raise `InputError` if there is no known pixel or nothing to copy from.
    """
    default_margin = margin = int(_MARGIN_RADII * region.radius_px) + _MIN_MARGIN_PX
    while True:
        bbox = expand_bbox(region.bbox, margin, problem.unfilled_mask.shape)
        known_mask = ~problem.unfilled_mask[bbox]
        for image in problem.images:
            if image.dtype.kind == "f" and not (finite_mask := np.isfinite(image[bbox])).all():
                known_mask &= finite_mask.all(axis=2)
        source_mask = (
            known_mask if problem.excluded_mask is problem.unfilled_mask else known_mask & ~problem.excluded_mask[bbox]
        )
        is_solvable = known_mask.any() and (source_mask.any() or problem.exemplars)
        is_at_max_margin = margin >= _MAX_MARGIN_GROWTH * default_margin and (
            not problem.is_user_constrained or problem.exemplars
        )
        if known_mask.shape == problem.unfilled_mask.shape or (
            is_solvable and (is_at_max_margin or _has_enough_patches(source_mask, region))
        ):
            break
        margin *= 2
    if not is_solvable:
        raise InputError("every pixel outside the hole is avoided or not finite, so there is nothing to copy from")
    return bbox, known_mask, source_mask


def _has_enough_patches(source_mask: Mask, region: HoleRegion) -> bool:
    """Return whether `source_mask` has one valid patch per pixel of `region`, and at least `_MIN_PATCH_COUNT`."""
    required_count = max(region.area_px, _MIN_PATCH_COUNT)
    if source_mask.size > _MAX_EXACT_COUNT_PIXELS:  # counting aligned blocks is a fast approximation
        return bool(np.count_nonzero(min_pool_mask(source_mask, PATCH_SIZE)) * PATCH_SIZE**2 >= required_count)
    return bool(np.count_nonzero(find_valid_patches(source_mask)) >= required_count)


def estimate_halo_width(image: ImageArray, known_mask: Mask, hole_mask: Mask, bbox: BBox) -> int:
    """Estimate the width in pixels of the halo: the band around the hole that retains the removed object's color.

    `bbox` contains the hole. A mask that follows an object's outline exactly leaves an edge along its entire boundary,
    whereas edges elsewhere have arbitrary orientations.
    """
    rows, columns = bbox = expand_bbox(bbox, 4, hole_mask.shape)
    y, x = np.nonzero(known_mask[bbox] & dilate_3x3(hole_mask[bbox]))
    y, x = y[:: 1 + len(y) // _MAX_PROFILE_COUNT], x[:: 1 + len(y) // _MAX_PROFILE_COUNT]
    neighbor_offsets = np.add.outer(1j * _TANGENT_OFFSETS_PX, _TANGENT_OFFSETS_PX).ravel()
    points = x + columns.start + 1j * (y + rows.start)
    outward_normals = np.exp(
        1j
        * np.angle(
            -(sample_nearest(hole_mask, to_points(points[:, None] + neighbor_offsets)) * neighbor_offsets).sum(axis=1)
        )
    )
    positions = points[:, None, None] + outward_normals[:, None, None] * (
        np.arange(_MAX_HALO_WIDTH_PX + _BASELINE_WIDTH_PX)[:, None] + 1j * _TANGENT_OFFSETS_PX
    )
    valid_mask = sample_nearest(known_mask, to_points(positions))
    profile_mask = np.all(valid_mask.any(axis=2), axis=1)
    if np.count_nonzero(profile_mask) < len(_TANGENT_OFFSETS_PX):
        return 0
    valid_mask = valid_mask[profile_mask, ..., None]
    values = np.where(valid_mask, sample_nearest(image, to_points(positions[profile_mask])), 0)
    gradients = np.diff(values.sum(axis=2, dtype=float) / valid_mask.sum(axis=2), axis=1) / get_white_level(image)
    # The Mahalanobis norm under the baseline covariance detects a faint hue change even on a rough surface.
    baseline = gradients[:, _MAX_HALO_WIDTH_PX:].reshape(-1, gradients.shape[2])
    covariance = np.einsum("na,nb->ab", baseline, baseline) / len(baseline)
    covariance += np.eye(len(covariance)) * (_QUANTIZATION_NOISE**2 + 1e-6 * covariance.trace())
    magnitudes = np.sqrt(
        np.median((np.einsum("nda,ab->ndb", gradients, np.linalg.inv(covariance)) * gradients).sum(axis=2), axis=0)
    )
    is_steep = magnitudes[:_MAX_HALO_WIDTH_PX] > _MIN_HALO_GRADIENT_RATIO * max(
        magnitudes[_MAX_HALO_WIDTH_PX:].max(), 0.5
    )
    return int(np.flatnonzero(is_steep).max()) + 2 if is_steep[:2].any() else 0


def find_gradient_outliers(
    image: ImageArray, known_mask: Mask, hole_mask: Mask, bbox: BBox, radius: float
) -> Mask | None:
    """Return a mask of gradients far stronger than any on the hole boundary, such as text around a flat box.

    Such detail does not enter the hole and so does not predict its content. Return None if almost none lies within
    `radius` pixels of `bbox`.
    """
    window = expand_bbox(bbox, 3, hole_mask.shape)
    boundary_mask = dilate_3x3(dilate_3x3(hole_mask[window])) & known_mask[window]
    y, x = np.nonzero(boundary_mask)
    threshold = _MIN_OUTLIER_RATIO * _compute_max_differences(image[window], boundary_mask, y, x).max(
        initial=0
    ) + _QUANTIZATION_NOISE * get_white_level(image)
    window = expand_bbox(bbox, int(radius), hole_mask.shape)
    stride = 1 + int((known_mask[window].size / _SAMPLE_PIXEL_COUNT) ** 0.5)
    y, x = np.nonzero(known_mask[window][::stride, ::stride])
    if np.count_nonzero(
        _compute_max_differences(image[window], known_mask[window], y * stride, x * stride) > threshold
    ) <= _MIN_OUTLIER_FRACTION * len(y):
        return None
    outlier_mask = np.zeros(known_mask.shape, bool)
    for oriented_image, valid_mask, output_mask in (
        (image, known_mask, outlier_mask),
        (image.swapaxes(0, 1), known_mask.T, outlier_mask.T),
    ):
        for plane in np.moveaxis(oriented_image, 2, 0):
            with np.errstate(all="ignore"):  # values in the hole are arbitrary
                edge_mask = np.maximum(plane[1:], plane[:-1]) - np.minimum(plane[1:], plane[:-1]) > threshold
            edge_mask &= valid_mask[1:] & valid_mask[:-1]
            output_mask[1:] |= edge_mask
            output_mask[:-1] |= edge_mask
    return dilate_3x3(outlier_mask)


def _compute_max_differences(image: ImageArray, mask: Mask, y: ImageArray, x: ImageArray) -> ImageArray:
    """Return the largest absolute difference from each pixel (y, x) to its lower and right neighbors in `mask`."""
    rows = np.array([np.minimum(y + 1, len(mask) - 1), y])
    columns = np.array([x, np.minimum(x + 1, mask.shape[1] - 1)])
    neighbors = np.where(mask[rows, columns][..., None], image[rows, columns], image[y, x])
    return np.asarray(abs(neighbors.astype(float) - image[y, x]).max(axis=(0, 2)))
