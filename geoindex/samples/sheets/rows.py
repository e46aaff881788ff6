"""Convert a sheet, given as a file, a data frame or a list of rows, into named cells of text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geoindex.errors import GeoindexError, UsageError, warn
from geoindex.runtime.formatting import format_lines
from geoindex.samples.missing_values import is_missing_value
from geoindex.samples.sheets.columns import normalize_column_name, score_header
from geoindex.samples.sheets.files import SHEET_HINT, HeaderScorer, read_grid
from geoindex.samples.sheets.validation_errors import ValidationErrors
from geoindex.samples.text_decoding import strip_padding
from geoindex.samples.workbook import Grid, format_cell

if TYPE_CHECKING:
    import pandas

type SheetSource = str | PathLike[str] | Sequence[Mapping[str, Any]] | pandas.DataFrame
"""A file, a list of rows such as a `Table`, or a data frame."""

_FORMULA_GUARD = re.compile(r"^'(?=[=+\-@])")


@dataclass(frozen=True)
class SheetRow:
    """`number` is the row as a spreadsheet numbers it. In a data frame, the first row of data is 1."""

    number: int
    cells: Mapping[str, str]

    def get_text(self, key: str | None) -> str:
        """Return a cell, which is blank if the sheet has no such column."""
        return "" if key is None else self.cells[key]

    def is_missing(self, key: str | None) -> bool:
        """Return True for a missing file or coordinate. Not for names, where `NA` may be Namibia."""
        return is_missing_value(self.get_text(key))


@dataclass(frozen=True)
class SheetTable:
    """`headers` maps each column's key to its header as written."""

    header_row: int
    headers: Mapping[str, str]
    rows: Sequence[SheetRow]


def get_sheet_path(source: SheetSource | None) -> Path | None:
    """Return the file of a sheet, or None if the sheet is in memory."""
    return Path(source) if isinstance(source, str | PathLike) else None


def get_sheet_name(source: SheetSource) -> str:
    """Return the name of a sheet in messages."""
    return str(get_sheet_path(source) or f"The {type(source).__name__}")


def read_table(
    source: SheetSource, errors: ValidationErrors, score_row: HeaderScorer = score_header
) -> SheetTable:
    """Return the rows below the header that are neither empty nor comments."""
    name, path = get_sheet_name(source), get_sheet_path(source)
    grid, header_index = read_grid(path, score_row) if path else (_convert_to_grid(source, score_row), 0)
    header_row = header_index + 1 if path else 0
    header = [normalize_column_name(cell) for cell in grid[header_index]]
    keys = [key or f"column_{position}" for position, key in enumerate(header, 1)]
    for key, count in Counter(keys).items():
        if count > 1:
            errors.add_error(header_row, f"{count} columns are named {key}; rename or remove all but one")

    rows, commented_rows = [], []
    for number, raw_cells in enumerate(grid[header_index + 1 :], header_row + 1):
        cells = [_FORMULA_GUARD.sub("", strip_padding(cell)) for cell in raw_cells]
        if not any(cells) or _is_repeated_header(header, cells):
            continue
        if _is_comment(header, cells):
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


def _convert_to_grid(source: Any, score_row: HeaderScorer) -> Grid:
    """Return the header and the rows of a data frame or a list of mappings. None and NaN become blank."""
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
    grid = [
        ["" if cell is None or cell != cell else format_cell(cell) for cell in row] for row in (header, *rows)
    ]
    if not score_row(grid[0]):
        columns = ", ".join(grid[0]) or "none"
        raise GeoindexError(
            f"{get_sheet_name(source)} has no sample column (its columns: {columns}). {SHEET_HINT}"
        )
    return grid


def _is_repeated_header(header: Sequence[str], cells: Sequence[str]) -> bool:
    """Return True for the second header of two sheets that were concatenated."""
    return all(key == normalize_column_name(cell) for key, cell in zip_longest(header, cells, fillvalue=""))


def _is_comment(header: Sequence[str], cells: Sequence[str]) -> bool:
    """Return False for a value that starts with #, such as a colour or a sample named after its file."""
    first_cell, *other_cells = cells
    if not first_cell.startswith("#"):
        return False
    if first_cell.startswith("#q2:") or not any(other_cells):
        return True
    return score_header(header[:1]) > 0 and not any(first_cell in cell for cell in other_cells)
