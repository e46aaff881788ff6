"""Read a sheet's file, text or workbook, into a grid of cells, and locate its header."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from geoindex.errors import GeoindexError, warn
from geoindex.samples.text_decoding import SUPPORTED_ENCODINGS, detect_encoding
from geoindex.samples.workbook import WORKBOOK_MAGIC, Grid, read_worksheets

MAX_BYTES = 32 * 2**20
MAX_HEADER_ROW = 100
SHEET_HINT = "A sheet is a table with the columns sample, label and reads1; make-sheet drafts one."

type HeaderScorer = Callable[[Sequence[str]], int]
"""Rates a row as a header. 0 means that it cannot be one."""


def read_grid(path: Path, score_row: HeaderScorer) -> tuple[Grid, int]:
    """Return the cells of the file at `path`, and the index of the header row."""
    data = _read_bytes(path)
    parse_grid = _parse_workbook if data.startswith(WORKBOOK_MAGIC) else _parse_text
    grid = parse_grid(path, data, score_row)
    return grid, _find_header(grid, score_row)[1]


def _find_header(grid: Iterable[Sequence[str]], score_row: HeaderScorer) -> tuple[int, int]:
    """Return the highest header score, and the index of the first row that has it."""
    scores = [score_row(row) for row in islice(grid, MAX_HEADER_ROW)] or [0]
    return max(scores), scores.index(max(scores))


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise GeoindexError(f"Cannot read the sheet {path}: {error.strerror}. {SHEET_HINT}") from error
    if len(data) > MAX_BYTES:
        raise GeoindexError(f"{path} is over {MAX_BYTES >> 20} MiB, the limit for a sheet. {SHEET_HINT}")
    if not data.strip():
        raise GeoindexError(f"{path} is empty. {SHEET_HINT}")
    return data


def _make_no_header_error(path: Path, detail: str = "") -> GeoindexError:
    return GeoindexError(
        f"{path} has no header with a sample column in its first {MAX_HEADER_ROW} rows{detail}. {SHEET_HINT}"
    )


def _parse_text(path: Path, data: bytes, score_row: HeaderScorer) -> Grid:
    encoding = detect_encoding(data)
    if encoding is None:
        raise GeoindexError(f"{path} is not a workbook, nor {SUPPORTED_ENCODINGS} text. {SHEET_HINT}")
    text = data.decode(encoding)
    lines = io.StringIO(text, newline=None).readlines()
    scores = {delimiter: _score_delimiter(lines, delimiter, score_row) for delimiter in "\t,;"}
    delimiter = max(scores, key=scores.__getitem__)
    if not scores[delimiter]:
        if text.startswith(("@", ">")):
            raise GeoindexError(f"{path} seems to hold reads, not a sample sheet. {SHEET_HINT}")
        raise _make_no_header_error(path, f" (it starts with {text.strip()[:60]!r})")

    grid: list[list[str]] = []
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            _check_multiline_cells(row, delimiter)
            grid.append(row)
    except csv.Error as error:
        raise GeoindexError(
            f'{path}, row {len(grid) + 1}: a quotation mark (") does not enclose one whole cell ({error}).'
        ) from error
    return grid


def _score_delimiter(lines: Sequence[str], delimiter: str, score_row: HeaderScorer) -> int:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # reported with its row, once the delimiter is known
        rows.extend(islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), MAX_HEADER_ROW))
    return _find_header(rows, score_row)[0]


def _check_multiline_cells(row: Sequence[str], delimiter: str) -> None:
    """Raise csv.Error if a cell spans rows: two stray quotes, such as ditto marks, make one valid cell."""
    for cell in row:
        if "\n" in cell and cell.count(delimiter) >= max(len(row) - 1, 1):
            raise csv.Error("the cell continues into the next row")


def _parse_workbook(path: Path, data: bytes, score_row: HeaderScorer) -> Grid:
    grids = read_worksheets(path, data)
    scores = {name: score for name, grid in grids.items() if (score := _find_header(grid, score_row)[0])}
    if not scores:
        raise _make_no_header_error(path)
    best_name = max(scores, key=scores.__getitem__)
    if other_names := [repr(name) for name in scores if name != best_name]:
        warn(f"{path}: only the worksheet {best_name!r} is read, not {', '.join(other_names)}.")
    return grids[best_name]
