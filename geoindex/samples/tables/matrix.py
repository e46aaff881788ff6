"""Parse a text matrix in chunks. Only its nonzero cells are converted and stored."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched, islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from geoindex.errors import GeoindexError
from geoindex.runtime.arrays import Bytes, Floats, Ints, Ints32
from geoindex.samples.tables.layout import TextLayout, is_comment
from geoindex.samples.tables.names import is_placeholder_name
from geoindex.samples.tables.numbers import parse_abundance
from geoindex.samples.tables.table import MAX_INVALID_CELLS, InvalidCell, RawTable
from geoindex.samples.text import normalize_name, split_line

_CHUNK_CELLS = 1 << 17
_ESCAPED_DELIMITER = "\x1f"
_BLANK_CAUSE = "the cell is blank; write 0 for an absent feature."


def find_nonzero_cells(data: Bytes, delimiter: bytes, zero_text: bytes) -> tuple[Ints, Ints, Ints]:
    """Return the ordinal, start offset and end offset of each cell of `data` that is not `zero_text`.

    `data` starts and ends with `delimiter`.
    """
    is_delimiter = data == ord(delimiter)
    stride = len(zero_text) + 1
    precedes_zero = is_delimiter[:-stride] & is_delimiter[stride:]
    for offset, byte in enumerate(zero_text, 1):
        precedes_zero &= data[offset : offset - stride] == byte
    precedes_cell = is_delimiter.copy()
    precedes_cell[:-stride] ^= precedes_zero
    is_delimiter[stride:] ^= precedes_zero
    starts, ends = np.flatnonzero(precedes_cell[:-1]) + 1, np.flatnonzero(is_delimiter[1:]) + 1
    # Between two such cells, every `stride` bytes are one zero.
    zero_counts = (starts - 1 - np.concatenate(([0], ends))[:-1]) // stride
    return np.cumsum(zero_counts + 1) - 1, starts, ends


class MatrixParser:
    """Parses the lines of one file. An invalid cell is recorded, since it affects only one sample."""

    def __init__(self, path: Path, layout: TextLayout) -> None:
        self._path = path
        self._layout = layout
        self._first, self._last = layout.value_columns[0], layout.value_columns[-1]
        self._positions = np.full(self._last + 1 - self._first, -1, np.int32)
        """For each column from the first value column to the last, its index among them, or -1."""
        self._positions[np.array(layout.value_columns) - self._first] = range(len(layout.value_columns))
        self._row_names: list[str] = []
        self._line_numbers: list[int] = []
        self._invalid_cells: list[InvalidCell] = []

    def parse_lines(self, lines: Iterable[str]) -> RawTable:
        """`lines` are all the lines of the file, with the header."""
        layout = self._layout
        chunks = batched(
            self._iterate_value_texts(lines), max(1, _CHUNK_CELLS // len(self._positions)), strict=False
        )
        parts = [self._parse_chunk(chunk) for chunk in chunks]
        if not parts:
            raise GeoindexError(f"{self._path} has a header, but no rows.")
        row_lengths, columns, data = map(np.concatenate, zip(*parts, strict=True))
        shape = len(self._row_names), len(layout.value_columns)
        offsets = np.concatenate(([0], np.cumsum(row_lengths))).astype(
            np.int32 if len(data) < 2**31 else np.int64
        )
        # Pivot tables leave absent features blank. Where zeros are written out, a blank is an omission.
        other_cells = [cell for cell in self._invalid_cells if not cell[2].endswith(_BLANK_CAUSE)]
        has_zeros = np.count_nonzero(data) + len(self._invalid_cells) < shape[0] * shape[1]
        return RawTable(
            self._row_names,
            [layout.header[index] for index in layout.value_columns],
            csr_array((data, columns, offsets), shape),
            self._invalid_cells if has_zeros else other_cells,
            is_relative=layout.has_percent_signs or None,
            id_header=layout.header[layout.name_columns[0]],
            text_columns=layout.text_columns,
            text_rows=[
                row for row, number in enumerate(self._line_numbers) if number - 1 in layout.text_lines
            ],
            detached_columns=layout.find_detached_columns(),
        )

    def _iterate_value_texts(self, lines: Iterable[str]) -> Iterator[str]:
        """Yield the part of each data line from the first value column to the last, and record its name."""
        layout, delimiter, first, last = self._layout, self._layout.delimiter, self._first, self._last
        min_width, max_width = max(last, layout.name_columns[-1]) + 1, len(layout.header)
        are_names_first, padding = layout.name_columns[-1] < first, f' "\t\xa0{delimiter}'
        for number, line in islice(enumerate(lines, 1), layout.first_data_line, None):
            if not line.lstrip(padding) or (
                "#" in line[:3] and is_comment(split_line(line, delimiter), min_width)
            ):
                continue
            # Splitting every cell is slow, so the values stay one string unless they are quoted.
            offset = line.find(delimiter, line.rfind('"') + 1)
            cells = split_line(line if offset < 0 else line[:offset], delimiter) or [""]
            if offset >= 0 and are_names_first and len(cells) <= first:
                *other_cells, text = line[offset + 1 :].split(delimiter, first - len(cells))
                cells += other_cells
                width = len(cells) + text.count(delimiter) + 1
                text, *trailing_cells = text.rsplit(delimiter, max(width - last - 1, 0))
            else:
                cells = split_line(line, delimiter)
                width, trailing_cells = len(cells), cells[last + 1 :]
                text = delimiter.join(
                    cell.replace(delimiter, _ESCAPED_DELIMITER) for cell in cells[first : last + 1]
                )
            if width < min_width or "".join(trailing_cells[max_width - last - 1 :]).strip():
                raise GeoindexError(
                    f"{self._path}, line {number}: expected {max_width:,} cells, as in the header, "
                    f"but found {width:,}. The file may be truncated, or a name may need quotes."
                )
            name = ";".join(normalize_name(cells[index]) for index in layout.name_columns)
            if layout.text_columns and is_placeholder_name(name):
                pairs = zip(layout.header, split_line(line, delimiter), strict=False)
                annotations = (normalize_name(cell) for key, cell in pairs if key in layout.text_columns)
                name += f" ({';'.join(annotations)})"
            self._row_names.append(name)
            self._line_numbers.append(number)
            yield text

    def _parse_chunk(self, texts: Sequence[str]) -> tuple[Ints, Ints32, Floats]:
        """Return the number of stored cells in each row, and the cells' columns and values."""
        delimiter = self._layout.delimiter
        data = np.frombuffer(delimiter.join(["", *texts, ""]).encode(), np.uint8)
        ordinals, starts, ends = find_nonzero_cells(data, delimiter.encode(), self._layout.zero_text.encode())
        rows = ordinals // len(self._positions)
        columns: Any = self._positions[ordinals - rows * len(self._positions)]
        if len(self._positions) > len(self._layout.value_columns):
            rows, starts, ends, columns = (array[columns >= 0] for array in (rows, starts, ends, columns))
        lengths = ends + 1 - starts
        offsets = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
        text = data[offsets].tobytes().decode()[:-1]
        values = self._convert_cells(text) if len(rows) else np.zeros(0)
        if values is None:
            table_rows = (rows + len(self._row_names) - len(texts)).tolist()
            values = np.array(
                list(map(self._parse_cell, text.split(delimiter), table_rows, columns.tolist(), strict=True))
            )
        return np.bincount(rows, minlength=len(texts)), columns, values

    def _convert_cells(self, text: str) -> Floats | None:
        """Return the values of the delimited `text`, or None unless all are plain non-negative numbers."""
        decimal_mark, delimiter = self._layout.decimal_mark, self._layout.delimiter
        if not text.strip() or (decimal_mark != "." and "." in text):
            return None
        if decimal_mark == "," != delimiter:
            text = text.replace(",", ".")
        with suppress(ValueError):
            dtype = np.float64 if "." in text or "e" in text else np.int64  # integers parse faster
            values = np.loadtxt([text], dtype, None, delimiter, ndmin=1).astype(np.float64, copy=False)
            if values.min() >= 0 and np.isfinite(values.max()):
                return values
        return None

    def _parse_cell(self, cell: str, row: int, column: int) -> float:
        layout, cause = self._layout, _BLANK_CAUSE
        if cell.strip():
            try:
                return parse_abundance(
                    cell.replace(_ESCAPED_DELIMITER, layout.delimiter), layout.decimal_mark
                )
            except ValueError as error:
                cause = f"{error}."
        name = layout.header[layout.value_columns[column]]
        message = (
            f", line {self._line_numbers[row]} ({self._row_names[row][:200]!r}), column {name!r}: {cause}"
        )
        self._invalid_cells.append((row, column, message))
        if len(self._invalid_cells) > MAX_INVALID_CELLS:
            raise GeoindexError(f"{self._path}{message} Over {MAX_INVALID_CELLS:,} cells are invalid.")
        return 0
