"""Writing the models and the catalog of a set of stored samples, and making them the current build."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import duckdb

# Loaded before the fit: its BLAS can only be limited once it is, and threads that import it at the same time
# as numba's compiler can deadlock.
import scipy.linalg  # noqa: F401

from geoindex.encode.host import HostFilter
from geoindex.errors import warn
from geoindex.methods.harmonization import describe_harmonization
from geoindex.methods.interface import ModelArrays
from geoindex.methods.model_version import MODEL_VERSION
from geoindex.runtime.threads import limit_blas_threads
from geoindex.settings import Resources
from geoindex.store import sql_files
from geoindex.store.build import Build
from geoindex.store.catalog import CONTENT_DIGEST_LENGTH, Catalog, Entry
from geoindex.store.database import Connection, attach_database, connect_database, insert_rows
from geoindex.store.files import WriteError, format_os_error, sync_path
from geoindex.store.layout import (
    CATALOG,
    BuildManifest,
    IndexDirectory,
    compute_fingerprint,
    delete_build,
    delete_partial_files,
    delete_unlisted_files,
)
from geoindex.store.locks import acquire_lock
from geoindex.store.samples import StoredSample
from geoindex.workflows.build import catalog_rows
from geoindex.workflows.build.fit import fit_methods
from geoindex.workflows.references import make_references

_MIN_DATABASE_MEMORY = 256 << 20


@contextmanager
def create_catalog(directory: Path, resources: Resources) -> Iterator[Connection]:
    """Yield a connection to a new catalog with empty tables in the build `directory`."""
    memory_limit = f"{max(resources.memory_budget // 8, _MIN_DATABASE_MEMORY)}B"
    try:
        with connect_database(threads=resources.threads, memory_limit=memory_limit) as connection:
            attach_database(connection, directory / CATALOG, "catalog", writable=True)
            connection.execute(f"USE catalog; BEGIN; {sql_files.read_script('catalog')}")
            yield connection
            connection.execute("COMMIT; CHECKPOINT catalog")
    except duckdb.Error as error:
        raise WriteError(f"{directory / CATALOG} cannot be written: {error}") from error


def make_manifest(directory: Path) -> BuildManifest:
    model_files = sorted(path.name for path in directory.glob("*.h5"))
    checksums = {CATALOG: compute_fingerprint(directory / CATALOG)}
    return BuildManifest(directory.name, checksums, model_files, MODEL_VERSION)


def _describe_protocols(catalog: Catalog, models: Mapping[str, ModelArrays]) -> tuple[list[str], list[str]]:
    if "harmonization_labels" not in models.get("combined", ()):
        return [], []
    return describe_harmonization(
        models["combined"], catalog.labels, [sample.name for sample in catalog.references]
    )


def write_build(
    directory: Path,
    catalog: Catalog,
    stored: Sequence[StoredSample],
    filters: Sequence[HostFilter],
    resources: Resources,
    previous: Build | None,
) -> BuildManifest:
    """Fit and write into `directory`. `stored` has the file of each entry of `catalog`.

    `previous` is a build with the same settings and model version, whose results may be reused.
    """
    kinds = {file.kind for file in stored}
    catalog = replace(catalog, kind="reads" if "reads" in kinds else next(iter(kinds), None))
    references = make_references(catalog, stored, resources)
    with limit_blas_threads(), create_catalog(directory, resources) as connection:
        models = fit_methods(directory, references, catalog, previous, connection)
        notes, warnings = _describe_protocols(catalog, models)
        tables = {
            "build": [catalog_rows.make_build_row(directory.name, catalog, models, notes, warnings)],
            "filters": catalog_rows.make_filter_rows(catalog, filters),
            "labels": catalog_rows.make_label_rows(catalog),
            "samples": catalog_rows.make_sample_rows(catalog, stored, filters, models),
            "features": catalog_rows.make_feature_rows(stored, catalog.features),
        }
        insert_rows(connection, tables)
    for message in warnings:
        warn(message)
    return make_manifest(directory)


_SYNC_THREADS = 16
"""A file system commits concurrent syncs together."""


@contextmanager
def lock_for_writing(layout: IndexDirectory) -> Iterator[None]:
    """Hold the write lock, and report any OSError in the block as a WriteError."""
    try:
        with acquire_lock(layout.root / "write.lock", timeout=0):
            layout.create_subdirectories()
            delete_partial_files(layout)
            yield
    except OSError as error:
        filename = f" ({error.filename})" if error.filename else ""
        raise WriteError(f"{layout.root} cannot be written: {format_os_error(error)}{filename}.") from error


def delete_unused_files(layout: IndexDirectory, build_id: str, catalog: Catalog, old: Catalog | None) -> None:
    """`catalog` is that of the current build, `build_id`, and `old` that of the build which it replaced."""
    used_names = {*catalog.filters, *(layout.get_sample_path(entry.digest).name for entry in catalog.entries)}
    old_paths = [layout.get_sample_path(entry.digest) for entry in (old.entries if old else ())]
    old_paths += [layout.filters / name for name in (old.filters if old else ())]
    delete_unlisted_files(
        layout, build_id, used_names, (path for path in old_paths if path.name not in used_names)
    )


def _list_unsynced_paths(
    layout: IndexDirectory, files: Sequence[StoredSample], old: Build | None
) -> list[Path]:
    """Return the sample files that `old` lacks, or that have been written again since it became current."""
    if old is None:
        return [file.path for file in files]
    digests, synced_time_ns = {entry.digest for entry in old.catalog.entries}, layout.get_switch_time_ns()
    return [
        file.path
        for file in files
        if file.digest not in digests or file.path.stat().st_mtime_ns >= synced_time_ns
    ]


def commit_build(
    layout: IndexDirectory,
    catalog: Catalog,
    entries: Sequence[tuple[Entry, StoredSample]],
    filters: Sequence[HostFilter],
    resources: Resources,
    old: Build | None,
    reuse_models: bool,
) -> None:
    """Write a build of `entries` with the configuration of `catalog`, and let it replace `old`.

    Sample files are synced while the models are fitted. With `reuse_models`, `old` has the same settings.
    """
    # Only samples with identical content are ordered by name.
    ordered = sorted(
        entries,
        key=lambda pair: (
            pair[0].sample.control,
            pair[0].digest[:CONTENT_DIGEST_LENGTH],
            pair[0].sample.name,
        ),
    )
    catalog, files = replace(catalog, entries=[entry for entry, _ in ordered]), [file for _, file in ordered]
    previous = old if reuse_models and old and old.manifest.is_up_to_date(MODEL_VERSION) else None
    directory = layout.create_build_directory()
    try:
        with ThreadPoolExecutor(_SYNC_THREADS) as pool:
            syncs = pool.map(sync_path, [] if layout.build_root else _list_unsynced_paths(layout, files, old))
            manifest = write_build(directory, catalog, files, filters, resources, previous)
            list(syncs)
    except BaseException:
        delete_build(directory)
        raise
    layout.set_current_build(manifest)
    if not layout.build_root:
        delete_unused_files(layout, manifest.build_id, catalog, old.catalog if old else None)
