"""Benchmark nearest-neighbor search against faiss, scikit-learn, SciPy and pykdtree, which must be installed."""

import gzip
import tempfile
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree
from sklearn.cluster import KMeans
from sklearn.metrics.pairwise import polynomial_kernel
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from benchmarks.measure import (
    measure_peak_megabytes,
    measure_seconds,
    measure_thread_speedup,
    parse_arguments,
    print_header,
    print_row,
)
from synth import InputError
from synth.neighbors import build_index, kmeans, scan_bytes
from synth.runtime.threads import parallel_map_ranges

K = 5
FAISS_METRICS = {
    "euclidean": faiss.METRIC_L2,
    "manhattan": faiss.METRIC_L1,
    "chebyshev": faiss.METRIC_Linf,
    "cosine": faiss.METRIC_INNER_PRODUCT,
}


def load_mnist(data_directory):
    files = (data_directory / "digits" / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k"))
    return [np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=16).reshape(-1, 784) for file in files]


def make_blobs(n_samples, n_features, n_queries):
    rng = np.random.default_rng(n_features)
    centers = rng.normal(0, 4, (50, n_features))[rng.integers(50, size=n_samples + n_queries)]
    return np.split(centers + rng.standard_normal(centers.shape), [n_samples])


def query_synth(points, queries, metric="euclidean", index="auto", k=K, **options):
    return build_index(points, metric, index, **options).query(queries, k)


def make_brute_force_peers(points, queries, metric):
    def query_faiss():
        table = np.array(points, np.float32)
        if metric == "cosine":
            faiss.normalize_L2(table)
        faiss.knn(np.float32(queries), table, K, FAISS_METRICS[metric])

    search = NearestNeighbors(n_neighbors=K, metric=metric, n_jobs=-1)
    return {
        "faiss": query_faiss,
        "scikit-learn": lambda: search.fit(np.float32(points)).kneighbors(np.float32(queries)),
    }


def make_tree_peers(points, queries, metric):
    return {
        "SciPy": lambda: cKDTree(points, balanced_tree=False, compact_nodes=False).query(queries, K, workers=-1),
        "pykdtree": lambda: KDTree(points).query(queries, K),
    }


def find_fastest_peer(peers, run_count=1):
    times = {name: measure_seconds(job, run_count) for name, job in peers.items()}
    return min(times.items(), key=lambda item: item[1])


def benchmark_exact(data_directory):
    rng, (train, test) = np.random.default_rng(0), load_mnist(data_directory)
    usps = [
        np.loadtxt(data_directory / "digits" / f"zip.{part}.gz", np.float32)[:, 1:].copy() for part in ("train", "test")
    ]
    print_header("build and query, k = 5", "synth, s", "best peer", "its s", "times faster", "peak MB", "thread gain")
    for name, points, queries, metric in [
        ("MNIST", train, test, "euclidean"),
        ("MNIST", train, test[:400], "manhattan"),
        ("MNIST as float32", np.float32(train) / 255, np.float32(test[:5000]) / 255, "cosine"),
        ("USPS", *usps, "euclidean"),
        ("noise", *np.split(rng.standard_normal((102_000, 128), np.float32), [100_000]), "euclidean"),
        ("noise", *np.split(rng.standard_normal((52_000, 32), np.float32), [50_000]), "chebyshev"),
        ("uniform", *np.split(rng.random((1_300_000, 3)), [1_000_000]), "euclidean"),
        ("blobs", *make_blobs(200_000, 8, 30_000), "euclidean"),
    ]:
        job = partial(query_synth, points, queries, metric)
        elapsed = measure_seconds(job)
        peer, peer_elapsed = find_fastest_peer(
            (make_tree_peers if points.shape[1] <= 8 else make_brute_force_peers)(points, queries, metric)
        )
        case = f"{name}, {len(points):,} x {points.shape[1]}, {len(queries):,} queries, {metric}"
        print_row(
            case,
            elapsed,
            peer,
            peer_elapsed,
            peer_elapsed / elapsed,
            measure_peak_megabytes(job),
            measure_thread_speedup(job),
        )


def build_peer(points, metric, index, options):
    """Build SciPy's KD-tree or a scikit-learn index, on transformed rows where faster. Return its query function."""
    transform = np.asarray
    if metric == "polynomial":  # no peer has an index for it
        self_kernel = (np.einsum("ij,ij->i", points, points) / points.shape[1] + 1) ** 3
        return lambda queries: [
            np.argpartition(self_kernel - 2 * polynomial_kernel(queries[start : start + 100], points), K)[:, :K].copy()
            for start in range(0, len(queries), 100)
        ]
    if metric == "mahalanobis":
        whiten = np.linalg.cholesky(np.linalg.inv(np.cov(points.T)))
        transform = lambda rows: rows @ whiten  # noqa: E731
    elif metric == "cosine":
        transform = normalize
    elif "weights" in options:
        transform = partial(np.multiply, np.sqrt(options["weights"]))
    p = {"manhattan": 1, "chebyshev": np.inf}.get(metric, options.get("p", 2))
    if index == "kd-tree" and metric != "hamming":
        tree = cKDTree(transform(points), balanced_tree=False, compact_nodes=False)
        return lambda queries: tree.query(transform(queries), K, p=p, workers=-1 if len(queries) > 1 else 1)
    search = NearestNeighbors(
        n_neighbors=K,
        algorithm="ball_tree" if index.endswith("tree") else "brute",
        metric=metric if metric in ("hamming", "chebyshev") else "minkowski",
        p=min(p, 1e9),
    ).fit(transform(points))
    return lambda queries: search.set_params(n_jobs=-1 if len(queries) > 1 else 1).kneighbors(transform(queries))


