"""Find the header and the roles of the columns from the first lines of a text table."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby

from geoindex.samples.missing_values import is_missing_value
from geoindex.samples.sheets.columns import is_sheet_column, normalize_column_name
from geoindex.samples.tables.names import (
    RANK_NAMES,
    TAXID_HEADERS,
    compact_header,
    get_declared_axis,
    is_feature_header,
    is_lineage,
    is_sample_header,
)
from geoindex.samples.tables.numbers import detect_decimal_mark, is_number
from geoindex.samples.text import Grid, normalize_name, split_line

_SAMPLED_COLUMNS = 50
_ROW_NUMBER_KEYS = ("", "x", "unnamed_0", "index")
_ID_KEY = re.compile(r"(\w+_)?(id|name|accession|number)")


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
    decimal_mark: str | None = "."
    zero_text: str = "0"
    """The most common spelling of 0."""
    has_percent_signs: bool = False
    text_lines: Sequence[int] = ()
    """The zero-based lines that have text, and no number, in the value columns."""

    def find_detached_columns(self) -> list[int]:
        """Return the positions in `value_columns` outside the longest run of adjacent columns."""
        runs = groupby(enumerate(self.value_columns), lambda item: item[1] - item[0])
        blocks = sorted(([position for position, _ in run] for _, run in runs), key=len)
        return [position for block in blocks[:-1] if 2 * len(block) < len(blocks[-1]) for position in block]


def is_comment(cells: Sequence[str], width: int) -> bool:
    """Return True for a row that starts with #, unless it is a full row of numbers named like `#1`."""
    if not cells or not cells[0].lstrip().startswith("#"):
        return False
    return len(cells) < width or not any(map(is_number, cells[1:]))


def score_table_rows(rows: Grid) -> float:
    """Rate a delimiter by its `rows`: most must be equally wide, and more numbers are better."""
    rows = [row for row in rows if any(row) and not row[0].startswith("#")] or rows
    widths = Counter(map(len, rows))
    is_regular = any(width > 1 and 2 * count > len(rows) for width, count in widths.items())
    number_count = sum(is_number(cell) for row in rows for cell in row[1:][-_SAMPLED_COLUMNS:])
    return is_regular / 2 + number_count * (1000 if is_regular else 1)


def detect_layout(lines: Sequence[str], delimiter: str) -> TextLayout | None:
    """Return the layout of the table that starts with `lines`, or None if they have no header and data."""
    rows = {number: split_line(line, delimiter) for number, line in enumerate(lines)}
    rows = {number: row for number, row in rows.items() if any(map(str.strip, row[1:]))}
    widths = Counter(len(row) for row in reversed(rows.values()) if not is_comment(row, 0))
    if not widths:
        return None
    width = widths.most_common(1)[0][0]
    header_number = _find_header(rows, width)
    header = [normalize_name(cell) for cell in rows[header_number]]
    while len(header) > width and not header[-1]:
        header.pop()
    if (
        len(header) == width == 2
        and is_number(header[1])
        and (is_lineage(header[0]) or not is_name_header(header[0]))
    ):
        # A feature and its abundance, as MetaPhlAn 2, kreport2mpa.py and MEGAN's rma2info write them.
        header, header_number = ["taxid" if is_number(header[0]) else "feature", ""], header_number - 1
    data_rows = {
        number: [*map(str.strip, row), *[""] * (len(header) + 1 - len(row))]
        for number, row in rows.items()
        if number > header_number and not is_comment(row, len(header))
    }
    if not data_rows:
        return None
    if len(header) == width - 1 and all(row[width - 1] for row in data_rows.values()):
        header.insert(0, "")  # R's write.table omits the header of the row names
    columns = list(zip(*data_rows.values(), strict=False))[: len(header)]
    name_columns = _find_name_columns(header, columns)
    text_columns, value_columns = {}, []
    for index, (name, cells) in enumerate(zip(header, columns, strict=False)):
        if index in name_columns or (index == 0 and normalize_column_name(name) in _ROW_NUMBER_KEYS):
            continue
        if not any(map(is_number, cells)) and (is_feature_header(name) or _is_text_column(cells)):
            text_columns[name] = next((cell for cell in cells if not is_missing_value(cell)), "")
        elif (name or any(cells)) and not (
            name[-2:].lower() == "id" and compact_header(name) in TAXID_HEADERS
        ):
            value_columns.append(index)
    counts = Counter(chain.from_iterable(columns[index] for index in value_columns))
    zero_texts = [text for text in counts if re.fullmatch(r"0+([.,]0*)?([eE][+-]?0+)?", text)]
    return TextLayout(
        delimiter,
        header,
        header_number + 1,
        name_columns,
        value_columns,
        text_columns,
        detect_decimal_mark(counts),
        max(zero_texts, key=counts.__getitem__, default="" if "" in counts else "0"),
        any(text.endswith("%") for text in counts),
        [
            number
            for number, row in data_rows.items()
            if not any(is_number(row[index]) for index in value_columns)
            and _is_text_column([row[index] for index in value_columns])
        ],
    )


