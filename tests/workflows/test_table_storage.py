"""An index of abundance tables: its matrix, its catalog, and the guards on its only copy of a sample."""

from functools import partial

import numpy as np
import pandas
import pytest
from index_helpers import flip_bit

from geoindex import GeoindexError, GeoindexWarning, Index
from geoindex.encode.tables import EncodedTable
from geoindex.methods.sketch import pairs
from geoindex.store.arrays import ArrayFile
from geoindex.store.build import BuildCache
from geoindex.store.layout import IndexDirectory
from geoindex.workflows.references import load_references


def write_table(path, columns: dict[str, np.ndarray]) -> list[dict]:
    """Return the rows of its sheet. Each sample's label is the first letter of its name."""
    pandas.DataFrame(columns).rename(index="OTU_{}".format).to_csv(path, sep="\t", index_label="#OTU ID")
    return [{"sample": name, "label": name[0], "reads1": path} for name in columns]


def build_table_index(directory, columns: dict[str, np.ndarray]) -> Index:
    return Index.build(directory / "index", write_table(directory / "counts.tsv", columns))


def draw_columns(seed: int = 0, names=("a0", "a1", "b0", "b1")) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    return {name: rng.integers(1, 500, 50) * (rng.random(50) < 0.5) for name in names}


def assert_holds(index: Index, columns: dict[str, np.ndarray]) -> None:
    matrix = index.feature_matrix()
    expected = pandas.DataFrame(columns).rename(index="OTU_{}".format)
    assert sorted(matrix.samples) == sorted(columns)
    assert sorted(matrix.features) == sorted(expected.index[expected.any(axis=1)])
    assert np.array_equal(matrix.values.toarray().T, expected.loc[matrix.features, matrix.samples])


def list_duplicates(index: Index) -> list[set[str]]:
    rows = index.sql("FROM suspect_references WHERE suspicion = 'duplicated'")
    return [{row["sample"], row["resembles"]} for row in rows]


@pytest.mark.parametrize("complete_count", [6, 2_000])
def test_pairs_have_exact_jaccard_and_include_duplicates(tmp_path, monkeypatch, complete_count):
    monkeypatch.setattr(pairs, "MAX_COMPLETE_REFERENCES", complete_count)
    monkeypatch.setattr(pairs, "LANDMARK_COUNT", 2)
    monkeypatch.setattr(pairs, "_MIN_DENSE_PREVALENCE", 0.3)
    rng = np.random.default_rng(0)
    columns = {f"{'ab'[i % 2]}{i}": rng.integers(1, 500, 200) * (rng.random(200) < 0.3) for i in range(8)}
    columns |= {f"{name}_copy": 3 * counts for name, counts in columns.items()}
    index = build_table_index(tmp_path, columns)
    rows = index.sql("FROM reference_similarity")
    assert len({frozenset((row["sample"], row["other_sample"])) for row in rows}) == len(rows) >= 35
    for row in rows:
        one, other = columns[row["sample"]] > 0, columns[row["other_sample"]] > 0
        assert row["jaccard"] == pytest.approx((one & other).sum() / (one | other).sum())
    assert sorted(map(sorted, list_duplicates(index))) == sorted(
        [name, f"{name}_copy"] for name in list(columns)[:8]
    )


def test_samples_with_the_same_taxa_are_not_duplicates(tmp_path):
    rng = np.random.default_rng(0)
    means = np.geomspace(100, 1e6, 30)
    columns = {f"{'ab'[i % 2]}{i}": (means * rng.lognormal(0, 0.5, 30)).astype(int) for i in range(8)}
    columns |= {name: np.eye(30, dtype=int)[0] * count for name, count in (("a_pure", 500), ("b_pure", 800))}
    assert list_duplicates(build_table_index(tmp_path, columns)) == []


def test_markers_are_features_of_one_label(tmp_path):
    columns = draw_columns()
    index = build_table_index(tmp_path, columns)
    has_a, has_b = (columns[f"{label}0"] + columns[f"{label}1"] > 0 for label in "ab")
    markers = {row["label"]: row["markers"] for row in index.sql(report="markers")}
    assert markers == {"a": (has_a & ~has_b).sum(), "b": (has_b & ~has_a).sum()}
    names = index.sql("SELECT name FROM marker_kmers JOIN features USING (hash) WHERE label = 'a'")
    assert (
        {row["name"] for row in names}
        == {f"OTU_{index}" for index in np.flatnonzero(has_a & ~has_b)}
        != set()
    )


