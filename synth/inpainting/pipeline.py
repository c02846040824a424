"""Inpainting of one hole region: crop its context, detect structure, run the solver and write the result."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synth.imaging.morphology import dilate, max_pool_mask
from synth.imaging.poisson import solve_laplace
from synth.inpainting.atlas import Exemplar, SourceAtlas
from synth.inpainting.context import ContextWindow, InpaintingProblem, extract_context_window
from synth.inpainting.features import FeatureEncoder
from synth.inpainting.pyramid import Guidance, PyramidLevel, build_pyramid_levels
from synth.inpainting.regions import HoleRegion
from synth.inpainting.solver import Solution, Solver
from synth.inpainting.structure.composite import StructureComposite
from synth.inpainting.structure.detection import add_detected_structure
from synth.inpainting.structure.strokes import trace_stroke_curves
from synth.neighbors.patches.patchmatch import PATCH_SIZE
from synth.runtime.progress import ProgressCallback, scale_progress
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array, IndexArray

_MAX_COARSEST_RADIUS_PX = 10  # hole radius at the coarsest level, so that patches span the hole
_MAX_SOLVER_PIXELS = 4e6  # a larger context is solved downscaled, and its high frequencies are restored afterward
_STROKE_DILATION_PX = 3
_SETUP_PROGRESS_FRACTION = 0.4
_PIXELS_PER_TASK = 2**16


class InpaintingStats(NamedTuple):
    """The mean patch distance of a fill, and the contribution of each exemplar."""

    energy: float
    source_fractions: Sequence[float] = ()  # fraction of the hole copied from each exemplar


def inpaint_region(
    problem: InpaintingProblem,
    region: HoleRegion,
    use_exemplars: bool,
    diversity_penalties: dict[int, Float32Array],
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> InpaintingStats:
    """Inpaint `region` in place in `problem.images`.

    If `use_exemplars` is False, the exemplars are used only if the context has no source pixels. `diversity_penalties`
    maps pyramid levels to penalties on the sources of earlier fills of this region. Only the first fill follows the
    detected structure, so that the alternatives differ from it.
    """
    context = extract_context_window(problem, region)
    known_mask, source_mask = context.known_mask, context.source_mask
    if problem.stroke_mask is not None:  # pixels under the strokes are propagated separately
        off_stroke_mask = ~dilate(problem.stroke_mask[context.bbox], _STROKE_DILATION_PX)
        if (source_mask & off_stroke_mask).any():
            known_mask, source_mask = known_mask & off_stroke_mask, source_mask & off_stroke_mask
    exemplars = [
        Exemplar(context.images, source_mask),
        *(problem.exemplars if use_exemplars or not source_mask.any() else ()),
    ]
    area = sum(exemplar.source_mask.size for exemplar in exemplars)
    factor = max(1, min(math.ceil((area / _MAX_SOLVER_PIXELS) ** 0.5), int(region.radius_px / PATCH_SIZE)))
    level_count = 1 + max(0, math.ceil(math.log2(region.radius_px / factor / _MAX_COARSEST_RADIUS_PX)))
    atlas = SourceAtlas(exemplars, known_mask, factor, 2**level_count)
    levels = build_pyramid_levels(
        atlas.planes, atlas.known_mask, atlas.source_mask, max_pool_mask(context.hole_mask, factor), level_count
    )
    progress(_SETUP_PROGRESS_FRACTION / 4)
    if not levels:  # too few valid source patches
        _inpaint_harmonic(context, region, atlas.encoder, problem.label_map_indices)
        progress(1.0)
        return InpaintingStats(0.0)

    guides, composite = _build_guidance(problem, region, context, atlas, levels, is_first_fill=not diversity_penalties)
    solver_progress = scale_progress(progress, _SETUP_PROGRESS_FRACTION, 1)
    solution = Solver(
        levels,
        atlas.encoder.channel_roles,
        region.radius_px / factor,
        guides,
        diversity_penalties,
        rng,
        solver_progress,
    ).solve()

    def write_rows(start: int, stop: int) -> IndexArray:
        """Write rows `start:stop` of the region, and return the pixel count from each exemplar."""
        progress(1.0)  # lets the callback cancel
        y, x = np.divmod(np.flatnonzero(region.write_mask[start:stop]), region.write_mask.shape[1])
        y, x = y + context.region_bbox[0].start + start, x + context.region_bbox[1].start
        return _write_pixels(solution, atlas, composite, problem.label_map_indices, y, x)

    counts = sum(
        parallel_map_ranges(write_rows, len(region.write_mask), 1 + _PIXELS_PER_TASK // region.write_mask.shape[1]),
        np.zeros(1),
    )
    return InpaintingStats(solution.energy, (counts[1:] / region.area_px).tolist())


def _inpaint_harmonic(
    context: ContextWindow, region: HoleRegion, encoder: FeatureEncoder, label_map_indices: Sequence[int]
) -> None:
    """Fill `region` in place by harmonic interpolation, and label maps from the nearest known pixel."""
    bbox, write_mask = context.region_bbox, region.write_mask
    values = solve_laplace(encoder.to_values(context.images), ~context.known_mask)
    for image, pixels in zip(context.images, encoder.to_images(values[bbox][write_mask]), strict=True):
        image[bbox][write_mask] = pixels
    for index in label_map_indices:
        from scipy.ndimage import distance_transform_edt

        rows, columns = distance_transform_edt(~context.known_mask, return_distances=False, return_indices=True)
        context.images[index][bbox][write_mask] = context.images[index][rows, columns][bbox][write_mask]


def _build_guidance(
    problem: InpaintingProblem,
    region: HoleRegion,
    context: ContextWindow,
    atlas: SourceAtlas,
    levels: Sequence[PyramidLevel],
    is_first_fill: bool,
) -> tuple[dict[int, Guidance], StructureComposite | None]:
    """Return the solver's guidance by level index, and the structure composite, if any, to blend over its result."""
    detect_structure = is_first_fill and region.radius_px >= PATCH_SIZE - 2 and problem.guide_image is None
    if not (detect_structure or problem.guide_image is not None or problem.stroke_mask is not None):
        return {}, None
    composite = StructureComposite(context, atlas.encoder, atlas.downscale_factor, levels)
    if problem.guide_image is not None:
        composite.set_image(problem.guide_image[context.bbox])
    if problem.stroke_mask is not None:
        composite.add_curves(
            trace_stroke_curves(
                problem.stroke_mask[context.bbox], context.images[0], context.source_mask, context.hole_mask
            ),
            1,
        )
    if detect_structure:
        add_detected_structure(composite, context, levels, atlas.encoder)
    if not composite.confidence[context.hole_mask[composite.bbox]].any():
        return {}, None
    guides = list(enumerate(composite.build_guidance()))
    if problem.guide_image is None:
        return dict(guides), composite
    coarsest_guides = guides[-problem.guided_level_count :]
    return {index: guide._replace(fixed_mask=np.zeros_like(guide.fixed_mask)) for index, guide in coarsest_guides}, None


