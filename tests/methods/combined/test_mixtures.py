"""Source fractions and the mixture test, on simulated communities."""

from dataclasses import replace

import numpy as np
import pytest
from sketch_simulator import SketchSimulator, decide, fit_samples, score_sample, score_samples

from geoindex.encode.sample import FragmentCounts
from geoindex.methods.combined.method import BatchScorer

LABEL_COUNT, FOREIGN = 5, 5


class MixtureSimulator:
    """A fifth of the foreign habitat's counts are in the labels' species, the rest in its own."""

    def __init__(self, seed, references_per_label=10):
        self.simulator = SketchSimulator(seed, sample_deviation=0.5)
        self.labels = np.arange(LABEL_COUNT * references_per_label) % LABEL_COUNT
        self.model = fit_samples([self.draw_sample({label: 1}) for label in self.labels], self.labels)

    def draw_sample(self, fractions_by_label, count_per_fragment=10):
        simulator, counts = self.simulator, 0
        is_foreign = simulator.species < 10
        for label, fraction in fractions_by_label.items():
            weights = np.exp(simulator.draw_community(simulator.get_label_mean(label)))[simulator.species]
            known, foreign = (weights * mask / (weights * mask).sum() for mask in (~is_foreign, is_foreign))
            counts += simulator.generator.poisson(
                20_000 * fraction * (0.2 * known + 0.8 * foreign if label == FOREIGN else known)
            )
        fragment_count = int(counts.sum() / count_per_fragment)
        return replace(
            simulator.make_sample(counts), fragment_counts=FragmentCounts(fragment_count, kept=fragment_count)
        )

    def estimate_sources(self, fractions_by_label):
        return score_sample(self.model, self.draw_sample(fractions_by_label), sources=True).sources


@pytest.fixture(scope="module", params=range(3))
def simulator(request):
    return MixtureSimulator(request.param)


@pytest.mark.parametrize(
    "fractions_by_label",
    [
        {2: 1},
        {0: 0.7, 3: 0.3},
        {0: 0.4, 1: 0.3, 4: 0.3},
        dict.fromkeys(range(5), 0.2),
        {1: 0.7, FOREIGN: 0.3},
    ],
)
def test_fractions_are_recovered_within_their_intervals(simulator, fractions_by_label):
    expected = np.array([fractions_by_label.get(label, 0) for label in range(LABEL_COUNT + 1)])
    results = score_samples(
        simulator.model, [simulator.draw_sample(fractions_by_label) for _ in range(30)], sources=True
    )
    fractions, lows, highs = (
        np.array([getattr(x.sources, name) for x in results]) for name in ("fractions", "low", "high")
    )
    assert fractions.sum(axis=1) == pytest.approx(1)
    assert np.abs(fractions - expected).sum(axis=1).mean() / 2 < (
        0.08 if len(fractions_by_label) <= 2 else 0.12
    )
    assert np.all((lows <= fractions + 1e-9) & (fractions <= highs + 1e-9))
    assert ((lows <= expected + 1e-9) & (expected <= highs + 1e-9))[:, expected > 0].mean() >= 0.8
    assert (highs - lows).mean(axis=0).max() < (0.4 if len(fractions_by_label) <= 3 else 0.6)


def test_only_mixtures_are_flagged(simulator):
    def list_reasons(fractions):
        results = score_samples(simulator.model, list(map(simulator.draw_sample, fractions)))
        return [decide(scores).reason_code for scores in results]

    assert list_reasons({x % 5: 1} for x in range(200)).count("mixture") <= 2
    assert list_reasons({x: 1} for x in range(6, 106)).count("mixture") <= 2
    assert list_reasons({x % 5: 0.5, (x + 1) % 5: 0.5} for x in range(20)).count("mixture") >= 18
    partly_foreign = score_samples(
        simulator.model, [simulator.draw_sample({x: 0.7, FOREIGN: 0.3}) for x in range(5)]
    )
    assert [(x.checks.has_unknown_fraction, decide(x).call) for x in partly_foreign] == [(True, None)] * 5


