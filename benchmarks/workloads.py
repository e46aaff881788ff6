"""Simulate the two workloads of speed.py, in DIRECTORY/many and DIRECTORY/deep."""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from simulate import Survey, write_sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of reads")
    args = parser.parse_args()
    cities = tuple(f"city{index}" for index in range(16))
    for name, samples_per_city, full_pair_count in (("many", 23, 20_000), ("deep", 1, 200_000)):
        directory, pair_count = args.directory.absolute() / name, int(full_pair_count * args.scale)
        survey = Survey(directory, species=1000, genome_length=max(pair_count, 1000), spread=1.5)
        survey.write_host()
        print(
            write_sheet(
                directory / "samples.tsv", survey.write_references(samples_per_city, pair_count, cities)
            )
        )


if __name__ == "__main__":
    main()
