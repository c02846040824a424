"""Residual flow after a homography, caused by parallax, lens distortion and feature localization error.

A displacement spline is fitted to the known pixels, coarse to fine (Szeliski and Coughlan 1997), and its smoothness
prior extends it over the unknown pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from synth.geometry.homography import fit_homography, make_scale_translation
from synth.geometry.registration.lucas_kanade import BLOCK_SIZE_PX, BlockResiduals, LucasKanadeTemplate
from synth.geometry.registration.masked_image import MaskedImage
from synth.imaging.morphology import BBox
from synth.runtime.types import Float32Array, Float64Array

UNIT_SHAPE = 1, 1  # an image resized to this has normalized coordinates, from -0.5 to 0.5
_NODES_PER_AXIS = 12
_ITERATIONS_PER_LEVEL = 2
_TENSION = 0.1
_MAX_FLOW_ERROR_RATIO = 0.97  # the flow is kept only if it leaves less than this fraction of the homography's error


@dataclass(frozen=True)
class Warp:
    """A map from points of the reference image to points of the moving image resized to `UNIT_SHAPE`.

    `flow`, if present, is applied before `matrix`: it holds the x and y displacements of the spline nodes over `bbox`.
    """

    matrix: Float64Array
    flow: Float64Array | None = None
    bbox: BBox = (slice(0), slice(0))

    def mirror(self) -> Warp:
        """Return the equivalent warp into the horizontally flipped moving image."""
        return replace(self, matrix=make_scale_translation(-1, 1) @ self.matrix)

    def transform_grid(self, xs: Float32Array, ys: Float32Array) -> Float32Array:
        """Return the `(len(ys), len(xs), 2)` normalized moving-image points for a grid of reference coordinates."""
        x, y = xs, ys[:, None]
        if self.flow is not None:
            dx, dy = (
                _compute_spline_basis(ys, self.bbox[0])
                @ self.flow.astype(np.float32)
                @ _compute_spline_basis(xs, self.bbox[1]).T
            )
            x, y = x + dx, y + dy
        u, v, w = (a * x + (b * y + c) for a, b, c in self.matrix.astype(np.float32))
        # Points beyond the horizon map far outside the image. Separate x and y planes keep NumPy's broadcasting fast.
        return np.asarray(np.moveaxis(np.stack([u, v]) / np.maximum(w, np.float32(1e-6)), 0, -1))

    def approximate_by_homography(self, bbox: BBox) -> Warp:
        """Return the flow-free warp that best approximates this one in `bbox`."""
        ys, xs = (np.linspace(axis_slice.start, axis_slice.stop - 1, 5, dtype=np.float32) for axis_slice in bbox)
        src, dst = np.dstack(np.meshgrid(xs, ys)).reshape(-1, 2), self.transform_grid(xs, ys).reshape(-1, 2)
        return Warp(fit_homography(src, dst, np.ones(len(src), np.float32)))

    def warp_image(self, moving: MaskedImage, reference: MaskedImage, lanczos_radius: int = 1) -> MaskedImage:
        """Resample `moving` onto the pixel grid of `reference`."""
        return reference.replace_values(
            *moving.interpolate_at(self.transform_grid(*reference.compute_pixel_centers()), lanczos_radius)
        )

    def compute_local_scale(self, bbox: BBox, shape: tuple[int, ...]) -> float:
        """Return the linear scale at the center of `bbox`, in moving-image pixels (of `shape`) per reference pixel."""
        y, x = ((axis_slice.start + axis_slice.stop - 1) / 2 for axis_slice in bbox)
        area = np.linalg.det(self.matrix) / max(self.matrix[2] @ (x, y, 1), 1e-6) ** 3
        return float(np.sqrt(abs(area) * shape[0] * shape[1]))


class PyramidLevelPair(NamedTuple):
    """Two images at about the same scale, and a template built from `reference`."""

    reference: MaskedImage
    template: LucasKanadeTemplate
    moving: MaskedImage

    def to_pixel_homographies(self, matrices: Float64Array) -> Float64Array:
        """Convert `Warp` matrices to homographies between the two crops."""
        return self.moving.transform @ matrices @ np.linalg.inv(self.reference.transform)

    def refine_homographies(self, matrices: Float64Array, support: Float32Array | None = None) -> Float64Array:
        """Apply `LucasKanadeTemplate.refine_homographies` to `(K, 3, 3)` `Warp` matrices."""
        refined = self.template.refine_homographies(
            self.moving.pixel_vectors, self.to_pixel_homographies(matrices), _ITERATIONS_PER_LEVEL, support
        )
        return np.linalg.inv(self.moving.transform) @ refined @ self.reference.transform

    def compute_residuals(self, matrices: Float64Array) -> BlockResiduals:
        """Compute the block residuals of `(K, 3, 3)` `Warp` matrices."""
        return self.template.compute_residuals(self.moving.pixel_vectors, self.to_pixel_homographies(matrices))


def fit_spline_flow(
    levels: Sequence[PyramidLevelPair],
    matrix: Float64Array,
    bbox: BBox,
    stiffness: float,
    supports: Sequence[Float32Array] | None = None,
) -> Warp:
    """Fit a spline flow over `bbox` on top of the homography `matrix`, keeping it only if it reduces the error.

    `levels` are ordered coarse to fine; displacements of up to two coarsest-level pixels are recovered. `supports`
    gives the weight of each template block at each level, and `stiffness` is the weight of the smoothness prior.
    """
    flow = np.zeros((2, _NODES_PER_AXIS, _NODES_PER_AXIS))
    for level_index, level in enumerate(levels):
        spline = _SplineFitter(level, matrix, bbox, stiffness)
        for _ in range(_ITERATIONS_PER_LEVEL):
            flow = spline.update_flow(flow, supports[level_index] if supports else 1.0)
    flow_error, homography_error = (spline.compute_residuals(candidate).errors.sum() for candidate in (flow, 0 * flow))
    return Warp(matrix, flow, bbox) if flow_error < _MAX_FLOW_ERROR_RATIO * homography_error else Warp(matrix)


class _SplineFitter:
    """The flow fit at one level. The template blocks lie on a grid, so the sums are separable in rows and columns."""

    def __init__(self, level: PyramidLevelPair, matrix: Float64Array, bbox: BBox, stiffness: float) -> None:
        self._level, self._matrix, self._scale = (
            level,
            level.to_pixel_homographies(matrix[None]),
            level.reference.transform[0, 0],
        )
        self._column_basis, self._row_basis = (
            _compute_spline_basis(np.add.reduceat(points, starts) / np.diff(starts, append=len(points)), axis_slice)
            for points, axis_slice in zip(level.reference.compute_pixel_centers(), bbox[::-1], strict=True)
            for starts in [np.arange(0, len(points), BLOCK_SIZE_PX)]
        )
        self._x, self._y = (level.template.block_centers // BLOCK_SIZE_PX).astype(int).T
        self._basis_products = [
            (b[:, :, None] * b[:, None]).reshape(len(b), -1) for b in (self._row_basis, self._column_basis)
        ]
        self._prior = _build_smoothness_prior() * (stiffness * (len(level.template) + 1))

    def compute_residuals(self, flow: Float64Array) -> BlockResiduals:
        """Compute the block residuals under `flow` followed by the homography."""
        displacements = (self._row_basis @ (flow * self._scale) @ self._column_basis.T)[:, self._y, self._x]
        return self._level.template.displace_blocks(displacements.T).compute_residuals(
            self._level.moving.pixel_vectors, self._matrix
        )

    def update_flow(self, flow: Float64Array, support: Float32Array | float) -> Float64Array:
        """Return `flow` after one Gauss-Newton step. `support` weights the template blocks."""
        residuals, tensors = self.compute_residuals(flow), self._level.template.structure_tensors
        grids = np.zeros((5, len(self._row_basis), len(self._column_basis)), np.float32)
        grids[:3, self._y, self._x] = tensors[:, [0, 0, 1], [0, 1, 1]].T * residuals.weights
        grids[3:, self._y, self._x] = residuals.gradients[0].T
        grids[:, self._y, self._x] *= support
        sums = (self._basis_products[0].T @ grids[:3] @ self._basis_products[1]).reshape(3, *(_NODES_PER_AXIS,) * 4)
        xx, xy, yy = sums.swapaxes(2, 3).reshape(3, _NODES_PER_AXIS**2, -1)
        rhs = (self._row_basis.T @ grids[3:] @ self._column_basis).ravel() - self._prior @ flow.ravel() * self._scale
        step = np.linalg.solve(np.block([[xx, xy], [xy, yy]]) + self._prior, rhs)
        return np.asarray(flow + step.reshape(flow.shape) / self._scale)


def _compute_spline_basis(coords: Float32Array | Float64Array, axis_slice: slice) -> Float32Array:
    """Return the quadratic B-spline weight of each node at each 1-D coordinate, constant outside `axis_slice`."""
    fractions = np.clip((coords[:, None] + 0.5 - axis_slice.start) / (axis_slice.stop - axis_slice.start), 0, 1)
    distances = abs(fractions * (_NODES_PER_AXIS - 2) + 0.5 - np.arange(_NODES_PER_AXIS))
    return np.array(
        np.where(distances < 0.5, 0.75 - distances**2, 0.5 * np.maximum(1.5 - distances, 0) ** 2), np.float32
    )


@cache
def _build_smoothness_prior() -> Float64Array:
    """Return the energy matrix of a thin plate under tension, which does not overshoot across a hole.

    A small ridge term shrinks unobserved displacements toward zero.
    """
    identity = np.eye(_NODES_PER_AXIS)
    first_order, second_order = (
        np.diff(identity, order, axis=0).T @ np.diff(identity, order, axis=0) for order in (1, 2)
    )
    thin_plate = (
        np.kron(second_order, identity) + np.kron(identity, second_order) + 2 * np.kron(first_order, first_order)
    )
    return np.kron(
        np.eye(2),
        thin_plate
        + _TENSION * (np.kron(first_order, identity) + np.kron(identity, first_order))
        + 1e-3 * np.eye(_NODES_PER_AXIS**2),
    )
