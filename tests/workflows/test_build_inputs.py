"""Indexes of tables and sketches, sheets in memory, and the columns that group samples."""

import random

import numpy as np
import pandas
import pytest
from index_helpers import SETTINGS, read_column

from geoindex import GeoindexError, Index, SamplesFailed, Settings, make_sheet
from geoindex.samples.sample import Sample
from geoindex.store.catalog import resolve_hierarchy
from geoindex.workflows.references import get_group_codes


@pytest.fixture
def table(tmp_path):
    """Counts of 30 taxa in 6 samples, and the rows of their sheet. Only s0 has taxon0."""
    counts = pandas.DataFrame(
        np.random.default_rng(1).poisson(3, (30, 6)),
        index=pandas.Index([f"taxon{number}" for number in range(30)], name="#OTU ID"),
        columns=[f"s{number}" for number in range(6)],
    )
    counts.loc["taxon0"] = [5, 0, 0, 0, 0, 0]
    counts.to_csv(path := tmp_path / "counts.tsv", sep="\t")
    return counts, [{"sample": name, "label": "ab"[i % 2], "reads1": path} for i, name in enumerate(counts)]


def test_table_index_keeps_feature_names_and_gives_its_matrix(table, tmp_path):
    counts, rows = table
    index = Index.build(tmp_path / "index", pandas.DataFrame(rows[1:]))
    assert {row["name"] for row in index.sql("FROM features")} == set(counts.index[1:])
    index.add(rows[:1])
    matrix = index.feature_matrix()
    assert matrix.labels == ["ab"[int(name[1]) % 2] for name in matrix.samples]
    assert matrix.to_pandas().sparse.to_dense().T.loc[counts.index, counts.columns].equals(counts)
    assert len(index.query(rows[0]["reads1"])) == 6
    index.remove("s0")
    (info,) = index.info()
    assert (info["kind"], info["features"], info["methods"]) == ("table", 29, ["combined", "sketch"])


def test_feature_matrix_of_reads_is_cut_at_lowest_threshold(small_dataset):
    index = small_dataset.build_index("index", small_dataset.rows[:3], settings=Settings(sketch_size=500))
    matrix, max_hash = index.feature_matrix(), min(read_column(index, "threshold").values())
    for name, row in zip(matrix.samples, matrix.values.toarray(), strict=True):
        sketch = index.sample(name).sketch.filter_by_max_hash(max_hash)
        assert matrix.features[row > 0].tolist() == sketch.hashes.tolist()
        assert row[row > 0].tolist() == sketch.counts.tolist()


def test_tables_and_reads_are_not_mixed(table, small_dataset):
    _, rows = table
    index = small_dataset.build_index("index", small_dataset.rows[:2])
    index.encode(rows[0]["reads1"], encoded := small_dataset.directory / "s0.h5", name="s0")
    for operation in (
        lambda: index.add(rows),
        lambda: index.add([rows[0] | {"reads1": encoded}]),
        lambda: small_dataset.build_index("mixed", [*rows, *small_dataset.rows[:1]]),
    ):
        with pytest.raises(GeoindexError, match=r"either abundance tables or reads.*From tables: s0"):
            operation()
    with pytest.raises(GeoindexError, match=r"holds 6 samples. Choose one with --name"):
        index.encode(rows[0]["reads1"], encoded)


def test_index_of_sketches_takes_their_k_unless_it_is_given(small_dataset, cli):
    sketcher = Index.build(small_dataset.directory / "sketcher", settings=Settings(k=21))
    rows = [
        row | {"reads1": small_dataset.directory / f"{row['sample']}.sig", "reads2": ""}
        for row in small_dataset.rows
    ]
    for row, reads in zip(rows, small_dataset.rows, strict=True):
        sketcher.encode(small_dataset.get_reads(reads), row["reads1"], scaled=5)
    for name, settings in (("default", None), ("other", SETTINGS)):
        assert small_dataset.build_index(name, rows, settings=settings).info()[0]["settings"]["k"] == 21
    result = cli("build-index", small_dataset.directory / "given", small_dataset.write_sheet(rows), "-k", 24)
    assert (result.status, result.err.count("\n"), "k = 21" in result.err) == (1, 1, True)


def test_build_accepts_table_from_make_sheet(small_dataset):
    sheet = make_sheet(small_dataset.directory / "reads", "(ref|swab)")
    assert Index.build(small_dataset.directory / "index", sheet, settings=SETTINGS).info()[0]["samples"] == 10


def test_failures_with_one_cause_are_reported_once():
    failures = {f"s{number}": f"/my data/s{number}.sig has no sketch with k = 24." for number in range(245)}
    error = SamplesFailed(failures | {"other": "/my data/other.sig is empty."}, "Nothing was changed.")
    assert (str(error).count("has no sketch"), str(error).count("\n"), len(error.failures)) == (1, 3, 246)


def make_samples(labels, **columns):
    return [
        Sample(f"s{number}", (), label, metadata={name: values[number] for name, values in columns.items()})
        for number, label in enumerate(labels)
    ]


def test_missing_values_in_group_by_column_form_no_group():
    samples = make_samples("aaaaaaa", cage=["NA", "NA", "1", "not collected", "1", "not collected", ""])
    assert get_group_codes(samples, "Cage").tolist() == [0, 1, 2, 3, 2, 4, 5]


def test_hierarchy_fills_missing_values_from_same_label():
    samples = make_samples("aabc", country=["PT", "NA", "PT", "JP"], continent=["", "", "Europe", "Asia"])
    assert resolve_hierarchy(samples, ["country", "continent"]) == [
        ["PT", "PT", "PT", "JP"],
        ["Europe", "Europe", "Europe", "Asia"],
    ]


@pytest.mark.parametrize(
    ("countries", "message"),
    [
        (["PT", "ES", "JP"], r"label 'a' has 'PT' \(sample s0\), 'ES' \(sample s1\)"),
        (["PT", "PT", ""], "label 'b' has none"),
        (["PT", "PT", "PT"], "country 'PT' has 'Europe' .*, 'Asia'"),
        (["", "", ""], "no sample has a value for 'country'"),
    ],
)
def test_hierarchy_that_does_not_nest_is_rejected(countries, message):
    samples = make_samples("aab", country=countries, continent=["Europe", "Europe", "Asia"])
    with pytest.raises(GeoindexError, match=message):
        resolve_hierarchy(samples, ["country", "continent"])


def test_reads_of_one_species_are_duplicates_only_if_identical(tmp_path):
    amplicon = "".join(random.Random(0).choices("ACGT", k=250))
    rows = []
    for name, read_count in (("a", 50), ("b", 80), ("b_copy", 80)):
        (path := tmp_path / f"{name}.fa").write_text(f">r\n{amplicon}\n" * read_count)
        rows.append({"sample": name, "label": name[0], "reads1": path})
    suspects = Index.build(tmp_path / "index", rows).sql(
        "FROM suspect_references WHERE suspicion = 'duplicated'"
    )
    assert [{row["sample"], row["resembles"]} for row in suspects] == [{"b", "b_copy"}]
