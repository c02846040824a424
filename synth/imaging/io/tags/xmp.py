"""XMP, parsed as XML. A property is identified by its namespace URI, regardless of its prefix in the file."""

import re
from functools import cache
from itertools import chain
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring, tostring

from PIL.ExifTags import GPSTAGS

from synth.imaging.io import dropped_content
from synth.imaging.io.tags.exif import CAPTURE_TAG_NAMES
from synth.imaging.io.tags.scope import Scope

_NAMESPACES = {
    "xml": "http://www.w3.org/XML/1998/namespace",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "cc": "http://creativecommons.org/ns#",
    "plus": "http://ns.useplus.org/ldf/xmp/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpRights": "http://ns.adobe.com/xap/1.0/rights/",
    "xmpMM": "http://ns.adobe.com/xap/1.0/mm/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "crs": "http://ns.adobe.com/camera-raw-settings/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "exifEX": "http://cipa.jp/exif/1.0/",
    "aux": "http://ns.adobe.com/exif/1.0/aux/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "MP": "http://ns.microsoft.com/photo/1.2/",
    "GPano": "http://ns.google.com/photos/1.0/panorama/",
    "GSpherical": "http://ns.google.com/videos/1.0/spherical/",
    "dcterms": "http://purl.org/dc/terms/",
    "ccLegacy": "http://web.resource.org/cc/",
    "pdf": "http://ns.adobe.com/pdf/1.3/",
    "xmpDM": "http://ns.adobe.com/xmp/1.0/DynamicMedia/",
    "xmpPLUS": "http://ns.adobe.com/xap/1.0/PLUS/",
    "pur": "http://prismstandard.org/namespaces/prismusagerights/2.1/",
    "prl": "http://prismstandard.org/namespaces/prl/2.1/",
    "prism": "http://prismstandard.org/namespaces/basic/2.0/",
    "dex": "http://ns.optimasc.com/dex/1.0/",
    "acdsee": "http://ns.acdsee.com/iptc/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "mediapro": "http://ns.iview-multimedia.com/mediapro/1.0/",
    "MicrosoftPhoto": "http://ns.microsoft.com/photo/1.0/",
    "mwg-kw": "http://www.metadataworkinggroup.com/schemas/keywords/",
    "hdrgm": "http://ns.adobe.com/hdr-gain-map/1.0/",
    "Container": "http://ns.google.com/photos/1.0/container/",
    "Item": "http://ns.google.com/photos/1.0/container/item/",
    "apdi": "http://ns.apple.com/pixeldatainfo/1.0/",
    "HDRGainMap": "http://ns.apple.com/HDRGainMap/1.0/",
    "HDRToneMap": "http://ns.apple.com/HDRToneMap/1.0/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
}
_PREFIXES = {uri.rstrip("/"): prefix for prefix, uri in _NAMESPACES.items()}  # writers differ on the final slash
_EXIF_NAMES = " ".join(
    [*CAPTURE_TAG_NAMES, *GPSTAGS.values(), "PhotographicSensitivity Fired Return Mode Function RedEyeMode"]
)
# Structure fields are listed like properties, because a property is kept only if all its parts are allowed.
# Each name is a regular expression.
_ALLOWLIST = {
    Scope.CREDIT: {
        "xml": "lang",
        "rdf": "Alt Bag Seq li Description parseType resource value type datatype",
        "dc": "creator contributor publisher rights",
        **dict.fromkeys(("cc", "ccLegacy", "plus", "xmpPLUS", "xmpRights", "pur", "prl"), ".+"),
        "dcterms": "creator contributor publisher rights rightsHolder license accessRights dateCopyrighted",
        "xmp": "Author Identifier",
        "pdf": "Author Creator Copyright Marked",
        "xmpDM": "artist copyright",
        "prism": "copyright.*",
        "dex": "licensetype",
        "acdsee": "author",
        "Iptc4xmpExt": """Creator Contributor Name Identifier Role CopyrightYear .*RightsExpr.*
            DigitalSourceType""",
        "photoshop": "AuthorsPosition Credit Source",
        "tiff": "Artist Copyright",
        "exifEX": "Photographer ImageEditor",
        "Iptc4xmpCore": """CreatorContactInfo CiAdrExtadr CiAdrCity CiAdrRegion CiAdrPcode CiAdrCtry CiEmailWork
            CiTelWork CiUrlWork""",
    },
    Scope.CAPTURE: {
        "dc": "date title description subject source identifier",
        "dcterms": "title description subject",
        "pdf": "Title Subject Keywords",
        "lr": "hierarchicalSubject weightedFlatSubject",
        "mwg-kw": "Keywords Hierarchy Keyword Applied Children",
        "acdsee": "caption categories keywords notes",
        "digiKam": "TagsList CaptionsAuthorNames",
        "prism": "keyword subtitle",
        "xmpDM": "comment logComment",
        "mediapro": "CatalogSets",
        "MicrosoftPhoto": "LastKeyword.+ Rating",
        "xmp": "Title Description Keywords Nickname CreateDate ModifyDate CreatorTool Rating Label",
        "photoshop": """Headline CaptionWriter Category SupplementalCategories DateCreated City State Country
            Instructions TransmissionReference Urgency""",
        "tiff": "ImageDescription Make Model Software DateTime",
        "exif": f"{_EXIF_NAMES} UserComment",
        "exifEX": f"{_EXIF_NAMES} ImageTitle",
        "aux": "Lens LensID LensInfo LensSerialNumber SerialNumber Firmware FlashCompensation ImageNumber OwnerName",
        "Iptc4xmpCore": "Location CountryCode Scene SubjectCode IntellectualGenre .+Accessibility",
        "Iptc4xmpExt": """LocationCreated LocationId LocationName Sublocation City ProvinceState CountryName
            CountryCode WorldRegion LocationShown Event Headline ArtworkOrObject AO.+ AboutCvTerm Cv.+""",
    },
    Scope.GEOMETRY: {"GPano": ".+", "GSpherical": ".+"},
}
_GAIN_MAP_PREFIXES = {"hdrgm", "apdi", "HDRGainMap", "HDRToneMap"}
CONTROL_CHARACTERS = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # not allowed in XML
# The warning for a dropped property. The first matching pattern applies.
_WARNINGS = {
    r"mwg-rs:|MP:|mediapro:People|Iptc4xmpExt:(Person|ImageRegion)": dropped_content.PERSON_TAGS_WARNING,
    r"xmp:Thumbnails": dropped_content.THUMBNAIL_WARNING,
    r"crs:|xmpMM:(History|Ingredients|Pantry)|photoshop:(History|DocumentAncestors)": (
        dropped_content.EDIT_HISTORY_WARNING
    ),
    # No warning for storage details of the input file, or for copies of EXIF.
    r"(rdf|tiff|exif|exifEX|aux|xmpMM|xmpNote|hdrgm|Container):|:about|dc:format|xmp:MetadataDate"
    r"|photoshop:(ColorMode|ICCProfile|.*Digest)": None,
}
_PACKET_TEMPLATE = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">{}</x:xmpmeta><?xpacket end="w"?>'
)
_MAX_DEPTH = 48  # element nesting; a keyword hierarchy uses up to four elements per level


