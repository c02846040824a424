"""Reading and writing image files. Images are read upright at their bit depth, and written with their metadata.

CMYK is held as five channels, so that black is never mistaken for alpha: see `synth.imaging.arrays`. Six or more
channels are color followed by a TIFF's extra channels.
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from synth.imaging.arrays import ImageArray, ImageLike, as_image_array
from synth.imaging.io.decoding import decode_file, decode_thumbnail, read_size_from_header
from synth.imaging.io.formats import check_format, encode_file
from synth.imaging.io.metadata import Metadata as Metadata
from synth.imaging.io.metadata import Picture as Picture
from synth.runtime.atomic_write import write_atomically
from synth.runtime.errors import InputError

IMAGE_EXTENSIONS = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".tif", ".tiff", ".webp", ".avif", ".tga", ".bmp"}
IMAGE_EXTENSIONS |= {".gif", ".dds", ".exr", ".hdr", ".heic", ".heif", ".hif"}
"""The extensions that count as images in a directory. An explicitly named file is identified by its content."""


def read_picture(path: str | os.PathLike[str]) -> Picture:
    """Read an image file, detecting the format from its content rather than its extension.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Picture
        The upright `pixels` at the file's bit depth, the `metadata` that remains valid after an edit, and the dropped
        content in `left_out`.

    Raises
    ------
    InputError
        If the file cannot be read or decoded. The message names the file and the cause.

    Examples
    --------
    >>> from synth.runtime.assets import ASSETS_DIRECTORY
    >>> read_picture(ASSETS_DIRECTORY / "materials/stone_wall/height.png").pixels.dtype
    dtype('uint16')
    """
    with _translate_read_errors(path), Path(path).open("rb") as file:
        return decode_file(file if file.seekable() else io.BytesIO(file.read()), str(path))


def decode_picture(data: bytes, name: str = "the picture") -> Picture:
    """Decode the bytes of an image file, as `read_picture` does.

    Parameters
    ----------
    data : bytes
    name : str, default "the picture"
        The name used in error messages.

    Returns
    -------
    Picture
    """
    with _translate_read_errors(name):
        return decode_file(io.BytesIO(data), name)


def read_thumbnail(path: str | os.PathLike[str], min_size_px: int) -> tuple[ImageArray, tuple[int, int]]:
    """Decode at reduced resolution, with at least `min_size_px` pixels per axis unless the image is smaller.

    Return upright 8-bit sRGB `(H, W, 3)` with the original aspect ratio, and the full upright `(height, width)`.
    """
    with _translate_read_errors(path), Path(path).open("rb") as file:
        return decode_thumbnail(file, str(path), min_size_px)


def read_stored_size(path: Path) -> tuple[int, int] | None:
    """Return `(width, height)` before EXIF orientation, from the header. Return None if it cannot be read there."""
    with suppress(InputError), _translate_read_errors(path), path.open("rb") as file:
        return read_size_from_header(file, str(path))
    return None


def write_picture(
    path: str | os.PathLike[str],
    pixels: ImageLike,
    metadata: Metadata | None = None,
    *,
    replace: bool = True,
    quality: int | None = None,
) -> Path:
    """Write an image file atomically, in the format of its extension.

    Parameters
    ----------
    path : str or path
    pixels : (H, W) or (H, W, C) array of uint8, uint16 or float, or a Pillow image
    metadata : Metadata, optional
        The metadata of the edited image, or `Metadata.for_texture()` of an example. An HDR gain map in it is
        inpainted wherever `pixels` differs from that image; see also `Metadata.with_hole`.
    replace : bool, default True
        Overwrite an existing file. If False, a number is added to the new file's name.
    quality : int, optional
        From 1 to 100, for JPEG, AVIF and WebP, which it makes lossy. By default, JPEG output from JPEG input reuses the
        quantization tables; other JPEG has quality 95, AVIF has 90, and WebP is lossless.

    Returns
    -------
    Path
        The file that was written.

    Raises
    ------
    InputError
        If the format cannot store the bit depth, transparency, CMYK or size, or the file cannot be written.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from synth.runtime.assets import ASSETS_DIRECTORY
    >>> photo = read_picture(ASSETS_DIRECTORY / "photos/rocket.jpg")
    >>> with TemporaryDirectory() as directory:
    ...     write_picture(f"{directory}/mirrored.jpg", photo.pixels[:, ::-1], photo.metadata, quality=80).name
    'mirrored.jpg'
    """
    path, image, output_metadata = Path(path), as_image_array(pixels), metadata or Metadata()
    check_format(path, image, output_metadata, quality)
    return write_atomically(
        path, lambda file: encode_file(file, path.suffix, image, output_metadata, quality), replace=replace
    )


def encode_picture(
    pixels: ImageLike, extension: str, metadata: Metadata | None = None, *, quality: int | None = None
) -> bytes:
    """Encode an image in memory, as `write_picture` does.

    Parameters
    ----------
    pixels, metadata, quality
        As for `write_picture`.
    extension : str
        Names the format, such as ".png".

    Returns
    -------
    bytes

    Examples
    --------
    >>> import numpy as np
    >>> decode_picture(encode_picture(np.zeros((2, 3), np.uint16), ".png")).pixels.shape
    (2, 3)
    """
    file, image, output_metadata = io.BytesIO(), as_image_array(pixels), metadata or Metadata()
    check_format(Path(f"picture{extension}"), image, output_metadata, quality)
    encode_file(file, extension, image, output_metadata, quality)
    return file.getvalue()


def list_image_files(directory: Path) -> list[Path]:
    """Return the sorted image files directly in `directory`, excluding hidden files."""
    candidates = (
        path
        for path in directory.iterdir()
        if path.suffix.lower() in IMAGE_EXTENSIONS and not path.name.startswith(".")
    )
    return sorted(path for path in candidates if not path.is_dir())


@contextmanager
def _translate_read_errors(name: object) -> Iterator[None]:
    """Convert decoder and I/O exceptions to an `InputError` that names the file."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # decoders raise all kinds of errors on damaged files
        cause = getattr(error, "strerror", None) or f"the file is damaged or incomplete ({str(error).strip()})"
        raise InputError(f"cannot read {name}: {' '.join(cause.split())}") from error
