"""Conversion of `(..., 2)` points to and from complex numbers, between pyramid levels, and to pixel values."""

import numpy as np
from numpy.typing import NDArray

from synth.imaging.arrays import ImageArray
from synth.runtime.types import Float64Array

type ComplexArray = NDArray[np.complex128]


def to_complex(points: ImageArray) -> ComplexArray:
    """Convert `(..., 2)` points to complex numbers x + iy, which rotate and scale by multiplication."""
    return np.array(points, np.float64, order="C").view(np.complex128)[..., 0]


def to_points(numbers: ComplexArray | complex) -> Float64Array:
    """Convert complex numbers x + iy to `(..., 2)` points."""
    return np.array(numbers, np.complex128, order="C")[..., None].view(np.float64)


def rescale_points(points: ImageArray, factor: float) -> Float64Array:
    """Map `points` in an image to the same image enlarged by `factor`, as from a pyramid level to full resolution."""
    return np.asarray(points * factor + (factor - 1) / 2)


def make_rescaling(factor: float) -> Float64Array:
    """Return the homography of `rescale_points`."""
    offset = (factor - 1) / 2
    return np.array([[factor, 0, offset], [0, factor, offset], [0, 0, 1]])


def sample_nearest(image: ImageArray, points: ImageArray) -> ImageArray:
    """Return the pixels of an image or mask nearest to `(..., 2)` `points`, and 0 or False for points outside it."""
    x, y = points[..., 0] + 0.5, points[..., 1] + 0.5
    inside_mask = (x >= 0) & (x < image.shape[1]) & (y >= 0) & (y < image.shape[0])
    values = image[(y * inside_mask).astype(np.intp), (x * inside_mask).astype(np.intp)]
    values[~inside_mask] = 0
    return np.asarray(values)
