"""Measure time and memory at ten times the usual size, on simulated reads.

DIRECTORY keeps the reads for later runs: about 15 GB, and as much again during a run.
"""

import argparse
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from approximations import print_recall
from harness import (
    Measurement,
    build_index,
    fetch_rows,
    get_directory_bytes,
    print_header,
    print_row,
    run_geoindex,
)

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from simulate import LETTERS, Survey, add_errors, write_fastq, write_sheet

PAIRS_PER_LANE = 100_000
JOBS = ("depth", "exact_kmers", "long_reads", "large_host", "references", "recall")


@cache
def get_survey(directory: Path, genome_length: int) -> Survey:
    return Survey(directory, species=1000, genome_length=genome_length, spread=1.5)


def simulate_sample(directory: Path, genome_length: int, pair_count: int, name: str, label: str) -> dict:
    """Return the sheet row of a sample, and write its reads unless an earlier run did."""
    paths = {f"reads{mate}": directory / "reads" / f"{name}_R{mate}.fastq.gz" for mate in (1, 2)}
    if not paths["reads2"].exists():
        get_survey(directory, genome_length).write_sample(name, label, pair_count)
    return {"sample": name, "label": label, **paths}


def print_measurement(job: str, measurement: Measurement, note: str = "") -> None:
    print_row(job, f"{measurement.seconds:.1f}", f"{measurement.gigabytes:.2f}", note)


def measure_fastest(repeat_count: int, *arguments: object) -> Measurement:
    return min((run_geoindex(*arguments) for _ in range(repeat_count)), key=lambda result: result.seconds)


