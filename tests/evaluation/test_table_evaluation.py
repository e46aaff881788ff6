"""`evaluate` and `compare` on simulated abundance tables, through the API."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas
import pytest
from simulate import write_sheet

from geoindex import GeoindexWarning, Index, Options

FEATURE_COUNT = 200
LABELS = ("Lima", "Oslo", "Pune", "Suva")


@dataclass
class TableSimulator:
    """Each value of a sheet's row, such as its label or its study, shifts the log abundances."""

    directory: Path
    effect_sizes: dict[str, float]
    """The standard deviation of the shift, by column."""

    def write_table(self, name, rows):
        """Write a sample for each of `rows`, and return the rows of their sheet."""
        rng, path, counts = np.random.default_rng(list(name.encode())), self.directory / f"{name}.csv", {}
        for number, row in enumerate(rows):
            log_abundances = rng.normal(0, 0.7, FEATURE_COUNT)
            for column, size in self.effect_sizes.items():
                log_abundances += np.random.default_rng(list(row[column].encode())).normal(
                    0, size, FEATURE_COUNT
                )
            abundances = np.exp(log_abundances)
            counts[f"{name}{number}"] = rng.multinomial(5000, abundances / abundances.sum())
        pandas.DataFrame(counts, [f"OTU_{number}" for number in range(FEATURE_COUNT)]).to_csv(path)
        return [{"sample": sample, "reads1": path, **row} for sample, row in zip(counts, rows, strict=True)]

    def build_index(self, rows):
        return Index.build(self.directory / "index", write_sheet(self.directory / "sheet.tsv", rows))


def test_shuffled_labels_give_chance_accuracy_and_almost_no_call(tmp_path):
    simulator = TableSimulator(tmp_path, {"label": 1})
    rows = simulator.write_table("reference", [{"label": label} for label in LABELS * 25])
    shuffled = np.random.default_rng(0).permutation([row["label"] for row in rows])
    index = simulator.build_index(
        [row | {"label": label, "origin": row["label"]} for row, label in zip(rows, shuffled, strict=True)]
    )
    (summary,) = index.evaluate().summary
    assert summary["samples"] == 100
    assert summary["accuracy"] == pytest.approx(0.25, abs=0.13)  # 3 standard errors
    assert summary["correct_calls"] + summary["wrong_calls"] + summary["unknown_calls"] <= 3
    (unshuffled,) = index.evaluate(label_column="origin", folds=2).summary
    assert min(unshuffled["accuracy"], unshuffled["called"]) > 0.9


def test_studies_are_held_out_without_a_flag_and_a_confounded_run_is_reported(tmp_path):
    simulator = TableSimulator(tmp_path, {"label": 0.6, "study": 0.6})
    rows = [
        {"label": label, "study": f"{label} study {number % 4}", "run": f"{label} run"}
        for label in LABELS
        for number in range(24)
    ]
    rows = simulator.write_table("reference", rows)
    with pytest.warns(GeoindexWarning, match="column run follows the label"):
        evaluation = simulator.build_index(rows).evaluate()
    study_by_sample = {row["sample"]: row["study"] for row in rows}
    pairs = {(study_by_sample[row["sample"]], row["fold"]) for row in evaluation.predictions if row["known"]}
    assert len(pairs) == len({study for study, _ in pairs}) == 16
    notes = " ".join(evaluation.summary[0]["notes"])
    assert "same study resemble each other, and are held out together" in notes
    assert "column run follows the label" in notes
    assert "column study follows" not in notes


def test_summary_has_the_coverage_set_sizes_and_error_rates_of_the_claims_of_queries(tmp_path):
    simulator, options = TableSimulator(tmp_path, {"label": 0.13}), Options(confidence=0.4, coverage=0.8)
    index = simulator.build_index(
        simulator.write_table("reference", [{"label": label} for label in LABELS * 25])
    )
    sheet = write_sheet(
        tmp_path / "test.tsv", simulator.write_table("test", [{"label": label} for label in LABELS * 25])
    )
    (summary,) = index.evaluate(test=sheet, options=options).summary

    true_verdicts, false_verdicts = [], []
    for label in LABELS:
        answers = index.query(sheet=sheet, claim=label, options=options)
        for answer in answers:
            (true_verdicts if answer.true_label == label else false_verdicts).append(answer.claim.verdict)
    set_sizes = [len(answer.candidates) for answer in answers]
    expected = {
        "coverage": np.mean([answer.true_label in answer.candidates for answer in answers]),
        "mean_candidates": np.mean(set_sizes),
        "median_candidates": np.median(set_sizes),
        "true_claims_excluded": true_verdicts.count("excluded") / 100,
        "false_claims_supported": false_verdicts.count("supported") / 300,
        "false_claims_excluded": false_verdicts.count("excluded") / 300,
    }
    assert min(expected.values()) > 0
    assert {name: summary[name] for name in expected} == pytest.approx(expected)

    (held_out,) = index.evaluate(options=options).summary
    assert held_out["coverage"] >= 0.7
    assert 1 <= held_out["mean_candidates"] < len(LABELS)
    assert 0 < held_out["false_claims_supported"] < 0.2


def test_compare_shows_each_call_and_gives_none_to_a_group_with_different_calls(tmp_path, cli):
    simulator = TableSimulator(tmp_path, {"label": 2.5})  # labels then differ in which features are present
    index = simulator.build_index(
        simulator.write_table("reference", [{"label": label} for label in LABELS * 12])
    )
    rows = simulator.write_table("unknown", [{"label": label} for label in ["Lima"] * 9 + ["Oslo"] * 2])
    label_by_sample = {row["sample"]: row.pop("label") for row in rows}
    sheet = write_sheet(tmp_path / "unknown.tsv", rows)

    comparison = index.compare(sheet, groups=1)
    (group,) = comparison.groups
    assert group.ranking[0].probability > Options().confidence
    assert (group.call, group.reason_code) == (None, "ambiguous")
    assert "different calls: Lima, Oslo" in group.reason
    printed = cli("compare", index.path, "--sheet", sheet, "--groups", 1, "--format", "json").rows
    for table in (comparison.table(), printed):
        assert {row["sample"]: row["call"] for row in table} == label_by_sample
        assert {row["group_call"] for row in table} == {None}
    assert {
        row["sample"]: row["group_call"] for row in index.compare(sheet, groups=2).table()
    } == label_by_sample
