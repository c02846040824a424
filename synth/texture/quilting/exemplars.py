"""The patch sources: every variant of every example, with features computed once and read in any orientation.

Source coordinates are rows of (variant, y, x).
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synth.materials.normal_maps import MIRROR_BIT, orient_image
from synth.runtime.jit import inlined
from synth.runtime.simd import load, make_shuffle
from synth.runtime.types import Float32Array, IndexArray, Int32Array
from synth.texture.examples import ExampleSet
from synth.texture.features import (
    COLOR_CHANNELS,
    DIRECTION_CHANNELS,
    FEATURE_COUNT,
    SLOPE_CHANNELS,
    ColorPCA,
    compute_texture_features,
    make_orientation_matrix,
)
from synth.texture.indexing import ORIENTATION_AXES, ORIENTATION_COUNT, FlatIndexer, Shape

ORIGIN, ROW_STRIDE, COLUMN_STRIDE, HEIGHT, WIDTH, ORIENTATION = range(6)
"""Columns of `Exemplars.layouts`: a variant's top-left flat index, strides, shape and orientation."""

_DISTANCE_OFFSET = 0.05  # distances below this have about the same log cost

swap_slope_channels = make_shuffle((0, 1, 2, 4, 3, 5, 6, 7))


def compute_log_cost(distance: Any) -> Any:
    """Return a logarithmic cost of `distance`, so that a near-exact match outweighs the other cost terms."""
    return 0.5 * np.log(distance + _DISTANCE_OFFSET)


class PixelFeatures(NamedTuple):
    """The features of all N example pixels, by flat index."""

    vectors: Float32Array  # (N, 8)
    edge_strengths: Float32Array  # (N, 2)
    # (8, 2, 8): for each orientation, the factors of a feature vector and of its `swap_slope_channels`
    orientation_factors: Float32Array


@inlined
def load_oriented_features(features: PixelFeatures, index: Any, orientation: Any) -> Any:
    """Load the SIMD feature vector of pixel `index`, transformed to `orientation`."""
    vector, factor_offset = (
        load(features.vectors, FEATURE_COUNT * index, FEATURE_COUNT),
        2 * FEATURE_COUNT * orientation,
    )
    direct, swapped = (
        load(features.orientation_factors, factor_offset, FEATURE_COUNT),
        load(features.orientation_factors, factor_offset + FEATURE_COUNT, FEATURE_COUNT),
    )
    return vector * direct + swap_slope_channels(vector) * swapped


class Exemplars:
    """Access to the masks, flat indices and features of each variant (an example in one orientation)."""

    def __init__(self, examples: ExampleSet) -> None:
        self.examples, self.variants, self.min_shape = examples, examples.variants, examples.min_shape
        self.source_masks = [
            orient_image(examples.source_masks[example_index], orientation)
            for example_index, orientation in self.variants
        ]
        self.has_excluded_pixels = not all(mask.all() for mask in examples.source_masks)
        self._indexer = indexer = FlatIndexer(examples.shapes)
        self._origins = np.array([indexer.get_origin(*variant) for variant in self.variants])
        self._variant_lookup = np.zeros((len(examples.shapes), ORIENTATION_COUNT), np.intp)
        self.layouts = np.empty((len(self.variants), 6), np.intp)
        for variant_index, (example_index, orientation) in enumerate(self.variants):
            origin = (
                indexer.start_indices[example_index] + self._origins[variant_index] @ indexer.strides[example_index, 0]
            )
            self.layouts[variant_index] = (
                origin,
                *indexer.strides[example_index, orientation],
                *self.source_masks[variant_index].shape,
                orientation,
            )
            self._variant_lookup[example_index, orientation] = variant_index

    @cached_property
    def features(self) -> PixelFeatures:
        """The pixel features, computed lazily so that all size limits are checked first."""
        pca = ColorPCA(self.examples.materials, self.examples.source_masks, COLOR_CHANNELS.stop)
        factors = np.zeros((ORIENTATION_COUNT, 2, FEATURE_COUNT), np.float32)
        for orientation, (direct, swapped) in enumerate(factors):
            direct[:] = 1
            direct[DIRECTION_CHANNELS] = np.array([1, -1 if orientation & MIRROR_BIT else 1]) * (-1) ** orientation
            matrix = make_orientation_matrix(orientation)
            direct[SLOPE_CHANNELS], swapped[SLOPE_CHANNELS] = matrix.diagonal(), matrix[:, ::-1].diagonal()
        return PixelFeatures(*compute_texture_features(pca, self.examples.shapes), factors)

    def get_feature_vectors(self, variant: int, index: Int32Array) -> Float32Array:
        """Return the features of pixels `index`, oriented as `variant`; the NumPy form of `load_oriented_features`."""
        (direct, swapped), vectors = (
            self.features.orientation_factors[self.layouts[variant, ORIENTATION]],
            self.features.vectors.take(index, 0),
        )
        if not self.layouts[variant, ORIENTATION]:
            return vectors
        oriented: Float32Array = vectors * direct
        oriented[..., SLOPE_CHANNELS] += vectors[..., SLOPE_CHANNELS][..., ::-1] * swapped[SLOPE_CHANNELS]
        return oriented

    def get_edge_strengths(self, variant: int, index: Int32Array) -> Float32Array:
        """Return the (x, y) edge strengths of the pixels `index`, oriented as `variant`."""
        return self.features.edge_strengths.take(index, 0)[..., :: -1 if self.layouts[variant, ORIENTATION] % 2 else 1]

    def to_flat_indices(self, variant: int, rows: IndexArray, columns: IndexArray) -> Int32Array:
        """Return the flat indices of the pixels of `variant` on the grid `rows` x `columns`."""
        origin, row_stride, column_stride = self.layouts[variant, :HEIGHT]
        index: Int32Array = np.add.outer(np.int32(origin + rows * row_stride), np.int32(columns * column_stride))
        return index

    def to_coords(self, index: Int32Array, orientation: NDArray[np.uint8]) -> IndexArray:
        """Convert flat indices and their orientations to `(N, 3)` rows of (variant, y, x)."""
        example_index, y, x = self._indexer.to_coords(index)
        coords = np.empty((len(index), 3), np.intp)
        coords[:, 0] = variant = self._variant_lookup[example_index, orientation]
        axes, origins = ORIENTATION_AXES.take(orientation, 0), self._origins.take(variant, 0)
        coords[:, 1:] = axes[..., 0] * (y - origins[:, 0])[:, None] + axes[..., 1] * (x - origins[:, 1])[:, None]
        return coords

    def is_valid_patch(self, coords: Sequence[int], shape: Shape) -> bool:
        """Return whether the patch of `shape` at `coords` is inside its variant and has no excluded pixel."""
        variant, y, x = coords
        patch_mask = self.source_masks[variant][max(y, 0) : y + shape[0], max(x, 0) : x + shape[1]]
        return patch_mask.shape == shape and (not self.has_excluded_pixels or bool(patch_mask.all()))
