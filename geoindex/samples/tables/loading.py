"""Load an abundance table once, however many samples and threads use it, and find samples in it."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from cachetools import LRUCache
from scipy.sparse import coo_array

from geoindex.errors import GeoindexError, warn
from geoindex.runtime.arrays import Ints
from geoindex.runtime.formatting import format_count, format_truncated_list
from geoindex.samples.file_kinds import FRAME_PATH, cache_by_file_state
from geoindex.samples.filenames.parser import parse_file_name
from geoindex.samples.sample import Axis, Sample, TableOptions
from geoindex.samples.tables.formats import parse_table_file
from geoindex.samples.tables.names import is_total_name, is_value_header
from geoindex.samples.tables.orientation import detect_sample_axis, orient_table
from geoindex.samples.tables.reports import strip_profiler_suffix
from geoindex.samples.tables.table import AbundanceTable, RawTable, remove_invalid_values
from geoindex.samples.text import normalize_name
from geoindex.samples.workbook import format_cell

if TYPE_CHECKING:
    import pandas

_BYTES_PER_VALUE = 24
_BYTES_PER_NAME = 200


class _ParsedFile:
    """A parsed table, with the arrangements that were last derived from it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._table = parse_table_file(path)
        self._lock = threading.Lock()
        self._axes: LRUCache[TableOptions, Axis] = LRUCache(4)
        self._tables: LRUCache[tuple[Axis, frozenset[str]], AbundanceTable] = LRUCache(2)

    def count_bytes(self) -> int:
        return _BYTES_PER_VALUE * self._table.values.nnz + _BYTES_PER_NAME * sum(self._table.values.shape)

    def get_oriented_table(
        self, options: TableOptions, get_known_features: Callable[[], Collection[str]]
    ) -> tuple[AbundanceTable, Axis]:
        with self._lock:
            if options not in self._axes:
                self._axes[options] = detect_sample_axis(self._path, self._table, options, get_known_features)
            key = self._axes[options], options.metadata_keys
            if key not in self._tables:
                self._tables[key] = orient_table(self._path, self._table, *key)
            return self._tables[key], key[0]


_load_file = cache_by_file_state(_ParsedFile, _ParsedFile.count_bytes)


def load_table(path: Path, options: TableOptions) -> AbundanceTable:
    """Return the table at `path`.

    Raises:
        GeoindexError: The file is no abundance table, or its orientation is ambiguous.
    """
    return options.table or _load_file(path).get_oriented_table(options, tuple)[0]


def find_table_rows(
    samples: Sequence[Sample],
) -> tuple[list[tuple[AbundanceTable, list[Sample], Ints]], dict[str, str]]:
    """Resolve the samples of abundance tables to rows of `AbundanceTable.values`.

    Args:
        samples: Samples whose only file is a table. A table's only sample is taken under any name.

    Returns:
        For each table: the table, its samples in the given order, and their row indices. Then the error
        message of every other sample, by name. A sample whose values are all zero is not an error here.
    """
    groups: defaultdict[tuple[Path, TableOptions | None], list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.lanes[0][0], sample.table_options].append(sample)
    results = []
    failures: dict[str, str] = {}
    for (path, options), members in groups.items():
        names = [sample.name for sample in members]
        try:
            table = load_table(path, options or TableOptions(sample_names=frozenset(names)))
        except GeoindexError as error:
            failures |= dict.fromkeys(names, str(error))
            continue
        is_alone = len(members) == len(table.sample_names) == 1 and not members[0].shares_file
        if is_alone and names[0] not in table.sample_indices and names[0] not in table.sample_errors:
            names = list(table.sample_names)
        examples = format_truncated_list([repr(name) for name in table.sample_names if name], 5)
        absence_error = (
            f" has no sample of that name. It holds {format_count(len(table.sample_names), 'sample')}"
            + (
                f": {examples}. If these are features, pass --samples-in."
                if examples
                else ", for one row of a sheet."
            )
        )
        found_samples, rows = [], []
        for sample, name in zip(members, names, strict=True):
            if name in table.sample_errors or name not in table.sample_indices:
                failures[sample.name] = f"{path}{table.sample_errors.get(name, absence_error)}"
            else:
                found_samples.append(sample)
                rows.append(table.sample_indices[name])
        if rows:
            results.append((table, found_samples, np.array(rows, np.int64)))
    return results, failures


