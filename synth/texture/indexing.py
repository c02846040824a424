"""Flat indexing of example pixels: row-major within an example, with the examples concatenated."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synth.materials.normal_maps import orient_image
from synth.runtime.types import IndexArray

type Shape = tuple[int, int]
type WrapAxes = tuple[bool, bool]  # whether the texture tiles along (y, x)

ORIENTATION_COUNT = 8
_CORNERS = np.array(
    [orient_image(np.moveaxis(np.indices((2, 2)), 0, 2), orientation) for orientation in range(ORIENTATION_COUNT)]
)
ORIENTATION_AXES = np.stack([_CORNERS[:, 1, 0], _CORNERS[:, 0, 1]], axis=1) - _CORNERS[:, 0, :1]
"""`(8, 2, 2)`: for each orientation, the (dy, dx) in the example of a unit step along the output's y and x axes."""


class FlatIndexer:
    """Converts flat indices to coordinates in examples of the given `shapes`."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.shapes = np.array(shapes)
        self.start_indices = np.cumsum(self.shapes.prod(axis=1)) - self.shapes.prod(axis=1)
        self.strides = (ORIENTATION_AXES[..., 0] * self.shapes[:, 1, None, None] + ORIENTATION_AXES[..., 1]).astype(
            np.int32
        )
        """For each example and orientation, the flat index increment per output step along y and x."""

    def find_example(self, index: NDArray[Any]) -> Any:
        """Return the example index of each flat index, or the scalar 0 if there is only one example."""
        return self.start_indices.searchsorted(index, "right") - 1 if len(self.start_indices) > 1 else 0

    def to_coords(self, index: NDArray[Any]) -> tuple[Any, IndexArray, IndexArray]:
        """Convert flat indices to (example index, y, x)."""
        example_index = self.find_example(index)
        return example_index, *np.divmod(index - self.start_indices[example_index], self.shapes[example_index, 1])

    def get_origin(self, example_index: int, orientation: int) -> IndexArray:
        """Return the (y, x) of the example pixel that `orientation` maps to the top-left corner."""
        origin: IndexArray = _CORNERS[orientation, 0, 0] * (self.shapes[example_index] - 1)
        return origin
