"""Upgrading an index of an older format or model version, by rebuilding it from its stored samples."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from geoindex.errors import warn
from geoindex.methods.model_version import MODEL_VERSION
from geoindex.settings import Resources
from geoindex.store.build import Build
from geoindex.store.files import WriteError, create_temporary_directory
from geoindex.store.layout import BuildManifest, IndexDirectory, open_current_build
from geoindex.store.locks import LockTimeoutError
from geoindex.workflows.build.writer import IndexWriter

_logger = logging.getLogger("geoindex")


@dataclass(frozen=True)
class MigratedBuild:
    source: BuildManifest
    """The manifest that the index has after the migration."""
    layout: IndexDirectory
    temporary_directory: TemporaryDirectory[str] | None = None
    """Holds the build if the index could not be written. It is deleted with this object."""


def _rebuild_models(writer: IndexWriter, old: Build) -> None:
    writer.rebuild_models(old, [entry.sample for entry in old.catalog.entries])


def _migrate_to_temporary_directory(layout: IndexDirectory, resources: Resources) -> MigratedBuild:
    directory = create_temporary_directory(resources.scratch)
    writer = IndexWriter(replace(layout, build_root=Path(directory.name)), resources)

    def migrate_build(manifest: BuildManifest) -> MigratedBuild:
        _rebuild_models(writer, Build(layout, manifest))
        return MigratedBuild(manifest, writer.layout, directory)

    return open_current_build(layout, migrate_build)


def migrate_index(layout: IndexDirectory, resources: Resources) -> MigratedBuild:
    """Upgrade the index in place. If it is read-only or locked, leave it and write a temporary build."""
    writer = IndexWriter(layout, replace(resources, scratch=resources.scratch or layout.samples))
    try:
        with writer.lock_current_build() as old:
            if not old.manifest.is_up_to_date(MODEL_VERSION):
                _logger.info("Upgrading the index from its stored samples. This happens once.")
                _rebuild_models(writer, old)
            return MigratedBuild(layout.read_manifest(), layout)
    except (WriteError, LockTimeoutError) as error:
        warn(f"The index is of an older version, and is upgraded for this run only. {error}")
    return _migrate_to_temporary_directory(layout, resources)
