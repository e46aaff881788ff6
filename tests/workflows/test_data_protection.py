"""No command deletes or replaces a user's file, a host filter or the only copy of a sample unasked."""

import gzip
import json
import os
import shutil

import pytest
from index_helpers import FLAGS, assert_no_unused_files, read_column, truncate_file

from geoindex import GeoindexError, GeoindexWarning, Index, Settings


def test_only_force_replaces_index_and_other_directories_are_rejected(small_dataset):
    index = small_dataset.build_index("index", small_dataset.rows[:2])
    with pytest.raises(GeoindexError, match="is an index already"):
        small_dataset.build_index("index", small_dataset.rows[2:4])
    assert set(read_column(index, "label")) == {"ref0", "ref1"}
    for name in ("reads", "sheet0.tsv"):
        with pytest.raises(GeoindexError, match="exists and is not a geoindex index"):
            small_dataset.build_index(name, small_dataset.rows[:2], force=True)


def test_an_output_never_overwrites_an_input_or_the_index(small_dataset, cli):
    index, reads = (
        small_dataset.build_index("index", small_dataset.rows[:2]),
        small_dataset.survey.write_host(),
    )
    (link := small_dataset.directory / "link.fa").symlink_to(reads)
    os.mkfifo(fifo := small_dataset.directory / "fifo")
    index.query(reads)
    for output in (
        reads,
        link,
        fifo,
        small_dataset.swab[0],
        index.path / "CURRENT",
        index.results,
        small_dataset.directory,
    ):
        moved_path = small_dataset.directory / "external.duckdb"
        result = cli("query-sample", index.path, reads, "--results", moved_path, "--evidence", output)
        assert (result.status, result.err.startswith(f"error: {output} ")) == (1, True), result.err
    sample = next((index.path / "samples").iterdir())
    assert "is part of the index" in cli("encode-sample", index.path, reads, "-o", sample).err
    original = reads.read_bytes()
    assert "were not recorded" in cli("query-sample", index.path, reads, "--results", reads).err
    assert reads.read_bytes() == original


@pytest.mark.parametrize("name", ["reads.fasta.gz", "table.h5", "other.sig", "other.sig.gz", "notes.html"])
def test_output_options_do_not_replace_foreign_files(small_dataset, cli, name):
    index, output = small_dataset.build_index("index", small_dataset.rows[:2]), small_dataset.directory / name
    content = json.dumps([{"class": "sourmash_signature", "email": ""}], separators=(",", ":")).encode()
    content = gzip.compress(content) if name.endswith(".gz") else content
    output.write_bytes(content)
    for command, *arguments in (
        ["query-sample", *small_dataset.swab, "--evidence"],
        ["encode-sample", *small_dataset.swab, "-o"],
        ["report", "-o"],
        ["export", "-o"],
    ):
        result = cli(command, index.path, *arguments, output)
        assert (result.status, "will not be overwritten" in result.err) == (1, True), result.err
        assert output.read_bytes() == content


@pytest.mark.parametrize("name", ["swab.h5", "swab.sig", "swab.sig.gz"])
def test_encode_replaces_its_own_output(small_dataset, name):
    index, output = Index.build(small_dataset.directory / "index"), small_dataset.directory / name
    index.encode(small_dataset.swab[0], output)
    first_content = output.read_bytes()
    index.encode(small_dataset.swab, output)
    assert output.read_bytes() != first_content


def test_writes_keep_user_files_inside_index(small_dataset):
    other = small_dataset.build_index(
        "other", small_dataset.rows[:1], exclude=small_dataset.survey.write_host()
    )
    index = Index.build(small_dataset.directory / "index", exclude=small_dataset.survey.write_host())
    rows = [
        row | {key: shutil.copy(row[key], index.path / "samples") for key in ("reads1", "reads2")}
        for row in small_dataset.rows[:3]
    ]
    index.encode(small_dataset.swab, encoded := small_dataset.directory / "swab.h5")
    copied_filter = shutil.copy(
        next(other.path.glob("filters/*")), index.path / "filters/mine-0123abcd.filter"
    )
    paths = [
        *index.path.glob("samples/*"),
        copied_filter,
        shutil.copy(encoded, index.path / "samples/swab.h5"),
    ]
    (index.path / "builds/notes").mkdir()
    directories = [
        *index.path.glob("builds/*"),
        *(index.path / name for name in ("samples", "filters", "builds")),
    ]
    for directory in directories:
        for name in ("notes.txt", f"{'a' * 32}.h5", ".download.partial"):
            paths.append(directory / name)
            paths[-1].write_text("mine")
    Index.build(index.path, small_dataset.write_sheet(rows))
    index.remove("ref0")
    Index.build(index.path, rows, force=True, drop_filters=True, exclude=copied_filter)
    Index.build(index.path, rows, force=True, drop_filters=True)
    assert [path for path in paths if not path.exists()] == []
    assert list(index.path.glob("filters/*.filter")) == [copied_filter]
    assert len(list(index.path.glob("builds/*/catalog.duckdb"))) == 1


