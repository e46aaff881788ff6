"""The combined method's calls, probabilities and vetoes, on simulated sketches."""

from dataclasses import replace

import numpy as np
import pytest
from sketch_simulator import SketchSimulator, decide, fit_samples, get_call, score_sample, score_samples

from geoindex import Resources, Settings
from geoindex.methods.combined.decision import compute_likelihood_ratios
from geoindex.methods.combined.method import Combined
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.references import References
from geoindex.methods.serialization import serialize_model


@pytest.fixture(scope="module", params=range(3))
def simulator(request):
    return SketchSimulator(request.param)


@pytest.fixture(scope="module")
def model(simulator):
    return simulator.fit_labels()


def count_calls(model, samples, labels):
    """Return the numbers of correct and of wrong calls."""
    calls = list(map(get_call, score_samples(model, samples)))
    correct_count = sum(call == label for call, label in zip(calls, labels, strict=True))
    return correct_count, sum(call is not None for call in calls) - correct_count


@pytest.mark.parametrize(
    ("options", "min_correct_count"),
    [
        ({}, 17),
        ({"depth": 200_000}, 17),
        ({"depth": 1_000}, 15),
        ({"depth": 200}, 12),
    ],
)
def test_known_labels_are_called_and_never_wrongly(simulator, model, options, min_correct_count):
    labels = np.arange(20) % 5
    correct_count, wrong_count = count_calls(
        model, [simulator.draw_sample(x, **options) for x in labels], labels
    )
    assert correct_count >= min_correct_count
    assert wrong_count == 0


def test_a_coarse_sketch_is_called(simulator, model):
    samples = [simulator.draw_sample(label) for label in range(5)]
    coarse = [replace(sample, sketch=sample.sketch.filter_by_max_hash(2**62)) for sample in samples]
    correct_count, wrong_count = count_calls(model, coarse, range(5))
    assert (correct_count >= 3, wrong_count) == (True, 0)


def test_unknown_labels_get_a_high_unknown_probability(simulator, model):
    for label in range(5, 15):
        scores = score_sample(model, simulator.draw_sample(label))
        assert decide(scores).reason_code == "unknown_source"
        assert scores.unknown_probability + scores.posterior.levels[0].sum() == pytest.approx(1)
        assert scores.diagnostics.typicality == 0
        assert compute_likelihood_ratios(scores.posterior, 0)[0].max() < 0.5


def test_the_prior_scales_the_odds_of_an_unknown_source(simulator, model):
    sample = simulator.draw_sample(1)
    none, low, high = (
        score_sample(model, sample, unknown_prior=p).unknown_probability for p in (0, 0.2, 0.5)
    )
    assert none == pytest.approx(0, abs=1e-12)
    assert high / (1 - high) == pytest.approx(4 * low / (1 - low))


def test_likelihood_ratios_are_bounded_by_the_reference_counts(simulator, model):
    ratios = 10 ** compute_likelihood_ratios(score_sample(model, simulator.draw_sample(2)).posterior, 0)[0]
    assert ratios[2] == pytest.approx(33, rel=0.5)
    assert ratios.max() <= 33 + 1e-9
    assert ratios.min() == pytest.approx(1 / 9)


def test_a_foreign_sample_is_from_none_of_the_labels_and_rules_none_out(simulator, model):
    scores = score_sample(model, SketchSimulator(simulator.seed + 100).draw_sample(0))
    assert (decide(scores).reason_code, len(decide(scores).candidates)) == ("unknown_source", 5)
    assert scores.unknown_probability > 0.99


def test_depth_is_judged_absolutely(simulator):
    labels = np.arange(24) % 3
    model = fit_samples([simulator.draw_sample(x, 5_000_000, is_table=True) for x in labels], labels)
    shallow = [simulator.draw_sample(x, 1_000, is_table=True) for x in labels[:12]]
    assert count_calls(model, shallow, labels[:12]) >= (10, 0)
    assert decide(score_sample(model, simulator.draw_sample(0, 8, is_table=True))).reason_code == "low_depth"


