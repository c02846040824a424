"""HEIC through pillow-heif and AVIF through imagecodecs: two codecs in one container (ISO/IEC 23008-12)."""

import io
import struct
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from synth.imaging.io import dropped_content, profiles
from synth.imaging.io.metadata import Picture, RawMetadata, build_picture
from synth.imaging.io.tags import exif
from synth.runtime.errors import InputError
from synth.runtime.limits import check_image_size
from synth.runtime.threads import get_thread_count


def read_heic(data: bytes, name: str) -> Picture:
    """Decode the primary image of a HEIC file, with its metadata. Raise `InputError` if pillow-heif is missing."""
    if not find_spec("pillow_heif"):
        raise InputError(f"cannot read {name}: HEIC needs an extra package; install it with `pip install pillow-heif`")
    import pillow_heif

    heif = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)
    check_image_size(heif.size[1], heif.size[0], name)
    image, cicp = np.array(heif)[:, : heif.size[0]], heif.info.get("nclx_profile")
    if image.dtype == np.uint16:  # 10 or 12 bits, left-shifted; bit replication maps white to 65535
        image |= image >> heif.info["bit_depth"]
    raw_metadata = _build_raw_metadata(
        heif.info, data, cicp and (cicp["color_primaries"], cicp["transfer_characteristics"])
    )
    if len(heif) > 1 or heif.info.get("depth_images") or heif.info.get("aux"):
        raw_metadata.warnings.append("the additional images in the file (frames, a depth map or an HDR gain map)")
    picture = build_picture(image, raw_metadata, is_oriented=True, is_lossy=True)
    return replace(picture, metadata=replace(picture.metadata, is_premultiplied=heif.premultiplied_alpha))


def read_avif(data: bytes, name: str) -> Picture:
    """Decode AVIF. Pillow is limited to 8 bits, so it supplies only metadata (`irot` and `imir` as orientation)."""
    from imagecodecs import avif_decode, avif_info
    from PIL.AvifImagePlugin import AvifImageFile

    header = AvifImageFile(io.BytesIO(data))
    check_image_size(header.height, header.width, name)
    info = avif_info(data, 0)
    image = avif_decode(data, 0, numthreads=get_thread_count())
    image = np.ascontiguousarray(image[_read_crop(data, header.height, header.width)])
    if (bit_depth := info["bitspersample"]) > 8:  # bit replication maps the maximum to 65535
        image = image << (16 - bit_depth) | image >> (2 * bit_depth - 16)
    raw_metadata = _build_raw_metadata(header.info, data, (info["primaries"], info["transfer"]))
    raw_metadata.warnings += [dropped_content.EXTRA_FRAMES_WARNING] * header.is_animated
    return build_picture(image, raw_metadata, is_lossy=True)


def read_avif_size(data: bytes, name: str) -> tuple[int, int]:
    """Return the width and height after cropping and before rotation."""
    from PIL.AvifImagePlugin import AvifImageFile

    header = AvifImageFile(io.BytesIO(data))
    check_image_size(header.height, header.width, name)
    rows, columns = _read_crop(data, header.height, header.width)
    return columns.stop - columns.start, rows.stop - rows.start


def _read_crop(data: bytes, height: int, width: int) -> tuple[slice, slice]:
    """Return the rows and columns of the clean aperture (`clap`), whose offsets are relative to the image center."""
    if not (clap := _read_primary_properties(data).get(b"clap")):
        return slice(0, height), slice(0, width)
    crop_width, crop_height, dx, dy = (value / divisor for value, divisor in struct.iter_unpack(">iI", clap))
    top, left = int(dy + (height - crop_height) / 2), int(dx + (width - crop_width) / 2)
    bottom, right = top + round(crop_height), left + round(crop_width)
    if not (0 <= top < bottom <= height and 0 <= left < right <= width):
        raise OSError("its clap crop lies outside the image")
    return slice(top, bottom), slice(left, right)


def _read_primary_properties(data: bytes) -> dict[bytes, bytes]:
    """Return the properties of the primary item by box type. Thumbnails and gain maps have their own."""
    meta = dict(_iterate_boxes(next((body for box_type, body in _iterate_boxes(data) if box_type == b"meta"), b"")[4:]))
    if b"pitm" not in meta:  # an image sequence needs no items
        return {}
    boxes = dict(_iterate_boxes(meta[b"iprp"]))
    properties, associations = list(_iterate_boxes(boxes[b"ipco"])), io.BytesIO(boxes[b"ipma"])
    version, flags, entry_count = struct.unpack(">B2xBI", associations.read(8))
    index_size = 2 if flags & 1 else 1
    for _ in range(entry_count):
        item_id = int.from_bytes(associations.read(4 if version else 2))
        entries = np.frombuffer(associations.read(index_size * ord(associations.read(1))), f">u{index_size}")
        if item_id == int.from_bytes(meta[b"pitm"][4:]):
            indices = entries % 2 ** (8 * index_size - 1)  # 1-based; the highest bit marks an essential property
            return dict(properties[index - 1] for index in indices if index)
    return {}


def _build_raw_metadata(info: dict[Any, Any], data: bytes, cicp: tuple[int, int] | None) -> RawMetadata:
    """Collect a decoder's metadata. `cicp` holds the ITU-T H.273 codes of the primaries and the transfer curve."""
    raw_metadata = RawMetadata(info.get("icc_profile") or None, exif.parse_block(info.get("exif")), info.get("xmp"))
    raw_metadata.warnings += dropped_content.detect_credentials(data)
    if cicp and not raw_metadata.icc and not profiles.is_srgb_cicp(*cicp):
        raw_metadata.png_color = {b"cICP": bytes([*cicp, 0, 1])}  # RGB, full range
    return raw_metadata


def _iterate_boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and body of each box."""
    offset = 0
    while offset + 8 <= len(data):
        size, box_type = struct.unpack_from(">I4s", data, offset)
        header_size = 16 if size == 1 else 8  # size 1 means that a 64-bit size follows, and 0 the end of the data
        size = int.from_bytes(data[offset + 8 : offset + 16]) if size == 1 else size
        yield box_type, data[offset + header_size : (offset := offset + (size or len(data)))]
