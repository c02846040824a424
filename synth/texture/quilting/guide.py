"""Guidance costs for quilting, from a guide map of each example and a target map of the output."""

import numpy as np

from synth.imaging.pyramid import downscale_local_mean
from synth.neighbors.patches.windows import WindowSearch
from synth.runtime.types import Float32Array, Int32Array
from synth.texture.canvas import EMPTY_INDEX, RegionIndex
from synth.texture.quilting.coarse_grid import CoarseGrid

_GAIN_SCALE_PX = np.float32(6)  # a mismatched band of this width costs as much as a poor seam along it


class PatchGuide:
    """Scores the patches of `grid` by the squared difference between their guide values and the target map."""

    def __init__(self, grid: CoarseGrid, source_values: Float32Array, target_map: Float32Array) -> None:
        """`source_values` and `target_map` are the result of `build_guide_maps`."""
        self._grid, self._source_values, self._target_map = grid, source_values, target_map
        self._search = WindowSearch(grid.pool_blocks(lambda _, index: source_values.take(index, axis=0)))

    def compute_costs(self, region: RegionIndex) -> Float32Array:
        """Return the mean squared guide error of each patch if placed at `region`."""
        template = downscale_local_mean(self._target_map[region], self._grid.block_size)
        weights = np.full(self._grid.window_shape, 1 / np.prod(self._grid.window_shape))
        return self._search.compute_distances(template, weights).take(self._grid.flat_indices)

    def compute_gain(self, old_index: Int32Array, new_index: Int32Array, region: RegionIndex) -> Float32Array:
        """Return the per-pixel error reduction from replacing `old_index` by `new_index`, in seam cost units."""
        gain: Float32Array = (
            (self.compute_squared_error(old_index, region) - self.compute_squared_error(new_index, region))
            * (old_index != EMPTY_INDEX)
            / _GAIN_SCALE_PX
        )
        return gain

    def compute_squared_error(self, index: Int32Array, region: RegionIndex) -> Float32Array:
        """Return the per-pixel squared guide error in `region` for the source pixels `index`."""
        differences = self._source_values.take(index, axis=0) - self._target_map[region]
        squared_error: Float32Array = np.einsum("yxc,yxc->yx", differences, differences)
        return squared_error
