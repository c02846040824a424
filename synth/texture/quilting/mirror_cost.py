"""A penalty for placing a patch next to its mirror image, which matches perfectly but is visibly symmetric."""

import numpy as np

from synth.materials.normal_maps import MIRROR_BIT
from synth.neighbors.patches.windows import compute_window_sums
from synth.runtime.types import Float32Array
from synth.texture.quilting.coarse_grid import CoarseGrid
from synth.texture.quilting.overlap import Overlap

_MIRROR_COST = np.float32(2)  # exceeds the cost difference between a perfect and a poor match
_RADIUS_BLOCKS = 3  # a patch this close to the reflection resembles it, or would be refined to it


def compute_mirror_costs(grid: CoarseGrid, overlap: Overlap) -> Float32Array | int:
    """Return a cost for each patch that is high if it overlays a canvas pixel with its own mirrored source pixel.

    Returns the scalar 0 if mirroring is disabled.
    """
    exemplars, coords = grid.exemplars, overlap.sample_coords
    if max(exemplars.examples.orientations) < MIRROR_BIT:
        return 0
    reflection_mask = np.zeros(grid.search.source_mask.shape, bool)
    for variant in np.unique(coords[:, 0]):
        variant_mask, (example_index, orientation) = coords[:, 0] == variant, exemplars.variants[variant]
        height, width = exemplars.source_masks[variant].shape
        y, x = coords[variant_mask, 1], width - 1 - coords[variant_mask, 2]
        for rotation in range(4):  # of the variant's mirror image
            mirrored_variant = example_index, (~orientation & MIRROR_BIT) + (rotation - orientation) % 4
            if mirrored_variant in exemplars.variants:
                starts = np.column_stack([y, x]) - overlap.sample_offsets[variant_mask]
                starts = starts[
                    ((starts >= -_RADIUS_BLOCKS * grid.block_size) & (starts < (height, width))).all(axis=1)
                ].clip(0)
                reflection_mask.put(
                    grid.to_block_indices(np.insert(starts, 0, exemplars.variants.index(mirrored_variant), axis=1)),
                    True,
                )
            y, x, height, width = width - 1 - x, y, width, height
    nearby_counts = compute_window_sums(np.pad(reflection_mask, _RADIUS_BLOCKS), (2 * _RADIUS_BLOCKS + 1,) * 2)
    cost: Float32Array = _MIRROR_COST * (nearby_counts.take(grid.flat_indices) > 0)
    return cost
