"""The combined method's calls, probabilities and vetoes, on simulated sketches."""

from dataclasses import replace

import numpy as np
import pytest
from sketch_simulator import SketchSimulator, fit_samples, get_call, score_sample

from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.combined.serialization import deserialize_model
from geoindex.methods.scores import NoCallReason


@pytest.fixture(scope="module", params=range(3))
def simulator(request):
    return SketchSimulator(request.param)


@pytest.fixture(scope="module")
def model(simulator):
    return simulator.fit_labels()


def count_calls(model, samples, labels):
    """Return the numbers of correct and of wrong calls."""
    calls = [get_call(score_sample(model, sample)) for sample in samples]
    correct_count = sum(call == label for call, label in zip(calls, labels, strict=True))
    return correct_count, sum(call is not None for call in calls) - correct_count


@pytest.mark.parametrize(
    ("options", "min_correct_count"),
    [
        ({}, 17),
        ({"depth": 200_000}, 17),
        ({"depth": 1_000}, 15),
        ({"has_abundance": False, "depth": 2_000}, 0),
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
        assert scores.get_no_call_reason(0.7) is NoCallReason.UNKNOWN_SOURCE
        assert scores.unknown_probability + scores.probabilities.sum() == pytest.approx(1)
        assert scores.diagnostics.typicality == 0
        assert scores.log10_likelihood_ratios.max() < 0.5


def test_the_prior_scales_the_odds_of_an_unknown_source(simulator, model):
    sample = simulator.draw_sample(1)
    none, low, high = (
        score_sample(model, sample, unknown_prior=p).unknown_probability for p in (0, 0.2, 0.5)
    )
    assert none == pytest.approx(0, abs=1e-12)
    assert high / (1 - high) == pytest.approx(4 * low / (1 - low))


def test_likelihood_ratios_are_bounded_by_the_reference_counts(simulator, model):
    ratios = 10 ** score_sample(model, simulator.draw_sample(2)).log10_likelihood_ratios
    assert ratios[2] == pytest.approx(33, rel=0.5)
    assert ratios.max() <= 33 + 1e-9
    assert ratios.min() == pytest.approx(1 / 9)


def test_vetoed_samples_show_no_high_probability(simulator, model):
    foreign = SketchSimulator(simulator.seed + 100).draw_sample(0)
    for sample, reason in (
        (foreign, NoCallReason.UNKNOWN_SOURCE),
        (simulator.draw_sample(0, 12), NoCallReason.LOW_DEPTH),
    ):
        scores = score_sample(model, sample)
        assert scores.no_call_reason is reason
        assert scores.probabilities.max() < 0.2


def test_a_sample_like_a_control_is_withheld(simulator):
    labels = np.arange(24) % 3
    contaminant = SketchSimulator(simulator.seed + 100)
    model = fit_samples(
        [simulator.draw_sample(x) for x in labels], labels, controls=[contaminant.draw_sample(0)]
    )
    assert score_sample(model, contaminant.draw_sample(0)).no_call_reason is NoCallReason.CONTROL
    assert count_calls(model, [simulator.draw_sample(x) for x in labels[:6]], labels[:6])[0] >= 4


@pytest.mark.parametrize("labels", [[0], [0, 1, 2], [0, 0, 1, 1], [0] * 8])
def test_too_few_references_are_ranked_without_probabilities(simulator, labels):
    scores = score_sample(
        fit_samples([simulator.draw_sample(x) for x in labels], labels), simulator.draw_sample(0)
    )
    assert (scores.no_call_reason, scores.probabilities) == (NoCallReason.UNCALIBRATED, None)
    assert scores.labels.order()[0] == 0


def test_references_with_no_shared_hash_give_no_call():
    samples = [SketchSimulator(seed).draw_sample(0) for seed in range(9)]
    scores = score_sample(fit_samples(samples[:8], np.arange(8) % 2), samples[8])
    assert scores.no_call_reason is NoCallReason.UNKNOWN_SOURCE


@pytest.mark.parametrize("replicate_deviation", [0, 0.18])
def test_replicates_are_found_and_meaningless_labels_get_no_call(simulator, replicate_deviation):
    mean, generator = simulator.get_label_mean(0), simulator.generator
    communities = [simulator.draw_community(mean) for _ in range(12)]
    replicates = [
        each + generator.normal(0, replicate_deviation, len(mean)) for each in communities for _ in range(3)
    ]
    samples = [simulator.make_sample(simulator.draw_counts(each)) for each in replicates]
    model = fit_samples(samples, np.arange(36) // 3 % 2)
    fitted = deserialize_model(model.arrays)
    assert np.array_equal(fitted.related_groups, np.arange(36) // 3)
    assert replicate_deviation or np.array_equal(fitted.library_groups, fitted.related_groups)
    assert sum(count_calls(model, [simulator.draw_sample(0) for _ in range(20)], [0] * 20)) <= 1


def test_shallow_samples_are_not_taken_for_one_library(simulator):
    samples = [simulator.draw_sample(0, depth=60) for _ in range(60)]
    assert deserialize_model(fit_samples(samples, np.arange(60) % 3).arrays).library_groups.max() == 59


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
    assert np.array_equal(deserialize_model(model.arrays).related_groups, np.arange(40))


def test_a_low_rank_fit_calls_known_labels_only(simulator):
    parameters = Parameters(landmark_count=20, trial_reference_count=40)
    model = simulator.fit_labels(size=12, parameters=parameters)
    assert deserialize_model(model.arrays).parameters == parameters
    labels = np.arange(20) % 10
    correct_count, wrong_count = count_calls(model, [simulator.draw_sample(x) for x in labels], labels)
    assert (correct_count >= 8, wrong_count) == (True, 0)


def test_the_fit_does_not_depend_on_threads():
    simulator, labels = SketchSimulator(0), np.arange(120) % 4
    samples = [simulator.draw_sample(label) for label in labels]
    first, second = (fit_samples(samples, labels, threads=threads).arrays for threads in (1, 3))
    for name, array in first.items():
        np.testing.assert_array_equal(array, second[name], name)
