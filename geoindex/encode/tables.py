"""Encode the samples of abundance tables as one sparse matrix, with a hash for each feature."""

from __future__ import annotations  # scipy is imported only where a table is used

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, compress, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from geoindex.encode.protocol import ProtocolArrays
from geoindex.encode.sample import MAX_HASH, Encoded, EncodedSample, Provenance, SampleKind, Sketch, SortedRun
from geoindex.errors import GeoindexError
from geoindex.reads.sources import Source
from geoindex.runtime.arrays import Bools, Hashes, Ints
from geoindex.samples.file_kinds import detect_file_kind
from geoindex.samples.paths import is_stream_path
from geoindex.samples.sample import Sample

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from geoindex.samples.tables.table import AbundanceTable

RELATIVE_TOTAL = 1_000_000
"""Fractions and percentages are scaled to this total."""


def hash_feature_names(names: Sequence[str]) -> Hashes:
    """Return the XXH3-64 of each name's UTF-8 bytes."""
    return np.fromiter((xxh3_64_intdigest(name.encode()) for name in names), np.uint64, len(names))


def make_csr(values: NDArray[Any], columns: NDArray[Any], offsets: NDArray[Any], width: int) -> csr_array:
    """Return a matrix of `width` columns, with 32-bit indices if they fit, as scikit-learn's trees need."""
    from scipy.sparse import csr_array

    dtype = np.int32 if len(values) < 2**31 else np.int64
    indices = columns.astype(dtype, copy=False), offsets.astype(dtype, copy=False)
    return csr_array((values, *indices), (len(offsets) - 1, width))


@dataclass(frozen=True, eq=False)
class EncodedTable(Sequence["TableRow"]):
    """Samples by features. Each feature occurs in at least one sample, so match two tables by `hashes`."""

    hashes: Hashes
    """(n_features,), ascending."""
    feature_names: Sequence[str]
    counts: csr_array
    """(n_samples, n_features) of uint32, with sorted indices and no stored zeros."""
    is_relative: Bools
    """(n_samples,): True where the counts are proportions, scaled to `RELATIVE_TOTAL`."""
    provenances: Sequence[Provenance]

    def __len__(self) -> int:
        return len(self.provenances)

    @overload
    def __getitem__(self, index: int) -> TableRow: ...

    @overload
    def __getitem__(self, index: slice) -> EncodedTable: ...

    def __getitem__(self, index: int | slice) -> TableRow | EncodedTable:
        rows = range(len(self))[index]
        return self.select_samples(rows) if isinstance(rows, range) else TableRow(self, rows)

    def __iter__(self) -> Iterator[TableRow]:
        return (TableRow(self, row) for row in range(len(self)))

    def select_samples(self, indices: Sequence[int] | Ints) -> EncodedTable:
        """Return the rows `indices`, in that order, without the features that none of them has."""
        rows = np.asarray(indices, np.int64)
        if np.array_equal(rows, np.arange(len(self))):
            return self
        provenances = [self.provenances[row] for row in rows.tolist()]
        return _make_table(
            self.hashes, self.feature_names, self.counts[rows], self.is_relative[rows], provenances
        )

    def count_samples_by_group(self, groups: Ints) -> csr_array:
        """Return (n_groups, n_features): how many samples have each feature. `groups` is (n_samples,)."""
        counts = self.counts
        presence = make_csr(np.ones(counts.nnz, np.uint32), counts.indices, counts.indptr, counts.shape[1])
        members = make_csr(
            np.ones(len(self), np.uint32), groups, np.arange(len(self) + 1), int(groups.max()) + 1
        )
        return (members.T @ presence).tocsr().sorted_indices()

    @staticmethod
    def from_samples(samples: Sequence[Encoded]) -> EncodedTable:
        """Stack `samples`, all of the kind `table`. Rows of one `EncodedTable` are taken in bulk."""
        if isinstance(samples, EncodedTable):
            return samples
        positions: dict[EncodedTable, list[int]] = {}
        rows = np.zeros(len(samples), np.int64)
        for position, sample in enumerate(samples):
            row = sample if isinstance(sample, TableRow) else _convert_to_row(sample)
            positions.setdefault(row.table, []).append(position)
            rows[position] = row.row
        table = _concatenate([table.select_samples(rows[members]) for table, members in positions.items()])
        return table.select_samples(np.argsort(list(chain.from_iterable(positions.values()))))


