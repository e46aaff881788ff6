"""Writing the models and the catalog of a set of stored samples, and making them the current build."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import duckdb

# Loaded before the fit: its BLAS can only be limited once it is, and threads that import it at the same time
# as numba's compiler can deadlock.
import scipy.linalg  # noqa: F401

from geoindex.encode.host import HostFilter
from geoindex.encode.tables import EncodedTable
from geoindex.errors import warn
from geoindex.methods.harmonization import describe_harmonization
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
    TABLE_FILE,
    BuildManifest,
    IndexDirectory,
    compute_fingerprint,
    delete_build,
    delete_partial_files,
    delete_unlisted_files,
)
from geoindex.store.locks import acquire_lock
from geoindex.store.samples import IndexedSample, StoredSample, write_table
from geoindex.workflows.build import catalog_rows
from geoindex.workflows.build.fit import FittedModels, fit_methods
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


def _describe_protocols(catalog: Catalog, models: FittedModels) -> tuple[list[str], list[str]]:
    """Return notes on the protocols and batches that the fit allows for, and warnings about the others."""
    if not (model := models.combined):
        return [], []
    names = [sample.name for sample in catalog.references]
    notes, warnings = describe_harmonization(model.harmonization, catalog.labels, names)
    return notes + model.groups.describe_batches(), warnings + model.groups.describe_confounding()


def write_build(
    directory: Path,
    catalog: Catalog,
    stored: Sequence[IndexedSample],
    filters: Sequence[HostFilter],
    resources: Resources,
    previous: Build | None,
) -> BuildManifest:
    """Fit and write into `directory`. `stored` has the sample of each entry of `catalog`.

    `previous` is a build with the same settings and model version, whose results may be reused.
    """
    table = EncodedTable.from_samples(stored) if catalog.kind == "table" else None
    if table:
        write_table(directory / TABLE_FILE, table)
    references = make_references(catalog, table or stored, resources)
    with limit_blas_threads(), create_catalog(directory, resources) as connection:
        models = fit_methods(directory, references, catalog, previous, connection)
        notes, warnings = _describe_protocols(catalog, models)
        tables = {
            "build": [catalog_rows.make_build_row(directory.name, catalog, models, notes, warnings)],
            "filters": catalog_rows.make_filter_rows(catalog, filters),
            "labels": catalog_rows.make_label_rows(catalog),
            "samples": catalog_rows.make_sample_rows(catalog, stored, filters, models),
        }
        insert_rows(connection, tables)
        if table:
            catalog_rows.insert_feature_rows(connection, table, references)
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


def delete_unused_files(build: Build, old: Build | None) -> None:
    """`build` is the current build, and `old` the one that it replaced."""
    used_names = {path.name for path in (*build.filter_paths, *build.sample_paths)}
    old_paths = (*old.filter_paths, *old.sample_paths) if old else ()
    replaced_paths = (path for path in old_paths if path.name not in used_names)
    delete_unlisted_files(build.layout, build.build_id, used_names, replaced_paths)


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
    entries: Sequence[tuple[Entry, IndexedSample]],
    filters: Sequence[HostFilter],
    resources: Resources,
    old: Build | None,
    is_update: bool,
) -> None:
    """Write a build of `entries` with the configuration of `catalog`, and let it replace `old`.

    Sample files are synced while the models are fitted. With `is_update`, `old` has the same settings.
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
    stored = [sample for _, sample in ordered]
    kinds = {sample.kind for sample in stored}
    kind = "reads" if "reads" in kinds else next(iter(kinds), None)
    catalog = replace(catalog, entries=[entry for entry, _ in ordered], kind=kind)
    files = [sample for sample in stored if isinstance(sample, StoredSample) and kind != "table"]
    previous = old if is_update and old and old.manifest.is_up_to_date(MODEL_VERSION) else None
    directory = layout.create_build_directory()
    try:
        with ThreadPoolExecutor(_SYNC_THREADS) as pool:
            syncs = pool.map(sync_path, [] if layout.build_root else _list_unsynced_paths(layout, files, old))
            manifest = write_build(directory, catalog, stored, filters, resources, previous)
            list(syncs)
    except BaseException:
        delete_build(directory)
        raise
    layout.set_current_build(manifest)
    if not layout.build_root:
        build = Build(layout, manifest)
        build.catalog = catalog
        delete_unused_files(build, old)
