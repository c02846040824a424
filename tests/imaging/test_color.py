import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imagecodecs import cms_profile
from PIL import Image, ImageCms

from synth.imaging.arrays import as_image_array
from synth.imaging.color import compute_luma, convert_like, from_inks, to_display, to_dtype, to_srgb
from synth.imaging.io import profiles

RGB = np.random.default_rng(0).integers(0, 256, (6, 5, 3), np.uint8)


def make_swapped_primaries_profile():
    """Return sRGB with the red and blue primaries swapped, so that the expected conversion is known exactly."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    table_end = 132 + 12 * struct.unpack_from(">I", profile, 128)[0]
    table = profile[:table_end].replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    return table + profile[table_end:].replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))


def test_conversion_to_and_from_a_profile():
    profile = make_swapped_primaries_profile()
    np.testing.assert_allclose(convert_like(RGB, None, RGB, profile), RGB[..., ::-1], atol=1)
    np.testing.assert_allclose(to_display(RGB, profile), RGB[..., ::-1], atol=1)
    assert convert_like(RGB, profile, RGB, profile) is RGB


@pytest.mark.parametrize("dtype", [np.uint16, np.float16, np.float32])
@pytest.mark.parametrize("channel_count", [3, 4])
def test_dtype_conversion_round_trips(dtype, channel_count):
    high_bit_depth = convert_like(RGB, None, np.empty((1, 1, channel_count), dtype), None)
    assert (high_bit_depth.dtype, high_bit_depth.shape) == (dtype, (6, 5, channel_count))
    np.testing.assert_array_equal(to_display(high_bit_depth), RGB)


def test_floats_are_linear_and_out_of_range_values_are_clipped():
    linear = np.array([[0.214, 9, -1, np.nan, np.inf]], np.float32)
    assert to_display(linear)[0, :, 1].tolist() == [127, 255, 0, 0, 255]


def test_gray_and_cmyk_conversions_round_trip():
    gray = RGB[..., 0]
    np.testing.assert_array_equal(convert_like(to_display(gray), None, gray, None), gray)
    cyan = from_inks(np.array([[[255, 0, 0, 0]]], np.uint8))
    assert to_display(cyan).tolist() == [[[0, 255, 255]]]
    np.testing.assert_array_equal(to_display(convert_like(RGB, None, cyan, None)), RGB)


def test_color_of_transparent_pixels_is_not_displayed():
    transparent = np.array([[[255, 0, 255, 0]]], np.uint8)
    assert np.ptp(to_display(transparent)) == 0
    np.testing.assert_array_equal(to_display(transparent, keep_alpha=True), transparent)


def test_corrupt_or_mismatched_profile_is_ignored():
    np.testing.assert_array_equal(to_display(RGB, b"nonsense"), RGB)
    np.testing.assert_array_equal(to_display(RGB[..., 0], make_swapped_primaries_profile())[..., 2], RGB[..., 0])


def test_pillow_palette_and_cmyk_images_are_converted():
    image = Image.fromarray(RGB).quantize(30)
    np.testing.assert_array_equal(as_image_array(image), image.convert("RGB"))
    assert as_image_array(image.convert("CMYK")).shape == (6, 5, 5)


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 255)), min_size=1, max_size=12))
def test_conversion_tolerates_profile_corruption(corruptions):
    profile = bytearray(make_swapped_primaries_profile())
    for offset, value in corruptions:
        profile[offset] = value
    assert to_display(RGB, bytes(profile)).shape == convert_like(RGB, None, RGB, bytes(profile)).shape == RGB.shape


def test_row_longer_than_a_strip_is_converted():
    row = np.tile(RGB.reshape(1, -1, 3), (1, 5000, 1))
    np.testing.assert_array_equal(to_display(row * np.uint16(257)), row)


def test_luma_ignores_alpha_and_matches_pillow():
    np.testing.assert_allclose(
        compute_luma(np.dstack([RGB, RGB[..., 0]])), Image.fromarray(RGB).convert("L"), atol=0.51
    )
    np.testing.assert_array_equal(compute_luma(RGB[..., :2]), compute_luma(RGB[..., 0]))


def replace_description(profile, description):
    text = description.encode("utf-16-be")
    tag = b"mluc" + struct.pack(">4xII4sII", 1, 12, b"enUS", len(text), 28) + text
    result = bytearray(profile + tag)
    struct.pack_into(">I", result, 0, len(result))
    struct.pack_into(">II", result, profile.index(b"desc") + 4, len(profile), len(tag))
    assert ImageCms.ImageCmsProfile(io.BytesIO(result)).profile.profile_description == description
    return bytes(result)


@pytest.mark.parametrize("description", ["sRGB IEC61966-2.1 (Linear RGB Profile)", "sRGB built-in", "Linear"])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_profile_is_judged_by_content_not_description(description, dtype):
    profile = replace_description(cms_profile("linearrgb"), description)
    assert to_display(to_dtype(np.full((1, 1, 3), 0.18), dtype), profile).tolist() == [[[118] * 3]]


def make_cmyk_profile():
    """Return a profile in which only black ink has an effect: lightness is 1 - K, in both directions."""
    inks, lab = np.indices((2,) * 4).reshape(4, -1), np.indices((2,) * 3).reshape(3, -1)
    tables = [
        (4, 3, [255 * (1 - inks[3]), 0 * inks[3] + 128, 0 * inks[3] + 128]),
        (3, 4, [0 * lab[0], 0 * lab[0], 0 * lab[0], 255 * (1 - lab[0])]),
    ]
    directory, body, curve = struct.pack(">I", 2), b"", bytes(range(256))
    for signature, (input_count, output_count, table) in zip((b"A2B0", b"B2A0"), tables, strict=True):
        tag = struct.pack(">4s4x3Bx9i", b"mft1", input_count, output_count, 2, *np.eye(3, dtype=int).ravel() << 16)
        tag += curve * input_count + np.uint8(table).T.tobytes() + curve * output_count
        directory += struct.pack(">4sII", signature, 156 + len(body), len(tag))
        body += tag
    header = struct.pack(">I4x4s12s12x4s", 156 + len(body), b"\2\x10\0\0", b"prtrCMYKLab ", b"acsp")
    return header.ljust(128, b"\0") + directory + body


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_cmyk_profile_is_applied_in_both_directions(dtype):
    cmyk, profile = from_inks(to_dtype(np.float32([[[0, 0, 0, 0.5]]]), dtype)), make_cmyk_profile()
    gray = to_display(cmyk, profile)
    np.testing.assert_allclose(gray, 119, atol=2)  # L* = 50
    np.testing.assert_allclose(
        to_dtype(convert_like(gray, None, cmyk, profile), np.uint8), to_dtype(cmyk, np.uint8), atol=3
    )


def test_srgb_profile_changes_no_value():
    image = RGB * np.uint16(251)
    np.testing.assert_array_equal(convert_like(image, cms_profile("srgb"), image, None), image)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize(("profile", "channel_count"), [("rgb", 3), ("gray", 1)])
def test_profile_conversion_has_16_bit_precision(dtype, profile, channel_count):
    ramp = to_dtype(np.linspace(0, 1, 2000)[None, :, None].repeat(channel_count, axis=2), dtype)
    icc = profiles.make_adobe_rgb_profile() if profile == "rgb" else cms_profile("gray", gamma=563 / 256)
    linear = to_dtype(ramp, np.float32) ** (563 / 256)
    converted = convert_like(ramp, icc, ramp, None)
    expected = linear if dtype is np.float32 else to_srgb(linear)
    np.testing.assert_allclose(to_dtype(converted, np.float32), expected, atol=2e-4)


def test_16_bit_image_is_displayed_like_its_8_bit_original():
    image, profile = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8), profiles.make_adobe_rgb_profile()
    np.testing.assert_allclose(to_display(image * np.uint16(257), profile), to_display(image, profile), atol=2)


def test_profile_conversion_keeps_values_above_white():
    linear = RGB * np.float32(0.1)
    np.testing.assert_allclose(convert_like(linear, profiles.make_cicp_profile(1, 8), linear, None), linear, atol=0.02)


def test_conversion_to_float16_saturates():
    assert to_dtype(np.float32([1e6, -1e6, 0.5]), np.float16).tolist() == [65504, -65504, 0.5]
