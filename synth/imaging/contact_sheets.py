"""Visualization of results: contact sheets and animations."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from synth.imaging.arrays import ImageArray
from synth.imaging.color import to_display
from synth.imaging.interpolation import limit_shape, resize_uint8
from synth.runtime.atomic_write import write_atomically
from synth.runtime.errors import InputError

_PADDING_PX = 8
_CAPTION_HEIGHT_PX = 26
_FONT_SIZE_PX = 15
_MIN_CELL_WIDTH_PX = 160  # wide enough for a caption
_BACKGROUND_COLOR = (32, 32, 32)
_TEXT_COLOR = (235, 235, 235)
_ANIMATION_FORMATS: dict[str, tuple[str, dict[str, Any]]] = {
    ".gif": ("GIF", {}),
    ".webp": ("WEBP", {"quality": 90, "method": 0}),
    ".png": ("PNG", {"compress_level": 1}),
    ".apng": ("PNG", {"compress_level": 1}),
}


def make_contact_sheet(
    images: Sequence[ImageArray], captions: Sequence[str] = (), icc: bytes | None = None, *, max_size_px: int = 640
) -> ImageArray:
    """Arrange `images` in a grid, each downscaled to at most `max_size_px`, and return it as 8-bit sRGB.

    `captions` defaults to 1, 2, 3, and so on.
    """
    thumbnails = [_make_thumbnail(image, icc, max_size_px) for image in images]
    width = max(_MIN_CELL_WIDTH_PX, *(thumbnail.width for thumbnail in thumbnails)) + _PADDING_PX
    height = max(thumbnail.height for thumbnail in thumbnails) + _CAPTION_HEIGHT_PX + _PADDING_PX
    column_count = len(thumbnails) if len(thumbnails) <= 3 else math.ceil(math.sqrt(len(thumbnails)))
    sheet = Image.new(
        "RGB",
        (column_count * width + _PADDING_PX, math.ceil(len(thumbnails) / column_count) * height + _PADDING_PX),
        _BACKGROUND_COLOR,
    )
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(_FONT_SIZE_PX)
    for index, thumbnail in enumerate(thumbnails):
        left, top = _PADDING_PX + index % column_count * width, _PADDING_PX + index // column_count * height
        caption = " ".join(captions[index].split()) if captions else str(index + 1)
        while draw.textlength(caption, font) > width - _PADDING_PX:
            caption = caption[:-4] + "..."
        sheet.paste(thumbnail, (left, top))
        draw.text((left, top + thumbnail.height + _CAPTION_HEIGHT_PX // 2), caption, _TEXT_COLOR, font, anchor="lm")
    return np.array(sheet)


def check_animation_format(path: Path) -> None:
    """Raise `InputError` if the extension of `path` is not that of an animation format."""
    if path.suffix.lower() not in _ANIMATION_FORMATS:
        raise InputError(f"cannot write {path}: an animation's extension must be one of {' '.join(_ANIMATION_FORMATS)}")


def write_animation(
    path: str | os.PathLike[str],
    frames: Iterable[ImageArray],
    icc: bytes | None = None,
    *,
    seconds: float = 5,
    max_size_px: int = 768,
    replace: bool = True,
) -> Path:
    """Write a looping GIF, WebP or PNG that plays for `seconds` and then pauses on its last frame.

    Each frame is copied on arrival and downscaled to at most `max_size_px`, so a generator may reuse one array.
    """
    path = Path(path)
    check_animation_format(path)
    format_name, options = _ANIMATION_FORMATS[path.suffix.lower()]
    images = [_make_thumbnail(frame, icc, max_size_px) for frame in frames]
    if format_name == "GIF":  # A global palette avoids flicker and lets GIF store only the changed pixels.
        first_and_last = Image.fromarray(np.vstack([np.asarray(images[0]), np.asarray(images[-1])]))
        palette = first_and_last.quantize(255, Image.Quantize.FASTOCTREE)
        images = [image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images]
    min_frame_ms, last_frame_ms = 20, 1500  # browsers slow down shorter frames
    durations = [max(min_frame_ms, round(1000 * seconds / len(images)))] * (len(images) - 1) + [last_frame_ms]
    options = options | {"save_all": True, "append_images": images[1:], "duration": durations, "loop": 0}
    return write_atomically(path, lambda file: images[0].save(file, format_name, **options), replace=replace)


def _make_thumbnail(image: ImageArray, icc: bytes | None, max_size_px: int) -> Image.Image:
    """Convert `image` to 8-bit sRGB and downscale it to at most `max_size_px`."""
    stride = max(1, max(image.shape[:2]) // (3 * max_size_px))  # keeps at least 9 samples per pixel
    srgb = to_display(image[::stride, ::stride], icc)
    return Image.fromarray(resize_uint8(srgb, limit_shape(srgb.shape, max_size_px), Image.Resampling.LANCZOS))
