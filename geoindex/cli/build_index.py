"""Index the labelled samples of a sheet.

An interrupted build resumes when it is run again.
"""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import fields
from pathlib import Path

import geoindex
from geoindex.cli import arguments
from geoindex.cli.info import show as show
from geoindex.errors import UsageError
from geoindex.runtime.table import Table
from geoindex.settings import MIN_COUNT_SCOPES, Settings, format_flag

_INTEGER_SETTINGS = {
    "k": "length of the hashed k-mers; sourmash sketches bring their own",
    "sketch_size": "smallest hashes kept of each sample",
    "min_count": "times that a k-mer must occur to enter a class table",
    "signature_k": "length of the k-mers in read signatures",
    "signature_dims": "project signatures to this many dimensions",
    "signature_reads": "fragments drawn for the TSVQ tree",
    "order": "children of each node of the tree",
    "depth": "levels of the tree, the root included",
    "hnsw_min_centroids": "build an HNSW graph for each tree level with this many centroids or more",
}
_BOOLEAN_SETTINGS = {
    "centre": "subtract each sample's mean signature",
    "exact_kmers": "put every k-mer in the class tables, not only the sketched ones",
    "merged_only": "drop the pairs that do not merge",
    "no_merge": "never merge mates",
    "no_clean": "no adapter or poly-G trimming, quality masking or PhiX removal",
}
_READ_SETTINGS = ("merged_only", "no_merge", "no_clean", "k", "sketch_size")


def parse_count_or_all(text: str) -> int | None:
    if text != "all" and not text.isdecimal():
        raise ArgumentTypeError(f"expected a number or all, found {text!r}")
    return None if text == "all" else int(text)


def parse_trim_lengths(text: str) -> tuple[int, int]:
    parts = text.split(",")
    if len(parts) > 2 or not all(part.strip().isdecimal() for part in parts):
        raise ArgumentTypeError(f"expected N or N,M, found {text!r}")
    return int(parts[0]), int(parts[-1])


def configure(parser: ArgumentParser) -> None:
    arguments.add_index(parser)
    parser.add_argument(
        "sheet", nargs="?", type=Path, metavar="SHEET", help="columns: sample, label, reads1, reads2"
    )
    parser.add_argument(
        "--init", action="store_true", help="store only the settings and filters, with no SHEET"
    )
    help_text = "drop this genome's reads; also takes a file from another index's filters/ (repeatable)"
    parser.add_argument("--exclude", type=Path, action="append", default=[], metavar="FASTA", help=help_text)
    parser.add_argument("--label-column", metavar="NAME", help="the column that holds the labels")
    parser.add_argument(
        "--group-by", metavar="COLUMN", help="samples that share a value are related, as replicates are"
    )
    help_text = "columns of coarser labels, finest first, such as country,continent"
    parser.add_argument(
        "--hierarchy",
        type=arguments.parse_column_names,
        default=(),
        metavar="COLUMN[,COLUMN...]",
        help=help_text,
    )
    parser.add_argument(
        "--force", action="store_true", help="replace an existing index, keeping its host filters"
    )
    help_text = "with --force, keep only the host filters that --exclude names"
    parser.add_argument("--drop-filters", action="store_true", help=help_text)
    arguments.add_discard_stored(parser)
    arguments.add_tolerance(parser)
    arguments.add_samples_in(parser)
    arguments.add_format(parser)
    arguments.add_resources(parser, memory=True, cluster=True)
    description = "These are fixed when the index is made. Abundance tables need none."
    reads_group = parser.add_argument_group("settings for reads", description, argument_default=SUPPRESS)
    papers_group = parser.add_argument_group("settings of the papers' methods", argument_default=SUPPRESS)
    reads_group.add_argument(
        "--trim-left", type=parse_trim_lengths, metavar="N[,M]", help="cut primers: N bases off R1, M off R2"
    )
    for name, help_text in (_BOOLEAN_SETTINGS | _INTEGER_SETTINGS).items():
        group = reads_group if name in _READ_SETTINGS else papers_group
        if name in _BOOLEAN_SETTINGS:
            group.add_argument(format_flag(name), action="store_true", help=help_text)
        else:
            default = f" (default: {value:,})" if (value := getattr(Settings, name)) else ""
            group.add_argument(format_flag(name), type=int, metavar="N", help=help_text + default)
    help_text = f"signatures stored of each sample (default: {Settings.keep_signatures:,})"
    papers_group.add_argument("--keep-signatures", type=parse_count_or_all, metavar="N|all", help=help_text)
    papers_group.add_argument(
        "--min-count-per", choices=MIN_COUNT_SCOPES, help="where --min-count counts (default: sample)"
    )


def run(args: Namespace) -> Table:
    if args.init == bool(args.sheet):
        raise UsageError("Give either a SHEET or --init.")
    values = {field.name: getattr(args, field.name) for field in fields(Settings) if field.name in args}
    return geoindex.Index.build(
        args.index,
        args.sheet,
        samples_in=args.samples_in,
        settings=Settings(**values) if values else None,
        exclude=args.exclude,
        label_column=args.label_column,
        group_by=args.group_by,
        hierarchy=args.hierarchy,
        force=args.force,
        drop_filters=args.drop_filters,
        discard_stored=args.discard_stored,
        salvage=args.salvage,
        skip_bad=args.skip_bad,
        resources=arguments.parse_resources(args),
    ).info()
