"""The `synth classify` command."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from synth.commands.options import (
    PATH_TYPE,
    HiddenRangeOption,
    check_mutually_exclusive,
    make_output_option,
    seed_option,
    threads_option,
)
from synth.commands.terminal import print_result, print_warning, show_progress
from synth.neighbors.registry import METRICS
from synth.runtime.atomic_write import check_output_path, find_unused_path
from synth.runtime.errors import InputError

_DEFAULT_FOLD_COUNT = 5
_DEFAULT_PLOT_SENTINEL = "\0"  # `--plot` with no path


def _make_count_option[Command: Callable[..., Any]](
    *names: str, help: str, min_value: int = 1
) -> Callable[[Command], Command]:
    """Return a decorator for an integer option that is >= `min_value`. `names` are passed to `click.option`."""
    return click.option(*names, type=click.IntRange(min_value), metavar="N", help=help, cls=HiddenRangeOption)


@click.command(short_help="Predict labels from the most similar examples.")
@click.argument("train", type=PATH_TYPE)
@click.argument("query", type=PATH_TYPE, required=False)
@click.option(
    "--label",
    metavar="COLUMN",
    help="The column to predict, by name or number (default: inferred and reported). For IDX, the label file.",
)
@click.option("--features", metavar="A,B", multiple=True, help="The feature columns (default: all usable columns).")
@click.option(
    "--group",
    metavar="COLUMN",
    help="Keep rows with the same value in this column in one fold (default: a repeated ID, which is reported).",
)
@_make_count_option("-k", "k", help="The number of neighbors (default: chosen by cross-validation).")
@click.option(
    "--metric",
    type=click.Choice(METRICS, case_sensitive=False),
    default=METRICS[0],
    metavar="NAME",
    help=f"The distance: {METRICS[0]} (default), {', '.join(METRICS[1:])}.",
)
@click.option("-p", "p", type=float, metavar="P", help="The exponent for --metric minkowski (default: 2).")
@click.option(
    "--vote",
    type=click.Choice(["majority", "distance", "balanced"]),
    default="majority",
    help="Weight the votes equally (default), by inverse distance, or by inverse class size.",
)
@click.option("--regress", is_flag=True, help="Predict a number, as the mean of the neighbors.")
@click.option(
    "--standardize/--no-standardize",
    default=None,
    help="Scale each feature to unit variance (default: for tables, not for images).",
)
@_make_count_option("--select", help="Use only the N features that rank highest by the F-test.")
@_make_count_option("--pca", help="Project the features onto N principal components.")
@click.option("--condense", is_flag=True, help="Keep only the examples that 1-NN needs (default k: 1).")
@_make_count_option(
    "--folds", min_value=2, help=f"Cross-validation folds when there is no QUERY (default: {_DEFAULT_FOLD_COUNT})."
)
@make_output_option("Write the predictions to this .csv or .tsv file.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@click.option("--explain", is_flag=True, help="Show each query's neighbors, their distances and the votes.")
@click.option(
    "--plot",
    is_flag=False,
    flag_value=_DEFAULT_PLOT_SENTINEL,
    metavar="[PATH]",
    help="Plot the data, the error against k and the prediction errors (default: TRAIN_plot.png).",
)
@click.option("--header/--no-header", default=None, help="Whether tables begin with column names (default: detected).")
@click.option(
    "--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark, for tables in which it is ambiguous."
)
@click.option("--encoding", metavar="NAME", help="The tables' text encoding, such as cp1252 (default: detected).")
@click.option("--sheet", metavar="NAME", help="The workbooks' sheet (default: the first with data).")
@seed_option
@threads_option
def classify(train: Path, query: Path | None, output: Path | None, plot: str | None, **options: Any) -> None:
    """Predict the label of each row or image in QUERY from the most similar ones in TRAIN.

    TRAIN is a table (CSV, TSV, text or xlsx), a directory with one subdirectory of images per class, or an IDX file.
    With no QUERY, report the cross-validated score on TRAIN.

    \b
      synth classify fruit.csv --label fruit
      synth classify fruit.csv new.csv -o predictions.csv
    """
    from synth.learn import Format, read_examples

    is_default_plot = plot == _DEFAULT_PLOT_SENTINEL
    default_plot_path = Path(f"{train.absolute().name.partition('.')[0]}_plot.png")
    plot_path = (default_plot_path if is_default_plot else Path(plot)) if plot else None
    _check_options(query, output, plot_path, options)
    table_format = Format(options["header"], options["decimal"], options["encoding"], options["sheet"])
    with show_progress("Reading") as progress:
        train_set, queries = read_examples(
            train,
            query,
            label=options["label"],
            features=[names for names in options["features"] if names.strip(", ")],
            group=options["group"],
            regress=options["regress"],
            form=table_format,
            progress=progress,
        )
    for warning in train_set.notes + (queries.notes if queries else []):
        print_warning(warning)
    for path in filter(None, [output, find_unused_path(default_plot_path) if is_default_plot else plot_path]):
        check_output_path(path, train_set.paths + (queries.paths if queries else []))
    if plot_path and not is_default_plot and not train_set.feature_names:  # images, not a table
        from synth.learn.plots.style import is_foreign_image

        if is_foreign_image(plot_path):  # the optional value of --plot may have been meant as QUERY
            raise InputError(
                f"--plot would overwrite {plot_path}, which is not an earlier plot; "
                "to classify it, put it before --plot, and to replace it, delete it first"
            )

    from synth.commands import classify_report
    from synth.learn.datasets.writing import write_table
    from synth.learn.evaluation import evaluate_model

    with show_progress("Searching") as progress:
        evaluation = evaluate_model(
            _build_model(options, train_set, queries),
            train_set,
            queries,
            options["folds"] or _DEFAULT_FOLD_COUNT,
            progress,
        )
    for warning in classify_report.collect_warnings(evaluation):
        print_warning(warning)
    explanations = evaluation.model.explain(evaluation.queries.rows) if options["explain"] else []
    if output:
        write_table(output, classify_report.build_prediction_columns(evaluation, explanations))
    if options["as_json"]:
        print_result(classify_report.format_json_report(evaluation, explanations))
    else:
        classify_report.print_report(evaluation, explanations, with_predictions=queries is not None and not output)
    if output:
        print_warning(f"Wrote {output}")
    if plot_path:
        from synth.learn.plots.overview import save_overview

        titles = classify_report.format_headline(evaluation), classify_report.format_method_summary(evaluation)
        print_warning(f"Wrote {save_overview(evaluation, *titles, plot_path, replace=not is_default_plot)}")


def _check_options(query: Path | None, output: Path | None, plot: Path | None, options: dict[str, Any]) -> None:
    """Reject conflicting options and unsupported output extensions before any data is read."""
    if options["regress"]:
        check_mutually_exclusive(
            "--regress", {"--condense": options["condense"], "--vote balanced": options["vote"] == "balanced"}
        )
    if query:
        check_mutually_exclusive("a QUERY", {"--folds": options["folds"]})
    elif options["explain"]:
        raise InputError("--explain requires a QUERY")
    if options["p"] is not None and options["metric"] != "minkowski":
        raise InputError("-p requires --metric minkowski")
    if output:
        from synth.learn.datasets.writing import check_table_extension

        check_table_extension(output)
    if plot:
        from synth.learn.plots.style import check_plot_extension

        check_plot_extension(plot)


def _build_model(options: dict[str, Any], train_set: Any, queries: Any) -> Any:
    """Create the unfitted classifier or regressor for the command-line `options` and the data."""
    import numpy as np

    from synth.learn import KNeighborsClassifier, KNeighborsRegressor

    numeric_mask = train_set.numeric_feature_mask
    standardize = (
        bool(options["standardize"]) if numeric_mask is None or options["standardize"] is False else numeric_mask
    )
    settings = {
        "n_neighbors": options["k"] or (1 if options["condense"] else "auto"),
        "weights": "uniform" if options["vote"] == "majority" else options["vote"],
        "metric": options["metric"],
        "metric_params": None if options["p"] is None else {"p": options["p"]},
        "standardize": standardize,
        "select": options["select"],
        "n_components": options["pca"],
        "impute": any(np.isnan(dataset.rows).any() for dataset in (train_set, queries) if dataset),
        "shuffle": not train_set.is_time_series,
        "seed": options["seed"],
    }
    if options["regress"]:
        return KNeighborsRegressor(**settings)
    return KNeighborsClassifier(**settings, condense=options["condense"])
