"""Checking every file of an index against its checksum."""

from collections.abc import Callable
from functools import partial

from geoindex.errors import GeoindexError
from geoindex.runtime.formatting import format_count
from geoindex.runtime.threads import map_ordered
from geoindex.settings import Resources
from geoindex.store.arrays import ArrayFile
from geoindex.store.build import Build
from geoindex.store.layout import (
    CATALOG,
    IndexDirectory,
    make_missing_file_error,
    open_current_build,
    verify_build_file,
)
from geoindex.store.results import check_results


def verify_index(layout: IndexDirectory, resources: Resources) -> int:
    """Return the number of files that were checked, or raise one error that lists the corrupt ones."""
    return open_current_build(layout, lambda manifest: _verify_build(Build(layout, manifest), resources))


def _verify_build(build: Build, resources: Resources) -> int:
    layout = build.layout
    verify_build_file(layout, build.manifest, CATALOG)
    paths = [
        *build.sample_paths,
        *build.filter_paths,
        *(build.directory / name for name in build.manifest.model_files),
    ]
    checks: list[Callable[[], object]] = [partial(ArrayFile.open, path) for path in paths]
    checks += [
        partial(verify_build_file, layout, build.manifest, name)
        for name in build.manifest.checksums
        if name != CATALOG
    ]
    checks += [partial(check_results, layout.results)] if layout.results.exists() else []

    def run_check(check: Callable[[], object]) -> str | None:
        try:
            check()
        except FileNotFoundError as error:
            return str(make_missing_file_error(layout, error))
        except GeoindexError as error:
            return str(error)
        return None

    failures = []
    for checked_count, failure in enumerate(map_ordered(run_check, checks, resources.threads), start=1):
        failures += [failure] if failure else []
        resources.progress("Verifying", checked_count, len(checks))
    if failures:
        advice = "Move these files away. build-index --force then writes them again, except results.duckdb."
        raise GeoindexError(
            "\n  ".join([f"{format_count(len(failures), 'file')} failed the check:", *failures])
            + f"\n{advice}"
        )
    return len(checks) + 2  # the manifest and the catalog
