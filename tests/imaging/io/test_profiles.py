import io
import struct
from datetime import date, timedelta

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from synth.imaging.color import to_display
from synth.imaging.files import Metadata, decode_picture, encode_picture, read_thumbnail
from synth.imaging.io import profiles

# One color in each space, by the matrices of CSS Color 4.
SRGB, DISPLAY_P3, ADOBE_RGB = (255, 0, 0), (234, 51, 35), (219, 0, 0)


def make_solid_image(color):
    return Image.new("RGB", (64, 64), color)


def encode_with_pillow(image, format_name, **options):
    file = io.BytesIO()
    image.save(file, format_name, **options)
    return file.getvalue()


def assert_displays_as_red(data):
    picture = decode_picture(data)
    for variant in (picture, decode_picture(encode_picture(picture.pixels, ".tif", picture.metadata.for_texture()))):
        np.testing.assert_allclose(to_display(variant.pixels, variant.metadata.icc)[9, 9], SRGB, atol=8)


def make_camera_exif(color_space, interop_index):
    exif = Image.Exif()
    exif[34665] = {40961: color_space, 40965: {1: interop_index}}
    return exif


@pytest.mark.parametrize(("color_space", "interop_index"), [(0xFFFF, "R03"), (2, "R98")])
def test_adobe_rgb_is_detected_from_exif(color_space, interop_index, tmp_path):
    data = encode_with_pillow(
        make_solid_image(ADOBE_RGB), "JPEG", exif=make_camera_exif(color_space, interop_index), quality=100
    )
    assert_displays_as_red(data)
    (tmp_path / "a.jpg").write_bytes(data)
    np.testing.assert_allclose(read_thumbnail(tmp_path / "a.jpg", 8)[0][0, 0], SRGB, atol=8)


@pytest.mark.parametrize(("color_space", "interop_index"), [(1, "R98"), (0xFFFF, "R98")])
def test_other_exif_gets_no_profile(color_space, interop_index):
    assert not decode_picture(
        encode_with_pillow(make_solid_image(SRGB), "JPEG", exif=make_camera_exif(color_space, interop_index))
    ).metadata.icc


def test_display_p3_is_detected_from_cicp():
    png_info = PngImagePlugin.PngInfo()
    png_info.add(b"cICP", bytes([12, 13, 0, 1]))
    assert_displays_as_red(encode_with_pillow(make_solid_image(DISPLAY_P3), "PNG", pnginfo=png_info))
    avif = encode_with_pillow(make_solid_image(DISPLAY_P3), "AVIF", quality=100)
    assert not decode_picture(avif).metadata.icc
    assert_displays_as_red(avif.replace(b"nclx\0\1", b"nclx\0\x0c"))


def test_display_p3_is_detected_in_heic():
    heif, file = pytest.importorskip("pillow_heif"), io.BytesIO()
    heif.from_pillow(make_solid_image(DISPLAY_P3)).save(
        file, quality=95, color_primaries=12, transfer_characteristics=13
    )
    assert_displays_as_red(file.getvalue())


def test_high_bit_depth_heic_is_scaled_to_full_range():
    heif, file = pytest.importorskip("pillow_heif"), io.BytesIO()
    heif.from_bytes("RGBA;16", (64, 64), b"\xff" * (64 * 64 * 8)).save(file, quality=-1, chroma=444)
    image = decode_picture(file.getvalue()).pixels
    assert (image.dtype, image.shape, image.min()) == (np.uint16, (64, 64, 4), 65535)


def test_srgb_primaries_match_littlecms():
    actual = ImageCms.ImageCmsProfile(io.BytesIO(profiles.make_cicp_profile(1, 8))).profile
    expected = ImageCms.createProfile("sRGB")
    for name in ("red_colorant", "green_colorant", "blue_colorant"):
        np.testing.assert_allclose(getattr(actual, name)[0], getattr(expected, name)[0], atol=3e-4)


@pytest.mark.parametrize("primaries", [(0.3,) * 8, (np.nan,) * 8, (0.64, 0.33, 0.21, 0.71, 0.15, 0.06, 0.3, 0)])
def test_degenerate_primaries_get_no_profile(primaries):
    assert profiles.make_linear_profile(primaries) is None


def test_profiles_do_not_record_the_current_date():
    for profile in (profiles.make_adobe_rgb_profile(), profiles.make_cicp_profile(9, 13)):
        assert date(*struct.unpack_from(">3H", profile, 24)) < date.today() - timedelta(days=1)


def make_linear_gray_profile():
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    body = struct.pack(">I4sII", 1, b"kTRC", 144, 12) + b"curv" + bytes(8)
    return (128 + len(body)).to_bytes(4) + srgb_profile[4:128].replace(b"RGB ", b"GRAY") + body


@pytest.mark.parametrize("extension", [".webp", ".avif"])
def test_gray_in_rgb_format_keeps_values_and_appearance(extension):
    gray, profile = np.full((16, 16), 55, np.uint8), make_linear_gray_profile()
    assert to_display(gray, profile)[0, 0, 0] == 128
    image = Image.open(io.BytesIO(encode_picture(gray, extension, Metadata(profile))))
    assert (image.mode, image.info["icc_profile"][16:20]) == ("RGB", b"RGB ")
    np.testing.assert_allclose(image, 55, atol=1)
    np.testing.assert_allclose(to_display(np.array(image), image.info["icc_profile"]), 128, atol=2)
