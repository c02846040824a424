"""Interpretation of masks as any editor saves them. White is foreground, as is any partly covered pixel.

The reader selects the plane that holds the foreground (alpha or brightness), rejects photos and ambiguous masks, and
thresholds just above the noise of the background.
"""

import os
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from synth.imaging.arrays import ImageArray, ImageLike, Mask, as_array, get_white_level, has_alpha, is_cmyk
from synth.imaging.masks.thresholding import (
    LEVEL_TOLERANCE,
    clip_overshoot,
    is_continuous_tone,
    is_same_photo,
    subsample_plane,
    threshold_foreground,
)
from synth.runtime.errors import InputError, format_argument

if TYPE_CHECKING:
    from synth.imaging.io.metadata import Picture

_MAX_FOREGROUND_FRACTION = 2 / 3  # a mask with more foreground is probably inverted
_MAX_WHITE_STROKE_FRACTION = 0.9  # a more opaque white layer is a filled layer with a region erased
_FORMAT_HINT = "make it white on black, with the selected region in white"


class MaskInterpretation(NamedTuple):
    """A boolean mask and a description of its foreground. `str()` gives a one-line summary for the user."""

    mask: Mask
    foreground: str  # the selected pixels, such as "white"

    def __str__(self) -> str:
        count = np.count_nonzero(self.mask)
        return f"taking the {self.foreground} part, {100 * count / self.mask.size:.3g}% of the image ({count:,} pixels)"


class _MaskOptions(NamedTuple):
    """The caller's options for interpreting a mask; see `interpret_mask`."""

    name: str
    invert: bool
    large_hole: bool | None
    is_lossy: bool
    photo: ImageArray | None = None

    def make_ambiguity_error(self, ambiguity: str, inverted_foreground: str, default_foreground: str) -> InputError:
        """Return an error that states the `ambiguity` and the options with which this caller can resolve it."""
        hint = _FORMAT_HINT
        if self.large_hole is not None:
            invert_option, large_hole_option = format_argument("invert_mask", True), format_argument("large_hole", True)
            hint = (
                f"give {invert_option} to fill the {inverted_foreground} part, "
                f"or {large_hole_option} to fill the {default_foreground} part"
            )
        return InputError(f"{self.name} {ambiguity}; {hint}")

    @property
    def is_polarity_explicit(self) -> bool:
        """Whether the caller has specified which region is the foreground, by `invert` or `large_hole`."""
        return self.invert or bool(self.large_hole)


def as_mask(
    mask: ImageLike,
    shape: Sequence[int],
    name: str = "the mask",
    *,
    invert: bool = False,
    photo: ImageArray | None = None,
) -> Mask:
    """Convert a mask to bool, interpreting it as its file would be.

    Parameters
    ----------
    mask : (H, W) or (H, W, C) array of bool or numbers, or a Pillow image
        True, or white on black, is foreground regardless of the area that it covers.
    shape : sequence of int
        The shape of the image that the mask is for.
    name : str, default "the mask"
        The name used in error messages.
    invert : bool, default False
        Select the complement. In an ambiguous mask, this is the black or the transparent region.
    photo : (H, W) or (H, W, C) array, optional
        The image that the mask is for. If given, an image with transparency must be strokes, a uniform layer or a
        copy of `photo`.

    Returns
    -------
    (H, W) array of bool

    Raises
    ------
    InputError
        If the mask differs in size from `shape`, is a photo, or is ambiguous.

    Examples
    --------
    >>> as_mask(np.array([[0, 255, 0]], np.uint8), (1, 3))
    array([[False,  True, False]])
    """
    is_lossy = _is_lossy_input(mask)  # first, because Pillow closes its file on loading
    values = as_array(mask)
    if values.ndim not in (2, 3) or values.dtype.kind not in "buif" or not values.size:
        raise InputError(f"{name} must be (H, W) or (H, W, C) of bool or numbers, got {values.shape} of {values.dtype}")
    _check_shape(values, shape, name)
    if values.dtype == bool:
        plane: Mask = values if values.ndim == 2 else np.asarray(values.any(axis=2))
        return ~plane if invert else plane
    return _interpret_array(values, _MaskOptions(name, invert, None, is_lossy, photo)).mask


def read_mask(
    path: str | os.PathLike[str],
    shape: Sequence[int],
    *,
    invert: bool = False,
    large_hole: bool | None = None,
    photo: ImageArray | None = None,
) -> MaskInterpretation:
    """Read a mask file and interpret it with `interpret_mask`."""
    from synth.imaging.files import read_picture

    return interpret_mask(read_picture(path), shape, str(path), invert=invert, large_hole=large_hole, photo=photo)


