"""Corrupt, missing and incompatible files are detected, and can be repaired."""

import os
import random
import shutil

import pytest
from index_helpers import SETTINGS, assert_no_unused_files, flip_bit, track_opened_files, truncate_file

from geoindex import GeoindexError, GeoindexWarning, Index
from geoindex.encode import pipeline
from geoindex.store import files
from geoindex.store.arrays import ArrayFile
from geoindex.store.layout import IndexDirectory
from geoindex.workflows.build import writer


def test_verify_names_any_file_that_is_damaged_or_missing(small_dataset, cli):
    index = small_dataset.build_index(
        "index", small_dataset.rows[:2], exclude=small_dataset.survey.write_host()
    )
    index.query(small_dataset.swab)
    paths = sorted(path for path in index.path.rglob("*") if path.is_file() and path.stat().st_size)
    assert index.info(verify=True)[0]["files_verified"] == len(paths)
    rng = random.Random(1)
    for path in paths:
        original = path.read_bytes()
        # DuckDB keeps no checksum for the blocks that it has set free.
        for offset in (
            9,
            original.index(b"Lisbon") if path == index.results else rng.randrange(len(original)),
        ):
            flip_bit(path, offset)
            result = cli("info", index.path, "--verify")
            assert (result.status, path.name in result.err) == (1, True), (path, offset, result.err)
            path.write_bytes(original)
        if path.parent != index.path:
            path.unlink()
            assert f"{path} is missing" in cli("info", index.path, "--verify").err
            path.write_bytes(original)


def test_corrupt_index_is_rejected_and_can_be_repaired(small_dataset, cli):
    rows = small_dataset.rows[:3]
    index = small_dataset.build_index("index", rows)
    before = small_dataset.get_answers(index.path)
    for pattern in ("builds/*/centroids-2.h5", "builds/*/catalog.duckdb", "CURRENT"):
        truncate_file(path := next(index.path.glob(pattern)))
        result = cli("query-sample", index.path, *small_dataset.swab, "--method", "signatures")
        assert (result.status, f"{path} is damaged" in result.err) == (1, True), result.err
    small_dataset.build_index("index", rows, force=True)
    file = index.sample("ref0").path
    flip_bit(file, 4000)
    index.add(small_dataset.write_sheet([{"sample": "ref1", "label": "Nairobi"}]))
    assert small_dataset.get_answers(index.path) == before
    file.unlink()
    small_dataset.survey.write_sample("ref0", "Osaka", 50)
    with pytest.raises(GeoindexError, match="damaged or missing, and the sample's files have changed"):
        index.remove("ref1")
    index.remove("ref0")
    assert_no_unused_files(index)
    shutil.rmtree(index.path / "builds")
    assert "catalog.duckdb is missing" in cli("remove-samples", index.path, "ref1").err


def test_a_newer_format_is_refused_by_every_command(small_dataset, cli):
    path, sheet = (
        small_dataset.build_index("index", small_dataset.rows[:2]).path,
        small_dataset.write_sheet(small_dataset.rows),
    )
    (path / "CURRENT").write_text('{"format": 99}')
    commands = [
        ["info"],
        ["sql", "FROM samples"],
        ["query-sample", *small_dataset.swab],
        ["remove-samples", "ref0"],
    ]
    for command, *rest in [*commands, ["add-samples", sheet], ["build-index", sheet]]:
        result = cli(command, path, *rest)
        assert (result.status, "has format version 99, newer than" in result.err) == (1, True)


@pytest.mark.parametrize("pattern", ["filters/*", "builds/*/combined.h5"])
def test_corruption_beyond_first_checksum_window_is_detected(small_dataset, cli, monkeypatch, pattern):
    monkeypatch.setattr(files, "_CHECKSUM_WINDOW_BYTES", files.mmap.ALLOCATIONGRANULARITY)
    index = small_dataset.build_index(
        "index", small_dataset.rows[:2], exclude=small_dataset.survey.write_host()
    )
    path = next(index.path.glob(pattern))
    offset = max(dataset.offset + dataset.size - 1 for dataset in ArrayFile.open(path).datasets.values())
    assert offset > 4096
    flip_bit(path, offset)
    commands = [["query-sample", *small_dataset.swab]]
    if pattern == "filters/*":
        commands.append(["add-samples", small_dataset.write_sheet(small_dataset.rows[2:3])])
    for command, *arguments in commands:
        result = cli(command, index.path, *arguments)
        assert (result.status, f"{path} is damaged" in result.err) == (1, True), result.err


def test_add_restores_sample_file_that_is_corrupt_without_new_timestamp(small_dataset):
    index = small_dataset.build_index("index", small_dataset.rows[:2])
    path = index.sample("ref0").path
    flip_bit(path, ArrayFile.open(path).datasets["sketch_low_bytes"].offset + 100)
    later_ns = path.stat().st_ctime_ns + 10**9
    os.utime(IndexDirectory(index.path).manifest_path, ns=(later_ns, later_ns))
    index.add(small_dataset.write_sheet(small_dataset.rows[2:3]))
    assert_no_unused_files(index)


def set_encoder_version(monkeypatch, version: int) -> None:
    for module in (pipeline, writer):
        monkeypatch.setattr(module, "ENCODER_VERSION", version)


def test_index_of_later_encoder_version_accepts_no_reads(small_dataset, monkeypatch):
    with monkeypatch.context() as patch:
        set_encoder_version(patch, 99)
        index = small_dataset.build_index("index", small_dataset.rows[:3])
    index.remove("ref2")
    for operation in (
        lambda: index.query(small_dataset.swab),
        lambda: index.add(small_dataset.write_sheet(small_dataset.rows[3:4])),
        lambda: index.encode(small_dataset.swab, small_dataset.directory / "swab.h5"),
    ):
        with pytest.raises(GeoindexError, match=r"encoder version 99, but this geoindex has version \d+"):
            operation()


def test_only_force_encodes_reads_of_earlier_encoder_version_again(small_dataset, monkeypatch):
    rows = small_dataset.rows[:4]
    index = small_dataset.build_index("index", rows[:3])
    index.encode(small_dataset.swab, swab := small_dataset.directory / "swab.h5")
    set_encoder_version(monkeypatch, (version := pipeline.ENCODER_VERSION) + 1)
    assert index.query(swab)[0].ranking == index.query(small_dataset.swab)[0].ranking
    os.utime(rows[1]["reads1"], (0, 0))
    all_rows = [*rows, {"sample": "swab", "label": "Lisbon", "reads1": swab, "reads2": ""}]
    with track_opened_files() as opened:
        index.add(all_rows)
    assert opened == set(small_dataset.get_reads(rows[3]))

    rows[2]["reads1"].unlink()
    with track_opened_files() as opened, pytest.warns(GeoindexWarning, match="keep what was stored.*: ref2"):
        Index.build(index.path, all_rows, settings=SETTINGS, force=True)
    assert opened == {path for row in rows[:2] for path in small_dataset.get_reads(row)}
    versions = [index.sample(row["sample"]).encoding_parameters.encoder_version - version for row in all_rows]
    assert versions == [1, 1, 0, 1, 0]
    with pytest.raises(GeoindexError, match="ref2: Its files do not exist, and the index has no copy with"):
        Index.build(index.path, rows, force=True)
