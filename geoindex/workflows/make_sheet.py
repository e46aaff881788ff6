"""Draft a sample sheet from a directory or an abundance table, and optionally a metadata table."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from geoindex.errors import GeoindexError
from geoindex.runtime.table import Table
from geoindex.samples.file_kinds import detect_file_kind
from geoindex.samples.filenames.arguments import warn_about_files
from geoindex.samples.filenames.discovery import find_samples, list_files
from geoindex.samples.filenames.parser import strip_processing_steps
from geoindex.samples.paths import get_file_identity, make_absolute
from geoindex.samples.sample import Sample
from geoindex.samples.sheets.attributes import join_cells
from geoindex.samples.sheets.columns import choose_label_column, find_candidate_columns
from geoindex.samples.sheets.metadata import join_metadata, read_metadata
from geoindex.samples.sheets.rows import SheetSource, SheetTable, get_sheet_name, get_sheet_path

_OWN_COLUMNS = ("sample", "label", "reads1", "reads2")
_CASAVA_NAME = re.compile(r"(?P<sample>.+)_[^_]+_L\d{3}_R[12]_001\.")
"""QIIME 2 writes a barcode or a number where Illumina has `S1`."""


def make_sheet(
    folder: str | PathLike[str],
    label_regex: str | None = None,
    relative_to: str | PathLike[str] | None = None,
    metadata: SheetSource | None = None,
    label_column: str | None = None,
) -> Table:
    """Return a sheet with a row for each lane of each sample in `folder`, a directory or an abundance table.

    The label is the first group of `label_regex` in the sample's name or path, or else `label_column` of
    `metadata`. Paths are relative to the directory `relative_to`, or else absolute.
    """
    try:
        label_pattern = None if label_regex is None else re.compile(label_regex)
    except re.error as error:
        raise GeoindexError(f"--label-regex {label_regex!r} is not a regular expression: {error}.") from error
    if label_column is not None and (metadata is None or label_pattern):
        raise GeoindexError("--label-column needs --metadata, and cannot be combined with --label-regex.")
    root = make_absolute(Path(folder))
    table = None if metadata is None else read_metadata(metadata)
    metadata_cells = {cell for row in table.rows for cell in row.cells.values()} if table else set()
    if root.is_file():
        samples, root = _list_file_samples(root, metadata_cells), root.parent
    else:
        samples = find_samples(root) or _find_table_samples(root, metadata_cells, get_sheet_path(metadata))
    if not samples:
        raise GeoindexError(
            f"{root} holds no FASTQ, FASTA or sourmash files (.fastq, .fq.gz, .fa, .sig, ...), "
            "and no abundance tables."
        )

    if label_pattern:
        samples = [replace(sample, label=_match_label(label_pattern, sample, root)) for sample in samples]
    if metadata is not None and table:
        samples = _add_metadata(samples, metadata, table, label_column, keep_labels=bool(label_pattern))
    directory = None if relative_to is None else Path(relative_to)
    has_label_column = table is None or bool(label_pattern) or any(sample.label for sample in samples)
    return Table(
        {
            "sample": sample.name,
            **({"label": sample.label or ""} if has_label_column else {}),
            "reads1": _format_path(lane[0], directory),
            "reads2": _format_path(lane[1], directory) if len(lane) > 1 else "",
            **sample.metadata,
        }
        for sample in samples
        for lane in sample.lanes
    )


def _list_file_samples(path: Path, expected_names: Collection[str]) -> list[Sample]:
    from geoindex.samples.tables.loading import list_table_samples

    if detect_file_kind(path) != "table":
        raise GeoindexError(f"{path} is neither a directory nor an abundance table.")
    return list_table_samples(path, expected_names)


def _find_table_samples(
    directory: Path, expected_names: Collection[str], metadata_path: Path | None
) -> list[Sample]:
    """Return the samples of the tables below `directory`. Sheets and metadata tables are skipped."""
    from geoindex.samples.tables.loading import list_table_samples, load_table

    samples, skipped_files = [], []
    metadata_identity = metadata_path and get_file_identity(metadata_path)
    for path in list_files(directory):
        if detect_file_kind(path) == "table" and get_file_identity(path) != metadata_identity:
            try:
                with warnings.catch_warnings(action="ignore"):
                    if load_table(path, expected_names).has_metadata_columns:
                        raise GeoindexError(f"{path} has columns of metadata.")
                samples += list_table_samples(path, expected_names)
            except GeoindexError as error:
                if path.stat().st_size:  # the shell creates the file that the sheet is redirected to
                    skipped_files.append(str(error))
    warn_about_files("These files are not taken as abundance tables", skipped_files)
    counts = Counter(sample.name for sample in samples)
    if repeated_names := [name for name, count in counts.items() if count > 1]:
        paths = " and ".join(str(sample.paths[0]) for sample in samples if sample.name == repeated_names[0])
        raise GeoindexError(
            f"{paths} each have a sample named {repeated_names[0]!r}. "
            "Give one table, or a directory with one report for each sample."
        )
    return sorted(samples, key=lambda sample: sample.name)


def _match_label(pattern: re.Pattern[str], sample: Sample, root: Path) -> str | None:
    match = pattern.search(sample.name) or pattern.search(sample.paths[0].relative_to(root).as_posix())
    return (match[1 if pattern.groups else 0] or None) if match else None


def _list_aliases(sample: Sample) -> list[str]:
    """Return the names that `sample` may have in a metadata table, by descending priority."""
    if sample.file_kind == "table":
        from geoindex.samples.tables.loading import strip_profiler_suffix

        return [sample.name, strip_profiler_suffix(sample.name), re.sub(r"^X(?=\d)", "", sample.name)]
    path = sample.paths[0]
    casava_match = _CASAVA_NAME.match(path.name)
    stem = casava_match["sample"] if casava_match else strip_processing_steps(sample.name)
    return [sample.name, stem, path.name, re.sub(r"_1$", "", stem), path.parent.name]


def _add_metadata(
    samples: Sequence[Sample],
    source: SheetSource,
    table: SheetTable,
    label_column: str | None,
    keep_labels: bool,
) -> list[Sample]:
    """Return the samples that have a row in `table`. Their `metadata` is keyed by the output's headers."""
    label_key = None if keep_labels else choose_label_column(table.headers, label_column)
    if label_column is not None and label_key is None:
        raise GeoindexError(
            f"{get_sheet_name(source)} has no column {label_column!r} to take the labels from "
            f"(the columns are {', '.join(table.headers.values())})."
        )
    join = join_metadata(source, table, {sample.name: _list_aliases(sample) for sample in samples})
    is_id_column = "sample" in find_candidate_columns([join.id_key])
    # The sheet's own columns replace the metadata's `sample` and `label`, where these supply their values.
    headers = {
        key: f"metadata_{key}" if key.replace("_", "") in _OWN_COLUMNS else header
        for key, header in table.headers.items()
        if not (key == join.id_key and "sample" in key) and not key == label_key == "label"
    }
    joined_samples = []
    for sample in samples:
        if rows := join.rows_by_sample.get(sample.name):
            labels = {row.get_text(label_key) for row in rows}
            if len(labels) > 1:
                raise GeoindexError(
                    f"{get_sheet_name(source)} gives {sample.name!r} different labels in rows "
                    f"{', '.join(str(row.number) for row in rows)}."
                )
            joined_samples.append(
                replace(
                    sample,
                    # The name selects the sample in a table of several.
                    name=sample.name
                    if sample.peer_names or not is_id_column
                    else rows[0].get_text(join.id_key),
                    label=sample.label or labels.pop(),
                    metadata={header: join_cells(rows, key) for key, header in headers.items()},
                )
            )
    return joined_samples


def _format_path(path: Path, directory: Path | None) -> str:
    if directory is None:
        return str(path)
    if path.is_relative_to(make_absolute(directory)):
        return str(path.relative_to(make_absolute(directory)))
    return os.path.relpath(path, directory.resolve())  # `..` starts at a link's target
