import io
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from synth import InputError
from synth.imaging.color import to_display
from synth.imaging.files import Metadata, decode_picture, encode_picture, read_picture, read_stored_size, read_thumbnail
from synth.imaging.io import profiles
from synth.imaging.io.formats import check_format

RGB = np.random.default_rng(0).integers(128, 256, (12, 16, 3), np.uint8)
PROFILE = profiles.make_adobe_rgb_profile()
ACES_AP0 = (0.7347, 0.2653, 0.0, 1.0, 0.0001, -0.077, 0.32168, 0.33767)


def save_with_pillow(image, format_name, **options):
    file = io.BytesIO()
    Image.fromarray(image).save(file, format_name, **options)
    return file.getvalue()


@pytest.mark.parametrize("bit_depth", [10, 12])
@pytest.mark.parametrize("channel_shape", [(), (3,), (4,)])
def test_avif_keeps_its_bit_depth(bit_depth, channel_shape):
    samples = np.random.default_rng(0).integers(0, 2**bit_depth, (16, 16, *channel_shape), np.uint16)
    samples[0, 0] = 2**bit_depth - 1
    image = decode_picture(imagecodecs.avif_encode(samples, 100, speed=10, bitspersample=bit_depth)).pixels
    np.testing.assert_array_equal(image >> (16 - bit_depth), samples, strict=True)
    assert image.max() == 65535


def add_crop(data, top, left, height, width):
    """Insert a `clap` property before the others of the only item in an AVIF of `RGB`."""
    offsets = (2 * left + width - RGB.shape[1], 2, 2 * top + height - RGB.shape[0], 2)
    clap = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, *offsets)
    data, ipco, ipma = bytearray(data), data.index(b"ipco"), data.index(b"ipma")
    property_count = data[ipma + 14]
    growth = {data.index(box) - 4: len(clap) + 1 for box in (b"meta", b"iprp")} | {ipco - 4: len(clap), ipma - 4: 1}
    growth[data.index(b"iloc") + 18] = len(clap) + 1  # the offset of the coded image
    for offset, size in growth.items():
        struct.pack_into(">I", data, offset, struct.unpack_from(">I", data, offset)[0] + size)
    data[ipma + 14] += 1
    data.insert(ipma + 15 + min(4, property_count), 0x80 | property_count + 1)
    data[ipma - 4 : ipma - 4] = clap
    return bytes(data)


@pytest.mark.parametrize("rotation_count", [0, 1])
def test_avif_is_cropped_before_it_is_rotated(rotation_count, tmp_path):
    exif = Image.Exif()
    exif[274] = 8
    data = save_with_pillow(RGB, "AVIF", **{"exif": exif} if rotation_count else {})
    uncropped = np.rot90(decode_picture(data).pixels, -rotation_count)
    (path := tmp_path / "a.avif").write_bytes(add_crop(data, 2, 4, 6, 10))
    np.testing.assert_array_equal(read_picture(path).pixels, np.rot90(uncropped[2:8, 4:14], rotation_count))
    assert read_stored_size(path) == (10, 6)


def test_avif_crop_outside_the_image_is_refused():
    with pytest.raises(InputError, match="clap"):
        decode_picture(add_crop(save_with_pillow(RGB, "AVIF"), 2, 4, 6, 14))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_heic_is_cropped_and_rotated_once(orientation):
    pillow_heif = pytest.importorskip("pillow_heif")
    gray, file, exif = RGB[:11, :15, 0], io.BytesIO(), Image.Exif()  # the encoder pads the image and adds `clap`
    exif[274] = orientation
    pillow_heif.encode("L", gray.shape[::-1], gray.tobytes(), file, quality=-1, exif=exif.tobytes())
    expected = decode_picture(save_with_pillow(gray, "PNG", exif=exif)).pixels
    np.testing.assert_allclose(np.atleast_3d(decode_picture(file.getvalue()).pixels)[..., 0], expected, atol=1)


def make_radiance(image, resolution="-Y 12 +X 16", header=""):
    rgbe = np.dstack([image, np.full(image.shape[:2], 128, np.uint8)])
    return f"#?RADIANCE\n{header}FORMAT=32-bit_rle_rgbe\n\n{resolution}\n".encode() + rgbe.tobytes()


