"""Read the worksheets of a workbook as the text that their cells show."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from geoindex.errors import GeoindexError, warn
from geoindex.samples.text import Grid

MAX_WORKBOOK_BYTES = 1 << 30
"""The limit on the decompressed size of a workbook."""

_LITERAL = r'(?:"[^"]*"|\\.|[-/ ])*'
_PADDING_FORMAT = re.compile(
    rf"(?P<prefix>{_LITERAL})(?P<integer>0+)(?:\.(?P<decimals>0+))?(?P<suffix>{_LITERAL})"
)


def format_cell(value: object) -> str:
    """Return a typed cell as a spreadsheet shows it by default: the id 7 is stored as 7.0."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def read_worksheets(path: Path, data: bytes) -> dict[str, Grid]:
    """Return the visible worksheets of the workbook `data` by name, with merged ranges filled."""
    try:
        members = zipfile.ZipFile(io.BytesIO(data)).infolist() if data.startswith(b"PK") else []
        if sum(member.file_size for member in members) > MAX_WORKBOOK_BYTES:
            raise GeoindexError(f"{path} expands to over {MAX_WORKBOOK_BYTES >> 30} GiB. Save it as text.")
        is_xlsx = any(member.filename == "xl/workbook.xml" for member in members)
        return dict(_read_xlsx(data) if is_xlsx else _read_other_workbook(path, data))
    except (OSError, zipfile.BadZipFile, LookupError, SyntaxError, TypeError, ValueError) as error:
        raise GeoindexError(f"{path} is not a workbook that can be read ({error}).") from error


def _read_xlsx(data: bytes) -> Iterator[tuple[str, Grid]]:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about extensions that openpyxl does not keep
        workbook = openpyxl.load_workbook(io.BytesIO(data), data_only=True)
    for worksheet in workbook.worksheets:
        if worksheet.sheet_state == "visible":
            grid = [[_apply_number_format(cell) for cell in row] for row in worksheet.iter_rows()]
            for left, top, right, bottom in (cells.bounds for cells in worksheet.merged_cells.ranges):
                _fill_range(grid, top - 1, left - 1, bottom - 1, right - 1)
            yield worksheet.title, grid


def _read_other_workbook(path: Path, data: bytes) -> Iterator[tuple[str, Grid]]:
    """Read .xls, .xlsb or .ods, which openpyxl does not support."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for metadata in workbook.sheets_metadata:
            if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible:
                # Of these formats, calamine has the merged ranges of .xls only, which is no zip archive.
                is_xls = not data.startswith(b"PK")
                worksheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=is_xls)
                grid = [list(map(format_cell, row)) for row in worksheet.to_python(skip_empty_area=False)]
                for start, end in worksheet.merged_cell_ranges if is_xls else ():
                    _fill_range(grid, *start, *end)
                yield metadata.name, grid
    except CalamineError as error:
        raise ValueError(error) from error
    warn(f"{path} is not an .xlsx: a number shown as 007 is taken as 7, and merged cells may be blank.")


def _apply_number_format(cell: Any) -> str:
    """Pad a number as formats such as `000`, `0.00` and `"S"00` do. Digits are never rounded away."""
    text = format_cell(cell.value)
    if type(cell.value) not in (int, float) or cell.value < 0 or "e" in text:
        return text
    match = _PADDING_FORMAT.fullmatch(re.sub(r"_.", "", cell.number_format.split(";")[0]).strip())
    if match is None:
        return text
    integer, _, decimals = text.partition(".")
    decimals = decimals.ljust(len(match["decimals"] or ""), "0")
    # A unit after a measurement is not part of its value.
    prefix, suffix = (re.sub(r'["\\]', "", match[part]) * (not decimals) for part in ("prefix", "suffix"))
    return f"{prefix}{integer.zfill(len(match['integer']))}{'.' * bool(decimals)}{decimals}{suffix}"


def _fill_range(grid: list[list[str]], top: int, left: int, bottom: int, right: int) -> None:
    text = "".join(cell for row in grid[top : top + 1] for cell in row[left : left + 1])
    if not (top == bottom and text.startswith("#")):  # a comment stays in one cell
        for row in grid[top : bottom + 1]:
            row[left : right + 1] = [text] * len(row[left : right + 1])
