"""The query interface common to all indexes. A subclass implements only `_search`."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from synth.neighbors.vectors.duplicates import DuplicateGroups, expand_duplicates, find_duplicates
from synth.neighbors.vectors.heaps import (
    NeighborHeaps,
    allocate_heaps,
    allocate_uniform_heaps,
    prune_heaps,
    slice_heaps,
)
from synth.neighbors.vectors.metrics import MetricSpace
from synth.neighbors.vectors.norms import Matrix
from synth.neighbors.vectors.validation import as_numeric_array, check_matrix
from synth.runtime.errors import InputError
from synth.runtime.progress import ProgressCallback, ignore_progress, scale_progress
from synth.runtime.types import Float64Array, IndexArray
from synth.runtime.validation import check_integer, check_positive_real

MAX_NEIGHBORS = 2**30  # per result: 16 GB
_ELEMENTS_PER_BATCH = 2**24
_MIN_BATCH_SIZE = 256
_RADIUS_TOLERANCE = 1e-12  # relative margin for the search; the exact radius is applied to the final distances


class Index(ABC):
    """Nearest-neighbor index; see `build_index`. Several threads may query one index concurrently.

    Neighbors are sorted by distance, and ties go to the lower row. If `queries` is None, the indexed points are the
    queries. Each is excluded from its own result by row index, so its duplicates are still returned.
    """

    name: str

    def __init__(self, space: MetricSpace) -> None:
        self._duplicates = find_duplicates(space.points)
        self._full_space = space
        self._space = space if self._duplicates is None else space.select_rows(self._duplicates.unique_rows)
        """The space that a subclass searches: without duplicate rows, if there are many."""

    def __len__(self) -> int:
        return len(self._full_space.points)

    def __repr__(self) -> str:
        return f"<{self.name} index of {len(self)} x {self._space.column_count} points>"

    @abstractmethod
    def _search(self, queries: Matrix, heaps: NeighborHeaps, progress: ProgressCallback) -> None:
        """Fill and sort each query's heap with reduced distances and rows of `self._space`."""

    def query(
        self, queries: ArrayLike | None = None, k: int = 1, *, progress: ProgressCallback = ignore_progress
    ) -> tuple[Float64Array, IndexArray]:
        """Find the `k` nearest points of each query.

        Parameters
        ----------
        queries : (m, d) or (d,) array, optional
            By default, the points themselves.
        k : int, default 1

        Returns
        -------
        distances : (m, k) float64 array, or (k,) for a 1-D query
        rows : int64 array of the same shape
        """
        k, is_self_query = check_integer(k, "k"), queries is None
        if k + is_self_query > len(self):
            raise InputError(
                f"k is {k}, but there are only {len(self) - is_self_query} {'other ' * is_self_query}rows to search"
            )
        matrix, is_1d = self._check_queries(queries)
        _check_result_size(len(matrix) * k)
        heaps = self._fill_heaps(
            matrix, is_self_query, allocate_uniform_heaps(len(matrix), k + is_self_query), progress
        )
        if is_self_query:
            heaps = prune_heaps(heaps, np.inf, is_self_query, k)
        distances, rows = heaps.distances.reshape(-1, k), heaps.rows.reshape(-1, k)
        progress(1.0)
        return (distances[0], rows[0]) if is_1d else (distances, rows)

    def query_radius(
        self, queries: ArrayLike | None, radius: float, *, progress: ProgressCallback = ignore_progress
    ) -> tuple[Any, Any]:
        """Find all points at distance <= `radius` from each query.

        Parameters
        ----------
        queries : (m, d) or (d,) array, or None for the points themselves
        radius : float

        Returns
        -------
        distances : list of m float64 arrays, or one array for a 1-D query
        rows : int64 arrays of the same shapes
        """
        matrix, is_1d = self._check_queries(queries)
        distances, rows, starts = self._search_radius(matrix, radius, queries is None, progress)[:3]
        if is_1d:
            return distances, rows
        slices = [slice(*bounds) for bounds in pairwise(starts.tolist())]
        return [distances[query_slice] for query_slice in slices], [rows[query_slice] for query_slice in slices]

    def graph(
        self,
        queries: ArrayLike | None = None,
        *,
        k: int | None = None,
        radius: float | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> Any:
        """Return a (queries, points) `csr_matrix` of distances to the `k` nearest points, or to all within `radius`.

        Each row is sorted by distance and stores explicit zeros, as scikit-learn requires for
        `metric="precomputed"`.
        """
        from scipy.sparse import csr_matrix

        if k is not None and radius is None:
            distances, rows = self.query(queries, k, progress=progress)
            starts = np.arange(0, rows.size + 1, k)
        elif k is None and radius is not None:
            distances, rows, starts = self._search_radius(
                self._check_queries(queries)[0], radius, queries is None, progress
            )[:3]
        else:
            raise InputError("graph requires either k or radius, but not both")
        return csr_matrix((distances.ravel(), rows.ravel(), starts), shape=(len(starts) - 1, len(self)))

    def _check_queries(self, queries: ArrayLike | None) -> tuple[Matrix, bool]:
        """Validate `queries`. Return them as an (m, d) matrix, and whether the input was 1-D."""
        if queries is None:
            return self._full_space.points, False
        queries = as_numeric_array(queries, "queries")
        is_1d = queries.ndim == 1
        matrix = check_matrix(queries[None] if is_1d else queries, "queries")[0]
        if matrix.shape[1] != self._space.column_count:
            raise InputError(f"queries has {matrix.shape[1]} columns, but points has {self._space.column_count}")
        return matrix, is_1d

    def _fill_heaps(
        self, matrix: Matrix, is_self_query: bool, heaps: NeighborHeaps, progress: ProgressCallback
    ) -> NeighborHeaps:
        """Fill `heaps` with rows and final distances, in batches that limit temporary memory and step duration.

        `matrix` holds the queries. If `is_self_query`, they are rows of the indexed points, which are already
        transformed.
        """
        query_count, space = len(matrix), self._space
        if not len(heaps.rows):
            return heaps
        batch_size = max(_ELEMENTS_PER_BATCH // (matrix.shape[1] + len(heaps.rows) // query_count), _MIN_BATCH_SIZE)
        if query_count > batch_size:
            for start in range(0, query_count, batch_size):
                stop = min(start + batch_size, query_count)
                self._fill_heaps(
                    matrix[start:stop],
                    is_self_query,
                    slice_heaps(heaps, start, stop),
                    scale_progress(progress, start / query_count, stop / query_count),
                )
            return heaps
        queries = space.transform_points(matrix) if is_self_query else space.transform(matrix)
        if self._duplicates is None:
            self._search(queries, heaps, progress)
        else:
            self._search_unique(self._duplicates, queries, heaps, progress)
        for query in space.find_equidistant_queries(queries):
            slots, distance = slice(*heaps.starts[query : query + 2]), space.to_reduced_distance(1.0)
            if heaps.is_count_only:
                heaps.rows[slots] = len(self) * (distance <= heaps.max_distance)
            else:
                heaps.distances[slots], heaps.rows[slots] = distance, np.arange(slots.stop - slots.start)
        space.convert_to_distances(heaps.distances)
        return heaps

    def _search_unique(
        self, duplicates: DuplicateGroups, queries: Matrix, heaps: NeighborHeaps, progress: ProgressCallback
    ) -> None:
        """Search unique rows and expand them: the k nearest rows are copies of the k nearest unique rows."""
        heap_sizes = np.minimum(np.diff(heaps.starts), len(self._space.points))
        if heaps.is_count_only:
            count_heaps = allocate_uniform_heaps(len(queries), 1, heaps.max_distance, True)
            self._search(queries, count_heaps, scale_progress(progress, 0, 0.5))
            heap_sizes, progress = count_heaps.rows, scale_progress(progress, 0.5, 1)
            _check_result_size(int(heap_sizes.sum()))
        unique_heaps = allocate_heaps(np.concatenate([[0], heap_sizes.cumsum()]), heaps.max_distance)
        if len(unique_heaps.rows):
            self._search(queries, unique_heaps, progress)
        expand_duplicates(duplicates, unique_heaps, heaps)

    def _search_radius(
        self, matrix: Matrix, radius: float, is_self_query: bool, progress: ProgressCallback
    ) -> NeighborHeaps:
        """Run a radius query. Neighbors are counted first, so that the result is size-checked and allocated once."""
        radius = check_positive_real(radius, "radius", allow_zero=True, allow_inf=True)
        max_distance = self._space.to_reduced_distance(radius * (1 + _RADIUS_TOLERANCE))
        counts = self._fill_heaps(
            matrix,
            is_self_query,
            allocate_uniform_heaps(len(matrix), 1, max_distance, True),
            scale_progress(progress, 0, 0.4),
        ).rows
        starts = np.concatenate([[0], counts.cumsum()])
        _check_result_size(starts[-1])
        heaps = prune_heaps(
            self._fill_heaps(
                matrix, is_self_query, allocate_heaps(starts, max_distance), scale_progress(progress, 0.4, 1)
            ),
            radius,
            is_self_query,
            len(self),
        )
        progress(1.0)
        return heaps


def _check_result_size(neighbor_count: int) -> None:
    """Raise InputError if `neighbor_count` exceeds `MAX_NEIGHBORS`."""
    if neighbor_count > MAX_NEIGHBORS:
        raise InputError(f"the result would contain {neighbor_count:,} neighbors, over the limit of {MAX_NEIGHBORS:,}")
