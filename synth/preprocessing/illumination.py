"""Removal of low-frequency trends: uneven illumination in a photo, and tilt in a height map."""

from typing import cast

import numpy as np

from synth.imaging.arrays import PIXELS_PER_STRIP, ImageArray, ImageLike, Mask, get_white_level, has_alpha
from synth.imaging.casting import compute_headroom_divisor, saturate_cast
from synth.imaging.color import compute_luma
from synth.materials.normal_maps import TextureMap, as_texture_map
from synth.preprocessing.downsampling import compute_block_means
from synth.preprocessing.polynomial_fit import PolynomialTrend, fit_polynomial_trend
from synth.runtime.errors import InputError
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array

_MAX_BLOCKS_PER_AXIS = 64
_ILLUMINATION_DEGREE = 6  # high enough for a vignette or the shadow at the base of a wall
_TEMPERATURE_DEGREE = 4
# Change in log RGB per unit of color temperature, at constant brightness.
_TEMPERATURE_AXIS = np.array([0.45, -0.05, -0.55], np.float32)
_MAX_TEMPERATURE_RESIDUAL_RATIO = 0.65  # the trend must explain the remainder of the temperature differences
_MAX_TEMPERATURE_RANGE = 0.6  # across the image, in log(red / blue)
_MAX_TINT_RATIO = 0.25  # green-magenta range relative to the temperature range
_HEIGHT_DEGREE = 2  # tilt, and the curvature that is common in scans
_MAX_LOG_GAIN = float(np.log(4))  # no pixel is brightened or darkened by more than a factor of 4
_MIN_RELATIVE_BRIGHTNESS = 0.02  # darker blocks carry no information about the illumination


def flatten(picture: ImageLike) -> ImageArray:
    """Correct uneven illumination in a photo of a surface, preserving the mean brightness.

    The illumination is modeled as the polynomial whose removal makes regions of the same chromaticity most similar, so
    light and dark tiles or an object of another color do not bias it. Hues are preserved unless there is a clear color
    temperature gradient across the image. Sharp shadows are not removed.

    Parameters
    ----------
    picture : (H, W) or (H, W, C) array, or Pillow image
        Alpha is preserved, and transparent pixels are excluded from the fit.

    Returns
    -------
    array
        Same shape and dtype as `picture`.

    References
    ----------
    Likar, Viergever and Pernuš, "Retrospective correction of MR intensity inhomogeneity by information minimization",
    IEEE Transactions on Medical Imaging, 2001.

    Examples
    --------
    >>> float(flatten(np.tile(np.linspace(0.4, 0.8, 50), (50, 1))).std().round(3))
    0.0
    """
    return flatten_illumination(as_texture_map(picture, "the picture"))


def level(height: ImageLike) -> ImageArray:
    """Subtract the quadratic trend of a height map so that it tiles without a slope, preserving the relief.

    Parameters
    ----------
    height : (H, W) or (H, W, C) array, or Pillow image

    Returns
    -------
    array
        Same shape and dtype as `height`, and the same mean unless that would clip the relief.

    Examples
    --------
    >>> y, x = np.indices((40, 60))
    >>> float(np.ptp(level(0.01 * x + 0.02 * y)).round(3))
    0.0
    """
    return level_height_map(as_texture_map(height, "the height map"))


