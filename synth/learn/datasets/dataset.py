"""The dataset type that the readers return."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synth.runtime.types import IndexArray


@dataclass
class Dataset:
    """A feature matrix with its labels and metadata."""

    rows: NDArray[Any]
    """(n, features). Missing values are NaN."""
    labels: NDArray[Any] | None
    """Class names as written, or regression targets. None for unlabeled queries; "" or NaN for an unlabeled row."""
    paths: list[Path]
    """The input files."""
    get_id_columns: Callable[[], list[tuple[str, NDArray[Any]]]]
    """Returns (name, values) of the identifying columns: the row number or file name, then the non-feature columns."""
    label_name: str = "label"
    feature_names: list[str] = field(default_factory=list)
    numeric_feature_mask: NDArray[np.bool_] | None = None
    """For a table, the features that are numeric and so are standardized, as opposed to one-hot."""
    image_shape: tuple[int, ...] | None = None
    """The shape of one image if the features are raw pixels. Photos use GIST descriptors instead."""
    notes: list[str] = field(default_factory=list)
    """Warnings about everything that was excluded, skipped or assumed."""
    groups: IndexArray | None = None
    """Each row's group index, if the table has a repeated ID."""
    is_time_series: bool = False
    """Whether the rows are sorted by a date column. Then fit with `shuffle=False`."""

    def select_rows(self, row_mask: NDArray[np.bool_]) -> Dataset:
        if row_mask.all():
            return self
        get_all_id_columns = self.get_id_columns
        return replace(
            self,
            rows=self.rows[row_mask],
            labels=None if self.labels is None else self.labels[row_mask],
            groups=None if self.groups is None else self.groups[row_mask],
            get_id_columns=lambda: [(name, column[row_mask]) for name, column in get_all_id_columns()],
        )
