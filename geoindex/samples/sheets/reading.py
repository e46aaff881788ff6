"""Read a sample sheet, and validate all of it before any reads are opened."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from geoindex.errors import warn
from geoindex.runtime.formatting import format_lines, format_truncated_list
from geoindex.samples.missing_values import is_missing_value
from geoindex.samples.paths import is_stream_path
from geoindex.samples.sample import Sample, add_peer_names
from geoindex.samples.sheets.attributes import CONTROL_ROLES, AttributeReader
from geoindex.samples.sheets.columns import (
    SheetColumns,
    choose_columns,
    find_label_fallbacks,
    normalize_column_name,
)
from geoindex.samples.sheets.lanes import LaneReader, find_reads_column
from geoindex.samples.sheets.rows import (
    SheetRow,
    SheetSource,
    SheetTable,
    get_sheet_name,
    get_sheet_path,
    read_table,
)
from geoindex.samples.sheets.validation_errors import ValidationErrors
from geoindex.samples.suffixes import READS_SUFFIX

_ORDINARY_ROLES = ("sample", "reference", "query")


def read_sheet(
    source: SheetSource, *, labelled: bool, label_column: str | None = None, known: Mapping[str, Sample] = {}
) -> list[Sample]:
    """Return a sheet's samples in order of appearance, or raise one error that lists all its problems.

    `labelled` requires a label for every sample but the controls. `known` holds the samples of an index:
    these need no files, have no lanes without them, and keep their values for the columns that are absent.
    Relative paths start at the sheet's directory, or at the working directory if it has none.
    """
    path, errors = get_sheet_path(source), ValidationErrors(get_sheet_name(source))
    table = read_table(source, errors)
    known_metadata = {key for sample in known.values() for key in sample.metadata}
    columns = choose_columns(table.headers, label_column, known_metadata)
    _check_rival_sample_columns(table, columns, errors)
    directory = Path.cwd() if path is None or is_stream_path(path) else path.absolute().parent
    lane_reader = LaneReader(directory, columns, errors)
    attribute_reader = AttributeReader(columns, labelled, errors)

    samples = []
    for name, rows in _group_rows_by_sample(table, columns, errors).items():
        sample = attribute_reader.update_sample(known.get(name, Sample(name, ())), rows)
        samples.append(replace(sample, lanes=lane_reader.read_lanes(name, rows, known.get(name))))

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
    for message in [*_check_labels(labels, known_labels), *_check_unused_cells(table, columns)]:
        warn(f"{get_sheet_name(source)}: {message}")
    return add_peer_names(samples)


def _group_rows_by_sample(
    table: SheetTable, columns: SheetColumns, errors: ValidationErrors
) -> dict[str, list[SheetRow]]:
    rows_by_name = defaultdict(list)
    for row in table.rows:
        name = unicodedata.normalize("NFC", row.get_text(columns.sample))
        if not name:
            errors.add_error(row.number, "the sample's name is blank")
        rows_by_name[name or f"(unnamed {row.number})"].append(row)  # its other cells are still validated
    return rows_by_name


def _check_rival_sample_columns(table: SheetTable, columns: SheetColumns, errors: ValidationErrors) -> None:
    """Report two possible columns of sample names that would pool different rows."""
    for key in columns.rival_samples:
        pairs = {(row.get_text(columns.sample), row.get_text(key)) for row in table.rows if row.get_text(key)}
        if any(len(set(names)) != len(pairs) for names in zip(*pairs, strict=True)):
            errors.add_error(
                table.header_row,
                f"both {table.headers[columns.sample]} and {table.headers[key]} could name the samples, "
                "and they pool different rows; rename the correct one to sample",
            )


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


def _check_unused_cells(table: SheetTable, columns: SheetColumns) -> Iterator[str]:
    """Yield warnings about files and roles that have no effect."""
    for key in (*columns.metadata, *columns.single_files):
        unused_rows = (row for row in table.rows if key != find_reads_column(row, columns))
        if any(READS_SUFFIX.search(row.get_text(key)) for row in unused_rows):
            yield f"the column {key} names read files, but only those under reads1 and reads2 are read."
    roles = sorted({row.get_text(columns.role) for row in table.rows if not row.is_missing(columns.role)})
    if roles := [
        role for role in roles if normalize_column_name(role) not in CONTROL_ROLES + _ORDINARY_ROLES
    ]:
        yield f"only the role 'control' marks a negative control; these are ordinary:{format_lines(roles)}"
