"""Warnings about file content that is dropped from the output."""

import re
from collections.abc import Iterable

CREDENTIALS_WARNING = "the content credentials (they hold for the unedited picture only)"
PERSON_TAGS_WARNING = "the names and positions of people"
EDIT_HISTORY_WARNING = "the editing history and develop settings"
THUMBNAIL_WARNING = "the embedded thumbnail"
EXTRA_FRAMES_WARNING = "all frames but the first"

C2PA_SIGNATURE = b"jumdc2pa"  # starts content credentials in any format

_MAX_NAME_COUNT = 5
_MAX_NAME_LENGTH = 32


def detect_credentials(data: bytes) -> list[str]:
    """Return a warning if `data` contains a C2PA manifest. The WebP, AVIF and HEIC decoders hide unknown blocks."""
    return [CREDENTIALS_WARNING] if C2PA_SIGNATURE in data else []


def format_warning(description: str, names: Iterable[str]) -> list[str]:
    """Return one warning that lists the first few `names`, or none if there are no names.

    The names come from the file, so they are sanitized and truncated.
    """
    sanitized = list(dict.fromkeys(re.sub(r"[^\w .:/-]", "?", name[:_MAX_NAME_LENGTH]) for name in names))
    overflow_suffix = f" and {len(sanitized) - _MAX_NAME_COUNT} more" if len(sanitized) > _MAX_NAME_COUNT else ""
    return [f"{description} ({', '.join(sanitized[:_MAX_NAME_COUNT])}{overflow_suffix})"] if sanitized else []


def format_private_data_warning(names: Iterable[str]) -> list[str]:
    """Return one warning that lists the dropped application-specific blocks `names`, or none if there are no names."""
    return format_warning("other programs' private data", names)
