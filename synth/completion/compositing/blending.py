"""Seam finding and blending of a warped source at full resolution.

Blending operates on log intensities, so it changes illumination rather than reflectance: shadows stay black.
"""

import numpy as np

from synth.completion.compositing.color_transfer import LOG_OFFSET, match_sharpness
from synth.completion.roi import Roi
from synth.geometry.registration.masked_image import MaskedImage
from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.channels import compute_channel_max
from synth.imaging.filters import gaussian_blur
from synth.imaging.interpolation import compute_local_mean, upscale_bilinear
from synth.imaging.morphology import compute_distance_transform, dilate
from synth.imaging.pyramid import downscale_local_mean
from synth.imaging.seams import solve_seam_cut
from synth.imaging.tone_offset import estimate_tone_offset
from synth.inpainting.regions import plan_region_batches
from synth.runtime.threads import parallel_map
from synth.runtime.types import Float32Array

_DEFAULT_BAND_FRACTION = 0.015  # of the photo's longer side
_MAX_WORKING_SIZE_PX = 512  # the seam and the blend are solved at this size at most, then upscaled bilinearly
_BAND_CROSSING_COST = 0.3  # the seam crosses the entire band only to avoid a log difference this large
_MAX_ILLUMINATION_LOG_RATIO = 0.25  # after tone matching, a larger difference indicates different content
_FALLBACK_SIGMA_PX = 6.0  # for estimating illumination where all nearby pixels are outliers
_CORE_DISTANCE_FRACTION = 0.5  # of the hole radius; a similar scene always fills the pixels farther inside
_AREA_BIAS = 8.0  # for the rest of the hole; parts narrower than about 4 / _AREA_BIAS of the hole radius are dropped
_MAX_FEATHER_FRACTION = 0.5  # of the hole radius; the feathering width between two smooth textures
_FEATHER_DETAIL_THRESHOLD = 0.04  # log detail mismatch at which the feathering width is halved
# Seam cost of a smooth difference, which blending removes, relative to a high-frequency one.
_SMOOTH_DIFFERENCE_WEIGHT = 0.3


def compute_default_band_width(hole_mask: Mask) -> int:
    """Return the default distance in pixels by which a seam may move outside the mask."""
    return round(
        min(
            _DEFAULT_BAND_FRACTION * max(hole_mask.shape),
            max(region.radius_px for batch in plan_region_batches(hole_mask) for region in batch),
        )
    )


def blend_view(roi: Roi, values: Float32Array, valid_mask: Mask, band_width_px: int) -> tuple[ImageArray, Mask]:
    """Blend a warped view into the holes within `valid_mask`.

    The seam may move up to `band_width_px` outside the holes. Returns the ROI's image in the photo's dtype, and the
    mask of pixels to copy from it.
    """
    region_mask, overlap_mask = roi.hole_mask & valid_mask, roi.known_mask & valid_mask
    if not (region_mask.any() and overlap_mask.any()):
        return roi.decode(values), region_mask
    values = match_sharpness(roi, values, valid_mask)
    if band_width_px:
        region_mask = _find_seam_region(
            roi, _compute_log_ratios(roi, roi.values, values, overlap_mask), overlap_mask, region_mask, band_width_px
        )
    # Propagate only illumination differences inward, not noise or edges displaced by parallax.
    log_ratios = _compute_log_ratios(roi, roi.values, values, overlap_mask & ~region_mask)
    log_gains = estimate_tone_offset(
        log_ratios.values,
        log_ratios.known_mask,
        1.0,
        outlier_scale=_MAX_ILLUMINATION_LOG_RATIO,
        fallback_sigma=_FALLBACK_SIGMA_PX,
        interpolated_mask=~log_ratios.known_mask,
    )
    _apply_log_gains(roi, values, log_gains)
    return roi.decode(values), region_mask


