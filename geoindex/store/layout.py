"""The directory of an index: the paths of its parts, and the manifest of the current build."""

import json
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_hexdigest

from geoindex.errors import GeoindexError
from geoindex.store.files import CorruptFileError, atomic_write, is_regular_file, sync_path

FORMAT = 2
CATALOG = "catalog.duckdb"
_MARKER = "GEOINDEX"
_BUILD_ID = re.compile(r"\d{6}-[0-9a-f]{8}")
_MANIFEST_KEYS = {
    "build_id": "build",
    "checksums": "checksums",
    "model_files": "model_files",
    "model_version": "model_version",
}
"""The stored key of each field of `BuildManifest`, besides `format`. Format 1 lacks the last two."""


def check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise GeoindexError(
            f"{path} has format version {version}, newer than this geoindex reads ({FORMAT}). Upgrade it."
        )


@dataclass(frozen=True)
class BuildManifest:
    """The content of the file CURRENT."""

    build_id: str
    checksums: Mapping[str, str]
    """`size:checksum` of each file of the build that does not hold its own checksum."""
    model_files: Sequence[str] = ()
    model_version: int | None = None
    format: int = FORMAT

    def is_up_to_date(self, model_version: int) -> bool:
        return (self.format, self.model_version) == (FORMAT, model_version)


def _compute_manifest_checksum(version: int, stored: Mapping[str, Any]) -> str:
    return xxh3_128_hexdigest(json.dumps([version, stored]).encode())[:16]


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
            stored = {key: document[key] for key in _MANIFEST_KEYS.values() if key in document}
            if document["seal"] != _compute_manifest_checksum(document["format"], stored):
                raise ValueError("its checksum does not match")
        except (ValueError, KeyError, TypeError) as error:
            raise CorruptFileError(self.manifest_path, error) from error
        values = {name: stored[key] for name, key in _MANIFEST_KEYS.items() if key in stored}
        return BuildManifest(**values, format=document["format"])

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
        stored = {key: getattr(manifest, name) for name, key in _MANIFEST_KEYS.items()}
        document = {"format": FORMAT, **stored, "seal": _compute_manifest_checksum(FORMAT, stored)}
        with atomic_write(self.manifest_path) as partial:
            partial.write_text(json.dumps(document, indent=1))
        sync_path(self.manifest_path.parent)
