"""The fields of an answer in every output, and the evidence file."""

import csv
import gzip
import json
import shutil
from dataclasses import fields

import pytest
from index_helpers import SETTINGS
from simulate import Survey, write_sheet

from geoindex import GeoindexError, Index, Options
from geoindex.report.page import write_report
from geoindex.results import Answer

REGIONS = {"Osaka": "Japan", "Kyoto": "Japan", "Lisbon": "Portugal", "Porto": "Portugal"}
FULL_OPTIONS = Options(sources=True, explain=True)


def get_reads(row):
    return [row["reads1"], row["reads2"]]


@pytest.fixture
def swab(dataset):
    return [dataset.survey.directory / f"reads/swab2_R{mate}.fastq.gz" for mate in (1, 2)]


def test_every_field_is_in_json_tsv_pandas_and_sql(index, cli, swab):
    names = {field.name for field in fields(Answer)}
    arguments = ("query-sample", index.path, *swab, "--sources", "--explain", "--format")
    (row,) = cli(*arguments, "json").rows
    assert set(row) == names
    assert row["unknown_probability"] + sum(
        entry["probability"] for entry in row["ranking"]
    ) == pytest.approx(1)
    assert sum(entry["fraction"] for entry in row["sources"]) == pytest.approx(1)
    assert row["sources"][-1]["label"] is None
    assert set(row["explanation"][0]["sequence"]) <= set("ACGTN")

    (recorded,) = cli("sql", index.path, "FROM queries", "--format", "json").rows
    recorded["options"] = json.loads(recorded["options"])
    assert recorded == {name: row[name] for name in names - {"ranking", "neighbours"}}
    assert index.sql("SELECT * EXCLUDE (query_id, sample) FROM sources") == row["sources"]
    assert (
        index.sql("SELECT * EXCLUDE (query_id, sample, rank) FROM explanations ORDER BY rank")
        == row["explanation"]
    )

    columns = names - {"ranking"} | set(row["ranking"][0])
    first_row = next(csv.DictReader(cli(*arguments, "tsv").out.splitlines(), delimiter="\t"))
    assert columns <= set(first_row)
    assert json.loads(first_row["sources"]) == row["sources"]
    assert columns <= set(index.query(swab, options=FULL_OPTIONS).to_pandas().columns)


