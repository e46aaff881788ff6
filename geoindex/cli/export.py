"""Write a copy of an index that is fit to share.

It answers as the original does, but has no recorded results, file paths, read signatures or metadata.
What it does hold is printed.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from geoindex.cli.arguments import add_index, add_resources, open_index, parse_column_names
from geoindex.runtime.formatting import escape_control_characters
from geoindex.runtime.table import Table


def configure(parser: ArgumentParser) -> None:
    add_index(parser)
    help_text = "a new or empty directory"
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIRECTORY", help=help_text)
    parser.add_argument(
        "--keep-metadata",
        type=parse_column_names,
        action="extend",
        default=[],
        metavar="COLUMN[,COLUMN...]",
        help="metadata columns to include; those of --hierarchy always are",
    )
    add_resources(parser)


def run(args: Namespace) -> Table:
    return open_index(args).export(args.output, keep_metadata=args.keep_metadata).info()


def show(table: Table, args: Namespace) -> None:
    (info,) = table
    print(escape_control_characters("\n  ".join([f"{args.output} holds:", *info["contents"]])))
