"""ICC profiles, built by Little CMS, for color spaces that files declare without embedding a profile."""

from contextlib import suppress
from functools import cache
from typing import Any

import imagecodecs
import numpy as np

from synth.imaging.arrays import ImageArray, has_alpha, has_extra_channels
from synth.imaging.color import to_display, to_dtype, to_linear

type _Primaries = tuple[float, ...]  # x and y of red, green, blue and white
_D65 = (0.3127, 0.3290)
_SRGB_PRIMARIES = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06, *_D65)
_P3_PRIMARIES = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)

# By the codes of ITU-T H.273, where 2 is "unspecified".
_CICP_DISPLAY_P3 = 12
_CICP_PRIMARIES: dict[int, _Primaries] = {
    1: _SRGB_PRIMARIES,
    2: _SRGB_PRIMARIES,
    5: (0.64, 0.33, 0.29, 0.60, 0.15, 0.06, *_D65),  # Rec. 601 PAL
    6: (0.630, 0.340, 0.310, 0.595, 0.155, 0.070, *_D65),  # Rec. 601 NTSC
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *_D65),  # Rec. 2020
    11: (*_P3_PRIMARIES, 0.314, 0.351),  # DCI-P3
    _CICP_DISPLAY_P3: (*_P3_PRIMARIES, *_D65),
}
_CICP_SRGB_TRANSFERS = (1, 2, 6, 13, 14, 15)  # viewers show a still with a video camera's curve as sRGB
_CICP_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}


def is_valid_profile(icc: bytes) -> bool:
    """Return whether `icc` has the ICC signature and is at least as long as its header declares."""
    return icc[36:40] == b"acsp" and int.from_bytes(icc[:4]) <= len(icc)


def is_srgb_cicp(primaries: int, transfer: int) -> bool:
    """Return whether the ITU-T H.273 codes `primaries` and `transfer` are displayed as sRGB."""
    return primaries in (1, 2) and transfer in _CICP_SRGB_TRANSFERS


@cache
def make_cicp_profile(primaries: int, transfer: int) -> bytes | None:
    """Return the profile for the H.273 codes of nclx or cICP, or None for sRGB, HDR and unknown codes."""
    if is_srgb_cicp(primaries, transfer) or primaries not in _CICP_PRIMARIES:
        return None
    if transfer in _CICP_GAMMAS:
        return _build_rgb_profile(_CICP_PRIMARIES[primaries], gamma=_CICP_GAMMAS[transfer])
    if transfer not in _CICP_SRGB_TRANSFERS:
        return None
    if primaries == _CICP_DISPLAY_P3:  # this profile has the name that editors show
        return imagecodecs.cms_profile("displayp3")
    return _build_rgb_profile(_CICP_PRIMARIES[primaries], transferfunction="srgb")


def make_adobe_rgb_profile() -> bytes:
    return imagecodecs.cms_profile("adobergb")


def make_linear_profile(primaries: _Primaries) -> bytes | None:
    """Return the profile for linear RGB with these chromaticities, or None if they are sRGB's or degenerate."""
    is_valid = np.isfinite(primaries).all() and primaries[-1] != 0
    if is_valid and not np.allclose(primaries, _SRGB_PRIMARIES, atol=1e-3):
        with suppress(imagecodecs.CmsError):  # the primaries are collinear
            return _build_rgb_profile(primaries, gamma=1.0)
    return None


def adapt_profile_to_image(icc: bytes | None, image: ImageArray) -> bytes | None:
    """Return a profile that is valid for the channels of `image`, or None.

    A gray profile becomes an RGB one with the same tone curve, so that neither values nor appearance change.
    """
    space = {1: b"GRAY", 3: b"RGB ", 5: b"CMYK"}.get(np.atleast_3d(image).shape[2] - has_alpha(image))
    if not icc or icc[16:20] == space or has_extra_channels(image):
        return icc
    if (icc[16:20], space) != (b"GRAY", b"RGB "):
        return None
    srgb = to_display(np.arange(256, dtype=np.uint8)[None], icc)[0, :, 1]
    linear = to_dtype(to_linear(to_dtype(srgb, np.float32)), np.uint16)
    return _build_rgb_profile(_SRGB_PRIMARIES, transferfunction=linear)


def _build_rgb_profile(primaries: _Primaries, **tone_curve: Any) -> bytes:
    """Build a display profile. `tone_curve` is the `gamma` or the `transferfunction` of all three channels."""
    return imagecodecs.cms_profile("rgb", primaries=primaries[:6], whitepoint=primaries[6:], **tone_curve)
