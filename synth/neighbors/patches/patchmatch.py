"""PatchMatch (Barnes et al. 2009): approximate nearest-neighbor fields by propagation and random search.

Images are `(planes, H, W, 4)` float32, so that a patch row is a whole number of SIMD vectors for any channel count.
A patch is identified by the (y, x) of its top-left corner.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synth.runtime.jit import inlined, kernel
from synth.runtime.rng import splitmix64
from synth.runtime.simd import broadcast_pixel, broadcast_weights, load, maximum, reduce_add, splat, store, sum_pixels
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array, Int32Array

PATCH_SIZE = 8
PENALTY_BLOCK_SIZE = 4  # each square block of this many patch positions per axis has one penalty
_PATCH_VECTORS = PATCH_SIZE * PATCH_SIZE // 4  # four-pixel vectors per patch
_PATCH_FLOATS = 16 * _PATCH_VECTORS
_PATCHES_PER_TASK = 1024  # matches propagate between tasks one pass later
# Candidates, in order of evaluation. 1 to 4 propagate from the neighbors; after _TRY_LOCAL comes random search.
_TRY_CURRENT = 0
_TRY_GLOBAL = 5
_TRY_LOCAL = 6


class SourcePatches(NamedTuple):
    """The source image and the patches in it that may be matched."""

    planes: Float32Array
    valid_patch_mask: NDArray[np.bool_]  # (H, W): whether the patch with this corner may be matched
    sampled_corners: Int32Array  # (n, 2): a sample of the valid patches
    internal_row_count: int  # rows of the targets' image; external images are stacked below


class TargetPatches(NamedTuple):
    """The canvas patches to find matches for, with their pixel weights and adjacency."""

    confidence: Float32Array  # (H, W): the weight of each pixel of the canvas; 0 is unknown
    corners: Int32Array  # (n, 2) in the canvas, in row-major order
    neighbor_indices: Int32Array  # (n, 4): indices of the four adjacent patches; -1 for none
    top: int  # offset of the canvas in the source planes
    left: int


class PatchDistance(NamedTuple):
    """Parameters of the patch distance. The arrays are `(planes, 4)` weights on squared differences."""

    zero_mean_weights: Float32Array  # for pixel differences after subtracting each patch's mean
    mean_weights: Float32Array
    texture_loss_weights: Float32Array  # for mean differences, only where the source mean is lower
    base_distance: float  # added to each distance, so that spatial costs also rank perfect matches
    spatial_cost_x: float  # relative cost per pixel of offset between target and source
    spatial_cost_y: float
    external_source_cost: float  # relative cost of a patch from an external image
    local_search_radius: int  # radius in pixels for the random candidate near the target


class MatchCosts(NamedTuple):
    """Distance and mean offset of each target patch's best match."""

    distances: Float32Array  # (n,)
    mean_offsets: Float32Array  # (n, planes, 4): target mean minus matched source mean


