"""Regions of interest (ROIs) around the holes. All processing is confined to them, so cost scales with hole size."""

from functools import cached_property

import numpy as np

from synth.geometry.homography import make_resize_transform
from synth.geometry.registration.masked_image import MaskedImage, build_masked_pyramid, make_bbox_transform
from synth.geometry.registration.spline_flow import UNIT_SHAPE, Warp
from synth.imaging.arrays import ImageArray, Mask, get_white_level, has_alpha
from synth.imaging.casting import saturate_cast
from synth.imaging.color import convert_like, to_dtype
from synth.imaging.files import Picture
from synth.imaging.interpolation import Resampling, resize, scale_shape, upscale_bilinear
from synth.imaging.morphology import (
    BBox,
    compute_bbox,
    compute_distance_transform,
    expand_bbox,
    get_bbox_shape,
    label_components,
    make_bbox_relative,
    max_pool_mask,
)
from synth.runtime.types import Float32Array

_MAX_GRID_SIZE = 256  # blocks along the photo's longer side; holes are grouped on this grid
_CONTEXT_FRACTION_RANGE = (0.2, 0.45)  # bounds of the margin on each side of a hole, relative to the hole size
_TYPICAL_PARALLAX_FRACTION = 0.06  # of the photo size; the margin, within those bounds
_MIN_CONTEXT_PX = 24
_GAMMA = 2.2
_MAX_PYRAMID_SIZE_PX = 560  # longer side of the finest pyramid level
_PYRAMID_LEVEL_COUNT = 4
_MAX_UNFILTERED_SCALE = 1.2  # source pixels per photo pixel, above which the source is downscaled first
_LANCZOS_RADIUS = 6  # twice the standard radius, to preserve the fine detail of another view


