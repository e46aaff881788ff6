"""Draft a sample sheet from a directory or an abundance table, and optionally a metadata table."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from geoindex.errors import GeoindexError, UsageError, warn
from geoindex.runtime.formatting import format_count
from geoindex.runtime.table import Table
from geoindex.samples.file_kinds import detect_file_kind
from geoindex.samples.filenames.arguments import warn_about_files
from geoindex.samples.filenames.discovery import find_samples, list_files
from geoindex.samples.filenames.parser import strip_processing_steps
from geoindex.samples.missing_values import is_insdc_missing_value
from geoindex.samples.paths import get_file_identity, make_absolute
from geoindex.samples.sample import AXES, Axis, Sample, TableOptions
from geoindex.samples.sheets import SheetSource, get_sheet_name, get_sheet_path, normalize_column_name
from geoindex.samples.sheets.columns import choose_label_column, find_candidate_columns, is_sheet_column
from geoindex.samples.sheets.metadata import find_column, join_metadata, list_id_columns, read_metadata
from geoindex.samples.sheets.roles import RoleReader
from geoindex.samples.sheets.rows import SheetTable, join_cells
from geoindex.settings import check_choice

_OWN_COLUMNS = ("sample", "label", "reads1", "reads2", "samplesin")
_HUMANN_SUFFIX = re.compile(r"_Abundance(-\w+)?$")
_CASAVA_NAME = re.compile(r"(?P<sample>.+)_[^_]+_L\d{3}_R[12]_001\.")
"""QIIME 2 writes a barcode or a number where Illumina has `S1`."""


def make_sheet(
    folder: str | PathLike[str],
    label_regex: str | None = None,
    relative_to: str | PathLike[str] | None = None,
    metadata: SheetSource | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    samples_in: Axis | None = None,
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
    if id_column is not None and metadata is None:
        raise UsageError("--id-column needs --metadata.")
    if samples_in is not None:
        check_choice("samples_in", samples_in, AXES)
    root = make_absolute(Path(folder))
    table = None if metadata is None else read_metadata(metadata)
    options, metadata_path = TableOptions(samples_in), get_sheet_path(metadata)
    if metadata is not None and table:
        id_keys = list_id_columns(metadata, table, id_column)
        names = frozenset(row.get_text(key) for row in table.rows for key in id_keys)
        options = TableOptions(samples_in, names, frozenset(table.headers))
        if metadata_path and get_file_identity(metadata_path) == get_file_identity(root):
            table, options = _select_metadata_columns(root, table, id_keys, label_column)
    if root.is_file():
        samples, root = _list_file_samples(root, options), root.parent
    else:
        samples = find_samples(root) or _find_table_samples(root, options, metadata_path)
    if not samples:
        raise GeoindexError(
            f"{root} holds no FASTQ, FASTA or sourmash files (.fastq, .fq.gz, .fa, .sig, ...), "
            "and no abundance tables."
        )

    if label_pattern:
        samples = [replace(sample, label=_match_label(label_pattern, sample, root)) for sample in samples]
    if metadata is not None and table:
        samples = _add_metadata(samples, metadata, table, label_column, id_column, bool(label_pattern))
    directory = None if relative_to is None else Path(relative_to)
    has_label_column = table is None or bool(label_pattern) or any(sample.label for sample in samples)
    return Table(
        {
            "sample": sample.name,
            **({"label": sample.label or ""} if has_label_column else {}),
            "reads1": _format_path(lane[0], directory),
            "reads2": _format_path(lane[1], directory) if len(lane) > 1 else "",
            **({"samples_in": samples_in} if samples_in and sample.table_options else {}),
            **sample.metadata,
        }
        for sample in samples
        for lane in sample.lanes
    )


def _select_metadata_columns(
    path: Path, table: SheetTable, id_keys: Sequence[str], label_column: str | None
) -> tuple[SheetTable, TableOptions]:
    """For an abundance table that is its own metadata, return `table` without features, and options."""
    from geoindex.samples.tables.loading import load_table

    options = TableOptions("rows", metadata_keys=frozenset([normalize_column_name(label_column or "label")]))
    keys = {*id_keys, *map(normalize_column_name, load_table(path, options).metadata_names)}
    return replace(
        table, headers={key: header for key, header in table.headers.items() if key in keys}
    ), options


def _list_file_samples(path: Path, options: TableOptions) -> list[Sample]:
    from geoindex.samples.tables.loading import list_table_samples

    if detect_file_kind(path) != "table":
        raise GeoindexError(f"{path} is neither a directory nor an abundance table.")
    return list_table_samples(path, options)


def _find_table_samples(directory: Path, options: TableOptions, metadata_path: Path | None) -> list[Sample]:
    """Return the samples of the tables below `directory`. Sheets and metadata tables are skipped."""
    from geoindex.samples.tables.loading import list_table_samples, load_table

    samples, skipped_files = [], []
    metadata_identity = metadata_path and get_file_identity(metadata_path)
    for path in list_files(directory):
        if detect_file_kind(path) == "table" and get_file_identity(path) != metadata_identity:
            try:
                with warnings.catch_warnings(action="ignore"):
                    table = load_table(path, options)
                    # A matrix has more features than metadata, and no column of labels beside its samples.
                    text_columns = {name.lower() for name in table.sample_errors} - {"class", "name", "id"}
                    if len(table.metadata_names) > len(table.feature_names) or any(
                        map(is_sheet_column, text_columns)
                    ):
                        raise GeoindexError(f"{path} has columns of metadata.")
                samples += list_table_samples(path, options)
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
        from geoindex.samples.tables.reports import strip_profiler_suffix

        stem = strip_profiler_suffix(_HUMANN_SUFFIX.sub("", sample.name))
        return [sample.name, stem, re.sub(r"^X(?=\d)", "", sample.name), re.sub(r"_R?1(_001)?$", "", stem)]
    path = sample.paths[0]
    casava_match = _CASAVA_NAME.match(path.name)
    stem = casava_match["sample"] if casava_match else strip_processing_steps(sample.name)
    return [sample.name, stem, path.name, re.sub(r"_1$", "", stem), path.parent.name]


def _add_metadata(
    samples: Sequence[Sample],
    source: SheetSource,
    table: SheetTable,
    label_column: str | None,
    id_column: str | None,
    keep_labels: bool,
) -> list[Sample]:
    """Return the samples that have a row in `table`. Their `metadata` is keyed by the output's headers."""
    label_key = None if keep_labels else choose_label_column(table.headers, label_column)
    if label_column is not None:
        label_key = find_column(source, table, label_column, "labels")
    join = join_metadata(source, table, {sample.name: _list_aliases(sample) for sample in samples}, id_column)
    is_id_column = "sample" in find_candidate_columns([join.id_key])
    # The sheet's own columns replace the metadata's `sample` and `label`, where these supply their values.
    headers = {
        key: f"metadata_{key}" if key.replace("_", "") in _OWN_COLUMNS else header
        for key, header in table.headers.items()
        if not (key == join.id_key and "sample" in key) and not key == label_key == "label"
    }
    role_reader, joined_samples, sink_names = RoleReader(table.headers, label_key), [], set()
    for sample in (sample for sample in samples if sample.name in join.rows_by_sample):
        rows = join.rows_by_sample[sample.name]
        label, *other_labels = {row.get_text(label_key) for row in rows}
        if other_labels:
            raise GeoindexError(
                f"{get_sheet_name(source)} gives {sample.name!r} different labels in rows "
                f"{', '.join(str(row.number) for row in rows)}."
            )
        # The name selects the sample in a table of several.
        name = sample.name if sample.shares_file or not is_id_column else rows[0].get_text(join.id_key)
        role = role_reader.get_role(rows[0])
        if role == "sink":
            sink_names.add(name)
        joined_samples.append(
            replace(
                sample,
                name=name,
                label=sample.label or ("" if is_insdc_missing_value(label) else label),
                control=role == "control",
                metadata={header: join_cells(rows, key) for key, header in headers.items()},
            )
        )
    unlabelled_names = {sample.name for sample in joined_samples if not (sample.label or sample.control)}
    causes = {"that the column SourceSink or role marks as sink": sink_names}
    if label_key:
        causes[f"whose {table.headers[label_key]} is missing"] = unlabelled_names
    for cause, names in causes.items():
        # If no other sample remains, the sheet is one of queries.
        if any(sample.name not in names and not sample.control for sample in joined_samples):
            if omitted := [sample.name for sample in joined_samples if sample.name in names]:
                count = format_count(len(omitted), "sample")
                warn(
                    f"{get_sheet_name(source)}: left out of the sheet, {count} {cause}: {', '.join(omitted)}"
                )
            joined_samples = [sample for sample in joined_samples if sample.name not in names]
    return joined_samples


def _format_path(path: Path, directory: Path | None) -> str:
    if directory is None:
        return str(path)
    if path.is_relative_to(make_absolute(directory)):
        return str(path.relative_to(make_absolute(directory)))
    return os.path.relpath(path, directory.resolve())  # `..` starts at a link's target