def find_valid_patches(source_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return an (H, W) mask of the top-left corners of the patches that lie entirely in `source_mask`."""
    valid_mask = source_mask
    for step in (1, 2, 4):  # the window doubles at each step, up to PATCH_SIZE
        valid_mask = valid_mask[step:] & valid_mask[:-step]
        valid_mask = valid_mask[:, step:] & valid_mask[:, :-step]
    padded_mask = np.zeros(source_mask.shape, bool)
    padded_mask[: valid_mask.shape[0], : valid_mask.shape[1]] = valid_mask
    return padded_mask


def run_patchmatch_pass(
    sources: SourcePatches,
    targets: TargetPatches,
    canvas: Float32Array,
    metric: PatchDistance,
    penalties: Float32Array,
    matches: Int32Array,
    *,
    rng_key: int,
    search_radius: int,
    reverse: bool = False,
) -> MatchCosts:
    """Update the `(n, 2)` source corners in `matches` in place by one PatchMatch pass, and return their costs.

    Random search starts at `search_radius` pixels from each match; 0 keeps every valid match. The distance to a
    source patch is multiplied by 1 + its block's entry in `penalties`. `reverse` reverses the scan order.

    `canvas` is the image that contains the target patches. `rng_key` seeds the random search.
    """
    previous_matches = matches.copy()
    costs = MatchCosts(np.empty(len(matches), np.float32), np.empty((len(matches), len(canvas), 4), np.float32))

    def run_range(start: int, stop: int) -> None:
        scratch = np.empty((len(canvas) + 1) * _PATCH_FLOATS, np.float32), np.empty((len(canvas), 12), np.float32)
        problem = sources, targets, canvas, metric, penalties
        _propagate_and_search(
            *problem, previous_matches, matches, costs, *scratch, rng_key, search_radius, reverse, start, stop
        )

    parallel_map_ranges(run_range, len(matches), _PATCHES_PER_TASK)
    return costs


@inlined
def _load_target_patch(
    canvas: Float32Array, confidence: Float32Array, y: int, x: int, template: Float32Array, stats: Float32Array
) -> None:
    """Load the target patch at (y, x) into `template` and `stats`.

    `template` receives the normalized pixel weights, then each plane's weighted zero-mean pixels. Each row of
    `stats` receives a plane's mean and variance; its last four columns are written by `_compute_patch_distance`.
    """
    plane_count, height, width, _ = canvas.shape
    weight_sums = splat(np.float32(1e-20), 8)
    for row in range(PATCH_SIZE):
        weight_sums += load(confidence, (y + row) * width + x, 8)
    scale = splat(np.float32(1) / reduce_add(weight_sums), 16)
    for i in range(_PATCH_VECTORS):
        store(
            template,
            16 * i,
            broadcast_weights(load(confidence, (y + (i >> 1)) * width + x + 4 * (i & 1), 4)) * scale,
        )
    for plane in range(plane_count):
        start = 4 * ((plane * height + y) * width + x)
        sums = squares = splat(np.float32(0), 16)
        for i in range(_PATCH_VECTORS):
            sums += load(template, 16 * i, 16) * load(canvas, start + 4 * width * (i >> 1) + 16 * (i & 1), 16)
        mean = sum_pixels(sums)
        for i in range(_PATCH_VECTORS):
            centered = load(canvas, start + 4 * width * (i >> 1) + 16 * (i & 1), 16) - broadcast_pixel(mean)
            weighted = centered * load(template, 16 * i, 16)
            squares += weighted * centered
            store(template, (plane + 1) * _PATCH_FLOATS + 16 * i, weighted)
        store(stats, 12 * plane, mean)
        store(stats, 12 * plane + 4, sum_pixels(squares))


@inlined
def _compute_patch_distance(
    image: Float32Array,
    metric: PatchDistance,
    template: Float32Array,
    stats: Float32Array,
    y: int,
    x: int,
    max_distance: float,
) -> Any:
    """Return the distance to the source patch at (y, x), or a partial sum once it exceeds `max_distance`.

    The mean offset of each plane is stored in `stats`.
    """
    plane_count, height, width, _ = image.shape
    distance, zero = metric.base_distance, splat(np.float32(0), 4)
    for plane in range(plane_count):
        mean = broadcast_pixel(load(stats, 12 * plane, 4))
        start = 4 * ((plane * height + y) * width + x)
        sums = squares = products = splat(np.float32(0), 16)
        for i in range(_PATCH_VECTORS):
            centered = load(image, start + 4 * width * (i >> 1) + 16 * (i & 1), 16) - mean
            weighted = centered * load(template, 16 * i, 16)
            sums += weighted
            squares += weighted * centered
            products += centered * load(template, (plane + 1) * _PATCH_FLOATS + 16 * i, 16)
        mean_offset = zero - sum_pixels(sums)
        store(stats, 12 * plane + 8, mean_offset)
        texture_loss = maximum(mean_offset, zero)
        zero_mean_ssd = (
            load(stats, 12 * plane + 4, 4) + sum_pixels(squares - products - products) - mean_offset * mean_offset
        )
        distance += reduce_add(
            load(metric.zero_mean_weights, 4 * plane, 4) * maximum(zero_mean_ssd, zero)
            + load(metric.mean_weights, 4 * plane, 4) * mean_offset * mean_offset
            + load(metric.texture_loss_weights, 4 * plane, 4) * texture_loss * texture_loss
        )
        if distance > max_distance:
            break
    return distance


@kernel
def _propagate_and_search(
    sources: SourcePatches,
    targets: TargetPatches,
    canvas: Float32Array,
    metric: PatchDistance,
    penalties: Float32Array,
    previous_matches: Int32Array,
    matches: Int32Array,
    costs: MatchCosts,
    template: Float32Array,
    stats: Float32Array,
    rng_key: int,
    search_radius: int,
    reverse: bool,
    start: int,
    stop: int,
) -> None:
    """Run propagation and random search for the target patches `start:stop`, updating `matches` and `costs`."""
    image, valid_mask, corners = sources.planes, sources.valid_patch_mask, targets.corners
    plane_count, height, width, _ = image.shape
    for step in range(start, stop):
        patch = start + stop - 1 - step if reverse else step
        target_y, target_x = corners[patch, 0] + targets.top, corners[patch, 1] + targets.left
        _load_target_patch(canvas, targets.confidence, corners[patch, 0], corners[patch, 1], template, stats)
        best_distance, best_y, best_x = np.inf, -1, -1
        radius, attempt = search_radius, -1
        while (attempt < _TRY_LOCAL or radius > 0) and (search_radius > 0 or best_y < 0):
            attempt += 1
            random_bits = np.int64(splitmix64(rng_key + patch, attempt) >> np.uint64(1))
            if attempt == _TRY_CURRENT:
                y, x = previous_matches[patch, 0], previous_matches[patch, 1]
            elif attempt < _TRY_GLOBAL:
                neighbor = targets.neighbor_indices[patch, attempt - 1]
                if neighbor < 0:
                    continue
                neighbor_matches = matches if start <= neighbor < stop else previous_matches
                y = neighbor_matches[neighbor, 0] + corners[patch, 0] - corners[neighbor, 0]
                x = neighbor_matches[neighbor, 1] + corners[patch, 1] - corners[neighbor, 1]
            elif attempt == _TRY_GLOBAL:
                sample_index = (random_bits & 0xFFFFFF) * len(sources.sampled_corners) >> 24
                y, x = sources.sampled_corners[sample_index, 0], sources.sampled_corners[sample_index, 1]
            else:
                if attempt == _TRY_LOCAL:
                    y, x, half_width = target_y, target_x, metric.local_search_radius
                else:
                    y, x, half_width = best_y, best_x, radius
                    radius >>= 1
                y += ((random_bits & 0xFFFFFF) * (2 * half_width + 1) >> 24) - half_width
                x += ((random_bits >> 24 & 0xFFFFFF) * (2 * half_width + 1) >> 24) - half_width
            if not (0 <= y < height and 0 <= x < width and valid_mask[y, x]) or (y == best_y and x == best_x):
                continue
            spatial_cost = np.sqrt(
                ((y - target_y) * metric.spatial_cost_y) ** 2 + ((x - target_x) * metric.spatial_cost_x) ** 2
            )
            factor = (1 + (spatial_cost if y < sources.internal_row_count else metric.external_source_cost)) * (
                1 + penalties[y // PENALTY_BLOCK_SIZE, x // PENALTY_BLOCK_SIZE]
            )
            distance = factor * _compute_patch_distance(image, metric, template, stats, y, x, best_distance / factor)
            if distance < best_distance or best_y < 0:
                best_distance, best_y, best_x = distance, y, x
                for plane in range(plane_count):
                    store(costs.mean_offsets, 4 * (patch * plane_count + plane), load(stats, 12 * plane + 8, 4))
        matches[patch, 0], matches[patch, 1], costs.distances[patch] = best_y, best_x, best_distance
