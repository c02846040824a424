"""The canvas region under a new patch: match refinement and graph-cut seam costs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from synth.imaging.arrays import Mask
from synth.imaging.seams import GraphCut
from synth.runtime.jit import kernel
from synth.runtime.simd import load, reduce_add, splat, store
from synth.runtime.types import Float32Array, IndexArray, Int32Array
from synth.texture.canvas import EMPTY_INDEX, Canvas
from synth.texture.features import FEATURE_COUNT
from synth.texture.indexing import Shape
from synth.texture.quilting.coarse_grid import CoarseGrid
from synth.texture.quilting.exemplars import (
    COLUMN_STRIDE,
    HEIGHT,
    ORIENTATION,
    ORIGIN,
    ROW_STRIDE,
    WIDTH,
    PixelFeatures,
    load_oriented_features,
    swap_slope_channels,
)

type PatchCoords = tuple[int, int, int]

# Edge strength (the mean is 1) at which the cost of a seam along the edge is half of that on a flat surface.
_EDGE_OFFSET = 2.0
_JOINT_EDGE_OFFSET = 0.25
_SEAM_LENGTH_COST = 0.005  # per-pixel cost of an invisible seam, which keeps seams short
_EMPTY_PIXEL_COST = 3  # keeps seams away from pixels that are not yet known
_SEARCH_STEPS_PER_DIRECTION = 2  # offsets tested on each side of a candidate before the step is reduced


class Overlap:
    """The canvas content under the patch with top-left corner (`y`, `x`), including its seam margins."""

    def __init__(self, canvas: Canvas, grid: CoarseGrid, y: int, x: int) -> None:
        self._exemplars, self._grid = grid.exemplars, grid
        (self._top_margin, self._bottom_margin), (self._left_margin, self._right_margin) = canvas.compute_seam_margins(
            (y, x), grid.patch_shape, grid.margin_px
        )
        height, width = grid.patch_shape
        self.patch_bbox: Any = np.s_[
            self._top_margin : self._top_margin + height, self._left_margin : self._left_margin + width
        ]
        """The slices of `region` that the patch covers, without the margins."""
        y, x = y - self._top_margin, x - self._left_margin
        self.region = canvas.get_region(
            y, x, (self._top_margin + height + self._bottom_margin, self._left_margin + width + self._right_margin)
        )
        self.index, orientation = canvas.index[self.region].copy(), canvas.orientation[self.region].copy()
        self.known_mask: Mask = self.index != EMPTY_INDEX
        self._seed_labels = canvas.build_seed_labels(y, x, self.known_mask)
        self._features = np.empty((*self.known_mask.shape, FEATURE_COUNT), np.float32)
        self._edge_strengths = np.empty((2, *self.known_mask.shape), np.float32)
        self.block_sums = np.zeros((*grid.window_shape, FEATURE_COUNT), np.float32)
        """The feature sum of each block under the patch, over `block_pixel_counts` known pixels."""
        self.block_pixel_counts = np.zeros(grid.window_shape, np.float32)
        features, corner = self._exemplars.features, (self._top_margin, self._left_margin)
        _gather_features(
            features,
            self.index,
            orientation,
            *corner,
            *grid.patch_shape,
            grid.block_size,
            self._features,
            self._edge_strengths,
            self.block_sums,
            self.block_pixel_counts,
        )
        self.sample_slices: Any = tuple(slice(start % grid.sample_stride, None, grid.sample_stride) for start in corner)
        """A sampling grid. Its known pixels are at `sample_offsets` from the corner, with sources `sample_coords`."""
        known_mask = self.known_mask[self.sample_slices]
        self.sample_offsets = (np.argwhere(known_mask) - np.array(corner) // grid.sample_stride) * grid.sample_stride
        self.sample_coords = self._exemplars.to_coords(
            self.index[self.sample_slices][known_mask], orientation[self.sample_slices][known_mask]
        )

    def get_source_indices(self, coords: PatchCoords) -> tuple[IndexArray, IndexArray]:
        """Return the source rows and columns that the patch at `coords` maps onto `region`."""
        (height, width), (_, y, x) = self.known_mask.shape, coords
        return np.arange(height) + (y - self._top_margin), np.arange(width) + (x - self._left_margin)

    def refine_matches(self, coords: IndexArray, taps: IndexArray, radius: Shape) -> Float32Array:
        """Move each of `coords` in place to its best match within `radius`, comparing the (y, x) pixels `taps`.

        Returns the mean squared feature distance of each.
        """
        template, distances = self._features[self.patch_bbox][taps[:, 0], taps[:, 1]], np.empty(len(coords), np.float32)
        scratch = np.empty_like(template), np.empty(len(taps), np.intp)
        layouts = self._exemplars.layouts[coords[:, 0]]
        layouts[:, HEIGHT : WIDTH + 1] -= self._grid.patch_shape
        _refine_candidates(
            self._exemplars.features,
            layouts,
            template,
            np.ascontiguousarray(taps),
            *radius,
            *scratch,
            coords,
            distances,
        )
        return distances / np.float32(max(len(taps), 1))

    def build_graph_cut(self, coords: PatchCoords, is_regular: bool) -> GraphCut:
        """Build the min-cut problem for the seam between the patch at `coords` and the canvas.

        `is_regular` means that the pattern is periodic, so the seam follows edges more strongly.
        """
        variant, y, x = coords
        seed_labels, (top, bottom, left, right) = self._seed_labels.copy(), self._count_missing_margins(coords)
        for view, missing in (
            (seed_labels, top),
            (seed_labels[::-1], bottom),
            (seed_labels.T, left),
            (seed_labels.T[::-1], right),
        ):
            if missing:
                view[:missing] = -1
                view[missing][view[missing] == 0] = -1  # also keep the canvas at the new boundary
        # Different examples never match, so a seam between them must also follow edges.
        edge_offset = _JOINT_EDGE_OFFSET if is_regular or len(self._exemplars.examples.materials) > 1 else _EDGE_OFFSET
        layout = self._exemplars.layouts[variant].copy()
        layout[ORIGIN] += (y - self._top_margin) * layout[ROW_STRIDE] + (x - self._left_margin) * layout[COLUMN_STRIDE]
        pairwise_costs, row_buffers = (
            np.empty((2, *seed_labels.shape), np.float32),
            np.empty((4, seed_labels.shape[1]), np.float32),
        )
        _compute_seam_costs(
            self._exemplars.features,
            layout,
            top,
            len(seed_labels) - bottom,
            left,
            seed_labels.shape[1] - right,
            self._features,
            self._edge_strengths,
            self.known_mask,
            edge_offset,
            row_buffers,
            pairwise_costs,
        )
        return GraphCut(pairwise_costs, seed_labels)

    def _count_missing_margins(self, coords: PatchCoords) -> IndexArray:
        """Count the lines of each margin (top, bottom, left, right) that are outside the example or masked off."""
        variant, y, x = coords
        source_mask, (height, width) = self._exemplars.source_masks[variant], self._grid.patch_shape

        def count_valid_lines(line_mask: Mask) -> int:
            """Count the leading rows of `line_mask` that have no excluded pixel."""
            return int(line_mask.all(axis=1).cumprod().sum()) if self._exemplars.has_excluded_pixels else len(line_mask)

        rows = source_mask[:, x : x + width]
        top, bottom = (
            count_valid_lines(rows[:y][::-1][: self._top_margin]),
            count_valid_lines(rows[y + height :][: self._bottom_margin]),
        )
        columns = source_mask[y - top : y + height + bottom].T
        left, right = (
            count_valid_lines(columns[:x][::-1][: self._left_margin]),
            count_valid_lines(columns[x + width :][: self._right_margin]),
        )
        return np.array(
            [self._top_margin - top, self._bottom_margin - bottom, self._left_margin - left, self._right_margin - right]
        )


@kernel
def _gather_features(
    features: PixelFeatures,
    index: Int32Array,
    orientation: NDArray[np.uint8],
    top: int,
    left: int,
    patch_height: int,
    patch_width: int,
    block_size: int,
    values: Float32Array,
    edge_strengths: Float32Array,
    block_sums: Float32Array,
    counts: Float32Array,
) -> None:
    """Fill `values` and `edge_strengths` for the known pixels, and accumulate `block_sums` and `counts`."""
    height, width = index.shape
    for y in range(height):
        row, column, x_in_block = (y - top) // block_size, 0, 0
        for x in range(width):
            source, pixel_orientation = np.intp(index[y, x]), np.intp(orientation[y, x])
            if source != EMPTY_INDEX:
                vector = load_oriented_features(features, source, pixel_orientation)
                store(values, (y * width + x) * FEATURE_COUNT, vector)
                for direction in range(2):
                    edge_strengths[direction, y, x] = features.edge_strengths[
                        np.uintp(source), np.uintp(direction ^ pixel_orientation & 1)
                    ]
                if top <= y < top + patch_height and left <= x < left + patch_width:
                    block_offset = (row * counts.shape[1] + column) * FEATURE_COUNT
                    store(block_sums, block_offset, load(block_sums, block_offset, FEATURE_COUNT) + vector)
                    counts[row, column] += 1
            x_in_block += x >= left
            if x_in_block == block_size:
                column, x_in_block = column + 1, 0


@kernel
def _refine_candidates(
    features: PixelFeatures,
    layouts: IndexArray,
    template: Float32Array,
    taps: IndexArray,
    radius_y: int,
    radius_x: int,
    source_template: Float32Array,
    offsets: IndexArray,
    coords: IndexArray,
    distances: Float32Array,
) -> None:
    """Refine each of `coords` by a coarse-to-fine grid search, and store its squared error in `distances`.

    `template` holds the canvas features at the (y, x) pixels `taps`. In `layouts`, HEIGHT and WIDTH are the maximum
    patch origin. `source_template` and `offsets` are scratch arrays: the template is transformed to the example's
    orientation once, so that the inner loop needs no reorientation.
    """
    for candidate in range(len(coords)):
        origin, row_stride, column_stride = (
            layouts[candidate, ORIGIN],
            layouts[candidate, ROW_STRIDE],
            layouts[candidate, COLUMN_STRIDE],
        )
        max_y, max_x, factor_offset = (
            layouts[candidate, HEIGHT],
            layouts[candidate, WIDTH],
            2 * FEATURE_COUNT * layouts[candidate, ORIENTATION],
        )
        direct, swapped = (
            load(features.orientation_factors, factor_offset, FEATURE_COUNT),
            load(features.orientation_factors, factor_offset + FEATURE_COUNT, FEATURE_COUNT),
        )
        for tap in range(len(taps)):
            vector = load(template, tap * FEATURE_COUNT, FEATURE_COUNT)
            store(source_template, tap * FEATURE_COUNT, vector * direct + swap_slope_channels(vector * swapped))
            offsets[tap] = (taps[tap, 0] * row_stride + taps[tap, 1] * column_stride) * FEATURE_COUNT
        best_y, best_x = min(max(coords[candidate, 1], 0), max_y), min(max(coords[candidate, 2], 0), max_x)
        min_distance, range_y, range_x = np.float32(np.inf), radius_y, radius_x
        while True:
            step, center_y, center_x = (
                max((max(range_y, range_x) + _SEARCH_STEPS_PER_DIRECTION - 1) // _SEARCH_STEPS_PER_DIRECTION, 1),
                best_y,
                best_x,
            )
            for dy in range(-(range_y // step), range_y // step + 1):
                for dx in range(-(range_x // step), range_x // step + 1):
                    y, x = center_y + dy * step, center_x + dx * step
                    if 0 <= y <= max_y and 0 <= x <= max_x:
                        base_index, sums = (
                            (origin + y * row_stride + x * column_stride) * FEATURE_COUNT,
                            splat(np.float32(0), FEATURE_COUNT),
                        )
                        for tap in range(len(offsets)):
                            difference = load(features.vectors, base_index + offsets[tap], FEATURE_COUNT) - load(
                                source_template, tap * FEATURE_COUNT, FEATURE_COUNT
                            )
                            sums += difference * difference
                        if reduce_add(sums) < min_distance or (reduce_add(sums) == min_distance and dy == dx == 0):
                            min_distance, best_y, best_x = reduce_add(sums), y, x
            if step == 1:
                break
            range_y, range_x = min(range_y, step // 2), min(range_x, step // 2)
        coords[candidate, 1], coords[candidate, 2], distances[candidate] = best_y, best_x, min_distance


@kernel
def _compute_seam_costs(
    features: PixelFeatures,
    layout: IndexArray,
    top: int,
    bottom: int,
    left: int,
    right: int,
    values: Float32Array,
    edge_strengths: Float32Array,
    known_mask: Mask,
    edge_offset: float,
    row_buffers: Float32Array,
    pairwise_costs: Float32Array,
) -> None:
    """Fill `pairwise_costs` with the squared feature difference of patch and canvas, attenuated at strong edges.

    `layout` locates the patch, which is valid in rows `top:bottom` and columns `left:right`. `values` and
    `edge_strengths` are those of the canvas. `row_buffers` is scratch space.
    """
    _, height, width = pairwise_costs.shape
    orientation, column_stride = layout[ORIENTATION], layout[COLUMN_STRIDE]
    for y in range(height - 1, -1, -1):
        row_errors, next_row_errors = row_buffers[y & 1], row_buffers[min(y + 1, height - 1) & 1]
        base_index = layout[ORIGIN] + y * layout[ROW_STRIDE]
        for x in range(width):
            if known_mask[y, x] and top <= y < bottom and left <= x < right:
                source = base_index + x * column_stride
                difference = load_oriented_features(features, source, orientation) - load(
                    values, (y * width + x) * FEATURE_COUNT, FEATURE_COUNT
                )
                row_errors[x] = reduce_add(difference * difference)
                for direction in range(2):
                    row_buffers[2 + direction, x] = max(
                        features.edge_strengths[np.uintp(source), np.uintp(direction ^ orientation & 1)],
                        edge_strengths[direction, y, x],
                    )
            else:
                row_errors[x], row_buffers[2, x], row_buffers[3, x] = _EMPTY_PIXEL_COST, 1, 1
        pairwise_costs[0, y, width - 1] = 0
        for direction in range(2):
            neighbor_errors, strengths, out = (
                next_row_errors if direction else row_errors[1:],
                row_buffers[2 + direction],
                pairwise_costs[direction, y],
            )
            for x in range(len(neighbor_errors)):
                visibility = (np.float32(1) + np.float32(edge_offset)) / (np.float32(edge_offset) + strengths[x])
                out[x] = (
                    np.float32(_SEAM_LENGTH_COST) + np.float32(0.5) * (row_errors[x] + neighbor_errors[x]) * visibility
                )
