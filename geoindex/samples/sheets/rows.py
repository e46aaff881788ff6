"""Convert a sheet, given as a file, a data frame or a list of rows, into named cells of text."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geoindex.errors import GeoindexError, UsageError, warn
from geoindex.runtime.formatting import format_lines, format_truncated_list
from geoindex.samples.file_kinds import WORKBOOK_MAGIC
from geoindex.samples.missing_values import is_missing_value
from geoindex.samples.sample import AXES, Axis
from geoindex.samples.sheets.columns import normalize_column_name, score_header
from geoindex.samples.text import Grid, choose_delimiter, decode_lines, parse_rows, strip_padding
from geoindex.samples.workbook import format_cell, read_worksheets
from geoindex.settings import check_choice

if TYPE_CHECKING:
    import pandas

type SheetSource = str | PathLike[str] | Sequence[Mapping[str, Any]] | pandas.DataFrame | OrientedSheet
"""A file, a list of rows such as a `Table`, or a data frame."""
type HeaderScorer = Callable[[Sequence[str]], int]
"""Rates a row as a header. 0 means that it cannot be one."""

MAX_BYTES = 32 << 20
MAX_HEADER_ROW = 100
_SHEET_HINT = "A sheet is a table with the columns sample, label and reads1; make-sheet drafts one."
_GUARDED_FORMULAS = ("'=", "'+", "'-", "'@")


@dataclass(frozen=True)
class OrientedSheet:
    """A sheet, with the orientation of the tables for which it gives none."""

    source: SheetSource
    samples_in: Axis


@dataclass(frozen=True, slots=True)
class SheetRow:
    """`number` is the row as a spreadsheet numbers it. In a data frame, the first row of data is 1."""

    number: int
    cells: Mapping[str, str]

    def get_text(self, key: str | None) -> str:
        """Return a cell, which is blank if the sheet has no such column."""
        return "" if key is None else self.cells[key]

    def is_missing(self, key: str | None) -> bool:
        """Return True for a missing file or coordinate. Not for names, where `NA` may be Namibia."""
        return key is None or is_missing_value(self.cells[key])


@dataclass(frozen=True)
class SheetTable:
    """`headers` maps each column's key to its header as written."""

    header_row: int
    headers: Mapping[str, str]
    rows: Sequence[SheetRow]


class ValidationErrors:
    """The errors of one sheet. An error that several rows have is listed once, with their numbers."""

    def __init__(self, sheet_name: str) -> None:
        self._sheet_name = sheet_name
        self._rows_by_message: dict[str, set[int]] = {}

    def add_error(self, row_number: int, message: str) -> None:
        self._rows_by_message.setdefault(message, set()).add(row_number)

    def raise_if_any(self) -> None:
        lines = []
        for message, rows in sorted(self._rows_by_message.items(), key=lambda item: min(item[1])):
            first_row, *other_rows = map(str, sorted(rows))
            repeats = f" (also in row {format_truncated_list(other_rows)})" if other_rows else ""
            lines.append(f"row {first_row}: {message}{repeats}")
        if lines:
            count = "a problem" if len(lines) == 1 else f"{len(lines):,} problems"
            raise GeoindexError(f"{self._sheet_name} has {count}:{format_lines(lines)}")


def orient_sheet(source: Any, samples_in: Axis | None) -> Any:
    """Return the sheet `source`, which may be None, with `samples_in` as the default of its column."""
    if samples_in is not None:
        check_choice("samples_in", samples_in, AXES)
    return source if source is None or samples_in is None else OrientedSheet(source, samples_in)


def get_sheet_path(source: SheetSource | None) -> Path | None:
    """Return the file of a sheet, or None if the sheet is in memory."""
    source = source.source if isinstance(source, OrientedSheet) else source
    return Path(source) if isinstance(source, str | PathLike) else None


def get_sheet_name(source: SheetSource) -> str:
    """Return the name of a sheet in messages."""
    source = source.source if isinstance(source, OrientedSheet) else source
    return str(get_sheet_path(source) or f"The {type(source).__name__}")


def read_table(
    source: SheetSource, errors: ValidationErrors, score_row: HeaderScorer = score_header
) -> SheetTable:
    """Return the rows below the header that are neither empty nor comments."""
    name, path = get_sheet_name(source), get_sheet_path(source)
    grid = _read_grid(path, score_row) if path else _convert_to_grid(source, score_row)
    header_index = _find_header(grid, score_row)[1] if path else 0
    header_row = header_index + 1 if path else 0
    header = [normalize_column_name(cell) for cell in grid[header_index]]
    keys = [key or f"column_{position}" for position, key in enumerate(header, 1)]
    for key, count in Counter(keys).items():
        if count > 1:
            errors.add_error(header_row, f"{count} columns are named {key}; rename or remove all but one")

    rows, commented_rows = [], []
    for number, raw_cells in enumerate(grid[header_index + 1 :], header_row + 1):
        cells = [
            cell[1:] if cell.startswith(_GUARDED_FORMULAS) else cell for cell in map(strip_padding, raw_cells)
        ]
        if not any(cells) or _is_repeated_header(header, cells):
            continue
        if cells[0].startswith("#") and _is_comment(header, cells):
            if any(cells[1:]) and not cells[0].startswith("#q2:"):
                commented_rows.append(f"row {number}: {cells[0]}")
            continue
        if any(cells[len(keys) :]):
            errors.add_error(
                number,
                f"{len(cells)} cells under a header of {len(keys)}; quote any text that holds the separator",
            )
        rows.append(SheetRow(number, dict(zip_longest(keys, cells[: len(keys)], fillvalue=""))))
    if commented_rows:
        warn(f"{name}: rows that start with # are left out:{format_lines(commented_rows)}")
    if not rows:
        raise GeoindexError(f"{name} has a header{f' in row {header_row}' if path else ''}, but no samples.")
    headers = {
        key: strip_padding(text) or key
        for key, text in zip(keys, grid[header_index], strict=True)
        if normalize_column_name(text) or any(row.get_text(key) for row in rows)
    }
    return SheetTable(header_row, headers, rows)


