"""Other tools' own output, against an independent reading of each file."""

import csv
from pathlib import Path

import pytest

from geoindex import make_sheet
from geoindex.samples.sheets import read_sheet
from geoindex.samples.tables.loading import find_table_rows

DIRECTORY = Path(__file__).parents[3] / "shared" / "data" / "formats" / "tools"


@pytest.mark.skipif(not DIRECTORY.is_dir(), reason="../shared/data is absent")
@pytest.mark.filterwarnings("ignore::geoindex.errors.GeoindexWarning")
def test_each_table_gives_its_samples_and_features():
    with (DIRECTORY / "expected.tsv").open(encoding="utf-8") as file:
        cases = [case for case in csv.DictReader(file, delimiter="\t") if case["format"] != "reads"]
    assert cases
    for case in cases:
        groups, failures = find_table_rows(read_sheet(make_sheet(DIRECTORY / case["file"]), labelled=False))
        assert not failures
        ((table, samples, rows),) = groups
        assert len(samples) == int(case["sample_count"]), case["file"]
        if case["feature_count"]:
            assert len(set(table.values[rows].indices)) == int(case["feature_count"]), case["file"]