def interpret_mask(
    picture: Picture,
    shape: Sequence[int],
    name: str,
    *,
    invert: bool = False,
    large_hole: bool | None = None,
    photo: ImageArray | None = None,
) -> MaskInterpretation:
    """Interpret a decoded file as the mask of an image of `shape`.

    `large_hole` is None unless the caller offers that option. If False, a white-on-black mask that covers most of the
    image is also rejected. If True, the white or opaque region of an ambiguous mask is selected. `photo` is as for
    `as_mask`.
    """
    _check_shape(picture.pixels, shape, name)
    return _interpret_array(picture.pixels, _MaskOptions(name, invert, large_hole, picture.lossy, photo))


def compute_transparency_mask(image: ImageArray, name: str = "the photo") -> Mask:
    """Return the mask of pixels that are not fully opaque. Raise `InputError` if `image` has no alpha."""
    if not has_alpha(image):
        raise InputError(f"{name} has no transparency, so a mask is required")
    return image[..., -1] < get_white_level(image)


def is_likely_photo(image: ImageArray) -> bool:
    """Return whether `image` is continuous-tone. A photo with an erased region can still be read as a mask."""
    color_planes, alpha = _split_planes(image)
    return is_continuous_tone(_compute_channel_max(color_planes) * (alpha is None or alpha >= alpha.max() / 2))


def _is_lossy_input(mask: ImageLike) -> bool:
    """Return whether `mask` is a Pillow image that was read from a file with lossy compression."""
    if not isinstance(getattr(mask, "format", None), str):  # only an image that Pillow has read has one
        return False
    from synth.imaging.io.decoding import is_lossy_pillow_image

    return is_lossy_pillow_image(mask)


def _check_shape(values: ImageArray, shape: Sequence[int], name: str) -> None:
    """Raise `InputError` if the height and width of the mask `values` differ from those of `shape`."""
    if values.shape[:2] != tuple(shape[:2]):
        is_transposed = values.shape[1::-1] == tuple(shape[:2])
        hint = "draw it on the upright image, as displayed" if is_transposed else "they must be the same size"
        sizes = f"{values.shape[1]}x{values.shape[0]} but its image is {shape[1]}x{shape[0]}"
        raise InputError(f"{name} is {sizes}; {hint}")


def _split_planes(values: ImageArray) -> tuple[list[ImageArray], ImageArray | None]:
    """Return the color planes and the alpha plane or None, in a dtype whose differences cannot overflow."""
    if is_cmyk(values):  # the complement of each ink combined with black
        values = np.minimum(values[..., :3], values[..., 3:4])
    if values.dtype.kind != "u":
        values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=1, neginf=0)
    planes = list(np.ascontiguousarray(np.moveaxis(np.atleast_3d(values), 2, 0)))
    return (planes[:-1], planes[-1]) if has_alpha(values) else (planes, None)


def _compute_channel_max(color_planes: list[ImageArray]) -> ImageArray:
    """Return the per-pixel maximum of the planes, in which any saturated color is bright."""
    return reduce(np.maximum, color_planes)


def _interpret_array(values: ImageArray, options: _MaskOptions) -> MaskInterpretation:
    """Extract the mask from alpha if that holds real transparency, and otherwise from color."""
    color_planes, alpha = _split_planes(values)
    if alpha is None:
        return _interpret_color(color_planes, options)
    if not np.ptp(alpha):
        if alpha.any() or any(np.ptp(plane) for plane in color_planes):  # renderers leave an unused alpha at zero
            return _interpret_color(color_planes, options)
        return MaskInterpretation(np.full(alpha.shape, options.invert), "transparent" if options.invert else "opaque")
    # No pixel is mostly transparent.
    if alpha.min() >= alpha.max() / 2 and any(np.ptp(plane) for plane in color_planes):
        return _interpret_color(color_planes, options)
    return _interpret_alpha(color_planes, alpha, options)


