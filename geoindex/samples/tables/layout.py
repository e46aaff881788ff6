"""Find the delimiter, the header and the roles of the columns from the first lines of a text table."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from geoindex.samples.missing_values import is_missing_value
from geoindex.samples.sheets.columns import is_sheet_column, normalize_column_name
from geoindex.samples.tables.features import RANK_NAMES, is_lineage
from geoindex.samples.tables.numbers import detect_decimal_mark, is_number
from geoindex.samples.tables.table import normalize_name

_DELIMITERS = "\t;,"
_SAMPLED_COLUMNS = 50
_NUMERIC_ANNOTATIONS = {
    *("ncbi_tax_id", "clade_taxid", "taxonomy_id", "tax_id", "taxid", "taxon_id", "ncbi_taxid"),
    *("confidence", "consensus", "numotus", "numasvs"),
}
_NAME_HEADER = re.compile(r"|x|unnamed_0|index|samples?|run|\w*(id|name|accession|number)")
_FEATURE_HEADERS = {
    *("feature", "features", "featureid", "otu", "otus", "otuid", "asv", "asvid", "taxon", "taxa"),
    *("taxonomy", "lineage", "clade", "cladename", "classification", "observation", *RANK_NAMES),
}


@dataclass(frozen=True)
class TextLayout:
    """Column indices refer to `header`. Data starts at the zero-based line `first_data_line`."""

    delimiter: str
    header: Sequence[str]
    first_data_line: int
    name_columns: Sequence[int]
    """One column, or the columns of a lineage that is split by rank."""
    value_columns: Sequence[int]
    text_columns: dict[str, str]
    decimal_mark: str | None


def is_feature_header(cell: str) -> bool:
    """Return True if `cell` is a usual header of a column of feature names."""
    return normalize_column_name(cell).replace("_", "") in _FEATURE_HEADERS


def _is_name_header(cell: str) -> bool:
    """Return True if `cell` is a usual header of a column of feature names, sample names or row numbers."""
    return is_feature_header(cell) or _NAME_HEADER.fullmatch(normalize_column_name(cell)) is not None


def split_line(line: str, delimiter: str) -> list[str]:
    """Split one line into cells, observing quotes."""
    if '"' in line:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return line.rstrip("\n").split(delimiter)


def is_comment(line: str) -> bool:
    return line.lstrip(' "').startswith("#")


def detect_layout(lines: Sequence[str]) -> TextLayout | None:
    """Return the layout of the table that starts with `lines`, or None if they have no header and data."""
    delimiter = max(_DELIMITERS, key=lambda delimiter: _score_delimiter(lines, delimiter))
    rows = {number: split_line(line, delimiter) for number, line in enumerate(lines)}
    rows = {number: row for number, row in rows.items() if any(map(str.strip, row[1:]))}
    widths = Counter(len(row) for number, row in reversed(rows.items()) if not is_comment(lines[number]))
    if not widths:
        return None
    width = widths.most_common(1)[0][0]
    header_number = _find_header(lines, rows, width)
    header = [normalize_name(cell) for cell in rows[header_number]]
    if width == 2 and _is_headerless(lines[header_number], header):
        header, header_number = ["feature", ""], header_number - 1
    while len(header) > width and not header[-1]:
        header.pop()
    data_rows = [
        [cell.strip() for cell in row] + [""] * (len(header) + 1 - len(row))
        for number, row in rows.items()
        if number > header_number and not is_comment(lines[number])
    ]
    if not data_rows:
        return None
    if len(header) == width - 1 and all(row[width - 1] for row in data_rows):
        header.insert(0, "")  # R's write.table omits the header of the row names
    columns = list(zip(*data_rows, strict=False))[: len(header)]
    name_columns = _find_name_columns(header, columns)
    text_columns, value_columns = {}, []
    for index, (name, cells) in enumerate(zip(header, columns, strict=False)):
        # Row numbers and mothur's `label` precede the names.
        if index in name_columns or (index == 0 and _is_name_header(name)) or (index, name) == (0, "label"):
            continue
        if _is_text_column(cells):
            text_columns[name] = next(cell for cell in cells if not is_missing_value(cell))
        elif normalize_column_name(name) not in _NUMERIC_ANNOTATIONS and (name or any(cells)):
            value_columns.append(index)
    decimal_mark = detect_decimal_mark(list({cell for index in value_columns for cell in columns[index]}))
    return TextLayout(
        delimiter, header, header_number + 1, name_columns, value_columns, text_columns, decimal_mark
    )


def _score_delimiter(lines: Sequence[str], delimiter: str) -> tuple[bool, int]:
    """Prefer a delimiter that most lines have equally often, then the one that yields most numbers."""
    rows = [split_line(line, delimiter) for line in lines[-10:] if line.strip() and not is_comment(line)]
    widths = Counter(map(len, rows))
    is_regular = any(width > 1 and 2 * count > len(rows) for width, count in widths.items())
    number_count = sum(is_number(cell) for row in rows for cell in row[1:][-_SAMPLED_COLUMNS:])
    return is_regular and number_count > 0, number_count + (delimiter == "\t" and is_regular)


def _find_header(lines: Sequence[str], rows: dict[int, list[str]], width: int) -> int:
    """Return the line number of the first full row. It may be a comment, if the row below it is data."""
    full_numbers = [
        number
        for number, row in rows.items()
        if 2 * sum(map(bool, map(str.strip, row))) >= width
        and (len(row) >= width - 1 or not is_comment(lines[number]))
    ]
    first_number = next(number for number in (*full_numbers, *rows) if not is_comment(lines[number]))
    comment_numbers = [number for number in full_numbers if number < first_number]
    if comment_numbers and not is_feature_header(rows[first_number][0]):
        first_row = rows[first_number]
        if first_row[0].strip() and any(map(is_number, first_row[1:])):
            return comment_numbers[-1]
    return first_number


def _is_headerless(line: str, cells: Sequence[str]) -> bool:
    """Return True if the first row of a two-column table is a feature and its abundance."""
    name = cells[0]
    is_header = not name or is_comment(line) or is_feature_header(name) or name.lower() in ("id", "name")
    return is_number(cells[1]) and (is_lineage(name) or not is_header)


def _is_text_column(cells: Sequence[str]) -> bool:
    return not any(map(is_number, cells)) and not all(map(is_missing_value, cells))


def _find_name_columns(header: Sequence[str], columns: Sequence[Sequence[str]]) -> list[int]:
    keys = [normalize_column_name(cell) for cell in header]
    if keys[:2] == ["label", "group"] and keys[2:3] in (["numotus"], ["numasvs"]):
        return [1]  # a mothur shared file
    start = 0
    if keys[0] in ("", "unnamed_0", "x") and len(columns) > 2 and _is_text_column(columns[1]):
        # R and pandas write row numbers in front of the names.
        row_count = len(columns[0])
        start = int(list(columns[0]) in ([str(first + i) for i in range(row_count)] for first in (0, 1)))
    elif not _is_name_header(header[0]):
        text_indices = [index for index, cells in enumerate(columns) if _is_text_column(cells)]
        named_indices = [
            index
            for index, cells in enumerate(columns)
            if header[index] and _is_name_header(header[index]) and not all(map(is_number, cells))
        ]
        if 0 not in text_indices or is_sheet_column(header[0]):  # numbers or metadata precede the names
            start = next(iter(named_indices + text_indices), 0)
    end = start + 1
    while keys[start] in RANK_NAMES and end < len(keys) and keys[end] in RANK_NAMES:
        end += 1
    return list(range(start, end))
