"""Completion from similar scenes: by direct compositing, or as a guide for patch-based inpainting."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from synth.completion.compositing.blending import blend_scene
from synth.completion.compositing.color_transfer import match_scene_appearance
from synth.completion.context import MIN_SOURCE_COVERAGE, OBJECT_PRESENT_REASON, CompletionContext
from synth.completion.result import Completion
from synth.completion.retrieval import SceneMatch
from synth.imaging.arrays import ImageArray, Mask, get_white_level, has_alpha
from synth.inpainting.api import Filled, inpaint
from synth.materials.normal_maps import TextureMap
from synth.runtime.threads import parallel_map

_MAX_LAYOUT_DISTANCE_RATIO = 0.7  # a layout-only result's distance to the layout, relative to that of the baseline fill
_MIXED_GUIDED_LEVEL_COUNT = 1  # pyramid levels guided by the layout when the scenes' patches may be copied
_LAYOUT_GUIDED_LEVEL_COUNT = 3  # the same when they may not


@dataclass
class WarpedScene:
    """A similar scene warped onto each ROI and color-matched to the photo."""

    context: CompletionContext
    scene: SceneMatch
    roi_images: list[ImageArray]
    valid_masks: list[Mask]  # pixels that the scene covers without showing the removed object
    boundary_errors: list[float]  # one per ROI

    @property
    def is_pasteable(self) -> bool:
        """Whether the scene's pixels may be copied. A low-resolution source gives only a layout, unless explicit."""
        return self.scene.is_sharp or self.scene.source_image.is_explicit

    @cached_property
    def composite(self) -> tuple[ImageArray, Mask]:
        """The baseline fill with the scene blended over it, and the mask of replaced pixels."""
        context = self.context
        baseline = context.baseline_fill.image
        image, replaced_mask = baseline.copy(), np.zeros_like(context.hole_mask)
        for roi, roi_image, valid_mask in zip(context.rois, self.roi_images, self.valid_masks, strict=True):
            blended, replaced_mask[roi.bbox] = blend_scene(
                roi, roi.encode(roi_image), valid_mask, context.band_width_px, baseline
            )
            np.copyto(np.atleast_3d(image)[roi.bbox], blended, where=replaced_mask[roi.bbox][..., None])
        return image, replaced_mask

    def load_patch_source(self) -> ImageArray:
        """Return the image to copy patches from: all of an explicit source, otherwise its largest ROI."""
        if self.scene.source_image.is_explicit:
            return self.scene.source_image.read_like(self.context.image, self.context.profile)
        return max(self.roi_images, key=lambda image: image.size)


def warp_scene(context: CompletionContext, scene: SceneMatch) -> WarpedScene | None:
    """Warp `scene` onto each ROI. Return None if it is unreadable, mostly transparent or covers too little."""
    if (picture := context.read_source(scene.source_image)) is None:
        return None
    if not scene.source_image.is_explicit and _is_cutout(picture.pixels):
        context.rejection_reasons[scene.source_image] = "it is mostly transparent"
        return None

    def warp_roi(index: int) -> tuple[ImageArray, Mask, Mask, float]:
        """Return one ROI's warped image, full-resolution and coarse valid masks, and boundary error."""
        roi = context.rois[index]
        values, covered_mask = roi.warp_source(picture, scene.warp)
        match_scene_appearance(roi, values, covered_mask)
        coarse = roi.downscale(values, covered_mask)
        excluded_mask = context.presence_detectors[index].detect(coarse, is_registered=False)
        valid_mask = covered_mask & (roi.upscale(excluded_mask, roi.bbox) == 0)
        return (
            roi.decode(values),
            valid_mask,
            coarse.known_mask & ~excluded_mask,
            context.boundary_scorers[index].compute_error(coarse),
        )

    roi_images, valid_masks, coarse_valid_masks, errors = map(
        list, zip(*parallel_map(warp_roi, range(len(context.rois))), strict=True)
    )
    if context.compute_hole_coverage(coarse_valid_masks) < MIN_SOURCE_COVERAGE:
        context.rejection_reasons[scene.source_image] = OBJECT_PRESENT_REASON + ", or is transparent there" * has_alpha(
            picture.pixels
        )
        return None
    return WarpedScene(context, scene, roi_images, valid_masks, errors)


def complete_by_pasting(warped: WarpedScene) -> Completion | None:
    """Return the blended scene as a result, or None if it covers too little of the hole."""
    image, replaced_mask = warped.composite
    if np.mean(replaced_mask[warped.context.hole_mask]) < MIN_SOURCE_COVERAGE:
        return None
    return warped.context.build_result(
        "borrowed", image, replaced_mask, [warped.scene.source_image], warped.scene.is_good_fit
    )


def complete_from_mixed_patches(scenes: Sequence[WarpedScene]) -> Completion | None:
    """Inpaint with the first scene's layout, using patches of the photo and of all `scenes`.

    Returns None if no scene contributes at least `MIN_SOURCE_COVERAGE`.
    """
    context = scenes[0].context
    filled = _inpaint_with_guide(
        scenes[0], _MIXED_GUIDED_LEVEL_COUNT, [warped.load_patch_source() for warped in scenes]
    )
    if max(filled.lent) < MIN_SOURCE_COVERAGE:
        return None
    used_sources = [scenes[index].scene.source_image for index in np.argsort(filled.lent)[::-1] if filled.lent[index]]
    return context.build_result("reworked", filled.image, context.hole_mask, used_sources, scenes[0].scene.is_good_fit)


def complete_from_layout(warped: WarpedScene) -> Completion | None:
    """Inpaint with the scene's layout and the photo's texture. Return None if the layout is not followed."""
    context, (layout, replaced_mask) = warped.context, warped.composite
    image, layout_mask = (
        _inpaint_with_guide(warped, _LAYOUT_GUIDED_LEVEL_COUNT, context.fallback_sources).image,
        replaced_mask & context.hole_mask,
    )
    result_distance, baseline_distance = (
        abs(result[layout_mask].astype(np.float32) - layout[layout_mask]).sum()
        for result in (image, context.baseline_fill.image)
    )
    return (
        context.build_result(
            "reworked", image, context.hole_mask, [warped.scene.source_image], warped.scene.is_good_fit
        )
        if result_distance < _MAX_LAYOUT_DISTANCE_RATIO * baseline_distance
        else None
    )


def _inpaint_with_guide(warped: WarpedScene, guided_level_count: int, sources: Sequence[ImageArray]) -> Filled:
    """Run inpainting with the composite of `warped` as the guide at `guided_level_count` pyramid levels.

    `sources` are additional images to copy patches from.
    """
    context = warped.context
    guide_image = context.image.copy()
    guide_image[context.hole_mask] = warped.composite[0][context.hole_mask]
    return inpaint(
        [TextureMap(guide_image)],
        context.hole_mask,
        context.constraints._replace(lines=None),
        guided_level_count=guided_level_count,
        seed=context.seed,
        sources=sources,
        progress=context.progress,
    )[0]


def _is_cutout(image: ImageArray) -> bool:
    """Return whether `image` is mostly transparent, like the layer output of an earlier fill."""
    return has_alpha(image) and bool(np.median(image[..., -1]) < get_white_level(image) / 2)
