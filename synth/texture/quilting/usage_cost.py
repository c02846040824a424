"""A usage penalty that keeps synthesis from collapsing onto the most easily matched part of the example.

Two running histograms are compared with their distribution in the example: the usage of each source position, and the
usage of each content class (brightness, color, gradient energy, direction).
"""

import numpy as np

from synth.imaging.filters import gaussian_blur
from synth.runtime.types import Float32Array, IndexArray
from synth.texture.quilting.coarse_grid import CoarseGrid

_POSITION_WEIGHT = 0.05  # per excess use of a position; the distance between unrelated pixels is about 1
_CONTENT_WEIGHT = 3.0
_DECAY_PER_PATCH = 0.99
_OVERWRITTEN_FRACTION = 0.14  # of a patch at each edge, typically overwritten by its neighbors
_BORDER_WIDTH_PX = 16
_CLASS_QUANTILES = np.array([0.1, 0.35, 0.65, 0.9])  # thresholds that split each descriptor into classes
_FINE_SIGMA_BLOCKS = 1.2
_COARSE_SIGMA_BLOCKS = 2.8


class UsageCost:
    """Tracks the usage of source positions and content classes, and penalizes patches that overuse them."""

    def __init__(self, grid: CoarseGrid, is_guided: bool) -> None:
        self._grid = grid
        self._content_weight = 0 if is_guided else _CONTENT_WEIGHT  # a guide determines the content distribution
        self._blocks_per_patch = grid.window_shape[0] * grid.window_shape[1] * (1 - 2 * _OVERWRITTEN_FRACTION) ** 2
        self._target_usage = _compute_target_usage(grid)
        edge_strengths = grid.pool_blocks(grid.exemplars.get_edge_strengths)
        descriptors = grid.to_search_layout(list(map(_compute_descriptors, grid.features, edge_strengths, strict=True)))
        sorted_samples = np.sort(descriptors[grid.search.source_mask][::3], axis=0)
        classes = (
            descriptors[..., None] > sorted_samples[(_CLASS_QUANTILES * len(sorted_samples)).astype(int)].T
        ).reshape(*self._target_usage.shape, -1)
        classes = classes.astype(np.float32)
        classes -= np.einsum("yx,yxk->k", self._target_usage, classes)
        self._block_classes = classes.reshape(-1, classes.shape[2])
        self._patch_classes = grid.compute_patch_means(classes, _OVERWRITTEN_FRACTION)
        self._patch_class_norms = np.einsum("pk,pk->p", self._patch_classes, self._patch_classes)
        self._position_excess = np.zeros_like(self._target_usage)
        self._class_excess = np.zeros(classes.shape[2], np.float32)

    def compute_costs(self) -> Float32Array:
        """Return, for each patch, how much placing it would increase the usage imbalance."""
        content_cost = (
            self._patch_class_norms + 2 * np.einsum("pk,k->p", self._patch_classes, self._class_excess)
        ) / len(self._class_excess)
        cost: Float32Array = self._content_weight * content_cost + _POSITION_WEIGHT * self._grid.compute_patch_means(
            self._position_excess, _OVERWRITTEN_FRACTION
        )
        return cost

    def record_usage(self, added_indices: IndexArray, overwritten_indices: IndexArray, patch_count: int) -> None:
        """Update the histograms with the sampled block indices that `patch_count` patches added and overwrote."""
        count_changes = np.bincount(added_indices, minlength=self._target_usage.size) - np.bincount(
            overwritten_indices, minlength=self._target_usage.size
        )
        changed_indices = np.flatnonzero(count_changes != 0)
        block_counts = (
            count_changes[changed_indices].astype(np.float32) * (self._grid.sample_stride // self._grid.block_size) ** 2
        )
        # Decay old entries: large patches are never exactly balanced, and the excess would outgrow any seam cost.
        self._position_excess -= block_counts.sum() * self._target_usage
        self._position_excess.flat[changed_indices] += block_counts
        self._position_excess *= _DECAY_PER_PATCH**patch_count
        self._class_excess += (
            np.einsum("c,ck->k", block_counts, self._block_classes.take(changed_indices, axis=0))
            / self._blocks_per_patch
        )
        self._class_excess *= _DECAY_PER_PATCH**patch_count


def _compute_target_usage(grid: CoarseGrid) -> Float32Array:
    """Return the target usage of each block: equal per variant, and uniform over its valid blocks.

    A border band, which only patch overlaps can cover, gets almost no weight.
    """
    distributions = []
    for source_mask in grid.source_masks:
        insets = [
            np.minimum(np.arange(size), np.arange(size)[::-1]) - min(_BORDER_WIDTH_PX / grid.block_size, size / 5)
            for size in source_mask.shape
        ]
        weights = np.outer(*((inset + 1).clip(1e-3, 1) for inset in insets)) * source_mask
        distributions.append(weights / weights.sum() / len(grid.features))
    return grid.to_search_layout(distributions)


def _compute_descriptors(features: Float32Array, edge_strengths: Float32Array) -> Float32Array:
    """Stack the per-block content descriptors: features, edge strengths, band-pass luminance and gradients."""
    luminance = features[..., 0]
    fine, coarse = gaussian_blur(luminance, _FINE_SIGMA_BLOCKS), gaussian_blur(luminance, _COARSE_SIGMA_BLOCKS)
    dy, dx = np.diff(fine, axis=0, prepend=fine[:1]), np.diff(fine, axis=1, prepend=fine[:, :1])
    gradients = np.abs(np.dstack([dy, dx, dy + dx, dy - dx, features[..., -1]]))
    return np.dstack(
        [
            features,
            edge_strengths,
            fine,
            coarse,
            fine - coarse,
            luminance - fine,
            gaussian_blur(gradients, _FINE_SIGMA_BLOCKS),
        ]
    )