def parse_packet(packet: bytes | None) -> list[Element] | None:
    """Return the properties of `packet`, whether stored as elements or attributes, or None if it is malformed.

    All names become `prefix:name`, with the prefixes of `_NAMESPACES`. ElementTree's own registry is process-wide.
    """
    if not (packet := (packet or b"").strip(b"\0 \t\r\n")):
        return []
    try:
        root = fromstring(packet)
    except ParseError, LookupError, ValueError:  # the last two indicate an unknown encoding
        return None
    properties = []
    for description in next(root.iter(f"{{{_NAMESPACES['rdf']}}}RDF"), ()):
        properties += [_make_element(name, text) for name, text in description.attrib.items()]
        properties += description
    for part in chain.from_iterable(map(Element.iter, properties)):
        part.tag = _to_prefixed_name(part.tag)
        part.attrib = {_to_prefixed_name(name): value for name, value in part.attrib.items()}
        part.text, part.tail = None if len(part) else part.text, None  # drop any text between elements
    return properties


def serialize_in_scope(properties: list[Element], scope: Scope) -> bytes | None:
    """Serialize the properties that are valid within `scope`. Return None if there are none."""
    return serialize_properties([element for element in properties if _is_in_scope(element, scope)])


def serialize_properties(properties: list[Element]) -> bytes | None:
    """Serialize `properties` as a packet, or return None if empty. All namespaces must be in `_NAMESPACES`."""
    if not properties:
        return None
    prefixes = set().union(*map(_collect_prefixes, properties)) - {"xml", "rdf"}
    root = Element("rdf:RDF", {"xmlns:rdf": _NAMESPACES["rdf"]})
    declared = {f"xmlns:{prefix}": _NAMESPACES[prefix] for prefix in sorted(prefixes)}
    description = SubElement(root, "rdf:Description", {"rdf:about": ""} | declared)
    for element in properties:
        if element.tag.startswith("hdrgm:") and not len(element):  # libultrahdr reads these only as attributes
            description.set(element.tag, element.text or "")
        else:
            description.append(element)
    return _PACKET_TEMPLATE.format(tostring(root, "unicode")).encode()


