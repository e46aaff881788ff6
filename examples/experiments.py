"""Argument parsing, index building and printing for the scripts that reproduce the two papers."""

import argparse
from pathlib import Path

from geoindex import Index, Settings


def parse_arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sheet", type=Path, help="labelled references")
    parser.add_argument("directory", type=Path, help="where the indexes go; a rerun uses them again")
    parser.add_argument("--exclude", type=Path, action="append", default=[], help="human, then C. acnes")
    parser.add_argument("--test", "--mystery", type=Path, help="a sheet of labelled test samples")
    return parser.parse_args()


def build_index(args: argparse.Namespace, name: str, settings: Settings, exclude: list[Path]) -> Index:
    """A sample with nothing left under the paper's settings is skipped, with a warning."""
    path = args.directory / f"{name}.geoindex"
    return Index.build(path, args.sheet, settings=settings, exclude=exclude, force=True, skip_bad=True)


def get_filter_paths(index: Index) -> list[Path]:
    """Return the host filters of `index`, to pass as `exclude`, so that each genome is hashed once."""
    return [index.path / "filters" / name for name in index.info()[0]["filters"]]


def print_rows(title: str, rows: list[dict]) -> None:
    print(f"\n{title}")
    for row in rows:
        print(
            "  ".join(
                f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}"
                for key, value in row.items()
            )
        )


def print_accuracy(title: str, evaluation) -> None:
    print_rows(
        title,
        [
            {**row["options"], "samples": row["samples"], "accuracy": row["accuracy"]}
            for row in evaluation.summary
        ],
    )
