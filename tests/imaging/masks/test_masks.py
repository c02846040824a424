import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from synth import InputError
from synth.imaging.files import read_picture, write_picture
from synth.imaging.masks import as_mask, interpret_mask, is_likely_photo, read_mask
from synth.runtime.assets import ASSETS_DIRECTORY

HOLE_MASK = np.zeros((48, 64), bool)
HOLE_MASK[10:18, 20:28] = True
DISK_MASK = np.hypot(*np.ogrid[-24:24, -32:32]) <= 10


def paint_mask(foreground, background, hole_mask=HOLE_MASK):
    return np.where(hole_mask[..., None], np.uint8(foreground), np.uint8(background)).squeeze()


def make_palette_mask(colors):
    image = Image.fromarray(HOLE_MASK.astype(np.uint8)).convert("P")
    image.putpalette(colors)
    return image


def make_erased_photo():
    return np.dstack([np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8), paint_mask(0, 255)])


def make_mask_with_transparent_margin():
    mask = paint_mask([255] * 4, [0, 0, 0, 255])
    mask[-5:] = [255, 255, 255, 0]
    return mask


ENCODINGS = {
    "0/1": HOLE_MASK.astype(np.uint8),
    "0/255": paint_mask(255, 0),
    "0/65535": HOLE_MASK * np.uint16(65535),
    "0/255 in 16 bits": HOLE_MASK * np.uint16(255),
    "float": HOLE_MASK.astype(np.float32),
    "1-bit": Image.fromarray(HOLE_MASK),
    "palette": make_palette_mask([0, 0, 0, 128, 0, 0]),
    "red on black": paint_mask([255, 0, 0], [0, 0, 0]),
    "opaque RGBA": paint_mask([255] * 4, [0, 0, 0, 255]),
    "background 1": paint_mask(255, 1),
    "black on a transparent layer": paint_mask([0, 0, 0, 255], [0] * 4),
    "white on a transparent layer": paint_mask([255] * 4, [255, 255, 255, 0]),
    "faint on a transparent layer": paint_mask([255, 0, 0, 60], [0] * 4),
    "gray with alpha": paint_mask([0, 255], [0, 0]),
    "erased from black": paint_mask([0] * 4, [0, 0, 0, 255]),
    "erased from the photo": make_erased_photo(),
    "transparent margin": make_mask_with_transparent_margin(),
}


@pytest.fixture
def read_via_file(tmp_path):
    def write_and_read(mask, name="mask.tif", **options):
        mask.save(tmp_path / name) if isinstance(mask, Image.Image) else write_picture(tmp_path / name, mask)
        return read_mask(tmp_path / name, HOLE_MASK.shape, **{"large_hole": False, **options})

    return write_and_read


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_all_encodings_give_the_same_mask(encoding, read_via_file):
    interpretation = read_via_file(ENCODINGS[encoding])
    np.testing.assert_array_equal(interpretation.mask, HOLE_MASK)
    np.testing.assert_array_equal(as_mask(ENCODINGS[encoding], HOLE_MASK.shape), HOLE_MASK)
    np.testing.assert_array_equal(as_mask(ENCODINGS[encoding], HOLE_MASK.shape, invert=True), ~HOLE_MASK)
    assert "2.08% of the image (64 pixels)" in str(interpretation)


@pytest.mark.parametrize(
    "mask",
    [
        HOLE_MASK,
        HOLE_MASK.astype(int),
        HOLE_MASK.tolist(),
        HOLE_MASK * 255.0,
        HOLE_MASK[..., None],
        HOLE_MASK * np.int8(1),
    ],
)
def test_arrays_of_any_dtype_are_accepted(mask):
    np.testing.assert_array_equal(as_mask(mask, HOLE_MASK.shape), HOLE_MASK, strict=True)


@pytest.mark.parametrize("color", [255, [255, 0, 0]])
def test_jpeg_ringing_is_not_part_of_the_hole(color, read_via_file):
    interpretation = read_via_file(Image.fromarray(paint_mask(color, 0, DISK_MASK)), "mask.jpg")
    assert DISK_MASK.sum() == 317
    assert np.count_nonzero(interpretation.mask != DISK_MASK) <= (0 if color == 255 else 3)


def test_noise_in_the_background_is_not_part_of_the_hole(read_via_file):
    mask = paint_mask(255, 0)
    mask[30:] = np.random.default_rng(0).integers(0, 3, (18, 64))
    np.testing.assert_array_equal(read_via_file(mask).mask, HOLE_MASK)