def test_terminal_and_report_show_prior_sources_and_explanation(index, cli, swab, tmp_path):
    arguments = ("query-sample", index.path, *swab, "--sources", "--explain", "--unknown-prior", 0.1)
    output, (row,) = cli(*arguments).out, cli(*arguments, "--format", "json").rows
    write_report(index, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    sequence = row["explanation"][0]["sequence"]
    for text in (
        "(none of these)",
        "unknown source is 10%",
        "log10 LR",
        "typicality",
        "Sources",
        sequence[:24],
    ):
        assert text in output
    for text in ("(prior 10%)", "log10 LR", "typicality", "Unknown source", sequence, "Measured error rates"):
        assert text in page


def test_evidence_follows_the_explanation(index, swab, tmp_path):
    path = tmp_path / "evidence.fasta.gz"
    (plain,) = index.query(swab, evidence=path)
    assert (plain.explanation, plain.sources, plain.options["explain"]) == (None, None, False)
    (answer,) = index.query(swab, options=FULL_OPTIONS, evidence=path)
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    strongest = next(entry for entry in answer.explanation if entry.weight > 0)
    assert lines[:2] == [f">swab2_1 lead={strongest.weight:g} label=Osaka", strongest.sequence]
    leads = [float(header.split()[1].removeprefix("lead=")) for header in lines[::2]]
    assert leads == sorted(leads, reverse=True) and leads[-1] > 0


@pytest.mark.parametrize("content", [b">read1\nACGT\n", gzip.compress(b">read1\nACGT\n"), b"notes"])
def test_evidence_does_not_replace_another_file(index, cli, swab, tmp_path, content):
    (path := tmp_path / "x_R1.fasta.gz").write_bytes(content)
    assert cli("query-sample", index.path, "--evidence", path, swab[1]).status == 1
    assert path.read_bytes() == content


def test_control_characters_reach_neither_evidence_nor_report(dataset, tmp_path):
    rows = [
        row | {"label": f"{row['label']}\x1b[2J\x07", "sample": f"\x01{row['sample']}"}
        for row in dataset.rows[::6]
    ]
    index = Index.build(tmp_path / "index", write_sheet(tmp_path / "sheet.tsv", rows), settings=SETTINGS)
    index.query(get_reads(rows[0]), name="a\x1b\nb", method="kmers", evidence=tmp_path / "evidence.fa")
    write_report(index, tmp_path / "report.html")
    for name in ("evidence.fa", "report.html"):
        text = (tmp_path / name).read_text(encoding="utf-8")
        assert "Lisbon\\x1b[2J\\x07" in text
        assert not set(text) & set("\x01\x07\x1b")


def test_query_identical_to_a_reference_is_told_so(dataset, index, swab, tmp_path):
    copies = [shutil.copy(path, tmp_path) for path in get_reads(dataset.rows[0])]
    assert (
        "itself a reference in the index, identical to ref0-0 (Lisbon)"
        in index.query(copies, name="x")[0].note
    )
    assert index.query(swab)[0].note is None


def test_table_queries_are_checked_against_the_index(index, swab, tmp_path):
    def write_table(name, prefix, samples):
        rows = [
            {
                "taxon": f"{prefix}{row}",
                **{sample: 1 + (row * (number + 2)) % 17 for number, sample in enumerate(samples)},
            }
            for row in range(40)
        ]
        return write_sheet(tmp_path / name, rows)

    table = write_table("counts.tsv", "genus", list("abcd"))
    tables = Index.build(
        tmp_path / "tables", [{"sample": name, "label": name, "reads1": table} for name in "abcd"]
    )
    (answer,) = tables.query(write_table("species.tsv", "species", ["x"]))
    assert (answer.call, answer.reason_code) == (None, "protocol_mismatch")
    assert "knows 0 of the sample's 40 features" in answer.reason
    for target, paths in ((tables, swab), (index, tmp_path / "species.tsv")):
        with pytest.raises(GeoindexError, match="cannot be compared"):
            target.query(paths)
    with pytest.raises(GeoindexError, match="needs reads"):
        tables.evaluate("kmers")
    assert [row["method"] for row in tables.evaluate("all").summary] == ["combined", "sketch"]


def test_hierarchy_is_answered_and_evaluated(cli, tmp_path):
    survey = Survey(tmp_path, genome_length=1000)
    rows = [
        survey.write_sample(f"{city}{number}", city, 500, near=country) | {"country": country}
        for city, country in REGIONS.items()
        for number in range(6)
    ]
    index = Index.build(tmp_path / "index", rows, hierarchy=["country"], settings=SETTINGS)
    (answer,) = index.query(get_reads(survey.write_sample("swab", "Osaka", 500, near="Japan")))
    assert [(level.column, level.call) for level in answer.levels] == [("country", "Japan")]
    assert index.sql("SELECT call FROM levels") == [{"call": "Japan"}]

    (summary,) = cli("evaluate", index.path, "--folds", 2, "--format", "json").rows
    assert [(row["column"], row["known"], row["samples"]) for row in summary["levels"]] == [
        ("country", True, 24),
        ("country", False, 24),
    ]
    assert {row["label"] for row in summary["unknown_labels"]} == set(REGIONS)
    evaluation = index.evaluate(["combined", "sketch"], label_column="Country", folds=2)
    assert {row["label"] for row in evaluation.labels} == {"Japan", "Portugal"}
    assert min(row["accuracy"] for row in evaluation.summary) > 0.9
    assert "no sample has a value for 'state'" in cli("evaluate", index.path, "--label-column", "state").err
