"""The output formats and their capabilities."""

from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from synth.imaging.arrays import (
    SAMPLE_DTYPES,
    ImageArray,
    get_white_level,
    has_alpha,
    has_extra_channels,
    is_cmyk,
    to_pillow,
)
from synth.imaging.io import exr, hdr_jpeg, oiio, png
from synth.imaging.io.metadata import Metadata
from synth.runtime.errors import InputError, format_argument
from synth.runtime.validation import check_integer


class _Format(NamedTuple):
    """The capabilities of an output format."""

    name: str
    dtypes: tuple[str, ...]
    capabilities: str  # fields of `Metadata`, and "alpha" and "cmyk"
    max_size_px: int = 2**31 - 1
    is_lossy: bool = False  # also when no quality is given


_UINT8_ONLY = ("uint8",)
_JPEG = _Format("JPEG", _UINT8_ONLY, "cmyk icc exif xmp iptc dpi comment gain_map", 65500, is_lossy=True)
_TIFF = _Format("TIFF", SAMPLE_DTYPES, "alpha cmyk icc exif xmp iptc dpi")
_FORMATS = {
    ".png": _Format("PNG", ("uint8", "uint16"), "alpha icc exif xmp iptc dpi text png_color"),
    ".tif": _TIFF,
    ".tiff": _TIFF,
    ".exr": _Format("EXR", ("float16", "float32"), "alpha exr", oiio.MAX_SIZE_PX),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": _Format("WebP", _UINT8_ONLY, "alpha icc exif xmp", 16383),
    ".avif": _Format("AVIF", _UINT8_ONLY, "alpha icc exif xmp", 16384, is_lossy=True),
    ".tga": _Format("TGA", _UINT8_ONLY, "alpha", 65535),
    ".bmp": _Format("BMP", _UINT8_ONLY, "dpi"),
}
_FIELD_LABELS = {
    "icc": "color profile",
    "png_color": "gamma and color tags",
    "exif": "EXIF",
    "xmp": "XMP",
    "iptc": "IPTC",
    "dpi": "resolution",
    "text": "text fields",
    "exr": "EXR attributes",
    "comment": "comment",
    "gain_map": "HDR gain map (.jpg keeps it)",
}
_MAX_JPEG_METADATA_BYTES = 64000  # bytes of EXIF, XMP or IPTC that fit, with a margin for the gain map's XMP directory
_MAX_QUALITY = 100

WRITABLE_EXTENSIONS = tuple(_FORMATS)
LOSSY_EXTENSIONS = (".jpg", ".jpeg", ".webp", ".avif")
"""The extensions that accept `quality`."""


def select_lossless_extension(image: ImageArray, metadata: Metadata) -> str:
    """Return `.png` (`.exr` for EXR input) if that format can store `image` losslessly, and otherwise `.tif`."""
    preferred = ".png" if metadata.exr is None else ".exr"
    return ".tif" if _find_unsupported_feature(_FORMATS[preferred], image, metadata) else preferred


def check_format(path: Path, image: ImageArray, metadata: Metadata, quality: int | None = None) -> list[str]:
    """Raise `InputError` if the format of `path` cannot store `image` or `quality` is invalid.

    Return warnings about dropped metadata and lossy compression.
    """
    file_format = _FORMATS.get(path.suffix.lower())
    if not file_format:
        raise InputError(f"cannot write {path}: the extension must be one of {' '.join(_FORMATS)}")
    if unsupported := _find_unsupported_feature(file_format, image, metadata):
        alternative = select_lossless_extension(image, metadata)
        raise InputError(f"cannot write {path}: {file_format.name} cannot hold {unsupported}; use {alternative}")
    if quality is not None:
        if check_integer(quality, format_argument("quality")) > _MAX_QUALITY:
            raise InputError(f"{format_argument('quality')} must be from 1 to {_MAX_QUALITY}, got {quality}")
        if path.suffix.lower() not in LOSSY_EXTENSIONS:
            raise InputError(
                f"cannot write {path}: {format_argument('quality')} is for JPEG, WebP and AVIF, not {file_format.name}"
            )
    metadata = metadata.migrate_fields(file_format.capabilities.split())
    dropped_fields = [
        name for name in _FIELD_LABELS if getattr(metadata, name) and not _supports_field(file_format, metadata, name)
    ]
    if metadata.icc and "icc" not in dropped_fields:  # the profile supersedes the color tags
        dropped_fields = [name for name in dropped_fields if name != "png_color"]
    warnings = (
        [f"{file_format.name} cannot store the {', '.join(_FIELD_LABELS[name] for name in dropped_fields)}"]
        if dropped_fields
        else []
    )
    return warnings + [f"{file_format.name} is lossy, so every pixel may change a little"] * (
        file_format.is_lossy or bool(quality)
    )


