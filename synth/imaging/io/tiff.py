"""TIFF. The writer is here because no library writes high-bit-depth color and EXIF together.

Extra channels follow the color channels. Gray is then repeated as RGB, and the last channel is repeated up to
`MIN_MULTICHANNEL_COUNT`, so that none is taken for alpha or ink. Signed and 32-bit integers are held as floats of the
same value. `Metadata` records both, and the writer restores the stored layout and type.
"""

import errno
import os
import zlib
from dataclasses import replace
from operator import add
from typing import BinaryIO, NamedTuple

import numpy as np
from isal import isal_zlib
from PIL import Image
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import TiffImageFile
from PIL.TiffTags import BYTE, LONG, RATIONAL, SHORT, UNDEFINED

from synth.imaging.arrays import (
    MIN_MULTICHANNEL_COUNT,
    ImageArray,
    from_inks,
    from_pillow,
    get_white_level,
    has_alpha,
    has_extra_channels,
    is_cmyk,
    to_inks,
)
from synth.imaging.io import dropped_content, oiio
from synth.imaging.io.metadata import Metadata, Picture, RawMetadata, build_picture
from synth.imaging.io.tags import exif, iptc
from synth.imaging.io.tags.ifd import IFD, Tag, pack_tags, read_tags
from synth.runtime.errors import InputError
from synth.runtime.limits import check_image_size
from synth.runtime.threads import parallel_map

_STRIP_BYTES = 2**19  # per compression task
_REDUCED_RESOLUTION_FLAG = 1  # marks a preview of another image
_LOSSY_COMPRESSIONS = (6, 7)  # JPEG
# Values of ExtraSamples.
_UNSPECIFIED = 0
_PREMULTIPLIED = 1
_STRAIGHT = 2
# Values of PhotometricInterpretation.
_WHITE_IS_ZERO = 0
_BLACK_IS_ZERO = 1
_RGB = 2
_PALETTE = 3
_SEPARATED = 5  # CMYK
_YCBCR = 6
_COLOR_CHANNEL_COUNTS = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _RGB: 3, _SEPARATED: 4}
_PHOTOMETRICS = {1: _BLACK_IS_ZERO, 3: _RGB, 4: _SEPARATED}  # by the number of color samples
_SAMPLE_FORMATS = {"u": 1, "i": 2, "f": 3}  # by dtype kind
_INTEGER_DTYPES = {(2, 8): "int8", (2, 16): "int16", (2, 32): "int32", (1, 32): "uint32"}  # by format and bits


class _Layout(NamedTuple):
    """The fields of `Metadata` that describe the stored samples."""

    color_sample_count: int
    extra_samples: tuple[int, ...]
    integer_dtype: str | None


