"""Compare samples with each other, and group them by origin.

Each group of a sheet's samples gets one pooled answer.
"""

from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from geoindex.cli import arguments
from geoindex.cli.output import (
    format_decimal_probability,
    print_grid,
    print_note,
    print_records,
    print_rows,
    print_text,
    print_tsv,
)
from geoindex.methods.registry import METHODS
from geoindex.runtime.table import Row
from geoindex.settings import SIMILARITIES

if TYPE_CHECKING:
    from geoindex.workflows.compare import Comparison

_MAX_MATRIX_COLUMNS = 24


def configure(parser: ArgumentParser) -> None:
    arguments.add_index(parser)
    parser.add_argument("--sheet", type=Path, help="compare these samples, not the references")
    parser.add_argument(
        "--by", choices=SIMILARITIES, default=SIMILARITIES[0], help=f"default: {SIMILARITIES[0]}"
    )
    parser.add_argument(
        "--normalise", action="store_true", help="scale each row to its most similar other sample"
    )
    parser.add_argument("--groups", type=int, metavar="N", help="the number of groups, if you know it")
    arguments.add_samples_in(parser)
    arguments.add_format(parser)
    arguments.add_options(parser, ("hashes", "level", "min_match", "confidence", "unknown_prior"))
    arguments.add_resources(parser, memory=True)


def run(args: Namespace) -> Comparison:
    (options,) = arguments.parse_option_grid(args, METHODS)
    index = arguments.open_index(args)
    return index.compare(
        args.sheet,
        samples_in=args.samples_in,
        by=args.by,
        options=options,
        normalise=args.normalise,
        groups=args.groups,
    )


def _print_groups(comparison: Comparison) -> None:
    labels = {sample.name: sample.label for sample in comparison.samples}
    rows = []
    for group in comparison.groups:
        label_counts = Counter(labels[name] for name in group.samples if labels[name])
        row: Row = {"group": group.number, "samples": len(group.samples)}
        row["labels given"] = dict(label_counts.most_common(5))
        if group.ranking:
            row |= {"pooled answer": group.summary, "top label": group.ranking[0].label}
            row["probability"] = format_decimal_probability(group.ranking[0].probability)
            row["unknown"] = format_decimal_probability(group.unknown_probability)
        rows.append(row)
    print_records(rows)
    for group in comparison.groups:
        if group.reason:
            print_text(f"Group {group.number}: {group.reason}")


def show(comparison: Comparison, args: Namespace) -> None:
    table, names = comparison.table(), [sample.name for sample in comparison.samples]
    if args.format == "json":
        print_rows(table, "json")
    elif args.format == "tsv":
        leading = ("sample", "label", "group", "call")
        print_tsv(
            (*leading, *names), ([*map(row.get, leading), *row["similarity"].values()] for row in table)
        )
    else:
        _print_groups(comparison)
        width = len(names) if len(names) <= _MAX_MATRIX_COLUMNS else 0
        rows = [
            [
                number,
                row["sample"],
                row["group"],
                *[row["summary"]] * bool(args.sheet),
                *(round(100 * value, 1) for value in values[:width]),
            ]
            for number, (row, values) in enumerate(
                zip(table, comparison.similarity.tolist(), strict=True), start=1
            )
        ]
        print_grid(
            ("", "sample", "group", *["own answer"] * bool(args.sheet), *map(str, range(1, width + 1))),
            rows,
            "Similarity, %" if width else "Samples",
        )
        if not width:
            print_note("--format tsv gives the whole matrix.")
