"""What the catalog of an index of tables says about its references."""

import numpy as np
import pandas
import pytest

from geoindex import Index
from geoindex.methods.sketch import pairs


def build_table_index(directory, columns: dict[str, np.ndarray]) -> Index:
    """Each sample's label is the first letter of its name."""
    frame = pandas.DataFrame(columns).rename(index="OTU_{}".format)
    frame.to_csv(path := directory / "counts.tsv", sep="\t", index_label="#OTU ID")
    rows = [{"sample": name, "label": name[0], "reads1": path} for name in columns]
    return Index.build(directory / "index", rows)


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
