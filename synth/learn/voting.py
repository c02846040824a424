"""The weighted majority vote. Column j uses the nearest j + 1 neighbors, so one search serves every k."""

import numpy as np

from synth.runtime.jit import kernel
from synth.runtime.types import Float64Array, IndexArray


def compute_cumulative_modes(codes: IndexArray, weights: Float64Array, class_count: int) -> IndexArray:
    """Return the weighted mode of each prefix of each row of `codes`. Ties go to the class with the nearer neighbor."""
    modes = np.empty_like(codes)
    _accumulate_votes(codes, weights, np.zeros(class_count), np.full(class_count, -1), modes)
    return modes


@kernel
def _accumulate_votes(
    codes: IndexArray, weights: Float64Array, class_weights: Float64Array, first_ranks: IndexArray, modes: IndexArray
) -> None:
    """Write the cumulative modes to `modes`. `class_weights` (all 0) and `first_ranks` (all -1) are scratch arrays."""
    for query in range(codes.shape[0]):
        mode = codes[query, 0]
        for rank in range(codes.shape[1]):
            code = codes[query, rank]
            if first_ranks[code] < 0:
                first_ranks[code] = rank
            class_weights[code] += weights[query, rank]
            if class_weights[code] > class_weights[mode] or (
                class_weights[code] == class_weights[mode] and first_ranks[code] < first_ranks[mode]
            ):
                mode = code
            modes[query, rank] = mode
        for code in codes[query]:
            class_weights[code], first_ranks[code] = 0.0, -1
