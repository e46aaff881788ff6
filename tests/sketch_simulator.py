"""Simulated sketches, for tests of the combined method that need no reads."""

from dataclasses import dataclass, replace

import numpy as np

from geoindex import Options, Resources, Settings
from geoindex.encode.sample import MAX_HASH, EncodedSample, Provenance, Sketch
from geoindex.encode.tables import EncodedTable
from geoindex.methods.combined.decision import LabelSpace, make_decision
from geoindex.methods.combined.method import BatchScorer, Combined
from geoindex.methods.references import References, factorize

SPECIES_COUNT = 60


@dataclass
class SketchSimulator:
    """Labels share their species, and differ in those species' mean log abundances."""

    seed: int
    hashes_per_species: int = 12
    sample_deviation: float = 0.6

    def __post_init__(self):
        self.generator = np.random.default_rng(self.seed)
        size = SPECIES_COUNT * self.hashes_per_species
        self.hashes = np.sort(self.generator.integers(MAX_HASH, size=size, dtype=np.uint64))
        self.species = self.generator.permutation(size) % SPECIES_COUNT

    def get_label_mean(self, label, deviation=1.5):
        return np.random.default_rng([self.seed, label]).normal(0, deviation, SPECIES_COUNT)

    def draw_community(self, mean):
        return mean + self.generator.normal(0, self.sample_deviation, SPECIES_COUNT)

    def draw_counts(self, community, depth=20_000):
        weights = np.exp(community)[self.species]
        return self.generator.poisson(depth * weights / weights.sum())

    def make_sample(self, counts, is_table=False, has_abundance=True):
        hashes, counts = self.hashes[counts > 0], counts[counts > 0].astype(np.uint32)
        sketch = Sketch(hashes, counts if has_abundance else np.ones_like(counts), MAX_HASH, has_abundance)
        names = list(map(str, hashes)) if is_table else None
        return EncodedSample(Provenance("", ()), sketch, feature_names=names)

    def draw_sample(self, label, depth=20_000, **options):
        return self.make_sample(
            self.draw_counts(self.draw_community(self.get_label_mean(label)), depth), **options
        )

    def fit_labels(self, label_count=5, size=8, parameters=None, **options):
        labels = np.arange(label_count * size) % label_count
        return fit_samples([self.draw_sample(label, **options) for label in labels], labels, parameters)


def stack_samples(samples):
    return EncodedTable.from_samples(samples) if samples[0].kind == "table" else samples


def fit_samples(samples, labels, parameters=None, controls=(), threads=1, **fields):
    groups, resources = np.arange(len(samples)), Resources(threads=threads)
    references = References(
        stack_samples(samples), factorize(labels), groups, controls, Settings(), resources, **fields
    )
    return Combined(parameters).fit(references)


def score_samples(model, samples, **options):
    return BatchScorer(model, stack_samples(samples)).score(Options(**options), [None] * len(samples))


def score_sample(model, sample, **options):
    return score_samples(model, [sample], **options)[0]


def decide(scores, **options):
    """Return the decision, with each label named by its code. It ignores any hierarchy."""
    posterior = scores.posterior and replace(scores.posterior, levels=scores.posterior.levels[:1])
    space = LabelSpace(list(map(str, range(len(scores.labels.values)))))
    return make_decision(replace(scores, posterior=posterior), space, Options(**options))


def get_call(scores):
    """Return the label code that is called at the default confidence, or None."""
    call = decide(scores).call
    return None if call is None else int(call)
