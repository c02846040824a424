"""The source map of a synthesized texture: rendering, saving and loading."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synth.imaging.arrays import PIXELS_PER_STRIP, ImageArray
from synth.imaging.discrete_images import can_interpolate
from synth.materials.normal_maps import TextureMap, as_texture_map, orient_image
from synth.runtime.atomic_write import write_atomically
from synth.runtime.errors import InputError
from synth.runtime.limits import MAX_PIXELS, check_image_size
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import IndexArray, Int32Array
from synth.runtime.validation import check_path
from synth.texture.blending import MAX_BLEND_RADIUS_PX, SeamBlender
from synth.texture.examples import MapsLike, as_list, unify_texture_maps
from synth.texture.indexing import ORIENTATION_COUNT, FlatIndexer, Shape, WrapAxes
from synth.texture.stretch import Stretch

FORMAT_VERSION = 2


@dataclass(frozen=True, eq=False)
class SourceMap:
    """The source pixel and source orientation of each pixel of a synthesized texture.

    Attributes
    ----------
    index : (H, W) int32 array
        Row-major flat index into the concatenated examples, or into the stretched example if `stretch` is set.
    orientation : (H, W) uint8 array
        Number of 90-degree counterclockwise rotations, plus 4 if the example was first flipped horizontally.
    example_shapes : tuple of (height, width)
    blend : int
        Seam blending radius in pixels; 0 for exact copies.
    wrap : (bool, bool)
        Whether the result tiles along (y, x). Blending wraps along the same axes.
    stretch : Stretch or None
        How the example was resampled: its `matrix` maps a (dy, dx) in the example to one in the result.

    Examples
    --------
    >>> import synth
    >>> draft = np.random.default_rng(0).random((32, 32))
    >>> synth.grow(draft, (50, 60)).source_map.apply(draft.repeat(2, 0).repeat(2, 1)).shape
    (100, 120)
    """

    index: Int32Array
    orientation: NDArray[np.uint8]
    example_shapes: tuple[Shape, ...]
    blend: int = 0
    wrap: WrapAxes = (False, False)
    stretch: Stretch | None = None

    def coordinates(self) -> tuple[IndexArray, IndexArray, IndexArray]:
        """Return three `(H, W)` integer arrays: each pixel's example index, and its nearest y and x in that example."""
        example_index, y, x = FlatIndexer(self._indexed_shapes).to_coords(self.index)
        y, x = self.stretch.to_example_coords(y, x) if self.stretch else (y, x)
        return example_index + np.zeros_like(y), y, x

    def apply(self, picture: MapsLike) -> ImageArray:
        """Render another map of the example with the same layout, stretch and blending.

        Parameters
        ----------
        picture : (h, w) or (h, w, C) array, Pillow image or NormalMap; for several examples, a list of them
            Of the example's size or an integer multiple of it.

        Returns
        -------
        (H, W) or (H, W, C) array
            With the channels and dtype of `picture`, and scaled by the same integer multiple.
        """
        texture_maps = unify_texture_maps([as_texture_map(image, "the map") for image in as_list(picture)])
        scale = self._infer_scale(texture_maps)
        check_image_size(len(self.index) * scale, self.index.shape[1] * scale, "the result")
        if self.stretch:
            check_image_size(self.stretch.shape[0] * scale, self.stretch.shape[1] * scale, "the stretched map")
        return self.render_maps([self.stretch.warp_map(texture_maps[0])] if self.stretch else texture_maps)

    def render_maps(self, texture_maps: Sequence[TextureMap]) -> ImageArray:
        """Render `texture_maps`, one per example, which are already validated, unified and stretched."""
        if texture_maps[0].packed:
            return np.dstack(
                [self.render_maps(group) for group in zip(*map(TextureMap.split_channels, texture_maps), strict=True)]
            )
        scale, (height, width) = len(texture_maps[0].image) // self._indexed_shapes[0][0], self.index.shape
        # One block of scale x scale texels for each pixel of the examples.
        example_blocks = [
            texture_map.image.reshape(rows, scale, columns, scale, -1)
            .swapaxes(1, 2)
            .reshape(rows * columns, scale, scale, -1)
            for texture_map, (rows, columns) in zip(texture_maps, self._indexed_shapes, strict=True)
        ]
        blocks = np.ascontiguousarray(example_blocks[0]) if len(example_blocks) == 1 else np.concatenate(example_blocks)
        result = np.empty((height, scale, width, scale, blocks.shape[-1]), blocks.dtype)
        normal_map = next((texture_map for texture_map in texture_maps if texture_map.convention), texture_maps[0])

        def read_texels(index: Int32Array, orientations: NDArray[np.uint8]) -> ImageArray:
            """Return the `(..., scale, scale, C)` texels of the example pixels `index`, in their `orientations`."""
            copies = blocks.take(index, axis=0)
            if (scale > 1 or normal_map.convention) and orientations.any():
                for orientation in range(1, ORIENTATION_COUNT):
                    orientation_mask = orientations == orientation
                    copies[orientation_mask] = normal_map.reorient_normals(
                        orient_image(copies[orientation_mask], orientation, (1, 2)), orientation
                    )
            return copies

        def copy_rows(top: int, bottom: int) -> None:
            result[top:bottom] = read_texels(self.index[top:bottom], self.orientation[top:bottom]).swapaxes(1, 2)

        parallel_map_ranges(copy_rows, height, 1 + PIXELS_PER_STRIP // (width * scale * scale))
        image = result.reshape(height * scale, width * scale, -1)
        if self.blend and any(can_interpolate(texture_map.image) for texture_map in texture_maps):
            blender = SeamBlender(
                self.index,
                self.orientation,
                FlatIndexer(self._indexed_shapes),
                self.wrap,
                self.blend,
                read_texels,
                texture_maps,
            )
            blender.apply(image)
        return image.reshape(image.shape[:2] + texture_maps[0].image.shape[2:])

    def picture(self) -> ImageArray:
        """Visualize the map as `(H, W, 3)` uint8: red encodes source x, green source y, and blue the example index."""
        ramps = [
            TextureMap(np.dstack(np.broadcast_arrays(_make_ramp(width), _make_ramp(height)[:, None], blue)))
            for (height, width), blue in zip(self._indexed_shapes, _make_ramp(len(self._indexed_shapes)), strict=True)
        ]
        return SourceMap(self.index, self.orientation, self._indexed_shapes).render_maps(ramps)

    def save(self, path: str | os.PathLike[str], *, replace: bool = True) -> Path:
        """Write a NumPy `.npz` file and return its path.

        If `replace` is False and `path` exists, the name gets a numeric suffix.
        """
        arrays: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "steps": np.diff(self.index, axis=1, prepend=np.int32(0)),  # delta coding: mostly ones
            "orientation": self.orientation,
            "example_shapes": self.example_shapes,
            "blend": self.blend,
            "wrap": self.wrap,
        }
        if stretch := self.stretch:
            arrays |= {"stretch": stretch.matrix, "stretched_shape": stretch.shape, "interpolate": stretch.interpolates}
        return write_atomically(
            check_path(path, "path"), lambda file: np.savez_compressed(file, **arrays), replace=replace
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> SourceMap:
        """Read a file written by `save` in this or an earlier release."""
        corruption_error = InputError(f"{path} is not a source map, or is damaged")
        with check_path(path, "path").open("rb") as file:
            try:
                stored = np.load(file, allow_pickle=False)
                version = int(stored["version"])
                source_map = cls._from_arrays(stored, version) if 1 <= version <= FORMAT_VERSION else None
            except Exception as error:  # the zip, deflate and array header readers raise many exception types
                raise corruption_error from error
        if not source_map:
            raise InputError(f"{path} has source map format {version}, but this synth reads up to {FORMAT_VERSION}")
        if not source_map._is_valid():
            raise corruption_error
        return source_map

    @classmethod
    def _from_arrays(cls, stored: Mapping[str, ImageArray], version: int) -> SourceMap:
        """Decode the arrays of a file of format `version`, without validating their ranges."""

        def read_integers(name: str) -> Any:
            return stored[name].astype(np.int64, casting="safe").tolist()

        index = stored["steps"].astype(np.int32, casting="equiv").cumsum(axis=1, dtype=np.int32)
        shapes = tuple((height, width) for height, width in read_integers("example_shapes"))
        if version == 1:
            return cls(index, stored["orientation"], shapes)
        stretch, (wrap_y, wrap_x) = None, stored["wrap"].astype(bool).tolist()
        if {"stretch", "stretched_shape", "interpolate"} & set(stored):
            (example_shape,), (height, width) = shapes, read_integers("stretched_shape")
            matrix = stored["stretch"].astype(float).reshape(2, 2)
            stretch = Stretch(matrix, example_shape, (int(height), int(width)), bool(stored["interpolate"]))
        return cls(
            index, stored["orientation"], shapes, int(read_integers("blend")), (bool(wrap_y), bool(wrap_x)), stretch
        )

    def _is_valid(self) -> bool:
        """Return whether all shapes, dtypes and value ranges are consistent."""
        shapes = np.array([*self.example_shapes, *self._indexed_shapes])
        return bool(
            self.index.ndim == shapes.ndim == 2
            and self.orientation.dtype == np.uint8
            and self.orientation.shape == self.index.shape
            and self.index.size > 0
            and 0 < shapes.min() <= shapes.max() <= MAX_PIXELS
            and 0 <= self.index.min() <= self.index.max() < np.prod(self._indexed_shapes, axis=1).sum()
            and self.orientation.max() < ORIENTATION_COUNT
            and 0 <= self.blend <= MAX_BLEND_RADIUS_PX
            and (not self.stretch or self.stretch.is_within_example())
        )

    @property
    def _indexed_shapes(self) -> tuple[Shape, ...]:
        """The shapes of the images that `index` refers to."""
        return (self.stretch.shape,) if self.stretch else self.example_shapes

    def _infer_scale(self, texture_maps: Sequence[TextureMap]) -> int:
        """Return the integer size ratio of `texture_maps` to the examples, or raise `InputError` if there is none."""
        if len(texture_maps) != len(self.example_shapes):
            raise InputError(
                f"the source map was made from {len(self.example_shapes)} examples, got {len(texture_maps)}"
            )
        scale = max(1, len(texture_maps[0].image) // self.example_shapes[0][0])
        for texture_map, (height, width) in zip(texture_maps, self.example_shapes, strict=True):
            if texture_map.image.shape[:2] != (height * scale, width * scale):
                raise InputError(
                    f"a map is {texture_map.image.shape[1]}x{len(texture_map.image)}, "
                    f"but its example was {width}x{height}; it must be that size or an integer multiple of it"
                )
        return scale


def _make_ramp(length: int) -> ImageArray:
    """Return `length` evenly spaced uint8 values from 0 to 255."""
    return np.linspace(0, 255, length).astype(np.uint8)
