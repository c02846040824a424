"""16-bit and float images through OpenImageIO, which is imported lazily and reads only named files.

Its attributes, such as the thread count, are process-wide, so they are left to the host program.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np

from synth.imaging.arrays import SAMPLE_DTYPES, ImageArray, from_inks
from synth.imaging.io import dropped_content
from synth.imaging.io.metadata import Picture
from synth.runtime.errors import InputError
from synth.runtime.limits import check_image_size

MAX_SIZE_PX = 10**6  # libpng's limit, and a little under OpenImageIO's

_FLOAT_TYPES = {"half", "float", "double"}


def make_size_limit_error(name: str) -> InputError:
    return InputError(f"{name} is over the limit of {MAX_SIZE_PX:,} pixels per side for 16-bit and float images")


@contextmanager
def open_image_input(file: BinaryIO, name: str, *, raw_color: bool = False) -> Iterator[Any]:
    """Open an `ImageInput` that returns the stored values, without premultiplying alpha.

    `raw_color` disables the conversion of CMYK to RGB. `name` is used in error messages.
    """
    import OpenImageIO

    config = OpenImageIO.ImageSpec()
    config["oiio:UnassociatedAlpha"] = 1
    config["oiio:RawColor"] = int(raw_color)
    with _ensure_named_file(file) as path:
        reader = OpenImageIO.ImageInput.open(path, config)
        try:
            if not reader:
                raise OSError(OpenImageIO.geterror())
            yield reader
        except OSError as error:
            if "limits:resolution" in str(error):
                raise make_size_limit_error(name) from error
            raise OSError(str(error).replace(path, name)) from error
        finally:
            if reader:
                reader.geterror()  # an unfetched error is printed at exit
                reader.close()


def read_image(file: BinaryIO, name: str, color_channel_count: int | None = None) -> Picture:
    """Read the stored values without applying the orientation. `color_channel_count` is inferred if None."""
    with open_image_input(file, name, raw_color=color_channel_count == 4) as reader:
        spec = reader.spec(0)
        alpha_indices = [spec.alpha_channel] if spec.alpha_channel > 0 and color_channel_count != 4 else []
        color_channel_count = color_channel_count or (3 if spec.nchannels - len(alpha_indices) >= 3 else 1)
        image, warnings = read_channels(reader, 0, [*range(color_channel_count), *alpha_indices], name)
        warnings += [dropped_content.EXTRA_FRAMES_WARNING] * reader.seek_subimage(1, 0)
    return Picture(from_inks(image) if color_channel_count == 4 else image, left_out=tuple(warnings))


def read_channels(reader: Any, part_index: int, channel_indices: list[int], name: str) -> tuple[ImageArray, list[str]]:
    """Read `channel_indices` of one subimage, and return the image and warnings.

    Signed and 32-bit integers become floats of the same value.
    """
    spec = reader.spec(part_index)
    check_image_size(spec.height, spec.width, name)
    types = {str(spec.channelformat(channel)) for channel in channel_indices}
    if len(types) > 1 and not types <= _FLOAT_TYPES:
        raise InputError(f"cannot read {name}: its channels mix the sample types {', '.join(sorted(types))}")
    first, stop = min(channel_indices), max(channel_indices) + 1
    image = reader.read_image(part_index, 0, first, stop, "float" if len(types) > 1 else types.pop())
    if image is None:
        raise OSError(reader.geterror())
    if channel_indices != list(range(first, stop)):
        image = np.take(image, np.subtract(channel_indices, first), axis=2)
    warnings = []
    if image.dtype.name not in SAMPLE_DTYPES:
        warnings.append(f"the {image.dtype} sample type (the result is float, with the same values)")
        image = image.astype(np.promote_types(image.dtype, np.float32))
    return image[..., 0] if len(channel_indices) == 1 else image, warnings


@contextmanager
def _ensure_named_file(file: BinaryIO) -> Iterator[str]:
    """Yield the path of `file` if OpenImageIO can open it, and otherwise that of a temporary copy."""
    name = getattr(file, "name", None)
    if isinstance(name, str) and name.isprintable() and "?" not in name and Path(name).is_file():
        yield name
        return
    with TemporaryDirectory() as directory:
        path = Path(directory, "picture")
        with path.open("wb") as copy:
            file.seek(0)
            shutil.copyfileobj(file, copy)
        yield str(path)
