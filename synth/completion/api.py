"""Scene completion: fill a hole with a region of another photograph (Hays and Efros 2007)."""

import os
from collections.abc import Sequence

from synth.completion.compositing.blending import compute_default_band_width
from synth.completion.context import CompletionContext
from synth.completion.library.search import Library
from synth.completion.ranking import compute_ranked_completions
from synth.completion.result import Completion
from synth.completion.source_image import SourceImageLike, load_explicit_sources
from synth.imaging.arrays import ImageLike, as_image_array
from synth.inpainting.api import Margins, fill_alternatives, pad_margins, prepare_constraints, prepare_image_and_hole
from synth.runtime.errors import InputError
from synth.runtime.progress import ProgressCallback, ignore_progress
from synth.runtime.validation import check_integer, check_options, check_path


def complete(
    photo: ImageLike,
    mask: ImageLike | None = None,
    library: Library | str | os.PathLike[str] | None = None,
    *,
    count: int = 1,
    donors: Sequence[SourceImageLike] = (),
    band: int | None = None,
    profile: bytes | None = None,
    original: ImageLike | None = None,
    seed: int = 0,
    expand: int = 0,
    invert_mask: bool = False,
    avoid: ImageLike | None = None,
    lines: ImageLike | None = None,
    only: ImageLike | None = None,
    extend: Margins | None = None,
    maps: Sequence[ImageLike] = (),
    progress: ProgressCallback = ignore_progress,
) -> list[Completion]:
    """Fill a hole from other photos: other views of the same scene, or similar scenes.

    All candidates, including inpainting from the photo alone, are ranked by how well they predict the known pixels
    around the hole.

    Parameters
    ----------
    photo : (H, W) or (H, W, C) array, or Pillow image
    mask : (H, W) array or Pillow image, optional
        True or white where to fill. By default, the photo's transparent part.
    library : Library or path, optional
        Photos to search. A path is passed to `Library.load`.
    count : int, default 1
        The number of results.
    donors : list of paths or images, optional
        Source images that are always tried. Arrays are assumed to be in the photo's color space.
    band : int, optional
        Maximum distance in pixels by which the seam may move outside the mask. By default 1.5% of the longer side, or
        the largest hole radius if that is smaller.
    profile : bytes, optional
        The photo's ICC profile, to which files are converted.
    original : image with the shape and dtype of `photo`, optional
        The photo before earlier fills. Objects that those fills removed are not restored either.
    seed, expand, invert_mask, avoid, lines, only, extend, maps, progress
        As for `fill`. `avoid`, `lines` and `only` constrain what is copied from the photo itself.

    Returns
    -------
    list of Completion
        `count` results, best first. Each `image` has the dtype and shape of `photo`, plus the `extend` margins.

    References
    ----------
    J. Hays and A. A. Efros, "Scene completion using millions of photographs", SIGGRAPH 2007.

    Examples
    --------
    >>> from synth.imaging.files import read_picture
    >>> from synth.runtime.assets import ASSETS_DIRECTORY
    >>> directory = ASSETS_DIRECTORY / "photos"
    >>> photo, mask = (read_picture(directory / name).pixels for name in ("stream.jpg", "stream_mask.png"))
    >>> (best,) = complete(photo, mask, donors=[directory / "stream_other.jpg"])
    >>> best.kind, best.source.name
    ('second shot', 'stream_other.jpg')
    """
    count, seed = check_integer(count, "count"), check_integer(seed, "seed", 0)
    band = None if band is None else check_integer(band, "band", 0)
    check_options(progress, invert_mask=invert_mask)
    if not isinstance(library, Library | None):
        library = check_path(library, "library")
    explicit_sources = load_explicit_sources(donors, "donors", profile)
    if (not isinstance(maps, Sequence) or maps) and (explicit_sources or library is not None):
        raise InputError("maps cannot be combined with donors or library: other photos have no material maps")
    if library is None and not explicit_sources:
        fills = fill_alternatives(
            photo,
            mask,
            count,
            seed=seed,
            expand=expand,
            invert_mask=invert_mask,
            avoid=avoid,
            only=only,
            lines=lines,
            extend=extend,
            maps=maps,
            progress=progress,
        )
        return [Completion(filled.image, filled.hole, filled.maps) for filled in fills]

    photo = as_image_array(photo, "the photo")
    image, hole_mask = prepare_image_and_hole(photo, mask, expand=expand, invert_mask=invert_mask, extend=extend)
    if not hole_mask.any():
        return [Completion(image.copy(), hole_mask) for _ in range(count)]
    constraints = prepare_constraints(photo, hole_mask, extend, avoid, only, lines)
    original_image = image
    if original is not None:
        original_image = as_image_array(original, "the original")
        if (original_image.shape, original_image.dtype) != (photo.shape, photo.dtype):
            raise InputError(
                f"original must have the shape and dtype of photo, {photo.shape} {photo.dtype}, "
                f"got {original_image.shape} {original_image.dtype}"
            )
        original_image = pad_margins(original_image, extend)
    if isinstance(library, str | os.PathLike):
        library = Library.load(library)
    context = CompletionContext(
        image,
        hole_mask,
        original_image,
        profile,
        compute_default_band_width(hole_mask) if band is None else band,
        seed,
        constraints,
        explicit_sources,
        progress,
    )
    results = compute_ranked_completions(context, library, count)
    progress(1.0)
    return results
