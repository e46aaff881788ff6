"""The directory of an index: its paths, its manifest, and the deletion of files that it no longer uses."""

import json
import re
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
from xxhash import xxh3_128_hexdigest

from geoindex.errors import GeoindexError
from geoindex.runtime.codec import from_stored, to_stored
from geoindex.store.files import (
    HEADER_MAGIC,
    PARTIAL_NAME,
    CorruptFileError,
    atomic_write,
    compute_file_checksum,
    is_regular_file,
    read_head,
    sync_path,
)

FORMAT = 3
CATALOG = "catalog.duckdb"
TABLE_FILE = "table.h5"
"""In a build of abundance tables, holds every sample in place of the files in samples/."""
_MARKER = "GEOINDEX"
_BUILD_ID = re.compile(r"\d{6}-[0-9a-f]{8}")


def check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise GeoindexError(
            f"{path} has format version {version}, newer than this geoindex reads ({FORMAT}). Upgrade it."
        )


@dataclass(frozen=True)
class BuildManifest:
    """The content of the file CURRENT."""

    build_id: str = field(metadata={"key": "build"})
    checksums: Mapping[str, str]
    """`size:checksum` of each file of the build that does not hold its own checksum."""
    model_files: Sequence[str] = ()
    """Every HDF5 file of the build. Format 1 lists them in `checksums`."""
    model_version: int | None = None
    format: int = FORMAT

    def is_up_to_date(self, model_version: int) -> bool:
        return (self.format, self.model_version) == (FORMAT, model_version)


def _compute_manifest_checksum(document: Mapping[str, Any]) -> str:
    stored = {key: value for key, value in document.items() if key not in ("format", "seal")}
    return xxh3_128_hexdigest(json.dumps([document["format"], stored]).encode())[:16]


@dataclass(frozen=True)
class IndexDirectory:
    root: Path
    build_root: Path | None = None
    """Holds the manifest and the builds in place of `root`, for an index that is migrated but read-only."""

    @property
    def samples(self) -> Path:
        return self.root / "samples"

    @property
    def filters(self) -> Path:
        return self.root / "filters"

    @property
    def builds(self) -> Path:
        return (self.build_root or self.root) / "builds"

    @property
    def results(self) -> Path:
        return self.root / "results.duckdb"

    @property
    def manifest_path(self) -> Path:
        return (self.build_root or self.root) / "CURRENT"

    def get_sample_path(self, digest: str) -> Path:
        return self.samples / f"{digest}.h5"

    def read_manifest(self) -> BuildManifest:
        if not is_regular_file(self.manifest_path):
            if (self.root / _MARKER).exists():
                raise GeoindexError(f"{self.root} has no finished build. Run build-index on it again.")
            state = "is not a geoindex index" if self.root.exists() else "does not exist"
            raise GeoindexError(f"{self.root} {state}.")
        try:
            document = json.loads(self.manifest_path.read_bytes())
            check_format(self.root, document["format"])
            if document["seal"] != _compute_manifest_checksum(document):
                raise ValueError("its checksum does not match")
        except (ValueError, KeyError, TypeError) as error:
            raise CorruptFileError(self.manifest_path, error) from error
        return from_stored(BuildManifest, document)

    def get_switch_time_ns(self) -> int:
        """Return the file system's time at which the current build became current."""
        return self.manifest_path.stat().st_mtime_ns

    def create(self) -> None:
        """Make the directory, or use an empty one. An empty file marks it as an index from the start."""
        is_in_use = self.root.exists() and (not self.root.is_dir() or any(self.root.iterdir()))
        if is_in_use and not is_regular_file(self.root / _MARKER):
            raise GeoindexError(f"{self.root} exists and is not a geoindex index. Choose another path.")
        if not is_in_use:
            self.root.mkdir(parents=True, exist_ok=True)
            (self.root / _MARKER).touch()

    def create_subdirectories(self) -> None:
        for directory in (self.samples, self.filters, self.builds):
            directory.mkdir(exist_ok=True)

    def list_build_ids(self) -> list[str]:
        return [path.name for path in self.builds.glob("*/") if _BUILD_ID.fullmatch(path.name)]

    def create_build_directory(self) -> Path:
        """Ids increase, so that a replaced build can be distinguished from an unfinished one."""
        numbers = [int(build_id[:6]) for build_id in self.list_build_ids()]
        directory = self.builds / f"{max(numbers, default=0) + 1:06d}-{uuid.uuid4().hex[:8]}"
        directory.mkdir(parents=True)
        return directory

    def set_current_build(self, manifest: BuildManifest) -> None:
        """Sync the build's files, then replace the manifest. Samples and filters must be synced already."""
        directory = self.builds / manifest.build_id
        parents = [self.builds] if self.build_root else [self.builds, self.samples, self.filters]
        for path in (*directory.iterdir(), directory, *parents):
            sync_path(path)
        document = to_stored(manifest)
        document["seal"] = _compute_manifest_checksum(document)
        with atomic_write(self.manifest_path) as partial:
            partial.write_text(json.dumps(document, indent=1))
        sync_path(self.manifest_path.parent)


