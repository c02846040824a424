"""Gradient-domain seam blending for a synthesized texture (Pérez, Gangnet and Blake 2003).

The target gradient across a seam is the gradient that the two patches have there in the example. The correction solves
a screened Poisson equation and decays to zero within a fixed radius, so it is computed block by block.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from synth.imaging.arrays import ImageArray, Mask, get_white_level, has_alpha
from synth.imaging.contrast import compress_highlights, expand_highlights
from synth.imaging.poisson import solve_screened_poisson
from synth.materials.normal_maps import TextureMap
from synth.runtime.threads import parallel_map
from synth.runtime.types import Float32Array, Float64Array, Int32Array
from synth.texture.features import estimate_image_knee
from synth.texture.indexing import ORIENTATION_AXES, FlatIndexer, WrapAxes

type Orientations = NDArray[np.uint8]

MAX_BLEND_RADIUS_PX = 256
_BLOCK_PIXELS = 2**19  # small enough for the CPU cache and for a prompt response to Ctrl-C
_MIN_BLOCK_SIZE_RADII = 6  # in blend radii, so that the margin is a minor part of a block
_MAX_SHADING_DIFFERENCE = 0.12  # fraction of the white level below which two examples differ only in illumination
_MIN_RELATIVE_CORRECTION = 1e-5  # relative to the largest seam offset; anything smaller is transform round-off


@dataclass(frozen=True, eq=False)
class SeamBlender:
    """Removes intensity discontinuities along the seams of the source map given by `index` and `orientation`."""

    index: Int32Array
    orientation: Orientations
    indexer: FlatIndexer
    wrap: WrapAxes
    radius_px: int
    read_texels: Callable[[Int32Array, Orientations], ImageArray]
    """Returns the `(N, scale, scale, C)` texels of N example pixels, in the given orientations."""
    texture_maps: Sequence[TextureMap]

    def apply(self, result: ImageArray) -> None:
        """Blend the seams of the `(H, W, C)` image `result` in place."""
        scale = len(result) // len(self.index)
        knee = estimate_image_knee(self.texture_maps[0].image)
        min_value = float(min(np.nanmin(texture_map.image) for texture_map in self.texture_maps))
        max_value = float(max(np.nanmax(texture_map.image) for texture_map in self.texture_maps))
        normal_map = next((texture_map for texture_map in self.texture_maps if texture_map.convention), None)

        def correct_block(spans: tuple[range, ...]) -> None:
            """Solve for and add the correction of the block whose (y, x) ranges in the source map are `spans`."""
            block = result[tuple(slice(span.start * scale, span.stop * scale) for span in spans)]
            rhs = self._build_rhs(spans, scale, knee)

            def correct_channel(channel: int) -> None:
                if not (max_rhs := np.abs(rhs[channel]).max()):
                    return
                correction, plane = solve_screened_poisson(rhs[channel], self.radius_px * scale), block[..., channel]
                if has_alpha(result) and channel == len(rhs) - 1:  # preserve fully transparent and fully opaque pixels
                    correction *= (plane > 0) & (plane < get_white_level(plane))
                _apply_correction(plane, correction, _MIN_RELATIVE_CORRECTION * max_rhs, knee, (min_value, max_value))

            parallel_map(correct_channel, range(len(rhs)))
            if normal_map:
                block[:] = normal_map.renormalize(block)

        parallel_map(correct_block, product(*self._split_into_blocks(scale)))

    def _split_into_blocks(self, scale: int) -> list[list[range]]:
        """Split each axis into ranges of about equal length, whose product gives the blocks.

        `scale` is the number of texels per source map pixel along each axis.
        """
        area = max(_BLOCK_PIXELS // scale**2, (_MIN_BLOCK_SIZE_RADII * self.radius_px) ** 2)
        block_size = max(area**0.5, area / (min(self.index.shape) + 2 * self.radius_px))
        boundaries = [
            np.linspace(0, length, 1 + int(np.ceil(length / block_size))).astype(int) for length in self.index.shape
        ]
        return [list(map(range, bounds[:-1], bounds[1:], strict=True)) for bounds in boundaries]

    def _build_rhs(self, spans: tuple[range, ...], scale: int, knee: float) -> Float32Array:
        """Build the `(C, h, w)` right-hand side of the Poisson equation for a block padded by the blend radius.

        `spans` are the block's (y, x) ranges in the source map, `scale` is texels per pixel along each axis, and `knee`
        is for `compress_highlights`.
        """
        axis_indices, padding = [], []
        for span, length, wraps in zip(spans, self.index.shape, self.wrap, strict=True):
            coords = np.arange(span.start - self.radius_px, span.stop + self.radius_px)
            axis_indices.append(coords % length if wraps else coords[(coords >= 0) & (coords < length)])
            padding.append((0, 0) if wraps else ((coords < 0).sum() * scale, (coords >= length).sum() * scale))
        index, orientation = (
            plane.take(axis_indices[0], 0).take(axis_indices[1], 1) for plane in (self.index, self.orientation)
        )
        channel_count = np.atleast_3d(self.texture_maps[0].image).shape[2]
        rhs = np.zeros((len(index), scale, index.shape[1], scale, channel_count), np.float32)
        example_index = self.indexer.find_example(index)
        for axis in range(2):
            before, after = (np.s_[:-1], np.s_[1:]) if axis == 0 else (np.s_[:, :-1], np.s_[:, 1:])
            continuation_index = (
                index + self.indexer.strides[example_index, orientation if orientation.any() else 0, axis]
            )
            seam_mask = (continuation_index[before] != index[after]) | (orientation[before] != orientation[after])
            y, x = np.divmod(np.flatnonzero(seam_mask), seam_mask.shape[1])
            next_y, next_x = y + (axis == 0), x + (axis == 1)
            offsets = self._compute_seam_offsets(
                (index[y, x], orientation[y, x]), (index[next_y, next_x], orientation[next_y, next_x]), axis, knee
            )
            oriented_rhs = rhs.swapaxes(1, 3) if axis == 0 else rhs  # makes the last texel axis cross the seam
            oriented_rhs[y, :, x, -1] += offsets
            oriented_rhs[next_y, :, next_x, 0] -= offsets
        planes = np.moveaxis(rhs.reshape(len(index) * scale, -1, channel_count), 2, 0)
        return np.pad(planes, np.array([(0, 0), *padding]), "symmetric")  # Neumann boundary at non-wrapping edges

    def _compute_seam_offsets(
        self, before: tuple[Int32Array, Orientations], after: tuple[Int32Array, Orientations], axis: int, knee: float
    ) -> Float64Array:
        """Compute the `(N, scale, C)` intensity offset of the patch `after` each seam from the patch `before` it.

        The offset is averaged over the two pixels adjacent to the seam, using those where both patches are defined.
        """

        def read_edge_texels(index: Int32Array, orientation: Orientations, end: int) -> Float64Array:
            """Return the first (`end` = 0) or last (-1) texels along `axis` of each pixel, highlight-compressed."""
            values: ImageArray = self.read_texels(index, orientation).take(end, axis + 1).astype(float)
            compress_highlights(values, knee)
            return values

        (next_index, has_next), (previous_index, has_previous) = (
            self._find_source_neighbors(*before, axis, 1),
            self._find_source_neighbors(*after, axis, -1),
        )
        pairs = [
            (read_edge_texels(*before, -1), read_edge_texels(previous_index, after[1], -1)),
            (read_edge_texels(next_index, before[1], 0), read_edge_texels(*after, 0)),
        ]
        differences, weights = [], []
        for (before_values, after_values), inside_mask in zip(pairs, (has_previous, has_next), strict=True):
            with np.errstate(invalid="ignore"):
                valid_mask = inside_mask[:, None, None] & np.isfinite(difference := after_values - before_values)
            if has_alpha(before_values):
                # Ignore the color of transparent pixels.
                valid_mask &= (before_values[..., -1:] > 0) & (after_values[..., -1:] > 0)
            differences.append(np.where(valid_mask, difference, 0))
            weights.append(valid_mask.astype(float))
        offsets: Float64Array = (differences[0] + differences[1]) / np.maximum(weights[0] + weights[1], 1)
        # Blending dissimilar colors of two examples would cause a halo, so keep a hard edge there.
        if len(self.texture_maps) > 1 and offsets.shape[2] >= 3:
            crosses_examples = self.indexer.find_example(before[0]) != self.indexer.find_example(after[0])
            magnitudes = np.abs(offsets[crosses_examples]).max(axis=2, keepdims=True) / get_white_level(
                self.texture_maps[0].image
            )
            offsets[crosses_examples] *= (2 - magnitudes / _MAX_SHADING_DIFFERENCE).clip(0, 1)
        return offsets

    def _find_source_neighbors(
        self, index: Int32Array, orientation: Orientations, axis: int, direction: int
    ) -> tuple[Int32Array, Mask]:
        """Return the source index one step along `axis` in `direction` (+1 or -1), and whether it is in bounds."""
        example_index, y, x = self.indexer.to_coords(index)
        neighbor_coords = np.stack([y, x], axis=1) + direction * ORIENTATION_AXES[orientation, axis]
        inside_mask = ((neighbor_coords >= 0) & (neighbor_coords < self.indexer.shapes[example_index])).all(axis=1)
        return index + direction * self.indexer.strides[example_index, orientation, axis] * inside_mask, inside_mask


@np.errstate(over="ignore")  # the result is clipped to `limits`
def _apply_correction(
    plane: ImageArray, correction: Float32Array, min_correction: float, knee: float, limits: tuple[float, float]
) -> None:
    """Add `correction` to `plane` in place and clip to `limits`.

    Float pixels change only where the correction exceeds `min_correction`, in the arcsinh domain if `knee` is nonzero.
    """
    if plane.dtype.kind != "f":
        plane[:] = np.rint(correction + plane).clip(*limits)
        return
    corrected = plane.astype(np.result_type(plane, np.float32))
    compress_highlights(corrected, knee)
    corrected += correction
    expand_highlights(corrected, knee)
    np.copyto(plane, corrected.clip(*limits), "unsafe", np.abs(correction) > min_correction)