def read_tiff(file: BinaryIO, name: str, header_bytes: bytes) -> Picture:
    """Read the first image of a TIFF, with Pillow for basic 8-bit files and otherwise with OpenImageIO.

    `header_bytes` is the start of `file`. `name` is used in error messages.
    """
    tags = read_tags(file)
    _validate_file(file, name, header_bytes, tags)
    raw_metadata = RawMetadata(
        icc=tags.get_bytes(Base.InterColorProfile) or None,
        exif=replace(tags, has_next=False),  # what follows is a frame, not a thumbnail
        xmp=tags.get_bytes(Base.XMLPacket),
        iptc=tags.get_bytes(Base.IPTCNAA),
        photoshop_resources=iptc.read_resources(tags.get_bytes(Base.ImageResources)),
        warnings=[dropped_content.EXTRA_FRAMES_WARNING] * tags.has_next,
    )
    extra_samples, is_lossy = tags.get_values(Base.ExtraSamples), tags.get_int(Base.Compression) in _LOSSY_COMPRESSIONS
    if layout := _read_layout(tags, name):
        picture = build_picture(_read_samples(file, name, layout), raw_metadata, is_lossy=is_lossy)
        return replace(picture, metadata=replace(picture.metadata, **layout._asdict()))
    has_straight_alpha = extra_samples == [_STRAIGHT] and tags.get_int(Base.SamplesPerPixel) == 4
    is_basic_8_bit = tags.get_int(Base.BitsPerSample) <= 8 and (not extra_samples or has_straight_alpha)
    pixel_count = tags.get_int(Base.ImageLength) * tags.get_int(Base.ImageWidth)
    # Pillow applies the host program's pixel limit, and cannot read big-endian BigTIFF.
    use_pillow = (
        is_basic_8_bit
        and pixel_count <= (Image.MAX_IMAGE_PIXELS or pixel_count)
        and not header_bytes.startswith(b"MM\0+")
    )
    file.seek(0)
    if use_pillow:
        image = TiffImageFile(file)
        if image.mode == "LAB":
            raw_metadata.icc = None
            raw_metadata.warnings.append("the Lab encoding (the result is sRGB)")
        pixels = from_pillow(image)
    else:
        pixels, warnings = _read_with_oiio(file, name, tags, is_basic_8_bit)
        raw_metadata.warnings += warnings
    picture = build_picture(pixels, raw_metadata, is_oriented=use_pillow, is_lossy=is_lossy)
    return replace(picture, metadata=replace(picture.metadata, is_premultiplied=extra_samples[:1] == [_PREMULTIPLIED]))


def _validate_file(file: BinaryIO, name: str, header_bytes: bytes, tags: IFD) -> None:
    """Reject camera raw files, missing or excessive dimensions, and truncated strips."""
    if (
        Base.DNGVersion in tags.tags
        or tags.get_int(Base.NewSubfileType) & _REDUCED_RESOLUTION_FLAG
        or header_bytes[8:11] == b"CR\2"
    ):
        raise InputError(f"cannot read {name}: it is a camera raw file; develop it to TIFF or JPEG first")
    if Base.ImageWidth not in tags.tags or Base.ImageLength not in tags.tags:
        raise OSError("missing ImageWidth or ImageLength tag")
    check_image_size(tags.get_int(Base.ImageLength), tags.get_int(Base.ImageWidth), name)
    strip_ends = map(add, tags.get_values(Base.StripOffsets), tags.get_values(Base.StripByteCounts), strict=True)
    if max(strip_ends, default=0) > file.seek(0, os.SEEK_END):
        raise OSError("truncated strip data")


def _read_layout(tags: IFD, name: str) -> _Layout | None:
    """Return the sample layout of a file with extra channels, or with signed or 32-bit integers.

    Return None for any other supported file. Raise `InputError` for an unsupported sample type or layout.
    """
    sample_format, bit_depth = tags.get_int(Base.SampleFormat, 1), tags.get_int(Base.BitsPerSample, 1)
    integer_dtype = _INTEGER_DTYPES.get((sample_format, bit_depth))
    if not (integer_dtype or sample_format == 3 or (sample_format in (1, 4) and bit_depth <= 16)):
        sample_type = {1: "unsigned integer", 2: "signed integer", 4: "untyped"}.get(sample_format, "complex")
        raise InputError(
            f"cannot read {name}: {bit_depth}-bit {sample_type} samples are not supported; save it as float"
        )
    photometric = tags.get_int(Base.PhotometricInterpretation, _BLACK_IS_ZERO)
    color_count = 1 if photometric == _PALETTE else _COLOR_CHANNEL_COUNTS.get(photometric, 3)
    extra_count = max(0, tags.get_int(Base.SamplesPerPixel, 1) - color_count)
    # As in libtiff, an undeclared fourth sample of RGB is alpha.
    declared = tags.get_values(Base.ExtraSamples) or [_STRAIGHT] * ((color_count, extra_count) == (3, 1))
    extra_samples = (*declared, *[_UNSPECIFIED] * extra_count)[:extra_count]
    is_alpha = extra_samples in ((_PREMULTIPLIED,), (_STRAIGHT,)) and photometric in (
        _WHITE_IS_ZERO,
        _BLACK_IS_ZERO,
        _RGB,
    )
    if not integer_dtype and (is_alpha or not extra_samples):
        return None
    if photometric not in _PHOTOMETRICS.values():
        content = f"{integer_dtype} samples" if integer_dtype else "extra channels"
        raise InputError(f"cannot read {name}: {content} need black-is-zero gray, RGB or CMYK; save it as one of these")
    return _Layout(color_count, extra_samples, integer_dtype)


