"""What the report says, and where it may be written."""

import html
import re
import shutil
import subprocess
import sys

import duckdb
import numpy as np
import pytest
from simulate import write_sheet

from geoindex import Index, Options
from geoindex.report import charts, formatting, maps
from geoindex.report.contents import read_contents
from geoindex.report.figures import assign_markers
from geoindex.report.page import write_report


def render_page(index):
    path = index.path.with_name("report.html")
    write_report(index, path)
    return path.read_text(encoding="utf-8")


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"<i .*?</i>|<[^>]*>", "", page.replace("<td", " <td"))).split())


def list_figures(page):
    return re.findall(r'<figure id="([^"]*)"', page)


@pytest.fixture
def table_index(table_dataset, tmp_path):
    return Index.open(shutil.copytree(table_dataset.index, tmp_path / "tables.geoindex"))


def test_a_case_opens_with_its_claim_and_maps_its_candidates(table_index, table_dataset):
    (excluded,), (inconclusive,) = (
        table_index.query(table_dataset.table, name="Osaka-query", claim=claim)
        for claim in ("Lisbon", "Kyoto")
    )
    page = render_page(table_index)
    second, first = re.findall("<article.*?</article>", page, re.DOTALL)
    text, claim = extract_text(first), excluded.claim
    assert text.startswith("Osaka-queryAll answers The claim that this sample is from Lisbon is excluded")
    assert f"wrongly excluded {formatting.format_rate(claim.true_exclusion_rate)} of true claims" in text
    assert f"wrongly supported {formatting.format_rate(claim.false_support_rate)} of false ones" in text
    assert (
        "Likelihood ratio ≤ 0.11. A result like this is at least 9 times as probable if the sample is from "
        "somewhere else as if it is from Lisbon."
    ) in text
    assert "Candidates: " + ", ".join(excluded.candidates) in text
    assert {"Osaka", "Kyoto", "Lisbon (claimed)"} <= set(re.findall("<text[^>]*>([^<]*)", first))
    assert inconclusive.claim.verdict == "inconclusive"
    assert "if the sample is from Kyoto as if it is from somewhere else" in extract_text(second)
    overview = maps.draw_overview_map(read_contents(table_index))
    assert (
        {"Lisbon"}
        <= {name.get_text() for name in overview.axes[0].texts}
        <= set(read_contents(table_index).labels)
    )


def test_warnings_notes_and_claim_error_rates_are_shown(table_index):
    (row,) = table_index.evaluate(folds=2).summary
    text = extract_text(re.sub("<(style|svg).*?</\\1>", "", render_page(table_index), flags=re.DOTALL))
    (warning,) = table_index.info()[0]["protocol_warnings"]
    assert f"Answers {warning}" in text
    assert row["notes"] and " ".join(row["notes"]) in text
    assert f"{formatting.format_percent(row['coverage'])} coverage" in text
    assert f"{formatting.format_number(row['median_candidates'])} candidates at the median" in text
    assert f"{formatting.format_rate(row['true_claims_excluded'])} of true claims wrongly excluded" in text
    assert (
        f"{formatting.format_rate(row['false_claims_supported'])} of false claims wrongly supported" in text
    )
    assert not re.search(r"k-?mer|\btree|signature|sketch", text)


def test_results_without_the_newer_columns_are_shown(table_index, table_dataset):
    table_index.query(table_dataset.table, name="Lisbon-query")
    table_index.evaluate("sketch")
    with duckdb.connect(table_index.results) as connection:
        for column in (
            "queries.candidates",
            "queries.claim",
            "queries.refit",
            "evaluation_predictions.candidates",
        ):
            connection.execute("ALTER TABLE {} DROP COLUMN {}".format(*column.split(".")))
    text = extract_text(page := render_page(table_index))
    assert "Answer: Lisbon, with probability" in text
    assert {"map-1", "confusion-1"} <= set(list_figures(page))
    assert "Candidates:" not in text and "of true claims" not in text


