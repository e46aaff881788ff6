import csv
import shutil
from dataclasses import replace
from operator import itemgetter

import numpy as np
import pytest
from index_helpers import SETTINGS
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from simulate import Survey, write_sheet
from sklearn import metrics

from geoindex import GeoindexError, Index, Options
from geoindex.evaluation.clustering import compute_silhouette
from geoindex.evaluation.folds import make_label_folds, make_stratified_folds
from geoindex.evaluation.metrics import compute_metrics
from geoindex.methods.combined.location import compute_distances_km
from geoindex.methods.references import join_groups
from geoindex.methods.registry import METHODS
from geoindex.methods.sketch.mash import compute_mash_similarity

SKETCH_SETTINGS = replace(SETTINGS, signature_reads=50, depth=1)
"""For tests that use neither the trees nor the class tables."""


def evaluate_rows(rows, unknown_prior=None):
    predictions = [{"evaluation_id": "e", "known": True, **row} for row in rows]
    return compute_metrics(
        {
            "evaluations": [{"evaluation_id": "e", "options": "{}", "unknown_prior": unknown_prior}],
            "evaluation_predictions": predictions,
        }
    )


def test_table_7_of_kawulok():
    cities = ["AKL", "HAM", "NYC", "OFA", "PXO", "SAC", "SCL", "TOK"]
    table = [
        [4, 6, 4, 0, 1, 0, 0, 0],
        [2, 13, 1, 0, 0, 0, 0, 0],
        [1, 1, 113, 11, 0, 0, 0, 0],
        [0, 0, 0, 20, 0, 0, 0, 0],
        [0, 0, 1, 0, 57, 0, 0, 2],
        [0, 0, 3, 0, 0, 30, 1, 0],
        [0, 0, 1, 0, 3, 0, 16, 0],
        [0, 0, 0, 0, 1, 0, 0, 19],
    ]
    cells = np.ndenumerate(table)
    evaluation = evaluate_rows(
        {"true_label": cities[i], "predicted": cities[j]} for (i, j), n in cells for _ in range(n)
    )
    (summary,), auckland = evaluation.summary, evaluation.labels[0]
    assert (summary["correct"], summary["samples"], round(summary["accuracy"], 3)) == (272, 311, 0.875)
    assert (auckland["tpr"], auckland["ppv"]) == pytest.approx((4 / 15, 4 / 7))


def test_metrics_agree_with_sklearn_and_scipy():
    from scipy.stats import binomtest
    from sklearn.calibration import calibration_curve

    rng = np.random.default_rng(0)
    truth = rng.choice(5, 300, p=[0.4, 0.3, 0.1, 0.1, 0.1])
    probabilities = rng.dirichlet(np.ones(5), 300) + np.eye(5)[truth] * rng.random((300, 1)) / 2
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    predicted, top = probabilities.argmax(axis=1), probabilities.max(axis=1)
    ranks = (probabilities > probabilities[np.arange(300), truth, None]).sum(axis=1) + 1
    columns = ("true_label", "predicted", "probability", "label_rank")
    values = zip(truth.astype(str), predicted.astype(str), top, ranks.tolist(), strict=True)
    evaluation = evaluate_rows(dict(zip(columns, row, strict=True)) for row in values)
    accuracies, mean_probabilities = calibration_curve(predicted == truth, top, n_bins=10, strategy="uniform")
    sizes = np.histogram(top, np.linspace(0, 1, 11))[0]
    low, high = binomtest(int((predicted == truth).sum()), 300).proportion_ci(method="wilson")
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
        "top_3": metrics.top_k_accuracy_score(truth, probabilities, k=3),
        "calibration_error": np.average(abs(accuracies - mean_probabilities), weights=sizes[sizes > 0]),
        "accuracy_low": low,
        "accuracy_high": high,
    }
    assert {name: evaluation.summary[0][name] for name in expected} == pytest.approx(expected)
    ppv, tpr, *_ = metrics.precision_recall_fscore_support(truth, predicted, average=None)
    ratios = [metrics.class_likelihood_ratios(truth == label, predicted == label)[0] for label in range(5)]
    assert np.allclose(
        [[row[x] for row in evaluation.labels] for x in ("ppv", "tpr", "lr_plus")], [ppv, tpr, ratios]
    )
    matrix = metrics.confusion_matrix(truth, predicted)
    assert [row["samples"] for row in evaluation.confusion] == matrix[matrix > 0].tolist()
    distances, groups = metrics.pairwise_distances(probabilities), np.append(predicted[1:], 5)
    assert compute_silhouette(distances, groups) == pytest.approx(
        metrics.silhouette_score(probabilities, groups)
    )
    radians = np.radians([(38.72, -9.14), (-23.55, -46.63)])
    kilometres = metrics.pairwise.haversine_distances(radians)[0, 1] * 6371.0088
    assert compute_distances_km(*np.degrees(radians)) == pytest.approx(kilometres)


