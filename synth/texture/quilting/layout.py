"""Patch sizes and positions. These depend only on shapes, so an oversized job is rejected before any allocation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from synth.runtime.errors import InputError
from synth.texture.blending import MAX_BLEND_RADIUS_PX
from synth.texture.canvas import Corner
from synth.texture.examples import ExampleSet
from synth.texture.indexing import Shape, WrapAxes

# Patch sizes are fractions of the example size; overlaps and margins are fractions of the patch size.
_PATCH_FRACTION = 0.515
OVERLAP_FRACTION = 0.19
MARGIN_FRACTION = 0.25
LATTICE_MARGIN_FRACTION = 0.45  # wide enough for a seam to reach a joint of the pattern
_MAX_PATCH_FRACTION = 0.6
_GUIDED_PATCH_FRACTION = 0.3
WIDE_OVERLAP_FRACTION = 0.35  # for guided patches and those of `tile`, which have no margin
_MAX_WRAPPED_FRACTION = 2 / 3  # of a wrapping output axis; a longer patch would overlap itself
_MAX_MIXED_FRACTION = 0.4  # with several examples or matching borders, which need more patches
# A patch that exceeds both of these limits is slow to search and gives no better result.
_MAX_ASPECT_RATIO = 3
_MAX_ELONGATED_AREA_PX = 8192
_BLEND_RADIUS_FRACTION = 0.2  # of the patch size
_MAX_PATCH_COUNT = 500_000  # each patch takes about 1 ms, however small it is


@dataclass(frozen=True)
class QuiltPlan:
    """The requested output geometry and options, from which the patch layout is derived."""

    shape: Shape
    wrap: WrapAxes
    blend: bool
    patch_size: int | None = None
    """In pixels; None derives it from the example."""
    is_guided: bool = False
    strip_axis: int | None = None
    """For a strip, the axis perpendicular to it."""
    border_seed: int | None = None
    """If set, the patches on the wrapping edges depend only on this seed."""

    @property
    def overlap_fraction(self) -> float:
        """The minimum overlap of adjacent patches, as a fraction of the patch size."""
        return WIDE_OVERLAP_FRACTION if self.is_guided else OVERLAP_FRACTION

    def choose_patch_shape(self, examples: ExampleSet) -> Shape:
        """Choose the patch shape for `examples`. Raises `InputError` if the output would need too many patches."""
        sizes, is_mixed = [], len(examples.materials) > 1 or self.border_seed is not None
        for axis, (example_size, length, wraps) in enumerate(
            zip(examples.min_shape, self.shape, self.wrap, strict=True)
        ):
            target_size = self.patch_size or example_size * (
                _GUIDED_PATCH_FRACTION if self.is_guided else _PATCH_FRACTION
            )
            if not (self.patch_size or self.is_guided):  # fit an integer number of strides to the output
                end_overlap = 0 if wraps else OVERLAP_FRACTION / (1 - OVERLAP_FRACTION)
                stride_count = max(1, round(length / (target_size * (1 - OVERLAP_FRACTION)) - end_overlap))
                stride_count += length / (stride_count + end_overlap) > _MAX_PATCH_FRACTION * example_size * (
                    1 - OVERLAP_FRACTION
                )
                target_size = np.ceil(length / (stride_count + end_overlap)) / (1 - OVERLAP_FRACTION) + 1
            max_fraction = _MAX_MIXED_FRACTION if is_mixed else _MAX_WRAPPED_FRACTION if wraps else 1
            if axis == self.strip_axis:  # one row of patches if the heights match, else at least a top and a bottom row
                target_size, max_fraction = (
                    (self.patch_size or length, 1) if example_size == length else (target_size, _MAX_WRAPPED_FRACTION)
                )
            sizes.append(min(target_size, example_size, length * max_fraction))
        patch_shape = clamp_patch_shape(sizes, self.strip_axis)
        self.check_patch_count(patch_shape)
        return patch_shape

    def compute_blend_radius(self, patch_shape: Shape) -> int:
        """Return the seam blending radius in pixels: at least 2, or 0 if `blend` is False.

        Above that minimum it is below half a patch, so that blending a shared border reads only border patches.
        """
        radius = min(
            _BLEND_RADIUS_FRACTION * (patch_shape[0] * patch_shape[1]) ** 0.5,
            2 * _BLEND_RADIUS_FRACTION * min(patch_shape),
            MAX_BLEND_RADIUS_PX,
        )
        return max(round(radius), 2) if self.blend else 0

    def check_patch_count(self, patch_shape: Shape) -> None:
        """Raise `InputError` if the output needs more than `_MAX_PATCH_COUNT` patches of `patch_shape`."""
        row_count, column_count = (
            _count_patches(*axis_spec, self.overlap_fraction)
            for axis_spec in zip(self.shape, patch_shape, self.wrap, strict=True)
        )
        if row_count * column_count > _MAX_PATCH_COUNT:
            raise InputError(
                f"the result would take {row_count * column_count:,} patches of {patch_shape[1]}x{patch_shape[0]}, "
                f"over the limit of {_MAX_PATCH_COUNT:,}; "
                "use a larger example or window, a smaller avoid mask, or a smaller size"
            )

    def compute_patch_corners(self, patch_shape: Shape) -> list[Corner]:
        """Return the top-left (y, x) of every patch, in raster order."""
        self.check_patch_count(patch_shape)
        rows, columns = (
            compute_patch_starts(*axis_spec, self.overlap_fraction)
            for axis_spec in zip(self.shape, patch_shape, self.wrap, strict=True)
        )
        # Wrapping rows are staggered, so that no seam spans the full height.
        stagger = self.shape[1] // (2 * len(columns)) if self.wrap[1] and self.border_seed is None else 0
        return [(y, x - index % 2 * stagger) for index, y in enumerate(rows) for x in columns]


def clamp_patch_shape(sizes: Sequence[float], strip_axis: int | None = None) -> Shape:
    """Truncate `sizes` to integers and limit the elongation, except along `strip_axis`."""
    min_size = max(1, int(min(sizes)))
    max_size = max(_MAX_ASPECT_RATIO * min_size, _MAX_ELONGATED_AREA_PX // min_size)
    height, width = (
        max(1, int(size if axis == strip_axis else min(size, max_size))) for axis, size in enumerate(sizes)
    )
    return height, width


def compute_patch_starts(length: int, size: int, wraps: bool, overlap_fraction: float) -> list[int]:
    """Return evenly spaced patch starts along one axis. If it `wraps`, the first patch straddles the edge."""
    count = _count_patches(length, size, wraps, overlap_fraction)
    if wraps:
        return [index * length // count - size // 2 for index in range(count)]
    return [index * (length - size) // max(count - 1, 1) for index in range(count)]


def _count_patches(length: int, size: int, wraps: bool, overlap_fraction: float) -> int:
    """Return the number of overlapping patches of `size` needed to cover `length`."""
    stride = size - int(size * overlap_fraction)
    return -(-length // stride) if wraps else 1 - (size - length) // stride
