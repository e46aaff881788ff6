"""Fitting every method to a set of references. Each writes its own files into the new build."""

from functools import partial
from pathlib import Path
from threading import Lock

from geoindex.errors import warn
from geoindex.methods.interface import Method, ModelArrays
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.methods.registry import METHODS, get_method
from geoindex.runtime.formatting import format_count, format_truncated_list
from geoindex.runtime.threads import run_steps
from geoindex.store.build import Build
from geoindex.store.catalog import Catalog
from geoindex.store.database import Connection, insert_columns


def fit_methods(
    directory: Path, references: References, catalog: Catalog, previous: Build | None, connection: Connection
) -> dict[str, ModelArrays]:
    """Write the methods' files into `directory` and their rows through `connection`.

    Return the arrays of each method that the build holds. `catalog` describes the new build, and `previous`
    is one of the same format and settings whose results may be reused.
    """
    if not references.samples:
        return {}
    methods = [method for method in map(get_method, METHODS) if method.supports_references(references)]
    reusable = (
        PreviousBuild.from_build(previous, catalog) if previous and previous.catalog.references else None
    )
    fitted: dict[str, ModelArrays] = {}
    connection_lock = Lock()

    def fit_method(method: Method) -> None:
        fitted[method.name] = arrays = method.write(references, directory, reusable)
        for rows in method.iterate_catalog_rows(references, arrays, reusable):
            with connection_lock:
                insert_columns(connection, *rows)

    resources = references.resources
    steps = [partial(fit_method, method) for method in methods]
    run_steps(steps, resources.threads, partial(resources.progress, "Fitting"))
    for method in methods:
        if reasons := method.describe_exclusions(references, fitted[method.name]):
            names = [f"{catalog.references[index].name} ({reason})" for index, reason in reasons.items()]
            count = format_count(len(names), "reference")
            warn(f"Only the {method.name} method leaves out {count}: {format_truncated_list(names)}.")
    return {method.name: fitted[method.name] for method in methods}
