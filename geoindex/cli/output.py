"""Rows as a table, TSV or JSON. User-supplied text is escaped for each."""

import csv
import json
import logging
import math
import re
import shutil
import sys
import textwrap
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
_MIN_TRUNCATED_WIDTH = 12


class NumericText(str):
    """A formatted number, such as ">0.999". It is aligned right, and never truncated."""


def format_decimal_probability(value: float | None) -> NumericText | None:
    """Return three decimals, but never 0 or 1, which would state a certainty."""
    if value is None:
        return None
    return NumericText("<0.001" if value < 0.001 else ">0.999" if value > 0.999 else f"{value:.3f}")


def print_note(message: str) -> None:
    """Print to standard error, unless `--quiet` was given."""
    logging.getLogger("geoindex").info(message)


def print_stderr(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr)


def get_console(stderr: bool = False) -> Console:
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 1000
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def _to_json_value(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_to_json_value)


def _format_json(value: Any) -> str:
    """Convert `value` in Python only if the C encoder rejects one of its numbers or keys."""
    try:
        return _JSON_ENCODER.encode(value)
    except ValueError, TypeError:
        return _JSON_ENCODER.encode(_to_json_value(value))


def _to_tsv_cell(value: Any) -> Any:
    if isinstance(value, Mapping | list | tuple):
        return _format_json(value)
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
            f"{format_value(key)}={format_value(item)}" for key, item in value.items() if item is not None
        )
    if isinstance(value, list | tuple):
        return "; ".join(map(format_value, value))
    return "" if value is None else escape_control_characters(str(value))


def _is_numeric(values: Iterable[Any]) -> bool:
    return any(type(value) in (int, float, NumericText) for value in values)


def print_grid(columns: Sequence[str], rows: Sequence[Sequence[Any]], title: str | None = None) -> None:
    from rich import box
    from rich.table import Table as Grid

    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, name in enumerate(columns):
        numeric = _is_numeric(row[number] for row in rows[:MAX_TABLE_ROWS])
        grid.add_column(
            escape_control_characters(name), justify="right" if numeric else "left", overflow="fold"
        )
    for row in rows[:MAX_TABLE_ROWS]:
        grid.add_row(*map(format_value, row))
    if title:
        print_text(f"\n{title}", "bold")
    get_console().print(grid)
    if len(rows) > MAX_TABLE_ROWS:
        print_note(f"Showing {MAX_TABLE_ROWS:,} of {len(rows):,} rows. --format tsv or json gives them all.")


def _list_nonempty_columns(rows: Sequence[Row]) -> list[str]:
    return [name for name in Table(rows).columns if any(format_value(row.get(name)) for row in rows)]


def print_records(rows: Sequence[Row], title: str | None = None) -> None:
    """Print `rows` as a grid, without the columns that are empty in every row."""
    if columns := _list_nonempty_columns(rows):
        print_grid(columns, [[row.get(name) for name in columns] for row in rows], title)


def truncate_text(text: str, width: int, keep_end: bool = False) -> str:
    """Fit `text` in `width` terminal cells with an ellipsis, after a whole word if there is one.

    With `keep_end` the middle is omitted, since sample names often differ only in their last characters.
    """
    from rich.cells import cell_len, set_cell_size

    if cell_len(text) <= width:
        return text
    if keep_end:
        end = set_cell_size(text[::-1], width // 2).strip()[::-1]
        return f"{set_cell_size(text, (width - 1) // 2).rstrip()}…{end}"
    words = re.sub(r"[ ,;]+[^ ,;]*$|^[^ ,;]*$", "", set_cell_size(text, width))
    return f"{words if 2 * len(words) >= width else set_cell_size(text, width - 1).rstrip()}…"


def print_truncated_records(rows: Sequence[Row], title: str | None = None) -> None:
    """As `print_records`, but with one line for every row, in the terminal's width or else in 80 columns."""
    from rich.cells import cell_len

    if not (names := _list_nonempty_columns(rows)):
        return
    cells = [names, *([re.sub(r"\s", " ", format_value(row.get(name))) for name in names] for row in rows)]
    widths = {
        name: max(map(cell_len, column)) for name, column in zip(names, zip(*cells, strict=True), strict=True)
    }
    text_names = [name for name in names if not _is_numeric(row.get(name) for row in rows)]
    for _ in range(sum(widths.values()) + 2 * (len(names) - 1) - shutil.get_terminal_size().columns):
        if reducible := [name for name in text_names if widths[name] > _MIN_TRUNCATED_WIDTH]:
            widths[max(reducible, key=lambda name: widths[name] / (2 if name == "answer" else 1))] -= 1

    def format_cell(name: str, text: str) -> str:
        text = truncate_text(text, widths[name], keep_end=name == "sample")
        padding = " " * (widths[name] - cell_len(text))
        return text + padding if name in text_names else padding + text

    header, *lines = ("  ".join(map(format_cell, names, row, strict=True)) for row in cells)
    if title:
        print_text(f"\n{title}", "bold")
    print_text(header.rstrip(), "bold")
    print("─" * len(header), *map(str.rstrip, lines), sep="\n")


def print_text(text: str, style: str | None = None, wrap: bool = False) -> None:
    """Lines break between words on a terminal. With `wrap` they do so in a file too, at 80 columns."""
    text = escape_control_characters(text)
    if wrap or sys.stdout.isatty():
        width = shutil.get_terminal_size().columns
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        text = "\n".join(map(wrapper.fill, text.split("\n")))
    get_console().print(text, style=style, soft_wrap=True)


def print_tsv(columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    writer = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    writer.writerow(map(_to_tsv_cell, columns))
    values: list[Any] = [None] * len(columns)
    cells = values.copy()
    for row in rows:
        for number, value in enumerate(row):
            if value is not values[number]:  # the rows of one answer share its lists
                values[number], cells[number] = value, _to_tsv_cell(value)
        writer.writerow(cells)


def print_rows(table: Table, output_format: str) -> None:
    if output_format == "json":
        print("[" + ",\n ".join(map(_format_json, table)) + "]")
        return
    rows = [[row.get(name) for name in table.columns] for row in table]
    (print_tsv if output_format == "tsv" else print_grid)(table.columns, rows)
