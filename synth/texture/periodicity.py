"""Fitting an integer number of periods into a tile, by stretching the example or, for `tile`, by cropping it."""

from typing import NamedTuple

import numpy as np

from synth.geometry.lattice import Lattice, find_lattice, find_period
from synth.materials.normal_maps import TextureMap
from synth.runtime.threads import parallel_map
from synth.runtime.types import Float64Array, IndexArray
from synth.texture.examples import ExampleSet
from synth.texture.features import estimate_image_knee, premultiply_and_compress
from synth.texture.indexing import Shape, WrapAxes
from synth.texture.stretch import Stretch

_MIN_STRETCH_PX = 1  # over the whole example; the seams absorb a smaller stretch without resampling
_FIT_TOLERANCE_PERIODS = 0.06  # an image within this tolerance keeps its size, which may be a power of two
_DISTORTION_COST = 8  # a 1% stretch costs as much as cropping this many percent


class PeriodFit(NamedTuple):
    """The stretch that makes a periodic pattern tile, if one is needed, and the resulting lattice."""

    stretch: Stretch | None
    lattice: Lattice | None  # of the stretched example


def find_example_lattice(examples: ExampleSet, strip_axis: int | None = None) -> Lattice | None:
    """Detect the translation lattice in each map and return the best one, or None.

    A strip is only tested along its length. A mixture of examples has no lattice.
    """
    if len(examples.materials) > 1:
        return None

    def find_map_lattice(texture_map: TextureMap) -> Lattice | None:
        image, source_mask = (
            np.atleast_3d(texture_map.image),
            None if examples.source_masks[0].all() else examples.source_masks[0],
        )
        values = premultiply_and_compress(image, estimate_image_knee(image))
        return (
            find_lattice(values, source_mask)
            if strip_axis is None
            else find_period(values, 1 - strip_axis, source_mask)
        )

    texture_maps = [part for texture_map in examples.materials[0] for part in texture_map.split_channels()]
    lattices = filter(None, parallel_map(find_map_lattice, texture_maps))
    return max(lattices, key=lambda lattice: (len(lattice.index_basis), lattice.strength), default=None)


def fit_periods_by_stretch(
    lattice: Lattice, example_shape: Shape, shape: Shape, wrap: WrapAxes, interpolates: bool
) -> PeriodFit:
    """Compute the stretch after which an integer number of periods fits in `shape` along the `wrap` axes.

    The stretch is None if it is negligible, and the lattice is None too if no transform fits. `interpolates` is False
    for nearest-neighbor sampling.
    """
    matrix = lattice.compute_tiling_transform(shape, wrap)
    if matrix is None:
        return PeriodFit(None, None)
    if (np.abs(matrix - np.eye(2)) @ example_shape).max() < _MIN_STRETCH_PX or not (
        stretch := Stretch.from_matrix(matrix, example_shape, interpolates)
    ):
        return PeriodFit(None, lattice)
    reciprocal_basis = lattice.reciprocal_basis @ np.linalg.inv(matrix)
    return PeriodFit(stretch, lattice._replace(index_basis=np.linalg.pinv(reciprocal_basis).T))


def fit_periods_by_crop(
    lattice: Lattice, example_shape: Shape, wrap: WrapAxes, interpolates: bool
) -> tuple[Shape, PeriodFit]:
    """Return the best crop shape with an integer number of periods, and the small stretch for a slanted lattice.

    The shape is `example_shape` if that already fits or if no crop does. `interpolates` is as for `Stretch`.
    """
    tolerance_px = max(_MIN_STRETCH_PX, _FIT_TOLERANCE_PERIODS * np.hypot(*lattice.index_basis.T).min())
    if all(
        _compute_lattice_residuals(lattice, axis, np.array([size])) <= tolerance_px
        for axis, size in enumerate(example_shape)
        if wrap[axis]
    ):
        return example_shape, PeriodFit(None, lattice)
    max_shape = np.array(example_shape)
    while (2 * max_shape > example_shape).all():
        height, width = (
            _select_crop_length(lattice, axis, size) if wrap[axis] else int(size) for axis, size in enumerate(max_shape)
        )
        fit = fit_periods_by_stretch(lattice, example_shape, (height, width), wrap, interpolates)
        available_shape = np.array(fit.stretch.shape if fit.stretch else example_shape)
        if not (overflow_mask := available_shape < (height, width)).any():
            return (height, width), fit
        max_shape = np.where(overflow_mask, available_shape, max_shape)
    return example_shape, PeriodFit(None, None)


def _select_crop_length(lattice: Lattice, axis: int, size: int) -> int:
    """Select the length in (`size` / 2, `size`] with the best trade-off between distortion and cropping."""
    lengths = np.arange(size, size // 2, -1)
    distortions = np.maximum(_compute_lattice_residuals(lattice, axis, lengths) - _MIN_STRETCH_PX, 0) / lengths
    return int(lengths[(_DISTORTION_COST * distortions - lengths / size).argmin()])


def _compute_lattice_residuals(lattice: Lattice, axis: int, lengths: IndexArray) -> Float64Array:
    """Compute the distance in pixels from a shift by each of `lengths` along `axis` to its rounded lattice point."""
    periods = np.outer(lengths, lattice.reciprocal_basis[:, axis])
    residuals: Float64Array = np.hypot(*((periods - np.round(periods)) @ lattice.index_basis).T)
    return residuals
