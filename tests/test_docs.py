"""The manual's examples, run as they are written."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from simulate import Survey, write_sheet

import geoindex
from geoindex import Index
from geoindex.cli.main import COMMANDS
from geoindex.store import sql_files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_code_blocks(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    return blocks


def run_shell_blocks(page, directory):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "".join(read_code_blocks(page, "sh"))
    return subprocess.check_output(
        ["bash", "-ec", script], cwd=directory, env=os.environ | {"PATH": path}, encoding="utf-8"
    )


def write_tables(directory):
    """Write the walk-through's counts.tsv, metadata.tsv and new_counts.tsv, with 60 simulated taxa."""
    rng = np.random.default_rng(0)
    means = {city: rng.normal(3, 1.5, 60) for city in ("Lisbon", "Nairobi", "Osaka")}
    cities = {f"{city}{number}": city for city in means for number in range(8)}
    write_sheet(
        directory / "metadata.tsv", [{"sample-id": name, "city": city} for name, city in cities.items()]
    )
    for filename, samples in (("counts.tsv", cities), ("new_counts.tsv", {"soil": "Nairobi"})):
        counts = {name: rng.poisson(rng.lognormal(means[city], 0.5)) for name, city in samples.items()}
        rows = [
            {"taxon": f"taxon{row}", **{name: counts[name][row] for name in samples}} for row in range(60)
        ]
        write_sheet(directory / filename, rows)


@pytest.fixture(scope="module")
def walkthrough(tmp_path_factory):
    """The directory that the walk-through leaves, and what it output."""
    survey = Survey(directory := tmp_path_factory.mktemp("manual"))
    survey.write_host().rename(directory / "human.fa")
    for mate in ("reads1", "reads2"):
        shutil.move(survey.write_sample("swab", "Osaka", 800)[mate], directory)
    for path in (directory / "reads").iterdir():
        path.unlink()
    for city in ("Lisbon", "Nairobi", "Osaka"):
        for number in range(5):
            survey.write_sample(f"{city}-{number + 1}", city, 800)
    write_tables(directory)
    return directory, run_shell_blocks("docs/walkthrough.md", directory)


def test_walkthrough_commands_answer_reads_and_tables(walkthrough):
    directory, output = walkthrough
    assert "swab: Osaka" in output
    assert "soil: Nairobi" in output
    assert "label=Osaka" in (directory / "evidence.fasta").read_text()
    assert "swab" in (directory / "report.html").read_text(encoding="utf-8")


def test_evaluation_page_commands_run(walkthrough):
    assert "level=2, neighbours=5" in run_shell_blocks("docs/evaluation.md", walkthrough[0])
    assert len((walkthrough[0] / "matrix.tsv").read_text().splitlines()) == 16


def test_api_page_examples_run(walkthrough, monkeypatch, capsys):
    monkeypatch.chdir(walkthrough[0])
    exec("".join(read_code_blocks("docs/api.md", "python")), {})
    assert capsys.readouterr().out.startswith("Osaka 0.")


def test_the_sql_runs_and_the_page_names_every_table_and_report(walkthrough):
    index, page = (
        Index.open(walkthrough[0] / "cities.geoindex"),
        (ROOT / "docs/sql.md").read_text(encoding="utf-8"),
    )
    assert all(index.sql(query) for query in read_code_blocks("docs/sql.md", "sql"))
    names = [*(row["name"] for row in index.sql("SHOW TABLES")), *sql_files.list_reports()]
    assert [name for name in names if f"`{name}`" not in page] == []


def split_numbers(text):
    """Return `text` with # for each number and without table rules or padding, and the numbers."""
    number = r"-?\d+(?:,\d{3})*(?:\.\d+)?"
    numbers = [match.replace(",", "") for match in re.findall(number, text)]
    return " ".join(re.sub(number, "#", text.replace("─", "")).split()), numbers


def test_the_demo_prints_what_the_readme_shows(tmp_path):
    output = subprocess.check_output([sys.executable, ROOT / "examples/demo.py", tmp_path], encoding="utf-8")

    for answer in (
        "simulated",
        "swab1: Osaka\n",
        "Nairobi is excluded",
        "swab4: Japan, site uncertain",
        "[mixture]",
    ):
        assert answer in output
    assert re.search("swab6: (Kinshasa or Brazzaville|Brazzaville or Kinshasa)", output)
    actual_words, actual_numbers = split_numbers(output)
    for excerpt in read_code_blocks("README.md", "text")[0].split("\n...\n"):
        words, numbers = split_numbers(excerpt)
        assert words in actual_words
        start = actual_words[: actual_words.index(words)].count("#")
        for expected, actual in zip(numbers, actual_numbers[start:], strict=False):
            if "." in expected:  # the last digits of a float depend on the CPU
                assert float(actual) == pytest.approx(float(expected), rel=0.02, abs=0.02)
            else:
                assert actual == expected


def test_every_flag_is_documented_and_every_link_resolves(cli):
    manual = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    flags = {flag for name in COMMANDS for flag in re.findall(r"\[(--[a-z-]+)", cli(name, "--help").out)}
    assert [flag for flag in flags if f"{flag}`" not in manual and f"{flag} " not in manual] == []
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_tools_can_read_every_public_signature():
    classes = [cls for name in geoindex.__all__ if inspect.isclass(cls := getattr(geoindex, name))]
    methods = [method for cls in classes for _, method in inspect.getmembers(cls, inspect.isfunction)]
    assert Index.evaluate in methods
    for method in methods:
        assert inspect.signature(method).parameters
