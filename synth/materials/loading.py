"""Loading of a material from a directory of maps, or from an image and additional maps."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from synth.imaging.arrays import ImageArray, has_alpha
from synth.imaging.color import convert_like, is_cmyk, to_dtype
from synth.imaging.files import Picture, list_image_files, read_picture
from synth.materials.naming import (
    NormalConvention,
    assign_map_roles,
    is_preview_file,
    parse_map_role,
    parse_normal_convention,
)
from synth.materials.normal_maps import (
    NormalMap,
    TextureMap,
    as_texture_map,
    has_unit_normals,
    is_normal_map_role,
    is_packed_file,
)
from synth.runtime.errors import InputError, format_argument
from synth.runtime.threads import parallel_map
from synth.runtime.validation import check_choice, check_path


@dataclass(frozen=True, eq=False)
class MaterialMap:
    """One file of a material.

    Attributes
    ----------
    path : Path
    role : str or None
        The role in the file name: "color", "normal", "height", "roughness", "packed" and so on.
    picture : Picture
        The `pixels`, at their original bit depth, and the `metadata`.
    convention : {"opengl", "directx"} or None
        The convention of a normal map, if it is in the file name or was declared.
    packed : bool
        Whether the file name indicates that alpha holds data, such as height or roughness, and not transparency.
    """

    path: Path
    role: str | None
    picture: Picture
    convention: NormalConvention | None = None

    @property
    def packed(self) -> bool:
        """Whether the file name marks the alpha channel as data, and that channel is not fully opaque."""
        return is_packed_file(self.path, self.picture.pixels)

    @property
    def example(self) -> ImageArray | NormalMap | TextureMap:
        """The map as an input for `grow`, `tile`, `fill` or `SourceMap.apply`."""
        image = NormalMap(self.picture.pixels, self.convention) if self.role == "normal" else self.picture.pixels
        return replace(as_texture_map(image, str(self.path)), packed=True) if self.packed else image


@dataclass(frozen=True, eq=False)
class Material:
    """The maps of one surface.

    Attributes
    ----------
    maps : tuple of MaterialMap
        In processing order, with the color map first.
    left_out : tuple of Path
        The other images in the directory, such as previews.
    """

    maps: tuple[MaterialMap, ...]
    left_out: tuple[Path, ...] = ()

    @property
    def examples(self) -> list[ImageArray | NormalMap | TextureMap]:
        """Each map's `example`."""
        return [entry.example for entry in self.maps]


def read_material(
    path: str | os.PathLike[str],
    maps: Sequence[str | os.PathLike[str]] = (),
    *,
    normals: NormalConvention | None = None,
) -> Material:
    """Read the maps of a material at their original bit depths, and assign their roles from the file names.

    Parameters
    ----------
    path : path
        A directory that holds one material, or a single image.
    maps : list of paths, optional
        Additional maps, whose names need not indicate a role.
    normals : {"opengl", "directx"}, optional
        The normal map's convention. If no file is named as a normal map, the one with unit normals is used.

    Returns
    -------
    Material

    Examples
    --------
    >>> import synth
    >>> from synth.runtime.assets import ASSETS_DIRECTORY
    >>> material = synth.read_material(ASSETS_DIRECTORY / "materials/stone_wall")
    >>> [(entry.role, entry.picture.pixels.dtype.name) for entry in material.maps]
    [('color', 'uint8'), ('normal', 'uint8'), ('height', 'uint16')]
    >>> color, *others = material.examples
    >>> synth.grow(color, (64, 64), maps=others, mirror=True).maps[1].shape
    (64, 64)
    """
    check_choice(normals, "normals", ("opengl", "directx", None))
    if isinstance(maps, str) or not isinstance(maps, Iterable):
        raise InputError("maps must be a list of paths, even for a single map")
    path, extra_paths = check_path(path, "path"), [check_path(file, "each of maps") for file in maps]
    roles, skipped_paths = _scan_directory(path, extra_paths) if path.is_dir() else ([(path, parse_map_role(path))], [])
    directory_files = {file.resolve() for file, _ in roles if path.is_dir()}
    roles += [(file, parse_map_role(file)) for file in extra_paths if file.resolve() not in directory_files]
    loaded_maps = parallel_map(lambda path_and_role: _read_map(*path_and_role), roles)
    return Material(tuple(_declare_normal_map(loaded_maps, normals) if normals else loaded_maps), tuple(skipped_paths))


def unify_material_formats(materials: Sequence[Material]) -> list[Material]:
    """Convert corresponding maps of `materials` to their largest channel count and bit depth, for mixing."""
    role_lists = [[entry.role for entry in material.maps[1:]] for material in materials]
    for material, roles in zip(materials, role_lists, strict=True):
        if roles != role_lists[0]:
            raise InputError(
                "mixed examples need the same maps, but "
                f"{_format_map_list(materials[0])} and {_format_map_list(material)}"
            )
    map_groups = zip(*(material.maps for material in materials), strict=True)
    unified_maps = zip(
        *(_unify_map_formats(map_group, is_first=index == 0) for index, map_group in enumerate(map_groups)), strict=True
    )
    return [replace(material, maps=maps) for material, maps in zip(materials, unified_maps, strict=True)]


