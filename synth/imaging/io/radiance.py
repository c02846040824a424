"""Radiance HDR (RGBE)."""

import re

from synth.imaging.arrays import apply_exif_orientation
from synth.imaging.io import profiles
from synth.imaging.io.metadata import Metadata, Picture
from synth.runtime.errors import InputError
from synth.runtime.limits import check_image_size

# The axes of the resolution line, for the EXIF orientations 1 to 8. Y points up.
_AXIS_ORDERS = (b"-Y+X", b"-Y-X", b"+Y-X", b"+Y+X", b"+X-Y", b"-X-Y", b"-X+Y", b"+X+Y")


def read_radiance(data: bytes, name: str) -> Picture:
    """Decode a Radiance RGBE file to upright float RGB, with a profile if it declares non-sRGB primaries."""
    from imagecodecs import rgbe_decode

    resolution = re.search(rb"\n\r?\n([-+][XY]) +(\d+) +([-+][XY]) +(\d+)[ \r]*\n", data)
    if not resolution or (axis_order := resolution[1] + resolution[3]) not in _AXIS_ORDERS:
        raise OSError("no valid resolution line")
    header, row_count, column_count = data[: resolution.start()], int(resolution[2]), int(resolution[4])
    if b"FORMAT=32-bit_rle_xyze" in header:
        raise InputError(f"cannot read {name}: its samples are CIE XYZ (XYZE); save it as RGBE")
    check_image_size(row_count, column_count, name)
    standard_header = b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y %d +X %d\n" % (row_count, column_count)
    image = apply_exif_orientation(
        rgbe_decode(standard_header + data[resolution.end() :]), _AXIS_ORDERS.index(axis_order) + 1
    )
    primaries = re.findall(rb"^PRIMARIES=((?:\s*-?\d*\.?\d+\b){8})", header, re.MULTILINE)
    icc = profiles.make_linear_profile(tuple(map(float, primaries[-1].split()))) if primaries else None
    return Picture(image, Metadata(icc))
