"""Helpers for the tests that build and update indexes."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from simulate import CITIES, Survey, write_sheet

from geoindex import Index, Settings
from geoindex.methods.registry import METHODS
from geoindex.reads import records

SETTINGS = Settings(signature_k=3, order=3, depth=2, keep_signatures=50, min_count=1)
FLAGS = ["--signature-k", 3, "--order", 3, "--depth", 2, "--keep-signatures", 50, "--min-count", 1]
COMMAND = [sys.executable, "-m", "geoindex"]


@dataclass
class SmallDataset:
    """Nine references that are indexed in a moment. `rows[:6]` have two of each label."""

    directory: Path

    def __post_init__(self) -> None:
        self.survey = Survey(self.directory, species=8, genome_length=1000)
        cities = list(CITIES)[:3]
        self.rows = [self.survey.write_sample(f"ref{number}", cities[number % 3], 100) for number in range(9)]
        self.swab = self.get_reads(self.survey.write_sample("swab", cities[0], 100))

    @staticmethod
    def get_reads(row: dict) -> list[Path]:
        return [row["reads1"], row["reads2"]]

    def write_sheet(self, rows: list[dict]) -> Path:
        return write_sheet(self.directory / f"sheet{len(list(self.directory.glob('*.tsv')))}.tsv", rows)

    def build_index(self, name: str, rows: list[dict], **options) -> Index:
        return Index.build(self.directory / name, self.write_sheet(rows), **{"settings": SETTINGS, **options})

    def get_answers(self, path: Path) -> list:
        """Return the rows of `samples` and each method's answer for the swab, without recording them."""
        index = Index.open(path, results=self.directory / "external.duckdb")
        answers = (index.query(self.swab, method=method)[0] for method in METHODS)
        return [
            list(index.sql("SELECT * EXCLUDE (lanes, digest, checksums) FROM samples ORDER BY position")),
            *((answer.call, answer.ranking, answer.neighbours) for answer in answers),
        ]


@contextmanager
def track_opened_files() -> Iterator[set[Path]]:
    """The read files that this process opens within the block."""
    opened, open_bytes = set(), records.open_bytes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "open_bytes", lambda path: opened.add(path) or open_bytes(path))
        yield opened


def start_command(*arguments, prefix=(), **options) -> subprocess.Popen:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*prefix, *COMMAND, *map(str, arguments)], **(pipes | options))


def assert_no_unused_files(index: Index) -> None:
    """Every file is valid, and there is none that the current build does not use."""
    assert index.info(verify=True)[0]["files_verified"]
    used = {f"{row['digest']}.h5" for row in index.sql("SELECT digest FROM samples")}
    assert {path.name for path in (index.path / "samples").iterdir()} == used
    assert len(list((index.path / "builds").iterdir())) == 1


def read_column(index: Index, name: str) -> dict:
    return {row["sample"]: row["value"] for row in index.sql(f"SELECT sample, {name} AS value FROM samples")}


def truncate_file(path: Path) -> bytes:
    """Remove the second half of the file, and return its original bytes."""
    original = path.read_bytes()
    path.write_bytes(original[: len(original) // 2])
    return original


def flip_bit(path: Path, offset: int) -> None:
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)
