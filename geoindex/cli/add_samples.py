"""Add a sheet's samples to an index, or update their labels and metadata.

Only reads that are new or have changed are read.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from geoindex.cli.arguments import (
    add_discard_stored,
    add_format,
    add_index,
    add_resources,
    add_samples_in,
    add_tolerance,
    open_index,
)
from geoindex.cli.info import show as show
from geoindex.runtime.table import Table


def configure(parser: ArgumentParser) -> None:
    add_index(parser)
    parser.add_argument("sheet", type=Path, metavar="SHEET")
    add_samples_in(parser)
    add_discard_stored(parser)
    add_tolerance(parser)
    add_format(parser)
    add_resources(parser, memory=True, cluster=True)


def run(args: Namespace) -> Table:
    index = open_index(args)
    index.add(
        args.sheet,
        samples_in=args.samples_in,
        salvage=args.salvage,
        skip_bad=args.skip_bad,
        discard_stored=args.discard_stored,
    )
    return index.info()
