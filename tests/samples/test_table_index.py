"""An index of an abundance table, through the API. The communities are simulated."""

import numpy as np
import pandas
import pytest

from geoindex import Index, Options, make_sheet

LABELS = ("Lima", "Oslo", "Pune")


@pytest.mark.parametrize("seed", range(2))
def test_table_queries_are_called_and_mixtures_are_apportioned(tmp_path, seed):
    generator = np.random.default_rng(seed)
    log_means = dict(zip(LABELS, generator.normal(0, 1.5, (len(LABELS), 300)), strict=True))

    def draw_counts(label, depth=10_000):
        community = np.exp(log_means[label] + generator.normal(0, 0.6, 300))
        return generator.multinomial(depth, community / community.sum())

    features = [f"OTU_{index}" for index in range(300)]
    references = {f"{label}_{number}": draw_counts(label) for label in LABELS for number in range(12)}
    pandas.DataFrame(references, features).to_csv(tmp_path / "counts.csv")
    queries = {
        "pure": draw_counts("Oslo"),
        "mixed": draw_counts("Lima", 5_000) + draw_counts("Pune", 5_000),
    }
    pandas.DataFrame(queries, features).T.to_csv(tmp_path / "queries.tsv", sep="\t")

    index = Index.build(tmp_path / "index", make_sheet(tmp_path / "counts.csv", "^[^_]+").to_pandas())
    pure, mixed = index.query(tmp_path / "queries.tsv", options=Options(sources=True))
    assert (pure.sample, pure.call) == ("pure", "Oslo")
    assert (mixed.call, mixed.reason_code) == (None, "mixture")
    assert {source.label: source.fraction for source in mixed.sources} == pytest.approx(
        {"Lima": 0.5, "Oslo": 0, "Pune": 0.5, None: 0}, abs=0.1
    )
    frame = pandas.DataFrame(queries, features)
    answers = [
        index.query(tmp_path / "queries.tsv"),
        index.query(frame.T),
        index.query(frame, samples_in="columns"),
    ]
    assert [answer.reason_code for answer in answers[0]] == [None, "mixture"]
    file_rankings, *frame_rankings = (
        [(answer.sample, answer.ranking) for answer in batch] for batch in answers
    )
    assert frame_rankings == [file_rankings] * 2
