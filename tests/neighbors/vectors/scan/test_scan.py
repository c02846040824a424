"""Tests that the scan's lower bounds never exclude a true neighbor."""

import gzip

import numpy as np
import pytest

from synth.neighbors import build_index
from synth.neighbors.vectors.scan import exact, lower_bounds, quantizer, reductions
from tests import naive

METRICS = [("euclidean", {}), ("cosine", {}), ("manhattan", {}), ("chebyshev", {}), ("minkowski", {"p": 0.7})]


@pytest.fixture(autouse=True)
def force_reduction_trials(monkeypatch):
    monkeypatch.setattr(quantizer, "_MIN_TRIAL_ROWS", 0)
    monkeypatch.setattr(quantizer, "_TRIAL_SAMPLE_SIZES", {0: 1536})


def make_smooth_rows(rng, row_count=2000):
    return rng.standard_normal((row_count, 6)) @ np.cos(np.outer(np.arange(6), np.linspace(0, 3, 131)))


def add_outliers(data):
    data[::97] *= 1e12
    data[5, ::2], data[5, 1::2] = 1e17, -1e17
    return data


DATASETS = {
    "smooth": lambda rng: make_smooth_rows(rng) + rng.standard_normal((2000, 131)) / 20,
    "low rank, far from 0": lambda rng: make_smooth_rows(rng) + 1e9,
    "bytes": lambda rng: (make_smooth_rows(rng) * 30 + 128).clip(0, 255).astype(np.uint8),
    "noise": lambda rng: rng.standard_normal((2000, 131), np.float32),
    "outliers": lambda rng: add_outliers(make_smooth_rows(rng)),
    "near duplicates": lambda rng: np.tile(make_smooth_rows(rng, 50), (40, 1)) + rng.random((2000, 131)) * 1e-7,
    "constant": lambda rng: np.full((1000, 131), 14.62),
}


def get_code_width(index):
    return index._plan.quantizer.reduction.apply(np.zeros((1, 131))).shape[1]


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize(("metric", "options"), METRICS)
def test_filtered_scan_matches_unfiltered(dataset, metric, options, monkeypatch):
    data = DATASETS[dataset](np.random.default_rng(0))
    points, queries = data[3:], data[:20]
    index = build_index(points, metric, "scan", **options)
    actual = index.query(queries, 6)
    assert get_code_width(index) > 0
    monkeypatch.setattr(exact, "_MIN_QUERIES_FOR_CODES", np.inf)
    np.testing.assert_array_equal(actual, build_index(points, metric, "scan", **options).query(queries, 6))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_dimension_is_reduced_only_for_structured_data(metric):
    for dataset, expect_reduction in ("smooth", True), ("noise", False):
        data = DATASETS[dataset](np.random.default_rng(0))
        index = build_index(data, metric, "scan")
        index.query(data[:20])
        assert (get_code_width(index) < 131) == expect_reduction


@pytest.mark.parametrize("column_count", [32, 33, 34, 35, 128, 129, 300])
@pytest.mark.parametrize("scale", [0.1, 1])  # at 1, most rows are clipped
def test_int8_codes_are_exact_at_range_limits(column_count, scale, monkeypatch):
    monkeypatch.setattr(
        quantizer, "select_euclidean_reduction", lambda *_, **__: reductions.DimensionReduction(int8_scale=scale)
    )
    rng = np.random.default_rng(column_count)
    data = rng.standard_normal((1000, column_count))
    data[:300] *= rng.choice([0.1, 1, 30], (300, 1))
    data[:8] = np.array([[9], [-9]] * 4) + data[:8] / 50  # these rows reach the maximum int16 sums
    data[8:12, 2:], data[8:12, :2] = 0, [50, 50]  # these rows reach the maximum products
    index = build_index(data, index="scan")
    rows = index.query(data[:100] + 0.01, 4)[1]
    assert index._plan.codes.code_type == lower_bounds.INT8_DOT
    np.testing.assert_array_equal(rows, naive.find_nearest(data, data[:100] + 0.01, 4)[1])


@pytest.mark.parametrize("k", [1, 70, 500])
def test_seeded_thresholds_preserve_ties(k):
    data = np.rint(make_smooth_rows(np.random.default_rng(2), 600))
    data = np.vstack([data, data[:300]])
    index = build_index(data, index="scan")
    rows = index.query(data[:50], k)[1]
    assert index._plan.first_panels is not None
    np.testing.assert_array_equal(rows, naive.find_nearest(data, data[:50], k)[1])


def test_prefix_filter_is_exact_when_later_axes_matter():
    rng = np.random.default_rng(3)
    data = rng.standard_normal((2000, 24)) @ rng.standard_normal((24, 131))
    index = build_index(data[50:], index="scan")
    rows = index.query(data[:50], 4)[1]
    assert 0 < 2 * index._plan.codes.prefix_word_count < 24
    np.testing.assert_array_equal(rows, naive.find_nearest(data[50:], data[:50], 4)[1])


def test_single_query_split_across_threads_gives_same_result(set_threads):
    points = np.random.default_rng(1).integers(0, 4, (20_000, 40), np.uint8)
    results = []
    for threads in 1, 3:
        set_threads(threads)
        index = build_index(points, index="scan")
        results.append(np.hstack([*index.query(points[9], 50), *index.query_radius(points[9], 8)]))
    np.testing.assert_array_equal(*results)


def test_1nn_error_counts_on_digit_datasets(shared_data):
    def read_idx(name, offset):
        return np.frombuffer(gzip.decompress((shared_data / "digits" / name).read_bytes()), np.uint8, offset=offset)

    train, test = (read_idx(f"{split}-images-idx3-ubyte.gz", 16).reshape(-1, 784) for split in ("train", "t10k"))
    train_labels, test_labels = (read_idx(f"{split}-labels-idx1-ubyte.gz", 8) for split in ("train", "t10k"))
    assert (train_labels[build_index(train).query(test)[1][:, 0]] != test_labels).sum() == 309
    train, test = (np.loadtxt(shared_data / "digits" / f"zip.{split}.gz") for split in ("train", "test"))
    assert (train[build_index(train[:, 1:]).query(test[:, 1:])[1][:, 0], 0] != test[:, 0]).sum() == 113
