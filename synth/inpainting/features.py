"""Conversion between an image with its maps and the feature planes on which patches are matched.

The first plane holds brightness and three texture features: gradient magnitude (Newson et al. 2014) and two measures of
orientation. They distinguish textures, such as grass and water, at coarse levels. Color, alpha and maps follow. Each
image is normalized by its standard deviation, so matching is invariant to bit depth, exposure and contrast.
"""

from collections.abc import Sequence

import numpy as np

from synth.imaging.arrays import ImageArray, Mask, get_white_level, has_alpha
from synth.imaging.casting import compute_headroom_divisor, saturate_cast
from synth.imaging.contrast import compress_highlights, estimate_highlight_knee, expand_highlights
from synth.imaging.pyramid import downscale_local_mean
from synth.runtime.jit import inlined, kernel
from synth.runtime.simd import load, splat, store
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array

BRIGHTNESS, TEXTURE, DIRECTION, COLOR, DATA = range(5)  # channel roles in the feature planes
_SAMPLE_PIXEL_COUNT = 4096  # for estimating the mean and variance
_MIN_CUTOUT_CONTRAST_RATIO = 2  # color difference across the alpha edge, relative to that between visible pixels
_PIXELS_PER_TASK = 2**16


class FeatureEncoder:
    """A feature transform for an `(H, W, C)` image and its maps, fitted to the pixels in `known_mask`."""

    def __init__(self, images: Sequence[ImageArray], known_mask: Mask) -> None:
        base_image = images[0]
        self._formats = [(image.dtype, image.shape[2]) for image in images]
        self._white_level = np.float32(get_white_level(base_image))
        self._has_alpha = has_alpha(base_image)
        self._color_count = color_count = base_image.shape[2] - self._has_alpha
        self._is_cutout = self._has_alpha and _is_cutout(base_image, known_mask)
        self._ranges = [_compute_value_range(image, known_mask) for image in images]
        self._divisors = [compute_headroom_divisor(np.array(value_range)) for value_range in self._ranges]
        self._white_level /= np.float32(min(self._divisors[0], 2.0**100))
        stride = int((known_mask.size / _SAMPLE_PIXEL_COUNT) ** 0.5) | 1
        stride = stride if np.count_nonzero(known_mask[::stride, ::stride]) > _SAMPLE_PIXEL_COUNT // 16 else 1
        samples = [image[::stride, ::stride][known_mask[::stride, ::stride]] for image in images]
        self._knee = estimate_highlight_knee(
            samples[0][:, :color_count] / self._divisors[0],
            self._ranges[0][1] / self._divisors[0],
            float(self._white_level),
        )
        sample = np.ascontiguousarray(self.to_values(samples).T, float)
        channel_means, variances = sample.mean(axis=1), sample.var(axis=1)

        channel_count = len(channel_means)
        mixing, start = np.zeros((channel_count, channel_count)), 0
        for size in [color_count, *[1] * self._has_alpha, *(image.shape[2] for image in images[1:])]:
            group = slice(start, start + size)
            std = variances[group].mean() ** 0.5 or np.abs(channel_means[group]).max() or 1.0
            mixing[group, group] = (np.eye(size) / size**0.5 if start else _make_color_basis(size)) / std
            start += size
        channel_indices = [0, *range(4, channel_count + 3)]
        roles = [BRIGHTNESS, TEXTURE, DIRECTION, DIRECTION, *[COLOR] * (color_count - 1)]
        self.plane_count = (channel_count + 6) // 4
        self.channel_roles = np.array(roles + [DATA] * (4 * self.plane_count - len(roles))).reshape(-1, 4)
        self._mean = channel_means.astype(np.float32)
        self._forward = np.zeros((channel_count, 4 * self.plane_count), np.float32)
        self._backward = np.zeros((4 * self.plane_count, channel_count), np.float32)
        self._forward[:, channel_indices], self._backward[channel_indices] = mixing, np.linalg.inv(mixing)

    def to_values(self, images: Sequence[ImageArray]) -> Float32Array:
        """Concatenate all channels as float32, premultiply a cutout's color by alpha, and compress highlights."""
        with np.errstate(all="ignore"):  # values in the hole are arbitrary
            values = np.empty((*images[0].shape[:-1], sum(count for _, count in self._formats)), np.float32)
            if max(self._divisors) > 1:
                images = [image / divisor for image, divisor in zip(images, self._divisors, strict=True)]
            np.concatenate(images, axis=-1, out=values)
            colors = values[..., : self._color_count]
            if self._is_cutout:
                colors *= values[..., self._color_count, None] / self._white_level
            compress_highlights(colors, self._knee)
        return values

    def encode_images(
        self, images: Sequence[ImageArray], known_mask: Mask, factor: int, planes: Float32Array, top: int
    ) -> None:
        """Encode the known pixels of `images`, downscaled by `factor`, into zeroed `planes` starting at row `top`."""
        known_mask = np.ascontiguousarray(known_mask)

        def encode_rows(start: int, stop: int) -> None:
            values = self.to_values([image[start * factor : stop * factor] for image in images])
            values = downscale_local_mean(values, factor) if factor > 1 else values
            _encode_pixels(values, known_mask[start:stop], self._mean, self._forward, planes, top + start)

        parallel_map_ranges(encode_rows, len(known_mask), 1 + _PIXELS_PER_TASK // (known_mask.shape[1] * factor**2))

    def encode_values(self, values: Float32Array) -> Float32Array:
        """Encode fully known `(H, W, channels)` values as `(planes, H, W, 4)` features."""
        planes = np.zeros((self.plane_count, *values.shape[:2], 4), np.float32)
        _encode_pixels(values, np.ones(values.shape[:2], bool), self._mean, self._forward, planes, 0)
        return planes

    def decode(self, encoded: Float32Array) -> Float32Array:
        """Decode `(planes, n, 4)` features to `(n, channels)` values."""
        matrices = self._backward.reshape(self.plane_count, 4, -1)
        values: Float32Array = sum(
            (plane @ matrix for plane, matrix in zip(encoded, matrices, strict=True)), self._mean
        )
        return values

    def to_images(self, values: Float32Array) -> list[ImageArray]:
        """Invert `to_values`, overwriting `values`. Return the `(n, C)` pixels of each image in its original dtype."""
        colors = values[:, : self._color_count]
        expand_highlights(colors, self._knee)
        if self._is_cutout:
            colors *= self._white_level / np.maximum(values[:, self._color_count, None], self._white_level / 2**16)
        if self._has_alpha:
            values[:, self._color_count].clip(0, self._white_level, out=values[:, self._color_count])
        images = []
        for (dtype, channel_count), value_range, divisor in zip(
            self._formats, self._ranges, self._divisors, strict=True
        ):
            part, values = values[:, :channel_count] * np.float64(divisor), values[:, channel_count:]
            images.append(saturate_cast(part.clip(*value_range), dtype))
        return images


def _make_color_basis(channel_count: int) -> Float32Array:
    """Return an opponent color basis whose columns are the channel mean and orthogonal channel differences."""
    axes = np.zeros((channel_count, channel_count), np.float32)
    axes[:, 0] = 1 / channel_count
    for axis in range(1, channel_count):
        axes[:axis, axis], axes[axis, axis] = 1, -axis
        axes[:, axis] /= (channel_count * axis * (axis + 1)) ** 0.5
    return axes


def _is_cutout(image: ImageArray, known_mask: Mask) -> bool:
    """Return whether alpha is a cutout mask over unrelated color, in which case color is premultiplied by alpha.

    Otherwise alpha is an ordinary channel: it may hold data such as smoothness, or be zero over emissive color.
    """
    visible_mask = known_mask & (image[..., -1] > 0)
    transparent_mask = known_mask & ~visible_mask
    if not (transparent_mask.any() and visible_mask.any()):
        return False
    y, x = np.nonzero(
        (transparent_mask[:-1, :-1] & visible_mask[1:, 1:]) | (visible_mask[:-1, :-1] & transparent_mask[1:, 1:])
    )
    interior_coords = np.nonzero((visible_mask[:-1, :-1] & visible_mask[1:, 1:])[::3, ::3])
    edge_contrast, interior_contrast = (
        np.abs(image[y, x, :-1].astype(float) - image[y + 1, x + 1, :-1]).sum() / max(len(y), 1)
        for y, x in ((y, x), (3 * interior_coords[0], 3 * interior_coords[1]))
    )
    return bool(edge_contrast > _MIN_CUTOUT_CONTRAST_RATIO * interior_contrast)


def _compute_value_range(image: ImageArray, known_mask: Mask) -> tuple[float, float]:
    """Return the (min, max) to clip filled pixels to: black to white, extended to a float image's known values."""
    if image.dtype.kind != "f":
        return 0, get_white_level(image)
    start_rows = range(0, len(image), 64)
    bands = (
        image[row : row + 64].reshape(-1, image.shape[2]).compress(known_mask[row : row + 64].ravel(), 0)
        for row in start_rows
    )
    extrema = np.array([(band.min(initial=0), band.max(initial=1)) for band in bands])
    return float(extrema.min()), float(extrema.max())


@inlined
def _compute_root_gradient(previous: np.float32, current: np.float32, following: np.float32) -> np.float32:
    """Return the square root of the mean absolute difference to the two neighbors, ignoring NaN neighbors."""
    backward, forward = abs(previous - current), abs(following - current)
    total = (backward if backward == backward else forward) + (forward if forward == forward else backward)
    root: np.float32 = np.sqrt(np.float32(0.5) * total if total == total else np.float32(0))
    return root


@kernel
def _encode_pixels(
    values: Float32Array,
    known_mask: Mask,
    channel_means: Float32Array,
    forward: Float32Array,
    planes: Float32Array,
    top: int,
) -> None:
    """Center the known `values`, multiply them by `forward`, and write them to `planes` starting at row `top`."""
    plane_count, height, width, _ = planes.shape
    for plane in range(plane_count):
        for y in range(values.shape[0]):
            for x in range(values.shape[1]):
                if known_mask[y, x]:
                    pixel = splat(np.float32(0), 4)
                    for channel in range(values.shape[2]):
                        value = splat(values[y, x, channel] - channel_means[channel], 4)
                        pixel += value * load(forward, 4 * (channel * plane_count + plane), 4)
                    store(planes, 4 * ((plane * height + top + y) * width + x), pixel)


def compute_texture_features(planes: Float32Array, known_mask: Mask, blend_weight: float) -> None:
    """Compute texture features from brightness, and blend them by `blend_weight` into the first plane, in place."""
    known_mask = np.ascontiguousarray(known_mask)

    def process_rows(start: int, stop: int) -> None:
        brightness = np.full((stop - start + 2, known_mask.shape[1] + 2), np.nan, np.float32)
        _compute_texture_rows(
            planes[0],
            known_mask,
            np.float32(blend_weight),
            brightness,
            np.empty((3, known_mask.shape[1]), np.float32),
            start,
        )

    parallel_map_ranges(process_rows, len(known_mask), 16 + _PIXELS_PER_TASK // known_mask.shape[1])


@kernel
def _compute_texture_rows(
    plane: Float32Array,
    known_mask: Mask,
    blend_weight: np.float32,
    brightness: Float32Array,
    features: Float32Array,
    top: int,
) -> None:
    """Update the texture features of the rows starting at `top`.

    `brightness` is a NaN-initialized scratch buffer for those rows, with a border of one pixel.
    """
    height, width = known_mask.shape
    for y in range(max(top - 1, 0), min(top + len(brightness) - 1, height)):
        row = brightness[y + 1 - top]
        for x in range(width):
            if known_mask[y, x]:
                row[x + 1] = plane[y, x, 0]
    for y in range(len(brightness) - 2):
        above, row, below, out = brightness[y], brightness[y + 1], brightness[y + 2], plane[top + y]
        for x in range(width):
            current = row[x + 1]
            horizontal, vertical = (
                _compute_root_gradient(row[x], current, row[x + 2]),
                _compute_root_gradient(above[x + 1], current, below[x + 1]),
            )
            features[0, x] = np.float32(0.5) * (horizontal + vertical)
            features[1, x] = horizontal - vertical
            features[2, x] = _compute_root_gradient(above[x], current, below[x + 2]) - _compute_root_gradient(
                above[x + 2], current, below[x]
            )
        for x in range(width):
            for feature_index in range(3):
                out[x, feature_index + 1] += blend_weight * (features[feature_index, x] - out[x, feature_index + 1])
