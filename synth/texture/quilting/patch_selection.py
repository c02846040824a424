"""Selection of one patch: coarse search, full-resolution refinement, then the candidate with the cheapest seam.

After Efros and Freeman's image quilting (2001), with the seams of Kwatra et al.'s graph-cut textures (2003).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synth.imaging.arrays import Mask
from synth.imaging.seams import GraphCut
from synth.neighbors.patches.windows import find_separated_minima
from synth.runtime.types import Float32Array, IndexArray
from synth.texture.canvas import Canvas, Corner
from synth.texture.quilting.coarse_grid import CoarseGrid
from synth.texture.quilting.constraints import PlacementConstraint
from synth.texture.quilting.exemplars import ORIENTATION, compute_log_cost
from synth.texture.quilting.guide import PatchGuide
from synth.texture.quilting.mirror_cost import compute_mirror_costs
from synth.texture.quilting.offset_cost import OffsetCost
from synth.texture.quilting.overlap import Overlap, PatchCoords

_MATCHES_PER_TRIAL = 5  # coarse matches refined per trial cut
_SEAM_WEIGHT = 0.6  # in a candidate's score; the remainder weights the overlap distance
_MAX_SCORE_DIFFERENCE = 0.03  # a candidate further behind the best rarely has the better seam
_TARGET_CONTEXT_BLOCKS = 320  # a context with twice as many blocks is subsampled
_MIN_SEPARATION_BLOCKS = 3  # keeps candidates from refining to the same position


class SelectionOptions(NamedTuple):
    """Options that affect patch selection in addition to the match and usage costs."""

    guide: PatchGuide | None = None
    constraints: Sequence[PlacementConstraint] = ()
    allows_continuation: bool = False  # a patch may continue its neighbor's source region
    trial_count: int = 2  # the maximum number of candidates whose seam is computed
    is_regular: bool = False  # the pattern is periodic, so seams should follow its joints


class PatchCandidate(NamedTuple):
    """A refined source position, with its overlap distance and its costs other than the match."""

    coords: PatchCoords
    distance: float
    prior_cost: float


class TrialCut(NamedTuple):
    """A candidate with its seam solved on the coarse grid. A lower `score` is better."""

    score: float
    coords: PatchCoords
    cut: GraphCut
    coarse_mask: Mask  # the blocks assigned to the new patch


class PatchSelector:
    """Selects and places the patch at one `corner`. `costs` holds the prior cost of each of `grid.patch_coords`."""

    def __init__(
        self,
        canvas: Canvas,
        grid: CoarseGrid,
        corner: Corner,
        costs: Float32Array,
        offset_cost: OffsetCost | None,
        options: SelectionOptions,
    ) -> None:
        self._canvas, self._grid, self._corner, self._options = canvas, grid, corner, options
        self._overlap = overlap = Overlap(canvas, grid, *corner)
        context_mask, block_mask = (
            overlap.known_mask[overlap.patch_bbox].copy(),
            overlap.block_pixel_counts > 0.75 * grid.block_size**2,
        )
        if options.guide:
            for mask in (context_mask, block_mask):  # the center may be replaced, so it is not matched
                mask[tuple(slice(size // 4, size - size // 4) for size in mask.shape)] = False
            costs += options.guide.compute_costs(overlap.region)
        if offset_cost:
            costs += offset_cost.compute_costs(overlap) + compute_mirror_costs(grid, overlap)
        for constraint in options.constraints:
            costs += constraint.compute_costs(corner)
        self.candidates = self._refine_candidates(*self._find_coarse_matches(block_mask, costs), context_mask)

    def evaluate_candidate(self, candidate: PatchCandidate) -> TrialCut:
        """Solve and score the seam of `candidate` on the coarse grid."""
        overlap, guide, coords = self._overlap, self._options.guide, candidate.coords
        cut = overlap.build_graph_cut(coords, self._options.is_regular)
        if guide:
            new_index = self._grid.exemplars.to_flat_indices(coords[0], *overlap.get_source_indices(coords))
            cut = cut._replace(unary_costs=guide.compute_gain(overlap.index, new_index, overlap.region))
        coarse_cut = cut.coarsen(self._grid.block_size)
        coarse_mask = coarse_cut.solve()
        score = (
            _SEAM_WEIGHT * coarse_cut.compute_cost(coarse_mask) / sum(self._grid.patch_shape)
            + (1 - _SEAM_WEIGHT) * candidate.distance
        )
        # The guide's gain can make the score negative, where the log cost is undefined.
        return TrialCut((score if guide else compute_log_cost(score)) + candidate.prior_cost, coords, cut, coarse_mask)

    def place_patch(self, trial: TrialCut, step: int) -> tuple[IndexArray, IndexArray]:
        """Refine the seam at full resolution and paste the patch.

        Returns sampled source coordinates of the added pixels and of the overwritten pixels.
        """
        overlap, exemplars, variant = self._overlap, self._grid.exemplars, trial.coords[0]
        write_mask, source_indices = (
            trial.cut.restrict_to_band(trial.coarse_mask, self._grid.block_size).solve(),
            overlap.get_source_indices(trial.coords),
        )
        self._canvas.paste(
            overlap.region,
            exemplars.to_flat_indices(variant, *source_indices),
            exemplars.layouts[variant, ORIENTATION],
            write_mask,
            step,
        )
        write_mask = write_mask[overlap.sample_slices]
        rows, columns = (
            indices[axis_slice][selected]
            for indices, axis_slice, selected in zip(
                source_indices, overlap.sample_slices, write_mask.nonzero(), strict=True
            )
        )
        added_coords = np.stack([np.full_like(rows, variant), rows, columns], axis=1)
        return added_coords, overlap.sample_coords[write_mask[overlap.known_mask[overlap.sample_slices]]]

    def _find_coarse_matches(self, context_mask: Mask, costs: Float32Array) -> tuple[IndexArray, Float32Array]:
        """Return the coordinates of the best matches on the blocks in `context_mask`, and their prior `costs`."""
        grid, overlap = self._grid, self._overlap
        if grid.sample_stride > grid.block_size:  # adjacent blocks are correlated, so a checkerboard suffices
            context_mask[::2, ::2] = context_mask[1::2, 1::2] = False
        context_mask.flat[
            np.delete(np.flatnonzero(context_mask), np.s_[:: max(context_mask.sum() // _TARGET_CONTEXT_BLOCKS, 1)])
        ] = False
        template = overlap.block_sums[..., grid.active_channels] / np.maximum(overlap.block_pixel_counts, 1)[..., None]
        score_map = grid.search.compute_distances(template, context_mask / (context_mask.sum(dtype=np.float32) or 1))
        scores = compute_log_cost(score_map.take(grid.flat_indices)) + costs
        score_map.fill(np.inf)
        score_map.put(grid.flat_indices, scores)
        best_indices = grid.flat_indices.searchsorted(
            find_separated_minima(score_map, _MATCHES_PER_TRIAL * self._options.trial_count, _MIN_SEPARATION_BLOCKS)
        )
        return grid.patch_coords[best_indices], costs[best_indices]

    def _refine_candidates(
        self, coarse_coords: IndexArray, costs: Float32Array, context_mask: Mask
    ) -> list[PatchCandidate]:
        """Refine `coarse_coords` at full resolution under the constraints, and return the best candidates in order."""
        # Avoids aliasing with the block grid.
        grid, refined_coords, stride = self._grid, coarse_coords.copy(), self._grid.block_size + 1
        radius = (grid.block_size // 2 + (grid.block_size > 1),) * 2
        for constraint in self._options.constraints:
            radius = constraint.snap_coords(refined_coords, self._corner, radius)
        taps = stride * np.argwhere(context_mask[::stride, ::stride])
        distances = self._overlap.refine_matches(refined_coords, taps, radius)
        for constraint in self._options.constraints:
            constraint.correct_drift(refined_coords, self._corner)
        for index, coords in enumerate(refined_coords.tolist()):
            if not grid.exemplars.is_valid_patch(coords, grid.patch_shape):
                refined_coords[index] = coarse_coords[index]
                distances[index] = self._overlap.refine_matches(refined_coords[index : index + 1], taps, (0, 0))[0]
        scores = compute_log_cost(distances) + costs
        best_indices = np.argsort(scores, kind="stable")[: self._options.trial_count if context_mask.any() else 1]
        best_indices = best_indices[scores[best_indices] <= scores[best_indices[0]] + _MAX_SCORE_DIFFERENCE]
        return list(
            map(
                PatchCandidate,
                refined_coords[best_indices].tolist(),
                distances[best_indices].tolist(),
                costs[best_indices].tolist(),
                strict=True,
            )
        )
