"""What the fitted model's probabilities and candidates promise, on simulated labels that overlap."""

import numpy as np
import pytest
from sketch_simulator import SketchSimulator, decide, fit_samples, get_call, score_samples


class OverlappingLabels:
    """Each sample may also have the effect of a batch."""

    def __init__(self, seed, label_deviation=0.2):
        self.simulator, self.label_deviation = SketchSimulator(seed, hashes_per_species=1), label_deviation

    def draw_samples(self, labels, batches=None, batch_deviation=0.5):
        simulator = self.simulator
        means = [simulator.get_label_mean(label, self.label_deviation) for label in labels]
        if batches is not None:
            means = [
                mean + simulator.get_label_mean(1000 + x, batch_deviation)
                for mean, x in zip(means, batches, strict=True)
            ]
        return [
            simulator.make_sample(simulator.draw_counts(simulator.draw_community(mean)), True)
            for mean in means
        ]


@pytest.fixture(scope="module", params=range(2))
def scored(request):
    """Return the labels and scores of 600 queries of ten indexed labels, and 300 of others."""
    source, labels = OverlappingLabels(request.param), np.arange(200) % 10
    model = fit_samples(source.draw_samples(labels), labels)
    query_labels = np.append(np.arange(600) % 10, np.arange(10, 310))
    return query_labels, score_samples(model, source.draw_samples(query_labels))


def test_stated_probabilities_match_frequencies(scored):
    labels, results = scored
    outcomes = np.array([[*scores.posterior.levels[0], scores.unknown_probability] for scores in results])
    is_true = np.minimum(labels, 10)[:, None] == np.arange(11)
    assert outcomes.sum(axis=1) == pytest.approx(1)
    for low, high in [(0, 0.1), (0.1, 0.4), (0.4, 0.7), (0.7, 1)]:
        in_bin = (outcomes >= low) & (outcomes < high)
        assert in_bin.sum() > 50
        assert is_true[in_bin].mean() == pytest.approx(outcomes[in_bin].mean(), abs=0.1)


@pytest.mark.parametrize(
    ("coverage", "tolerance", "max_size"), [(0.99, 0.02, 7), (0.95, 0.03, 5), (0.8, 0.06, 3)]
)
def test_candidates_hold_the_true_label_as_often_as_stated(scored, coverage, tolerance, max_size):
    labels, results = scored
    candidates = [decide(scores, coverage=coverage).candidates for scores in results[:600]]
    is_covered = [str(label) in names for label, names in zip(labels, candidates, strict=False)]
    assert np.mean(is_covered) >= coverage - tolerance
    assert np.mean(list(map(len, candidates))) < max_size


def test_thresholds_change_no_probability():
    source, labels = OverlappingLabels(0), np.arange(60) % 4
    model, queries = fit_samples(source.draw_samples(labels), labels), source.draw_samples(range(8))
    results = [score_samples(model, queries, confidence=x, coverage=x) for x in (0.3, 0.999)]
    for lenient, strict in zip(*results, strict=True):
        assert np.array_equal(lenient.posterior.levels[0], strict.posterior.levels[0])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sizes", [(94, 3, 3), (30, 30, 30)])
def test_random_labels_get_no_call_whatever_their_sizes(seed, sizes):
    source = OverlappingLabels(seed)
    model = fit_samples(source.draw_samples([0] * sum(sizes)), np.repeat(range(3), sizes))
    results = score_samples(model, source.draw_samples([0] * 90), unknown_prior=0)
    assert np.mean([scores.posterior.levels[0][0] for scores in results]) == pytest.approx(1 / 3, abs=0.12)
    assert sum(get_call(scores) is not None for scores in results) <= 9


@pytest.mark.parametrize("seed", range(3))
def test_studies_are_held_out_so_that_a_new_one_gets_few_wrong_calls(seed):
    source, studies = OverlappingLabels(seed, label_deviation=0.1), np.arange(200) // 8
    labels = studies % 5
    model = fit_samples(source.draw_samples(labels, studies, 0.3), labels, batches={"study": studies})
    assert (model.groups.batch_column, model.groups.confounded_columns) == ("study", ())
    query_labels = np.arange(200) % 5
    results = score_samples(model, source.draw_samples(query_labels, np.arange(100, 300), 0.3))
    pairs = list(zip(results, query_labels, strict=True))
    assert sum(get_call(scores) not in (None, label) for scores, label in pairs) <= 4
    assert np.mean([str(label) in decide(scores).candidates for scores, label in pairs]) >= 0.88


def test_only_a_column_with_an_effect_is_held_out():
    source, labels = OverlappingLabels(0), np.arange(80) % 4
    columns = {"year": np.arange(80) // 20, "run": labels // 2, "plate": np.zeros(80, int)}
    groups = fit_samples(source.draw_samples(labels), labels, batches=columns).groups
    assert (groups.batch_column, groups.confounded_columns) == (None, ("run",))


def test_candidates_widen_for_a_batch_that_is_further_than_any_reference():
    source, labels = OverlappingLabels(0, label_deviation=0.4), np.arange(100) % 5
    model = fit_samples(source.draw_samples(labels), labels)
    usual, shifted = (
        [
            decide(scores).candidates
            for scores in score_samples(model, source.draw_samples(labels, np.arange(100), x))
        ]
        for x in (0, 1.5)
    )
    assert np.mean(list(map(len, usual))) < 1.2
    assert np.mean([str(label) in names for label, names in zip(labels, shifted, strict=True)]) >= 0.9
