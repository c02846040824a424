"""k-means clustering: Lloyd's algorithm with greedy k-means++ initialization and Hamerly's bounds."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from synth.neighbors.vectors.auto import build_exact_index
from synth.neighbors.vectors.index import Index
from synth.neighbors.vectors.matmul import compute_squared_norms
from synth.neighbors.vectors.metrics import MetricSpace, compute_scale_exponent
from synth.neighbors.vectors.norms import SQUARED_L2, Matrix, Norm, load_as_float64
from synth.neighbors.vectors.validation import (
    as_read_only,
    check_matrix,
    downcast_to_uint8,
    sample_row_indices,
    view_as_bytes,
)
from synth.runtime.errors import InputError
from synth.runtime.intrinsics import load_partial, store_partial
from synth.runtime.jit import kernel
from synth.runtime.progress import ProgressCallback, ignore_progress, scale_progress
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float64Array, IndexArray
from synth.runtime.validation import check_integer

_MIN_INIT_SAMPLES = 4096
_INIT_SAMPLES_PER_CLUSTER = 16
# Convergence threshold on the summed squared center shifts, relative to the mean column variance.
_RELATIVE_TOLERANCE = 1e-4
_ELEMENTS_PER_BATCH = 2**20  # a batch must fit in the cache
_ROW_OVERHEAD_ELEMENTS = 64  # per-row overhead, as a number of elements


class Clusters(NamedTuple):
    """Result of `kmeans`: the centers, each point's nearest center index, and the sum of squared distances."""

    centers: Float64Array
    labels: IndexArray
    inertia: float


def kmeans(
    points: ArrayLike, clusters: int, *, rounds: int = 300, seed: int = 0, progress: ProgressCallback = ignore_progress
) -> Clusters:
    """Cluster `points` by k-means, with Euclidean distance.

    Parameters
    ----------
    points : (n, d) array of numbers
    clusters : int
        The number of clusters.
    rounds : int, default 300
        The maximum number of iterations. The algorithm stops earlier if the centers converge.
    seed : int, default 0

    Returns
    -------
    Clusters
        `centers`, (clusters, d) float64; `labels`, (n,) int64; and `inertia`.

    References
    ----------
    Arthur and Vassilvitskii, "k-means++: the advantages of careful seeding", 2007.
    Hamerly, "Making k-means even faster", 2010.

    Examples
    --------
    >>> kmeans([[0], [1], [10], [11]], 2).inertia
    1.0
    """
    matrix, max_abs = check_matrix(points, "points")
    clusters, rounds = check_integer(clusters, "clusters"), check_integer(rounds, "rounds")
    seed = check_integer(seed, "seed", 0)
    if clusters > len(matrix):
        raise InputError(f"clusters must be <= the number of points ({len(matrix)}), got {clusters}")
    scale_exponent = compute_scale_exponent(max_abs)
    matrix = (
        as_read_only(np.ldexp(matrix, -scale_exponent, dtype=np.float64))
        if scale_exponent
        else downcast_to_uint8(matrix)
    )
    sample = matrix[sample_row_indices(len(matrix), max(_MIN_INIT_SAMPLES, _INIT_SAMPLES_PER_CLUSTER * clusters), seed)]
    initial_centers = sample[_init_kmeans_plus_plus(sample, clusters, seed, scale_progress(progress, 0, 0.1))]
    tolerance = _RELATIVE_TOLERANCE * float(sample.var(0, np.float64).mean())
    centers = run_lloyd(matrix, initial_centers, rounds, tolerance, scale_progress(progress, 0.1, 0.95))
    distances, labels = build_center_index(centers).query(matrix, progress=scale_progress(progress, 0.95, 1))
    with np.errstate(over="ignore"):
        return Clusters(
            np.ldexp(centers, scale_exponent),
            labels[:, 0],
            float(np.ldexp(np.square(distances).sum(), 2 * scale_exponent)),
        )


def build_center_index(centers: Float64Array) -> Index:
    """Build an exact Euclidean index over `centers`."""
    return build_exact_index(MetricSpace(centers, Norm(SQUARED_L2)))


def _init_kmeans_plus_plus(sample: Matrix, cluster_count: int, seed: int, progress: ProgressCallback) -> list[int]:
    """Return the rows of `sample` chosen as initial centers by greedy k-means++.

    Each step samples candidates in proportion to their squared distance to the nearest center, and keeps the one
    that reduces the inertia most.
    """
    rng, centered = np.random.default_rng(seed), sample - sample.mean(0, np.float64)
    squared_norms = compute_squared_norms(centered)

    def compute_squared_distances(rows: Any) -> Float64Array:
        return np.maximum(squared_norms[rows, None] + squared_norms - 2 * centered[rows] @ centered.T, 0)  # type: ignore[no-any-return]

    center_rows, min_distances = [0], compute_squared_distances([0])[0]
    while len(center_rows) < cluster_count:
        progress(len(center_rows) / cluster_count)
        cumulative_weights = min_distances.cumsum()
        candidates = np.searchsorted(
            cumulative_weights, rng.random(2 + int(math.log(cluster_count))) * cumulative_weights[-1]
        )
        candidate_distances = np.minimum(compute_squared_distances(candidates), min_distances)
        best = candidate_distances.sum(1).argmin()
        center_rows, min_distances = [*center_rows, candidates[best]], candidate_distances[best]
    return center_rows


