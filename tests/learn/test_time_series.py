"""A sorted date column makes the folds contiguous, so that no row is predicted from the adjacent days."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import openpyxl
import pytest
from click.testing import CliRunner

from synth.commands.classify import classify
from synth.learn import KNeighborsClassifier, cross_validate, read_examples
from synth.learn.folds import make_folds

DATES = [datetime(2019, 11, 20) + timedelta(days=9 * index) for index in range(60)]


def read_table(path, dates, name="when"):
    rows = [f"{date};{index % 7}.5;{'ab'[index % 2]}" for index, date in enumerate(dates)]
    path.write_text("\n".join([f"{name};x;kind", *rows]), "utf-8")
    return read_examples(path, label="kind")[0]


@pytest.mark.parametrize(
    ("name", "date_format"),
    [
        *(("when", pattern) for pattern in ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%y/%m/%d", "%Y-%m"]),
        *(("when", pattern) for pattern in ["%Y-%m-%dT%H:%M:%SZ", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y", "%b %Y"]),
        ("when", "%Y年%m月%d日"),
        *((name, "%Y%m%d") for name in ["date", "OrderDate", "when", ""]),
    ],
)
def test_sorted_dates_are_detected(tmp_path, name, date_format):
    dates, path = [date.strftime(date_format) for date in DATES], tmp_path / "table.csv"
    for ordered_dates in (dates, dates[::-1], np.repeat(dates, 3), [*dates[:9], "", *dates[9:]]):
        dataset = read_table(path, ordered_dates, name)
        assert dataset.is_time_series and dataset.feature_names == ["x"]
    for unordered_dates in (np.random.default_rng(0).permutation(dates), dates * 3, dates[:1] * 9):
        assert not read_table(path, unordered_dates, name).is_time_series


def test_sorted_unix_time_is_detected(tmp_path):
    timestamps = [int(date.replace(tzinfo=UTC).timestamp()) for date in DATES]
    assert read_table(tmp_path / "table.csv", timestamps, "timestamp").is_time_series


@pytest.mark.parametrize(
    ("name", "dates"),
    [
        ("time", range(1_600_000_000, 1_600_006_000, 100)),
        ("OrderDate", range(45_000, 45_600, 10)),
        ("date", [f"{1950 + index // 4}-Q{index % 4 + 1}" for index in range(60)]),
    ],
)
def test_column_name_identifies_dates(tmp_path, name, dates):
    dataset = read_table(tmp_path / "table.csv", dates, name)
    assert dataset.is_time_series and dataset.feature_names == ["x"]


@pytest.mark.parametrize(("start", "step", "is_date"), [(20240101, 1, True), (45_000, 7, True), (30_000, 250, False)])
def test_headerless_dates_are_detected(tmp_path, start, step, is_date):
    rows = [f"{start + step * index},{index % 7}.5,{'ab'[index % 2]}" for index in range(28)]
    (tmp_path / "table.csv").write_text("\n".join(rows))
    dataset = read_examples(tmp_path / "table.csv")[0]
    assert (dataset.is_time_series, len(dataset.feature_names)) == (is_date, 2 - is_date)


@pytest.mark.parametrize("class_count", [3, 4, 5, 7])
def test_consecutive_classes_stay_in_training_folds(class_count):
    labels = np.repeat(np.arange(class_count), 8)
    rows = 10 * labels[:, None] + np.random.default_rng(0).normal(size=(len(labels), 2))
    assert cross_validate(KNeighborsClassifier(5, shuffle=False), rows, labels).score == 1


def test_sorted_workbook_dates_are_detected(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["when", "x", "kind"], *([date, date.day + 0.5, "ab"[date.day % 2]] for date in DATES)]:
        workbook.active.append(row)
    workbook.save(tmp_path / "table.xlsx")
    assert read_examples(tmp_path / "table.xlsx")[0].is_time_series


def test_contiguous_folds_do_not_split_groups():
    targets = np.zeros(6, int)
    assert [sorted(fold) for fold in make_folds(targets, 3, 0, shuffle=False)] == [[0, 1], [2, 3], [4, 5]]
    groups = np.array([9, 8, 7, 6, 5, 9])
    assert [sorted(fold) for fold in make_folds(targets, 2, 0, groups, shuffle=False)] == [[0, 1, 5], [2, 3, 4]]


def make_random_walk(row_count):
    """Return autocorrelated features, and autocorrelated labels that are independent of them."""
    rng = np.random.default_rng(1)
    signal = np.convolve(rng.normal(size=row_count + 29), np.ones(30), "valid")
    return rng.normal(size=(row_count, 4)).cumsum(axis=0), np.where(signal > np.median(signal), "high", "low")


@pytest.mark.parametrize("row_count", [1500, 30_000])  # the second is scored on a sample of each fold
def test_k_is_chosen_on_contiguous_folds(row_count):
    rows, labels = make_random_walk(row_count)
    assert KNeighborsClassifier("auto").fit(rows, labels).errors_.min() < 0.2
    assert KNeighborsClassifier("auto", shuffle=False).fit(rows, labels).errors_.min() > 0.35


def test_command_scores_independent_labels_near_chance_level(tmp_path):
    dates = np.datetime64("2020-01-01") + np.arange(1500)
    lines = [
        ",".join(map(str, [date, *row, label])) for date, row, label in zip(dates, *make_random_walk(1500), strict=True)
    ]
    (tmp_path / "table.csv").write_text("\n".join(["date,a,b,c,d,label", *lines]))
    report = json.loads(CliRunner().invoke(classify, [str(tmp_path / "table.csv"), "--json"]).stdout)
    assert report["accuracy"] < 0.65
    assert "sorted by 'date', so folds are contiguous" in " ".join(report["notes"])
