"""Non-destructive editing: an immutable base image, and sparse layers that hold the pixels each fill changed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from synth.imaging.arrays import ImageArray, Mask, get_white_level, has_alpha
from synth.imaging.color import compute_value_range, convert_like, normalize_range, to_display, to_dtype
from synth.imaging.files import Picture, encode_picture
from synth.imaging.io.formats import check_format, select_lossless_extension
from synth.imaging.morphology import BBox, compute_bbox, make_bbox_relative
from synth.imaging.pyramid import downscale_local_mean
from synth.runtime.errors import InputError
from synth.web.strokes import Stroke, generate_id, intersect_bboxes

_MAX_TILE_SIZE_PX = 512  # layers are tiled so that distant holes use no more memory than adjacent ones
_MAX_SAMPLES_PER_AXIS = 4  # pixels averaged per output pixel of a downscaled view
_MAX_VIEW_SIZE_PX = 1024  # must equal MAX_VIEW_SIZE_PX in page/ui.js


@dataclass(frozen=True, eq=False)
class FillLayer:
    """One result of a fill, stored as (bounding box, pixels) tiles."""

    tiles: list[tuple[BBox, ImageArray]]
    source: str | None = None  # name of the source photo
    outside: int = 0  # number of pixels changed outside the hole
    id: int = field(default_factory=generate_id)

    @property
    def nbytes(self) -> int:
        return sum(tile.nbytes for _, tile in self.tiles)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON fields for the page and for storage, without the pixels."""
        return {"id": self.id, "source": self.source, "outside": self.outside}

    def has_same_pixels(self, other: FillLayer) -> bool:
        """Return whether both layers have identical tiles at identical positions."""
        return len(self.tiles) == len(other.tiles) and all(
            bbox == other_bbox and np.array_equal(tile, other_tile)
            for (bbox, tile), (other_bbox, other_tile) in zip(self.tiles, other.tiles, strict=True)
        )


type Overlay = FillLayer | Stroke
"""A layer over the base image. A `Stroke` here is an eraser stroke, which reveals the original through lower layers."""


def get_overlay_bboxes(overlay: Overlay) -> list[BBox]:
    """Return the bounding box of each tile of a fill layer, or the single bounding box of a stroke."""
    return [bbox for bbox, _ in overlay.tiles] if isinstance(overlay, FillLayer) else [overlay.bbox]


def extract_changed_tiles(image: ImageArray, hole_mask: Mask) -> list[tuple[BBox, ImageArray]]:
    """Copy the parts of `image` that cover `hole_mask`, as (bounding box, pixels) tiles."""
    rows, columns = compute_bbox(hole_mask)
    tiles = []
    for top, left in product(
        range(rows.start, rows.stop, _MAX_TILE_SIZE_PX), range(columns.start, columns.stop, _MAX_TILE_SIZE_PX)
    ):
        tile_mask = hole_mask[top : top + _MAX_TILE_SIZE_PX, left : left + _MAX_TILE_SIZE_PX]
        if tile_mask.any():
            tile_rows, tile_columns = compute_bbox(tile_mask)
            bbox = (
                slice(top + tile_rows.start, top + tile_rows.stop),
                slice(left + tile_columns.start, left + tile_columns.stop),
            )
            tiles.append((bbox, image[bbox].copy()))
    return tiles


