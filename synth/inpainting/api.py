"""Public inpainting API: validate the arguments and fill a hole with patches from the rest of the image."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from synth.imaging.arrays import ImageArray, ImageLike, Mask, as_image_array, get_white_level, has_alpha
from synth.imaging.label_maps import is_label_map
from synth.imaging.masks import as_mask, compute_transparency_mask
from synth.imaging.morphology import compute_bbox, dilate, dilate_3x3, expand_bbox
from synth.imaging.palette import find_palette, quantize_to_palette
from synth.inpainting.atlas import Exemplar
from synth.inpainting.context import InpaintingProblem
from synth.inpainting.pyramid import MIN_SOURCE_PATCHES
from synth.inpainting.scheduler import RegionScheduler
from synth.materials.normal_maps import NormalMap, TextureMap, as_texture_map, renormalize_normals
from synth.neighbors.patches.patchmatch import PATCH_SIZE, find_valid_patches
from synth.runtime.errors import InputError, format_argument
from synth.runtime.limits import check_image_size
from synth.runtime.progress import ProgressCallback, ignore_progress, scale_progress
from synth.runtime.validation import check_integer, check_integers, check_options

type Margins = tuple[int, int, int, int]


class Constraints(NamedTuple):
    """The validated `avoid`, `only` and `lines` masks of `fill`, with the shape of the hole mask."""

    avoid: Mask | None = None
    only: Mask | None = None
    lines: Mask | None = None


_NO_CONSTRAINTS = Constraints()


@dataclass
class Filled:
    """The result of inpainting a photo.

    Attributes
    ----------
    image : (H, W) or (H, W, C) array
        The result, with the photo's channels and dtype.
    hole : (H, W) bool array
        The pixels that were replaced.
    maps : tuple of arrays
        The additional material maps, filled from the same source patches.
    energy : float
        The mean distance between the filled patches and their source patches; lower is a closer match.
    lent : tuple of float
        The fraction of the hole that was copied from each of the `sources`.
    """

    image: ImageArray
    hole: Mask
    maps: tuple[ImageArray, ...] = ()
    energy: float = field(default=0.0, kw_only=True)
    lent: tuple[float, ...] = field(default=(), kw_only=True)

    def layer(self) -> ImageArray:
        """Return the filled pixels as an `(H, W, 2)` or `(H, W, 4)` array whose alpha is zero outside the hole."""
        image = np.atleast_3d(self.image)
        if image.shape[2] > 4:
            raise InputError(f"a layer must be grayscale or RGB with alpha, got {image.shape[2]} channels")
        layer = np.zeros((*self.hole.shape, image.shape[2] + (not has_alpha(image))), image.dtype)
        y, x = np.divmod(np.flatnonzero(self.hole), self.hole.shape[1])
        layer[y, x, -1] = get_white_level(image)
        layer[y, x, : image.shape[2]] = image[y, x]
        return layer


def fill(
    photo: ImageLike | NormalMap | TextureMap,
    mask: ImageLike | None = None,
    *,
    seed: int = 0,
    expand: int = 0,
    invert_mask: bool = False,
    avoid: ImageLike | None = None,
    only: ImageLike | None = None,
    lines: ImageLike | None = None,
    sources: Sequence[ImageLike] = (),
    extend: Margins | None = None,
    maps: Sequence[ImageLike | NormalMap | TextureMap] = (),
    progress: ProgressCallback = ignore_progress,
) -> Filled:
    """Fill a hole in a photo from the rest of it.

    Lines and regular patterns are continued in perspective, and the remainder is synthesized from patches. Pixels
    outside the hole are unchanged, and pixel values inside the hole are ignored.

    Parameters
    ----------
    photo : (H, W) or (H, W, C) array of uint8, uint16 or float, Pillow image, or NormalMap
    mask : (H, W) array or Pillow image, optional
        True or white where the hole is. By default, the photo's transparent part is the hole.
    seed : int, default 0
        Seed of the random number generator.
    expand : int, default 0
        Dilation radius of the hole, in pixels.
    invert_mask : bool, default False
        If True, the black part of the mask is the hole.
    avoid, only : (H, W) masks, optional
        `avoid` marks pixels that are never copied; `only` restricts the photo's source region to the marked pixels.
    lines : (H, W) mask, optional
        Strokes that follow a structure and continue through the hole. The structure is propagated along them.
    sources : sequence of images, optional
        Additional images to copy patches from, of any size and dtype.
    extend : (top, right, bottom, left), optional
        Margins in pixels to add to the canvas and fill. Masks keep the photo's size.
    maps : sequence of (H, W) or (H, W, C) images or NormalMaps, optional
        Additional material maps of any dtype, matched and filled jointly. Cannot be combined with `sources`.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1. An exception raised by the callback cancels the fill.

    Returns
    -------
    Filled
        The filled image and maps, with the input dtypes, and the mask of replaced pixels.

    References
    ----------
    .. [1] Y. Wexler, E. Shechtman and M. Irani, "Space-time completion of video", PAMI 2007.
    .. [2] C. Barnes, E. Shechtman, A. Finkelstein and D. Goldman, "PatchMatch", SIGGRAPH 2009.
    .. [3] J.-B. Huang, S. B. Kang, N. Ahuja and J. Kopf, "Image completion using planar structure guidance",
           SIGGRAPH 2014.

    Examples
    --------
    >>> stripes = np.tile(np.uint8([0, 0, 200, 200]), (64, 16))
    >>> hole = np.pad(np.ones((16, 16), bool), 24)
    >>> np.array_equal(fill(stripes * ~hole, hole).image, stripes)
    True
    """
    return fill_alternatives(
        photo,
        mask,
        1,
        seed=seed,
        expand=expand,
        invert_mask=invert_mask,
        avoid=avoid,
        only=only,
        lines=lines,
        sources=sources,
        extend=extend,
        maps=maps,
        progress=progress,
    )[0]


def fill_alternatives(
    photo: ImageLike | NormalMap | TextureMap,
    mask: ImageLike | None = None,
    count: int = 3,
    *,
    seed: int = 0,
    expand: int = 0,
    invert_mask: bool = False,
    avoid: ImageLike | None = None,
    only: ImageLike | None = None,
    lines: ImageLike | None = None,
    sources: Sequence[ImageLike] = (),
    extend: Margins | None = None,
    maps: Sequence[ImageLike | NormalMap | TextureMap] = (),
    progress: ProgressCallback = ignore_progress,
) -> list[Filled]:
    """Compute several distinct fills of a hole, each penalizing the source patches that earlier fills used.

    Parameters
    ----------
    count : int, default 3
        Number of fills. All other parameters are those of `fill`.

    Returns
    -------
    list of Filled
        The result of `fill`, followed by the alternatives in order of increasing energy.

    Examples
    --------
    >>> gravel = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    >>> first, second = fill_alternatives(gravel, np.pad(np.ones((16, 16), bool), 24), 2)
    >>> np.array_equal(first.image, second.image)
    False
    """
    check_integer(count, "count")
    check_options(progress, invert_mask=invert_mask)
    check_integer(seed, "seed", 0)
    for name, images in (("sources", sources), ("maps", maps)):
        if not isinstance(images, Sequence):
            raise InputError(f"{name} must be a list of images, got {type(images).__name__}")
    if sources and maps:
        raise InputError("sources and maps cannot be combined, because the sources have no maps to copy from")
    texture_maps = _prepare_texture_maps(photo, maps)
    if sources and texture_maps[0].packed:
        raise InputError("sources cannot be combined with a packed map, whose alpha channel holds data")
    image = texture_maps[0].split_channels()[0].image
    _, hole_mask = prepare_image_and_hole(image, mask, expand=expand, invert_mask=invert_mask, extend=extend)
    return inpaint(
        [replace(texture_map, image=pad_margins(texture_map.image, extend)) for texture_map in texture_maps],
        hole_mask,
        prepare_constraints(image, hole_mask, extend, avoid, only, lines),
        count=count,
        seed=seed,
        sources=[as_image_array(source, f"sources[{index}]") for index, source in enumerate(sources)],
        progress=progress,
    )


def inpaint(
    texture_maps: Sequence[TextureMap],
    hole_mask: Mask,
    constraints: Constraints = _NO_CONSTRAINTS,
    *,
    count: int = 1,
    seed: int = 0,
    sources: Sequence[ImageArray] = (),
    guided_level_count: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> list[Filled]:
    """Compute `count` fills of the photo `texture_maps[0]` and its maps, from arguments that are already validated.

    With `guided_level_count`, the content of the hole guides that many of the coarsest pyramid levels: 1 preserves only
    its coarse shapes, and each additional level preserves detail of half the size.
    """
    images = [np.atleast_3d(part.image) for texture_map in texture_maps for part in texture_map.split_channels()]
    exemplars = [_build_exemplar(source, images[0]) for source in sources]
    # Blending and then quantizing to a palette keeps lines straighter, but adds speckle to a label map.
    palettes = [None if exemplars else find_palette(image, hole_mask) for image in images]
    label_map_indices = [
        index
        for index, image in enumerate(images)
        if palettes[index] is None
        and is_label_map(image, hole_mask)
        and all(is_label_map(exemplar.images[0], ~exemplar.source_mask) for exemplar in exemplars)
    ]
    problem = InpaintingProblem(
        images,
        hole_mask,
        _compute_excluded_mask(hole_mask, constraints),
        exemplars,
        stroke_mask=constraints.lines,
        is_user_constrained=constraints.only is not None or constraints.lines is not None or guided_level_count > 0,
        guide_image=images[0] if guided_level_count else None,
        guided_level_count=guided_level_count,
        label_map_indices=label_map_indices,
    )
    scheduler, fills = RegionScheduler(problem, seed), []
    for fill_index in range(count):
        results = [replace(texture_map, image=texture_map.image.copy()) for texture_map in texture_maps]
        parts = [part for result in results for part in result.split_channels()]  # views of the results
        outputs = [np.atleast_3d(part.image) for part in parts]
        fill_progress = scale_progress(progress, fill_index / count, (fill_index + 1) / count)
        energy, source_fractions = scheduler.run(outputs, fill_progress)
        for output, palette, part in zip(outputs, palettes, parts, strict=True):
            if palette is not None:
                output[hole_mask] = quantize_to_palette(output[hole_mask], palette)
            elif part.convention:
                renormalize_normals(output, hole_mask)
        image, *maps = (result.image for result in results)
        fills.append(Filled(image, hole_mask, tuple(maps), energy=energy, lent=tuple(source_fractions)))
    return [fills[0], *sorted(fills[1:], key=lambda filled: filled.energy)]


def prepare_image_and_hole(
    photo: ImageLike,
    mask: ImageLike | None = None,
    *,
    expand: int = 0,
    invert_mask: bool = False,
    extend: Margins | None = None,
) -> tuple[ImageArray, Mask]:
    """Validate `photo` and `mask`, apply the options, and return the image array and the (H, W) hole mask.

    `expand`, `invert_mask` and `extend` are as for `fill`. Without `mask`, the transparent pixels are the hole.
    """
    image = as_image_array(photo, "the photo")
    check_integer(expand, "expand", 0)
    if mask is not None:
        hole_mask = as_mask(mask, image.shape, invert=invert_mask, photo=image)
    elif extend is None or has_alpha(image) or invert_mask:
        hole_mask = compute_transparency_mask(image) ^ invert_mask
    else:
        hole_mask = np.zeros(image.shape[:2], bool)
    if extend is not None:
        top, right, bottom, left = check_integers(extend, "extend", ("top", "right", "bottom", "left"), 0)
        check_image_size(hole_mask.shape[0] + top + bottom, hole_mask.shape[1] + left + right, "the extended photo")
    hole_mask = dilate(hole_mask, expand)
    if hole_mask.all():
        raise InputError("the hole covers the whole photo, so there is nothing to copy from")
    return pad_margins(image, extend), pad_margins(hole_mask, extend, 1)


def prepare_constraints(
    photo: ImageArray,
    hole_mask: Mask,
    extend: Margins | None,
    avoid: ImageLike | None,
    only: ImageLike | None,
    lines: ImageLike | None,
) -> Constraints:
    """Validate the constraint masks of `photo`, and pad them by `extend`, which `hole_mask` already includes."""

    def prepare_mask(mask: ImageLike | None, name: str) -> Mask | None:
        return None if mask is None else pad_margins(as_mask(mask, photo.shape[:2], name, photo=photo), extend)

    constraints = Constraints(
        prepare_mask(avoid, f"the mask given as {format_argument('avoid')}"),
        prepare_mask(only, f"the mask given as {format_argument('only')}"),
        prepare_mask(lines, f"the mask given as {format_argument('lines')}"),
    )
    excluded_mask = _compute_excluded_mask(hole_mask, Constraints(constraints.avoid))
    if constraints.lines is not None:
        _check_strokes(constraints.lines, hole_mask, excluded_mask)
    if constraints.only is not None:
        _check_only_mask(constraints.only, excluded_mask)
    return constraints


def _prepare_texture_maps(
    photo: ImageLike | NormalMap | TextureMap, maps: Sequence[ImageLike | NormalMap | TextureMap]
) -> list[TextureMap]:
    """Validate `photo` and its `maps`, which must have the same size, and return them in that order."""
    texture_maps = [as_texture_map(photo, "the photo")]
    height, width = texture_maps[0].image.shape[:2]
    for index, map_image in enumerate(maps):
        texture_maps.append(as_texture_map(map_image, f"maps[{index}]"))
        if (shape := texture_maps[-1].image.shape[:2]) != (height, width):
            raise InputError(
                f"maps[{index}] is {shape[1]}x{shape[0]} but the photo is {width}x{height}; they must be the same size"
            )
    return texture_maps


def _compute_excluded_mask(hole_mask: Mask, constraints: Constraints) -> Mask:
    """Return the mask of the pixels that are never copied. Pixels near `lines` are exempt from `only`."""
    avoid, only, lines = constraints
    excluded_mask = hole_mask if avoid is None else hole_mask | avoid
    if only is None:
        return excluded_mask
    return excluded_mask | ~(only if lines is None else only | dilate(lines, PATCH_SIZE))


def _check_strokes(stroke_mask: Mask, hole_mask: Mask, excluded_mask: Mask) -> None:
    """Raise `InputError` unless a stroke connects the hole to the source region and at most half the mask is set."""
    name = f"the mask given as {format_argument('lines')}"
    if not stroke_mask.any():
        raise InputError(f"{name} is empty; draw white strokes along a structure and on through the hole")
    if 2 * np.count_nonzero(stroke_mask) > stroke_mask.size:
        raise InputError(f"{name} is mostly white; draw white strokes on black")
    bbox = expand_bbox(compute_bbox(stroke_mask), 1, hole_mask.shape)
    if not (stroke_mask & hole_mask)[bbox].any():
        raise InputError(f"no stroke in {name} reaches the hole; draw along the structure and on through the hole")
    if not (dilate_3x3(stroke_mask[bbox] & hole_mask[bbox]) & stroke_mask[bbox] & ~excluded_mask[bbox]).any():
        raise InputError(f"no stroke in {name} leaves the hole for the source region; start it outside the hole")


def _check_only_mask(only_mask: Mask, excluded_mask: Mask) -> None:
    """Raise `InputError` unless `only_mask` contains at least `MIN_SOURCE_PATCHES` valid source patches."""
    name = f"the mask given as {format_argument('only')}"
    if not only_mask.any():
        raise InputError(f"{name} is empty; paint the source region white")
    bbox = compute_bbox(only_mask)
    source_mask = only_mask[bbox] & ~excluded_mask[bbox]
    if not source_mask.any():
        raise InputError(f"every pixel of {name} is in the hole or avoided, so there is nothing to copy from")
    if np.count_nonzero(find_valid_patches(source_mask)) < MIN_SOURCE_PATCHES:
        raise InputError(
            f"{name} is too thin to copy from; mark an area of at least {2 * PATCH_SIZE}x{2 * PATCH_SIZE} pixels"
        )


def pad_margins(image: ImageArray, extend: Margins | None, value: int = 0) -> ImageArray:
    """Pad `image` with `value` by the (top, right, bottom, left) margins in `extend`, if any."""
    if extend is None:
        return image
    top, right, bottom, left = extend
    return np.pad(image, [(top, bottom), (left, right), (0, 0)][: image.ndim], constant_values=value)


def _build_exemplar(source: ImageArray, photo: ImageArray) -> Exemplar:
    """Convert `source` to the channels and dtype of `photo`, and exclude its transparent and non-finite pixels."""
    from synth.imaging.color import convert_like

    source_mask = ~compute_transparency_mask(source) if has_alpha(source) else np.ones(source.shape[:2], bool)
    converted = np.atleast_3d(convert_like(source, None, photo, None))
    for image in (np.atleast_3d(source), converted):
        if image.dtype.kind == "f":
            source_mask &= np.isfinite(image).all(axis=2)
    return Exemplar([converted], source_mask)
