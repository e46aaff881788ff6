"""Simulate a few cities, index them, query some swabs, test their claimed origins, and print an SQL report.

Usage: python examples/demo.py [DIRECTORY]. Without a directory, nothing is kept.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from simulate import Survey, write_sheet

COUNTRIES = {"Lisbon": "Portugal", "Nairobi": "Kenya", "Osaka": "Japan", "São Paulo": "Brazil"}
NEIGHBOURS = {
    "Porto": ("Lisbon", 41.15, -8.61),
    "Nakuru": ("Nairobi", -0.30, 36.07),
    "Kyoto": ("Osaka", 35.01, 135.77),
    "Santos": ("São Paulo", -23.96, -46.33),
}
"""A second city in each country: the city that it resembles, and its own coordinates."""
BORDER_PAIRS = (("Kinshasa", "Brazzaville"), ("Detroit", "Windsor"))
"""The cities of a second index. Those of a pair share a river, and are simulated with equal abundances."""
SWABS = {"swab1": ("Osaka", "Japan"), "swab2": ("Lisbon", "Nairobi"), "swab3": ("Oslo", "")}
"""The true and the claimed origin of each swab in queries.tsv."""
INTRODUCTION = """\
The reads are simulated.
swab1 is from Osaka.
swab2 is from Lisbon, but is claimed to be from Nairobi.
swab3 is from Oslo, which the index lacks.
swab4 is from Hiroshima, which the index lacks, and which resembles Osaka.
swab5 is half Lisbon and half Nairobi.
swab6 is from Kinshasa, which in a second index has the same abundances as Brazzaville."""


def write_inputs(survey: Survey) -> None:
    """Write the reads, references.tsv, border.tsv and queries.tsv."""
    references = [row | {"country": COUNTRIES[row["label"]]} for row in survey.write_references(per_city=10)]
    for city, (near, latitude, longitude) in NEIGHBOURS.items():
        site = {"country": COUNTRIES[near], "latitude": latitude, "longitude": longitude}
        references += [
            survey.write_sample(f"{city}-{number}", city, near=near) | site for number in range(10)
        ]
    write_sheet(survey.directory / "references.tsv", references)
    border_references = [
        survey.write_sample(f"{city}-{number}", pair[0]) | {"label": city}
        for pair in BORDER_PAIRS
        for city in pair
        for number in range(10)
    ]
    write_sheet(survey.directory / "border.tsv", border_references)
    swabs = [survey.write_sample(name, city) | {"claim": claim} for name, (city, claim) in SWABS.items()]
    write_sheet(survey.directory / "queries.tsv", swabs)
    survey.write_sample("swab4", "Hiroshima", near="Osaka")
    survey.write_mixture("swab5", {"Lisbon": 1000, "Nairobi": 1000})
    survey.write_sample("swab6", "Kinshasa")


def run_demo(directory: Path) -> None:
    def run_geoindex(*arguments: str) -> None:
        print(f"\n$ geoindex {shlex.join(arguments)}", flush=True)
        subprocess.run([sys.executable, "-m", "geoindex", *arguments], cwd=directory, check=True)

    def query_swab(index: str, name: str, *flags: str) -> None:
        run_geoindex("query-sample", index, f"reads/{name}_R1.fastq.gz", f"reads/{name}_R2.fastq.gz", *flags)

    survey, index = Survey(directory, spread=0.4), "cities.geoindex"
    write_inputs(survey)
    print(INTRODUCTION)
    host = survey.write_host().name
    run_geoindex(
        "build-index", index, "references.tsv", "--exclude", host, "--hierarchy", "country", "--force"
    )
    query_swab(index, "swab1", "--top", "3")
    query_swab(index, "swab2", "--claim", "Nairobi", "--top", "2")
    query_swab(index, "swab4", "--top", "2")
    query_swab(index, "swab5", "--sources", "--top", "2")
    run_geoindex("query-sample", index, "--sheet", "queries.tsv")
    run_geoindex("evaluate", index)
    report = "SELECT DISTINCT sample, call, claim, verdict FROM query_history WHERE claim NOTNULL ORDER BY 1"
    run_geoindex("sql", index, report)
    run_geoindex("build-index", "border.geoindex", "border.tsv", "--exclude", host, "--force")
    query_swab("border.geoindex", "swab6", "--top", "3")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run_demo(Path(sys.argv[1] if sys.argv[1:] else scratch).absolute())
