"""Search for candidate warps: the offsets at which windows on the boundary band match the image (He and Sun 2012).

The search runs in several views. A translation in a rectified view of a plane is a repetition in perspective (Huang,
Kang, Ahuja and Kopf 2014), and a translation between a view and its mirror image is a reflection symmetry.
"""

from collections.abc import Sequence

import numpy as np
from numpy.linalg import norm

from synth.geometry.homography import make_scale_translation, project_points
from synth.geometry.points import rescale_points
from synth.imaging.arrays import Mask
from synth.imaging.contrast import normalize_local_contrast
from synth.imaging.filters import gaussian_blur
from synth.imaging.interpolation import interpolate_at
from synth.inpainting.structure.boundary_band import NOISE_STD, BoundaryBand
from synth.neighbors.patches.correlation import Correlator
from synth.neighbors.patches.windows import find_separated_minima
from synth.runtime.threads import parallel_map
from synth.runtime.types import Float32Array, Float64Array, IndexArray

_WINDOW_SIZE_PX = 18
_MAX_WINDOW_COUNT = 12
_MAX_SEARCH_RADIUS_PX = 80
_MIN_PEAK_DISTANCE_PX = 4
_IDENTITY_PEAK_COUNTS = (2, 6)  # offsets selected per window, and for the whole band
_WARPED_PEAK_COUNTS = (1, 3)


class _SearchView:
    """The search image warped by `homography`, over a square of `size` pixels whose top-left pixel is `corner`."""

    def __init__(self, image: Float32Array, homography: Float64Array, corner: Float64Array, size: int) -> None:
        self.homography = make_scale_translation(1, 1, *-corner) @ homography
        x = np.arange(size, dtype=np.float32)
        a, b, c = np.linalg.inv(self.homography).astype(np.float32).T[..., None, None]
        u, v, w = a * x + (b * x[:, None] + c)
        w = np.maximum(w, np.float32(1e-6))
        warped = interpolate_at(image, np.moveaxis(np.array([u, v]) / w + 1, 0, -1))  # `image` has a one-pixel border
        self.correlator, self.source_coverage = Correlator(warped[..., 0], _WINDOW_SIZE_PX), warped[..., 1]
        self.inverse_contrast = 1 / np.sqrt(warped[..., 2] + np.float32(0.2))


