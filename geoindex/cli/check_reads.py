"""Read samples to their end, and count their reads and bases."""

from argparse import ArgumentParser, Namespace

import geoindex
from geoindex.cli.arguments import add_format, add_resources, add_samples, add_tolerance, parse_resources
from geoindex.runtime.table import Table


def configure(parser: ArgumentParser) -> None:
    add_samples(parser)
    add_tolerance(parser, skip=False)
    add_format(parser)
    add_resources(parser)


def run(args: Namespace) -> Table:
    return geoindex.check_reads(
        args.reads, sheet=args.sheet, salvage=args.salvage, resources=parse_resources(args)
    )
