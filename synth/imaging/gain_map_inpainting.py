"""Updates an HDR gain map to match an edited base image.

The gain of each replaced pixel is regressed from the nearest unchanged pixels in (color, position) space, so it follows
the new content. A harmonic correction removes the seam. The old gain in the replaced region is never read.
"""

from itertools import product

import numpy as np
from PIL.Image import Resampling
from scipy import ndimage
from scipy.spatial import KDTree

from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.interpolation import resize
from synth.imaging.morphology import compute_bbox, compute_distance_transform, dilate, dilate_3x3, expand_bbox
from synth.imaging.poisson import solve_laplace
from synth.runtime.threads import parallel_map
from synth.runtime.types import Float32Array

_HALO_RADIUS = 3  # gain map pixels around an object that its blur and JPEG ringing affect
_CLIPPED_LEVEL = 250
_NEIGHBOR_COUNT = 8
_POSITION_WEIGHT = 100  # the image's longer side counts as this many 8-bit color levels
_MAX_SAMPLE_COUNT = 2**16
_QUERIES_PER_TASK = 2**14
_PROBE_GRID_SIZE = 12


def inpaint_gain_map(
    gain_map: ImageArray, original: ImageArray, edited: ImageArray, hole: Mask | None = None
) -> ImageArray | None:
    """Return the gain map of `edited`, given that of `original`. All three are upright uint8 images.

    `edited` may have added margins. `hole` marks replaced pixels in it, in addition to those whose value differs.
    Returns None if `edited` retains no region of `original`.
    """
    original, edited = np.atleast_3d(original), np.atleast_3d(edited)
    height, width, channel_count = original.shape
    if edited.shape[0] < height or edited.shape[1] < width or edited.shape[2] != channel_count:
        return None
    hole = hole if hole is not None and hole.shape == edited.shape[:2] else np.zeros(edited.shape[:2], bool)
    top, left = _find_offset(original, edited, hole)
    frame = np.s_[top : top + height, left : left + width]
    changed_mask = np.ones(edited.shape[:2], bool)
    changed_mask[frame] = hole[frame]
    for channel in range(channel_count):
        changed_mask[frame] |= original[..., channel] != edited[frame][..., channel]
    if not changed_mask.any():
        return gain_map
    gain = _extend_gain_map(np.atleast_3d(gain_map), original.shape, edited.shape, (top, left))
    guide = resize(edited, gain.shape, Resampling.BOX).astype(np.uint8)
    unknown_mask = dilate(resize(changed_mask, gain.shape, Resampling.BOX) > 0, _HALO_RADIUS)
    if not hole.any():
        unknown_mask |= _find_clipped_islands(unknown_mask, guide)
    if unknown_mask.all():
        return None
    gain[unknown_mask] = _estimate_gain(gain, guide, unknown_mask).round().clip(0, 255)
    return gain.reshape(gain.shape[:2] + gain_map.shape[2:])


