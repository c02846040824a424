"""Homography estimation from point correspondences: the direct linear transform and RANSAC (Fischler and Bolles 1981).

A homography is a 3x3 matrix on (x, y, 1). scikit-image's RANSAC evaluates one sample at a time and does not support
weights.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synth.geometry.points import to_complex
from synth.imaging.arrays import Mask
from synth.runtime.types import Float32Array, Float64Array

_RANSAC_TRIALS = 400
_MIN_INLIER_COUNT = 5  # any four correspondences fit a homography
_MAX_SCALE_OCTAVES = 2.5  # beyond this, points agree only because they collapse together
_PERSPECTIVE_PRIOR = 0.02  # keeps a few clustered matches from distorting the rest of the image
# Favors the best matches, which come first.
_SAMPLE_QUANTILES = np.random.default_rng(0).random((2, _RANSAC_TRIALS)) ** 2


class RansacFit(NamedTuple):
    """A 3x3 homography and the mask of the correspondences that it fits."""

    matrix: Float64Array
    inlier_mask: Mask


def make_scale_translation(scale_x: float, scale_y: float, dx: float = 0.0, dy: float = 0.0) -> Float64Array:
    """Return the homography that maps (x, y) to (scale_x * x + dx, scale_y * y + dy)."""
    return np.array([[scale_x, 0, dx], [0, scale_y, dy], [0, 0, 1]], float)


def make_resize_transform(src_shape: tuple[int, ...], dst_shape: tuple[int, ...]) -> Float64Array:
    """Return the homography from an image of `src_shape` to the same image resized to `dst_shape`."""
    scale_y, scale_x = np.divide(dst_shape[:2], src_shape[:2])
    return make_scale_translation(scale_x, scale_y, (scale_x - 1) / 2, (scale_y - 1) / 2)


def make_translation_grid(offsets: NDArray[Any]) -> Float64Array:
    """Return the `(len(offsets) ** 2, 3, 3)` translations for all combinations of `offsets` in x and y."""
    translations = np.tile(np.eye(3), (len(offsets) ** 2, 1, 1))
    translations[:, :2, 2] = np.stack(np.meshgrid(offsets, offsets), axis=2).reshape(-1, 2)
    return translations


def project_points(matrix: Float64Array, points: NDArray[Any]) -> Float64Array:
    """Transform `(N, 2)` points to `(N, 2)`, or to `(K, N, 2)` under K homographies.

    Points beyond the horizon map to very large coordinates.
    """
    projected = matrix @ np.vstack([points.T, np.ones(len(points))])
    return np.asarray(projected[..., :2, :] / np.maximum(projected[..., 2:, :], 1e-6)).mT


def fit_homography(src: NDArray[Any], dst: NDArray[Any], weights: Float32Array) -> Float64Array:
    """Fit a homography to `(N, 2)` points by the weighted, normalized direct linear transform (Hartley 1997)."""
    src, dst = to_complex(src), to_complex(dst)
    (src_mean, src_std), (dst_mean, dst_std) = ((points.mean(), points.std() + 1e-6) for points in (src, dst))
    a, b = (src - src_mean) / src_std, (dst - dst_mean) / dst_std
    affine = np.array([a.real, a.imag, np.ones(len(a))])
    terms = np.concatenate([affine, 1j * affine, -b * affine[:2]])  # the x and y equations as one complex equation
    weighted = terms.conj() * (weights**2 / np.mean(weights**2))
    prior = np.diag([1e-9] * 6 + [_PERSPECTIVE_PRIOR] * 2)
    entries = np.linalg.solve((weighted @ terms.T).real + prior, (weighted @ b).real)
    normalize = make_scale_translation(1 / src_std, 1 / src_std, -src_mean.real / src_std, -src_mean.imag / src_std)
    denormalize = make_scale_translation(dst_std, dst_std, dst_mean.real, dst_mean.imag)
    return np.asarray(denormalize @ np.append(entries, 1).reshape(3, 3) @ normalize)


def iter_ransac_homographies(
    src: Float64Array, dst: Float64Array, weights: Float32Array, tolerances: Sequence[float]
) -> Iterator[RansacFit]:
    """Yield homographies by sequential RANSAC, each for the highest-weighted consensus among the remaining matches.

    `src` and `dst` are `(N, 2)` points. Two matches define a similarity transform. Its inliers within `tolerances[0]`,
    in `dst` pixels, give a homography, which is refitted for each further tolerance.
    """
    if len(src) < _MIN_INLIER_COUNT:
        return
    first, second = (_SAMPLE_QUANTILES * len(src)).astype(int)
    a, b = to_complex(src).astype(np.complex64), to_complex(dst).astype(np.complex64)
    factors = (b[first] - b[second]) / (a[first] - a[second] + np.float32(1e-3))
    consensus_masks = abs(a * factors[:, None] + (b[first] - a[first] * factors)[:, None] - b) < tolerances[0]
    consensus_masks &= (abs(np.log2(abs(factors) + 1e-9)) < _MAX_SCALE_OCTAVES)[:, None]
    votes, remaining_mask = consensus_masks.astype(np.float32), np.ones(len(src), bool)
    while True:
        inlier_mask = consensus_masks[(votes @ (weights * remaining_mask)).argmax()] & remaining_mask
        remaining_mask &= ~inlier_mask
        if np.count_nonzero(inlier_mask) < _MIN_INLIER_COUNT:
            return
        for tolerance in tolerances[1:]:
            matrix = fit_homography(src[inlier_mask], dst[inlier_mask], weights[inlier_mask])
            inlier_mask = np.linalg.norm(project_points(matrix, src) - dst, axis=1) < tolerance
            if np.count_nonzero(inlier_mask) < _MIN_INLIER_COUNT:
                break
        else:
            remaining_mask &= ~inlier_mask
            if np.linalg.det(matrix) > 1e-3:  # neither mirrored nor degenerate
                yield RansacFit(matrix, inlier_mask)
