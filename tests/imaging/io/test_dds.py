import io
import struct

import numpy as np
import pytest
from PIL import Image

from synth import InputError
from synth.imaging.files import decode_picture

Y, X = np.mgrid[:16, :24]
COLORS = np.dstack([X * 10, Y * 15, X * 5, 255 - Y * 9]).astype(np.uint8)


def encode_dds(image, **options):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "DDS", **options)
    return bytearray(file.getvalue())


@pytest.mark.parametrize(("pixel_format", "channel_count"), [(None, 2), (None, 3), (None, 4), ("DXT1", 3), ("DXT5", 4)])
def test_uncompressed_and_compressed_textures_are_decoded(pixel_format, channel_count):
    image = COLORS[..., :channel_count]
    picture = decode_picture(encode_dds(image, **{"pixel_format": pixel_format} if pixel_format else {}))
    assert (picture.pixels.shape, picture.lossy) == (image.shape, bool(pixel_format))
    assert np.abs(picture.pixels.astype(int) - image).mean() <= (12 if pixel_format else 0)


def test_bc5_z_is_reconstructed_only_for_normal_maps():
    normal_xy = np.dstack([X / 24 - 0.5, Y / 16 - 0.5])
    normals = decode_picture(encode_dds(np.uint8(128 + 127 * np.dstack([normal_xy, 0 * X])), pixel_format="BC5")).pixels
    np.testing.assert_allclose(np.linalg.norm(normals / 127.5 - 1, axis=2), 1, atol=0.02)
    assert not decode_picture(encode_dds(COLORS[..., :3], pixel_format="BC5")).pixels[..., 2].any()


def test_mipmaps_warn_and_cube_maps_and_truncated_files_are_rejected():
    data = encode_dds(COLORS, pixel_format="DXT5")
    struct.pack_into("<I", data, 28, 3)
    assert decode_picture(data).left_out == ("the mipmaps",)
    for truncated in (data[:200], encode_dds(COLORS)[:200]):
        with pytest.raises(InputError, match="incomplete"):
            decode_picture(truncated)
    struct.pack_into("<I", data, 112, 0xFE00)
    with pytest.raises(InputError, match="cube map"):
        decode_picture(data)


@pytest.mark.parametrize(
    ("dxgi_format", "shape", "dtype"),
    [(80, (16, 24), np.uint8), (95, (16, 24, 3), np.float16), (98, (16, 24, 4), np.uint8)],
    ids=["BC4", "BC6H", "BC7"],
)
def test_dx10_formats_are_decoded_at_native_bit_depth(dxgi_format, shape, dtype):
    header = encode_dds(COLORS[..., :3], pixel_format="BC5")[:148]
    struct.pack_into("<I", header, 128, dxgi_format)
    image = decode_picture(header + np.random.default_rng(0).bytes(16 * 24)).pixels
    assert (image.shape, image.dtype) == (shape, dtype)
