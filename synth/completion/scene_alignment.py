"""Alignment of a similar scene: the translation, scale and mirroring that best match a band around the hole."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synth.completion.query_image import QueryImage
from synth.completion.source_image import SourceImage
from synth.geometry.homography import make_resize_transform, make_scale_translation
from synth.geometry.registration.spline_flow import UNIT_SHAPE, Warp
from synth.imaging.arrays import ImageArray
from synth.imaging.color import compute_luma
from synth.imaging.filters import gaussian_blur
from synth.imaging.gist import srgb_to_lab
from synth.imaging.interpolation import Resampling, limit_shape, resize, resize_uint8, scale_shape
from synth.imaging.morphology import BBox, compute_bbox, compute_distance_transform, get_bbox_shape
from synth.neighbors.patches.windows import WindowSearch
from synth.runtime.types import Float32Array

# Relative to a source that just covers the photo; the reciprocals of Hays and Efros's scales.
_SCALES = (1.0, 1 / 0.9, 1 / 0.81)
_SEARCH_HOLE_SIZE_PX = 40  # size of the hole at the search resolution
_SEARCH_SIZE_RANGE_PX = (56, 128)  # bounds of the photo's size at the search resolution
_TEXTURE_SIZE_PX = 256  # texture is measured at this size, then downscaled with the colors
_BAND_DECAY_PX = 3.0  # distance from the hole over which a known pixel's weight falls to 1/e
# Maps the three gradient channels to fine texture energy, orientation, and coarse contrast.
_TEXTURE_PROJECTION = np.array([[0.2, 0.3, 0], [0.2, -0.3, 0], [0, 0, 0.25]], np.float32)
_IGNORED_CAST_FRACTION = 0.6  # of the mean color difference, which blending removes
# Relative error increase for a shift by the full photo size; scenes match best near their original position.
_SHIFT_COST = 1.5
_MIRROR_COST = 1.03  # error factor; mirrored text makes a source conspicuous
_HORIZONTAL_SHIFT_WEIGHT = 0.3  # relative to a vertical shift
_CAST_COST = 0.25  # weight of the remaining color cast
_GRADIENT_TO_UINT8_SCALE = 15  # maps sqrt(255) to just under 255
_MATCH_COUNT = 32  # best window matches, which are re-ranked with the costs above


class SceneAlignment(NamedTuple):
    """The warp from the photo to a similar scene, and its matching error."""

    warp: Warp
    error: float  # RMS difference in the band, in approximate L*a*b* units


class SceneAligner:
    """A color and texture template of the band around a hole, reusable for any number of sources."""

    def __init__(self, query_image: QueryImage, hole_bbox: BBox) -> None:
        self._shape = query_image.shape
        search_size = np.clip(
            _SEARCH_HOLE_SIZE_PX * max(self._shape) / max(get_bbox_shape(hole_bbox)), *_SEARCH_SIZE_RANGE_PX
        )
        self._search_shape = limit_shape(self._shape, int(search_size))
        colors, known_fraction = query_image.resize_rgb(limit_shape(self._shape, _TEXTURE_SIZE_PX))
        self._texture_scale = len(colors) / self._search_shape[0]
        coverage = resize(known_fraction, self._search_shape, Resampling.BOX)
        distance_to_hole = compute_distance_transform(coverage >= np.maximum(coverage.min() + 1e-3, 0.9))
        weights = np.exp(-distance_to_hole / _BAND_DECAY_PX) * (
            distance_to_hole <= 2.5 * _BAND_DECAY_PX
        ) * coverage**4 + np.float32(1e-9) * (distance_to_hole == 0)
        self._band_bbox = compute_bbox(weights > 0) if weights.any() else compute_bbox(coverage >= 0)
        self._weights = np.where(weights > 1e-3, weights, 0)[self._band_bbox]
        self._weights /= self._weights.sum() + 1e-9
        self._template = _compute_features(_compute_color_and_texture(colors), self._search_shape)[self._band_bbox]
        self._mean = np.tensordot(self._weights, self._template, 2)

    def align(self, source: SourceImage) -> SceneAlignment:
        """Find the best translation, scale and mirroring of `source` by weighted template matching."""
        cover_scale = max(np.divide(self._search_shape, source.thumbnail.shape[:2]))
        size = scale_shape(source.thumbnail.shape, min(cover_scale * self._texture_scale, 1))
        color_and_texture = _compute_color_and_texture(resize_uint8(source.thumbnail, size))
        scaled = [
            _compute_features(
                color_and_texture,
                np.maximum(scale_shape(source.thumbnail.shape, cover_scale * scale), self._search_shape).tolist(),
            )
            for scale in _SCALES
        ]
        variants = scaled + [variant[:, ::-1] for variant in scaled]
        corner, window_shape = np.array([axis_slice.start for axis_slice in self._band_bbox]), self._weights.shape
        default_positions = np.array(
            [corner + np.subtract(variant.shape[:2], self._search_shape) // 2 for variant in variants]
        )

        def compute_window_mean(index: int, y: int, x: int) -> Float32Array:
            """Return the band-weighted mean features of the window at top-left (y, x) in `variants[index]`."""
            return np.tensordot(self._weights, variants[index][y : y + window_shape[0], x : x + window_shape[1]], 2)

        color_cast = (
            compute_window_mean(0, *default_positions[0]) + compute_window_mean(len(scaled), *default_positions[0])
        ) / 2 - self._mean
        color_cast[3:] = 0  # texture has no cast
        distances, matches = WindowSearch(variants).best(
            self._template + _IGNORED_CAST_FRACTION * color_cast, self._weights, _MATCH_COUNT
        )
        shifts = (
            (matches[:, 1:] - default_positions[matches[:, 0]]) / self._search_shape * (1, _HORIZONTAL_SHIFT_WEIGHT)
        )
        errors = np.sqrt(distances + ((1 - _IGNORED_CAST_FRACTION) * color_cast) @ color_cast * _CAST_COST) * (
            1 + _SHIFT_COST * np.hypot(*shifts.T)
        )
        errors[matches[:, 0] >= len(scaled)] *= _MIRROR_COST
        index, *position = matches[errors.argmin()]
        top, left = position - corner
        warp = Warp(
            make_resize_transform(variants[index].shape, UNIT_SHAPE)
            @ make_scale_translation(1, 1, left, top)
            @ make_resize_transform(self._shape, self._search_shape)
        )
        return SceneAlignment(warp.mirror() if index >= len(scaled) else warp, float(errors.min()))


def _compute_color_and_texture(colors: ImageArray) -> tuple[ImageArray, ImageArray]:
    """Return uint8 colors and the square roots of their absolute luma differences: dy, dx and high-pass."""
    gray = compute_luma(colors)
    gradients = np.empty((*gray.shape, 3), np.float32)
    padded = np.pad(gray, 1, "edge")
    gradients[..., 0], gradients[..., 1] = padded[2:, 1:-1] - gray, padded[1:-1, 2:] - gray
    gradients[..., 2] = gray - gaussian_blur(gray, 4.0)
    return colors.astype(np.uint8), (_GRADIENT_TO_UINT8_SCALE * np.sqrt(abs(gradients))).astype(np.uint8)


def _compute_features(color_and_texture: tuple[ImageArray, ImageArray], shape: Sequence[int]) -> Float32Array:
    """Resize the output of `_compute_color_and_texture` to (H, W, 6) features: L*a*b* and three of texture."""
    colors, gradients = (
        resize_uint8(part, tuple(shape), Resampling.BILINEAR).astype(np.float32) for part in color_and_texture
    )
    return np.concatenate([srgb_to_lab(colors), gradients @ _TEXTURE_PROJECTION], axis=2)
