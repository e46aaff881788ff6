"""Measure how far the combined method can be trusted, on a sheet of FASTQ samples."""

import argparse
from dataclasses import replace
from itertools import islice
from pathlib import Path

from harness import (
    build_index,
    create_workspace,
    fetch_rows,
    get_host_flags,
    print_header,
    print_row,
    read_references,
    write_sheet,
)
from xopen import xopen

from geoindex.samples.sample import Sample

FIGURES = ("accuracy", "calibration_error", "called", "call_accuracy")


def print_figures(job: str, row: dict) -> None:
    print_row(job, row["samples"], *("" if row.get(name) is None else f"{row[name]:.3f}" for name in FIGURES))


def write_first_reads(sample: Sample, fragments: int, directory: Path) -> Sample:
    """Write the first `fragments` records of each file of the sample's first lane."""
    lane = tuple(directory / f"{fragments}-{path.name}.fastq" for path in sample.lanes[0])
    for source, target in zip(sample.lanes[0], lane, strict=True):
        with xopen(source, "rb", threads=0) as lines:
            target.write_bytes(b"".join(islice(lines, 4 * fragments)))
    return replace(sample, lanes=(lane,))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sheet", type=Path)
    parser.add_argument(
        "--deeper", type=Path, metavar="SHEET", help="some of the same samples, sequenced deeper"
    )
    parser.add_argument(
        "--train-on", metavar="COLUMN=VALUE", help="also train on these rows and test on the rest"
    )
    args = parser.parse_args()
    samples = read_references(args.sheet)
    print_header("Test", "Samples", "Accuracy", "Calibration error", "Called", "Correct calls")
    with create_workspace() as directory:
        build_index(index := directory / "index", args.sheet, *get_host_flags(args.sheet))
        (row,) = fetch_rows("evaluate", index)
        print_figures("Five folds", row)
        print_figures(
            "Each label left out", {"samples": row["unknown_samples"], "called": 1 - row["unknown_withheld"]}
        )
        query = "SELECT sample, fold, digest, samples.fragments FROM scored JOIN samples USING (sample)"
        rows_by_sample = {row["sample"]: row for row in fetch_rows("sql", index, query)}
        filters = [part for path in (index / "filters").iterdir() for part in ("--exclude", path)]

        def build_from(selected: list[Sample]) -> None:
            files = (
                replace(x, lanes=((index / f"samples/{rows_by_sample[x.name]['digest']}.h5",),))
                for x in selected
            )
            build_index(directory / "part", write_sheet(directory / "part.tsv", files), *filters)

        def query_samples(queries: list[Sample]) -> list[dict]:
            sheet = write_sheet(directory / "queries.tsv", queries)
            return fetch_rows("query-sample", directory / "part", "--sheet", sheet) if queries else []

        tests = {}
        for divisor in (5, 20):
            shallow = [
                write_first_reads(each, rows_by_sample[each.name]["fragments"] // divisor, directory)
                for each in samples
            ]
            tests[f"Queries at 1/{divisor} of the depth"] = shallow
        if args.deeper:
            tests["Deeper queries"] = read_references(args.deeper)
        answers = {name: [] for name in tests}
        for fold in range(1, 6):
            build_from([each for each in samples if rows_by_sample[each.name]["fold"] != fold])
            for name, queries in tests.items():
                answers[name] += query_samples(
                    [each for each in queries if rows_by_sample[each.name]["fold"] == fold]
                )
        if args.train_on:
            column, value = args.train_on.split("=")
            earlier = [each for each in samples if each.metadata[column] == value]
            later = [each for each in samples if each.metadata[column] != value]
            both = {each.label for each in earlier} & {each.label for each in later}
            build_from([each for each in earlier if each.label in both])
            answers[f"Trained on {column} {value}, {len(both)} labels"] = query_samples(
                [x for x in later if x.label in both]
            )
        for name, rows in answers.items():
            calls = [row["call"] == row["true_label"] for row in rows if row["call"]]
            correct_count = sum(row["ranking"][0]["label"] == row["true_label"] for row in rows)
            figures = {"accuracy": correct_count / len(rows), "called": len(calls) / len(rows)}
            print_figures(
                name,
                {
                    "samples": len(rows),
                    "call_accuracy": sum(calls) / len(calls) if calls else None,
                    **figures,
                },
            )


if __name__ == "__main__":
    main()
