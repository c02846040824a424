"""The completion pipeline: retrieve sources, register them, reject unusable ones, rank, and composite the best."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import call
from typing import Any, cast

import numpy as np

from synth.completion.context import CompletionContext
from synth.completion.library.search import Library
from synth.completion.result import Completion
from synth.completion.retrieval import SourceRetriever, is_open_hole
from synth.completion.scene_transfer import (
    WarpedScene,
    complete_by_pasting,
    complete_from_layout,
    complete_from_mixed_patches,
    warp_scene,
)
from synth.completion.source_image import SourceImage
from synth.completion.views.compositor import Compositor, RegionCandidate
from synth.completion.views.selection import SourceView, select_source_views
from synth.runtime.progress import ProgressCallback
from synth.runtime.threads import parallel_map

# Computes a result on demand, or returns None if its sources contribute too little to the hole.
type Proposal = Callable[[], Completion | None]

_SEARCH_PROGRESS_FRACTION = 0.2
_EXTRA_VIEW_COUNT = 2  # views tried beyond `count`, for ranking and to cover what the best view does not
_MAX_LEADING_SCENES = 3  # pasted scenes that may rank above the baseline fill
_SELECTION_BIAS_PENALTY = 0.1  # added to a scene's error, since scene and offset were selected for matching the band
_UNCOVERED_PENALTY = 0.2  # added to a view's error, times the fraction of the hole that the view cannot fill


class CompletionProgress:
    """Monotonic progress over the search and then each result, even if a result takes several attempts."""

    def __init__(self, progress: ProgressCallback, count: int) -> None:
        self._progress, self._count = progress, count
        self.finished_count, self._fraction = 0, 0.0

    def __call__(self, fraction: float) -> None:
        """Report that `fraction` of the current result is complete. The overall progress never decreases."""
        self._fraction = max(self._fraction, (self.finished_count + fraction) / self._count)
        self._progress(_SEARCH_PROGRESS_FRACTION + (1 - _SEARCH_PROGRESS_FRACTION) * min(self._fraction, 1))


def compute_ranked_completions(context: CompletionContext, library: Library | None, count: int) -> list[Completion]:
    """Return `count` completions, best first. Only those are computed at full resolution."""
    context.progress = progress = CompletionProgress(context.progress, count)
    retriever = _create_retriever(context, library, count)
    views = retriever.find_views()
    source_views, false_matches = select_source_views(context, views, count + _EXTRA_VIEW_COUNT)
    proposals, below_baseline = _rank_views(context, source_views)
    if len(proposals) < count:
        same_scene_sources = {view.source_image for view in views} - false_matches
        scenes = _warp_best_scenes(context, retriever, same_scene_sources, count - len(proposals))
        fits = bool(source_views) or any(warped.scene.is_good_fit for warped in scenes)
        proposals += _rank_scenes(context, scenes, [partial(_complete_from_baseline, context, fits), *below_baseline])
    results: list[Completion] = []
    for proposal in proposals:
        if len(results) < count and (result := proposal()):
            results.append(result)
            progress.finished_count += 1
    if missing_count := count - len(results):
        results += [
            Completion(alternative.image, context.hole_mask)
            for alternative in context.compute_fills(context.image, context.hole_mask, 1 + missing_count)[1:]
        ]
    dropped = tuple(
        sorted(((source.source_id, reason) for source, reason in context.rejection_reasons.items()), key=str)
    )
    return [replace(result, dropped=dropped) for result in results]


def _create_retriever(context: CompletionContext, library: Library | None, count: int) -> SourceRetriever:
    """Create the retriever while a second thread precomputes the features and scorers for explicit sources."""
    jobs: list[Callable[[], Any]] = [
        lambda: SourceRetriever(context, library, count),
        lambda: [
            (source.features, context.boundary_scorers, context.presence_detectors)
            for source in context.explicit_sources
        ],
    ]
    return cast(SourceRetriever, parallel_map(call, jobs)[0])


def _rank_views(
    context: CompletionContext, source_views: Sequence[SourceView]
) -> tuple[list[Proposal], list[Proposal]]:
    """Return one proposal per view, split into those ranked above and those ranked below the baseline fill.

    In each ROI the candidates are sorted by cost. The first proposal follows that order, and each later one moves a
    different view to the front. Pixels that no view covers are inpainted from the photo.
    """

    def compute_cost(candidate: RegionCandidate) -> float:
        """Return the boundary error plus a penalty for the unfillable fraction of the hole."""
        return candidate.boundary_error + _UNCOVERED_PENALTY * (
            1 - float(np.mean(candidate.fillable_mask[candidate.alignment.roi.coarse_hole_mask]))
        )

    duplicates = {source_view.source_image for source_view in source_views if source_view.is_duplicate}
    accepted = [
        candidate
        for source_view in source_views
        for candidate, scorer in zip(source_view.candidates, context.boundary_scorers, strict=True)
        if candidate.fillable_mask.any()
        and (context.fallback_sources or scorer.is_better_than_baseline(candidate.boundary_error))
    ]
    accepted.sort(key=lambda candidate: (candidate.source_image in duplicates, compute_cost(candidate)))
    above_baseline: list[Proposal] = []
    below_baseline: list[Proposal] = []
    for source_view in sorted(
        source_views,
        key=lambda view: (view.is_duplicate, np.mean([compute_cost(candidate) for candidate in view.candidates])),
    ):
        is_accepted = any(candidate.source_image is source_view.source_image for candidate in accepted)
        promoted = (
            [candidate for candidate in source_view.candidates if candidate.fillable_mask.any()]
            if above_baseline or not is_accepted
            else []
        )
        remaining = [
            candidate
            for candidate in accepted
            if not promoted or candidate.source_image is not source_view.source_image
        ]
        (above_baseline if is_accepted else below_baseline).append(
            partial(_complete_from_views, context, promoted + remaining)
        )
    return above_baseline, below_baseline


def _warp_best_scenes(
    context: CompletionContext, retriever: SourceRetriever, same_scene_sources: set[SourceImage], result_count: int
) -> list[WarpedScene]:
    """Warp enough similar scenes for `result_count` results, skipping `same_scene_sources` and missed views.

    For a single result, only explicit or well-fitting scenes are considered.
    """
    scenes = (
        scene
        for scene in retriever.find_scenes()
        if scene.source_image not in same_scene_sources
        and (result_count > 1 or scene.is_good_fit or scene.source_image.is_explicit)
    )
    warped = (warp_scene(context, scene) for scene in scenes if not retriever.is_missed_view(scene.source_image))
    return list(islice(filter(None, warped), result_count + (result_count > 1)))


def _rank_scenes(
    context: CompletionContext, scenes: Sequence[WarpedScene], baseline_proposals: list[Proposal]
) -> list[Proposal]:
    """Order the proposals for similar scenes around `baseline_proposals`.

    First come the pasted scenes among the first `_MAX_LEADING_SCENES` that outrank the baseline, then
    `baseline_proposals`, then the pasted, mixed-patch and layout-only proposals for each pair of scenes.
    """

    def outranks_baseline(warped: WarpedScene) -> bool:
        """Return whether `warped` is the first scene and explicit, or a pasteable good fit better in every ROI."""
        if warped.scene.source_image.is_explicit and warped is scenes[0]:
            return True
        is_better_by_roi = (
            scorer.is_better_than_baseline(error + _SELECTION_BIAS_PENALTY)
            for scorer, error in zip(context.boundary_scorers, warped.boundary_errors, strict=True)
        )
        return warped.scene.is_good_fit and warped.is_pasteable and all(is_better_by_roi)

    leading_indices = [index for index, warped in enumerate(scenes[:_MAX_LEADING_SCENES]) if outranks_baseline(warped)]
    proposals: list[Proposal] = [
        *(partial(complete_by_pasting, scenes[index]) for index in leading_indices),
        *baseline_proposals,
    ]
    for start in range(0, len(scenes), 2):
        pair_indices = [index for index in range(start, min(start + 2, len(scenes))) if scenes[index].is_pasteable]
        pasted = [partial(complete_by_pasting, scenes[index]) for index in pair_indices if index not in leading_indices]
        mixed = (
            [partial(complete_from_mixed_patches, [scenes[index] for index in pair_indices])] if pair_indices else []
        )
        # Patch-based inpainting works best in an enclosed hole.
        proposals += [*pasted, *mixed] if is_open_hole(context.hole_mask) else [*mixed, *pasted]
        proposals.append(partial(complete_from_layout, scenes[start]))
    return proposals


def _complete_from_views(context: CompletionContext, candidates: Sequence[RegionCandidate]) -> Completion | None:
    """Composite `candidates` in order and inpaint the remainder. Return None if no candidate contributes."""
    compositor, remaining_mask = Compositor(context.image, context.band_width_px), context.hole_mask.copy()
    compositor.paste_candidates(remaining_mask, candidates)
    if not compositor.source_images:
        return None
    image = (
        context.compute_fills(compositor.image, remaining_mask)[0].image if remaining_mask.any() else compositor.image
    )
    return context.build_result("second shot", image, compositor.replaced_mask, compositor.source_images, fits=True)


def _complete_from_baseline(context: CompletionContext, fits: bool) -> Completion:
    """Wrap the baseline fill as a `Completion` that credits the explicit sources it copied from.

    `fits` is whether any source matches the photo well.
    """
    used_sources = [
        source
        for source, fraction in zip(context.explicit_sources, context.baseline_fill.lent, strict=False)
        if fraction
    ]
    return context.build_result(
        "reworked" if used_sources else "photo", context.baseline_fill.image, context.hole_mask, used_sources, fits
    )