def list_table_samples(
    path: Path, options: TableOptions, get_known_features: Callable[[], Collection[str]] = tuple
) -> list[Sample]:
    """Return the samples of the table at `path`. An only sample without a name is named after the file.

    Args:
        path: The table's file.
        options: How to read it.
        get_known_features: Returns an index's feature names, which may decide the orientation.

    Raises:
        GeoindexError: The file is no abundance table, has no sample, or has an ambiguous orientation.
    """
    table = options.table
    if table is None:
        table, axis = _load_file(path).get_oriented_table(options, get_known_features)
        options = replace(options, samples_in=axis, sample_names=frozenset())
    names = list(table.sample_names)
    listed_names = set(names)
    others = [
        repr(name)
        for name in table.sample_indices
        if name not in listed_names and not (name and is_total_name(name))
    ]
    if not names:
        raise GeoindexError(f"{path} holds no sample. Its numeric columns: {', '.join(others) or 'none'}.")
    if others:
        columns = format_truncated_list(others, 50)
        warn(f"{path}: these columns are not taken as samples, unless named: {columns}.")
    if len(names) == 1 and is_value_header(names[0]) and not options.table:
        names = [strip_profiler_suffix(parse_file_name(path).sample) or path.parent.name]
    lanes = ((path,),)
    return [Sample(name, lanes, shares_file=len(names) > 1, table_options=options) for name in names]


def list_frame_samples(frame: pandas.DataFrame, samples_in: Axis | None = None) -> list[Sample]:
    """Return the samples of a data frame of abundances, which `find_table_rows` resolves like a file's.

    Args:
        frame: Abundances, with the names of the rows as its index, or else in its first column of text.
        samples_in: The axis of the samples. The default is "rows".

    Raises:
        GeoindexError: `frame` has no rows or no numeric column.
    """
    import pandas

    frame = frame.infer_objects()
    is_numeric = np.array([dtype.kind in "iufb" for dtype in frame.dtypes], bool)
    if frame.empty or not is_numeric.any():
        raise GeoindexError(
            "The data frame of abundances has no rows or no numeric column. A sheet goes in `sheet`."
        )
    row_ids, text_indices = frame.index, list(np.flatnonzero(~is_numeric))
    if isinstance(row_ids, pandas.RangeIndex) and text_indices:
        row_ids = frame.iloc[:, text_indices.pop(0)]
    row_names, column_names = (
        [normalize_name(format_cell(name)) for name in ids] for ids in (row_ids, frame.columns)
    )
    text_columns = {column_names[index]: str(frame.iloc[0, index]) for index in text_indices}
    column_names = [name for name, keep in zip(column_names, is_numeric, strict=True) if keep]
    numbers = frame.iloc[:, is_numeric]
    if all(isinstance(dtype, pandas.SparseDtype) and dtype.fill_value == 0 for dtype in numbers.dtypes):
        cells = coo_array(numbers.sparse.to_coo(), dtype=np.float64)
    else:
        cells = coo_array(numbers.to_numpy(np.float64, na_value=np.nan))
        if cells.nnz == numbers.size:  # as in a file, missing values are 0 only if no zero is written
            cells.data[np.isnan(cells.data)] = 0
    values, invalid_cells = remove_invalid_values(cells, row_names, column_names, ("row", "column"))
    raw_table = RawTable(row_names, column_names, values, invalid_cells, text_columns=text_columns)
    table = orient_table(FRAME_PATH, raw_table, samples_in or "rows", ())
    return list_table_samples(FRAME_PATH, TableOptions(table=table))
