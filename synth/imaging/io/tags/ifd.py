"""Image file directories (IFDs), the tag tables of TIFF and EXIF, copied byte for byte.

Pillow's writer infers each field type again, and replaces accented letters with `??`.
"""

import os
import struct
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL.TiffTags import LONG, RATIONAL

# The tags that point to child directories.
EXIF_IFD = 34665
GPS_IFD = 34853
INTEROP_IFD = 40965

# The NumPy dtype of each TIFF field type. A rational is two numbers.
_FIELD_DTYPES = {
    1: "u1",
    2: "u1",
    3: "u2",
    4: "u4",
    5: "u4",
    6: "i1",
    7: "u1",
    8: "i2",
    9: "i4",
    10: "i4",
    11: "f4",
    12: "f8",
    13: "u4",  # an offset
    16: "u8",  # this and the next two are from BigTIFF
    17: "i8",
    18: "u8",
    129: "u1",  # UTF-8, from EXIF 3
}
_RATIONAL_TYPES = (5, 10)
_CHILD_IFDS: dict[int, tuple[int, ...]] = {0: (EXIF_IFD, GPS_IFD), EXIF_IFD: (INTEROP_IFD,)}
_HEADER_BYTES = 8
_MAX_INLINE_BYTES = 4  # a value up to this size is stored within its entry


class Tag(NamedTuple):
    """A TIFF field type and the raw bytes of the value."""

    field_type: int
    content: bytes


@dataclass
class IFD:
    """One directory: its tags and child directories, by tag ID."""

    byte_order: str = "<"  # in `struct` notation
    tags: dict[int, Tag] = field(default_factory=dict)
    children: dict[int, IFD] = field(default_factory=dict)
    has_next: bool = False  # another IFD follows: in EXIF, the thumbnail
    is_damaged: bool = False  # some tag lies outside the file

    def get_bytes(self, tag_id: int) -> bytes:
        """Return a tag's raw value, or b"" if the tag is missing."""
        return self.tags[tag_id].content if tag_id in self.tags else b""

    def get_values(self, tag_id: int) -> list[Any]:
        """Return a tag's values, or an empty list. Each rational gives its numerator and denominator."""
        tag = self.tags.get(tag_id)
        return list(np.frombuffer(tag.content, self.byte_order + _FIELD_DTYPES[tag.field_type]).tolist()) if tag else []

    def get_int(self, tag_id: int, default: int = 0) -> int:
        """Return a tag's first value as an integer, or `default` if the tag is missing."""
        return int([*self.get_values(tag_id), default][0])

    def set_values(self, tag_id: int, field_type: int, values: Any) -> None:
        """Set a tag to `values`, a number or a sequence, as the TIFF `field_type`. RATIONAL takes one number."""
        values = [round(np.multiply(values, 1000)), 1000] if field_type == RATIONAL else values  # to three decimals
        self.tags[tag_id] = Tag(field_type, np.array(values, self.byte_order + _FIELD_DTYPES[field_type]).tobytes())


def read_tags(file: BinaryIO) -> IFD:
    """Read the first IFD of a TIFF, a BigTIFF or an EXIF block, with its EXIF and GPS children."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    signature = file.read(4)
    order, is_bigtiff = "<" if signature.startswith(b"II") else ">", b"+" in signature
    count_code, offset_code, inline_size = ("Q", "Q", 8) if is_bigtiff else ("H", "I", _MAX_INLINE_BYTES)

    def read_struct(codes: str) -> Any:
        return struct.unpack(order + codes, file.read(struct.calcsize(order + codes)))

    def read_ifd(start: int, parent_tag_id: int) -> IFD:
        """Read the IFD at offset `start`, with its children. `parent_tag_id` points to it, and is 0 for the root."""
        ifd = IFD(order)
        try:
            file.seek(min(start, file_size))
            entries = [read_struct(f"HH{offset_code}{inline_size}s") for _ in range(read_struct(count_code)[0])]
        except struct.error:
            return IFD(order, is_damaged=True)
        ifd.has_next = any(file.read(inline_size))
        remaining_bytes = file_size  # damaged entries could each claim the whole file
        for tag_id, field_type, count, value in entries:
            length = count * _get_value_size(field_type) if field_type in _FIELD_DTYPES else 0
            (offset,) = struct.unpack(order + offset_code, value) if length > inline_size else (0,)
            if offset + length > file_size or length > remaining_bytes:
                ifd.is_damaged = True
            elif length:
                file.seek(offset)
                ifd.tags[tag_id] = Tag(field_type, file.read(length) if length > inline_size else value[:length])
                remaining_bytes -= length
        for tag_id in _CHILD_IFDS.get(parent_tag_id, ()):
            if (offset := ifd.get_int(tag_id)) > 0:
                ifd.children[tag_id] = child = read_ifd(offset, tag_id)
                ifd.is_damaged |= child.is_damaged
            ifd.tags.pop(tag_id, None)
        return ifd

    if signature[:2] not in (b"II", b"MM") or file_size < 2 * inline_size:
        return IFD(is_damaged=True)
    file.seek(inline_size)
    return read_ifd(read_struct(offset_code)[0], 0)


def pack_tags(root: IFD) -> bytes:
    """Serialize a TIFF header, followed by `root` and its child directories."""
    block = bytearray(_HEADER_BYTES)

    def append_aligned(content: bytes) -> bytes:
        """Append `content`, padded to keep offsets even, and return its packed offset."""
        start = len(block)
        block.extend(content + bytes(len(content) % 2))
        return struct.pack(root.byte_order + "I", start)

    def pack_ifd(ifd: IFD) -> bytes:
        """Append `ifd`, its values and its children to `block`, and return its packed offset."""
        tags = ifd.tags | {tag_id: Tag(LONG, pack_ifd(child)) for tag_id, child in ifd.children.items()}
        entries = [struct.pack(root.byte_order + "H", len(tags))]
        for tag_id, (field_type, content) in sorted(tags.items()):
            value = append_aligned(content) if len(content) > _MAX_INLINE_BYTES else content
            entries.append(
                struct.pack(
                    root.byte_order + "HHI4s", tag_id, field_type, len(content) // _get_value_size(field_type), value
                )
            )
        return append_aligned(b"".join([*entries, bytes(_MAX_INLINE_BYTES)]))

    block[:_HEADER_BYTES] = (b"II*\0" if root.byte_order == "<" else b"MM\0*") + pack_ifd(root)
    return bytes(block)


def _get_value_size(field_type: int) -> int:
    """Return the size in bytes of one value of the TIFF `field_type`."""
    return np.dtype(_FIELD_DTYPES[field_type]).itemsize * (2 if field_type in _RATIONAL_TYPES else 1)
