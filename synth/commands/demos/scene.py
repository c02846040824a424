"""Demo of scene completion: scene retrieval, compositing from a similar scene, and from a second view."""

import tempfile
from pathlib import Path

import numpy as np

import synth
from synth.commands.demos.candidates import overlay_checkerboard
from synth.commands.demos.presenter import DemoPresenter, downscale_to_short_side
from synth.completion.query_image import QueryImage
from synth.completion.roi import Roi
from synth.completion.scene_alignment import SceneAligner
from synth.completion.source_image import SourceImage
from synth.completion.views.feature_matching import FeatureMatcher
from synth.geometry.registration.spline_flow import Warp
from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.files import read_thumbnail
from synth.imaging.masks import read_mask
from synth.imaging.morphology import compute_bbox, compute_distance_transform
from synth.runtime.assets import ASSETS_DIRECTORY

_IMAGE_SIZE_PX = 540
_SEAM_COLOR = np.array([255, 64, 0], np.uint8)


def run(presenter: DemoPresenter, data: Path | None) -> None:
    """Print the lesson and save its plots. `data` is a directory of photos, or None for the bundled ones."""
    with tempfile.TemporaryDirectory() as temp_directory:  # a user's directory keeps its index for the next run
        library = synth.Library.build(data or ASSETS_DIRECTORY / "landscapes", None if data else temp_directory)
        path = library.search(_read_downscaled(ASSETS_DIRECTORY / "landscapes" / "ridge.jpg"), count=1)[0].path
        photo = _read_downscaled(path)
        y, x = np.indices(photo.shape[:2]) / np.reshape(photo.shape[:2], (2, 1, 1))
        hole_mask = np.hypot((y - 0.55) / 0.42, (x - 1) / 0.45) < 1
        _show_nearest_scenes(presenter, library, path, photo, hole_mask)
        _show_scene_transfer(presenter, photo, hole_mask, synth.complete(photo, hole_mask, library, count=5))
    if not data:
        presenter.print_paragraph(
            "(To have a scene that fits among so few, these two mountains were cropped from one photo.)"
        )
    _show_second_view(presenter)


def _read_downscaled(path: Path | str) -> ImageArray:
    """Read an 8-bit image whose shorter side is at most `_IMAGE_SIZE_PX`."""
    return downscale_to_short_side(read_thumbnail(path, _IMAGE_SIZE_PX)[0], _IMAGE_SIZE_PX)


def _warp_and_paste(
    photo: ImageArray, hole_mask: Mask, source: SourceImage, warp: Warp
) -> tuple[ImageArray, ImageArray]:
    """Return `source` warped to the photo's frame, and the photo with that pasted into the hole without blending."""
    full_roi = Roi(photo, hole_mask, (slice(0, hole_mask.shape[0]), slice(0, hole_mask.shape[1])), None)
    values, valid_mask = full_roi.warp_source(source.read(), warp)
    warped = overlay_checkerboard(full_roi.decode(values), ~valid_mask, 8)
    return warped, np.where(hole_mask[..., None], warped, photo)


def _show_nearest_scenes(
    presenter: DemoPresenter, library: synth.Library, path: Path, photo: ImageArray, hole_mask: Mask
) -> None:
    """Plot the library photos that are nearest to the masked photo, excluding the photo itself at `path`."""
    presenter.print_paragraph(
        "Inpainting can only copy what the photo shows, but other photos can provide new content. Each photo of "
        f"the library, here {len(library):,}, is one point: a GIST descriptor of 960 numbers that describe edge "
        "orientations and colors in each cell of a 4x4 grid. The query is the photo with the hole, and each cell "
        "is weighted by how much of it is known."
    )
    matches = [match for match in library.search(photo, hole_mask, count=6) if match.path != path][:5]
    neighbors = [
        (f"{match.path.name}: distance {match.distance:.0f}", _read_downscaled(match.path)) for match in matches
    ]
    captioned_images = [("The query", overlay_checkerboard(photo, hole_mask, 8)), *neighbors]
    presenter.save_image_grid(
        "nearest", "Whole photos have nearest neighbors too", "The photo itself is excluded.", captioned_images
    )


def _show_scene_transfer(
    presenter: DemoPresenter, photo: ImageArray, hole_mask: Mask, results: list[synth.Completion]
) -> None:
    """Plot the steps of the best completion that uses another scene."""
    result = next((result for result in results if result.kind == "borrowed"), None)
    if result is None or result.source is None:
        presenter.print_paragraph("No other scene in this library fits that hole.")
        return
    presenter.print_paragraph(
        "A second search aligns each scene, scaled and mirrored, with a band around the hole. A graph cut then "
        "finds the seam along which the two images differ least, and Poisson blending matches the lighting. The "
        "patch solver can also resynthesize the source's layout with the photo's texture. Hays and Efros searched "
        "two million photos, and found ten thousand too few: expect less of a small library."
    )
    source = SourceImage(result.source)
    warp = SceneAligner(QueryImage(photo, hole_mask, None), compute_bbox(hole_mask)).align(source).warp
    warped, pasted = _warp_and_paste(photo, hole_mask, source, warp)
    baseline_fill = synth.fill(photo, hole_mask).image
    # Morphological closing of the gaps where both results agree by chance.
    seam_distance = compute_distance_transform(
        compute_distance_transform((result.image == baseline_fill).all(axis=2)) < 4
    )
    steps = [
        (f"The source, {Path(result.source).name}, aligned", warped),
        ("Pasted without blending", pasted),
        ("The seam", np.where(((seam_distance > 0) & (seam_distance < 3))[..., None], _SEAM_COLOR, result.image)),
        ("Borrowed: cut and blended", result.image),
        *[("Reworked by the patch solver", other.image) for other in results if other.kind == "reworked"][:1],
        ("From the photo itself", baseline_fill),
    ]
    presenter.save_image_grid("borrowed", "A similar scene provides the missing content", "Align, cut, blend.", steps)


def _show_second_view(presenter: DemoPresenter) -> None:
    """Plot the completion of a bundled photo from a second view of the same scene."""
    directory = ASSETS_DIRECTORY / "photos"
    photo, source = _read_downscaled(directory / "stream.jpg"), SourceImage(directory / "stream_other.jpg")
    hole_mask = read_mask(directory / "stream_mask.png", photo.shape).mask
    view = FeatureMatcher(QueryImage(photo, hole_mask, None)).register(source)
    assert view is not None
    presenter.print_paragraph(
        "A personal library is most useful when it has a second shot of the same scene. Each corner feature of the "
        f"photo is matched to its nearest neighbor in each retrieved image. In this one, {view.inlier_count} of the "
        "matches agree on one perspective transform (a homography), which does not happen for an unrelated scene, "
        "so the true background behind the flower is restored. (This pair is simulated from one photo.)"
    )
    steps = [
        ("Before", photo),
        ("The second shot", _read_downscaled(source.source_id)),
        ("Registered and pasted without blending", _warp_and_paste(photo, hole_mask, source, view.warps[0])[1]),
        ("After: blended to match the lighting", synth.complete(photo, hole_mask, donors=[source.source_id])[0].image),
    ]
    presenter.save_image_grid(
        "second-shot", "A second shot restores the true background", "Match corners, warp, blend.", steps, 2
    )
