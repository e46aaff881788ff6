"""Decide whether a table's samples are its columns or its rows, and arrange it as samples by features."""

from collections import Counter
from collections.abc import Callable, Collection, Set
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from geoindex.errors import GeoindexError, warn
from geoindex.runtime.formatting import format_truncated_list
from geoindex.samples.sheets.columns import is_sheet_column, normalize_column_name
from geoindex.samples.tables.features import find_metadata_columns, is_feature_name, is_total, select_features
from geoindex.samples.tables.layout import is_feature_header
from geoindex.samples.tables.table import AbundanceTable, Axis, RawTable

_OTHER_AXIS: dict[Axis, Axis] = {"columns": "rows", "rows": "columns"}
_AXIS_BY_CORNER: dict[str, Axis] = {"#otu id": "columns", "#sampleid": "rows"}
"""QIIME's headers, which decide even if the sample names occur on both axes."""
_FEATURE_ANNOTATIONS = {"class", "name", "id"}
"""Sheet columns that also describe features."""
_SAMPLE_HEADERS = {"sample", "samples", "sampleid", "samplename", "run", "group"}


def detect_sample_axis(
    path: Path,
    table: RawTable,
    sample_names: Set[str],
    get_known_features: Callable[[], Collection[str]] = tuple,
) -> Axis:
    """Return the axis that holds the samples, or raise GeoindexError if the evidence is ambiguous.

    In order, the evidence is: the format, `sample_names`, an index's features, the form of the names,
    an axis of length one, and the header of the first column.
    """
    if table.sample_axis:
        return table.sample_axis
    if axis := _select_axis(table, sample_names.__contains__):
        return axis
    shared_names = sorted(sample_names & set(table.column_names))
    if not shared_names:
        for is_feature in (set(get_known_features()).__contains__, is_feature_name):
            if axis := _select_axis(table, is_feature):
                return _OTHER_AXIS[axis]
        if (len(table.column_names) == 1) != (len(table.row_names) == 1):
            return "columns" if len(table.column_names) == 1 else "rows"
        if is_feature_header(table.corner):
            return "columns"
        if normalize_column_name(table.corner).replace("_", "") in _SAMPLE_HEADERS:
            return "rows"
    if axis := _AXIS_BY_CORNER.get(table.corner.lower()):
        return axis
    if shared_names:
        cause = f"both its header and its first column have {_format_names(shared_names)}"
    else:
        cause = (
            f"{'no sample name is in its header or its first column. ' if sample_names else ''}"
            f"Its header has {_format_names(table.column_names)}, "
            f"and its first column has {_format_names(table.row_names)}"
        )
    raise GeoindexError(
        f"{path} has an ambiguous orientation: {cause}. Name its first column '#OTU ID' if the samples "
        "are in columns, or '#SampleID' if they are in rows."
    )


def _format_names(names: Collection[str], max_count: int = 3) -> str:
    return format_truncated_list([repr(name) for name in names], max_count)


def _select_axis(table: RawTable, predicate: Callable[[str], bool]) -> Axis | None:
    """Return the axis with more names that satisfy `predicate`, or None for a tie."""
    difference = sum(map(predicate, set(table.column_names))) - sum(map(predicate, set(table.row_names)))
    return None if not difference else "columns" if difference > 0 else "rows"


def orient_table(path: Path, table: RawTable, sample_axis: Axis) -> AbundanceTable:
    """Arrange `table` as samples by features. Features with the same name are summed."""
    sample_names, names = table.get_names(sample_axis), table.get_names(_OTHER_AXIS[sample_axis])
    values = table.values.T.tocsr() if sample_axis == "columns" else table.values
    metadata_names = []
    if sample_axis == "rows":
        is_metadata = find_metadata_columns(names)
        metadata_names = [*table.text_columns, *compress(names, is_metadata)]
        if metadata_names:
            warn(f"{path}: these columns are not taken as features: {_format_names(metadata_names, 20)}.")
            names, values = list(compress(names, ~is_metadata)), values[:, ~is_metadata]
    feature_mask, whole_mask = select_features(names, values.sum(axis=0))
    is_relative = values @ whole_mask.astype(np.float64) == 100
    is_relative[np.searchsorted(values.indptr, np.flatnonzero(values.data % 1), "right") - 1] = True

    feature_names = sorted(set(compress(names, feature_mask)))
    index_by_name = {name: index for index, name in enumerate(feature_names)}
    kept_indices = np.flatnonzero(feature_mask)
    selection = csr_array(
        (
            np.ones(len(kept_indices)),
            (kept_indices, [index_by_name[name] for name in compress(names, feature_mask)]),
        ),
        shape=(len(names), len(feature_names)),
    )

    errors = {sample_names[index]: error for index, error in table.cell_errors.get(sample_axis, {}).items()}
    for name, count in Counter(sample_names).items():
        if count > 1:
            errors[name] = f" has {count} {sample_axis} named {name!r}. Rename or remove all but one."
    if sample_axis == "columns":
        for name, cell in table.text_columns.items():
            errors.setdefault(name, f", column {name!r}: {cell[:40]!r} is not a number.")
    text_keys = {normalize_column_name(name) for name in table.text_columns} - _FEATURE_ANNOTATIONS
    has_metadata_columns = bool(metadata_names) or any(map(is_sheet_column, text_keys))
    sample_indices = {name: index for index, name in enumerate(sample_names) if not is_total(name)}
    return AbundanceTable(
        sample_indices, feature_names, values @ selection, is_relative, has_metadata_columns, errors
    )
