"""Tests of `synth.grow` and `synth.tile`."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import synth
from synth.materials.normal_maps import orient_image
from synth.runtime.assets import ASSETS_DIRECTORY
from synth.texture.canvas import Canvas
from synth.texture.examples import build_example_set
from synth.texture.quilting.coarse_grid import CoarseGrid
from synth.texture.quilting.exemplars import Exemplars
from tests.textures import compute_normal_map, compute_seam_ratio, make_periodic_pattern, make_smooth_noise

METHODS = ["patches", "efros-leung"]
SIZES = st.integers(1, 40) | st.integers(100, 170)


@given(
    example=st.tuples(SIZES, SIZES, st.sampled_from([(), (1,), (2,), (3,), (4,), (5,)])),
    shape=st.tuples(SIZES, SIZES),
    dtype=st.sampled_from([np.uint8, np.uint16, np.float16, np.float32, np.float64]),
    options=st.fixed_dictionaries(
        {
            "method": st.sampled_from(METHODS),
            "tile": st.sampled_from([False, True, "x", "y"]),
            "mirror": st.booleans(),
            "turn": st.booleans(),
            "blend": st.booleans(),
        }
    ),
)
def test_any_shape_is_synthesized_and_reproduced_by_source_map(example, shape, dtype, options):
    image = (np.random.default_rng(0).random((*example[:2], *example[2])) * 255).astype(dtype)
    if options["method"] == "efros-leung":
        shape = (min(shape[0], 15), min(shape[1], 40))
    if options["method"] == "efros-leung" and min(example[:2]) < 3:
        with pytest.raises(synth.InputError, match="window"):
            synth.grow(image, shape, **options)
        return
    result = synth.grow(image, shape, **options)
    _, y, x = result.source_map.coordinates()
    assert result.image.dtype == dtype and result.image.shape == (*shape, *example[2])
    np.testing.assert_array_equal(result.image, result.source_map.apply(image))
    if options["method"] == "efros-leung" or not options["blend"]:
        np.testing.assert_array_equal(result.image, image[y, x])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (5, 5)])
def test_window_larger_than_example_is_rejected(method, shape):
    with pytest.raises(synth.InputError, match="window of 11 does not fit"):
        synth.grow(np.zeros(shape), method=method, window=11)


@pytest.mark.parametrize("method", METHODS)
def test_constant_example_gives_constant_result(method):
    assert (synth.grow(np.full((20, 20, 3), 128, np.uint8), method=method).image == 128).all()


@pytest.mark.parametrize("method", METHODS)
def test_result_is_independent_of_thread_count(method, set_threads):
    example, images = make_smooth_noise((40, 40, 3) if method == "efros-leung" else (110, 110, 3)), []
    for thread_count, seed in [(1, 7), (2, 7), (8, 7), (2, 8)]:
        set_threads(thread_count)
        images.append(synth.grow(example, (110, 230), method=method, seed=seed, tile="x").image)
    assert np.array_equal(images[0], images[1]) and np.array_equal(images[0], images[2])
    assert not np.array_equal(images[0], images[3])


@pytest.mark.parametrize("tile", [True, "x", "y"])
@pytest.mark.parametrize("shape", [(128, 192), (101, 77)])
def test_wrap_is_seamless_only_along_tiled_axes(tile, shape):
    result = synth.grow(make_smooth_noise((64, 96)), shape, tile=tile).image
    for axis, name in enumerate("yx"):
        assert (compute_seam_ratio(result, axis) < 1.7) == (tile in (True, name))


def test_periodic_pattern_keeps_phase_over_large_output():
    spectrum = np.abs(
        np.fft.rfft2(synth.grow(make_periodic_pattern((90, 90), (20, 15)), (400, 450)).image - 0.5, norm="forward")
    )
    assert min(spectrum[20, 0], spectrum[0, 30]) > 0.085  # 0.1 for the pure pattern


def test_tiled_pattern_has_integer_period_count():
    result = synth.grow(make_periodic_pattern((90, 90), (20, 15)), (266, 230), tile=True).image  # 13.3 and 15.3 periods
    spectrum = np.abs(np.fft.rfft2(result - 0.5, norm="forward"))
    assert min(spectrum[13, 0], spectrum[0, 15]) > 0.08


def test_fraction_of_textured_content_is_preserved():
    textured_mask = make_smooth_noise((96, 96), 1, 5) > 0.5
    example = 0.5 + textured_mask * np.random.default_rng(0).normal(0, 0.2, textured_mask.shape)
    result = synth.grow(example, (400, 400))
    assert (
        abs(result.source_map.apply(textured_mask.astype(float)).mean() - textured_mask[16:-16, 16:-16].mean()) < 0.06
    )


def test_example_is_not_copied_verbatim():
    _, y, x = synth.grow(Image.open(ASSETS_DIRECTORY / "textures/pebbles.png"), (400, 400)).source_map.coordinates()
    offsets = (y - np.arange(400)[:, None]) * 1000 + x - np.arange(400)
    assert np.unique(offsets, return_counts=True)[1].max() < 0.35 * 256**2


def test_matching_is_robust_to_dtype_and_contrast():
    example = (make_smooth_noise((64, 64)) * 100).astype(np.uint8)
    low_contrast, high_contrast = example.astype(np.uint16) + 30000, example * np.float32(50)
    for image in (low_contrast, high_contrast):
        assert compute_seam_ratio(synth.grow(image, tile=True).image, 1) < 1.7


def test_color_of_transparent_pixels_is_ignored():
    opaque_mask = make_smooth_noise((48, 48)) > 0.5
    example = np.dstack([make_smooth_noise((48, 48, 3), 1) * 0.5, opaque_mask])
    magenta = np.where(opaque_mask[..., None], example, (1, 0, 1, 0))
    result = synth.grow(magenta)
    np.testing.assert_array_equal(result.source_map.index, synth.grow(example).source_map.index)
    assert result.image[result.image[..., 3] > 0, 0].max() <= 0.5


@pytest.mark.parametrize("method", METHODS)
def test_all_maps_share_source_coordinates(method):
    color, height = (
        (make_smooth_noise((40, 50, 3)) * 255).astype(np.uint8),
        (make_smooth_noise((40, 50), 1) * 65535).astype(np.uint16),
    )
    coords = np.arange(2000, dtype=np.float32).reshape(40, 50)
    result = synth.grow(color, (60, 70), maps=[height, coords], method=method, turn=True, blend=False)
    y, x = np.divmod(result.maps[1].astype(int), 50)
    np.testing.assert_array_equal(result.image, color[y, x], strict=True)
    np.testing.assert_array_equal(result.maps[0], height[y, x], strict=True)


def test_matching_uses_additional_maps():
    result = synth.grow(np.zeros((64, 64)), maps=[make_smooth_noise((64, 64))], tile=True)
    assert compute_seam_ratio(result.maps[0], 0) < 1.7


def test_examples_are_used_in_equal_proportions():
    examples = [make_smooth_noise((40, 40)), make_smooth_noise((90, 60), 1) + 2, np.full((50, 50), 0.5, np.float32)]
    example, _, _ = synth.grow(examples, (240, 240)).source_map.coordinates()
    np.testing.assert_allclose(np.bincount(example.ravel()) / example.size, 1 / 3, atol=0.06)


def test_small_patch_search_samples_entire_large_example():
    example, avoid = make_smooth_noise((500, 600)), np.zeros((500, 600), bool)
    avoid[::37, ::41] = True
    grid = CoarseGrid(Exemplars(build_example_set(example, avoid=avoid)), (10, 10))
    assert len(grid.flat_indices) < 160**2
    np.testing.assert_array_equal(grid.to_block_indices(grid.patch_coords), grid.flat_indices)
    result = synth.grow(example, (80, 80), window=10, avoid=avoid, tile=True)
    _, y, x = result.source_map.coordinates()
    assert not avoid[y, x].any() and min(np.ptp(y), np.ptp(x)) > 350 and compute_seam_ratio(result.image, 0) < 1.7


@pytest.mark.parametrize("convention", ["opengl", "directx"])
@pytest.mark.parametrize("orientation", range(8))
def test_oriented_features_match_features_of_oriented_material(orientation, convention):
    def compute_features(height, variant, **options):
        normals = synth.NormalMap(compute_normal_map(10 * height, convention), convention)
        exemplars = Exemplars(build_example_set(height, [normals], **options))
        index = exemplars.to_flat_indices(variant, *map(np.arange, exemplars.source_masks[variant].shape))
        coords = exemplars.to_coords(index.ravel(), np.full(index.size, variant, np.uint8))
        np.testing.assert_array_equal(coords, np.insert(np.argwhere(index >= 0), 0, variant, axis=1))
        return np.dstack([exemplars.get_feature_vectors(variant, index), exemplars.get_edge_strengths(variant, index)])

    height = make_smooth_noise((30, 50))
    actual, expected = (
        compute_features(height, orientation, mirror=True, turn=True),
        compute_features(orient_image(height, orientation), 0),
    )
    np.testing.assert_allclose(actual, expected, atol=0.03)


@pytest.mark.parametrize("method", METHODS)
def test_elongated_example_can_be_rotated(method):
    example = make_smooth_noise((12, 20_000))
    result = synth.grow(example, (10, 10), turn=True, method=method, blend=False)
    np.testing.assert_array_equal(result.image, example[result.source_map.coordinates()[1:]])


def test_excessive_patch_count_is_rejected_before_allocation():
    tracemalloc.start()
    with pytest.raises(synth.InputError, match="patches of 3x3, over the limit"):
        synth.grow(np.eye(20), (20_000, 20_000), window=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # the canvas alone would be 3,600 MB


def test_sampling_finds_small_source_region():
    avoid = np.ones((400, 400), bool)
    avoid[270:290, 70:90] = False
    assert (
        not synth.grow(make_smooth_noise(avoid.shape), (40, 40), avoid=avoid)
        .source_map.apply(avoid.astype(float))
        .any()
    )


@pytest.mark.parametrize(
    ("options", "expected"), [({}, {0}), ({"mirror": True}, {0, 4}), ({"turn": True}, {0, 1, 2, 3})]
)
def test_mirror_and_turn_add_orientations(options, expected):
    assert (
        set(np.unique(synth.grow(make_smooth_noise((48, 56)), (200, 200), **options).source_map.orientation))
        == expected
    )


@pytest.mark.parametrize("method", METHODS)
def test_excluded_pixels_are_never_copied(method):
    avoid = np.zeros((150, 190), bool)
    avoid[67:75, 90:93] = avoid[20, 31] = avoid[111, 150] = True
    shape = (390, 390) if method == "patches" else (40, 40)
    result = synth.grow(make_smooth_noise(avoid.shape), shape, avoid=avoid, method=method, mirror=True, tile=True)
    assert not result.source_map.apply(avoid.astype(float)).any()


def test_guide_controls_layout_according_to_strength():
    labels = make_smooth_noise((80, 80), 2, 6) > 0.5
    example, target = make_smooth_noise((80, 80)) + labels, np.hypot(*(np.indices((100, 140)) - 55)) < 35

    def compute_agreement(strength):
        result = synth.grow(example, guide=(labels, target), strength=strength)
        return (result.source_map.apply(labels.astype(float)) == target).mean()

    assert compute_agreement(None) > 0.93 > 0.75 > compute_agreement(0)


def test_like_transfers_target_luminance():
    image = make_smooth_noise((60, 70), 3, 8)
    result = synth.grow(make_smooth_noise((80, 80), sigma=4), (120, 140), like=image, tile="x").image
    assert np.corrcoef(result[::2, ::2].ravel(), image.ravel())[0, 1] > 0.8


@pytest.mark.parametrize("method", METHODS)
def test_frames_only_add_pixels_and_end_with_result(method):
    result = synth.grow(make_smooth_noise((24, 24)) + 1, method=method)
    frames = list(result.frames(8))
    assert len(frames) == 8 and (np.diff(frames, axis=0) >= 0).all() and not frames[0].all()
    np.testing.assert_array_equal(frames[-1], result.image)


@pytest.mark.parametrize("method", METHODS)
def test_exception_in_progress_callback_cancels(method):
    def cancel(fraction):
        raise TimeoutError(fraction)

    with pytest.raises(TimeoutError, match=r"^0"):
        synth.grow(make_smooth_noise((24, 24)), method=method, progress=cancel)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (100_000, 100_000)}, "limit of 537"),
        ({"shape": (4096, 4096), "window": 3}, "patches of 3x3, over the limit"),
        ({"shape": (0, 5)}, ">= 1"),
        ({"shape": (True, 5)}, "integer"),
        ({"border_seed": 1}, "border_seed requires"),
        ({"shape": 64}, "height, width"),
        ({"seed": -1}, "seed"),
        ({"method": "magic"}, "magic"),
        ({"method": "efros-leung", "window": 4}, "odd"),
        ({"method": "efros-leung", "like": np.eye(9)}, "no guide"),
        ({"like": np.eye(9), "guide": (np.eye(20), np.eye(9))}, "cannot be combined"),
        ({"strength": 0.5}, "strength requires the guide or like argument"),
        ({"guide": (np.eye(9), np.eye(9))}, "9x9 but its example is 20x20"),
        ({"maps": [np.eye(9)]}, "9x9 but its example is 20x20"),
        ({"avoid": np.ones((20, 20), bool)}, "nothing to copy"),
        ({"tile": "z"}, "tile"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(synth.InputError, match=message):
        synth.grow(np.eye(20), **options)


@pytest.mark.parametrize("axis", [None, "x", "y"])
@pytest.mark.parametrize("shape", [(64, 96), (75, 51)])
def test_tile_is_seamless_and_changes_only_borders(axis, shape):
    image = make_smooth_noise(shape)
    tiled = synth.tile(image, axis=axis).image
    for axis_index, name in enumerate("yx"):
        assert (compute_seam_ratio(tiled, axis_index) < 1.7) == (axis in (None, name))
    interior = tuple(
        slice(size // 8 + 1, -(size // 8) - 1) if axis in (None, name) else slice(None)
        for size, name in zip(shape, "yx", strict=True)
    )
    np.testing.assert_array_equal(tiled[interior], image[interior])


def test_flatten_removes_gradient_and_vignette_and_preserves_texture():
    texture = (90 + 40 * make_smooth_noise((120, 150, 3), sigma=1)).astype(np.uint8)
    y, x = np.ogrid[-1:1:120j, -1:1:150j]
    illumination = 1 + 0.3 * x - 0.2 * (x * x + y * y)
    flattened = synth.flatten((texture * illumination[..., None] / illumination.mean()).round().astype(np.uint8))
    assert flattened.dtype == np.uint8 and np.abs(flattened.astype(int) - texture).mean() < 1


def test_excluded_pixels_do_not_affect_illumination_fit():
    example, avoid = np.full((64, 64), 150, np.uint8), np.zeros((64, 64), bool)
    example[10:34, 10:34], avoid[10:34, 10:34] = 0, True
    assert (synth.grow(example, avoid=avoid, flatten=True).image == 150).all()


def test_cmyk_guide_uses_black_channel():
    labels, target = (np.uint8(np.tri(size) * 255) for size in (30, 40))
    cmyk_guides = [np.dstack([np.full((*gray.shape, 3), 255, np.uint8), gray, gray]) for gray in (labels, target)]
    result, expected = (
        synth.grow(make_smooth_noise((30, 30)), guide=guide).image for guide in (cmyk_guides, (labels, target))
    )
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("turn", [False, True])
def test_patch_is_not_adjacent_to_its_mirror_image(turn):
    source_map = synth.grow(make_smooth_noise((110, 140)), (260, 260), mirror=True, turn=turn).source_map
    _, y, x = source_map.coordinates()
    for axis in (0, 1):
        seam_mask = np.diff(source_map.orientation >= 4, axis=axis)
        source_distances = np.hypot(np.diff(y, axis=axis), np.diff(x, axis=axis))[seam_mask]
        assert len(source_distances) > 200 and (source_distances < 4).mean() < 0.01


@pytest.mark.parametrize("shape", [(4, 10000), (10000, 4)])
def test_thin_example_needs_few_patches(shape):
    assert synth.grow(make_smooth_noise(shape)).steps.max() < 40


def test_trailing_margin_requires_closing_a_wrap():
    canvas = Canvas((100, 100), (False, True))
    canvas.index[:30, :80] = 0
    assert canvas.compute_seam_margins((0, 75), (30, 30), (8, 8)) == [(0, 0), (8, 8)]
    assert canvas.compute_seam_margins((25, 10), (30, 30), (8, 8)) == [(8, 0), (8, 0)]


@pytest.mark.parametrize("seed", range(3))
def test_seam_margins_avoid_excluded_pixels(seed):
    avoid = np.zeros((120, 120), bool)
    avoid[70:80, 70:80] = avoid[-6:] = avoid[:, -6:] = True
    result = synth.grow(make_smooth_noise(avoid.shape), (150, 150), tile=True, avoid=avoid, seed=seed)
    assert not avoid[result.source_map.coordinates()[1:]].any()


def test_like_clips_bright_hdr_target_at_white():
    example, target = make_smooth_noise((40, 40)), np.tile(np.linspace(0, 8, 60), (50, 1))
    result, expected = (synth.grow(example, like=image).image for image in (target, target.clip(0, 1)))
    np.testing.assert_array_equal(result, expected)


def test_hdr_layout_is_independent_of_exposure():
    example = np.float32(make_smooth_noise((48, 48)).clip(0.01, 1) / 16)
    example[::12, ::12] = 40
    dark, bright = (synth.grow(example * gain, (70, 70)).source_map.index for gain in (1, 256))
    np.testing.assert_array_equal(dark, bright)
