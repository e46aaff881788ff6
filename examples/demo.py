"""Simulate a few cities, index them, query some swabs, and print an SQL report.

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
SWAB_ORIGINS = {"swab1": "Osaka", "swab2": "Lisbon", "swab3": "São Paulo", "swab4": "Oslo"}


def write_inputs(survey: Survey) -> None:
    """Write the reads, references.tsv and queries.tsv."""
    references = [row | {"country": COUNTRIES[row["label"]]} for row in survey.write_references(per_city=10)]
    for city, (near, latitude, longitude) in NEIGHBOURS.items():
        site = {"country": COUNTRIES[near], "latitude": latitude, "longitude": longitude}
        references += [
            survey.write_sample(f"{city}-{number}", city, near=near) | site for number in range(10)
        ]
    write_sheet(survey.directory / "references.tsv", references)
    swabs = [survey.write_sample(name, city) for name, city in SWAB_ORIGINS.items()]
    write_sheet(survey.directory / "queries.tsv", swabs)
    survey.write_sample("swab5", "Hiroshima", near="Osaka")
    survey.write_mixture("swab6", {"Lisbon": 1200, "Nairobi": 800})


def run_demo(directory: Path) -> None:
    def run_geoindex(*arguments: str) -> None:
        print(f"\n$ geoindex {shlex.join(arguments)}", flush=True)
        subprocess.run([sys.executable, "-m", "geoindex", *arguments], cwd=directory, check=True)

    def query_swab(name: str, *flags: str) -> None:
        run_geoindex("query-sample", index, f"reads/{name}_R1.fastq.gz", f"reads/{name}_R2.fastq.gz", *flags)

    survey, index = Survey(directory), "cities.geoindex"
    write_inputs(survey)
    print(
        "The reads are simulated. The index lacks Oslo (swab4), and Hiroshima (swab5), which resembles Osaka."
    )
    print("swab6 is 60% Lisbon and 40% Nairobi.")
    host = survey.write_host().name
    run_geoindex(
        "build-index", index, "references.tsv", "--exclude", host, "--hierarchy", "country", "--force"
    )
    query_swab("swab1", "--top", "3")
    run_geoindex("query-sample", index, "--sheet", "queries.tsv", "--top", "2")
    query_swab("swab5", "--top", "2")
    query_swab("swab6", "--sources", "--top", "2")
    run_geoindex("evaluate", index)
    report = (
        "SELECT sample, true_label, call, probability FROM query_history WHERE true_label NOTNULL ORDER BY 1"
    )
    run_geoindex("sql", index, report)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run_demo(Path(sys.argv[1] if sys.argv[1:] else scratch).absolute())
