"""Constraints that keep patches aligned with a structure: a lattice, or the rows of a strip."""

from itertools import product
from typing import Protocol

import numpy as np

from synth.geometry.lattice import Lattice
from synth.runtime.types import Float32Array, Float64Array, IndexArray
from synth.texture.canvas import Corner
from synth.texture.indexing import Shape, WrapAxes
from synth.texture.quilting.coarse_grid import CoarseGrid
from synth.texture.quilting.exemplars import HEIGHT, WIDTH

_MISALIGNMENT_COST = 2e3  # per block; outweighs even the cost of continuing a neighbor
_MAX_SEARCH_RADIUS_PERIODS = 0.1  # how far refinement may move a patch in the least regular pattern
_DRIFT_CORRECTION_FRACTION = 0.6  # of the phase error
_ROW_TOLERANCE_FRACTION = 0.15  # of the strip height; for interior rows when the output height differs
_PHASE_BIN_COUNT = 32  # per period
_UNIT_CELL_SAMPLE_COUNT = 2**15
_MIN_VARIANT_CORRELATION = 0.5  # a variant less correlated with the first has another lattice and is not used


class PlacementConstraint(Protocol):
    """Restricts the source coordinates of the patch at a canvas `corner`."""

    def compute_costs(self, corner: Corner) -> Float32Array:
        """Return a cost for each of `grid.patch_coords`: zero if aligned at `corner`, and large otherwise."""

    def snap_coords(self, coords: IndexArray, corner: Corner, radius: Shape) -> Shape:
        """Align `coords` exactly, in place, and return the (y, x) search radius allowed for refinement."""

    def correct_drift(self, coords: IndexArray, corner: Corner) -> None:
        """Adjust the refined `coords` in place."""


class LatticeConstraint:
    """Keeps patches in phase with a lattice. Phases are measured in periods.

    The canvas has the example's lattice, adjusted to an integer number of periods along the wrapping axes.
    """

    def __init__(self, grid: CoarseGrid, lattice: Lattice, shape: Shape, wrap: WrapAxes, origin: Float64Array) -> None:
        """`origin` is the point of the example whose phase is assigned to the top-left corner of the canvas."""
        self._grid, self._basis, self._reciprocal_basis = grid, lattice.index_basis, lattice.reciprocal_basis
        stretch = lattice.compute_tiling_transform(shape, wrap)
        self._canvas_reciprocal_basis = (
            self._reciprocal_basis if stretch is None else self._reciprocal_basis @ np.linalg.inv(stretch)
        )
        self._origin_phase = (
            self._reciprocal_basis @ origin
            + (self._canvas_reciprocal_basis - self._reciprocal_basis) @ grid.patch_shape / 2
        )
        self._search_radius_px = max(
            1, round(_MAX_SEARCH_RADIUS_PERIODS * (1 - lattice.strength) ** 2 * np.hypot(*self._basis.T).min())
        )
        self._max_source_starts = grid.exemplars.layouts[:, HEIGHT : WIDTH + 1] - grid.patch_shape
        self._phase_offsets = np.zeros((len(grid.exemplars.variants), len(self._basis)))
        self._incompatible_mask = np.zeros(len(self._phase_offsets), bool)

    def align_variants(self) -> None:
        """Estimate each variant's phase offset from the first by cross-correlation, and flag incompatible variants."""
        if len(self._phase_offsets) == 1:
            return
        axes = tuple(range(len(self._basis)))
        spectra = [
            np.fft.fftn(self._compute_unit_cell(variant), axes=axes) for variant in range(len(self._phase_offsets))
        ]
        correlations = [np.fft.ifftn((spectra[0] * spectrum.conj()).sum(axis=-1)).real for spectrum in spectra]
        for variant, correlation in enumerate(correlations):
            self._phase_offsets[variant] = np.divide(
                np.unravel_index(correlation.argmax(), correlation.shape), _PHASE_BIN_COUNT
            )
            self._incompatible_mask[variant] = correlation.max() < _MIN_VARIANT_CORRELATION * correlations[0].max()

    def covers_all_phases(self) -> bool:
        """Return whether the first variant has a patch at every phase, which fails if patches are too large."""
        coords = self._grid.patch_coords[self._grid.patch_coords[:, 0] == 0]
        phases = product(np.arange(0, 1, 1 / 8), repeat=len(self._basis))
        return all(self._compute_violation(coords, np.array(phase)).min() == 0 for phase in phases)

    def compute_costs(self, corner: Corner) -> Float32Array:
        """Return a cost for each patch: zero if it is in phase at `corner` and its variant has the same lattice."""
        coords = self._grid.patch_coords
        violation = self._compute_violation(coords, self._compute_target_phase(corner)) + self._incompatible_mask[
            coords[:, 0]
        ] * max(self._grid.window_shape)
        return np.array(_MISALIGNMENT_COST * violation, np.float32)

    def snap_coords(self, coords: IndexArray, corner: Corner, radius: Shape) -> Shape:
        """Move `coords` in place to the target phase, and return the lattice's search radius. `radius` is ignored."""
        coords[:, 1:] -= np.round(self._compute_phase_errors(coords, self._compute_target_phase(corner))).astype(int)
        return self._search_radius_px, self._search_radius_px

    def correct_drift(self, coords: IndexArray, corner: Corner) -> None:
        """Move `coords` toward the target phase, so that drift does not accumulate in the last seam."""
        coords[:, 1:] -= np.round(
            _DRIFT_CORRECTION_FRACTION * self._compute_phase_errors(coords, self._compute_target_phase(corner))
        ).astype(int)

    def _compute_target_phase(self, corner: Corner) -> Float64Array:
        """Return the phase, in periods along each basis vector, that a patch at the canvas `corner` must have."""
        target_phase: Float64Array = self._origin_phase + self._canvas_reciprocal_basis @ corner
        return target_phase

    def _compute_phase_errors(self, coords: IndexArray, target_phase: Float64Array) -> Float64Array:
        """Return the `(N, 2)` offsets (dy, dx) in pixels of `coords` from the nearest positions at `target_phase`."""
        phases = coords[:, 1:] @ self._reciprocal_basis.T + self._phase_offsets[coords[:, 0]] - target_phase
        errors_px: Float64Array = (phases - np.round(phases)) @ self._basis
        return errors_px

    def _compute_violation(self, coords: IndexArray, target_phase: Float64Array) -> Float64Array:
        """Return by how many blocks each of `coords` is too far out of phase, or would snap outside the example."""
        errors_px = self._compute_phase_errors(coords, target_phase)
        snapped = coords[:, 1:] - np.round(errors_px)
        overshoot = np.maximum(-snapped, snapped - self._max_source_starts[coords[:, 0]])
        y_violation, x_violation = np.maximum(np.abs(errors_px) - self._grid.block_size, overshoot).T
        violation: Float64Array = np.maximum(y_violation, x_violation).clip(0) / self._grid.block_size
        return violation

    def _compute_unit_cell(self, variant: int) -> Float64Array:
        """Return the mean-centered features of `variant`, accumulated in bins of lattice phase."""
        exemplars = self._grid.exemplars
        source_mask, rng = exemplars.source_masks[variant], np.random.default_rng(0)
        rows, columns = (
            np.sort(rng.permutation(size)[: int(_UNIT_CELL_SAMPLE_COUNT**0.5)]) for size in source_mask.shape
        )
        sample_mask = source_mask[np.ix_(rows, columns)] | ~source_mask[np.ix_(rows, columns)].any()
        vectors = exemplars.get_feature_vectors(variant, exemplars.to_flat_indices(variant, rows, columns))[sample_mask]
        phases = [
            (np.add.outer(rows * y_frequency, columns * x_frequency)[sample_mask] * _PHASE_BIN_COUNT).round()
            for y_frequency, x_frequency in self._reciprocal_basis
        ]
        shape = (_PHASE_BIN_COUNT,) * len(phases)
        bins = np.ravel_multi_index(tuple(np.array(phases, int)), shape, mode="wrap")
        sums = [np.bincount(bins, channel - channel.mean(), np.prod(shape)) for channel in vectors.T]
        return np.reshape(np.transpose(sums) / len(bins), (*shape, -1))