def check_map_sizes(maps: Sequence[MaterialMap]) -> None:
    """Raise `InputError`, naming the files, if `maps` differ in size."""
    sizes = ["{1}x{0}".format(*entry.picture.pixels.shape) for entry in maps]
    for entry, size in zip(maps, sizes, strict=True):
        if size != sizes[0]:
            raise InputError(f"{entry.path} is {size} but {maps[0].path} is {sizes[0]}; they must be the same size")


def check_integer_dtypes(images: Iterable[tuple[Path, Picture]]) -> None:
    """Raise `InputError` if signed or 32-bit integer samples are mixed with another type, whose scale differs."""
    descriptions = {
        image.metadata.integer_dtype: f"{path} ({image.metadata.integer_dtype or image.pixels.dtype})"
        for path, image in images
    }
    if len(descriptions) > 1:
        raise InputError(f"cannot combine {' and '.join(descriptions.values())}; save them with the same sample type")


def _scan_directory(directory: Path, extra_paths: Sequence[Path]) -> tuple[list[tuple[Path, str | None]], list[Path]]:
    """Return the (path, role) pairs of the maps in `directory`, and the paths of its other images.

    Raises `InputError` instead of skipping a file that may be the color map.
    """
    image_paths = list_image_files(directory)
    roles, resolved_extras = assign_map_roles(directory, image_paths), {file.resolve() for file in extra_paths}
    skipped_paths = [file for file in image_paths if file not in roles and file.resolve() not in resolved_extras]
    if "color" not in (*roles.values(), *map(parse_map_role, extra_paths)):
        if unsupported := [file for file in directory.iterdir() if file not in image_paths and _is_color_file(file)]:
            raise InputError(f"{unsupported[0]} is named as the color map, but is not in a supported image format")
        if candidates := [file.name for file in skipped_paths if not is_preview_file(file)]:
            raise InputError(
                f"no file name in {directory} indicates which is the color map; if it is {' or '.join(candidates)}, "
                "add the suffix _color; otherwise move the files that are not maps out of the directory"
            )
    return list(roles.items()), skipped_paths


def _is_color_file(file: Path) -> bool:
    """Return whether `file` is a regular, non-hidden file that is named as a color map."""
    return parse_map_role(file) == "color" and file.is_file() and not file.name.startswith(".")


def _read_map(path: Path, role: str | None) -> MaterialMap:
    """Read one map.

    A "bump" or "packed" `role` becomes "normal" if the pixels are normals. Otherwise "bump" becomes "height".
    """
    picture = read_picture(path)
    if is_normal_map_role(role, picture.pixels):
        return MaterialMap(path, "normal", picture, parse_normal_convention(path))
    return MaterialMap(path, "height" if role == "bump" else role, picture)


def _declare_normal_map(maps: Sequence[MaterialMap], convention: NormalConvention) -> list[MaterialMap]:
    """Return `maps` with `convention` set on the normal map, which is detected by content if none is named."""
    normal_maps = [entry for entry in maps if entry.role == "normal"]
    if not normal_maps:
        normal_maps = [entry for entry in maps if entry.role is None and has_unit_normals(entry.picture.pixels)]
        if len(normal_maps) != 1:
            raise InputError(f"{format_argument('normals')} needs a normal map with a name such as bark_normal.png")
    return [replace(entry, role="normal", convention=convention) if entry in normal_maps else entry for entry in maps]


def _format_map_list(material: Material) -> str:
    """Format the first map's path and the other maps' roles, as in "a.png has normal, height"."""
    first, *others = material.maps
    return f"{first.path} has {', '.join(entry.role or entry.path.name for entry in others) or 'no additional maps'}"


def _unify_map_formats(map_group: Sequence[MaterialMap], *, is_first: bool) -> list[MaterialMap]:
    """Convert `map_group`, one map per material, to the largest channel count and bit depth in the group.

    `is_first` marks the materials' first maps, which are color-managed unless they have a non-color role.
    """
    check_integer_dtypes((entry.path, entry.picture) for entry in map_group)
    pictures = [entry.picture for entry in map_group]
    reference = max(pictures, key=lambda picture: np.atleast_3d(picture.pixels).shape[2] - has_alpha(picture.pixels))
    channels = reference.pixels.shape[2:]
    if any(has_alpha(picture.pixels) for picture in pictures) and not (
        has_alpha(reference.pixels) or is_cmyk(reference.pixels)
    ):
        channels = (np.atleast_3d(reference.pixels).shape[2] + 1,)
    template = np.empty((0, 0, *channels), np.result_type(*(picture.pixels for picture in pictures)))
    icc = reference.metadata.icc
    unified = []
    for entry, picture in zip(map_group, pictures, strict=True):
        if is_first and entry.role in (None, "color"):
            image = convert_like(picture.pixels, picture.metadata.icc, template, icc)
        else:  # non-color data: no gamma or profile conversion
            image = convert_like(to_dtype(picture.pixels, template.dtype), None, template, None)
        unified.append(
            replace(entry, picture=replace(picture, pixels=image, metadata=replace(picture.metadata, icc=icc)))
        )
    return unified
