"""Encode one sample into a file that sheets and queries take in place of reads."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from geoindex.cli.arguments import (
    add_index,
    add_resources,
    add_samples,
    add_samples_in,
    add_tolerance,
    open_index,
)


def configure(parser: ArgumentParser) -> None:
    add_index(parser)
    add_samples(parser, sheet=False)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help=".h5, or .sig for sourmash"
    )
    parser.add_argument("--scaled", type=int, metavar="N", help="a .sig keeps one hash in N (default: 1000)")
    parser.add_argument("--name", help="the name in a .sig, or the sample to take from a table")
    parser.add_argument("--control", action="store_true", help="a negative control, which may be empty")
    add_samples_in(parser)
    add_tolerance(parser, skip=False)
    add_resources(parser, memory=True)


def run(args: Namespace) -> None:
    open_index(args).encode(
        args.reads,
        args.output,
        name=args.name,
        samples_in=args.samples_in,
        scaled=args.scaled,
        control=args.control,
        salvage=args.salvage,
    )
