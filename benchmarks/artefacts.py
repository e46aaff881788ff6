"""Compare the calls on samples with a protocol artefact with the calls on the same samples without it.

Each case is a directory with references.tsv and queries.tsv, and their twins references_clean.tsv and
queries_clean.tsv. A case passes if it has no more wrong calls than its twin, and at least three quarters of
its correct calls. It is run twice: as it is, and with the artefact in the queries only.
"""

import argparse
from collections import Counter
from pathlib import Path

from harness import build_index, create_workspace, fetch_rows, print_header, print_row, read_references


def count_outcomes(index: Path, sheet: Path) -> Counter[str]:
    """Count the correct calls, the wrong calls, and the answers with each reason for no call."""
    labels = {sample.name: sample.label for sample in read_references(sheet)}
    return Counter(
        row["reason_code"] or ("correct" if row["call"] == labels[row["sample"]] else "wrong")
        for row in fetch_rows("query-sample", index, "--sheet", sheet)
    )


def format_outcomes(outcomes: Counter[str]) -> str:
    correct_count, wrong_count = outcomes["correct"], outcomes["wrong"]
    return f"{correct_count} / {wrong_count} / {outcomes.total() - correct_count - wrong_count}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="+", metavar="DIRECTORY")
    parser.add_argument("--no-clean", action="store_true", help="build the indexes with --no-clean")
    args = parser.parse_args()
    flags = ["--no-clean"] if args.no_clean else []
    print_header("Case", "Artefact in", "Correct / wrong / withheld", "Clean twin", "Mismatches", "Passes")
    for case in args.cases:
        if not (case / "queries_clean.tsv").is_file():
            continue
        with create_workspace() as workspace:
            build_index(clean_index := workspace / "clean", case / "references_clean.tsv", *flags)
            build_index(index := workspace / "artefact", case / "references.tsv", *flags)
            expected = count_outcomes(clean_index, case / "queries_clean.tsv")
            for scope, each in (("references and queries", index), ("queries", clean_index)):
                outcomes = count_outcomes(each, case / "queries.tsv")
                passes = (
                    outcomes["wrong"] <= expected["wrong"]
                    and 4 * outcomes["correct"] >= 3 * expected["correct"]
                )
                cells = format_outcomes(outcomes), format_outcomes(expected), outcomes["protocol_mismatch"]
                print_row(case.name, scope, *cells, "yes" if passes else "no")


if __name__ == "__main__":
    main()
