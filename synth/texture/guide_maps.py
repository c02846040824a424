"""Conversion of `guide` or `like` to maps whose squared difference is the per-pixel guidance cost."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from synth.imaging.arrays import ImageArray, ImageLike, as_image_array, has_alpha
from synth.imaging.color import convert_like, is_cmyk, normalize_range, to_dtype
from synth.imaging.filters import gaussian_blur
from synth.runtime.errors import InputError
from synth.runtime.types import Float32Array
from synth.runtime.validation import format_value
from synth.texture.examples import ExampleSet, as_list, check_per_example_maps

type GuideLike = tuple[ImageLike | Sequence[ImageLike], ImageLike]

_DEFAULT_STRENGTH = 0.5
_GUIDANCE_WEIGHT = 4.0
_STRENGTH_POLE = 1.1  # the weight is proportional to strength / (pole - strength): steep but finite at 1
_BLUR_SIGMA_PX = 1.5  # a guide controls tone and shape, and the texture supplies finer detail


def check_guide_target(guide: GuideLike | None, like: ImageLike | None) -> ImageArray | None:
    """Validate and return the target image of `guide` or `like`, or None if neither is given."""
    if guide is None:
        return None if like is None else as_image_array(like, "the like image")
    if like is not None:
        raise InputError("guide and like cannot be combined")
    if not isinstance(guide, list | tuple) or len(guide) != 2:
        raise InputError("guide must be a pair: the example's map and the target map")
    return as_image_array(_cast_labels_to_float(guide[1]), "the guide")


def build_guide_maps(
    examples: ExampleSet, shape: tuple[int, int], guide: GuideLike | None, target: ImageArray, strength: float | None
) -> tuple[Float32Array, Float32Array]:
    """Return the weighted guide values: `(N, C)` for the examples' pixels, and `(H, W, C)` for an output of `shape`.

    `target` is the result of `check_guide_target`. Without a `guide`, luminances are compared.
    """
    strength = _DEFAULT_STRENGTH if strength is None else strength
    if not (isinstance(strength, Real) and 0 <= strength <= 1):
        raise InputError(f"strength must be from 0 to 1, got {format_value(strength)}")
    primary_maps = [material[0] for material in examples.materials]
    target = _resize_nearest(target, shape)
    if guide is not None:
        source_guides = list(map(_cast_labels_to_float, as_list(guide[0])))
        source_maps = [
            _to_premultiplied_rgb(texture_map.image)
            for texture_map in check_per_example_maps(source_guides, primary_maps, "the example's guide")
        ]
    else:
        source_maps = [
            _to_luminance(normalize_range(texture_map.image, texture_map.display_range)) for texture_map in primary_maps
        ]
    source_values = np.concatenate(
        [gaussian_blur(image, _BLUR_SIGMA_PX).reshape(-1, image.shape[2]) for image in source_maps]
    )
    variance = source_values.var(axis=0, dtype=float).sum()
    if variance == 0:
        raise InputError(
            f"{'the example' if guide is None else 'the guide of the example'} is constant, so it provides no guidance"
        )
    if guide is not None:
        target_map = gaussian_blur(_to_premultiplied_rgb(target), _BLUR_SIGMA_PX)
    else:
        target_map = _remap_luminance(_to_luminance(target), source_values)
    scale = np.float32((_GUIDANCE_WEIGHT * strength / (_STRENGTH_POLE - strength) / (2 * variance)) ** 0.5)
    return source_values * scale, target_map * scale


def _remap_luminance(target: Float32Array, source: Float32Array) -> Float32Array:
    """Give `target` the mean and standard deviation of `source`, and clip it to its range (Hertzmann et al. 2001)."""
    remapped = (target - target.mean()) * (source.std() / (target.std() or 1)) + source.mean()
    return np.asarray(remapped.clip(source.min(), source.max()))


def _cast_labels_to_float(image: Any) -> Any:
    """Cast a boolean or signed integer label array to float32, and return any other input unchanged."""
    return image.astype(np.float32) if isinstance(image, np.ndarray) and image.dtype.kind in "bi" else image


def _to_premultiplied_rgb(image: ImageArray) -> Float32Array:
    """Convert to normalized RGB composited over black, so that guides of any dtype and channels are comparable."""
    values = np.nan_to_num(np.atleast_3d(to_dtype(image, np.float32)), posinf=0, neginf=0)
    if has_alpha(values) or is_cmyk(values):  # the K channel attenuates like alpha
        values = values[..., :-1] * values[..., -1:]
    return np.broadcast_to(values[..., :3], (*values.shape[:2], 3))


def _to_luminance(image: ImageArray) -> Float32Array:
    """Convert `image` to `(H, W, 1)` float32 luminance on a 16-bit scale."""
    return convert_like(image, None, np.empty((0, 0, 1), np.uint16), None).astype(np.float32)


def _resize_nearest(image: ImageArray, shape: tuple[int, int]) -> ImageArray:
    """Resize `image` to `shape` by nearest-neighbor sampling, which does not mix labels."""
    rows, columns = (
        (2 * np.arange(new_size) + 1) * old_size // (2 * new_size)
        for new_size, old_size in zip(shape, image.shape, strict=False)
    )
    resized: ImageArray = image.take(rows, axis=0).take(columns, axis=1)
    return resized