def is_name_header(cell: str) -> bool:
    """Return True if `cell` is a usual header of a column of feature names, sample names or row numbers."""
    key = normalize_column_name(cell)
    is_id = key in _ROW_NUMBER_KEYS or _ID_KEY.fullmatch(key) is not None
    return is_id or cell.startswith("#") or _is_id_header(cell)


def _find_header(rows: dict[int, list[str]], width: int) -> int:
    """Return the line number of the first full row. It may be a comment, if the row below it is data."""
    comment_number = None
    for (number, row), next_row in zip(rows.items(), [*list(rows.values())[1:], [""]], strict=True):
        filled_count = sum(map(bool, map(str.strip, row)))
        is_heading = filled_count < width and _is_id_header(next_row[0])
        if 2 * filled_count < width or len(set(row)) == 1 < width - 1 or is_heading:
            continue  # a title
        is_declared = comment_number is not None and get_declared_axis(rows[comment_number][0]) is not None
        if not row[0].lstrip().startswith("#"):
            is_data = is_declared or (row[0].strip() and any(map(is_number, row[1:])))
            return (
                comment_number
                if comment_number is not None and is_data and not _is_id_header(row[0])
                else number
            )
        if len(row) >= width - 1 and not is_declared:
            comment_number = number
    return next(iter(rows)) if comment_number is None else comment_number


def _is_id_header(cell: str) -> bool:
    return is_feature_header(cell) or is_sample_header(cell)


def _is_text_column(cells: Sequence[str]) -> bool:
    return not any(map(is_number, cells)) and not all(map(is_missing_value, cells))


def _find_name_columns(header: Sequence[str], columns: Sequence[Sequence[str]]) -> list[int]:
    start = 0
    if not _is_id_header(header[0]):
        mixed_indices = [index for index, cells in enumerate(columns) if not all(map(is_number, cells))]
        text_indices = [index for index in mixed_indices if _is_text_column(columns[index])]
        sample_indices = [index for index, name in enumerate(header) if is_sample_header(name)]
        if normalize_column_name(header[0]) in _ROW_NUMBER_KEYS:
            # R and pandas write row numbers in front of the names.
            row_numbers = [[str(first + i) for i in range(len(columns[0]))] for first in (0, 1)]
            start = int(len(columns) > 2 and 1 in text_indices and list(columns[0]) in row_numbers)
        elif is_name_header(header[0]):
            start = sample_indices[0] if sample_indices and 0 not in text_indices else 0
        elif 0 not in text_indices or is_sheet_column(header[0]):  # numbers or metadata precede the names
            declared_indices = [index for index, name in enumerate(header) if get_declared_axis(name)]
            named_indices = [
                index for index in mixed_indices if header[index] and is_name_header(header[index])
            ]
            start = next(iter(sample_indices + declared_indices + named_indices + text_indices), 0)
    end = start + 1
    while end < len(header) and {compact_header(header[start]), compact_header(header[end])} <= set(
        RANK_NAMES
    ):
        end += 1
    return list(range(start, end))
