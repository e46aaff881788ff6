"""Estimate the sources of mixtures of two held-out samples, made by thinning and adding their counts."""

import argparse
from dataclasses import replace

import numpy as np
from harness import print_header, print_row
from labelled_collections import Collection, add_collection_arguments, load_collection, read_manifest

from geoindex import Options
from geoindex.encode.counting import merge_hash_counts
from geoindex.encode.sample import Encoded, EncodedSample
from geoindex.encode.tables import EncodedTable
from geoindex.methods.combined.decision import LabelSpace, make_decision
from geoindex.methods.combined.method import BatchScorer, Combined

PAIRS_PER_FOLD = 12
OPTIONS = Options(sources=True)


def mix_samples(
    samples: list[Encoded], fractions: np.ndarray, generator: np.random.Generator
) -> EncodedSample:
    """Return the deepest mixture with these `fractions` of the counts, up to the first sample's depth."""
    max_hash = min(sample.threshold for sample in samples)
    sketches = [sample.sketch.filter_by_max_hash(max_hash) for sample in samples]
    depths = np.array([sketch.counts.sum() for sketch in sketches])
    rates = fractions * min(*(depths / fractions), depths[0]) / depths
    parts = []
    for sketch, rate in zip(sketches, rates.clip(max=1), strict=True):
        counts = generator.binomial(sketch.counts, rate).astype(np.uint32)
        parts.append((sketch.hashes[counts > 0], counts[counts > 0]))
    hashes, counts = merge_hash_counts(parts)
    first, sketch = samples[0], replace(sketches[0], hashes=hashes, counts=counts)
    names = list(map(str, hashes)) if first.kind == "table" else None
    return EncodedSample(first.provenance, sketch, first.fragment_counts, feature_names=names)


def measure_mixtures(collection: Collection) -> list[str]:
    samples, generator, rows = collection.references.samples, np.random.default_rng(0), []
    for split in collection.iterate_splits(hide_labels=False):
        model, known = Combined().fit(split.references), np.flatnonzero(split.labels >= 0)
        pairs = generator.choice(known, (100 * PAIRS_PER_FOLD * bool(len(known)), 2))
        for pair in pairs[np.diff(split.labels[pairs]).ravel() != 0][:PAIRS_PER_FOLD]:
            parts, fractions = [samples[index] for index in split.queries[pair]], np.array([0.7, 0.3])
            queries = [
                mix_samples(parts, ratio, generator) for ratio in (fractions, np.full(2, 0.5))
            ] + parts[:1]
            queries = EncodedTable.from_samples(queries) if parts[0].kind == "table" else queries
            uneven, even, pure = BatchScorer(model, queries).score(OPTIONS, [None] * 3)
            expected, sources = np.zeros(len(uneven.sources.fractions)), uneven.sources
            expected[split.labels[pair]] = fractions
            is_covered = ((sources.low <= expected) & (expected <= sources.high))[split.labels[pair]]
            decision = make_decision(even, LabelSpace(list(map(str, range(len(expected) - 1)))), OPTIONS)
            variation = np.abs(sources.fractions - expected).sum() / 2
            outcomes = decision.reason_code == "mixture", decision.call is not None
            rows.append((variation, is_covered.mean(), *outcomes, pure.sources.fractions[-1]))
    return [str(len(rows)), *(f"{value:.2f}" for value in np.mean(rows, axis=0))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_collection_arguments(parser)
    args = parser.parse_args()
    print_header(
        *("Collection", "Pairs", "70:30, total variation", "70:30, within the interval"),
        *("50:50, `mixture`", "50:50, called as one", "Unmixed, unknown fraction"),
    )
    for collection in (load_collection(entry, args) for entry in read_manifest(args)):
        print_row(collection.name, *measure_mixtures(collection))


if __name__ == "__main__":
    main()
