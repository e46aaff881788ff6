"""Arguments that several commands share, and the objects that they stand for."""

import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection, Sequence
from dataclasses import fields
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import geoindex
from geoindex.errors import UsageError
from geoindex.methods.registry import METHODS, Options, list_options
from geoindex.settings import Resources, format_flag

if TYPE_CHECKING:
    from geoindex.index import Index

_QUERY_ONLY_OPTIONS = ("sources", "explain")
"""They add to an answer and change no score, so an evaluation has no use for them."""


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(?:I?B)?", text.upper())
    if not match:
        raise ArgumentTypeError(f"expected a size such as 500M or 4G, found {text!r}")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2]))


def parse_column_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def add_index(parser: ArgumentParser, results: bool = False) -> None:
    parser.add_argument("index", type=Path, metavar="INDEX", help="the index's directory")
    if results:
        parser.add_argument("--results", type=Path, metavar="PATH", help="a results file outside the index")


def add_samples(parser: ArgumentParser, sheet: bool = True) -> None:
    help_text = "one sample: a file, an R1/R2 pair, several lanes, or -"
    parser.add_argument("reads", nargs="*" if sheet else "+", type=Path, metavar="READS", help=help_text)
    if sheet:
        parser.add_argument("--sheet", type=Path, help="a sheet of samples, in place of READS")


def add_samples_in(parser: ArgumentParser) -> None:
    help_text = "where an abundance table has its samples (default: what the table declares)"
    parser.add_argument("--samples-in", choices=("rows", "columns"), help=help_text)


def add_format(parser: ArgumentParser, default: str = "table") -> None:
    parser.add_argument(
        "--format", choices=("table", "tsv", "json"), default=default, help=f"default: {default}"
    )


def add_tolerance(parser: ArgumentParser, skip: bool = True) -> None:
    parser.add_argument("--salvage", action="store_true", help="use the whole records before a file's damage")
    if skip:
        parser.add_argument("--skip-bad", action="store_true", help="go on without the samples that fail")


def add_resources(parser: ArgumentParser, memory: bool = False, cluster: bool = False) -> None:
    group = parser.add_argument_group("resources")
    group.add_argument("--threads", type=int, default=SUPPRESS, metavar="N", help="default: all usable CPUs")
    if memory:
        help_text = "for counting k-mers, which spills to disk past it (default: 1G a thread)"
        group.add_argument("--memory", type=parse_size, metavar="SIZE", help=help_text)
    if cluster:
        group.add_argument(
            "--scheduler", metavar="ADDRESS", help="encode on the workers of this Dask scheduler"
        )


def add_options(parser: ArgumentParser, names: Collection[str] | None = None, sweep: bool = False) -> None:
    """Add a flag for each of the methods' options in `names`, or for all. With `sweep`, each takes a list."""
    description = "A comma list sweeps an option." if sweep else None
    default_group = parser.add_argument_group("options of the default method", description)
    papers_group = parser.add_argument_group("options of the papers' methods", description)
    for spec in list_options():
        if (names is not None and spec.name not in names) or (sweep and spec.name in _QUERY_ONLY_OPTIONS):
            continue
        flag, group, help_text = format_flag(spec.name), default_group, spec.help_text
        if paper_methods := [method for method in spec.methods if method != METHODS[0]]:
            group, help_text = papers_group, f"{', '.join(paper_methods)}: {help_text}"
        if spec.parse is None:
            group.add_argument(flag, action="store_const", const=[True], help=help_text)
        else:
            help_text += "" if spec.default is None else f" (default: {spec.default})"
            group.add_argument(
                flag, type=_make_list_parser(spec.parse, sweep), metavar=spec.metavar, help=help_text
            )


def _make_list_parser(parse_value: Callable[[str], Any], accepts_many: bool) -> Callable[[str], list[Any]]:
    def parse_list(text: str) -> list[Any]:
        return [parse_value(part.strip()) for part in (text.split(",") if accepts_many else [text])]

    parse_list.__name__ = parse_value.__name__  # argparse names it in its message
    return parse_list


def parse_option_grid(args: Namespace, methods: Sequence[str]) -> list[Options]:
    """Return every combination of the options given. Raise for one that none of `methods` reads."""
    values_by_name = {}
    for spec in list_options():
        if values := getattr(args, spec.name, None):
            if not set(spec.methods) & set(methods):
                raise UsageError(
                    f"{format_flag(spec.name)} is an option of --method {' or '.join(spec.methods)}."
                )
            values_by_name[spec.name] = values
    return [
        Options(**dict(zip(values_by_name, values, strict=True)))
        for values in product(*values_by_name.values())
    ]


def add_discard_stored(parser: ArgumentParser) -> None:
    help_text = "allow the loss of stored samples whose reads are gone or have shrunk"
    parser.add_argument("--discard-stored", action="store_true", help=help_text)


def parse_resources(args: Namespace) -> Resources:
    return Resources(
        **{field.name: getattr(args, field.name) for field in fields(Resources) if field.name in args}
    )


def open_index(args: Namespace) -> Index:
    return geoindex.Index.open(
        args.index, results=getattr(args, "results", None), resources=parse_resources(args)
    )
