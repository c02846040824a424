"""The downscaled grid on which the coarse patch search runs."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.morphology import max_pool_mask
from synth.neighbors.patches.window_scan import WINDOWS_PER_BLOCK
from synth.neighbors.patches.windows import WindowSearch, compute_window_sums
from synth.runtime.types import Float32Array, IndexArray, Int32Array
from synth.texture.features import FEATURE_COUNT
from synth.texture.indexing import Shape
from synth.texture.quilting.exemplars import HEIGHT, WIDTH, Exemplars

_TARGET_SIZE_BLOCKS = 80  # per axis of the example
_LARGEST_EXAMPLE_SIZE_BLOCKS = 128  # per axis of the largest of several examples
_MAX_SEARCH_SIZE_BLOCKS = 160  # a grid larger than a square of this size is subsampled
_BAND_WIDTH_PATCHES = 4  # width of each sampled band
_MIN_BAND_WIDTH_BLOCKS = 40
_MIN_PATCH_SIZE_BLOCKS = 6  # a coarser template is not discriminative enough
_MAX_DENSE_WINDOW_BLOCKS = 12  # a larger patch is sampled at every other block
_MAX_SAMPLES_PER_BLOCK_AXIS = 4  # pixels per axis from which a block's mean is estimated
_AXES = np.arange(2)


class CoarseGrid:
    """The exemplars pooled into square blocks of `block_size` pixels, for searching patches of one shape.

    If patches are tiny relative to an example, only evenly spaced bands of rows and columns are kept. These offer
    enough candidates, and make the cost per patch independent of the example size. Features are computed lazily.
    """

    def __init__(self, exemplars: Exemplars, patch_shape: Shape, margin_fraction: float = 0) -> None:
        """`margin_fraction` is how far a seam may extend outside a patch, as a fraction of `patch_shape`."""
        self.exemplars, self.patch_shape = exemplars, patch_shape
        self.margin_px: Shape = int(margin_fraction * patch_shape[0]), int(margin_fraction * patch_shape[1])
        """How far a seam may extend outside a patch, if the example extends that far."""
        max_pixel_count = max(source_mask.size for source_mask in exemplars.source_masks)
        target_block_size = max(
            np.prod(exemplars.min_shape) ** 0.5 / _TARGET_SIZE_BLOCKS,
            max_pixel_count**0.5 / _LARGEST_EXAMPLE_SIZE_BLOCKS,
        )
        self.block_size: int = max(1, min(round(target_block_size), min(patch_shape) // _MIN_PATCH_SIZE_BLOCKS))
        self.window_shape: Shape = -(-patch_shape[0] // self.block_size), -(-patch_shape[1] // self.block_size)
        self.sample_stride = self.block_size * (2 if min(self.window_shape) > _MAX_DENSE_WINDOW_BLOCKS else 1)
        """The spacing in pixels of the samples that record the source of a canvas region."""
        shapes = -(-exemplars.layouts[:, HEIGHT : WIDTH + 1] // self.block_size)
        # The search processes a full block of windows per row, however narrow the row is.
        max_lengths = np.maximum(
            _MAX_SEARCH_SIZE_BLOCKS,
            _MAX_SEARCH_SIZE_BLOCKS**2 // np.maximum(shapes.max(axis=0)[::-1], (WINDOWS_PER_BLOCK, 1)),
        )
        self.min_valid_fraction = 1.0
        """The smallest fraction of any variant's patches that the exclusion mask leaves valid."""
        self._sampled_indices, self.source_masks, starts = [], [], []
        for variant, (mask, shape) in enumerate(zip(exemplars.source_masks, shapes, strict=True)):
            block_mask = (
                ~max_pool_mask(~mask, self.block_size)
                if exemplars.has_excluded_pixels
                else np.broadcast_to(True, shape)
            )
            (rows, columns), source_mask = _sample_bands(block_mask, self.window_shape, max_lengths)
            valid_patch_mask = compute_window_sums(~source_mask, self.window_shape) == 0
            inside_mask = np.outer(
                rows[: len(valid_patch_mask)] * self.block_size <= len(mask) - patch_shape[0],
                columns[: valid_patch_mask.shape[1]] * self.block_size <= mask.shape[1] - patch_shape[1],
            )
            starts.append(np.insert(np.argwhere(valid_patch_mask & inside_mask), 0, variant, axis=1))
            if exemplars.has_excluded_pixels:
                self.min_valid_fraction = min(
                    self.min_valid_fraction, len(starts[-1]) / max(inside_mask.sum() * source_mask.mean(), 1)
                )
            self._sampled_indices.append((rows, columns))
            self.source_masks.append(source_mask)
        self.block_coords: IndexArray = np.concatenate(starts)
        """`(P, 3)` valid patch origins (variant, row, column) in sampled blocks. Each cost array has P entries."""
        self.patch_coords = self.block_coords.copy()
        """The same origins in pixels."""
        for variant, sampled in enumerate(self._sampled_indices):
            variant_mask = self.patch_coords[:, 0] == variant
            for axis, indices in enumerate(sampled, 1):
                self.patch_coords[variant_mask, axis] = indices[self.patch_coords[variant_mask, axis]] * self.block_size
        self.example_indices = np.array([example for example, _ in exemplars.variants])[self.patch_coords[:, 0]]
        indices = np.arange(1 + shapes.max())
        # For each variant and axis: the number of skipped block rows or columns before each index.
        self._skipped_counts = indices - np.array(
            [[sampled.searchsorted(indices) for sampled in pair] for pair in self._sampled_indices]
        )
        self._is_complete = all(
            len(sampled) == size
            for pair, shape in zip(self._sampled_indices, shapes, strict=True)
            for sampled, size in zip(pair, shape, strict=True)
        )

    @cached_property
    def features(self) -> list[Float32Array]:
        """The block features of each variant, restricted to `active_channels`."""
        return [blocks[..., self.active_channels] for blocks in self._all_features]

    @cached_property
    def active_channels(self) -> IndexArray:
        """Indices of the nonzero feature channels, plus the first and last, which `UsageCost` always reads."""
        active_mask = np.any([blocks.any(axis=(0, 1)) for blocks in self._all_features], axis=0)
        return np.union1d(np.flatnonzero(active_mask), (0, FEATURE_COUNT - 1))

    @cached_property
    def _all_features(self) -> list[Float32Array]:
        """The block features of each variant, with all `FEATURE_COUNT` channels."""
        return self.pool_blocks(self.exemplars.get_feature_vectors)

    @cached_property
    def search(self) -> WindowSearch:
        """The window search over the block features of all variants."""
        return WindowSearch(self.features, self.source_masks)

    @cached_property
    def flat_indices(self) -> IndexArray:
        """`block_coords` as flat indices into `search`."""
        return self.search.to_flat_indices(self.block_coords)

    def pool_blocks(self, read_channels: Callable[[int, Int32Array], Float32Array]) -> list[Float32Array]:
        """Return, for each variant, the block means of the channels that `read_channels(variant, index)` returns."""
        sample_count, means = min(self.block_size, _MAX_SAMPLES_PER_BLOCK_AXIS), []
        sample_offsets = (2 * np.arange(sample_count) + 1) * self.block_size // (2 * sample_count)
        for variant, (sampled, mask) in enumerate(zip(self._sampled_indices, self.exemplars.source_masks, strict=True)):
            indices = (
                np.minimum(np.add.outer(sample_offsets, block_indices * self.block_size), size - 1)
                for block_indices, size in zip(sampled, mask.shape, strict=True)
            )
            values = read_channels(variant, self.exemplars.to_flat_indices(variant, *indices))
            means.append(values.sum(axis=0).sum(axis=1) / np.float32(sample_count**2))
        return means

    def to_search_layout(self, values: Sequence[ImageArray]) -> Float32Array:
        """Pack one `(h, w, ...)` block array per variant into a single array laid out like `search.source_mask`."""
        table = np.zeros(self.search.source_mask.shape + values[0].shape[2:], np.float32)
        for variant, value in enumerate(values):
            table[self.search.get_image_bbox(variant)] = value
        return table

    def count_skipped_blocks(self, coords: IndexArray) -> IndexArray | int:
        """Count the block rows and columns that subsampling omits before each (variant, y, x) in `coords`."""
        if self._is_complete:
            return 0
        skipped_counts: IndexArray = self._skipped_counts[coords[..., :1], _AXES, coords[..., 1:] // self.block_size]
        return skipped_counts

    def to_block_indices(self, coords: IndexArray) -> IndexArray:
        """Return the flat index in `search` of the block that contains each (variant, y, x) in `coords`."""
        blocks = coords.copy()
        blocks[..., 1:] = coords[..., 1:] // self.block_size - self.count_skipped_blocks(coords)
        return self.search.to_flat_indices(blocks)

    def compute_patch_means(self, values: NDArray[np.floating], margin_fraction: float = 0) -> Float32Array:
        """Average the per-block `values` over each patch, excluding `margin_fraction` of its size at every edge."""
        top, left = (int(size * margin_fraction) for size in self.window_shape)
        height, width = self.window_shape[0] - 2 * top, self.window_shape[1] - 2 * left
        rows, columns = np.divmod(self.flat_indices, self.search.stride)
        sums = compute_window_sums(values[top:, left : columns.max() + left + width], (height, width))
        means: Float32Array = sums[rows, columns] / np.float32(height * width)
        return means


def _sample_bands(source_mask: Mask, window_shape: Shape, max_lengths: IndexArray) -> tuple[list[IndexArray], Mask]:
    """Select about `max_lengths` block rows and columns. Returns their indices and the subsampled `source_mask`.

    If the selection has no source block, all rows and columns are returned.
    """
    rows, columns = (
        _select_band_indices(source_mask.sum(axis=1 - axis), window_shape[axis], max_lengths[axis]) for axis in range(2)
    )
    sampled_mask = source_mask[rows[:, None], columns]
    # No patch spans two bands.
    sampled_mask[1:][np.diff(rows) > 1] = sampled_mask[:, 1:][:, np.diff(columns) > 1] = False
    return (
        ([rows, columns], sampled_mask)
        if sampled_mask.any()
        else (list(map(np.arange, source_mask.shape)), source_mask)
    )


def _select_band_indices(source_coverage: IndexArray, window_size: int, max_length: int) -> IndexArray:
    """Split an axis into equal segments, and return the indices of the band with the most coverage in each.

    `source_coverage` is the source block count at each index. The bands total about `max_length`; a shorter axis is
    returned whole.
    """
    indices, width = (
        np.arange(len(source_coverage)),
        max(min(_BAND_WIDTH_PATCHES * window_size, window_size + _MAX_SEARCH_SIZE_BLOCKS), _MIN_BAND_WIDTH_BLOCKS),
    )
    if len(indices) <= max(max_length, width):
        return indices
    segments = np.array_split(indices, max(1, max_length // width))
    return np.concatenate(
        [
            segment[compute_window_sums(source_coverage[segment, None], (width, 1)).argmax() :][:width]
            for segment in segments
        ]
    )
