import io
import struct
import sys
import warnings
import zlib
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from synth import InputError
from synth.imaging.files import (
    Metadata,
    decode_picture,
    encode_picture,
    read_picture,
    read_stored_size,
    read_thumbnail,
    write_picture,
)
from synth.imaging.io import png, tiff
from synth.imaging.io.formats import check_format, select_lossless_extension

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
COPYRIGHT, EXIF_IFD, DATE, GPS_IFD, ORIENTATION = 33432, 34665, 36867, 34853, 274


def make_noise(shape, dtype=np.uint8):
    values = np.random.default_rng(0).random(shape)
    array = (values * (4 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max)).astype(dtype)
    if shape[2:] == (5,):
        array[..., 4] = array[..., 3]
    return array


def encode_with_pillow(image, format_name, **options):
    file = io.BytesIO()
    image.save(file, format_name, **options)
    return file.getvalue()


def make_camera_exif(orientation=1):
    exif = Image.Exif()
    exif.update({COPYRIGHT: "CC0", ORIENTATION: orientation, EXIF_IFD: {DATE: "2020:02:02 10:00:00"}})
    exif[GPS_IFD] = {1: "N"}
    return exif


def read_exif_tags(exif_bytes):
    exif = Image.Exif()
    exif.load(exif_bytes)
    return exif[COPYRIGHT], exif.get_ifd(EXIF_IFD)[DATE], exif.get_ifd(GPS_IFD)[1], exif.get(ORIENTATION)


@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from([(), (2,), (3,), (4,), (5,)]),
    st.sampled_from([np.uint8, np.uint16, np.float16, np.float32, np.float64]),
    st.booleans(),
)
def test_default_format_and_tiff_are_lossless(height, width, channel_shape, dtype, as_tiff):
    array = make_noise(
        (height, width, *channel_shape), np.uint16 if channel_shape == (5,) and dtype != np.uint8 else dtype
    )
    extension = ".tif" if as_tiff else select_lossless_extension(array, Metadata())
    decoded = decode_picture(encode_picture(array[:, ::-1], extension)).pixels
    assert decoded.dtype == array.dtype
    np.testing.assert_array_equal(decoded, array[:, ::-1])


@pytest.mark.parametrize("extension", [".png", ".tif"])
def test_multi_strip_files_are_valid_and_independent_of_thread_count(extension, monkeypatch, set_threads):
    monkeypatch.setattr(png, "_STRIP_BYTES", 500)
    monkeypatch.setattr(tiff, "_STRIP_BYTES", 500)
    array, files = make_noise((131, 50, 3)) // 64, set()
    for thread_count in (1, 3):
        set_threads(thread_count)
        files.add(encode_picture(array, extension))
    (data,) = files
    np.testing.assert_array_equal(Image.open(io.BytesIO(data)), array)
    if extension == ".tif":
        np.testing.assert_array_equal(tifffile.imread(io.BytesIO(data)), array)
    else:
        Image.open(io.BytesIO(data)).verify()
        stream, offset = b"", 8
        while offset < len(data):
            length, chunk_type = struct.unpack_from(">I4s", data, offset)
            stream += data[offset + 8 : offset + 8 + length] * (chunk_type == b"IDAT")
            offset += length + 12
        assert len(zlib.decompress(stream)) == array.size + len(array)  # this checks the checksum too


@pytest.mark.parametrize("extension", [".png", ".tif", ".webp", ".tga"])
def test_color_of_transparent_pixels_is_preserved(extension):
    array = make_noise((9, 7, 4))
    array[:4, :, 3] = 0
    np.testing.assert_array_equal(decode_picture(encode_picture(array, extension)).pixels, array)


