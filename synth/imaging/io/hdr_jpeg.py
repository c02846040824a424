"""JPEG files with an HDR gain map as a second image: Ultra HDR (Adobe's hdrgm), ISO 21496-1 and Apple's format."""

import io
import re
import struct
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

from PIL.ExifTags import Base
from PIL.TiffTags import SIGNED_RATIONAL, UNDEFINED

from synth.imaging.arrays import ImageArray, apply_exif_orientation, from_pillow
from synth.imaging.io import jpeg
from synth.imaging.io.metadata import GainMap, Metadata, Picture
from synth.imaging.io.tags import exif, xmp
from synth.imaging.io.tags.ifd import EXIF_IFD, IFD, Tag, pack_tags, read_tags
from synth.runtime.errors import InputError

_APP2 = 0xE2
_MAX_PADDING_SIZE = 4096  # some cameras pad a file to a block size
_MPF_ID, _ISO_ID = b"MPF\0", b"urn:iso:std:iso:ts:21496:-1\0"
_ISO_VERSION_SIZE = 4  # the primary image's segment has the version only
_MP_ENTRY, _MP_ENTRY_SIZE, _PRIMARY_IMAGE_TYPE = 0xB002, 16, 0x030000
_GAIN_MAP_XMP = re.compile(rb"hdrgm:GainMapMax|hdrgm:HDRCapacityMax|aux:hdrgainmap|HDRGainMap:")
_APPLE_HEADER, _APPLE_HEADROOM_TAGS = b"Apple iOS\0\0\1MM", (33, 48)


def read_jpeg(data: bytes, name: str) -> Picture:
    """Read any JPEG file, with its gain map if it has one."""
    picture, header = jpeg.read_primary_image(data, name), jpeg.read_header(data, name)
    mpf_segments = header.find_app_payloads(_MPF_ID)
    has_directory = any(b"hdr-gain-map" in content for _, content in header.segments)
    gain_map = _find_gain_map(data, header) if mpf_segments or has_directory else None
    image_count = sum(len(read_tags(io.BytesIO(mpf)).get_bytes(_MP_ENTRY)) for mpf in mpf_segments) // _MP_ENTRY_SIZE
    warnings = ["the further pictures in the file (a preview, a second view or a depth map)"] * (
        image_count > 1 + bool(gain_map)
    )
    if has_directory and not gain_map:
        warnings = ["the HDR gain map, which is missing or damaged"]
    elif not re.search(rb"\xff\xd9[\0\xff\r\n]*\Z", data[-_MAX_PADDING_SIZE:]):
        warnings.append("what follows the picture in the file (such as a motion photo's video)")
    metadata = replace(picture.metadata, gain_map=gain_map)
    return replace(picture, metadata=metadata, left_out=(*picture.left_out, *warnings))


def _find_gain_map(data: bytes, primary_header: jpeg.JpegHeader) -> GainMap | None:
    """Decode the gain map that follows the primary image in `data`, or return None if there is no valid one.

    It is found by its start-of-image marker, since metadata editors often leave the MPF offsets stale.
    """
    primary_blocks = jpeg.read_raw_metadata(primary_header)
    for match in re.compile(rb"\xff\xd8\xff").finditer(data, primary_header.scan_offset):
        with suppress(OSError, ValueError, struct.error, InputError):  # a damaged image, or a chance match in a video
            header = jpeg.read_header(stream := data[match.start() :], "the gain map")
            blocks, orientation = jpeg.read_raw_metadata(header), primary_blocks.get_orientation()
            packet = xmp.filter_gain_map_parameters(blocks.xmp)
            iso_parameters = next(
                (item for item in header.find_app_payloads(_ISO_ID) if len(item) > _ISO_VERSION_SIZE), None
            )
            if iso_parameters or _GAIN_MAP_XMP.search(packet or b""):
                image = apply_exif_orientation(from_pillow(jpeg.decode_stream(stream, header)), orientation)
                metadata = Metadata(icc=blocks.icc, xmp=packet, jpeg=jpeg.read_coding(header, orientation))
                return GainMap(image, metadata, iso_parameters, _filter_apple_maker_note(primary_blocks.exif), data)
    return None


