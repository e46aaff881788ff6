"""Adding, relabelling, removing, resuming and verifying."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest
from index_helpers import (
    FLAGS,
    assert_no_unused_files,
    flip_bit,
    read_column,
    track_opened_files,
    truncate_file,
)

from geoindex import GeoindexError, GeoindexWarning, Index, SamplesFailed, Settings


def test_adding_and_removing_equal_a_fresh_build_in_any_order(small_dataset):
    rows, host = small_dataset.rows, small_dataset.survey.write_host()
    index = small_dataset.build_index("updated", rows[:6], exclude=host)
    with track_opened_files() as opened:
        index.add(small_dataset.write_sheet(rows[::-1]))
    assert opened == {path for row in rows[6:] for path in small_dataset.get_reads(row)}
    grown = small_dataset.get_answers(index.path)
    assert grown == small_dataset.get_answers(
        small_dataset.build_index("all", random.Random(1).sample(rows, 9), exclude=host).path
    )
    index.query(small_dataset.swab)
    index.remove(["ref0", "ref4"])
    fewer = small_dataset.build_index("fewer", rows[:4:-1] + rows[1:4], exclude=host)
    assert grown != small_dataset.get_answers(index.path) == small_dataset.get_answers(fewer.path)
    assert_no_unused_files(index)
    matching_files = [
        path.name for path in index.path.rglob("*") if path.is_file() and b"ref0" in path.read_bytes()
    ]
    assert set(matching_files) <= {"results.duckdb"}


@pytest.mark.parametrize("reads", ["there", "unlisted and changed", "gone", "moved", "moved and gone"])
def test_relabelling_reads_no_reads(small_dataset, reads):
    index = small_dataset.build_index("index", small_dataset.rows[:4])
    rows = [{**row, "label": "Elsewhere", "surface": "007"} for row in small_dataset.rows[:2]]
    if reads == "unlisted and changed":
        truncate_file(rows[0]["reads1"])
        rows = [{key: row[key] for key in ("sample", "label", "surface")} for row in rows]
    if "moved" in reads:
        directory = (small_dataset.directory / "reads").rename(small_dataset.directory / "moved")
        rows = [row | {key: directory / row[key].name for key in ("reads1", "reads2")} for row in rows]
    if "gone" in reads:
        shutil.rmtree(rows[0]["reads1"].parent)
    with track_opened_files() as opened:
        index.add(small_dataset.write_sheet(rows))
    assert not opened
    assert read_column(index, "label") == {
        "ref0": "Elsewhere",
        "ref1": "Elsewhere",
        "ref2": "Osaka",
        "ref3": "Lisbon",
    }
    assert read_column(index, "metadata['surface']")["ref1"] == "007"
    assert ("/moved/" in read_column(index, "lanes")["ref0"]) == (reads == "moved")
    assert_no_unused_files(index)


def test_results_persist_across_rebuilds(small_dataset):
    index = small_dataset.build_index("index", small_dataset.rows[:4])
    nearest = index.query(small_dataset.swab)[0].neighbours[0].sample
    recorded = list(index.sql("FROM neighbours"))
    index.remove(nearest)
    index.add(small_dataset.write_sheet(small_dataset.rows[4:5]))
    small_dataset.build_index("index", small_dataset.rows[6:], force=True)
    assert list(index.sql("FROM neighbours")) == recorded
    assert recorded[0]["reference"] == nearest
    assert_no_unused_files(index)


def test_remove_accepts_all_indexed_samples_and_rejects_unknown_name(small_dataset):
    index = small_dataset.build_index("index", small_dataset.rows[:2])
    with pytest.raises(GeoindexError, match=r"has no sample 'ref7'\. Nothing was removed"):
        index.remove(["ref0", "ref7"])
    index.remove(["ref0", "ref1", "ref1"])
    assert_no_unused_files(index)
    with pytest.raises(GeoindexError, match="has no references yet"):
        index.query(small_dataset.swab)


def test_a_failed_build_lists_every_failure_and_a_rerun_encodes_only_those(small_dataset, cli):
    rows, path = small_dataset.rows[:5], small_dataset.directory / "index"
    original_bytes = {row["reads2"]: truncate_file(row["reads2"]) for row in rows[:2]}
    command = ["build-index", path, small_dataset.write_sheet(rows), *FLAGS]
    failed = cli(*command)
    assert failed.status == 1
    assert "2 samples could not be used" in failed.err
    assert all(f"{file} is truncated in record" in failed.err for file in original_bytes)
    assert "has no finished build" in cli("info", path).err
    for file, original in original_bytes.items():
        file.write_bytes(original)
    with track_opened_files() as opened:
        assert cli(*command).status == 0
    assert opened == {path for row in rows[:2] for path in small_dataset.get_reads(row)}
    assert_no_unused_files(Index.open(path))


def test_skip_bad_and_salvage(small_dataset):
    rows = small_dataset.rows[:4]
    truncate_file(rows[0]["reads1"])
    with pytest.warns(GeoindexWarning, match="(?s)ref0: .*truncated.*They were skipped"):
        index = small_dataset.build_index("index", rows, skip_bad=True)
    assert set(read_column(index, "label")) == {"ref1", "ref2", "ref3"}
    with pytest.warns(GeoindexWarning, match="ref0 was salvaged"):
        index.add(small_dataset.write_sheet(rows), salvage=True)
    assert f"Kept the {read_column(index, 'fragments')['ref0']} " in read_column(index, "salvaged")["ref0"]
    before = read_column(index, "digest")
    truncate_file(rows[1]["reads1"])
    with pytest.warns(GeoindexWarning, match="1 sample could not be used:\n  ref1"):
        index.add(small_dataset.write_sheet(rows), skip_bad=True)
    assert read_column(index, "digest") == before
    with pytest.raises(SamplesFailed, match="1 sample could not be used:\n  ref1"):
        small_dataset.build_index("index", rows, force=True)


def test_batch_query_answers_valid_samples_despite_failures(small_dataset, cli):
    index, host = (
        small_dataset.build_index("index", small_dataset.rows[:3], exclude=small_dataset.survey.write_host()),
        small_dataset.survey.write_host(),
    )
    truncate_file(small_dataset.rows[3]["reads1"])
    sheet = small_dataset.write_sheet([*small_dataset.rows[3:5], {"sample": "host_only", "reads1": host}])
    result = cli("query-sample", index.path, "--sheet", sheet, "--format", "json")
    assert (result.status, [each["sample"] for each in json.loads(result.out)]) == (1, ["ref4"])
    assert "ref3: " in result.err
    assert "every fragment is from an excluded host genome" in result.err
    assert [row["sample"] for row in index.sql("FROM queries")] == ["ref4"]


def test_a_name_or_a_file_is_not_given_to_two_samples(small_dataset, cli):
    rows = small_dataset.rows
    index = small_dataset.build_index("index", rows[:3])
    before = small_dataset.get_answers(index.path)
    for row, message in (
        (rows[4] | {"sample": "ref0"}, "already has a sample 'ref0', with other reads"),
        (rows[0] | {"sample": "new"}, "ref0_R1.fastq.gz would be a file of both 'ref0' and 'new'"),
        (rows[0] | {"sample": "new", "reads2": ""}, "would be a file of both"),
    ):
        with pytest.raises(GeoindexError, match=message):
            index.add(small_dataset.write_sheet([row]))
    assert small_dataset.get_answers(index.path) == before
    copies = {key: shutil.copy(rows[1][key], small_dataset.directory) for key in ("reads1", "reads2")}
    twin = cli("add-samples", index.path, small_dataset.write_sheet([rows[1] | copies | {"sample": "twin"}]))
    assert "twin (Nairobi) may be duplicated: it looks like ref1" in twin.out


def test_a_sourmash_file_serves_several_samples_only_with_a_sketch_for_each(small_dataset):
    index, files = (
        Index.build(small_dataset.directory / "index"),
        [small_dataset.directory / f"{name}.sig" for name in "ab"],
    )
    for file, row in zip(files, small_dataset.rows, strict=False):
        index.encode(small_dataset.get_reads(row), file, name=file.stem, scaled=1)
    sheet = small_dataset.write_sheet([{"sample": name, "label": name, "reads1": files[0]} for name in "ab"])
    with pytest.raises(GeoindexError, match="has no sketch with the sample's name"):
        Index.build(index.path, sheet)
    files[0].write_text(json.dumps([json.loads(file.read_text())[0] for file in files]))
    Index.build(index.path, sheet)
    assert index.query(files[1], method="sketch")[0].call == "b"


def test_files_that_change_are_read_again(small_dataset):
    rows = small_dataset.rows
    index = small_dataset.build_index("index", rows[:3])
    small_dataset.survey.write_sample("ref0", "Lisbon", 130)
    with pytest.warns(GeoindexWarning, match="have changed, and replace the old ones: ref0"):
        index.add(small_dataset.write_sheet(rows[:3]))
    small_dataset.survey.write_sample("ref1", "Lisbon", 60)
    index.add(small_dataset.write_sheet([rows[1] | {"sample": "same path"}]))
    assert read_column(index, "fragments") == {"ref0": 130, "ref1": 100, "ref2": 100, "same path": 60}
    assert_no_unused_files(index)


def test_only_a_control_is_encoded_empty(small_dataset, cli):
    index, blank = (
        small_dataset.build_index("index", small_dataset.rows[:2]),
        small_dataset.directory / "blank.fq",
    )
    blank.touch()
    arguments = ("encode-sample", index.path, blank, "-o", file := small_dataset.directory / "blank.h5")
    assert "the input is empty" in cli(*arguments).err
    assert cli(*arguments, "--control").status == 0
    with pytest.raises(GeoindexError, match="only a control may be empty"):
        index.add(small_dataset.write_sheet([{"sample": "blank", "label": "x", "reads1": file}]))
    index.add(
        small_dataset.write_sheet([{"sample": "blank", "label": "", "reads1": file, "role": "control"}])
    )
    assert read_column(index, "role")["blank"] == "control"


def test_encoded_file_with_other_settings_is_rejected_with_differences(small_dataset):
    index, file = (
        small_dataset.build_index("index", small_dataset.rows[:2]),
        small_dataset.directory / "other.h5",
    )
    other = Index.build(
        small_dataset.directory / "other", settings=Settings(k=21), exclude=small_dataset.survey.write_host()
    )
    other.encode(small_dataset.swab, file)
    sheet = small_dataset.write_sheet([{"sample": "x", "label": "y", "reads1": file}])
    for attempt in (lambda: index.query(file), lambda: index.add(sheet)):
        with pytest.raises(GeoindexError, match=r"other\.h5 .* -k is 21, not 24; .*--order is 10.*--exclude"):
            attempt()
    with pytest.raises(GeoindexError, match="has other settings from --init: -k is 24, not 21"):
        small_dataset.build_index("other", small_dataset.rows[:2], settings=Settings(k=24))
    flip_bit(file, 3000)
    with pytest.raises(GeoindexError, match=r"other\.h5 is damaged"):
        other.add(sheet)


def test_sql_changes_and_writes_nothing(small_dataset, cli, monkeypatch):
    index = small_dataset.build_index("index", small_dataset.rows[:2])
    index.query(small_dataset.swab)
    monkeypatch.chdir(small_dataset.directory)
    monkeypatch.setenv("HOME", str(small_dataset.directory))

    def read_all_files() -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in small_dataset.directory.rglob("*") if path.is_file()}

    before = read_all_files()
    for statement in (
        "DELETE FROM results.queries",
        "SELECT 1; DROP TABLE catalog.samples",
        "CREATE OR REPLACE TABLE results.queries AS SELECT 1",
        "CREATE TABLE catalog.more AS SELECT 1",
        f"COPY samples TO '{index.results}'",
        f"COPY (PIVOT samples ON label USING count(*)) TO '{index.results}' (USE_TMP_FILE false)",
        "EXPLAIN ANALYZE COPY samples TO 'sheet0.tsv'",
        "EXPORT DATABASE 'dump'",
        "ATTACH 'new.duckdb'",
        "SET enable_external_access = true",
        "FROM enable_logging(storage = 'file', storage_path = 'log.csv'); FROM samples",
        f"FROM enable_profiling(save_location = '{index.results}'); FROM samples",
        "FROM 'sheet0.tsv'",
        "SELECT '\udce9'",
        "",
    ):
        result = cli("sql", index.path, statement)
        assert read_all_files() == before, statement
        assert (result.status, result.err[:7]) == (1, "error: "), statement
    assert cli("sql", index.path, "PIVOT samples ON label USING count(*)", "--format", "json").rows
    assert cli("sql", index.path, "SELECT now() > time AS past, now() FROM queries", "--format", "json").rows


@pytest.mark.parametrize("name", ['it\'s a "*[x]" é', "md:x#%41"])
def test_an_index_may_have_any_name(small_dataset, name):
    index = small_dataset.build_index(name, small_dataset.rows[:2])
    index.query(small_dataset.swab)
    assert len(index.sql("FROM queries")) == 1
    assert_no_unused_files(index)


def test_paths_that_are_not_utf8(small_dataset):
    latin1_directory = small_dataset.directory / os.fsdecode(b"caf\xe9")
    latin1_directory.mkdir()
    host = small_dataset.survey.write_host().rename(latin1_directory / f"{latin1_directory.name}.fa")
    swab = shutil.copy(small_dataset.swab[0], latin1_directory / f"{latin1_directory.name}.fq.gz")
    rows = [
        row | {"reads1": Path(shutil.copy(row["reads1"], latin1_directory)).name, "reads2": ""}
        for row in small_dataset.rows[:2]
    ]
    sheet = small_dataset.write_sheet(rows).rename(latin1_directory / "sheet.tsv")
    index = Index.build(small_dataset.directory / "index", sheet, exclude=host)
    with track_opened_files() as opened:
        index.add(sheet)
    assert not opened
    index.encode(swab, latin1_directory / "swab.h5")
    index.query(swab, evidence=latin1_directory / "evidence.fa")
    index.query(latin1_directory / "swab.h5")
    assert {row["sample"] for row in index.sql("FROM queries")} == {"caf?", "swab"}
    for path in (latin1_directory / "index", small_dataset.directory / "where?"):
        with pytest.raises(GeoindexError, match="has a question mark, or is not UTF-8"):
            Index.build(path, sheet)


@pytest.mark.parametrize("name", ["GEOINDEX", "CURRENT"])
def test_subdirectory_named_like_index_file_is_not_an_index(tmp_path, name):
    (tmp_path / name).mkdir()
    with pytest.raises(GeoindexError, match="exists and is not a geoindex index"):
        Index.build(tmp_path)
    with pytest.raises(GeoindexError, match=r"is not a geoindex index|has no finished build"):
        Index.open(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]
