"""Stratified, grouped and contiguous k-fold splits. Duplicate rows and rows of one group stay in one fold."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synth.learn.input_validation import FeatureMatrix
from synth.neighbors.vectors.duplicates import find_first_occurrences
from synth.runtime.types import IndexArray

# Duplicates are due to chance if there are this many rows per distinct row, and independent columns would give this
# fraction of the observed collision probability.
_MIN_ROWS_PER_DISTINCT_ROW = 4
_MIN_CHANCE_COLLISION_RATIO = 0.1


class RowGrouping(NamedTuple):
    """The groups of rows that must be held out together."""

    groups: IndexArray | None  # each row's group index; None if the rows are independent
    duplicate_count: int = 0  # rows that equal an earlier row
    has_grouped_duplicates: bool = False  # whether the duplicates were treated as copies and grouped


def group_rows(rows: FeatureMatrix, groups: IndexArray | None) -> RowGrouping:
    """Merge `groups`, each row's group index or None, so that duplicate rows are in one group.

    Features with few combinations, such as three booleans, repeat by chance. New rows would repeat them too, so those
    duplicates are not grouped: holding out a whole combination would underestimate the score. Duplicates are also left
    ungrouped if only one group would remain.
    """
    first_rows = find_first_occurrences(np.ascontiguousarray(rows))
    sizes = np.bincount(first_rows)
    distinct_count = int(np.count_nonzero(sizes))
    duplicate_count = len(rows) - distinct_count
    repeats_by_chance = distinct_count * _MIN_ROWS_PER_DISTINCT_ROW <= len(rows) and (
        _estimate_chance_collision_probability(rows)
        >= _MIN_CHANCE_COLLISION_RATIO * _compute_collision_probability(sizes)
    )
    if not duplicate_count or repeats_by_chance or distinct_count == 1:
        return RowGrouping(groups, duplicate_count)
    merged_groups = first_rows if groups is None else _merge_groups(first_rows, groups)
    return (
        RowGrouping(merged_groups, duplicate_count, True)
        if np.ptp(merged_groups)
        else RowGrouping(groups, duplicate_count)
    )


def _compute_collision_probability(counts: IndexArray) -> float:
    """Return the probability that two draws from the histogram `counts` are equal."""
    return float(np.square(counts / counts.sum()).sum())


def _estimate_chance_collision_probability(rows: FeatureMatrix) -> float:
    """Return the probability that two rows are equal, assuming independent columns.

    The two one-hot columns of a binary feature count once.
    """
    columns = [
        column for column in range(rows.shape[1]) if column == 0 or (rows[:, column] + rows[:, column - 1] != 1).any()
    ]
    return float(
        np.prod([_compute_collision_probability(np.unique_counts(rows[:, column]).counts) for column in columns])
    )


def _merge_groups(first_rows: IndexArray, groups: IndexArray) -> IndexArray:
    """Return each row's connected component, linking its group to the group of its first occurrence."""
    if (groups[first_rows] == groups).all():
        return groups
    from scipy.sparse import coo_array, csgraph

    group_count = groups.max() + 1
    adjacency = coo_array((np.ones(len(groups), bool), (groups, groups[first_rows])), shape=(group_count, group_count))
    return np.asarray(csgraph.connected_components(adjacency, directed=False)[1][groups], np.intp)


def make_folds(
    targets: NDArray[np.generic], fold_count: int, seed: int, groups: IndexArray | None = None, shuffle: bool = True
) -> list[IndexArray]:
    """Return the shuffled row indices of each stratified fold. The split does not depend on the class names.

    `targets` are class codes, or floats for regression. With at most `fold_count` groups, each is a fold. With
    `shuffle=False`, each fold is a contiguous block of rows, and a group is in the block of its first row. A class that
    is mostly in one block is split into contiguous blocks separately.
    """
    rng = np.random.default_rng(seed)
    if not shuffle:
        return [rng.permutation(fold) for fold in _split_contiguously(targets, fold_count, groups)]
    if groups is None:
        order = _sort_by_class(targets, rng.permutation(len(targets)))
        return [rng.permutation(order[fold::fold_count]) for fold in range(min(fold_count, len(order)))]
    _, first_rows, group_indices, sizes = np.unique_all(groups)
    order = np.argsort(first_rows)[rng.permutation(len(first_rows))]
    # Large groups are assigned first.
    order = _sort_by_class(targets[first_rows], order[np.argsort(-sizes[order], kind="stable")])
    folds = (np.argsort(order) % fold_count)[group_indices]
    return [rng.permutation(np.flatnonzero(folds == fold)) for fold in range(min(fold_count, len(order)))]


def _split_contiguously(targets: NDArray[np.generic], fold_count: int, groups: IndexArray | None) -> list[IndexArray]:
    """Return the row indices of each contiguous fold."""
    groups = np.arange(len(targets)) if groups is None else groups
    folds = _assign_blocks(groups, fold_count)
    _, first_rows, group_indices, _ = np.unique_all(groups)
    if targets.dtype.kind != "f" and fold_count < len(first_rows):
        classes = targets.astype(np.intp)[first_rows][group_indices]
        pairs, counts = np.unique_counts(classes * fold_count + folds)
        # A fold that holds most of a class would leave too few of its rows for training.
        for code in (pairs // fold_count)[2 * counts > np.bincount(classes)[pairs // fold_count]]:
            if np.ptp(class_groups := groups[classes == code]):
                folds[classes == code] = _assign_blocks(class_groups, fold_count)
    return [np.flatnonzero(folds == fold) for fold in np.unique(folds)]


def _assign_blocks(groups: IndexArray, fold_count: int) -> IndexArray:
    """Return each row's fold index, for contiguous blocks of whole groups."""
    _, first_rows, group_indices, sizes = np.unique_all(groups)
    order = np.argsort(first_rows)
    midpoints = (sizes[order].cumsum() - sizes[order] / 2)[ranks := np.argsort(order)]
    return (ranks if fold_count >= len(sizes) else midpoints * fold_count // len(groups))[group_indices].astype(np.intp)


def _sort_by_class(targets: NDArray[np.generic], order: IndexArray) -> IndexArray:
    """Stably sort the row indices `order` by class, with the classes in order of first appearance.

    Float `targets` are regression targets and have no classes, so `order` is returned unchanged.
    """
    if targets.dtype.kind == "f":
        return order
    codes = targets.astype(np.intp)[order]
    first_seen = np.full(codes.max() + 1, len(codes))
    np.minimum.at(first_seen, codes, np.arange(len(codes)))
    # Small integer keys enable radix sort.
    ranks = first_seen.argsort().argsort().astype(np.min_scalar_type(len(first_seen)))
    return order[np.argsort(ranks[codes], kind="stable")]


def interleave_classes(rows: IndexArray, codes: IndexArray) -> IndexArray:
    """Reorder the row indices `rows` round-robin by their class in `codes`, so that every prefix is balanced."""
    order = np.argsort(codes[rows], kind="stable")
    ranks = np.empty_like(rows)
    ranks[order] = np.arange(len(rows)) - np.searchsorted(codes[rows[order]], codes[rows[order]])
    return rows[np.argsort(ranks, kind="stable")]


def get_train_indices(test_indices: IndexArray, row_count: int, groups: IndexArray | None = None) -> IndexArray:
    """Return the indices of the rows that are neither test rows nor in a group with one."""
    if groups is None:
        return np.delete(np.arange(row_count), test_indices)
    return np.flatnonzero(~np.isin(groups, groups[test_indices]))