def _filter_apple_maker_note(exif_tags: IFD) -> bytes | None:
    """Return a maker note with only the two tags from which Apple's decoders derive the HDR headroom."""
    note = exif_tags.children.get(EXIF_IFD, IFD()).get_bytes(Base.MakerNote)
    if not note.startswith(_APPLE_HEADER):
        return None
    tags = read_tags(io.BytesIO(b"MM\0*" + len(_APPLE_HEADER).to_bytes(4) + note[8:])).tags
    values = {key: tags[key].content[:8] for key in _APPLE_HEADROOM_TAGS if key in tags}
    values = {key: value for key, value in values.items() if tags[key].field_type == SIGNED_RATIONAL}
    offset = len(_APPLE_HEADER) + 2 + 12 * len(values) + 4
    entries = (struct.pack(">HHII", key, SIGNED_RATIONAL, 1, offset + 8 * index) for index, key in enumerate(values))
    return b"".join([_APPLE_HEADER, len(values).to_bytes(2), *entries, bytes(4), *values.values()]) if values else None


def write_jpeg(file: BinaryIO, pixels: ImageArray, metadata: Metadata, quality: int | None) -> None:
    """Write a JPEG file. A gain map in `metadata` is inpainted wherever `pixels` differs from its base image.

    The gain map is omitted if `pixels` retains no region of that image.
    """
    gain_map = metadata.gain_map
    if gain_map is None or (gain_stream := _encode_gain_map(gain_map, pixels)) is None:
        jpeg.write_stream(file, pixels, metadata, quality)
        return
    if b"hdrgm:" in (gain_map.metadata.xmp or b""):
        metadata = replace(metadata, xmp=xmp.add_gain_map_directory(metadata.xmp, len(gain_stream)))
    if gain_map.apple_maker_note:
        tags = exif.parse_block(metadata.exif)
        tags.children.setdefault(EXIF_IFD, IFD(tags.byte_order)).tags[Base.MakerNote] = Tag(
            UNDEFINED, gain_map.apple_maker_note
        )
        metadata = replace(metadata, exif=exif.SIGNATURE + pack_tags(tags))
    iso_segment = _make_iso_segment(gain_map.iso_parameters and gain_map.iso_parameters[:_ISO_VERSION_SIZE])
    placeholder, primary = _make_mpf_segment(0, 0, 0), io.BytesIO()
    jpeg.write_stream(primary, pixels, metadata, quality, iso_segment + placeholder)
    prefix, _, suffix = primary.getvalue().partition(placeholder)
    tiff_header_offset = len(prefix) + 4 + len(_MPF_ID)  # MPF offsets are relative to it
    mpf_segment = _make_mpf_segment(primary.tell(), len(gain_stream), primary.tell() - tiff_header_offset)
    file.writelines([prefix, mpf_segment, suffix, gain_stream])


def _encode_gain_map(gain_map: GainMap, pixels: ImageArray) -> bytes | None:
    """Inpaint `gain_map` for the edited `pixels` and encode it as JPEG. Return None if no original region remains."""
    from synth.imaging.gain_map_inpainting import inpaint_gain_map

    image = inpaint_gain_map(
        gain_map.image, jpeg.read_primary_image(gain_map.base_jpeg, "the input").pixels, pixels, gain_map.hole_mask
    )
    if image is None:
        return None
    jpeg.write_stream(
        stream := io.BytesIO(), image, gain_map.metadata, None, _make_iso_segment(gain_map.iso_parameters)
    )
    return stream.getvalue()


def _make_iso_segment(parameters: bytes | None) -> bytes:
    """Return an APP2 segment with the ISO 21496-1 gain map `parameters`, or b"" if there are none."""
    return jpeg.make_segment(_APP2, _ISO_ID + parameters) if parameters else b""


def _make_mpf_segment(primary_size: int, gain_map_size: int, gain_map_offset: int) -> bytes:
    """Build the index of two images (CIPA DC-007): a TIFF header, the version, the image count and their entries."""
    directory = struct.pack(">4sIH", b"MM\0*", 8, 3) + struct.pack(">HHI4s", 0xB000, UNDEFINED, 4, b"0100")
    directory += struct.pack(">HHII", 0xB001, 4, 1, 2) + struct.pack(">HHII4x", _MP_ENTRY, UNDEFINED, 32, 50)
    entries = struct.pack(">III4xIII4x", _PRIMARY_IMAGE_TYPE, primary_size, 0, 0, gain_map_size, gain_map_offset)
    return jpeg.make_segment(_APP2, _MPF_ID + directory + entries)