def _read_samples(file: BinaryIO, name: str, layout: _Layout) -> ImageArray:
    """Read a file with extra channels or signed or 32-bit integers, in the layout that the module docstring gives."""
    color_count = layout.color_sample_count
    with oiio.open_image_input(file, name, raw_color=color_count == 4) as reader:
        samples, _ = oiio.read_channels(reader, 0, list(range(color_count + len(layout.extra_samples))), name)
    color, extra = np.split(np.atleast_3d(samples), [color_count], axis=2)
    if not layout.extra_samples:
        return from_inks(samples) if color_count == 4 else samples
    image = np.dstack([from_inks(color) if color_count == 4 else np.broadcast_to(color, (*color.shape[:2], 3)), extra])
    return np.pad(image, [(0, 0), (0, 0), (0, max(0, MIN_MULTICHANNEL_COUNT - image.shape[2]))], "edge")


def _read_with_oiio(file: BinaryIO, name: str, tags: IFD, is_basic_8_bit: bool) -> tuple[ImageArray, tuple[str, ...]]:
    """Return the image, without applying the orientation, and warnings."""
    photometric = tags.get_int(Base.PhotometricInterpretation, _BLACK_IS_ZERO)
    color_count = 3 if is_basic_8_bit and photometric in (_PALETTE, _YCBCR) else _COLOR_CHANNEL_COUNTS.get(photometric)
    if not color_count:
        raise InputError(f"cannot read {name}: unsupported Lab, YCbCr or indexed color; save it as RGB")
    if max(tags.get_int(Base.ImageLength), tags.get_int(Base.ImageWidth)) > oiio.MAX_SIZE_PX:
        raise oiio.make_size_limit_error(name)
    picture = oiio.read_image(file, name, color_channel_count=color_count)
    if photometric == _WHITE_IS_ZERO and picture.pixels.dtype != np.uint8:  # OpenImageIO inverts only 8-bit samples
        gray = np.atleast_3d(picture.pixels)[..., 0]
        np.subtract(gray.dtype.type(get_white_level(gray)), gray, out=gray)
    return picture.pixels, picture.left_out


