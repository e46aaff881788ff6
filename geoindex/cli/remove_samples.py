"""Remove samples from an index, and their data from the disk."""

from argparse import ArgumentParser, Namespace

from geoindex.cli.arguments import add_format, add_index, add_resources, open_index
from geoindex.cli.info import show as show
from geoindex.runtime.table import Table


def configure(parser: ArgumentParser) -> None:
    add_index(parser)
    parser.add_argument("samples", nargs="+", metavar="SAMPLE")
    add_format(parser)
    add_resources(parser, memory=True)


def run(args: Namespace) -> Table:
    index = open_index(args)
    index.remove(args.samples)
    return index.info()
