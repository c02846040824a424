"""Output paths of a command, resolved and checked before the work starts.

Only an explicit path, one that the user gave, is ever overwritten. Every other name is derived: if one exists, all the
derived names of that job get the same numeric suffix.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from synth.commands.terminal import print_result, print_warning
from synth.imaging.arrays import ImageArray
from synth.imaging.files import IMAGE_EXTENSIONS, Metadata, Picture, write_picture
from synth.imaging.io.formats import LOSSY_EXTENSIONS, check_format, select_lossless_extension
from synth.runtime.atomic_write import (
    check_not_input,
    check_output_directory,
    check_output_path,
    iter_number_suffixes,
    publish_files,
    reserve_staging_path,
)
from synth.runtime.errors import InputError


@dataclass(eq=False)
class OutputFile:
    """A planned output. Its name is the stem of `base_path`, then `number_suffix`, then `stem_suffix`."""

    base_path: Path
    metadata: Metadata = field(default_factory=Metadata)
    quality: int | None = None
    is_explicit: bool = False  # the user gave this exact path
    stem_suffix: str = ""
    has_numbered_directory: bool = False  # `number_suffix` is appended to the new parent directory instead
    number_suffix: str = ""
    is_previous_output: bool = False  # an unmodified result of an earlier run of the same batch

    @property
    def path(self) -> Path:
        """The final path, including both suffixes."""
        if self.has_numbered_directory:
            return Path(
                f"{self.base_path.parent}{self.number_suffix}",
                self.base_path.stem + self.stem_suffix + self.base_path.suffix,
            )
        return self.base_path.with_stem(self.base_path.stem + self.number_suffix + self.stem_suffix)

    @property
    def may_overwrite(self) -> bool:
        return self.is_explicit or self.is_previous_output

    def make_variants(self, count: int) -> list[OutputFile]:
        """Return this output if `count` is 1, and else derived outputs: `a.tif` gives `a_1.tif`, `a_2.tif`, ..."""
        if count == 1:
            return [self]
        return [replace(self, is_explicit=False, stem_suffix=f"_{number}") for number in range(1, count + 1)]

    def make_sidecar(self, stem_suffix: str, extension: str = ".png") -> OutputFile:
        """Return a companion output without metadata: for `a.tif`, `a_{stem_suffix}{extension}`."""
        base_path = self.base_path.with_suffix(extension)
        return OutputFile(
            base_path,
            stem_suffix=f"{self.stem_suffix}_{stem_suffix}",
            has_numbered_directory=self.has_numbered_directory,
        )


class OutputSet(ExitStack):
    """All the files of a job. They are checked before the work, staged during it, and published together.

    `previous_outputs` are a batch's earlier results for the same input, which may be overwritten. Leaving the context
    deletes the staged files, so an error or Ctrl-C before `publish` leaves no output.
    """

    def __init__(
        self, outputs: Sequence[OutputFile], inputs: Iterable[Path], previous_outputs: Collection[Path] = ()
    ) -> None:
        super().__init__()
        self._derived_outputs, self._previous_outputs = (
            [output for output in outputs if not output.is_explicit],
            previous_outputs,
        )
        self._staged_files: dict[OutputFile, tuple[Path, str]] = {}  # the staging path and the description
        self._renumbering_iterator = self._assign_free_numbers()
        next(self._renumbering_iterator)
        inputs, resolved_names = list(inputs), set()
        for output in outputs:
            if output.may_overwrite:
                check_output_path(output.path, inputs)
            else:
                check_output_directory(output.path)
            if (name := os.path.realpath(output.path).casefold()) in resolved_names:
                raise InputError(f"two of the outputs would both be {output.path}; rename one")
            resolved_names.add(name)

    def stage(self, output: OutputFile, write: Callable[[Path], object], description: str = "") -> None:
        """Call `write` with a hidden path that has the extension of `output`. `publish` prints `description`."""
        path = output.path
        staging_path = self.enter_context(
            reserve_staging_path(path, replace=output.may_overwrite, extension=path.suffix)
        )
        try:
            write(staging_path)
        except InputError as error:
            raise InputError(str(error).replace(str(staging_path), str(path))) from error
        self._staged_files[output] = staging_path, description

    def stage_image(self, output: OutputFile, image: ImageArray, details: str = "") -> None:
        """Stage `image` as `output`. Its description is the image size, followed by `details`."""
        write = partial(write_picture, pixels=image, metadata=output.metadata, quality=output.quality)
        self.stage(output, write, f"{image.shape[1]}x{image.shape[0]}{', ' if details else ''}{details}")

    def publish(self, stage_manifest: Callable[[], object] = lambda: None) -> list[Path]:
        """Move the staged files to their final paths, with one common number suffix; print and return the paths.

        `stage_manifest` stages any file that lists the others' paths. It is called again whenever the number changes.
        """
        if not self._is_number_free():
            next(self._renumbering_iterator)
        stage_manifest()
        while not publish_files(
            (path, output.path, output.may_overwrite) for output, (path, _) in self._staged_files.items()
        ):
            next(self._renumbering_iterator)
            stage_manifest()
        for output, (_, description) in self._staged_files.items():
            print_result(f"Wrote {output.path}" + f" ({description})" * bool(description))
        return [output.path for output in self._staged_files]

    def _assign_free_numbers(self) -> Iterator[None]:
        """On each iteration, give all derived names the next number under which none exists."""
        for suffix in iter_number_suffixes():
            for output in self._derived_outputs:
                output.number_suffix = suffix
                output.is_previous_output = output.path in self._previous_outputs
            if self._is_number_free():
                self._previous_outputs = ()  # a later number's files have not been checked against the inputs
                yield

    def _is_number_free(self) -> bool:
        """Return whether no derived path or numbered directory exists yet, ignoring previous outputs."""
        paths = (
            output.path.parent if output.has_numbered_directory else output.path
            for output in self._derived_outputs
            if not output.is_previous_output
        )
        return not any(map(os.path.lexists, paths))


@dataclass(frozen=True)
class OutputOptions:
    """The values of `-o`, `--format` and `--quality`. Its methods plan the files of an `OutputSet`."""

    output: Path | None = None
    extension: str | None = None
    quality: int | None = None

    def __post_init__(self) -> None:
        """Raise `InputError` if `--quality` is given without a lossy format."""
        if self.quality and (self.extension or (self.output or Path()).suffix.lower()) not in LOSSY_EXTENSIONS:
            raise InputError("--quality is for JPEG, WebP and AVIF; choose one with --format, or by the name in -o")

    def resolve_outputs(
        self, name: str, templates: Sequence[tuple[Path, Picture]], batch_directory: Path | None = None
    ) -> list[OutputFile]:
        """Plan one output for each input path and template, whose channels, dtype and metadata it will have.

        A single image is written to `-o`, or else under `name`. The maps of a material keep their names, in `-o` or
        else in a new directory `name`. A batch ignores `-o`, and puts `name` in `batch_directory`.
        """
        if len(templates) > 1:
            directory = None if batch_directory else self.resolve_directory("with several maps")
            return self._resolve_map_outputs(directory, Path(batch_directory or "", name), templates)
        ((_, template),) = templates
        path = batch_directory or self.output or Path()
        if path == Path("-"):
            raise InputError("-o takes a file or a directory; images are not written to standard output")
        if batch_directory or path.is_dir() or not path.suffix:
            return [self._resolve_in_directory(path, name, template)]
        if self.extension and not _is_same_format(self.extension, path.suffix):
            raise InputError(f"--format {self.extension[1:]} contradicts -o {path}")
        return [self._make_checked_output(path, template, is_explicit=True)]

    def resolve_directory(self, context: str) -> Path | None:
        """Return `-o` or None; raise `InputError`, starting with `context`, if it names a file."""
        path = self.output
        if (
            path
            and not path.is_dir()
            and (path.exists() or path.suffix.lower() in IMAGE_EXTENSIONS or path == Path("-"))
        ):
            raise InputError(f"{context}, -o must be a directory, but {path} looks like a file")
        return path

    def _resolve_map_outputs(
        self, directory: Path | None, default_directory: Path, templates: Sequence[tuple[Path, Picture]]
    ) -> list[OutputFile]:
        """Plan one output per map in `directory`, or else in `default_directory`, which is numbered if it exists."""
        source_paths = [path for path, _ in templates]
        if len({path.stem.casefold() for path in source_paths}) < len(source_paths):
            raise InputError("each map keeps its name, so no two may differ only in directory or extension")
        outputs = [
            self._resolve_in_directory(directory or default_directory, path.stem, template)
            for path, template in templates
        ]
        if directory is None:
            return [replace(output, has_numbered_directory=True) for output in outputs]
        for output in outputs:  # with a number, they would be read as further maps of the material
            check_not_input(output.path, source_paths)
        return outputs

    def _resolve_in_directory(self, directory: Path, name: str, template: Picture) -> OutputFile:
        """Plan an image called `name` in `directory`. Without `--format`, its format is lossless."""
        extension = self.extension or select_lossless_extension(template.pixels, template.metadata)
        return self._make_checked_output(directory / (name + extension), template)

    def _make_checked_output(self, path: Path, template: Picture, is_explicit: bool = False) -> OutputFile:
        """Plan an output after checking that its format can store `template`; warn about what it cannot keep."""
        for loss in check_format(path, template.pixels, template.metadata, self.quality):
            print_warning(f"{path}: {loss}")
        return OutputFile(path, template.metadata, self.quality, is_explicit)


def _is_same_format(first: str, second: str) -> bool:
    """Return whether two file extensions, such as `.JPG` and `.jpeg`, denote the same format."""
    canonical_extensions = {".jpeg": ".jpg", ".tiff": ".tif"}
    return len({canonical_extensions.get(extension.lower(), extension.lower()) for extension in (first, second)}) == 1
