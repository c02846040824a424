"""Segmentation of the reference frame's moving objects, with their shadows, and selection of replacement frames.

A single frame that shows the entire background is preferred. In a crowd there may be none, and several are combined.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from synth.completion.burst.change_detection import MIN_OBJECT_AREA_PX, ChangeDetector
from synth.completion.detection.color_difference import (
    compute_boundary_edge_fraction,
    compute_color_bin_indices,
    compute_color_histogram,
)
from synth.imaging.arrays import Mask
from synth.imaging.channels import compute_channel_max
from synth.imaging.morphology import (
    BBox,
    compute_distance_transform,
    dilate,
    expand_bbox,
    get_bbox_shape,
    label_components,
    make_bbox_relative,
)
from synth.runtime.threads import parallel_map
from synth.runtime.types import Int32Array

type Components = tuple[Int32Array, list[BBox]]

_CLOSING_RADIUS_PX = 3  # parts closer than twice this are merged into one object
# Of a region's outline; a frame with fewer edges there does not contain the object.
_MAX_BACKGROUND_EDGE_FRACTION = 0.42
_MAX_AGREEMENT_DIFFERENCE = 0.06  # fraction of the white level
_MIN_AGREEMENT_FRACTION = 0.3  # of an object's area, in which two unoccluded frames must agree
_EXTRA_FRAME_COST = 0.05  # of reading one more frame, in units of agreement fraction
_MAX_UNVERIFIED_FRACTION = 0.03  # of an object's area, when several frames are combined
_MAX_CLEARANCE_PX = 8  # beyond this distance from their occluders, all frames are equally good
_MAX_BACKGROUND_MOTION_PX = 18  # of leaves and waves, or of a nearby post under parallax
# A color is novel if its count in another frame is below this fraction of that in the reference.
_MAX_NOVEL_COLOR_RATIO = 0.3
_MIN_NOVEL_COLOR_FRACTION = 0.25  # of an object's area
_MIN_UNCLEAR_RADIUS_PX = 3  # a thinner unresolved difference is parallax, and is not reported
_MAX_PROTRUSION_RATIO = 0.5  # area outside the keep mask over area inside it, below which an object is kept entirely


class MovingObject(NamedTuple):
    """An object in the reference frame, and the frames that replace it."""

    bbox: BBox
    mask: Mask  # cropped to `bbox`
    masks_by_frame: dict[int, Mask]  # frame index -> pixels to copy from that frame


def find_moving_objects(detector: ChangeDetector, keep_mask: Mask) -> tuple[list[MovingObject], Mask]:
    """Return the replaceable objects, largest first, and the mask of those whose background no frame shows.

    `keep_mask` marks the pixels that must not change, at the scale of `detector`.
    """
    change_masks = [
        mask & ~occluder_mask
        for mask, occluder_mask in zip(detector.difference_masks, detector.occluder_masks, strict=True)
    ]
    motion_components, *frame_components = parallel_map(
        lambda mask: label_components(_close_mask(mask & ~keep_mask)), [detector.motion_mask, *change_masks]
    )
    pending_mask, unclear_mask = (
        detector.seed_mask & ~(_extend_keep_mask(detector.seed_mask, keep_mask) if keep_mask.any() else keep_mask),
        np.zeros_like(keep_mask),
    )
    labels, bboxes = label_components(dilate(pending_mask, _CLOSING_RADIUS_PX))
    moving_objects: list[MovingObject] = []
    for index in np.argsort(-np.bincount(labels[pending_mask], minlength=len(bboxes) + 1)[1:], kind="stable"):
        bbox = bboxes[index]
        seed_mask = pending_mask[bbox] & (labels[bbox] == index + 1)
        if np.count_nonzero(seed_mask) < MIN_OBJECT_AREA_PX or _is_dynamic_background(detector, seed_mask, bbox):
            continue
        if (majority_object := _grow_seed(motion_components, seed_mask, bbox)) is None:
            continue
        extents = [_grow_seed(components, seed_mask, bbox) for components in frame_components]
        candidates = [
            extent._replace(masks_by_frame={frame_index: extent.mask})
            for frame_index, extent in enumerate(extents)
            if extent
        ]
        edge_fractions = [_compute_edge_fraction(detector, candidate, keep_mask) for candidate in candidates]
        moving_object = _select_single_frame(detector, candidates, edge_fractions, moving_objects) or _combine_frames(
            detector, majority_object, keep_mask
        )
        if moving_object:
            moving_objects.append(moving_object)
            pending_mask[moving_object.bbox] &= ~moving_object.mask
        elif (
            -_MAX_BACKGROUND_EDGE_FRACTION < np.mean(edge_fractions or 1) < 1 - _MAX_BACKGROUND_EDGE_FRACTION
            and compute_distance_transform(_close_mask(seed_mask)).max() >= _MIN_UNCLEAR_RADIUS_PX
        ):
            unclear_mask[majority_object.bbox] |= majority_object.mask
            pending_mask[majority_object.bbox] &= ~majority_object.mask
    return moving_objects, _fill_holes(_close_mask(unclear_mask))


def _extend_keep_mask(seed_mask: Mask, keep_mask: Mask) -> Mask:
    """Extend `keep_mask` over small protrusions of the objects in it, such as a hand or a foot."""
    labels, bboxes = label_components(dilate(seed_mask, _CLOSING_RADIUS_PX))
    inside_areas, outside_areas = (
        np.bincount(labels[seed_mask & mask], minlength=len(bboxes) + 1) for mask in (keep_mask, ~keep_mask)
    )
    return np.asarray(keep_mask | (outside_areas < _MAX_PROTRUSION_RATIO * inside_areas)[labels])


def _grow_seed(components: Components, seed_mask: Mask, bbox: BBox) -> MovingObject | None:
    """Return the union of the components that overlap `seed_mask`, or None if they miss most of it.

    `seed_mask` is cropped to `bbox`.
    """
    labels, bboxes = components
    seed_labels = labels[bbox][seed_mask]
    if 2 * np.count_nonzero(seed_labels) < len(seed_labels):
        return None
    overlapping_labels = np.unique(seed_labels[seed_labels > 0])
    rows, columns = (
        slice(min(axis_slice.start for axis_slice in axis_slices), max(axis_slice.stop for axis_slice in axis_slices))
        for axis_slices in zip(bbox, *(bboxes[label - 1] for label in overlapping_labels), strict=True)
    )
    object_bbox = expand_bbox((rows, columns), 3 * _CLOSING_RADIUS_PX, labels.shape)
    region_mask = np.isin(labels[object_bbox], overlapping_labels)
    region_mask[make_bbox_relative(bbox, object_bbox)] |= seed_mask
    return MovingObject(object_bbox, _fill_holes(_close_mask(region_mask)), {})


def _is_dynamic_background(detector: ChangeDetector, seed_mask: Mask, seed_bbox: BBox) -> bool:
    """Return whether most frames have the same local color histogram, as with leaves, waves and clouds."""
    bbox = expand_bbox(seed_bbox, _MAX_BACKGROUND_MOTION_PX, detector.reference.shape)
    region_mask = np.zeros(get_bbox_shape(bbox), bool)
    region_mask[make_bbox_relative(seed_bbox, bbox)] = seed_mask
    neighborhood_mask = dilate(region_mask, _MAX_BACKGROUND_MOTION_PX)
    bins, novel_fractions = compute_color_bin_indices(detector.reference.values[bbox]), []
    for frame in detector.frames:
        valid_mask = neighborhood_mask & frame.known_mask[bbox]
        is_novel = compute_color_histogram(
            compute_color_bin_indices(frame.values[bbox])[valid_mask]
        ) < _MAX_NOVEL_COLOR_RATIO * compute_color_histogram(bins[valid_mask])
        novel_fractions.append(np.mean(is_novel[bins[region_mask]]))
    return bool(np.quantile(novel_fractions, 0.5, method="higher") < _MIN_NOVEL_COLOR_FRACTION)


def _compute_edge_fraction(detector: ChangeDetector, moving_object: MovingObject, keep_mask: Mask) -> float:
    """Return the fraction of the object's outline that is an edge in its replacement.

    It is about 0.5 if the object has moved only partly out of the region, and negative if the replacement has the same
    edges as the reference with lower contrast.
    """
    bbox, frame = moving_object.bbox, detector.frames[next(iter(moving_object.masks_by_frame))]
    values = frame.values[bbox].copy()
    for frame_index, frame_mask in moving_object.masks_by_frame.items():
        dilated_mask = dilate(frame_mask, 2 * _CLOSING_RADIUS_PX) & ~moving_object.mask | frame_mask
        values[dilated_mask] = detector.frames[frame_index].values[bbox][dilated_mask]
    return compute_boundary_edge_fraction(
        values, detector.reference.values[bbox], moving_object.mask, frame.known_mask[bbox] & ~keep_mask[bbox]
    )


def _select_single_frame(
    detector: ChangeDetector,
    candidates: list[MovingObject],
    edge_fractions: list[float],
    previous_objects: list[MovingObject],
) -> MovingObject | None:
    """Return the best single-frame candidate, or None.

    A frame qualifies if it has no occluder near the object and another frame agrees with it.

    `edge_fractions` holds each candidate's `_compute_edge_fraction`, whose magnitude must be below
    `_MAX_BACKGROUND_EDGE_FRACTION`. Frames that `previous_objects` already use are preferred.
    """
    used_frame_indices = {
        frame_index for moving_object in previous_objects for frame_index in moving_object.masks_by_frame
    }
    costs = []
    for index, ((bbox, region_mask, (frame_index,)), edge_fraction) in enumerate(
        zip(candidates, edge_fractions, strict=True)
    ):
        candidate_frame, neighborhood_mask = detector.frames[frame_index], dilate(region_mask, _CLOSING_RADIUS_PX)
        # The object may extend beyond the area that a frame covers.
        if (
            abs(edge_fraction) < _MAX_BACKGROUND_EDGE_FRACTION
            and candidate_frame.known_mask[bbox][neighborhood_mask].all()
            and detector.occluder_masks[frame_index][bbox][neighborhood_mask].sum() < MIN_OBJECT_AREA_PX
        ):
            agreement_fractions = [
                np.mean(
                    (
                        compute_channel_max(abs(frame.values[bbox] - candidate_frame.values[bbox]))
                        < _MAX_AGREEMENT_DIFFERENCE
                    )
                    & frame.known_mask[bbox],
                    where=region_mask,
                )
                for frame in detector.frames
                if frame is not candidate_frame
            ]
            if max(agreement_fractions) >= _MIN_AGREEMENT_FRACTION:
                costs.append(
                    (
                        edge_fraction
                        - np.mean(agreement_fractions)
                        + _EXTRA_FRAME_COST * (frame_index not in used_frame_indices),
                        index,
                    )
                )
    return candidates[min(costs)[1]] if costs else None


def _combine_frames(detector: ChangeDetector, moving_object: MovingObject, keep_mask: Mask) -> MovingObject | None:
    """Assign each pixel to a frame that another frame confirms, or that is the only unoccluded one there.

    Returns None if the frames do not show the background of the entire object.
    """
    bbox, region_mask, frame_indices = moving_object.bbox, moving_object.mask, range(len(detector.frames))
    if (
        np.sum([frame.known_mask[bbox] for frame in detector.frames], axis=0)[
            dilate(region_mask, _CLOSING_RADIUS_PX)
        ].min()
        < 2
    ):
        return None  # the object may extend to where too few frames can vote
    consensus_masks = np.zeros((len(frame_indices), *region_mask.shape), bool)
    for i, j in combinations(frame_indices, 2):
        consensus_masks[[i, j]] |= detector.compute_agreement_mask(i, j, bbox)
    occluded_masks = np.array([~frame.known_mask[bbox] for frame in detector.frames])
    for frame_index in frame_indices:
        occluder_mask = detector.occluder_masks[frame_index][bbox]
        labels = label_components(dilate(occluder_mask | region_mask & ~consensus_masks[frame_index], 1))[0]
        occluded_masks[frame_index] |= np.isin(labels, labels[occluder_mask])
    background_masks = ~occluded_masks & (consensus_masks | (np.sum(~occluded_masks, axis=0) == 1))
    if np.mean(~background_masks.any(axis=0), where=region_mask) > _MAX_UNVERIFIED_FRACTION:
        return None
    clearance = np.minimum(
        [
            compute_distance_transform(background_mask | ~region_mask & ~occluded_mask)
            for background_mask, occluded_mask in zip(background_masks, occluded_masks, strict=True)
        ],
        _MAX_CLEARANCE_PX,
    )
    best_frame_index = np.argmax(
        clearance + background_masks[:, region_mask].mean(axis=1)[:, None, None] - occluded_masks, axis=0
    )
    moving_object = moving_object._replace(
        masks_by_frame={
            frame_index: region_mask & (best_frame_index == frame_index)
            for frame_index in np.unique(best_frame_index[region_mask]).tolist()
        }
    )
    return (
        moving_object
        if abs(_compute_edge_fraction(detector, moving_object, keep_mask)) < _MAX_BACKGROUND_EDGE_FRACTION
        else None
    )


def _close_mask(mask: Mask) -> Mask:
    """Return the morphological closing of `mask`."""
    return ~dilate(~dilate(mask, _CLOSING_RADIUS_PX), _CLOSING_RADIUS_PX)


def _fill_holes(mask: Mask) -> Mask:
    """Fill the enclosed holes of `mask`, such as a shirt with the color of the wall behind it."""
    labels = label_components(np.pad(~mask, 1, constant_values=True))[0]
    return np.asarray(labels[1:-1, 1:-1] != labels[0, 0])