@pytest.mark.parametrize("invert", [False, True])
def test_partial_coverage_is_foreground_in_both_polarities(invert, read_via_file):
    feathered = np.array(Image.fromarray(paint_mask(255, 0, DISK_MASK)).filter(ImageFilter.GaussianBlur(2)))
    np.testing.assert_array_equal(
        read_via_file(255 - feathered if invert else feathered, invert=invert).mask, feathered > 0
    )


def test_feathered_edge_of_jpeg_mask_is_foreground(read_via_file):
    feathered = Image.fromarray(paint_mask(255, 0, DISK_MASK)).filter(ImageFilter.GaussianBlur(4))
    assert read_via_file(feathered, "mask.jpg").mask[np.array(feathered) > 32].all()


@pytest.mark.parametrize("foreground", [[0, 0, 0], [255, 0, 0]])
def test_mostly_white_mask_requires_explicit_polarity(foreground, read_via_file):
    mask = paint_mask(foreground, [255] * 3)
    with pytest.raises(InputError, match=r"98% white.*invert_mask=.*large_hole="):
        read_via_file(mask)
    np.testing.assert_array_equal(read_via_file(mask, invert=True).mask, HOLE_MASK)
    np.testing.assert_array_equal(read_via_file(mask, large_hole=True).mask, ~HOLE_MASK)


def test_half_transparent_layer_is_ambiguous(read_via_file):
    half_mask = np.broadcast_to(np.arange(64) < 32, HOLE_MASK.shape)
    mask = paint_mask([0, 0, 0, 255], [0] * 4, half_mask)
    with pytest.raises(InputError, match=r"50% opaque.*invert_mask="):
        read_via_file(mask)
    np.testing.assert_array_equal(read_via_file(mask, invert=True).mask, ~half_mask)
    np.testing.assert_array_equal(read_via_file(mask, large_hole=True).mask, half_mask)


@pytest.mark.parametrize("shape", [(24, 32), (64, 48)])
def test_size_mismatch_error_states_both_sizes(shape, read_via_file):
    with pytest.raises(InputError, match=f"is {shape[1]}x{shape[0]} but its image is 64x48"):
        read_via_file(np.zeros(shape, np.uint8))


def test_constant_masks_are_empty_or_full(read_via_file):
    for empty in (paint_mask(0, 0), paint_mask(2, 2), paint_mask([255, 255, 255, 0], [255, 255, 255, 0])):
        assert not read_via_file(empty).mask.any()
    assert read_via_file(paint_mask(255, 255)).mask.all()
    assert as_mask(np.ones(HOLE_MASK.shape, np.uint8), HOLE_MASK.shape).all()


def test_photo_and_two_bright_colors_are_rejected(read_via_file):
    with pytest.raises(InputError, match="looks like a photo"):
        read_via_file(make_erased_photo()[..., 0])
    with pytest.raises(InputError, match="white on black"):
        read_via_file(paint_mask([255, 0, 0], [0, 0, 255]))


def test_large_white_strokes_on_transparency_require_explicit_polarity(read_via_file):
    large_mask = np.broadcast_to(np.arange(64) < 48, HOLE_MASK.shape)
    mask = paint_mask([255] * 4, [0] * 4, large_mask)
    with pytest.raises(InputError, match=r"75% opaque.*invert_mask="):
        read_via_file(mask)
    np.testing.assert_array_equal(read_via_file(mask, large_hole=True).mask, large_mask)
    np.testing.assert_array_equal(read_via_file(mask, invert=True).mask, ~large_mask)
    np.testing.assert_array_equal(read_via_file(paint_mask([0] * 4, [255] * 4)).mask, HOLE_MASK)


SECOND_MASK = np.roll(HOLE_MASK, (19, 21), (0, 1))


@pytest.mark.parametrize(
    ("name", "first_color", "second_color", "background"),
    [
        ("labels.png", 100, 1, 0),
        ("labels.png", 255, 2, 0),
        ("colors.jpg", [255] * 3, [0, 0, 255], [0] * 3),
        ("grays.jpg", 255, 50, 0),
        ("strokes.png", [255] * 4, [0, 0, 0, 255], [0] * 4),
    ],
)
def test_faint_foreground_is_kept_next_to_strong_foreground(name, first_color, second_color, background, read_via_file):
    mask = paint_mask(first_color, background)
    mask[SECOND_MASK] = second_color
    actual = read_via_file(mask, name).mask
    assert actual[HOLE_MASK | SECOND_MASK].all()
    assert actual.sum() <= (1.25 if name.endswith("jpg") else 1) * (HOLE_MASK | SECOND_MASK).sum()


