"""Time geoindex beside its peers, and print each ratio with its target.

MANY is a workload of many shallow samples and DEEP one of a few deep samples, both paired gzip FASTQ. Each
is a sheet, or a directory with samples.tsv; a host.fa* beside the sheet is excluded as the host.
workloads.py simulates both. A row whose peer is not installed is reported as skipped.
"""

import argparse
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path

from harness import (
    GEOINDEX,
    THREADS,
    Measurement,
    build_index,
    create_workspace,
    get_directory_bytes,
    get_host_flags,
    print_header,
    print_row,
    read_references,
    run_command,
    run_concurrently,
    run_geoindex,
    split_samples,
    time_alternately,
    write_pooled_reads,
    write_sheet,
)

MASH_SKETCH = ("mash", "sketch", "-r", "-k", 24, "-s", 10000, "-o")
SYLPH_SKETCH = (
    "import sys, dnaio, pysylph;"
    "mates = [(read.sequence for read in dnaio.open(path)) for path in sys.argv[1:]];"
    "pysylph.Sketcher().sketch_paired('sample', *mates)"
)
SHORT_JOB_REPEAT_FACTOR = 5


@dataclass(frozen=True)
class Ratio:
    """A time against a peer's, both in seconds. `target` is the largest acceptable ratio."""

    job: str
    seconds: float
    peer: str
    peer_seconds: float
    target: float | None

    def format_cells(self) -> list[str]:
        ratio = self.seconds / self.peer_seconds
        peer = [self.peer, f"{self.peer_seconds:.2f} s", f"{ratio:.2f}"]
        return [self.job, f"{self.seconds:.2f} s", *peer, *format_verdict(ratio, self.target)]


@dataclass(frozen=True)
class Amount:
    """A measurement that has no peer. `target` is its largest acceptable value."""

    job: str
    value: float
    unit: str
    target: float

    def format_cells(self) -> list[str]:
        verdict = format_verdict(self.value, self.target, f" {self.unit}")
        return [self.job, f"{self.value:.3g} {self.unit}", "", "", "", *verdict]


type Rows = Iterator[Ratio | Amount]


def format_verdict(value: float, target: float | None, unit: str = "") -> list[str]:
    return ["", ""] if target is None else [f"≤ {target:g}{unit}", "yes" if value <= target else "**no**"]


class Workload:
    """A sheet, with the files and timings that several rows share."""

    def __init__(self, path: Path, directory: Path, repeat_count: int) -> None:
        self.sheet = path / "samples.tsv" if path.is_dir() else path
        self.name, self.samples = self.sheet.absolute().parent.name, read_references(self.sheet)
        self.directory, self.repeat_count = directory, repeat_count
        directory.mkdir()

    @cached_property
    def empty_index(self) -> Path:
        build_index(self.directory / "empty", "--init", *get_host_flags(self.sheet))
        return self.directory / "empty"

    @cached_property
    def filter_flags(self) -> list[object]:
        """The flags for a host filter that is already built."""
        return [part for path in self.empty_index.glob("filters/*.filter") for part in ("--exclude", path)]

    def build(self, name: str, *flags: object) -> Measurement:
        return build_index(self.directory / name, self.sheet, *self.filter_flags, *flags)

    @cached_property
    def timed_index(self) -> tuple[Path, float]:
        """The index with default settings, and the seconds that its build took."""
        return self.directory / "index", time_alternately(self.repeat_count, partial(self.build, "index"))[0]

    @cached_property
    def timed_sketches(self) -> tuple[list[Path], float]:
        """Mash's sketch of each sample, and the seconds that they all took."""
        paths = [self.directory / f"{index}.msh" for index in range(len(self.samples))]
        commands = [(*MASH_SKETCH, path, *x.paths) for path, x in zip(paths, self.samples, strict=True)]
        return paths, time_alternately(self.repeat_count, partial(run_concurrently, commands))[0]

    @property
    def index(self) -> Path:
        return self.timed_index[0]

    @property
    def build_seconds(self) -> float:
        return self.timed_index[1]

    @property
    def mash_seconds(self) -> float:
        return self.timed_sketches[1]

    @cached_property
    def joined_reads(self) -> list[Path]:
        """All samples as one: an R1 and an R2 of concatenated gzip members."""
        paths = [self.directory / f"joined_R{mate}.fastq.gz" for mate in (1, 2)]
        for mate, path in enumerate(paths):
            with path.open("wb") as file:
                file.writelines(lane[mate].read_bytes() for sample in self.samples for lane in sample.lanes)
        return paths


