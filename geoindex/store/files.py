"""File operations: atomic writes, checksums, cache keys, and checks on an output path."""

import json
import mmap
import os
import re
import shutil
import stat
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakSet

from xxhash import xxh3_128, xxh3_128_hexdigest

from geoindex.errors import GeoindexError
from geoindex.reads.sources import STDIN
from geoindex.samples.paths import is_stream_path

if TYPE_CHECKING:
    from tempfile import TemporaryDirectory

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


def map_file(path: Path) -> mmap.mmap:
    """Return a mapping, which keeps the file readable after its deletion and takes no file descriptor."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ, trackfd=False)
    finally:
        os.close(descriptor)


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


def compute_file_key(paths: Sequence[Path], context: object) -> str:
    """Return 32 hex digits that change with `context`, and whenever a file is written, replaced or copied.

    No file is read. Users cannot set the inode or the change time, and moving a directory alters neither.
    A stream or a missing file never has the same key twice.
    """
    try:
        states = [path.stat() for path in paths]
    except OSError:
        return uuid.uuid4().hex
    if STDIN in paths or not all(stat.S_ISREG(state.st_mode) for state in states):
        return uuid.uuid4().hex
    identities = [(state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states]
    return xxh3_128_hexdigest(json.dumps([[path.name for path in paths], identities, context]).encode())


_INDEX_PARTS = ("samples", "filters", "builds", "CURRENT", "GEOINDEX", "write.lock")
_HEAD_BYTES = 4096
_GZIP_WINDOW_BITS = 31


def check_output_location(path: Path, inputs: Iterable[Path], index: Path) -> None:
    """Raise unless `path` can be a regular file that is none of `inputs` and no part of `index`."""
    exists = path_exists(path)
    if path.is_dir() or not path.absolute().parent.is_dir():
        cause = "it is a directory" if path.is_dir() else f"the directory {path.parent} does not exist"
        raise GeoindexError(f"{path} cannot be written: {cause}.")
    if is_stream_path(path) or (exists and not path.is_file()):
        raise GeoindexError(f"{path} cannot be written: it is a stream or a device, not a file.")
    input_paths = (Path("/dev/stdin") if other == STDIN else other for other in inputs)
    if exists and any(other.exists() and path.samefile(other) for other in input_paths):
        raise GeoindexError(f"{path} is also an input, and will not be overwritten.")
    check_outside_index(path, index)


def check_outside_index(path: Path, index: Path) -> None:
    if any(path.resolve().is_relative_to(index.resolve() / part) for part in _INDEX_PARTS):
        raise GeoindexError(f"{path} is part of the index, and will not be overwritten.")


def check_output(
    path: Path, inputs: Iterable[Path], index: Path, signature: re.Pattern[bytes] | None = None
) -> None:
    """Raise unless `path` is new, empty, or an earlier output of the same kind. Call it before the work.

    An earlier output is recognised by `signature`, which is searched for in its first bytes, gunzipped.
    """
    check_output_location(path, inputs, index)
    head = read_head(path, _HEAD_BYTES) if path_exists(path) else b""
    if not head:
        return
    with suppress(zlib.error):
        head = zlib.decompressobj(_GZIP_WINDOW_BITS).decompress(head, _HEAD_BYTES)
    if not (signature and signature.search(head)):
        raise GeoindexError(
            f"{path} exists and is not an earlier output of this kind, so it will not be overwritten. "
            "Is the name of the output missing?"
        )


_directories: WeakSet[TemporaryDirectory[str]] = WeakSet()


def create_temporary_directory(parent: Path | None) -> TemporaryDirectory[str]:
    """The directory is deleted with the returned object, or by `delete_temporary_directories`."""
    from tempfile import TemporaryDirectory

    _directories.add(
        directory := TemporaryDirectory(prefix="geoindex-", dir=parent, ignore_cleanup_errors=True)
    )
    return directory


def delete_temporary_directories() -> None:
    for directory in list(_directories):
        directory.cleanup()