@dataclass(frozen=True)
class Benchmark:
    """Each `measure_NAME` method prints the rows that `--only NAME` selects."""

    directory: Path
    scale: float

    @property
    def index(self) -> Path:
        return self.directory / "index"

    def scale_count(self, count: int) -> int:
        return max(round(count * self.scale), 2)

    def simulate_samples(
        self, name: str, genome_length: int, labels: Sequence[str], pair_count: int
    ) -> list[dict]:
        job = partial(simulate_sample, self.directory / f"{name}-{pair_count}", genome_length, pair_count)
        with ProcessPoolExecutor() as pool:
            return list(pool.map(job, [f"{name}{i}" for i in range(len(labels))], labels, chunksize=4))

    def write_deep_sheet(self, pair_count: int) -> Path:
        """Return a sheet of one sample in many lanes, from 200 Mb of genomes."""
        lane_count, genome_length = pair_count // PAIRS_PER_LANE, max(self.scale_count(200_000), 1000)
        rows = self.simulate_samples(
            "lane", genome_length, ["city0"] * lane_count, self.scale_count(PAIRS_PER_LANE)
        )
        return write_sheet(
            self.directory / f"deep{pair_count}.tsv", [{**row, "sample": "deep"} for row in rows]
        )

    def simulate_references(self, count: int, pair_count: int) -> list[dict]:
        return self.simulate_samples("ref", 10_000, [f"city{i % 100}" for i in range(count)], pair_count)

    def measure_depth(self) -> None:
        for pair_count, flags in (
            (2_000_000, ()),
            (20_000_000, ()),
            (2_000_000, ("--signature-reads", "1000000")),
        ):
            measurement = build_index(self.index, self.write_deep_sheet(pair_count), *flags)
            job = f"Build, one sample of {self.scale_count(pair_count):,} pairs {' '.join(flags)}"
            megabytes = get_directory_bytes(self.index / "samples") / 1e6
            print_measurement(job, measurement, f"sample file of {megabytes:.1f} MB")

    def measure_exact_kmers(self) -> None:
        measurement = build_index(
            self.index, self.write_deep_sheet(12_000_000), "--exact-kmers", "--memory", "4G"
        )
        (table,) = fetch_rows("sql", self.index, "SELECT count(*) AS n FROM class_entries")
        job = f"Build, {self.scale_count(12_000_000):,} pairs, `--exact-kmers --memory 4G`"
        gigabytes = get_directory_bytes(self.index) / 1e9
        print_measurement(job, measurement, f"{table['n']:,} k-mers, index of {gigabytes:.1f} GB")

    def measure_long_reads(self) -> None:
        genome, rng = get_survey(self.directory / "long", 200_000).genomes.ravel(), np.random.default_rng(1)
        read_count = self.scale_count(5000)
        paths = [self.directory / "long" / f"{read_count}-{index}.fastq.gz" for index in range(20)]
        for path in (path for path in paths if not path.exists()):
            starts = rng.integers(len(genome) - 10_000, size=read_count)
            write_fastq(path, add_errors(np.array([genome[i : i + 10_000] for i in starts]), 0.05, rng))
        for file_count in (2, 20):
            rows = [{"sample": "long", "label": "city0", "reads1": path} for path in paths[:file_count]]
            measurement = build_index(self.index, write_sheet(self.directory / "long.tsv", rows))
            print_measurement(f"Build, one sample of {read_count * file_count:,} reads of 10 kb", measurement)

    def measure_large_host(self) -> None:
        length, rng = self.scale_count(250_000_000), np.random.default_rng(2)
        genome, host_index = self.directory / f"host-{length}.fa", self.directory / "host"
        if not genome.exists():
            with genome.open("wb") as file:
                for index in range(12):
                    bases = LETTERS[rng.integers(4, size=length, dtype=np.uint8)]
                    file.write(b">chr%d\n%s\n" % (index, bases.tobytes()))
        measurement = build_index(host_index, "--init", "--exclude", genome)
        note = f"file of {get_directory_bytes(host_index / 'filters') / 1e9:.2f} GB"
        print_measurement(f"Filter of a {12 * length / 1e9:g} Gb genome", measurement, note)
        rows = self.simulate_samples("small", 5000, [f"city{i % 4}" for i in range(16)], 1000)
        build_index(self.index, sheet := write_sheet(self.directory / "small.tsv", rows))
        run_geoindex("add-samples", host_index, sheet)
        for job, reads in (
            ("1,000 reads", [rows[0]["reads1"]]),
            (f"{self.scale_count(2_000_000):,} pairs", ["--sheet", self.write_deep_sheet(2_000_000)]),
        ):
            plain, filtered = (
                measure_fastest(7, "query-sample", x, *reads) for x in (self.index, host_index)
            )
            note = f"{filtered.seconds / plain.seconds:.2f}× the time without"
            print_measurement(f"Query with that filter, {job}", filtered, note)
        shutil.rmtree(host_index)

    def measure_references(self) -> None:
        count, batch_size, lane_count = map(self.scale_count, (3650, 500, 125))
        rows = self.simulate_references(count + batch_size, 8000)
        query_rows = [{**row, "sample": "query", "label": ""} for row in rows[-lane_count:]]
        query_sheet = write_sheet(self.directory / "query.tsv", query_rows)
        for reference_count in (self.scale_count(365), count):
            sheet = write_sheet(self.directory / "references.tsv", rows[:reference_count])
            measurement = build_index(self.index, sheet)
            note = f"index of {get_directory_bytes(self.index) / 1e9:.1f} GB"
            print_measurement(f"Build, {reference_count:,} references of 8,000 pairs", measurement, note)
            measurement = measure_fastest(3, "query-sample", self.index, "--sheet", query_sheet)
            print_measurement(f"Query of {8000 * lane_count:,} pairs against it", measurement)
        batch_sheet = write_sheet(self.directory / "batch.tsv", rows[count:])
        for job, command, flags in (
            (f"Batch of {batch_size} queries against it", "query-sample", ["--sheet", batch_sheet]),
            ("`add-samples` of one", "add-samples", [write_sheet(self.directory / "one.tsv", rows[-1:])]),
            ("`report` on it", "report", ["-o", self.directory / "report.html"]),
            ("`info --verify` on it", "info", ["--verify"]),
        ):
            print_measurement(job, run_geoindex(command, self.index, *flags))

    def measure_recall(self) -> None:
        count = self.scale_count(3650)
        rows = self.simulate_references(count + 20, 2000)
        sheet = write_sheet(self.directory / "references.tsv", rows[:count])
        measurement = build_index(self.index, sheet, "--hnsw-min-centroids", 1)
        print_measurement(f"Build, {count:,} references of 2,000 pairs, with HNSW graphs", measurement)
        build_index(self.directory / "queries", write_sheet(self.directory / "queries.tsv", rows[count:]))
        print_recall(self.index, self.directory / "queries")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of every input")
    args = parser.parse_args()
    args.directory.mkdir(exist_ok=True)
    benchmark = Benchmark(args.directory.absolute(), args.scale)
    print_header("Job", "Seconds", "Peak memory, GB", "Note")
    for name in (name for name in JOBS if name in args.only):
        getattr(benchmark, f"measure_{name}")()


if __name__ == "__main__":
    main()
