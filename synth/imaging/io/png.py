"""PNG reading and writing.

Pillow cannot write 16-bit color and takes seconds to compress a camera image, so this module has a writer. It also
parses the metadata, because editors write profiles and XMP that exceed the limits of Pillow's reader.
"""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from isal import isal_zlib
from PIL.PngImagePlugin import PngImageFile

from synth.imaging.arrays import ImageArray, from_pillow
from synth.imaging.io import dropped_content, oiio
from synth.imaging.io.metadata import Metadata, Picture, RawMetadata, build_picture
from synth.imaging.io.tags import exif, iptc
from synth.runtime.limits import check_image_size
from synth.runtime.threads import get_thread_count, parallel_map

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_COLOR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI")
_STORAGE_CHUNKS = set(b"fcTL fdAT bKGD hIST sBIT sPLT tIME iDOT orNT vpAg caNv pHYs".split())
_METADATA_CHUNKS = {b"tEXt", b"zTXt", b"iTXt", b"iCCP", b"eXIf", *_COLOR_CHUNKS, *_STORAGE_CHUNKS}
_CHUNK_WARNINGS = {b"acTL": dropped_content.EXTRA_FRAMES_WARNING, b"caBX": dropped_content.CREDENTIALS_WARNING}
_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channel count
_XMP_KEY = "XML:com.adobe.xmp"
_RAW_PROFILE_KEY = "Raw profile type"
_MAX_METADATA_BYTES = 2**26  # after decompression
_UP_FILTER = 2
_STRIP_BYTES = 2**19  # per compression task
_INCHES_PER_METER = 1 / 0.0254


def read_png(file: BinaryIO, name: str) -> Picture:
    """Decode the first frame of a PNG file, with its metadata. A corrupt metadata chunk is dropped with a warning."""
    data = file.read()
    width, height, bit_depth = struct.unpack_from(">IIB", data, 16)
    chunks, corrupt_types = [], []
    for chunk_type, chunk in _iterate_chunks(memoryview(data)):  # Pillow does not verify the CRC of IDAT
        if isal_zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            chunks.append((chunk_type, chunk))
        elif chunk_type in _METADATA_CHUNKS:
            corrupt_types.append(chunk_type.decode())
        else:  # an unknown type may be a corrupt IDAT or tRNS
            raise OSError(f"CRC mismatch in chunk {chunk_type.decode('latin-1')!a}")
    check_image_size(height, width, name)
    stripped_png = b"".join(
        [SIGNATURE, *(chunk for chunk_type, chunk in chunks if chunk_type in _PIXEL_CHUNKS), _pack_chunk(b"IEND", b"")]
    )
    image = PngImageFile(io.BytesIO(stripped_png))
    # Pillow truncates 16 bits to 8, and mishandles the transparent gray level below 8 bits.
    needs_oiio = bit_depth == 16 or (bit_depth < 8 and image.mode != "P" and "transparency" in image.info)
    if needs_oiio and max(width, height) > oiio.MAX_SIZE_PX:
        raise oiio.make_size_limit_error(name)
    pixels = oiio.read_image(file, name).pixels if needs_oiio else from_pillow(image)
    metadata_chunks = [
        (chunk_type, bytes(chunk[8:-4])) for chunk_type, chunk in chunks if chunk_type not in _PIXEL_CHUNKS
    ]
    raw_metadata = _parse_metadata_chunks(metadata_chunks)
    raw_metadata.warnings += [f"its {chunk_type} chunk, which is damaged" for chunk_type in corrupt_types]
    return build_picture(pixels, raw_metadata)


