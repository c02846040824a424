"""Tests of every index type against brute force, including numerically difficult inputs."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synth import InputError
from synth.neighbors import INDEXES, build_index
from synth.neighbors.vectors.scan import blocked, exact
from synth.neighbors.vectors.trees import search
from tests import naive

EXACT_INDEXES = ["scan", "kd-tree", "ball-tree", "vp-tree"]
METRICS = [
    *[(name, {}) for name in ("euclidean", "manhattan", "chebyshev", "mahalanobis", "cosine", "hamming")],
    *[("minkowski", {"p": p}) for p in (0.5, 1.5, 3, 20)],
    ("euclidean", {"weights": None}),
    ("gaussian", {"gamma": 1e-4}),
    ("polynomial", {"gamma": 0.01}),
]


@pytest.fixture(autouse=True, scope="module")
def force_quantized_codes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exact, "_MIN_ELEMENTS_FOR_CODES", 0)
        yield


def list_supported_indexes(metric, options):
    if options.get("p", 1) < 1:
        return ["scan"]
    return [index for index in EXACT_INDEXES if (metric, index) != ("polynomial", "kd-tree")]


@st.composite
def draw_points_and_queries(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    shape = draw(st.sampled_from([2, 9, 65, 300, 700])) + 14, draw(st.sampled_from([1, 2, 3, 8, 9, 33, 70]))
    generators = {
        "bits": lambda: rng.random(shape) < 0.5,
        "bytes": lambda: rng.integers(0, 256, shape, np.uint8),
        "grid": lambda: rng.integers(-2, 3, shape),
        "tenths": lambda: rng.integers(0, 9, shape) / 10,
        "float32": lambda: rng.standard_normal(shape, np.float32),
        "sorted": lambda: np.sort(rng.standard_normal(shape), axis=0) + rng.standard_normal(shape) / 50,
    }
    data = generators[draw(st.sampled_from(sorted(generators)))]()
    return data[14:], data[:14] + 0.25 if draw(st.booleans()) else data[:14]


@pytest.mark.parametrize(("metric", "options"), METRICS)
@settings(max_examples=20)
@given(draw_points_and_queries(), st.sampled_from([1, 5, 70]))
def test_exact_indexes_match_brute_force(metric, options, data, k):
    points, queries = data
    k = min(k, len(points))
    if "weights" in options:
        options = {"weights": np.arange(points.shape[1]) % 4}
    if metric == "mahalanobis" and len(points) < 4 * points.shape[1] + 20:
        options = {"covariance": np.eye(points.shape[1]) + 0.5}
    all_distances = naive.compute_distances(points, queries, metric, **options)
    tolerances = {"rtol": 1e-7, "atol": 1e-6 * all_distances.max() if metric in ("polynomial", "gaussian") else 1e-9}

    # Two queries are too few to trigger encoding.
    unfiltered = build_index(points, metric, "scan", **options).query(queries[:2], k)
    radius = unfiltered[0][0, -1]
    results = []
    for name in list_supported_indexes(metric, options):
        index = build_index(points, metric, name, **options)
        distances, rows = index.query(queries, k)
        np.testing.assert_allclose(distances, np.sort(all_distances)[:, :k], **tolerances)
        np.testing.assert_allclose(distances, np.take_along_axis(all_distances, rows, 1), **tolerances)
        radius_distances, radius_rows = index.query_radius(queries, radius)
        assert radius_rows[0][:k].tolist() == rows[0].tolist()
        for row, actual_rows in zip(all_distances, radius_rows, strict=True):
            margin = tolerances["atol"] + radius * tolerances["rtol"]
            assert (
                set(np.flatnonzero(row < radius - margin))
                <= set(actual_rows)
                <= set(np.flatnonzero(row <= radius + margin))
            )
        results.append(
            (distances.tolist(), rows.tolist(), np.hstack(radius_distances).tolist(), np.hstack(radius_rows).tolist())
        )
    assert all(result == results[0] for result in results)
    assert (unfiltered[0].tolist(), unfiltered[1].tolist()) == (results[0][0][:2], results[0][1][:2])


@pytest.mark.parametrize("index", EXACT_INDEXES)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "hamming"])
@pytest.mark.parametrize("k", [7, 80])
def test_ties_go_to_the_lower_row(index, metric, k):
    points = np.random.default_rng(0).integers(0, 3, (2000, 4))
    actual = build_index(points, metric, index).query(points[:30], k)
    np.testing.assert_array_equal(actual[1], naive.find_nearest(points, points[:30], k, metric)[1])


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("threads", [1, 2, 8])
def test_equidistant_query_returns_lower_row(index, threads, set_threads):
    set_threads(threads)
    for points in [[-1], [1]], [[1], [-1]]:
        assert build_index(points, index=index).query([[0]])[1].tolist() == [[0]]


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 10_000), (np.float64, 1e9)])
def test_large_offsets_cause_no_cancellation(index, dtype, offset):
    points, queries = np.array([[offset], [offset + 1]], dtype), np.full((20, 1), offset + 0.75, dtype)
    distances, rows = build_index(points, index=index).query(queries)
    assert (distances == 0.25).all()
    assert (rows == 1).all()


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
def test_results_are_independent_of_batch_size_and_thread_count(index, metric, set_threads):
    data = np.random.default_rng(1).standard_normal((3000, 20), np.float32)
    points, queries = data[1000:], data[:1000]
    distances, rows = build_index(points, metric, index).query(queries, 3)
    for threads, size in (1, 1), (3, 19), (8, 20):
        set_threads(threads)
        actual = build_index(points, metric, index).query(queries[:size], 3)
        assert (actual[0].tolist(), actual[1].tolist()) == (distances[:size].tolist(), rows[:size].tolist())


@pytest.mark.parametrize("index", INDEXES)
def test_index_supports_concurrent_queries(index):
    points = np.random.default_rng(2).random((3000, 6))
    search_index = build_index(points, index=index)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: search_index.query(points[:300])[1].ravel().tolist(), range(4)))
    assert results == [list(range(300))] * 4


@pytest.mark.parametrize("index", EXACT_INDEXES)
def test_self_query_excludes_only_the_same_row(index):
    search_index = build_index([[0], [0], [0], [5]], index=index)
    distances, rows = search_index.query(k=1)
    assert (distances.ravel().tolist(), rows.ravel().tolist()) == ([0, 0, 0, 5], [1, 0, 0, 0])
    assert [rows.tolist() for rows in search_index.query_radius(None, 0)[1]] == [[1, 2], [0, 2], [0, 1], []]


@pytest.mark.parametrize("metric", ["cosine", "mahalanobis"])
def test_batched_queries_match_unbatched(metric, monkeypatch):
    index = build_index(np.random.default_rng(6).integers(0, 9, (700, 3)), metric)

    def compute_graphs():
        return [graph.toarray() for graph in (index.graph(k=3), index.graph(radius=0.1))]

    expected = compute_graphs()
    monkeypatch.setattr("synth.neighbors.vectors.index._ELEMENTS_PER_BATCH", 0)
    np.testing.assert_array_equal(compute_graphs(), expected)


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_index_can_be_pickled(index, metric):
    points = np.random.default_rng(7).standard_normal((4200, 1024), np.float32).cumsum(1)
    search_index = build_index(points[:, :4] if index.endswith("tree") else points, metric, index)
    queries = points[:20, : 4 if index.endswith("tree") else None]
    expected = search_index.query(queries, 3)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search_index)).query(queries, 3), expected)


def test_one_dimensional_and_empty_queries():
    index = build_index([[2, 3], [5, 4], [9, 6]], "manhattan")
    assert [array.tolist() for array in index.query([6, 4], 2)] == [[1, 5], [1, 0]]
    assert [array.tolist() for array in index.query_radius([6, 4], 5)] == [[1, 5, 5], [1, 0, 2]]
    assert index.query_radius([6, 4], 0.5)[1].size == 0
    assert index.query(np.empty((0, 2)), 2)[1].shape == (0, 2)
    assert index.query_radius(np.empty((0, 2)), 1) == ([], [])


def test_results_are_independent_of_memory_layout_and_dtype():
    points = np.random.default_rng(3).integers(0, 100, (200, 5))
    expected = naive.find_nearest(points, points[:20], 3)[1]
    casts = [points.astype(dtype) for dtype in (np.int8, np.uint16, np.float16, ">f4", object)]
    for variant in (
        *casts,
        points.tolist(),
        np.asfortranarray(points, float),
        np.repeat(points, 2, 1).astype(np.uint8)[:, ::2],
    ):
        for index in "scan", "kd-tree":
            np.testing.assert_array_equal(build_index(variant, index=index).query(variant[:20], 3)[1], expected)


def test_graph_is_compatible_with_scikit_learn():
    from sklearn.cluster import DBSCAN
    from sklearn.neighbors import kneighbors_graph

    points = np.random.default_rng(4).random((300, 2))
    np.testing.assert_allclose(
        build_index(points).graph(k=4).toarray(), kneighbors_graph(points, 4, mode="distance").toarray()
    )
    points = np.vstack([points, points[:40]])  # duplicates are stored zeros
    labels = DBSCAN(0.05, metric="precomputed").fit_predict(build_index(points).graph(radius=0.05))
    assert labels.max() > 3
    np.testing.assert_array_equal(labels, DBSCAN(0.05).fit_predict(points))


@pytest.mark.parametrize("index", INDEXES)
def test_progress_reaches_one_and_can_cancel(index):
    points = np.random.default_rng(5).random((20_000, 8))
    fractions = []
    search_index = build_index(points, index=index, progress=fractions.append)
    assert fractions[-1] == 1
    search_index.query(points[:3000], progress=fractions.append)
    assert fractions[-1] == 1
    assert all(0 <= fraction <= 1 for fraction in fractions)

    def cancel(fraction):
        if fraction < 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search_index.query(points, progress=cancel)
    assert search_index.query(points[7])[1] == 7
    if index not in ("scan", "auto"):
        with pytest.raises(KeyboardInterrupt):
            build_index(points, index=index, progress=cancel)


THREE_POINTS = [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: build_index(THREE_POINTS).query(THREE_POINTS, 4), "k is 4, but there are only 3 rows"),
        (lambda: build_index(THREE_POINTS).query(None, 3), "k is 3, but there are only 2 other rows"),
        (lambda: build_index(THREE_POINTS).query(THREE_POINTS, 0), "k must be an integer >= 1, got 0"),
        (lambda: build_index(THREE_POINTS).query(THREE_POINTS, 1.5), "got 1.5"),
        (lambda: build_index([[0, 1], [2, 3], [np.nan, 5]]), "points must be finite, got nan in row 2, column 0"),
        (lambda: build_index([[0, 1], [2, None]]), "row 1, column 1"),
        (
            lambda: build_index(THREE_POINTS).query([[0, 1], [2, -np.inf]]),
            "queries must be finite, got -inf in row 1, column 1",
        ),
        (lambda: build_index(THREE_POINTS).query([[0, 1, 2]]), "has 3 columns, but points has 2"),
        (lambda: build_index([[0, 1], [2]]), "rows of equal length"),
        (lambda: build_index([["a", "b"]]), "array of numbers"),
        (lambda: build_index([1, 2, 3]), r"\(rows, columns\)"),
        (lambda: build_index(np.empty((0, 2))), "points must have at least 1 row"),
        (lambda: build_index(THREE_POINTS, "taxicab"), "unknown metric 'taxicab'; choose from euclidean"),
        (lambda: build_index(THREE_POINTS, index="octree"), "unknown index 'octree'; choose from auto"),
        (lambda: build_index(THREE_POINTS, p=3), "p is an option of minkowski, not of euclidean"),
        (lambda: build_index(THREE_POINTS, effort=3), "effort is an option of the approximate index"),
        (lambda: build_index(THREE_POINTS, "minkowski", p=0), "p must be a number > 0"),
        (lambda: build_index(THREE_POINTS, weights=[1]), r"one value per column \(2\), got 1"),
        (lambda: build_index(THREE_POINTS, weights=[1, -1]), "weights must be >= 0"),
        (lambda: build_index(THREE_POINTS, "mahalanobis", covariance=np.eye(3)), "must be 2 x 2"),
        (lambda: build_index(THREE_POINTS, "mahalanobis", covariance=[[1, 2], [2, 1]]), "positive semi-definite"),
        (lambda: build_index(THREE_POINTS, "polynomial", degree=500), "overflows"),
        (lambda: build_index(THREE_POINTS, "polynomial").query([1e80, 0]), "overflows"),
        (lambda: build_index(THREE_POINTS, "polynomial", "kd-tree"), "use a ball-tree"),
        (lambda: build_index(THREE_POINTS).query_radius(THREE_POINTS, -1), "radius must be a number >= 0"),
        (lambda: build_index(THREE_POINTS).graph(), "either k or radius"),
        (lambda: build_index(np.zeros((40_000, 1))).query(None, 39_999), "over the limit"),
    ],
)
def test_invalid_input_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_search_kernels_compile_once_for_all_dtypes_and_metrics():
    points = np.random.default_rng(8).integers(0, 9, (100, 3))
    for (metric, options), dtype in zip(METRICS, cycle([np.uint8, np.float32, np.float64])):
        for index in list_supported_indexes(metric, options):
            build_index(points.astype(dtype), metric, index, **options).graph(radius=1)
    assert len(blocked._scan_panels.signatures) == len(search.search_tree.signatures) == 1
