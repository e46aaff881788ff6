"""Opening, writing and reading DuckDB databases."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb

from geoindex.errors import GeoindexError
from geoindex.runtime.table import Table

Connection = duckdb.DuckDBPyConnection
type Tables = Mapping[str, Sequence[Mapping[str, Any]]]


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


def attach_database(connection: Connection, path: Path, name: str, writable: bool = False) -> None:
    literal = str(path.absolute()).replace("'", "''")
    connection.execute(f"ATTACH '{literal}' AS {name} (TYPE duckdb{'' if writable else ', READ_ONLY'})")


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


def fetch_table(connection: Connection, query: str, parameters: Iterable[Any] = ()) -> Table:
    result = connection.execute(query, list(parameters))
    columns: list[str] = []
    for name, *_ in result.description or ():
        while name in columns:
            name += "_"
        columns.append(name)
    return Table((dict(zip(columns, row, strict=True)) for row in result.fetchall()), columns)
