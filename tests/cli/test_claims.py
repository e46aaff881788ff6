"""Candidates and claims through the command, and how answers are laid out in the terminal."""

import csv
import json
import logging
import re
import sys
from dataclasses import replace

import pytest
from rich.cells import cell_len
from simulate import write_sheet

from geoindex import Index
from geoindex.cli import progress
from geoindex.cli.answer_tables import print_answer, print_batch
from geoindex.cli.main import COMMANDS
from geoindex.cli.output import format_decimal_probability, truncate_text
from geoindex.report.formatting import format_likelihood_ratio, format_rate, shorten_feature_name
from geoindex.results import ClaimVerdict


@pytest.fixture(autouse=True)
def terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture
def query(table_dataset, cli, tmp_path):
    """Run query-sample on one sample of the table, or on a sheet of its query rows with extra columns."""

    def run_query(samples, *flags):
        if isinstance(samples, str):
            source = table_dataset.table, "--name", samples
        else:
            rows = [{"sample": name, "reads1": table_dataset.table} | row for name, row in samples.items()]
            source = "--sheet", write_sheet(tmp_path / "queries.tsv", rows)
        return cli("query-sample", table_dataset.index, *source, "--results", tmp_path / "r.duckdb", *flags)

    return run_query


@pytest.fixture(scope="module")
def answer(table_dataset, tmp_path_factory):
    index = Index.open(table_dataset.index, results=tmp_path_factory.mktemp("results") / "r.duckdb")
    return index.query(table_dataset.table, name="Lisbon-query")[0]


@pytest.mark.parametrize(
    ("sample", "claim", "verdict"),
    [
        ("Lisbon-query", "Lisbon", "supported"),
        ("Lisbon-query", "Nairobi", "excluded"),
        ("Osaka-query", "Kyoto", "inconclusive"),
        ("Osaka-query", "Japan", "supported"),
        ("Osaka-query", "Portugal", "excluded"),
    ],
)
def test_claim_follows_the_summary_with_its_ratio_and_error_rates(query, sample, claim, verdict):
    (row,) = query(sample, "--claim", claim, "--format", "json").rows
    result = row["claim"]
    assert (result["value"], result["verdict"]) == (claim, verdict)
    assert (result["log10_lr"] < 0) == (verdict == "excluded")
    sign = {"lower": "≤ ", "upper": "≥ ", None: ""}[result["bound"]]
    summary, claim_line, rates, candidates, *_ = query(sample, "--claim", claim).out.splitlines()
    assert summary == f"{sample}: {row['summary']}"
    ratio = claim_line.removeprefix(f"Claim: {claim} is {verdict}, likelihood ratio {sign}")
    assert float(ratio) == pytest.approx(10 ** result["log10_lr"], rel=0.05)
    assert f"{format_rate(result['true_exclusion_rate'])} of true claims excluded" in rates
    assert f"{format_rate(result['false_support_rate'])} of false claims supported" in rates
    assert candidates == f"Candidates at 95% coverage: {', '.join(row['candidates'])}"


def test_claim_changes_no_other_field(query):
    rows = [query("Osaka-query", *flags, "--format", "json").rows[0] for flags in ((), ("--claim", "Lima"))]
    changed = {name for name in rows[0] if rows[0][name] != rows[1][name]}
    assert changed - {"query_id", "time"} == {"claim"}


def test_sheet_column_takes_precedence_over_the_flag(query):
    samples = {"Lisbon-query": {"claim": "Lisbon"}, "Osaka-query": {"claim": ""}}
    assert [row["claim"] and row["claim"]["verdict"] for row in query(samples, "--format", "json").rows] == [
        "supported",
        None,
    ]
    lines = query(samples, "--claim", "Kenya").out.splitlines()
    assert re.fullmatch(r"Lisbon-query +Lisbon +Lisbon +supported .*\d", lines[2])
    assert re.fullmatch(r"Osaka-query .* Kenya +excluded .*\d", lines[3])
    assert "2 claims: 1 supported, 1 excluded." in lines


