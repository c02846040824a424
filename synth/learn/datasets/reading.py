"""Reading of a training set and its queries from tables, IDX files or directories of images."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synth.learn.datasets import idx
from synth.learn.datasets.categorical import normalize_text
from synth.learn.datasets.dataset import Dataset
from synth.learn.datasets.file_contents import Format, read_decompressed_bytes
from synth.learn.datasets.tables.reading import build_table_datasets
from synth.learn.datasets.tables.table import Table
from synth.learn.formatting import format_list
from synth.runtime.errors import InputError, format_argument
from synth.runtime.progress import ProgressCallback, ignore_progress, scale_progress


def read_examples(
    train: str | os.PathLike[str],
    query: str | os.PathLike[str] | None = None,
    *,
    label: str | None = None,
    features: Sequence[str] = (),
    group: str | None = None,
    regress: bool = False,
    form: Format = Format(),  # noqa: B008 (it is frozen)
    progress: ProgressCallback = ignore_progress,
) -> tuple[Dataset, Dataset | None]:
    """Read a training set, and queries with the same features in the same order, as `synth classify` does.

    Parameters
    ----------
    train : path
        A table, an IDX file, or a directory with one subdirectory of images per class.
    query : path, optional
    label : str, optional
        The column to predict, by name or 1-based number; inferred by default. For IDX, the label file.
    features : sequence of str, optional
        The feature columns; by default all usable columns.
    group : str, optional
        The column that defines groups of rows; by default a repeated ID, if there is one.
    regress : bool, default False
        Whether the labels are regression targets.
    form : Format, optional
        Overrides for the detected table format.

    Returns
    -------
    train : Dataset
        With `rows`, (n, features) and NaN where a number is missing; `labels` and `groups`, (n,); `feature_names`; and
        `notes`, the warnings about everything that was excluded or assumed.
    queries : Dataset or None

    Examples
    --------
    >>> from synth.runtime.assets import ASSETS_DIRECTORY
    >>> read_examples(ASSETS_DIRECTORY / "tables" / "fruit.csv", label="fruit")[0].feature_names
    ['width', 'height']
    """
    train_path, query_path = Path(train), None if query is None else Path(query)
    data = b"" if train_path.is_dir() else read_decompressed_bytes(train_path)
    if not train_path.is_dir() and not idx.is_idx(data):
        if query_path and query_path.is_dir():
            raise InputError(f"{train_path} is a table, so the query must be one too, but {query_path} is a directory")
        table = Table.from_bytes(train_path, data, form)
        del data
        query_table = (
            Table.from_bytes(query_path, read_decompressed_bytes(query_path), form, table) if query_path else None
        )
        return build_table_datasets(
            table, query_table, label_name=label, feature_names=features, group_name=group, regress=regress
        )
    if features or group or form != Format() or (label and train_path.is_dir()):
        raise InputError(f"{train_path} is not a table, so the options for columns and formats do not apply")
    if train_path.is_dir():
        train_set = _read_image_dataset(train_path, None, scale_progress(progress, 0, 0.8 if query_path else 1))
    else:
        train_set = _read_idx_dataset(train_path, data, Path(label) if label else idx.find_label_file(train_path))
    if train_set.labels is None:
        raise InputError(f"cannot find the labels of {train_path}; specify their file with {format_argument('label')}")
    queries = _read_image_queries(query_path, train_set, scale_progress(progress, 0.8, 1)) if query_path else None
    for dataset in (train_set, queries) if regress else ():
        if dataset and dataset.labels is not None:
            dataset.labels = _parse_regression_targets(dataset.labels, train_path)
    return train_set, queries


def _parse_regression_targets(labels: NDArray[Any], path: Path) -> NDArray[np.float64]:
    """Convert string labels to float64, with NaN for ""."""
    try:
        return np.where(labels == "", np.nan, labels).astype(np.float64)
    except ValueError as error:
        raise InputError(
            f"{format_argument('regress', True)} needs numbers as the labels of {path}: {error}"
        ) from error


def _read_idx_dataset(path: Path, data: bytes, label_path: Path | None) -> Dataset:
    """Build a dataset from IDX bytes and an optional label file."""
    values = idx.parse_idx(path, data)
    if values.ndim == 1:
        raise InputError(f"{path} contains labels; specify the image file, and its label file is found automatically")
    labels = None
    if label_path:
        label_values = idx.parse_idx(label_path, read_decompressed_bytes(label_path))
        if label_values.shape != values.shape[:1]:
            raise InputError(
                f"{path} has {len(values):,} items, but {label_path} has labels of shape {label_values.shape}"
            )
        labels = label_values.astype(str).astype(object)
    files, item_numbers = [path, label_path] if label_path else [path], np.arange(1, len(values) + 1)
    return Dataset(
        values.reshape(len(values), -1), labels, files, lambda: [("item", item_numbers)], image_shape=values.shape[1:]
    )


def _read_image_queries(path: Path, train_set: Dataset, progress: ProgressCallback) -> Dataset:
    """Read queries for an image or IDX training set from an IDX file, an image or a directory."""
    if not path.is_dir() and idx.is_idx(data := read_decompressed_bytes(path)):
        queries = _read_idx_dataset(path, data, idx.find_label_file(path))
        if queries.image_shape != train_set.image_shape:
            raise InputError(
                f"the items of {path} have shape {queries.image_shape}, but the training images "
                f"{train_set.image_shape or 'are photos'}"
            )
        return queries
    if train_set.image_shape and (
        train_set.rows.dtype != np.uint8
        or len(train_set.image_shape) < 2
        or train_set.image_shape[2:] not in ((), (3,))
    ):
        raise InputError(f"the training data are not 8-bit images, so the query must be an IDX file, and {path} is not")
    return _read_image_dataset(path, train_set, progress)


def _read_image_dataset(path: Path, train_set: Dataset | None, progress: ProgressCallback) -> Dataset:
    """Read training images or, given `train_set`, queries. A subdirectory's name labels all images under it.

    Unreadable files are skipped with a warning. Queries are unlabeled unless one of their labels is a training class.
    """
    from synth.learn.datasets import images

    paths_by_class, warnings = images.find_images_by_class(path) if path.is_dir() else {"": [path]}, []
    if train_set is None and (unlabeled_paths := paths_by_class.pop("", [])) and paths_by_class:
        file_names = format_list([file.name for file in unlabeled_paths], 3)
        warnings.append(f"{path.name}: skipped images outside the class subdirectories: {file_names}.")
    if not paths_by_class:
        hint = "" if train_set else " in subdirectories; one per class is required. For IDX, specify the image file"
        raise InputError(f"{path} has no images{hint}")
    files = [file for group in paths_by_class.values() for file in group]
    shape = train_set.image_shape if train_set else images.detect_raw_image_shape(files)
    results = images.read_image_features(files, shape, progress)
    errors = [entry for entry in results if isinstance(entry, InputError)]
    if len(errors) == len(files):
        raise errors[0]
    warnings += [f"Skipped an image: {error}." for error in errors]
    valid_mask = np.array([not isinstance(entry, InputError) for entry in results])
    rows = np.stack([entry for entry in results if not isinstance(entry, InputError)])
    if train_set is None and shape and all(np.array_equal(rows[:, ::3], rows[:, channel::3]) for channel in (1, 2)):
        rows, shape = rows[:, ::3].copy(), shape[:2]
    class_names = [normalize_text(name) for name, group in paths_by_class.items() for _ in group]
    labels = np.array(class_names, object)[valid_mask]
    has_labels = train_set is None or (train_set.labels is not None and not set(labels).isdisjoint(train_set.labels))
    names = np.array([str(file.relative_to(path)) if file != path else path.name for file in files], object)[valid_mask]
    return Dataset(
        rows, labels if has_labels else None, files, lambda: [("file", names)], image_shape=shape, notes=warnings
    )