def test_updates_need_no_earlier_table_and_leave_no_removed_feature(tmp_path):
    columns, added = draw_columns(), draw_columns(1, ["a2", "c0"])
    index = build_table_index(tmp_path, columns)
    (tmp_path / "counts.tsv").unlink()
    rows = write_table(tmp_path / "more.tsv", added)
    index.encode(tmp_path / "more.tsv", tmp_path / "c0.h5", name="c0")
    index.add([rows[0], rows[1] | {"reads1": tmp_path / "c0.h5"}])
    assert_holds(index, columns | added)
    index.remove(["a0", "a1", "b0", "a2"])
    assert_holds(index, {"b1": columns["b1"], "c0": added["c0"]})
    assert len(index.sql("FROM features")) == (columns["b1"] + added["c0"] > 0).sum() < 50
    assert list(index.path.glob("samples/*")) == []
    assert index.sample("b1").sketch.counts.sum() == columns["b1"].sum()


@pytest.mark.parametrize("operation", ["add", "force"])
@pytest.mark.parametrize("change", ["cut", "another run", "percentages"])
def test_overwritten_table_does_not_replace_stored_samples(tmp_path, operation, change):
    index = build_table_index(tmp_path, columns := draw_columns())
    new_columns = {
        "cut": {name: counts[:10] for name, counts in columns.items()},
        "another run": {name: 1 + 2 * counts for name, counts in draw_columns(1).items()},
        "percentages": {name: 100 * counts / counts.sum() for name, counts in columns.items()},
    }[change]
    rows = write_table(tmp_path / "counts.tsv", new_columns)
    update = index.add if operation == "add" else partial(Index.build, index.path, force=True)
    with pytest.raises(
        GeoindexError, match=r"(?s)4 samples .*counts.tsv (lacks|has lower) .*--discard-stored"
    ):
        update(rows)
    assert_holds(index, columns)
    if change == "cut":
        with pytest.warns(GeoindexWarning):
            update(rows, skip_bad=True)
        assert_holds(index, columns)
        update(rows, discard_stored=True)
        assert_holds(index, new_columns)


def test_force_drops_only_samples_that_their_table_still_gives(tmp_path):
    index = build_table_index(tmp_path, columns := draw_columns())
    rows = write_table(tmp_path / "counts.tsv", other_run := draw_columns(1, ["c0", "d0"]))
    with pytest.raises(GeoindexError, match=r"only copy of 4 samples .*: a0, a1, b0, b1.*--discard-stored"):
        Index.build(index.path, rows, force=True)
    assert_holds(index, columns)
    rows = write_table(tmp_path / "counts.tsv", columns | other_run)
    assert_holds(Index.build(index.path, rows[4:], force=True), other_run)
    deeper = {name: 2 * counts + 1 for name, counts in other_run.items()}
    assert_holds(Index.build(index.path, write_table(tmp_path / "counts.tsv", deeper), force=True), deeper)


def test_corrupt_matrix_is_named_and_restored_from_the_table(tmp_path):
    index = build_table_index(tmp_path, columns := draw_columns())
    path = next(index.path.glob("builds/*/table.h5"))
    flip_bit(path, ArrayFile.open(path).datasets["counts"].offset + 5)
    with pytest.raises(GeoindexError, match=r"table\.h5 is damaged"):
        index.info(verify=True)
    moved = (tmp_path / "counts.tsv").rename(tmp_path / "moved.tsv")
    with pytest.raises(GeoindexError, match=r"table\.h5 is damaged or missing"):
        index.remove("a0")
    moved.rename(tmp_path / "counts.tsv")
    index.remove("a0")
    del columns["a0"]
    assert_holds(index, columns)


def test_export_holds_the_table_without_its_path_and_says_so(tmp_path, cli):
    index = build_table_index(tmp_path, columns := draw_columns())
    result = cli("export", index.path, "-o", tmp_path / "export")
    assert "The whole abundance table" in result.out
    assert "holds the whole abundance table" in result.err
    assert_holds(exported := Index.open(tmp_path / "export"), columns)
    assert (len(index.sample("a0").provenance.sources), exported.sample("a0").provenance.sources) == (1, ())


def test_open_build_keeps_its_matrix_after_a_removal(tmp_path):
    index = build_table_index(tmp_path, draw_columns())
    build = BuildCache(IndexDirectory(index.path)).open(lambda build: build)
    assert len(build.catalog.entries) == 4
    index.remove("a0")
    samples = load_references(build, index.resources).samples
    assert (type(samples), len(samples), build.directory.exists()) == (EncodedTable, 4, False)
