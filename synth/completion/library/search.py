"""A library of photos with a GIST index, searched for similar scenes by one linear scan."""

import hashlib
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_dir

from synth.completion.library import storage
from synth.completion.library.cluster import compute_descriptors_on_cluster
from synth.completion.library.indexing import Changes, compute_descriptors_locally, update_index
from synth.completion.query_image import QueryImage
from synth.imaging import gist
from synth.imaging.arrays import ImageLike, as_image_array
from synth.imaging.masks import as_mask
from synth.neighbors.vectors.stream import MAX_WEIGHT, scan_bytes
from synth.runtime.errors import InputError, format_argument
from synth.runtime.progress import ProgressCallback, ignore_progress
from synth.runtime.types import Float32Array
from synth.runtime.validation import check_integer

type AnyPath = str | os.PathLike[str]
_MOVE_PROBE_FILE_COUNT = 20  # files checked to decide whether a directory has been moved
_QUERY_SHIFTS = np.array([(dy, dx) for dy in (-1, 0, 1) for dx in (-2, -1, 0, 1, 2)])  # in quarters of the image size
_NEIGHBORS_PER_SHIFT = 16


class Match(NamedTuple):
    """One search result."""

    path: Path
    distance: float  # RMS difference between the uint8 descriptors
    mirrored: bool  # the distance is smaller for the mirrored query


