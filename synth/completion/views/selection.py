"""Selection of usable views: align each to every ROI, and exclude the removed object and occluders."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from synth.completion.boundary_score import MAX_EXACT_MATCH_ERROR
from synth.completion.context import MIN_SOURCE_COVERAGE, OBJECT_PRESENT_REASON, CompletionContext
from synth.completion.detection.object_presence import is_hole_erased
from synth.completion.detection.occluders import find_occluders
from synth.completion.source_image import SourceImage
from synth.completion.views.compositor import RegionCandidate
from synth.completion.views.feature_matching import MIN_CONCLUSIVE_INLIERS, RegisteredView
from synth.completion.views.piecewise_alignment import PiecewiseAligner, PiecewiseAlignment
from synth.imaging.arrays import ImageArray
from synth.imaging.channels import compute_channel_mean
from synth.imaging.color import convert_like
from synth.imaging.files import Picture
from synth.imaging.morphology import dilate
from synth.runtime.atomic_write import is_result_name
from synth.runtime.threads import parallel_map

_MAX_CONCURRENT_VIEWS = 3  # each holds a full-resolution photo in memory
_MAX_PLANES = 3  # per ROI
_FALSE_MATCH_ERROR = 0.7  # boundary error above which a view with few inliers is a false match
_DECODER_TOLERANCE = 1.5 / 255  # two decoders of one file agree within this
_MIN_DUPLICATE_FRACTION = 0.8  # of the known pixels that must agree within that tolerance
_MAX_GRAYSCALE_SPREAD = 2  # mean range of a pixel's channels, in 8-bit levels


class SourceView(NamedTuple):
    """A view that can fill part of the hole."""

    source_image: SourceImage
    candidates: list[RegionCandidate]  # one per ROI
    is_duplicate: bool  # a retouched copy of the photo; its hole content is synthetic, so it ranks below real views


def select_source_views(
    context: CompletionContext, views: Sequence[RegisteredView], max_count: int
) -> tuple[list[SourceView], set[SourceImage]]:
    """Evaluate `views` in order until `max_count` are usable. Return those and the set of false matches.

    Views that are mostly occluded in the hole are removed afterward, so fewer than `max_count` may be returned.
    """
    aligners = [PiecewiseAligner(roi, _MAX_PLANES) for roi in context.rois] if views else []
    source_views: list[SourceView] = []
    false_matches: set[SourceImage] = set()

    def evaluate_view(view: RegisteredView) -> SourceView | None:
        """Align and score one view. Return None if it is unreadable, a false match or rejected with a reason."""
        if (picture := context.read_source(view.source_image)) is None:
            return None
        is_duplicate = _is_duplicate(context, picture)
        if not view.source_image.is_explicit and (
            reason := _find_rejection_reason(context, view.source_image, is_duplicate)
        ):
            context.rejection_reasons[view.source_image] = reason
            return None
        alignments = parallel_map(lambda aligner: aligner.align(picture, view.warps), aligners)
        candidates = [
            _build_candidate(context, roi_index, view.source_image, picture, alignment)
            for roi_index, alignment in enumerate(alignments)
        ]
        coverage = context.compute_hole_coverage([alignment.coarse_image.known_mask for alignment in alignments])
        if (
            view.inlier_count < MIN_CONCLUSIVE_INLIERS
            and min(candidate.boundary_error for candidate in candidates) > _FALSE_MATCH_ERROR
        ):
            false_matches.add(view.source_image)
        elif coverage < MIN_SOURCE_COVERAGE:
            context.rejection_reasons[view.source_image] = "it covers too little of the hole"
        elif context.compute_hole_coverage([candidate.fillable_mask for candidate in candidates]) < MIN_SOURCE_COVERAGE:
            context.rejection_reasons[view.source_image] = OBJECT_PRESENT_REASON
        else:
            return SourceView(view.source_image, candidates, is_duplicate)
        return None

    while views and (batch_size := min(max_count - len(source_views), _MAX_CONCURRENT_VIEWS)):
        source_views += filter(None, parallel_map(evaluate_view, views[:batch_size]))
        views = views[batch_size:]
    return _exclude_occluders(context, source_views), false_matches


def _build_candidate(
    context: CompletionContext, roi_index: int, source: SourceImage, picture: Picture, alignment: PiecewiseAlignment
) -> RegionCandidate:
    """Score `alignment` on one ROI, and exclude the holes in which it still shows the removed object."""
    context.check_cancelled()
    # A spurious plane may hide the object, so also test the single-warp image.
    warped_images = (
        [alignment.coarse_image]
        if alignment.single_warp_image is alignment.coarse_image
        else [alignment.coarse_image, alignment.single_warp_image]
    )
    excluded_mask = np.any(
        parallel_map(partial(context.presence_detectors[roi_index].detect, is_registered=True), warped_images), axis=0
    )
    return RegionCandidate(
        source,
        picture,
        alignment,
        excluded_mask,
        context.boundary_scorers[roi_index].compute_error(alignment.coarse_image),
    )


def _exclude_occluders(context: CompletionContext, source_views: list[SourceView]) -> list[SourceView]:
    """Add occluders to each candidate's `excluded_mask`, and drop the views that then cover too little."""

    def exclude_from_candidate(
        candidate: RegionCandidate, roi_candidates: Sequence[RegionCandidate]
    ) -> RegionCandidate:
        """Return `candidate` with its occluders excluded, using exactly aligned `roi_candidates` as references."""
        reference_views = [
            other.alignment.coarse_image.replace_values(
                other.alignment.coarse_image.values, other.alignment.coarse_image.known_mask & ~other.excluded_mask
            )
            for other in roi_candidates
            if other is not candidate and max(other.boundary_error, candidate.boundary_error) < MAX_EXACT_MATCH_ERROR
        ]
        occluder_mask = find_occluders(candidate.alignment.roi, candidate.alignment.coarse_image, reference_views)
        return candidate._replace(excluded_mask=dilate(candidate.excluded_mask, 1) | occluder_mask)

    usable_views = []
    for source_view in source_views:
        original_views = [other for other in source_views if not other.is_duplicate]
        candidates = [
            exclude_from_candidate(candidate, [other.candidates[roi_index] for other in original_views])
            for roi_index, candidate in enumerate(source_view.candidates)
        ]
        if context.compute_hole_coverage([candidate.fillable_mask for candidate in candidates]) < MIN_SOURCE_COVERAGE:
            context.rejection_reasons[source_view.source_image] = "it is occluded in the hole"
        else:
            usable_views.append(source_view._replace(candidates=candidates))
    return usable_views