def test_a_sample_with_one_estimated_source_is_never_a_mixture(simulator):
    mixtures = simulator.model.mixtures
    always_positive = tuple(np.append(0 * coefficients[:-1], 1) for coefficients in mixtures.tests)
    model = replace(simulator.model, mixtures=replace(mixtures, tests=always_positive))
    results = score_samples(model, [simulator.draw_sample({0: 1}), simulator.draw_sample({0: 0.5, 1: 0.5})])
    assert [bool(scores.checks.is_mixture) for scores in results] == [False, True]


def test_a_foreign_part_is_found_beside_a_label_that_has_traces_of_it():
    simulator = MixtureSimulator(0)
    generator = simulator.simulator.generator
    varied = [simulator.draw_sample({10 + x: 0.9, FOREIGN: generator.uniform(0, 0.1)}) for x in range(15)]
    samples = [simulator.draw_sample({label: 1}) for label in simulator.labels]
    model = fit_samples(samples + varied, [*simulator.labels, *[9] * 15])
    results = score_samples(
        model, [simulator.draw_sample({x % 5: 0.7, FOREIGN: 0.3}) for x in range(20)], sources=True
    )
    assert np.mean([scores.sources.fractions[-1] for scores in results]) == pytest.approx(0.3, abs=0.1)


def test_longer_foreign_amplicons_are_counted_by_fragment(simulator):
    # 30% of the fragments are foreign and twice as long: they hold 6/13 of the k-mers.
    model, sample = simulator.model, simulator.draw_sample({0: 7 / 13, FOREIGN: 6 / 13}, 13)
    scorer = BatchScorer(model, [sample])
    for count_per_fragment, expected in [(13, 0.3), (None, 6 / 13)]:
        sources = model.mixtures.add_intervals(scorer._sources, 0, count_per_fragment)
        assert sources.fractions[-1] == pytest.approx(expected, abs=0.06)


def test_a_coarse_sketch_gives_similar_fractions(simulator):
    sample = simulator.draw_sample({0: 0.7, 3: 0.3})
    coarse = replace(sample, sketch=sample.sketch.filter_by_max_hash(2**63))
    sources = score_sample(simulator.model, coarse, sources=True).sources
    assert sources.fractions[[0, 3]] == pytest.approx([0.7, 0.3], abs=0.15)


def test_a_sample_without_known_features_is_all_unknown(simulator):
    scores = score_sample(simulator.model, SketchSimulator(99).draw_sample(0), sources=True)
    assert scores.sources.fractions.tolist() == [0] * LABEL_COUNT + [1]
    assert not scores.checks.is_mixture


@pytest.mark.parametrize("seed", range(3))
def test_one_reference_for_each_label_suffices(seed):
    sources = MixtureSimulator(seed, 1).estimate_sources({0: 0.6, 3: 0.4})
    assert sources.fractions[[0, 3]] == pytest.approx([0.6, 0.4], abs=0.15)


def test_excess_equals_its_definition(simulator):
    model, index = simulator.model, simulator.model.space.index
    profiles = index.map_to_columns(
        model.scale.make_profiles([simulator.draw_sample({0: 0.7, FOREIGN: 0.3})], model.parameters)
    )
    counts = np.zeros((len(index.hashes) + 1, index.reference_count))
    counts[np.repeat(range(len(counts)), np.diff(index.starts)), index.reference_indices] = index.weights**4
    depths = np.random.default_rng(0).choice([0, 5_000, 15_000.0], (1, index.reference_count))
    limits = (model.parameters.abundance_tolerance * depths * counts / counts.sum(axis=0)).max(axis=1)
    expected = (
        np.maximum(profiles.counts - (limits + (limits > 0))[profiles.features], 0).sum()
        / profiles.counts.sum()
    )
    assert model.mixtures.measure_excess(index, profiles, depths, model.parameters) == pytest.approx(
        [expected], rel=1e-4
    )