def test_any_color_on_white_is_foreground_when_inverted(read_via_file):
    mask = paint_mask([0] * 3, [255] * 3)
    mask[SECOND_MASK] = [255, 0, 0]
    np.testing.assert_array_equal(read_via_file(mask, invert=True).mask, HOLE_MASK | SECOND_MASK)


def test_near_zero_tail_of_a_matte_is_background():
    distance = np.hypot(*np.ogrid[-24:24, -32:32])
    actual = as_mask(1 / (1 + np.exp(distance - 10)), DISK_MASK.shape)
    assert actual[DISK_MASK].all()
    assert not actual[distance > 20].any()


def make_erased_layer(color, erased_fraction):
    layer = np.dstack([np.broadcast_to(np.uint8(color), (48, 64, 3)), np.full((48, 64), 255, np.uint8)])
    layer[:, : round(64 * erased_fraction), 3] = 0
    return layer


def make_painted_and_erased_mask():
    mask = paint_mask([255] * 4, [0, 0, 0, 255])
    mask[SECOND_MASK] = 0
    return mask


AMBIGUOUS_MASKS = {
    "a black layer, 40% erased": make_erased_layer(0, 0.4),
    "a white layer, 40% erased": make_erased_layer(255, 0.4),
    "half a photo": make_erased_layer(make_erased_photo()[..., :3], 0.5),
    "a cut-out": make_erased_layer(make_erased_photo()[..., :3], 0.8),
    "red on white": paint_mask([255, 0, 0], [255] * 3),
    "white strokes and an erased hole": make_painted_and_erased_mask(),
}


@pytest.mark.parametrize("case", AMBIGUOUS_MASKS)
def test_api_and_cli_reject_the_same_ambiguous_masks(case, read_via_file):
    with pytest.raises(InputError):
        read_via_file(AMBIGUOUS_MASKS[case])
    for interpret in (lambda mask: as_mask(mask, HOLE_MASK.shape), lambda mask: read_via_file(mask, large_hole=None)):
        with pytest.raises(InputError, match="make it white on black"):
            interpret(AMBIGUOUS_MASKS[case])


@pytest.mark.parametrize(
    "mask", [~HOLE_MASK, paint_mask(0, 255), paint_mask([0] * 3, [255] * 3), (~HOLE_MASK).astype(float)]
)
def test_api_accepts_white_foreground_of_any_area(mask):
    np.testing.assert_array_equal(as_mask(mask, HOLE_MASK.shape), ~HOLE_MASK)


def test_semitransparent_region_of_opaque_layer_is_foreground(read_via_file):
    np.testing.assert_array_equal(read_via_file(paint_mask([0, 0, 0, 160], [0, 0, 0, 255])).mask, HOLE_MASK)


@pytest.mark.parametrize("name", ["mask.jpg", "mask.webp"])
def test_a_lossy_mask_is_the_same_from_a_file_and_from_pillow(name, tmp_path):
    path = tmp_path / name
    Image.fromarray(paint_mask(255, 0, DISK_MASK)).save(path, quality=60, icc_profile=bytes(20000))
    assert (np.atleast_3d(read_picture(path).pixels)[~DISK_MASK] > 4).any()
    np.testing.assert_array_equal(read_mask(path, DISK_MASK.shape).mask, DISK_MASK)
    with Image.open(path) as loaded:
        loaded.load()
        for image in (loaded, Image.open(io.BytesIO(path.read_bytes()))):
            np.testing.assert_array_equal(as_mask(image, DISK_MASK.shape), DISK_MASK)


def test_vp8_bytes_in_metadata_do_not_make_webp_lossy(tmp_path):
    Image.fromarray(paint_mask(1, 0)).save(tmp_path / "mask.webp", lossless=True, icc_profile=b"VP8 " * 9)
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.webp", HOLE_MASK.shape).mask, HOLE_MASK)