def benchmark_metrics(indexes, points, queries):
    print(f"\n{len(points):,} x {points.shape[1]} blobs; build and {len(queries):,} queries, then one more query")
    print_header(
        "metric",
        "index",
        "many, ms",
        "peer, ms",
        "times faster",
        "one, us",
        "peer, us",
        "times faster",
        "peak MB",
        "thread gain",
    )
    for label, metric, options in [
        *[(name, name, {}) for name in ("euclidean", "manhattan", "chebyshev")],
        *[(f"minkowski {p}", "minkowski", {"p": p}) for p in (0.5, 1.5, 3)],
        ("weighted", "euclidean", {"weights": np.linspace(0.5, 2, points.shape[1])}),
        *[(name, name, {}) for name in ("mahalanobis", "cosine", "hamming", "gaussian", "polynomial")],
    ]:
        table, query_rows = (np.round(rows) if metric == "hamming" else rows for rows in (points, queries))
        peer_times = {}
        for index in indexes:
            try:
                built = build_index(table, metric, index, **options)
            except InputError:
                continue
            kind = {"vp-tree": "ball-tree", "approximate": "scan"}.get(index, index)
            if kind not in peer_times:
                # A slow peer is timed on a tenth of the queries.
                query_stride = 10 if metric in ("minkowski", "polynomial", "hamming") else 1
                peer = build_peer(table, metric, kind, options)
                build_seconds = measure_seconds(partial(build_peer, table, metric, kind, options), 1)
                peer_times[kind] = (
                    build_seconds + query_stride * measure_seconds(partial(peer, query_rows[::query_stride]), 1),
                    measure_seconds(partial(peer, query_rows[:1]), 3),
                )
            job, (peer_batch_seconds, peer_single_seconds) = (
                partial(query_synth, table, query_rows, metric, index, **options),
                peer_times[kind],
            )
            built.query(query_rows[:100], K)
            elapsed, single_seconds = (
                measure_seconds(job, 2),
                measure_seconds(partial(built.query, query_rows[:1], K), 5),
            )
            print_row(
                label,
                index,
                elapsed * 1e3,
                peer_batch_seconds * 1e3,
                peer_batch_seconds / elapsed,
                single_seconds * 1e6,
                peer_single_seconds * 1e6,
                peer_single_seconds / single_seconds,
                measure_peak_megabytes(job),
                measure_thread_speedup(job, 1),
            )


def benchmark_scans(data_directory):
    benchmark_metrics(["scan", "approximate"], *make_blobs(30_000, 48, 1000))


def benchmark_trees(data_directory):
    benchmark_metrics(["kd-tree", "ball-tree", "vp-tree"], *make_blobs(100_000, 4, 5000))


def benchmark_approximate(data_directory):
    """Time each index at its first setting that reaches 95% recall of the ten nearest neighbors."""
    train, test = load_mnist(data_directory)
    true_indices, floats = query_synth(train, test, k=10)[1], (np.float32(train), np.float32(test))

    def compute_recall(rows):
        return float((rows[:, :, None] == true_indices[:, None]).any(2).mean())

    def report_index(name, build, search, settings):
        built = []
        build_seconds = measure_seconds(lambda: built.append(build()), 3 if name == "synth" else 1)
        setting = next(setting for setting in settings if compute_recall(search(built[0], setting)) >= 0.95)
        query_seconds = measure_seconds(partial(search, built[0], setting), 2)
        print_row(
            name,
            setting,
            compute_recall(search(built[0], setting)),
            build_seconds,
            query_seconds,
            build_seconds + query_seconds,
        )

    def search_synth(index, effort):
        index.effort = effort
        return index.query(test, 10)[1]

    def build_faiss(description):
        index = faiss.index_factory(784, description)
        if "IVF" in description:
            # Much faster than the defaults, at the same recall.
            index.cp.niter, index.cp.max_points_per_centroid = 5, 64
        index.train(floats[0])
        index.add(floats[0])
        return index

    def search_faiss(parameter, index, setting):
        faiss.ParameterSpace().set_index_parameter(index, parameter, setting)
        return index.search(floats[1], 10)[1]

    print_header("MNIST, 10,000 queries, k = 10", "setting", "recall", "build, s", "query, s", "both, s")
    report_index("synth", partial(build_index, train, index="approximate"), search_synth, range(3, 30))
    report_index("faiss IVF256", partial(build_faiss, "IVF256,Flat"), partial(search_faiss, "nprobe"), range(4, 30))
    report_index("faiss HNSW16", partial(build_faiss, "HNSW16"), partial(search_faiss, "efSearch"), range(12, 200, 2))
    job = partial(query_synth, train, test, index="approximate", k=10)
    print_header("default effort: recall", "both, s", "peak MB", "thread gain")
    print_row(compute_recall(job()[1]), measure_seconds(job), measure_peak_megabytes(job), measure_thread_speedup(job))


