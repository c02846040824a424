"""Tests of PatchMatch against brute force."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from synth.neighbors.patches.patchmatch import (
    PATCH_SIZE,
    PENALTY_BLOCK_SIZE,
    PatchDistance,
    SourcePatches,
    TargetPatches,
    find_valid_patches,
    run_patchmatch_pass,
)


def compute_reference_distances(sources, targets, canvas, metric, penalties, corner):
    """Return the distances and mean offsets from the target patch at `corner` to every source patch."""
    window = np.s_[corner[0] : corner[0] + PATCH_SIZE, corner[1] : corner[1] + PATCH_SIZE]
    weights = targets.confidence[window] / targets.confidence[window].sum(dtype=float)
    target = canvas[:, *window].transpose(0, 3, 1, 2)
    diffs = target - sliding_window_view(sources.planes, (PATCH_SIZE, PATCH_SIZE), (1, 2)).transpose(1, 2, 0, 3, 4, 5)
    mean_offset = (diffs * weights).sum(axis=(4, 5))
    zero_mean_ssd = ((diffs - mean_offset[..., None, None]) ** 2 * weights).sum(axis=(4, 5))
    terms = (
        metric.zero_mean_weights * zero_mean_ssd
        + metric.mean_weights * mean_offset**2
        + metric.texture_loss_weights * mean_offset.clip(0) ** 2
    )
    y, x = np.indices(terms.shape[:2])
    spatial_cost = np.hypot(
        (y - corner[0] - targets.top) * metric.spatial_cost_y, (x - corner[1] - targets.left) * metric.spatial_cost_x
    )
    factor = (1 + np.where(y < sources.internal_row_count, spatial_cost, metric.external_source_cost)) * (
        1 + penalties[y // PENALTY_BLOCK_SIZE, x // PENALTY_BLOCK_SIZE]
    )
    return np.where(
        sources.valid_patch_mask[y, x], (terms.sum(axis=(2, 3)) + metric.base_distance) * factor, np.inf
    ), mean_offset


def test_passes_compute_reference_distances_and_converge_to_nearest():
    rng = np.random.default_rng(0)
    planes = rng.random((2, 30, 34, 4), np.float32)
    source_mask = np.ones((30, 34), bool)
    source_mask[3, 5] = False
    valid_mask = find_valid_patches(source_mask)
    sources = SourcePatches(planes, valid_mask, np.argwhere(valid_mask).astype(np.int32, order="C"), 12)
    canvas = planes[:, 10:22, 14:26] + rng.random((2, 12, 12, 4), np.float32) / 4
    corners = np.int32([(y, x) for y in (0, 2, 4) for x in (0, 2, 4)])
    neighbor_indices = np.int32([(n - 1, n - 3 if n > 2 else -1, (n + 1) % 9, (n + 3) % 9) for n in range(9)])
    targets = TargetPatches(rng.random((12, 12), np.float32), corners, neighbor_indices, 3, -2)
    metric = PatchDistance(*rng.random((3, 2, 4), np.float32), 0.01, 0.01, 0.02, 0.2, 10)
    problem = sources, targets, canvas, metric, rng.random((8, 9), np.float32) / 10
    matches = np.full((9, 2), -PATCH_SIZE, np.int32)
    for iteration in range(600):
        distances, mean_offsets = run_patchmatch_pass(
            *problem, matches, rng_key=100 * iteration, search_radius=16 * bool(iteration), reverse=iteration % 2 == 1
        )
        if iteration in (0, 599):
            for patch, corner in enumerate(corners):
                expected, mean_offset = compute_reference_distances(*problem, corner)
                np.testing.assert_allclose(distances[patch], expected[*matches[patch]], rtol=1e-3)
                np.testing.assert_allclose(mean_offsets[patch], mean_offset[*matches[patch]], atol=1e-5)
                assert iteration == 0 or expected[*matches[patch]] == expected.min()


def test_valid_patches_lie_entirely_in_source_mask():
    source_mask = np.random.default_rng(0).random((40, 50)) > 0.01
    expected = sliding_window_view(source_mask, (PATCH_SIZE, PATCH_SIZE)).all(axis=(2, 3))
    assert np.array_equal(find_valid_patches(source_mask), np.pad(expected, (0, PATCH_SIZE - 1)))
