"""The image pyramid of one hole region, with the source and target patches at each level.

A level's canvas is the hole's bounding box with a margin. Coordinates are integer (y, x) array indices, and a patch is
identified by its top-left corner.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.morphology import BBox, compute_bbox, compute_distance_transform, max_pool_mask
from synth.imaging.poisson import solve_laplace
from synth.imaging.pyramid import downscale_local_mean
from synth.inpainting.features import compute_texture_features
from synth.inpainting.large_holes import compute_large_hole_weight, find_partial_patches
from synth.neighbors.patches.patchmatch import PATCH_SIZE, SourcePatches, TargetPatches, find_valid_patches
from synth.runtime.types import Float32Array, Int32Array

MIN_SOURCE_PATCHES = 30
_SAMPLED_CORNER_COUNT = 4096
_MIN_KNOWN_COVERAGE = 0.6  # of a coarse pixel
_MIN_SOURCE_COVERAGE = 0.9
_LEVEL_TEXTURE_WEIGHT = 0.5  # of a coarse level's texture features, versus those downscaled from the finer level
_FILLED_CONFIDENCE = np.float32(0.1)  # of a filled pixel, relative to a known one
_MIN_KNOWN_COVERAGE_LARGE_HOLE = 0.2
_PARTIAL_PATCH_LEVEL_COUNT = 3  # coarsest levels of a large hole that use partial patches
_MIN_FIXED_CONFIDENCE = 0.8  # above which guidance is treated as known
_LOG_WEIGHT_DECAY = np.log(np.float32(0.8))  # per pixel of distance from the boundary
_MAX_STRIDE_1_AREA_PX = 1000
_MAX_STRIDE_2_AREA_PX = 32000


@dataclass(frozen=True)
class PyramidLevel:
    """The source patches, target patches and masks of one pyramid level."""

    sources: SourcePatches
    source_known_mask: Mask  # over the source atlas; `known_mask`, `hole_mask` and `boundary_distance` cover the canvas
    targets: TargetPatches
    known_mask: Mask
    hole_mask: Mask
    boundary_distance: Float32Array  # distance to the nearest known pixel
    patch_index_grid: Int32Array  # target patch indices; -1 where the patch does not overlap the hole
    stride: int
    image_hole_mask: Mask  # over the target image's part of the source atlas
    missing_fraction: Float32Array | None  # of each source patch, if partial patches are used

    def crop_to_target(self, image: ImageArray, axis: int = 0) -> ImageArray:
        """Crop an array in the source atlas layout, with rows along `axis`, to the target image."""
        return image[
            (slice(None),) * axis + (slice(self.image_hole_mask.shape[0]), slice(self.image_hole_mask.shape[1]))
        ]

    def fix_pixels(self, fixed_mask: Mask) -> PyramidLevel:
        """Return a copy of the level that treats `fixed_mask` as known, with the same target patches."""
        known_mask, hole_mask = self.known_mask | fixed_mask, self.hole_mask & ~fixed_mask
        boundary_distance = compute_distance_transform(~known_mask)
        targets = self.targets._replace(confidence=_compute_confidence(known_mask, hole_mask, boundary_distance))
        return replace(
            self, targets=targets, known_mask=known_mask, hole_mask=hole_mask, boundary_distance=boundary_distance
        )

    def extract_canvas(self, planes: Float32Array, top: int = 0, left: int = 0) -> Float32Array:
        """Copy the canvas area from `planes`, whose first pixel is at (top, left) in the source atlas."""
        crop = planes[:, : self.sources.internal_row_count].transpose(1, 2, 0, 3)
        canvas = np.zeros((len(planes), *self.hole_mask.shape, 4), np.float32)
        _copy_overlap(crop, self.targets.top - top, self.targets.left - left, canvas.transpose(1, 2, 0, 3))
        return canvas


class Guidance(NamedTuple):
    """The expected feature planes of the hole, on the canvas of one level."""

    planes: Float32Array
    confidence: Float32Array  # (H, W, 1), from 0 to 1
    fixed_mask: Mask  # pixels that are treated as known


def build_pyramid_levels(
    planes: Float32Array, known_mask: Mask, source_mask: Mask, hole_mask: Mask, max_level_count: int
) -> list[PyramidLevel]:
    """Build up to `max_level_count` levels, finest first, stopping at one with too few source patches.

    `planes` is zero outside `known_mask`. `hole_mask` covers only the target image's part of `planes`.
    """
    levels: list[PyramidLevel] = []
    known_coverage: ImageArray = known_mask
    source_coverage: ImageArray = source_mask
    is_large_hole = compute_large_hole_weight(hole_mask) > 0
    while len(levels) < max_level_count:
        if levels:
            known_fraction = downscale_local_mean(known_mask)
            coarse_coverage = known_fraction if known_coverage is known_mask else downscale_local_mean(known_coverage)
            known_coverage, source_coverage = (
                coarse_coverage,
                coarse_coverage if source_coverage is known_coverage else downscale_local_mean(source_coverage),
            )
            planes, hole_mask = _downscale_planes(planes), max_pool_mask(hole_mask, 2)
            known_mask, source_mask = (
                known_coverage > (_MIN_KNOWN_COVERAGE_LARGE_HOLE if is_large_hole else _MIN_KNOWN_COVERAGE),
                source_coverage > _MIN_SOURCE_COVERAGE,
            )
            y, x = np.divmod(np.flatnonzero((known_fraction > 0) & (known_coverage < 1)), known_coverage.shape[1])
            planes[:, y, x] *= (known_mask[y, x] / known_fraction[y, x])[:, None]
        compute_texture_features(planes, known_mask, _LEVEL_TEXTURE_WEIGHT if levels else 1)
        valid_patch_mask, source_planes, missing_fraction = find_valid_patches(source_mask), planes, None
        if is_large_hole and len(levels) >= max(max_level_count - _PARTIAL_PATCH_LEVEL_COUNT, 1):
            partial_mask, missing_fraction = find_partial_patches(
                valid_patch_mask, known_mask, source_coverage > _MIN_SOURCE_COVERAGE * known_coverage, source_coverage
            )
            valid_patch_mask, source_planes = (
                valid_patch_mask | partial_mask,
                np.array([solve_laplace(plane, ~known_mask, cycle_count=0) for plane in planes]),
            )
        unknown_hole_mask = hole_mask & ~known_mask[: len(hole_mask), : hole_mask.shape[1]]
        if np.count_nonzero(valid_patch_mask) < MIN_SOURCE_PATCHES or not unknown_hole_mask.any():
            break
        sources = SourcePatches(
            source_planes, valid_patch_mask, _sample_patch_corners(valid_patch_mask), len(hole_mask)
        )
        levels.append(_build_level(sources, known_mask, unknown_hole_mask, compute_bbox(hole_mask), missing_fraction))
    return levels


def build_guidance_levels(
    levels: Sequence[PyramidLevel], planes: Float32Array, confidence: Float32Array, top: int, left: int
) -> list[Guidance]:
    """Build each level's guidance from fully known `planes`, whose first pixel is at (top, left) in the atlas."""
    guides = []
    for level_index, level in enumerate(levels):
        planes, confidence = (
            (_downscale_planes(planes), downscale_local_mean(confidence)) if level_index else (planes, confidence)
        )
        compute_texture_features(planes, np.ones(confidence.shape, bool), _LEVEL_TEXTURE_WEIGHT if level_index else 1)
        corner = top >> level_index, left >> level_index
        weights = level.extract_canvas(confidence[None, ..., None], *corner)[0] * level.hole_mask[..., None]
        guides.append(
            Guidance(level.extract_canvas(planes, *corner), weights[..., :1], weights[..., 0] > _MIN_FIXED_CONFIDENCE)
        )
    return guides