def _interpret_alpha(color_planes: list[ImageArray], alpha: ImageArray, options: _MaskOptions) -> MaskInterpretation:
    """Select the opaque strokes on a transparent layer, or the region erased from a filled layer or a photo."""
    opaque_mask, brightest = alpha > alpha.min() / 2 + alpha.max() / 2, _compute_channel_max(color_planes)
    opaque_fraction = np.count_nonzero(opaque_mask) / opaque_mask.size
    opaque_levels = subsample_plane(brightest)[subsample_plane(opaque_mask)] / float(alpha.max())
    black_mask, white_mask = opaque_levels < LEVEL_TOLERANCE, opaque_levels > 1 - LEVEL_TOLERANCE
    if (
        opaque_fraction > 1 - _MAX_FOREGROUND_FRACTION
        and black_mask.any()
        and white_mask.any()
        and np.mean(black_mask | white_mask) > 1 - LEVEL_TOLERANCE
    ):
        # Not just a transparent margin.
        if np.count_nonzero(opaque_mask) != opaque_mask.any(axis=0).sum() * opaque_mask.any(axis=1).sum():
            raise InputError(f"{options.name} has white, black and transparent parts; {_FORMAT_HINT}")
        return _interpret_color([plane * opaque_mask for plane in color_planes], options)
    # Many programs save a mask as white strokes on a transparent layer, so the limit is higher for white.
    is_erased = opaque_fraction > (_MAX_WHITE_STROKE_FRACTION if white_mask.all() else _MAX_FOREGROUND_FRACTION)
    has_content = (
        np.ptp(opaque_levels) > LEVEL_TOLERANCE
        if is_erased
        else any(is_continuous_tone(plane * opaque_mask) for plane in color_planes)
    )
    photo = options.photo
    if has_content and photo is not None and not is_same_photo(color_planes, _split_planes(photo)[0], opaque_mask):
        raise InputError(f"{options.name} looks like a different photo with transparency, not a mask; {_FORMAT_HINT}")
    is_strokes = opaque_fraction <= 1 - _MAX_FOREGROUND_FRACTION and not has_content
    if not (is_erased or is_strokes or options.is_polarity_explicit):
        raise options.make_ambiguity_error(
            f"is {opaque_fraction:.0%} opaque, so the foreground is ambiguous", "transparent", "opaque"
        )
    use_transparent = options.invert != is_erased
    return MaskInterpretation(
        threshold_foreground(alpha, invert=use_transparent, is_lossy=False),
        "transparent" if use_transparent else "opaque",
    )


def _interpret_color(color_planes: list[ImageArray], options: _MaskOptions) -> MaskInterpretation:
    """Select the white or colored region (black, if inverted), rejecting photos and ambiguous masks."""
    name, invert, large_hole, is_lossy, _ = options
    plane, is_on_white = _select_foreground_plane(color_planes, options)
    foreground, min_level = "black" if invert else "white", float(plane.min())
    if plane.max() - min_level <= (255 * LEVEL_TOLERANCE if is_lossy else 0):
        is_white = min_level > (127 if plane.dtype.kind == "u" else 0.5) or (min_level == 1 and not is_lossy)
        return MaskInterpretation(np.full(plane.shape, is_white != invert), foreground)
    plane = clip_overshoot(plane) if is_lossy else plane
    if is_continuous_tone(plane):
        raise InputError(f"{name} looks like a photo, not a mask; a mask is white on black, or drawn on transparency")
    mask = threshold_foreground(plane, invert=invert, is_lossy=is_lossy)
    check_ambiguity = not options.is_polarity_explicit and (is_on_white or large_hole is not None)
    if check_ambiguity and (white_fraction := np.count_nonzero(mask) / mask.size) > _MAX_FOREGROUND_FRACTION:
        raise options.make_ambiguity_error(
            f"is {white_fraction:.0%} white, and white is the foreground", "black", "white"
        )
    return MaskInterpretation(mask, foreground)


def _select_foreground_plane(color_planes: list[ImageArray], options: _MaskOptions) -> tuple[ImageArray, bool]:
    """Return a plane in which color on black is bright or color on white is dark, and whether the latter applies."""
    if len(color_planes) == 1:
        return color_planes[0], False
    brightest, darkest = _compute_channel_max(color_planes), reduce(np.minimum, color_planes)
    has_black = np.ptp(brightest) >= np.ptp(darkest) / 2
    if not has_black or (
        options.invert and np.median(subsample_plane(darkest)) > (1 - LEVEL_TOLERANCE) * brightest.max()
    ):
        return darkest, True
    if np.ptp(brightest) < max(map(np.ptp, color_planes)) / 2 and not is_continuous_tone(brightest):
        raise InputError(f"{options.name} has colors but no black, so the foreground is ambiguous; {_FORMAT_HINT}")
    return brightest, False
