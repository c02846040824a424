"""Exact template matching: find the windows in one or more images that best match a partially known template."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from synth.neighbors.patches.window_scan import (
    ACCUMULATOR_COUNT,
    WINDOWS_PER_BLOCK,
    Int64Array,
    TemplateTaps,
    WindowSet,
    compute_block_distances,
    find_near_best,
    select_top_k,
)
from synth.neighbors.topk import NO_ROW
from synth.runtime.errors import InputError
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array
from synth.runtime.validation import check_integer, check_positive_real

_TAP_BLOCKS_PER_TASK = 2_000_000  # a few milliseconds: amortizes a thread, and keeps Ctrl-C responsive
_CACHE_LINE_FLOATS = 16  # an odd number of cache lines per row spreads a window's rows over the cache sets


def compute_window_sums(values: NDArray[Any], shape: tuple[int, int]) -> NDArray[Any]:
    """Return the sum over each window of `shape` in the first two axes of `values`, indexed by top-left corner."""
    for size in shape:
        cumulative = np.zeros(
            (len(values) + 1, *values.shape[1:]), values.dtype if values.dtype.kind in "fc" else np.int32
        )
        np.cumsum(values, axis=0, out=cumulative[1:])
        values = (cumulative[size:] - cumulative[: max(len(cumulative) - size, 0)]).swapaxes(0, 1)
    return values


def find_separated_minima(distances: Float32Array, k: int, min_separation: int) -> Int64Array:
    """Return the flat indices of up to `k` smallest finite `distances`, by greedy non-minimum suppression.

    Any two are at least `min_separation` apart in Chebyshev distance.
    """
    remaining, minima = distances.copy(), list[int]()
    while len(minima) < k and remaining.flat[min_index := int(remaining.argmin())] < np.inf:
        minima.append(min_index)
        y, x = divmod(min_index, remaining.shape[1])
        remaining[
            max(y - min_separation + 1, 0) : y + min_separation, max(x - min_separation + 1, 0) : x + min_separation
        ] = np.inf
    return np.array(minima, np.int64)


class WindowSearch:
    """Template matching by weighted sum of squared differences.

    A window is valid if it lies entirely on allowed pixels of one image. Its coordinates are the (image index, y, x)
    of its top-left corner, and ties go to the lexicographically lower coordinates.

    Parameters
    ----------
    pictures : sequence of (H, W) or (H, W, C) arrays
        Images of any sizes with the same channel count. They are compared as float32.
    allowed : sequence of (H, W) boolean arrays, optional
        The pixels that a window may cover, for each image. By default, all.

    Examples
    --------
    >>> image = np.arange(20.0).reshape(4, 5)
    >>> WindowSearch([image]).best(image[1:3, 2:4], np.ones((2, 2)))[1]
    array([[0, 1, 2]])
    """

    def __init__(self, pictures: Sequence[NDArray[Any]], allowed: Sequence[NDArray[np.bool_]] | None = None) -> None:
        pictures = [_as_3d_image(image, "each image in pictures") for image in pictures]
        if len({image.shape[2] for image in pictures}) != 1:
            raise InputError("pictures must contain one or more images, all with the same channel count")
        sizes = [image.shape[:2] for image in pictures]
        if allowed is not None and (mask_shapes := [np.shape(mask) for mask in allowed]) != sizes:
            raise InputError(f"allowed must contain one mask per image, of shapes {sizes}, got {mask_shapes}")
        # Images are stacked vertically, each followed by an excluded row. Final padding lets blocks overrun.
        self.row_offsets = np.cumsum([0] + [len(image) + 1 for image in pictures])
        self._widths = [image.shape[1] for image in pictures]
        self.stride = -(-max(self._widths) // WINDOWS_PER_BLOCK) * WINDOWS_PER_BLOCK + _CACHE_LINE_FLOATS
        self.planes = np.zeros(
            (pictures[0].shape[2], self.row_offsets[-1] + ACCUMULATOR_COUNT, self.stride), np.float32
        )
        self.source_mask = np.zeros(self.planes.shape[1:], bool)
        for image_index, image in enumerate(pictures):
            self.planes[:, *self.get_image_bbox(image_index)] = np.moveaxis(image, 2, 0)
            self.source_mask[self.get_image_bbox(image_index)] = True if allowed is None else allowed[image_index]
        if not np.isfinite(self.planes).all():
            self.planes[:, ~self.source_mask] = 0  # NaN would propagate to the distances of excluded windows
            if not np.isfinite(self.planes).all():
                raise InputError("pictures contains NaN or infinity in an allowed pixel")
        rows = np.arange(len(self.source_mask))
        image_indices = np.searchsorted(self.row_offsets, rows, "right") - 1
        self._row_coords = np.stack(
            [image_indices, rows - self.row_offsets[image_indices], np.zeros_like(rows)], axis=1
        )
        self._windows: dict[tuple[int, int], WindowSet] = {}

    def best(self, template: ArrayLike, weights: ArrayLike, k: int = 1) -> tuple[Float32Array, Int64Array]:
        """Find the `k` windows that are nearest to `template`.

        Parameters
        ----------
        template : (h, w) or (h, w, C) array
        weights : (h, w) array
            The weight of each pixel's squared difference; 0 where the template is unknown.
        k : int, default 1

        Returns
        -------
        distances : (n,) float32 array
            In ascending order. n is `k`, or the number of valid windows if that is smaller.
        coords : (n, 3) int64 array
            The (image index, y, x) of each window's top-left corner.
        """
        k = min(check_integer(k, "k"), self.source_mask.size)
        distances, positions = np.full(k, np.inf, np.float32), np.full(k, NO_ROW)
        select_top_k(distances, positions, self.compute_distances(template, weights).ravel())
        finite_mask = np.isfinite(distances)
        return distances[finite_mask], self.to_coords(positions[finite_mask])

    def within(self, template: ArrayLike, weights: ArrayLike, tolerance: float) -> tuple[Float32Array, Int64Array]:
        """Like `best`, but return all windows with distance <= (1 + `tolerance`) * minimum, in coordinate order."""
        tolerance = check_positive_real(tolerance, "tolerance", allow_zero=True)
        distances, positions = np.empty(self.source_mask.size, np.float32), np.empty(self.source_mask.size, np.int64)
        count = find_near_best(*self._prepare_template(template, weights), tolerance, distances, positions)
        return distances[:count], self.to_coords(positions[:count])

    def compute_distances(self, template: ArrayLike, weights: ArrayLike) -> Float32Array:
        """Return each window's distance, in the shape of `source_mask`, with inf where no valid window starts."""
        windows, taps = self._prepare_template(template, weights)
        out = np.full(self.source_mask.shape, np.inf, np.float32)

        def compute_range(start: int, stop: int) -> None:
            compute_block_distances(windows._replace(block_starts=windows.block_starts[start:stop]), taps, out)

        parallel_map_ranges(
            compute_range, len(windows.block_starts), 1 + _TAP_BLOCKS_PER_TASK // (1 + len(taps.offsets))
        )
        return out

    def to_coords(self, positions: NDArray[np.integer]) -> Int64Array:
        """Convert flat indices into `source_mask` to (image index, y, x), along a new last axis."""
        rows = positions // self.stride
        coords: Int64Array = self._row_coords.take(rows, axis=0)
        coords[..., 2] = positions - rows * self.stride
        return coords

    def to_flat_indices(self, coords: Int64Array) -> Int64Array:
        """Convert (image index, y, x) coordinates to flat indices. This is the inverse of `to_coords`."""
        positions: Int64Array = (self.row_offsets[coords[..., 0]] + coords[..., 1]) * self.stride + coords[..., 2]
        return positions

    def get_image_bbox(self, image_index: int) -> tuple[slice, slice]:
        """Return the row and column slices of one image in `source_mask` and in each of the `planes`."""
        return np.s_[self.row_offsets[image_index] : self.row_offsets[image_index + 1] - 1, : self._widths[image_index]]

    def get_windows(self, shape: tuple[int, ...]) -> WindowSet:
        """Return the cached `WindowSet` for windows of `shape` (height, width)."""
        height, width = shape
        if (height, width) not in self._windows:
            valid_mask = compute_window_sums(~self.source_mask, (height, width)) == 0
            exclusion_costs = np.full(self.source_mask.shape, np.inf, np.float32)
            exclusion_costs[: valid_mask.shape[0], : valid_mask.shape[1]][valid_mask] = 0
            rows, blocks = np.nonzero(
                (exclusion_costs[:, :-_CACHE_LINE_FLOATS] == 0)
                .reshape(len(exclusion_costs), -1, WINDOWS_PER_BLOCK)
                .any(axis=2)
            )
            self._windows[height, width] = WindowSet(
                self.planes, exclusion_costs, rows * self.stride + blocks * WINDOWS_PER_BLOCK
            )
        return self._windows[height, width]

    def _prepare_template(self, template: ArrayLike, weights: ArrayLike) -> tuple[WindowSet, TemplateTaps]:
        """Validate `template` and `weights`, and return the kernel arguments: the windows and the taps."""
        template, weights = _as_3d_image(template, "template"), np.asarray(weights)
        if template.shape != (*weights.shape, len(self.planes)):
            raise InputError(
                f"template has shape {template.shape}, but weights has shape {weights.shape} "
                f"and the images have {len(self.planes)} channels"
            )
        if weights.dtype.kind not in "biuf" or not 0 <= weights.min() <= weights.max() < np.inf:
            raise InputError("weights must be finite numbers >= 0")
        known_indices = np.flatnonzero(weights > 0)
        rows = known_indices // weights.shape[1]
        columns = known_indices - rows * weights.shape[1]
        values = np.ascontiguousarray(template[rows, columns].T, np.float32).ravel()
        if not np.isfinite(values).all():
            raise InputError("template contains NaN or infinity in a pixel with weight > 0")
        offsets = np.add.outer(np.arange(len(self.planes)) * self.source_mask.size, rows * self.stride + columns)
        tap_weights = weights.take(known_indices).astype(np.float32)[None].repeat(len(self.planes), axis=0)
        return self.get_windows(weights.shape), TemplateTaps(offsets.ravel(), values, tap_weights.ravel())


def _as_3d_image(values: ArrayLike, name: str) -> NDArray[Any]:
    """Validate a numeric image and return it with shape (H, W, C)."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3) or 0 in array.shape[:2]:
        raise InputError(f"{name} must be an (H, W) or (H, W, C) array of numbers, got {array.shape} of {array.dtype}")
    return np.atleast_3d(array)
