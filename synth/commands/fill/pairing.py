"""Input discovery for a batch: which files are photos, and the mask of each."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from synth.commands.journal import Journal
from synth.commands.terminal import print_warning
from synth.imaging.files import IMAGE_EXTENSIONS, list_image_files, read_picture
from synth.imaging.masks import is_likely_photo
from synth.runtime.errors import InputError

_MASK_AFFIX_PATTERN = re.compile(r"[-_. ]mask$|^mask[-_. ]", re.IGNORECASE)


def check_shared_mask(mask: Path, paths: Sequence[Path]) -> None:
    """Raise if `mask` seems to be merely the last match of a wildcard, not a mask for all of `paths`."""
    image = read_picture(mask).pixels
    if len(paths) > 1 and "mask" not in mask.stem.casefold() and is_likely_photo(image):
        advice = "if it is one, pass --no-mask; if its transparent part is the hole, put `mask` in its name"
        raise InputError(f"{mask} is the last argument (the mask), but looks like a photo; {advice}")
    if mask_like_paths := [
        path for path in paths if _MASK_AFFIX_PATTERN.search(path.stem) and _MASK_AFFIX_PATTERN.search(mask.stem)
    ]:
        raise InputError(
            f"{mask_like_paths[0]} and {mask} both look like masks; to match masks by name, pass their directory"
        )


def list_photos(paths: Sequence[Path], mask: Path | None, excluded_paths: set[Path], journal: Journal) -> list[Path]:
    """Return the unique photos in `paths`, omitting masks, `excluded_paths` and earlier outputs in `journal`.

    Directories are listed without recursion. `mask` is the mask argument. Raises `InputError` if no photo remains.
    """
    listed = [photo for path in paths for photo in (list_image_files(path) if path.is_dir() else [path])]
    files = (file for path in paths if path.is_dir() for file in path.iterdir() if not file.name.startswith("."))
    if unsupported_counts := Counter(
        file.suffix.lower() for file in files if file.suffix.lower() not in IMAGE_EXTENSIONS and file.is_file()
    ):
        summary = ", ".join(
            f"{count} {suffix or 'with no extension'}" for suffix, count in unsupported_counts.most_common()
        )
        print_warning(f"Skipping files with unsupported extensions: {summary}")
    names = {(photo.parent, name.casefold()) for photo in listed for name in (photo.stem, photo.name)}
    excluded_paths = excluded_paths | journal.find_outputs({photo.resolve() for photo in listed})
    photos: dict[Path, Path] = {}
    for photo in listed:
        bare_stem, has_mask_affix = _MASK_AFFIX_PATTERN.subn("", photo.stem.casefold())
        if photo.resolve() in excluded_paths:
            continue
        if has_mask_affix and (photo.parent, bare_stem) in names:
            if mask.samefile(photo.parent) if mask else photo.parent in paths:
                continue  # `MaskResolver` uses it as the mask of the other file
            if _is_mask_image(photo):
                print_warning(f"Skipping {photo}, which is a mask and not a photo")
                continue
        photos.setdefault(photo.resolve(), photo)
    if not photos:
        raise InputError(f"there are no photos in {', '.join(map(str, paths))}")
    return list(photos.values())


def _is_mask_image(path: Path) -> bool:
    """Return whether the file at `path` is readable and its pixels do not look like a photo."""
    try:
        return not is_likely_photo(read_picture(path).pixels)
    except InputError:  # the file is later reported as a failed photo
        return False


class MaskResolver:
    """Maps photos to masks: one shared mask, a mask directory, or sidecar masks in the photos' directory.

    In a directory, the mask of `a.jpg` is `a.jpg.png`, `a_mask.png` or `a.png`, with any image extension.
    """

    def __init__(self, photos: Sequence[Path], mask: Path | None, use_sidecars: bool = False) -> None:
        """`mask` is a file, a directory or None. If None, `use_sidecars` enables the search next to each photo."""
        self._mask = mask
        self._stem_counts = Counter(photo.stem.casefold() for photo in photos)
        self._files: dict[tuple[Path, str], list[Path]] = defaultdict(list)  # by directory and stem without affix
        directories = {mask} if mask else {photo.parent for photo in photos if use_sidecars}
        for directory in filter(Path.is_dir, directories):
            for file in list_image_files(directory):
                self._files[directory, _MASK_AFFIX_PATTERN.sub("", file.stem.casefold())].append(file)

    def resolve(self, photo: Path) -> Path | None:
        """Return the mask path for `photo`, or None. Raise if several match, or if a mask directory has none."""
        if self._mask and not self._mask.is_dir():
            return self._mask
        directory = self._mask or photo.parent
        has_stem_conflict = self._stem_counts[photo.stem.casefold()] > 1  # then `a.png` is ambiguous
        is_same_directory = not self._mask or self._mask.samefile(photo.parent)  # then `a.png` is a photo
        by_stem = [
            file
            for file in self._files[directory, photo.stem.casefold()]
            if not (is_same_directory and file.name == photo.name)
        ]
        with_affix = [file for file in by_stem if _MASK_AFFIX_PATTERN.search(file.stem)]
        without_affix = (
            [] if is_same_directory else [file for file in by_stem if not has_stem_conflict or file.name == photo.name]
        )
        matches = self._files[directory, photo.name.casefold()] or with_affix or without_affix
        if len(matches) > 1:
            raise InputError(f"{photo} has several masks: {', '.join(map(str, matches))}")
        if self._mask and not matches:
            name = f"{photo.name}.png" if has_stem_conflict else f"{photo.stem}_mask.png"
            raise InputError(f"{photo} has no mask in {directory}; name one {name}")
        return matches[0] if matches else None
