import time
from dataclasses import replace

import numpy as np
import pytest
from simulate import write_sheet

from geoindex import GeoindexError, Index, Options, Resources
from geoindex.methods.interface import Method
from geoindex.methods.kmers.method import Kmers
from geoindex.methods.registry import get_method
from geoindex.store.build import Build
from geoindex.store.layout import IndexDirectory
from geoindex.workflows.holdout import score_folds
from geoindex.workflows.references import load_references

MEMORY_BUDGET = 400 << 20


def open_build(path):
    return Build(layout := IndexDirectory(path), layout.read_manifest())


class RefittedSketches(Method):
    """`sketch` without its downdate."""

    needs = frozenset({"sketch"})

    def fit(self, references):
        return get_method("sketch").fit(references)

    def score(self, model, query, grid):
        return get_method("sketch").score(model, query, grid)


@pytest.mark.parametrize(
    ("method", "name", "step"), [(RefittedSketches(), "sketch", "fit"), (Kmers(), "kmers", "downdate")]
)
def test_concurrent_folds_stay_within_the_memory_budget(dataset, monkeypatch, method, name, step):
    build, grid = open_build(dataset.index), [Options()]
    references = replace(load_references(build, Resources()), resources=Resources(4, MEMORY_BUDGET))
    run_step, active_budgets, totals = getattr(method, step), [], []

    def record_budget(references, *arguments):
        active_budgets.append(references.resources.memory_budget)
        time.sleep(0.05)  # so that concurrent folds overlap
        totals.append(sum(active_budgets))
        active_budgets.pop()
        return run_step(references, *arguments)

    monkeypatch.setattr(method, step, record_budget)
    folds = np.arange(6).reshape(6, 1)[::-1]
    results = score_folds(build, method, references, get_method(name).load(build, grid), folds, grid)
    assert [index for index, _ in results] == [5, 4, 3, 2, 1, 0]
    assert 0 < max(totals) <= MEMORY_BUDGET


def test_table_index_holds_no_method_that_needs_reads(tmp_path):
    names, counts = [f"s{i}" for i in range(6)], np.random.default_rng(0).integers(1, 99, (30, 6))
    table = write_sheet(
        tmp_path / "table.tsv",
        [{"#OTU ID": f"otu{i}", **dict(zip(names, row, strict=True))} for i, row in enumerate(counts)],
    )
    rows = [{"sample": name, "label": f"L{i % 2}", "reads1": table} for i, name in enumerate(names)]
    sheet = write_sheet(tmp_path / "sheet.tsv", rows)
    index = Index.build(tmp_path / "index", sheet)
    assert {path.stem for path in index.path.glob("builds/*/*.h5")} == {"combined", "sketch"}
    assert index.sql("SELECT count(*) AS n FROM reference_pairs") == [{"n": 15}]
    for method in ("signatures", "kmers"):
        with pytest.raises(GeoindexError, match=f"The {method} method needs reads"):
            index.query(sheet=sheet, method=method)
        with pytest.raises(GeoindexError, match=f"The {method} method needs reads"):
            index.evaluate(method)
    for measure in ("signature", "cometa"):
        with pytest.raises(GeoindexError, match="needs reads"):
            index.compare(by=measure)
