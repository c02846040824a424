"""Blend weights and tone offsets for the self-similarity warps.

Both are smooth, so they are computed at low resolution.
"""

from typing import NamedTuple

import numpy as np

from synth.geometry.homography import project_points
from synth.geometry.points import rescale_points
from synth.imaging.arrays import Mask
from synth.imaging.filters import gaussian_blur
from synth.imaging.interpolation import Resampling, compute_local_mean, interpolate_at, resize
from synth.imaging.morphology import BBox, compute_distance_transform, get_bbox_shape
from synth.imaging.tone_offset import estimate_tone_offset
from synth.inpainting.features import FeatureEncoder
from synth.inpainting.structure.boundary_band import BoundaryBand
from synth.inpainting.structure.self_similarity import compute_grid_centers
from synth.runtime.threads import parallel_map
from synth.runtime.types import Float32Array, Float64Array

LANCZOS_RADIUS = 3  # of the kernel that resamples the image
_FULL_CONFIDENCE_ERROR = 0.45  # expected error at which a warp has confidence 1
_ZERO_CONFIDENCE_ERROR = 0.65
_BLEND_TEMPERATURE = 0.03  # warps whose errors differ by less are blended
_FEATHER_WIDTH_PX = 3  # at the band's level: a warp fades out over this distance from excluded pixels
_FEATHER_PENALTY = 0.2  # error added where a warp fades out
_CONSENSUS_TEMPERATURE = 0.2  # warps whose errors differ by less have similar weight in the mean image
_OUTLIER_PENALTY = 0.4  # error added where a warp shows a feature that the others lack, which would be a ghost
_OUTLIER_SIGMA_PX = 2.5
_OUTLIER_VARIANCE_RATIO = 3  # a deviation of this many mean variances scores 0.5
_SMOOTHING_SIGMA_PX = 4.0  # of the errors, so that adjacent pixels select the same warp
_TONE_SIGMA_PX = 1.5
_MIN_BLEND_WEIGHT = 0.03  # a smaller weight does not justify resampling


class BlendFields(NamedTuple):
    """Low-resolution fields over the hole's bounding box, for the K warps with a nonzero weight in the hole."""

    source_coords: Float64Array  # (K, h, w, 2), at full resolution
    weights: Float32Array  # (K, h, w)
    tone_offsets: Float32Array  # (K, h, w, channels), additive
    confidence: Float32Array  # (h, w)


def compute_blend_fields(
    homographies: Float64Array,
    error_grids: Float32Array,
    bbox: BBox,
    band: BoundaryBand,
    source_mask: Mask,
    encoder: FeatureEncoder,
) -> BlendFields:
    """Compute the source coordinates, blend weight and tone offset of each warp over `bbox`.

    `error_grids` holds each homography's expected errors over `bbox`. `source_mask` is at the band's level. `bbox` is
    at full resolution and starts on a pixel boundary of that level.
    """
    height, width = shape = tuple(size // band.scale for size in get_bbox_shape(bbox))
    top, left = (axis_slice.start // band.scale for axis_slice in bbox)
    window = np.s_[top : top + height, left : left + width]

    source_coords = project_points(homographies, compute_grid_centers(bbox, shape)).reshape(-1, *shape, 2)
    level_coords = rescale_points(source_coords, 1 / band.scale).clip(-1, max(source_mask.shape))
    clearance = interpolate_at(compute_distance_transform(np.pad(source_mask, 1)), level_coords + 1)
    feather_weights = ((clearance - 1 - LANCZOS_RADIUS / band.scale) / _FEATHER_WIDTH_PX).clip(0, 1)
    errors = np.array([resize(grid, shape, Resampling.BILINEAR) for grid in error_grids])
    image = encoder.decode(band.planes.reshape(len(band.planes), -1, 4)).reshape(*source_mask.shape, -1)

    def match_tone(warp_index: int) -> tuple[Float32Array, Float32Array]:
        """Return the warped image with its tone matched to the known pixels, and the additive offset that does so."""
        warped = interpolate_at(image, level_coords[warp_index])
        overlap_mask = band.known_mask[window] & (feather_weights[warp_index] > 0)
        offset = estimate_tone_offset(
            image[window] - warped, overlap_mask, _TONE_SIGMA_PX, interpolated_mask=~overlap_mask, cycle_count=0
        )
        return warped + offset, offset

    warped_images, tone_offsets = map(np.array, zip(*parallel_map(match_tone, range(len(errors))), strict=True))
    soft_min_error = _ZERO_CONFIDENCE_ERROR - _BLEND_TEMPERATURE * np.log(
        (feather_weights**2 * np.exp((_ZERO_CONFIDENCE_ERROR - errors) / _BLEND_TEMPERATURE)).sum(axis=0) + 1e-20
    )
    confidence = ((_ZERO_CONFIDENCE_ERROR - soft_min_error) / (_ZERO_CONFIDENCE_ERROR - _FULL_CONFIDENCE_ERROR)).clip(
        0, 1
    ) * feather_weights.max(axis=0)
    consensus_weights = feather_weights * np.exp(-errors / _CONSENSUS_TEMPERATURE)
    outlier_scores, disagreement = _compute_outlier_scores(warped_images, consensus_weights)
    errors += _OUTLIER_PENALTY * outlier_scores + _FEATHER_PENALTY * (1 - feather_weights)
    # Smooth most along features on which the warps disagree, so that one warp is selected over a whole feature.
    for _ in range(2):
        errors = np.moveaxis(compute_local_mean(np.moveaxis(errors, 0, 2), disagreement, _SMOOTHING_SIGMA_PX), 2, 0)
    weights = feather_weights**2 * np.exp((errors.min(axis=0) - errors).clip(-1) / _BLEND_TEMPERATURE) + np.float32(
        1e-30
    )
    blend_weights = (weights / weights.sum(axis=0) - _MIN_BLEND_WEIGHT).clip(0) * (confidence > 0)
    used_indices = np.flatnonzero((blend_weights * band.hole_mask[window]).any(axis=(1, 2)))
    return BlendFields(source_coords[used_indices], blend_weights[used_indices], tone_offsets[used_indices], confidence)


def _compute_outlier_scores(warped_images: Float32Array, weights: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Measure how the `(K, h, w, C)` warped images deviate from their mean under the `(K, h, w)` weights.

    Returns each image's local deviation in [0, 1) as `(K, h, w)`, and their relative variance as `(h, w)`.
    """
    weights = weights / (weights.sum(axis=0) + 1e-20)
    deviations = ((warped_images - np.einsum("kyx,kyxc->yxc", weights, warped_images)) ** 2).sum(axis=3)
    variances = (weights * deviations).sum(axis=0)
    mean_variance = variances.mean() + 1e-20
    deviations = np.array([gaussian_blur(deviation, _OUTLIER_SIGMA_PX) for deviation in deviations])
    return deviations / (deviations + _OUTLIER_VARIANCE_RATIO * mean_variance), variances / mean_variance + 0.01
