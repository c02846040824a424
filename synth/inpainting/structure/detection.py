"""Detection of structure that crosses a hole: repeated patterns and linked edges."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from synth.geometry.points import make_rescaling
from synth.geometry.rectification.stratified import compute_affine_rectification
from synth.geometry.segments import LineSegments, detect_line_segments
from synth.geometry.vanishing_points import VanishingPoint, find_vanishing_points
from synth.imaging.arrays import Mask
from synth.imaging.morphology import BBox, bbox_to_ltrb
from synth.inpainting.atlas import min_pool_mask
from synth.inpainting.context import ContextWindow
from synth.inpainting.features import FeatureEncoder
from synth.inpainting.pyramid import PyramidLevel
from synth.inpainting.structure.blend_weights import compute_blend_fields
from synth.inpainting.structure.boundary_band import BoundaryBand
from synth.inpainting.structure.composite import StructureComposite
from synth.inpainting.structure.edge_linking import link_edges
from synth.inpainting.structure.propagation import CurveSegment
from synth.inpainting.structure.self_similarity import SelfSimilaritySearch
from synth.runtime.threads import parallel_map
from synth.runtime.types import Float64Array

_SEARCH_HOLE_SIZE_PX = 22  # each step runs at the pyramid level where the hole size is closest to its constant
_REFINEMENT_HOLE_SIZE_PX = 80
_EDGE_HOLE_SIZE_PX = 64
_BLEND_HOLE_SIZE_PX = 28
_MIN_CONTEXT_HOLE_SIZES = 5  # caps the hole size, so that a small context keeps enough resolution
_MIN_SEGMENT_LENGTH_PX = 9
_MIN_SIGNIFICANCE = 5  # of a candidate vanishing point
_MAX_VISIBLE_DISSIMILARITY = 0.25  # a less similar edge match would appear as a stripe, so it only guides the solver
_MAX_STRAIGHT_ANGLE_RAD = 0.2
_MAX_EXPLAINED_ERROR = 0.2  # below this warp error along an edge, the edge needs no linking
_MAX_PREFERRED_WARP_ERROR = 0.5  # above this warp error, the linked edge takes precedence


def add_detected_structure(
    composite: StructureComposite, context: ContextWindow, levels: Sequence[PyramidLevel], encoder: FeatureEncoder
) -> None:
    """Add self-similarity warps and linked edges to `composite`, under any strokes that the user drew."""
    size = min(context.hole_size_px, math.sqrt(context.hole_mask.size) / _MIN_CONTEXT_HOLE_SIZES)

    def choose_level(target_size_px: int) -> int:
        """Return the index of the level at which the hole size is closest to `target_size_px`."""
        return min(max(round(math.log2(size / composite.downscale_factor / target_size_px)), 0), len(levels) - 1)

    @cache
    def get_band(level_index: int) -> BoundaryBand:
        return BoundaryBand(levels[level_index], composite.downscale_factor << level_index)

    @cache
    def get_source_mask(level_index: int) -> Mask:
        return min_pool_mask(context.source_mask, composite.downscale_factor << level_index)

    edge_level, search_level, finest_level, blend_level = map(
        choose_level, (_EDGE_HOLE_SIZE_PX, _SEARCH_HOLE_SIZE_PX, _REFINEMENT_HOLE_SIZE_PX, _BLEND_HOLE_SIZE_PX)
    )
    level, scale = levels[edge_level], composite.downscale_factor << edge_level
    gray, has_strokes = (
        np.ascontiguousarray(level.crop_to_target(level.sources.planes[0, ..., 0])),
        composite.confidence.any(),
    )
    search = SelfSimilaritySearch(composite.bbox, context.hole_mask, context.hole_size_px)

    def detect_lines() -> tuple[LineSegments, list[VanishingPoint]]:
        segments = detect_line_segments(gray, level.crop_to_target(level.source_known_mask), _MIN_SEGMENT_LENGTH_PX)
        return segments, [
            vanishing_point
            for vanishing_point in find_vanishing_points(segments)
            if vanishing_point.significance > _MIN_SIGNIFICANCE
        ]

    def search_warps() -> None:
        """Initialize `search` at the search level, and refine its warps at each level down to `finest_level`."""
        search.initialize(
            get_band(search_level),
            get_source_mask(search_level),
            _compute_rectifications(vanishing_points, scale, context.region_bbox),
        )
        for level_index in range(max(search_level - 1, finest_level), finest_level - 1, -1):
            if len(search.homographies):
                search.refine(get_band(level_index), get_source_mask(level_index))

    lines, _ = _run_in_parallel(detect_lines, lambda: (get_band(search_level), get_band(edge_level)))
    segments, vanishing_points = lines
    _, edge_matches = _run_in_parallel(
        search_warps, lambda: [] if has_strokes else link_edges(get_band(edge_level), segments, vanishing_points)
    )

    # Warps reproduce straight edges together with the content between them, but rarely follow a curve.
    top_curves, bottom_curves, guidance_curves = list[CurveSegment](), list[CurveSegment](), list[CurveSegment]()
    for curve, turning_angle, dissimilarity in edge_matches:
        error = search.estimate_error_along(curve.polyline.points)
        if error <= _MAX_EXPLAINED_ERROR:
            continue
        if dissimilarity > _MAX_VISIBLE_DISSIMILARITY or _is_axis_aligned(curve, scale):
            guidance_curves.append(curve)
        elif turning_angle > _MAX_STRAIGHT_ANGLE_RAD or error > _MAX_PREFERRED_WARP_ERROR:
            top_curves.append(curve)
        else:
            bottom_curves.append(curve)
    composite.add_curves(top_curves, scale)
    if len(search.homographies):
        composite.add_warps(
            compute_blend_fields(
                search.homographies,
                search.predict_error_grids(get_band(finest_level)),
                composite.bbox,
                get_band(blend_level),
                get_source_mask(blend_level),
                encoder,
            )
        )
    composite.add_curves(bottom_curves, scale)
    composite.add_curves(guidance_curves, scale, guidance_only=True)


def _run_in_parallel[First, Second](first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Call both functions in parallel, and return their results."""
    tasks: list[Callable[[], Any]] = [first, second]
    first_result, second_result = parallel_map(lambda task: task(), tasks)
    return first_result, second_result


def _is_axis_aligned(curve: CurveSegment, scale: int) -> bool:
    """Return whether `curve` is horizontal or vertical, so that translated patches reproduce it with their texture."""
    return bool(np.ptp(curve.polyline.points, axis=0).min() < scale)


def _compute_rectifications(vanishing_points: Sequence[VanishingPoint], scale: int, bbox: BBox) -> list[Float64Array]:
    """Return, for each pair of vanishing points, the affine rectification of their plane around `bbox`.

    `scale` converts the homogeneous (x, y, w) points to the full resolution of `bbox` and the results.
    """
    points = [make_rescaling(scale) @ vanishing_point.point for vanishing_point in vanishing_points]
    center = np.reshape(bbox_to_ltrb(bbox), (2, 2)).mean(axis=0)
    rectifications = []
    for first, second in combinations(points, 2):
        with suppress(np.linalg.LinAlgError):  # the bbox center is on the plane's vanishing line
            rectifications.append(compute_affine_rectification(first, second, center))
    return rectifications