@dataclass(frozen=True)
class TableRow:
    """One sample of an `EncodedTable`, as an `Encoded`."""

    table: EncodedTable
    row: int

    fragment_counts = tally = protocol = exact = None
    tree = ()
    threshold = MAX_HASH
    has_abundance = True

    @property
    def _cells(self) -> slice:
        return slice(*self.table.counts.indptr[self.row : self.row + 2])

    @property
    def kind(self) -> SampleKind:
        return "table"

    @property
    def is_relative(self) -> bool:
        return bool(self.table.is_relative[self.row])

    @property
    def provenance(self) -> Provenance:
        return self.table.provenances[self.row]

    @property
    def protocol_arrays(self) -> ProtocolArrays:
        return {}

    @property
    def hash_count(self) -> int:
        offsets = self.table.counts.indptr
        return int(offsets[self.row + 1] - offsets[self.row])

    @property
    def feature_names(self) -> list[str]:
        return [
            self.table.feature_names[column] for column in self.table.counts.indices[self._cells].tolist()
        ]

    @property
    def sketch(self) -> Sketch:
        counts, cells = self.table.counts, self._cells
        return Sketch(self.table.hashes[counts.indices[cells]], counts.data[cells].copy(), MAX_HASH)

    @property
    def kmers(self) -> SortedRun:
        sketch = self.sketch
        return SortedRun(sketch.hashes, sketch.counts)


def _make_table(
    hashes: Hashes,
    names: Sequence[str],
    counts: csr_array,
    is_relative: Bools,
    provenances: Sequence[Provenance],
) -> EncodedTable:
    """Drop the columns of `counts` that are empty."""
    is_used = np.zeros(len(hashes), bool)
    is_used[counts.indices] = True
    if not is_used.all():
        hashes, names = hashes[is_used], [names[column] for column in np.flatnonzero(is_used).tolist()]
        columns = np.cumsum(is_used, dtype=np.int32) - 1
        counts = make_csr(counts.data, columns[counts.indices], counts.indptr, len(hashes))
    return EncodedTable(hashes, names, counts, is_relative, provenances)


def _convert_to_row(sample: Encoded) -> TableRow:
    sketch, width = sample.sketch, len(sample.sketch.hashes)
    counts = make_csr(sketch.counts, np.arange(width), np.array([0, width]), width)
    is_relative = np.array([sample.is_relative])
    return EncodedTable(sketch.hashes, sample.feature_names or [], counts, is_relative, [sample.provenance])[
        0
    ]


def _concatenate(tables: Sequence[EncodedTable]) -> EncodedTable:
    if len(tables) == 1:
        return tables[0]

    def join(arrays: Sequence[NDArray[Any]], dtype: type) -> NDArray[Any]:
        return np.concatenate([np.empty(0, dtype), *arrays])

    hashes, first_indices = np.unique(join([table.hashes for table in tables], np.uint64), return_index=True)
    names = list(chain.from_iterable(table.feature_names for table in tables))
    counts = make_csr(
        join([table.counts.data for table in tables], np.uint32),
        join([hashes.searchsorted(table.hashes)[table.counts.indices] for table in tables], np.int64),
        np.cumulative_sum(
            join([np.diff(table.counts.indptr) for table in tables], np.int64), include_initial=True
        ),
        len(hashes),
    )
    return EncodedTable(
        hashes,
        [names[index] for index in first_indices.tolist()],
        counts,
        join([table.is_relative for table in tables], bool),
        list(chain.from_iterable(table.provenances for table in tables)),
    )


def _reduce_rows(function: np.ufunc, values: NDArray[Any], offsets: NDArray[Any]) -> NDArray[Any]:
    """Return `function.reduce` of each row's `values`, or 0 for an empty row."""
    result, is_filled = np.zeros(len(offsets) - 1), np.diff(offsets) > 0
    result[is_filled] = function.reduceat(values, offsets[:-1][is_filled])
    return result