def test_three_reads_against_percentages_get_no_call(simulator):
    labels = np.arange(24) % 3
    samples = [replace(simulator.draw_sample(x, 1_000_000, is_table=True), is_relative=True) for x in labels]
    counts = np.zeros(len(simulator.hashes))
    counts[simulator.draw_counts(simulator.get_label_mean(0)).argmax()] = 3
    scores = score_sample(fit_samples(samples, labels), simulator.make_sample(counts, is_table=True))
    assert decide(scores).reason_code == "low_depth"


def test_a_sketch_without_abundances_is_called_by_a_refit(simulator):
    labels = np.arange(40) % 5
    samples = [simulator.draw_sample(label, 1_000) for label in labels]
    references = References(samples, labels, np.arange(40), (), Settings(), Resources(threads=1))
    queries = [simulator.draw_sample(label, 1_000, has_abundance=False) for label in labels[:20]]
    refit = Combined().plan_refit(Combined().fit(references), queries[0])
    correct_count, wrong_count = count_calls(refit.fit(references), queries, labels[:20])
    assert (correct_count >= 17, wrong_count) == (True, 0)


def test_a_sample_like_a_control_is_withheld(simulator):
    labels = np.arange(24) % 3
    contaminant = SketchSimulator(simulator.seed + 100)
    model = fit_samples(
        [simulator.draw_sample(x) for x in labels], labels, controls=[contaminant.draw_sample(0)]
    )
    assert decide(score_sample(model, contaminant.draw_sample(0))).reason_code == "control"
    assert count_calls(model, [simulator.draw_sample(x) for x in labels[:6]], labels[:6])[0] >= 4


@pytest.mark.parametrize("labels", [[0], [0, 1, 2], [0, 0, 1, 1], [0] * 8])
def test_too_few_references_are_ranked_without_probabilities(simulator, labels):
    scores = score_sample(
        fit_samples([simulator.draw_sample(x) for x in labels], labels), simulator.draw_sample(0)
    )
    assert (decide(scores).reason_code, scores.posterior) == ("uncalibrated", None)
    assert len(decide(scores).candidates) == len(set(labels))
    assert scores.labels.order()[0] == 0


def test_references_with_no_shared_hash_give_no_call():
    samples = [SketchSimulator(seed).draw_sample(0) for seed in range(9)]
    scores = score_sample(fit_samples(samples[:8], np.arange(8) % 2), samples[8])
    assert decide(scores).reason_code == "unknown_source"


