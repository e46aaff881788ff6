"""The database of recorded results.

DuckDB allows one writer or many readers. A reader therefore holds the lock only while it copies the file.
"""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from geoindex.errors import GeoindexError, warn
from geoindex.store import sql_files
from geoindex.store.database import (
    Connection,
    Tables,
    attach_database,
    connect_database,
    create_empty_tables,
    insert_rows,
    list_tables,
)
from geoindex.store.files import CorruptFileError, atomic_write, path_exists
from geoindex.store.locks import acquire_lock

_LOCK_TIMEOUT_SECONDS = 120


def _lock_results(path: Path) -> AbstractContextManager[None]:
    return acquire_lock(path.with_name(f"{path.name}.lock"), _LOCK_TIMEOUT_SECONDS)


def _get_log_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")


def _plan_upgrade(connection: Connection, name: str = "results") -> str:
    """Return the SQL that adds to the database `name` each column of schema/results.sql that it lacks."""
    existing_tables = list_tables(connection, name)
    if not existing_tables:
        return sql_files.read_script("results")
    create_empty_tables(connection, "expected", "results")
    statements = []
    for table in list_tables(connection, "expected"):
        if table not in existing_tables:
            raise GeoindexError(f"It is not a geoindex results file: it has no table {table}.")
        expected, existing = connection.table(f"expected.{table}"), connection.table(f"{name}.{table}")
        statements += [
            f"ALTER TABLE {table} ADD COLUMN {column} {column_type};"
            for column, column_type in zip(expected.columns, expected.types, strict=True)
            if column not in existing.columns
        ]
    connection.execute("USE memory; DETACH expected")
    return "".join(statements)


@contextmanager
def _open_transaction(path: Path) -> Iterator[Connection]:
    """Open `path` for writing, upgraded to the current schema. It is committed if the block succeeds."""
    with connect_database(threads=1) as connection:
        attach_database(connection, path, "results", writable=True)
        upgrade = _plan_upgrade(connection)
        connection.execute(f"USE results; BEGIN; {upgrade}")
        yield connection
        connection.execute("COMMIT; CHECKPOINT results" if upgrade else "COMMIT")


def _create_results(path: Path, tables: Tables) -> None:
    """An interrupted first write in place would leave a file that never opens."""
    with atomic_write(path) as partial_path:
        try:
            with _open_transaction(partial_path) as connection:
                insert_rows(connection, tables)
        finally:
            _get_log_path(partial_path).unlink(missing_ok=True)


def record_results(path: Path, tables: Tables) -> None:
    """Append rows in one transaction. A failure is only a warning, so that the caller still answers."""
    try:
        with _lock_results(path):
            if path_exists(path):
                with _open_transaction(path) as connection:
                    insert_rows(connection, tables)
            else:
                _create_results(path, tables)
    except (OSError, duckdb.Error, GeoindexError) as error:
        warn(f"The results were not recorded in {path}; --results names another file. {error}")


def _copy_results(path: Path, copy: Path) -> None:
    with ExitStack() as stack:
        with suppress(OSError):  # in a read-only directory there is no lock, and no writer
            stack.enter_context(_lock_results(path))
        shutil.copyfile(path, copy)
        if _get_log_path(path).exists():
            shutil.copyfile(_get_log_path(path), _get_log_path(copy))


def attach_results(connection: Connection, path: Path, name: str = "results") -> None:
    """Attach a read-only snapshot of `path` as `name`, in the current schema. `path` is not changed."""
    if not path_exists(path):
        create_empty_tables(connection, name, "results")
        return
    try:
        with TemporaryDirectory() as directory:  # the copy stays readable after it is deleted
            _copy_results(path, copy := Path(directory) / path.name)
            attach_database(connection, copy, name)
            if _plan_upgrade(connection, name):
                connection.execute(f"DETACH {name}")
                with _open_transaction(copy):
                    pass
                attach_database(connection, copy, name)
    except (OSError, duckdb.Error, GeoindexError) as error:
        raise GeoindexError(f"{path} cannot be read: {error}") from error


def include_evaluations(connection: Connection, path: Path) -> None:
    """Shadow each evaluation table of the attached `results` with a view that adds the rows of `path`."""
    attach_results(connection, path, "other_results")
    for table in list_tables(connection, "results"):
        if "evaluation_id" in connection.table(f"results.{table}").columns:
            connection.execute(
                f"CREATE VIEW memory.{table} AS FROM results.{table} UNION ALL BY NAME "
                f"FROM other_results.{table} ANTI JOIN results.evaluations USING (evaluation_id)"
            )


def check_results(path: Path) -> None:
    """Read every value, which makes DuckDB verify the checksum of every block in use."""
    with connect_database() as connection:
        attach_results(connection, path)
        try:
            for table in list_tables(connection, "results"):
                connection.execute(f'SELECT max(hash(COLUMNS(*))) FROM results."{table}"').fetchall()
        except duckdb.Error as error:
            raise CorruptFileError(path, error) from error
