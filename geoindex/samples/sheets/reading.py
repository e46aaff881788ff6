"""Read a sample sheet, and validate all of it before any reads are opened."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from geoindex.errors import warn
from geoindex.reads.sources import Lane
from geoindex.runtime.formatting import format_count, format_lines, format_truncated_list
from geoindex.samples.file_kinds import FileKind, detect_file_kind
from geoindex.samples.missing_values import is_insdc_missing_value, is_missing_value
from geoindex.samples.paths import (
    describe_file_error,
    get_file_identity,
    is_stream_path,
    resolve_cell_path,
    sort_lanes,
)
from geoindex.samples.sample import AXES, Sample, TableOptions
from geoindex.samples.sheets.columns import (
    SheetColumns,
    choose_columns,
    find_label_fallbacks,
    normalize_column_name,
)
from geoindex.samples.sheets.coordinates import (
    Coordinates,
    find_mirrored_coordinates,
    parse_coordinate,
    parse_coordinate_pair,
)
from geoindex.samples.sheets.roles import ORDINARY_ROLES, RoleReader
from geoindex.samples.sheets.rows import (
    OrientedSheet,
    SheetRow,
    SheetSource,
    SheetTable,
    ValidationErrors,
    get_sheet_name,
    get_sheet_path,
    join_cells,
    read_table,
)
from geoindex.samples.suffixes import READS_SUFFIX


@dataclass(frozen=True, eq=False)
class _SheetFile:
    """The file that a cell names. It is inspected once, however many rows name it."""

    path: Path
    identity: Hashable
    kind: FileKind
    error: str | None


def read_sheet(
    source: SheetSource, *, labelled: bool, label_column: str | None = None, known: Mapping[str, Sample] = {}
) -> list[Sample]:
    """Return a sheet's samples in order of appearance.

    Args:
        source: The sheet. Relative paths start at its directory, or else at the working directory.
        labelled: Whether every sample but the controls needs a label. Sinks beside sources are then left out.
        label_column: The column of the labels, if it is not the default.
        known: The samples of an index, by name. These need no files, have no lanes without them, and keep
            their values for the columns that are absent.

    Raises:
        GeoindexError: The sheet is invalid. The message lists all its problems.
    """
    path, errors = get_sheet_path(source), ValidationErrors(get_sheet_name(source))
    table = read_table(source, errors)
    known_metadata = {key for sample in known.values() for key in sample.metadata}
    columns = choose_columns(table.headers, label_column, known_metadata)
    directory = Path.cwd() if path is None or is_stream_path(path) else path.absolute().parent
    reader = _SampleReader(table, columns, directory, labelled, errors)
    samples = reader.read_samples(known, source.samples_in if isinstance(source, OrientedSheet) else "")

    column_list = f"(the columns are {format_truncated_list(list(table.headers), 30)})"
    new_names = [sample.name for sample in samples if sample.name not in known]
    if columns.reads1 is None and new_names:
        errors.add_error(
            table.header_row,
            f"no reads1 column {column_list}, which the new sample {new_names[0]!r} needs; "
            "make-sheet --metadata adds it to a metadata table",
        )
    if labelled and columns.label is None:
        if label_column is not None:
            message = f"no column {label_column!r} to take the labels from {column_list}"
            errors.add_error(table.header_row, message)
        elif any(sample.label is None and not sample.control for sample in samples):
            choice = " or ".join(find_label_fallbacks(table.headers)) or "another"
            message = f"no label column {column_list}; add it, or pick {choice} with --label-column"
            errors.add_error(table.header_row, message)
    errors.raise_if_any()

    labels = {sample.label for sample in samples if sample.label}
    known_labels = {known[name].label or "" for name in known.keys() - {sample.name for sample in samples}}
    samples = reader.clear_false_coordinates(samples)
    for message in [*reader.warnings, *_check_labels(labels, known_labels), *reader.check_unused_cells()]:
        warn(f"{get_sheet_name(source)}: {message}")
    return samples


def _check_labels(labels: set[str], known_labels: Collection[str]) -> Iterator[str]:
    """Yield warnings about a sheet's `labels`. `known_labels` are those of the index's other samples."""
    spellings = defaultdict(list)
    for label in sorted(labels.union(known_labels)):
        spellings[label.casefold()].append(repr(label))
    if variants := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        yield f"labels that differ only in case count as different labels:{format_lines(variants)}"
    if terms := [repr(label) for label in sorted(labels) if is_missing_value(label)]:
        yield (
            f"{format_truncated_list(terms)} may mean a missing value, but is taken as a label. "
            "Remove the rows whose origin is not known."
        )


class _SampleReader:
    """Reads the samples of one sheet. The rows of a sample must agree, except on metadata."""

    def __init__(
        self,
        table: SheetTable,
        columns: SheetColumns,
        directory: Path,
        requires_label: bool,
        errors: ValidationErrors,
    ) -> None:
        self._table = table
        self._columns = columns
        self._directory = directory
        self._requires_label = requires_label
        self._errors = errors
        self._roles = RoleReader(table.headers, columns.label)
        self._first_use_by_file: dict[Hashable, tuple[int, str]] = {}
        self._get_file = cache(self._inspect_file)
        self.warnings: list[str] = []

    def read_samples(self, known: Mapping[str, Sample], default_axis: str) -> list[Sample]:
        rows_by_name = self._group_rows()
        files_by_name = {
            name: [self._get_row_files(row) for row in rows] for name, rows in rows_by_name.items()
        }
        first_files = {name: files[0][0] for name, files in files_by_name.items() if files[0]}
        use_counts = Counter(file.identity for file in first_files.values())
        options_by_name = self._make_table_options(rows_by_name, first_files, default_axis)
        samples = []
        for name, rows in rows_by_name.items():
            previous = known.get(name)
            lanes = self._read_lanes(name, rows, files_by_name[name], previous)
            is_control = self._is_control(name, rows, previous)
            label = None if is_control else self._read_label(name, rows, previous)
            metadata = {} if previous is None else dict(previous.metadata)
            metadata.pop(self._columns.label or "", None)
            for key in self._columns.metadata:
                metadata[key] = join_cells(rows, key)
            samples.append(
                Sample(
                    name,
                    lanes,
                    label,
                    *self._read_coordinates(name, rows, previous),
                    is_control,
                    metadata,
                    shares_file=name in first_files and use_counts[first_files[name].identity] > 1,
                    table_options=options_by_name.get(name) if lanes else None,
                )
            )
        return samples

    def _group_rows(self) -> dict[str, list[SheetRow]]:
        table, columns = self._table, self._columns
        for key in columns.alternative_id_columns:
            pairs = {
                (row.get_text(columns.sample), row.get_text(key)) for row in table.rows if row.get_text(key)
            }
            if any(len(set(names)) != len(pairs) for names in zip(*pairs, strict=True)):
                self._errors.add_error(
                    table.header_row,
                    f"both {table.headers[columns.sample]} and {table.headers[key]} could name the samples, "
                    "and they pool different rows; rename the correct one to sample",
                )
        rows = table.rows
        if self._requires_label:
            sources = [row for row in rows if self._roles.get_role(row) != "sink"]
            if 0 < len(sources) < len(rows):
                self.warnings.append(
                    f"left out {format_count(len(rows) - len(sources), 'row')} marked as sink."
                )
                rows = sources
        rows_by_name = defaultdict(list)
        for row in rows:
            name = unicodedata.normalize("NFC", row.cells[columns.sample])
            if not name:
                self._errors.add_error(row.number, "the sample's name is blank")
            rows_by_name[name or f"(unnamed {row.number})"].append(row)  # its other cells are still validated
        return rows_by_name

    def _make_table_options(
        self,
        rows_by_name: Mapping[str, Sequence[SheetRow]],
        files: Mapping[str, _SheetFile],
        default_axis: str,
    ) -> dict[str, TableOptions]:
        """Return the options of each sample of a table. One row's `samples_in` serves its whole table."""
        names_by_table = defaultdict(list)
        for name, file in files.items():
            if file.kind == "table":
                names_by_table[file.identity].append(name)
        options_by_name: dict[str, TableOptions] = {}
        metadata_keys = frozenset(self._table.headers)
        for names in names_by_table.values():
            rows = [rows_by_name[name][0] for name in names] if self._columns.samples_in else []
            texts = {row.number: row.get_text(self._columns.samples_in).lower() for row in rows}
            texts = {number: text for number, text in texts.items() if not is_missing_value(text)}
            for number, text in texts.items():
                if text not in AXES:
                    self._errors.add_error(number, f"samples_in is {text!r}, not rows or columns")
            axis: Any = self._get_common_value(files[names[0]].path.name, "samples_in", texts) or default_axis
            options_by_name |= dict.fromkeys(
                names, TableOptions(axis or None, frozenset(names), metadata_keys)
            )
        return options_by_name

    def _get_common_value[T](self, name: str, attribute: str, values_by_row: Mapping[int, T]) -> T | None:
        """Return the first row's value, and report each row that has another."""
        first_row = next(iter(values_by_row), None)
        if first_row is None:
            return None
        first_value = values_by_row[first_row]
        for number, value in values_by_row.items():
            if value != first_value:
                message = f"{name!r} has the {attribute} {value!r}, but {first_value!r} in row {first_row}"
                self._errors.add_error(number, message)
        return first_value

    def _is_control(self, name: str, rows: Sequence[SheetRow], previous: Sample | None) -> bool:
        role = self._get_common_value(name, "role", {row.number: self._roles.get_role(row) for row in rows})
        return role == "control" or (previous is not None and previous.control and not self._columns.role)

    def _read_label(self, name: str, rows: Sequence[SheetRow], previous: Sample | None) -> str | None:
        if self._columns.label is None:
            return previous.label if previous else None
        labels = {}
        for row in rows:
            text = row.cells[self._columns.label]
            if text and not is_insdc_missing_value(text):
                labels[row.number] = unicodedata.normalize("NFC", " ".join(text.split()))
            elif self._requires_label:
                cause = f"{text!r}, a missing value; give a label or remove the row" if text else "blank"
                self._errors.add_error(row.number, f"the label of {name!r} is {cause}")
        return self._get_common_value(name, "label", labels)

    def _read_coordinates(
        self, name: str, rows: Sequence[SheetRow], previous: Sample | None
    ) -> tuple[float | None, float | None]:
        columns = self._columns
        coordinates: list[float | None] = (
            [previous.latitude, previous.longitude] if previous else [None, None]
        )
        is_given = [degrees is not None for degrees in coordinates]
        for index, (axis, key) in enumerate(
            (("latitude", columns.latitude), ("longitude", columns.longitude))
        ):
            if not (key or columns.lat_lon):
                continue
            given_rows = [
                row for row in rows if not (row.is_missing(key) and row.is_missing(columns.lat_lon))
            ]
            values = {}
            for row in given_rows:
                try:
                    if row.is_missing(key):
                        values[row.number] = parse_coordinate_pair(row.get_text(columns.lat_lon))[index]
                    else:
                        values[row.number] = parse_coordinate(row.get_text(key), axis)
                except ValueError as error:
                    self._errors.add_error(row.number, str(error))
            is_given[index], coordinates[index] = bool(given_rows), self._get_common_value(name, axis, values)
        if is_given[0] != is_given[1]:
            axes = "latitude but no longitude" if is_given[0] else "longitude but no latitude"
            self._errors.add_error(rows[0].number, f"{name!r} has a {axes}")
        return coordinates[0], coordinates[1]

    def clear_false_coordinates(self, samples: Sequence[Sample]) -> list[Sample]:
        """Return `samples` without the coordinates that are placeholders, or mirror the others of a label."""
        placeholders = []
        coordinates_by_label: defaultdict[str | None, dict[str, Coordinates]] = defaultdict(dict)
        for sample in samples:
            if sample.latitude == sample.longitude == 0:
                placeholders.append(sample.name)
            elif sample.label and sample.latitude is not None and sample.longitude is not None:
                coordinates_by_label[sample.label][sample.name] = sample.latitude, sample.longitude
        mirrored = [
            name for points in coordinates_by_label.values() for name in find_mirrored_coordinates(points)
        ]
        for cause, names in (
            ("0, 0 is a placeholder", placeholders),
            ("within a label, they mirror each other, as if a sign were lost or the axes swapped", mirrored),
        ):
            if names:
                self.warnings.append(
                    f"the coordinates of {format_truncated_list(names)} are left out: {cause}."
                )
        cleared_names = {*placeholders, *mirrored}
        return [
            replace(sample, latitude=None, longitude=None) if sample.name in cleared_names else sample
            for sample in samples
        ]

    def _inspect_file(self, text: str) -> _SheetFile | None:
        if is_missing_value(text):
            return None
        path = resolve_cell_path(text, self._directory)
        return _SheetFile(path, get_file_identity(path), detect_file_kind(path), describe_file_error(path))

    def _find_reads_column(self, row: SheetRow) -> str | None:
        """Return the key of the cell that holds the first file of `row`, or None if it has no file."""
        for key in (self._columns.reads1, *self._columns.single_files):
            if self._get_file(row.get_text(key)):
                return key
        return None

    def _get_row_files(self, row: SheetRow) -> list[_SheetFile]:
        keys = self._find_reads_column(row), self._columns.reads2
        return [file for key in keys if (file := self._get_file(row.get_text(key)))]

    def _read_lanes(
        self,
        name: str,
        rows: Sequence[SheetRow],
        row_files: Sequence[Sequence[_SheetFile]],
        previous: Sample | None,
    ) -> tuple[Lane, ...]:
        """Return no lanes if the rows name no files, or those of `previous` that no longer exist."""
        if previous is not None and not any(row_files):
            return ()
        row_lanes = [tuple(file.path for file in files) for files in row_files]
        if self._columns.direction:
            lanes = self._pair_by_direction(name, rows, row_lanes)
        else:
            lanes = sort_lanes(filter(None, row_lanes)) if len(rows) > 1 else tuple(filter(None, row_lanes))
        is_archived = (
            previous is not None
            and any(file.error and not file.path.exists() for files in row_files for file in files)
            and _get_file_names(lanes) == _get_file_names(previous.lanes)
        )
        file_count = sum(map(len, lanes))
        for row, files in zip(rows, row_files, strict=True):
            if self._columns.reads1 and not self._find_reads_column(row):
                self._errors.add_error(row.number, f"{name!r} has no file under {self._columns.reads1}")
            for file in files:
                self._register_file(file, row, name)
                if file.error and not is_archived:
                    self._errors.add_error(row.number, f"{file.path} {file.error}")
                if file_count > 1 and file.kind != "reads":
                    self._errors.add_error(
                        row.number, f"{file.path} is a whole sample, but {name!r} has other files"
                    )
        return () if is_archived else lanes

    def _pair_by_direction(
        self, name: str, rows: Sequence[SheetRow], row_lanes: Sequence[Lane]
    ) -> tuple[Lane, ...]:
        """Pair the rows of a QIIME 2 V1 manifest, which has one row for each mate."""
        lanes_by_direction: dict[str, list[Lane]] = {"forward": [], "reverse": []}
        for row, lane in zip(rows, row_lanes, strict=True):
            direction = row.get_text(self._columns.direction)
            if direction.lower() not in lanes_by_direction:
                self._errors.add_error(row.number, f"the direction is {direction!r}, not forward or reverse")
            elif lane:
                lanes_by_direction[direction.lower()].append(lane)
        forward, reverse = map(sort_lanes, lanes_by_direction.values())
        if len(forward) == len(reverse):
            return tuple(first + second for first, second in zip(forward, reverse, strict=True))
        if forward and reverse:
            counts = f"{len(forward)} forward and {len(reverse)} reverse files"
            self._errors.add_error(rows[0].number, f"{name!r} has {counts}, which do not pair up")
        return forward + reverse

    def _register_file(self, file: _SheetFile, row: SheetRow, name: str) -> None:
        # A table or a sourmash file may hold many samples, of which the name selects one.
        identity = file.identity, file.kind in ("sketch", "table") and name
        if identity not in self._first_use_by_file:
            self._first_use_by_file[identity] = row.number, name
            return
        number, owner = self._first_use_by_file[identity]
        if number == row.number:
            self._errors.add_error(row.number, f"both mates are the same file, {file.path}")
        else:
            self._errors.add_error(
                row.number, f"{file.path} is the same file as one of {owner!r} in row {number}"
            )

    def check_unused_cells(self) -> Iterator[str]:
        """Yield warnings about files and roles that have no effect."""
        rows, columns = self._table.rows, self._columns
        for key in (*columns.metadata, *columns.single_files):
            texts = {
                row.cells[key]
                for row in rows
                if key in columns.metadata or key != self._find_reads_column(row)
            }
            if any(map(READS_SUFFIX.search, texts)):
                yield f"the column {key} names read files, but only those under reads1 and reads2 are read."
        if roles := [
            role
            for role in sorted({row.get_text(columns.role) for row in rows})
            if normalize_column_name(role) not in ORDINARY_ROLES
            and not is_missing_value(role)
            and self._roles.get_cell_role("role", role) == "sample"
        ]:
            yield f"only the role 'control' marks a negative control, not these:{format_lines(roles)}"


def _get_file_names(lanes: Sequence[Lane]) -> list[list[str]]:
    return [[path.name for path in lane] for lane in lanes]
