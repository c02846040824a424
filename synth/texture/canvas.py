"""The output canvas of texture synthesis, which records the source of each pixel."""

from typing import Any

import numpy as np

from synth.imaging.arrays import Mask
from synth.imaging.graphcut import SeedLabels
from synth.runtime.types import Int32Array
from synth.texture.indexing import Shape, WrapAxes

type Corner = tuple[int, int]
type RegionIndex = tuple[Any, Any]  # two slices, or two index arrays if the region crosses a wrapping edge

EMPTY_INDEX = -1
_MAX_TRAILING_MARGIN_PX = 200  # limits the memory that a very large patch needs


class Canvas:
    """A partially synthesized texture: the flat source `index` and the `orientation` of each pixel."""

    def __init__(self, shape: Shape, wrap: WrapAxes) -> None:
        self.shape, self.wrap = shape, wrap
        self.index = np.full(shape, EMPTY_INDEX, np.int32)
        self.orientation = np.zeros(shape, np.uint8)
        self.steps = np.zeros(shape, np.int32)
        """The step at which each pixel was written."""
        self.patch_count = 0
        self.blend_radius_px = 0
        """The distance from a seam over which it is blended."""
        self.frozen_border_px = 0
        """The width of the band along each wrapping edge that patches must not overwrite."""

    def get_region(self, y: int, x: int, patch_shape: tuple[int, ...]) -> RegionIndex:
        """Return the array index of the patch with top-left corner (`y`, `x`), wrapping around the canvas edges."""
        spans = list(zip((y, x), patch_shape, self.shape, strict=True))
        if all(0 <= start <= length - size for start, size, length in spans):
            return np.s_[y : y + patch_shape[0], x : x + patch_shape[1]]
        rows, columns = np.ix_(*(np.arange(start, start + size) % length for start, size, length in spans))
        return rows, columns

    def compute_seam_margins(self, corner: Corner, patch_shape: Shape, max_margins: Shape) -> list[tuple[int, int]]:
        """Return, for each axis, how many pixels the seam may extend before and after a patch, up to `max_margins`.

        Patches are placed in raster order, so only a patch that closes a wrap has texture along its entire trailing
        edge.
        """
        margins = []
        for axis, (start, size, length, margin) in enumerate(
            zip(corner, patch_shape, self.shape, max_margins, strict=True)
        ):
            if not self.wrap[axis]:
                margins.append((min(margin, start), 0))
                continue
            (y, x), (height, width) = corner, patch_shape
            trailing_edge = (
                self.get_region(y, x + width, (height, 1)) if axis else self.get_region(y + height, x, (1, width))
            )
            closes_wrap = (self.index[trailing_edge] != EMPTY_INDEX).all()
            margins.append(
                (margin, max(min(margin, length - size - margin, _MAX_TRAILING_MARGIN_PX), 0) if closes_wrap else 0)
            )
        return margins

    def paste(self, region: RegionIndex, index: Int32Array, orientation: int, write_mask: Mask, step: int) -> None:
        """Write the source `index`, `orientation` and `step` into `region` where `write_mask` is set."""
        for plane, values in ((self.index, index), (self.orientation, orientation), (self.steps, step)):
            region_values = plane[region]
            np.copyto(region_values, values, "unsafe", write_mask)
            plane[region] = region_values  # fancy indexing returns a copy if the region wraps

    def build_seed_labels(self, y: int, x: int, known_mask: Mask) -> SeedLabels:
        """Build graph-cut seeds for the patch at (`y`, `x`): 1 takes the patch, -1 keeps the canvas, 0 is free.

        Empty pixels take the patch. Known pixels are kept in the frozen border, and on each patch edge beyond which the
        canvas continues.
        """
        labels: SeedLabels = (~known_mask).astype(np.int8)
        for view, start, length, wraps in zip((labels, labels.T), (y, x), self.shape, self.wrap, strict=True):
            fixed_lines: list[Any] = [
                edge for edge, is_interior in ((0, start > 0), (-1, start + len(view) < length)) if is_interior or wraps
            ]
            if wraps and self.frozen_border_px:
                fixed_lines.append(
                    (np.arange(len(view)) + start + self.frozen_border_px) % length < 2 * self.frozen_border_px
                )
            for lines in fixed_lines:
                view[lines] = 2 * (view[lines] > 0) - 1
        return labels
