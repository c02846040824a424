"""The cost of a patch's source offset relative to its neighbors, from the autocorrelation of the example.

A narrow overlap can match by chance. The autocorrelation of the whole example is more reliable: it peaks only at
lattice vectors for a periodic pattern, and is flat for a stochastic one.
"""

import numpy as np

from synth.imaging.poisson import find_fast_fft_length
from synth.runtime.types import Float32Array
from synth.texture.quilting.coarse_grid import CoarseGrid
from synth.texture.quilting.exemplars import compute_log_cost
from synth.texture.quilting.overlap import Overlap

_OVERLAP_REGULARIZATION = 0.1  # an offset at which this fraction of the example overlaps itself gets half weight
_MIN_OFFSET_BLOCKS = 3  # a shorter offset continues the neighbor, which would copy the example verbatim
_MIN_REGULAR_OFFSET_FRACTION = 0.3  # of the patch size; a shorter offset would duplicate a joint
_CONTINUATION_COST = 1e3  # outweighs any match, but is finite in case there is no alternative
_SHORT_OFFSET_COST = 0.08
_SHORT_OFFSET_SIGMA_FRACTION = 0.25  # of the patch size; such offsets duplicate features along the seam


class OffsetCost:
    """Scores each patch of `grid` by its offset from the patches that it would overlap."""

    def __init__(self, grid: CoarseGrid, is_regular: bool) -> None:
        """`is_regular` means that the pattern is periodic, which raises the minimum offset."""
        self._grid = grid
        self._fft_shape = [
            find_fast_fft_length(2 * int(size))
            for size in np.max([blocks.shape[:2] for blocks in grid.features], axis=0)
        ]
        mean = grid.search.planes[:, grid.search.source_mask].mean(axis=1)
        spectra = []
        for features, source_mask in zip(grid.features, grid.source_masks, strict=True):
            planes = np.moveaxis(features - mean, 2, 0) * source_mask
            stack = np.array([source_mask, np.square(planes).sum(axis=0), *planes], np.float32)
            spectra.append(np.fft.rfft2(stack, self._fft_shape, norm="ortho"))
        self._spectra = np.array(spectra)
        variants, rows, columns = grid.block_coords.T
        # The index of each patch in a cost table, if the neighbor's continuation starts at (0, 0).
        self._table_indices = np.ravel_multi_index((variants, rows, columns), (len(spectra), *self._fft_shape))
        self._table_indices += self._fft_shape[0] // 2 * self._fft_shape[1] + self._fft_shape[1] // 2
        squared_offsets = np.add.outer(*(np.square(np.fft.fftfreq(size, 1 / size)) for size in self._fft_shape))
        variance = _SHORT_OFFSET_SIGMA_FRACTION**2 * grid.window_shape[0] * grid.window_shape[1]
        min_offset = max(
            _MIN_OFFSET_BLOCKS,
            is_regular * _MIN_REGULAR_OFFSET_FRACTION * (grid.window_shape[0] * grid.window_shape[1]) ** 0.5,
        )
        proximity_cost = _SHORT_OFFSET_COST * np.exp(-0.5 * squared_offsets / variance) + _CONTINUATION_COST * (
            squared_offsets < min_offset**2
        )
        self._proximity_cost = proximity_cost.astype(np.float32)
        self._tables: dict[int, Float32Array] = {}

    def compute_costs(self, overlap: Overlap) -> Float32Array:
        """Return the offset cost of each patch if placed on `overlap`."""
        inside_mask = ((overlap.sample_offsets >= 0) & (overlap.sample_offsets < self._grid.patch_shape)).all(axis=1)
        coords, block_size = overlap.sample_coords[inside_mask], self._grid.block_size
        # The patch origin that would continue each neighbor.
        starts = coords[:, 1:] - overlap.sample_offsets[inside_mask]
        keys = starts @ (2**30, 1) * len(self._spectra) + coords[:, 0]
        _, first_indices, areas = np.unique(keys, return_index=True, return_counts=True)
        starts = (starts[first_indices] + block_size // 2) // block_size - self._grid.count_skipped_blocks(
            coords[first_indices]
        )
        cost = np.zeros(len(self._table_indices), np.float32)
        for variant, (row, column), area in zip(
            coords[first_indices, 0].tolist(), starts.tolist(), areas.tolist(), strict=True
        ):
            dissimilarity, proximity_cost = self._get_cost_table(variant).take(
                self._table_indices - (row * self._fft_shape[1] + column), 1, mode="clip"
            )
            cost += area / len(coords) * dissimilarity + proximity_cost
        return cost

    def _get_cost_table(self, variant: int) -> Float32Array:
        """Return two cached costs per variant and offset: dissimilarity to `variant`, and nearly continuing it."""
        if variant not in self._tables:
            spectra, conjugate = self._spectra, self._spectra[variant].conj()
            energy = np.fft.irfft2(spectra[:, 0] * conjugate[1] + spectra[:, 1] * conjugate[0], self._fft_shape)
            correlation = 2 * np.fft.irfft2((spectra[:, 2:] * conjugate[2:]).sum(axis=1), self._fft_shape)
            table = np.zeros((2, *energy.shape), np.float32)
            table[0] = compute_log_cost(
                1 - correlation / (energy + _OVERLAP_REGULARIZATION * energy[variant, 0, 0] + np.float32(1e-9))
            )
            table[1, variant] = self._proximity_cost
            self._tables[variant] = np.fft.fftshift(table, (2, 3)).reshape(2, -1)
        return self._tables[variant]
