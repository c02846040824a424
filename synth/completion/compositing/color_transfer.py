"""Matching of a source's exposure, color and sharpness to the photo, estimated from the pixels around the hole."""

from typing import NamedTuple, cast

import numpy as np

from synth.completion.roi import Roi
from synth.geometry.least_squares import solve_irls
from synth.geometry.registration.masked_image import MaskedImage
from synth.imaging.arrays import Mask
from synth.imaging.channels import compute_channel_mean
from synth.imaging.filters import gaussian_blur
from synth.imaging.interpolation import compute_local_mean
from synth.imaging.morphology import compute_distance_transform
from synth.imaging.pyramid import downscale_local_mean
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array, Float64Array

_MAX_FIT_SIZE_PX = 140  # enough for the fit, and small enough to tolerate slight misalignment
_WEIGHT_DECAY_FRACTION = 0.12  # of the ROI size; the distance from the hole at which a weight falls to 1/e
_IRLS_ITERATIONS = 2  # of iteratively reweighted least squares, in each of two passes
_VARIANCE_PRIOR = 1e-4  # with less sample variance than this, the gain is determined by the means alone
_RIDGE_WEIGHT = 1e-5  # keeps the curve linear unless the samples span enough colors
_PIXELS_PER_STRIP = 2**15  # fits in the CPU cache
_SHARPNESS_SAMPLE_COUNT = 16_000
# A larger difference is more likely different content, such as grass and rock, than illumination.
_OUTLIER_LOG_RATIO = 0.15
_DETAIL_GAIN_RANGE = (0.7, 1.8)
_DETAIL_SIGMAS_PX = (0.4, 0.7, 1.2, 2.0)
_GRAIN_BAND_INDEX = 1  # into _DETAIL_SIGMAS_PX
_DETAIL_EPSILON = 1e-4  # fraction of the white level; weaker detail cannot be compared
_MAX_STRIP_COUNT = 8  # horizontal strips sampled to estimate sharpness
_ROWS_PER_STRIP = 32
_HALO_ROWS = 5  # at each end of a strip, within the support of the blurs
_DENOISE_SIGMA_PX = 0.8
_LOCAL_MEAN_SIGMA_PX = 3.0  # detail is measured against this local mean
_DETAIL_MISMATCH_FRACTION = 0.05  # of the detail energy, at which a sample's weight is halved
_CROSS_CHANNEL_RIDGE_FACTOR = 100  # for one channel's square in another channel's curve
_MIN_INTERIOR_COVERAGE = 0.999  # of a blurred mask; above it, no unknown pixel is nearby
LOG_OFFSET = np.float32(0.12)  # added before taking a logarithm, which would otherwise overweight shadows


