import time

import numpy as np
import pytest
from simulate import write_sheet

from geoindex import GeoindexError, Index, Resources
from geoindex.methods import serialization
from geoindex.methods.combined.method import Combined
from geoindex.methods.kmers.method import Kmers
from geoindex.methods.registry import METHODS
from geoindex.methods.serialization import deserialize_model
from geoindex.settings import GIB


@pytest.mark.parametrize(("method_class", "step"), [(Combined, "fit"), (Kmers, "downdate")])
def test_concurrent_folds_stay_within_the_memory_budget(small_dataset, monkeypatch, method_class, step):
    index = small_dataset.build_index("index", small_dataset.rows, resources=Resources(4, 2 * GIB))
    run_step, active_budgets, totals = getattr(method_class, step), [], []

    def record_budget(method, references, *arguments):
        active_budgets.append(references.resources.memory_budget)
        time.sleep(0.05)  # so that concurrent folds overlap
        totals.append(sum(active_budgets))
        active_budgets.pop()
        return run_step(method, references, *arguments)

    monkeypatch.setattr(method_class, step, record_budget)
    predictions = index.evaluate(method_class.name, folds=3).predictions
    folds = [row["fold"] for row in predictions if row["known"]]
    assert (len(folds), folds) == (9, sorted(folds))
    assert 0 < max(totals) <= 2 * GIB


def test_each_model_file_is_deserialized_once_for_each_build(small_dataset, monkeypatch):
    index, classes = small_dataset.build_index("index", small_dataset.rows), []

    def record_class(cls, arrays):
        classes.append(cls.__name__)
        return deserialize_model(cls, arrays)

    monkeypatch.setattr(serialization, "deserialize_model", record_class)
    for method in METHODS * 2:
        index.query(small_dataset.swab, method=method)
    assert sorted(classes) == ["Centroids", "CombinedModel", "KmerModel", "SignatureModel", "SketchModel"]


def test_table_index_holds_no_method_that_needs_reads(tmp_path):
    names, counts = [f"s{i}" for i in range(6)], np.random.default_rng(0).integers(1, 99, (30, 6))
    table = write_sheet(
        tmp_path / "table.tsv",
        [{"#OTU ID": f"otu{i}", **dict(zip(names, row, strict=True))} for i, row in enumerate(counts)],
    )
    rows = [{"sample": name, "label": f"L{i % 2}", "reads1": table} for i, name in enumerate(names)]
    sheet = write_sheet(tmp_path / "sheet.tsv", rows)
    index = Index.build(tmp_path / "index", sheet)
    assert {path.stem for path in index.path.glob("builds/*/*.h5")} == {"combined", "sketch", "table"}
    assert index.sql("SELECT count(*) AS n FROM reference_pairs") == [{"n": 15}]
    for method in ("signatures", "kmers"):
        with pytest.raises(GeoindexError, match=f"The {method} method needs reads"):
            index.query(sheet=sheet, method=method)
        with pytest.raises(GeoindexError, match=f"The {method} method needs reads"):
            index.evaluate(method)
    for measure in ("signature", "cometa"):
        with pytest.raises(GeoindexError, match="needs reads"):
            index.compare(by=measure)
