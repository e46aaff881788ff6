"""Write a copy of an index that is fit to share.

It answers as the original does, but has no recorded results, file paths, read signatures or metadata.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from geoindex.cli.arguments import add_index, add_resources, open_index, parse_column_names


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


def run(args: Namespace) -> None:
    open_index(args).export(args.output, keep_metadata=args.keep_metadata)
