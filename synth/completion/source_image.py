"""Source images from which pixels may be copied."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from synth.geometry.registration.features import Features, detect_features
from synth.imaging.arrays import ImageArray, ImageLike, as_image_array
from synth.imaging.color import compute_luma, convert_like, to_display
from synth.imaging.files import Metadata, Picture, read_picture, read_thumbnail
from synth.imaging.interpolation import limit_shape, resize, resize_uint8
from synth.runtime.errors import InputError
from synth.runtime.threads import parallel_map

type SourceImageLike = str | os.PathLike[str] | ImageLike
type SourceId = Path | str  # a file path, or the label of an array

THUMBNAIL_SIZE_PX = 400  # maximum longer side
SOURCE_FEATURE_SCALES = (1.0, 0.5**0.5, 0.5)  # thumbnail scales at which features are detected


class SourceImage:
    """A file, or an array in the photo's color space. Only a thumbnail is decoded, as most sources are rejected.

    `name` labels an array in results, and `is_explicit` is whether the user supplied this image. `thumbnail_size_px` is
    the thumbnail's maximum longer side.
    """

    def __init__(
        self,
        image: SourceImageLike,
        name: str = "",
        profile: bytes | None = None,
        *,
        is_explicit: bool = False,
        thumbnail_size_px: int = THUMBNAIL_SIZE_PX,
    ) -> None:
        self.is_explicit, self._profile = is_explicit, profile
        self.source_id: SourceId
        shorter_side_px = thumbnail_size_px * 3 // 4  # enough for 4:3, the squarest common format
        if isinstance(image, str | os.PathLike):
            self.source_id, self._array = Path(image), None
            srgb, self.shape = read_thumbnail(image, shorter_side_px)
        else:
            self.source_id, self._array = name, as_image_array(image, name)
            self.shape = self._array.shape[:2]
            stride = max(1, min(self.shape) // (2 * shorter_side_px))
            srgb = to_display(self._array[stride // 2 :: stride, stride // 2 :: stride], profile)
        self.thumbnail: ImageArray = resize_uint8(srgb, limit_shape(srgb.shape, thumbnail_size_px))

    @cached_property
    def features(self) -> Features:
        """Local features of the thumbnail, limited to `THUMBNAIL_SIZE_PX`."""
        gray = resize(compute_luma(self.thumbnail), limit_shape(self.thumbnail.shape, THUMBNAIL_SIZE_PX))
        return detect_features(gray, SOURCE_FEATURE_SCALES)

    def read(self) -> Picture:
        """Return the image at its original resolution and dtype."""
        return read_picture(self.source_id) if self._array is None else Picture(self._array, Metadata(self._profile))

    def read_like(self, photo: ImageArray, profile: bytes | None) -> ImageArray:
        """Return the full-resolution image with the channels, dtype and ICC `profile` of `photo`."""
        picture = self.read()
        return convert_like(picture.pixels, picture.metadata.icc, photo, profile)


def load_explicit_sources(
    images: Sequence[SourceImageLike], name: str, profile: bytes | None, thumbnail_size_px: int = THUMBNAIL_SIZE_PX
) -> list[SourceImage]:
    """Validate and load the images that the caller passed as the argument `name`."""
    if not isinstance(images, list | tuple):
        raise InputError(f"{name} must be a list of paths or images, got {type(images).__name__}")
    if not isinstance(profile, bytes | None):
        raise InputError(f"profile must be the bytes of an ICC profile, got {type(profile).__name__}")
    return parallel_map(
        lambda index: SourceImage(
            images[index], f"{name}[{index}]", profile, is_explicit=True, thumbnail_size_px=thumbnail_size_px
        ),
        range(len(images)),
    )