class Library:
    """An index of photos, obtained from `build`, `open` or `load`. A search sees all committed entries.

    Attributes
    ----------
    index : Path
        The index directory.
    changes : Changes
        The counts of photos that `build` computed descriptors for (`described`), `moved` and `removed`.

    References
    ----------
    A. Oliva and A. Torralba, "Modeling the shape of the scene", International Journal of Computer Vision 42, 2001.

    Examples
    --------
    >>> import tempfile
    >>> from synth.imaging.files import read_picture
    >>> from synth.runtime.assets import ASSETS_DIRECTORY
    >>> photo = read_picture(ASSETS_DIRECTORY / "landscapes" / "lake.jpg").pixels
    >>> with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as index:
    ...     Library.build(ASSETS_DIRECTORY / "landscapes", index).search(photo[20:, 30:])[0].path.name
    'lake.jpg'
    """

    def __init__(self, index: AnyPath, changes: Changes | None = None) -> None:
        self.index = Path(index).resolve()
        self.changes = changes or Changes()
        self._mapping_cache: tuple[tuple[int, ...], NDArray[np.uint8], NDArray[np.bool_]] | None = None

    @classmethod
    def build(
        cls,
        folder: AnyPath,
        index: AnyPath | None = None,
        *,
        prune: bool = False,
        scheduler: str | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> Self:
        """Create or update the index of a directory of photos, including its subdirectories.

        Parameters
        ----------
        folder : path
            The photo directory, which is never modified.
        index : path, optional
            The directory in which to store the index. By default, one in the user's cache.
        prune : bool, default False
            Remove missing photos even if they are most of the index. Otherwise such an update raises `InputError`.
        scheduler : str, optional
            The address of a Dask scheduler, whose workers then compute the descriptors.
        progress : callable, optional
            Called with the completed fraction. Raising from it cancels, and keeps the finished entries.

        Returns
        -------
        Library
        """
        root = Path(folder).resolve()
        if not root.is_dir():
            raise InputError(f"{folder} is not a directory" if root.exists() else f"no such directory: {folder}")
        if (
            index is None
            and storage.is_index_directory(root)
            and (photo_directory := cls(root).photo_directory) != root
        ):
            raise InputError(
                f"{folder} is an index; to update it, index {photo_directory} with {format_argument('index', folder)}"
            )
        library = cls(_resolve_cached_index(root) if index is None else index)
        backend = partial(compute_descriptors_on_cluster, scheduler) if scheduler else compute_descriptors_locally
        with storage.open_for_writing(library.index, root) as catalog:
            library.changes = update_index(catalog, root, backend, prune, progress)
        progress(1.0)
        return library

    @classmethod
    def open(cls, index: AnyPath) -> Self:
        """Open an existing index without scanning the photos."""
        with storage.open_for_reading(Path(index)):
            return cls(index)

    @classmethod
    def load(cls, folder_or_index: AnyPath, *, progress: ProgressCallback = ignore_progress) -> Self:
        """Call `open` for an index, or `build` for a photo directory.

        If another process is indexing the directory, the partial index is opened instead.
        """
        directory = Path(folder_or_index)
        if storage.is_index_directory(directory):
            return cls.open(directory)
        try:
            return cls.build(directory, progress=progress)
        except storage.IndexBusyError:
            if storage.is_index_directory(index := _resolve_cached_index(directory.resolve())):
                return cls.open(index)
            raise

    @property
    def skipped(self) -> list[tuple[Path, str]]:
        """The files that `build` could not read, each with an error message that names the file and the cause."""
        return self.changes.skipped

    @property
    def photo_directory(self) -> Path:
        """The directory that contains the indexed photos."""
        with storage.open_for_reading(self.index) as catalog:
            return catalog.photo_directory

    def __len__(self) -> int:
        """Return the number of indexed photos."""
        with storage.open_for_reading(self.index) as catalog:
            return len(catalog)

    def search(
        self, photo: ImageLike, mask: ImageLike | None = None, count: int = 10, *, profile: bytes | None = None
    ) -> list[Match]:
        """Find the scenes that are most similar to a photo.

        Parameters
        ----------
        photo : (H, W) or (H, W, C) array, or Pillow image
        mask : (H, W) array or Pillow image, optional
            True or white where the photo is ignored.
        count : int, default 10
        profile : bytes, optional
            The photo's ICC profile.

        Returns
        -------
        list of Match
            Up to `count` of `(path, distance, mirrored)`, nearest first. The photo itself is not excluded.
        """
        image = as_image_array(photo, "the photo")
        hole_mask = np.zeros(image.shape[:2], bool) if mask is None else as_mask(mask, image.shape)
        if hole_mask.all():
            raise InputError("the mask covers the whole photo, so no pixels remain for the query")
        return self.find_nearest(QueryImage(image, hole_mask, profile), check_integer(count, "count"))

    def find_nearest(self, query_image: QueryImage, count: int) -> list[Match]:
        """Return the `count` nearest photos, taking the smaller of the original and mirrored query distances."""
        colors, known_fraction = query_image.resize_rgb((gist.INPUT_SIZE_PX, gist.INPUT_SIZE_PX))
        unmirrored, mirrored = self._scan([(colors, known_fraction), (colors[:, ::-1], known_fraction[:, ::-1])], count)
        matches = [Match(*neighbor, False) for neighbor in unmirrored] + [
            Match(*neighbor, True) for neighbor in mirrored
        ]
        nearest: dict[Path, Match] = {}
        for match in sorted(matches, key=lambda match: match.distance):
            nearest.setdefault(match.path, match)
        return list(nearest.values())[:count]

    def find_overlapping(self, query_image: QueryImage, count: int) -> list[Path]:
        """Return the photos most likely to overlap the query partially, as after a camera pan.

        The query is shifted across the frame. Distances for different shifts are not comparable, so each is divided by
        the largest distance among the neighbors for its shift.
        """
        half = gist.INPUT_SIZE_PX // 2
        colors, known_fraction = query_image.resize_rgb((gist.INPUT_SIZE_PX, gist.INPUT_SIZE_PX))
        colors, known_fraction = (
            np.pad(colors, [(half, half), (half, half), (0, 0)], "symmetric"),
            np.pad(known_fraction, half),
        )
        windows = [
            np.s_[y : y + gist.INPUT_SIZE_PX, x : x + gist.INPUT_SIZE_PX]
            for y, x in _QUERY_SHIFTS * gist.INPUT_SIZE_PX // 4 + half
        ]
        neighbor_lists = self._scan(
            [(colors[bbox], known_fraction[bbox]) for bbox in windows if known_fraction[bbox].any()],
            _NEIGHBORS_PER_SHIFT,
        )
        ratios = sorted(
            (distance / (neighbors[-1][1] + 1e-9), path) for neighbors in neighbor_lists for path, distance in neighbors
        )
        return list(dict.fromkeys(path for _, path in ratios))[:count]

    def _scan(
        self, query_images: list[tuple[Float32Array, Float32Array]], count: int
    ) -> list[list[tuple[Path, float]]]:
        """Return the nearest (path, distance) pairs for each (colors, known fraction) query, in one pass."""
        if not query_images:
            return []
        queries = np.concatenate(
            [gist.compute_descriptors(colors[None], known_fraction) for colors, known_fraction in query_images]
        )
        raw_weights = (
            np.stack([gist.compute_descriptor_weights(known_fraction) for _, known_fraction in query_images]) + 1e-9
        )
        weights = np.rint(raw_weights * (MAX_WEIGHT / raw_weights.max(axis=1, keepdims=True))).astype(np.uint8)
        with storage.open_for_reading(self.index) as catalog:
            version = (
                catalog.generation,
                catalog.row_count,
                len(catalog),
                catalog.descriptor_path.stat().st_ino if catalog.row_count else 0,
            )
            cache = self._mapping_cache
            if not cache or cache[0] != version:
                cache = self._mapping_cache = version, catalog.map_descriptors(), catalog.read_active_mask()
            sums, rows = scan_bytes(cache[1], queries, weights, count, cache[2])
            distances, root = np.sqrt(sums / weights.sum(axis=1, keepdims=True)), catalog.photo_directory
            paths = {row: root / catalog.get_path(row) for row in np.unique(rows).tolist()}
        return [
            [(paths[row], distance) for row, distance in zip(*neighbors, strict=True)]
            for neighbors in zip(rows.tolist(), distances.tolist(), strict=True)
        ]

    def find_files(self, size: int) -> list[Path]:
        """Return the photos whose size was `size` bytes when they were indexed."""
        with storage.open_for_reading(self.index) as catalog:
            rows, root = (
                catalog.connection.execute("SELECT row FROM photos WHERE size = ?", [size]),
                catalog.photo_directory,
            )
            return [root / catalog.get_path(row) for (row,) in rows.fetchall()]

    def find_adjacent_paths(self, path: Path, count: int) -> list[Path]:
        """Return up to `count` photos on each side of `path` in name order; cameras number files sequentially."""
        with storage.open_for_reading(self.index) as catalog:
            root = catalog.photo_directory
            return [root / name for name in catalog.find_adjacent_paths(path.relative_to(root).as_posix(), count)]


def _resolve_cached_index(root: Path) -> Path:
    """Return the default index directory for `root`, adopting the index of a missing directory with the same files."""
    cache_directory = Path(user_cache_dir("synth"), "libraries")
    index = cache_directory / hashlib.sha256(os.fsencode(root)).hexdigest()[:16]
    for other_index in [] if index.exists() else sorted(cache_directory.glob("*")):
        with suppress(InputError, OSError):
            with storage.open_for_reading(other_index) as catalog:
                files = [] if catalog.photo_directory.is_dir() else catalog.list_first_files(_MOVE_PROBE_FILE_COUNT)
            is_present = [(root / name).is_file() and (root / name).stat().st_size == size for name, size in files]
            if 2 * sum(is_present) > len(is_present):
                return other_index.rename(index)
    return index
