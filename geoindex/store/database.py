"""Opening, writing and reading DuckDB databases."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from io import FileIO, IOBase, RawIOBase
from pathlib import Path
from threading import get_ident
from typing import Any

import duckdb

from geoindex.errors import GeoindexError
from geoindex.runtime.table import Table
from geoindex.store import sql_files
from geoindex.store.locks import supports_posix_locks

Connection = duckdb.DuckDBPyConnection
type Tables = Mapping[str, Sequence[Mapping[str, Any]]]

UNLOCKED_PROTOCOL = "geoindex-unlocked"


def get_utc_now() -> datetime:
    """Return the UTC time without a time zone, as TIMESTAMP columns hold it."""
    return datetime.now(UTC).replace(tzinfo=None)


def connect_database(**config: str | int) -> Connection:
    """Open an in-memory database to attach files to. It downloads nothing, and writes DuckDB 1.2 files."""
    fixed = {"autoinstall_known_extensions": "false", "storage_compatibility_version": "v1.2.0"}
    return duckdb.connect(config={"temp_directory": "", **fixed, **config})


def is_utf8(text: str) -> bool:
    """Return False for an argument or a file name with bytes that are not UTF-8, which DuckDB rejects."""
    return text == text.encode(errors="replace").decode()


def check_database_path(path: Path) -> None:
    """DuckDB parses the text after a question mark as options, and then writes its log to a wrong path."""
    if "?" in str(path) or not is_utf8(str(path)):
        raise GeoindexError(f"DuckDB cannot use {path}: the path has a question mark, or is not UTF-8.")


class _SharedFile(RawIOBase):
    """A file with a position for each thread, since DuckDB's threads seek and read on the same object."""

    def __init__(self, file: FileIO) -> None:
        self._file = file
        # threading.local would not last: a thread that Python did not start has a new state at each call.
        self._positions: defaultdict[int, int] = defaultdict(int)

    def tell(self) -> int:
        return self._positions[get_ident()]

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._positions[get_ident()] = (
            offset + (0, self.tell(), os.fstat(self._file.fileno()).st_size)[whence]
        )
        return self.tell()

    def readinto(self, buffer: Any) -> int:
        size = os.preadv(self._file.fileno(), [buffer], self.tell())
        self._positions[get_ident()] += size
        return size

    def write(self, data: Any) -> int:
        remaining = memoryview(data)
        while remaining:
            size = os.pwrite(self._file.fileno(), remaining, self.tell())
            self._positions[get_ident()] += size
            remaining = remaining[size:]
        return len(data)

    def flush(self) -> None:
        if self._file.writable():
            os.fsync(self._file.fileno())

    def close(self) -> None:
        super().close()
        self._file.close()


def _register_unlocked_file_system(connection: Connection) -> None:
    from fsspec.implementations.local import LocalFileSystem

    class UnlockedFileSystem(LocalFileSystem):
        protocol = UNLOCKED_PROTOCOL

        @classmethod
        def _strip_protocol(cls, path: str) -> str:
            return path.removeprefix(f"{UNLOCKED_PROTOCOL}://")

        def _open(self, path: str, mode: str = "rb", **options: Any) -> IOBase:
            if mode == "rb":
                return _SharedFile(FileIO(path))
            if "+" in mode:
                Path(path).touch()
                return _SharedFile(FileIO(path, "r+"))
            return Path(path).open("ab")  # DuckDB asks for "wb" to append to its log

        def touch(self, path: str, truncate: bool = True, **options: Any) -> None:
            """DuckDB calls this to trim free blocks, with no size. The default would empty the file."""

    if not connection.filesystem_is_registered(UNLOCKED_PROTOCOL):
        connection.register_filesystem(UnlockedFileSystem())


def attach_database(connection: Connection, path: Path, name: str, writable: bool = False) -> None:
    """Attach `path` as `name`. Where the file system has no POSIX locks, DuckDB uses Python's file objects.

    Its lock is not needed: a catalog has one writer and then never changes, and results have `acquire_lock`.
    """
    literal = str(path.absolute()).replace("'", "''")
    suffix = f"AS {name} (TYPE duckdb{'' if writable else ', READ_ONLY'})"
    is_new = writable and not path.exists()
    try:
        connection.execute(f"ATTACH '{literal}' {suffix}")
    except duckdb.IOException:
        if not path.exists() or supports_posix_locks(path):
            raise
        if is_new:  # the failed attempt has left an empty file
            path.unlink()
        _register_unlocked_file_system(connection)
        connection.execute(f"ATTACH '{UNLOCKED_PROTOCOL}://{literal}' {suffix}")


def create_empty_tables(connection: Connection, database: str, script: str) -> None:
    """Attach and use a new `database` in memory, with the tables of schema/`script`.sql."""
    connection.execute(f"ATTACH ':memory:' AS {database}; USE {database}; {sql_files.read_script(script)}")


def list_tables(connection: Connection, database: str) -> list[str]:
    return [name for (name,) in connection.execute(f"SHOW TABLES FROM {database}").fetchall()]


def _check_keys(location: str, values: Iterable[Any], column_type: Any) -> None:
    """Raise ValueError for a key, at any depth of `values`, that the DuckDB type `column_type` lacks."""
    if column_type.id == "list":
        ((_, item_type),) = column_type.children
        _check_keys(location, (item for value in values for item in value or ()), item_type)
    elif column_type.id == "struct":
        field_types, rows = dict(column_type.children), [value for value in values if value]
        if unknown_keys := set().union(*rows) - field_types.keys():
            raise ValueError(f"{location} has no column {', '.join(sorted(unknown_keys))}")
        for name, field_type in field_types.items():
            _check_keys(f"{location}.{name}", (row.get(name) for row in rows), field_type)


def insert_rows(connection: Connection, tables: Tables) -> None:
    """Append rows to each table. A missing key is NULL, and an unknown key raises ValueError.

    The rows of a table are one JSON parameter, which is far faster than inserting them one by one.
    """
    for table, rows in tables.items():
        if rows:
            relation = connection.table(table)
            column_types = dict(zip(relation.columns, relation.types, strict=True))
            _check_keys(table, rows, connection.struct_type(column_types))
            structure = [{name: str(column_type) for name, column_type in column_types.items()}]
            text = json.dumps(rows, ensure_ascii=False, default=str).encode(errors="replace").decode()
            statement = f"INSERT INTO {table} SELECT row.* FROM (SELECT unnest(from_json(?, ?)) AS row)"
            connection.execute(statement, [text, json.dumps(structure)])


def insert_columns(connection: Connection, table: str, columns: Mapping[str, Any]) -> None:
    """Append rows that are given as a numpy array for each column."""
    connection.register("batch", dict(columns))
    connection.execute(f"INSERT INTO {table} BY NAME SELECT * FROM batch")
    connection.unregister("batch")


def fetch_table(connection: Connection, query: str, parameters: Iterable[Any] = ()) -> Table:
    result = connection.execute(query, list(parameters))
    columns: list[str] = []
    for name, *_ in result.description or ():
        while name in columns:
            name += "_"
        columns.append(name)
    return Table((dict(zip(columns, row, strict=True)) for row in result.fetchall()), columns)
