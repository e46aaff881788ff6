"""Writing one build: the model files of every method, and the catalog."""

from collections.abc import Iterator, Mapping, Sequence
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
from geoindex.store.catalog import Catalog
from geoindex.store.database import Connection, attach_database, connect_database, insert_rows
from geoindex.store.files import WriteError
from geoindex.store.layout import CATALOG, BuildManifest
from geoindex.store.samples import StoredSample
from geoindex.store.snapshot import compute_fingerprint
from geoindex.workflows import catalog_rows
from geoindex.workflows.fit import fit_methods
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
