"""Atomic writes, syncs and checksums of files."""

import mmap
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xxhash import xxh3_128

from geoindex.errors import GeoindexError

PARTIAL_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
"""The name under which `atomic_write` has a file written."""
HEADER_MAGIC = b"geoindex xxh3-128 "
"""The first bytes of every HDF5 file that geoindex writes."""
_CHECKSUM_WINDOW_BYTES = 1 << 27


class CorruptFileError(GeoindexError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged: {cause}.")


class WriteError(GeoindexError):
    """A failed write. It is never the fault of a sample, so `--skip-bad` does not apply."""


def _get_mode(path: Path) -> int:
    """Return 0 if `path` is absent. pathlib would also report an inaccessible path as absent."""
    try:
        return path.stat().st_mode
    except FileNotFoundError, NotADirectoryError:
        return 0
    except OSError as error:
        raise GeoindexError(f"{path} cannot be accessed: {format_os_error(error)}.") from error


def path_exists(path: Path) -> bool:
    return _get_mode(path) != 0


def is_regular_file(path: Path) -> bool:
    return stat.S_ISREG(_get_mode(path))


def read_head(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_partial_path(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}.partial")


@contextmanager
def atomic_write(path: Path, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block succeeds.

    With `sync` False, the caller must sync the file before anything depends on it.
    """
    partial = make_partial_path(path)
    try:
        try:
            yield partial
            if sync:
                sync_path(partial)
            partial.replace(path)
        except BaseException:
            if partial.exists():
                partial.unlink()
            raise
    except OSError as error:
        raise WriteError(f"{path} cannot be written: {format_os_error(error)}.") from error


def copy_atomically(source: Path, target: Path, sync: bool = True) -> None:
    with atomic_write(target, sync) as partial:
        shutil.copyfile(source, partial)


def format_os_error(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno else str(error)


def compute_file_checksum(path: Path, start: int = 0, stop: int | None = None) -> str:
    """Return the XXH3-128 of the bytes from `start` to `stop`, or to the end of the file.

    The file is mapped in large windows, so that a background thread seldom needs the GIL.
    """
    digest = xxh3_128()
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        stop = size if stop is None else min(stop, size)
        for offset in range(start - start % mmap.ALLOCATIONGRANULARITY, stop, _CHECKSUM_WINDOW_BYTES):
            length = min(_CHECKSUM_WINDOW_BYTES, stop - offset)
            with mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=offset) as window:
                digest.update(memoryview(window)[max(start - offset, 0) :])
    return digest.hexdigest()