def _find_offset(original: ImageArray, edited: ImageArray, hole: Mask) -> tuple[int, int]:
    """Return the (top, left) margins at which the most probe pixels of `original` equal those of `edited`."""
    height, width = original.shape[:2]
    row_count, column_count = edited.shape[0] - height + 1, edited.shape[1] - width + 1
    if row_count == column_count == 1:
        return 0, 0
    source, target = (image.sum(axis=2, dtype=np.int16) for image in (original, edited))
    target[hole] = -1
    contrast = abs(source - np.roll(source, 1, axis=0)) + abs(source - np.roll(source, 1, axis=1))
    block_height, block_width = -(-height // _PROBE_GRID_SIZE), -(-width // _PROBE_GRID_SIZE)
    votes = np.zeros((row_count, column_count), np.int16)
    for top, left in product(range(0, height, block_height), range(0, width, block_width)):
        block = contrast[top : top + block_height, left : left + block_width]
        y, x = np.add(np.unravel_index(block.argmax(), block.shape), (top, left))
        votes += target[y : y + row_count, x : x + column_count] == source[y, x]
    return divmod(int(votes.argmax()), int(column_count))


def _extend_gain_map(
    gain: ImageArray, original_shape: tuple[int, ...], edited_shape: tuple[int, ...], offset: tuple[int, int]
) -> ImageArray:
    """Return a copy of `gain` on the edited image's grid. The `offset` may be a fraction of a gain map pixel."""
    scale = np.divide(gain.shape[:2], original_shape[:2])
    shape = np.round(scale * edited_shape[:2]).astype(int)
    step = scale * edited_shape[:2] / shape
    origin = (step - 1) / 2 - scale * offset
    if shape.tolist() == list(gain.shape[:2]):
        return gain.copy()
    planes = np.moveaxis(gain, 2, 0)
    return np.dstack(
        [ndimage.affine_transform(plane, step, origin, shape, order=1, mode="nearest") for plane in planes]
    )


def _find_clipped_islands(changed_mask: Mask, guide: ImageArray) -> Mask:
    """Find fully clipped regions enclosed by changes: a light source in a clipped sky equals its fill."""
    labels, label_count = ndimage.label(~changed_mask)
    is_island = np.ones(label_count + 1, bool)
    for excluded_labels in (labels[guide.max(axis=2) < _CLIPPED_LEVEL], labels[[0, -1]], labels[:, [0, -1]]):
        is_island[excluded_labels] = False
    return np.asarray(is_island[labels])


def _estimate_gain(gain: ImageArray, guide: ImageArray, unknown_mask: Mask) -> Float32Array:
    """Return the (N, C) gain within `unknown_mask`: the regression plus the interpolated boundary residual.

    `guide` is the edited base image at the resolution of `gain`.
    """
    box, query_mask = expand_bbox(compute_bbox(unknown_mask), 1, gain.shape), dilate_3x3(unknown_mask)
    residual = np.zeros(gain[box].shape, np.float32)
    prediction = residual.copy()
    prediction[query_mask[box]] = _regress_gain(gain, guide, unknown_mask, np.argwhere(query_mask))
    np.subtract(gain[box], prediction, out=residual, where=query_mask[box][..., None])
    return (prediction + solve_laplace(residual, unknown_mask[box]))[unknown_mask[box]]


def _regress_gain(gain: ImageArray, guide: ImageArray, unknown_mask: Mask, coords: ImageArray) -> ImageArray:
    """Return the mean gain of the nearest known pixels, for each of the (N, 2) `coords`.

    A query at the pixel's own position would jump at the hole's medial axis. So each pixel's color is queried at the
    four corners of its grid cell, and the results are interpolated.
    """
    position_weight = _POSITION_WEIGHT / max(gain.shape[:2])
    samples = _sample_known_coords(unknown_mask)
    tree, sample_gains = KDTree(np.hstack([guide[*samples.T], samples * position_weight])), gain[*samples.T]
    ranks, cell_size = range(1, min(_NEIGHBOR_COUNT, len(samples)) + 1), compute_distance_transform(unknown_mask).max()
    cells, fractions = np.divmod(coords / cell_size, 1)
    features = np.hstack([guide[*coords.T], cells.astype(np.intp)])
    keys = np.ravel_multi_index(tuple(features.T), features.max(axis=0) + 1)
    _, unique_indices, inverse_indices = np.unique(keys, return_index=True, return_inverse=True)

    def query_gains(queries: ImageArray) -> ImageArray:
        """Return the mean gain of the samples nearest to each (color, position) query."""
        return np.asarray(sample_gains[tree.query(queries, ranks, eps=2)[1]].mean(axis=1))

    prediction = np.zeros((len(coords), gain.shape[2]))
    for corner in product((0, 1), repeat=2):
        queries = features[unique_indices].astype(float)
        queries[:, -2:] = (queries[:, -2:] + corner) * cell_size * position_weight
        gains = np.concatenate(
            parallel_map(query_gains, np.array_split(queries, len(queries) // _QUERIES_PER_TASK + 1))
        )
        prediction += (1 - abs(fractions - corner)).prod(axis=1, keepdims=True) * gains[inverse_indices]
    return prediction


def _sample_known_coords(unknown_mask: Mask) -> ImageArray:
    """Return the `(n, 2)` coordinates of up to `_MAX_SAMPLE_COUNT` pixels outside `unknown_mask`.

    They are sampled without replacement, with a weight inversely proportional to the distance to `unknown_mask`.
    """
    distance_to_hole = compute_distance_transform(~unknown_mask).ravel()
    indices = np.flatnonzero(distance_to_hole)
    if len(indices) > _MAX_SAMPLE_COUNT:
        keys = np.random.default_rng(0).standard_exponential(len(indices), np.float32) * distance_to_hole[indices]
        indices = indices[np.argpartition(keys, _MAX_SAMPLE_COUNT)[:_MAX_SAMPLE_COUNT]]
    return np.column_stack(np.divmod(indices, unknown_mask.shape[1]))
