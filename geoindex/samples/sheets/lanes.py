"""Convert the file columns of a sample's rows into its lanes."""

from collections.abc import Hashable, Sequence
from functools import cache, partial
from pathlib import Path

from geoindex.reads.sources import Lane
from geoindex.samples.file_kinds import detect_file_kind
from geoindex.samples.paths import describe_file_error, get_file_identity, resolve_cell_path, sort_lanes
from geoindex.samples.sample import Sample
from geoindex.samples.sheets.columns import SheetColumns
from geoindex.samples.sheets.rows import SheetRow
from geoindex.samples.sheets.validation_errors import ValidationErrors


def find_reads_column(row: SheetRow, columns: SheetColumns) -> str | None:
    """Return the key of the cell that holds the first file of `row`, or None if it has no file."""
    return next((key for key in (columns.reads1, *columns.single_files) if not row.is_missing(key)), None)


class LaneReader:
    """Reads the lanes of one sheet's samples, and reports any file that is used twice."""

    def __init__(self, sheet_directory: Path, columns: SheetColumns, errors: ValidationErrors) -> None:
        self._resolve_path = cache(partial(resolve_cell_path, sheet_directory=sheet_directory))
        self._columns = columns
        self._errors = errors
        self._first_use_by_file: dict[Hashable, tuple[int, str]] = {}

    def read_lanes(self, name: str, rows: Sequence[SheetRow], known: Sample | None) -> tuple[Lane, ...]:
        """Return no lanes for a `known` sample whose rows name no files, or its own that no longer exist."""
        row_files = [(row, self._resolve_files(row)) for row in rows]
        if known is not None and not any(files for _, files in row_files):
            return ()
        if self._columns.direction:
            lanes = self._pair_by_direction(name, row_files)
        else:
            lanes = sort_lanes(files for _, files in row_files if files)
        has_missing_file = not all(path.exists() for lane in lanes for path in lane)
        is_archived = (
            has_missing_file and known is not None and _get_file_names(lanes) == _get_file_names(known.lanes)
        )
        file_count = sum(map(len, lanes))
        for row, files in row_files:
            if self._columns.reads1 and not find_reads_column(row, self._columns):
                self._errors.add_error(row.number, f"{name!r} has no file under {self._columns.reads1}")
            for path in files:
                self._register_file(path, row, name)
                if not is_archived and (error := describe_file_error(path)):
                    self._errors.add_error(row.number, f"{path} {error}")
                if file_count > 1 and detect_file_kind(path) != "reads":
                    message = f"{path} is a whole sample, but {name!r} has other files"
                    self._errors.add_error(row.number, message)
        return () if is_archived else lanes

    def _resolve_files(self, row: SheetRow) -> Lane:
        keys = find_reads_column(row, self._columns), self._columns.reads2
        return tuple(self._resolve_path(row.get_text(key)) for key in keys if not row.is_missing(key))

    def _pair_by_direction(self, name: str, row_files: Sequence[tuple[SheetRow, Lane]]) -> tuple[Lane, ...]:
        """Pair the rows of a QIIME 2 V1 manifest, which has one row for each mate."""
        lanes_by_direction: dict[str, list[Lane]] = {"forward": [], "reverse": []}
        for row, files in row_files:
            direction = row.get_text(self._columns.direction)
            if direction.lower() not in lanes_by_direction:
                self._errors.add_error(row.number, f"the direction is {direction!r}, not forward or reverse")
            elif files:
                lanes_by_direction[direction.lower()].append(files)
        forward, reverse = map(sort_lanes, lanes_by_direction.values())
        if len(forward) == len(reverse):
            return tuple(first + second for first, second in zip(forward, reverse, strict=True))
        if forward and reverse:
            counts = f"{len(forward)} forward and {len(reverse)} reverse files"
            self._errors.add_error(row_files[0][0].number, f"{name!r} has {counts}, which do not pair up")
        return forward + reverse

    def _register_file(self, path: Path, row: SheetRow, name: str) -> None:
        # A table or a sourmash file may hold many samples, of which the name selects one.
        identity = get_file_identity(path), detect_file_kind(path) in ("sketch", "table") and name
        if identity not in self._first_use_by_file:
            self._first_use_by_file[identity] = row.number, name
            return
        number, owner = self._first_use_by_file[identity]
        if number == row.number:
            self._errors.add_error(row.number, f"both mates are the same file, {path}")
        else:
            self._errors.add_error(row.number, f"{path} is the same file as one of {owner!r} in row {number}")


def _get_file_names(lanes: Sequence[Lane]) -> list[list[str]]:
    return [[path.name for path in lane] for lane in lanes]