def _iterate_chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and the complete bytes (length, type, data and CRC) of each chunk before IEND."""
    offset = len(SIGNATURE)
    while offset + 8 <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        if chunk_type == b"IEND":
            return
        if chunk_type == b"IDAT" and offset + 8 + length > len(data):
            raise OSError("truncated IDAT chunk")
        yield chunk_type, data[offset : (offset := offset + length + 12)]


def _parse_metadata_chunks(chunks: list[tuple[bytes, bytes]]) -> RawMetadata:
    """Parse the (type, content) of the non-pixel chunks. Unknown chunks are dropped with a warning."""
    raw_metadata, texts, private_types, remaining_bytes = RawMetadata(), {}, [], _MAX_METADATA_BYTES
    for chunk_type, content in chunks:
        if chunk_type in _COLOR_CHUNKS:
            raw_metadata.png_color[chunk_type] = content
        elif chunk_type == b"iCCP":
            raw_metadata.icc = _parse_keyword_chunk(chunk_type, content, remaining_bytes)[1]
            remaining_bytes -= len(raw_metadata.icc)
        elif chunk_type in (b"tEXt", b"zTXt", b"iTXt"):
            key, text = _parse_keyword_chunk(chunk_type, content, remaining_bytes)
            texts[key] = text if chunk_type == b"iTXt" or key == _XMP_KEY else text.decode("latin-1").encode()
            remaining_bytes -= len(text)
        elif chunk_type == b"eXIf":
            raw_metadata.exif = exif.parse_block(content)
        elif chunk_type == b"pHYs" and content[8:] == b"\1":  # pixels per meter
            raw_metadata.dpi = (
                int.from_bytes(content[:4]) / _INCHES_PER_METER,
                int.from_bytes(content[4:8]) / _INCHES_PER_METER,
            )
        elif chunk_type in _CHUNK_WARNINGS:
            raw_metadata.warnings.append(_CHUNK_WARNINGS[chunk_type])
        elif chunk_type not in _STORAGE_CHUNKS:
            private_types.append(chunk_type.decode("latin-1"))
    raw_profiles = {
        key: _decode_raw_profile(texts.pop(f"{_RAW_PROFILE_KEY} {key}", b"")) for key in ("exif", "xmp", "iptc", "8bim")
    }
    if raw_profiles["exif"] and not raw_metadata.exif.tags:
        raw_metadata.exif = exif.parse_block(raw_profiles["exif"])
    raw_metadata.xmp = texts.pop(_XMP_KEY, raw_profiles["xmp"])
    raw_metadata.photoshop_resources = iptc.read_resources(raw_profiles["8bim"]) | iptc.read_resources(
        raw_profiles["iptc"]
    )
    raw_metadata.iptc = None if raw_profiles["iptc"].startswith(b"8BIM") else raw_profiles["iptc"]
    raw_metadata.text = {key: text.decode(errors="replace") for key, text in texts.items()}
    raw_metadata.warnings += dropped_content.format_private_data_warning(private_types)
    return raw_metadata


def _parse_keyword_chunk(chunk_type: bytes, content: bytes, remaining_bytes: int) -> tuple[str, bytes]:
    """Return a chunk's keyword and value. The value is empty if corrupt, and inflated to at most `remaining_bytes`."""
    key, _, value = content.partition(b"\0")
    if chunk_type == b"iTXt":  # a flag, a method, a language and a translated keyword come first
        is_deflated, value = value.startswith(b"\1"), value[2:].split(b"\0", 2)[-1]
    else:
        is_deflated, value = chunk_type != b"tEXt", value[chunk_type != b"tEXt" :]
    try:
        return key.decode("latin-1"), zlib.decompressobj().decompress(
            value, max(remaining_bytes, 1)
        ) if is_deflated else value
    except zlib.error:
        return key.decode("latin-1"), b""


def _decode_raw_profile(text: bytes) -> bytes:
    """Decode a raw profile as ImageMagick and GIMP store it: a name, a length, then hexadecimal data."""
    digits = b"".join(text.lstrip().split(b"\n", 2)[2:]).translate(None, b" \r\n")
    return bytes.fromhex(digits.decode()) if re.fullmatch(rb"[0-9a-fA-F]*", digits) and len(digits) % 2 == 0 else b""


