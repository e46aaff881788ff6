"""Read the worksheets of an Excel workbook as the text that their cells show."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from geoindex.errors import GeoindexError, warn
from geoindex.samples.file_kinds import ZIP_MAGIC

WORKBOOK_MAGIC = (ZIP_MAGIC, b"\xd0\xcf\x11\xe0")

_LITERAL = r'(?:"[^"]*"|\\.|[-/ ])*'
_PADDING_FORMAT = re.compile(
    rf"(?P<prefix>{_LITERAL})(?P<integer>0+)(?:\.(?P<decimals>0+))?(?P<suffix>{_LITERAL})"
)

type Grid = Sequence[Sequence[str]]
type _CellRange = tuple[tuple[int, int], tuple[int, int]]


def format_cell(value: object) -> str:
    """Return a typed cell as a spreadsheet shows it by default: the id 7 is stored as 7.0."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def _apply_number_format(value: float, number_format: str) -> str:
    """Pad `value` as formats such as `000`, `0.00` and `"S"00` do. Digits are never rounded away."""
    text = format_cell(value)
    match = _PADDING_FORMAT.fullmatch(re.sub(r"_.", "", number_format.split(";")[0]).strip())
    if match is None or value < 0 or "e" in text:
        return text
    integer, _, decimals = text.partition(".")
    decimals = decimals.ljust(len(match["decimals"] or ""), "0")
    # A unit after a measurement is not part of its value.
    prefix, suffix = (re.sub(r'["\\]', "", match[part]) * (not decimals) for part in ("prefix", "suffix"))
    return f"{prefix}{integer.zfill(len(match['integer']))}{'.' * bool(decimals)}{decimals}{suffix}"


def read_worksheets(path: Path, data: bytes) -> dict[str, Grid]:
    """Return the visible worksheets of the workbook `data` by name, with merged ranges filled."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    grids: dict[str, Grid] = {}
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for metadata in workbook.sheets_metadata:
            if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible:
                worksheet, merged_ranges = _load_worksheet(path, workbook, metadata.name)
                values = worksheet.to_python(skip_empty_area=False)
                grid = [[format_cell(value) for value in row] for row in values]
                if any(type(value) in (int, float) for row in values for value in row):
                    _apply_number_formats(path, data, metadata.name, values, grid)
                _fill_merged_ranges(merged_ranges, grid)
                grids[metadata.name] = grid
    except (CalamineError, zipfile.BadZipFile) as error:
        raise GeoindexError(f"{path} is not a workbook that can be read ({error}).") from error
    return grids


def _apply_number_formats(
    path: Path, data: bytes, worksheet_name: str, values: Sequence[Sequence[Any]], grid: list[list[str]]
) -> None:
    """Rewrite the numbers in `grid`. calamine ignores number formats, so openpyxl reads them."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about extensions that openpyxl does not keep
            workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            rows = workbook[worksheet_name].iter_rows(1, len(grid), 1, len(grid[0]))
            for cells, row_values, row in zip(rows, values, grid, strict=False):
                for index, (cell, value) in enumerate(zip(cells, row_values, strict=False)):
                    if type(value) in (int, float):
                        row[index] = _apply_number_format(value, cell.number_format or "")
    except OSError, zipfile.BadZipFile, LookupError, TypeError, ValueError:
        warn(f"{path}: number formats are read only from .xlsx, so a number shown as 007 is taken as 7.")


def _load_worksheet(path: Path, workbook: Any, name: str) -> tuple[Any, Sequence[_CellRange]]:
    """Return the worksheet `name` of a calamine `workbook`, and its merged ranges."""
    from python_calamine import MergedCellsNotSupported

    try:
        worksheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        warn(f"{path}: merged cells are read only from Excel files; here, only their first cell has a value.")
        return workbook.get_sheet_by_name(name, load_merged_cells=False), []
    return worksheet, worksheet.merged_cell_ranges


def _fill_merged_ranges(ranges: Sequence[_CellRange], grid: list[list[str]]) -> None:
    for (top, left), (bottom, right) in ranges:
        text = "".join(cell for row in grid[top : top + 1] for cell in row[left : left + 1])
        if not (top == bottom and text.startswith("#")):  # a comment stays in one cell
            for row in grid[top : bottom + 1]:
                row[left : right + 1] = [text] * len(row[left : right + 1])