def _is_repeated_header(header: Sequence[str], cells: Sequence[str]) -> bool:
    """Return True for the second header of two sheets that were concatenated."""
    return normalize_column_name(cells[0]) == header[0] and all(
        key == normalize_column_name(cell) for key, cell in zip_longest(header, cells, fillvalue="")
    )


def _is_comment(header: Sequence[str], cells: Sequence[str]) -> bool:
    """Return False for a value that starts with #, such as a colour or a sample named after its file."""
    first_cell, *other_cells = cells
    if first_cell.startswith("#q2:") or not any(other_cells):
        return True
    is_named = first_cell[1:].isdecimal() or any(first_cell in cell for cell in other_cells)
    return score_header(header[:1]) > 0 and not is_named


def _find_header(grid: Grid, score_row: HeaderScorer) -> tuple[int, int]:
    """Return the highest header score, and the index of the first row that has it."""
    scores = [score_row(row) for row in grid[:MAX_HEADER_ROW]] or [0]
    return max(scores), scores.index(max(scores))


def _read_grid(path: Path, score_row: HeaderScorer) -> Grid:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise GeoindexError(f"Cannot read the sheet {path}: {error.strerror}. {_SHEET_HINT}") from error
    if len(data) > MAX_BYTES:
        raise GeoindexError(f"{path} is over {MAX_BYTES >> 20} MiB, the limit for a sheet. {_SHEET_HINT}")
    if not data.strip():
        raise GeoindexError(f"{path} is empty. {_SHEET_HINT}")
    no_header = f"{path} has no header with a sample column in its first {MAX_HEADER_ROW} rows"

    if data.startswith(WORKBOOK_MAGIC):
        grids = read_worksheets(path, data)
        scores = {name: score for name, grid in grids.items() if (score := _find_header(grid, score_row)[0])}
        if not scores:
            raise GeoindexError(f"{no_header}. {_SHEET_HINT}")
        best_name = max(scores, key=scores.__getitem__)
        if other_names := [repr(name) for name in scores if name != best_name]:
            warn(f"{path}: only the worksheet {best_name!r} is read, not {', '.join(other_names)}.")
        return grids[best_name]

    lines = list(decode_lines(path, data))
    delimiter = choose_delimiter(
        lines[:MAX_HEADER_ROW], lambda rows: _find_header(rows, score_row)[0], "\t,;"
    )
    if delimiter is None:
        if data.startswith((b"@", b">")):
            raise GeoindexError(f"{path} seems to hold reads, not a sample sheet. {_SHEET_HINT}")
        raise GeoindexError(
            f"{no_header} (it starts with {next(filter(None, lines), '')[:60]!r}). {_SHEET_HINT}"
        )
    grid: list[list[str]] = []
    try:
        for row in parse_rows(lines, delimiter):
            # Two stray quotes, such as ditto marks, make one valid cell of several rows.
            if any("\n" in cell and cell.count(delimiter) >= max(len(row) - 1, 1) for cell in row):
                raise csv.Error("the cell continues into the next row")
            grid.append(row)
    except csv.Error as error:
        raise GeoindexError(
            f'{path}, row {len(grid) + 1}: a quotation mark (") does not enclose one whole cell ({error}).'
        ) from error
    return grid


def _convert_to_grid(source: Any, score_row: HeaderScorer) -> Grid:
    """Return the header and the rows of a data frame or a list of mappings. None and NaN become blank."""
    source = source.source if isinstance(source, OrientedSheet) else source
    if hasattr(source, "to_records"):
        # The sample names may be the frame's index.
        if any(name not in (None, *source.columns) for name in source.index.names):
            source = source.reset_index()
        elif not score_header(map(str, source.columns)) and source.index.inferred_type == "string":
            source = source.reset_index(names="sample")
        header, rows = list(source.columns), source.astype(object).where(source.notna(), None).to_numpy()
    elif isinstance(source, Sequence) and all(isinstance(row, Mapping) for row in source):
        header = list(dict.fromkeys(key for row in source for key in row)) or getattr(source, "columns", [])
        rows = [[row.get(key) for key in header] for row in source]
    else:
        raise UsageError(f"A sheet is a path, a data frame or a list of rows, not {type(source).__name__}.")
    grid = [["" if cell != cell else format_cell(cell) for cell in row] for row in (header, *rows)]
    if not score_row(grid[0]):
        columns = ", ".join(grid[0]) or "none"
        raise GeoindexError(
            f"{get_sheet_name(source)} has no sample column (its columns: {columns}). {_SHEET_HINT}"
        )
    return grid


def join_cells(rows: Sequence[SheetRow], key: str) -> str:
    """Return the distinct values of a column in `rows`. A missing-value term yields to a real value."""
    if len(rows) == 1:
        return rows[0].cells[key]
    values = sorted({row.cells[key] for row in rows} - {""})
    return "; ".join([value for value in values if not is_missing_value(value)] or values[:1])
