import csv
import gzip
import json
import subprocess
import sys

import pytest
from simulate import write_sheet

from geoindex import Index, Resources
from geoindex.cli.main import COMMANDS
from geoindex.methods.registry import METHODS
from geoindex.store import sql_files


def get_rankings(answers):
    return [(answer.call, answer.ranking, answer.neighbours) for answer in answers]


@pytest.mark.parametrize("method", METHODS)
def test_each_method_classifies_test_samples_and_records_answers(dataset, index, cli, method):
    rows = cli(
        "query-sample", index.path, "--sheet", dataset.test_sheet, "--method", method, "--format", "json"
    ).rows
    assert [row["call"] for row in rows] == [row["true_label"] for row in rows]
    query = "SELECT label, score, probability, log10_lr FROM predictions WHERE query_id = ? ORDER BY rank"
    for row in rows:
        assert index.sql(query, [row["query_id"]]) == row["ranking"]
        assert (row["ranking"][0]["probability"] is None) == (method != "combined")
        assert row["neighbours"][0]["label"] == row["call"]
        assert row["fragments"] == 800 == row["excluded"] + row["kept"]
    if method != "combined":
        assert (rows[0]["latitude"], rows[0]["longitude"], rows[0]["radius_km"]) == (38.72, -9.14, None)


def test_answers_depend_on_no_thread_count_name_label_or_header(dataset, index, tmp_path):
    names, labels, rows = {}, {}, []
    for number, row in enumerate(reversed(dataset.rows)):
        names[row["sample"]], labels[row["label"]] = f"x{number}", row["label"][::-1]
        rows.append({**row, "sample": f"x{number}", "label": row["label"][::-1]})
        for mate in ("reads1", "reads2"):
            rows[-1][mate] = tmp_path / f"{number}{mate}.fq"
            rows[-1][mate].write_bytes(gzip.decompress(row[mate].read_bytes()).replace(b"@r", b"@Osaka"))
    sheet = write_sheet(tmp_path / "sheet.tsv", rows)
    other = Index.build(
        tmp_path / "other", sheet, exclude=dataset.survey.write_host(), resources=Resources(1)
    )
    for method in METHODS:
        pairs = zip(
            *(target.query(sheet=dataset.test_sheet, method=method) for target in (index, other)), strict=True
        )
        for original, renamed in pairs:
            assert [(labels[x.label], x.score, x.probability) for x in original.ranking] == [
                (x.label, x.score, x.probability) for x in renamed.ranking
            ]
            assert [names[x.sample] for x in original.neighbours] == [x.sample for x in renamed.neighbours]


def test_one_large_sample_gives_the_same_answer_on_one_and_two_threads(dataset, index):
    row = dataset.survey.write_sample("large", "Osaka", 20_000)
    one, two = (Index.open(index.path, resources=Resources(threads)) for threads in (1, 2))
    for method in METHODS:
        reads = [row["reads1"], row["reads2"]]
        assert get_rankings(one.query(reads, method=method)) == get_rankings(two.query(reads, method=method))


def test_signatures_classify_real_gut_samples(data, tmp_path):
    directory = data / "real/global_gut"
    with (directory / "samples.tsv").open() as file:
        rows = [{**row, "reads1": directory / row["reads1"]} for row in csv.DictReader(file, delimiter="\t")]
    held_out = rows[5::6]
    index = Index.build(
        tmp_path / "index", write_sheet(tmp_path / "in.tsv", [x for x in rows if x not in held_out])
    )
    answers = index.query(sheet=write_sheet(tmp_path / "out.tsv", held_out), method="signatures")
    assert sum(answer.call == answer.true_label for answer in answers) >= 8


@pytest.mark.parametrize("collection", ["atacama_soil", "lake_erie"])
def test_another_habitat_gets_no_call(data, tmp_path, collection):
    index = Index.build(tmp_path / "index", data / "real" / collection / "samples.tsv")
    answers = index.query(sheet=data / "real/hmp_shotgun/samples.tsv")
    assert [(answer.call, answer.latitude) for answer in answers] == [(None, None)] * 7
    assert {answer.reason_code for answer in answers} <= {"unknown_source", "protocol_mismatch"}


def test_a_call_is_withheld_with_the_labels_that_are_too_close(dataset, index, cli):
    arguments = ("query-sample", index.path, "--sheet", dataset.test_sheet, "--format", "json", "--top", 2)
    for row in cli(*arguments, "--confidence", 1).rows:
        assert row["call"] is None
        assert len(row["ranking"]) == 2
        assert row["reason_code"] == "ambiguous"
        assert row["ranking"][0]["label"] in row["reason"]


