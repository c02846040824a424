"""The metadata of GIF and TGA files that Pillow does not read."""

import re

from synth.imaging.io.tags import attributes

_GIF_XMP = re.compile(rb"\x21\xff\x0bXMP DataXMP(.*?)\x01\xff\xfe", re.DOTALL)  # up to its "magic trailer"
_TGA_SIGNATURE = b"TRUEVISION-XFILE.\0"
_TGA_FOOTER_SIZE = 26
_TGA_AUTHOR, _TGA_COMMENT = slice(2, 43), slice(43, 367)  # in the extension area of TGA 2.0


def read_gif_xmp(data: bytes) -> bytes | None:
    match = _GIF_XMP.search(data)
    return match[1] if match else None


def read_tga_text(data: bytes) -> dict[str, str]:
    """Return the author and the comment, under their PNG keywords."""
    offset = int.from_bytes(data[-_TGA_FOOTER_SIZE:][:4], "little") if data.endswith(_TGA_SIGNATURE) else 0
    extension = data[offset : offset + _TGA_COMMENT.stop] if offset else b""
    fields = {"Author": extension[_TGA_AUTHOR], "Comment": extension[_TGA_COMMENT]}
    return {
        key: text for key, value in fields.items() if (text := attributes.decode_text(re.sub(rb"\0+", b"\n", value)))
    }
