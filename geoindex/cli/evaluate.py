"""Measure how far an index can be trusted.

By default the references are held out in five folds, related ones together, and each label is
hidden to see whether its samples wrongly get a call. Every prediction is recorded for SQL.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from geoindex.cli import arguments
from geoindex.cli.output import format_value, print_grid, print_records, print_rows, print_text
from geoindex.methods.registry import METHODS
from geoindex.runtime.table import Row

if TYPE_CHECKING:
    from geoindex.evaluation.metrics import Evaluation

_MAX_MATRIX_COLUMNS = 24
_METRIC_TITLES = {
    "balanced_accuracy": "balanced accuracy",
    "top_3": "true label in the top 3",
    "called": "samples called",
    "call_accuracy": "calls that are correct",
    "calibration_error": "calibration error",
    "unknown_withheld": "unknown labels given no call",
}


def configure(parser: ArgumentParser) -> None:
    arguments.add_index(parser, results=True)
    help_text = f"repeatable, or a comma list: {', '.join(METHODS)} or all (default: {METHODS[0]})"
    parser.add_argument(
        "--method", action="extend", type=lambda text: text.split(","), metavar="M", help=help_text
    )
    parser.add_argument(
        "--folds", type=int, metavar="N", help="stratified folds; as many as samples is leave-one-out"
    )
    help_text = "also hold out together the references that share a value in this column"
    parser.add_argument("--group-by", metavar="COLUMN", help=help_text)
    parser.add_argument("--test", type=Path, metavar="SHEET", help="score these labelled samples instead")
    help_text = "hide the labels one at a time, with every method (default: in five sets, with combined)"
    parser.add_argument("--unknown", action="store_true", help=help_text)
    help_text = "evaluate as if the index had been built with this column as its labels"
    parser.add_argument("--label-column", metavar="COLUMN", help=help_text)
    arguments.add_samples_in(parser)
    arguments.add_format(parser)
    arguments.add_options(parser, sweep=True)
    arguments.add_resources(parser, memory=True)


def run(args: Namespace) -> Evaluation:
    methods = args.method or METHODS[:1]
    grid = arguments.parse_option_grid(args, METHODS if "all" in methods else methods)
    return arguments.open_index(args).evaluate(
        methods,
        options=grid,
        folds=args.folds,
        group_by=args.group_by,
        test=args.test,
        samples_in=args.samples_in,
        unknown=args.unknown,
        label_column=args.label_column,
    )


def _format_ratio(count: int | None, total: int) -> str | None:
    return f"{count}/{total}" if total else None


def _make_summary_row(row: Row) -> Row:
    return {
        "method": row["method"],
        "options": {name: value for name, value in row["options"].items() if value is not False},
        "protocol": row["protocol"],
        "correct": _format_ratio(row["correct"], row["samples"]),
        "accuracy": row["accuracy"],
        "95% interval": f"{row['accuracy_low']:.2f}–{row['accuracy_high']:.2f}" if row["samples"] else None,
        "correct calls": row["correct_calls"] if row["samples"] else None,
        "wrong calls": row["wrong_calls"] if row["samples"] else None,
        "calls on unknown labels": _format_ratio(row["unknown_calls"], row["unknown_samples"]),
    }


def _print_confusion(evaluation: Evaluation, evaluation_id: str) -> None:
    counts = {
        (each["true_label"], each["predicted"]): each["samples"]
        for each in evaluation.confusion
        if each["evaluation_id"] == evaluation_id
    }
    metrics = [each for each in evaluation.labels if each["evaluation_id"] == evaluation_id]
    if not metrics:
        return
    labels = [each["label"] for each in metrics] + [None] * any(predicted is None for _, predicted in counts)
    matrix_labels = labels if len(labels) <= _MAX_MATRIX_COLUMNS else []
    rows = [
        [number, each["label"], *(counts.get((each["label"], label)) for label in matrix_labels)]
        + [each[name] and round(each[name], 2) for name in ("tpr", "ppv", "lr_plus")]
        + [each["correct_calls"], each["wrong_calls"]]
        for number, each in enumerate(metrics, start=1)
    ]
    columns = [
        "none" if label is None else str(number) for number, label in enumerate(matrix_labels, start=1)
    ]
    title = (
        "Confusion: a column for each predicted label"
        if matrix_labels
        else "Labels (`sql --report confusion` has more)"
    )
    print_grid(("", "true label", *columns, "TPR", "PPV", "LR+", "correct calls", "wrong calls"), rows, title)


def _print_details(evaluation: Evaluation, row: Row) -> None:
    print_records(
        [
            {"metric": title, "value": row[name]}
            for name, title in _METRIC_TITLES.items()
            if row[name] is not None
        ],
        f"{row['method']} ({format_value(_make_summary_row(row)['options'])})",
    )
    _print_confusion(evaluation, row["evaluation_id"])
    unknown_labels = [
        {
            "unknown label": each["label"],
            "samples": each["samples"],
            "calls": each["calls"],
            "mostly called as": each["mostly_called"],
        }
        for each in row["unknown_labels"]
    ]
    print_records(unknown_labels, "Calls on a label that the index lacks, all of them wrong")
    levels = [
        {
            "level": each["column"],
            "site": "known" if each["known"] else "absent",
            "correct": _format_ratio(each["correct"], each["samples"]),
            "called": each["called"],
            "correct calls": each["correct_calls"],
            "wrong calls": each["wrong_calls"],
        }
        for each in row["levels"]
    ]
    print_records(levels, "Levels of the hierarchy")
    locations = [
        {
            "site": "known" if each["known"] else "absent",
            "located": _format_ratio(each["located"], each["samples"]),
            "median error, km": each["median_error_km"],
            "mean error, km": each["mean_error_km"],
            "median radius, km": each["median_radius_km"],
            "radius coverage": each["radius_coverage"],
        }
        for each in row["locations"]
    ]
    print_records(locations, "Location")


def show(evaluation: Evaluation, args: Namespace) -> None:
    summary = evaluation.summary
    if args.format != "table":
        print_rows(summary, args.format)
        return
    print_records([_make_summary_row(row) for row in summary])
    for method in dict.fromkeys(row["method"] for row in summary):
        best = max((row for row in summary if row["method"] == method), key=lambda row: row["correct"])
        _print_details(evaluation, best)
    for note in dict.fromkeys(note for row in summary for note in row["notes"]):
        print_text(f"\n{note}")
