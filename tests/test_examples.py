import re
import subprocess
import sys
from pathlib import Path

import pytest
from simulate import write_sheet

ROOT = Path(__file__).parents[1]


def run_script(script, *arguments):
    return subprocess.check_output([sys.executable, ROOT / script, *arguments], encoding="utf-8")


@pytest.mark.parametrize(
    ("paper", "last_title"), [("chappell", "with 6-mers"), ("kawulok", "Tables 15 to 17")]
)
def test_paper_experiments_run_on_a_sheet(dataset, tmp_path, paper, last_title):
    sheet = write_sheet(tmp_path / "sheet.tsv", dataset.rows[::3])
    arguments = sheet, tmp_path, "--exclude", dataset.survey.write_host(), "--test", dataset.test_sheet
    output = run_script(f"examples/{paper}.py", *arguments)
    assert last_title in output
    assert "samples=8  accuracy=1" in output


def test_scorecard_counts_top_labels_for_geoindex_and_peers(dataset, tmp_path):
    (tmp_path / "cities").mkdir()
    write_sheet(tmp_path / "cities/samples.tsv", dataset.rows[::2])
    manifest = write_sheet(tmp_path / "manifest.tsv", [{"directory": "cities", "fold_column": "sample"}])
    output = run_script("benchmarks/scorecard.py", manifest, "--indexes", tmp_path / "indexes")
    (row,) = (line.split(" | ") for line in output.splitlines() if line.startswith("| cities"))
    sample_count, *peer_counts, correct_top_count = map(int, row[1:7])
    assert sample_count == correct_top_count == 12
    assert max(peer_counts) >= 10


def test_demo_shows_a_call_a_region_candidates_a_mixture_and_an_excluded_claim(tmp_path):
    output = run_script("examples/demo.py", tmp_path)
    for expected in (
        "simulated",
        "swab1: Osaka\n",
        "swab2: Lisbon\nClaim: Nairobi is excluded",
        "swab4: Japan, site uncertain",
        "swab5: no call",
        "[mixture]",
    ):
        assert expected in output
    assert re.search("swab6: (Kinshasa or Brazzaville|Brazzaville or Kinshasa)", output)
