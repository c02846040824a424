"""The GIST scene descriptor (Oliva and Torralba 2001) in 960 bytes: 60 for each cell of a 4x4 grid.

A cell holds edge and line energies at 8 orientations and 3 scales, and a 2x2 L*a*b* thumbnail.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from synth.imaging.arrays import ImageArray
from synth.imaging.pyramid import downscale_local_mean
from synth.runtime.jit import kernel
from synth.runtime.types import Float32Array

INPUT_SIZE_PX = 128  # every image is resized to a square of this size
_GRID_SIZE = 4
_BLOCKS_PER_AXIS = 16
_SCALE_COUNT = 3
_ORIENTATION_COUNT = 8
_ENERGIES_PER_CELL = _SCALE_COUNT * 2 * _ORIENTATION_COUNT
DESCRIPTOR_LENGTH = _GRID_SIZE**2 * (_ENERGIES_PER_CELL + 2 * 2 * 3)


_LUMA_WEIGHTS = np.array([0.3, 0.59, 0.11], np.float32)
_RGB_TO_XYZ = np.array([[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0178, 0.1095, 0.8727]], np.float32).T
_XYZ_TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]], np.float32).T
# Doubled, so that opposite directions coincide.
_ANGLES = 2 * np.pi * np.arange(_ORIENTATION_COUNT) / _ORIENTATION_COUNT
_COSINES = np.cos(_ANGLES).astype(np.float32)
_SINES = np.sin(_ANGLES).astype(np.float32)
_MIN_TUNING_COSINE = np.float32(0.7)  # about cos 45°: the response falls to zero at the adjacent orientations
_CONTRAST_REGULARIZATION = np.float32(3)  # gray levels per pixel; normalizes stronger contrast, for exposure invariance
_MEAN_REMOVAL_FRACTION = 0.4  # of the mean over orientations is subtracted, to emphasize orientation
# Quantization gains. Between the scenes of a mixed library, they weight edges about twice as much as color.
_ENERGY_GAINS = np.array([330, 330, 200], np.float32)[:, None, None]
_ENERGY_OFFSET = 32
_COLOR_EXPONENTS = np.array([1, 0.7, 0.7], np.float32)  # weak chroma is nearly as informative as strong chroma
_COLOR_GAINS = np.array([0.85, 5.5, 5.5], np.float32)
_COLOR_OFFSETS = np.array([0, 128, 128], np.float32)


def _make_pooling_weights(sigma: float) -> Float32Array:
    """Return the Gaussian weight of each block in each cell along one axis. Cells overlap, to tolerate shifts."""
    distances = (
        np.arange(_BLOCKS_PER_AXIS) + 0.5 - (np.arange(_GRID_SIZE)[:, None] + 0.5) * _BLOCKS_PER_AXIS / _GRID_SIZE
    )
    weights = np.exp(-0.5 * (distances / sigma) ** 2)
    return np.array(weights / weights.sum(axis=1, keepdims=True), np.float32)


# Scenes shift more horizontally than vertically, so the horizontal pooling is wider than the vertical.
_POOLING_WEIGHTS = np.kron(_make_pooling_weights(1.7), _make_pooling_weights(3.0)).astype(np.float32)


def srgb_to_lab(colors: Float32Array) -> Float32Array:
    """Convert sRGB in [0, 255] to L*a*b*, approximating both transfer curves by powers."""
    xyz = (colors / np.float32(255)) ** np.float32(2.2) @ _RGB_TO_XYZ
    return np.asarray(np.cbrt(xyz + np.float32((16 / 116) ** 3)) @ _XYZ_TO_LAB - np.array([16, 0, 0], np.float32))


def resize_to_input(image: ImageArray) -> ImageArray:
    """Resize an 8-bit RGB image to the input size of `compute_descriptors`."""
    if image.shape[:2] == (INPUT_SIZE_PX, INPUT_SIZE_PX):
        return image
    return np.asarray(Image.fromarray(image).resize((INPUT_SIZE_PX, INPUT_SIZE_PX), Image.Resampling.HAMMING))


def compute_descriptors(images: ImageArray, coverage: Float32Array | None = None) -> NDArray[np.uint8]:
    """Compute the `(N, DESCRIPTOR_LENGTH)` descriptors of `(N, INPUT_SIZE_PX, INPUT_SIZE_PX, 3)` sRGB in [0, 255].

    `coverage`, if given, is the known fraction of each pixel, and weights the pooling of the energies.
    """
    count = len(images)
    # Stacked vertically, so that one call downscales all images.
    colors = images.astype(np.float32).reshape(count * INPUT_SIZE_PX, INPUT_SIZE_PX, 3)
    gray = colors @ _LUMA_WEIGHTS
    energies = np.zeros((count, _BLOCKS_PER_AXIS**2, _SCALE_COUNT, 2, _ORIENTATION_COUNT), np.float32)
    for scale in range(_SCALE_COUNT):
        gray = downscale_local_mean(gray) if scale else gray
        padded = np.pad(gray.reshape(count, INPUT_SIZE_PX >> scale, -1), ((0, 0), (1, 1), (1, 1)), "edge")
        _accumulate_orientation_energies(
            padded, scale, energies, np.empty((3 + _ORIENTATION_COUNT, INPUT_SIZE_PX), np.float32)
        )
    pooling = (
        _POOLING_WEIGHTS if coverage is None else _POOLING_WEIGHTS * _compute_block_weights(coverage).ravel() + 1e-9
    )
    cells = (
        pooling / pooling.sum(axis=1, keepdims=True) @ energies.reshape(count, _BLOCKS_PER_AXIS**2, _ENERGIES_PER_CELL)
    )
    roots = np.sqrt(cells).reshape(count, _GRID_SIZE**2, _SCALE_COUNT, 2, _ORIENTATION_COUNT) * _ENERGY_GAINS
    roots += _ENERGY_OFFSET - _MEAN_REMOVAL_FRACTION * roots.mean(axis=-1, keepdims=True)
    thumbnails = srgb_to_lab(downscale_local_mean(colors, INPUT_SIZE_PX // (2 * _GRID_SIZE)))
    thumbnails = np.copysign(abs(thumbnails) ** _COLOR_EXPONENTS, thumbnails) * _COLOR_GAINS + _COLOR_OFFSETS
    by_cell = thumbnails.reshape(count, _GRID_SIZE, 2, _GRID_SIZE, 6).swapaxes(2, 3).reshape(count, _GRID_SIZE**2, -1)
    descriptors = np.concatenate([roots.reshape(cells.shape), by_cell], axis=2)
    return np.array(np.rint(descriptors).clip(0, 255), np.uint8).reshape(count, DESCRIPTOR_LENGTH)


def compute_descriptor_weights(coverage: Float32Array) -> Float32Array:
    """Return the weight of each descriptor byte: the known fraction of its cell, from the per-pixel `coverage`."""
    energy_weights = (_POOLING_WEIGHTS @ _compute_block_weights(coverage).ravel())[:, None].repeat(
        _ENERGIES_PER_CELL, axis=1
    )
    color_weights = (
        downscale_local_mean(coverage, INPUT_SIZE_PX // (2 * _GRID_SIZE))
        .reshape(_GRID_SIZE, 2, _GRID_SIZE, 2)
        .swapaxes(1, 2)
        .reshape(_GRID_SIZE**2, -1)
    )
    return np.concatenate([energy_weights, color_weights.repeat(3, axis=1)], axis=1).ravel()


def _compute_block_weights(coverage: Float32Array) -> Float32Array:
    """Return a weight for each block that falls steeply with `coverage`, because a hole lowers the block's energy."""
    return downscale_local_mean(coverage, INPUT_SIZE_PX // _BLOCKS_PER_AXIS) ** 4


@kernel
def _accumulate_orientation_energies(
    padded: Float32Array, scale: int, energies: Float32Array, rows: Float32Array
) -> None:
    """Sum each block's first (edge) and second (line) derivatives by orientation, and normalize the contrast.

    `padded` holds the gray images of pyramid level `scale`, with a 1-pixel border. The result is written to that level
    of `energies`. `rows` is scratch space.
    """
    size = padded.shape[1] - 2
    block_size = size // _BLOCKS_PER_AXIS
    cos_term, sin_term, magnitude = rows[_ORIENTATION_COUNT], rows[_ORIENTATION_COUNT + 1], rows[_ORIENTATION_COUNT + 2]
    for image_index in range(len(padded)):
        for derivative_index in range(2):
            for y in range(size):
                up, center, down = padded[image_index, y], padded[image_index, y + 1], padded[image_index, y + 2]
                if derivative_index == 0:
                    for x in range(size):  # Scharr filter, which is nearly isotropic
                        diagonal, antidiagonal = down[x + 2] - up[x], up[x + 2] - down[x]
                        dx = np.float32(3 / 32) * (diagonal + antidiagonal) + np.float32(10 / 32) * (
                            center[x + 2] - center[x]
                        )
                        dy = np.float32(3 / 32) * (diagonal - antidiagonal) + np.float32(10 / 32) * (
                            down[x + 1] - up[x + 1]
                        )
                        norm = np.sqrt(dx * dx + dy * dy) + np.float32(1e-3)
                        cos_term[x], sin_term[x], magnitude[x] = (dx * dx - dy * dy) / norm, (dx + dx) * dy / norm, norm
                else:
                    for x in range(size):
                        horizontal, vertical = center[x] + center[x + 2], up[x + 1] + down[x + 1]
                        polarity = np.float32(1 if horizontal + vertical > np.float32(4) * center[x + 1] else -1)
                        a = np.float32(0.5) * polarity * (horizontal - vertical)
                        b = np.float32(0.25) * polarity * (down[x + 2] - down[x] - up[x + 2] + up[x])
                        cos_term[x], sin_term[x], magnitude[x] = a, b, np.sqrt(a * a + b * b)
                is_accumulating = np.float32(y % block_size > 0)
                for orientation in range(_ORIENTATION_COUNT):
                    sums, cosine, sine = rows[orientation], _COSINES[orientation], _SINES[orientation]
                    for x in range(size):
                        response = max(
                            cos_term[x] * cosine + sin_term[x] * sine - _MIN_TUNING_COSINE * magnitude[x], np.float32(0)
                        )
                        sums[x] = sums[x] + response if is_accumulating else response
                if y % block_size == block_size - 1:
                    for column in range(_BLOCKS_PER_AXIS):
                        bins = energies[
                            image_index, y // block_size * _BLOCKS_PER_AXIS + column, scale, derivative_index
                        ]
                        total = _CONTRAST_REGULARIZATION * np.float32(block_size * block_size)
                        for orientation in range(_ORIENTATION_COUNT):
                            block_sum = np.float32(0)
                            for x in range(block_size):
                                block_sum += rows[orientation, np.uintp(column * block_size + x)]
                            bins[orientation] = block_sum
                            total += block_sum
                        for orientation in range(_ORIENTATION_COUNT):
                            bins[orientation] /= total