def _encode_rows(table: AbundanceTable, rows: Ints, path: Path) -> EncodedTable:
    """The result depends on neither the format of the table nor the order of its rows and columns."""
    hashes, first_columns, columns = np.unique(
        hash_feature_names(table.feature_names), return_index=True, return_inverse=True
    )
    selected = table.values[rows]
    matrix = make_csr(selected.data, columns[selected.indices], selected.indptr, len(hashes))
    matrix.eliminate_zeros()
    matrix.sum_duplicates()
    values, offsets, sizes = matrix.data, matrix.indptr, np.diff(matrix.indptr)
    maxima = _reduce_rows(np.maximum, values, offsets)
    is_relative = table.is_relative[rows] | (maxima >= 2**32)
    if is_relative.any():
        fractions = values / np.repeat(maxima, sizes)
        fractions /= np.repeat(_reduce_rows(np.add, fractions, offsets), sizes)
        # The first rounding removes the floating-point difference between fractions and percentages at x.5.
        scaled_values = np.maximum(np.rint(np.round(fractions * RELATIVE_TOTAL, 4)), 1)
        values = np.where(np.repeat(is_relative, sizes), scaled_values, values)
    counts, cell_hashes, provenances = values.astype(np.uint32), hashes[matrix.indices], []
    for row, (start, stop) in zip(rows.tolist(), pairwise(offsets.tolist()), strict=True):
        digest = xxh3_128_hexdigest(cell_hashes[start:stop].tobytes() + counts[start:stop].tobytes())
        # Two samples of a table may have equal values. The checksum identifies the row as well.
        source = Source(str(path), xxh3_128_hexdigest(f"{digest}{row}".encode()))
        provenances.append(Provenance(digest, (source,)))
    names = [table.feature_names[column] for column in first_columns.tolist()]
    return _make_table(
        hashes, names, make_csr(counts, matrix.indices, offsets, len(hashes)), is_relative, provenances
    )


def encode_table_samples(
    samples: Sequence[Sample], open_encoded: Callable[[Path], Encoded] | None = None
) -> tuple[EncodedTable, list[Sample], dict[str, str]]:
    """Encode the samples of any number of abundance tables.

    Args:
        samples: Samples with distinct names. A sample of another kind is a failure.
        open_encoded: Opens a file from `encode-sample`. This package cannot import `store`, so call
            `workflows.encode.load_table_samples`, which passes it, wherever such files are accepted.

    Returns:
        The matrix, the sample of each of its rows in the order of `samples`, and the error message of every
        other sample, by name.
    """
    from geoindex.samples.tables.loading import find_table_rows

    detect_kind = cache(detect_file_kind)
    is_table = [detect_kind(sample.paths[0]) == "table" for sample in samples]
    groups, failures = find_table_rows(
        [sample for sample, flag in zip(samples, is_table, strict=True) if flag]
    )
    encoded: dict[str, Encoded] = {}
    for table, members, rows in groups:
        names = [sample.name for sample in members]
        encoded.update(zip(names, _encode_rows(table, rows, members[0].paths[0]), strict=True))
    for sample in (sample for sample, flag in zip(samples, is_table, strict=True) if not flag):
        path = sample.paths[0]
        try:
            stored = open_encoded(path) if open_encoded and detect_kind(path) == "encoded" else None
            if stored is None or stored.kind != "table":
                hint = " A table must be a regular file." if is_stream_path(path) else ""
                raise GeoindexError(
                    f"{path} is not a table, but the index holds abundance tables. "
                    f"The two cannot be compared.{hint}"
                )
            encoded[sample.name] = stored
        except GeoindexError as error:
            failures[sample.name] = str(error)
    encoded_samples = [sample for sample in samples if sample.name in encoded]
    matrix = EncodedTable.from_samples([encoded[sample.name] for sample in encoded_samples])
    is_usable = (np.diff(matrix.counts.indptr) > 0) | np.array(
        [sample.control for sample in encoded_samples], bool
    )
    for sample in compress(encoded_samples, ~is_usable):
        failures[sample.name] = (
            f"{sample.paths[0]}: the sample's abundances are all zero, apart from any unclassified reads. "
            "Only a control may be empty."
        )
    return (
        matrix.select_samples(np.flatnonzero(is_usable)),
        list(compress(encoded_samples, is_usable)),
        {sample.name: failures[sample.name] for sample in samples if sample.name in failures},
    )


def encode_table_sample(sample: Sample) -> EncodedSample:
    """Encode one sample of a table, as `encode-sample` stores it. Raise GeoindexError if it is unusable."""
    table, _, failures = encode_table_samples([sample])
    if failures:
        raise GeoindexError(failures[sample.name])
    (row,) = table
    return EncodedSample(
        row.provenance, row.sketch, feature_names=row.feature_names, is_relative=row.is_relative
    )