@dataclass
class Benchmark:
    """Each `measure_NAME` method yields the rows that `--only NAME` selects."""

    many: Workload
    deep: Workload
    amplicons: Workload | None
    directory: Path
    repeat_count: int
    scale: float

    def scale_count(self, count: int) -> int:
        return max(round(count * self.scale), 2)

    @cached_property
    def query_reads(self) -> list[Path]:
        return write_pooled_reads(self.many.samples, self.scale_count(1_000_000), self.directory / "query")

    def write_small_sheet(self, count: int, label_count: int) -> Path:
        samples = split_samples(self.many.samples, count, 100, label_count, self.directory / "small")
        if len(samples) < count:
            raise SystemExit(f"{self.many.sheet} has too few reads for {count:,} samples of 100 reads.")
        return write_sheet(self.directory / f"small-{count}.tsv", samples)

    def time_add(self, index: Path, sheet: Path) -> float:
        """Time adding the last sample of `sheet` to `index`, from which it is first removed."""
        sample = read_references(sheet)[-1]
        one_sample_sheet = write_sheet(self.directory / "one.tsv", [sample])

        def add_sample() -> Measurement:
            run_geoindex("remove-samples", index, sample.name)
            return run_geoindex("add-samples", index, one_sample_sheet)

        return time_alternately(self.repeat_count, add_sample)[0]

    def measure_encode(self) -> Rows:
        reads, output = self.deep.joined_reads, self.directory / "joined.h5"
        measurements = []

        def encode_sample() -> Measurement:
            output.unlink(missing_ok=True)
            arguments = self.deep.empty_index, *reads, "-o", output, "--threads", 1
            measurements.append(run_geoindex("encode-sample", *arguments))
            return measurements[-1]

        seconds, sylph_seconds, igzip_seconds = time_alternately(
            self.repeat_count,
            encode_sample,
            partial(run_command, sys.executable, "-c", SYLPH_SKETCH, *reads),
            partial(run_command, "sh", "-c", 'igzip -dc "$@" > /dev/null', "sh", *reads),
        )
        job = f"`encode-sample`, {self.deep.name} as one sample, one thread"
        yield Ratio(job, seconds, "sylph's sketching (pysylph, dnaio)", sylph_seconds, 0.9)
        yield Ratio("The same", seconds, "`igzip -d`", igzip_seconds, None)
        yield Amount("Its peak memory", max(result.gigabytes for result in measurements), "GB", 1)

    def measure_build_deep(self) -> Rows:
        deep = self.deep
        yield Ratio(
            f"`build-index`, {deep.name}", deep.build_seconds, "`mash sketch`", deep.mash_seconds, 0.4
        )

    def measure_build_many(self) -> Rows:
        many = self.many
        yield Ratio(
            f"`build-index`, {many.name}", many.build_seconds, "`mash sketch`", many.mash_seconds, 0.7
        )

    def measure_size(self) -> Rows:
        if self.amplicons:
            yield Amount(
                f"Index of {self.amplicons.name}", get_directory_bytes(self.amplicons.index) / 1e6, "MB", 50
            )
        yield Amount(f"Index of {self.many.name}", get_directory_bytes(self.many.index) / 1e9, "GB", 1)

    def measure_evaluate(self) -> Rows:
        for workload in filter(None, (self.amplicons, self.many)):
            (seconds,) = time_alternately(
                self.repeat_count, partial(run_geoindex, "evaluate", workload.index)
            )
            yield Ratio(
                f"`evaluate`, {workload.name}", seconds, "its own `build-index`", workload.build_seconds, 3
            )

    def measure_query(self) -> Rows:
        many, sketch = self.many, self.directory / "query"
        query = partial(run_geoindex, "query-sample", many.index, *self.query_reads)
        run_command("mash", "paste", many.directory / "all", *many.timed_sketches[0])
        sketch_seconds, distance_seconds = time_alternately(
            self.repeat_count,
            partial(run_command, *MASH_SKETCH, sketch, *self.query_reads),
            partial(run_command, "mash", "dist", many.directory / "all.msh", f"{sketch}.msh"),
        )
        seconds, full_seconds = time_alternately(
            2 * self.repeat_count, query, partial(query, "--sources", "--explain")
        )
        job = f"`query-sample`, {self.scale_count(1_000_000):,} pairs, against {many.name}"
        yield Ratio(job, seconds, "`mash sketch` + `mash dist`", sketch_seconds + distance_seconds, 0.25)
        yield Ratio("The same with `--sources --explain`", full_seconds, "the plain query", seconds, 1.5)

    def measure_start_up(self) -> Rows:
        index, reads = self.many.index, write_pooled_reads(self.many.samples, 1000, self.directory / "few")[0]
        for job, arguments, modules in (
            ("`query-sample`, 1,000 reads", ("query-sample", index, reads), "numpy, numba, duckdb, h5py"),
            ("`--help`", ("--help",), "duckdb"),
            ("`sql`", ("sql", index, "SELECT sample, label, score FROM predictions LIMIT 10"), "duckdb"),
            ("`info`", ("info", index), "duckdb"),
        ):
            seconds, peer_seconds = time_alternately(
                SHORT_JOB_REPEAT_FACTOR * self.repeat_count,
                partial(run_geoindex, *arguments),
                partial(run_command, sys.executable, "-c", f"import {modules}"),
            )
            yield Ratio(job, seconds, f"`import {modules}`", peer_seconds, 2)

    def measure_add_many(self) -> Rows:
        many = self.many
        seconds = self.time_add(many.index, many.sheet)
        yield Ratio(
            f"`add-samples`, one to {many.name}", seconds, "`mash sketch` of all", many.mash_seconds, 0.1
        )

    def measure_add_small(self) -> Rows:
        count, index = self.scale_count(1000), self.directory / "small-index"
        sheet = self.write_small_sheet(count + 1, 20)
        (build_seconds,) = time_alternately(self.repeat_count, partial(build_index, index, sheet))
        job = f"`add-samples`, one to {count:,} samples of 100 reads"
        yield Ratio(job, self.time_add(index, sheet), "its own `build-index`", build_seconds, 0.2)

    def measure_exact_kmers(self) -> Rows:
        deep, commands = self.deep, []
        for index, sample in enumerate(deep.samples):
            (directory := deep.directory / f"kmc{index}").mkdir()
            (directory / "files").write_text("".join(f"{path}\n" for path in sample.paths))
            commands.append(
                ("kmc", "-k24", "-ci4", "-t1", "-m4", f"@{directory}/files", directory / "db", directory)
            )
        seconds, peer_seconds = time_alternately(
            self.repeat_count,
            partial(deep.build, "exact", "--exact-kmers"),
            partial(run_concurrently, commands),
        )
        yield Ratio(
            f"`build-index --exact-kmers`, {deep.name}", seconds, "`kmc -k24 -ci4`", peer_seconds, 0.5
        )

    def measure_references(self) -> Rows:
        count, index = self.scale_count(2000), self.directory / "large-index"
        small, large = (build_index(index, self.write_small_sheet(n, 200)) for n in (count, 10 * count))
        label_count = min(len(self.many.samples), 200)
        job = f"`build-index`, {10 * count:,} references of 100 reads, {label_count} labels"
        yield Ratio(job, large.seconds, f"the build of {count:,}", small.seconds, 15)
        yield Amount("Its peak memory", large.gigabytes, "GB", 12)
        shutil.rmtree(index)

    def measure_compilation(self) -> Rows:
        empty_cache = "env", f"NUMBA_CACHE_DIR={self.directory / 'kernels'}"
        cold_seconds, warm_seconds = (self.run_small_job(*prefix) for prefix in (empty_cache, ()))
        yield Amount("Compilation in a first build and query", cold_seconds - warm_seconds, "s", 30)

    def measure_merging(self) -> Rows:
        deep = self.deep
        flash = "flash", "-M", 150, "-O", "-t", THREADS, "-d", deep.directory / "flash"
        peer_seconds = sum(run_command(*flash, *lane).seconds for x in deep.samples for lane in x.lanes)
        seconds = self.time_difference(partial(deep.build, "other", "--no-merge"))
        yield Ratio(
            f"Pair merging, extra time on {deep.name}", seconds, "`flash -M 150 -O`", peer_seconds, 0.05
        )

    def measure_host_removal(self) -> Rows:
        deep, database = self.deep, self.directory / "bowtie"
        if host_flags := get_host_flags(deep.sheet):
            run_command("bowtie2-build", "--threads", THREADS, host_flags[1], database)
            first, second = deep.joined_reads
            bowtie = "bowtie2", "--sensitive-local", "-p", THREADS, "-x", database, "-S", "/dev/null"
            peer_seconds = run_command(*bowtie, "-1", first, "-2", second).seconds
            seconds = self.time_difference(partial(build_index, deep.directory / "other", deep.sheet))
            job = f"Host removal, extra time on {deep.name}"
            yield Ratio(job, seconds, "`bowtie2 --sensitive-local`", peer_seconds, 0.05)

    def time_difference(self, reduced_build: Callable[[], Measurement]) -> float:
        """Return the seconds that the default build of DEEP takes beyond `reduced_build`."""
        repeat_count = SHORT_JOB_REPEAT_FACTOR * self.repeat_count
        full, reduced = time_alternately(repeat_count, partial(self.deep.build, "other"), reduced_build)
        return full - reduced

    def run_small_job(self, *prefix: object, query_flags: Sequence[object] = ()) -> float:
        """Build and query an index of a dozen samples, with `prefix` before each command. Return seconds."""
        samples, index = self.many.samples, self.directory / "dozen"
        sheet = write_sheet(self.directory / "dozen.tsv", samples[:6] + samples[6:][-6:])
        shutil.rmtree(index, ignore_errors=True)
        commands = (
            ("build-index", index, sheet, *self.many.filter_flags),
            ("query-sample", index, *samples[0].paths, *query_flags),
        )
        return sum(run_command(*prefix, GEOINDEX, *command).seconds for command in commands)


