"""Partition of a mask into independent hole regions, so that cost scales with hole area and not image area."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from synth.imaging.arrays import Mask
from synth.imaging.morphology import (
    BBox,
    compute_bbox,
    compute_distance_transform,
    expand_bbox,
    label_components,
    make_bbox_relative,
    max_pool_mask,
)

_BLOCK_SIZE_PX = 8  # holes in adjacent blocks form one region
_MAX_SMALL_COMPONENT_BLOCKS = 3
_GROUP_SIZE_BLOCKS = 32  # the small components in a square of this size form one region
_MIN_TILE_SIZE_PX = 320  # for splitting a long, thin hole
_MIN_TILE_SIZE_RADII = 24  # in hole radii
_MAX_MEASURED_PIXELS = 2**17  # the radius in a larger box is measured on a subsample


class HoleRegion(NamedTuple):
    """A part of the hole that is inpainted as one unit."""

    bbox: BBox
    hole_mask: Mask  # relative to `bbox`
    write_mask: Mask  # pixels that this region writes; a tile also solves a margin, which its neighbor writes
    radius_px: float  # maximum distance from a hole pixel to the boundary
    area_px: int  # of `write_mask`


def plan_region_batches(hole_mask: Mask) -> list[list[HoleRegion]]:
    """Split `hole_mask` into batches of regions, each sorted by decreasing area.

    Regions in one batch are not adjacent. Later batches use the results of earlier ones as context.
    """
    hole_bbox = compute_bbox(hole_mask)
    labels, bboxes = label_components(max_pool_mask(hole_mask[hole_bbox], _BLOCK_SIZE_PX))
    batches: list[list[HoleRegion]] = [[], [], [], []]
    for group_labels, block_bbox in _group_components(bboxes):
        rows, columns = (
            slice(
                outer.start + axis_slice.start * _BLOCK_SIZE_PX,
                min(outer.start + axis_slice.stop * _BLOCK_SIZE_PX, outer.stop),
            )
            for axis_slice, outer in zip(block_bbox, hole_bbox, strict=True)
        )
        region_mask = (
            np.isin(labels[block_bbox], group_labels).repeat(_BLOCK_SIZE_PX, axis=1).repeat(_BLOCK_SIZE_PX, axis=0)
        )
        region_mask = region_mask[: rows.stop - rows.start, : columns.stop - columns.start] & hole_mask[rows, columns]
        for batch_index, region in _split_into_tiles(
            _build_region((rows, columns), region_mask, region_mask, hole_mask.shape), hole_mask.shape
        ):
            batches[batch_index].append(region)
    return [sorted(batch, key=lambda region: -region.area_px) for batch in batches if batch]


def _group_components(bboxes: list[BBox]) -> Iterator[tuple[list[int], BBox]]:
    """Yield the component labels and bbox of each region, grouping nearby small components to share setup cost."""
    groups: dict[tuple[int, int], list[int]] = {}
    for label, (rows, columns) in enumerate(bboxes, 1):
        if max(rows.stop - rows.start, columns.stop - columns.start) > _MAX_SMALL_COMPONENT_BLOCKS:
            yield [label], (rows, columns)
        else:
            groups.setdefault((rows.start // _GROUP_SIZE_BLOCKS, columns.start // _GROUP_SIZE_BLOCKS), []).append(label)
    for group_labels in groups.values():
        axes = zip(*(bboxes[label - 1] for label in group_labels), strict=True)
        rows, columns = (slice(min(s.start for s in slices), max(s.stop for s in slices)) for slices in axes)
        yield group_labels, (rows, columns)


def _build_region(bbox: BBox, hole_mask: Mask, write_mask: Mask, shape: tuple[int, ...]) -> HoleRegion:
    """Build a region from masks over `bbox`, cropped to the hole. `shape` is the shape of the full image."""
    tight_bbox = compute_bbox(hole_mask)
    bbox, hole_mask, write_mask = _make_bbox_absolute(tight_bbox, bbox), hole_mask[tight_bbox], write_mask[tight_bbox]
    stride = 1 + int((hole_mask.size / _MAX_MEASURED_PIXELS) ** 0.5)
    sample = hole_mask[::stride, ::stride]
    padding = [
        (int(axis_slice.start > 0), int(axis_slice.stop < end)) for axis_slice, end in zip(bbox, shape, strict=True)
    ]
    radius = min(
        max(float(compute_distance_transform(np.pad(sample, padding)).max()), 1) * stride, max(hole_mask.shape)
    )
    return HoleRegion(bbox, hole_mask, write_mask, radius, int(np.count_nonzero(write_mask)))


def _split_into_tiles(region: HoleRegion, shape: tuple[int, ...]) -> Iterator[tuple[int, HoleRegion]]:
    """Yield (batch index, region) for each overlapping tile of a long, thin region, or else for `region` itself."""
    tile_size = max(_MIN_TILE_SIZE_PX, int(_MIN_TILE_SIZE_RADII * region.radius_px))
    if region.hole_mask.size <= 4 * tile_size**2:
        yield 0, region
        return
    for y, x in product(*(range(0, extent, tile_size) for extent in region.hole_mask.shape)):
        tile_bbox = slice(y, y + tile_size), slice(x, x + tile_size)
        if region.hole_mask[tile_bbox].any():
            bbox = expand_bbox(tile_bbox, int(region.radius_px) + _BLOCK_SIZE_PX, region.hole_mask.shape)
            write_mask = np.zeros(region.hole_mask[bbox].shape, bool)
            write_mask[make_bbox_relative(tile_bbox, bbox)] = region.hole_mask[tile_bbox]
            yield (
                2 * (y // tile_size % 2) + x // tile_size % 2,
                _build_region(_make_bbox_absolute(bbox, region.bbox), region.hole_mask[bbox], write_mask, shape),
            )


def _make_bbox_absolute(bbox: BBox, outer_bbox: BBox) -> BBox:
    """Convert `bbox`, which is relative to `outer_bbox`, to the coordinates that `outer_bbox` is given in."""
    rows, columns = (slice(o.start + s.start, o.start + s.stop) for s, o in zip(bbox, outer_bbox, strict=True))
    return rows, columns
