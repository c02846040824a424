"""`synth.straighten`: perspective rectification of a photographed planar surface."""

from dataclasses import replace
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from synth.geometry.rectification.cropping import (
    RectifyingTransform,
    build_transform_from_corners,
    build_transform_from_plane,
)
from synth.geometry.rectification.distortion import fit_distortion
from synth.geometry.rectification.plane_detection import estimate_plane_perspective, is_fronto_parallel
from synth.geometry.rectification.stratified import Camera
from synth.imaging.arrays import ImageArray, ImageLike, Mask
from synth.imaging.color import compute_luma
from synth.materials.normal_maps import NormalMap, TextureMap, as_texture_map
from synth.preprocessing.downsampling import compute_block_means
from synth.preprocessing.resampling import View
from synth.runtime.errors import InputError, format_argument
from synth.runtime.types import Float32Array, Float64Array

_MAX_SEARCH_SIZE_PX = 1024  # the image is downscaled to at most this size for plane detection
_MIN_SEARCH_SIZE_PX = 24


def straighten(
    picture: ImageLike | NormalMap, corners: ArrayLike | None = None, *, focal_length: float | None = None
) -> ImageArray:
    """Rectify a planar surface to a fronto-parallel view with true proportions, at its near part's resolution.

    Parameters
    ----------
    picture : (H, W) or (H, W, C) array, Pillow image or NormalMap
        A photo of a wall, a floor or another flat surface.
    corners : (4, 2) array-like, optional
        The `(x, y)` of a rectangle on the surface, clockwise from its top left; the result is that rectangle.
        By default the plane is estimated from lines or a periodic pattern, and the largest useful view is returned.
    focal_length : float, optional
        35 mm equivalent focal length in mm. Determines the aspect ratio where the lines alone do not.

    Returns
    -------
    (h, w) or (h, w, C) array
        Same dtype as `picture`. An image that is already fronto-parallel is returned unchanged.

    Raises
    ------
    InputError
        If no plane is found, or the corners are not those of a rectangle in the image.

    See Also
    --------
    find_view : The same view for a material's other maps and masks.

    References
    ----------
    Liebowitz and Zisserman, "Metric rectification for perspective images of planes", CVPR 1998.

    Examples
    --------
    >>> y, x = np.indices((200, 200))
    >>> tiles = np.float32((x // 25 + y // 25) % 2)
    >>> np.array_equal(straighten(tiles), tiles)
    True
    >>> straighten(tiles, [(0, 0), (99, 0), (99, 49), (0, 49)]).shape
    (50, 100)
    """
    texture_map = as_texture_map(picture, "the picture")
    return find_view(texture_map, corners, focal_length=focal_length).apply(texture_map)


def find_view(
    picture: ImageLike | NormalMap | TextureMap,
    corners: ArrayLike | None = None,
    *,
    focal_length: float | None = None,
    avoid: ImageLike | None = None,
) -> View:
    """Estimate the rectification that `straighten` applies, for reuse on all maps and masks of a material.

    Parameters
    ----------
    picture, corners, focal_length
        As for `straighten`.
    avoid : (H, W) mask, optional
        Pixels that do not belong to the surface and are excluded from the estimate.

    Returns
    -------
    View
        With `corners`, `shape`, `apply(picture)` and `apply_mask(mask)`.

    Examples
    --------
    >>> view = find_view(np.zeros((90, 120)), [(30, 10), (90, 10), (110, 80), (10, 80)])
    >>> view.apply(np.ones((90, 120, 3))).shape[:2] == view.shape
    True
    """
    image = as_texture_map(picture, "the picture").split_channels()[0].image
    shape = (image.shape[0], image.shape[1])
    if focal_length is not None and not (isinstance(focal_length, Real) and 1 <= focal_length <= 10_000):
        raise InputError(f"{format_argument('focal_length')} must be from 1 to 10000 mm, got {focal_length!r}")
    camera = Camera(shape, focal_length)
    if corners is not None:
        return View(build_transform_from_corners(_check_corners(corners, shape), camera), shape)
    gray, valid_mask, factor = _downscale_to_gray(image, avoid)
    if min(gray.shape) >= _MIN_SEARCH_SIZE_PX and np.count_nonzero(valid_mask) >= _MIN_SEARCH_SIZE_PX**2:
        if perspective := estimate_plane_perspective(gray, valid_mask):
            view = View(
                build_transform_from_plane(perspective.upscale(factor), camera), shape, perspective.is_determined
            )
            return view if view.is_whole else replace(view, frame=fit_distortion(view.frame, gray, valid_mask, factor))
        if is_fronto_parallel(gray, valid_mask):
            return View(RectifyingTransform(np.eye(3), shape), shape, measured=False)
    raise InputError(
        "found no plane: the image has too few straight lines and no regular pattern; "
        f"give the four corners of a rectangle on the surface with {format_argument('corners')}"
    )


def _downscale_to_gray(image: ImageArray, avoid: ImageLike | None) -> tuple[Float32Array, Mask, int]:
    """Return a downscaled grayscale image, the mask of its surface pixels, and the integer downscale factor."""
    from synth.imaging.masks import as_mask

    factor = -(-max(image.shape[:2]) // _MAX_SEARCH_SIZE_PX)
    surface_mask = (
        None
        if avoid is None
        else ~as_mask(avoid, image.shape[:2], f"the mask given as {format_argument('avoid')}", photo=image)
    )
    colors, coverage = compute_block_means(image, surface_mask, factor)
    return compute_luma(colors), coverage > 0.5, factor


def _check_corners(points: ArrayLike, shape: tuple[int, int]) -> Float64Array:
    """Validate four (x, y) corners of a convex quadrilateral and return them in clockwise order.

    Corners given in another order are sorted, starting from the one nearest the top left.
    """
    try:
        corners = np.array(points, np.float64).reshape(4, 2)
    except TypeError, ValueError:
        raise InputError(f"{format_argument('corners')} takes four points, each an x and a y") from None
    for x, y in corners:
        if not (-1 <= x <= shape[1] and -1 <= y <= shape[0]):
            raise InputError(f"the corner {x:g},{y:g} is outside the image, which is {shape[1]}x{shape[0]}")
    corners = corners.clip(0, (shape[1] - 1, shape[0] - 1))
    sorted_corners = corners[np.argsort(np.arctan2(*(corners - corners.mean(axis=0)).T[::-1]))]
    for candidate in (corners, np.roll(sorted_corners, -sorted_corners.sum(axis=1).argmin(), axis=0)):
        edges = (np.roll(candidate, -1, axis=0) - candidate) @ [1, 1j]
        if (np.sin(np.angle(np.roll(edges, -1) * edges.conj())) > 0.02).all():
            return np.asarray(candidate)
    raise InputError("the four corners cannot be a rectangle's: they are not convex, or three are collinear")
