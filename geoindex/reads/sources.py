"""The files that reads come from."""

from dataclasses import dataclass
from pathlib import Path

STDIN = Path("-")

type Lane = tuple[Path, ...]
"""One file of single or interleaved reads, or an R1 and an R2 file. Paths are absolute, or STDIN."""


@dataclass(frozen=True)
class Source:
    """A file that was read, and the xxh3-128 of its decompressed bytes: None if it was salvaged."""

    file: str
    checksum: str | None


def format_source_name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)
