"""Detection of occluders in another view, such as pedestrians, so that no part of one is pasted.

An occluder is seeded where a reference shows the scene without it: the photo around the hole, or other views inside the
hole. A graph cut on color likelihoods then segments it (after Rother, Kolmogorov and Blake 2004).
"""

from collections.abc import Sequence

import numpy as np

from synth.completion.detection.color_difference import (
    compute_boundary_edge_fraction,
    compute_color_bin_indices,
    compute_color_histogram,
    compute_range_dissimilarity,
)
from synth.completion.roi import Roi
from synth.geometry.registration.masked_image import MaskedImage
from synth.imaging.arrays import Mask
from synth.imaging.channels import compute_channel_max
from synth.imaging.filters import gaussian_blur
from synth.imaging.morphology import compute_distance_transform, dilate, expand_bbox, label_components
from synth.imaging.seams import solve_seam_cut

_PARALLAX_TOLERANCE_PX = 3  # at the coarse scale
_MIN_OUTLIER_DIFFERENCE = 0.08  # fraction of the white level, from all nearby colors of a reference
_MAX_AGREEMENT_DIFFERENCE = 0.06  # fraction of the white level
_MIN_SEED_DENSITY = 0.4  # local fraction of outlier pixels; sparser ones are noise
_MIN_OCCLUDER_EDGE_FRACTION = 0.5  # of a region's outline; the image with more edges there contains the object
# Of an occluder; with less, the cut has leaked into background that the hole hides, such as sky.
_MIN_SEED_FRACTION = 0.25
_COLOR_PRIOR = 2e-4  # probability of any one color in a partially observed object
_MAX_LOG_ODDS = 2.0  # from the color of one pixel
_CUT_COST = 0.6  # in log odds
_EDGE_STRENGTH_SCALE = 0.03  # an edge this strong halves the cut cost
_OCCLUDER_MARGIN_PX = 6  # at the coarse scale; covers the blurred outline and the nearest shadow


def find_occluders(roi: Roi, view: MaskedImage, reference_views: Sequence[MaskedImage] = ()) -> Mask:
    """Return the coarse mask of occluders in `view`. `reference_views` are other views warped to the same ROI."""
    photo = roi.coarse_image
    overlap_mask = photo.known_mask & view.known_mask
    outlier_mask = overlap_mask & (
        compute_range_dissimilarity(view, photo, _PARALLAX_TOLERANCE_PX) > _MIN_OUTLIER_DIFFERENCE
    )
    if reference_views:
        differences = np.min(
            [
                compute_range_dissimilarity(view, reference_view, _PARALLAX_TOLERANCE_PX)
                for reference_view in reference_views
            ],
            axis=0,
        )
        outlier_mask |= (
            roi.coarse_hole_mask & view.known_mask & (differences > _MIN_OUTLIER_DIFFERENCE) & np.isfinite(differences)
        )
    if not (gaussian_blur(outlier_mask, 1.5) > _MIN_SEED_DENSITY).any():
        return np.zeros(photo.shape, bool)
    agreement_mask = overlap_mask & (
        gaussian_blur(compute_channel_max(abs(view.values - photo.values)) * overlap_mask, 1.0)
        < _MAX_AGREEMENT_DIFFERENCE
    )
    bins = compute_color_bin_indices(view.values)
    background_histogram, object_histogram = (
        compute_color_histogram(bins[mask]) / (np.count_nonzero(mask) + 1)
        for mask in (overlap_mask & ~dilate(outlier_mask, 1), outlier_mask)
    )
    log_odds = (
        np.log((object_histogram + _COLOR_PRIOR) / (background_histogram + _COLOR_PRIOR / 4))
        .clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        .astype("f4")[bins]
    )
    seed_mask = outlier_mask & (gaussian_blur(outlier_mask & (log_odds > _MAX_LOG_ODDS / 2), 1.5) > _MIN_SEED_DENSITY)
    difference_mask = outlier_mask | overlap_mask & (
        compute_range_dissimilarity(photo, view, _PARALLAX_TOLERANCE_PX) > _MIN_OUTLIER_DIFFERENCE
    )
    region_mask = dilate(overlap_mask & (gaussian_blur(difference_mask, 1.5) > _MIN_SEED_DENSITY), 1)
    # The other regions are objects in the photo, where `view` shows the background.
    seed_mask &= ~region_mask | select_occluder_regions(
        view, photo, region_mask, seed_mask, 1, _MIN_OCCLUDER_EDGE_FRACTION
    )
    if not seed_mask.any():
        return seed_mask
    seed_labels = seed_mask.astype(np.int8) - ((agreement_mask | ~view.known_mask) & ~seed_mask)
    edges = gaussian_blur(compute_channel_max(abs(view.values - gaussian_blur(view.values, 1.0))), 0.7)
    cut_mask = solve_seam_cut(_CUT_COST / (1 + edges / _EDGE_STRENGTH_SCALE), seed_labels, log_odds)
    # Dilate so that a thin part, such as an ankle, does not split an object.
    labels, bboxes = label_components(dilate(cut_mask, _OCCLUDER_MARGIN_PX // 2))
    seed_areas, total_areas = (np.bincount(labels[mask], minlength=len(bboxes) + 1) for mask in (seed_mask, cut_mask))
    # The hidden part of an object may be as large as its visible part.
    max_distances = np.where(seed_areas > _MIN_SEED_FRACTION * total_areas, np.inf, np.sqrt(seed_areas))
    return dilate(compute_distance_transform(~seed_mask) < max_distances[labels], _OCCLUDER_MARGIN_PX // 2 + 1)


def select_occluder_regions(
    view: MaskedImage,
    reference: MaskedImage,
    region_mask: Mask,
    seed_mask: Mask,
    min_seed_area_px: int,
    min_edge_fraction: float,
) -> Mask:
    """Return the components of `region_mask`, where two aligned images differ, that are objects in `view`.

    Such a component contains `min_seed_area_px` pixels of `seed_mask`, and more than `min_edge_fraction` of the
    difference across its outline is an edge in `view`.
    """
    labels, bboxes = label_components(region_mask)
    is_occluder = np.bincount(labels[seed_mask & region_mask], minlength=len(bboxes) + 1) >= min_seed_area_px
    for label in np.flatnonzero(is_occluder):
        bbox = expand_bbox(bboxes[label - 1], _OCCLUDER_MARGIN_PX, labels.shape)
        overlap_mask = reference.known_mask[bbox] & view.known_mask[bbox]
        background = np.where(overlap_mask[..., None], reference.values[bbox], view.values[bbox])
        edge_fraction = compute_boundary_edge_fraction(
            view.values[bbox], background, labels[bbox] == label, overlap_mask
        )
        is_occluder[label] = edge_fraction > min_edge_fraction
    return np.asarray(is_occluder[labels])
