"""The ICC profiles of BMP and GIF files, which Pillow does not read."""

import struct

_BMP_FILE_HEADER_SIZE = 14
_BMP_V5_HEADER_SIZE = 124
_GIF_EXTENSION = b"!\xff\x0bICCRGBG1012"  # ICC.1:2010, annex B.6


def read_bmp_profile(data: bytes) -> bytes | None:
    """Return the profile of a BITMAPV5HEADER with PROFILE_EMBEDDED. A linked profile is never opened."""
    if int.from_bytes(data[14:18], "little") < _BMP_V5_HEADER_SIZE or data[70:74] != b"DEBM":
        return None
    offset, size = struct.unpack_from("<II", data, 126)
    return data[_BMP_FILE_HEADER_SIZE + offset : _BMP_FILE_HEADER_SIZE + offset + size]


def read_gif_profile(data: bytes) -> bytes | None:
    """Return the concatenated sub-blocks of the ICC application extension."""
    _, marker, remainder = data.partition(_GIF_EXTENSION)
    profile, offset = bytearray(), 0
    while offset < len(remainder) and (size := remainder[offset]):
        profile += remainder[offset + 1 : offset + 1 + size]
        offset += 1 + size
    return bytes(profile) if marker else None
