"""Detection of label maps, in which a blend of two values is not a valid label."""

import numpy as np

from synth.imaging.arrays import ImageArray, Mask, get_white_level

_LINE_COUNT, _LINE_LENGTH = 32, 2048  # of the sampled rows, and of the sampled columns
_MAX_EDGE_SAMPLES = 2**12
_MIN_JUMP = 1.5  # in quantization steps; a smooth gradient changes by 1
_MIN_JUMP_FRACTION = 1 / 4  # of the edge pixels; consecutive labels differ by 1 too
_MIN_EQUAL_NEIGHBORS = 3.5  # mean of 8: 5 along a straight boundary, 3 in a photo with doubled pixels
_NEIGHBOR_DY, _NEIGHBOR_DX = np.delete(np.mgrid[-1:2, -1:2].reshape(2, 9, 1), 4, axis=1)


def is_label_map(image: ImageArray, hole: Mask | None = None) -> bool:
    """Return whether an `(H, W, C)` image is a label map, ignoring the pixels in `hole`.

    A label map is piecewise constant: a pixel at a jump still equals many of its neighbors, unlike one in a photo.
    """
    hole = np.broadcast_to(False, image.shape[:2]) if hole is None else hole
    y, x = sample_lines(*hole.shape)
    y, x = y[~hole[y, x]], x[~hole[y, x]]
    values = np.nan_to_num(image[y, x], posinf=0, neginf=0)
    edges = np.flatnonzero((values[1:] != values[:-1]).any(axis=1))
    edges = edges[:: 1 + len(edges) // _MAX_EDGE_SAMPLES]
    rows = (y[edges] + _NEIGHBOR_DY).clip(0, hole.shape[0] - 1)
    columns = (x[edges] + _NEIGHBOR_DX).clip(0, hole.shape[1] - 1)
    differences = np.abs(image[rows, columns].astype(float) - values[edges]).max(axis=2)
    is_valid = np.isfinite(differences) & ~hole[rows, columns]
    # 8-bit data may be stored at a greater depth, so the quantization step is measured.
    max_step = max(get_white_level(image), float(values.max(initial=0))) / 255
    step = differences.min(initial=max_step, where=is_valid & (differences > 0))
    is_jump = (is_valid & (differences > _MIN_JUMP * step)).any(axis=0)
    return not differences[is_valid].any() or bool(
        is_jump.sum() > _MIN_JUMP_FRACTION * len(is_jump)
        and 8 * np.mean(differences[is_valid & is_jump] == 0) > _MIN_EQUAL_NEIGHBORS
    )


def sample_lines(height: int, width: int) -> ImageArray:
    """Return the `(2, n)` y and x of evenly spaced rows and then columns, end to end."""
    return np.hstack([_sample_rows(height, width), _sample_rows(width, height)[::-1]])


def _sample_rows(height: int, width: int) -> ImageArray:
    """Return the `(2, n)` y and x of up to `_LINE_COUNT` evenly spaced row segments, staggered from left to right."""
    rows = np.unique(np.linspace(0, height - 1, _LINE_COUNT).astype(int))[:, None]
    starts = np.linspace(0, max(width - _LINE_LENGTH, 0), len(rows)).astype(int)[:, None]
    return np.reshape(np.broadcast_arrays(rows, starts + np.arange(min(width, _LINE_LENGTH))), (2, -1))
