"""Retrieval of source images from thumbnails: other views of the same scene, and similar scenes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from synth.completion.context import CompletionContext
from synth.completion.library.search import Library
from synth.completion.scene_alignment import SceneAligner
from synth.completion.source_image import SourceImage
from synth.completion.views.feature_matching import FeatureMatcher, RegisteredView
from synth.geometry.registration.spline_flow import Warp
from synth.imaging.arrays import Mask
from synth.imaging.morphology import compute_bbox, max_pool_mask
from synth.imaging.seams import find_seam_pixels
from synth.runtime.errors import InputError, format_argument
from synth.runtime.threads import parallel_map

_BASE_SCENE_COUNT = 24  # nearest scenes to align; two more are added per requested result
_NEAREST_VIEW_COUNT = 6  # nearest neighbors that are tried as other views
_OVERLAPPING_VIEW_COUNT = 8  # partial overlaps that are tried as other views
_ADJACENT_FILE_COUNT = 3  # files tried before and after a registered view, in name order
_GIST_WEIGHT = 0.75  # weight of the descriptor distance, which is added to the band error
_MAX_FIT_ERROR = 20.0  # band error, in approximate L*a*b* units, up to which a seam can be hidden
_MAX_OPEN_HOLE_FIT_ERROR = 25.0  # higher, because the baseline fill is worse in an open hole
# Of the hole's outline on the image border; above it, the photo gives too little context.
_MIN_OPEN_BORDER_FRACTION = 0.3
_MIN_SHARP_SCALE = 0.6  # source pixels per photo pixel; below it, a pasted source looks blurred
_MIN_USABLE_SCALE = 0.15  # below this, a source cannot even provide a layout


class SceneMatch(NamedTuple):
    """A similar scene, its warp, and whether its band error and its resolution are acceptable."""

    source_image: SourceImage
    warp: Warp
    is_good_fit: bool  # the band error is low enough to hide a seam
    is_sharp: bool  # it has at least `_MIN_SHARP_SCALE` pixels per photo pixel


class SourceRetriever:
    """Searches the explicit sources of `context` and a library, for `count` results."""

    def __init__(self, context: CompletionContext, library: Library | None, count: int) -> None:
        self._context, self._library, self._count = context, library, count
        matches = [] if library is None else library.find_nearest(context.query_image, _BASE_SCENE_COUNT + 2 * count)
        if library is not None and matches and not any(match.path.exists() for match in matches):
            raise InputError(
                f"the photos of the index {library.index} are not in {library.photo_directory}; "
                f"if they have moved, index their new directory with {format_argument('index', library.index)}"
            )
        self._distances = {match.path: match.distance for match in matches}
        self._mirrored_paths = {match.path for match in matches if match.mirrored}
        # None marks an unusable file: one that is also explicit, missing or corrupt.
        self._source_cache: dict[Path, SourceImage | None] = {
            source.source_id.resolve(): None
            for source in context.explicit_sources
            if isinstance(source.source_id, Path)
        }
        self._matcher = FeatureMatcher(context.query_image)
        self._tried_sources: set[SourceImage] = set()

    def _load_source(self, candidate: SourceImage | Path) -> SourceImage | None:
        """Return the cached `SourceImage` for a candidate, or None if the file is unusable."""
        self._context.check_cancelled()
        if isinstance(candidate, SourceImage):
            return candidate
        if candidate not in self._source_cache:
            try:
                self._source_cache[candidate] = SourceImage(candidate)
            except InputError:
                self._source_cache[candidate] = None
        return self._source_cache[candidate]

    def _register_source(self, candidate: SourceImage | Path) -> RegisteredView | None:
        """Register a candidate to the photo. Return None if it does not match or has already been tried."""
        if (source := self._load_source(candidate)) is None or source in self._tried_sources:
            return None
        self._tried_sources.add(source)
        return self._matcher.register(source, allow_mirror=source.is_explicit or candidate in self._mirrored_paths)

    def find_views(self) -> list[RegisteredView]:
        """Return the views of the same scene, by descending inlier count near the hole."""

        def register_all(candidates: Sequence[SourceImage | Path]) -> list[RegisteredView]:
            return list(filter(None, parallel_map(self._register_source, dict.fromkeys(candidates))))

        nearest = list(self._distances)
        overlapping = (
            []
            if self._library is None
            else self._library.find_overlapping(self._context.query_image, _OVERLAPPING_VIEW_COUNT)
        )
        views = register_all([*self._context.explicit_sources, *nearest[:_NEAREST_VIEW_COUNT], *overlapping])
        if self._library is not None:
            # Duplicates of the photo may have displaced a view from the nearest neighbors.
            extra_paths = nearest[_NEAREST_VIEW_COUNT:][: 2 * len(views)]
            for view in [view for view in views if not view.source_image.is_explicit][:2]:
                extra_paths += self._library.find_adjacent_paths(
                    Path(view.source_image.source_id), _ADJACENT_FILE_COUNT
                )
            views += register_all(extra_paths)
        return sorted(views, key=lambda view: -view.weighted_inlier_count)

    def is_missed_view(self, source: SourceImage) -> bool:
        """Return whether a library scene does register to the photo, and so may contain the removed object."""
        return not source.is_explicit and bool(self._matcher.register(source))

    def find_scenes(self) -> list[SceneMatch]:
        """Return the aligned scenes, best first, with explicit sources before library sources."""
        bbox, is_open = compute_bbox(self._context.hole_mask), is_open_hole(self._context.hole_mask)
        aligner = SceneAligner(self._context.query_image, bbox)

        def align_scene(candidate: SourceImage | Path) -> tuple[tuple[bool, bool, float], SceneMatch] | None:
            """Return the sort key and the match, or None if the candidate is unusable."""
            if (source := self._load_source(candidate)) is None:
                return None
            warp, error = aligner.align(source)
            scale = warp.compute_local_scale(bbox, source.shape)
            if scale < _MIN_USABLE_SCALE and not source.is_explicit:
                return None
            is_good_fit = error <= (_MAX_OPEN_HOLE_FIT_ERROR if is_open else _MAX_FIT_ERROR)
            gist_distance = self._distances[candidate] if isinstance(candidate, Path) else 0.0
            scene = SceneMatch(source, warp, is_good_fit, scale >= _MIN_SHARP_SCALE)
            return (not source.is_explicit, not is_good_fit, error + _GIST_WEIGHT * gist_distance), scene

        # A scene rarely ranks first in an enclosed hole, so the nearest few suffice for a single result.
        nearest = list(self._distances)[: None if is_open or self._count > 1 else _NEAREST_VIEW_COUNT]
        candidates: list[SourceImage | Path] = [*self._context.explicit_sources, *nearest]
        ranked = filter(None, parallel_map(align_scene, candidates))
        return [scene for _, scene in sorted(ranked, key=lambda pair: pair[0])]


def is_open_hole(hole_mask: Mask) -> bool:
    """Return whether more than `_MIN_OPEN_BORDER_FRACTION` of the hole's outline lies on the image border."""
    coarse_mask = max_pool_mask(hole_mask, 1 + max(hole_mask.shape) // 256)
    border_count = sum(
        np.count_nonzero(edge) for edge in (coarse_mask[0], coarse_mask[-1], coarse_mask[:, 0], coarse_mask[:, -1])
    )
    return bool(
        border_count
        > _MIN_OPEN_BORDER_FRACTION * (border_count + np.count_nonzero(find_seam_pixels(coarse_mask) & coarse_mask) + 1)
    )
