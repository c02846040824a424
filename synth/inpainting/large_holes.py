"""Support for holes that cover much of the image: partially known source patches, and a row-mean color prior."""

from typing import NamedTuple

import numpy as np

from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.morphology import dilate
from synth.neighbors.patches.patchmatch import PATCH_SIZE, SourcePatches, find_valid_patches
from synth.runtime.types import Float32Array, Int32Array

_HOLE_FRACTION_RANGE = 0.2, 0.5  # over which the large-hole weight rises from 0 to 1
_MAX_MISSING_FRACTION = 0.6  # of a partial patch
_ROW_KERNEL_WIDTH_FRACTION = 0.15  # of the image height
_NEAREST_PATCH_DIVISOR = 60  # a match moves to a random patch among the nearest 1/60
_MAX_ROW_WIDTH_PX = 1024
_MAX_DISTANCE_PAIRS = 2**21  # in the nearest-patch search


class RowMeans(NamedTuple):
    """Distance-weighted means of the known pixels in each row, and their confidence from 0 to 1."""

    means: Float32Array  # (planes, H, W, 4)
    confidence: Float32Array  # (1, H, W, 1)


def compute_large_hole_weight(hole_mask: Mask) -> float:
    """Return a weight from 0, for a hole that is small in its context, to 1, for one that covers half or more."""
    return float(np.interp(np.count_nonzero(hole_mask) / hole_mask.size, _HOLE_FRACTION_RANGE, (0, 1)))


def find_partial_patches(
    valid_patch_mask: Mask, known_mask: Mask, source_mask: Mask, coverage: ImageArray
) -> tuple[Mask, Float32Array]:
    """Find partially known source patches more than `PATCH_SIZE` pixels from any valid patch.

    Return their top-left corners as an (H, W) mask, and the missing fraction of each patch. Without them, a sky visible
    only through gaps would have no source patch and would be filled from the ground.
    """
    sums = np.asarray(coverage, np.float32)
    for step in (1, 2, 4):  # box sum by doubling up to PATCH_SIZE
        sums = sums[step:] + sums[:-step]
        sums = sums[:, step:] + sums[:, :-step]
    missing_fraction = np.ones(known_mask.shape, np.float32)
    missing_fraction[: sums.shape[0], : sums.shape[1]] -= sums / PATCH_SIZE**2
    return find_valid_patches(source_mask | ~known_mask) & (missing_fraction < _MAX_MISSING_FRACTION) & ~dilate(
        valid_patch_mask, PATCH_SIZE
    ), missing_fraction


def snap_to_valid_patches(matches: Int32Array, sources: SourcePatches, rng: np.random.Generator) -> Int32Array:
    """Replace the matches inherited from partial patches with nearby valid patches, which have similar content.

    `matches` and the result are `(n, 2)` integer (y, x) indices of top-left patch corners.
    """
    corners = matches.clip(0, np.array(sources.valid_patch_mask.shape, np.int32) - 1)
    invalid_mask = ~sources.valid_patch_mask[corners[:, 0], corners[:, 1]]
    blocks, block_indices = np.unique(corners[invalid_mask] // PATCH_SIZE @ (1j, 1), return_inverse=True)
    candidates = sources.sampled_corners[:: 1 + len(blocks) * len(sources.sampled_corners) // _MAX_DISTANCE_PAIRS]
    distances = abs(
        (PATCH_SIZE * (blocks[:, None] + 0.5 + 0.5j)).astype(np.complex64) - (candidates @ (1j, 1)).astype(np.complex64)
    )
    nearest_count = 1 + len(candidates) // _NEAREST_PATCH_DIVISOR  # reusing a single patch would create a grid pattern
    nearest = distances.argpartition(nearest_count - 1, axis=1)
    corners[invalid_mask] = candidates[nearest[block_indices, rng.integers(nearest_count, size=len(block_indices))]]
    return corners


def compute_row_means(planes: Float32Array, known_mask: Mask) -> RowMeans:
    """Compute, for each pixel, the mean of the known pixels in its row, weighted by proximity.

    For an image wider than `_MAX_ROW_WIDTH_PX`, return `planes` itself with zero confidence.
    """
    if known_mask.shape[1] > _MAX_ROW_WIDTH_PX:  # the cost is quadratic in the width
        return RowMeans(planes, np.zeros((1, *known_mask.shape, 1), np.float32))
    x = np.arange(known_mask.shape[1], dtype=np.float32) / np.float32(_ROW_KERNEL_WIDTH_FRACTION * len(known_mask))
    row_kernel = 1 / (1 + (x[:, None] - x) ** 2)
    weights = row_kernel @ known_mask[..., None].astype(np.float32)
    return RowMeans(row_kernel @ (planes * known_mask[..., None]) / (weights + 1e-6), (weights / (weights + 0.3))[None])
