"""Load an abundance table once, however many samples and threads use it."""

import re
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np

from geoindex.errors import GeoindexError
from geoindex.runtime.arrays import Ints
from geoindex.runtime.formatting import format_count, format_truncated_list
from geoindex.samples.file_cache import FileCache
from geoindex.samples.filenames.parser import parse_file_name
from geoindex.samples.sample import Sample
from geoindex.samples.tables.formats import parse_table_file
from geoindex.samples.tables.orientation import detect_sample_axis, orient_table
from geoindex.samples.tables.table import AbundanceTable, Axis

_BYTES_PER_VALUE = 24
_BYTES_PER_NAME = 200
_GENERIC_SAMPLE_NAME = re.compile(
    r"|counts?|reads|values?|(relative.)?abundances?|percent(age)?|fraction|metaphlan\d?_analysis",
    re.IGNORECASE,
)
_PROFILER_SUFFIX = re.compile(
    r"((^|[._-])(profiled?|(taxonomic|bugs).(profile|list)|metaphlan\d?|kraken2?|k2|bracken(.species)?|k?report))+$",
    re.IGNORECASE,
)


class _ParsedFile:
    """A parsed table, with the orientations that have been derived from it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._table = parse_table_file(path)
        self._lock = threading.Lock()
        self._axis_by_names: dict[frozenset[str], Axis] = {}
        self._table_by_axis: dict[Axis, AbundanceTable] = {}

    def count_bytes(self) -> int:
        return _BYTES_PER_VALUE * self._table.values.nnz + _BYTES_PER_NAME * sum(self._table.values.shape)

    def get_oriented_table(
        self, sample_names: frozenset[str], get_known_features: Callable[[], Collection[str]]
    ) -> AbundanceTable:
        with self._lock:
            axis = self._axis_by_names.get(sample_names) or detect_sample_axis(
                self._path, self._table, sample_names, get_known_features
            )
            self._axis_by_names = {sample_names: axis} if sample_names else {}
            if axis not in self._table_by_axis:
                self._table_by_axis[axis] = orient_table(self._path, self._table, axis)
            return self._table_by_axis[axis]


_CACHE = FileCache(_ParsedFile, _ParsedFile.count_bytes)


def load_table(
    path: Path,
    sample_names: Collection[str] = (),
    get_known_features: Callable[[], Collection[str]] = tuple,
) -> AbundanceTable:
    """Return the table at `path`. `sample_names` and an index's features help to find its orientation."""
    return _CACHE.load_file(path).get_oriented_table(frozenset(sample_names), get_known_features)


def find_table_sample(sample: Sample) -> tuple[AbundanceTable, int]:
    """Return the table of `sample` and its row index. A table's only sample is taken under any name."""
    (path,) = sample.paths
    table = load_table(path, sample.peer_names or [sample.name])
    name = sample.name
    if len(table.sample_indices) == 1 and not sample.peer_names and name not in table.sample_errors:
        (name,) = table.sample_indices
    if error := table.sample_errors.get(name):
        raise GeoindexError(f"{path}{error}")
    if name not in table.sample_indices:
        names = format_truncated_list([repr(name) for name in table.sample_indices if name], 5)
        raise GeoindexError(
            f"{path} has no sample of that name. It holds {format_count(len(table.sample_indices), 'sample')}"
            f"{f': {names}' if names else ', which only one row of a sheet can use'}."
        )
    return table, table.sample_indices[name]


def find_table_rows(
    samples: Sequence[Sample],
) -> tuple[list[tuple[AbundanceTable, list[Sample], Ints]], dict[str, str]]:
    """Resolve the `samples` of abundance tables to rows of `AbundanceTable.values`.

    Returns:
        For each table: the table, its samples in the given order, and their row indices. Then the error
        message of every other sample, by name. A sample whose values are all zero is not an error here.
    """
    groups: dict[AbundanceTable, tuple[list[Sample], list[int]]] = {}
    failures = {}
    for sample in samples:
        try:
            table, row = find_table_sample(sample)
        except GeoindexError as error:
            failures[sample.name] = str(error)
        else:
            members, rows = groups.setdefault(table, ([], []))
            members.append(sample)
            rows.append(row)
    return [(table, members, np.array(rows, np.int64)) for table, (members, rows) in groups.items()], failures


def list_table_samples(
    path: Path,
    expected_names: Collection[str] = (),
    get_known_features: Callable[[], Collection[str]] = tuple,
) -> list[Sample]:
    """Return the samples of the table at `path`. An only sample without a name is named after the file."""
    names = list(load_table(path, expected_names, get_known_features).sample_indices)
    if len(names) == 1 and _GENERIC_SAMPLE_NAME.fullmatch(names[0]):
        names = [strip_profiler_suffix(parse_file_name(path).sample) or path.parent.name]
    peer_names = frozenset(names if len(names) > 1 else ())
    return [Sample(name, ((path,),), peer_names=peer_names) for name in names if name]


def strip_profiler_suffix(name: str) -> str:
    """Return `name` without an ending such as `_profile` or `.kraken2.report`."""
    return _PROFILER_SUFFIX.sub("", name)
