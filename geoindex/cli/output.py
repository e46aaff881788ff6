"""Rows as a table, TSV or JSON. User-supplied text is escaped for each."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from geoindex.runtime.formatting import escape_control_characters
from geoindex.runtime.table import Row, Table

if TYPE_CHECKING:
    from rich.console import Console

_FORMULA_START = re.compile(r"[=+@\t]|-(?!\d+(\.\d+)?\Z)")
"""A spreadsheet would run such text. A negative decimal number is no formula."""
MAX_TABLE_ROWS = 1000
"""For the terminal. TSV and JSON have no limit."""


def print_stderr(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr)


def get_console(stderr: bool = False) -> Console:
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 1000
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def _to_json_value(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(each) for each in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def _to_tsv_cell(value: Any) -> Any:
    if isinstance(value, Mapping | list | tuple):
        return json.dumps(_to_json_value(value), ensure_ascii=False)
    if isinstance(value, str):
        return escape_control_characters("'" + value if _FORMULA_START.match(value) else value)
    return value


def format_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}" if 9999 < value < 10**15 else str(value)
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, Mapping):
        return ", ".join(
            f"{format_value(key)}={format_value(each)}" for key, each in value.items() if each is not None
        )
    if isinstance(value, list | tuple):
        return "; ".join(map(format_value, value))
    return "" if value is None else escape_control_characters(str(value))


def print_grid(columns: Sequence[str], rows: Sequence[Sequence[Any]], title: str | None = None) -> None:
    from rich import box
    from rich.table import Table as Grid

    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, name in enumerate(columns):
        numeric = any(type(row[number]) in (int, float) for row in rows[:MAX_TABLE_ROWS])
        grid.add_column(
            escape_control_characters(name), justify="right" if numeric else "left", overflow="fold"
        )
    for row in rows[:MAX_TABLE_ROWS]:
        grid.add_row(*map(format_value, row))
    if title:
        print_text(f"\n{title}", "bold")
    get_console().print(grid)
    if len(rows) > MAX_TABLE_ROWS:
        print_stderr(
            f"Showing {MAX_TABLE_ROWS:,} of {len(rows):,} rows. --format tsv or json gives them all."
        )


def print_records(rows: Sequence[Row], title: str | None = None) -> None:
    """Print `rows` as a grid, without the columns that are empty in every row."""
    columns = [name for name in Table(rows).columns if any(format_value(row.get(name)) for row in rows)]
    if columns:
        print_grid(columns, [[row.get(name) for name in columns] for row in rows], title)


def print_text(text: str, style: str | None = None) -> None:
    get_console().print(escape_control_characters(text), style=style, soft_wrap=True)


def print_tsv(columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    writer = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    writer.writerow(map(_to_tsv_cell, columns))
    writer.writerows(map(_to_tsv_cell, row) for row in rows)


def print_rows(table: Table, output_format: str) -> None:
    if output_format == "json":
        objects = (json.dumps(_to_json_value(row), ensure_ascii=False) for row in table)
        print("[" + ",\n ".join(objects) + "]")
        return
    rows = [[row.get(name) for name in table.columns] for row in table]
    (print_tsv if output_format == "tsv" else print_grid)(table.columns, rows)
