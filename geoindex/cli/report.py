"""Write one HTML file on an index, its queries and its evaluations."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from geoindex.cli.arguments import add_index, open_index


def configure(parser: ArgumentParser) -> None:
    add_index(parser, results=True)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.html")


def run(args: Namespace) -> None:
    from geoindex.report.page import write_report

    write_report(open_index(args), args.output)
