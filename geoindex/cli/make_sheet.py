"""Draft a sample sheet from a directory of files or an abundance table.

It pairs _1/_2 and _R1/_R2, joins lanes, and lists what it could not match on standard error.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import geoindex
from geoindex.cli.arguments import add_format, add_samples_in
from geoindex.runtime.table import Table


def configure(parser: ArgumentParser) -> None:
    help_text = "a directory of reads, sketches or profiles, or an abundance table"
    parser.add_argument("source", type=Path, metavar="SOURCE", help=help_text)
    help_text = "a QIIME 2, SRA run or plain metadata table, joined by sample name"
    parser.add_argument("--metadata", type=Path, metavar="FILE", help=help_text)
    parser.add_argument("--label-column", metavar="COLUMN", help="the metadata's column of labels")
    parser.add_argument("--id-column", metavar="COLUMN", help="the metadata's column of sample names")
    help_text = "its first group, in a sample's name or path, is the label"
    parser.add_argument("--label-regex", metavar="RE", help=help_text)
    help_text = "the directory that the sheet will be saved in (default: write absolute paths)"
    parser.add_argument("--relative-to", type=Path, metavar="DIRECTORY", help=help_text)
    add_samples_in(parser)
    add_format(parser, default="tsv")


def run(args: Namespace) -> Table:
    return geoindex.make_sheet(
        args.source,
        args.label_regex,
        args.relative_to,
        args.metadata,
        args.label_column,
        id_column=args.id_column,
        samples_in=args.samples_in,
    )
