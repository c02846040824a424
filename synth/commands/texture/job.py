"""The input and output stages of `grow` and `tile`: load the examples, resolve all output paths, write the results."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from synth.commands.loading import load_mask, load_material
from synth.commands.outputs import OutputFile, OutputOptions, OutputSet
from synth.commands.terminal import notify_on_compile, print_warning, show_progress
from synth.commands.texture.options import TextureOptions
from synth.commands.texture.preparation import PreprocessedExample, is_color_map, preprocess_example
from synth.imaging.arrays import ImageArray, get_white_level
from synth.imaging.color import compute_value_range, normalize_range, to_display
from synth.imaging.files import list_image_files
from synth.imaging.io.formats import check_format
from synth.imaging.pyramid import downscale_local_mean
from synth.materials.loading import MaterialMap, check_map_sizes, unify_material_formats
from synth.materials.normal_maps import TextureMap, is_likely_normal_map
from synth.runtime.errors import InputError
from synth.runtime.limits import check_image_size
from synth.runtime.progress import scale_progress
from synth.texture.result import Grown
from synth.texture.source_map import SourceMap

_MAX_PREVIEW_SIZE_PX = 1365  # per tile in a preview or contact sheet, so that a 3x3 repeat stays within 4096


class TextureJob:
    """One run of `grow` or `tile`. The constructor loads the examples and resolves every output path.

    `suffix` ends the default output name. No output may overwrite an example or one of `other_inputs`.
    """

    def __init__(
        self, examples: Sequence[Path], suffix: str, options: TextureOptions, other_inputs: Sequence[Path]
    ) -> None:
        self.options, self.example_paths = options, examples
        self.materials = _load_materials(examples, options)
        self._metadata = self.materials[0][0].picture.metadata
        name = options.batch_stem or (examples[0].resolve().name if examples[0].is_dir() else examples[0].stem)
        templates = [
            (entry.path, replace(entry.picture, metadata=entry.picture.metadata.for_texture()))
            for entry in self.materials[0]
        ]
        map_outputs = OutputOptions(options.output, options.extension, options.quality).resolve_outputs(
            f"{name}_{suffix}", templates, options.output if options.is_batch else None
        )
        _check_extra_output_formats(options)
        count = options.variants
        # The last index of each of these four lists is the variant.
        self._map_files = [output.make_variants(count) for output in map_outputs]
        self._source_map_files = [OutputFile(path, is_explicit=True).make_variants(count) for path in options.map_paths]
        self._animation_files = (
            OutputFile(options.animate, is_explicit=True).make_variants(count) if options.animate else []
        )
        self._preview_files = [
            output.make_sidecar("preview") for output in self._map_files[0] if options.preview and not options.matching
        ]
        self._contact_sheet_file = map_outputs[0].make_sidecar("sheet") if count > 1 else None
        self._mosaic_file = map_outputs[0].make_sidecar("preview") if options.matching and options.preview else None
        outputs = [
            *chain(*self._map_files, *self._source_map_files, self._preview_files, self._animation_files),
            *filter(None, [self._contact_sheet_file, self._mosaic_file]),
        ]
        inputs = [*(entry.path for entry in chain(*self.materials)), *options.avoid, *other_inputs]
        inputs += chain(*(list_image_files(example) for example in examples if example.is_dir()))
        self.outputs = OutputSet(outputs, inputs)

    def check_output_shapes(self, shapes: Iterable[Sequence[int]]) -> None:
        """Raise `InputError` if any of `shapes`, one (height, width) per map, exceeds the size or format limits."""
        for (output, *_), entry, (height, width) in zip(self._map_files, self.materials[0], shapes, strict=False):
            check_image_size(height, width, "the result")
            image = entry.picture.pixels
            opaque = np.broadcast_to(image.dtype.type(get_white_level(image)), (height, width, *image.shape[2:]))
            check_format(output.path, opaque, output.metadata, output.quality)

    @cached_property
    def examples(self) -> list[PreprocessedExample]:
        """The examples, after any requested rectification and illumination correction."""
        images = (material[0].picture.pixels for material in self.materials)
        masks = map(
            partial(load_mask, is_batch=bool(self.options.batch_stem)), self.options.avoid, images, strict=False
        )
        with notify_on_compile():
            return [
                preprocess_example(*arguments, self.options)
                for arguments in zip_longest(self.example_paths, self.materials, masks)
            ]

    @property
    def texture_maps(self) -> list[list[TextureMap]]:
        """The preprocessed maps, indexed as `[map_index][example_index]`."""
        return list(map(list, zip(*(example.texture_maps for example in self.examples), strict=True)))

    def run(self, label: str, synthesize: Callable[..., Grown]) -> list[Path]:
        """Call `synthesize` (`synth.grow` or `synth.tile`) for each variant, and return the paths of the written files.

        It receives the maps and the options that both functions share. `label` is the text of the progress bar.
        """
        with self.outputs:
            self._stage_variants(label, synthesize)
            return self.outputs.publish()

    def _stage_variants(self, label: str, synthesize: Callable[..., Grown]) -> None:
        """Synthesize and stage every variant, then the contact sheet and the mosaic preview."""
        options, previews = self.options, []
        first_maps, *maps = self.texture_maps
        first_maps = [replace(texture_map, display_range=self._display_range) for texture_map in first_maps]
        shared_options = {name: getattr(options, name) for name in ("mirror", "turn", "blend", "stretch")}
        shared_options |= {"maps": maps, "avoid": [example.excluded_mask for example in self.examples]}
        with show_progress(label) as progress:
            for variant_index in range(options.variants):
                variant_progress = scale_progress(
                    progress, variant_index / options.variants, (variant_index + 1) / options.variants
                )
                result = synthesize(
                    first_maps, seed=options.seed + variant_index, progress=variant_progress, **shared_options
                )
                for warning in result.notes if variant_index == 0 else ():
                    print_warning(warning)
                self.stage_variant(variant_index, [result.image, *result.maps], result.source_map)
                if self._animation_files:
                    from synth.imaging.contact_sheets import write_animation

                    self.outputs.stage(
                        self._animation_files[variant_index],
                        partial(write_animation, frames=result.frames(), icc=self._metadata.icc),
                    )
                if self._contact_sheet_file:
                    previews.append(self._render_preview(result.image))
        if self._contact_sheet_file:
            from synth.imaging.contact_sheets import make_contact_sheet

            captions = [
                f"{variant_index + 1} (seed {options.seed + variant_index})"
                for variant_index in range(options.variants)
            ]
            self.outputs.stage_image(self._contact_sheet_file, make_contact_sheet(previews, captions), "contact sheet")
        if self._mosaic_file:
            self.outputs.stage_image(self._mosaic_file, _make_random_mosaic(previews, options.seed), "3x3 random mix")

    def stage_variant(self, variant_index: int, images: Sequence[ImageArray], source_map: SourceMap) -> None:
        """Stage the `images` of one variant, one per map, with its preview and source map files."""
        for files, image in zip(self._map_files, images, strict=True):
            self.outputs.stage_image(files[variant_index], image)
        if self._preview_files:
            preview = np.tile(self._render_preview(images[0]), (3, 3, 1))
            self.outputs.stage_image(self._preview_files[variant_index], preview, "3x3 repeat")
        for output in (files[variant_index] for files in self._source_map_files):
            if output.path.suffix.lower() == ".npz":
                self.outputs.stage(output, source_map.save, "source map")
            else:
                self.outputs.stage_image(output, source_map.picture(), "source map")

    @cached_property
    def _display_range(self) -> tuple[float, float] | None:
        """The first maps' common value range if they hold signed or 32-bit integers, and else None."""
        if not self._metadata.integer_dtype:
            return None
        return compute_value_range(
            np.array([compute_value_range(texture_map.image) for texture_map in self.texture_maps[0]])
        )

    def _render_preview(self, image: ImageArray) -> ImageArray:
        """Convert `image` to 8-bit display colors, downscaled to at most `_MAX_PREVIEW_SIZE_PX`."""
        image = normalize_range(image, self._display_range)
        preview, factor = to_display(image, self._metadata.icc), -(-max(image.shape[:2]) // _MAX_PREVIEW_SIZE_PX)
        return preview if factor == 1 else downscale_local_mean(preview, factor).round().astype(np.uint8)


def _make_random_mosaic(tiles: Sequence[ImageArray], seed: int) -> ImageArray:
    """Arrange `tiles` in a random 3x3 mosaic, using each about equally often."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(np.resize(rng.permutation(len(tiles)), 9)).reshape(3, 3)
    return np.vstack([np.hstack([tiles[tile_index] for tile_index in row]) for row in order])


def _load_materials(examples: Sequence[Path], options: TextureOptions) -> list[Sequence[MaterialMap]]:
    """Load the maps of each example in a common order, with matching channels and bit depths across examples.

    Raises `InputError` if `options` do not fit the number of examples or their maps.
    """
    if options.avoid and len(options.avoid) != len(examples):
        raise InputError(f"give one --avoid for each of the {len(examples)} examples, in their order")
    if options.maps and len(examples) > 1:
        raise InputError("--with requires one example; to mix materials, give a directory of maps for each")
    if options.corners and len(examples) > 1:
        raise InputError("--corners requires one example")
    loaded = [load_material(path, options.maps, options.normals) for path in examples]
    materials: list[Sequence[MaterialMap]] = [material.maps for material in unify_material_formats(loaded)]
    for material in materials if options.requires_equal_map_sizes else ():
        check_map_sizes(material)
    first_map, has_height = materials[0][0], any(entry.role == "height" for entry in materials[0])
    if options.flatten and not (has_height or is_color_map(first_map, examples[0])):
        raise InputError(f"--flatten requires a color map or a height map, and {first_map.path} is neither")
    for entry in chain(*materials) if options.mirror or options.turn else ():
        if entry.role is None and is_likely_normal_map(entry.picture.pixels):
            print_warning(f"{entry.path}: treating it as a color map; if it is a normal map, give --normals")
    return materials


def _check_extra_output_formats(options: TextureOptions) -> None:
    """Raise `InputError` if `--save-map` or `--animate` has an unsupported extension."""
    for path in options.map_paths:
        if path.suffix.lower() not in (".npz", ".png"):
            raise InputError(f"cannot write {path}: a source map must be .npz, or .png for a visualization")
    if options.animate:
        from synth.imaging.contact_sheets import check_animation_format

        check_animation_format(options.animate)
