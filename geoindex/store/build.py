"""One build, opened for reading. Importing this module does not import numba."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from numpy.typing import NDArray

from geoindex.errors import GeoindexError
from geoindex.store.arrays import ArrayFile
from geoindex.store.catalog import Catalog, attach_catalog, read_catalog
from geoindex.store.database import connect_database
from geoindex.store.files import CorruptFileError
from geoindex.store.layout import CATALOG, BuildManifest, IndexDirectory, open_current_build

if TYPE_CHECKING:
    from geoindex.encode.host import HostFilter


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

    @cached_property
    def catalog(self) -> Catalog:
        with connect_database(threads=1) as connection:
            attach_catalog(connection, self.layout, self.manifest)
            try:
                return read_catalog(connection, self.manifest.format)
            except duckdb.Error as error:
                raise CorruptFileError(self.directory / CATALOG, error) from error

    @property
    def filter_paths(self) -> list[Path]:
        return [self.layout.filters / name for name in self.catalog.filters]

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

    def check_encoder_version(self) -> None:
        """Raise if new samples would not be comparable with those of the index."""
        from geoindex.encode.pipeline import ENCODER_VERSION

        if self.catalog.encoder_version != ENCODER_VERSION:
            raise GeoindexError(
                f"{self.layout.root} was built with encoder version {self.catalog.encoder_version}, but this "
                f"geoindex has version {ENCODER_VERSION}. Build it again from the reads, with --force."
            )

    def open_filters(self) -> list[HostFilter]:
        from geoindex.store.filters import map_filter

        return [map_filter(self._open_file(path)) for path in self.filter_paths]

    @cached_property
    def filters(self) -> list[HostFilter]:
        """The host filters to encode a sample with. Raises if the index has another encoder version."""
        self.check_encoder_version()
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
    def __init__(self, layout: IndexDirectory) -> None:
        self.layout = layout
        self._build: Build | None = None

    def open[Result](self, opener: Callable[[Build], Result]) -> Result:
        """Call `opener` with the current build, and again if it fails because that build was replaced."""
        return open_current_build(self.layout, lambda manifest: opener(self._get_build(manifest)))

    def _get_build(self, manifest: BuildManifest) -> Build:
        build = self._build
        if build is None or build.manifest != manifest:
            build = self._build = Build(self.layout, manifest)
        return build