def test_unknown_claim_is_an_error_with_near_spellings(query, tmp_path):
    result = query("Lisbon-query", "--claim", "lisboa")
    assert (result.status, result.out) == (1, "")
    assert "'lisboa'" in result.err and "Near spellings are 'Lisbon'" in result.err
    assert not (tmp_path / "r.duckdb").exists()
    assert query("Lisbon-query", "--claim", "Lisbon", "--method", "sketch").status == 2


def test_json_tsv_and_sql_have_candidates_and_claim(query, table_dataset, cli, tmp_path):
    arguments = "Osaka-query", "--claim", "Lisbon", "--top", 1, "--format"
    (row,) = query(*arguments, "json").rows
    expected = {name: row[name] for name in ("candidates", "claim")}
    assert {"Osaka", "Kyoto"} <= set(expected["candidates"])
    (tsv_row,) = csv.DictReader(query(*arguments, "tsv").out.splitlines(), delimiter="\t")
    assert {name: json.loads(tsv_row[name]) for name in expected} == expected
    flags = "--results", tmp_path / "r.duckdb", "--format", "json"
    assert (
        cli("sql", table_dataset.index, "SELECT candidates, claim FROM queries", *flags).rows
        == [expected] * 2
    )


def test_batch_has_one_line_of_80_columns_for_each_sample(answer, capsys):
    summary = "probably none of these; else 東京都千代田区丸の内 or Llanfair\npwllgwyngyll"
    claim = ClaimVerdict("Provence-Alpes-Côte d'Azur", "inconclusive", 3.5, "upper", 0.05, 0.0)
    answers = [
        replace(
            answer,
            sample=f"a_long_prefix_that_all_samples_share_{number}",
            call=None,
            summary=summary,
            reason_code="ambiguous",
            reason=f"The probability is split between A ({number}%), B. Add references.",
            note=f"Note {number}.",
            claim=claim,
        )
        for number in range(1200)
    ]
    print_batch(answers)
    lines = (output := capsys.readouterr().out).splitlines()
    assert max(map(cell_len, lines)) == 80
    for number, line in enumerate(lines[2:1202]):
        assert re.fullmatch(rf"a_lon\S*…\S*_{number} +probably none of these.*… +inconclusive +≥ 3,162", line)
    assert len(lines) < 1202 + 25
    assert "1,200 samples: 1,200 called at a coarser level." in lines
    assert " ".join(output.split()).count("Add references.") == 1
    assert "1,195 more notes" in output


def test_batch_shows_sources_and_short_feature_names(query):
    output = query({"Lisbon-query": {}, "Osaka-query": {}}, "--sources", "--explain").out
    assert max(map(cell_len, output.splitlines())) <= 80
    assert re.search(r"Sources\nsample +source +fraction.*\n─+\nLisbon-query +Lisbon ", output)
    assert "Features of Osaka-query for (+)" in output
    assert "g__Genus" in output and "Bacteria" not in output


@pytest.mark.parametrize(
    ("radius_km", "expected"), [(12.34, "within 12.3 km nine times in ten"), (None, "no radius can be given")]
)
def test_location_line_and_refit(answer, capsys, radius_km, expected):
    print_answer(replace(answer, radius_km=radius_km, refit="The model was fitted again."), 8)
    assert re.search(
        f"\nThe model was fitted again.\nLocation: 38.72, -9.14, .*{expected}\n", capsys.readouterr().out
    )


def test_evaluate_prints_coverage_set_sizes_claim_errors_and_notes(table_dataset, cli, tmp_path):
    flags = "--results", tmp_path / "r.duckdb"
    output = cli("evaluate", table_dataset.index, "--folds", 2, *flags).out
    (row,) = cli("sql", table_dataset.index, "FROM accuracy", "--format", "json", *flags).rows
    for title, name in {
        "coverage": "coverage",
        "candidates, mean": "mean_candidates",
        "candidates, median": "median_candidates",
        "true claims excluded": "true_claims_excluded",
        "false claims supported": "false_claims_supported",
    }.items():
        assert float(re.search(rf"\n{title}\D+(\S+)", output)[1]) == pytest.approx(row[name], rel=1e-3)
    assert "The column run follows the label" in output


