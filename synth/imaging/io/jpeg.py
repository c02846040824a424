"""JPEG (ITU-T T.81). Pillow's codec is called directly, because its reader applies the host program's pixel limit."""

import io
import re
import struct
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from synth.imaging.arrays import TRANSPOSED_ORIENTATIONS, ImageArray, from_pillow, to_pillow
from synth.imaging.io import dropped_content
from synth.imaging.io.metadata import JpegCoding, Metadata, Picture, RawMetadata, build_picture
from synth.imaging.io.tags import exif, iptc
from synth.runtime.errors import InputError
from synth.runtime.limits import check_image_size

_APP0 = 0xE0
_APP11 = 0xEB
_APP13 = 0xED
_APP15 = 0xEF
_COMMENT = 0xFE
_DHT = 0xC4  # Huffman tables
_DQT = 0xDB  # quantization tables
_SOS = 0xDA  # start of scan
_SOF_MARKERS = set(range(0xC0, 0xD0)) - {_DHT, 0xC8, 0xCC}
_PROGRESSIVE_MARKERS = {0xC2, 0xC6, 0xCA, 0xCE}
_LOSSLESS_MARKERS = {0xC3, 0xC7, 0xCB, 0xCF}
_MARKER_PATTERN = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)  # markers with a length field
_MODES = {1: ("L", "L"), 3: ("RGB", "RGB"), 4: ("CMYK", "CMYK;I")}  # by components: Pillow's mode and raw mode
_XMP_ID = b"http://ns.adobe.com/xap/1.0/\0"
_ICC_ID = b"ICC_PROFILE\0"
_EXTENDED_XMP_ID = b"http://ns.adobe.com/xmp/extension/\0"
_PARSED_IDS = (
    b"JFIF\0",
    b"MPF\0",
    exif.SIGNATURE,
    _XMP_ID,
    _EXTENDED_XMP_ID,
    _ICC_ID,
    iptc.PHOTOSHOP_SIGNATURE,
    b"Adobe",
)
_IGNORED_IDS = (b"AMPF", b"AROT", b"urn:iso:std:iso:ts:21496", b"Ducky")  # tables, and export settings
_DUCKY_KEYS = {2: "Comment", 3: "Copyright"}  # the text fields of Photoshop's Save for Web
_MAX_SEGMENT_SIZE = 65533
_ZIGZAG = sorted(range(64), key=lambda index: (diagonal := index // 8 + index % 8, index if diagonal % 2 else -index))
_STANDARD_AC_COUNTS = bytes([0, 2, 1, 3, 3, 2, 4, 3, 5, 5, 4, 4, 0, 0, 1, 125])  # of the Huffman table K.5
_SUBSAMPLINGS = {(2, 1): "4:2:2", (2, 2): "4:2:0", (4, 1): "4:2:2"}  # the nearest that Pillow writes, else 4:4:4
_DEFAULT_QUALITY = 95

type _Segments = list[tuple[int, bytes]]


class JpegHeader(NamedTuple):
    """The segments of a JPEG stream before its first scan, and the parsed frame header. `size` is (width, height)."""

    segments: _Segments  # marker and content, up to the first scan
    sof_marker: int  # start of frame
    size: tuple[int, int]
    components: list[tuple[int, ...]]  # ID, sampling factors and quantization table ID
    scan_offset: int

    def find_app_payloads(self, identifier: bytes) -> list[bytes]:
        """Return the payloads of the APPn segments that start with `identifier`, without that prefix."""
        app_segments = (content for marker, content in self.segments if _APP0 <= marker <= _APP15)
        return [content[len(identifier) :] for content in app_segments if content.startswith(identifier)]


def read_header(data: bytes, name: str) -> JpegHeader:
    """Parse the segments before the first scan, and check the bit depth, component count and size."""
    segments, offset = [], 0
    while (match := _MARKER_PATTERN.search(data, offset)) and ord(match[1]) != _SOS:
        offset = match.end() + max(int.from_bytes(match[2]) - 2, 0)
        segments.append((ord(match[1]), data[match.end() : offset]))
    frames = [segment for segment in segments if segment[0] in _SOF_MARKERS]
    if not match or not frames:
        raise OSError("no frame header or scan found")
    sof_marker, frame = frames[0]
    bit_depth, height, width, component_count = struct.unpack_from(">BHHB", frame)
    if bit_depth != 8 or component_count not in _MODES:
        raise InputError(
            f"cannot read {name}: it is a JPEG with {component_count} channels of {bit_depth} bits; save it as TIFF"
        )
    check_image_size(height, width, name)
    components = list(struct.iter_unpack("BBB", frame[6 : 6 + 3 * component_count]))
    return JpegHeader(segments, sof_marker, (width, height), components, match.start())


def read_primary_image(data: bytes, name: str) -> Picture:
    """Decode the first image of a JPEG file, with its metadata and encoder settings."""
    header = read_header(data, name)
    raw_metadata = read_raw_metadata(header)
    raw_metadata.warnings += _list_warnings(header)
    picture = build_picture(from_pillow(decode_stream(data, header)), raw_metadata, is_lossy=True)
    return replace(
        picture, metadata=replace(picture.metadata, jpeg=read_coding(header, raw_metadata.get_orientation()))
    )


def decode_stream(data: bytes, header: JpegHeader, min_size_px: int | None = None) -> Image.Image:
    """Decode without applying the orientation, at 1/2, 1/4 or 1/8 scale (much faster) if `min_size_px` allows."""
    max_scale = min(header.size) // min_size_px if min_size_px and header.sof_marker not in _LOSSLESS_MARKERS else 1
    scale = next(scale for scale in (8, 4, 2, 1) if scale <= max(max_scale, 1))
    (width, height), (mode, raw_mode) = header.size, _MODES[len(header.components)]
    return Image.frombytes(mode, (-(-width // scale), -(-height // scale)), data, "jpeg", raw_mode, "", scale, 0)


def read_raw_metadata(header: JpegHeader) -> RawMetadata:
    """Collect the unfiltered EXIF, XMP, ICC, Photoshop, comment and resolution data from the header's segments."""
    raw_metadata = RawMetadata(
        exif=exif.parse_block(b"".join(header.find_app_payloads(exif.SIGNATURE))),
        xmp=next(iter(header.find_app_payloads(_XMP_ID)), None),
        photoshop_resources=iptc.read_resources(b"".join(header.find_app_payloads(iptc.PHOTOSHOP_SIGNATURE))),
        comment=b"\n".join(content.rstrip(b"\0") for marker, content in header.segments if marker == _COMMENT),
        # Each part starts with 40 bytes that sort it: a digest, the total size and its offset.
        extended_xmp=b"".join(part[40:] for part in sorted(header.find_app_payloads(_EXTENDED_XMP_ID))),
    )
    for stream in map(io.BytesIO, header.find_app_payloads(b"Ducky")):
        while tag_id := int.from_bytes(stream.read(2)):
            value = stream.read(int.from_bytes(stream.read(2)))
            if tag_id in _DUCKY_KEYS:  # a character count precedes the text
                raw_metadata.text[_DUCKY_KEYS[tag_id]] = value[4:].decode("utf-16-be", "replace").rstrip("\0")
    if parts := sorted(header.find_app_payloads(_ICC_ID)):  # each starts with its index and the part count
        raw_metadata.icc = b"".join(part[2:] for part in parts) if parts[0][1:2] == bytes([len(parts) % 256]) else b""
    for jfif in header.find_app_payloads(b"JFIF\0"):
        if units_per_inch := {b"\1": 1, b"\2": 2.54}.get(jfif[2:3]):
            raw_metadata.dpi = units_per_inch * int.from_bytes(jfif[3:5]), units_per_inch * int.from_bytes(jfif[5:7])
    return raw_metadata


def _list_warnings(header: JpegHeader) -> list[str]:
    """Return warnings for the dropped segments: content credentials, thumbnails and private APPn data."""
    warnings, private_names = [], []
    for marker, content in header.segments:
        if marker == _APP11 and content.startswith(b"JP"):  # only the first box names the type
            warnings += dropped_content.detect_credentials(content)
        elif content.startswith(b"JFXX\0"):
            warnings.append(dropped_content.THUMBNAIL_WARNING)
        elif _APP0 <= marker <= _APP15 and not content.startswith(_PARSED_IDS + _IGNORED_IDS):
            private_names.append(f"APP{marker - _APP0}")
    return warnings + dropped_content.format_private_data_warning(private_names)


def read_coding(header: JpegHeader, orientation: int | None) -> JpegCoding | None:
    """Return the encoder settings for the upright image, or None if a table is missing, as in lossless JPEG."""
    tables = {}
    for stream in (io.BytesIO(content) for marker, content in header.segments if marker == _DQT):
        while start := stream.read(1):
            is_16_bit, table_id = divmod(ord(start), 16)
            steps = np.empty(64, int)
            steps[_ZIGZAG] = np.frombuffer(stream.read(128 if is_16_bit else 64), ">u2" if is_16_bit else "u1")
            tables[table_id] = tuple(
                (steps.reshape(8, 8).T if orientation in TRANSPOSED_ORIENTATIONS else steps).ravel().tolist()
            )
    component_ids, factors, table_ids = zip(*header.components, strict=True)
    if not tables.keys() >= set(table_ids):
        return None
    x_factor, y_factor = (
        first // last for first, last in zip(divmod(factors[0], 16), divmod(factors[-1], 16), strict=True)
    )
    transform = [adobe[6:7] for adobe in header.find_app_payloads(b"Adobe")]
    if len(table_ids) == 4 and transform == [b"\2"]:  # Pillow cannot write YCCK, and no ink may get the chroma table
        table_ids = table_ids[:1] * 4
    return JpegCoding(
        quantization_tables=tuple(tables[table_id] for table_id in table_ids),
        subsampling=(y_factor, x_factor) if orientation in TRANSPOSED_ORIENTATIONS else (x_factor, y_factor),
        is_rgb=len(component_ids) == 3
        and not header.find_app_payloads(b"JFIF\0")
        and (transform == [b"\0"] or bytes(component_ids) == b"RGB"),
        is_progressive=header.sof_marker in _PROGRESSIVE_MARKERS,
        is_optimized=not any(_STANDARD_AC_COUNTS in content for marker, content in header.segments if marker == _DHT),
    )


def make_segment(marker: int, content: bytes) -> bytes:
    """Return a JPEG segment: 0xFF, `marker`, the length field and `content`."""
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def write_stream(
    file: BinaryIO, array: ImageArray, metadata: Metadata, quality: int | None, segments: bytes = b""
) -> None:
    """Write one JPEG stream with the extra `segments`.

    Reuse the input's quantization tables unless `quality` is set.
    """
    coding = metadata.jpeg
    if metadata.iptc:
        segments += make_segment(_APP13, iptc.PHOTOSHOP_SIGNATURE + iptc.pack_resource(metadata.iptc))
    has_chroma = coding and not coding.is_rgb and array.shape[2:] == (3,)
    options: dict[str, Any] = {
        "exif": metadata.exif or b"",
        "xmp": metadata.xmp,
        "icc_profile": metadata.icc,
        "dpi": metadata.dpi or (0, 0),
        "extra": segments,
        "comment": metadata.comment.encode()[:_MAX_SEGMENT_SIZE],
        "subsampling": _SUBSAMPLINGS.get(coding.subsampling, "4:4:4") if coding and has_chroma else "4:4:4",
    }
    if coding and quality is None:
        options |= {"qtables": coding.quantization_tables, "keep_rgb": coding.is_rgb}
    else:
        options["quality"] = quality or _DEFAULT_QUALITY
    image, first_pass = to_pillow(array), io.BytesIO()
    image.save(first_pass, "JPEG", **options)
    # A second pass must fit Pillow's buffer: 1 byte per pixel, or 2 if the quality is high or unspecified.
    buffer_size = image.width * image.height * (1 if options.get("quality", 100) < 95 else 2)
    if coding and (coding.is_optimized or coding.is_progressive) and first_pass.tell() < 0.9 * max(buffer_size, 2**16):
        image.save(file, "JPEG", **options, optimize=True, progressive=coding.is_progressive)
    else:
        file.write(first_pass.getbuffer())