def test_all_zero_alpha_is_removed_on_read_and_restored_on_write():
    array = make_noise((5, 5, 4)) * np.uint8([1, 1, 1, 0])
    picture = decode_picture(encode_picture(array, ".tga"))
    np.testing.assert_array_equal(picture.pixels, array[..., :3])
    np.testing.assert_array_equal(
        Image.open(io.BytesIO(encode_picture(picture.pixels, ".png", picture.metadata))), array
    )


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(format_name, orientation):
    data = encode_with_pillow(
        Image.fromarray(make_noise((16, 24, 3))), format_name, exif=make_camera_exif(orientation).tobytes()
    )
    picture = decode_picture(data)
    np.testing.assert_array_equal(picture.pixels, ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert picture.pixels.shape[0] == (24 if orientation > 4 else 16)
    assert read_exif_tags(picture.metadata.exif) == ("CC0", "2020:02:02 10:00:00", "N", None)


def test_orientation_of_16_bit_tiff_rotates_image_and_swaps_dpi():
    array, file = make_noise((4, 6, 3), np.uint16), io.BytesIO()
    tifffile.imwrite(file, array, photometric="rgb", resolution=(100, 200), extratags=[(ORIENTATION, "H", 1, 6)])
    picture = decode_picture(file.getvalue())
    np.testing.assert_array_equal(picture.pixels, np.rot90(array, -1))
    assert picture.metadata.dpi == (200, 100)


@pytest.mark.parametrize(
    ("extension", "dtype"),
    [(".png", np.uint8), (".png", np.uint16), (".tif", np.uint16), (".tif", np.float32), (".jpg", np.uint8)],
)
def test_metadata_round_trips_at_every_bit_depth(extension, dtype):
    iptc = b"\x1c\x02\x74\x00\x03CC0"
    xmp = b"""<RDF xmlns="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
        <Description xmlns:a="http://purl.org/dc/elements/1.1/" a:rights="CC0"/></RDF>"""
    metadata = Metadata(PROFILE, make_camera_exif().tobytes(), xmp, iptc, (300, 150))
    decoded = decode_picture(encode_picture(make_noise((8, 8, 3), dtype), extension, metadata)).metadata
    assert (decoded.icc, decoded.iptc) == (PROFILE, iptc)
    assert b"<dc:rights>CC0</dc:rights>" in decoded.xmp
    assert decoded.dpi == pytest.approx((300, 150), abs=0.02)
    assert read_exif_tags(decoded.exif)[:3] == ("CC0", "2020:02:02 10:00:00", "N")


def test_png_text_and_gamma_are_preserved():
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Author", "Zo\u00eb \u2603")
    png_info.add(b"gAMA", struct.pack(">I", 100000))
    picture = decode_picture(encode_with_pillow(Image.new("L", (3, 3)), "PNG", pnginfo=png_info))
    info = Image.open(io.BytesIO(encode_picture(picture.pixels, ".png", picture.metadata))).info
    assert (info["Author"], info["gamma"]) == ("Zo\u00eb \u2603", 1)


def test_corrupt_exif_does_not_prevent_decoding():
    picture = decode_picture(encode_with_pillow(Image.new("RGB", (8, 8)), "JPEG", exif=b"Exif\0\0nonsense here"))
    assert picture.pixels.shape == (8, 8, 3)
    assert picture.left_out == ("its EXIF, which is damaged",)


@pytest.mark.parametrize("format_name", ["GIF", "PNG", "TIFF", "WEBP", "MPO"])
def test_extra_frames_produce_a_warning(format_name):
    first, second = (Image.new("RGB", (8, 8), color) for color in ("white", "blue"))
    picture = decode_picture(encode_with_pillow(first, format_name, save_all=True, append_images=[second]))
    assert len(picture.left_out) == 1
    assert picture.pixels.min() > 250


def test_palette_is_expanded_and_transparent_entry_becomes_alpha():
    image = Image.fromarray(np.array([[0, 1]], np.uint8)).convert("P")
    image.putpalette([9, 8, 7, 1, 2, 3])
    assert decode_picture(encode_with_pillow(image, "GIF", transparency=1)).pixels.tolist() == [
        [[9, 8, 7, 255], [1, 2, 3, 0]]
    ]


def test_cmyk_values_round_trip():
    image = Image.frombytes("CMYK", (8, 8), make_noise((8, 8, 4)).tobytes())
    picture = decode_picture(encode_with_pillow(image, "TIFF"))
    decoded = Image.open(
        io.BytesIO(encode_picture(picture.pixels, select_lossless_extension(picture.pixels, picture.metadata)))
    )
    assert (decoded.mode, decoded.tobytes()) == ("CMYK", image.tobytes())


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("a.jpg", make_noise((4, 4, 4)), "JPEG cannot hold transparency; use .png"),
        ("a.WEBP", make_noise((4, 4), np.uint16), "WebP cannot hold 16-bit integer values; use .png"),
        ("a.png", make_noise((4, 4), np.float32), "PNG cannot hold 32-bit float values; use .tif"),
        ("a.png", make_noise((4, 4, 5)), "PNG cannot hold CMYK; use .tif"),
        ("a.webp", make_noise((1, 17000)), "more than 16383 pixels per side"),
        ("a.doc", make_noise((4, 4)), "the extension must be one of .png"),
    ],
)
def test_incompatible_output_format_is_rejected(name, array, message, tmp_path):
    with pytest.raises(InputError, match=message):
        write_picture(tmp_path / name, array)
    assert not list(tmp_path.iterdir())


