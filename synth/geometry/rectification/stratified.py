"""Stratified rectification of a plane: affine first, then metric (Liebowitz and Zisserman 1998).

Points are (x, y) or homogeneous (x, y, w).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from synth.geometry.homography import make_scale_translation
from synth.runtime.types import Float64Array

_FILM_DIAGONAL_MM = 43.27
_DEFAULT_FOCAL_LENGTH_MM = 35.0
_UNKNOWN_LOG_FOCAL_STD = 0.5
_KNOWN_LOG_FOCAL_STD = 0.1  # when the camera reports its focal length
_RIGHT_ANGLE_STD_RAD = 0.015
_CROPPED_RIGHT_ANGLE_STD_RAD = 0.2  # the center of a cropped image is not the principal point
_CROP_PRIOR_ODDS = 0.5


def compute_affine_rectification(first: Float64Array, second: Float64Array, center: ArrayLike) -> Float64Array:
    """Return the homography that sends two vanishing points to infinity, so that plane translations stay translations.

    `first` and `second` are homogeneous (x, y, w), and `center` is (x, y), in one pixel center convention. The
    homography is locally the identity at `center`, which minimizes resampling. Its w is 1 there, 0 on the vanishing
    line, and negative beyond. Raise `numpy.linalg.LinAlgError` if `center` is collinear with the two points.
    """
    origin = np.asarray(center, np.float64)
    to_points = np.array([point[:2] - point[2] * origin for point in (first, second)])
    perspective = np.eye(3)
    perspective[2, :2] = np.linalg.solve(to_points, [-first[2], -second[2]])
    return make_scale_translation(1, 1, *origin) @ perspective @ make_scale_translation(1, 1, *-origin)


class Camera(NamedTuple):
    """A pinhole camera with square pixels and its principal point at the image center."""

    image_shape: tuple[int, ...]
    focal_length_mm: float | None = None  # 35 mm equivalent

    def compute_metric_rectification(
        self, to_plane: Float64Array, right_angle: Float64Array | None = None
    ) -> Float64Array:
        """Return the symmetric 2x2 map that restores angles and proportions after the affine rectification `to_plane`.

        `to_plane` takes image (x, y, 1). The result depends on the focal length, which
        is estimated from `right_angle`: two plane directions (dx, dy) that should be orthogonal. If one is parallel to
        the image plane, the estimate falls back to `focal_length_mm`, or to a default.
        """
        height, width = self.image_shape[:2]
        plane_axes = np.linalg.inv(to_plane)[:, :2]
        lateral = plane_axes[:2] - np.outer([(width - 1) / 2, (height - 1) / 2], plane_axes[2])
        z_scores = np.linspace(-3, 3, 601)
        focal_lengths = (self.focal_length_mm or _DEFAULT_FOCAL_LENGTH_MM) * np.exp(
            z_scores * (_KNOWN_LOG_FOCAL_STD if self.focal_length_mm else _UNKNOWN_LOG_FOCAL_STD)
        )
        focal_lengths *= np.hypot(height, width) / _FILM_DIAGONAL_MM
        metrics = lateral.T @ lateral + focal_lengths[:, None, None] ** 2 * np.outer(plane_axes[2], plane_axes[2])
        costs = z_scores**2
        if right_angle is not None:
            (first, cross), (_, second) = np.moveaxis(right_angle @ metrics @ right_angle.T, 0, 2)
            skews = cross**2 / (first * second)
            uncropped, cropped = (
                -skews / (2 * std**2) - np.log(std) for std in (_RIGHT_ANGLE_STD_RAD, _CROPPED_RIGHT_ANGLE_STD_RAD)
            )
            costs -= 2 * np.logaddexp(uncropped, cropped + np.log(_CROP_PRIOR_ODDS))
        eigenvalues, eigenvectors = np.linalg.eigh(metrics[costs.argmin()])
        return np.asarray(eigenvectors * np.sqrt(eigenvalues / np.sqrt(eigenvalues.prod())) @ eigenvectors.T)