def write_tiff(file: BinaryIO, image: ImageArray, metadata: Metadata) -> None:
    """Write a deflate-compressed TIFF, compressing strips in parallel."""
    image, layout = _restore_samples(np.atleast_3d(image), metadata)
    strip_height = max(1, _STRIP_BYTES // image[0].nbytes)
    tags = _build_ifd(image, layout, metadata)
    strips = parallel_map(
        lambda top: _compress_strip(image[top : top + strip_height], tags.byte_order),
        range(0, len(image), strip_height),
    )
    sizes = [len(strip) for strip in strips]
    if sum(sizes) > 0.99 * 2**32:  # the remainder is reserved for the tags
        raise OSError(errno.EFBIG, "a TIFF file holds at most 4 GB")
    tags.set_values(Base.RowsPerStrip, LONG, strip_height)
    tags.set_values(Base.StripByteCounts, LONG, sizes)
    tags.set_values(Base.StripOffsets, LONG, sizes)  # placeholder, so that the packed tags have their final length
    tags.set_values(Base.StripOffsets, LONG, np.cumsum([len(pack_tags(tags)), *sizes[:-1]]))
    file.write(pack_tags(tags))
    file.writelines(strips)


def _restore_samples(image: ImageArray, metadata: Metadata) -> tuple[ImageArray, _Layout]:
    """Return the samples to store and their layout: the inverse of `_read_samples`."""
    if has_extra_channels(image):
        color_count, extra_samples = metadata.color_sample_count, metadata.extra_samples
        start = 5 if color_count == 4 else 3
        if not extra_samples or image.shape[2] != max(MIN_MULTICHANNEL_COUNT, start + len(extra_samples)):
            color_count, start, extra_samples = 3, 3, (_UNSPECIFIED,) * (image.shape[2] - 3)
        color = to_inks(image) if color_count == 4 else image[..., :color_count]
        samples = np.dstack([color, image[..., start : start + len(extra_samples)]])
    else:
        extra_samples = (_PREMULTIPLIED if metadata.is_premultiplied else _STRAIGHT,) * has_alpha(image)
        samples = to_inks(image) if is_cmyk(image) else image
        color_count = samples.shape[2] - len(extra_samples)
    if metadata.integer_dtype and samples.dtype.kind == "f" and not has_alpha(image):
        limits = np.iinfo(metadata.integer_dtype)
        samples = np.nan_to_num(samples).round().clip(limits.min, limits.max).astype(limits.dtype)
    return samples, _Layout(color_count, extra_samples, metadata.integer_dtype)


def _compress_strip(values: ImageArray, byte_order: str) -> bytes:
    """Apply the horizontal predictor and deflate. Each row of floats is first split into big-endian byte planes."""
    if values.dtype.kind == "f":
        octets = np.ascontiguousarray(values, values.dtype.newbyteorder(">")).view(np.uint8)
        values = (
            octets.reshape(len(values), -1, values.itemsize).swapaxes(1, 2).reshape(len(values), -1, values.shape[2])
        )
    differences = values.astype(byte_order + values.dtype.str[1:], order="C")
    differences[:, 1:] -= values[:, :-1]
    compressed = isal_zlib.compress(differences.data, 1)
    # ISA-L expands incompressible data more than zlib does, and such a strip exceeds OpenImageIO's read buffer.
    return compressed if len(compressed) <= differences.nbytes else zlib.compress(differences.data, 0)


def _build_ifd(image: ImageArray, layout: _Layout, metadata: Metadata) -> IFD:
    """Return the tags for `image` and `metadata`, except those that locate the strips."""
    tags = exif.parse_block(metadata.exif)  # the file uses the byte order of the EXIF block
    height, width, sample_count = image.shape
    tags.set_values(Base.ImageWidth, LONG, width)
    tags.set_values(Base.ImageLength, LONG, height)
    tags.set_values(Base.SamplesPerPixel, SHORT, sample_count)
    tags.set_values(Base.BitsPerSample, SHORT, [8 * image.itemsize] * sample_count)
    tags.set_values(Base.SampleFormat, SHORT, [_SAMPLE_FORMATS[image.dtype.kind]] * sample_count)
    tags.set_values(Base.PhotometricInterpretation, SHORT, _PHOTOMETRICS[layout.color_sample_count])
    tags.set_values(Base.PlanarConfiguration, SHORT, 1)  # interleaved
    tags.set_values(Base.Compression, SHORT, 8)  # deflate
    tags.set_values(Base.Predictor, SHORT, 3 if image.dtype.kind == "f" else 2)  # see `_compress_strip`
    if layout.extra_samples:
        tags.set_values(Base.ExtraSamples, SHORT, layout.extra_samples)
    if metadata.dpi:
        tags.set_values(Base.XResolution, RATIONAL, metadata.dpi[0])
        tags.set_values(Base.YResolution, RATIONAL, metadata.dpi[1])
        tags.set_values(Base.ResolutionUnit, SHORT, 2)  # inches
    for tag_id, field_type, block in (
        (Base.InterColorProfile, UNDEFINED, metadata.icc),
        (Base.XMLPacket, BYTE, metadata.xmp),
        (Base.IPTCNAA, UNDEFINED, metadata.iptc),
    ):
        if block:
            tags.tags[tag_id] = Tag(field_type, block)
    return tags