def test_dropped_metadata_and_lossy_compression_produce_warnings(tmp_path):
    assert check_format(tmp_path / "a.tga", make_noise((4, 4, 3)), Metadata(PROFILE)) == [
        "TGA cannot store the color profile"
    ]
    assert "lossy" in check_format(tmp_path / "a.jpg", np.full((4, 4, 4), 255, np.uint8), Metadata())[0]


@pytest.mark.parametrize(
    ("extension", "dtype"),
    [(extension, np.uint8) for extension in (".jpg", ".png", ".tif", ".webp", ".avif", ".tga", ".bmp")]
    + [(".png", np.uint16), (".tif", np.uint16), (".exr", np.float16)],
)
def test_truncated_file_raises_one_line_error_with_its_name(extension, dtype, tmp_path, capfd):
    data, path = encode_picture(make_noise((64, 64, 3), dtype), extension), tmp_path / f"half{extension}"
    path.write_bytes(data[: len(data) // 2])
    for read in (read_picture, lambda path: read_thumbnail(path, 8)):
        with pytest.raises(InputError, match=r"^cannot read \S*half.*damaged[^\n]*\Z"):
            read(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "empty"), (b"hello\n" * 9, "not a PNG"), (None, "No such file")]
)
def test_error_for_non_image_file_states_the_cause(content, message, tmp_path):
    if content is not None:
        (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match=f"a.png: .*{message}"):
        read_picture(tmp_path / "a.png")


