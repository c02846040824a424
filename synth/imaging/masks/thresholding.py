"""Analysis of a mask plane: photo detection, and thresholding of soft edges, labels and compression noise."""

import numpy as np

from synth.imaging.arrays import ImageArray, Mask

# Fraction of the value range within which two levels count as equal when classifying a mask.
LEVEL_TOLERANCE = 1 / 16

_SOFT_NOISE_FLOOR = 1 / 64  # of the range: weaker values in a soft mask are background, unless near the foreground
_FEATHER_RADIUS_PX = 3
_MAX_RINGING_FRACTION = 1 / 4  # of the range: ringing seldom raises the background further
_MAX_ARTIFACT_RADIUS_PX = 2  # half the width of the widest compression artifacts
_MIN_EXTREME_FRACTION = 1 / 4  # a mask has at least this fraction of its pixels at the ends of its range
_MAX_TEXTURE_FRACTION = 0.08  # of a mask's foreground has deep valleys along both its row and its column
_MAX_NOISE_FRACTION = 0.4  # of the foreground has a shallow valley in any direction, away from black and white
_MIN_CONTRAST = 1 / 256  # of the range: less is rounding error
_DIRECTIONS = np.reshape([[0, 1, 1, 1], [1, 0, 1, -1]], (2, 4, 1, 1))  # dy and dx: row, column, diagonals
_TEXTURE_RADIUS = 3  # pixels
_MAX_TEXTURE_SAMPLES = 2**12
_SLOPE_LAG = 16  # samples; adjacent ones differ mostly by noise
_MIN_SLOPE_AGREEMENT = 1 / 2  # 0 for unrelated photos, 1 for equal ones
_MAX_INCONCLUSIVE_SAMPLES = 16  # this many texture or noise samples are not evidence of a photo
_MAX_TRANSITION_FRACTION = 1 / 16  # of the edges along rows: with more one-pixel runs, the edges are soft
_SAMPLE_COUNT = 2**15  # pixels sampled for the statistics of a large mask


