"""Bounding boxes, dilation, distance transforms and connected components, without SciPy's 0.3 s import time."""

import numpy as np
from numpy.typing import NDArray

from synth.imaging.arrays import Mask
from synth.runtime.jit import kernel
from synth.runtime.types import Float32Array, Int32Array

type BBox = tuple[slice, slice]

_MIN_TILE_SIZE_PX = 256


def compute_bbox(mask: Mask) -> BBox:
    """Return the bounding box of the True pixels. `mask` must not be empty."""
    rows = np.flatnonzero(mask.any(axis=1))
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].any(axis=0))
    return slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)


def expand_bbox(bbox: BBox, margin: int, shape: tuple[int, ...]) -> BBox:
    """Expand `bbox` by `margin` on each side, clipped to an image of `shape`."""
    rows, columns = (
        slice(max(s.start - margin, 0), min(s.stop + margin, n)) for s, n in zip(bbox, shape, strict=False)
    )
    return rows, columns


def make_bbox_relative(bbox: BBox, outer_bbox: BBox) -> BBox:
    """Return `bbox` relative to the top-left corner of `outer_bbox`."""
    rows, columns = (slice(s.start - o.start, s.stop - o.start) for s, o in zip(bbox, outer_bbox, strict=True))
    return rows, columns


def bbox_to_ltrb(bbox: BBox) -> tuple[int, int, int, int]:
    """Return `(left, top, right, bottom)`, the convention of Pillow and of the reports."""
    rows, columns = bbox
    return columns.start, rows.start, columns.stop, rows.stop


def get_bbox_shape(bbox: BBox) -> tuple[int, int]:
    return bbox[0].stop - bbox[0].start, bbox[1].stop - bbox[1].start


def max_pool_mask(mask: Mask, size: int) -> Mask:
    """Return whether each `size` x `size` block contains a True pixel. The output size rounds up."""
    for _ in range(2):
        pooled = mask[::size].copy(order="K")
        for offset in range(1, min(size, len(mask))):
            pooled[: len(mask[offset::size])] |= mask[offset::size]
        mask = pooled.T
    return np.ascontiguousarray(mask)


def compute_distance_transform(mask: Mask) -> Float32Array:
    """Return each pixel's Euclidean distance to the nearest False pixel; more than the image size if there is none."""
    distances = np.empty(mask.shape, np.float32)
    _compute_meijster_distances(np.require(mask, bool, ("C", "W")), distances, np.empty((3, mask.shape[1]), np.int64))
    return distances


def dilate_3x3(mask: Mask) -> Mask:
    """Return `mask` dilated by a 3x3 square."""
    dilated = mask.copy()
    for view in (dilated, dilated.T):
        view[1:] |= view[:-1]
        view[:-1] |= view[1:]
    return dilated


def dilate(mask: Mask, distance: int) -> Mask:
    """Return a copy of `mask` dilated by a disk of radius `distance`."""
    dilated, distance = mask.copy(), min(distance, sum(mask.shape))
    if distance and mask.any():
        tile_size = max(_MIN_TILE_SIZE_PX, 4 * distance)  # tiled, so that empty areas are skipped
        for y, x in np.argwhere(max_pool_mask(mask, tile_size)) * tile_size:
            bbox = expand_bbox((slice(y, y + tile_size), slice(x, x + tile_size)), distance, mask.shape)
            dilated[bbox] |= compute_distance_transform(~mask[bbox]) <= min(distance, sum(mask[bbox].shape) - 1)
    return dilated


def label_components(mask: Mask) -> tuple[Int32Array, list[BBox]]:
    """Label the 8-connected components from 1. Return the label image and each component's bounding box."""
    labels = -mask.astype(np.int32, order="C")
    pixel_count = np.count_nonzero(mask)
    bounds = np.empty((pixel_count, 4), np.int32)
    component_count = _flood_fill_components(labels, np.empty((pixel_count, 2), np.int32), bounds)
    return labels, [
        (slice(top, bottom), slice(left, right)) for top, bottom, left, right in bounds[:component_count].tolist()
    ]


@kernel
def _compute_meijster_distances(mask: Mask, distances: Float32Array, scratch: NDArray[np.int64]) -> None:
    """Run Meijster's algorithm: distances along columns, then the lower envelope of parabolas along each row."""
    height, width = mask.shape
    for y in range(height):
        for x in range(width):
            distances[y, x] = (distances[y - 1, x] + 1 if y else height + width) if mask[y, x] else 0
    for y in range(height - 2, -1, -1):
        for x in range(width):
            distances[y, x] = min(distances[y, x], distances[y + 1, x] + np.float32(1))
    vertex_row, height_row, start_row = 0, 1, 2  # the rows of scratch
    for y in range(height):
        top = -1
        for x in range(width):
            parabola_height = np.int64(distances[y, x]) ** 2 + x * x
            start_x = 0
            while top >= 0:
                start_x = (
                    int(np.floor((parabola_height - scratch[height_row, top]) / (2 * (x - scratch[vertex_row, top]))))
                    + 1
                )
                if start_x > scratch[start_row, top]:
                    break
                top, start_x = top - 1, 0
            top += 1
            scratch[vertex_row, top], scratch[height_row, top], scratch[start_row, top] = x, parabola_height, start_x
        for x in range(width - 1, -1, -1):
            while scratch[start_row, top] > x:
                top -= 1
            distances[y, x] = np.sqrt(np.float32(scratch[height_row, top] + x * (x - 2 * scratch[vertex_row, top])))


@kernel
def _flood_fill_components(labels: Int32Array, stack: Int32Array, bounds: Int32Array) -> int:
    """Label the negative pixels in place and return the component count. `bounds` gets top, bottom, left, right."""
    height, width = labels.shape
    component_count = 0
    for seed_y in range(height):
        for seed_x in range(width):
            if labels[seed_y, seed_x] >= 0:
                continue
            component_count += 1
            labels[seed_y, seed_x] = component_count
            stack[0, 0], stack[0, 1], stack_size = seed_y, seed_x, 1
            bottom, left, right = seed_y, seed_x, seed_x
            while stack_size:
                stack_size -= 1
                y, x = stack[stack_size, 0], stack[stack_size, 1]
                bottom, left, right = max(bottom, y), min(left, x), max(right, x)
                for neighbor_y in range(max(y - 1, 0), min(y + 2, height)):
                    for neighbor_x in range(max(x - 1, 0), min(x + 2, width)):
                        if labels[neighbor_y, neighbor_x] < 0:
                            labels[neighbor_y, neighbor_x] = component_count
                            stack[stack_size, 0], stack[stack_size, 1] = neighbor_y, neighbor_x
                            stack_size += 1
            bounds[component_count - 1, 0], bounds[component_count - 1, 1] = seed_y, bottom + 1
            bounds[component_count - 1, 2], bounds[component_count - 1, 3] = left, right + 1
    return component_count