class ToneCurve(NamedTuple):
    """A per-channel gain and offset, plus an optional quadratic correction that mixes the channels.

    The correction is clipped to its range on the samples, which bounds extrapolation to unsampled colors.
    """

    gain: Float32Array
    offset: Float32Array
    quadratic_coefficients: Float32Array | None = None  # (2C + 1, C): rows for channels, squares and a constant
    quadratic_limits: Float32Array | None = None  # (2, C): minimum and maximum correction

    def apply_in_place(self, image: Float32Array) -> None:
        """Apply the curve to the color channels of `image`. Additional channels are unchanged."""
        channel_count = len(self.gain)
        gain, offset = (_tile_to_row(values, image) for values in self[:2])

        def apply_to_rows(top: int, bottom: int) -> None:
            values = image[top:bottom, :, :channel_count]
            mapped = values * gain + offset
            if self.quadratic_coefficients is not None and self.quadratic_limits is not None:
                correction = (
                    values @ self.quadratic_coefficients[:channel_count]
                    + values**2 @ self.quadratic_coefficients[channel_count:-1]
                    + _tile_to_row(self.quadratic_coefficients[-1], image)
                )
                mapped += np.minimum(
                    np.maximum(correction, _tile_to_row(self.quadratic_limits[0], image)),
                    _tile_to_row(self.quadratic_limits[1], image),
                )
            np.maximum(mapped, 0, out=values)

        parallel_map_ranges(apply_to_rows, len(image), 1 + _PIXELS_PER_STRIP // image.shape[1])

    def apply_to_copy(self, masked_image: MaskedImage) -> MaskedImage:
        """Return a copy of `masked_image` with the curve applied to its color channels."""
        values = masked_image.values.copy()
        self.apply_in_place(values)
        return masked_image.replace_values(values, masked_image.known_mask)


def _tile_to_row(color: Float32Array, image: Float32Array) -> Float32Array:
    """Tile `color` to the width of `image`. NumPy is several times slower when broadcasting it per pixel."""
    return np.tile(color, (image.shape[1], 1))


def fit_gain_and_offset(reference: MaskedImage, moving: MaskedImage) -> ToneCurve:
    """Fit the gain and offset that give a roughly aligned image the reference's mean and contrast."""
    overlap_mask = reference.known_mask & moving.known_mask
    return _match_moments(
        reference.values[overlap_mask],
        moving.values[overlap_mask],
        np.full(overlap_mask.sum(), 1 / max(int(overlap_mask.sum()), 1), np.float32),
    )


def _match_moments(reference: Float32Array, moving: Float32Array, weights: Float32Array) -> ToneCurve:
    """Match weighted means and standard deviations. Regression would reduce contrast where pixels do not correspond."""
    target_mean, source_mean = weights @ reference, weights @ moving
    mean_ratio = (target_mean + LOG_OFFSET) / (source_mean + LOG_OFFSET)
    gain = np.sqrt(
        (weights @ (reference - target_mean) ** 2 + _VARIANCE_PRIOR * mean_ratio**2)
        / (weights @ (moving - source_mean) ** 2 + _VARIANCE_PRIOR)
    )
    return ToneCurve(gain.astype(np.float32), (target_mean - gain * source_mean).astype(np.float32))


def _sample_colors(
    photo: MaskedImage, source: MaskedImage, distance_to_hole: Float32Array, match_detail: bool
) -> tuple[Float32Array, Float32Array, Float32Array]:
    """Return the (N, C) photo and source colors where both are known, and (N,) weights that sum to 1.

    With `match_detail`, samples whose local detail differs between the images are down-weighted.
    """
    factor, overlap_mask = -(-max(photo.shape) // _MAX_FIT_SIZE_PX), photo.known_mask & source.known_mask
    photo, source = (
        masked_image.replace_values(masked_image.values, overlap_mask).downscale(factor)
        for masked_image in (photo, source)
    )
    sample_mask = photo.known_mask
    reference, moving = (
        compute_local_mean(masked_image.values, sample_mask, _DENOISE_SIGMA_PX) for masked_image in (photo, source)
    )
    # The exponent suppresses partially known pixels.
    weights = gaussian_blur(sample_mask, _DENOISE_SIGMA_PX) ** 8 * np.exp(
        -downscale_local_mean(distance_to_hole, factor) / (_WEIGHT_DECAY_FRACTION * max(distance_to_hole.shape))
    )
    if match_detail:  # non-corresponding pixels would flatten the curves
        log_gray = np.log(np.maximum(np.stack([photo.gray, source.gray], axis=2), 0) + LOG_OFFSET)
        first, second = np.moveaxis(
            compute_local_mean(log_gray, sample_mask, _DENOISE_SIGMA_PX)
            - compute_local_mean(log_gray, sample_mask, _LOCAL_MEAN_SIGMA_PX),
            2,
            0,
        )
        mismatch, energy = (
            gaussian_blur((first + sign * second) ** 2 * sample_mask, _LOCAL_MEAN_SIGMA_PX) for sign in (-1, 1)
        )
        weights /= 1 + (mismatch / (_DETAIL_MISMATCH_FRACTION * energy + 1e-4)) ** 2
    return (
        reference[sample_mask],
        moving[sample_mask],
        weights[sample_mask] / (weights[sample_mask].sum() + np.float32(1e-20)),
    )


def fit_tone_curve(photo: MaskedImage, view: MaskedImage, distance_to_hole: Float32Array) -> ToneCurve:
    """Fit a robust tone curve from a pixel-aligned `view` to `photo`, weighting pixels near the hole most."""
    reference, moving, initial_weights = _sample_colors(photo, view, distance_to_hole, match_detail=True)
    channel_count, weights = reference.shape[1], initial_weights.copy()
    if not initial_weights.any():
        return _match_moments(reference, moving, weights)
    design = np.asfortranarray(np.hstack([moving, moving**2, np.ones((len(moving), 1))]))  # faster to weight
    ridge_weights = np.tile(
        _RIDGE_WEIGHT * np.array([1] * channel_count + [_CROSS_CHANNEL_RIDGE_FACTOR] * channel_count + [1e-4]),
        (channel_count, 1),
    )
    ridge_weights[np.arange(channel_count), channel_count + np.arange(channel_count)] = _RIDGE_WEIGHT

    def update_weights(residuals: Float64Array) -> Float32Array:
        """Update `weights` in place to down-weight outliers such as shadows and pedestrians, and return it."""
        errors = np.linalg.norm(residuals, axis=0)
        weights[:] = initial_weights / (1 + (errors / (errors @ weights + 1e-3)) ** 2)
        return np.divide(weights, weights.sum(), out=weights)

    for _ in range(2):  # the second pass refits the linear curve without the outliers
        linear_curve = _match_moments(reference, moving, weights)
        targets = np.ascontiguousarray((reference - moving * linear_curve.gain - linear_curve.offset).T)
        try:
            correction = solve_irls(
                design, targets, update_weights, ridge_weights, np.zeros_like(ridge_weights), _IRLS_ITERATIONS
            )[0].T
        except np.linalg.LinAlgError:  # the squares of extreme highlights swamp the regularization
            return linear_curve
    corrections = (design @ correction)[weights >= 0.05 * weights.mean()].T.copy()
    return linear_curve._replace(
        quadratic_coefficients=correction.astype(np.float32),
        quadratic_limits=np.array([corrections.min(1), corrections.max(1)], np.float32),
    )


def match_scene_appearance(roi: Roi, source: Float32Array, covered_mask: Mask) -> None:
    """Scale a similar scene's channels and fine detail, in place, to match the photo around the hole."""
    reference, moving, weights = _sample_colors(
        roi.coarse_image, roi.downscale(source, covered_mask), roi.coarse_distance_to_hole, match_detail=False
    )
    log_ratios = np.log((reference + LOG_OFFSET) / (moving + LOG_OFFSET))
    weights = cast(Float32Array, weights / (1 + (log_ratios**2).mean(axis=1) / _OUTLIER_LOG_RATIO**2))
    gains = np.exp(weights @ log_ratios / (weights.sum() + 1e-20))
    colors = (source[..., : roi.color_channel_count] + LOG_OFFSET) * _tile_to_row(gains, source) - LOG_OFFSET
    band_mask = (gaussian_blur(roi.known_mask & covered_mask, 1.0) > _MIN_INTERIOR_COVERAGE) & (
        compute_distance_transform(~roi.hole_mask) < 2 * _WEIGHT_DECAY_FRACTION * max(roi.shape)
    )
    photo_detail, detail = (
        values - gaussian_blur(values, 1.0) for values in (roi.values[..., : roi.color_channel_count], colors)
    )
    detail_gain = (abs(compute_channel_mean(photo_detail))[band_mask].sum() + 1) / (
        abs(compute_channel_mean(detail))[band_mask].sum() + 1
    )
    source[..., : roi.color_channel_count] = np.maximum(
        colors + (np.clip(detail_gain, *_DETAIL_GAIN_RANGE) - 1) * detail, 0
    )


def match_sharpness(roi: Roi, source: Float32Array, covered_mask: Mask) -> Float32Array:
    """Return `source` filtered with the combination of high-pass bands that best matches the photo's sharpness.

    Least squares blurs slightly misaligned detail, so the grain band is then rescaled toward the photo's amplitude.
    Return `source` itself if `covered_mask` overlaps too few known pixels.
    """
    reference, moving, overlap_mask = (
        roi.values[..., : roi.color_channel_count],
        source[..., : roi.color_channel_count],
        roi.known_mask & covered_mask,
    )
    rows = np.linspace(
        0, len(overlap_mask) - _ROWS_PER_STRIP, min(len(overlap_mask) // _ROWS_PER_STRIP, _MAX_STRIP_COUNT)
    ).astype(int)
    # Stack the sampled strips vertically.
    rows = np.add.outer(rows, np.arange(_ROWS_PER_STRIP)).ravel()
    is_inner_row = np.tile(
        np.pad(np.ones(_ROWS_PER_STRIP - 2 * _HALO_ROWS, bool), _HALO_ROWS), len(rows) // _ROWS_PER_STRIP
    )
    sample_indices = (
        np.flatnonzero((gaussian_blur(overlap_mask[rows], 2.0) > _MIN_INTERIOR_COVERAGE) & is_inner_row[:, None])
        if len(rows)
        else rows
    )
    if len(sample_indices) < _SHARPNESS_SAMPLE_COUNT // 40:
        return source
    sample_indices = sample_indices[:: 1 + len(sample_indices) // _SHARPNESS_SAMPLE_COUNT]

    def sample_high_pass(strips: Float32Array, sigma: float) -> Float32Array:
        return np.asarray((strips - gaussian_blur(strips, sigma)).reshape(-1, roi.color_channel_count)[sample_indices])

    source_strips, target_strips = moving[rows], reference[rows]
    bands = [source_strips - gaussian_blur(source_strips, sigma) for sigma in _DETAIL_SIGMAS_PX]
    details, target_detail = (
        [band.reshape(-1, roi.color_channel_count)[sample_indices] for band in bands],
        sample_high_pass(target_strips, _DETAIL_SIGMAS_PX[-1]),
    )
    design, residuals = np.hstack(details).astype(float), target_detail - details[-1]
    # The ridge term must survive rounding next to extreme highlights.
    ridge = max(1e-7 * len(design), 1e-14 * np.square(design).sum())
    coefficients = np.linalg.solve(design.T @ design + ridge * np.eye(design.shape[1]), design.T @ residuals)
    # For unrelated detail the least-squares solution is a blur, so discard it.
    if abs(design @ coefficients - residuals).sum() >= 0.5 * abs(target_detail).sum():
        coefficients[:] = 0
    band_matrices, sharpened = np.split(coefficients.astype(np.float32), len(details)), source.copy()
    filtered = source_strips + sum(band @ band_matrix for band, band_matrix in zip(bands, band_matrices, strict=True))
    target_grain, source_grain = (
        abs(compute_channel_mean(sample_high_pass(values, _DETAIL_SIGMAS_PX[_GRAIN_BAND_INDEX]))).mean()
        + _DETAIL_EPSILON
        for values in (target_strips, filtered)
    )
    # Adjust luminance only: chroma grain is mostly noise.
    band_matrices[_GRAIN_BAND_INDEX] += (
        np.clip(target_grain / source_grain, *_DETAIL_GAIN_RANGE) - 1
    ) / roi.color_channel_count

    def apply_to_rows(top: int, bottom: int) -> None:
        halo_top = max(top - _HALO_ROWS, 0)
        strip, result = moving[halo_top : bottom + _HALO_ROWS], sharpened[top:bottom, :, : roi.color_channel_count]
        for sigma, band_matrix in zip(_DETAIL_SIGMAS_PX, band_matrices, strict=True):
            result += (strip - gaussian_blur(strip, sigma))[top - halo_top : bottom - halo_top] @ band_matrix
        np.maximum(result, 0, out=result)

    parallel_map_ranges(apply_to_rows, len(source), 8 * _HALO_ROWS + _PIXELS_PER_STRIP // source.shape[1])
    return sharpened
