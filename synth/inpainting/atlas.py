"""The source images of one hole region, stacked into a single feature image.

Coordinates are integer (row, column) array indices.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.morphology import max_pool_mask
from synth.inpainting.features import FeatureEncoder
from synth.runtime.types import Float32Array, IndexArray


class Exemplar(NamedTuple):
    """A source image with its material maps, and the mask of pixels that may be copied."""

    images: Sequence[ImageArray]
    source_mask: Mask


def min_pool_mask(mask: Mask, size: int) -> Mask:
    """Return whether each `size` x `size` block is entirely True."""
    return mask if size == 1 else ~max_pool_mask(~mask, size)


class SourceAtlas:
    """The exemplars' feature planes, downscaled by `factor` and stacked vertically.

    The first exemplar is the target image, to which `known_mask` applies. At least `gap_rows` rows separate two
    exemplars, so that no patch spans both, even at a coarse level.
    """

    def __init__(self, exemplars: Sequence[Exemplar], known_mask: Mask, factor: int, gap_rows: int) -> None:
        self.exemplars, self.downscale_factor, self.encoder = (
            exemplars,
            factor,
            FeatureEncoder(exemplars[0].images, known_mask),
        )
        source_masks = [min_pool_mask(exemplar.source_mask, factor) for exemplar in exemplars]
        known_masks = [
            source_masks[0] if known_mask is exemplars[0].source_mask else min_pool_mask(known_mask, factor),
            *source_masks[1:],
        ]
        self._top_rows = [0]
        for mask in source_masks[:-1]:
            self._top_rows.append(self._top_rows[-1] + (len(mask) // gap_rows + 2) * gap_rows)
        self.known_mask, self.source_mask = self._stack_masks(known_masks), self._stack_masks(source_masks)
        self.planes = np.zeros((self.encoder.plane_count, *self.known_mask.shape, 4), np.float32)
        for exemplar, mask, top in zip(exemplars, known_masks, self._top_rows, strict=True):
            self.encoder.encode_images(exemplar.images, mask, factor, self.planes, top)

    def find_exemplar_indices(self, rows: IndexArray) -> IndexArray:
        """Return the index of the exemplar that contains each atlas row."""
        return np.searchsorted(self._top_rows, rows, side="right") - 1

    def compute_high_frequency(
        self, rows: IndexArray, columns: IndexArray, dy: IndexArray, dx: IndexArray
    ) -> Float32Array:
        """Return the `(n, channels)` detail lost by downscaling, at full-resolution offset (dy, dx) in atlas pixels.

        The atlas pixels are given as integer `rows` and `columns`.
        """
        flat_planes = self.planes.reshape(len(self.planes), -1, 4)
        detail = -self.encoder.decode(flat_planes.take(rows * self.planes.shape[2] + columns, axis=1))
        return detail + self.encoder.to_values(self.gather_pixels(rows, columns, dy, dx))

    def gather_pixels(self, rows: IndexArray, columns: IndexArray, dy: IndexArray, dx: IndexArray) -> list[ImageArray]:
        """Return each map's `(n, C)` full-resolution pixels at offset (dy, dx) in the atlas pixels (row, column)."""
        gathered = [np.empty((len(rows), image.shape[2]), image.dtype) for image in self.exemplars[0].images]
        exemplar_indices = self.find_exemplar_indices(rows)
        for index, (exemplar, top) in enumerate(zip(self.exemplars, self._top_rows, strict=True)):
            selection = exemplar_indices == index if len(self.exemplars) > 1 else slice(None)
            y = np.minimum(
                (rows[selection] - top) * self.downscale_factor + dy[selection], exemplar.source_mask.shape[0] - 1
            )
            x = np.minimum(
                columns[selection] * self.downscale_factor + dx[selection], exemplar.source_mask.shape[1] - 1
            )
            for pixels, image in zip(gathered, exemplar.images, strict=True):
                pixels[selection] = image[y, x]
        return gathered

    def _stack_masks(self, masks: Sequence[Mask]) -> Mask:
        """Combine the exemplars' masks into one mask with the atlas layout."""
        if len(masks) == 1:
            return masks[0]
        stack = np.zeros((self._top_rows[-1] + len(masks[-1]), max(mask.shape[1] for mask in masks)), bool)
        for mask, top in zip(masks, self._top_rows, strict=True):
            stack[top : top + len(mask), : mask.shape[1]] = mask
        return stack