@dataclass(frozen=True, eq=False)
class Document:
    """An image that the page can display and download."""

    name: str
    picture: Picture
    id: int = field(default_factory=generate_id)

    @property
    def bbox(self) -> BBox:
        """The bounding box of the entire image."""
        height, width = self.picture.pixels.shape[:2]
        return slice(0, height), slice(0, width)

    @cached_property
    def display_range(self) -> tuple[float, float] | None:
        """The values shown as black and white for signed or 32-bit integer samples; None for other types."""
        return compute_value_range(self.picture.pixels) if self.picture.metadata.integer_dtype else None

    def to_dict(self) -> dict[str, Any]:
        """Return the image's properties for the page. "extension" is that of a lossless format for it."""
        image = self.picture.pixels
        return {
            "id": self.id,
            "name": self.name,
            "width": image.shape[1],
            "height": image.shape[0],
            "bitDepth": f"{8 * image.itemsize}-bit{' float' if image.dtype.kind == 'f' else ''}",
            "alpha": has_alpha(image),
            "extension": select_lossless_extension(image, self.picture.metadata),
        }

    def composite_layers(self, layers: Sequence[Overlay], bbox: BBox | None = None, stride: int = 1) -> ImageArray:
        """Composite `layers` over the image within `bbox` (default: all of it), sampling every `stride`-th pixel.

        Without layers, the result is a view of the original array.
        """
        rows, columns = bbox or self.bbox
        original = self.picture.pixels[rows, columns][::stride, ::stride]
        composite = original.copy() if layers else original
        for layer in layers:
            for tile_index, (tile_rows, tile_columns) in enumerate(get_overlay_bboxes(layer)):
                dst_rows, src_rows = _intersect_strided(rows, tile_rows, stride)
                dst_columns, src_columns = _intersect_strided(columns, tile_columns, stride)
                if isinstance(layer, FillLayer):
                    composite[dst_rows, dst_columns] = layer.tiles[tile_index][1][src_rows, src_columns]
                else:
                    erased_mask = layer.get_mask((src_rows, src_columns))[..., None]
                    np.copyto(
                        np.atleast_3d(composite[dst_rows, dst_columns]),
                        np.atleast_3d(original[dst_rows, dst_columns]),
                        where=erased_mask,
                    )
        return composite

    def has_changes_under(self, layers: Sequence[Overlay], stroke: Stroke) -> bool:
        """Return whether `layers` differ from the original at any pixel that `stroke` covers."""
        filled_bboxes = (bbox for layer in layers if isinstance(layer, FillLayer) for bbox in get_overlay_bboxes(layer))
        return any(
            (self.composite_layers(layers, bbox) != self.picture.pixels[bbox])[
                stroke.get_mask(make_bbox_relative(bbox, stroke.bbox))
            ].any()
            for bbox in filter(None, (intersect_bboxes(bbox, stroke.bbox) for bbox in filled_bboxes))
        )

    def render_view(self, layers: Sequence[Overlay], bbox: BBox, factor: int) -> bytes:
        """Render `bbox` as row-major 8-bit sRGB RGBA bytes, downscaled by `factor` with the size rounded up."""
        axes = zip(bbox, self.picture.pixels.shape, strict=False)
        is_valid = all(
            0 <= span.start < span.stop <= min(size, span.start + factor * _MAX_VIEW_SIZE_PX) for span, size in axes
        )
        if not is_valid or factor.bit_count() != 1:
            raise InputError(
                f"bbox is too large or not inside the image, or downscale is not a power of 2 (got {factor})"
            )
        samples_per_axis = min(factor, _MAX_SAMPLES_PER_AXIS)
        image = self.composite_layers(layers, bbox, factor // samples_per_axis)
        if samples_per_axis > 1:
            image = _downscale_with_alpha(image, samples_per_axis)
        display_image = to_display(
            normalize_range(image, self.display_range), self.picture.metadata.icc, keep_alpha=True
        )
        rgba = np.full((*display_image.shape[:2], 4), 255, np.uint8)
        for channel in range(display_image.shape[2]):  # several times faster than one assignment of three
            rgba[..., channel] = display_image[..., channel]
        return rgba.tobytes()

    def encode(self, layers: Sequence[Overlay], extension: str) -> tuple[bytes, list[str]]:
        """Encode the composite in the format of `extension`. Return the bytes and warnings about lost data."""
        picture, warnings = replace(self.picture, pixels=self.composite_layers(layers)), list[str]()
        if extension == ".jpg" and not picture.metadata.integer_dtype:  # `check_format` rejects those
            picture, warnings = _convert_for_jpeg(picture)
        warnings += check_format(Path(f"picture{extension}"), picture.pixels, picture.metadata)
        return encode_picture(picture.pixels, extension, picture.metadata), warnings


def _convert_for_jpeg(picture: Picture) -> tuple[Picture, list[str]]:
    """Composite `picture` over white and convert it to 8 bits in the same ICC profile. Also return the warnings."""
    image, metadata, warnings = picture.pixels, picture.metadata, []
    if has_alpha(image):
        colors, white_level = image[..., :-1], get_white_level(image)
        if image[..., -1].min() < white_level:
            alpha = to_dtype(image[..., -1:], np.float32)
            blended = to_dtype(colors, np.float32) * (1 if metadata.is_premultiplied else alpha) + (1 - alpha)
            colors = to_dtype(blended, image.dtype)
            warnings.append("JPEG has no transparency, so the image is composited on white")
        image = colors
    if image.dtype != np.uint8:
        image = convert_like(image, metadata.icc, np.empty((0, 0, *image.shape[2:]), np.uint8), metadata.icc)
        warnings.append("JPEG has 8 bits per channel")
    return replace(picture, pixels=image), warnings


def _intersect_strided(view_span: slice, tile_span: slice, stride: int) -> tuple[slice, slice]:
    """Intersect the samples of `view_span`, taken every `stride` pixels, with `tile_span`.

    Returns the intersection as a slice into the samples and as a slice into the tile.
    """
    first = max(0, -((view_span.start - tile_span.start) // stride))
    stop = max(first, -((view_span.start - min(tile_span.stop, view_span.stop)) // stride))
    start = view_span.start + first * stride - tile_span.start
    return slice(first, stop), slice(start, start + (stop - first) * stride, stride)


def _downscale_with_alpha(image: ImageArray, factor: int) -> ImageArray:
    """Downscale by alpha-weighted block means, so that transparent pixels add no color. Preserves the dtype."""
    if has_alpha(image):
        premultiplied = image.astype(np.float32)
        premultiplied[..., :-1] *= premultiplied[..., -1:] / get_white_level(image)
        means = downscale_local_mean(premultiplied, factor)
        means[..., :-1] *= get_white_level(image) / np.maximum(means[..., -1:], 1e-6)
    else:
        means = downscale_local_mean(image, factor)
    return (means if image.dtype.kind == "f" else means.round()).astype(image.dtype)