@pytest.mark.parametrize("y_axis", ["-Y 12", "+Y 12"])
@pytest.mark.parametrize("x_axis", ["+X 16", "-X 16"])
@pytest.mark.parametrize("is_column_major", [False, True])
def test_radiance_resolution_line_sets_the_orientation(y_axis, x_axis, is_column_major):
    stored = RGB[:: 1 if y_axis[0] == "-" else -1, :: 1 if x_axis[0] == "+" else -1]
    arguments = (stored.swapaxes(0, 1), f"{x_axis} {y_axis}") if is_column_major else (stored, f"{y_axis} {x_axis}")
    np.testing.assert_array_equal(decode_picture(make_radiance(*arguments)).pixels, RGB / 256)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (make_radiance(RGB)[:-9], "damaged"),
        (make_radiance(RGB, "-Y 12 +Y 16"), "resolution line"),
        (make_radiance(RGB, "-Y 100000 +X 100000"), "over the limit"),
        (make_radiance(RGB).replace(b"rgbe", b"xyze"), "XYZE"),
    ],
    ids=["truncated", "axes", "size", "xyze"],
)
def test_invalid_radiance_file_is_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        decode_picture(data)


def test_radiance_primaries_become_a_profile():
    picture = decode_picture(make_radiance(RGB, header=f"PRIMARIES= {' '.join(map(str, ACES_AP0))}\n"))
    assert picture.metadata.icc == profiles.make_linear_profile(ACES_AP0)


def test_exr_chromaticities_become_a_profile(tmp_path):
    aces_red = np.full((4, 4, 3), 0.214, np.float32) * np.float32([0.4397, 0.0898, 0.0175])  # sRGB (127, 0, 0)
    metadata = Metadata(exr=(("chromaticities", "float[8]", ACES_AP0),))
    picture = decode_picture(encode_picture(aces_red, ".exr", metadata))
    np.testing.assert_allclose(to_display(picture.pixels, picture.metadata.icc)[0, 0], (127, 0, 0), atol=1)
    assert not check_format(tmp_path / "a.exr", picture.pixels, picture.metadata)


def test_bmp_v5_profile_is_read():
    data = save_with_pillow(RGB, "BMP")
    rows = data[54:]
    extension = struct.pack("<16x4s48x4I", b"DEBM", 4, 124 + len(rows), len(PROFILE), 0)
    header = data[:10] + struct.pack("<II", 138, 124) + data[18:54] + extension
    picture = decode_picture(header + rows + PROFILE)
    np.testing.assert_array_equal(picture.pixels, RGB)
    assert (picture.metadata.icc, decode_picture(data).metadata.icc) == (PROFILE, None)


def test_gif_profile_is_read():
    data = save_with_pillow(RGB, "GIF")
    offset = 13 + 3 * 2 ** (1 + data[10] % 8)  # after the global color table
    blocks = [PROFILE[start : start + 255] for start in range(0, len(PROFILE), 255)]
    extension = b"!\xff\x0bICCRGBG1012" + b"".join(bytes([len(block)]) + block for block in [*blocks, b""])
    assert decode_picture(data[:offset] + extension + data[offset:]).metadata.icc == PROFILE


@pytest.mark.parametrize("format_name", ["PNG", "JPEG", "TIFF", "WEBP", "AVIF"])
def test_embedded_profile_is_read(format_name):
    assert decode_picture(save_with_pillow(RGB, format_name, icc_profile=PROFILE)).metadata.icc == PROFILE


@pytest.mark.parametrize(
    "data",
    [
        encode_picture(RGB[:4, :4], ".png"),
        encode_picture(RGB[:4, :4] * np.uint16(257), ".png"),
        save_with_pillow(RGB[:4, :4, 0] > 190, "PNG"),
        save_with_pillow(RGB[:4, :4], "PNG", transparency=tuple(RGB[0, 0].tolist())),
    ],
    ids=["8-bit", "16-bit", "1-bit", "tRNS"],
)
def test_any_flipped_bit_in_a_png_is_refused(data, tmp_path):
    for offset in range(8, len(data) - 12):
        corrupt = bytearray(data)
        corrupt[offset] ^= 1 << offset % 8
        (path := tmp_path / "a.png").write_bytes(corrupt)
        for read in (read_picture, lambda path: read_thumbnail(path, 2)):
            with pytest.raises(InputError, match="damaged"):
                read(path)


def test_corrupt_png_text_is_dropped_with_a_warning():
    picture = decode_picture(encode_picture(RGB, ".png", Metadata(text={"Author": "Ann"})).replace(b"Ann", b"Anm"))
    np.testing.assert_array_equal(picture.pixels, RGB)
    assert (picture.metadata.text, picture.left_out) == ({}, ("its tEXt chunk, which is damaged",))
