"""Format detection by file signature, and decoding of the formats that need no module of their own.

Pillow's plugins are called directly, because `Image.open` would apply the host program's pixel limit.
"""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from synth.imaging.arrays import TRANSPOSED_ORIENTATIONS, ImageArray, apply_exif_orientation, from_pillow, has_alpha
from synth.imaging.color import to_display
from synth.imaging.io import (
    dds,
    dropped_content,
    embedded_profiles,
    exr,
    hdr_jpeg,
    heif,
    jpeg,
    oiio,
    png,
    radiance,
)
from synth.imaging.io.metadata import Picture, RawMetadata, build_picture
from synth.imaging.io.tags import embedded, exif
from synth.imaging.io.tags.ifd import read_tags
from synth.runtime.errors import InputError
from synth.runtime.limits import check_image_size

_HEADER_SIZE_BYTES = 256  # enough to identify the format
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": re.escape(png.SIGNATURE),
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WebP": rb"RIFF....WEBP",
    "AVIF": rb"....ftyp.{0,20}avi[fs]",
    "HEIC": rb"....ftyp(?:hei|hev|m[is]f1)",
    "EXR": rb"v/1\x01",
    "DDS": rb"DDS ",
    "Radiance": rb"#\?R",
    "Netpbm": rb"P[1-6Ff]\s",
    "BMP": rb"BM",
    "GIF": rb"GIF8",
    "TGA": rb"",  # no signature, so TGA is the fallback
}
_PILLOW_PLUGINS = {"WebP": "WebP", "BMP": "Bmp", "GIF": "Gif", "TGA": "Tga"}


def decode_file(file: BinaryIO, name: str) -> Picture:
    """Decode `file`, detecting the format from its content. `name` is used in error messages.

    An all-zero alpha channel is removed and recorded in the metadata, unless the image is uniform.
    """
    picture = _decode_by_format(file, name)
    image = picture.pixels
    if has_alpha(image) and not image[0, 0, -1] and not image[..., -1].any() and (image != image[0, 0]).any():
        # Renderers and games leave an unused alpha at zero, which would make the whole image transparent.
        colors = image[..., 0] if image.shape[2] == 2 else image[..., :3]
        return replace(picture, pixels=colors.copy(), metadata=replace(picture.metadata, blank_alpha=True))
    return picture


def _identify_format(file: BinaryIO, name: str) -> tuple[str, bytes]:
    """Return the format name and the first bytes of the file."""
    header_bytes = file.read(_HEADER_SIZE_BYTES)
    file.seek(0)
    if not header_bytes:
        raise InputError(f"cannot read {name}: the file is empty")
    return next(
        format_name for format_name, signature in _SIGNATURES.items() if re.match(signature, header_bytes, re.DOTALL)
    ), header_bytes


def _decode_by_format(file: BinaryIO, name: str) -> Picture:
    """Identify the format of `file` and decode it with that format's reader."""
    format_name, header_bytes = _identify_format(file, name)
    match format_name:
        case "JPEG":
            return hdr_jpeg.read_jpeg(file.read(), name)
        case "PNG":
            return png.read_png(file, name)
        case "TIFF":
            from synth.imaging.io import tiff

            return tiff.read_tiff(file, name, header_bytes)
        case "AVIF":
            return heif.read_avif(file.read(), name)
        case "HEIC":
            return heif.read_heic(file.read(), name)
        case "EXR":
            return exr.read_exr(file, name)
        case "DDS":
            return dds.read_dds(file, name, header_bytes)
        case "Radiance":
            return radiance.read_radiance(file.read(), name)
        case "Netpbm":
            return oiio.read_image(file, name)
        case "WebP":
            return _decode_webp(file.read(), name)
    image = _open_with_pillow(format_name, file, name)
    raw_metadata = RawMetadata(
        dpi=image.info.get("dpi"),
        warnings=[dropped_content.EXTRA_FRAMES_WARNING] * getattr(image, "is_animated", False),
        comment=image.info.get("comment", b""),
    )
    pixels = from_pillow(image)
    file.seek(0)
    data = file.read()
    match format_name:
        case "BMP":
            raw_metadata.icc = embedded_profiles.read_bmp_profile(data)
        case "GIF":
            raw_metadata.icc, raw_metadata.xmp = embedded_profiles.read_gif_profile(data), embedded.read_gif_xmp(data)
        case "TGA":
            raw_metadata.text = embedded.read_tga_text(data)
    return build_picture(pixels, raw_metadata)


def _open_with_pillow(format_name: str, file: BinaryIO, name: str) -> Image.Image:
    """Open `file` with the Pillow plugin for `format_name`, reading only the header, and check the image size."""
    plugin = _PILLOW_PLUGINS[format_name]
    try:
        image: Image.Image = getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")(file)
    except SyntaxError as error:
        supported_formats = "PNG, JPEG, TIFF, WebP, AVIF, HEIC, TGA, BMP, GIF, DDS or EXR"
        raise InputError(f"cannot read {name}: it is damaged, or not a {supported_formats} image") from error
    check_image_size(image.height, image.width, name)
    return image