def test_output_for_tables_mentions_no_kmers_or_trees(table_dataset, query, cli):
    output = cli("info", table_dataset.index).out + query("Lisbon-query", "--explain").out
    assert "hierarchy=country" in output
    assert not re.search(r"k-?mer|\bk=|tree|centroid|signature|sketch", output, re.IGNORECASE)


def test_quiet_hides_notes_but_not_errors(table_dataset, cli):
    assert [name for name in COMMANDS if "--quiet" not in cli(name, "--help").out] == []
    arguments = "sql", table_dataset.index, "FROM range(1001)"
    verbose, quiet = cli(*arguments), cli(*arguments, "--quiet")
    assert "Showing 1,000 of 1,001 rows" in verbose.err
    assert (quiet.out, quiet.err) == (verbose.out, "")
    assert cli("sql", table_dataset.index, "FROM absent", "--quiet").err.startswith("error:")
    assert logging.getLogger("geoindex").handlers == []


@pytest.mark.parametrize("flags", [(), ("--quiet",)])
def test_quiet_hides_progress_but_not_warnings(table_dataset, cli, tmp_path, monkeypatch, flags):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    result = cli("build-index", tmp_path / "index", table_dataset.sheet, *flags)
    assert "warning: The column run follows the label" in result.err
    assert ("\x1b[" in result.err) == (not flags)


def test_help_lists_the_options_of_the_papers_methods_last(cli):
    everyday, papers = cli("query-sample", "--help").out.lower().split("options of the papers' methods")
    assert all(f"\n  {flag}" in everyday for flag in ("--claim", "--coverage", "--confidence"))
    assert all(f"\n  {flag}" in papers for flag in ("--level", "--hashes", "--min-match"))


def test_json_has_null_for_numbers_that_are_not_finite(table_dataset, cli):
    statement = "SELECT unnest([[1.5], ['nan'::DOUBLE]]) AS x, 2.5::DECIMAL AS y, DATE '2020-01-02' AS z"
    assert cli("sql", table_dataset.index, statement, "--format", "json").rows == [
        {"x": [value], "y": 2.5, "z": "2020-01-02"} for value in (1.5, None)
    ]


def test_rounding_never_states_a_certainty():
    values = [format_decimal_probability(value) for value in (0, 0.0004, 0.5, 0.9996, 1)]
    assert values == ["<0.001", "<0.001", "0.500", ">0.999", ">0.999"]
    assert [format_rate(rate) for rate in (0, 0.0004, 0.052)] == ["0%", "<0.1%", "5.2%"]
    ratios = [
        format_likelihood_ratio(*pair) for pair in ((-4, "lower"), (0, None), (0.999, None), (2, "upper"))
    ]
    assert ratios == ["≤ 0.0001", "1", "10", "≥ 100"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("k__Bacteria|g__Vibrio|s__Vibrio_cholerae", "s__Vibrio_cholerae"),
        ("d__Bacteria; f__Vibrionaceae; g__uncultured; s__", "f__Vibrionaceae"),
        ("ACGT" * 60, "ACGT" * 6 + "…"),
        ("unclassified", "unclassified"),
        ("ASV_17", "ASV_17"),
    ],
)
def test_shorten_feature_name(name, expected):
    assert shorten_feature_name(name) == expected


@pytest.mark.parametrize(
    ("width", "expected"), [(21, "Japan, site uncertain"), (20, "Japan, site…"), (7, "Japan…"), (4, "Jap…")]
)
def test_truncate_text_ends_after_a_whole_word(width, expected):
    assert truncate_text("Japan, site uncertain", width) == expected
