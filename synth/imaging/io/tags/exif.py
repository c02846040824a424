"""EXIF, and the same tags in a TIFF file."""

import io
import re

from PIL.ExifTags import GPSTAGS, Base, Interop

from synth.imaging.io import dropped_content
from synth.imaging.io.tags.ifd import EXIF_IFD, GPS_IFD, IFD, INTEROP_IFD, pack_tags, read_tags
from synth.imaging.io.tags.scope import Scope

SIGNATURE = b"Exif\0\0"

CAPTURE_TAG_NAMES = """
    ExifVersion FlashPixVersion ComponentsConfiguration ColorSpace Gamma FileSource SceneType
    DateTimeOriginal DateTimeDigitized OffsetTime OffsetTimeOriginal OffsetTimeDigitized
    SubsecTime SubsecTimeOriginal SubsecTimeDigitized
    ExposureTime FNumber ExposureProgram ExposureMode ExposureIndex ExposureBiasValue ShutterSpeedValue ApertureValue
    BrightnessValue MaxApertureValue MeteringMode LightSource Flash FlashEnergy WhiteBalance GainControl
    ISOSpeedRatings SensitivityType StandardOutputSensitivity RecommendedExposureIndex ISOSpeed SpectralSensitivity
    FocalLength FocalLengthIn35mmFilm DigitalZoomRatio SubjectDistance SubjectDistanceRange
    FocalPlaneXResolution FocalPlaneYResolution FocalPlaneResolutionUnit SensingMethod CFAPattern
    CustomRendered SceneCaptureType Contrast Saturation Sharpness CompositeImage
    AmbientTemperature Humidity Pressure WaterDepth Acceleration CameraElevationAngle
    CameraOwnerName BodySerialNumber LensSpecification LensMake LensModel LensSerialNumber
""".split()  # noqa: SIM905
"""The tags of the Exif directory that are kept. XMP has most of them under the same names."""

_IMAGE_TITLE = 42038  # this and the next two are from EXIF 3.0
_PHOTOGRAPHER = 42039
_IMAGE_EDITOR = 42040
_TEXTURE_FORMAT = 33302  # Pixar's tag, which names the projection of an environment map
_CREDIT_TAGS = {Base.Artist, Base.Copyright, Base.XPAuthor, _PHOTOGRAPHER, _IMAGE_EDITOR}
_DESCRIPTION_TAGS = {
    Base.ImageDescription,
    Base.DocumentName,
    Base.UserComment,
    _IMAGE_TITLE,
    Base.XPTitle,
    Base.XPComment,
    Base.XPKeywords,
    Base.XPSubject,
}
_CAPTURE_TAGS = {
    Base.Make,
    Base.Model,
    Base.Software,
    Base.DateTime,
    Base.HostComputer,
    Base.Rating,
    Base.RatingPercent,
}
# TIFF writers store the array layout in ImageDescription. It would make readers misinterpret the output file.
_LAYOUT_DESCRIPTION = re.compile(rb'\{"shape":|shape=\(|ImageJ=|SCIFIO=|Aperio |<\?xml|<OME')
_RESOLUTION_TAGS = (Base.XResolution, Base.YResolution)
_DISPLAY_TAGS = {*_RESOLUTION_TAGS, Base.ResolutionUnit, Base.WhitePoint, Base.PrimaryChromaticities}
_CHILD_TAGS: dict[int, set[int]] = {
    EXIF_IFD: {Base[name] for name in CAPTURE_TAG_NAMES} | _CREDIT_TAGS | _DESCRIPTION_TAGS,
    GPS_IFD: set(GPSTAGS),
    INTEROP_IFD: {Interop.InteropIndex, Interop.InteropVersion},
}
_TAG_WARNINGS: dict[int, str] = {
    Base.MakerNote: "the camera maker's notes (they can hold previews and faces)",
    34735: "the GeoTIFF position",
    37724: "the Photoshop layers",
    52545: dropped_content.CREDENTIALS_WARNING,
}
_UNCALIBRATED = 0xFFFF  # a value of ColorSpace
_ADOBE_RGB = 2  # a nonstandard value of ColorSpace, which Sony writes


