"""The preprocessing of a material before synthesis: rectification, then removal of low-frequency trends."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from synth.imaging.arrays import Mask
from synth.materials.normal_maps import TextureMap
from synth.preprocessing.illumination import flatten_illumination, level_height_map

if TYPE_CHECKING:
    from synth.preprocessing.resampling import View


def preprocess_material(
    texture_maps: Sequence[TextureMap],
    excluded_mask: Mask | None,
    *,
    view: View | None = None,
    flatten_indices: Collection[int] = (),
    level_indices: Collection[int] = (),
) -> tuple[list[TextureMap], Mask | None]:
    """Rectify the maps and the mask to `view`, then flatten and level the maps at the given indices.

    Pixels in `excluded_mask` do not affect the fitted trends. Returns the new maps and mask.
    """
    if view:
        texture_maps = [replace(texture_map, image=view.apply(texture_map)) for texture_map in texture_maps]
        excluded_mask = None if excluded_mask is None else view.apply_mask(excluded_mask)
    valid_mask = None if excluded_mask is None else ~excluded_mask
    results = list(texture_maps)
    for index in flatten_indices:
        results[index] = replace(results[index], image=flatten_illumination(results[index], valid_mask))
    for index in level_indices:
        results[index] = replace(results[index], image=level_height_map(results[index], valid_mask))
    return results, excluded_mask
