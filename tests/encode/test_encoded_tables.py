"""The matrix of a table's samples, against a definition that handles one sample at a time."""

import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from geoindex import Index
from geoindex.encode.tables import EncodedTable, encode_table_samples
from geoindex.samples.sample import Sample
from geoindex.workflows.encode import load_table_samples

ABUNDANCES = {
    "counts.tsv": {"a": {"x": 3, "y": 1}, "b": {"y": 5, "z": 2}, "empty": {}, "blank": {}},
    "fractions.tsv": {"c": {"w": 0.25, "x": 0.75}, "d": {"w": 1e-9, "v": 0.5}},
}


@pytest.fixture
def samples(tmp_path):
    samples = {}
    for filename, columns in ABUNDANCES.items():
        rows = [["#OTU ID", *columns]]
        rows += [[name, *(str(column.get(name, 0)) for column in columns.values())] for name in "vwxyz"]
        (path := tmp_path / filename).write_text("".join("\t".join(row) + "\n" for row in rows))
        for name in columns:
            samples[name] = Sample(name, ((path,),), control=name == "blank", shares_file=True)
    return samples


def list_counts(table: EncodedTable) -> list[dict[str, int]]:
    assert table.hashes.tolist() == sorted(xxh3_64_intdigest(name.encode()) for name in table.feature_names)
    assert (table.counts.dtype, table.counts.has_canonical_format) == (np.uint32, True)
    for row in table:
        assert row.sketch.hashes.tolist() == [xxh3_64_intdigest(name.encode()) for name in row.feature_names]
    return [dict(zip(row.feature_names, row.sketch.counts.tolist(), strict=True)) for row in table]


def test_samples_of_several_tables_keep_their_order(samples):
    names = ["c", "b", "empty", "d", "blank", "a"]
    table, encoded_samples, failures = encode_table_samples([samples[name] for name in names])
    assert [sample.name for sample in encoded_samples] == ["c", "b", "d", "blank", "a"]
    assert list_counts(table) == [
        {"w": 250_000, "x": 750_000},
        {"y": 5, "z": 2},
        {"w": 1, "v": 1_000_000},
        {},
        {"x": 3, "y": 1},
    ]
    assert table.is_relative.tolist() == [True, False, True, False, False]
    assert list(failures) == ["empty"]
    assert "counts.tsv: the sample's abundances are all zero" in failures["empty"]


def test_selection_equals_encoding_only_those_samples(samples):
    table, _, _ = encode_table_samples([samples[name] for name in "abcd"])
    expected, _, _ = encode_table_samples([samples["c"], samples["a"]])
    selection = table.select_samples([2, 0])
    assert sorted(selection.feature_names) == ["w", "x", "y"]
    assert list_counts(selection) == list_counts(expected)
    assert selection.provenances == expected.provenances
    assert list_counts(table[:0]) == list_counts(encode_table_samples([])[0]) == []


def test_encoded_file_gives_the_row_of_its_table(samples, tmp_path):
    Index.build(tmp_path / "index").encode(tmp_path / "fractions.tsv", path := tmp_path / "c.h5", name="c")
    (reads := tmp_path / "reads.fa").write_text(">r\nACGT\n")
    files = [Sample("c", ((path,),)), Sample("reads", ((reads,),)), samples["a"]]
    table, _, failures = load_table_samples(files)
    assert list_counts(table) == [{"w": 250_000, "x": 750_000}, {"x": 3, "y": 1}]
    assert table.is_relative.tolist() == [True, False]
    assert "reads.fa is not a table" in failures["reads"]
