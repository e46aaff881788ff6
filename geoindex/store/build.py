"""One build, opened for reading. Importing this module does not import numba."""

import mmap
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from numpy.typing import NDArray

from geoindex.errors import GeoindexError
from geoindex.store.arrays import ArrayFile
from geoindex.store.catalog import Catalog, attach_catalog, read_catalog
from geoindex.store.database import connect_database
from geoindex.store.files import CorruptFileError, map_file
from geoindex.store.layout import (
    CATALOG,
    TABLE_FILE,
    BuildManifest,
    IndexDirectory,
    make_missing_file_error,
    open_current_build,
)

if TYPE_CHECKING:
    from geoindex.encode.host import HostFilter
    from geoindex.encode.tables import EncodedTable
    from geoindex.store.samples import IndexedSample

_MAX_PINNED_FILES = 30_000
"""Linux allows a process 65,530 mappings by default."""


def get_model_filename(stem: str) -> str:
    return f"{stem}.h5"


class Build:
    """Each part is verified and opened on first use, and then stays readable even if the build is deleted."""

    def __init__(self, layout: IndexDirectory, manifest: BuildManifest) -> None:
        self.layout, self.manifest = layout, manifest
        self.build_id = manifest.build_id
        self.directory = layout.builds / manifest.build_id
        self._arrays: dict[str, dict[str, NDArray[Any]]] = {}
        self._prefetched: dict[Path, Future[ArrayFile]] = {}
        self._mappings: dict[Path, mmap.mmap] = {}

    @cached_property
    def catalog(self) -> Catalog:
        with connect_database(threads=1) as connection:
            attach_catalog(connection, self.layout, self.manifest)
            try:
                return read_catalog(connection)
            except duckdb.Error as error:
                raise CorruptFileError(self.directory / CATALOG, error) from error

    @property
    def filter_paths(self) -> list[Path]:
        return [self.layout.filters / name for name in self.catalog.filters]

    @property
    def has_table(self) -> bool:
        """False for an index of tables of format 2, which has a file for each sample."""
        return TABLE_FILE in self.manifest.model_files

    @cached_property
    def sample_paths(self) -> list[Path]:
        """The build's files in samples/, parallel to the catalog's entries unless `has_table`."""
        entries = () if self.has_table else self.catalog.entries
        return [self.layout.get_sample_path(entry.digest) for entry in entries]

    def pin_samples(self) -> None:
        """Keep the samples readable, whatever a writer deletes. No sample is read, and any may be missing."""
        paths = [self.directory / TABLE_FILE] if self.has_table else self.sample_paths[:_MAX_PINNED_FILES]
        for path in paths:
            with suppress(OSError, ValueError):  # ValueError is an empty file
                self._mappings[path] = map_file(path)
        if len(self._mappings) < len(paths):
            self._check_is_current()

    def _check_is_current(self) -> None:
        if self.layout.read_manifest() != self.manifest:
            raise GeoindexError(f"Another process has changed {self.layout.root}. Run the command again.")

    @cached_property
    def table(self) -> EncodedTable:
        """If `has_table`, a row for each entry of the catalog."""
        from geoindex.store.samples import read_table

        path = self.directory / TABLE_FILE
        return read_table(ArrayFile.open(path, True, self._mappings.get(path)))

    def open_sample(self, position: int, lazy: bool = True) -> IndexedSample:
        """Return the sample of the catalog's entry `position`. `lazy` is that of `ArrayFile.open`.

        Raises:
            GeoindexError: Its file is corrupt or missing.
        """
        from geoindex.store.samples import StoredRow, StoredSample

        try:
            if self.has_table:
                return StoredRow(self.table, position, self.catalog.entries[position].digest)
            path = self.sample_paths[position]
            return StoredSample(path, lazy, self._mappings.get(path))
        except FileNotFoundError as error:
            self._check_is_current()
            raise make_missing_file_error(self.layout, error) from error

    def prefetch_files(self, stem: str) -> None:
        """Verify the filters and the model file `stem` on threads, while the caller imports numba."""
        paths = [] if "filters" in vars(self) else self.filter_paths
        if stem not in self._arrays and get_model_filename(stem) in self.manifest.model_files:
            paths.append(self.directory / get_model_filename(stem))
        pool = ThreadPoolExecutor(2)
        self._prefetched |= {path: pool.submit(ArrayFile.open, path) for path in paths}
        pool.shutdown(wait=False)

    def _open_file(self, path: Path) -> ArrayFile:
        future = self._prefetched.pop(path, None)
        return future.result() if future else ArrayFile.open(path)

    def open_filters(self) -> list[HostFilter]:
        from geoindex.store.filters import map_filter

        return [map_filter(self._open_file(path)) for path in self.filter_paths]

    @cached_property
    def filters(self) -> list[HostFilter]:
        """The host filters to encode a sample with. Raises if the index is of a later encoder version."""
        from geoindex.encode.pipeline import ENCODER_VERSION

        if (self.catalog.encoder_version or 0) > ENCODER_VERSION:
            raise GeoindexError(
                f"{self.layout.root} was built with encoder version {self.catalog.encoder_version}, but this "
                f"geoindex has version {ENCODER_VERSION}. Upgrade it."
            )
        return self.open_filters()

    def check_has_references(self) -> None:
        if not self.catalog.references:
            raise GeoindexError(f"{self.layout.root} has no references yet. Add some with add-samples.")

    def load_arrays(self, stem: str) -> dict[str, NDArray[Any]]:
        """Map the model file `stem` into memory."""
        self.check_has_references()
        if stem not in self._arrays:
            self._arrays[stem] = self._open_file(self.directory / get_model_filename(stem)).map_into_memory()
        return self._arrays[stem]


class BuildCache:
    """The current build of an index, kept open between calls, with its samples pinned."""

    def __init__(self, layout: IndexDirectory) -> None:
        self.layout = layout
        self._build: Build | None = None

    def open[Result](self, opener: Callable[[Build], Result]) -> Result:
        """Call `opener` with the current build, and again if it fails because that build was replaced."""
        return open_current_build(self.layout, lambda manifest: opener(self._get_build(manifest)))

    def _get_build(self, manifest: BuildManifest) -> Build:
        build = self._build
        if build is None or build.manifest != manifest:
            build = Build(self.layout, manifest)
            build.pin_samples()
            self._build = build
        return build
