"""IPTC datasets (IIM 4.2), and the Photoshop image resources that carry them in JPEG files."""

import re
from collections.abc import Callable, Iterator

from synth.imaging.io import dropped_content
from synth.imaging.io.tags.scope import Scope

PHOTOSHOP_SIGNATURE = b"Photoshop 3.0\0"
IPTC_RESOURCE_ID = 1028
COPYRIGHT_FLAG_RESOURCE_ID = 1034
COPYRIGHT_URL_RESOURCE_ID = 1035

type _Key = tuple[int, int]  # record and dataset
_PREAMBLE = {(1, 0), (1, 90), (2, 0)}  # versions and the character set
_SCOPES = {
    # Creator and their title, credit line, source, copyright, contact and owner ID.
    **{(2, dataset_id): Scope.CREDIT for dataset_id in (80, 85, 110, 115, 116, 118, 188)},
    # Title, subject, categories, keywords, headline, caption and its writer.
    **{(2, dataset_id): Scope.CAPTURE for dataset_id in (5, 12, 15, 20, 25, 105, 120, 121, 122)},
    # Urgency, embargo and expiry, instructions, dates, program, location and job.
    **{(2, dataset_id): Scope.CAPTURE for dataset_id in (10, 30, 35, 37, 38, 40, 55, 60, 62, 63, 65, 70)},
    **{(2, dataset_id): Scope.CAPTURE for dataset_id in (26, 27, 90, 92, 95, 100, 101, 103)},
}
_DATASET_WARNINGS = {(2, dataset_id): dropped_content.THUMBNAIL_WARNING for dataset_id in (125, 200, 201, 202)}
_RESOURCE_WARNINGS = dict.fromkeys((1033, 1036), dropped_content.THUMBNAIL_WARNING)
_RESOURCE_WARNINGS |= dict.fromkeys(range(2000, 2998), "the Photoshop paths")
_DATASET_START = re.compile(rb"\x1c(.)(.)(..)", re.DOTALL)
_RESOURCE_START = re.compile(rb"8BIM(..)(.)", re.DOTALL)
_EXTENDED_LENGTH_FLAG = 0x8000  # the other bits then give the size of the actual length field


def serialize_in_scope(block: bytes | None, scope: Scope) -> bytes | None:
    """Serialize the datasets that are valid within `scope`. Return None if there are none."""
    return filter_datasets(block, lambda key, _: _SCOPES.get(key, scope + 1) <= scope)


def filter_datasets(block: bytes | None, predicate: Callable[[_Key, bytes], bool]) -> bytes | None:
    """Return the preamble and the datasets whose key and value satisfy `predicate`, or None if none does."""
    datasets = [item for item in _iterate_datasets(block or b"") if item[0] in _PREAMBLE or predicate(item[0], item[2])]
    has_fields = any(key not in _PREAMBLE for key, *_ in datasets)
    return b"".join(header + value for _, header, value in datasets) if has_fields else None


def list_warnings(block: bytes | None, resources: dict[int, bytes]) -> list[str]:
    """Return warnings for the dropped datasets and Photoshop resources."""
    keys = [key for key, *_ in _iterate_datasets(block or b"") if key not in _PREAMBLE and key not in _SCOPES]
    warnings = [_RESOURCE_WARNINGS[resource_id] for resource_id in resources if resource_id in _RESOURCE_WARNINGS]
    warnings += [_DATASET_WARNINGS[key] for key in keys if key in _DATASET_WARNINGS]
    return warnings + dropped_content.format_warning(
        "other IPTC fields", ("{}:{}".format(*key) for key in keys if key not in _DATASET_WARNINGS)
    )


def read_resources(block: bytes) -> dict[int, bytes]:
    """Parse Photoshop resources by ID. Names and contents are each padded to an even length."""
    resources, offset = {}, 0
    while match := _RESOURCE_START.match(block, offset):
        offset = match.end() + (ord(match[2]) | 1) + 4
        length = int.from_bytes(block[offset - 4 : offset])
        resources[int.from_bytes(match[1])] = block[offset : offset + length]
        offset += length + length % 2
    return resources


def pack_resource(block: bytes) -> bytes:
    """Wrap an IPTC block in a Photoshop resource."""
    return b"8BIM" + IPTC_RESOURCE_ID.to_bytes(2) + bytes(2) + len(block).to_bytes(4) + block + bytes(len(block) % 2)


def _iterate_datasets(block: bytes) -> Iterator[tuple[_Key, bytes, bytes]]:
    """Yield the key, header and value of each complete dataset."""
    offset = 0
    while match := _DATASET_START.match(block, offset):
        offset, length = match.end(), int.from_bytes(match[3])
        if length & _EXTENDED_LENGTH_FLAG:
            offset += length - _EXTENDED_LENGTH_FLAG
            length = int.from_bytes(block[match.end() : offset])
        offset += length
        if offset > len(block):
            return
        yield (ord(match[1]), ord(match[2])), block[match.start() : offset - length], block[offset - length : offset]
