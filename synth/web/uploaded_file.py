"""Uploaded image files."""

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import PurePath

from synth.imaging.files import Picture, decode_picture
from synth.web.strokes import generate_id


@dataclass(frozen=True, eq=False)
class UploadedFile:
    """A decoded image with its original bytes, so that the file can be stored unmodified."""

    name: str
    content: bytes = field(repr=False)
    picture: Picture
    id: int = field(default_factory=generate_id)

    @classmethod
    def from_bytes(cls, name: str, content: bytes) -> UploadedFile:
        """Decode the image file `content`. Only the last component of the path `name` is stored."""
        name = get_display_name(name)
        return cls(name, content, decode_picture(content, name))

    @cached_property
    def digest(self) -> str:
        """The first 24 hexadecimal digits of the SHA-256 of `content`."""
        return sha256(self.content).hexdigest()[:24]

    @property
    def nbytes(self) -> int:
        """The memory size of the encoded and the decoded image together."""
        return len(self.content) + self.picture.pixels.nbytes


def get_display_name(name: str | PurePath) -> str:
    """Return the last component of the path `name`, with undecodable bytes replaced by "?"."""
    return PurePath(name).name.encode(errors="replace").decode()
