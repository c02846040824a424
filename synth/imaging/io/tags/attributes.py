"""Name-value metadata: PNG text chunks and EXR attributes."""

import re
from collections.abc import Iterable

from synth.imaging.io import dropped_content
from synth.imaging.io.tags.scope import Scope

# Lowercase. EXR attributes use OpenImageIO's names.
_ALLOWLIST = {
    Scope.CREDIT: """
        author artist creator credit copyright rights disclaimer license licence webstatement url
        chromaticities whiteluminance adoptedneutral colorinteropid renderingtransform lookmodtransform
        xresolution yresolution resolutionunit pixelaspectratio
    """,
    Scope.CAPTURE: """
        title documentname headline description imagedescription caption comment keywords subject warning
        creationtime datetime utcoffset software hostcomputer source make model latitude longitude altitude
        exposuretime fnumber isospeed focus shutterangle tstop nominalfocallength effectivefocallength
        cameramake cameramodel cameraserialnumber cameralabel lensmake lensmodel lensserialnumber
        framespersecond capturerate smpte:timecode smpte:keycode reelname imagecounter
    """,
    Scope.GEOMETRY: "textureformat worldtocamera worldtoscreen worldtondc screenwindowcenter screenwindowwidth",
}
_SCOPES = {name: scope for scope, names in _ALLOWLIST.items() for name in names.split()}
# Dropped without a warning: storage details, and ImageMagick's copies of fields that are read elsewhere.
_IGNORED_PATTERN = re.compile(
    r"oiio:|openexr:|date:|exif:|icc:|thumbnail_"
    r"|(compression|orientation|name|type|version|wrapmodes|fovcot|acesimagecontainerflag)$"
)


def is_in_scope(name: str, scope: Scope) -> bool:
    """Return whether the attribute `name` is allowlisted for `scope` or a lower scope."""
    return _SCOPES.get(normalize_key(name), scope + 1) <= scope


def list_warnings(names: Iterable[str]) -> list[str]:
    """Return a warning that lists the dropped `names`, except those matching `_IGNORED_PATTERN`."""
    dropped = (name for name in names if not is_in_scope(name, Scope.GEOMETRY))
    return dropped_content.format_private_data_warning(
        name for name in dropped if not _IGNORED_PATTERN.match(normalize_key(name))
    )


def normalize_key(name: str) -> str:
    return name.casefold().replace(" ", "")


def decode_text(value: bytes) -> str:
    """Decode a field that has no reliable encoding declaration: UTF-8 if valid, else Windows-1252."""
    value = value.strip(b"\0 \r\n")
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("cp1252", "replace")
