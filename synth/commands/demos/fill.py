"""Demo of object removal by inpainting: the nearest neighbors of one patch, and the result."""

from pathlib import Path

import numpy as np

import synth
from synth.commands.demos import candidates
from synth.commands.demos.presenter import DemoPresenter, downscale_to_short_side, read_display_image
from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.masks import read_mask
from synth.imaging.morphology import compute_bbox, expand_bbox
from synth.imaging.poisson import solve_laplace
from synth.neighbors.patches.windows import compute_window_sums
from synth.runtime.assets import ASSETS_DIRECTORY
from synth.runtime.errors import InputError

_SEARCH_IMAGE_SIZE_PX = 400  # short side of the photo in the candidates figure, at which a patch is visible
_PATCH_SIZE_PX = 25
_MAX_TRIED_PATCHES = 20


def run(presenter: DemoPresenter, data: Path | None) -> None:
    """Print the lesson and save its plots. `data` is a photo with a mask next to it, or None for the bundled one."""
    path = data or ASSETS_DIRECTORY / "photos" / "trail.jpg"
    photo = read_display_image(path)
    hole_mask = read_mask(path.with_name(f"{path.stem}_mask.png"), photo.shape).mask
    if not hole_mask.any():
        raise InputError(f"the mask of {path} is empty, so there is nothing to show")
    filled = synth.fill(photo, hole_mask).image
    presenter.print_paragraph(
        f"To remove an object from a photo, mask it; here that makes a hole of {hole_mask.mean():.0%} of the image. "
        "Filling the hole is called inpainting, and the rest of the photo is the training set. A patch on the "
        "hole's boundary is partly known, so we can search for its nearest neighbors. Their remaining pixels "
        "predict what is in the hole."
    )
    small_hole_mask = downscale_to_short_side(hole_mask.astype(np.uint8) * 255, _SEARCH_IMAGE_SIZE_PX) > 64
    _show_patch_matches(presenter, downscale_to_short_side(photo, _SEARCH_IMAGE_SIZE_PX), small_hole_mask)
    presenter.print_paragraph(
        "`synth fill` finds a neighbor for every patch in the hole, lets the overlapping patches vote on each "
        "pixel, and repeats, from a coarse copy of the photo up to full resolution. Smooth interpolation from the "
        "boundary has the right colors but no texture; patches provide both. They are only copied, so they cannot "
        "create content that is nowhere else in the photo."
    )
    rows, columns = bbox = compute_bbox(hole_mask)
    bbox = expand_bbox(bbox, max(rows.stop - rows.start, columns.stop - columns.start) // 2, hole_mask.shape)
    smooth = solve_laplace(photo[bbox], hole_mask[bbox]).round().clip(0, 255).astype(np.uint8)
    square_size = max(smooth.shape) // 60 + 1
    steps = [
        ("Before", photo[bbox]),
        ("The hole", candidates.overlay_checkerboard(photo[bbox], hole_mask[bbox], square_size)),
        ("Smooth interpolation", smooth),
        ("After: filled from nearest neighbors", filled[bbox]),
    ]
    presenter.save_image_grid(
        "result",
        "The rest of the photo provides the patches for the hole",
        "No pixel outside the hole changes.",
        steps,
        2,
    )


def _show_patch_matches(presenter: DemoPresenter, photo: ImageArray, hole_mask: Mask) -> None:
    """Plot one partially known patch on the hole's boundary, and its nearest neighbors."""

    def crop_patch(values: ImageArray, corner: ImageArray) -> ImageArray:
        """Return the patch of `values` whose top-left pixel is `corner` = (y, x)."""
        return values[corner[0] : corner[0] + _PATCH_SIZE_PX, corner[1] : corner[1] + _PATCH_SIZE_PX]

    hole_fractions = compute_window_sums(hole_mask, (_PATCH_SIZE_PX, _PATCH_SIZE_PX)) / _PATCH_SIZE_PX**2
    boundary_corners = np.argwhere((hole_fractions > 0.25) & (hole_fractions < 0.5))
    if not len(boundary_corners) or hole_fractions.min() > 0:
        raise InputError("the photo has too little known area around its hole for this demo")

    def find_matches(corner: ImageArray) -> candidates.WindowMatches:
        """Return the best matches outside the hole for the known pixels of the patch at `corner`."""
        return candidates.find_best_windows(
            photo, ~hole_mask, crop_patch(photo, corner), ~crop_patch(hole_mask, corner), min_distance_px=_PATCH_SIZE_PX
        )

    # Choose a patch with high contrast and close matches.
    trials = [
        (corner, find_matches(corner))
        for corner in boundary_corners[:: len(boundary_corners) // _MAX_TRIED_PATCHES + 1]
    ]
    corner, matches = max(
        trials, key=lambda pair: pair[1].template[pair[1].known_mask].std(axis=0).mean() - pair[1].rms_errors.mean()
    )
    masked_photo = candidates.overlay_checkerboard(photo, hole_mask, 4)
    with candidates.create_match_plot(
        presenter,
        masked_photo,
        matches,
        caption="The photo and its hole",
        headline="A boundary patch and its nearest neighbors",
        subtitle=(
            "The query (white, marked ?) is on the boundary. Only its known pixels are compared. Errors are on a scale "
            "of 0 to 255."
        ),
    ) as panels:
        candidates.draw_window_outline(panels[0], corner, _PATCH_SIZE_PX, "white", "?")
