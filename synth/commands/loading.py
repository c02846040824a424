"""Loaders of images, masks, materials and libraries that report how each input was interpreted."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from synth.commands.terminal import print_warning, show_progress
from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.color import compute_value_range, normalize_range
from synth.imaging.files import Picture, read_picture
from synth.materials.loading import Material, check_integer_dtypes, read_material
from synth.materials.naming import NormalConvention

if TYPE_CHECKING:
    from synth.completion.library.search import Library


def load_image(path: Path) -> Picture:
    """Read an image, and warn about file content that the result will not keep."""
    picture = read_picture(path)
    _warn_about_dropped_content(path, picture)
    return picture


def load_normalized_image(path: Path) -> ImageArray:
    """Read an image. Signed and 32-bit integer samples have no white level, so their range is mapped to uint16."""
    picture = load_image(path)
    return normalize_range(
        picture.pixels, compute_value_range(picture.pixels) if picture.metadata.integer_dtype else None
    )


def load_material(path: Path, map_paths: Sequence[Path], normals: NormalConvention | None = None) -> Material:
    """Read an image or a directory of maps, plus the maps in `map_paths`, and warn about skipped files.

    `normals` is the normal map's convention; by default it is inferred.
    """
    material = read_material(path, map_paths, normals=normals)
    for skipped_path in material.left_out:
        print_warning(f"Leaving out {skipped_path}, whose name does not say what map it is; add it with --with")
    for material_map in material.maps:
        _warn_about_dropped_content(material_map.path, material_map.picture)
    return material


def _warn_about_dropped_content(path: Path, picture: Picture) -> None:
    """Warn about the parts of the file at `path` that were not decoded into `picture`, if any."""
    if picture.left_out:
        print_warning(f"{path}: leaving out {'; '.join(picture.left_out)}")


def check_source_dtypes(path: Path, photo: Picture, source_paths: Sequence[Path]) -> None:
    """Raise `InputError` if the signed or 32-bit integer dtype of `photo` or of a source conflicts with the other's.

    `path` is the path of `photo`. Only the sources that can conflict are decoded.
    """
    for source_path in source_paths:
        if photo.metadata.integer_dtype or source_path.suffix.lower() in (".tif", ".tiff"):
            check_integer_dtypes([(path, photo), (source_path, read_picture(source_path))])


def load_mask(path: Path, photo: ImageArray, *, is_batch: bool = False, **flags: bool) -> Mask:
    """Read a mask for `photo` with the `flags` of `read_mask`, and print its interpretation.

    With `is_batch`, a file with "mask" in its name may be shared, so it is not compared with the pixels of `photo`.
    """
    from synth.imaging.masks import read_mask

    is_shared = is_batch and "mask" in path.stem.casefold()  # one erased photo may mask a whole batch
    interpretation = read_mask(path, photo.shape, photo=None if is_shared else photo, **flags)
    print_warning(f"{path}: {interpretation}")
    return interpretation.mask


def load_library(path: Path) -> Library:
    """Open an index or index a directory of photos, and list the unreadable files."""
    from synth.completion.library.search import Library

    with show_progress("Indexing") as progress:
        library = Library.load(path, progress=progress)
    for _, reason in library.skipped:
        print_warning(f"Skipped: {reason}")
    return library