@given(st.sampled_from([".png", ".jpg", ".tga"]), st.lists(st.tuples(st.integers(24, 400), st.integers(0, 255))))
def test_corrupt_file_decodes_or_raises_input_error(extension, changes):
    data = bytearray(encode_picture(make_noise((16, 16, 3)), extension, Metadata(exif=make_camera_exif().tobytes())))
    for offset, value in changes[:4]:
        data[offset] = value
    try:
        assert decode_picture(bytes(data)).pixels.size
    except InputError as error:
        assert "the picture" in str(error)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_10_gigapixel_header_is_rejected(dtype):
    data = bytearray(encode_picture(make_noise((2, 2, 3), dtype), ".png"))
    data[16:24] = struct.pack(">II", 100000, 100000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(InputError, match="over the limit of 537 megapixels"):
        decode_picture(bytes(data))


def test_200_megapixel_image_is_accepted():
    data = encode_picture(np.broadcast_to(np.uint8(7), (12240, 16320)), ".png")
    assert decode_picture(data).pixels[-1, -1] == 7


def test_camera_raw_file_is_rejected():
    file = io.BytesIO()
    tifffile.imwrite(file, make_noise((4, 4, 3)), photometric="rgb", subfiletype=1)
    with pytest.raises(InputError, match="raw file"):
        decode_picture(file.getvalue())


def test_heic_error_names_the_missing_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match="pip install pillow-heif"):
        decode_picture(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")


@pytest.mark.parametrize("name", ["a b.PNG", "\u00e9t\u00e9?.png", "-a.png", "jpeg.jpg"])
def test_16_bit_image_is_read_regardless_of_file_name(name, tmp_path):
    array = make_noise((3, 3, 3), np.uint16)
    (tmp_path / name).write_bytes(encode_picture(array, ".png"))
    np.testing.assert_array_equal(read_picture(tmp_path / name).pixels, array)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG"])
def test_thumbnail_is_downscaled_upright_rgb(format_name, tmp_path):
    gray = np.zeros((400, 640), np.uint8)
    gray[:, :320] = 200
    Image.fromarray(gray).save(tmp_path / "a", format_name, exif=make_camera_exif(6))
    thumbnail, size = read_thumbnail(tmp_path / "a", 20)
    assert size == (640, 400)
    assert 20 <= thumbnail.shape[1] < 40
    assert (thumbnail[0, -1].tolist(), thumbnail[-1, 0].tolist()) == ([200] * 3, [0] * 3)


def test_every_sample_file_keeps_its_pixels_and_profile(shared_data):
    paths = sorted((shared_data / "formats").glob("*/*"))
    for path in (path for path in paths if path.suffix != ".heic"):  # the two large ones take seconds
        if path.name == "ultrahdr.jpg":  # truncated before the first scan
            with pytest.raises(InputError, match="incomplete"):
                read_picture(path)
            continue
        picture = read_picture(path)
        extension = select_lossless_extension(picture.pixels, picture.metadata)
        decoded = decode_picture(encode_picture(picture.pixels, extension, picture.metadata))
        np.testing.assert_array_equal(decoded.pixels, picture.pixels, path.name, strict=True)
        assert (decoded.metadata.icc, bool(decoded.metadata.exif)) == (
            picture.metadata.icc,
            bool(picture.metadata.exif),
        )
        metadata = replace(picture.metadata, gain_map=None)  # only JPEG holds a gain map
        assert not check_format(path.with_suffix(extension), picture.pixels, metadata), path.name


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("byte_order", "<>")
def test_white_is_zero_tiff_is_inverted(dtype, byte_order):
    array, file = make_noise((4, 6), dtype), io.BytesIO()
    tifffile.imwrite(file, ~array, photometric="miniswhite", bigtiff=True, byteorder=byte_order)
    np.testing.assert_array_equal(decode_picture(file.getvalue()).pixels, array)


def test_16_bit_lab_tiff_is_rejected():
    file = io.BytesIO()
    tifffile.imwrite(file, make_noise((4, 6, 3), np.uint16), photometric="cielab")
    with pytest.raises(InputError, match=r"Lab.*save it as RGB"):
        decode_picture(file.getvalue())


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("profile", [b"nonsense", PROFILE[:200]])
def test_corrupt_profile_is_dropped_with_a_warning(format_name, profile):
    picture = decode_picture(encode_with_pillow(Image.new("RGB", (8, 8)), format_name, icc_profile=profile))
    assert (picture.metadata.icc, picture.left_out) == (None, ("its color profile, which is damaged",))


def test_profile_with_missing_segment_produces_a_warning():
    data = encode_with_pillow(Image.new("RGB", (8, 8)), "JPEG", icc_profile=PROFILE).replace(
        b"PROFILE\0\1\1", b"PROFILE\0\1\2"
    )
    assert decode_picture(data).left_out == ("its color profile, which is damaged",)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("extension", [".png", ".jpg", ".tif", ".webp", ".avif", ".tga", ".bmp"])
def test_pillow_limits_are_neither_modified_nor_applied(extension, monkeypatch, tmp_path):
    path = write_picture(tmp_path / f"a{extension}", make_noise((400, 400, 3)) // 64)
    array, filters = read_picture(path).pixels, list(warnings.filters)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    np.testing.assert_array_equal(read_picture(path).pixels, array)
    assert read_thumbnail(path, 20)[1] == (400, 400)
    assert (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, warnings.filters) == (1000, 2**20, filters)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(path)


@pytest.mark.parametrize("extension", [".png", ".jpg", ".tif", ".webp", ".avif", ".tga", ".bmp"])
def test_stored_size_is_read_from_the_header(extension, tmp_path):
    assert read_stored_size(write_picture(tmp_path / f"a{extension}", make_noise((8, 12, 3)))) == (12, 8)


@pytest.mark.parametrize("extension", [".png", ".tif"])
@pytest.mark.parametrize("shape", [(1, 2**20 + 1), (2**20 + 1, 1)])
def test_very_long_image_is_read_at_8_bits_and_rejected_at_16(extension, shape, capfd):
    array = make_noise(shape)
    np.testing.assert_array_equal(decode_picture(encode_picture(array, extension)).pixels, array)
    with pytest.raises(InputError, match="limit of 1,000,000 pixels per side"):
        decode_picture(encode_picture(array.astype(np.uint16), extension))
    assert not capfd.readouterr().err


def test_incompressible_tiff_round_trips():
    array = np.random.default_rng(0).integers(2**16, size=(600, 300, 3), dtype=np.uint16)
    np.testing.assert_array_equal(decode_picture(encode_picture(array, ".tif")).pixels, array)


@pytest.mark.parametrize("extension", [".png", ".tif", ".exr"])
def test_global_openimageio_attributes_are_not_modified(extension, monkeypatch):
    changes = []
    monkeypatch.setattr("OpenImageIO.attribute", lambda *setting: changes.append(setting))
    array = np.ones((4, 5, 3), np.float16 if extension == ".exr" else np.uint16)
    np.testing.assert_array_equal(decode_picture(encode_picture(array, extension)).pixels, array)
    assert not changes
