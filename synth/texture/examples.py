"""Validation of the examples, maps and masks passed to `grow` and `tile`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from synth.imaging.arrays import ImageLike, Mask
from synth.imaging.morphology import dilate_3x3
from synth.materials.normal_maps import MIRROR_BIT, NormalMap, TextureMap, as_texture_map
from synth.preprocessing.pipeline import preprocess_material
from synth.runtime.errors import InputError
from synth.runtime.limits import MAX_PIXELS
from synth.texture.indexing import Shape
from synth.texture.stretch import Stretch

type MapLike = ImageLike | NormalMap | TextureMap
type MapsLike = MapLike | Sequence[MapLike]  # one for each example


@dataclass(frozen=True, eq=False)
class ExampleSet:
    """The validated examples, with their source masks and allowed orientations.

    A material is the list of maps of one example. A variant is a material in one orientation.
    """

    materials: Sequence[Sequence[TextureMap]]
    source_masks: Sequence[Mask]
    orientations: Sequence[int]

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The (height, width) of each example."""
        return tuple((len(mask), mask.shape[1]) for mask in self.source_masks)

    @property
    def variants(self) -> list[tuple[int, int]]:
        """All (example index, orientation) pairs."""
        return [(example, orientation) for example in range(len(self.materials)) for orientation in self.orientations]

    @property
    def min_shape(self) -> Shape:
        """The largest (height, width) that fits in every variant."""
        heights, widths = zip(
            *(
                self.shapes[example_index][:: -1 if orientation % 2 else 1]
                for example_index, orientation in self.variants
            ),
            strict=True,
        )
        return min(heights), min(widths)

    def flatten_examples(self) -> ExampleSet:
        """Return a copy in which the first map of each material has its illumination corrected."""
        pairs = zip(self.materials, self.source_masks, strict=True)
        materials = [preprocess_material(material, ~mask, flatten_indices=[0])[0] for material, mask in pairs]
        return replace(self, materials=materials)

    def apply_stretch(self, stretch: Stretch | None) -> ExampleSet:
        """Return a copy with the single example and its mask resampled by `stretch`, or `self` if that is None."""
        if not stretch:
            return self
        (material,), (source_mask,) = self.materials, self.source_masks
        return replace(
            self, materials=[list(map(stretch.warp_map, material))], source_masks=[stretch.warp_mask(source_mask)]
        )

    def erode_masks_for_blending(self, blend: bool) -> ExampleSet:
        """Erode the source masks by one pixel if `blend` is set, because blending reads one pixel past each patch.

        A mask that would become empty is left unchanged.
        """
        if not blend:
            return self
        eroded_masks = [mask if mask.all() else ~dilate_3x3(~mask) for mask in self.source_masks]
        return replace(
            self,
            source_masks=[
                eroded if eroded.any() else original
                for eroded, original in zip(eroded_masks, self.source_masks, strict=True)
            ],
        )


def build_example_set(
    example: MapsLike,
    maps: Sequence[MapsLike] = (),
    avoid: ImageLike | Sequence[ImageLike | None] | None = None,
    *,
    mirror: bool = False,
    turn: bool = False,
) -> ExampleSet:
    """Validate the examples, their additional `maps` and their `avoid` masks, and combine them."""
    examples = [as_texture_map(image, "the example") for image in as_list(example)]
    if not examples:
        raise InputError("at least one example is required")
    if not isinstance(maps, list | tuple):
        raise InputError("maps must be a list, even for a single map")
    map_groups = [
        examples,
        *(check_per_example_maps(value, examples, f"map {map_number}") for map_number, value in enumerate(maps, 1)),
    ]
    map_groups = list(map(unify_texture_maps, map_groups))
    if (
        pixel_count := sum(texture_map.image.shape[0] * texture_map.image.shape[1] for texture_map in examples)
    ) > MAX_PIXELS:
        raise InputError(
            f"the examples total {pixel_count / 1e6:.0f} megapixels, over the limit of {MAX_PIXELS / 1e6:.0f}"
        )
    orientations = [flip + rotation for flip in (0, MIRROR_BIT)[: 1 + mirror] for rotation in range(4 if turn else 1)]
    for texture_map in chain(*map_groups):
        # Raises early if a normal map cannot be reoriented.
        texture_map.reorient_normals(texture_map.image[:1, :1], orientations[-1])
    return ExampleSet(list(zip(*map_groups, strict=True)), _build_source_masks(avoid, examples), orientations)


def as_list(images: object) -> list[Any]:
    """Convert a list or tuple to a list, and wrap any other value in one."""
    return list(images) if isinstance(images, list | tuple) else [images]


def check_per_example_maps(value: MapsLike, examples: Sequence[TextureMap], name: str) -> list[TextureMap]:
    """Return `value` as one `TextureMap` per example. Raise `InputError` if the count or a size differs."""
    texture_maps = [as_texture_map(image, name) for image in _check_one_per_example(value, examples, name)]
    for texture_map, example in zip(texture_maps, examples, strict=True):
        if texture_map.image.shape[:2] != example.image.shape[:2]:
            sizes = ["{1}x{0}".format(*item.image.shape) for item in (texture_map, example)]
            raise InputError(f"{name} is {sizes[0]} but its example is {sizes[1]}; they must be the same size")
    return texture_maps


def unify_texture_maps(texture_maps: Sequence[TextureMap]) -> list[TextureMap]:
    """Check that the maps match in channels and dtype, and convert normal maps to the first one's encoding.

    If any map is `packed`, all results are.
    """
    if (
        len(
            formats := {
                f"{np.atleast_3d(texture_map.image).shape[2]} of {texture_map.image.dtype}"
                for texture_map in texture_maps
            }
        )
        > 1
    ):
        raise InputError(
            f"the examples must have the same channel count and dtype, got {' and '.join(sorted(formats))}"
        )
    normal_maps = [texture_map for texture_map in texture_maps if texture_map.convention]
    packed = any(texture_map.packed for texture_map in texture_maps)
    return [
        replace(texture_map.match_encoding(normal_maps[0]) if normal_maps else texture_map, packed=packed)
        for texture_map in texture_maps
    ]


def _build_source_masks(avoid: object, examples: Sequence[TextureMap]) -> list[Mask]:
    """Return one mask per example that is True where `avoid` allows sampling."""
    source_masks = [np.ones(example.image.shape[:2], bool) for example in examples]
    if avoid is not None:
        from synth.imaging.masks import as_mask

        for mask, example, value in zip(
            source_masks, examples, _check_one_per_example(avoid, examples, "avoid"), strict=True
        ):
            if value is not None:
                mask[as_mask(value, mask.shape, "the avoid mask", photo=example.image)] = False
            if not mask.any():
                raise InputError("the avoid mask covers the whole example, so there is nothing to copy from")
    return source_masks


def _check_one_per_example(value: object, examples: Sequence[TextureMap], name: str) -> list[Any]:
    """Return `value` as a list. Raise `InputError`, naming it `name`, unless it has one item per example."""
    if len(images := as_list(value)) != len(examples):
        raise InputError(f"{name} needs one image for each of the {len(examples)} examples, got {len(images)}")
    return images
