"""A user's SQL over the catalog and the results. It can change neither."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from geoindex.errors import GeoindexError, warn
from geoindex.runtime.table import Table
from geoindex.store import sql_files
from geoindex.store.catalog import attach_catalog
from geoindex.store.database import UNLOCKED_PROTOCOL, Connection, connect_database, fetch_table, is_utf8
from geoindex.store.layout import IndexDirectory, open_current_build
from geoindex.store.results import attach_results, include_evaluations

_ALLOWED_STATEMENT_TYPES = (
    duckdb.StatementType.SELECT,
    duckdb.StatementType.CREATE,
    duckdb.StatementType.MULTI,
)
"""PIVOT needs the last two. They reach only memory: the files are read-only, and none can be opened."""


def _add_views(connection: Connection, *scripts: str) -> None:
    connection.execute("".join(map(sql_files.read_script, scripts)))


@contextmanager
def open_sql_session(
    layout: IndexDirectory, results: Path | None, index_evaluations: bool = False
) -> Iterator[Callable[..., Table]]:
    """Yield a function that runs a query. If `results` is None, only the catalog is attached.

    With `index_evaluations`, the evaluations that the index has recorded are added to those of `results`.
    """
    with connect_database() as connection:
        connection.execute("SET TimeZone = 'UTC'")  # stored times are compared with now() in this zone
        open_current_build(layout, lambda current: attach_catalog(connection, layout, current))
        if results:
            attach_results(connection, results)
        if index_evaluations and results != layout.results:
            try:
                include_evaluations(connection, layout.results)
            except GeoindexError as error:
                warn(f"The index's own evaluations are left out. {error}")
        connection.execute(f"USE memory; SET search_path = 'memory,catalog{',results' if results else ''}'")
        _add_views(connection, "catalog_views", *(["result_views"] if results else []))
        # Without external access, COPY could still overwrite the files that are attached.
        connection.execute("SET enable_external_access = false")
        connection.execute(f"SET disabled_filesystems = 'LocalFileSystem,{UNLOCKED_PROTOCOL}'")
        connection.execute("SET lock_configuration = true")

        def run_query(query: str, parameters: Iterable[Any] = ()) -> Table:
            if not is_utf8(query):
                raise GeoindexError(f"The query is not UTF-8: {query!a}")
            try:
                statements = connection.extract_statements(query)
                if not statements or any(
                    statement.type not in _ALLOWED_STATEMENT_TYPES for statement in statements
                ):
                    raise GeoindexError("Only SELECT statements can be run: sql never changes an index.")
                return fetch_table(connection, query, parameters)
            except duckdb.Error as error:
                raise GeoindexError(str(error)) from error

        yield run_query