def write_png(file: BinaryIO, image: ImageArray, metadata: Metadata) -> None:
    """Write an 8-bit or 16-bit PNG, compressing strips of rows in parallel."""
    image = np.atleast_3d(image)
    height, width, channel_count = image.shape
    header = struct.pack(">IIBBxxx", width, height, 8 * image.itemsize, _COLOR_TYPES[channel_count])
    file.write(SIGNATURE + _pack_chunk(b"IHDR", header))
    file.writelines(_pack_chunk(*chunk) for chunk in _list_metadata_chunks(metadata))
    strip_height = max(1, _STRIP_BYTES // image[0].nbytes)

    def compress_strip(top: int) -> tuple[ImageArray, bytes]:
        """Return a strip's scanlines and IDAT chunk. Byte-aligned strips concatenate into one deflate stream."""
        scanlines = _filter_scanlines(image, top, min(top + strip_height, height))
        compressor = isal_zlib.compressobj(1, wbits=-15)
        compressed = compressor.compress(scanlines.data) + compressor.flush(
            zlib.Z_SYNC_FLUSH if top + strip_height < height else zlib.Z_FINISH
        )
        return scanlines, _pack_chunk(b"IDAT", compressed if top else b"\x78\x01" + compressed)

    strip_tops, batch_size, checksum = range(0, height, strip_height), 8 * get_thread_count(), 1
    for first in range(0, len(strip_tops), batch_size):
        for scanlines, chunk in parallel_map(compress_strip, strip_tops[first : first + batch_size]):
            checksum = isal_zlib.adler32(scanlines.data, checksum)
            file.write(chunk)
    file.write(_pack_chunk(b"IDAT", struct.pack(">I", checksum)) + _pack_chunk(b"IEND", b""))


def _filter_scanlines(image: ImageArray, top: int, bottom: int) -> ImageArray:
    """Return rows `top:bottom` with the Up filter: the filter type, then each byte minus the byte above."""
    stored = np.ascontiguousarray(image[max(top - 1, 0) : bottom], image.dtype.newbyteorder(">"))
    row_bytes = stored.reshape(len(stored), -1).view(np.uint8)
    scanlines = np.empty((bottom - top, 1 + row_bytes.shape[1]), np.uint8)
    scanlines[:, 0] = _UP_FILTER
    scanlines[0, 1:] = row_bytes[0]
    np.subtract(row_bytes[1:], row_bytes[:-1], out=scanlines[0 if top else 1 :, 1:])
    return scanlines


def _pack_chunk(chunk_type: bytes, content: bytes) -> bytes:
    """Return a PNG chunk: the length, `chunk_type`, `content` and the CRC."""
    checksum = isal_zlib.crc32(content, isal_zlib.crc32(chunk_type))
    return b"".join([len(content).to_bytes(4), chunk_type, content, checksum.to_bytes(4)])


def _list_metadata_chunks(metadata: Metadata) -> list[tuple[bytes, bytes]]:
    """Return the type and content of each chunk that stores `metadata`."""
    metadata_chunks = [
        (chunk_type, content)
        for chunk_type, content in metadata.png_color.items()
        if not (metadata.icc and chunk_type == b"sRGB")
    ]
    if metadata.icc:
        metadata_chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc)))
    if metadata.dpi:
        metadata_chunks.append(
            (b"pHYs", struct.pack(">IIB", *(round(dpi * _INCHES_PER_METER) for dpi in metadata.dpi), 1))
        )
    if metadata.exif:
        metadata_chunks.append((b"eXIf", metadata.exif.removeprefix(exif.SIGNATURE)))
    texts = {key: text.encode(errors="backslashreplace") for key, text in metadata.text.items()}
    if metadata.xmp:
        texts[_XMP_KEY] = metadata.xmp
    if metadata.iptc:
        texts[f"{_RAW_PROFILE_KEY} iptc"] = f"\niptc\n{len(metadata.iptc):8}\n{metadata.iptc.hex()}\n".encode()
    for key, text in texts.items():
        chunk_type, separator_size = (b"tEXt", 1) if text.isascii() and key != _XMP_KEY else (b"iTXt", 5)
        metadata_chunks.append((chunk_type, key.encode("latin-1") + bytes(separator_size) + text))
    return metadata_chunks
