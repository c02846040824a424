import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from synth import InputError
from synth.imaging.arrays import as_image_array
from synth.imaging.masks import as_mask

IMAGE = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)


def open_with_orientation(array, format_name, orientation):
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = orientation
    Image.fromarray(array).save(file, format_name, exif=exif)
    return Image.open(file)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_to_pillow_images(format_name, orientation):
    expected, image = (
        ImageOps.exif_transpose(open_with_orientation(IMAGE, format_name, orientation)),
        open_with_orientation(IMAGE, format_name, orientation),
    )
    for variant in (image, image, image.convert("RGB"), expected):
        np.testing.assert_array_equal(as_image_array(variant), expected)


def test_exif_orientation_is_applied_to_pillow_masks():
    hole_mask = IMAGE[..., 0] > 200
    np.testing.assert_array_equal(
        as_mask(open_with_orientation(hole_mask, "PNG", 6), (24, 16)), np.rot90(hole_mask, -1)
    )


def test_corrupt_exif_leaves_orientation_unchanged():
    image = Image.fromarray(IMAGE)
    image.info["exif"] = b"nonsense"
    np.testing.assert_array_equal(as_image_array(image), IMAGE)


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((4, 4, 0)),
        np.zeros((0, 4, 3)),
        np.zeros((4, 4, 3, 1)),
        np.zeros((4, 4), complex),
        np.zeros((4, 4), np.int16),
        [[1.0, 2.0], [3.0]],
        "photo.png",
        None,
    ],
)
def test_invalid_shape_or_dtype_raises_input_error(image):
    with pytest.raises(InputError):
        as_image_array(image)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_byte_order_is_converted_to_native(dtype):
    native = IMAGE.astype(dtype)
    assert as_image_array(native) is native
    np.testing.assert_array_equal(as_image_array(native.astype(native.dtype.newbyteorder())), native, strict=True)