def flatten_illumination(texture_map: TextureMap, valid_mask: Mask | None = None) -> ImageArray:
    """Return the image of `texture_map` with uneven illumination removed, fitting only the pixels in `valid_mask`."""
    if texture_map.convention:
        raise InputError("flatten corrects illumination and cannot be applied to a normal map")
    if texture_map.packed:
        color, alpha = texture_map.split_channels()
        return np.dstack([flatten_illumination(color, valid_mask), alpha.image])
    image, block_size = texture_map.image, -(-max(texture_map.image.shape[:2]) // _MAX_BLOCKS_PER_AXIS)
    divisor = compute_headroom_divisor(image)
    colors, coverage = compute_block_means(image if divisor == 1 else image / divisor, valid_mask, block_size)
    brightness = compute_luma(colors)
    lit_mask = (coverage > 0) & (brightness > _MIN_RELATIVE_BRIGHTNESS * np.abs(brightness).mean())
    if not lit_mask.any():
        return image.copy()
    brightness = np.where(lit_mask, brightness, 1)
    chromaticity = colors / (np.abs(colors).sum(axis=2, keepdims=True) + np.float32(1e-30))
    illumination = fit_polynomial_trend(
        np.log(brightness),
        coverage * lit_mask,
        cast(Float32Array, chromaticity),
        _ILLUMINATION_DEGREE,
        image.shape,
        block_size,
    )
    temperature = _fit_color_temperature(colors, coverage * lit_mask, image.shape, block_size)
    weighted_brightness = (brightness * coverage)[lit_mask]
    mean_gain = np.float32(
        weighted_brightness.sum() / (weighted_brightness @ _compute_gains(illumination.block_values[lit_mask]))
    )
    result = image.copy()

    @np.errstate(over="ignore")
    def correct_rows(top: int, bottom: int) -> None:
        strip, gains = (
            _get_color_channels(result)[top:bottom],
            mean_gain * _compute_gains(illumination.evaluate_rows(top, bottom)),
        )
        planes = np.moveaxis(strip, 2, 0).astype(np.result_type(strip, np.float32), order="C")
        if temperature:
            planes *= np.exp(
                -_TEMPERATURE_AXIS[:, None, None]
                * temperature.evaluate_rows(top, bottom).clip(-_MAX_TEMPERATURE_RANGE, _MAX_TEMPERATURE_RANGE)
            )
        if image.dtype.kind == "f":
            planes *= gains
        else:  # limit the gain, because clipping a single channel would shift the hue
            planes *= np.minimum(gains, get_white_level(image) / planes.max(axis=0, initial=1))
            np.floor(planes + 0.5, out=planes)
        for channel, plane in enumerate(saturate_cast(planes, image.dtype)):
            strip[..., channel] = plane

    parallel_map_ranges(correct_rows, len(image), 1 + PIXELS_PER_STRIP // image.shape[1])
    return result


def level_height_map(texture_map: TextureMap, valid_mask: Mask | None = None) -> ImageArray:
    """Return the image of `texture_map` minus its quadratic trend, fitting only the pixels in `valid_mask`."""
    if texture_map.convention:
        raise InputError("level takes a height map, not a normal map")
    image, block_size = texture_map.image, -(-max(texture_map.image.shape[:2]) // _MAX_BLOCKS_PER_AXIS)
    divisor = compute_headroom_divisor(image)
    scaled = image if divisor == 1 else image / divisor
    heights, coverage = compute_block_means(scaled, valid_mask, block_size)
    result = image.copy()
    if not coverage.any():
        return result
    trend = fit_polynomial_trend(
        compute_luma(heights), coverage, heights[..., :0], _HEIGHT_DEGREE, image.shape, block_size
    )
    leveled = _get_color_channels(scaled) - trend.evaluate_rows(0, len(image))[..., None]
    if image.dtype.kind != "f":
        white_level, valid_heights = get_white_level(image), leveled if valid_mask is None else leveled[valid_mask]
        leveled += np.maximum(-valid_heights.min(), 0) - np.maximum(valid_heights.max() - white_level, 0) + 0.5
        np.floor(leveled, out=leveled)
    with np.errstate(over="ignore"):
        _get_color_channels(result)[:] = saturate_cast(leveled * divisor, image.dtype)
    return result


def _fit_color_temperature(
    colors: Float32Array, weights: Float32Array, shape: tuple[int, ...], block_size: int
) -> PolynomialTrend | None:
    """Fit the color temperature trend, log(red / blue), as between sun and shade; None if there is no clear one.

    A trend that is strong, has a green-magenta component or leaves a large residual is attributed to the surface.
    """
    if colors.shape[2] != 3:
        return None
    red, green, blue = np.moveaxis(np.log(colors.clip(0) + _MIN_RELATIVE_BRIGHTNESS * np.abs(colors).mean()), 2, 0)
    temperature = fit_polynomial_trend(red - blue, weights, colors[..., :0], _TEMPERATURE_DEGREE, shape, block_size)
    temperature_range = np.ptp(temperature.block_values[weights > 0])
    if temperature.residual_ratio > _MAX_TEMPERATURE_RESIDUAL_RATIO or temperature_range > _MAX_TEMPERATURE_RANGE:
        return None
    tint = fit_polynomial_trend(
        green - (red + blue) / 2, weights, colors[..., :0], _TEMPERATURE_DEGREE, shape, block_size
    )
    return temperature if np.ptp(tint.block_values[weights > 0]) < _MAX_TINT_RATIO * temperature_range else None


def _get_color_channels(image: ImageArray) -> ImageArray:
    """Return an `(H, W, C)` view of all channels except alpha."""
    return np.atleast_3d(image)[..., : -1 if has_alpha(image) else None]


def _compute_gains(log_illumination: Float32Array) -> Float32Array:
    """Return the factors that cancel `log_illumination`, with their logarithm clipped to +/-`_MAX_LOG_GAIN`."""
    return np.asarray(np.exp(-log_illumination.clip(-_MAX_LOG_GAIN, _MAX_LOG_GAIN)))
