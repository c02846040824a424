"""Optimal seams between two images, by coarse-to-fine graph cuts.

`pairwise_costs` has shape `(2, H, W)`: the cost of cutting the edge to each pixel's right and lower neighbor.
"""

from typing import NamedTuple

import numpy as np

from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.graphcut import SeedLabels, solve_min_cut
from synth.imaging.pyramid import downscale_local_mean
from synth.runtime.jit import kernel
from synth.runtime.types import Float32Array

# Min-cut time is superlinear in the area, so larger problems start from a coarse solution.
_MAX_EXACT_PIXEL_COUNT = 4000
_COARSENING_FACTOR = 3


class GraphCut(NamedTuple):
    """A binary labeling problem on a pixel grid; see `solve_min_cut` for the costs and seeds."""

    pairwise_costs: Float32Array
    seed_labels: SeedLabels
    unary_costs: Float32Array | None = None

    def solve(self) -> Mask:
        """Return the `(H, W)` labels.

        A large problem is solved coarsely, then refined near the seam, for time linear in its area.
        """
        problem = self
        if (
            np.count_nonzero(self.seed_labels == 0) > _MAX_EXACT_PIXEL_COUNT
            and min(self.seed_labels.shape) > 4 * _COARSENING_FACTOR
        ):
            problem = self.restrict_to_band(self.coarsen(_COARSENING_FACTOR).solve(), _COARSENING_FACTOR)
        return solve_min_cut(
            problem.pairwise_costs[0], problem.pairwise_costs[1], problem.seed_labels, problem.unary_costs
        )

    def coarsen(self, factor: int) -> GraphCut:
        """Return an approximation of the problem on blocks of `factor` x `factor` pixels.

        The cost between two blocks sums the cheapest edge between their centers in each row or column, so that a thin
        low-cost path survives.
        """
        height, width = self.seed_labels.shape
        pairwise_costs = np.zeros((2, -(-height // factor), -(-width // factor)), np.float32)
        seed_labels = np.empty(pairwise_costs.shape[1:], np.int8)
        _pool_costs_and_seeds(
            self.pairwise_costs,
            np.ascontiguousarray(self.seed_labels),
            factor,
            pairwise_costs,
            seed_labels,
            np.empty((2, width), np.float32),
        )
        return GraphCut(
            pairwise_costs,
            seed_labels,
            None if self.unary_costs is None else downscale_local_mean(self.unary_costs, factor) * factor**2,
        )

    def restrict_to_band(self, coarse_labels: Mask, factor: int) -> GraphCut:
        """Seed each free pixel from `coarse_labels`, except in the blocks along the coarse seam."""
        seeds = np.where(find_seam_pixels(coarse_labels), np.int8(0), 2 * coarse_labels.view(np.int8) - 1)
        seeds = seeds.repeat(factor, axis=1).repeat(factor, axis=0)[
            : len(self.seed_labels), : self.seed_labels.shape[1]
        ]
        return self._replace(seed_labels=self.seed_labels + seeds * (self.seed_labels == 0))

    def compute_cost(self, labels: Mask) -> float:
        """Return the pairwise costs of the cut edges minus the unary costs of the pixels labeled True."""
        x_cut_mask, y_cut_mask = labels[:, 1:] != labels[:, :-1], labels[1:] != labels[:-1]
        unary_gain = 0 if self.unary_costs is None else self.unary_costs[labels].sum()
        return float(
            self.pairwise_costs[0, :, :-1][x_cut_mask].sum()
            + self.pairwise_costs[1, :-1][y_cut_mask].sum()
            - unary_gain
        )


def solve_seam_cut(cost: ImageArray, seed_labels: SeedLabels, unary_costs: Float32Array | None = None) -> Mask:
    """Label pixels as `solve_min_cut` does, where cutting between two neighbors costs the sum of their `cost`."""
    pairwise_costs = np.array([cost, cost], np.float32, order="C")
    pairwise_costs[0, :, :-1] += cost[:, 1:]
    pairwise_costs[1, :-1] += cost[1:]
    return GraphCut(pairwise_costs, seed_labels, unary_costs).solve()


def find_seam_pixels(labels: Mask) -> Mask:
    """Return the mask of pixels that have a 4-neighbor with the other label."""
    x_cut_mask, y_cut_mask = labels[:, 1:] != labels[:, :-1], labels[1:] != labels[:-1]
    seam_mask = np.zeros_like(labels)
    seam_mask[:, 1:] = x_cut_mask
    seam_mask[:, :-1] |= x_cut_mask
    seam_mask[1:] |= y_cut_mask
    seam_mask[:-1] |= y_cut_mask
    return seam_mask


@kernel
def _pool_costs_and_seeds(
    pairwise_costs: Float32Array,
    seed_labels: SeedLabels,
    factor: int,
    block_costs: Float32Array,
    block_seeds: SeedLabels,
    scratch: Float32Array,
) -> None:
    """Fill `block_costs` as `GraphCut.coarsen` describes, and `block_seeds` by majority vote of `seed_labels`."""
    _, height, width = pairwise_costs.shape
    center_offset, min_costs, votes = (factor - 1) // 2, scratch[0], scratch[1]
    for row in range(len(block_seeds)):
        for x in range(width):
            min_costs[x], votes[x] = np.inf, 0
        for y in range(row * factor, min((row + 1) * factor, height)):
            x_costs, y_costs, sums = (
                pairwise_costs[0, y],
                pairwise_costs[1, min(y + center_offset, max(height - 2, 0))],
                block_costs[0, row],
            )
            for x in range(width):
                min_costs[x] = min(min_costs[x], y_costs[x])
                votes[x] += seed_labels[y, x]
            for column in range(len(sums) - 1):
                start_x = column * factor + center_offset
                min_cost = x_costs[np.uintp(start_x)]
                for x in range(start_x + 1, min(start_x + factor, width - 1)):
                    min_cost = min(min_cost, x_costs[np.uintp(x)])
                sums[column] += min_cost
        for column in range(block_seeds.shape[1]):
            total = vote = np.float32(0)
            for x in range(column * factor, min((column + 1) * factor, width)):
                total += min_costs[np.uintp(x)]
                vote += votes[np.uintp(x)]
            block_costs[1, row, column], block_seeds[row, column] = total, int(vote > 0) - int(vote < 0)