def compute_distance_weights(boundary_distance: Float32Array) -> Float32Array:
    """Return weights that decay with distance from the hole boundary, so that known content propagates inward."""
    weights: Float32Array = np.exp(np.minimum(boundary_distance, 2 * PATCH_SIZE) * _LOG_WEIGHT_DECAY)
    return weights


def _downscale_planes(planes: Float32Array) -> Float32Array:
    """Downscale `(planes, H, W, 4)` features by a factor of 2."""
    downscaled = np.empty((len(planes), (planes.shape[1] + 1) // 2, (planes.shape[2] + 1) // 2, 4), np.float32)
    for plane, output in zip(planes, downscaled, strict=True):
        downscale_local_mean(plane, out=output)
    return downscaled


def _sample_patch_corners(valid_patch_mask: Mask) -> Int32Array:
    """Return the `(n, 2)` top-left corners (y, x) of a regular subsample of the valid patches."""
    stride = 1 + int((np.count_nonzero(valid_patch_mask) / _SAMPLED_CORNER_COUNT) ** 0.5)
    corners = np.argwhere(valid_patch_mask[::stride, ::stride]) * stride
    return np.ascontiguousarray(corners if len(corners) else np.argwhere(valid_patch_mask), np.int32)


def _build_level(
    sources: SourcePatches,
    source_known_mask: Mask,
    image_hole_mask: Mask,
    bbox: BBox,
    missing_fraction: Float32Array | None,
) -> PyramidLevel:
    """Build a level whose target patches form a regular grid over the hole in `bbox`.

    `source_known_mask`, `image_hole_mask` and `missing_fraction` are stored in the `PyramidLevel` fields of those
    names.
    """
    block_count = np.count_nonzero(max_pool_mask(image_hole_mask, PATCH_SIZE))
    # Scattered pixels overlap as many patches as a compact hole.
    area = max(np.count_nonzero(image_hole_mask), block_count * PATCH_SIZE**2 // 2)
    stride = 1 if area < _MAX_STRIDE_1_AREA_PX else 2 if area < _MAX_STRIDE_2_AREA_PX else 4
    rows, columns = bbox
    top, left = rows.start - PATCH_SIZE + stride, columns.start - PATCH_SIZE + stride
    shape = [
        -(-(axis_slice.stop - axis_slice.start) // stride) * stride + 2 * (PATCH_SIZE - stride)
        for axis_slice in (rows, columns)
    ]
    known_mask = _crop_mask(source_known_mask[: len(image_hole_mask), : image_hole_mask.shape[1]], top, left, shape)
    hole_mask = _crop_mask(image_hole_mask, top, left, shape)
    boundary_distance = compute_distance_transform(~known_mask)
    overlap_mask = max_pool_mask(hole_mask, stride)
    for step in (1, 2, 4):  # max filter by doubling up to PATCH_SIZE
        if step * stride < PATCH_SIZE:
            overlap_mask = overlap_mask[step:] | overlap_mask[:-step]
            overlap_mask = overlap_mask[:, step:] | overlap_mask[:, :-step]
    y, x = np.nonzero(overlap_mask)
    index_grid = np.full((overlap_mask.shape[0] + 2, overlap_mask.shape[1] + 2), -1, np.int32)
    index_grid[y + 1, x + 1] = np.arange(len(y))
    neighbors = np.stack(
        [index_grid[y + 1, x], index_grid[y, x + 1], index_grid[y + 1, x + 2], index_grid[y + 2, x + 1]], axis=1
    )
    corners = (np.stack([y, x], axis=1) * stride).astype(np.int32)
    targets = TargetPatches(
        _compute_confidence(known_mask, hole_mask, boundary_distance), corners, neighbors, top, left
    )
    return PyramidLevel(
        sources,
        source_known_mask,
        targets,
        known_mask,
        hole_mask,
        boundary_distance,
        index_grid[1:-1, 1:-1],
        stride,
        image_hole_mask,
        missing_fraction,
    )


def _compute_confidence(known_mask: Mask, hole_mask: Mask, boundary_distance: Float32Array) -> Float32Array:
    """Return the matching weight of each canvas pixel: 1 if known, and low and decaying inward in the hole."""
    return np.where(hole_mask, _FILLED_CONFIDENCE * compute_distance_weights(boundary_distance), known_mask)


def _crop_mask(mask: Mask, top: int, left: int, shape: Sequence[int]) -> Mask:
    """Crop `mask` to `shape` at (top, left), padding with False outside its bounds."""
    crop = np.zeros(shape, bool)
    _copy_overlap(mask, top, left, crop)
    return crop


def _copy_overlap(image: ImageArray, top: int, left: int, crop: ImageArray) -> None:
    """Copy the window of `image` at (top, left) into `crop`, skipping out-of-bounds pixels."""
    overlap = image[max(top, 0) : top + crop.shape[0], max(left, 0) : left + crop.shape[1]]
    crop[max(-top, 0) :, max(-left, 0) :][: overlap.shape[0], : overlap.shape[1]] = overlap
