"""The three quilting modes: covering a canvas, following a guide, and making the borders of an image tile."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from synth.geometry.lattice import Lattice
from synth.runtime.progress import ProgressCallback, scale_progress
from synth.runtime.types import Float32Array, Float64Array
from synth.texture.blending import MAX_BLEND_RADIUS_PX
from synth.texture.canvas import EMPTY_INDEX, Canvas, Corner
from synth.texture.examples import ExampleSet
from synth.texture.indexing import Shape
from synth.texture.quilting.coarse_grid import CoarseGrid
from synth.texture.quilting.constraints import LatticeConstraint, PlacementConstraint, StripConstraint
from synth.texture.quilting.exemplars import Exemplars
from synth.texture.quilting.guide import PatchGuide
from synth.texture.quilting.layout import (
    LATTICE_MARGIN_FRACTION,
    MARGIN_FRACTION,
    WIDE_OVERLAP_FRACTION,
    QuiltPlan,
    clamp_patch_shape,
    compute_patch_starts,
)
from synth.texture.quilting.patch_selection import SelectionOptions
from synth.texture.quilting.placement import Quilter

_BORDER_PATCH_LENGTH_FRACTION = 0.3  # of the image size, along the border
_BORDER_WIDTH_FRACTION = 1 / 8  # of the image size; `tile` changes nothing farther from a border
_BORDER_BLEND_FRACTION = 1 / 32  # of the shorter image axis; the part of the border reserved for blending
_BORDER_TRIAL_COUNT = 8  # border patches are few, and each is constrained on both sides
_MIN_GUIDED_PATCH_FRACTION = 1 / 16  # of the example size
_MIN_GUIDED_PATCH_PX = 12
_MAX_GUIDED_PATCHES_PER_AXIS = 48
_MAX_GUIDE_ERROR = 0.1  # a region with a lower mean squared guide error is not requilted
_MIN_VALID_PATCH_FRACTION = 0.3  # of an example's patches, after applying the exclusion mask
_SHRINK_FACTOR = 0.85  # of the patch size, per attempt
_MAX_LATTICE_SHRINK_STEPS = 5


def quilt_texture(
    examples: ExampleSet, plan: QuiltPlan, lattice: Lattice | None, seed: int, progress: ProgressCallback
) -> Canvas:
    """Cover a new canvas with patches. With `plan.border_seed`, the border patches are placed first and frozen."""
    rng = np.random.default_rng(seed)
    border_rng = rng if plan.border_seed is None else np.random.default_rng([plan.border_seed, 1])
    exemplars = Exemplars(examples.erode_masks_for_blending(plan.blend))
    origin = border_rng.random(2) * exemplars.min_shape
    grid, constraints = _build_constrained_grid(
        exemplars,
        plan.choose_patch_shape(examples),
        LATTICE_MARGIN_FRACTION if lattice else MARGIN_FRACTION,
        plan,
        lattice,
        origin,
    )
    corners = plan.compute_patch_corners(grid.patch_shape)
    canvas = Canvas(plan.shape, plan.wrap)
    canvas.blend_radius_px = plan.compute_blend_radius(grid.patch_shape)
    quilter = Quilter(canvas, grid, SelectionOptions(constraints=constraints, is_regular=bool(lattice)))
    example_by_corner = None
    if len(examples.materials) > 1:
        example_by_corner = dict(
            zip(corners, border_rng.permutation(len(corners)) % len(examples.materials), strict=True)
        )
    border_corners = (
        [] if plan.border_seed is None else [corner for corner in corners if _is_on_border(corner, corners[0], plan)]
    )
    border_fraction = len(border_corners) / len(corners)
    quilter.place_patches(border_corners, border_rng, scale_progress(progress, 0, border_fraction), example_by_corner)
    # Freeze more than the blend radius, so that blending cannot make the border depend on `seed`.
    canvas.frozen_border_px = canvas.blend_radius_px + 2 if border_corners else 0
    quilter.place_patches(
        sorted(set(corners) - set(border_corners)),
        rng,
        scale_progress(progress, border_fraction, 1),
        example_by_corner,
        has_fixed_boundary=bool(border_corners),
    )
    return canvas


def quilt_guided_texture(
    examples: ExampleSet,
    plan: QuiltPlan,
    guide_maps: tuple[Float32Array, Float32Array],
    seed: int,
    progress: ProgressCallback,
) -> Canvas:
    """Quilt with large patches, then halve the patch size repeatedly and requilt where the guide error is high."""
    rng, exemplars = np.random.default_rng(seed), Exemplars(examples.erode_masks_for_blending(plan.blend))
    grid = _build_grid(
        exemplars, plan.choose_patch_shape(examples), 0, 0 if plan.patch_size else _MIN_VALID_PATCH_FRACTION
    )
    plan.check_patch_count(grid.patch_shape)
    canvas = Canvas(plan.shape, plan.wrap)
    min_patch_size = max(
        _MIN_GUIDED_PATCH_PX,
        _MIN_GUIDED_PATCH_FRACTION * min(exemplars.min_shape),
        np.prod(canvas.shape) ** 0.5 / _MAX_GUIDED_PATCHES_PER_AXIS,
    )
    pass_count = 1 + max(0, round(np.log2(min(grid.patch_shape) / min_patch_size)))
    for pass_index in range(pass_count):
        if pass_index:
            grid = _build_grid(exemplars, [size / 2 for size in grid.patch_shape], 0, 0)
        guide = PatchGuide(grid, *guide_maps)
        corners = plan.compute_patch_corners(grid.patch_shape)
        if pass_index:
            regions = (canvas.get_region(y, x, grid.patch_shape) for y, x in corners)
            errors = [guide.compute_squared_error(canvas.index[region], region).mean() for region in regions]
            corners = [corner for corner, error in zip(corners, errors, strict=True) if error > _MAX_GUIDE_ERROR]
        pass_progress = scale_progress(
            progress, (2**pass_index - 1) / (2**pass_count - 1), (2 ** (pass_index + 1) - 1) / (2**pass_count - 1)
        )
        Quilter(
            canvas,
            grid,
            SelectionOptions(guide, allows_continuation=pass_index > 0, trial_count=2 if pass_index else 4),
        ).place_patches(corners, rng, pass_progress)
    # Use the radius of the smallest patches; a larger one would blur the guide's edges.
    canvas.blend_radius_px = plan.compute_blend_radius(grid.patch_shape)
    return canvas


def quilt_tile_borders(
    examples: ExampleSet, plan: QuiltPlan, lattice: Lattice | None, seed: int, progress: ProgressCallback
) -> Canvas:
    """Fill a canvas with the center crop of the example, and quilt patches over its wrapping edges."""
    rng, exemplars, canvas = (
        np.random.default_rng(seed),
        Exemplars(examples.erode_masks_for_blending(plan.blend)),
        Canvas(plan.shape, plan.wrap),
    )
    origin = np.subtract(examples.shapes[0], plan.shape) // 2
    canvas.index[:] = exemplars.to_flat_indices(0, *map(np.arange, origin, origin + plan.shape, strict=True))
    canvas.blend_radius_px = (
        int(np.clip(_BORDER_BLEND_FRACTION * min(plan.shape), 1, MAX_BLEND_RADIUS_PX)) if plan.blend else 0
    )
    for axis in np.flatnonzero(plan.wrap):
        sizes = [_BORDER_PATCH_LENGTH_FRACTION * size for size in plan.shape]
        sizes[axis] = 2 * (int(_BORDER_WIDTH_FRACTION * plan.shape[axis]) - canvas.blend_radius_px)
        patch_shape = clamp_patch_shape(np.minimum(sizes, exemplars.min_shape).tolist())
        grid, constraints = _build_constrained_grid(exemplars, patch_shape, 0, plan, lattice, origin)
        np.moveaxis(canvas.index, axis, 0)[[-1, 0][: grid.patch_shape[axis]]] = EMPTY_INDEX
        normal_starts = [-((grid.patch_shape[axis] + 1) // 2)]
        tangent_starts = compute_patch_starts(
            plan.shape[1 - axis], grid.patch_shape[1 - axis], plan.wrap[1 - axis], WIDE_OVERLAP_FRACTION
        )
        corners = list(product(normal_starts, tangent_starts) if axis == 0 else product(tangent_starts, normal_starts))
        quilter = Quilter(
            canvas,
            grid,
            SelectionOptions(constraints=constraints, trial_count=_BORDER_TRIAL_COUNT, is_regular=bool(lattice)),
        )
        quilter.place_patches(corners, rng, scale_progress(progress, axis / 2, (axis + 1) / 2), has_fixed_boundary=True)
    return canvas


def _is_on_border(corner: Corner, first_corner: Corner, plan: QuiltPlan) -> bool:
    """Return whether the patch at `corner` straddles a wrapping edge, as the one at `first_corner` does."""
    return any(wraps and start == edge for start, edge, wraps in zip(corner, first_corner, plan.wrap, strict=True))


def _build_constrained_grid(
    exemplars: Exemplars,
    patch_shape: Shape,
    margin_fraction: float,
    plan: QuiltPlan,
    lattice: Lattice | None,
    origin: Float64Array,
) -> tuple[CoarseGrid, list[PlacementConstraint]]:
    """Build the search grid and its lattice and strip constraints. `origin` is as for `LatticeConstraint`.

    Unless `plan.patch_size` is set, `patch_shape` shrinks until enough patches are valid and then, for at most
    `_MAX_LATTICE_SHRINK_STEPS` steps, until they cover every lattice phase.
    """
    constraints: list[PlacementConstraint] = []
    grid = _build_grid(exemplars, patch_shape, margin_fraction, 0 if plan.patch_size else _MIN_VALID_PATCH_FRACTION)
    if lattice:
        constraint = LatticeConstraint(grid, lattice, plan.shape, plan.wrap, origin)
        for _ in range(0 if plan.patch_size else _MAX_LATTICE_SHRINK_STEPS):
            if constraint.covers_all_phases():
                break
            sizes = [
                size * (1 if axis == plan.strip_axis else _SHRINK_FACTOR) for axis, size in enumerate(grid.patch_shape)
            ]
            grid = _build_grid(exemplars, sizes, margin_fraction, 0)
            constraint = LatticeConstraint(grid, lattice, plan.shape, plan.wrap, origin)
        constraint.align_variants()
        constraints.append(constraint)
    if plan.strip_axis is not None:
        constraints.append(StripConstraint(grid, plan.strip_axis, plan.shape[plan.strip_axis]))
    return grid, constraints


def _build_grid(
    exemplars: Exemplars, sizes: Sequence[float], margin_fraction: float, min_valid_fraction: float
) -> CoarseGrid:
    """Build the search grid for patches of `sizes` = (height, width) pixels.

    The patch shrinks, down to 1x1, until more than `min_valid_fraction` of the patches are valid.
    """
    grid = CoarseGrid(exemplars, (max(1, int(sizes[0])), max(1, int(sizes[1]))), margin_fraction)
    if grid.min_valid_fraction > min_valid_fraction or grid.patch_shape == (1, 1):
        return grid
    return _build_grid(
        exemplars, [size * _SHRINK_FACTOR for size in grid.patch_shape], margin_fraction, min_valid_fraction
    )
