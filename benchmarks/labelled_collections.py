"""Labelled collections, split as a user would meet them."""

import argparse
import csv
import random
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from harness import get_host_flags, read_references

from geoindex import Index, Resources
from geoindex.methods.references import References
from geoindex.workflows.references import load_references

FOLD_COUNT = 5
SHEET_COLUMNS = ("study", "run", "date", "year")
"""What the fit is told of each reference besides its label. The fold column is not among them as such."""


@dataclass(frozen=True)
class Split:
    """`labels` has each query's code among the labels of `references`, or -1 for a label that they lack."""

    references: References
    queries: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Collection:
    name: str
    references: References
    folds: np.ndarray
    """(n_samples,): samples that share a value of the fold column share a fold."""
    label_folds: np.ndarray
    split_count: int

    def iterate_splits(self, hide_labels: bool = True) -> Iterator[Split]:
        """Hold out one fold at a time, and with it all samples of a fifth of the labels."""
        labels = self.references.labels
        for fold in range(self.split_count):
            is_query = (self.folds == fold) | ((self.label_folds == fold) & hide_labels)
            codes = {label: code for code, label in enumerate(dict.fromkeys(labels[~is_query].tolist()))}
            query_labels = np.array([codes.get(label, -1) for label in labels[is_query].tolist()])
            references = self.references.select_references(np.flatnonzero(~is_query))
            yield Split(references, np.flatnonzero(is_query), query_labels)


def add_collection_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = "a TSV of `directory`, each with a samples.tsv, `fold_column` and `split_count`"
    parser.add_argument("manifest", type=Path, help=help_text)
    parser.add_argument("names", nargs="*", help="directory names; default: all")
    parser.add_argument("--indexes", type=Path, required=True, help="a directory that keeps the indexes")


def read_manifest(args: argparse.Namespace) -> list[dict[str, str]]:
    with args.manifest.open(encoding="utf-8") as file:
        entries = list(csv.DictReader(file, delimiter="\t"))
    return [entry for entry in entries if Path(entry["directory"]).name in args.names or not args.names]


def load_collection(entry: dict[str, str], args: argparse.Namespace) -> Collection:
    """Index the collection unless `args.indexes` has it, and deal its groups to folds label by label."""
    warnings.simplefilter("ignore")
    sheet = args.manifest.parent / entry["directory"] / "samples.tsv"
    if not (path := args.indexes / sheet.parent.name).exists():
        Index.build(path, sheet, exclude=get_host_flags(sheet)[1:])
    build = Index.open(path)._get_builds().open(lambda build: build)
    rows = {sample.name: sample for sample in read_references(sheet)}
    group_by_name = {name: row.metadata.get(entry["fold_column"], name) for name, row in rows.items()}
    label_by_group = {group_by_name[name]: row.label for name, row in rows.items()}
    shuffled = random.Random(0).sample(sorted(label_by_group), len(label_by_group))
    ranks = {group: rank for rank, group in enumerate(sorted(shuffled, key=label_by_group.get))}
    samples, references = build.catalog.references, load_references(build, Resources(threads=1))
    batches = {column: codes for column, codes in references.batches.items() if column in SHEET_COLUMNS}
    return Collection(
        sheet.parent.name,
        replace(references, batches=batches, coordinates=None),
        np.array([ranks[group_by_name[sample.name]] for sample in samples]) % FOLD_COUNT,
        np.unique([sample.label for sample in samples], return_inverse=True)[1] % FOLD_COUNT,
        int(entry["split_count"]),
    )
