"""`synth fill` for one photo: load the inputs, resolve the output paths, fill, and write the results."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import numpy as np

import synth
from synth.commands.fill.margins import MarginSpec, compute_margins
from synth.commands.loading import check_source_dtypes, load_library, load_mask, load_material
from synth.commands.outputs import OutputFile, OutputOptions
from synth.commands.results import Report, ResultWriter, build_result_record, convert_paths, make_output_template
from synth.commands.terminal import print_warning, show_progress
from synth.imaging.arrays import Mask, get_white_level, has_alpha
from synth.materials.loading import Material, MaterialMap, check_map_sizes
from synth.materials.normal_maps import renormalize_normals
from synth.runtime.atomic_write import check_not_input
from synth.runtime.errors import InputError

if TYPE_CHECKING:
    from synth.completion.library.search import Library
    from synth.inpainting.api import Filled


@dataclass(frozen=True)
class FillOptions:
    """The command-line options that affect the result."""

    invert_mask: bool
    large_hole: bool  # accept a mask that is more than two thirds white
    expand: int  # dilation radius of the hole, in pixels
    avoid: Path | None  # mask of the pixels never to copy from
    only: Path | None  # mask of the only pixels to copy from
    lines: Path | None  # mask of strokes along which structure is propagated
    extend: MarginSpec | None
    source_paths: tuple[Path, ...]  # --from: other images to copy from
    library: Path | None
    band: int | None  # maximum distance of a seam outside the mask, in pixels
    maps: tuple[Path, ...]  # --with: material maps that get the same fill
    alternatives: int  # number of results per photo
    layer: bool  # write only the filled pixels, on a transparent background
    seed: int

    @property
    def has_external_sources(self) -> bool:
        """Whether pixels may be copied from other images, through `--library` or `--from`."""
        return bool(self.library or self.source_paths)

    @property
    def constraint_mask_paths(self) -> dict[str, Path]:
        """The paths of the constraint masks, keyed by their `fill` parameter name."""
        masks = {"avoid": self.avoid, "only": self.only, "lines": self.lines}
        return {name: path for name, path in masks.items() if path}

    @property
    def input_paths(self) -> list[Path]:
        """The maps, source images and constraint masks; not the library."""
        return [*self.maps, *self.source_paths, *self.constraint_mask_paths.values()]


class PhotoFiller:
    """Fills photos with one set of options, and opens the library once for all of them."""

    def __init__(self, options: FillOptions, output_options: OutputOptions) -> None:
        self.options, self._output_options = options, output_options
        self.cancel_event = Event()  # propagates Ctrl-C, which only one thread receives

    @cached_property
    def library(self) -> Library | None:
        """The `--library`, loaded or indexed on first access; None without that option."""
        return load_library(self.options.library) if self.options.library else None

    def fill(
        self,
        path: Path,
        mask_path: Path | None,
        report: Report,
        stem: Path | None = None,
        previous_outputs: Collection[Path] = (),
    ) -> None:
        """Fill the photo at `path` and update `report`.

        A batch passes its output directory joined with a unique name as `stem`, and the `previous_outputs` that may be
        overwritten.
        """
        options = self.options
        report["mask"] = mask_path and str(mask_path)
        material = load_material(path, options.maps)
        check_map_sizes(material.maps)
        photo = material.maps[0].picture
        check_source_dtypes(material.maps[0].path, photo, options.source_paths)
        mask = self._load_hole_mask(material.maps[0], mask_path, is_batch=stem is not None)
        arguments: dict[str, Any] = {
            name: load_mask(file, photo.pixels, is_batch=stem is not None)
            for name, file in options.constraint_mask_paths.items()
        }
        margins = compute_margins(options.extend, photo.pixels.shape) if options.extend else None
        writer = ResultWriter(
            self._resolve_outputs(material, margins, mask is None and not material.maps[0].packed, stem),
            [path, *options.input_paths, *filter(None, [mask_path])],
            as_layer=options.layer,
            alternative_count=options.alternatives,
            has_external_sources=options.has_external_sources,
            previous_outputs=previous_outputs,
        )
        self._check_not_in_library(writer.overwritten_paths)
        try:
            results = self._compute_results(material, mask, arguments | {"extend": margins})
        except InputError as error:
            raise InputError(f"cannot fill {path}: {error}") from error
        source_paths = [Path(source) for result in results for source in build_result_record(result).get("sources", ())]
        for file in writer.overwritten_paths:
            check_not_input(file, source_paths)  # a linked source may have changed since it was indexed
        if len(results) < options.alternatives:
            print_warning(f"Found only {len(results)} of the {options.alternatives} different fills.")
        # A batch's output directory may be shared, so shorten its paths. Otherwise keep them as the user typed them.
        converters = (os.path.basename, self.shorten_source_path) if stem else (str, self._format_as_typed)
        writer.save(results, photo, report, lambda content: convert_paths(content, *converters))

    def shorten_source_path(self, source: str) -> str:
        """Return a source's path relative to the library, or else its file name.

        A name that several `--from` arguments share is prefixed with the argument's position.
        """
        path, source_paths = Path(source), self.options.source_paths
        if path in source_paths and sum(source_path.name == path.name for source_path in source_paths) > 1:
            return f"{source_paths.index(path) + 1}:{path.name}"
        if (
            path not in source_paths
            and self.library is not None
            and path.is_relative_to(root := self.library.photo_directory)
        ):
            return path.relative_to(root).as_posix()
        return path.name

    def expand_source_path(self, name: str) -> str:
        """Return the full path of a source; the inverse of `shorten_source_path`."""
        paths_by_name = {self.shorten_source_path(str(source)): source for source in self.options.source_paths}
        return str(paths_by_name.get(name) or (name if self.library is None else self.library.photo_directory / name))

    def _format_as_typed(self, source: str) -> str:
        """Express a library file's path relative to the `--library` argument as typed."""
        path, library = Path(source), self.options.library
        if library and path not in self.options.source_paths and path.is_relative_to(library.resolve()):
            return str(library / path.relative_to(library.resolve()))
        return source

    def _load_hole_mask(self, photo: MaterialMap, mask_path: Path | None, is_batch: bool) -> Mask | None:
        """Load the hole mask. Return None if the hole is given by transparency or by `--extend`."""
        options, path, image = self.options, photo.path, photo.picture.pixels
        if mask_path:
            return load_mask(
                mask_path, image, is_batch=is_batch, invert=options.invert_mask, large_hole=options.large_hole
            )
        if options.invert_mask or options.large_hole:
            raise InputError(f"{'--invert-mask' if options.invert_mask else '--large-hole'} needs a mask for {path}")
        if (
            has_alpha(image)
            and not photo.packed
            and (hole_area := np.count_nonzero(image[..., -1] < get_white_level(image)))
        ):
            print_warning(
                f"{path}: taking the transparent part, {100 * hole_area / image[..., -1].size:.3g}% of the image"
            )
        elif not options.extend:
            raise InputError(f"{path} has no transparent pixels, so a mask is required")
        return None

    def _resolve_outputs(
        self, material: Material, margins: Sequence[int] | None, fills_alpha: bool, stem: Path | None
    ) -> list[OutputFile]:
        """Resolve the output file of the photo and of each map, before alternatives are numbered.

        `fills_alpha` means that the photo's transparent pixels are the hole, so its result is opaque. `margins` are
        (top, right, bottom, left) in pixels. For `stem`, see `fill`.
        """
        layer, photo = self.options.layer, material.maps[0]
        templates = [
            (
                material_map.path,
                make_output_template(
                    material_map.picture,
                    as_layer=layer,
                    is_opaque=fills_alpha and material_map is photo,
                    margins=margins,
                ),
            )
            for material_map in material.maps
        ]
        name = (stem.name if stem else photo.path.stem) + ("_layer" if layer else "_filled")
        return self._output_options.resolve_outputs(name, templates, stem and stem.parent)

    def _check_not_in_library(self, overwritten_paths: Sequence[Path]) -> None:
        """Raise if an existing file in `overwritten_paths` belongs to the library."""
        for file in filter(Path.exists, overwritten_paths):
            if self.library is not None:
                is_inside = file.resolve().is_relative_to(self.library.photo_directory.resolve())
                # A file outside the directory may be linked from the library, so compare it with those of equal size.
                check_not_input(file, [file] if is_inside else self.library.find_files(file.stat().st_size))

    def _compute_results(self, material: Material, mask: Mask | None, arguments: dict[str, Any]) -> Sequence[Filled]:
        """Run inpainting or completion with the keyword `arguments`, and warn about rejected or unused sources.

        With an empty hole and no margins, the only result is the unchanged photo.
        """
        options, count = self.options, self.options.alternatives
        path, photo = material.maps[0].path, material.maps[0].picture
        has_hole = mask.any() if mask is not None else has_alpha(photo.pixels)
        if not has_hole and not any(arguments["extend"] or ()):
            cause = "There is no margin to add" if mask is None else "The mask is empty"
            print_warning(f"{cause}, so the result is the same as the photo.")
            image, *maps = (material_map.picture.pixels for material_map in material.maps)
            return [synth.Filled(image, np.zeros(image.shape[:2], bool), tuple(maps))]
        library = self.library
        with show_progress(f"Filling {path.name}") as update_progress:

            def report_progress(fraction: float) -> None:
                """Update the progress bar, or raise `KeyboardInterrupt` if `cancel_event` is set."""
                if self.cancel_event.is_set():
                    raise KeyboardInterrupt
                update_progress(fraction)

            arguments |= {"seed": options.seed, "expand": options.expand, "progress": report_progress}
            if not options.has_external_sources:
                first, *other_maps = material.examples
                if count == 1:
                    return [synth.fill(first, mask, maps=other_maps, **arguments)]
                return list(synth.fill_alternatives(first, mask, count, maps=other_maps, **arguments))
            arguments |= {"donors": options.source_paths, "band": options.band, "profile": photo.metadata.icc}
            results = list(synth.complete(photo.pixels, mask, library, count=count, **arguments))
        if material.maps[0].role == "normal":
            for result in results:
                renormalize_normals(result.image, result.hole)
        for source, reason in results[0].dropped:
            if source in options.source_paths or source != path.resolve():  # a library often holds the photo itself
                print_warning(f"Not using {source}: {reason}.")
        if library is not None and not any(result.fits for result in results):
            print_warning(f"Nothing in {options.library} fits this photo well.")
        elif results[0].fits and not any(result.source for result in results):
            hint = "; --alternatives also shows results from other images" if count == 1 else ""
            print_warning(f"No other image was used, as the fill from the photo itself ranked highest{hint}.")
        return results