class StripConstraint:
    """Maps the top and bottom of a strip to those of the output; the left and right edges if `axis` is 1."""

    def __init__(self, grid: CoarseGrid, axis: int, length: int) -> None:
        """`length` is the output's size along `axis`, which is perpendicular to the strip."""
        self._grid, self._axis, self._max_canvas_start = grid, axis, length - grid.patch_shape[axis]
        self._max_source_starts = grid.exemplars.layouts[:, HEIGHT + axis] - grid.patch_shape[axis]

    def compute_costs(self, corner: Corner) -> Float32Array:
        """Return a cost for each patch that grows with its distance from the target row, beyond a tolerance."""
        coords, block_size = self._grid.patch_coords, self._grid.block_size
        distances = np.abs(coords[:, 1 + self._axis] - self._compute_target_starts(corner)[coords[:, 0]])
        tolerance = (
            block_size
            if self._is_exact(corner)
            else max(block_size, _ROW_TOLERANCE_FRACTION * self._grid.exemplars.min_shape[self._axis])
        )
        return np.array(_MISALIGNMENT_COST * np.maximum((distances - tolerance + 1) / block_size, 0), np.float32)

    def snap_coords(self, coords: IndexArray, corner: Corner, radius: Shape) -> Shape:
        """If the source row is fixed, set it in `coords` and return `radius` with 0 along `axis`; else `radius`."""
        if not self._is_exact(corner):
            return radius
        coords[:, 1 + self._axis] = self._compute_target_starts(corner)[coords[:, 0]]
        return (0, radius[1]) if self._axis == 0 else (radius[0], 0)

    def correct_drift(self, coords: IndexArray, corner: Corner) -> None:
        """Do nothing: `snap_coords` already fixes the rows that must be exact."""

    def _compute_target_starts(self, corner: Corner) -> IndexArray:
        """Return each variant's source start along `axis` at the same relative position as the canvas `corner`."""
        target_starts: IndexArray = corner[self._axis] * self._max_source_starts // max(self._max_canvas_start, 1)
        return target_starts

    def _is_exact(self, corner: Corner) -> bool:
        """Return whether the source row is fixed: at an edge of the strip, or if the heights are equal."""
        return corner[self._axis] in (0, self._max_canvas_start) or bool(
            (self._max_source_starts == self._max_canvas_start).all()
        )
