"""Removal of moving objects from the first frame of a burst (after Agarwala et al. 2004)."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from synth.completion.burst.alignment import COMPARISON_SIZE_PX, AlignedFrame, BurstAligner
from synth.completion.burst.change_detection import ChangeDetector
from synth.completion.burst.moving_objects import MovingObject, find_moving_objects
from synth.completion.result import Cleared
from synth.completion.roi import Roi
from synth.completion.source_image import SourceImageLike, load_explicit_sources
from synth.completion.views.compositor import Compositor, RegionCandidate
from synth.completion.views.piecewise_alignment import PiecewiseAligner
from synth.imaging.arrays import ImageLike, Mask, as_image_array
from synth.imaging.files import Picture
from synth.imaging.interpolation import Resampling, resize
from synth.imaging.masks import as_mask
from synth.imaging.morphology import BBox, dilate, expand_bbox, get_bbox_shape
from synth.runtime.errors import InputError, format_argument
from synth.runtime.progress import ProgressCallback, ignore_progress, scale_progress
from synth.runtime.threads import parallel_map
from synth.runtime.validation import check_options

_MIN_FRAME_COUNT = 3  # two frames cannot form a majority
_OBJECT_MARGIN_PX = 3  # replaced around an object; this and the next two are at the comparison scale
_SEAM_BAND_PX = 5  # in which the seam may move
_REGISTRATION_CONTEXT_PX = 24
_MAX_LOADED_FRAMES = 2  # at full resolution
_PROGRESS_AFTER_ALIGNMENT = 0.45
_PROGRESS_AFTER_DETECTION = 0.6
_DIFFERENT_VIEW_REASON = "it does not show the same view"


class TooFewFramesError(InputError):
    """Fewer than three frames show the same view."""


def clear(
    photo: ImageLike,
    others: Sequence[SourceImageLike],
    *,
    keep: ImageLike | None = None,
    profile: bytes | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Cleared:
    """Remove moving objects from a photo, given two or more other handheld frames of the same view.

    Each object is replaced entirely, with its shadow, from a frame that shows the background there. All other pixels
    are unchanged.

    Parameters
    ----------
    photo : (H, W) or (H, W, C) array, or Pillow image
    others : list of paths or images
        The other frames, of any size. Arrays are assumed to be in the photo's color space. Files take less memory, as
        only two are held at a time.
    keep : (H, W) array or Pillow image, optional
        True or white where nothing may change, such as on the person who is posing.
    profile : bytes, optional
        The photo's ICC profile, to which files are converted.
    progress : callable, optional
        Called with the completed fraction. Raising from it cancels.

    Returns
    -------
    Cleared
        `.image` has the shape and dtype of `photo`. `.hole` and `.unclear` are (H, W) bool masks of the replaced pixels
        and of moving objects whose background no frame shows. `.dropped` lists the frames that do not show
        the same view.

    References
    ----------
    A. Agarwala et al., "Interactive digital photomontage", SIGGRAPH 2004.

    Examples
    --------
    >>> from synth.imaging.files import read_picture
    >>> from synth.runtime.assets import ASSETS_DIRECTORY
    >>> empty = read_picture(ASSETS_DIRECTORY / "landscapes" / "meadow.jpg").pixels
    >>> photo = empty.copy()
    >>> photo[200:240, 100:120] = (200, 30, 160)
    >>> result = clear(photo, [empty[4:, 6:], empty[:-5, :-3]])
    >>> bool(result.hole[200:240, 100:120].all()), bool(result.unclear.any())
    (True, False)
    """
    check_options(progress)
    image = as_image_array(photo, "the photo")
    keep_mask = (
        None
        if keep is None
        else as_mask(keep, image.shape, f"the mask given as {format_argument('keep')}", photo=image)
    )
    sources = load_explicit_sources(others, "others", profile, COMPARISON_SIZE_PX)
    _check_frame_count(len(sources), [])
    aligner = BurstAligner(image, profile)

    def align_frame(frame_index: int) -> AlignedFrame | None:
        progress(_PROGRESS_AFTER_ALIGNMENT * frame_index / len(sources))
        return aligner.align_frame(sources[frame_index])

    aligned = parallel_map(align_frame, range(len(sources)))
    frames = list(filter(None, aligned))
    rejected_ids = [source.source_id for source, frame in zip(sources, aligned, strict=True) if frame is None]
    _check_frame_count(len(frames), rejected_ids)

    reference = aligner.reference
    coarse_keep_mask = (
        np.zeros(reference.shape, bool) if keep_mask is None else resize(keep_mask, reference.shape, Resampling.BOX) > 0
    )
    detector = ChangeDetector(reference, [frame.warped for frame in frames])
    moving_objects, unclear_mask = find_moving_objects(detector, coarse_keep_mask)

    compositor = Compositor(image, round(_SEAM_BAND_PX / reference.transform[0, 0]), keep_mask)
    _replace_objects(
        compositor, moving_objects, frames, detector, profile, scale_progress(progress, _PROGRESS_AFTER_DETECTION, 1)
    )
    unclear_mask = _upsample_mask(dilate(unclear_mask, _OBJECT_MARGIN_PX), image.shape) & ~compositor.replaced_mask
    progress(1.0)
    return Cleared(
        compositor.image,
        compositor.replaced_mask,
        kind="second shot" if compositor.source_images else "photo",
        sources=tuple(source.source_id for source in compositor.source_images),
        fits=True,
        dropped=tuple((source_id, _DIFFERENT_VIEW_REASON) for source_id in rejected_ids),
        unclear=unclear_mask if keep_mask is None else unclear_mask & ~keep_mask,
    )


def _check_frame_count(other_count: int, rejected_ids: Sequence[object]) -> None:
    """Raise `TooFewFramesError` unless the reference and `other_count` other frames are enough.

    `rejected_ids` identifies the frames that show a different view, for the error message.
    """
    if 1 + other_count < _MIN_FRAME_COUNT:
        detail = f" (different view: {', '.join(map(str, rejected_ids))})" if rejected_ids else ""
        raise TooFewFramesError(
            f"motion detection needs at least 3 frames of the same view, got {1 + other_count}{detail}"
        )


def _replace_objects(
    compositor: Compositor,
    moving_objects: Sequence[MovingObject],
    frames: Sequence[AlignedFrame],
    detector: ChangeDetector,
    profile: bytes | None,
    progress: ProgressCallback,
) -> None:
    """Paste the background over each object, reading each frame once and re-registering it around each object."""
    shape, coarse_shape = compositor.image.shape, detector.reference.shape
    coarse_hole_mask = np.zeros(coarse_shape, bool)
    for moving_object in moving_objects:
        coarse_hole_mask[moving_object.bbox] |= dilate(moving_object.mask, _OBJECT_MARGIN_PX)
    remaining_mask = _upsample_mask(coarse_hole_mask, shape)

    def build_candidate(frame_index: int, picture: Picture, moving_object: MovingObject) -> RegionCandidate:
        """Register one frame around `moving_object`, and return it as a candidate for its part of the object."""
        context_bbox = expand_bbox(
            moving_object.bbox, _REGISTRATION_CONTEXT_PX + min(get_bbox_shape(moving_object.bbox)) // 8, coarse_shape
        )
        rows, columns = (
            slice(axis_slice.start * full_size // coarse_size, -(-axis_slice.stop * full_size // coarse_size))
            for axis_slice, full_size, coarse_size in zip(context_bbox, shape, coarse_shape, strict=False)
        )
        roi = Roi(compositor.image, remaining_mask, (rows, columns), profile)
        alignment = PiecewiseAligner(roi, max_planes=1).align(
            picture, [frames[frame_index].warp.approximate_by_homography(roi.bbox)]
        )
        target_mask = np.zeros(coarse_shape, bool)
        target_mask[moving_object.bbox] = dilate(moving_object.masks_by_frame[frame_index], _OBJECT_MARGIN_PX + 2)
        # The seam must avoid these pixels.
        obstacle_mask = (
            detector.difference_masks[frame_index] & ~coarse_hole_mask | detector.occluder_masks[frame_index]
        )
        is_target, is_obstacle = (
            _upsample_mask(mask, shape, roi.bbox, roi.coarse_factor) for mask in (target_mask, obstacle_mask)
        )
        return RegionCandidate(
            frames[frame_index].source_image, picture, alignment, (roi.coarse_hole_mask | is_obstacle) & ~is_target, 0.0
        )

    def build_frame_candidates(frame_index: int) -> list[RegionCandidate]:
        picture = frames[frame_index].source_image.read()
        return [
            build_candidate(frame_index, picture, moving_object)
            for moving_object in moving_objects
            if frame_index in moving_object.masks_by_frame
        ]

    frame_indices = sorted(
        {frame_index for moving_object in moving_objects for frame_index in moving_object.masks_by_frame}
    )
    for start in range(0, len(frame_indices), _MAX_LOADED_FRAMES):
        progress(start / len(frame_indices))
        compositor.paste_candidates(
            remaining_mask,
            list(chain(*parallel_map(build_frame_candidates, frame_indices[start : start + _MAX_LOADED_FRAMES]))),
        )


def _upsample_mask(mask: Mask, shape: tuple[int, ...], bbox: BBox = np.s_[:, :], stride: int = 1) -> Mask:
    """Upsample a comparison-scale mask to `shape`, returning every `stride`-th pixel of `bbox`."""
    rows, columns = (
        np.arange(full_size)[axis_slice][::stride] * coarse_size // full_size
        for axis_slice, full_size, coarse_size in zip(bbox, shape, mask.shape, strict=False)
    )
    return np.asarray(mask[:, columns][rows])
