import io
import struct

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PIL.ExifTags import IFD, Base

from synth.imaging.files import decode_picture, encode_picture
from synth.imaging.io.tags.exif import parse_block

IMAGE = np.random.default_rng(0).integers(0, 2**16, (8, 8, 3), np.uint16)
OWNER, MAKER_NOTE = "\u00a9 Zo\u00eb \u6771\u4eac".encode(), b"a face, and its name"


def make_exif_block(byte_order):
    """Return EXIF with a UTF-8 copyright, a positive signed rational, and a maker note at offset 200."""
    block = (b"II*\0" if byte_order == "<" else b"MM\0*") + struct.pack(byte_order + "I", 8)
    block += struct.pack(byte_order + "H HHII HHII I", 2, Base.Copyright, 2, len(OWNER) + 1, 100, IFD.Exif, 4, 1, 38, 0)
    block += struct.pack(
        byte_order + "H HHII HHII I", 2, Base.ExposureBiasValue, 10, 1, 68, IFD.MakerNote, 7, len(MAKER_NOTE), 200, 0
    )
    block += struct.pack(byte_order + "ii", 2, 6)
    return b"Exif\0\0" + (block.ljust(100, b"\0") + OWNER).ljust(200, b"\0") + MAKER_NOTE


def decode_jpeg_with_exif(exif):
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG", exif=exif)
    return decode_picture(file.getvalue())


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("extension", [".png", ".tif", ".jpg", ".webp"])
def test_text_and_field_types_are_preserved_and_maker_note_is_dropped(byte_order, extension):
    photo = decode_jpeg_with_exif(make_exif_block(byte_order))
    data = encode_picture(photo.pixels, extension, photo.metadata)
    assert Image.open(io.BytesIO(data)).getexif()[Base.Copyright].encode("latin-1") == OWNER
    block = data[data.index(make_exif_block(byte_order)[6:10]) :]
    assert MAKER_NOTE not in block
    assert "maker's notes" in photo.left_out[0]
    assert struct.pack(byte_order + "HHI", Base.ExposureBiasValue, 10, 1) in block
    assert parse_block(decode_picture(data).metadata.exif).children[IFD.Exif].get_values(Base.ExposureBiasValue) == [
        2,
        6,
    ]


@pytest.mark.parametrize("image", [IMAGE, IMAGE.astype(np.uint8), np.float32(IMAGE), np.float16(IMAGE / 9)])
def test_tiff_uses_the_byte_order_of_its_exif(image):
    data = encode_picture(image, ".tif", decode_jpeg_with_exif(make_exif_block(">")).metadata)
    assert data.startswith(b"MM")
    np.testing.assert_array_equal(decode_picture(data).pixels, image)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("image", [IMAGE, IMAGE.astype(np.uint8)])
def test_bigtiff_is_read(byte_order, image):
    file = io.BytesIO()
    tifffile.imwrite(file, image, photometric="rgb", bigtiff=True, byteorder=byte_order, software="a scanner")
    picture = decode_picture(file.getvalue())
    np.testing.assert_array_equal(picture.pixels, image)
    assert b"a scanner" in picture.metadata.exif


@given(st.lists(st.tuples(st.integers(6, 80), st.integers(0, 255)), min_size=1, max_size=4), st.integers(7, 300))
def test_decoding_tolerates_exif_corruption(corruptions, length):
    block = bytearray(make_exif_block("<"))
    for offset, value in corruptions:
        block[offset] = value
    photo = decode_jpeg_with_exif(bytes(block[:length]))
    assert not parse_block(photo.metadata.exif).is_damaged
    np.testing.assert_array_equal(decode_picture(encode_picture(IMAGE, ".tif", photo.metadata)).pixels, IMAGE)
