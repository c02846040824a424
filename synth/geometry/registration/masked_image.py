"""Masked, downscaled crops that store their transform from the full image, so one warp serves a whole pyramid."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from synth.geometry.homography import make_scale_translation
from synth.geometry.points import make_rescaling
from synth.geometry.registration.lucas_kanade import to_pixel_vectors
from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.channels import compute_channel_mean
from synth.imaging.interpolation import interpolate_at
from synth.imaging.morphology import BBox
from synth.runtime.jit import kernel
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array, Float64Array

_MIN_KNOWN_COVERAGE = 0.7  # for a downscaled pixel to be known
_PIXELS_PER_TASK = 2**18


@dataclass(frozen=True)
class MaskedImage:
    """A crop of an image at some scale, with a mask of its known pixels."""

    values: ImageArray  # (H, W, C)
    known_mask: Mask
    transform: Float64Array  # scale and translation from full-image (x, y) to this crop

    @property
    def shape(self) -> tuple[int, int]:
        return self.known_mask.shape[0], self.known_mask.shape[1]

    @cached_property
    def gray(self) -> Float32Array:
        """The `(H, W)` mean of the channels."""
        return compute_channel_mean(self.values)

    @cached_property
    def pixel_vectors(self) -> Float32Array:
        """The first four channels in the format that `LucasKanadeTemplate` takes."""
        return to_pixel_vectors(self.values[..., :4], self.known_mask)

    def compute_pixel_centers(self, margin: int = 0) -> tuple[Float32Array, Float32Array]:
        """Return the full-image x of each column and y of each row, with `margin` extra pixels on each side."""
        (scale_x, _, left), (_, scale_y, top) = self.transform[:2]
        y, x = (np.arange(-margin, count + margin) for count in self.shape)
        return ((x - left) / scale_x).astype(np.float32), ((y - top) / scale_y).astype(np.float32)

    def downscale(self, factor: int = 2) -> MaskedImage:
        """Downscale by averaging the known pixels of each block, to float32. Return `self` if `factor` is 1.

        uint8 input needs no full-size copy.
        """
        if factor == 1:
            return self
        source = np.require(self.values, np.uint8 if self.values.dtype == np.uint8 else np.float32, ["C", "W"])
        known_mask = np.require(self.known_mask, bool, ["C", "W"])
        coverage = np.empty([-(-size // factor) for size in self.shape], np.float32)
        values = np.empty((*coverage.shape, source.shape[2]), np.float32)

        def downscale_rows(start: int, stop: int) -> None:
            _downscale_known(source, known_mask, factor, values, coverage, start, stop)

        parallel_map_ranges(downscale_rows, len(coverage), 1 + _PIXELS_PER_TASK // (self.shape[1] * factor))
        return MaskedImage(values, coverage > _MIN_KNOWN_COVERAGE, make_rescaling(1 / factor) @ self.transform)

    def interpolate_at(self, points: Float32Array, lanczos_radius: int = 1) -> tuple[Float32Array, Mask]:
        """Interpolate at `(..., 2)` full-image `points`. Return the values and a mask of the points that are known."""
        transform = self.transform[:2].astype(np.float32)
        points = points * transform.diagonal() + transform[:, 2]
        x, y = np.moveaxis(points, -1, 0)
        known_mask = (x >= -0.5) & (x <= self.shape[1] - 0.5) & (y >= -0.5) & (y <= self.shape[0] - 0.5)
        if not self.known_mask.all():
            known_mask &= interpolate_at(self.known_mask, points) > 0.99
        return interpolate_at(self.values, points, lanczos_radius), known_mask

    def replace_values(self, values: Float32Array, known_mask: Mask) -> MaskedImage:
        """Return a crop with the same transform and the given values and mask."""
        return replace(self, values=values, known_mask=known_mask)


def make_bbox_transform(bbox: BBox) -> Float64Array:
    """Return the translation from full-image (x, y) to coordinates in `bbox`."""
    return make_scale_translation(1, 1, -bbox[1].start, -bbox[0].start)


def build_masked_pyramid(image: MaskedImage, level_count: int) -> list[MaskedImage]:
    """Return `level_count` levels, starting with `image`, each half the size of the previous one."""
    pyramid = [image]
    while len(pyramid) < level_count:
        pyramid.append(pyramid[-1].downscale())
    return pyramid


@kernel
def _downscale_known(
    source: ImageArray,
    known_mask: Mask,
    factor: int,
    output: Float32Array,
    coverage: Float32Array,
    start: int,
    stop: int,
) -> None:
    """Write the mean of each block's known pixels, and their fraction, to output rows `start:stop`."""
    height, width, channel_count = source.shape
    for row in range(start, stop):
        top, bottom = np.uintp(row * factor), np.uintp(min(row * factor + factor, height))
        for column in range(output.shape[1]):
            left, right = np.uintp(column * factor), np.uintp(min(column * factor + factor, width))
            count = np.float32(0)
            for first in range(0, channel_count, 3):  # three sums at a time stay in registers
                a, b, c = (
                    np.uintp(first),
                    np.uintp(min(first + 1, channel_count - 1)),
                    np.uintp(min(first + 2, channel_count - 1)),
                )
                count = sum_a = sum_b = sum_c = np.float32(0)
                for y in range(top, bottom):
                    for x in range(left, right):
                        if known_mask[y, x]:
                            count += np.float32(1)
                            sum_a, sum_b, sum_c = (
                                sum_a + source[y, x, a],
                                sum_b + source[y, x, b],
                                sum_c + source[y, x, c],
                            )
                scale = np.float32(1) / max(count, np.float32(1))
                mean = output[row, column]
                mean[a], mean[b], mean[c] = sum_a * scale, sum_b * scale, sum_c * scale
            coverage[row, column] = count / np.float32((bottom - top) * (right - left))
