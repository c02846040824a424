"""Strips: trims, borders and cutouts that repeat along their length and have a distinct top and bottom.

`axis` is the axis perpendicular to the strip: 0 for a strip that tiles along x.
"""

from dataclasses import replace

import numpy as np

from synth.imaging.arrays import ImageArray, Mask, get_white_level, has_alpha
from synth.materials.normal_maps import MIRROR_BIT
from synth.runtime.types import Float64Array
from synth.texture.canvas import Canvas
from synth.texture.examples import ExampleSet
from synth.texture.features import estimate_image_knee, premultiply_and_compress
from synth.texture.indexing import Shape, WrapAxes
from synth.texture.periodicity import find_example_lattice
from synth.texture.quilting.exemplars import ORIENTATION, Exemplars

_MIN_STRIP_ASPECT_RATIO = 3  # an example at least this elongated is treated as a strip
_MAX_SAMPLES_PER_AXIS = 512
_MAX_END_COVERAGE = 0.02  # relative to the peak coverage; tolerates a tip or an isolated pixel
_MIN_OPACITY_RATIO = 0.9  # a more transparent pixel would leave a hole in the sprite behind it
_JITTER_FRACTION = 0.25  # of the spacing between sprites


def detect_strip_axis(examples: ExampleSet, shape: Shape | None, wrap: WrapAxes) -> int | None:
    """Return the axis perpendicular to the strip, or None if the output, of `shape`, is not a strip.

    A strip tiles along exactly one axis and allows no 90-degree rotation. Its examples have the output's height, or its
    single example is a trim: elongated, transparent along one edge, or banded without being periodic.
    """
    if sum(wrap) != 1 or any(orientation % 2 for orientation in examples.orientations):
        return None
    axis = wrap.index(False)
    if shape and all(example_shape[axis] == shape[axis] for example_shape in examples.shapes):
        return axis
    if len(examples.shapes) > 1:
        return None
    maps = [np.moveaxis(np.atleast_3d(texture_map.image), axis, 0) for texture_map in examples.materials[0]]
    has_transparent_edge = is_cutout(examples) and not maps[0][[0, -1], :, -1].any(axis=1).all()
    is_elongated = maps[0].shape[1] >= _MIN_STRIP_ASPECT_RATIO * len(maps[0])
    return (
        axis
        if has_transparent_edge or is_elongated or (any(map(_has_bands, maps)) and not find_example_lattice(examples))
        else None
    )


def align_mirror_to_strip(examples: ExampleSet, axis: int | None) -> ExampleSet:
    """Use a vertical flip as the mirror of a vertical strip, so that its left edge stays on the left."""
    return (
        replace(examples, orientations=[0, MIRROR_BIT + 2])
        if axis == 1 and MIRROR_BIT in examples.orientations
        else examples
    )


def is_cutout(examples: ExampleSet) -> bool:
    """Return whether there is a single example and it has both fully transparent and visible pixels."""
    image = examples.materials[0][0].split_channels()[0].image
    return len(examples.materials) == 1 and has_alpha(image) and image[..., -1].min() == 0 < image[..., -1].max()


def is_sprite(examples: ExampleSet, axis: int | None) -> bool:
    """Return whether the example is a complete cutout: transparent at both ends, with no excluded pixels."""
    if axis is None or not is_cutout(examples) or not examples.source_masks[0].all():
        return False
    coverage = _compute_alpha_coverage(examples, axis)
    return bool(coverage[[0, -1]].max() <= _MAX_END_COVERAGE * coverage.max())


def scatter_sprites(examples: ExampleSet, axis: int, shape: Shape, seed: int, border_seed: int | None) -> Canvas:
    """Place uncut, overlapping copies of a sprite along the strip, at the density of the sprite's peak coverage.

    `border_seed`, if given, replaces `seed` for the drawing order and for the copies that may cross the wrapping edge.
    """
    exemplars, canvas = Exemplars(examples), Canvas(shape, (axis == 1, axis == 0))
    alpha, coverage = examples.materials[0][0].image[..., -1], _compute_alpha_coverage(examples, axis)
    opacity, height, length = alpha.ravel(), shape[axis], shape[1 - axis]
    min_alpha_index = alpha.argmin(axis=1 - axis, keepdims=True)
    canvas.index[:] = np.take_along_axis(np.arange(alpha.size).reshape(alpha.shape), min_alpha_index, 1 - axis)
    sprite_count = max(1, round(length * coverage.max() / coverage.sum()))
    rng = np.random.default_rng(seed)
    border_rng = np.random.default_rng([seed if border_seed is None else border_seed, 1])
    for sprite_index in border_rng.permutation(sprite_count):
        min_start, max_start = ((sprite_index + sign * _JITTER_FRACTION) * length / sprite_count for sign in (-1, 1))
        sprite_rng = rng if min_start >= 0 and max_start + len(coverage) < length else border_rng
        start, variant = (
            round(sprite_rng.uniform(min_start, max_start)),
            int(sprite_rng.integers(len(exemplars.variants))),
        )
        canvas.patch_count += 1
        for offset in range(0, len(coverage), length):  # a sprite may be longer than the output
            axis_indices = np.arange(height), np.arange(offset, min(offset + length, len(coverage)))
            index = exemplars.to_flat_indices(variant, *axis_indices[:: 1 - 2 * axis])
            region = canvas.get_region(axis * (start + offset), (1 - axis) * (start + offset), index.shape)
            write_mask: Mask = (opacity[index] > 0) & (
                opacity[index] >= _MIN_OPACITY_RATIO * opacity[canvas.index[region]]
            )
            canvas.paste(region, index, exemplars.layouts[variant, ORIENTATION], write_mask, canvas.patch_count)
    return canvas


def _compute_alpha_coverage(examples: ExampleSet, axis: int) -> Float64Array:
    """Sum the alpha channel along `axis`, giving the coverage at each position along the strip."""
    alpha = examples.materials[0][0].image[..., -1]
    coverage: Float64Array = np.nan_to_num(alpha).clip(0, get_white_level(alpha)).sum(axis=axis, dtype=float)
    return coverage


def _has_bands(image: ImageArray) -> bool:
    """Return whether some row deviates from the mean, in both halves, by more than the variation within rows."""
    if image.shape[1] < 2:
        return False
    values = premultiply_and_compress(
        image[:: -(-len(image) // _MAX_SAMPLES_PER_AXIS), :: -(-image.shape[1] // _MAX_SAMPLES_PER_AXIS)],
        estimate_image_knee(image),
    )
    left, right = (half.mean(axis=1) - half.mean(axis=(0, 1)) for half in np.array_split(values, 2, axis=1))
    return bool((left * right).sum(axis=1).max() > values.var(axis=1).mean(axis=0).sum())
