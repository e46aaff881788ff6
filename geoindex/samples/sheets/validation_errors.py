"""Collect the errors of a sheet, so that one message reports all of them."""

from geoindex.errors import GeoindexError
from geoindex.runtime.formatting import format_lines, format_truncated_list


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
