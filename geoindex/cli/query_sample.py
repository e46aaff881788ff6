"""Tell which label a sample came from, or that it is from none of them."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from geoindex.cli import arguments
from geoindex.cli.answer_tables import print_answer, print_batch
from geoindex.cli.output import print_rows
from geoindex.methods.registry import METHODS
from geoindex.results import Answer, Answers
from geoindex.runtime.table import Table
from geoindex.settings import check_range

_DEFAULT_TABLE_TOP = 5


def configure(parser: ArgumentParser) -> None:
    arguments.add_index(parser, results=True)
    arguments.add_samples(parser)
    help_text = "a label, or a value of the hierarchy, that the sample is said to be from"
    parser.add_argument("--claim", metavar="VALUE", help=help_text)
    parser.add_argument("--name", help="the sample's name (default: from the files' names)")
    help_text = f"labels and neighbours to show (default: {_DEFAULT_TABLE_TOP} in a table, else all)"
    parser.add_argument("--top", type=int, metavar="N", help=help_text)
    arguments.add_format(parser)
    help_text = "write the reads that most support the top label"
    parser.add_argument("--evidence", type=Path, metavar="FILE.fasta", help=help_text)
    arguments.add_tolerance(parser)
    arguments.add_samples_in(parser)
    parser.add_argument("--method", choices=METHODS, default=METHODS[0], help=f"default: {METHODS[0]}")
    arguments.add_options(parser)
    arguments.add_resources(parser, cluster=True)


def run(args: Namespace) -> Answers:
    check_range("top", args.top, 1)
    (options,) = arguments.parse_option_grid(args, [args.method])
    return arguments.open_index(args).query(
        args.reads,
        sheet=args.sheet,
        name=args.name,
        samples_in=args.samples_in,
        method=args.method,
        options=options,
        claim=args.claim,
        evidence=args.evidence,
        salvage=args.salvage,
        skip_bad=args.skip_bad,
    )


def _truncate_answer(answer: Answer, count: int | None) -> Answer:
    return replace(answer, ranking=answer.ranking[:count], neighbours=answer.neighbours[:count])


def show(answers: Answers, args: Namespace) -> None:
    count = args.top or (_DEFAULT_TABLE_TOP if args.format == "table" else None)
    label_count = len(answers[0].ranking) if answers else 0
    answers = Answers(_truncate_answer(answer, count) for answer in answers)
    if args.format == "json":
        print_rows(Table(answer.to_dict() for answer in answers), "json")
    elif args.format == "tsv":
        print_rows(answers.table(), "tsv")
    elif len(answers) == 1:
        print_answer(answers[0], label_count)
    elif answers:
        print_batch(answers)