def test_force_keeps_host_filters_unless_they_are_dropped(small_dataset, cli):
    rows, host = small_dataset.rows[:2], small_dataset.survey.write_host()
    index = small_dataset.build_index("index", rows, exclude=host)
    excluded_counts = read_column(index, "excluded")
    command = ["build-index", index.path, small_dataset.write_sheet(rows), *FLAGS, "--force"]
    assert "keeps its host filter 'host'" in cli(*command).err
    assert read_column(index, "excluded") == excluded_counts
    next(index.path.glob("builds/*/catalog.duckdb")).unlink()
    assert "keeps its host filter 'host'" in cli(*command).err
    (copy := small_dataset.directory / "copy.fa").write_bytes(host.read_bytes())
    assert "keeps" not in cli(*command, "--exclude", copy).err
    (other := small_dataset.directory / "other.fa").write_text(
        f">other\n{'ACGGTCATTGCA' * 9}CCGATAGCTAAGGCTTACGATCGAGGT\n"
    )
    cli(*command, "--exclude", other)
    assert [row["genome"] for row in index.sql("FROM filters ORDER BY position")] == ["other", "copy"]
    assert cli(*command, "--drop-filters").status == 0
    assert set(read_column(index, "excluded").values()) == {0} != set(excluded_counts.values())
    assert not list(index.path.glob("filters/*"))


@pytest.mark.parametrize("command", [["add-samples"], ["build-index", "--force", *FLAGS]])
def test_stored_sample_is_not_replaced_by_fewer_reads(small_dataset, cli, command):
    rows = small_dataset.rows[:3]
    index = small_dataset.build_index("index", rows)
    small_dataset.survey.write_sample("ref0", "Lisbon", 2)
    command = [command[0], index.path, small_dataset.write_sheet(rows), *command[1:]]
    result = cli(*command)
    assert (result.status, "has 2 fragments, but the stored sample has 100" in result.err) == (1, True)
    assert cli(*command, "--skip-bad").status == 0
    assert read_column(index, "fragments")["ref0"] == 100
    assert cli(*command, "--discard-stored").status == 0
    assert read_column(index, "fragments")["ref0"] == 2


def test_force_keeps_stored_samples_whose_reads_are_unusable(small_dataset):
    rows = small_dataset.rows[:3]
    index = small_dataset.build_index("index", rows)
    answers = small_dataset.get_answers(index.path)
    truncate_file(rows[0]["reads1"])
    with pytest.warns(GeoindexWarning) as warnings:
        small_dataset.build_index("index", rows, force=True, skip_bad=True)
    assert any("keep what was stored of their reads: ref0" in str(warning.message) for warning in warnings)
    assert small_dataset.get_answers(index.path) == answers
    with pytest.warns(GeoindexWarning), pytest.raises(GeoindexError, match=r"only copy of 1 sample .*: ref0"):
        small_dataset.build_index("index", rows, force=True, skip_bad=True, settings=Settings(k=21))
    rows[0]["reads1"].unlink()
    with pytest.raises(GeoindexError, match=r"only copy of 1 sample .*: ref0"):
        small_dataset.build_index("index", rows[1:], force=True)
    small_dataset.build_index("index", rows[1:], force=True, discard_stored=True)
    assert set(read_column(index, "label")) == {"ref1", "ref2"}
    assert_no_unused_files(index)


@pytest.mark.parametrize("directory_name", ["first", "second"])
def test_file_with_same_name_size_and_mtime_is_not_taken_from_cache(small_dataset, directory_name):
    def build_from_file(name, base):
        (path := small_dataset.directory / name / "reads.fa").parent.mkdir(exist_ok=True)
        path.write_text(f">r\n{'ACGTTGCAAT' * 3}{base}{'GATTACAGCC' * 3}\n")
        os.utime(path, (0, 0))
        index = small_dataset.build_index(
            "index", [{"sample": "x", "label": "y", "reads1": path}], force=True
        )
        return index.sample("x").sketch.hashes.tolist()

    assert build_from_file("first", "A") != build_from_file(directory_name, "C")


def test_force_does_not_drop_a_sample_whose_reads_were_overwritten(small_dataset):
    rows = small_dataset.rows[:3]
    index = small_dataset.build_index("index", rows)
    small_dataset.survey.write_sample("ref0", "Osaka", 200)
    os.utime(rows[1]["reads1"], (0, 0))
    with pytest.raises(GeoindexError, match=r"only copy of 1 sample .*: ref0\."):
        small_dataset.build_index("index", rows[2:], force=True)
    assert len(read_column(index, "label")) == 3


def test_stored_sketch_is_not_replaced_by_a_smaller_one(small_dataset):
    index, path = Index.build(small_dataset.directory / "index"), small_dataset.directory / "a.sig"
    index.encode(small_dataset.swab, path, name="a", scaled=1)
    index.add(rows := [{"sample": "a", "label": "x", "reads1": path}])
    index.encode(small_dataset.swab, path, name="a", scaled=10)
    with pytest.raises(GeoindexError, match=r"a\.sig lacks hashes that the stored sample has"):
        index.add(rows)