def find_candidate_warps(
    band: BoundaryBand, source_mask: Mask, hole_points: Float64Array, rectifications: Sequence[Float64Array]
) -> tuple[Float64Array, Float32Array]:
    """Find homographies that map the boundary band to similar content.

    `source_mask` is at the band's level. `hole_points` and the `rectifications` of the planes in the hole are at full
    resolution. Return the `(K, 3, 3)` homographies, also at full resolution, and the `(K, N)` distances from each one's
    matched window to each block of the band, in window sizes.
    """
    hole_points = rescale_points(hole_points, 1 / band.scale)
    center = np.round(hole_points.mean(axis=0))
    contour_mask = band.known_mask & (abs(band.template.distance_to_hole - _WINDOW_SIZE_PX / 3) < 0.7)
    boundary_points = np.argwhere(contour_mask)[:, ::-1]
    # Bounds the view size for a long hole.
    windows = _sample_farthest_points(
        boundary_points[norm(boundary_points - center, axis=1) < 2 * _MAX_SEARCH_RADIUS_PX]
    )
    if not len(windows):
        return np.zeros((0, 3, 3)), np.zeros((0, len(band.block_centers)), np.float32)
    weights = (norm(windows[:, None] - hole_points, axis=2) ** 2 + _WINDOW_SIZE_PX**2) ** -2
    # The part of the hole nearest to each window.
    hole_anchors = weights @ hole_points / weights.sum(axis=1, keepdims=True)
    search_radius = min(_MAX_SEARCH_RADIUS_PX, 2 * max(band.known_mask.shape) // 3)
    half_size = search_radius + int(norm(windows - center, axis=1).max()) + 1
    image = _build_search_image(band, source_mask)

    def make_view(homography: Float64Array) -> _SearchView:
        return _SearchView(image, homography, center - half_size, 2 * half_size)

    identity_view = make_view(np.eye(3))

    def search_view(task: tuple[Float64Array | None, bool]) -> tuple[Float64Array, Float64Array]:
        """Search one (homography or None for the identity, whether it also warps the reference view) task."""
        homography, warp_both = task
        moving = identity_view if homography is None else make_view(homography)
        peak_counts = _IDENTITY_PEAK_COUNTS if homography is None else _WARPED_PEAK_COUNTS
        return _find_best_offsets(
            moving if warp_both else identity_view, moving, windows, hole_anchors, search_radius, *peak_counts
        )

    tasks = [
        (None, True),
        *((band.full_to_level @ rectification @ band.level_to_full, True) for rectification in rectifications),
    ]
    if rectifications:  # mirrored content looks like an artifact in natural scenes
        tasks.append((make_scale_translation(-1, 1, 2 * center[0]), False))
    homographies, matched_windows = map(np.concatenate, zip(*parallel_map(search_view, tasks), strict=True))
    window_offsets = band.block_centers - rescale_points(matched_windows, band.scale)[:, None]
    distances = np.nan_to_num(norm(window_offsets, axis=2)) / (_WINDOW_SIZE_PX * band.scale)
    return band.level_to_full @ homographies @ band.full_to_level, distances.astype(np.float32)


def _sample_farthest_points(points: IndexArray) -> Float64Array:
    """Select up to `_MAX_WINDOW_COUNT` of the `(n, 2)` `points` by farthest-point sampling."""
    distances, indices = np.full(len(points), np.inf), list[int]()
    while len(indices) < _MAX_WINDOW_COUNT and distances.max(initial=0) > _WINDOW_SIZE_PX / 2:
        indices.append(int(distances.argmax()))
        distances = np.minimum(distances, norm(points - points[indices[-1]], axis=1))
    return np.asarray(points[indices], float)


def _build_search_image(band: BoundaryBand, source_mask: Mask) -> Float32Array:
    """Stack contrast-normalized detail, local source coverage and detail energy, with a one-pixel zero border."""
    gray = np.nan_to_num(band.image[..., 0])
    detail = normalize_local_contrast(gray, band.known_mask, 3.0, 4.0, noise_std=NOISE_STD) * band.known_mask
    image = np.dstack([detail, gaussian_blur(source_mask, 3.0), gaussian_blur(detail**2, _WINDOW_SIZE_PX / 3)])
    return np.pad(image, ((1, 1), (1, 1), (0, 0)))


def _find_best_offsets(
    reference: _SearchView,
    moving: _SearchView,
    windows: Float64Array,
    hole_anchors: Float64Array,
    search_radius: int,
    peaks_per_window: int,
    joint_peak_count: int,
) -> tuple[Float64Array, Float64Array]:
    """Return homographies for the best offsets between two views, and each one's window (NaN for the whole band).

    An offset scores well if it matches the window and maps the window's hole anchor into the source region. `windows`
    and `hole_anchors` are points at the band's level.
    """

    def get_search_bbox(position: Float64Array) -> tuple[slice, slice]:
        """Return the square of `search_radius` around (x, y) `position`, shifted to lie inside the view."""
        x, y = (
            min(max(round(coord), search_radius), len(moving.source_coverage) - search_radius) for coord in position
        )
        return np.s_[y - search_radius : y + search_radius, x - search_radius : x + search_radius]

    scores, coverages = np.zeros((2, 2 * search_radius, 2 * search_radius), np.float32)
    peaks, matched_windows = [], list[Float64Array]()
    for window, view_window, view_anchor in zip(
        windows,
        project_points(reference.homography, windows),
        project_points(reference.homography, hole_anchors),
        strict=True,
    ):
        rows, columns = get_search_bbox(view_window)
        score = moving.correlator.correlate(
            reference.correlator.get_window(rows.start + search_radius, columns.start + search_radius), rows, columns
        )
        score *= moving.inverse_contrast[rows, columns]
        coverage = moving.source_coverage[get_search_bbox(view_anchor)]
        scores -= score
        coverages += coverage
        peaks.append(find_separated_minima(-score * coverage, peaks_per_window, _MIN_PEAK_DISTANCE_PX))
        matched_windows += [window] * len(peaks[-1])
    peaks.append(find_separated_minima(scores * coverages, joint_peak_count, _MIN_PEAK_DISTANCE_PX))
    matched_windows += [np.full(2, np.nan)] * len(peaks[-1])
    translations = np.tile(np.eye(3), (len(matched_windows), 1, 1))
    translations[:, 1, 2], translations[:, 0, 2] = (
        np.array(np.divmod(np.concatenate(peaks), 2 * search_radius)) - search_radius
    )
    return np.linalg.inv(moving.homography) @ translations @ reference.homography, np.reshape(matched_windows, (-1, 2))