class Roi:
    """A bounding box around one or more holes, with values relative to the white level.

    Linear-light images are gamma-encoded. Sources are evaluated on `coarse_image`, a downscaled copy, and only
    composited at full resolution.
    """

    def __init__(self, image: ImageArray, hole_mask: Mask, bbox: BBox, profile: bytes | None) -> None:
        self.bbox, self.shape, self.hole_mask = bbox, get_bbox_shape(bbox), hole_mask[bbox]
        self.full_image, self.full_hole_mask, self.profile = image, hole_mask, profile
        self._image = np.atleast_3d(image[bbox])
        self._is_linear = image.dtype.kind == "f" and not profile
        self.color_channel_count = self._image.shape[2] - has_alpha(image)
        self.known_mask = ~self.hole_mask
        if has_alpha(image):
            self.known_mask &= self._image[..., -1] > get_white_level(image) / 2
        self._finest_factor = -(-max(self.shape) // _MAX_PYRAMID_SIZE_PX)
        self.coarse_level_index = int(2 * max(self.shape) > _MAX_PYRAMID_SIZE_PX)
        self.coarse_factor = self._finest_factor << self.coarse_level_index  # photo pixels per coarse pixel

    @cached_property
    def values(self) -> Float32Array:
        """The encoded (H, W, C) crop of the photo, with zeros in the hole."""
        values = self.encode(self._image)
        np.copyto(values.reshape(len(values), -1), 0, where=np.repeat(self.hole_mask, values.shape[2], axis=1))
        return values

    @cached_property
    def pyramid(self) -> list[MaskedImage]:
        """The masked pyramid of the color channels, from fine to coarse."""
        finest = self._encode_and_downscale(
            MaskedImage(self._image, self.known_mask, make_bbox_transform(self.bbox)), self._finest_factor
        )
        colors = finest.values[..., : self.color_channel_count] * finest.known_mask[..., None]
        return build_masked_pyramid(
            finest.replace_values(colors, finest.known_mask), self.coarse_level_index + _PYRAMID_LEVEL_COUNT - 1
        )

    @property
    def coarse_image(self) -> MaskedImage:
        """The pyramid level that is downscaled by `coarse_factor`, on which sources are evaluated."""
        return self.pyramid[self.coarse_level_index]

    @cached_property
    def coarse_hole_mask(self) -> Mask:
        """The pixels of `coarse_image` that contain any hole pixel."""
        return max_pool_mask(self.hole_mask, self.coarse_factor)

    @cached_property
    def coarse_distance_to_hole(self) -> Float32Array:
        return compute_distance_transform(~self.coarse_hole_mask)

    def downscale(self, values: Float32Array, known_mask: Mask) -> MaskedImage:
        """Downscale the color channels of `values`, which span the ROI, to the coarse scale."""
        return MaskedImage(
            values[..., : self.color_channel_count], known_mask, make_bbox_transform(self.bbox)
        ).downscale(self.coarse_factor)

    def upscale(self, coarse: ImageArray, bbox: BBox) -> Float32Array:
        """Upscale a coarse array to full resolution over `bbox`, which is in photo coordinates."""
        rows, columns = make_bbox_relative(bbox, self.bbox)
        return upscale_bilinear(coarse, self.coarse_factor, get_bbox_shape(bbox), (rows.start, columns.start))

    def extract_subregion(self, image: ImageArray, hole_mask: Mask, coarse_mask: Mask, margin: int) -> Roi:
        """Return the sub-ROI within `margin` pixels of `coarse_mask`, for an updated `image` and `hole_mask`."""
        inner_bbox = expand_bbox(_upscale_bbox(compute_bbox(coarse_mask), self.coarse_factor), margin, self.shape)
        rows, columns = (
            slice(outer.start + offset.start, outer.start + offset.stop)
            for outer, offset in zip(self.bbox, inner_bbox, strict=True)
        )
        return Roi(image, hole_mask, (rows, columns), self.profile)

    def crop_source(self, source: Picture, points: Float32Array, margin: int, factor: int) -> MaskedImage:
        """Crop `source` around the normalized `(..., 2)` `points`, encode it, and downscale it by `factor`.

        `margin` is added on each side, in source pixels. Pixels that are not opaque are unknown in the result.
        """
        shape = source.pixels.shape[:2]
        columns, rows = (
            np.clip([coords.min() + 0.5, coords.max() + 0.5], 0, 1) * (size - 1)
            for coords, size in zip(np.moveaxis(points, -1, 0), shape[::-1], strict=True)
        )
        bbox = expand_bbox((slice(*rows.astype(int).tolist()), slice(*columns.astype(int).tolist())), margin + 2, shape)
        cropped = source.pixels[bbox]
        opaque_mask = (
            cropped[..., -1] > 0.99 * get_white_level(cropped)
            if has_alpha(cropped)
            else np.ones(cropped.shape[:2], bool)
        )
        image = np.atleast_3d(convert_like(cropped, source.metadata.icc, self._image, self.profile))
        masked_image = MaskedImage(
            image, opaque_mask, make_bbox_transform(bbox) @ make_resize_transform(UNIT_SHAPE, shape)
        )
        return self._encode_and_downscale(masked_image, min(factor, *masked_image.shape))

    def _encode_and_downscale(self, masked_image: MaskedImage, factor: int) -> MaskedImage:
        """Encode and downscale. Integer encoding is linear, so integers are downscaled first, which is much faster."""
        if masked_image.values.dtype.kind == "f":
            return masked_image.replace_values(self.encode(masked_image.values), masked_image.known_mask).downscale(
                factor
            )
        masked_image = masked_image.downscale(factor)
        return masked_image.replace_values(self.encode(masked_image.values), masked_image.known_mask)

    def warp_source(self, source: Picture, warp: Warp) -> tuple[Float32Array, Mask]:
        """Warp `source` onto the ROI at full resolution. Return its encoded values and the mask of covered pixels."""
        ys, xs = (np.arange(axis_slice.start, axis_slice.stop, dtype=np.float32) for axis_slice in self.bbox)
        points = warp.transform_grid(xs, ys)
        scale = warp.compute_local_scale(self.bbox, source.pixels.shape)
        margin, factor = int(_LANCZOS_RADIUS * np.clip(scale, 1, max(source.pixels.shape))), max(int(scale / 2), 1)
        # Apply the integer part of the downscaling first, since it is cheap.
        masked_image, scale = self.crop_source(source, points, margin, factor), scale / factor
        if scale > _MAX_UNFILTERED_SCALE:
            shape = scale_shape(masked_image.shape, 1 / scale)
            transform = make_resize_transform(masked_image.shape, shape) @ masked_image.transform
            masked_image = MaskedImage(
                resize(masked_image.values, shape, Resampling.LANCZOS),
                resize(masked_image.known_mask, shape) > 0.99,
                transform,
            )
        # Use a smaller kernel when upscaling, to limit ringing.
        values, covered_mask = masked_image.interpolate_at(
            points, _LANCZOS_RADIUS if scale > 1 / _MAX_UNFILTERED_SCALE else _LANCZOS_RADIUS // 2
        )
        return np.maximum(values, 0, out=values), covered_mask

    def encode(self, image: ImageArray) -> Float32Array:
        """Convert to float32 relative to the white level, gamma-encoding linear light."""
        values = np.multiply(image, np.float32(1 / get_white_level(self._image)), dtype=np.float32, order="C")
        if self._image.dtype.kind == "f":
            np.maximum(np.nan_to_num(values, copy=False, posinf=1, neginf=0), 0, out=values)
        return values ** np.float32(1 / _GAMMA) if self._is_linear else values

    def decode(self, values: Float32Array) -> ImageArray:
        """Convert encoded values back to the photo's dtype; the inverse of `encode`."""
        if self._image.dtype.kind != "f":
            return to_dtype(values, self._image.dtype)
        values = np.maximum(values, 0)
        values[..., self.color_channel_count :] = np.minimum(values[..., self.color_channel_count :], 1)
        decoded = values ** np.float32(_GAMMA) if self._is_linear else values
        return saturate_cast(decoded, self._image.dtype)


def find_rois(image: ImageArray, hole_mask: Mask, profile: bytes | None, band_width_px: int) -> list[Roi]:
    """Return disjoint ROIs that contain every hole, with a margin for context and for the seam band."""
    block_size = -(-max(hole_mask.shape) // _MAX_GRID_SIZE)
    occupied_mask = max_pool_mask(hole_mask, block_size)
    for bbox in label_components(occupied_mask)[1]:
        margin = np.clip(
            _TYPICAL_PARALLAX_FRACTION * max(occupied_mask.shape),
            *np.multiply(_CONTEXT_FRACTION_RANGE, np.sqrt(np.prod(get_bbox_shape(bbox)))),
        )
        occupied_mask[
            expand_bbox(bbox, 1 + int(max((band_width_px + _MIN_CONTEXT_PX) / block_size, margin)), occupied_mask.shape)
        ] = True
    while not all(occupied_mask[bbox].all() for bbox in label_components(occupied_mask)[1]):
        for bbox in label_components(occupied_mask)[1]:
            occupied_mask[bbox] = True
    bboxes = label_components(occupied_mask)[1]
    return [
        Roi(image, hole_mask, expand_bbox(_upscale_bbox(bbox, block_size), 0, hole_mask.shape), profile)
        for bbox in bboxes
    ]


def _upscale_bbox(bbox: BBox, factor: int) -> BBox:
    return slice(bbox[0].start * factor, bbox[0].stop * factor), slice(bbox[1].start * factor, bbox[1].stop * factor)