@pytest.mark.parametrize("name", ["photos/rocket.jpg", "photos/sundial.jpg", "landscapes/sunset.jpg"])
def test_photo_with_large_dark_areas_is_rejected(name):
    photo = read_picture(ASSETS_DIRECTORY / name).pixels
    shadowed, on_black = photo.copy(), np.pad(photo[::2, ::2], ((200, 200), (200, 200), (0, 0)))
    shadowed[len(photo) // 2 :] = np.random.default_rng(0).integers(0, 10, photo[len(photo) // 2 :].shape)
    for image in (photo, shadowed, on_black, shadowed[..., 1]):
        assert is_likely_photo(image)
        with pytest.raises(InputError, match="looks like a photo"):
            as_mask(image, image.shape)


@pytest.mark.parametrize("blur_radius", [0, 1, 4, 16])
@pytest.mark.parametrize("name", ["mask.png", "mask.jpg"])
def test_text_and_feathered_masks_are_accepted(blur_radius, name, tmp_path):
    image = Image.new("L", (400, 300))
    ImageDraw.Draw(image).text((40, 60), "SAMPLE, not for sale\n" * 5, 255, font_size=32)
    image.filter(ImageFilter.GaussianBlur(blur_radius)).save(tmp_path / name, quality=90)
    assert read_mask(tmp_path / name, (300, 400)).mask[np.array(image) == 255].mean() > 0.99


@pytest.mark.parametrize("shape", [(1, 300_000), (300_000, 1), (2, 2)])
def test_extreme_shapes_are_accepted(shape):
    hole_mask = np.arange(np.prod(shape)).reshape(shape) == 1
    np.testing.assert_array_equal(as_mask(hole_mask * np.uint8(255), shape), hole_mask)


def test_real_masks_are_accepted_and_real_photos_rejected(shared_data):
    for path in [*(shared_data / "removal").iterdir(), *(shared_data / "scenes/library").glob("*sun*")]:
        picture = read_picture(path)
        if path.stem.endswith(("_mask", "_lines")):
            bright_mask = np.atleast_3d(picture.pixels)[..., 0] > 127
            assert interpret_mask(picture, bright_mask.shape, path.name).mask[bright_mask].all()
        elif "alpha_hole" not in path.name:
            with pytest.raises(InputError, match="looks like a photo"):
                interpret_mask(picture, picture.pixels.shape, path.name)


@pytest.mark.parametrize("quality", [60, 90])
@pytest.mark.parametrize(("background", "foreground"), [(16, 235), (50, 200), (235, 16)])
def test_a_jpeg_mask_needs_no_pure_black_or_white(background, foreground, quality, tmp_path):
    disk_mask = np.hypot(*np.ogrid[-90:110, -130:170]) < 40
    Image.fromarray(np.where(disk_mask, foreground, background).astype(np.uint8)).save(
        tmp_path / "mask.jpg", quality=quality
    )
    mask = read_mask(tmp_path / "mask.jpg", disk_mask.shape, invert=foreground < background).mask
    assert np.count_nonzero(mask != disk_mask) < 0.02 * disk_mask.sum()


@pytest.mark.parametrize("name", ["photos/rocket.jpg", "photos/sundial.jpg"])
@pytest.mark.parametrize("percentile", [40, 70])
@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_low_key_and_high_key_grayscale_photos_are_rejected(name, percentile, suffix, tmp_path):
    gray = np.array(Image.open(ASSETS_DIRECTORY / name).convert("L"), float)
    low_key = (1.6 * (gray - np.percentile(gray, percentile))).clip(0, 255).astype(np.uint8)
    for image in (low_key, 255 - low_key):
        Image.fromarray(image).save(tmp_path / f"photo{suffix}", quality=92)
        with pytest.raises(InputError, match="looks like a photo"):
            read_mask(tmp_path / f"photo{suffix}", gray.shape)


def test_erased_photo_is_a_mask_only_for_the_same_photo():
    photo = read_picture(ASSETS_DIRECTORY / "photos/rocket.jpg").pixels
    hole_mask = np.zeros(photo.shape[:2], bool)
    hole_mask[100:150, 100:150] = True
    erased_copy = np.dstack([photo, paint_mask(0, 255, hole_mask)])
    for same_photo in (photo, photo[..., 1], (photo / 255) ** 2.2):
        np.testing.assert_array_equal(as_mask(erased_copy, hole_mask.shape, photo=same_photo), hole_mask)
    for layer in (erased_copy, np.dstack([photo, paint_mask(255, 0, hole_mask)])):
        with pytest.raises(InputError, match="a different photo"):
            as_mask(layer, hole_mask.shape, photo=photo[::-1, ::-1])
    np.testing.assert_array_equal(
        as_mask(paint_mask([0] * 4, [90, 90, 90, 255], hole_mask), hole_mask.shape, photo=photo), hole_mask
    )
