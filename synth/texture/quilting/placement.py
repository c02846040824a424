"""Parallel patch placement whose result is independent of the thread count."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np

from synth.runtime.progress import ProgressCallback
from synth.runtime.threads import parallel_map
from synth.runtime.types import Float32Array, IndexArray
from synth.texture.canvas import Canvas, Corner
from synth.texture.quilting.coarse_grid import CoarseGrid
from synth.texture.quilting.offset_cost import OffsetCost
from synth.texture.quilting.patch_selection import PatchSelector, SelectionOptions
from synth.texture.quilting.usage_cost import UsageCost

_MAX_BATCH_SIZE = 8  # patches selected concurrently, from the same usage statistics
_MAX_BATCH_PIXELS = 2**21  # bounds the memory of a batch and the response time to Ctrl-C
_MIN_PARALLEL_PATCH_PIXELS = 2000  # smaller patches are dominated by Python overhead, which threads worsen
_MIN_PARALLEL_TRIAL_PIXELS = 200**2  # smaller trials take less time than waking a thread
_TIE_BREAK_NOISE = 0.005  # breaks near ties; the first patch gets far more noise, so its source is random
_ZONES_PER_PATCH_AXIS = 5
_WRONG_EXAMPLE_COST = np.float32(1e5)  # outweighs every other cost


class Quilter:
    """Places patches from one `CoarseGrid` on a canvas."""

    def __init__(self, canvas: Canvas, grid: CoarseGrid, options: SelectionOptions) -> None:
        self._canvas, self._grid, self._options = canvas, grid, options
        self._usage_cost = UsageCost(grid, options.guide is not None)
        self._offset_cost = None if options.allows_continuation else OffsetCost(grid, options.is_regular)
        self._map_patches: Any = (
            parallel_map if grid.patch_shape[0] * grid.patch_shape[1] > _MIN_PARALLEL_PATCH_PIXELS else map
        )
        self._map_trials: Any = (
            parallel_map if grid.patch_shape[0] * grid.patch_shape[1] > _MIN_PARALLEL_TRIAL_PIXELS else map
        )

    def place_patches(
        self,
        corners: list[Corner],
        rng: np.random.Generator,
        progress: ProgressCallback,
        example_by_corner: Mapping[Corner, int] | None = None,
        *,
        has_fixed_boundary: bool = False,
    ) -> None:
        """Place a patch at each of `corners`, equivalently to placing them in order.

        `example_by_corner` fixes the example of each patch. With `has_fixed_boundary`, the surrounding content is the
        same for every seed, so each patch is restricted to a random half of the example to make the result vary.
        """
        canvas, grid, initial_count = self._canvas, self._grid, self._canvas.patch_count
        for batch in _split_into_batches(canvas, grid, corners):
            progress((canvas.patch_count - initial_count) / len(corners))
            is_started = has_fixed_boundary or canvas.patch_count
            noise = rng.random((len(batch), len(grid.patch_coords)), np.float32) * (
                _TIE_BREAK_NOISE if is_started else 1
            )
            costs = noise + self._usage_cost.compute_costs()
            if has_fixed_boundary:
                costs += self._sample_zone_penalties(rng, len(batch))
            if example_by_corner:
                costs += _WRONG_EXAMPLE_COST * (
                    grid.example_indices != np.array([example_by_corner[corner] for corner in batch])[:, None]
                )
            added, overwritten = zip(
                *self._map_patches(self._place_patch, zip(batch, costs, count(canvas.patch_count + 1))), strict=True
            )
            self._usage_cost.record_usage(
                grid.to_block_indices(np.concatenate(added)),
                grid.to_block_indices(np.concatenate(overwritten)),
                len(batch),
            )
            canvas.patch_count += len(batch)

    def _sample_zone_penalties(self, rng: np.random.Generator, patch_count: int) -> Float32Array:
        """Return `(patch_count, P)` costs that are 1 in a random half of the source zones and 0 elsewhere."""
        zones = (
            self._grid.patch_coords * (1, _ZONES_PER_PATCH_AXIS, _ZONES_PER_PATCH_AXIS) // (1, *self._grid.patch_shape)
        ).T
        penalties: Float32Array = rng.integers(2, size=(patch_count, *zones.max(axis=1) + 1)).astype(np.float32)[
            :, *zones
        ]
        return penalties

    def _place_patch(self, job: tuple[Corner, Float32Array, int]) -> tuple[IndexArray, IndexArray]:
        """Paste the best patch for `job` = (corner, prior costs, step). Return as `PatchSelector.place_patch` does."""
        corner, costs, step = job
        selector = PatchSelector(self._canvas, self._grid, corner, costs, self._offset_cost, self._options)
        return selector.place_patch(
            min(self._map_trials(selector.evaluate_candidate, selector.candidates), key=lambda trial: trial.score), step
        )


def _split_into_batches(canvas: Canvas, grid: CoarseGrid, corners: list[Corner]) -> list[list[Corner]]:
    """Group `corners` into batches of disjoint patches, each after all earlier patches that it overlaps."""
    if not corners:
        return []
    # A wrapping axis can have a margin at both ends of a patch.
    extents = grid.patch_shape + np.multiply(grid.margin_px, np.add(canvas.wrap, 1))
    grid_indices, overlapping = [], list[list[IndexArray]]()
    for starts, extent, length, wraps in zip(np.transpose(corners), extents, canvas.shape, canvas.wrap, strict=True):
        unique_starts, inverse = np.unique(starts, return_inverse=True)
        unwrapped = (
            np.concatenate([unique_starts - length, unique_starts, unique_starts + length]) if wraps else unique_starts
        )
        spans = map(
            np.arange,
            unwrapped.searchsorted(unique_starts - extent, "right"),
            unwrapped.searchsorted(unique_starts + extent),
            strict=True,
        )
        grid_indices.append(inverse)
        overlapping.append([span % len(unique_starts) for span in spans])
    depth = np.zeros((len(overlapping[0]), len(overlapping[1])), int)
    corners_by_depth: dict[int, list[Corner]] = {}
    for corner, row, column in zip(corners, *grid_indices, strict=True):
        depth[row, column] = 1 + depth[overlapping[0][row][:, None], overlapping[1][column]].max()
        corners_by_depth.setdefault(depth[row, column], []).append(corner)
    batch_size = min(_MAX_BATCH_SIZE, 1 + _MAX_BATCH_PIXELS // int(extents.prod()))
    return [
        group[start : start + batch_size]
        for _, group in sorted(corners_by_depth.items())
        for start in range(0, len(group), batch_size)
    ]
