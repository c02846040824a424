"""Parsing of material file names: the role of each map, and the convention of a normal map."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import product, takewhile
from pathlib import Path
from typing import Literal

from synth.runtime.errors import InputError

type NormalConvention = Literal["opengl", "directx"]

# The names of each role, without separators. Roles are in processing order, with color first.
_NAMES_BY_ROLE = {
    "color": "albedo alb basecolor basecolour color colour col diffuse diff basemap maintex maintexture "
    "albedotransparency albedoopacity albedoalpha albedosmoothness bc bca b c d da",
    "normal": "normal normals normalgl normaldx normalmap nor norgl nordx norm nrm nrmgl nrmdx nml ddn n",
    "bump": "bump bumpmap",  # a height map, except in Unity, where it is a normal map
    "height": "height heightmap displacement disp depth parallax hgt ht dp h",
    "roughness": "roughness rough rgh r",
    "gloss": "gloss glossiness smoothness",
    "metal": "metallic metalness metal mt m",
    "occlusion": "ao occlusion ambientocclusion cavity curvature o",
    "packed": "arm orm rma mra mrao rmao aorm ord ordp dpr maskmap metallicgloss metallicsmoothness specgloss "
    "specularsmoothness occlusionroughnessmetallic nr nh nrh nao",
    "specular": "specular specularlevel specularcolor spec reflection refl s",
    "sheen": "sheen sheencolor fuzz",
    "opacity": "opacity alpha mask msk translucency translucent transmission scattering subsurface subsurfacecolor sss "
    "thickness a",
    "emission": "emission emissive emissioncolor emissivecolor e",
    "detail": "detailalbedo detailmask detailmap",
}
_ROLE_BY_NAME = {name: role for role, names in _NAMES_BY_ROLE.items() for name in names.split()}
# Color or normals in RGB with a scalar map in alpha, such as `alb_ht` and `NormalRoughness`.
_PACKED_ROLE_BY_NAME = {"bcr": "color", "bch": "color", "ddna": "normal"} | {
    rgb_name + alpha_name: role
    for alpha_role in ("height", "roughness", "gloss", "metal", "occlusion", "specular")
    for role in ("color", "normal")
    for rgb_name, alpha_name in product(_NAMES_BY_ROLE[role].split(), _NAMES_BY_ROLE[alpha_role].split())
    if min(len(rgb_name), len(alpha_name)) > 1
}
_ROLE_BY_NAME = _PACKED_ROLE_BY_NAME | _ROLE_BY_NAME
_MAX_ROLE_WORD_COUNT = 4
_PREVIEW_WORDS = {"preview", "thumb", "thumbnail", "sheet"}  # these mark renders of a map, not maps
_CONVENTION_PATTERNS: dict[NormalConvention, str] = {
    "directx": "dx|directx|normaldx|nordx|nrmdx|direct x",
    "opengl": "gl|ogl|opengl|normalgl|norgl|nrmgl",
}
_QUALIFIER_PATTERN = re.compile(
    r"\d+k?|bit|map|lod|open|direct|x|dx|directx|gl|ogl|opengl|png|jpg|exr|grown|tiled|filled"
)
_PHOTO_ID_PATTERN = re.compile(r"\d{8}")  # photo sites append a size letter, as in 51234567890_8c1f_n.jpg


def parse_map_role(path: Path) -> str | None:
    """Return the role in a standalone file's name, or None.

    Only qualifiers such as `2k` may follow the role, so `normal_bricks.jpg` has none.
    """
    words = _split_words(path)
    _, role, suffix = _partition_at_role(words)
    is_photo = _PHOTO_ID_PATTERN.match(path.stem) and len(words[-1]) == 1
    return role if all(map(_QUALIFIER_PATTERN.fullmatch, suffix)) and not is_photo else None


def is_packed_name(path: Path) -> bool:
    """Return whether the file name indicates that the alpha channel holds data and not transparency."""
    words = _split_words(path)
    prefix, role, suffix = _partition_at_role(words)
    return role == "packed" or "".join(words[len(prefix) : len(words) - len(suffix)]) in _PACKED_ROLE_BY_NAME


def parse_normal_convention(path: Path) -> NormalConvention | None:
    """Return the normal map convention in the file name, or None."""
    name = " ".join(_split_words(path))
    return next(
        (convention for convention, pattern in _CONVENTION_PATTERNS.items() if re.search(rf"\b({pattern})\b", name)),
        None,
    )


def is_preview_file(path: Path) -> bool:
    """Return whether the file is named as a preview or a contact sheet."""
    return not _PREVIEW_WORDS.isdisjoint(_split_words(path)[-2:])


def is_material_directory(paths: Sequence[Path]) -> bool:
    """Return whether the image `paths` of a directory are maps that share one stem and have at least two roles."""
    # A one-letter name such as b.png is not a map.
    stems = [_partition_at_role(_split_words(path))[0] for path in paths if len(path.stem) > 1 and parse_map_role(path)]
    stem = max(stems, key=len, default=())
    roles, unrelated_count = list[str](), 0
    for path in paths:
        words = _split_words(path)
        prefix, role, _ = _partition_at_role(words)
        if words == stem:  # `Wall.png` beside `Wall_n.png`
            roles.append("implicit color")
        elif role and prefix == stem:
            roles.append(role)
        elif parse_map_role(path) and len(path.stem) > 1:
            return False
        elif not (is_preview_file(path) and not stem):
            name = tuple(takewhile(lambda word: word not in _PREVIEW_WORDS, words))
            unrelated_count += name != stem[: len(name)]
    # Only a map that is named as color outweighs unrelated images, such as renders.
    return len(set(roles)) > 1 and unrelated_count < (len(roles) if "color" in roles else 1)


def assign_map_roles(directory: Path, files: Sequence[Path]) -> dict[Path, str]:
    """Return the role of each of `files` that is a map of the material in `directory`, in processing order."""
    words = {path: _split_words(path) for path in files}
    prefix_role_pairs = dict.fromkeys(
        split[:2] for file_words in words.values() if (split := _partition_at_role(file_words))[1]
    )
    role_counts = Counter(prefix for prefix, _ in prefix_role_pairs)
    if not role_counts:
        raise InputError(f"{directory} has no maps with recognized names, such as albedo.jpg or bark_Normal.png")
    if (
        len(material_names := ["_".join(prefix) or "one unnamed" for prefix, count in role_counts.items() if count > 1])
        > 1
    ):
        raise InputError(
            f"{directory} holds several materials ({', '.join(material_names)}); use one directory for each"
        )
    material_prefix = max(role_counts, key=lambda prefix: (role_counts[prefix], len(prefix)))
    roles = {
        path: _partition_at_role(file_words, start=_count_common_prefix(file_words, material_prefix))[1]
        for path, file_words in words.items()
    }
    # `Wall.png` beside `Wall_Normal.png` is the color map, but beside `Wall_Color.png` it is a rendered sample.
    if "color" not in roles.values():
        roles |= {path: "color" for path in files if words[path] == material_prefix}
    return {path: role for role in _NAMES_BY_ROLE for path in files if roles[path] == role}


def _split_words(path: Path) -> tuple[str, ...]:
    """Split the file stem into lowercase words at separators, case changes and digits."""
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+[kK]?", path.stem))


def _partition_at_role(words: tuple[str, ...], start: int = 0) -> tuple[tuple[str, ...], str | None, tuple[str, ...]]:
    """Return the words before the role, the role, and the words after it.

    The last role at or after index `start` is used, so `metal_plate_rough` is a roughness map.
    """
    for end in range(len(words), start, -1):
        if words[end - 1] in _PREVIEW_WORDS:
            break
        # Required for a one-letter role: `T_Rock_N`.
        is_last = end > 1 and all(map(_QUALIFIER_PATTERN.fullmatch, words[end:]))
        for role_start in range(max(start, end - _MAX_ROLE_WORD_COUNT), end):
            name = "".join(words[role_start:end])
            if name in _ROLE_BY_NAME and (
                (is_last and role_start == end - 1) or min(map(len, words[role_start:end])) > 1
            ):
                return words[:role_start], _ROLE_BY_NAME[name], words[end:]
    return words, None, ()


def _count_common_prefix(words: Sequence[str], other_words: Sequence[str]) -> int:
    """Return the number of leading words that the two sequences share."""
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(words, other_words, strict=False))))
