"""An add or a remove reuses the previous build, and must give the arrays and tables of a rebuild."""

import numpy as np
import pytest
from reference_implementations import generate_dna, write_fasta
from simulate import write_sheet

from geoindex import Index, Options, Settings
from geoindex.methods.kmers import class_tables
from geoindex.methods.signatures import method as signatures_method
from geoindex.methods.sketch import pairs
from geoindex.store.arrays import ArrayFile

MODEL_STEMS = ("signatures", "centroids-1", "centroids-2", "centroids-3", "sketch", "kmers")
TABLE_QUERIES = ("FROM class_entries ORDER BY ALL", "FROM reference_pairs ORDER BY ALL")


def write_samples(directory, count, seed=0):
    """Return sheet rows of overlapping samples in three labels, of varied depth."""
    rng = np.random.default_rng(seed)
    genome, rows = generate_dna(rng, 4000), []
    for index in range(count):
        reads = [genome[start : start + 80] for start in rng.integers(3900, size=rng.integers(20, 90))]
        path = write_fasta(directory / f"s{index}.fa", reads)
        rows.append({"sample": f"s{index}", "label": f"L{index % 3}", "reads1": path})
    return rows


def build_index(path, rows, **settings):
    return Index.build(
        path, write_sheet(path.with_suffix(".tsv"), rows), settings=Settings(signature_k=3, **settings)
    )


def add_samples(index, rows):
    index.add(write_sheet(index.path.parent / "added.tsv", rows))


def get_model_path(index, stem):
    (path,) = index.path.glob(f"builds/*/{stem}.h5")
    return path


def assert_equals_rebuild(index, rows, path, **settings):
    rebuilt = build_index(path, rows, **settings)
    for stem in MODEL_STEMS:
        actual, expected = (
            ArrayFile.open(get_model_path(x, stem)).map_into_memory() for x in (index, rebuilt)
        )
        assert actual.keys() == expected.keys()
        for name, array in expected.items():
            assert np.array_equal(actual[name], array), (stem, name)
    for query in TABLE_QUERIES:
        assert index.sql(query) == rebuilt.sql(query) != []


@pytest.mark.parametrize(
    "settings",
    [
        {"min_count": 2, "sketch_size": 900},
        {"min_count": 3, "sketch_size": 900, "min_count_per": "class"},
        {"min_count": 2, "exact_kmers": True},
    ],
)
def test_adding_relabelling_and_removing_equal_a_rebuild(tmp_path, monkeypatch, settings):
    monkeypatch.setattr(class_tables, "_MAX_RANGE_ENTRIES", 2000)
    rows = write_samples(tmp_path, 12)
    index = build_index(tmp_path / "index", rows[:7], **settings)
    add_samples(index, [*rows[7:9], rows[9] | {"label": "new"}])
    rows[9]["label"] = "new"
    assert_equals_rebuild(index, rows[:10], tmp_path / "added", **settings)
    rows[9]["label"], rows[0]["label"] = "L2", "L1"  # merges a label into another, and splits a third
    add_samples(index, rows)
    assert_equals_rebuild(index, rows, tmp_path / "relabelled", **settings)
    deepest, shallowest = (index.sql(f"FROM samples ORDER BY threshold {x}")[0] for x in ("ASC", "DESC"))
    for step, name in enumerate({deepest["sample"]: 0, shallowest["sample"]: 0}):
        index.remove(name)
        rows = [row for row in rows if row["sample"] != name]
        assert_equals_rebuild(index, rows, tmp_path / f"removed{step}", **settings)


def test_add_computes_only_what_involves_the_new_sample(tmp_path, monkeypatch):
    rows = write_samples(tmp_path, 7)
    index = build_index(tmp_path / "index", rows[:6], min_count=1)
    read_runs, estimate_jaccards, sample_counts, pair_counts = (
        class_tables._read_runs,
        pairs.estimate_jaccards,
        [],
        [],
    )

    def count_runs(references, indices):
        sample_counts.append(len(indices))
        return read_runs(references, indices)

    def count_pairs(sketch, targets, size):
        pair_counts.append(len(targets.starts))
        return estimate_jaccards(sketch, targets, size)

    monkeypatch.setattr(class_tables, "_read_runs", count_runs)
    monkeypatch.setattr(pairs, "estimate_jaccards", count_pairs)
    add_samples(index, rows[6:])
    assert (sample_counts, sum(pair_counts)) == ([1], 6)


def test_corrupt_model_files_are_computed_again(tmp_path):
    rows = write_samples(tmp_path, 7)
    index = build_index(tmp_path / "index", rows[:6], min_count=1)
    get_model_path(index, "sketch").unlink()
    for stem in ("centroids-3", "kmers"):
        content = bytearray(get_model_path(index, stem).read_bytes())
        content[len(content) // 2] ^= 1
        get_model_path(index, stem).write_bytes(content)
    add_samples(index, rows[6:])
    assert_equals_rebuild(index, rows, tmp_path / "rebuilt", min_count=1)


def test_graph_is_updated_and_keeps_no_removed_centroid(tmp_path, monkeypatch):
    rows = write_samples(tmp_path, 31)
    write_fasta(rows[3]["reads1"], [generate_dna(np.random.default_rng(seed), 80) for seed in range(1, 30)])
    index = build_index(tmp_path / "index", rows[:29], hnsw_min_centroids=500)
    assert [
        "links.index_file" in ArrayFile.open(get_model_path(index, stem)).datasets
        for stem in ("centroids-2", "centroids-3")
    ] == [False, True]
    monkeypatch.setattr(signatures_method, "build_graph", None)
    add_samples(index, rows[29:30])
    removed_centroids = index.sample("s3").tree[2].centroids
    index.remove("s3")
    files = [ArrayFile.open(path).map_into_memory() for path in index.path.glob("builds/*/*.h5")]
    content = b"".join(array.tobytes() for arrays in files for array in arrays.values())
    assert index.sample("s4").tree[2].centroids[0].tobytes() in content
    assert not any(centroid.tobytes() in content for centroid in removed_centroids[:3])

    def query(row, **options):
        (answer,) = index.query(row["reads1"], method="signatures", options=Options(**options))
        return answer.neighbours

    expected = [query(row, exact_search=True) for row in rows[29:]]
    monkeypatch.setattr(signatures_method, "search_exactly", None)
    assert [query(row) for row in rows[29:]] == expected


def test_later_references_are_paired_with_landmarks_and_duplicates(tmp_path, monkeypatch):
    monkeypatch.setattr(pairs, "MAX_COMPLETE_REFERENCES", 4)
    monkeypatch.setattr(pairs, "LANDMARK_COUNT", 2)
    rng = np.random.default_rng(0)
    genomes = [generate_dna(rng, 3000) for _ in range(6)]
    rows = [
        {"sample": f"s{i}", "label": f"L{i % 2}", "reads1": write_fasta(tmp_path / f"s{i}.fa", [read])}
        for i, read in enumerate([*genomes, *(genome[10:] for genome in genomes)])
    ]
    index = build_index(tmp_path / "index", rows[:-1], min_count=1)
    add_samples(index, rows[-1:])
    assert index.sql("SELECT count(*) AS n FROM reference_pairs WHERE one < 4 OR other < 2") == [
        {"n": 6 + 8 * 2}
    ]
    assert index.sql("SELECT count(*) AS n FROM reference_pairs WHERE jaccard > 0.98") == [{"n": 6}]
    assert not index.sql("FROM reference_pairs WHERE one >= 4 AND other >= 2 AND jaccard < 0.98")
    assert_equals_rebuild(index, rows, tmp_path / "rebuilt", min_count=1)