def _decode_webp(data: bytes, name: str) -> Picture:
    """Decode the first frame of a WebP file, with its metadata."""
    chunks: dict[bytes, bytes] = {}
    for chunk_type, content in _iterate_riff_chunks(memoryview(data)[12:]):
        chunks.setdefault(chunk_type, bytes(content) if chunk_type in (b"ICCP", b"EXIF", b"XMP ") else b"")
    raw_metadata = RawMetadata(chunks.get(b"ICCP"), exif.parse_block(chunks.get(b"EXIF")), chunks.get(b"XMP "))
    raw_metadata.warnings += [dropped_content.EXTRA_FRAMES_WARNING] * (b"ANIM" in chunks)
    raw_metadata.warnings += dropped_content.detect_credentials(data)
    try:
        pixels = from_pillow(_open_with_pillow("WebP", io.BytesIO(data), name))
    except Image.DecompressionBombError:  # this plugin enforces the host program's pixel limit
        pixels = oiio.read_image(io.BytesIO(data), name).pixels
    return build_picture(pixels, raw_metadata, is_lossy=b"VP8 " in chunks)


def _iterate_riff_chunks(data: memoryview, in_frame: bool = False) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and content of each RIFF chunk, descending into animation frames.

    `in_frame` is True in the recursive call, which descends no further.
    """
    offset = 0
    while offset + 8 <= len(data):
        chunk_type, length = struct.unpack_from("<4sI", data, offset)
        content = data[offset + 8 : offset + 8 + length]
        yield from (
            _iterate_riff_chunks(content[16:], True)
            if chunk_type == b"ANMF" and not in_frame
            else [(chunk_type, content)]
        )
        offset += 8 + length + length % 2


def is_lossy_pillow_image(image: Any) -> bool:
    """Return whether a Pillow image was read from a file with lossy compression."""
    if image.format != "WEBP":
        return image.format in ("JPEG", "MPO", "AVIF") or "jpeg" in str(image.info.get("compression"))
    try:  # Pillow does not distinguish lossy from lossless WebP
        with nullcontext(image.fp) if image.fp else Path(image.filename).open("rb") as file:
            file.seek(0)
            return any(chunk_type == b"VP8 " for chunk_type, _ in _iterate_riff_chunks(memoryview(file.read())[12:]))
    except OSError, ValueError:  # the file was deleted or closed
        return False


def decode_thumbnail(file: BinaryIO, name: str, min_size_px: int) -> tuple[ImageArray, tuple[int, int]]:
    """Decode a thumbnail; see `files.read_thumbnail`."""
    if _identify_format(file, name)[0] == "JPEG":
        header = jpeg.read_header(data := file.read(), name)
        raw_metadata = jpeg.read_raw_metadata(header)
        orientation = raw_metadata.get_orientation()
        height, width = header.size if orientation in TRANSPOSED_ORIENTATIONS else header.size[::-1]
        thumbnail = apply_exif_orientation(
            from_pillow(_reduce_image(jpeg.decode_stream(data, header, min_size_px), min_size_px)), orientation
        )
        return to_display(thumbnail, raw_metadata.resolve_icc_profile(thumbnail)), (height, width)
    picture = decode_file(file, name)
    height, width = picture.pixels.shape[:2]
    stride = max(1, min(height, width) // (4 * min_size_px))  # leaves 16 samples or more to average for each pixel
    srgb = to_display(picture.pixels[stride // 2 :: stride, stride // 2 :: stride], picture.metadata.icc)
    return np.array(_reduce_image(Image.fromarray(srgb), min_size_px)), (height, width)


def _reduce_image(image: Image.Image, min_size_px: int) -> Image.Image:
    """Downscale by the largest integer factor that leaves at least `min_size_px` pixels per axis."""
    factor = min(image.size) // min_size_px
    return image.reduce(factor) if factor > 1 else image


def read_size_from_header(file: BinaryIO, name: str) -> tuple[int, int] | None:
    """Return `(width, height)` from the header, or None; see `files.read_stored_size`."""
    format_name, header_bytes = _identify_format(file, name)
    match format_name:
        case "JPEG":
            return jpeg.read_header(file.read(), name).size
        case "PNG":
            return int.from_bytes(header_bytes[16:20]), int.from_bytes(header_bytes[20:24])
        case "TIFF":
            tags = read_tags(file)
            return tags.get_int(Base.ImageWidth), tags.get_int(Base.ImageLength)
        case "AVIF":
            return heif.read_avif_size(file.read(), name)
    return _open_with_pillow(format_name, file, name).size if format_name in _PILLOW_PLUGINS else None