def _supports_field(file_format: _Format, metadata: Metadata, name: str) -> bool:
    """Return whether the format can store the `metadata` field `name`."""
    if file_format is _JPEG and name in ("exif", "xmp", "iptc"):
        return len(getattr(metadata, name) or b"") <= _MAX_JPEG_METADATA_BYTES
    if (file_format.name, name) == ("EXR", "icc"):  # the profile was derived from this attribute
        return any(attribute[0] == "chromaticities" for attribute in metadata.exr or ())
    return name in file_format.capabilities.split()


def _find_unsupported_feature(file_format: _Format, image: ImageArray, metadata: Metadata) -> str | None:
    """Describe the first property of `image` that the format cannot store, or return None."""
    if has_extra_channels(image) and file_format is not _TIFF:
        return "extra channels"
    if image.dtype.name not in file_format.dtypes:
        if metadata.integer_dtype and image.dtype.kind == "f":
            return f"{metadata.integer_dtype} values"
        return f"{8 * image.itemsize}-bit {'float' if image.dtype.kind == 'f' else 'integer'} values"
    if is_cmyk(image) and "cmyk" not in file_format.capabilities:
        return "CMYK"
    if max(image.shape[:2]) > file_format.max_size_px:
        return f"more than {file_format.max_size_px} pixels per side"
    if has_alpha(image) and file_format is not _TIFF:
        supports_alpha = "alpha" in file_format.capabilities and metadata.is_premultiplied == (
            file_format.name == "EXR"
        )
        if not supports_alpha and image[..., -1].min() < get_white_level(image):
            alpha = "premultiplied alpha" if metadata.is_premultiplied else "straight alpha"
            return alpha if "alpha" in file_format.capabilities else "transparency"
    return None


def encode_file(
    file: BinaryIO, extension: str, image: ImageArray, metadata: Metadata, quality: int | None = None
) -> None:
    """Encode an image that has passed `check_format`."""
    file_format = _FORMATS[extension.lower()]
    image = _adapt_channels(file_format, image, metadata)
    metadata = metadata.migrate_fields(file_format.capabilities.split())
    cleared_fields: dict[str, Any] = {
        name: getattr(Metadata(), name) for name in _FIELD_LABELS if not _supports_field(file_format, metadata, name)
    }
    metadata = replace(metadata, **cleared_fields).adapt_to_image(image)
    match file_format.name:
        case "PNG":
            png.write_png(file, image, metadata)
        case "JPEG":
            hdr_jpeg.write_jpeg(file, image, metadata, quality and int(quality))
        case "EXR":
            exr.write_exr(file, image, metadata)
        case "TIFF":
            from synth.imaging.io import tiff

            tiff.write_tiff(file, image, metadata)
        case _:
            to_pillow(image).save(
                file, file_format.name, **_make_pillow_options(file_format, metadata, quality and int(quality))
            )


def _adapt_channels(file_format: _Format, image: ImageArray, metadata: Metadata) -> ImageArray:
    """Drop unsupported alpha, restore an all-zero alpha, and expand gray to RGB where the format requires it."""
    if "alpha" not in file_format.capabilities:
        return image[..., :-1] if has_alpha(image) else image
    if metadata.blank_alpha and not has_alpha(image):
        image = np.dstack([image, np.zeros(image.shape[:2], image.dtype)])
    # These store gray as RGB.
    if file_format.name in ("WebP", "AVIF") and (channels := np.atleast_3d(image)).shape[2] < 3:
        return np.take(channels, [0, 0, 0, 1] if has_alpha(image) else [0, 0, 0], axis=2)
    return image


def _make_pillow_options(file_format: _Format, metadata: Metadata, quality: int | None) -> dict[str, Any]:
    """Return the metadata and codec keyword arguments of Pillow's `Image.save` for `file_format`."""
    metadata_options = {"exif": metadata.exif, "xmp": metadata.xmp, "dpi": metadata.dpi, "icc_profile": metadata.icc}
    lossless = {"lossless": True, "quality": 25, "method": 1}  # here "quality" is effort
    codec_options: dict[str, dict[str, Any]] = {
        "AVIF": {"quality": quality or 90, "subsampling": "4:4:4", "speed": 8},
        "WebP": {"exact": True, **({"quality": quality} if quality else lossless)},
    }
    return {name: value for name, value in metadata_options.items() if value} | codec_options.get(file_format.name, {})
