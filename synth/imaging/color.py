"""Conversion between color profiles, bit depths and channel layouts.

Integer values are in the image's ICC profile, or in sRGB without one. Floats without a profile are linear light.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from synth.imaging.arrays import PIXELS_PER_STRIP, ImageArray, get_white_level, has_alpha, has_extra_channels
from synth.imaging.arrays import from_inks as from_inks
from synth.imaging.arrays import is_cmyk as is_cmyk
from synth.imaging.arrays import to_inks as to_inks
from synth.imaging.casting import saturate_cast
from synth.runtime.errors import InputError
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601

_BACKGROUND_RGBA = (204, 204, 204, 255)  # composited under transparent pixels
_COLOR_SPACES = {1: "gray", 3: "rgb", 5: "cmyk"}  # by the number of color channels
_PROFILE_CHANNEL_COUNTS = {b"GRAY": 1, b"RGB ": 3, b"CMYK": 5}  # by bytes 16 to 19 of an ICC profile
_TRANSFORM_TILE_PIXELS = 2**20  # Little CMS builds its lookup tables again for each tile


def compute_luma(image: ImageArray) -> Float32Array:
    """Return the `(H, W)` luma of an image with any channel count, on the scale of its values. Alpha is ignored.

    Only the first three channels are used (the first, if there are fewer), so the black of CMYK is ignored too.
    """
    channels = np.atleast_3d(image)
    if channels.shape[2] < 3:
        return channels[..., 0].astype(np.float32)
    return channels[..., :3].astype(np.float32, copy=False) @ LUMA_WEIGHTS


def to_display(pixels: ImageArray, icc: bytes | None = None, *, keep_alpha: bool = False) -> ImageArray:
    """Convert any image, or a crop of one, to 8-bit sRGB for display.

    Parameters
    ----------
    pixels : (H, W) or (H, W, C) array of uint8, uint16 or float
    icc : bytes, optional
        The image's color profile.
    keep_alpha : bool, default False
        Keep the alpha channel, if any. Otherwise the image is composited over light gray.

    Returns
    -------
    (H, W, 3) or (H, W, 4) array of uint8
        In sRGB. It may be `pixels` itself.
    """
    channel_count = 4 if has_alpha(pixels) else 3
    srgb = convert_like(pixels, icc, np.empty((0, 0, channel_count), np.uint8), None)
    if channel_count == 3 or keep_alpha:
        return srgb
    background = Image.new("RGBA", srgb.shape[1::-1], _BACKGROUND_RGBA)
    return np.array(Image.alpha_composite(background, Image.fromarray(srgb)).convert("RGB"))


def convert_like(image: ImageArray, icc: bytes | None, like: ImageArray, like_icc: bytes | None) -> ImageArray:
    """Convert `image` from the profile `icc` to the channels and dtype of `like` and the profile `like_icc`.

    The result may be `image` itself. Alpha is dropped if `like` has none, and opaque if `image` has none. Extra
    channels are dropped if `like` has none; otherwise `image` must have as many, or `InputError` is raised.
    """
    if image.dtype == like.dtype and image.shape[2:] == like.shape[2:] and icc == like_icc:
        return image
    result = np.empty(image.shape[:2] + like.shape[2:], like.dtype)
    source, target = np.atleast_3d(image), np.atleast_3d(result)
    color_count, like_color_count = source.shape[2] - has_alpha(source), target.shape[2] - has_alpha(target)
    if has_extra_channels(target):
        if color_count != like_color_count:
            raise InputError("cannot combine images that differ in their extra channels; save them with the same ones")
        color_count = like_color_count = 3
        target[..., 3:] = to_dtype(source[..., 3:], like.dtype)
    elif has_extra_channels(source):
        color_count = _PROFILE_CHANNEL_COUNTS.get((icc or b"")[16:20], 3)
    is_linear, is_like_linear = source.dtype.kind == "f" and not icc, target.dtype.kind == "f" and not like_icc
    source_profile = target_profile = None
    if (icc, color_count) != (like_icc, like_color_count):
        source_profile = _select_profile(icc, color_count, is_target=False)
        target_profile = _select_profile(like_icc, like_color_count, is_target=True)
    tile_pixels = _TRANSFORM_TILE_PIXELS if source_profile or target_profile else PIXELS_PER_STRIP

    def convert_tile(source: ImageArray, target: ImageArray) -> None:
        color = source[..., :color_count]
        if source_profile or target_profile:
            color = _transform_colors(
                color if source_profile else _convert_channels(color, 3),
                source_profile or _get_default_profile(is_linear),
                target_profile or _get_default_profile(is_like_linear),
                like.dtype,
            )
            color = _convert_channels(color, like_color_count)
        else:
            color = _convert_channels(to_srgb(color) if is_linear and not is_like_linear else color, like_color_count)
            color = to_linear(to_dtype(color, np.float32)) if is_like_linear and not is_linear else color
        target[..., :like_color_count] = to_dtype(color, like.dtype)
        if has_alpha(target):
            opacity = to_dtype(source[..., -1], like.dtype) if has_alpha(source) else get_white_level(like)
            target[..., -1] = opacity

    def convert_strip(top: int, bottom: int) -> None:
        for left in range(0, source.shape[1], tile_pixels):  # one row can be longer than a strip
            tile = np.s_[top:bottom, left : left + tile_pixels]
            convert_tile(source[tile], target[tile])

    parallel_map_ranges(convert_strip, len(source), max(1, tile_pixels // max(1, source.shape[1])))
    return result


def to_dtype(image: ImageArray, dtype: DTypeLike) -> ImageArray:
    """Convert `image` to `dtype`, rescaling to its white level, with no change of gamma."""
    if image.dtype == dtype:
        return image
    white_level = get_white_level(np.empty(0, dtype))
    scaled: ImageArray = image.astype(np.float32) * np.float32(white_level / get_white_level(image))
    if np.dtype(dtype).kind == "f":
        return saturate_cast(scaled, np.dtype(dtype))
    scaled = np.fmin(np.fmax(scaled + 0.5, 0), white_level)  # unlike `clip`, this also clears NaN
    return scaled.astype(dtype, copy=False)


def compute_value_range(image: ImageArray) -> tuple[float, float]:
    """Return the minimum and maximum of the finite values in the first three channels."""
    color = np.atleast_3d(image)[..., :3]
    is_finite = np.isfinite(color)
    return float(color.min(initial=np.inf, where=is_finite)), float(color.max(initial=-np.inf, where=is_finite))


def normalize_range(image: ImageArray, value_range: tuple[float, float] | None) -> ImageArray:
    """Map `value_range` linearly to the range of uint16. If it is None, return `image` unchanged."""
    if value_range is None:
        return image
    low, high = value_range
    return to_dtype((image.astype(np.float64) - low) / (high - low or 1), np.uint16)


def to_srgb(linear: ImageArray) -> Float32Array:
    """Clip linear light to [0, 1], with NaN as 0, and encode it as sRGB."""
    linear = np.fmin(np.fmax(linear.astype(np.float32), 0), 1)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def to_linear(srgb: Float32Array) -> Float32Array:
    """Decode sRGB values in [0, 1] to linear light."""
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def _convert_channels(color: ImageArray, channel_count: int) -> ImageArray:
    """Convert between gray, RGB and CMYK without a profile. RGB becomes CMYK with no black ink."""
    if color.shape[2] == channel_count:
        return color
    if is_cmyk(color):
        color = to_dtype(color[..., :3], np.float32) * to_dtype(color[..., 3:4], np.float32)
    if channel_count == 1:
        return compute_luma(to_dtype(color, np.float32))[..., None]
    rgb = np.broadcast_to(color, (*color.shape[:2], 3))
    return rgb if channel_count == 3 else np.pad(rgb, [(0, 0), (0, 0), (0, 2)], constant_values=get_white_level(rgb))


@lru_cache
def _get_default_profile(is_linear: bool) -> bytes:
    """Return the ICC profile assumed for an image without one: linear RGB if `is_linear`, else sRGB."""
    from imagecodecs import cms_profile

    return cms_profile("linearrgb" if is_linear else "srgb")


@lru_cache(maxsize=32)
def _select_profile(icc: bytes | None, channel_count: int, *, is_target: bool) -> bytes | None:
    """Return `icc`, or None if it is equivalent to sRGB at 8 bits or is unusable, in which case viewers ignore it.

    `channel_count` is the number of color channels. `is_target` tests conversion to `icc` instead of from it.
    """
    if not icc or _PROFILE_CHANNEL_COUNTS.get(icc[16:20]) != channel_count:
        return None
    from imagecodecs import CmsError

    grid = np.mgrid[:256:15, :256:15, :256:15].reshape(3, 1, -1).transpose(1, 2, 0).astype(np.uint8)
    srgb = _get_default_profile(False)
    try:
        if is_target:
            probe = _transform_colors(grid, srgb, icc, grid.dtype)
        else:
            probe = _transform_colors(to_dtype(_convert_channels(grid, channel_count), np.uint8), icc, srgb, grid.dtype)
    except CmsError, ValueError:
        return None
    return None if channel_count == 3 and np.allclose(probe, grid, rtol=0, atol=1) else icc


def _transform_colors(color: ImageArray, source_profile: bytes, target_profile: bytes, dtype: DTypeLike) -> ImageArray:
    """Apply Little CMS, relative colorimetric with black point compensation, with at least the precision of `dtype`."""
    from imagecodecs import CMS, cms_transform

    source_space = _COLOR_SPACES[color.shape[2]]
    target_space = _COLOR_SPACES[_PROFILE_CHANNEL_COUNTS[target_profile[16:20]]]
    is_float = np.dtype(dtype).kind == "f"
    if color.dtype.kind == "f":  # inks are passed as integers, because Little CMS scales float inks to 100
        color = (
            to_dtype(color, np.uint16)
            if is_cmyk(color)
            else np.nan_to_num(color.astype(np.float32), posinf=1, neginf=0)
        )
    flags: int = CMS.FLAGS.BLACKPOINTCOMPENSATION
    if not color.dtype == dtype == np.uint8:  # optimized 16-bit transforms interpolate in a coarse table
        flags |= CMS.FLAGS.NOOPTIMIZE | CMS.FLAGS.NONEGATIVES
    transformed = cms_transform(
        np.ascontiguousarray(to_inks(color) if is_cmyk(color) else color[..., 0] if source_space == "gray" else color),
        source_profile,
        target_profile,
        colorspace=source_space,
        outcolorspace=target_space,
        planar=False,
        outdtype=(np.uint16 if target_space == "cmyk" else np.float32) if is_float else dtype,
        intent=CMS.INTENT.RELATIVE_COLORIMETRIC,
        flags=flags,
    )
    return from_inks(transformed) if target_space == "cmyk" else np.atleast_3d(transformed)
