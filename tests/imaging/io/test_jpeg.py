import io

import numpy as np
import pytest
from PIL import Image, JpegImagePlugin

from synth import InputError
from synth.imaging.files import decode_picture, encode_picture, read_picture
from synth.runtime.assets import ASSETS_DIRECTORY

PHOTO = read_picture(ASSETS_DIRECTORY / "photos/sundial.jpg").pixels[3:259, 5:389]


def encode_with_pillow(array=PHOTO, mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(array).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def compute_mse(data, array):
    return np.mean((decode_picture(data).pixels.astype(float) - array) ** 2)


def read_encoder_settings(data):
    image = Image.open(io.BytesIO(data))
    tables = [image.quantization[component[3]] for component in image.layer]
    return tables, JpegImagePlugin.get_sampling(image), "progressive" in image.info


@pytest.mark.parametrize(
    "options",
    [
        {"quality": 60},
        {"quality": 85, "subsampling": "4:2:2", "optimize": True},
        {"quality": 97, "subsampling": "4:4:4", "progressive": True},
        {"qtables": [range(1, 65), range(3, 67), range(5, 69)]},
        {"keep_rgb": True},
        {"mode": "L"},
        {"mode": "CMYK"},
    ],
    ids=str,
)
def test_encoder_settings_are_reused(options):
    picture = decode_picture(data := encode_with_pillow(**options))
    reencoded = encode_picture(picture.pixels, ".jpg", picture.metadata)
    assert read_encoder_settings(reencoded) == read_encoder_settings(data)
    assert len(reencoded) == pytest.approx(len(data), rel=0.02)
    assert compute_mse(reencoded, picture.pixels) < 1


def test_quantization_tables_are_transposed_with_the_image():
    exif = Image.Exif()
    exif[274] = 6
    picture = decode_picture(encode_with_pillow(qtables=[[2 + 3 * (index % 8) for index in range(64)]], exif=exif))
    assert compute_mse(encode_picture(picture.pixels, ".jpg", picture.metadata), picture.pixels) < 1


def test_incompressible_edit_of_progressive_jpeg_is_written(capfd):
    picture = decode_picture(encode_with_pillow(quality=100, subsampling="4:4:4", progressive=True))
    noise = np.random.default_rng(0).integers(0, 256, PHOTO.shape, np.uint8)
    assert compute_mse(encode_picture(noise, ".jpg", picture.metadata), noise) < 1
    assert not capfd.readouterr().err


def test_texture_does_not_inherit_input_quality():
    picture = decode_picture(encode_with_pillow(quality=20))
    assert encode_picture(PHOTO, ".jpg", picture.metadata.for_texture()) == encode_picture(PHOTO, ".jpg", quality=95)


@pytest.mark.parametrize("extension", [".jpg", ".webp", ".avif"])
def test_quality_trades_size_for_error(extension):
    metadata = decode_picture(encode_with_pillow()).metadata
    low, high = (encode_picture(PHOTO[:64, :64], extension, metadata, quality=quality) for quality in (20, 90))
    assert len(low) < len(high)
    assert compute_mse(low, PHOTO[:64, :64]) > compute_mse(high, PHOTO[:64, :64]) > 0


@pytest.mark.parametrize(("extension", "quality"), [(".png", 80), (".jpg", 0), (".jpg", 101), (".jpg", 0.9)])
def test_invalid_quality_is_rejected(extension, quality):
    with pytest.raises(InputError, match="quality"):
        encode_picture(PHOTO, extension, quality=quality)


def test_padding_between_segments_is_skipped():
    data = encode_with_pillow(dpi=(300, 150))
    picture = decode_picture(data.replace(b"\xff\xdb", b"\0\0\xff\xff\xdb", 1))
    np.testing.assert_array_equal(picture.pixels, Image.open(io.BytesIO(data)))
    assert picture.metadata.dpi == (300, 150)