def test_a_query_is_summarized_without_local_paths(index, dataset):
    answers = index.query(sheet=dataset.test_sheet)
    page = render_page(index)
    for answer in answers:
        probability = formatting.format_probability(answer.ranking[0].probability)
        assert f"{answer.sample} {answer.call} {answer.call} {probability}" in extract_text(page)
        assert f"Answer: {answer.call}, with probability {probability}" in extract_text(page)
        assert f"{answer.neighbours[0].sample} {answer.neighbours[0].label}" in extract_text(page)
    assert {"map", "ordination", "similarity", "host-share"} <= set(list_figures(page))
    assert all(source["checksum"] in page for answer in answers for source in answer.checksums)
    assert "No evaluation has been recorded" in page
    assert str(index.path.parent) not in page and str(dataset.survey.directory) not in page
    assert page == render_page(index)


def test_repeated_queries_and_evaluations_are_shown_once(index, dataset):
    for _ in range(2):
        newest = index.query(sheet=dataset.test_sheet, method="sketch")
        evaluation = index.evaluate("sketch")
    index.evaluate("sketch", folds=2)
    contents = read_contents(index)
    assert [query["time"] for query in contents.queries] == [answer.time for answer in newest]
    assert [run.best["protocol"] for run in contents.runs] == ["2 stratified folds", "leave-one-out"]
    assert contents.runs[1].best["evaluation_id"] == evaluation.summary[0]["evaluation_id"]


def test_queries_are_shown_after_their_references_are_removed(index, dataset):
    first, *_ = index.query(sheet=dataset.test_sheet, method="sketch")
    index.remove([row["sample"] for row in dataset.rows if row["label"] == first.call])
    page = render_page(index)
    assert f"Answer: {first.call}, by the sketch method" in extract_text(page)
    assert f"{first.neighbours[0].sample} (since removed)" in extract_text(page)
    assert "The index has changed since." in page


def test_an_empty_index_has_a_report(tmp_path):
    page = render_page(Index.build(tmp_path / "empty.geoindex"))
    assert "no references yet" in page and "No query has been recorded" in page
    assert not list_figures(page)


@pytest.mark.parametrize(
    ("count", "expected"), [(1, []), (2, ["similarity"]), (3, ["ordination", "similarity"])]
)
def test_a_few_references_without_coordinates_or_host(dataset, tmp_path, count, expected):
    rows = [{name: row[name] for name in ("sample", "label", "reads1")} for row in dataset.rows[:count]]
    index = Index.build(tmp_path / "few.geoindex", write_sheet(tmp_path / "few.tsv", rows))
    (answer,) = index.query(dataset.rows[-1]["reads1"])
    page = render_page(index)
    assert list_figures(page) == expected
    assert f"Answer: no call No label is ruled out. {answer.reason}" in extract_text(page)


def test_the_ordination_puts_a_sample_among_its_own_label(index, dataset):
    index.query(sheet=dataset.test_sheet)
    contents = read_contents(index)
    points, variance_fractions = charts.compute_ordination(contents.profiles)
    for query in contents.queries:
        closest = np.linalg.norm(points - charts.locate_query(points, query["nearest"]), axis=1).argmin()
        assert contents.references[closest]["label"] == query["true_label"]
    assert charts.locate_query(points, [{"position": None}]) is None
    assert variance_fractions[0] >= variance_fractions[1] > 0.1


def test_the_heat_map_holds_each_pair_by_label(index):
    drawn = charts.draw_heat_map(read_contents(index)).axes[0].images[0].get_array()
    names = [row["sample"] for row in index.sql("SELECT sample FROM samples ORDER BY label, sample")]
    for pair in index.sql("FROM reference_similarity"):
        one, other = names.index(pair["sample"]), names.index(pair["other_sample"])
        assert drawn[one, other] == drawn[other, one] == pytest.approx(pair["jaccard"])