PEERS_BY_ROW = {
    "encode": ["pysylph", "dnaio", "igzip"],
    "build_deep": ["mash"],
    "build_many": ["mash"],
    "size": [],
    "evaluate": [],
    "query": ["mash"],
    "start_up": [],
    "add_many": ["mash"],
    "add_small": [],
    "exact_kmers": ["kmc"],
    "references": [],
    "compilation": [],
    "merging": ["flash"],
    "host_removal": ["bowtie2"],
}
OPTIONAL_ROWS = ("merging", "host_removal")
"""Run only when named, as their peers take many minutes."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("many", type=Path, metavar="MANY")
    parser.add_argument("deep", type=Path, metavar="DEEP")
    parser.add_argument("--amplicons", type=Path, help="a small workload, for `evaluate` and the index size")
    default_rows = [name for name in PEERS_BY_ROW if name not in OPTIONAL_ROWS]
    help_text = f"default: all but {' and '.join(OPTIONAL_ROWS)}"
    parser.add_argument("--only", nargs="+", choices=PEERS_BY_ROW, default=default_rows, help=help_text)
    parser.add_argument(
        "--repeats", type=int, default=1, help="a time is the best of this many runs, or more"
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of the derived inputs")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    with create_workspace() as directory:
        many, deep, amplicons = (
            path and Workload(path, directory / name, args.repeats)
            for name, path in (("many", args.many), ("deep", args.deep), ("amplicons", args.amplicons))
        )
        benchmark = Benchmark(many, deep, amplicons, directory, args.repeats, args.scale)
        benchmark.run_small_job(query_flags=["--sources", "--explain"])  # compiles the kernels
        print_header("Job", "geoindex", "Peer", "Peer's time", "Ratio", "Target", "Met")
        for name in (name for name in PEERS_BY_ROW if name in args.only):
            if missing := [
                peer for peer in PEERS_BY_ROW[name] if not (shutil.which(peer) or find_spec(peer))
            ]:
                print(f"Skipped {name}: {', '.join(missing)} is not installed.", file=sys.stderr)
                continue
            for row in getattr(benchmark, f"measure_{name}")():
                print_row(*row.format_cells())


if __name__ == "__main__":
    main()
