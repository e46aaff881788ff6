"""An explanation must be faithful: removing its features changes the answer as it says."""

import numpy as np
import pytest
from sketch_simulator import SketchSimulator, score_sample

from geoindex import Options


def get_log_odds(scores, label):
    return np.log(scores.posterior.levels[0][label] / (1 - scores.posterior.levels[0][label]))


@pytest.mark.parametrize("seed", range(3))
def test_a_weight_is_the_fall_in_log_odds_without_the_feature(seed):
    simulator = SketchSimulator(seed, hashes_per_species=1)
    model = simulator.fit_labels(is_table=True)
    counts = simulator.draw_counts(simulator.draw_community(simulator.get_label_mean(3)))
    scores = score_sample(model, simulator.make_sample(counts, is_table=True), explain=True)
    weights = [feature.weight for feature in scores.explanation]
    assert weights == sorted(weights, key=abs, reverse=True)
    assert sum(weight > 0 for weight in weights) == 10
    for feature in scores.explanation:
        is_removed = simulator.hashes == np.uint64(feature.hash)
        reduced = score_sample(model, simulator.make_sample(counts * ~is_removed, is_table=True))
        assert get_log_odds(scores, 3) - get_log_odds(reduced, 3) == pytest.approx(
            feature.weight, rel=0.15, abs=0.05
        )
        assert feature.sample_abundance == pytest.approx(counts[is_removed].sum() / counts.sum())
    strongest = max(scores.explanation, key=lambda feature: feature.weight)
    assert strongest.label_abundance > strongest.runner_up_abundance


def test_each_feature_of_reads_has_a_sequence_from_the_sample(dataset, index):
    reads = [dataset.rows[0]["reads1"], dataset.rows[0]["reads2"]]
    (answer,) = index.query(reads, options=Options(explain=True))
    genomes = np.frombuffer(b"ACGT", np.uint8)[dataset.survey.genomes].tobytes().decode()
    assert len(answer.explanation) >= 10
    for feature in answer.explanation:
        windows = (feature.sequence[start : start + 24] for start in range(0, len(feature.sequence) - 24, 8))
        assert any(window in genomes for window in windows)