@kernel
def _update_assignments(
    point_bytes: Matrix,
    rows: IndexArray,
    distances: Float64Array,
    nearest: IndexArray,
    labels: IndexArray,
    margins: Float64Array,
    sums: Float64Array,
    sizes: IndexArray,
) -> None:
    """Assign `rows` to their nearest centers, and update `margins` and the clusters' `sums` and `sizes`.

    `distances` and `nearest` give each row's two nearest centers. A margin is the difference of the two distances.
    """
    column_count = sums.shape[1]
    for i in range(len(rows)):
        row, new = rows[i], nearest[i, 0]
        old, labels[row], margins[row] = labels[row], new, distances[i, -1] - distances[i, 0]
        if old != new:
            sizes[old] -= 1
            sizes[new] += 1
            for column in range(0, column_count, 8):
                count = min(column_count - column, 8)
                values = load_as_float64(
                    point_bytes, point_bytes.shape[1] // column_count, row * column_count + column, count
                )
                store_partial(
                    sums,
                    old * column_count + column,
                    count,
                    load_partial(sums, old * column_count + column, count, 8) - values,
                )
                store_partial(
                    sums,
                    new * column_count + column,
                    count,
                    load_partial(sums, new * column_count + column, count, 8) + values,
                )


@kernel
def _find_stale_rows(
    labels: IndexArray, margin_decrements: Float64Array, margins: Float64Array, rows: IndexArray
) -> int:
    """Apply each cluster's decrement to `margins`, list the rows with margin <= 0 in `rows`, and return the count."""
    count = 0
    for row in range(len(labels)):
        margins[row] -= margin_decrements[labels[row]]
        rows[count] = row
        count += margins[row] <= 0
    return count


def run_lloyd(
    matrix: Matrix, centers: Matrix, max_iterations: int, tolerance: float, progress: ProgressCallback
) -> Float64Array:
    """Run Lloyd's algorithm from the initial `centers`, and return the final centers.

    It stops after `max_iterations`, or once the squared center shifts sum to <= `tolerance`.

    A point is queried again only if the shifts could have exceeded its margin to the second-nearest center.
    """
    cluster_count, centers = len(centers), centers.astype(np.float64)
    labels, margins, rows = np.full(len(matrix), cluster_count), np.empty(len(matrix)), np.arange(len(matrix))
    # The extra last cluster holds unassigned points.
    sums, sizes = np.zeros((cluster_count + 1, matrix.shape[1])), np.zeros(cluster_count + 1, np.int64)
    stale_count, step = len(matrix), max(_ELEMENTS_PER_BATCH // (matrix.shape[1] + _ROW_OVERHEAD_ELEMENTS), 1)

    def query_range(
        index: Index, on_progress: ProgressCallback, start: int, stop: int
    ) -> tuple[IndexArray, Float64Array, IndexArray]:
        """Return the stale rows `start:stop`, and the distances and indices of their two nearest centers."""
        batch_rows = rows[start:stop]
        return batch_rows, *index.query(matrix.take(batch_rows, 0), min(cluster_count, 2), progress=on_progress)

    for iteration in range(max_iterations):
        on_progress = scale_progress(progress, iteration / max_iterations, iteration / max_iterations)
        for nearest in parallel_map_ranges(
            partial(query_range, build_center_index(centers), on_progress), stale_count, step
        ):
            on_progress(0)
            _update_assignments(view_as_bytes(matrix), *nearest, labels, margins, sums, sizes)
        new_centers = np.divide(sums[:-1], sizes[:-1, None], out=centers.copy(), where=sizes[:-1, None] > 0)
        if len(empty_clusters := np.flatnonzero(sizes[:-1] == 0)):  # reseed at the worst-fitted points
            distances = build_center_index(new_centers).query(matrix, progress=on_progress)[0][:, 0]
            new_centers[empty_clusters] = matrix[
                np.argpartition(-distances, len(empty_clusters))[: len(empty_clusters)]
            ]
        shifts, centers = np.linalg.norm(new_centers - centers, axis=1), new_centers
        if np.square(shifts).sum() <= tolerance:
            break
        stale_count = _find_stale_rows(labels, shifts + shifts.max(), margins, rows)
    return centers