def _write_pixels(
    solution: Solution,
    atlas: SourceAtlas,
    composite: StructureComposite | None,
    label_map_indices: Sequence[int],
    y: IndexArray,
    x: IndexArray,
) -> IndexArray:
    """Write the solution at the integer context coordinates (y, x). Return the pixel count from each exemplar."""
    factor, canvas = atlas.downscale_factor, solution.canvas
    rows, columns = y // factor - solution.top, x // factor - solution.left
    flat_indices = rows * canvas.shape[2] + columns
    values = atlas.encoder.decode(canvas.reshape(len(canvas), -1, 4).take(flat_indices, axis=1))
    offsets = solution.offsets.take(solution.best_patch_index.take(flat_indices), axis=0)
    rows, columns = rows + offsets[:, 0], columns + offsets[:, 1]
    if factor > 1:
        values += atlas.compute_high_frequency(rows, columns, y % factor, x % factor)
    if composite:
        composite.composite_over(values, y, x)
    for image, pixels in zip(atlas.exemplars[0].images, atlas.encoder.to_images(values), strict=True):
        image[y, x] = pixels
    for index in label_map_indices:
        atlas.exemplars[0].images[index][y, x] = atlas.gather_pixels(rows, columns, y % factor, x % factor)[index]
    return np.bincount(atlas.find_exemplar_indices(rows), minlength=len(atlas.exemplars))