def make_missing_file_error(layout: IndexDirectory, error: FileNotFoundError) -> CorruptFileError:
    return CorruptFileError(layout.root, f"{error.filename} is missing")


def open_current_build[Result](layout: IndexDirectory, opener: Callable[[BuildManifest], Result]) -> Result:
    """Call `opener` with the current manifest, and again if it fails because that build was replaced."""
    while True:
        manifest = layout.read_manifest()
        try:
            return opener(manifest)
        except (OSError, RuntimeError, GeoindexError, duckdb.Error) as error:
            if layout.read_manifest() != manifest:
                continue
            if isinstance(error, FileNotFoundError):
                raise make_missing_file_error(layout, error) from error
            raise


def verify_build_file(layout: IndexDirectory, manifest: BuildManifest, name: str) -> Path:
    """Check a file against its entry in `manifest.checksums`, and return its path."""
    path = layout.builds / manifest.build_id / name
    if compute_fingerprint(path) != manifest.checksums[name]:
        raise CorruptFileError(path, "its checksum does not match")
    return path


def compute_fingerprint(path: Path) -> str:
    return f"{path.stat().st_size}:{compute_file_checksum(path)}"


SAMPLE_NAME = re.compile(r"[0-9a-f]{32}\.h5")
_BUILD_FILE_NAME = re.compile(rf"{re.escape(CATALOG)}\.wal|level-\d+\.hnsw|{PARTIAL_NAME.pattern}")
"""The files of a build, of any format, besides its catalog and its HDF5 files."""
_FILTER_LIST = "written-filters.json"
"""Until the next cleanup, lists the filters that geoindex wrote. A user's copy of one would look the same."""


def _has_geoindex_header(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and read_head(path, len(HEADER_MAGIC)) == HEADER_MAGIC


def list_written_filters(layout: IndexDirectory) -> list[str]:
    try:
        return json.loads((layout.root / _FILTER_LIST).read_bytes())
    except FileNotFoundError, ValueError:
        return []


def record_written_filters(layout: IndexDirectory, names: Iterable[str]) -> None:
    """Allow `delete_unlisted_files` to delete the files `names` in filters/."""
    recorded_names = list_written_filters(layout)
    if new_names := [name for name in names if name not in recorded_names]:
        with atomic_write(layout.root / _FILTER_LIST) as partial:
            partial.write_text(json.dumps(recorded_names + new_names))


def delete_partial_files(layout: IndexDirectory) -> None:
    """Delete what interrupted writes left. The caller holds the write lock."""
    for directory in (layout.samples, layout.filters):
        for path in directory.glob(".*.partial"):
            if PARTIAL_NAME.fullmatch(path.name):
                path.unlink(missing_ok=True)


def delete_build(directory: Path) -> None:
    """Delete the catalog last: `has_interrupted_cleanup` looks for it. The directory may hold other files."""
    with suppress(OSError):
        for path in directory.iterdir():
            if _BUILD_FILE_NAME.fullmatch(path.name) or (path.suffix == ".h5" and _has_geoindex_header(path)):
                path.unlink()
        (directory / CATALOG).unlink(missing_ok=True)
        directory.rmdir()


def delete_other_builds(layout: IndexDirectory, current_id: str) -> None:
    for build_id in layout.list_build_ids():
        if build_id != current_id:
            delete_build(layout.builds / build_id)


def has_interrupted_cleanup(layout: IndexDirectory, current_id: str) -> bool:
    older_ids = (build_id for build_id in layout.list_build_ids() if build_id < current_id)
    return any((layout.builds / build_id / CATALOG).exists() for build_id in older_ids)


def delete_unlisted_files(
    layout: IndexDirectory,
    current_id: str,
    used_names: Collection[str],
    replaced_paths: Iterable[Path] = (),
) -> None:
    """Delete the samples and filters that are not in `used_names`, and then every other build.

    `replaced_paths` are unused files that the previous build listed. They are deleted even if their header is
    corrupt. A reader that has a file open can still read it.
    """
    for path in replaced_paths:
        path.unlink(missing_ok=True)
    for path in layout.samples.iterdir():
        if path.name not in used_names and SAMPLE_NAME.fullmatch(path.name) and _has_geoindex_header(path):
            path.unlink(missing_ok=True)
    if written_names := list_written_filters(layout):
        for path in layout.filters.iterdir():
            if path.name in written_names and path.name not in used_names:
                path.unlink(missing_ok=True)
        (layout.root / _FILTER_LIST).unlink()
    delete_other_builds(layout, current_id)
