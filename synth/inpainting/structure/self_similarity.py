"""Self-similarity search: homographies that map the hole to other parts of the image and match the boundary band.

Points are in full-resolution pixels of the context window.
"""

from collections.abc import Sequence

import numpy as np

from synth.geometry.homography import project_points
from synth.geometry.points import sample_nearest, to_complex
from synth.imaging.arrays import Mask
from synth.imaging.morphology import BBox, get_bbox_shape
from synth.inpainting.structure.boundary_band import BoundaryBand
from synth.inpainting.structure.offset_search import find_candidate_warps
from synth.runtime.types import Float32Array, Float64Array

_GRID_NODE_COUNT = 400  # points in the hole's bbox at which warps are evaluated
_SUPPORT_RADII = (1.2, 2.4)  # in window sizes: a candidate is first fitted near its matched window
_REFINEMENT_ITERATIONS = 3
_ZERO_GAIN_ERROR = 0.6  # error at which a warp stops being useful
_SOFTMIN_TEMPERATURE = 0.08
_MAX_INITIAL_WARPS = 12
_MAX_REFINED_WARPS = 6
_MIN_GAIN = 0.02
_DUPLICATE_DISTANCE_PX = 1.5  # at the band's level
_MIN_EXPLAINED_FRACTION = 0.36  # of the band: a homography can overfit a few edges, which patches continue equally well


def compute_grid_centers(bbox: BBox, shape: Sequence[int]) -> Float64Array:
    """Return the row-major `(N, 2)` cell centers of a regular grid of `shape` over `bbox`."""
    y, x = (s.start - 0.5 + (np.arange(n) + 0.5) * (s.stop - s.start) / n for s, n in zip(bbox, shape, strict=True))
    return np.dstack(np.meshgrid(x, y)).reshape(-1, 2)


class SelfSimilaritySearch:
    """Finds warps at a coarse level and refines them at finer ones. Each `source_mask` is at its band's level."""

    def __init__(self, bbox: BBox, hole_mask: Mask, hole_size_px: float) -> None:
        step = max(np.sqrt(np.prod(get_bbox_shape(bbox)) / _GRID_NODE_COUNT), 2)
        self._shape, self._hole_size_px = (
            [max(round(length / step), 2) for length in get_bbox_shape(bbox)],
            hole_size_px,
        )
        self._nodes = compute_grid_centers(bbox, self._shape)
        self._hole_nodes = self._nodes[sample_nearest(hole_mask, self._nodes)]
        self.homographies, self._min_errors = np.zeros((0, 3, 3)), np.ones(len(self._hole_nodes))

    def initialize(self, band: BoundaryBand, source_mask: Mask, rectifications: Sequence[Float64Array]) -> None:
        """Find, refine and select candidate warps. Keep none if they explain too little of `band`."""
        if not (len(self._hole_nodes) and len(band.block_centers)):
            return
        candidates, window_distances = find_candidate_warps(band, source_mask, self._hole_nodes, rectifications)
        for radius in _SUPPORT_RADII:
            candidates = band.refine_homographies(
                candidates, _REFINEMENT_ITERATIONS, np.maximum(1 - (window_distances / radius) ** 2, 0) ** 2
            )
        self.homographies = candidates
        self.refine(band, source_mask, _MAX_INITIAL_WARPS)
        if band.compute_explained_fraction(self.homographies) < _MIN_EXPLAINED_FRACTION:
            self.homographies, self._min_errors = self.homographies[:0], np.ones_like(self._min_errors)

    def refine(self, band: BoundaryBand, source_mask: Mask, max_count: int = _MAX_REFINED_WARPS) -> None:
        """Refine the warps on `band`, and keep the best subset of up to `max_count`."""
        self.homographies = band.refine_homographies(self.homographies, _REFINEMENT_ITERATIONS)
        self._select_warps(band, source_mask, max_count)

    def estimate_error_along(self, points: Float64Array) -> float:
        """Return the mean expected error of the best warps along `points`, or 1 if no grid node is in the hole."""
        return (
            float(self._min_errors[abs(to_complex(points[::4, None] - self._hole_nodes)).argmin(axis=1)].mean())
            if len(self._hole_nodes)
            else 1
        )

    def predict_error_grids(self, band: BoundaryBand) -> Float32Array:
        """Return the `(K, rows, columns)` expected errors of the warps on a regular grid over the hole's bbox."""
        return band.predict_errors(self.homographies, self._nodes, self._hole_size_px).reshape(-1, *self._shape)

    def _select_warps(self, band: BoundaryBand, source_mask: Mask, max_count: int) -> None:
        """Greedily select up to `max_count` warps, each time the one with the largest marginal gain over the hole."""
        if not (len(self.homographies) and len(band.block_centers)):
            self.homographies, self._min_errors = self.homographies[:0], np.ones_like(self._min_errors)
            return
        sources = project_points(band.full_to_level @ self.homographies, self._hole_nodes)
        errors = band.predict_errors(self.homographies, self._hole_nodes, self._hole_size_px)
        scores = np.exp((_ZERO_GAIN_ERROR - errors) / _SOFTMIN_TEMPERATURE) * sample_nearest(source_mask, sources)
        total_scores, selected = np.ones_like(self._min_errors), list[int]()
        sources = to_complex(sources).astype(np.complex64)
        while len(selected) < max_count:
            gains = np.log1p(scores / total_scores).mean(axis=1)
            if gains[best_index := int(gains.argmax())] < _MIN_GAIN:
                break
            selected.append(best_index)
            total_scores += scores[best_index]
            scores[abs(sources - sources[best_index]) < _DUPLICATE_DISTANCE_PX] = 0
        self.homographies, self._min_errors = (
            self.homographies[selected],
            _ZERO_GAIN_ERROR - _SOFTMIN_TEMPERATURE * np.log(total_scores),
        )