def get_values(properties: list[Element], name: str) -> list[str]:
    """Return the text of the property `name`, or of each of its array items."""
    elements = (part for element in properties if element.tag == name for part in element.iter())
    return [text for element in elements if (text := (element.text or "").strip())]


def add_value(properties: list[Element], name: str, array_type: str, value: str) -> bool:
    """Merge `value` into the property `name`. Return False if that is a simple property with a different value.

    `array_type` is "Alt", "Bag" or "Seq", or empty for a simple property.
    """
    value, existing_values = CONTROL_CHARACTERS.sub(" ", value).strip(), get_values(properties, name)
    if not value or value in existing_values:
        return True
    if existing_values and array_type in ("", "Alt"):
        if existing_values[0].startswith(value):  # IPTC truncates its copy
            return True
        if not array_type:
            return False
        value, existing_values = f"{existing_values[0]}\n{value}", []
    root = _make_element(name, None if array_type else value)
    properties[:] = [*(element for element in properties if element.tag != name), root]
    if array_type:
        attributes = {"xml:lang": "x-default"} if array_type == "Alt" else {}
        items = [_make_element("rdf:li", text, **attributes) for text in [*existing_values, value]]
        SubElement(root, f"rdf:{array_type}").extend(items)
    return True


def filter_gain_map_parameters(packet: bytes | None) -> bytes | None:
    """Reduce the packet of a gain map image to the parameters that a decoder needs."""
    parameters = [
        element
        for element in parse_packet(packet) or []
        if not element.tag.startswith("rdf:") and _collect_prefixes(element) <= {*_GAIN_MAP_PREFIXES, "rdf"}
    ]
    return serialize_properties(parameters)


def add_gain_map_directory(packet: bytes | None, gain_map_size: int) -> bytes | None:
    """Add Ultra HDR's reference to a gain map of `gain_map_size` bytes to the packet of the primary image."""
    directory = Element("Container:Directory")
    array = SubElement(directory, "rdf:Seq")
    for item in ({"Item:Semantic": "Primary"}, {"Item:Semantic": "GainMap", "Item:Length": str(gain_map_size)}):
        entry = SubElement(array, "rdf:li", {"rdf:parseType": "Resource"})
        SubElement(entry, "Container:Item", item | {"Item:Mime": "image/jpeg"})
    return serialize_properties([_make_element("hdrgm:Version", "1.0"), directory, *(parse_packet(packet) or [])])


def _make_element(name: str, text: str | None, **attributes: str) -> Element:
    element = Element(name, attributes)
    element.text = text
    return element


def list_warnings(properties: list[Element] | None) -> list[str]:
    """Return warnings for the dropped properties. `properties` is None for a malformed packet."""
    if properties is None:
        return ["its XMP, which is damaged"]
    warnings: list[str] = []
    other_names: list[str] = []
    for name in dict.fromkeys(element.tag for element in properties if not _is_in_scope(element, Scope.GEOMETRY)):
        matches = [warning for pattern, warning in _WARNINGS.items() if re.match(pattern, name)]
        warnings += filter(None, matches[:1])
        other_names += [] if matches else [name.partition(":")[2]]
    return warnings + dropped_content.format_warning("other XMP", other_names)


def get_orientation(properties: list[Element]) -> int | None:
    """Return the EXIF orientation (1 to 8) in `tiff:Orientation`, or None if it is missing or invalid."""
    return next((int(text) for text in get_values(properties, "tiff:Orientation") if re.fullmatch("[1-8]", text)), None)


def _to_prefixed_name(tag: str) -> str:
    """Convert `{namespace}name` to `prefix:name`. The prefix is empty for an unknown namespace."""
    uri, _, name = tag.lstrip("{").rpartition("}")
    return f"{_PREFIXES.get(uri.rstrip('/'), '')}:{name}"


def _collect_prefixes(element: Element) -> set[str]:
    """Return the prefixes of the tag and attribute names of `element` and its descendants."""
    return {name.partition(":")[0] for part in element.iter() for name in (part.tag, *part.attrib)}


@cache
def _compile_allowlist(scope: Scope) -> re.Pattern[str]:
    """Return a pattern for the `prefix:name` names allowed in `scope` or a lower scope."""
    groups = (
        group for required_scope, table in _ALLOWLIST.items() if required_scope <= scope for group in table.items()
    )
    return re.compile("|".join(f"{prefix}:(?:{'|'.join(names.split())})" for prefix, names in groups))


def _is_in_scope(element: Element, scope: Scope, depth: int = 0) -> bool:
    """Return whether `element`, its attributes and its descendants are all allowed in `scope`."""
    is_allowed = all(_compile_allowlist(scope).fullmatch(tag) for tag in (element.tag, *element.attrib))
    return is_allowed and depth < _MAX_DEPTH and all(_is_in_scope(child, scope, depth + 1) for child in element)