def parse_block(block: bytes | None) -> IFD:
    """Parse an EXIF block, with or without its signature. Return an empty IFD if `block` is empty or None."""
    block = (block or b"").removeprefix(SIGNATURE).removeprefix(SIGNATURE)  # some writers double it
    return read_tags(io.BytesIO(block)) if block else IFD()


def serialize_in_scope(root: IFD, scope: Scope, is_transposed: bool = False) -> bytes | None:
    """Serialize the tags that are valid within `scope`, or return None. `is_transposed` swaps the resolutions."""
    allowed_tags = _CREDIT_TAGS | _CAPTURE_TAGS | _DESCRIPTION_TAGS if scope >= Scope.CAPTURE else set(_CREDIT_TAGS)
    if _LAYOUT_DESCRIPTION.match(root.get_bytes(Base.ImageDescription)):
        allowed_tags.discard(Base.ImageDescription)
    if scope >= Scope.GEOMETRY and b"Environment" in root.get_bytes(_TEXTURE_FORMAT):
        allowed_tags.add(_TEXTURE_FORMAT)
    children = _filter_children(root, _CHILD_TAGS if scope >= Scope.CAPTURE else {EXIF_IFD: _CREDIT_TAGS})
    if not children and allowed_tags.isdisjoint(root.tags):
        return None
    swapped: dict[int, int] = dict(zip(_RESOLUTION_TAGS, _RESOLUTION_TAGS[::-1], strict=True)) if is_transposed else {}
    tags = {
        swapped.get(tag_id, tag_id): tag for tag_id, tag in root.tags.items() if tag_id in allowed_tags | _DISPLAY_TAGS
    }
    return SIGNATURE + pack_tags(IFD(root.byte_order, tags, children))


def _filter_children(parent: IFD, allowed_tags: dict[int, set[int]]) -> dict[int, IFD]:
    """Return the child IFDs recursively reduced to `allowed_tags`, omitting empty ones."""
    children = {}
    for child_id, child in parent.children.items():
        tags = {tag_id: tag for tag_id, tag in child.tags.items() if tag_id in allowed_tags.get(child_id, ())}
        if (descendants := _filter_children(child, allowed_tags)) or tags:
            children[child_id] = IFD(child.byte_order, tags, descendants)
    return children


def list_warnings(root: IFD) -> list[str]:
    """Return warnings for significant dropped tags and for damage."""
    tags = root.tags | root.children.get(EXIF_IFD, IFD()).tags
    warnings = [_TAG_WARNINGS[tag_id] for tag_id in tags if tag_id in _TAG_WARNINGS]
    if root.is_damaged:
        warnings.append("the damaged part of its EXIF" if root.tags else "its EXIF, which is damaged")
    return warnings


def get_dpi(root: IFD) -> tuple[float, float] | None:
    """Return the horizontal and vertical dots per inch, or None if they are missing or malformed.

    Both are 0 if the resolution unit is neither inches nor centimeters.
    """
    units_per_inch = {(): 1.0, (2,): 1.0, (3,): 2.54}.get(tuple(root.get_values(Base.ResolutionUnit)), 0)
    try:
        x_dpi, y_dpi = (
            units_per_inch * numerator / denominator
            for numerator, denominator in map(root.get_values, _RESOLUTION_TAGS)
        )
    except ValueError, ZeroDivisionError:
        return None
    return x_dpi, y_dpi


def declares_adobe_rgb(root: IFD) -> bool:
    """Return whether EXIF declares Adobe RGB. Cameras embed no profile for it, but mark a DCF option file (R03)."""
    exif_ifd = root.children.get(EXIF_IFD, IFD())
    interop_index = exif_ifd.children.get(INTEROP_IFD, IFD()).get_bytes(Interop.InteropIndex)
    color_space = exif_ifd.get_values(Base.ColorSpace)
    return color_space == [_ADOBE_RGB] or (color_space in ([], [_UNCALIBRATED]) and interop_index.startswith(b"R03"))
