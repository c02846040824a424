"""Automatic selection of the exact index type for a metric space."""

import math

from synth.neighbors.vectors import norms
from synth.neighbors.vectors.index import Index
from synth.neighbors.vectors.metrics import MetricSpace
from synth.neighbors.vectors.scan.exact import ScanIndex
from synth.neighbors.vectors.trees.indexes import KDTree, TreeIndex, VantagePointTree
from synth.neighbors.vectors.validation import sample_row_indices
from synth.runtime.progress import ProgressCallback, ignore_progress

_MAX_LOW_DIM_COLUMNS = 4  # up to this dimension, a tree is faster for any row count
_MAX_TRIAL_COLUMNS = 64
_MIN_TRIAL_ROWS = 2**15
_SMALL_SAMPLE_SIZE = 1024
_LARGE_SAMPLE_SIZE = 8192
_PROBE_COUNT = 32
_PROBE_K = 6
# Measured costs in CPU cycles: a fixed term and a per-column term.
_PANEL_CYCLES = 20
_PANEL_CYCLES_PER_COLUMN = 5
_ROW_CYCLES = 0.1
_ROW_CYCLES_PER_COLUMN = 1 / 70


def build_exact_index(space: MetricSpace, progress: ProgressCallback = ignore_progress) -> Index:
    """Build a tree if the dimension is low for the row count, or a trial predicts a speedup; else build a scan."""
    row_count, column_count = space.points.shape
    kind = space.norm.kind
    if not norms.obeys_triangle_inequality(space.norm):
        return ScanIndex(space)
    tree_class: type[TreeIndex] = VantagePointTree if kind == norms.POLYNOMIAL else KDTree
    # The threshold was timed on pure noise.
    is_low_dimensional = kind != norms.HAMMING and column_count <= max(
        _MAX_LOW_DIM_COLUMNS, math.log2(row_count) / 3 + 1.5
    )
    if is_low_dimensional or (
        row_count >= _MIN_TRIAL_ROWS and column_count <= _MAX_TRIAL_COLUMNS and _is_tree_faster(tree_class, space)
    ):
        return tree_class(space, progress)
    return ScanIndex(space)


def _is_tree_faster(tree_class: type[TreeIndex], space: MetricSpace) -> bool:
    """Measure the tree's query cost on two sample sizes, extrapolate it to all rows, and compare with a scan."""
    row_count, column_count = space.points.shape
    sample = space.get_scaled_points(sample_row_indices(row_count, _LARGE_SAMPLE_SIZE))
    small_cost, large_cost = (
        tree_class(MetricSpace(sample[:size], space.norm), ignore_progress).measure_panels_per_query(
            sample[:_PROBE_COUNT], _PROBE_K
        )
        for size in (_SMALL_SAMPLE_SIZE, _LARGE_SAMPLE_SIZE)
    )
    panel_count = large_cost * (row_count / _LARGE_SAMPLE_SIZE) ** math.log(
        large_cost / small_cost, _LARGE_SAMPLE_SIZE / _SMALL_SAMPLE_SIZE
    )
    return bool(
        panel_count * (_PANEL_CYCLES + column_count * _PANEL_CYCLES_PER_COLUMN)
        < row_count * (_ROW_CYCLES + column_count * _ROW_CYCLES_PER_COLUMN)
    )
