"""Tests of the streaming weighted scan."""

import numpy as np
import pytest

from synth import InputError
from synth.neighbors import scan_bytes
from synth.neighbors.vectors import stream


@pytest.mark.parametrize("column_count", [1, 32, 77, 9000])
def test_memory_mapped_scan_matches_numpy(column_count, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "_BYTES_PER_TASK", 50 * column_count)
    rng = np.random.default_rng(column_count)
    points, queries = (
        rng.integers(0, 256, (90, column_count), np.uint8),
        rng.integers(0, 256, (2, column_count), np.uint8),
    )
    weights, alive_mask = rng.integers(0, 128, (2, column_count)), rng.random(90) < 0.8
    points[0], queries[0], weights[0] = 255, 0, 127  # the maximum possible sum
    np.save(tmp_path / "rows.npy", points)
    distances, rows = scan_bytes(np.load(tmp_path / "rows.npy", mmap_mode="r"), queries, weights, 200, alive_mask)
    all_distances = (weights[:, None] * (queries[:, None].astype(int) - points) ** 2).sum(2)
    expected = np.argsort(np.where(alive_mask, all_distances, np.inf), kind="stable")[:, : alive_mask.sum()]
    np.testing.assert_array_equal(rows, expected)
    np.testing.assert_array_equal(distances, np.take_along_axis(all_distances, expected, 1))


def test_empty_points_and_invalid_weights():
    queries = np.zeros((1, 4), np.uint8)
    assert scan_bytes(queries[:0], queries, queries, 3)[1].shape == (1, 0)
    with pytest.raises(InputError, match="from 0 to 127"):
        scan_bytes(queries, queries, queries + 0.5, 3)
