"""`synth.grow` and `synth.tile`: texture synthesis, and making an image tileable."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from synth.imaging.arrays import ImageLike
from synth.runtime.errors import InputError, format_argument
from synth.runtime.limits import MAX_WINDOW_SIZE, check_image_size
from synth.runtime.progress import ProgressCallback, ignore_progress
from synth.runtime.validation import check_choice, check_integer, check_integers, check_options
from synth.texture import strips
from synth.texture.canvas import Canvas
from synth.texture.examples import ExampleSet, MapLike, MapsLike, build_example_set
from synth.texture.guide_maps import GuideLike, build_guide_maps, check_guide_target
from synth.texture.indexing import Shape, WrapAxes
from synth.texture.periodicity import PeriodFit, find_example_lattice, fit_periods_by_crop, fit_periods_by_stretch
from synth.texture.quilting.layout import QuiltPlan
from synth.texture.quilting.quilt import quilt_guided_texture, quilt_texture, quilt_tile_borders
from synth.texture.result import Grown, render_canvas
from synth.texture.stretch import Stretch

_DEFAULT_WINDOW_SIZE_PX = 15
_MIN_TILE_SIZE_PX = 16


def grow(
    example: MapsLike,
    shape: Sequence[int] | None = None,
    *,
    seed: int = 0,
    method: Literal["patches", "efros-leung"] = "patches",
    window: int | None = None,
    tile: bool | Literal["x", "y"] = False,
    blend: bool = True,
    stretch: bool = True,
    border_seed: int | None = None,
    maps: Sequence[MapsLike] = (),
    mirror: bool = False,
    turn: bool = False,
    avoid: ImageLike | Sequence[ImageLike | None] | None = None,
    flatten: bool = False,
    guide: GuideLike | None = None,
    like: ImageLike | None = None,
    strength: float | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Grown:
    """Synthesize a texture from one or more examples.

    Parameters
    ----------
    example : (h, w) or (h, w, C) array, Pillow image or NormalMap, or a list of them
        uint8, uint16 or float. Several examples are mixed in equal proportions and must match in channels and dtype.
    shape : (height, width), optional
        Output shape. Defaults to twice the example's shape, or to the guide's shape. A strip keeps its height.
    seed : int, default 0
        Random seed.
    method : {"patches", "efros-leung"}, default "patches"
        Patch quilting with graph-cut seams [1]_ [2]_, or per-pixel non-parametric sampling [3]_.
    window : int, optional
        Size of a patch, or of the Efros-Leung window, in pixels. By default it is derived from the example.
    tile : bool or {"x", "y"}, default False
        Make the result tile seamlessly, along both axes or along one.
    blend : bool, default True
        Blend the seams in the gradient domain [4]_. If False, every output pixel is an exact copy of an example pixel.
        Efros-Leung results, images with few colors, label maps and images with binary alpha are never blended.
    stretch : bool, default True
        Allow stretching a periodic pattern to an integer number of periods per tile, and a cutout to fit a strip.
    border_seed : int, optional
        Tiles with the same `border_seed` that differ only in `seed` have identical borders and are interchangeable.
    maps : list, optional
        Additional maps of the material, such as normals and height. Each is an image of the example's size, or a
        list with one for each example.
    mirror, turn : bool, default False
        Also sample from the example flipped horizontally (`mirror`) or rotated by multiples of 90 degrees (`turn`).
    avoid : (h, w) mask, or a list with one for each example, optional
        Pixels that are excluded from sampling.
    flatten : bool, default False
        Correct uneven illumination in the example first.
    guide : (from, to), optional
        A label map or grayscale map of the example, and the corresponding map of the output.
    like : image, optional
        Target image for texture transfer.
    strength : float, default 0.5
        Weight of `guide` or `like` relative to the seam cost, from 0 to 1.
    progress : callable, optional
        Called with the completed fraction. An exception raised by it cancels the synthesis.

    Returns
    -------
    Grown
        `image` has shape `(height, width)` and the example's channels and dtype.

    References
    ----------
    .. [1] A. Efros and W. Freeman, "Image quilting for texture synthesis and transfer", SIGGRAPH 2001.
    .. [2] V. Kwatra, A. Schödl, I. Essa, G. Turk and A. Bobick, "Graphcut textures", SIGGRAPH 2003.
    .. [3] A. Efros and T. Leung, "Texture synthesis by non-parametric sampling", ICCV 1999.
    .. [4] P. Pérez, M. Gangnet and A. Blake, "Poisson image editing", SIGGRAPH 2003.

    Examples
    --------
    >>> example = np.random.default_rng(0).integers(256, size=(40, 40), dtype=np.uint8)
    >>> grown = grow(example, (60, 90))
    >>> grown.image.shape, np.array_equal(grown.source_map.apply(example), grown.image)
    ((60, 90), True)
    """
    seed, wrap, guide_target = check_integer(seed, "seed", 0), _parse_wrap_axes(tile), check_guide_target(guide, like)
    is_guided = guide_target is not None
    if strength is not None and not is_guided:
        raise InputError("strength requires the guide or like argument")
    requested_shape = None if shape is None else _check_shape(shape)
    check_choice(method, "method", ("patches", "efros-leung"))
    check_options(progress, blend=blend, stretch=stretch, mirror=mirror, turn=turn, flatten=flatten)
    if border_seed is not None:
        border_seed = check_integer(border_seed, "border_seed", 0)
        if not any(wrap) or is_guided or method != "patches":
            raise InputError(f"border_seed requires {format_argument('tile', True)}, the patches method and no guide")
    examples = build_example_set(example, maps, avoid, mirror=mirror, turn=turn)
    if window is not None:
        window = _check_window_size(window, method, min(examples.min_shape))
    if method == "efros-leung" and (is_guided or len(examples.materials) > 1):
        raise InputError("efros-leung supports one example and no guide; use the patches method instead")
    axis = None if is_guided or method != "patches" else strips.detect_strip_axis(examples, requested_shape, wrap)
    shape = requested_shape or _check_shape(
        compute_default_shape(examples.shapes[0], axis) if guide_target is None else guide_target.shape[:2]
    )
    plan = QuiltPlan(shape, wrap, blend, window, is_guided, axis, border_seed)
    if method == "patches":
        plan.choose_patch_shape(examples)  # validates the patch count before any expensive work
    examples = examples.flatten_examples() if flatten else examples

    if method == "efros-leung":
        from synth.texture.efros_leung import synthesize_efros_leung

        window = window or max(3, min(_DEFAULT_WINDOW_SIZE_PX, min(examples.min_shape) // 2 | 1))
        result = render_canvas(synthesize_efros_leung(examples, shape, wrap, window, seed, progress), examples)
    elif guide_target is not None:
        guide_maps = build_guide_maps(examples, shape, guide, guide_target, strength)
        result = render_canvas(quilt_guided_texture(examples, plan, guide_maps, seed, progress), examples)
    else:
        result = _grow_patches(strips.align_mirror_to_strip(examples, axis), plan, stretch, seed, progress)
    progress(1)
    return result


def _grow_patches(
    examples: ExampleSet, plan: QuiltPlan, may_stretch: bool, seed: int, progress: ProgressCallback
) -> Grown:
    """Quilt the examples, or scatter a sprite along a strip.

    With `may_stretch`, a cutout is first scaled to the strip, or a periodic pattern to an integer period count per
    tile.
    """
    axis, example_shape, is_sprite = plan.strip_axis, examples.shapes[0], strips.is_sprite(examples, plan.strip_axis)
    stretch, lattice, warnings = None, None, []
    if axis is not None and may_stretch and strips.is_cutout(examples) and example_shape[axis] != plan.shape[axis]:
        scale = plan.shape[axis] / example_shape[axis]
        stretch = Stretch.from_matrix(scale * np.eye(2), example_shape, plan.blend)
        warnings = [f"The cutout was scaled to {scale:.0%} to fit the strip."] if stretch else []
    elif any(plan.wrap) and not is_sprite:
        lattice = find_example_lattice(examples, axis)
        if lattice and may_stretch:
            stretch, lattice = fit_periods_by_stretch(lattice, example_shape, plan.shape, plan.wrap, plan.blend)
            warnings = _format_period_notes(stretch)
    examples = examples.apply_stretch(stretch)
    if axis is not None and is_sprite and examples.shapes[0][axis] == plan.shape[axis]:
        canvas = strips.scatter_sprites(examples, axis, plan.shape, seed, plan.border_seed)
    else:
        canvas = quilt_texture(examples, plan, lattice, seed, progress)
    return render_canvas(canvas, examples, stretch, warnings)


def _format_period_notes(stretch: Stretch | None, crop_shape: Shape | None = None) -> list[str]:
    """Return a list with one note on how a periodic pattern was cropped and stretched, or [] if it is unchanged."""
    adjustments = [f"cropped to {crop_shape[1]}x{crop_shape[0]}"] if crop_shape else []
    adjustments += [stretch.format_summary()] if stretch else []
    return [f"The pattern was {' and '.join(adjustments)}, so that whole periods fit."] if adjustments else []


def compute_default_shape(example_shape: Sequence[int], strip_axis: int | None) -> list[int]:
    """Double `example_shape` along every axis except `strip_axis`."""
    return [size if axis == strip_axis else 2 * size for axis, size in enumerate(example_shape)]


def _parse_wrap_axes(tile: bool | str) -> WrapAxes:
    """Convert the `tile` argument to (wrap_y, wrap_x)."""
    check_choice(tile, "tile", (True, False, "x", "y"))
    return tile in (True, "y"), tile in (True, "x")


def _check_shape(shape: Sequence[int]) -> Shape:
    """Return `shape` as (height, width). Raise unless it is two positive integers within the size limit."""
    height, width = check_integers(shape, "shape", ("height", "width"), 1)
    check_image_size(height, width, "the result")
    return height, width


def _check_window_size(window: int, method: str, min_example_size: int) -> int:
    """Return the size `window` as an integer. Raise `InputError` if it is invalid for `method` or the examples."""
    window = check_integer(window, "window", 3)
    if method == "efros-leung" and (window % 2 == 0 or window > MAX_WINDOW_SIZE):
        raise InputError(f"an Efros-Leung window must be odd and <= {MAX_WINDOW_SIZE}, got {window}")
    if window > min_example_size:
        raise InputError(f"a window of {window} does not fit in an example whose shorter side is {min_example_size}")
    return window


def tile(
    picture: MapLike,
    *,
    axis: Literal["x", "y"] | None = None,
    seed: int = 0,
    blend: bool = True,
    stretch: bool = True,
    maps: Sequence[MapLike] = (),
    mirror: bool = False,
    turn: bool = False,
    avoid: ImageLike | None = None,
    flatten: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Grown:
    """Make an image tile seamlessly by quilting patches over its borders.

    A periodic pattern is first cropped to an integer number of periods, and deskewed if it is slightly slanted. Apart
    from that and `flatten`, only pixels within one eighth of the image size from a border change.

    Parameters
    ----------
    picture : (H, W) or (H, W, C) array, Pillow image or NormalMap
        uint8, uint16 or float, at least 16 pixels along each axis.
    axis : {"x", "y"}, optional
        Tile along this axis only. By default, along both axes.
    stretch : bool, default True
        If False, a periodic pattern is neither cropped nor stretched, and may be discontinuous at the border.
    avoid : (H, W) mask, optional
        Pixels that must not be copied to the borders.
    seed, blend, maps, mirror, turn, flatten, progress
        As for `grow`.

    Returns
    -------
    Grown
        `image` has the channels and dtype of `picture`, and its shape unless `notes` reports a crop.

    Examples
    --------
    >>> picture = np.random.default_rng(0).random((64, 64))
    >>> np.array_equal(tile(picture).image[8:-8, 8:-8], picture[8:-8, 8:-8])
    True
    """
    seed = check_integer(seed, "seed", 0)
    check_choice(axis, "axis", ("x", "y", None))
    check_options(progress, blend=blend, stretch=stretch, mirror=mirror, turn=turn, flatten=flatten)
    examples, wrap = build_example_set(picture, maps, avoid, mirror=mirror, turn=turn), _parse_wrap_axes(axis or True)
    if len(examples.materials) > 1:
        raise InputError("tile takes one image; use grow with tile=True to mix several")
    (input_shape,) = examples.shapes
    check_min_tile_size(input_shape, "the picture")
    strip_axis = strips.detect_strip_axis(examples, input_shape, wrap)
    examples = strips.align_mirror_to_strip(examples.flatten_examples() if flatten else examples, strip_axis)
    if strips.is_sprite(examples, strip_axis):  # a sprite is transparent at both ends, so it already tiles
        canvas = Canvas(input_shape, wrap)
        canvas.index[:] = np.arange(canvas.index.size).reshape(input_shape)
        result = render_canvas(canvas, examples)
    else:
        lattice = find_example_lattice(examples, strip_axis) if stretch else None
        shape, fit = (
            fit_periods_by_crop(lattice, input_shape, wrap, blend) if lattice else (input_shape, PeriodFit(None, None))
        )
        warnings = _format_period_notes(fit.stretch, shape if shape != input_shape else None)
        examples, plan = examples.apply_stretch(fit.stretch), QuiltPlan(shape, wrap, blend, strip_axis=strip_axis)
        result = render_canvas(
            quilt_tile_borders(examples, plan, fit.lattice, seed, progress), examples, fit.stretch, warnings
        )
    progress(1)
    return result


def check_min_tile_size(shape: Sequence[int], name: str) -> None:
    """Raise `InputError` if the image called `name` is too small to tile."""
    if min(shape[:2]) < _MIN_TILE_SIZE_PX:
        raise InputError(
            f"{name} is {shape[1]}x{shape[0]}; to tile, width and height must be at least {_MIN_TILE_SIZE_PX}"
        )
