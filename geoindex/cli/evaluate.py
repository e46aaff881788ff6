"""Measure how far an index can be trusted.

By default the references are held out in five folds, related ones together, and each label is
hidden to see whether its samples wrongly get a call. Every prediction is recorded for SQL.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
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
    "coverage": "coverage: true label among the candidates",
    "mean_candidates": "candidates, mean",
    "median_candidates": "candidates, median",
    "true_claims_excluded": "true claims excluded (an error)",
    "false_claims_supported": "false claims supported (an error)",
    "false_claims_excluded": "false claims excluded",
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


def _make_summary_row(row: Row, summary: Sequence[Row]) -> Row:
    """The row names only the options that vary among its method's rows of `summary`."""
    grid = [other["options"] for other in summary if other["method"] == row["method"]]
    varied = {name: value for name, value in row["options"].items() if any(x[name] != value for x in grid)}
    return {
        "method": row["method"],
        "options": varied,
        "correct": _format_ratio(row["correct"], row["samples"]),
        "accuracy": row["accuracy"],
        "95% interval": f"{row['accuracy_low']:.2f}–{row['accuracy_high']:.2f}" if row["samples"] else None,
        "correct calls": row["correct_calls"] if row["samples"] else None,
        "wrong calls": row["wrong_calls"] if row["samples"] else None,
        "calls on unknown labels": _format_ratio(row["unknown_calls"], row["unknown_samples"]),
        "coverage": row["coverage"] if "coverage" in varied else None,
        "mean candidates": row["mean_candidates"] if "coverage" in varied else None,
    }


def _print_confusion(evaluation: Evaluation, evaluation_id: str) -> None:
    counts = {
        (cell["true_label"], cell["predicted"]): cell["samples"]
        for cell in evaluation.confusion
        if cell["evaluation_id"] == evaluation_id
    }
    metrics = [metric for metric in evaluation.labels if metric["evaluation_id"] == evaluation_id]
    if not metrics:
        return
    labels = [metric["label"] for metric in metrics] + [None] * any(
        predicted is None for _, predicted in counts
    )
    matrix_labels = labels if len(labels) <= _MAX_MATRIX_COLUMNS else []
    rows = [
        [number, metric["label"], *(counts.get((metric["label"], label)) for label in matrix_labels)]
        + [metric[name] and round(metric[name], 2) for name in ("tpr", "ppv", "lr_plus")]
        + [metric["correct_calls"], metric["wrong_calls"]]
        for number, metric in enumerate(metrics, start=1)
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
    options = {name: value for name, value in row["options"].items() if value is not False}
    print_records(
        [
            {"metric": title, "value": row[name]}
            for name, title in _METRIC_TITLES.items()
            if row[name] is not None
        ],
        f"{row['method']} ({format_value(options)}): {row['protocol']}",
    )
    _print_confusion(evaluation, row["evaluation_id"])
    unknown_labels = [
        {
            "unknown label": label["label"],
            "samples": label["samples"],
            "calls": label["calls"],
            "mostly called as": label["mostly_called"],
        }
        for label in row["unknown_labels"]
    ]
    print_records(unknown_labels, "Calls on a label that the index lacks, all of them wrong")
    levels = [
        {
            "level": level["column"],
            "site": "known" if level["known"] else "absent",
            "correct": _format_ratio(level["correct"], level["samples"]),
            "called": level["called"],
            "correct calls": level["correct_calls"],
            "wrong calls": level["wrong_calls"],
        }
        for level in row["levels"]
    ]
    print_records(levels, "Levels of the hierarchy")
    locations = [
        {
            "site": "known" if location["known"] else "absent",
            "located": _format_ratio(location["located"], location["samples"]),
            "median error, km": location["median_error_km"],
            "mean error, km": location["mean_error_km"],
            "median radius, km": location["median_radius_km"],
            "radius coverage": location["radius_coverage"],
        }
        for location in row["locations"]
    ]
    print_records(locations, "Location")


def show(evaluation: Evaluation, args: Namespace) -> None:
    summary = evaluation.summary
    if args.format != "table":
        print_rows(summary, args.format)
        return
    print_records([_make_summary_row(row, summary) for row in summary])
    for method in dict.fromkeys(row["method"] for row in summary):
        best = max((row for row in summary if row["method"] == method), key=lambda row: row["correct"])
        _print_details(evaluation, best)
    for note in dict.fromkeys(note for row in summary for note in row["notes"]):
        print_text(f"\n{note}")
