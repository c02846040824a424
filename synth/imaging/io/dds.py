"""DirectDraw Surface (DDS) game textures. Only the largest mipmap of the first image is read."""

import struct
from contextlib import suppress
from typing import BinaryIO

import numpy as np

from synth.imaging.arrays import ImageArray, from_pillow, has_alpha
from synth.imaging.io import oiio
from synth.imaging.io.metadata import Picture
from synth.runtime.errors import InputError
from synth.runtime.limits import check_image_size

_CUBE_MAP_FLAG = 0x200  # in the header field dwCaps2
_VOLUME_FLAG = 0x200000
_MAX_NORMAL_LENGTH = 1.1  # compression lengthens unit vectors a little


def read_dds(file: BinaryIO, name: str, header_bytes: bytes) -> Picture:
    """Read a DDS file whose first bytes are `header_bytes`. Cube maps and volumes raise `InputError`."""
    height, width, mipmap_count, capabilities = struct.unpack_from("<12xII8xI80xI", header_bytes)
    check_image_size(height, width, name)
    if capabilities & (_CUBE_MAP_FLAG | _VOLUME_FLAG):
        raise InputError(f"cannot read {name}: it is a cube map or a volume; export one face or slice as an image")
    warnings = ["the mipmaps"] * (mipmap_count > 1)
    if header_bytes[84:88] == b"DX10" and struct.unpack_from("<I", header_bytes, 140)[0] > 1:
        warnings.append("all images of the array but the first")
    image, compression = _decode_pixels(file, name)
    if compression.startswith("BC5"):
        image = _reconstruct_blue_channel(image[..., :2])
    # Most block formats store alpha even if it is unused.
    elif compression and has_alpha(image) and image[..., -1].min() == 255:
        image = image[..., :3].copy()
    return Picture(image, left_out=tuple(warnings), lossy=bool(compression))


def _decode_pixels(file: BinaryIO, name: str) -> tuple[ImageArray, str]:
    """Return the image and the name of its compression, which is empty if there is none.

    Pillow supports more block formats than OpenImageIO, but reads no floats, truncates BC6H to 8 bits, and unpacks
    uncompressed RGB in Python.
    """
    from PIL.DdsImagePlugin import DdsImageFile

    compression = ""
    with suppress(NotImplementedError):
        image = DdsImageFile(file)
        compression = getattr(image, "pixel_format", None) or ""
        if image.tile[0][0] != "dds_rgb" and not compression.startswith("BC6"):
            return from_pillow(image), compression
    return oiio.read_image(file, name).pixels, compression


def _reconstruct_blue_channel(image: ImageArray) -> ImageArray:
    """Extend red and green to RGB. Blue is the z of a unit normal if the values are normals, and otherwise 0."""
    squares = np.square(np.arange(256, dtype=np.float32) / 127.5 - 1)
    squared_xy_length = squares[image[..., 0]] + squares[image[..., 1]]
    is_normal_map = squared_xy_length.max() <= _MAX_NORMAL_LENGTH**2
    blue = (
        128 + 127.5 * np.sqrt(np.maximum(1 - squared_xy_length, 0))
        if is_normal_map
        else np.zeros_like(squared_xy_length)
    )
    return np.dstack([image, blue.astype(np.uint8)])
