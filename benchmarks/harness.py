"""Timing whole processes, deriving workloads from any sheet, and printing Markdown tables."""

import csv
import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import batched, cycle, islice
from pathlib import Path

from xopen import xopen

from geoindex.runtime.threads import get_usable_thread_count
from geoindex.samples.sample import Sample
from geoindex.samples.sheets import read_sheet

GEOINDEX = str(Path(sys.executable).with_name("geoindex"))
THREADS = get_usable_thread_count()
_LAUNCHER = (
    "import os, subprocess, sys, time; start = time.perf_counter();"
    "_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0);"
    "print('', time.perf_counter() - start, usage.ru_maxrss, file=sys.stderr); sys.exit(bool(status))"
)

type Command = Sequence[object]


@dataclass(frozen=True)
class Measurement:
    """The wall time, peak resident memory and standard output of a process."""

    seconds: float
    gigabytes: float
    output: str


def run_command(*command: object) -> Measurement:
    """Measure `command` from a small launcher process, since a child inherits its parent's peak memory."""
    process = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)], capture_output=True, text=True
    )
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{process.stderr}")
    seconds, kilobytes = process.stderr.split()[-2:]
    return Measurement(float(seconds), int(kilobytes) * 1024 / 1e9, process.stdout)


def run_geoindex(*arguments: object) -> Measurement:
    return run_command(GEOINDEX, *arguments)


def fetch_rows(*arguments: object) -> list[dict]:
    """Run geoindex and parse its JSON output."""
    return json.loads(run_geoindex(*arguments, "--format", "json").output)


def build_index(index: Path, *arguments: object) -> Measurement:
    """Delete `index` and build it, since a rerun would reuse the encoded samples."""
    shutil.rmtree(index, ignore_errors=True)
    return run_geoindex("build-index", index, *arguments)


def run_concurrently(commands: Iterable[Command]) -> float:
    """Return the wall time in seconds of all `commands`, run `THREADS` at a time."""
    start = time.perf_counter()
    with ThreadPoolExecutor(THREADS) as pool:
        run_checked = partial(subprocess.run, check=True, capture_output=True)
        list(pool.map(run_checked, ([str(part) for part in command] for command in commands)))
    return time.perf_counter() - start


def time_alternately(repeat_count: int, *jobs: Callable[[], Measurement | float]) -> list[float]:
    """Return the minimum seconds of each job. They alternate, so that load on the host affects all alike."""
    rounds = [[getattr(result := job(), "seconds", result) for job in jobs] for _ in range(repeat_count)]
    return [min(seconds) for seconds in zip(*rounds, strict=True)]


def get_directory_bytes(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def read_references(sheet: Path) -> list[Sample]:
    return [sample for sample in read_sheet(sheet, labelled=True) if not sample.control]


def get_host_flags(sheet: Path) -> list[object]:
    """Return the `--exclude` flag for the host.fa* beside `sheet`, if there is one."""
    return [part for path in sorted(sheet.parent.glob("host.fa*"))[:1] for part in ("--exclude", path)]


def write_sheet(path: Path, samples: Iterable[Sample]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter="\t")
        writer.writerow(["sample", "label", "reads1", "reads2"])
        writer.writerows([sample.name, sample.label, *lane] for sample in samples for lane in sample.lanes)
    return path


def _iterate_lines(paths: Iterable[Path]) -> Iterator[bytes]:
    for path in paths:
        with xopen(path, "rb", threads=0) as file:
            yield from file


def write_pooled_reads(samples: Sequence[Sample], fragment_count: int, stem: Path) -> list[Path]:
    """Write the first `fragment_count` fragments of the samples' FASTQ files, repeated if too few."""
    lanes = [lane for sample in samples for lane in sample.lanes]
    paths = [stem.with_name(f"{stem.name}_R{mate + 1}.fastq.gz") for mate in range(len(lanes[0]))]
    for mate, path in enumerate(paths):
        lines = islice(_iterate_lines(cycle([lane[mate] for lane in lanes])), 4 * fragment_count)
        with xopen(path, "wb", compresslevel=2) as file:
            file.writelines(map(b"".join, batched(lines, 4096, strict=False)))
    return paths


def split_samples(
    samples: Sequence[Sample], count: int, read_count: int, label_count: int, directory: Path
) -> list[Sample]:
    """Cut the samples' R1 files into `count` samples of `read_count` reads, in `label_count` labels.

    The pieces of one sample share a label. There are fewer than `count` if the reads run out.
    """
    directory.mkdir(exist_ok=True)
    pieces: list[Sample] = []
    # Small files go first, so that the larger ones make up for them.
    for source_index, sample in enumerate(sorted(samples, key=lambda sample: sample.paths[0].stat().st_size)):
        quota = math.ceil((count - len(pieces)) / (len(samples) - source_index))
        chunks = batched(_iterate_lines(lane[0] for lane in sample.lanes), 4 * read_count, strict=False)
        for lines in islice(chunks, quota):
            name = f"s{len(pieces)}"
            with xopen(path := directory / f"{name}.fastq.gz", "wb", threads=0) as file:
                file.write(b"".join(lines))
            pieces.append(Sample(name, ((path,),), f"label{source_index % label_count}"))
    return pieces


@contextmanager
def create_workspace() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="geoindex-benchmark-") as directory:
        yield Path(directory)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))
