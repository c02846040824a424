"""Coarse-to-fine inpainting of one hole by alternating patch matching and voting (Wexler, Shechtman and Irani 2007).

The constants were tuned with perceptual scores on photos with generated holes, and by visual inspection of real
removals. Coordinates are integer (y, x) array indices, and a patch is identified by its top-left corner.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synth.imaging.morphology import dilate_3x3
from synth.imaging.poisson import solve_laplace
from synth.imaging.pyramid import downscale_local_mean, upsample_2x
from synth.inpainting.initialization import interpolate_along_edges
from synth.inpainting.large_holes import compute_large_hole_weight, compute_row_means, snap_to_valid_patches
from synth.inpainting.pyramid import Guidance, PyramidLevel, compute_distance_weights
from synth.inpainting.voting import (
    PatchVotes,
    make_gaussian_window,
    reconstruct_from_best_patch,
    reconstruct_from_weighted_mean,
)
from synth.neighbors.patches.patchmatch import (
    PATCH_SIZE,
    PENALTY_BLOCK_SIZE,
    MatchCosts,
    PatchDistance,
    run_patchmatch_pass,
)
from synth.runtime.progress import ProgressCallback
from synth.runtime.types import Float32Array, Int32Array

# Weights by channel role: brightness, texture, direction, color, data. Voting corrects a brightness offset.
_ZERO_MEAN_WEIGHTS = (1, 4, 1.5, 5, 1)
_MEAN_WEIGHTS = (0.1, 2, 3, 1, 0.5)
_TEXTURE_LOSS_WEIGHTS = (0, 8, 0, 0, 0)  # else smooth patches match best wherever the canvas is blurred
_VISIBLE_WEIGHTS = (1, 0, 0, 1, 1)  # selects the channels that decode to pixel values
_DISTANCE_FLOOR = 0.002
_X_OFFSET_COST = 0.2  # per hole radius between a patch and its source
_Y_OFFSET_COST = 0.5
_LARGE_HOLE_Y_OFFSET_COST = 12  # minimum cost per image height, for large holes
_EXTERNAL_SOURCE_COST = 0.4  # of a patch from another image
_LOCAL_SEARCH_RADII = 4  # in hole radii
_REUSE_PENALTY = 0.1  # for each use of a source beyond the first
_DIVERSITY_PENALTY = 0.5  # on the sources of earlier fills
_DIVERSITY_LEVEL_COUNT = 2  # coarsest levels to which the penalty applies

_COARSEST_ITERATIONS = 12
_COARSEST_SEARCH_RADIUS_PX = 64
_ITERATIONS_BY_STRIDE = {1: 8, 2: 8, 4: 3}  # large levels only repair seams
_MAX_FINEST_ITERATIONS = 4
_SEARCH_RADIUS_PX = 16
# Fraction of the mean color offset that a vote applies, coarsest level first. A full offset lets colors drift while
# the layout forms; a partial one at fine levels turns smooth tone changes between two sources into steps.
_COLOR_OFFSET_FRACTIONS = (0.9, 0.96, 1.0)
_VOTE_WINDOW = make_gaussian_window(4)
_FINAL_VOTE_WINDOW = make_gaussian_window(2)
_GUIDANCE_WEIGHT = np.float32(0.5)
_ROW_PRIOR_DISTANCE = 0.1  # boundary distance, in image heights, beyond which row means outweigh the boundary
_ROW_PRIOR_WEIGHT = 0.3
_EDGE_CONFIDENCE_EXPONENTS = (2, 4, 16)  # coarsest level first: fewer edges guide each finer level
_DETAIL_GAIN_BY_STRIDE = {1: 1.0, 2: 0.75, 4: 0.5}  # averaging loses more detail when more votes overlap


class Solution(NamedTuple):
    """The solved feature planes and nearest-neighbor field of the finest level."""

    canvas: Float32Array  # of the finest level
    top: int  # position of the canvas in the source atlas
    left: int
    best_patch_index: Int32Array  # the patch that provides each pixel's detail
    offsets: Int32Array  # (n, 2): (dy, dx) from each patch's corner in the canvas to its match in the source atlas
    energy: float  # mean patch distance


class Solver:
    """Coarse-to-fine patch-based solver for one hole.

    `channel_roles` gives the role of each feature channel, `radius` is the hole radius in pixels of the finest level,
    and `guides` maps level indices to guidance. `diversity_penalties` maps level indices to penalties on the sources of
    earlier solutions. If it is not empty, the initialization is biased in a random direction. Solving adds the sources
    of this solution to it.
    """

    def __init__(
        self,
        levels: Sequence[PyramidLevel],
        channel_roles: NDArray[np.intp],
        radius: float,
        guides: Mapping[int, Guidance],
        diversity_penalties: dict[int, Float32Array],
        rng: np.random.Generator,
        progress: ProgressCallback,
    ) -> None:
        self._levels, self._radius, self._guides, self._diversity_penalties = (
            levels,
            max(radius, PATCH_SIZE),
            guides,
            diversity_penalties,
        )
        self._rng, self._progress = rng, progress
        self._large_hole_weight = compute_large_hole_weight(levels[0].image_hole_mask)
        self._bias_angle = rng.uniform(0, 2 * np.pi) if diversity_penalties else None
        self._weights = [
            np.array(row, np.float32)[channel_roles]
            for row in (_ZERO_MEAN_WEIGHTS, _MEAN_WEIGHTS, _TEXTURE_LOSS_WEIGHTS)
        ]
        self._visible_weights = np.array(_VISIBLE_WEIGHTS, np.float32)[channel_roles]
        pass_counts = [
            self._get_iteration_count(level_index) + 1 + (level_index == 0) for level_index in range(len(levels))
        ]
        self._total_patch_count, self._matched_patch_count = (
            sum(n * len(level.targets.corners) for n, level in zip(pass_counts, levels, strict=True)),
            0,
        )

    def solve(self) -> Solution:
        """Alternate matching and voting at each level, from coarsest to finest."""
        coarsest_index = len(self._levels) - 1
        for level_index in range(coarsest_index, -1, -1):
            self._set_up_level(level_index)
            guide, guidance_weight = self._build_prior(level_index)
            if level_index == coarsest_index:
                self._canvas = guide.copy()
                self._matches: Int32Array = np.full((len(self._level.targets.corners), 2), -PATCH_SIZE, np.int32)
                self._match_patches(_COARSEST_SEARCH_RADIUS_PX, reverse=True)
            else:
                self._upsample_solution(
                    self._levels[level_index + 1], guide if guidance_weight is None else guide.copy()
                )
            usage = None
            for iteration in range(self._get_iteration_count(level_index)):
                self._update_canvas(
                    self._match_patches(
                        _COARSEST_SEARCH_RADIUS_PX if level_index == coarsest_index else _SEARCH_RADIUS_PX,
                        reverse=iteration % 2 == 1,
                    ),
                    1,
                )
                if guidance_weight is not None:
                    self._canvas += guidance_weight * (guide - self._canvas)
                if self._level.stride < PENALTY_BLOCK_SIZE and (level_index or coarsest_index):
                    # Damping prevents oscillation.
                    usage = (
                        self._compute_source_usage() if usage is None else (usage + self._compute_source_usage()) / 2
                    )
                    self._penalties: Float32Array = self._base_penalties + np.float32(_REUSE_PENALTY) * (
                        usage - 1
                    ).clip(0)
            if coarsest_index - level_index < _DIVERSITY_LEVEL_COUNT:
                local_usage = 4 * upsample_2x(
                    downscale_local_mean(self._compute_source_usage()), self._previous_penalties.shape
                )
                self._diversity_penalties[level_index] = (
                    np.float32(_DIVERSITY_PENALTY) * local_usage.clip(max=1)
                ).clip(self._previous_penalties)
        return self._build_solution()

    def _get_iteration_count(self, level_index: int) -> int:
        """Return the number of match-and-vote iterations at a level, reduced if guidance fixes most of its hole."""
        iteration_count = (
            _COARSEST_ITERATIONS
            if level_index == len(self._levels) - 1
            else _ITERATIONS_BY_STRIDE[self._levels[level_index].stride]
        )
        iteration_count = iteration_count if level_index else min(iteration_count, _MAX_FINEST_ITERATIONS)
        if guide := self._guides.get(level_index):  # fixed pixels need no search
            free_fraction = 1 - np.count_nonzero(guide.fixed_mask) / np.count_nonzero(
                self._levels[level_index].hole_mask
            )
            return min(iteration_count, 1 + int(2 * free_fraction * iteration_count))
        return iteration_count

    def _set_up_level(self, level_index: int) -> None:
        """Make a level current, and set up its patch distance, source penalties and vote weights."""
        level, guide = self._levels[level_index], self._guides.get(level_index)
        self._level = level = level.fix_pixels(guide.fixed_mask) if guide else level
        radius = self._radius / 2**level_index
        self._offset_weights = self._visible_weights * np.float32(
            _COLOR_OFFSET_FRACTIONS[min(len(self._levels) - 1 - level_index, len(_COLOR_OFFSET_FRACTIONS) - 1)]
        )
        zero_mean_weights, mean_weights, texture_loss_weights = self._weights
        spatial_terms = (
            _X_OFFSET_COST / radius,
            max(
                _Y_OFFSET_COST / radius,
                self._large_hole_weight * _LARGE_HOLE_Y_OFFSET_COST / level.sources.internal_row_count,
            ),
            _EXTERNAL_SOURCE_COST,
            int(_LOCAL_SEARCH_RADII * radius) + PATCH_SIZE,
        )
        self._patch_distance = PatchDistance(
            zero_mean_weights, mean_weights, texture_loss_weights, _DISTANCE_FLOOR, *spatial_terms
        )
        grid_shape = tuple(size // PENALTY_BLOCK_SIZE + 1 for size in level.sources.valid_patch_mask.shape)
        previous = self._diversity_penalties.get(level_index)
        self._previous_penalties: Float32Array = (
            previous if previous is not None and previous.shape == grid_shape else np.zeros(grid_shape, np.float32)
        )
        self._base_penalties = self._previous_penalties.copy()
        if level.missing_fraction is not None:
            missing_fraction = np.pad(downscale_local_mean(level.missing_fraction, PENALTY_BLOCK_SIZE), (0, 1), "edge")
            self._base_penalties += missing_fraction[: grid_shape[0], : grid_shape[1]]
        self._penalties = self._base_penalties
        centers = level.targets.corners + PATCH_SIZE // 2
        self._distance_weights = compute_distance_weights(level.boundary_distance[centers[:, 0], centers[:, 1]])

    def _build_prior(self, level_index: int) -> tuple[Float32Array, Float32Array | None]:
        """Return the expected canvas, and the per-pixel weight (or None) for blending each voting result toward it."""
        level, coarser_level_count = self._level, len(self._levels) - 1 - level_index
        expected, guidance_weight = level.extract_canvas(level.sources.planes), None
        uses_edge_prior = level_index > 0 and coarser_level_count < len(_EDGE_CONFIDENCE_EXPONENTS)
        guide = self._guides.get(level_index)
        if guide:
            np.copyto(expected, guide.planes, where=guide.fixed_mask[..., None])
        if (
            (uses_edge_prior or not coarser_level_count)
            and level.hole_mask.any()
            and not (guide and guide.confidence[level.hole_mask].min() == 1)
        ):
            edge_confidence = interpolate_along_edges(
                level, self._levels[max(level_index - 1, 0)], expected, self._bias_angle
            )
            guidance_weight = (
                np.repeat(
                    _GUIDANCE_WEIGHT * edge_confidence[..., None] ** _EDGE_CONFIDENCE_EXPONENTS[coarser_level_count],
                    4,
                    axis=2,
                )
                if uses_edge_prior
                else None
            )
            if self._large_hole_weight:
                row_means = compute_row_means(
                    level.crop_to_target(level.sources.planes, axis=1), level.crop_to_target(level.source_known_mask)
                )
                squared_distance = (
                    level.boundary_distance / np.float32(_ROW_PRIOR_DISTANCE * level.sources.internal_row_count)
                ) ** 2
                row_weight = (self._large_hole_weight * squared_distance / (1 + squared_distance) * level.hole_mask)[
                    ..., None
                ] * level.extract_canvas(row_means.confidence)[0]
                expected += row_weight * (level.extract_canvas(row_means.means) - expected)
                guidance_weight = (
                    None if guidance_weight is None else np.maximum(guidance_weight, row_weight * _ROW_PRIOR_WEIGHT)
                )
        if guide:
            guidance_weight = _GUIDANCE_WEIGHT * guide.confidence + (
                0 if guidance_weight is None else guidance_weight * (1 - guide.confidence)
            )
            expected += (
                _GUIDANCE_WEIGHT * guide.confidence / (guidance_weight + 1e-9)
                if coarser_level_count
                else guide.confidence
            ) * (guide.planes - expected)
        return expected, guidance_weight

    def _match_patches(self, search_radius: int, reverse: bool = False) -> MatchCosts:
        """Run one PatchMatch pass, which updates the matches in place, and report progress.

        `search_radius` bounds the random search in pixels, and `reverse` reverses the scan order.
        """
        level, rng_key = self._level, int(self._rng.integers(2**62))
        problem = level.sources, level.targets, self._canvas, self._patch_distance, self._penalties
        costs = run_patchmatch_pass(
            *problem, self._matches, rng_key=rng_key, search_radius=search_radius, reverse=reverse
        )
        self._matched_patch_count += len(self._matches)
        self._progress(self._matched_patch_count / self._total_patch_count)
        return costs

    def _build_votes(self, distances: Float32Array, color_offsets: Float32Array, exponent: float) -> PatchVotes:
        """Build votes whose weights decrease with patch distance and with distance from the hole boundary.

        A weight is proportional to the patch distance raised to `-exponent`, so 0 ignores the patch distances.
        """
        similarity = (distances / distances.mean() + np.float32(0.01)) ** np.float32(-exponent)  # 0.01 bounds the ratio
        return PatchVotes(
            self._level.targets.corners, self._matches, color_offsets, self._distance_weights * similarity
        )

    def _update_canvas(self, costs: MatchCosts, exponent: float) -> None:
        """Set the hole pixels of the canvas to the weighted mean of the matched patches.

        `exponent` is passed to `_build_votes`.
        """
        votes = self._build_votes(costs.distances, costs.mean_offsets * self._offset_weights, exponent)
        reconstruct_from_weighted_mean(
            self._level.sources.planes, votes, _VOTE_WINDOW, self._level.hole_mask, self._canvas
        )

    def _compute_source_usage(self) -> Float32Array:
        """Return how many times each block of the source atlas is copied, normalized by area."""
        blocks, shape = self._matches // PENALTY_BLOCK_SIZE, self._previous_penalties.shape
        counts = np.bincount(blocks[:, 0] * shape[1] + blocks[:, 1], minlength=self._previous_penalties.size)
        return counts.reshape(shape).astype(np.float32) * np.float32((self._level.stride / PENALTY_BLOCK_SIZE) ** 2)

    def _upsample_solution(self, coarse: PyramidLevel, canvas: Float32Array) -> None:
        """Initialize the current level by upsampling the canvas and the matches of the `coarse` level.

        `canvas` holds the known pixels of the current level. Its hole is overwritten, and it becomes the current
        canvas.
        """
        fine = self._level
        corner = fine.targets.top - 2 * coarse.targets.top, fine.targets.left - 2 * coarse.targets.left
        for plane, coarse_plane in zip(canvas, self._canvas, strict=True):
            np.copyto(
                _view_as_scalars(plane),
                _view_as_scalars(upsample_2x(coarse_plane, plane.shape, corner)),
                where=fine.hole_mask,
            )
        # The corner of a coarse patch concentric with each fine patch, in fine pixels from the coarse canvas origin.
        positions = fine.targets.corners + np.array(corner, np.int32) - PATCH_SIZE // 2
        grid_coords = np.clip(
            (positions + coarse.stride) // (2 * coarse.stride), 0, np.array(coarse.patch_index_grid.shape) - 1
        )
        parents = coarse.patch_index_grid[grid_coords[:, 0], grid_coords[:, 1]]
        self._matches = 2 * (self._matches - coarse.targets.corners).take(parents, axis=0) + positions + PATCH_SIZE // 2
        if coarse.missing_fraction is not None:
            self._matches = snap_to_valid_patches(self._matches, fine.sources, self._rng)
        self._canvas = canvas
        self._update_canvas(self._match_patches(0), 0)  # distances to a blurred canvas are uninformative

    def _build_solution(self) -> Solution:
        """Combine low frequencies from the mean of the votes with high frequencies from the best vote."""
        level, canvas, source_planes = self._level, self._canvas, self._level.sources.planes
        distances, color_offsets = self._match_patches(2)
        votes = self._build_votes(distances, color_offsets, 1.5)

        # Voting on the boundary too measures the color discontinuity there, which a Laplace solve then removes.
        boundary_mask = level.known_mask & dilate_3x3(level.hole_mask)
        residuals = canvas.copy()
        reconstruct_from_weighted_mean(
            source_planes, votes, _FINAL_VOTE_WINDOW, level.hole_mask | boundary_mask, canvas
        )
        residuals -= canvas
        best_canvas = canvas.copy()
        best_patch_index = reconstruct_from_best_patch(
            source_planes, votes, _FINAL_VOTE_WINDOW, self._levels[0].hole_mask, best_canvas
        )
        for plane, residual, high_frequency in zip(canvas, residuals, best_canvas, strict=True):
            high_frequency -= plane
            high_frequency -= upsample_2x(downscale_local_mean(high_frequency), high_frequency.shape)
            high_frequency *= np.float32(_DETAIL_GAIN_BY_STRIDE[level.stride])
            plane += high_frequency
            if len(self._levels) > 1:  # for a tiny hole, the color offsets suffice
                plane += solve_laplace(residual, ~boundary_mask, cycle_count=0)
        offsets = self._matches - level.targets.corners
        return Solution(
            canvas, level.targets.top, level.targets.left, best_patch_index, offsets, float(distances.mean())
        )


def _view_as_scalars(plane: Float32Array) -> NDArray[np.complex128]:
    """View each 4-channel pixel as one scalar, which makes masked copies in NumPy several times faster."""
    return plane.view(np.complex128)[..., 0]
