"""Labelled collections, split as a user would meet them, and the combined method's answers on the splits."""

import argparse
import csv
import random
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from harness import get_host_flags, read_references

from geoindex import Index, Options, Resources
from geoindex.methods.combined.method import Combined
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.interface import Model
from geoindex.methods.references import References
from geoindex.methods.scores import Scores
from geoindex.runtime.threads import limit_blas_threads
from geoindex.workflows.references import load_references

FOLD_COUNT = 5
COUNT_NAMES = {
    "correct_top": "Correct top label",
    "correct_calls": "Correct calls",
    "wrong_calls": "Wrong calls",
    "unknown_calls": "Calls on unknown labels",
}


@dataclass(frozen=True)
class Collection:
    """The index is not told which samples are replicates, but `folds` keep them together."""

    name: str
    index: Index
    references: References
    folds: Sequence[np.ndarray]
    label_folds: Sequence[np.ndarray]
    """Each holds whole labels, which the other references then lack."""

    def score_folds(
        self, folds: Sequence[np.ndarray], parameters: Parameters
    ) -> Iterator[tuple[int, Scores]]:
        """Refit for each fold, and yield each of its references' index and scores."""
        model = Model({}, self.references.settings)
        with limit_blas_threads():
            for index, (scores,) in Combined(parameters).score_held_out(
                self.references, model, folds, [Options()]
            ):
                yield index, scores

    def count_outcomes(self, parameters: Parameters, threads: int = 1) -> Counter:
        """Count COUNT_NAMES, and the answers with a probability of at least 0.9, weighted by the prior."""
        collection = replace(self, references=replace(self.references, resources=Resources(threads=threads)))
        counts, options = Counter(), Options()
        for is_known, folds in ((True, self.folds), (False, self.label_folds)):
            for index, scores in collection.score_folds(folds, parameters):
                top = scores.labels.order()[0]
                is_correct = bool(top == self.references.labels[index])
                counts["correct_top"] += is_correct
                if scores.get_no_call_reason(options.confidence) is None:
                    counts[
                        "correct_calls" if is_correct else "wrong_calls" if is_known else "unknown_calls"
                    ] += 1
                if scores.probabilities is not None and scores.probabilities[top] >= 0.9:
                    weight = 1 - options.unknown_prior if is_known else options.unknown_prior
                    counts.update(confident=weight, confident_correct=weight * is_correct)
        return counts


def add_collection_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = "a TSV of `directory`, each with a samples.tsv, and `fold_column`, which names its replicates"
    parser.add_argument("manifest", type=Path, help=help_text)
    parser.add_argument("names", nargs="*", help="directory names; default: all")
    parser.add_argument("--indexes", type=Path, required=True, help="a directory that keeps the indexes")


def load_collections(args: argparse.Namespace) -> Iterator[Collection]:
    with args.manifest.open(encoding="utf-8") as file:
        entries = list(csv.DictReader(file, delimiter="\t"))
    for entry in entries:
        directory = args.manifest.parent / entry["directory"]
        if directory.name in args.names or not args.names:
            yield load_collection(
                directory / "samples.tsv", entry["fold_column"], args.indexes / directory.name
            )


def load_collection(sheet: Path, fold_column: str, index_path: Path, **build_options: object) -> Collection:
    """Index `sheet` at `index_path`, unless it exists, and deal its groups to folds label by label."""
    warnings.simplefilter("ignore")
    if not index_path.exists():
        Index.build(index_path, sheet, exclude=get_host_flags(sheet)[1:], **build_options)
    index = Index.open(index_path)
    build = index._get_builds().open(lambda build: build)
    group_by_name = {each.name: each.metadata.get(fold_column, each.name) for each in read_references(sheet)}
    samples = build.catalog.references
    label_by_group = {group_by_name[sample.name]: sample.label for sample in samples}
    shuffled = random.Random(0).sample(sorted(label_by_group), len(label_by_group))
    ranks = {group: rank for rank, group in enumerate(sorted(shuffled, key=label_by_group.get))}
    group_ranks = np.array([ranks[group_by_name[sample.name]] for sample in samples])
    label_ranks = np.unique([sample.label for sample in samples], return_inverse=True)[1]
    folds, label_folds = (
        [np.flatnonzero(codes % FOLD_COUNT == fold) for fold in np.unique(codes % FOLD_COUNT)]
        for codes in (group_ranks, label_ranks)
    )
    return Collection(sheet.parent.name, index, load_references(build, Resources()), folds, label_folds)