def test_folds_are_stratified_and_keep_groups_whole():
    labels = np.repeat([0, 1, 2], [20, 10, 10])
    for groups in (np.arange(40), np.arange(40) // 2):
        folds = make_stratified_folds(labels, groups, 5)
        assert sorted(np.concatenate(folds)) == list(range(40))
        assert [np.bincount(labels[fold]).tolist() for fold in folds] == [[4, 2, 2]] * 5
        assert sum(len(set(groups[fold])) for fold in folds) == len(set(groups))


@pytest.mark.parametrize(
    "settings",
    [
        replace(SETTINGS, min_count=2),
        replace(SETTINGS, min_count=2, exact_kmers=True, min_count_per="class", sketch_size=20_000),
    ],
    ids=["sampled", "exact"],
)
@pytest.mark.parametrize("folds", [None, 2])
def test_holding_out_equals_building_without(small_dataset, tmp_path, settings, folds):
    rows = [*small_dataset.rows[:5], *small_dataset.rows[6:8]]  # labels of 3, 3 and 1 references
    index = Index.build(tmp_path / "all", write_sheet(tmp_path / "all.tsv", rows), settings=settings)
    options = Options(exact_search=True, hashes=15_000 if settings.exact_kmers else 500)
    evaluation = index.evaluate(METHODS, options=options, folds=folds or len(rows))
    predictions = [row for row in evaluation.predictions if row["known"]]
    for fold in sorted({row["fold"] for row in predictions})[:: 1 if folds else 3]:
        held_out = [row for row in predictions if row["fold"] == fold]
        names = {row["sample"] for row in held_out}
        rest = Index.open(shutil.copytree(index.path, tmp_path / f"without{fold}"))
        rest.remove(names)
        sheet = write_sheet(tmp_path / "held.tsv", [row for row in rows if row["sample"] in names])
        for summary in evaluation.summary:
            answers = rest.query(sheet=sheet, method=summary["method"], options=options)
            row_by_sample = {
                row["sample"]: row for row in held_out if row["evaluation_id"] == summary["evaluation_id"]
            }
            for answer in answers:
                expected = {entry.label: entry.score for entry in answer.ranking}
                assert {
                    x["label"]: x["score"] for x in row_by_sample[answer.sample]["ranking"]
                } == pytest.approx(expected)
                assert row_by_sample[answer.sample]["call"] == answer.call


def test_shuffled_labels_give_chance_accuracy_and_few_calls(tmp_path):
    rows = Survey(tmp_path, species=20, genome_length=1000).write_references(per_city=12, pairs=100)
    shuffled = np.random.default_rng(0).permutation([row["label"] for row in rows])
    rows = [{**row, "label": label} for row, label in zip(rows, shuffled, strict=True)]
    index = Index.build(
        tmp_path / "index", write_sheet(tmp_path / "sheet.tsv", rows), settings=replace(SETTINGS, min_count=2)
    )
    summary = index.evaluate(METHODS, folds=4).summary
    assert max(row["accuracy"] for row in summary) < 0.42
    assert summary[0]["called"] < 0.1


def test_a_sweep_gives_what_single_runs_give_and_is_recorded(index, cli):
    sweep = ("--level", "2,3", "--neighbours", "1,3", "--hashes", "20,1000", "--sum", "simple,weighted")
    methods = ("--method", "signatures,sketch", "--method", "kmers")
    rows = cli("evaluate", index.path, *methods, *sweep, "--format", "json").rows
    assert [row["method"] for row in rows] == ["signatures"] * 4 + ["sketch"] * 2 + ["kmers"] * 2
    query = "SELECT sample, ranking FROM evaluation_predictions WHERE evaluation_id = ? ORDER BY sample"
    for row in rows[::3]:
        (single,) = index.evaluate(row["method"], options=Options(**row["options"])).summary
        assert index.sql(query, [row["evaluation_id"]]) == index.sql(query, [single["evaluation_id"]])
        assert len(index.sql(query, [row["evaluation_id"]])) == row["samples"] == 24


def test_test_samples_with_new_labels_are_scored_as_unknown(dataset, index, tmp_path):
    rows = [dataset.survey.write_sample(f"test-{city}", city, 800) for city in ("Osaka", "Lisbon", "Oslo")]
    for row in index.evaluate(METHODS, test=write_sheet(tmp_path / "test.tsv", rows)).summary:
        assert (row["samples"], row["unknown_samples"]) == (2, 1)
        assert "Oslo" in row["notes"][0]
        if row["method"] == "combined":
            assert (row["accuracy"], row["unknown_withheld"]) == (1, 1)


def test_unknown_flag_hides_each_label_with_every_method(index):
    combined, sketch = index.evaluate(["combined", "sketch"], folds=3, unknown=True).summary
    assert combined["samples"] == combined["unknown_samples"] == 24
    assert combined["unknown_withheld"] > 0.7
    assert sketch["unknown_withheld"] == 0


def test_labels_that_cannot_be_tested_are_explained(dataset, tmp_path):
    rows = [{**row, "site": "one" if row["label"] == "Lisbon" else ""} for row in dataset.rows[3:13]]
    index = Index.build(tmp_path / "index", write_sheet(tmp_path / "sheet.tsv", rows), settings=SETTINGS)
    for row in index.evaluate(METHODS, group_by="Site", folds=10).summary:
        assert row["protocol"] == "leave-one-group-out"
        assert row["correct"] <= 6 < row["samples"] == 10
        assert "with one sample (Osaka)" in row["notes"][0]
        assert "held whole by one group (Lisbon)" in row["notes"][1]
        assert any("left to calibrate" in note for note in row["notes"]) == (row["method"] == "combined")
    with pytest.raises(GeoindexError, match="no sample has a value for 'pit'"):
        index.evaluate(group_by="pit")
    index.remove([row["sample"] for row in rows[3:]])
    assert all("has one label" in row["notes"][0] for row in index.evaluate(METHODS).summary)
    index.remove([row["sample"] for row in rows[1:3]])
    with pytest.raises(GeoindexError, match="has one reference"):
        index.evaluate()


def test_only_kmers_reads_the_files_again_and_notices_a_change(tmp_path):
    survey = Survey(tmp_path)
    rows = survey.write_references(per_city=1, pairs=100)
    index = Index.build(tmp_path / "index", write_sheet(tmp_path / "sheet.tsv", rows), settings=SETTINGS)
    survey.write_sample(rows[0]["sample"], "Oslo", 100)
    with pytest.raises(GeoindexError, match=r"ref0-0 again, but they have changed"):
        index.evaluate("kmers")
    shutil.rmtree(tmp_path / "reads")
    with pytest.raises(GeoindexError, match="does not exist"):
        index.evaluate("kmers")
    assert [row["samples"] for row in index.evaluate(METHODS[:3]).summary] == [4, 4, 4]


def test_replicates_are_held_out_together_by_default(dataset, tmp_path):
    rows = dataset.rows[::2]
    for row in dataset.rows[::6]:
        copies = {mate: shutil.copy(row[mate], tmp_path) for mate in ("reads1", "reads2")}
        rows.append(row | copies | {"sample": f"{row['sample']}-again"})
    evaluation = Index.build(tmp_path / "index", rows, settings=SKETCH_SETTINGS).evaluate("sketch")
    folds = {row["sample"]: row["fold"] for row in evaluation.predictions}
    assert all(fold == folds[name.removesuffix("-again")] for name, fold in folds.items())
    assert len(set(folds.values())) == 12


@pytest.mark.filterwarnings("ignore::geoindex.GeoindexWarning")
def test_each_mouse_is_held_out_whole(data, tmp_path):
    index = Index.build(tmp_path / "index", data / "real/mouse_cages/samples.tsv", settings=SKETCH_SETTINGS)
    index.evaluate("sketch", group_by="mouse_id")
    pairs = index.sql(
        "SELECT DISTINCT fold, metadata.mouse_id AS mouse FROM scored JOIN samples USING (sample)"
    )
    assert len(pairs) == len({row["mouse"] for row in pairs}) == 12
    assert len({row["fold"] for row in pairs}) > 5


@pytest.mark.parametrize("by", ["sketch", "cometa"])
def test_unknown_samples_are_grouped_and_each_group_is_answered(dataset, index, tmp_path, by):
    cities = ["Osaka", "Lisbon", "Nairobi"] * 3
    rows = [dataset.survey.write_sample(f"unknown{i}", city, 2000) for i, city in enumerate(cities)]
    sheet = write_sheet(tmp_path / "unknown.tsv", [{**row, "label": ""} for row in rows])
    comparison = index.compare(sheet, by=by, normalise=True)
    expected = {city: {row["sample"] for row in rows if row["label"] == city} for city in cities}
    assert {group.call: set(group.samples) for group in comparison.groups} == expected
    assert (comparison.similarity - np.eye(9)).max(axis=1) == pytest.approx(np.ones(9))


def test_signature_similarity_is_the_mean_cosine_with_the_nearest_centroid(index):
    comparison = index.compare(by="signature")
    row, column = (index.sample(comparison.samples[i].name).tree[1].centroids for i in (0, 5))
    expected = metrics.pairwise.cosine_similarity(row, column).max(axis=1).mean()
    assert comparison.similarity[0, 5] == pytest.approx(expected)


def test_countries_are_recovered_as_well_as_by_average_linkage_on_mash(data, cli, tmp_path):
    index = Index.build(tmp_path / "index", data / "real/global_gut/samples.tsv", settings=SKETCH_SETTINGS)
    header, *rows = csv.reader(cli("compare", index.path, "--format", "tsv").out.splitlines(), delimiter="\t")
    assert header[4:] == [row[0] for row in rows]
    labels, groups = [row[1] for row in rows], [row[2] for row in rows]
    distances = 1 - compute_mash_similarity(np.array([row[4:] for row in rows], float), 24)
    baseline_groups = fcluster(linkage(squareform(distances), "average"), 3, "maxclust")
    assert metrics.adjusted_rand_score(labels, groups) >= metrics.adjusted_rand_score(labels, baseline_groups)


def test_lr_plus_is_bounded_by_the_number_of_other_samples():
    rows = [{"true_label": label, "predicted": label} for label in "aaabbbbbbb"]
    assert [row["lr_plus"] for row in evaluate_rows(rows).labels] == [8, 4]


def test_calls_levels_and_locations_are_counted_for_known_and_absent_sites():
    def make_row(known, true_label, call, region_call, error_km):
        level = {"column": "region", "call": region_call, "top_value": region_call or "N", "true_value": "N"}
        location = {"has_coordinates": True, "error_km": error_km, "radius_km": error_km and 10}
        return {"known": known, "true_label": true_label, "call": call, "levels": [level], **location}

    (summary,) = evaluate_rows(
        [
            make_row(True, "a", "a", "N", 2),
            make_row(True, "a", "b", "S", 30),
            make_row(True, "b", None, None, 4),
            make_row(False, "a", "b", "N", 20),
            make_row(False, "b", None, None, None),
        ]
    ).summary
    assert (summary["correct_calls"], summary["wrong_calls"], summary["unknown_calls"]) == (1, 1, 1)
    assert summary["unknown_labels"] == [
        {"label": "a", "samples": 1, "calls": 1, "mostly_called": "b"},
        {"label": "b", "samples": 1, "calls": 0, "mostly_called": None},
    ]
    get_counts = itemgetter("known", "samples", "correct", "correct_calls", "wrong_calls")
    assert list(map(get_counts, summary["levels"])) == [(True, 3, 2, 1, 1), (False, 2, 2, 1, 0)]
    get_errors = itemgetter("samples", "located", "median_error_km", "mean_error_km", "radius_coverage")
    assert list(map(get_errors, summary["locations"])) == [(3, 3, 4, 12, 2 / 3), (2, 1, 20, 20, 0)]


def test_calibration_weights_unknown_labels_by_the_prior():
    row = {"true_label": "a", "predicted": "a", "probability": 0.75}
    rows = [row, *[row | {"known": False, "predicted": "b"}] * 9]
    assert evaluate_rows(rows, unknown_prior=0.25).summary[0]["calibration_error"] == pytest.approx(0)


def test_join_groups_merges_transitively():
    assert join_groups(np.array([0, 0, 1, 1, 2]), np.array([0, 1, 1, 2, 3])).tolist() == [0, 0, 0, 0, 1]


def test_label_folds_keep_labels_whole_and_separate_the_sites_of_a_region():
    labels = np.tile(np.arange(15), 2)
    folds = make_label_folds(labels, [labels % 5], 5)
    assert sorted(np.concatenate(folds)) == list(range(30))
    for fold in folds:
        assert (len(fold), len(set(labels[fold])), len(set(labels[fold] % 5))) == (6, 3, 3)
