"""Photos of planar surfaces, simulated with a pinhole camera of known pose."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation
from skimage.transform import ProjectiveTransform, warp

_Y, _X = np.indices((700, 700))
PATTERNS = {
    "bricks": (_Y % 24 > 2) & ((_X + _Y // 24 * 27) % 54 > 2),
    "checks": (_X // 70 + _Y // 70) % 2,
    "diamonds": ((_X + _Y) // 60 + (_X - _Y) // 60) % 2,
    "dots": np.hypot(_Y % 30 - 15, _X % 30 - 15) < 8,
    "planks": _Y % 32 > 3,
}


def make_surface_texture(name):
    return gaussian_filter(60 + 120.0 * PATTERNS[name] + np.random.default_rng(0).normal(0, 25, _Y.shape), 1)


def render_plane_photo(texture, degrees, focal_length_mm=35, shape=(240, 320)):
    """Render the center of `texture` rotated by the Euler angles `degrees`, with uneven lighting and noise.

    Returns the uint8 photo and the projective transform from photo to texture coordinates.
    """
    focal_length_px = focal_length_mm * np.hypot(*shape) / 43.27
    intrinsics = np.array(
        [[focal_length_px, 0, (shape[1] - 1) / 2], [0, focal_length_px, (shape[0] - 1) / 2], [0, 0, 1]]
    )
    pose = np.column_stack(
        [Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()[:, :2], (0, 0, focal_length_px)]
    )
    centering = np.array([[1, 0, -texture.shape[1] / 2], [0, 1, -texture.shape[0] / 2], [0, 0, 1]])
    photo_to_texture = ProjectiveTransform(np.linalg.inv(intrinsics @ pose @ centering))
    photo = warp(texture, photo_to_texture, output_shape=shape, order=3) * np.linspace(0.7, 1.1, shape[1])
    return (photo + np.random.default_rng(1).normal(0, 4, shape)).clip(0, 255).astype(np.uint8), photo_to_texture


def measure_rectification_errors(view, photo_to_texture):
    """Return three errors of the rectangle that `view` covers on the texture.

    They are the largest angle between an edge and its axis in degrees, the largest relative length difference of
    opposite edges, and the relative error of the aspect ratio.
    """
    a, b, c, d = photo_to_texture(view.corners) @ [1, 1j]
    sides = np.array([b - a, c - d, (d - a) / 1j, (c - b) / 1j])
    top, bottom, left, right = abs(sides)
    aspect_ratio = left / top * (view.shape[1] - 1) / (view.shape[0] - 1)
    return (
        abs(np.angle(sides, deg=True)).max(),
        max(abs(top / bottom - 1), abs(left / right - 1)),
        abs(aspect_ratio - 1),
    )
