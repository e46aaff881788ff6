"""Estimate the sources of mixtures of two held-out samples, made by thinning and adding their counts."""

import argparse
from dataclasses import replace

import numpy as np
from harness import print_header, print_row
from labelled_collections import Collection, add_collection_arguments, load_collections

from geoindex import Options
from geoindex.encode.counting import merge_hash_counts
from geoindex.encode.sample import Encoded, EncodedSample
from geoindex.methods.combined.method import Combined
from geoindex.methods.interface import Model, Query

PAIRS_PER_FOLD = 12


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
    references, method, options = collection.references, Combined(), Options(sources=True)
    generator, variations, is_called, unknown_fractions = np.random.default_rng(0), [], [], []
    for fold in collection.folds:
        training = np.flatnonzero(~references.mask(fold))
        model = Model.from_fit(method.fit(references.subset(training)), references.settings)
        labels = list(dict.fromkeys(references.labels[training]))
        pairs = generator.choice(fold[np.isin(references.labels[fold], labels)], (100 * PAIRS_PER_FOLD, 2))
        for pair in pairs[np.diff(references.labels[pairs]).ravel() != 0][:PAIRS_PER_FOLD]:
            samples, fractions = [references.samples[index] for index in pair], np.array([0.7, 0.3])
            uneven, even = (mix_samples(samples, each, generator) for each in (fractions, np.full(2, 0.5)))
            uneven_scores, even_scores, pure_scores = (
                method.score(model, Query(sample), [options])[0] for sample in (uneven, even, samples[0])
            )
            expected = np.zeros(len(labels) + 1)
            expected[[labels.index(label) for label in references.labels[pair]]] = fractions
            variations.append(np.abs(uneven_scores.sources.fractions - expected).sum() / 2)
            is_called.append(even_scores.get_no_call_reason(options.confidence) is None)
            unknown_fractions.append(pure_scores.sources.fractions[-1])
    means = f"{np.mean(variations):.2f}", f"{np.mean(is_called):.0%}", f"{np.mean(unknown_fractions):.2f}"
    return [str(len(variations)), *means]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_collection_arguments(parser)
    args = parser.parse_args()
    print_header(
        "Collection", "Pairs", "70:30, total variation", "50:50, called as one", "Pure, unknown fraction"
    )
    for collection in load_collections(args):
        print_row(collection.name, *measure_mixtures(collection))


if __name__ == "__main__":
    main()
