"""Preprocessing of each example before synthesis: `--straighten`, `--corners` and `--flatten`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from synth.commands.terminal import print_warning
from synth.commands.texture.options import TextureOptions
from synth.imaging.arrays import Mask
from synth.imaging.io.tags import exif
from synth.imaging.io.tags.ifd import EXIF_IFD
from synth.materials.loading import MaterialMap
from synth.materials.normal_maps import TextureMap, as_texture_map
from synth.preprocessing.pipeline import preprocess_material
from synth.runtime.errors import InputError

if TYPE_CHECKING:
    from synth.preprocessing.resampling import View

_FOCAL_LENGTH_35MM_TAG = 41989  # EXIF FocalLengthIn35mmFilm


class PreprocessedExample(NamedTuple):
    """The maps and exclusion mask of an example after preprocessing, and the rectification applied, if any."""

    texture_maps: list[TextureMap]
    excluded_mask: Mask | None
    rectified_view: View | None


def is_color_map(first_map: MaterialMap, example_path: Path) -> bool:
    """Return whether an example's first map is a color map. A standalone file may have any name, such as metal.jpg."""
    return first_map.role == "color" if example_path.is_dir() else first_map.role not in ("normal", "height")


def preprocess_example(
    example_path: Path, material: Sequence[MaterialMap], excluded_mask: Mask | None, options: TextureOptions
) -> PreprocessedExample:
    """Rectify the maps and mask, correct the color map's illumination and level height maps, as `options` request."""
    texture_maps, view = [as_texture_map(entry.example, str(entry.path)) for entry in material], None
    if options.straighten or options.corners:
        view = _find_and_report_view(material[0], texture_maps[0], excluded_mask, options)
    texture_maps, excluded_mask = preprocess_material(
        texture_maps,
        excluded_mask,
        view=view,
        flatten_indices=[0] if options.flatten and is_color_map(material[0], example_path) else [],
        level_indices=[index for index, entry in enumerate(material) if options.flatten and entry.role == "height"],
    )
    return PreprocessedExample(texture_maps, excluded_mask, view)


def _find_and_report_view(
    photo: MaterialMap, texture_map: TextureMap, excluded_mask: Mask | None, options: TextureOptions
) -> View:
    """Return the rectified view of `photo`, from `--corners` or else estimated, and print the outcome.

    Uses the EXIF focal length if there is one.
    """
    from synth.preprocessing.rectification import find_view

    exif_ifd = exif.parse_block(photo.picture.metadata.exif).children.get(EXIF_IFD)
    focal_length = exif_ifd.get_int(_FOCAL_LENGTH_35MM_TAG) if exif_ifd else 0  # 0 means unknown in EXIF
    try:
        view = find_view(texture_map, options.corners, focal_length=focal_length or None, avoid=excluded_mask)
    except InputError as error:
        raise InputError(f"{photo.path}: {error}") from error
    if view.is_whole and not view.measured:
        print_warning(f"{photo.path}: found no plane, assuming a frontal view; if that is wrong, give --corners")
    elif view.is_whole:
        print_warning(f"{photo.path}: already a frontal view")
    else:
        corners = " ".join(f"{x:.0f},{y:.0f}" for x, y in abs(view.corners))
        print_warning(f"{photo.path}: straightened to {view.shape[1]}x{view.shape[0]}, from the corners {corners}")
        if not view.measured:
            print_warning(f"{photo.path}: found lines in one direction only; if perspective remains, give --corners")
    return view
