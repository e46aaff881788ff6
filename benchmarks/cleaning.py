"""Measure the accuracy and the cost of cleaning, on reads simulated from real genomes."""

import argparse
import shutil
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import create_workspace, print_header, print_row, time_alternately

sys.path += [str(Path(__file__).parents[1] / directory) for directory in ("examples", "tests")]
from reference_implementations import (
    clean_files,
    decode_bases,
    encode_files,
    measure_excluded_fractions,
    measure_merge_rates,
    read_genome_codes,
    write_reads,
)

from geoindex import Resources
from geoindex.encode.host import HostFilter, build_filter_words
from geoindex.reads.stream import open_bytes


def build_filter(genomes: list[Path], directory: Path) -> HostFilter:
    with (directory / "host.fa").open("wb") as output:
        for path in genomes:
            with open_bytes(path) as genome:
                shutil.copyfileobj(genome, output)
    return HostFilter("host", "", build_filter_words(directory / "host.fa", Resources()))


def measure_false_cleaning(genome: np.ndarray, directory: Path) -> None:
    text = decode_bases(genome)
    reads = [
        text[start : start + 150] for start in np.random.default_rng(0).integers(len(text) - 150, size=10**6)
    ]
    counts = clean_files(write_reads(directory / "reads.fq", reads))[1]
    print_header("Microbial reads without artefacts", "Fraction")
    for step, count in {**counts.cleaning, "removed in all": counts.fragments - counts.kept}.items():
        print_row(step, f"{count / counts.fragments:.4%}")


def measure_cleaning_time(reads: list[Path], host: HostFilter) -> None:
    def time_encoding(no_clean: bool) -> float:
        start = time.process_time()
        encode_files(*reads, filters=[host], no_clean=no_clean)
        return time.process_time() - start

    with_cleaning, without = time_alternately(3, partial(time_encoding, False), partial(time_encoding, True))
    print_header("CPU seconds to encode", "With --no-clean", "Ratio")
    print_row(f"{with_cleaning:.2f}", f"{without:.2f}", f"{with_cleaning / without:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", nargs="+", type=Path, required=True, metavar="FASTA.gz")
    parser.add_argument(
        "--microbes", nargs="+", type=Path, required=True, metavar="FASTA.gz", help="not PhiX"
    )
    parser.add_argument(
        "--padding", type=Path, metavar="FASTA", help="more sequence for a second, larger filter"
    )
    parser.add_argument(
        "--reads", nargs="+", type=Path, metavar="FASTQ", help="a sample to time, with the last filter"
    )
    args = parser.parse_args()
    genomes = {"Host": read_genome_codes(*args.host), "Microbes": read_genome_codes(*args.microbes)}
    random_genome = np.random.default_rng(0).integers(4, size=10**7, dtype=np.uint8)
    with create_workspace() as directory:
        measure_false_cleaning(genomes["Microbes"], directory)
        print_header("Pairs from", "Overlap of 20 or more, merged correctly", "No overlap, merged")
        for name, genome in {"Random sequence": random_genome, **genomes}.items():
            print_row(name, *(f"{rate:.3%}" for rate in measure_merge_rates(genome, directory, 100_000)))
        print_header("Excluded, of reads from", "Filter", "2×150 pairs", "75-base reads", "10 kb reads")
        for padding in dict.fromkeys([None, args.padding]):
            host = build_filter([*args.host, *filter(None, [padding])], directory)
            for name, genome in genomes.items():
                fractions = measure_excluded_fractions(
                    genome, [host], directory, 0.001 if name == "Host" else 0
                )
                print_row(name, f"{host.words.nbytes / 1e6:,.0f} MB", *(f"{each:.3%}" for each in fractions))
        if args.reads:
            measure_cleaning_time(args.reads, host)


if __name__ == "__main__":
    main()