def benchmark_radius(data_directory):
    def build_synth_graph(points, radius):
        return build_index(points).graph(radius=radius)

    def build_peer_graph(points, radius):
        search = NearestNeighbors(radius=radius, n_jobs=-1).fit(points)
        return search.radius_neighbors_graph(mode="distance", sort_results=True)

    print_header(
        "radius graph", "neighbors each", "synth, s", "scikit-learn, s", "times faster", "peak MB", "thread gain"
    )
    for n_samples, n_features, radius in (200_000, 3, 0.3), (30_000, 3, 2.0), (20_000, 48, 8.5):
        points = make_blobs(n_samples, n_features, 0)[0]
        job = partial(build_synth_graph, points, radius)
        elapsed, peer_elapsed = measure_seconds(job, 2), measure_seconds(partial(build_peer_graph, points, radius), 1)
        case = f"blobs, {n_samples:,} x {n_features}"
        print_row(
            case,
            job().nnz / n_samples,
            elapsed,
            peer_elapsed,
            peer_elapsed / elapsed,
            measure_peak_megabytes(job),
            measure_thread_speedup(job, 1),
        )


def benchmark_kmeans(data_directory):
    print_header(
        "k-means",
        "synth, s",
        "scikit-learn, s",
        "times faster",
        "inertia over scikit-learn's",
        "peak MB",
        "thread gain",
    )
    train = np.float32(load_mnist(data_directory)[0])
    uniform = np.random.default_rng(0).random((500_000, 3))
    for name, points, n_clusters in (
        ("MNIST", train, 10),
        ("MNIST", train[:20_000], 200),
        ("uniform", uniform, 64),
        ("blobs", make_blobs(200_000, 16, 0)[0], 50),
    ):
        job, peer = partial(kmeans, points, n_clusters), KMeans(n_clusters, random_state=0)
        inertia, elapsed, peer_elapsed = (
            job().inertia,
            measure_seconds(job, 1),
            measure_seconds(partial(peer.fit, points), 1),
        )
        case = f"{name}, {len(points):,} x {points.shape[1]}, {n_clusters} clusters"
        print_row(
            case,
            elapsed,
            peer_elapsed,
            peer_elapsed / elapsed,
            inertia / peer.inertia_,
            measure_peak_megabytes(job),
            measure_thread_speedup(job, 1),
        )


def benchmark_memory_mapped(data_directory):
    rng = np.random.default_rng(0)
    block, weights = rng.integers(0, 256, (23_000, 1024), np.uint8), rng.integers(0, 128, (2, 1024))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows")
        with path.open("wb") as file:
            for shift in range(100):
                file.write(block + np.uint8(shift))
        points = np.memmap(path, np.uint8, "r").reshape(-1, 1024)
        words = np.asarray(points).view(np.uint64)
        read_seconds = measure_seconds(
            partial(parallel_map_ranges, lambda start, stop: words[start:stop].max(), len(words), 2**15)
        )
        print_header(
            "2.3 million mapped rows of 1 KB", "s", "reading them on all threads, s", "ratio", "peak MB", "thread gain"
        )
        for count in 1, 2:
            job = partial(scan_bytes, points, block[:count], weights[:count], 200, rng.random(len(points)) < 0.99)
            elapsed = measure_seconds(job)
            print_row(
                f"{count} weighted at once",
                elapsed,
                read_seconds,
                elapsed / read_seconds,
                measure_peak_megabytes(job),
                measure_thread_speedup(job),
            )


def benchmark_ties(data_directory):
    rng = np.random.default_rng(0)
    print_header("every row queried; 5 distinct rows, 40 columns", "10,000 rows, s", "100,000 rows, s", "ratio")
    tables = [rng.random((5, 40))[rng.integers(5, size=n_samples)] for n_samples in (10_000, 100_000)]
    for index in "scan", "kd-tree", "ball-tree", "vp-tree", "approximate":
        small, large = (measure_seconds(partial(query_synth, table, table, index=index)) for table in tables)
        print_row(index, small, large, large / small)


PARTS = {
    "exact": benchmark_exact,
    "scans": benchmark_scans,
    "trees": benchmark_trees,
    "approximate": benchmark_approximate,
    "radius": benchmark_radius,
    "clustering": benchmark_kmeans,
    "mapped": benchmark_memory_mapped,
    "ties": benchmark_ties,
}

if __name__ == "__main__":
    options = parse_arguments(__doc__, PARTS)
    for part in options.parts:
        PARTS[part](options.data)