def blend_scene(
    roi: Roi, values: Float32Array, valid_mask: Mask, band_width_px: int, filled: ImageArray
) -> tuple[ImageArray, Mask]:
    """Blend a similar scene over `filled`, the baseline fill. Return the same as `blend_view`.

    Since `filled` has no hole, the seam may also move inward and need not follow the outline of the removed object.
    """
    boundary_distance = compute_distance_transform(roi.hole_mask)
    hole_radius = min(float(boundary_distance.max()), max(roi.shape))
    core_mask, comparable_mask = (
        valid_mask & (boundary_distance > _CORE_DISTANCE_FRACTION * hole_radius),
        valid_mask & (roi.known_mask | roi.hole_mask),
    )
    if not core_mask.any():
        return roi.decode(values), core_mask
    baseline, factor = roi.encode(np.atleast_3d(filled[roi.bbox])), _get_working_factor(roi)
    log_ratios = _compute_log_ratios(roi, baseline, values, comparable_mask)
    region_mask = _find_seam_region(
        roi, log_ratios, comparable_mask, core_mask, band_width_px, _AREA_BIAS / hole_radius
    )
    # Both images are complete, so their smooth difference is known on the seam itself.
    log_gains = estimate_tone_offset(
        log_ratios.values, log_ratios.known_mask, 1.0, interpolated_mask=downscale_local_mean(region_mask, factor) > 0.5
    )
    _apply_log_gains(roi, values, log_gains)
    detail_mismatch = gaussian_blur(
        compute_channel_max(abs(log_ratios.values - gaussian_blur(log_ratios.values, 2.0))), 3.0
    )
    feather_width = _upscale_to_roi(
        1 + _MAX_FEATHER_FRACTION * hole_radius / (1 + (detail_mismatch / _FEATHER_DETAIL_THRESHOLD) ** 2), roi
    )
    alpha = np.minimum(compute_distance_transform(region_mask) / feather_width, 1)[..., None]
    return roi.decode(baseline + alpha * (values - baseline)), region_mask


def _get_working_factor(roi: Roi) -> int:
    """Return the downscaling factor at which the seam and the illumination are solved."""
    return max(-(-max(roi.shape) // _MAX_WORKING_SIZE_PX), 1 + (max(roi.shape) > _MAX_WORKING_SIZE_PX // 4))


def _compute_log_ratios(roi: Roi, reference: Float32Array, moving: Float32Array, valid_mask: Mask) -> MaskedImage:
    """Return the downscaled log ratio of `reference` to `moving`."""
    first, second = (
        MaskedImage(values[..., : roi.color_channel_count], valid_mask, np.eye(3)).downscale(_get_working_factor(roi))
        for values in (reference, moving)
    )
    return first.replace_values(np.log((first.values + LOG_OFFSET) / (second.values + LOG_OFFSET)), first.known_mask)


def _upscale_to_roi(coarse: ImageArray, roi: Roi) -> Float32Array:
    """Upscale an array from the working scale to the ROI's shape."""
    return upscale_bilinear(coarse, _get_working_factor(roi), roi.shape)


def _apply_log_gains(roi: Roi, values: Float32Array, log_gains: Float32Array) -> None:
    """Apply the working-scale `log_gains` to the color channels of `values`, in place."""

    def apply_to_channel(channel: int) -> None:
        values[..., channel] = (values[..., channel] + LOG_OFFSET) * _upscale_to_roi(
            np.exp(log_gains[..., channel]), roi
        ) - LOG_OFFSET

    parallel_map(apply_to_channel, range(roi.color_channel_count))


def _find_seam_region(
    roi: Roi, log_ratios: MaskedImage, valid_mask: Mask, core_mask: Mask, band_width_px: int, area_bias: float = 0.0
) -> Mask:
    """Grow `core_mask` within `valid_mask` by graph cut, to where the difference is smoothest (Hays and Efros 2007).

    The result extends at most `band_width_px` outside the hole. `area_bias` is the reward for including a hole pixel,
    relative to the mean seam cost.
    """
    factor, search_mask = _get_working_factor(roi), valid_mask & dilate(roi.hole_mask, band_width_px)
    high_pass = log_ratios.values - compute_local_mean(log_ratios.values, log_ratios.known_mask, 2.0)
    cost = compute_channel_max(abs(high_pass)) + _SMOOTH_DIFFERENCE_WEIGHT * compute_channel_max(abs(log_ratios.values))
    # At the edge of the mask, use the cost of the neighboring known pixels.
    cost = np.where(log_ratios.known_mask, cost, compute_local_mean(cost, log_ratios.known_mask, 1.0))
    in_core, is_free, in_hole = (
        downscale_local_mean(mask, factor) > 0.5 for mask in (core_mask, search_mask, roi.hole_mask)
    )
    seed_labels = np.where(in_core, 1, np.where(is_free, 0, -1)).astype(np.int8)
    mean_cost = float(cost[seed_labels == 0].mean()) if (seed_labels == 0).any() else 0.0
    unary_costs = np.where(in_hole, area_bias * mean_cost, -2 * _BAND_CROSSING_COST / max(band_width_px, 1)).astype(
        np.float32
    ) * np.float32(factor)
    return core_mask | search_mask & (_upscale_to_roi(solve_seam_cut(cost, seed_labels, unary_costs), roi) > 0.5)
