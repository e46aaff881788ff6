"""Decide whether a table's samples are its columns or its rows, and arrange it as samples by features."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from geoindex.errors import GeoindexError, warn
from geoindex.runtime.arrays import Bools, Floats
from geoindex.runtime.formatting import format_truncated_list
from geoindex.samples.sample import Axis, TableOptions
from geoindex.samples.tables import features
from geoindex.samples.tables.names import (
    compact_header,
    get_declared_axis,
    is_feature_header,
    is_feature_name,
    is_humann_header,
    is_lineage,
    is_sample_header,
    is_statistic_name,
    is_total_name,
    is_unclassified,
    is_value_header,
)
from geoindex.samples.tables.table import AbundanceTable, RawTable

_MIN_MATCH_RATIO = 10
"""Names decide the orientation if one axis has more than this many times the matches of the other."""
_MAX_UNNAMED_METADATA = 30
_ANNOTATION_HEADERS = ("description", "taxonomy", "lineage", "consensuslineage", "sequence")
_RUN_ACCESSION = re.compile(r"[SED]R[RZ]\d+")


def detect_sample_axis(
    path: Path,
    table: RawTable,
    options: TableOptions,
    get_known_features: Callable[[], Collection[str]] = tuple,
) -> Axis:
    """Return the axis that holds the samples, or raise GeoindexError if two readings remain."""
    rows, columns = table.row_names, table.column_names
    if axis := table.sample_axis or options.samples_in:
        return axis
    if axis := get_declared_axis(table.id_header):
        # MGnify and MetaPhlAn 2 put #SampleID above lineages.
        has_lineages = axis == "rows" and 2 * sum(
            is_lineage(name) or is_unclassified(name) for name in rows
        ) > len(rows)
        return "columns" if has_lineages else axis

    def match_names(
        sample_names: Collection[str], feature_names: Collection[str], numeric: bool
    ) -> Axis | None:
        """Compare the two readings by their names that are, or are not, `numeric`."""
        row_set, column_set = (
            {name for name in names if name.isdecimal() == numeric} for names in (rows, columns)
        )
        for in_rows, in_columns in (
            (row_set.intersection(sample_names), column_set.intersection(sample_names)),
            (column_set.intersection(feature_names), row_set.intersection(feature_names)),
        ):
            if max(len(in_rows), len(in_columns)) > _MIN_MATCH_RATIO * min(len(in_rows), len(in_columns)):
                return "rows" if len(in_rows) > len(in_columns) else "columns"
        return None

    known_features = get_known_features()
    if axis := match_names(options.sample_names, known_features, numeric=False):
        return axis
    are_rows_features, are_columns_features = (
        2 * sum(map(is_feature_name, names)) >= len(names) for names in (rows, columns)
    )
    if are_rows_features != are_columns_features:
        return "columns" if are_rows_features else "rows"
    if is_feature_header(table.id_header) or (len(columns) == 1 < len(rows)):
        return "columns"
    if is_sample_header(table.id_header) or (len(rows) == 1 < len(columns)):
        return "rows"
    if axis := match_names(options.sample_names, known_features, numeric=True):
        return axis
    if any(compact_header(name) in _ANNOTATION_HEADERS for name in table.text_columns):
        return "columns"
    if all(map(_RUN_ACCESSION.fullmatch, rows)) != all(map(_RUN_ACCESSION.fullmatch, columns)):
        return "rows" if _RUN_ACCESSION.fullmatch(rows[0]) else "columns"
    raise GeoindexError(
        f"{path} has an ambiguous orientation: its header has {_format_names(columns)}, and its first column "
        f"has {_format_names(rows)}. Pass --samples-in columns or --samples-in rows."
    )


def _format_names(names: Iterable[str], max_count: int = 3) -> str:
    return format_truncated_list([repr(name[:100]) for name in names], max_count)


def orient_table(
    path: Path, table: RawTable, sample_axis: Axis, metadata_keys: Collection[str]
) -> AbundanceTable:
    """Arrange `table` as samples by features. Features with the same name are summed."""
    in_rows = sample_axis == "rows"
    sample_names, names = (
        (table.row_names, table.column_names) if in_rows else (table.column_names, table.row_names)
    )
    names = list(map(features.restore_lineage, names))
    values = table.values.T.tocsr() if in_rows else table.values  # (n_features, n_samples)

    is_metadata = _find_metadata(table, names, values, in_rows, metadata_keys)
    metadata_names = [*(table.text_columns if in_rows else ()), *compress(names, is_metadata)]
    if metadata_names:
        noun = "columns" if in_rows else "rows"
        warn(f"{path}: these {noun} are not taken as features: {_format_names(metadata_names, 50)}.")
    is_candidate = ~is_metadata & ~_find_total_features(path, names, values, is_metadata)
    if not is_candidate.all():
        names, values = list(compress(names, is_candidate)), values[is_candidate]
    is_kept, is_part = features.select_features(names, values.sum(axis=1), table.id_header)

    feature_names = sorted(set(compress(names, is_kept)))
    index_by_name = {name: index for index, name in enumerate(feature_names)}
    targets = np.array([index_by_name[name] for name in compress(names, is_kept)], np.int32)
    selection = csr_array(
        (np.ones(len(targets)), (targets, np.flatnonzero(is_kept).astype(np.int32))),
        (len(feature_names), len(names)),
    )
    abundances = (selection @ values).T.tocsr()

    errors: dict[str, str] = {}
    for row, column, message in table.invalid_cells:
        sample, feature = (row, column) if in_rows else (column, row)
        if feature < 0 or is_candidate[feature]:
            errors.setdefault(sample_names[sample], message)
    for name, count in Counter(sample_names).items():
        if count > 1:
            errors[name] = f" has {count} {sample_axis} named {name!r}. Rename or remove all but one."
    for name, cell in () if in_rows else table.text_columns.items():
        errors.setdefault(name, f", column {name!r}: {cell[:40]!r} is not a number.")
    return AbundanceTable(
        {name: index for index, name in enumerate(sample_names)},
        feature_names,
        abundances,
        _find_relative_samples(
            values, is_part @ values, is_humann_header(table.id_header) or table.is_relative
        ),
        errors,
        _list_samples(table, sample_names, abundances, in_rows),
        metadata_names,
    )


def _find_metadata(
    table: RawTable, names: Sequence[str], values: csr_array, in_rows: bool, metadata_keys: Collection[str]
) -> Bools:
    """Return a mask of the entries of the feature axis that describe the samples."""
    if table.sample_axis:
        return np.zeros(len(names), bool)
    if in_rows:
        mask = features.find_named_metadata(names, metadata_keys, is_column=True)
        # Metadata columns are adjacent, so the few beyond a recognised one are metadata too.
        indices, margin = np.flatnonzero(mask), min(_MAX_UNNAMED_METADATA, len(names) // 10)
        start = int(indices[indices <= margin].max(initial=0))
        end = indices[indices >= len(names) - 1 - margin].min(initial=len(names))
        outer_columns = [*table.detached_columns, *range(start), *range(end, len(names))]
        mask[[index for index in outer_columns if not is_feature_name(names[index])]] = True
        if not mask.all():
            mask[~mask] = features.find_atypical_columns(list(compress(names, ~mask)), values[~mask])
        return mask
    # Rows of metadata end at the last row of text, unless features precede it.
    start = max(table.text_rows, default=-1) + 1
    is_named = features.find_named_metadata(names[:start], metadata_keys, is_column=True)
    is_metadata_block = is_named.any() or (len(table.text_rows) == start and len(table.column_names) > 1)
    if start == len(names) or start > _MAX_UNNAMED_METADATA + is_named.sum() or not is_metadata_block:
        start = 0
    return np.concatenate(
        (np.ones(start, bool), features.find_named_metadata(names[start:], metadata_keys, False))
    )


def _find_total_features(path: Path, names: Sequence[str], values: csr_array, is_metadata: Bools) -> Bools:
    """Return a mask of the nameless features, and of those named `Total` that are as large as a total."""
    mask = np.array([is_total_name(name) for name in names], bool) & ~is_metadata
    if not mask.any():
        return mask
    is_kept, is_part = features.select_features(names, values.sum(axis=1), id_header="")
    kept_totals, totals = ((is_summed & ~mask & ~is_metadata) @ values for is_summed in (is_kept, is_part))
    for index in np.flatnonzero(mask).tolist():
        row = values[[index]].toarray()[0]
        if names[index] and row.sum() < 0.9 * kept_totals.sum():
            mask[index] = False
        elif not (np.allclose(row, totals, 0.01) or np.allclose(row, kept_totals, 0.01)):
            warn(f"{path}: the feature {names[index]!r} is left out, as a total or for having no name.")
    return mask


def _find_relative_samples(values: csr_array, totals: Floats, is_declared_relative: bool | None) -> Bools:
    """Return a mask of the samples, the columns of `values`, that are not read counts."""
    is_relative = np.full(values.shape[1], bool(is_declared_relative))
    is_relative[values.indices[values.data != np.rint(values.data)]] = True
    # Whole numbers that sum to 1 or 100 are reads among read counts, and proportions among proportions.
    is_ambiguous = ~is_relative & ((totals == 1) | (totals == 100))
    count_sample_count = np.count_nonzero(totals[~is_relative & ~is_ambiguous])
    if is_declared_relative is None and (
        is_relative.sum() > count_sample_count or set(totals) - {0} == {100}
    ):
        is_relative |= is_ambiguous
    return is_relative


def _list_samples(table: RawTable, names: Sequence[str], abundances: csr_array, in_rows: bool) -> list[str]:
    """Return `names` without totals and without the columns that describe features."""
    is_sample = np.ones(len(names), bool)
    if not in_rows and not table.sample_axis:
        is_sample = np.array([not is_statistic_name(name) for name in names], bool)
        is_sample[list(table.detached_columns)] = False
        # Of `count` and `percent`, the counts are the only sample. Beside named samples, neither is one.
        indices = [index for index, name in enumerate(names) if 1 < len(name) < 20 and is_value_header(name)]
        indices.sort(key=lambda index: not names[index].lower().endswith(("count", "counts", "reads")))
        is_sample[indices[int(len(indices) == is_sample.sum()) :]] = False
    for index in (index for index, name in enumerate(names) if is_total_name(name) and is_sample.sum() > 1):
        is_sample[index] = False
        is_total = np.allclose(abundances[[index]].toarray()[0], is_sample @ abundances, 0.01)
        is_sample[index] = bool(names[index]) and not is_total
    return list(dict.fromkeys(compress(names, is_sample)))
