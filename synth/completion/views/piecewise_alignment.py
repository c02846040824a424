"""Piecewise planar alignment of another view to one ROI, which handles parallax.

Each plane around the hole gets a separate warp, and a graph cut joins the warped images where they agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import numpy as np

from synth.completion.boundary_score import NOISE_STD
from synth.completion.compositing.color_transfer import ToneCurve, fit_tone_curve
from synth.completion.registration import PyramidRegistration, compute_plane_weights, score_blocks
from synth.completion.roi import Roi
from synth.geometry.homography import iter_ransac_homographies, make_translation_grid
from synth.geometry.registration.features import Features, detect_features, match_features
from synth.geometry.registration.lucas_kanade import BLOCK_SIZE_PX, LucasKanadeTemplate
from synth.geometry.registration.masked_image import MaskedImage, build_masked_pyramid
from synth.geometry.registration.spline_flow import PyramidLevelPair, Warp
from synth.imaging.arrays import Mask
from synth.imaging.channels import compute_channel_mean
from synth.imaging.files import Picture
from synth.imaging.filters import gaussian_blur
from synth.imaging.interpolation import compute_local_mean, interpolate_at
from synth.imaging.morphology import dilate
from synth.imaging.poisson import solve_laplace
from synth.imaging.seams import solve_seam_cut
from synth.imaging.tone_offset import estimate_tone_offset
from synth.runtime.types import Float32Array, Float64Array

_MAX_PARALLAX_FRACTION = 0.25  # of the ROI size, relative to the view's global homography
_MAX_DISTANCE_RATIO = 0.9  # for the ratio test
_RANSAC_TOLERANCES_PX = (3.0, 3.0, 2.0)
_MAX_RANSAC_HYPOTHESES = 4
_SHIFT_HYPOTHESIS_COUNT = 3
_REASSIGNMENT_ITERATIONS = 2  # of assigning blocks to planes and refitting
_SHIFT_SEARCH_BLOCK_COUNT = 50
_FLOW_STIFFNESS = 5e-6
_MAX_BLOCK_COUNT = 1000
_MIN_PLANE_GAIN = 0.02  # fraction of the detail around the hole that an additional plane must explain
_SEAM_COST_WEIGHTS = (0.6, 2.0)  # outside and inside the hole, relative to the data term
_SEAM_LENGTH_COST = np.float32(0.002)  # keeps a seam short where both planes agree
_EDGE_STRENGTH_SCALE = 0.02  # an edge this strong halves the cost of a seam along it
_MAX_FEATHERED_STEP = 0.04  # fraction of the white level
_FEATHER_SIGMA_PX = 8.0  # at the coarse scale
_MAX_DATA_COST = 0.15  # differences from the photo are truncated to this
_FAR_WEIGHT = 0.15
_NEAR_WEIGHT = 2
_WEIGHT_DECAY_FRACTION = 0.05  # of the ROI size; the distance from the hole over which _NEAR_WEIGHT decays to 1/e


@dataclass(frozen=True)
class PiecewiseAlignment:
    """The per-plane warps, blend weights and tone curve that map a view onto one ROI."""

    roi: Roi
    warps: list[Warp]
    blend_weights: list[Float32Array]  # coarse alpha of each warp after the first, over the previous ones
    seam_correction: Float32Array  # added to hide intensity steps between the warps
    tone_curve: ToneCurve
    coarse_image: MaskedImage  # the merged result, tone-matched to the photo
    single_warp_image: MaskedImage  # the same, using only the warp closest to the global homography

    def warp_source(self, source: Picture, subregion: Roi) -> tuple[Float32Array, Mask]:
        """Return the tone-matched view on `subregion` at full resolution, and the mask of covered pixels."""
        values, covered_mask = subregion.warp_source(source, self.warps[0])
        for warp, coarse_alpha in zip(self.warps[1:], self.blend_weights, strict=True):
            if (alpha := self.roi.upscale(coarse_alpha, subregion.bbox)).any():
                plane_values, plane_covered_mask = subregion.warp_source(source, warp)
                alpha = np.where(covered_mask, alpha * plane_covered_mask, 1)
                values += alpha[..., None] * (plane_values - values)
                covered_mask |= plane_covered_mask
        if self.blend_weights:
            values[..., : subregion.color_channel_count] += self.roi.upscale(self.seam_correction, subregion.bbox)
        self.tone_curve.apply_in_place(values)
        return values, covered_mask


class PiecewiseAligner:
    """Registration templates for the known pixels of one ROI, reusable for any number of views."""

    def __init__(self, roi: Roi, max_planes: int) -> None:
        self.roi, self._max_planes, coarse = roi, max_planes, roi.coarse_image
        self._registration = PyramidRegistration(roi.pyramid, roi.bbox, _MAX_BLOCK_COUNT, _FLOW_STIFFNESS)
        self._search_radius = int(_MAX_PARALLAX_FRACTION * max(coarse.shape)) if max_planes > 1 else BLOCK_SIZE_PX
        self._proximity_weights = _FAR_WEIGHT + _NEAR_WEIGHT * np.exp(
            -roi.coarse_distance_to_hole / (_WEIGHT_DECAY_FRACTION * max(coarse.shape))
        )

    @cached_property
    def _features(self) -> Features:
        """Upright features of the coarse image, excluding those next to the hole."""
        coarse = self.roi.coarse_image
        features = detect_features(255 * solve_laplace(coarse.gray, ~coarse.known_mask, cycle_count=0), upright=True)
        return features.select(interpolate_at(self.roi.coarse_distance_to_hole, features.points) > 4)

    def align(self, source: Picture, warps: Sequence[Warp]) -> PiecewiseAlignment:
        """Align `source` to the ROI. `warps` are approximate homographies, the most likely first."""
        roi, level_index = self.roi, self.roi.coarse_level_index
        moving_pyramid = self._build_source_pyramid(source, warps[0])
        flows, initial_tone = self._registration.fit_warps(
            moving_pyramid, warps[0], partial(self._select_planes, warps)
        )
        merged, *other_planes = warped_planes = [
            warp.warp_image(moving_pyramid[level_index], roi.coarse_image, lanczos_radius=2) for warp in flows
        ]
        alphas, seam_correction = [], np.zeros_like(merged.values)
        for plane_image in other_planes:
            alphas.append(
                self._compute_blend_alpha(initial_tone.apply_to_copy(merged), initial_tone.apply_to_copy(plane_image))
            )
            values = merged.values + alphas[-1][..., None] * (plane_image.values - merged.values)
            seam_correction += _compute_seam_correction(merged, plane_image, alphas[-1])
            merged = merged.replace_values(values, merged.known_mask | plane_image.known_mask & (alphas[-1] > 0))
        tone_curve = fit_tone_curve(roi.coarse_image, merged, roi.coarse_distance_to_hole)
        center = [coords[len(coords) // 2 :][:1] for coords in roi.coarse_image.compute_pixel_centers()]
        center_distances = [
            np.linalg.norm(warp.transform_grid(*center) - warps[0].transform_grid(*center)) for warp in flows
        ]
        coarse = tone_curve.apply_to_copy(merged)
        return PiecewiseAlignment(
            roi,
            flows,
            alphas,
            seam_correction,
            tone_curve,
            coarse,
            tone_curve.apply_to_copy(warped_planes[np.argmin(center_distances)]) if other_planes else coarse,
        )

    def _build_source_pyramid(self, source: Picture, warp: Warp) -> list[MaskedImage]:
        """Return a pyramid of the part of `source` that may show the ROI, at about the scales of `Roi.pyramid`."""
        roi = self.roi
        points = warp.transform_grid(
            *(coords[::4] for coords in roi.coarse_image.compute_pixel_centers(self._search_radius))
        )
        factor = warp.compute_local_scale(roi.bbox, source.pixels.shape) / roi.pyramid[0].transform[0, 0]
        cropped = roi.crop_source(source, points, 4 * roi.coarse_factor, max(int(factor + 0.3), 1))
        return build_masked_pyramid(
            cropped.replace_values(cropped.values[..., : roi.color_channel_count], cropped.known_mask), len(roi.pyramid)
        )

    def _propose_homographies(self, moving: MaskedImage, warp: Warp) -> list[Float64Array]:
        """Return homography hypotheses for the ROI's planes, from features matched after applying `warp`."""
        coarse = self.roi.coarse_image
        gray = moving.replace_values(moving.gray, moving.known_mask).interpolate_at(
            warp.transform_grid(*coarse.compute_pixel_centers(self._search_radius))
        )[0]
        photo_points, source_points = match_features(
            self._features, detect_features(255 * gray, upright=True), _MAX_DISTANCE_RATIO
        )
        source_points = source_points - self._search_radius
        photo_points, source_points = (
            points[np.linalg.norm(photo_points - source_points, axis=1) < 1.5 * self._search_radius]
            for points in (photo_points, source_points)
        )
        planes = islice(
            iter_ransac_homographies(
                photo_points,
                source_points,
                interpolate_at(self._proximity_weights, photo_points),
                _RANSAC_TOLERANCES_PX,
            ),
            _MAX_RANSAC_HYPOTHESES,
        )
        return [warp.matrix @ np.linalg.inv(coarse.transform) @ plane.matrix @ coarse.transform for plane in planes]

    def _select_planes(self, warps: Sequence[Warp], levels: list[PyramidLevelPair]) -> Float64Array:
        """Greedily select and refine the homographies that jointly explain most of the detail around the hole."""
        fine, coarse = levels[self.roi.coarse_level_index :][:2]
        proximity_weights = interpolate_at(self._proximity_weights, fine.template.block_centers)
        weights = proximity_weights * fine.template.contrasts / (proximity_weights @ fine.template.contrasts + 1e-9)
        proposals = self._propose_homographies(fine.moving, warps[0]) if self._max_planes > 1 else []
        hypotheses = coarse.refine_homographies(np.array([warp.matrix for warp in warps] + proposals))
        selected: list[Float64Array] = []
        explained = np.zeros(len(weights), np.float32)
        while len(selected) < self._max_planes and (not selected or weights @ (explained == 0) > _MIN_PLANE_GAIN):
            if len(selected) == 1:
                unexplained_points = fine.template.block_centers[
                    np.argsort(-weights * (explained == 0))[:_SHIFT_SEARCH_BLOCK_COUNT]
                ]
                hypotheses = np.concatenate(
                    [hypotheses, self._search_translations(coarse, selected[0], unexplained_points / 2)]
                )
            hypotheses = fine.refine_homographies(
                hypotheses, np.tile(proximity_weights * (1 - explained) ** 2, (len(hypotheses), 1))
            )
            scores = score_blocks(fine.compute_residuals(hypotheses))
            gains = np.maximum(scores - explained, 0) @ weights
            if selected and gains.max() < _MIN_PLANE_GAIN:
                break
            selected.append(hypotheses[gains.argmax()])
            explained = np.maximum(explained, scores[gains.argmax()])
        matrices = np.array(selected)
        # The first homography is biased toward the other planes, so reassign the blocks and refit.
        for _ in range(_REASSIGNMENT_ITERATIONS * (len(selected) > 1)):
            matrices = fine.refine_homographies(matrices, compute_plane_weights(fine, matrices) * proximity_weights)
        return matrices

    def _search_translations(
        self, level: PyramidLevelPair, matrix: Float64Array, unexplained_points: Float64Array
    ) -> Float64Array:
        """Return the translations of `matrix` that best match `unexplained_points`.

        This finds objects with too few corners for feature matching.
        """
        search_mask = np.zeros(level.reference.shape, bool)
        search_mask[*unexplained_points.astype(int).T[::-1]] = True
        template = LucasKanadeTemplate(
            level.reference.pixel_vectors, dilate(search_mask, BLOCK_SIZE_PX // 2), NOISE_STD
        )
        offsets = (
            np.arange(-(self._search_radius // 4), self._search_radius // 4 + 1) * 2 / level.reference.transform[0, 0]
        )
        shifts = make_translation_grid(offsets)
        search, matrices = level._replace(template=template), matrix @ shifts
        scores = score_blocks(search.compute_residuals(matrices), max_error=1.0) ** 2
        # Prefer small shifts, since an edge matches anywhere along its length.
        scores /= 1 + 0.2 * np.hypot(*shifts[:, :2, 2].T)[:, None] / max(self.roi.shape)
        best_indices = []
        for _ in range(_SHIFT_HYPOTHESIS_COUNT):
            best_indices.append((scores @ template.contrasts).argmax())
            scores = np.maximum(scores - scores[best_indices[-1]], 0)
        return search.refine_homographies(matrices[best_indices])

    def _compute_blend_alpha(self, first: MaskedImage, second: MaskedImage) -> Float32Array:
        """Return the alpha in [0, 1] with which `second` should replace `first`, found by graph cut."""
        reference = self.roi.coarse_image
        errors = [
            np.minimum(compute_channel_mean(abs(reference.values - warped.values)) + ~warped.known_mask, _MAX_DATA_COST)
            for warped in (first, second)
        ]
        unary_gain = (
            compute_local_mean(errors[0] - errors[1], reference.known_mask, 1.5)
            * reference.known_mask
            * self._proximity_weights
        )
        # Depth discontinuities lie on edges, so a seam along an edge costs less (Kwatra et al. 2003).
        edges = np.maximum(*(abs(warped.gray - gaussian_blur(warped.gray, 1.0)) for warped in (first, second)))
        # Smaller differences are removed by feathering.
        difference = np.maximum(compute_channel_mean(abs(first.values - second.values)) - _MAX_FEATHERED_STEP / 2, 0)
        cost = (gaussian_blur(difference, 1.0) + _SEAM_LENGTH_COST) / (
            1 + gaussian_blur(edges, 0.7) / _EDGE_STRENGTH_SCALE
        )
        seed_labels = second.known_mask.astype(np.int8) - first.known_mask
        return gaussian_blur(
            solve_seam_cut(np.where(reference.known_mask, *_SEAM_COST_WEIGHTS) * cost, seed_labels, unary_gain), 0.5
        )


def _compute_seam_correction(first: MaskedImage, second: MaskedImage, alpha: Float32Array) -> Float32Array:
    """Return the correction that feathers a small step along the seam, as in a sky (Burt and Adelson 1983)."""
    steps = estimate_tone_offset(
        second.values - first.values,
        first.known_mask & second.known_mask,
        _FEATHER_SIGMA_PX,
        outlier_scale=_MAX_FEATHERED_STEP,
    ).clip(-_MAX_FEATHERED_STEP, _MAX_FEATHERED_STEP)
    return np.asarray(steps * (gaussian_blur(alpha, _FEATHER_SIGMA_PX) - alpha)[..., None])
