"""Images as arrays: `(H, W)` or `(H, W, C)`, of uint8, uint16 or float. With 2 or 4 channels the last is alpha.

CMYK has five channels: the complement of each of the four inks, with black repeated. The first three thus resemble RGB,
black has more weight in patch matching, as it does perceptually, and no solver mistakes black for alpha.

Six or more channels are color followed by extra channels, none of which is treated as alpha: see `io.tiff`.
"""

import struct
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from synth.runtime.errors import InputError
from synth.runtime.limits import check_image_size

if TYPE_CHECKING:
    from PIL.Image import Image

type ImageLike = NDArray[Any] | Image  # accepted as an image or a mask
type ImageArray = NDArray[Any]
type Mask = NDArray[np.bool_]

SAMPLE_DTYPES = ("uint8", "uint16", "float16", "float32", "float64")
MIN_MULTICHANNEL_COUNT = 6  # fewer channels are gray, RGB or CMYK
ORIENTATION_TAG = 274  # in EXIF
TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)  # the orientations that exchange width and height
PIXELS_PER_STRIP = 2**17  # keeps temporary arrays in the CPU cache


def as_image_array(image: ImageLike, name: str = "the picture") -> ImageArray:
    """Validate `image` and return it as an array, without copying if possible. `name` is used in error messages."""
    array = as_array(image)
    if array.ndim not in (2, 3) or array.dtype.name not in SAMPLE_DTYPES:
        raise InputError(
            f"{name} must be (H, W) or (H, W, C) of uint8, uint16 or float, got {array.shape} of {array.dtype}"
        )
    check_image_size(array.shape[0], array.shape[1], name)
    if not array.size:
        raise InputError(f"{name} must have at least 1 channel, got shape {array.shape}")
    return array.astype(array.dtype.name, copy=False)  # kernels require the native byte order


def as_array(image: ImageLike) -> ImageArray:
    """Convert like `np.asarray`, but apply the EXIF orientation and the palette of a Pillow image."""
    if not hasattr(image, "getbands"):
        try:
            return np.asarray(image)
        except ValueError as error:
            raise InputError("an image or mask must be a rectangular array, got rows of different lengths") from error
    pillow_image = cast("Image", image)
    array = from_pillow(pillow_image)  # first, because loading a TIFF applies and removes the tag
    try:
        return apply_exif_orientation(array, pillow_image.getexif().get(ORIENTATION_TAG))
    except SyntaxError, ValueError, struct.error:  # viewers show a photo with damaged EXIF as it is stored
        return array


def apply_exif_orientation(image: ImageArray, orientation: object) -> ImageArray:
    """Rotate and flip a stored image for display, according to its EXIF `orientation`."""
    if orientation not in (2, 3, 4, *TRANSPOSED_ORIENTATIONS):
        return image
    items = image.reshape(len(image), -1).view(f"V{image[0, 0].nbytes}")  # one item per pixel copies faster
    items = items.T if orientation in TRANSPOSED_ORIENTATIONS else items
    items = items[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    return items.copy().view(image.dtype).reshape(items.shape + image.shape[2:])


def get_white_level(image: ImageArray) -> float:
    """Return the value of white, or of full opacity, for the dtype of `image`."""
    return 1.0 if image.dtype.kind == "f" else float(np.iinfo(image.dtype).max)


def has_alpha(image: ImageArray) -> bool:
    return image.ndim == 3 and image.shape[2] in (2, 4)


def is_cmyk(image: ImageArray) -> bool:
    """Return whether `image` has five channels, which is the CMYK representation."""
    return image.ndim == 3 and image.shape[2] == 5


def has_extra_channels(image: ImageArray) -> bool:
    """Return whether `image` has six or more channels: color followed by a TIFF's extra channels."""
    return image.ndim == 3 and image.shape[2] >= MIN_MULTICHANNEL_COUNT


def from_inks(inks: ImageArray) -> ImageArray:
    """Convert `(H, W, 4)` cyan, magenta, yellow and black ink to the five-channel CMYK representation."""
    image: ImageArray = inks.dtype.type(get_white_level(inks)) - np.take(inks, [0, 1, 2, 3, 3], axis=2)
    return image


def to_inks(pixels: ImageArray) -> ImageArray:
    """Convert `(H, W, 5)` CMYK to `(H, W, 4)` cyan, magenta, yellow and black ink of the same dtype."""
    inks: ImageArray = pixels.dtype.type(get_white_level(pixels)) - pixels[..., :4]
    return inks


def from_pillow(image: Image) -> ImageArray:
    """Convert a Pillow image of any mode to an array, expanding a palette and turning a color key into alpha."""
    from PIL.Image import new

    image.load()
    if image.mode not in ("I;16", "I;16B", "I", "F", "CMYK"):
        mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * image.has_transparency_data
        image = image if image.mode == mode else image.convert(mode)
    strip_height = max(1, PIXELS_PER_STRIP // max(1, image.width))
    if image.height <= strip_height:
        array = np.array(image)
    else:  # Pillow would make two full-size temporary copies
        strip = new(image.mode, (image.width, strip_height))
        template = np.asarray(strip)
        array = np.empty((image.height, *template.shape[1:]), template.dtype)
        for top in range(0, image.height, strip_height):
            strip.paste(image, (0, -top))  # unlike `crop`, this is not subject to the host program's pixel limit
            array[top : top + strip_height] = np.asarray(strip)[: image.height - top]
    return from_inks(array) if image.mode == "CMYK" else array.astype(array.dtype.newbyteorder("="), copy=False)


def to_pillow(image: ImageArray) -> Image:
    """Convert an 8-bit array to a Pillow image."""
    from PIL.Image import fromarray, frombytes

    if is_cmyk(image):
        return frombytes("CMYK", image.shape[1::-1], to_inks(image).tobytes())
    return fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
