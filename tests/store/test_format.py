"""An index of every released format opens, whole, in every later version. Never remake a fixture.

tests/fixtures/make_fixture.py writes the fixture of a new format.
"""

import json
import shutil
import tarfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from geoindex import GeoindexError, GeoindexWarning, Index, Settings
from geoindex.encode.sample import FragmentCounts, Provenance
from geoindex.methods.model_version import MODEL_VERSION
from geoindex.methods.registry import METHODS
from geoindex.reads.sources import Source
from geoindex.runtime.codec import list_keys
from geoindex.store.layout import FORMAT, BuildManifest, IndexDirectory
from geoindex.store.locks import acquire_lock
from geoindex.store.samples import EncodingParameters, SampleMetadata
from geoindex.workflows.build import commit

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("format-*.tar.xz"))
TABLE_FIXTURES = sorted(FIXTURES[0].parent.glob("tables-*.tar.xz"))


def extract_fixture(path: Path, directory: Path) -> Path:
    """The archive has `index`, `swab.fastq.gz`, and in `answers.json` the scores that the index gave it."""
    with tarfile.open(path) as archive:
        archive.extractall(directory, filter="data")
    return directory


def get_scores(index: Index, directory: Path, method: str = "combined") -> dict[str, float]:
    (answer,) = index.query(directory / "swab.fastq.gz", method=method)
    return {entry.label: entry.score for entry in answer.ranking}


def read_index_files(directory: Path) -> dict[Path, bytes]:
    paths = (path for path in (directory / "index").rglob("*") if not path.name.startswith("results"))
    return {path: path.read_bytes() for path in paths if path.is_file()}


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return extract_fixture(request.param, tmp_path)


@pytest.fixture
def format_1(tmp_path):
    return extract_fixture(FIXTURES[0], tmp_path)


def test_stored_index_verifies_and_keeps_its_results(stored):
    index = Index.open(stored / "index")
    (info,) = index.info(verify=True)
    assert (info["format"], info["model_version"]) == (FORMAT, MODEL_VERSION)
    assert (info["samples"], len(info["filters"])) == (8, 1)
    assert len(index.sql(report="history")) == len(index.sql(report="accuracy")) == len(METHODS)
    assert index.sample("ref0-0").signatures.shape == (5, 32)
    assert [path.name for path in index.path.glob("builds/*")] == [info["build_id"]]
    assert index.info()[0]["build_id"] == info["build_id"]


def test_stored_index_gives_recorded_scores_with_papers_methods(stored):
    index, expected = Index.open(stored / "index"), json.loads((stored / "answers.json").read_text())
    for method in ("signatures", "sketch", "kmers"):
        assert get_scores(index, stored, method) == pytest.approx(expected[method], abs=1e-3)


def test_stored_index_gives_combined_scores_of_fresh_fit(stored):
    index = Index.open(stored / "index")
    (info,) = index.info()
    rows = index.sql("SELECT sample, label, latitude, longitude FROM samples")
    for row in rows:
        row["reads1"] = shutil.copy(index.sample(row["sample"]).path, stored / f"{row['sample']}.h5")
    settings, filters = Settings.from_stored(info["settings"]), list(index.path.glob("filters/*"))
    fresh = Index.build(stored / "fresh", list(rows), settings=settings, exclude=filters)
    scores = get_scores(index, stored)
    assert scores == pytest.approx(get_scores(fresh, stored), abs=1e-3)  # the fixture is from another CPU
    assert max(scores, key=scores.get) == "Osaka"


def test_stored_index_can_be_changed_without_its_reads(stored):
    index = Index.open(stored / "index")
    index.add([{"sample": "new", "label": "Oslo", "reads1": stored / "swab.fastq.gz"}])
    index.remove("ref0-0")
    assert index.query(stored / "swab.fastq.gz", method="sketch")[0].call == "Oslo"
    assert index.evaluate("sketch").summary[0]["samples"] == 8


def test_format_1_index_and_samples_count_as_uncleaned(format_1):
    index = Index.open(format_1 / "index")
    assert index.info()[0]["settings"]["no_clean"] is True
    with pytest.raises(GeoindexError, match="--no-clean is True, not False"):
        Index.build(format_1 / "new", [{"sample": "x", "label": "y", "reads1": index.sample("ref0-0").path}])


def test_failed_migration_leaves_index_unchanged(format_1, monkeypatch):
    def fail_after_writing(*arguments, write_build=commit.write_build):
        write_build(*arguments)
        raise MemoryError

    original_files = read_index_files(format_1)
    monkeypatch.setattr(commit, "write_build", fail_after_writing)
    with pytest.raises(MemoryError):
        Index.open(format_1 / "index").info()
    assert read_index_files(format_1) == original_files


