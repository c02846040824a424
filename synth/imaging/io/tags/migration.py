"""Copies descriptive and rights fields between containers, for an output format that lacks the input's container.

XMP is the common representation, as in the Metadata Working Group's guidelines.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from PIL.ExifTags import Base

from synth.imaging.io.tags import attributes, exif, iptc, xmp

type ExrAttribute = tuple[str, str, Any]


class _Field(NamedTuple):
    """One descriptive or rights field, with its name or ID in each metadata container."""

    xmp_name: str
    array_type: str = ""  # "Alt", "Bag" or "Seq"; empty for a simple value
    iptc_dataset: int | None = None  # in record 2
    keys: tuple[str, ...] = ()  # of PNG text and EXR attributes; the first is written
    exif_tag: int | None = None


_FIELDS = (
    _Field("dc:title", "Alt", 5, ("Title", "DocumentName"), Base.DocumentName),
    _Field("dc:description", "Alt", 120, ("ImageDescription", "Description", "Caption"), Base.ImageDescription),
    _Field("dc:subject", "Bag", 25, ("Keywords",)),
    _Field("dc:creator", "Seq", 80, ("Artist", "Author", "Creator"), Base.Artist),
    _Field("dc:rights", "Alt", 116, ("Copyright", "Rights"), Base.Copyright),
    _Field("xmpRights:UsageTerms", "Alt", None, ("License", "Licence", "Disclaimer")),
    _Field("xmpRights:WebStatement", keys=("WebStatement", "URL")),
    _Field("exif:UserComment", "Alt", None, ("Comment",)),
    _Field("photoshop:Credit", "", 110, ("Credit",)),
    _Field("photoshop:Headline", "", 105, ("Headline",)),
    _Field("photoshop:SupplementalCategories", "Bag", 20),
    _Field("photoshop:Category", "", 15),
    _Field("photoshop:Instructions", "", 40),
    _Field("photoshop:AuthorsPosition", "", 85),
    _Field("photoshop:City", "", 90),
    _Field("photoshop:State", "", 95),
    _Field("photoshop:Country", "", 101),
    _Field("photoshop:Source", "", 115),
    _Field("photoshop:CaptionWriter", "", 122),
    _Field("Iptc4xmpCore:SubjectCode", "Bag", 12),
    _Field("xmpRights:Owner", "Bag", 188),
    _Field("dc:description", "Alt", 121),
    _Field("dc:contributor", "Bag", 118),  # IPTC's contact is free text, which CreatorContactInfo cannot hold
)
_FIELDS_BY_KEY = {attributes.normalize_key(key): field for field in _FIELDS for key in field.keys}
_FIELDS_BY_DATASET = {(2, field.iptc_dataset): field for field in _FIELDS}
_PROJECTION, _EQUIRECTANGULAR = "GPano:ProjectionType", "equirectangular"
_LATLONG = ("textureformat", "string", "LatLong Environment")


def move_iptc_to_xmp(block: bytes | None, properties: list[Element]) -> bytes | None:
    """Add the datasets of `block` to `properties`. Return those that could not be added."""

    def try_move(key: tuple[int, int], value: bytes) -> bool:
        return _add_value(properties, _FIELDS_BY_DATASET.get(key), attributes.decode_text(value))

    return iptc.filter_datasets(block, lambda key, value: not try_move(key, value))


def move_text_to_xmp(text: dict[str, str], properties: list[Element]) -> dict[str, str]:
    """Add the items of `text` to `properties`. Return those that could not be added."""
    return {key: value for key, value in text.items() if not _add_value(properties, _find_field(key), value)}


def move_exr_to_xmp(exr_attributes: Iterable[ExrAttribute], properties: list[Element]) -> tuple[ExrAttribute, ...]:
    """Add `exr_attributes` to `properties`. Return those that could not be added."""

    def try_move(name: str, type_name: str, value: Any) -> bool:
        if (name, type_name, value) == _LATLONG:
            return _add_value(properties, _Field(_PROJECTION), _EQUIRECTANGULAR)
        return type_name == "string" and _add_value(properties, _find_field(name), value)

    return tuple(attribute for attribute in exr_attributes if not try_move(*attribute))


def make_exr_attributes(properties: list[Element], exif_block: bytes | None) -> tuple[ExrAttribute, ...]:
    """Return the EXR attributes for the XMP `properties`, with EXIF as the fallback for each field."""
    tags, exr_attributes = exif.parse_block(exif_block), []
    for field in _FIELDS:
        exif_value = attributes.decode_text(tags.get_bytes(field.exif_tag or 0))
        if field.keys and (value := "; ".join(xmp.get_values(properties, field.xmp_name)) or exif_value):
            exr_attributes.append((field.keys[0], "string", value))
    is_cropped = any(
        xmp.get_values(properties, f"GPano:CroppedAreaImage{size}")
        != xmp.get_values(properties, f"GPano:FullPano{size}")
        for size in ("WidthPixels", "HeightPixels")
    )
    is_latlong = xmp.get_values(properties, _PROJECTION) == [_EQUIRECTANGULAR] and not is_cropped
    return (*exr_attributes, *[_LATLONG] * is_latlong)


def _find_field(key: str) -> _Field | None:
    """Return the field for the PNG text keyword or EXR attribute name `key`, or None."""
    return _FIELDS_BY_KEY.get(attributes.normalize_key(key))


def _add_value(properties: list[Element], field: _Field | None, value: str) -> bool:
    """Merge `value` into the XMP `properties` as `field`. Return False if `field` is None or the value conflicts."""
    return field is not None and xmp.add_value(properties, field.xmp_name, field.array_type, value)
