"""Image features: raw pixels for small images, and GIST descriptors for photos."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from synth.imaging import gist
from synth.imaging.arrays import ImageArray
from synth.imaging.color import compute_luma
from synth.imaging.files import list_image_files, read_thumbnail
from synth.imaging.interpolation import resize_uint8
from synth.runtime.errors import InputError
from synth.runtime.progress import ProgressCallback
from synth.runtime.threads import parallel_map_ranges

# Larger images are seldom aligned well enough to be compared pixel by pixel.
MAX_RAW_IMAGE_SIZE_PX = 48

_MAX_SAMPLE_IMAGES = 32
_IMAGES_PER_TASK = 8


def find_images_by_class(directory: Path) -> dict[str, list[Path]]:
    """Map each subdirectory's name to its images at any depth, and "" to the images in `directory` itself."""
    paths_by_class = {"": list_image_files(directory)}
    for class_directory in _list_subdirectories(directory):
        directories = [class_directory]
        for parent in directories:
            directories += [child for child in _list_subdirectories(parent) if not child.is_symlink()]
        paths_by_class[class_directory.name] = [path for parent in directories for path in list_image_files(parent)]
    return {name: paths for name, paths in paths_by_class.items() if paths}


def _list_subdirectories(directory: Path) -> list[Path]:
    """Return the sorted subdirectories, except hidden ones and `__MACOSX`."""
    visible_paths = (path for path in directory.iterdir() if not path.name.startswith((".", "__MACOSX")))
    return sorted(path for path in visible_paths if path.info.is_dir())


def detect_raw_image_shape(paths: list[Path]) -> tuple[int, ...] | None:
    """Return the modal (H, W, 3) shape if most images are small enough to compare as raw pixels, else None."""
    sizes: Counter[tuple[int, int]] = Counter()
    for path in paths[:: len(paths) // _MAX_SAMPLE_IMAGES + 1]:
        with suppress(InputError):
            sizes[read_thumbnail(path, 1)[1]] += 1
    small_sizes = Counter({size: count for size, count in sizes.items() if max(size) <= MAX_RAW_IMAGE_SIZE_PX})
    return (*small_sizes.most_common(1)[0][0], 3) if 2 * small_sizes.total() > sizes.total() else None


def read_image_features(
    paths: list[Path], shape: tuple[int, ...] | None, progress: ProgressCallback
) -> list[ImageArray | InputError]:
    """Return each file's flattened pixels at `shape`, its GIST descriptor if `shape` is None, or its read error."""

    def read_resized(path: Path) -> ImageArray | InputError:
        """Return the flattened pixels at `shape`, the GIST input image if `shape` is None, or the read error."""
        try:
            image, _ = read_thumbnail(path, max(shape) if shape else gist.INPUT_SIZE_PX)
        except InputError as error:
            return error
        return _resize_to_shape(image, shape).ravel() if shape else gist.resize_to_input(image)

    def read_batch(start: int, stop: int) -> list[ImageArray | InputError]:
        progress(start / len(paths))
        entries = [read_resized(path) for path in paths[start:stop]]
        images = [entry for entry in entries if not isinstance(entry, InputError)]
        if shape or not images:
            return entries
        descriptors = iter(gist.compute_descriptors(np.stack(images)))
        return [entry if isinstance(entry, InputError) else next(descriptors) for entry in entries]

    return [entry for batch in parallel_map_ranges(read_batch, len(paths), _IMAGES_PER_TASK) for entry in batch]


def _resize_to_shape(image: ImageArray, shape: tuple[int, ...]) -> ImageArray:
    """Resize an RGB image to `shape`, which is (H, W) for grayscale or (H, W, 3) for color."""
    if image.shape == shape:
        return image
    return resize_uint8(image if len(shape) == 3 else np.rint(compute_luma(image)).astype(np.uint8), shape)