def test_build_prints_fragment_counts_and_suspect_references(dataset, cli, tmp_path):
    rows = [*dataset.rows, {**dataset.survey.write_sample("stray", "Osaka", 800), "label": "Lisbon"}]
    twin = {mate: tmp_path / dataset.rows[8][mate].name for mate in ("reads1", "reads2")}
    for mate, path in twin.items():
        path.write_bytes(dataset.rows[8][mate].read_bytes())
    (tmp_path / "blank.fq").touch()
    rows += [
        {**dataset.rows[8], **twin, "sample": "twin"},
        {"sample": "blank", "reads1": "blank.fq", "role": "control"},
    ]
    sheet = write_sheet(tmp_path / "sheet.tsv", rows)
    output = cli("build-index", tmp_path / "index", sheet, "--exclude", dataset.survey.write_host()).out
    assert "26 samples, 4 labels, 1 control" in output
    assert "20,800  fragments" in output
    assert "excluded as host" in output
    assert "stray (Lisbon) may be mislabelled: it looks like Osaka" in output
    assert "twin (Nairobi) may be duplicated: it looks like ref1-2" in output


def test_labels_stay_text_in_every_output(dataset, cli, tmp_path):
    labels = ["=1+1", "[bold]x[/] :smile:", "a'); DROP TABLE samples; --", "\x1b[2J007"]
    rows = [{**row, "label": label} for row, label in zip(dataset.rows[::6], labels, strict=True)]
    index = Index.build(tmp_path / "it's", write_sheet(tmp_path / "sheet.tsv", rows))
    arguments = ("query-sample", index.path, rows[0]["reads1"], "--method", "sketch", "--format")
    assert {entry["label"] for entry in cli(*arguments, "json").rows[0]["ranking"]} == set(labels)
    assert {row["label"] for row in index.sql("SELECT label FROM predictions")} == set(labels)
    table = cli(*arguments, "table").out
    assert all(label in table for label in labels[:3])
    assert "\x1b" not in table
    assert next(csv.DictReader(cli(*arguments, "tsv").out.splitlines(), delimiter="\t"))["label"] == "'=1+1"


def test_every_report_runs_and_is_listed(dataset, index, cli):
    listed = cli("sql", "--help").out
    for name in sql_files.list_reports():
        assert name in listed
        assert cli("sql", index.path, "--report", name).status == 0
    index.query(sheet=dataset.test_sheet)
    assert "Confusion" in cli("evaluate", index.path, "--method", "all", "--folds", 2, "--level", "1,3").out
    for name in sql_files.list_reports().keys() - {"suspects", "levels", "misplaced"}:
        assert cli("sql", index.path, "--report", name, "--format", "json").rows, name


def test_results_convert_to_pandas(dataset, index):
    assert index.query(sheet=dataset.test_sheet).to_pandas().shape[0] == 16
    assert index.evaluate("sketch").to_pandas()["samples"].tolist() == [24]
    assert index.compare().to_pandas().shape == (24, 24)
    assert index.sql("SELECT sample, label FROM samples LIMIT 0").to_pandas().columns.tolist() == [
        "sample",
        "label",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build-index", "NEW", "--init", "-k", "5"], "--signature-k 5"),
        (["build-index", "NEW", "--init", "-k", "33"], "-k must be from 7 to 32"),
        (["build-index", "NEW", "--init", "--merged-only", "--no-merge"], "would keep nothing"),
        (["build-index", "NEW"], "either a SHEET or --init"),
        (["query-sample", "INDEX"], "either one sample's reads or a sheet"),
        (["query-sample", "INDEX", "READS", "--level", "2"], "--level is an option of --method signatures"),
        (["query-sample", "INDEX", "READS", "--method", "signatures", "--level", "4"], "have depth 3"),
        (["query-sample", "INDEX", "READS", "--threads", "0"], "--threads must be"),
        (["evaluate", "INDEX", "--method", "mash"], "--method must be one of"),
        (["evaluate", "INDEX", "--folds", "1"], "--folds must be at least 2"),
        (["encode-sample", "INDEX", "READS", "-o", "NEW"], "must end in .h5"),
    ],
)
def test_usage_error_exits_with_status_2(dataset, cli, tmp_path, arguments, message):
    paths = {"NEW": tmp_path / "new", "INDEX": dataset.index, "READS": dataset.rows[0]["reads1"]}
    result = cli(*(paths.get(argument, argument) for argument in arguments))
    assert (result.status, message in result.err) == (2, True)
    assert not paths["NEW"].exists()


def test_every_command_has_help(cli):
    for name in COMMANDS:
        assert name in cli("--help").out
        assert f"geoindex {name}" in cli(name, "--help").out


def test_sql_and_info_do_not_load_numba(dataset):
    script = (
        "import sys; from geoindex.cli.main import run; run(sys.argv[1:]); sys.exit('numba' in sys.modules)"
    )
    for arguments in (["info", dataset.index], ["sql", dataset.index, "FROM labels"]):
        output = subprocess.check_output([sys.executable, "-c", script, *arguments, "--format", "json"])
        assert json.loads(output)


def test_tsv_quotes_formulas_but_not_negative_numbers(dataset, cli):
    query = "SELECT unnest(['-26.7', '-1+2', '+1', '@a'])"
    assert cli("sql", dataset.index, query, "--format", "tsv").out.split()[-4:] == [
        "-26.7",
        "'-1+2",
        "'+1",
        "'@a",
    ]
