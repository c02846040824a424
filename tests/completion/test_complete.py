"""Tests of `synth.complete` with other views, similar scenes and libraries."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

import synth
from synth import InputError, Library
from synth.imaging.color import convert_like, to_display
from synth.imaging.files import write_picture
from synth.imaging.io.metadata import Metadata


def make_disk_mask(shape, y, x, radius):
    rows, columns = np.indices(shape[:2])
    return np.hypot(rows - y, columns - x) < radius


def simulate_view(image, angle=4, zoom=0.9):
    """Simulate another view: rotated by `angle` degrees, zoomed, tilted, darker and bluer."""
    cos, sin = np.cos(np.radians(angle)) / zoom, np.sin(np.radians(angle)) / zoom
    y, x = np.divide(image.shape[:2], 2)
    matrix = cos, sin, x - cos * x - sin * y + 6, -sin, cos, y + sin * x - cos * y - 4, 1e-4, 0
    warped = Image.fromarray(image).transform(image.shape[1::-1], Image.Transform.PERSPECTIVE, matrix, Image.BICUBIC)
    return np.uint8(255 * (np.array(warped) / 255) ** 1.2 * (0.75, 0.8, 0.9))


def compute_mean_error(result, truth, mask):
    return abs(result[mask].astype(float) - truth[mask]).mean()


@pytest.fixture(scope="module")
def truth(landscapes):
    return landscapes["forest"][20:260, 80:400]


@pytest.fixture(scope="module")
def hole(truth):
    return make_disk_mask(truth.shape, 120, 160, 45)


@pytest.fixture(scope="module")
def add_object(landscapes):
    """A function that pastes a foreign object, centered at (y, x), into a copy of an image."""

    def paste_object(image, y=120, x=160):
        image = image.copy()
        image[y - 30 : y + 30, x - 25 : x + 25] = landscapes["lake"][110:170, 120:170]
        return image

    return paste_object


@pytest.fixture(scope="module")
def photo(truth, add_object):
    return add_object(truth)


@pytest.fixture(scope="module")
def mountains(landscapes):
    """A photo, a hole at its border, and a different scene that fits there."""
    ridge, peaks = (np.array(Image.fromarray(landscapes[name]).reduce(2)) for name in ("ridge", "peaks"))
    return ridge, make_disk_mask(ridge.shape, 105, 240, 85), peaks


@pytest.mark.parametrize(("angle", "zoom"), [(4, 0.9), (-30, 1), (0, 1.6), (0, 0.6)])
def test_other_view_restores_ground_truth(photo, truth, hole, angle, zoom):
    (result,) = synth.complete(photo, hole, donors=[simulate_view(truth, angle, zoom)])
    assert (result.kind, result.source, result.fits) == ("second shot", "donors[0]", True)
    assert compute_mean_error(result.image, truth, hole) < (6 if zoom > 0.8 else 12)


def test_library_finds_other_view_among_duplicates(photos, photo, truth, hole):
    (photos / "trip" / "forest.jpg").unlink()
    Image.fromarray(photo).save(photos / "itself.png")
    Image.fromarray(photo).reduce(2).save(photos / "mailed.jpg", quality=60)
    Image.fromarray(simulate_view(truth)).save(photos / "again.jpg", quality=92)
    results = synth.complete(photo, hole, Library.build(photos), count=4)
    assert results[0].source == photos / "again.jpg"
    assert not {photos / "itself.png", photos / "mailed.jpg"} & {name for result in results for name in result.sources}
    assert json.loads(json.dumps(results[0].record()))["source"] == str(photos / "again.jpg")


DUPLICATE_TRANSFORMS = {
    "itself": lambda photo: photo,
    "cropped": lambda photo: photo[30:, 50:-20],
    "mirrored and cropped": lambda photo: photo[10:, -20:20:-1],
    "rotated": np.rot90,
    "gray": lambda photo: photo[..., 1],
    "another view": simulate_view,
}


@pytest.mark.parametrize("transform", DUPLICATE_TRANSFORMS.values(), ids=DUPLICATE_TRANSFORMS)
def test_source_containing_removed_object_is_rejected(photo, hole, transform):
    results = synth.complete(photo, hole, donors=[transform(photo)], count=2)
    assert [(result.source, result.fits) for result in results] == [(None, False)] * 2


def test_featureless_duplicate_is_rejected():
    sky = np.linspace((90, 140, 220), (190, 210, 240), 120).astype(np.uint8)[:, None].repeat(160, axis=1)
    sky[make_disk_mask(sky.shape, 60, 80, 12)] = 20
    assert synth.complete(sky, make_disk_mask(sky.shape, 60, 80, 20), donors=[sky])[0].source is None


def test_shifted_object_is_not_restored(photo, truth, hole, add_object):
    assert synth.complete(photo, hole, donors=[simulate_view(add_object(truth, x=172))])[0].source is None


@pytest.mark.parametrize("pose", [np.s_[90:150, 147:197], np.s_[90:150, 175:225], np.s_[100:140, 125:195]])
def test_untextured_object_is_not_restored_after_moving_or_rotating(truth, hole, pose):
    photo, source = truth.copy(), truth.copy()
    photo[90:150, 135:185] = source[pose] = (190, 40, 150)
    assert synth.complete(photo, hole, donors=[simulate_view(truth)])[0].kind == "second shot"
    (result,) = synth.complete(photo, hole, donors=[simulate_view(source)])
    assert result.source is None
    assert result.dropped == (("donors[0]", "it shows what is to be removed"),)


def test_each_hole_uses_its_unoccluded_view(truth, add_object):
    left, right = {"x": 70}, {"x": 250}
    hole = make_disk_mask(truth.shape, 120, 70, 42) | make_disk_mask(truth.shape, 120, 250, 42)
    views = [simulate_view(add_object(truth, **left)), simulate_view(add_object(truth, **right), angle=-3)]
    (result,) = synth.complete(add_object(add_object(truth, **left), **right), hole, donors=views)
    assert sorted(result.sources) == ["donors[0]", "donors[1]"]
    assert compute_mean_error(result.image, truth, hole) < 6


def test_uncovered_pixels_are_inpainted_from_photo(photo, truth, hole):
    damaged = np.where(hole[..., None], np.uint8((255, 0, 255)), photo)
    (result,) = synth.complete(damaged, hole, donors=[truth[:, :175]])
    assert compute_mean_error(result.image, truth, hole & (np.arange(320) < 170)) < 3
    assert abs(result.image[hole] - np.array([255, 0, 255])).sum(axis=1).min() > 100


def test_depth_planes_are_aligned_separately(truth, landscapes, hole, monkeypatch):
    def render_view(shift):
        image = np.roll(truth, shift // 4, axis=1)
        image[125:] = np.roll(landscapes["peaks"][150:265, :320], shift, axis=1)
        return image

    def compute_worst_error():
        (result,) = synth.complete(np.where(hole[..., None], 0, render_view(0)), hole, donors=[render_view(20)])
        return max(
            compute_mean_error(result.image, render_view(0), hole & make_disk_mask(hole.shape, y, 160, 25))
            for y in (85, 160)
        )

    multi_plane_error = compute_worst_error()
    monkeypatch.setattr("synth.completion.views.selection._MAX_PLANES", 1)
    assert multi_plane_error < compute_worst_error() / 2


@pytest.mark.parametrize("band", [0, 6])
def test_changes_outside_mask_stay_within_band(mountains, band):
    photo, hole, source = mountains
    results = synth.complete(photo, hole, donors=[source], count=3, band=band)
    assert {result.kind for result in results} == {"photo", "borrowed", "reworked"}
    for result in results:
        assert np.array_equal(result.image[~result.hole], photo[~result.hole])
        assert result.hole[hole].all()
        assert not result.hole[~make_disk_mask(hole.shape, 105, 240, 85 + band)].any()
        assert result.outside == np.count_nonzero(result.hole & ~hole)


def test_seam_encloses_object_pixels_outside_mask(photo, truth):
    hole = np.zeros(photo.shape[:2], bool)
    hole[85:155, 130:182] = True  # three columns short
    (result,) = synth.complete(photo, hole, donors=[simulate_view(truth)], band=12)
    assert result.hole[95:145, 182:185].mean() > 0.9
    assert result.box[2] >= 185


def test_result_is_independent_of_hole_content_and_thread_count(mountains, set_threads):
    photo, hole, source = mountains
    noisy = np.where(hole[..., None], np.random.default_rng(0).integers(0, 256, photo.shape, np.uint8), photo)
    set_threads(1)
    first = synth.complete(photo, hole, donors=[source], count=3)
    set_threads(3)
    for expected, actual in zip(first, synth.complete(noisy, hole, donors=[source], count=3), strict=True):
        assert np.array_equal(expected.image, actual.image)


def test_credited_source_is_visible_in_result(mountains):
    photo, hole, source = mountains
    marked = source.copy()
    marked[make_disk_mask(source.shape, 130, 205, 14) | make_disk_mask(source.shape, 130, 35, 14)] = (230, 20, 20)
    for result in synth.complete(photo, hole, donors=[marked], count=3):
        red_count = np.count_nonzero(result.image[..., 0].astype(int) - result.image[..., 1] > 80)
        assert result.kind == "reworked" or (red_count > 50) == (result.source is not None)
        assert (compute_mean_error(result.image, synth.fill(photo, hole).image, hole) > 8) == (
            result.source is not None
        )


def test_baseline_ranks_first_when_no_scene_fits(tmp_path, landscapes, photo, hole):
    for name in ("tulips", "sunset"):
        Image.fromarray(landscapes[name]).save(tmp_path / f"{name}.jpg")
    results = synth.complete(photo, hole, tmp_path, count=2)
    assert not any(result.fits for result in results)
    assert np.array_equal(results[0].image, synth.fill(photo, hole).image)


IMAGE_TEMPLATES = [
    np.empty((0, 0, *channel_shape), dtype)
    for dtype, *channel_shape in (("u2", 3), ("f4", 3), ("f2", 4), ("u1",), ("u2", 2), ("u1", 5))
]


@pytest.mark.parametrize("template", IMAGE_TEMPLATES, ids=lambda template: f"{template.dtype}{template.shape[2:]}")
def test_dtype_and_channels_are_preserved(photo, truth, hole, template, tmp_path):
    Image.fromarray(simulate_view(truth)).save(tmp_path / "again.png")
    converted = convert_like(photo, None, template, None)
    if template.dtype.kind == "f":
        converted[hole] = np.nan
    (result,) = synth.complete(converted, hole, donors=[tmp_path / "again.png"])
    assert (result.image.dtype, result.image.shape) == (converted.dtype, converted.shape)
    assert np.array_equal(result.image[~result.hole], converted[~result.hole])
    assert compute_mean_error(to_display(result.image), to_display(convert_like(truth, None, template, None)), hole) < 6


def test_source_is_converted_to_photo_icc_profile(mountains, tmp_path):
    photo, hole, source = mountains
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    write_picture(tmp_path / "bgr.png", source[..., ::-1], Metadata(swapped))

    def get_pasted_image(source):
        return next(
            result.image
            for result in synth.complete(photo, hole, donors=[source], count=3)
            if result.kind == "borrowed"
        )

    assert compute_mean_error(get_pasted_image(tmp_path / "bgr.png"), get_pasted_image(source), hole) < 2


def test_other_view_fills_extended_margin(truth):
    (result,) = synth.complete(truth[:, :260], extend=(0, 60, 0, 0), donors=[truth], avoid=np.eye(240, 260) > 0)
    assert compute_mean_error(result.image, truth, result.hole) < 4


def test_photo_deleted_after_indexing_is_skipped(photos, mountains):
    library = Library.build(photos)
    (photos / "peaks.jpg").unlink()
    assert all(
        Path(name).exists() for result in synth.complete(*mountains[:2], library, count=3) for name in result.sources
    )
    photos.rename(photos.with_name("gone"))
    with pytest.raises(InputError, match="if they have moved"):
        synth.complete(*mountains[:2], library)


@settings(max_examples=25)
@given(st.data())
def test_degenerate_shapes_do_not_crash(data):
    sizes = st.sampled_from([1, 2, 3, 9, 40, 130])
    rng = np.random.default_rng(data.draw(st.integers(0, 9)))
    photo, source = (rng.integers(0, 256, (data.draw(sizes), data.draw(sizes), 3), np.uint8) for _ in range(2))
    hole = rng.random(photo.shape[:2]) < data.draw(st.sampled_from([0, 0.01, 0.5, 0.98]))
    hole[0, 0] = False
    for result in synth.complete(photo, hole, donors=[source], count=3, band=0):
        assert np.array_equal(result.image[~hole], photo[~hole])


def test_invalid_arguments_are_named_in_errors(photo, hole, tmp_path):
    for options, message in (
        ({"band": -1}, "band"),
        ({"count": 0}, "count"),
        ({"maps": [photo]}, "maps"),
        ({"donors": photo}, "list"),
        ({"donors": [tmp_path / "none.jpg"]}, "none.jpg"),
        ({"mask": np.ones_like(hole)}, "whole photo"),
    ):
        with pytest.raises(InputError, match=message):
            synth.complete(photo, **{"mask": hole, "donors": [photo], **options})


def test_raising_from_progress_cancels(photo, hole):
    def cancel(fraction):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        synth.complete(photo, hole, donors=[photo], progress=cancel)


def test_explicit_source_is_used_despite_poor_fit(photo, hole, landscapes):
    (result,) = synth.complete(photo, hole, donors=[landscapes["tulips"][::4, ::4]])
    assert (result.source, result.fits) == ("donors[0]", False)


def test_painted_over_hole_is_not_detected_as_object(shared_data):
    truth = np.array(Image.open(shared_data / "holes" / "227040.jpg"))
    hole = np.array(Image.open(shared_data / "holes" / "227040_mask.png"))
    (result,) = synth.complete(np.where(hole[..., None], np.uint8(128), truth), hole, donors=[simulate_view(truth)])
    assert result.kind == "second shot"


def test_earlier_result_does_not_outrank_real_view(tmp_path, photo, truth, hole):
    directory, earlier = tmp_path / "photos", Image.fromarray(synth.fill(photo, hole).image)
    directory.mkdir()
    earlier.save(directory / "photo_filled_2.png")
    assert synth.complete(photo, hole, directory)[0].source is None
    earlier.save(directory / "renamed.png")
    Image.fromarray(simulate_view(truth)).save(directory / "again.jpg")
    assert synth.complete(photo, hole, directory)[0].source.name == "again.jpg"


@pytest.mark.parametrize("name", ["sun_filled_room.jpg", "cloud_layer.jpg"])
def test_result_suffix_inside_file_name_does_not_reject_view(tmp_path, photo, truth, hole, name):
    Image.fromarray(simulate_view(truth)).save(tmp_path / name)
    assert synth.complete(photo, hole, tmp_path)[0].source.name == name


def test_result_name_rejects_only_views_of_same_scene(tmp_path, mountains):
    photo, hole, source = mountains
    earlier = synth.fill(photo, hole)
    for name, image in {"snow_filled": source, "a_filled2_1": earlier.image, "a_layer": earlier.layer()}.items():
        write_picture(tmp_path / f"{name}.png", image)
    results = synth.complete(photo, hole, tmp_path, count=6)
    assert {source.stem for result in results for source in result.sources} == {"snow_filled"}
    assert "earlier result" in dict(results[0].dropped)[tmp_path / "a_filled2_1.png"]


def test_original_photo_does_not_restore_erased_region(tmp_path, photo, truth, hole):
    Image.fromarray(photo).save(tmp_path / "original.jpg")
    erased = np.array(Image.open(tmp_path / "original.jpg").convert("RGBA"))
    erased[hole] = 0
    assert synth.complete(erased, None, tmp_path)[0].source is None
    Image.fromarray(simulate_view(truth)).save(tmp_path / "again.jpg")
    assert [result.source for result in synth.complete(erased, None, tmp_path, count=2)] == [
        tmp_path / "again.jpg",
        None,
    ]


def test_grayscale_view_is_used_only_for_grayscale_photo(tmp_path, photo, truth, hole):
    Image.fromarray(simulate_view(truth)).convert("L").save(tmp_path / "mono.jpg")
    (result,) = synth.complete(photo, hole, tmp_path)
    assert (result.source, result.dropped) == (None, ((tmp_path / "mono.jpg", "it is grayscale"),))
    assert synth.complete(Image.fromarray(photo).convert("L"), hole, tmp_path)[0].kind == "second shot"


@pytest.mark.parametrize(("name", "y", "x"), [("124084.jpg", 291, 577), ("24063.jpg", 222, 143)])
def test_parallax_in_loose_mask_is_not_detected_as_object(shared_data, name, y, x):
    photo, actual, _ = pytest.importorskip("skimage.data").stereo_motorcycle()
    rows, columns = np.indices(photo.shape[:2])
    object_image = np.array(Image.open(shared_data / "holes" / name))[100:220, 130:190]
    oval = np.hypot((rows[:120, :60] - 59.5) / 60, (columns[:120, :60] - 29.5) / 30) < 1
    photo = photo.copy()
    photo[y - 60 : y + 60, x - 30 : x + 30][oval] = object_image[oval]
    hole = np.hypot((rows - y) / 100, (columns - x) / 70) < 1
    assert synth.complete(photo, hole, donors=[actual])[0].kind == "second shot"


def test_half_overlapping_view_is_found_among_distractors(many_photos, landscapes):
    """The distractors are noisy low-resolution copies, which an unshifted search ranks higher."""
    wide, rng = landscapes["lake"], np.random.default_rng(0)
    photo, hole = wide[:, :320], make_disk_mask((len(wide), 320), 200, 240, 30)
    for path in many_photos.glob("[12]*"):
        path.unlink()
    for index in range(20):
        noisy = np.array(Image.fromarray(photo).reduce(10)) + rng.normal(0, 25, (len(wide) // 10, 32, 3))
        Image.fromarray(np.uint8(noisy.clip(0, 255))).resize((128, 128)).save(many_photos / f"like{index}.png")
    Image.fromarray(wide[:, 160:]).save(many_photos / "050a.png")
    library = Library.build(many_photos)
    assert "050a.png" not in [match.path.name for match in library.search(photo, hole, count=12)]
    assert synth.complete(photo * ~hole[..., None], hole, library)[0].source.name == "050a.png"


def test_partial_occluder_is_not_pasted(photo, truth, hole):
    source = truth.copy()
    source[80:110, 185:235], source[110:150, 185:235] = (230, 30, 40), (30, 40, 200)
    (result,) = synth.complete(photo, hole, donors=[simulate_view(source)])
    assert result.kind == "second shot"
    assert np.ptp(result.image[hole], axis=1).max() < 130
    assert compute_mean_error(result.image, truth, hole & (np.arange(320) < 170)) < 6


def test_occluder_inside_hole_is_replaced_from_another_view(photo, truth, hole):
    source = truth.copy()
    source[105:135, 150:170] = (230, 30, 40)
    for result in synth.complete(photo, hole, donors=[source, simulate_view(truth)], count=2):
        assert compute_mean_error(result.image, truth, hole) < 6


def test_adjacent_object_in_photo_does_not_exclude_background(photo, truth, hole):
    crowded = photo.copy()
    crowded[100:140, 208:240] = (255, 0, 255)
    assert compute_mean_error(synth.complete(crowded, hole, donors=[simulate_view(truth)])[0].image, truth, hole) < 6


def test_view_corrupted_around_hole_ranks_below_baseline(truth, hole, landscapes):
    photo, corrupted = truth.copy(), truth.copy()
    photo[40:200, 80:240] = np.tile(np.uint8([60, 60, 60, 60, 180, 180, 180, 180]), 20)[:, None]
    corrupted[40:200, 80:240] = truth[40:200, 80:240][::-1]
    assert synth.complete(photo, hole, donors=[corrupted])[0].kind == "photo"


def test_only_source_is_copied_when_entire_photo_is_avoided():
    rng = np.random.default_rng(0)
    red, blue = (np.uint8(rng.normal(color, 6, (90, 120, 3))) for color in ((200, 30, 30), (30, 40, 200)))
    hole = make_disk_mask(red.shape, 45, 60, 20)
    results = synth.complete(red, hole, donors=[blue], avoid=np.ones_like(hole), count=2)
    assert [result.source for result in results] == ["donors[0]"] * 2


def test_object_removed_by_earlier_fill_is_not_restored(photo, truth, hole):
    views, touch_up = [photo, simulate_view(truth)], make_disk_mask(hole.shape, 120, 160, 14)
    filled = synth.complete(photo, hole, donors=views)[0].image
    (result,) = synth.complete(filled, touch_up, donors=views, original=photo)
    assert result.sources == ("donors[1]",)
    assert compute_mean_error(result.image, truth, touch_up) < 8


def test_constraint_masks_apply_to_baseline_fill(photo, hole, landscapes):
    only = np.indices(hole.shape)[1] < 90
    results = synth.complete(photo, hole, donors=[landscapes["tulips"]], only=only, count=2)
    assert np.array_equal(results[1].image, synth.fill(photo, hole, only=only).image)