def test_index_that_cannot_be_written_is_migrated_temporarily(format_1, monkeypatch):
    (scratch := format_1 / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    index, original_files = Index.open(format_1 / "index"), read_index_files(format_1)
    with acquire_lock(index.path / "write.lock", 0):
        with pytest.warns(GeoindexWarning, match="upgraded for this run only"):
            scores = get_scores(index, format_1)
        assert index.info(verify=True)[0]["format"] == FORMAT
        assert len(list(scratch.iterdir())) == 1
    assert read_index_files(format_1) == original_files
    del index
    assert not list(scratch.iterdir())
    assert get_scores(Index.open(format_1 / "index"), format_1) == scores


def test_other_model_version_triggers_refit(small_dataset, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("geoindex.workflows.build.commit.MODEL_VERSION", MODEL_VERSION - 1)
        index = small_dataset.build_index("index", small_dataset.rows[:3])
    old_manifest = IndexDirectory(index.path).read_manifest()
    shutil.rmtree(small_dataset.directory / "reads")
    assert index.info()[0]["build_id"] > old_manifest.build_id
    assert IndexDirectory(index.path).read_manifest().model_version == MODEL_VERSION


def test_export_of_format_1_samples_keeps_their_arrays(format_1):
    index = Index.open(format_1 / "index")
    original, exported = index.sample("ref0-0"), index.export(format_1 / "export").sample("ref0-0")
    assert np.array_equal(original.sketch.hashes, exported.sketch.hashes)
    assert np.array_equal(original.tree[2].centroids, exported.tree[2].centroids)


@pytest.mark.parametrize("is_writable", [True, False])
@pytest.mark.parametrize("fixture", TABLE_FIXTURES, ids=lambda path: path.name)
def test_stored_index_of_tables_keeps_its_samples_and_results(fixture, tmp_path, is_writable):
    index = Index.open(extract_fixture(fixture, tmp_path) / "index")
    expected = json.loads((tmp_path / "answers.json").read_text())
    with nullcontext() if is_writable else acquire_lock(index.path / "write.lock", 0):
        (info,) = index.info(verify=True)
    assert (info["format"], info["samples"], info["controls"], info["group_by"]) == (FORMAT, 8, 1, "donor")
    assert (len(index.sql("FROM queries")), len(index.sql("FROM evaluations"))) == (1, 1)
    for name, counts in expected["counts"].items():
        sample, scale = index.sample(name), 1000 if name.endswith("3") else 1
        assert sample.is_relative == (scale > 1)
        assert dict(zip(sample.feature_names, sample.sketch.counts.tolist(), strict=True)) == {
            f"OTU_{number}": scale * count for number, count in enumerate(counts) if count
        }
    (answer,) = index.query(tmp_path / "swab.tsv", method="sketch")
    assert {entry.label: entry.score for entry in answer.ranking} == pytest.approx(expected["sketch"])
    assert index.query(tmp_path / "swab.tsv")[0].ranking[0].label == "Osaka"
    index.add([{"sample": "swab", "label": "Oslo", "reads1": tmp_path / "swab.tsv"}])
    assert (index.info()[0]["samples"], list(index.path.glob("samples/*"))) == (9, [])


@pytest.mark.parametrize("fixture", FIXTURES[:2], ids=lambda path: path.name)
def test_older_index_with_missing_sample_file_is_described_and_repaired(fixture, tmp_path, cli):
    index = extract_fixture(fixture, tmp_path) / "index"
    (path := min(index.glob("samples/*"))).unlink()
    query = f"SELECT sample FROM samples WHERE digest = '{path.stem}'"
    (row,) = cli("sql", index, query, "--format", "json").rows
    assert "8 samples, 2 labels" in cli("info", index).out
    verified = cli("info", index, "--verify")
    assert (verified.status, f"{path} is missing" in verified.err) == (1, True)
    assert cli("remove-samples", index, row["sample"]).status == 0
    assert cli("info", index, "--verify", "--format", "json").rows[0]["format"] == FORMAT


def test_stored_keys_do_not_change():
    expected_keys = {
        BuildManifest: "build checksums model_files model_version format",
        EncodingParameters: "encoder settings filters",
        SampleMetadata: "origin tally threshold counted level_sizes relative protocol",
        Provenance: "content sources salvaged",
        Source: "file checksum",
        FragmentCounts: "fragments merged excluded_by kept cleaning",
        Settings: "k signature_k signature_dims centre order depth signature_reads keep_signatures "
        "sketch_size exact_kmers min_count min_count_per merged_only no_merge trim_left no_clean "
        "hnsw_min_centroids",
    }
    assert {cls: " ".join(list_keys(cls).values()) for cls in expected_keys} == expected_keys