def subsample_plane(plane: ImageArray) -> ImageArray:
    """Return a regular grid of about `_SAMPLE_COUNT` pixels, at any aspect ratio; all pixels of a small plane."""
    pixels_per_sample = max(1, plane.size // _SAMPLE_COUNT)
    short_axis_stride = min(round(pixels_per_sample**0.5), min(plane.shape))
    return (
        plane[::short_axis_stride, :: pixels_per_sample // short_axis_stride]
        if plane.shape[0] < plane.shape[1]
        else plane[:: pixels_per_sample // short_axis_stride, ::short_axis_stride]
    )


def clip_overshoot(plane: ImageArray) -> ImageArray:
    """Clip the compression ringing that overshoots a flat, nearly black or nearly white background."""
    levels, counts = np.unique_counts(subsample_plane(plane))
    if 2 * counts.max() <= counts.sum():
        return plane
    background, low, high = levels[counts.argmax()], plane.min(), plane.max()
    max_overshoot = _MAX_RINGING_FRACTION * (high - low)
    if low < background < low + max_overshoot:
        return plane.clip(min=background)
    return plane.clip(max=background) if high - max_overshoot < background < high else plane


def is_continuous_tone(plane: ImageArray) -> bool:
    """Return whether a brightness plane is mostly midtones or has valleys in them, unlike a mask's plateaus."""
    low, high = float(plane.min()), float(plane.max())
    if low == high:
        return False
    levels = (subsample_plane(plane) - low) / (high - low)
    if np.mean((levels < LEVEL_TOLERANCE) | (levels > 1 - LEVEL_TOLERANCE)) < _MIN_EXTREME_FRACTION:
        return True
    foreground = plane.max() - plane if np.median(levels) > 1 / 2 else plane - plane.min()
    indices = np.flatnonzero(_apply_threshold(foreground, LEVEL_TOLERANCE * (high - low)))
    y, x = np.unravel_index(indices[:: 1 + len(indices) // _MAX_TEXTURE_SAMPLES], plane.shape)
    offsets = np.arange(-_TEXTURE_RADIUS, _TEXTURE_RADIUS + 1)[:, None]
    rows = (y + offsets * _DIRECTIONS[0]).clip(0, plane.shape[0] - 1)
    columns = (x + offsets * _DIRECTIONS[1]).clip(0, plane.shape[1] - 1)
    profiles = foreground[rows, columns].astype(np.float32) / (high - low)  # (direction, offset, sample)
    # The total variation beyond that of one rise and one fall is twice the depth of the valleys in a profile.
    unimodal_variation = 2 * profiles.max(axis=1) - profiles[:, 0] - profiles[:, -1]
    excess_variation = np.abs(np.diff(profiles, axis=1)).sum(axis=1) - unimodal_variation
    darkest, brightest = profiles.min(axis=(0, 1)), profiles.max(axis=(0, 1))
    roughness = excess_variation / np.maximum(brightest - darkest, _MIN_CONTRAST)
    is_texture = (roughness[:2].min(axis=0) > 1 / 4) & (profiles[0, _TEXTURE_RADIUS] < 1 - _MAX_RINGING_FRACTION)
    is_noise = (roughness.max(axis=0) > 1 / 8) & (darkest > LEVEL_TOLERANCE / 2) & (brightest < 1 - LEVEL_TOLERANCE)
    score = max(is_texture.mean() / _MAX_TEXTURE_FRACTION, is_noise.mean() / _MAX_NOISE_FRACTION)
    return bool(score > 1 and np.count_nonzero(is_texture | is_noise) > _MAX_INCONCLUSIVE_SAMPLES)


def is_same_photo(first: list[ImageArray], second: list[ImageArray], visible_mask: Mask) -> bool:
    """Return whether the gradient signs of two lists of color planes agree in `visible_mask`.

    The test is invariant to bit depth and tone curve.
    """
    visible = subsample_plane(visible_mask)
    grays = np.array(
        [np.mean([subsample_plane(plane)[visible] for plane in colors], 0, float) for colors in (first, second)]
    )
    agreement = np.sign(grays[:, _SLOPE_LAG:] - grays[:, :-_SLOPE_LAG]).prod(axis=0)
    return bool(agreement.sum() > _MIN_SLOPE_AGREEMENT * np.count_nonzero(agreement))


def threshold_foreground(plane: ImageArray, *, invert: bool, is_lossy: bool) -> Mask:
    """Return the pixels above the background and its noise. With `invert`, the background is the bright end."""
    contrast = plane.max() - plane if invert else plane - plane.min()
    max_contrast = float(contrast.max())
    if is_lossy:
        return _threshold_lossy_plane(contrast, max_contrast)
    values = subsample_plane(contrast)
    levels, counts = np.unique(np.append(values[values <= max_contrast * LEVEL_TOLERANCE], 0), return_counts=True)
    background = levels[counts.argmax()].item()
    nonzero_mask, strong_mask = (
        _apply_threshold(contrast, background),
        _apply_threshold(contrast, background + max_contrast * _SOFT_NOISE_FLOOR),
    )
    if np.count_nonzero(strong_mask) == np.count_nonzero(nonzero_mask) or _has_hard_edges(contrast, nonzero_mask):
        return nonzero_mask
    return nonzero_mask & _apply_min_max_filter(strong_mask, np.maximum, _FEATHER_RADIUS_PX)


def _apply_threshold(contrast: ImageArray, level: float) -> Mask:
    """Return the mask `contrast > level`."""
    return contrast > (
        level if contrast.dtype.kind == "f" else int(level)
    )  # a float would make NumPy convert every pixel


def _apply_min_max_filter(plane: ImageArray, operation: np.ufunc, radius: int) -> ImageArray:
    """Dilate (`np.maximum`) or erode (`np.minimum`) `plane` with a square of `radius`."""
    for axis in (0, 1):
        source, plane = plane.swapaxes(0, axis), plane.copy()
        target = plane.swapaxes(0, axis)
        for shift in range(1, radius + 1):
            operation(target[shift:], source[:-shift], out=target[shift:])
            operation(target[:-shift], source[shift:], out=target[:-shift])
    return plane


def _threshold_lossy_plane(contrast: ImageArray, max_contrast: float) -> Mask:
    """Threshold at half the local peak, and add the dim or feathered regions that are too wide to be ringing."""
    sharp_mask = _apply_threshold(contrast, max_contrast * _MAX_RINGING_FRACTION) & (
        contrast > _apply_min_max_filter(contrast, np.maximum, 1) - contrast
    )
    dim_mask = _apply_threshold(contrast, max_contrast * LEVEL_TOLERANCE) & ~_apply_threshold(
        contrast, max_contrast / 2
    )
    wide_mask: Mask = _apply_min_max_filter(
        _apply_min_max_filter(dim_mask, np.minimum, _MAX_ARTIFACT_RADIUS_PX), np.maximum, _MAX_ARTIFACT_RADIUS_PX
    )
    return _apply_threshold(contrast, max_contrast / 2) | sharp_mask | wide_mask


def _has_hard_edges(contrast: ImageArray, nonzero_mask: Mask) -> bool:
    """Return whether the edges are hard, as in a label map, where even the lowest label is foreground."""
    edge_mask = contrast[:, 1:] != contrast[:, :-1]
    transition_mask = edge_mask[:, 1:] & edge_mask[:, :-1] & nonzero_mask[:, 1:-1]
    return bool(np.count_nonzero(transition_mask) <= _MAX_TRANSITION_FRACTION * np.count_nonzero(edge_mask))
