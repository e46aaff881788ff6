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


def test_scorecard_scores_a_collection_and_variants_of_the_model(dataset, tmp_path):
    (tmp_path / "cities").mkdir()
    write_sheet(tmp_path / "cities/samples.tsv", dataset.rows)
    entry = {"directory": "cities", "fold_column": "sample", "split_count": 1}
    arguments = write_sheet(tmp_path / "manifest.tsv", [entry]), "--indexes", tmp_path / "indexes"
    lines = run_script("benchmarks/scorecard.py", *arguments, "--ablation", "calibration").splitlines()
    rows = {name: values for name, *values in (line.strip("| ").split(" | ") for line in lines)}
    assert rows["cities"][0] == "1.000"
    assert rows["Defaults"][:8] == rows["cities"][:8] != rows["Without `margin`"][:8]
