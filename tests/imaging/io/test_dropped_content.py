import io

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from synth.imaging.files import decode_picture

MANIFEST = b"\0\0\0\x30jumb\0\0\0\x1ejumdc2pa" + bytes(28)


def encode_blank_image(format_name, **options):
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, format_name, **options)
    return file.getvalue()


def make_jpeg_with_segment(app_index, content):
    return encode_blank_image("JPEG", extra=bytes([0xFF, 0xE0 + app_index]) + (len(content) + 2).to_bytes(2) + content)


def make_png_with_chunk(chunk_type, content):
    png_info = PngImagePlugin.PngInfo()
    png_info.add(chunk_type, content)
    return encode_blank_image("PNG", pnginfo=png_info)


def make_tiff_with_tag(tag_id, content):
    file = io.BytesIO()
    tifffile.imwrite(file, np.zeros((8, 8), np.uint16), metadata=None, extratags=[(tag_id, 7, len(content), content)])
    return file.getvalue()


def make_webp_with_chunk(chunk_type, content):
    body = encode_blank_image("WEBP", xmp=b"<a/>")[8:] + chunk_type + len(content).to_bytes(4, "little") + content
    return b"RIFF" + len(body).to_bytes(4, "little") + body


CASES = {
    "content credentials in JPEG": make_jpeg_with_segment(11, b"JP\0\1\0\0\0\1" + MANIFEST),
    "content credentials in PNG": make_png_with_chunk(b"caBX", MANIFEST),
    "content credentials in TIFF": make_tiff_with_tag(52545, MANIFEST),
    "content credentials in WebP": make_webp_with_chunk(b"C2PA", MANIFEST),
    "content credentials in AVIF": encode_blank_image("AVIF") + (8 + len(MANIFEST)).to_bytes(4) + b"free" + MANIFEST,
    "thumbnail in JFIF": make_jpeg_with_segment(0, b"JFXX\0\x10"),
    "thumbnail in Photoshop's resources": make_jpeg_with_segment(13, b"Photoshop 3.0\x008BIM\4\x0c\0\0\0\0\0\2ab"),
    "motion photo": encode_blank_image("JPEG") + b"\0\0\0\x18ftypmp42",
    "APP5": make_jpeg_with_segment(5, b"maker"),
    "mkBF": make_png_with_chunk(b"mkBF", b"layers"),
    "GeoTIFF": make_tiff_with_tag(34735, b"position"),
}


@pytest.mark.parametrize("case", CASES)
def test_dropped_content_produces_a_warning(case):
    (warning,) = decode_picture(CASES[case]).left_out
    assert case.split(" in ")[0] in warning


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP"])
def test_file_without_extra_content_produces_no_warning(format_name):
    assert not decode_picture(
        encode_blank_image(format_name, dpi=(300, 300)) + bytes(9 * (format_name == "JPEG"))
    ).left_out