def _find_rejection_reason(context: CompletionContext, source: SourceImage, is_duplicate: bool) -> str | None:
    """Return why a library view must not be used, or None. `is_duplicate` is the result of `_is_duplicate`."""
    if is_result_name(Path(source.source_id)):
        return "it shows the same scene, and has the file name of an earlier result"
    if is_duplicate and is_hole_erased(context.original_image, context.hole_mask):
        return "it is a duplicate that still contains the erased region"
    if _is_grayscale(source.thumbnail) and not _is_grayscale(
        context.query_image.resize_rgb(source.thumbnail.shape[:2])[0]
    ):
        return "it is grayscale"
    return None


def _is_duplicate(context: CompletionContext, source: Picture) -> bool:
    """Return whether `source` equals the photo around the hole, as its original or a retouched copy does."""
    roi = context.rois[0]
    if source.pixels.shape[:2] != context.hole_mask.shape:
        return False
    sample_slices = np.s_[:: roi.coarse_factor, :: roi.coarse_factor]
    photo_samples = context.original_image[roi.bbox][sample_slices]
    source_samples = convert_like(
        source.pixels[roi.bbox][sample_slices], source.metadata.icc, photo_samples, context.profile
    )
    differences = abs(roi.encode(np.atleast_3d(source_samples)) - roi.encode(np.atleast_3d(photo_samples)))
    equal_mask = compute_channel_mean(differences[..., : roi.color_channel_count]) < _DECODER_TOLERANCE
    return bool(
        np.count_nonzero(equal_mask & roi.known_mask[sample_slices])
        > _MIN_DUPLICATE_FRACTION * np.count_nonzero(roi.known_mask[sample_slices])
    )


def _is_grayscale(colors: ImageArray) -> bool:
    return bool(np.ptp(colors[::4, ::4], axis=2).mean() < _MAX_GRAYSCALE_SPREAD)
