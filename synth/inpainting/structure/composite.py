"""Compositing of warped image regions and propagated curves in the hole, weighted by their confidence."""

from collections.abc import Sequence

import numpy as np

from synth.geometry.points import sample_nearest
from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.interpolation import Resampling, interpolate_at, resize
from synth.imaging.morphology import BBox, expand_bbox, get_bbox_shape
from synth.imaging.poisson import solve_laplace
from synth.imaging.pyramid import downscale_local_mean
from synth.inpainting.context import ContextWindow
from synth.inpainting.features import FeatureEncoder
from synth.inpainting.pyramid import Guidance, PyramidLevel, build_guidance_levels
from synth.inpainting.structure.blend_weights import LANCZOS_RADIUS, BlendFields
from synth.inpainting.structure.propagation import CurveSegment, propagate_structure
from synth.runtime.threads import parallel_map
from synth.runtime.types import Float32Array, Float64Array, IndexArray

_MARGIN_PX = 8
_GUIDANCE_ONLY_CONFIDENCE = 0.75  # of a curve that only guides the solver
_FOOTPRINT_CORNERS = 1.5 * np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])  # of the interpolation kernel around a point


class StructureComposite:
    """Full-resolution values over the hole's `bbox`, with a per-pixel `confidence` from 0 to 1.

    Each pixel is resampled once, from the full-resolution images. `bbox` is aligned to the pixels of all `levels`, the
    first of which is downscaled by `factor`.
    """

    def __init__(
        self, context: ContextWindow, encoder: FeatureEncoder, factor: int, levels: Sequence[PyramidLevel]
    ) -> None:
        self._context, self._encoder, self.downscale_factor, self._levels = context, encoder, factor, levels
        block_size = factor << len(levels) - 1
        rows, columns = (
            slice(
                axis_slice.start // block_size * block_size, min(-(-axis_slice.stop // block_size) * block_size, size)
            )
            for axis_slice, size in zip(
                expand_bbox(context.region_bbox, block_size + _MARGIN_PX, context.hole_mask.shape),
                context.hole_mask.shape,
                strict=True,
            )
        )
        self.bbox = rows, columns
        self.confidence = np.zeros(get_bbox_shape(self.bbox), np.float32)
        self._curve_core_mask, self._guidance_only_confidence = (
            np.zeros(self.confidence.shape, bool),
            np.zeros_like(self.confidence),
        )
        self._values = np.zeros((*self.confidence.shape, sum(image.shape[2] for image in context.images)), np.float32)

    def set_image(self, image: ImageArray) -> None:
        """Set all values, with confidence 1, from an image with the shape of the context window."""
        self._values, self.confidence = self._encoder.to_values([image[self.bbox]]), np.ones_like(self.confidence)

    def add_curves(self, curves: Sequence[CurveSegment], spacing: float, guidance_only: bool = False) -> None:
        """Composite `curves`, whose points are `spacing` pixels apart, under the existing content.

        With `guidance_only`, the curves guide the solver but do not appear in the output.
        """
        if not curves:
            return

        def sample_image(positions: Float64Array) -> tuple[Float32Array, Mask]:
            valid_mask = np.logical_and.reduce(
                [sample_nearest(self._context.source_mask, positions + offset) for offset in _FOOTPRINT_CORNERS]
            )
            values = np.zeros((*valid_mask.shape, self._values.shape[2]), np.float32)
            if valid_mask.any():
                values[valid_mask] = self._interpolate_at(positions[valid_mask], lanczos_radius=2)
            return values, valid_mask

        coords, values, confidence = propagate_structure(curves, self.bbox, spacing, sample_image)
        previous_confidence = self.confidence[coords]
        self._composite_under(coords, values, confidence * (_GUIDANCE_ONLY_CONFIDENCE if guidance_only else 1))
        if guidance_only:
            self._guidance_only_confidence[coords] += self.confidence[coords] - previous_confidence
        else:
            self._curve_core_mask[coords] |= confidence - previous_confidence > 0.9

    def add_warps(self, fields: BlendFields) -> None:
        """Blend the warps by their weights, and composite the result under the existing content."""
        shape = self.confidence.shape

        def sample_warp(k: int) -> tuple[Mask, Float32Array, Float32Array]:
            """Return the mask of the pixels where warp `k` has weight, and their weights and tone-corrected values."""
            weights = resize(fields.weights[k], shape, Resampling.BILINEAR)
            used_mask = weights > 0
            points, tone_offsets = (
                resize(field[k], shape, Resampling.BILINEAR)[used_mask]
                for field in (fields.source_coords, fields.tone_offsets)
            )
            return used_mask, weights[used_mask], self._interpolate_at(points, LANCZOS_RADIUS) + tone_offsets

        sums, weight_sums = np.zeros_like(self._values), np.zeros_like(self.confidence)
        for used_mask, weights, values in parallel_map(sample_warp, range(len(fields.weights))):
            weight_sums[used_mask] += weights
            sums[used_mask] += weights[:, None] * values
        coords = np.nonzero(weight_sums)
        self._composite_under(
            coords,
            sums[coords] / weight_sums[coords][:, None],
            resize(fields.confidence, shape, Resampling.BILINEAR)[coords],
        )

    def build_guidance(self) -> list[Guidance]:
        """Convert the composite to solver guidance for each pyramid level.

        The core of each curve is replaced by interpolation from its two sides, because at a coarse level a thin line
        would spread into a blotch.
        """
        known_mask = self._context.known_mask[self.bbox]
        values = downscale_local_mean(
            np.where(known_mask[..., None], self._crop_values(self.bbox), self._values), self.downscale_factor
        )
        missing_mask = (
            downscale_local_mean(~known_mask & ((self.confidence == 0) | self._curve_core_mask), self.downscale_factor)
            > 0
        )
        planes = self._encoder.encode_values(solve_laplace(values, missing_mask, cycle_count=0))
        top, left = (axis_slice.start // self.downscale_factor for axis_slice in self.bbox)
        return build_guidance_levels(
            self._levels, planes, downscale_local_mean(self.confidence, self.downscale_factor), top, left
        )

    def composite_over(self, values: Float32Array, y: IndexArray, x: IndexArray) -> None:
        """Blend the composite, in place, into the `(n, channels)` values at integer context coordinates (y, x)."""
        coords = y - self.bbox[0].start, x - self.bbox[1].start
        values += (self.confidence[coords] - self._guidance_only_confidence[coords])[:, None] * (
            self._values[coords] - values
        )

    def _composite_under(self, coords: tuple[IndexArray, ...], values: ImageArray, confidence: Float32Array) -> None:
        """Alpha-composite `values` under the existing content at `coords`, the (row, column) indices in `bbox`."""
        previous_confidence = self.confidence[coords]
        confidence = confidence * (1 - previous_confidence)
        blended = values * confidence[:, None] + self._values[coords] * previous_confidence[:, None]
        self._values[coords], self.confidence[coords] = (
            blended / (confidence + previous_confidence + 1e-20)[:, None],
            confidence + previous_confidence,
        )

    def _crop_values(self, bbox: BBox) -> Float32Array:
        """Return the context's values in `bbox`, with zeros at unknown pixels."""
        values = self._encoder.to_values([image[bbox] for image in self._context.images])
        values[~self._context.known_mask[bbox]] = 0
        return values

    def _interpolate_at(self, points: ImageArray, lanczos_radius: int) -> Float32Array:
        """Interpolate the context's values at `(n, 2)` `points`, encoding only the pixels around them."""
        height, width = self._context.known_mask.shape
        x, y = points[:, 0].clip(0, width - 1), points[:, 1].clip(0, height - 1)
        bbox = slice(int(y.min()), int(y.max()) + 2), slice(int(x.min()), int(x.max()) + 2)
        rows, columns = bbox = expand_bbox(bbox, lanczos_radius, (height, width))
        return interpolate_at(self._crop_values(bbox), np.array([x - columns.start, y - rows.start]).T, lanczos_radius)