@pytest.mark.parametrize("replicate_deviation", [0, 0.18])
def test_replicates_are_found_and_meaningless_labels_get_no_call(simulator, replicate_deviation):
    mean, generator = simulator.get_label_mean(0), simulator.generator
    communities = [simulator.draw_community(mean) for _ in range(12)]
    replicates = [
        each + generator.normal(0, replicate_deviation, len(mean)) for each in communities for _ in range(3)
    ]
    samples = [simulator.make_sample(simulator.draw_counts(each)) for each in replicates]
    model = fit_samples(samples, np.arange(36) // 3 % 2)
    assert np.array_equal(model.groups.related, np.arange(36) // 3)
    assert replicate_deviation or np.array_equal(model.groups.libraries, model.groups.related)
    assert sum(count_calls(model, [simulator.draw_sample(0) for _ in range(20)], [0] * 20)) <= 1


def test_shallow_samples_are_not_taken_for_one_library(simulator):
    samples = [simulator.draw_sample(0, depth=60) for _ in range(60)]
    assert fit_samples(samples, np.arange(60) % 3).groups.libraries.max() == 59


def test_hashes_seen_once_do_not_make_a_sample_unknown(simulator, model):
    """Sequencing errors add such hashes: here a tenth of the counts."""
    samples = []
    for label in range(5):
        sketch = (sample := simulator.draw_sample(label)).sketch
        hashes = np.append(sketch.hashes, simulator.generator.integers(2**64, size=2000, dtype=np.uint64))
        counts, order = np.append(sketch.counts, np.ones(2000, np.uint32)), np.argsort(hashes)
        samples.append(replace(sample, sketch=replace(sketch, hashes=hashes[order], counts=counts[order])))
    assert count_calls(model, samples, range(5))[0] >= 4


def test_unrelated_references_are_not_grouped(model):
    assert np.array_equal(model.groups.related, np.arange(40))


def test_a_fit_in_blocks_calls_known_labels_only(simulator):
    regressions = tuple(replace(regression, block_size=25) for regression in Parameters().regressions)
    model = simulator.fit_labels(
        size=12, parameters=Parameters(regressions=regressions, trial_reference_count=40)
    )
    labels = np.arange(20) % 10
    correct_count, wrong_count = count_calls(model, [simulator.draw_sample(x) for x in labels], labels)
    assert (correct_count >= 8, wrong_count) == (True, 0)


def test_the_fit_does_not_depend_on_threads():
    simulator, labels = SketchSimulator(0), np.arange(160) % 4
    samples = [simulator.draw_sample(label) for label in labels]
    first, second = (serialize_model(fit_samples(samples, labels, threads=threads)) for threads in (1, 3))
    for name, array in first.items():
        np.testing.assert_array_equal(array, second[name], name)


@pytest.mark.parametrize("is_table", [False, True])
def test_a_sample_has_one_answer_alone_and_in_a_batch(simulator, is_table):
    model = simulator.fit_labels(is_table=is_table)
    samples = [simulator.draw_sample(x % 7, 50 * 3 ** (x % 9), is_table=is_table) for x in range(40)]
    batch = score_samples(model, samples)
    for row in (0, 17, 39):
        alone = score_sample(model, samples[row])
        assert alone.posterior.levels[0] == pytest.approx(batch[row].posterior.levels[0], abs=1e-9)
        assert (alone.checks, alone.diagnostics) == (batch[row].checks, batch[row].diagnostics)


def test_references_with_identical_proportions_can_be_fitted(simulator):
    counts = np.minimum(simulator.draw_counts(simulator.get_label_mean(0)), 50)
    samples = [simulator.make_sample(counts * scale, is_table=True) for scale in range(1, 13)]
    scores = score_sample(fit_samples(samples, np.arange(12) % 2), samples[0])
    assert get_call(scores) is None


def test_unrelated_samples_of_one_species_are_not_duplicates(simulator):
    single = np.zeros(len(simulator.hashes))
    single[0] = 1_000_000
    samples = [simulator.make_sample(single, is_table=True)] * 2
    samples += [simulator.draw_sample(label, is_table=True) for label in range(10)]
    libraries = fit_samples(
        [replace(x, is_relative=True) for x in samples], np.arange(12) % 2
    ).groups.libraries
    assert libraries[0] != libraries[1]


def test_two_separable_labels_are_nearly_always_called(simulator):
    labels = np.arange(120) % 2
    model = fit_samples([simulator.draw_sample(x) for x in labels], labels)
    correct_count, wrong_count = count_calls(
        model, [simulator.draw_sample(x) for x in labels[:100]], labels[:100]
    )
    assert (correct_count >= 92, wrong_count) == (True, 0)


def test_references_whose_sketches_end_at_different_hashes_are_called(simulator):
    labels = np.arange(40) % 5
    samples = [simulator.draw_sample(label) for label in labels]
    samples = [replace(x, sketch=x.sketch.truncate_to_size(150 + 14 * row)) for row, x in enumerate(samples)]
    queries = [simulator.draw_sample(label) for label in labels[:20]]
    correct_count, wrong_count = count_calls(fit_samples(samples, labels), queries, labels[:20])
    assert (correct_count >= 15, wrong_count) == (True, 0)
