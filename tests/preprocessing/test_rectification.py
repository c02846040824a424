"""Tests of perspective rectification."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.transform import ProjectiveTransform, warp

from synth import InputError, NormalMap
from synth.preprocessing.rectification import find_view, straighten
from synthetic.planes import PATTERNS, make_surface_texture, measure_rectification_errors, render_plane_photo

QUAD = [(40, 20), (150, 35), (170, 110), (15, 100)]


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize("degrees", [(10, -8, 3), (28, 15, -5)])
def test_known_perspective_is_rectified(name, degrees):
    photo, photo_to_plane = render_plane_photo(make_surface_texture(name), degrees)
    view = find_view(photo)
    angle_error, scale_error, aspect_error = measure_rectification_errors(view, photo_to_plane)
    assert angle_error < (1 if name == "planks" else 0.3) and scale_error < 0.01 and aspect_error < 0.02
    assert (view.corners > -0.01).all() and (view.corners < (319.01, 239.01)).all()
    (a, b, c, d) = view.corners @ [1, 1j]
    assert ((c - a).conjugate() * (d - b)).imag / 2 > 0.5 * photo.size


def test_focal_length_is_estimated_from_lines_or_taken_from_argument():
    photo, photo_to_plane = render_plane_photo(make_surface_texture("bricks"), (25, 20, 0), focal_length_mm=70)
    assert measure_rectification_errors(find_view(photo), photo_to_plane)[2] < 0.02
    photo, photo_to_plane = render_plane_photo(make_surface_texture("bricks"), (0, 35, 0), focal_length_mm=70)
    assert (
        measure_rectification_errors(find_view(photo), photo_to_plane)[2]
        > 0.05
        > 0.01
        > measure_rectification_errors(find_view(photo, focal_length=70), photo_to_plane)[2]
    )


def test_near_part_keeps_resolution():
    view = find_view(render_plane_photo(make_surface_texture("bricks"), (0, 30, 0))[0])
    a, b, c, d = view.corners @ [1, 1j]
    assert 1 <= view.shape[0] / max(abs(d - a), abs(c - b)) < 1.2


@pytest.mark.parametrize("name", ["bricks", "planks"])
def test_barrel_distortion_is_corrected(name):
    photo, photo_to_plane = render_plane_photo(make_surface_texture(name), (10, 20, 3))

    def apply_barrel_distortion(points):
        offsets = points - (159.5, 119.5)
        return points + 0.04 * offsets * np.square(offsets / 200).sum(axis=1, keepdims=True)

    view = find_view(warp(photo, apply_barrel_distortion, order=3, mode="edge"))
    xs, ys = np.moveaxis(view.frame.compute_source_coords(*(np.linspace(0, size - 1, 9) for size in view.shape)), 2, 0)
    heights = photo_to_plane(apply_barrel_distortion(np.column_stack([xs.ravel(), ys.ravel()])))[:, 1].reshape(9, 9)
    expected = np.linspace(heights[0].mean(), heights[-1].mean(), 9)[:, None]
    assert np.std(heights - expected) < 0.4 and min(xs.min(), ys.min()) > -0.5 and xs.max() < 319.5 and ys.max() < 239.5


def test_single_line_direction_is_rectified_but_not_marked_measured():
    joints = np.isin(np.arange(700) // 3, np.cumsum(np.random.default_rng(3).integers(6, 25, 30)))
    photo, photo_to_plane = render_plane_photo(
        gaussian_filter(np.tile(180.0 - 120 * joints[:, None], 700), 1), (0, 25, 0)
    )
    view = find_view(photo)
    a, b, c, d = photo_to_plane(view.corners)[:, 1]
    assert abs(a - b) < 1 and abs(c - d) < 1 and not view.measured


def test_view_is_cropped_to_surface():
    photo = render_plane_photo(make_surface_texture("bricks"), (15, 20, 0))[0]
    photo[:, 200:] = 230
    assert find_view(photo).corners[:, 0].max() < 250


@pytest.mark.parametrize("name", [*PATTERNS, "plaster"])
def test_fronto_parallel_image_is_unchanged(name):
    image = make_surface_texture(name)[:250, :300] if name in PATTERNS else gaussian_filter(make_noise((250, 300)), 2)
    np.testing.assert_array_equal(straighten(image), image)


def test_diagonal_stripes_are_not_rotated():
    assert find_view(np.float32(np.indices((200, 260)).sum(axis=0) // 12 % 2)).is_whole


def make_noise(shape):
    return np.random.default_rng(0).random(shape)


@pytest.mark.parametrize(
    "image",
    [
        make_noise((150, 150)),
        np.ones((90, 90)),
        make_noise((1, 1)),
        make_noise((3, 200)),
        gaussian_filter(make_noise((200, 200)), (1, 3)),
    ],
)
def test_missing_plane_error_suggests_corners(image):
    with pytest.raises(InputError, match=r"no plane.*corners"):
        straighten(image)


def test_corners_in_any_order_give_true_aspect_ratio():
    photo, photo_to_plane = render_plane_photo(make_surface_texture("bricks"), (25, 20, 5), focal_length_mm=50)
    corners = photo_to_plane.inverse([(270, 300), (430, 300), (430, 400), (270, 400)])
    view = find_view(photo, corners)
    np.testing.assert_allclose(view.corners, corners, atol=1e-3)
    assert measure_rectification_errors(view, photo_to_plane)[2] < 0.02
    for order in ([0, 1, 3, 2], [3, 2, 1, 0]):
        np.testing.assert_allclose(find_view(photo, corners[order]).corners, corners, atol=1e-3)


@pytest.mark.parametrize(
    ("corners", "message"),
    [
        (QUAD[:3], "four points"),
        ("top left", "four points"),
        ([*QUAD[:3], (15, 900)], "15,900 is outside"),
        ([*QUAD[:3], (np.nan, 9)], "outside"),
        ([*QUAD[:3], (120, 50)], "cannot be a rectangle"),
        ([(5, 5)] * 4, "cannot be a rectangle"),
    ],
)
def test_invalid_corners_are_rejected(corners, message):
    with pytest.raises(InputError, match=message):
        straighten(np.zeros((120, 180)), corners)


@pytest.mark.parametrize(("dtype", "white_level"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 40)])
def test_resampling_matches_scikit_image_across_tiles(dtype, white_level):
    image = (gaussian_filter(make_noise((480, 720, 3)), (3, 3, 0)) * white_level).astype(dtype)
    view = find_view(image, 4 * np.array(QUAD))
    result = view.apply(image)
    expected = warp(
        image.astype(float), ProjectiveTransform(view.frame.view_to_image), output_shape=view.shape, order=3
    )
    assert result.dtype == dtype and abs(result - expected).max() < 0.005 * white_level


def test_labels_masks_and_alpha_are_resampled_without_bleeding():
    labels = np.zeros((120, 180), np.uint8)
    labels[50:70, 60:110] = 200
    view = find_view(labels, QUAD)
    assert set(np.unique(view.apply(labels))) == {0, 200}
    stained = (0.1 * make_noise(labels.shape) + labels).astype(np.float32)
    mask = view.apply_mask(labels > 0)
    assert view.apply(stained)[~mask].max() < 0.2 and mask.mean() < 0.25
    leaf = np.dstack([200 - labels, 100 * make_noise(labels.shape), 200 - labels, labels]).astype(np.uint8)
    rectified = view.apply(leaf)
    assert not rectified[rectified[..., 3] > 0, 0].any()
    with pytest.raises(InputError, match="same size"):
        view.apply(labels[1:])


@pytest.mark.parametrize(("convention", "y_sign"), [("opengl", 1), ("directx", -1)])
def test_normals_rotate_with_view(convention, y_sign):
    normals = np.full((100, 100, 3), (0.6, 0, 0.8), np.float32) / 2 + 0.5
    actual = straighten(NormalMap(normals, convention), [(99, 0), (99, 99), (0, 99), (0, 0)])  # counterclockwise
    np.testing.assert_allclose(2 * actual - 1, np.broadcast_to((0, 0.6 * y_sign, 0.8), actual.shape), atol=1e-4)


def test_blurred_far_part_of_periodic_pattern_is_cropped():
    view = find_view(render_plane_photo(make_surface_texture("bricks"), (0, 40, 0))[0])
    a, b, c, d = view.corners @ [1, 1j]
    assert 0.64 < abs(d - a) / abs(c - b) < 1 / 0.64
