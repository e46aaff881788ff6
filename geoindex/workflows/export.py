"""Writing a copy of an index that is fit to share. docs/privacy.md lists what it lacks."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from geoindex.encode.sample import EncodedSample, Provenance
from geoindex.errors import GeoindexError, warn
from geoindex.runtime.formatting import format_truncated_list
from geoindex.runtime.threads import map_ordered
from geoindex.samples.sheets import normalize_column_name
from geoindex.settings import Resources
from geoindex.store import sql_files
from geoindex.store.arrays import ArrayFile
from geoindex.store.build import Build
from geoindex.store.catalog import Catalog
from geoindex.store.database import attach_database, check_database_path
from geoindex.store.files import (
    WriteError,
    check_outside_index,
    copy_atomically,
    format_os_error,
    make_partial_path,
    path_exists,
)
from geoindex.store.layout import CATALOG, TABLE_FILE, IndexDirectory, verify_build_file
from geoindex.store.samples import StoredSample, write_sample, write_table
from geoindex.workflows.build.commit import create_catalog, make_manifest
from geoindex.workflows.references import get_catalog_groups

_SALVAGED = "A file was damaged, and only the reads before the damage were used."
"""Replaces the original message, which has the file's path."""


def _select_metadata_keys(catalog: Catalog, columns: Sequence[str]) -> list[str]:
    """Return the keys of `columns` and those of the hierarchy, whose values are part of every answer."""
    known_keys = sorted({key for entry in catalog.entries for key in entry.sample.metadata})
    if unknown_columns := [
        repr(column) for column in columns if normalize_column_name(column) not in known_keys
    ]:
        raise GeoindexError(
            f"--keep-metadata: the index has no column {format_truncated_list(unknown_columns)}. "
            f"The columns are: {format_truncated_list(known_keys, 30) or 'none'}."
        )
    return [normalize_column_name(column) for column in (*columns, *catalog.hierarchy)]


def _remove_sources(provenance: Provenance) -> Provenance:
    return Provenance(provenance.content_digest, (), provenance.salvaged and _SALVAGED)


def _export_sample(target: IndexDirectory, path: Path) -> None:
    """The file is written anew, so an older one loses the consensus of its reads with its signatures."""
    stored = StoredSample(path)
    sample = EncodedSample(
        provenance=_remove_sources(stored.provenance),
        sketch=stored.sketch,
        fragment_counts=stored.fragment_counts,
        tree=stored.tree,
        exact=stored.exact,
        protocol=stored.protocol,
        protocol_arrays=stored.protocol_arrays,
    )
    write_sample(target.samples / path.name, sample, stored.encoding_parameters, sync=True)


def _export_catalog(
    build: Build, directory: Path, metadata_keys: Sequence[str], resources: Resources
) -> None:
    """Insert into a new database: one from which values were deleted would still hold their bytes."""
    catalog = build.catalog
    keeps_groups = normalize_column_name(catalog.group_by or "") in ("label", *metadata_keys)
    variables = {
        "metadata_keys": list(metadata_keys),
        "group_by": catalog.group_by if keeps_groups else None,
        "anonymous_group_by": None if keeps_groups else catalog.group_by or catalog.anonymous_group_by,
        "group_codes": [] if keeps_groups else get_catalog_groups(catalog).tolist(),
        "salvaged": _SALVAGED,
    }
    with create_catalog(directory, resources) as connection:
        attach_database(connection, verify_build_file(build.layout, build.manifest, CATALOG), "original")
        for name, value in variables.items():
            connection.execute(f"SET VARIABLE {name} = ?", [value])
        connection.execute(sql_files.read_script("export"))


def _write_export(
    build: Build, target: IndexDirectory, metadata_keys: Sequence[str], resources: Resources
) -> None:
    target.create()
    target.create_subdirectories()
    directory = target.builds / build.build_id
    directory.mkdir()
    _export_catalog(build, directory, metadata_keys, resources)
    copies = [(path, target.filters) for path in build.filter_paths]
    copies += [
        (build.directory / name, directory) for name in build.manifest.model_files if name != TABLE_FILE
    ]
    for path, target_directory in copies:
        copy_atomically(ArrayFile.open(path).path, target_directory / path.name)
    if build.has_table:
        provenances = list(map(_remove_sources, build.table.provenances))
        write_table(directory / TABLE_FILE, replace(build.table, provenances=provenances))
    exports = map_ordered(partial(_export_sample, target), build.sample_paths, resources.threads)
    for exported_count, _ in enumerate(exports, start=1):
        resources.progress("Exporting", exported_count, len(build.sample_paths))
    target.set_current_build(make_manifest(directory))


def export_build(build: Build, output: Path, metadata_columns: Sequence[str], resources: Resources) -> None:
    """Write the directory `output`, which must be new or empty, atomically. It keeps `metadata_columns`."""
    check_database_path(output)
    check_outside_index(output, build.layout.root)
    if path_exists(output) and (not output.is_dir() or any(output.iterdir())):
        raise GeoindexError(f"{output} exists, and will not be overwritten. Choose a new or empty directory.")
    metadata_keys = _select_metadata_keys(build.catalog, metadata_columns)
    output = output.resolve()
    partial_path = make_partial_path(output)
    try:
        _write_export(build, IndexDirectory(partial_path), metadata_keys, resources)
        partial_path.replace(output)
    except OSError as error:
        if isinstance(error, FileNotFoundError) and Path(error.filename).is_relative_to(build.layout.root):
            raise
        raise WriteError(f"{output} cannot be written: {format_os_error(error)}.") from error
    finally:
        shutil.rmtree(partial_path, ignore_errors=True)
    if build.has_table:
        warn(f"{output} holds the whole abundance table of its samples.")
    elif build.catalog.entries and not build.catalog.filters:
        warn(f"{output} was built with no host filter, so its k-mers include any human DNA of its samples.")