def test_a_sweep_and_its_confusion_matrix_show_the_recorded_figures(index):
    grid = [Options(level=level, neighbours=count) for level in (2, 1) for count in (30, 1)]
    evaluation = index.evaluate("signatures", options=grid)
    accuracy = {
        (row["options"]["level"], row["options"]["neighbours"]): row["accuracy"] for row in evaluation.summary
    }
    assert len(set(accuracy.values())) > 1
    (run,) = read_contents(index).runs
    lines = [list(line.get_ydata()) for line in charts.draw_sweep(run).axes[0].lines]
    assert lines == [[accuracy[level, 1], accuracy[level, 30]] for level in (1, 2)]
    assert run.best["accuracy"] == max(accuracy.values())
    assert list(charts.draw_confusion_matrix(run.best).axes[0].collections[0].get_urls()) == [
        f"{cell['true_label']} → {cell['predicted']}: {cell['samples']} of 6"
        for cell in evaluation.confusion
        if cell["evaluation_id"] == run.best["evaluation_id"]
    ]


def test_a_hundred_labels_have_distinct_markers():
    assert len(set(assign_markers([str(number) for number in range(100)]).values())) == 100


def test_rounding_never_states_a_certainty():
    assert [formatting.format_percent(fraction) for fraction in (0, 0.004, 0.996, 1)] == [
        "0%",
        "<1%",
        ">99%",
        "100%",
    ]
    assert [formatting.format_probability(value) for value in (0.0, 0.5, 1.0)] == ["<1%", "50%", ">99%"]


@pytest.mark.parametrize(
    "name", ["CURRENT", "results.duckdb", "builds/a.html", "../sheet.tsv", "../no/a.html"]
)
def test_nothing_but_a_report_is_overwritten(index, cli, name):
    (index.path.parent / "sheet.tsv").write_text("sample\tlabel\n")
    target = index.path / name
    before = target.exists() and target.read_bytes()
    result = cli("report", index.path, "-o", target)
    assert result.status == 1 and str(target) in result.err
    assert before == (target.exists() and target.read_bytes())


def test_the_results_file_is_never_overwritten(index, cli, tmp_path):
    results = tmp_path / "results.html"
    Index.open(index.path, results=results).evaluate("sketch")
    assert "also an input" in cli("report", index.path, "--results", results, "-o", results).err


@pytest.mark.parametrize(
    ("missing", "status"), [("numba", 0), ("matplotlib", 1), ("mpl_toolkits.basemap_data", 1)]
)
def test_a_report_needs_its_extra_but_not_numba(dataset, tmp_path, missing, status):
    program = f"import sys; sys.modules[{missing!r}] = None; from geoindex.cli.main import main; main()"
    command = [sys.executable, "-c", program, "report", dataset.index, "-o", tmp_path / "report.html"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == status, process.stderr
    assert ("pip install '.[report]'" in process.stderr) == bool(status)
    assert (tmp_path / "report.html").exists() != bool(status)


def test_an_evaluation_of_unknown_labels_only_is_listed_but_not_drawn(index, dataset, tmp_path):
    unknown_labels = write_sheet(tmp_path / "unknown_labels.tsv", [dataset.rows[0] | {"label": "Oslo"}])
    index.evaluate("sketch", test=unknown_labels)
    page = render_page(index)
    assert "test on unknown_labels.tsv 0 of 0" in extract_text(page)
    assert "confusion-1" not in list_figures(page)


def test_a_rejected_sample_is_not_drawn_among_the_references(index, dataset):
    row = dataset.survey.write_sample("foreign", "Oslo", 800)
    (answer,) = index.query([row["reads1"], row["reads2"]])
    assert (answer.call, answer.reason_code, answer.latitude) == (None, "unknown_source", None)
    page = render_page(index)
    assert not any("foreign" in svg for svg in re.findall("<svg.*?</svg>", page, re.DOTALL))
    assert "would mislead: foreign." in page
