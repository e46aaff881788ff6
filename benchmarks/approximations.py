"""Measure what is lost by HNSW against exact search, and by sampled against exact class tables."""

import argparse
import time
from pathlib import Path

import numpy as np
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

from geoindex import Index, Options, Settings
from geoindex.methods.registry import get_method
from geoindex.runtime.threads import limit_blas_threads
from geoindex.store.build import Build
from geoindex.store.layout import IndexDirectory

REAL_SAMPLING_RATE = 2000
"""At real depth, a default sketch holds about one k-mer in this many."""


def print_recall(index: Path, query_index: Path) -> None:
    """Search the graphs of `index` with the centroids of each sample of `query_index`, on one thread."""
    queries = Index.open(query_index)
    trees = [queries.sample(row["sample"]).tree for row in queries.sql("SELECT sample FROM samples")]
    build = Build(layout := IndexDirectory(index), layout.read_manifest())
    print_header("Level", "Centroids", "Recall of the 3 nearest", "HNSW, s a sample", "Exact, s a sample")
    for level in range(1, build.catalog.settings.depth + 1):
        model, distances, seconds = get_method("signatures").load(build, [Options(level=level)]), [], []
        for exact in (False, True):
            with limit_blas_threads():
                model.find_neighbours(level, trees[0][level - 1].centroids, 3, exact)  # loads the kernel
                start = time.process_time()
                results = [
                    model.find_neighbours(level, tree[level - 1].centroids, 3, exact) for tree in trees
                ]
                seconds.append(f"{(time.process_time() - start) / len(trees):.4f}")
            distances.append(np.concatenate([neighbours.distances for neighbours in results]))
        recall = (distances[0] <= distances[1][:, -1:]).mean()
        print_row(level, f"{len(model.levels[level - 1].vectors):,}", f"{recall:.4f}", *seconds)


def measure_recall(sheet: Path, directory: Path) -> None:
    """Query an index of the other samples with every twentieth."""
    samples = read_references(sheet)
    references = [sample for index, sample in enumerate(samples) if index % 20]
    for name, subset in (("queries", samples[::20]), ("references", references)):
        subset_sheet = write_sheet(directory / f"{name}.tsv", subset)
        build_index(directory / name, subset_sheet, *get_host_flags(sheet), "--hnsw-min-centroids", 1)
    print_recall(directory / "references", directory / "queries")


def measure_sampling(sheet: Path, directory: Path) -> None:
    def evaluate_tables(*flags: object) -> tuple[list[dict], float]:
        """Return the leave-one-out predictions, and the number of k-mers per sampled k-mer."""
        build_index(index := directory / "index", sheet, *get_host_flags(sheet), *flags)
        fetch_rows("evaluate", index, "--method", "kmers")
        (build,) = fetch_rows("sql", index, "SELECT 2 ** 64 / kmer_threshold AS rate FROM build")
        return fetch_rows("sql", index, "SELECT predicted, correct FROM scored ORDER BY sample"), build[
            "rate"
        ]

    exact, default = evaluate_tables("--exact-kmers"), evaluate_tables()
    sketch_size = max(round(Settings().sketch_size * default[1] / REAL_SAMPLING_RATE), 1)
    results = {
        "Exact": exact,
        "Default": default,
        "As at real depth": evaluate_tables("--sketch-size", sketch_size),
    }
    print_header("Tables", "One k-mer in", "Accuracy", "Same label as exact")
    for name, (rows, rate) in results.items():
        pairs = zip(rows, exact[0], strict=True)
        agreement = np.mean([row["predicted"] == exact_row["predicted"] for row, exact_row in pairs])
        print_row(
            name, f"{rate:,.0f}", f"{np.mean([row['correct'] for row in rows]):.3f}", f"{agreement:.3f}"
        )


def main() -> None:
    jobs = {"recall": measure_recall, "sampling": measure_sampling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("sheet", type=Path)
    args = parser.parse_args()
    with create_workspace() as directory:
        jobs[args.job](args.sheet, directory)


if __name__ == "__main__":
    main()
