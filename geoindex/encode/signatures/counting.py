"""The canonical k-mer counts of a uniform sample of fragments, as sparse rows."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from geoindex.encode.fragments import Fragments
from geoindex.encode.hashing import SEED, fmix64
from geoindex.encode.nucleotides import AMBIGUOUS_BIT, CODE_BITS, MARGIN
from geoindex.encode.sample import MAX_HASH
from geoindex.encode.scan import FragmentConsumer
from geoindex.encode.signatures import compute_signatures
from geoindex.runtime.arrays import Bools, Bytes, Counts, Floats32, Hashes, Ints
from geoindex.runtime.intrinsics import copy_items, find_lowest_bit
from geoindex.runtime.jit import kernel
from geoindex.runtime.simd import VECTOR_BYTES, Buffer, Value, simd
from geoindex.settings import Settings

type Columns = NDArray[np.uint16]

_BLOCK_ROWS = 512


class SparseRowMatrix(NamedTuple):
    """Row i has `values[starts[i]:ends[i]]` in those `columns`. Times `scales[i]`, it has unit length.

    Unlike those of scipy.sparse, rows are selected and reordered without moving their entries.
    """

    starts: Ints
    ends: Ints
    columns: Columns
    values: Floats32
    scales: Floats32

    @classmethod
    def allocate(cls, row_count: int, entry_count: int) -> SparseRowMatrix:
        starts, ends = np.empty((2, row_count), np.int64)
        columns, values = np.empty(entry_count, np.uint16), np.empty(entry_count, np.float32)
        return cls(starts, ends, columns, values, np.empty(row_count, np.float32))

    def take(self, rows: Ints | Bools | slice) -> SparseRowMatrix:
        """Return some rows, which share their entries with this matrix."""
        return self._replace(starts=self.starts[rows], ends=self.ends[rows], scales=self.scales[rows])

    def copy_with_capacity(self, row_count: int, entry_count: int) -> SparseRowMatrix:
        """Return a compact copy, extended by `row_count` rows and `entry_count` entries."""
        used_count = int((self.ends - self.starts).sum())
        copy = SparseRowMatrix.allocate(len(self.starts) + row_count, used_count + entry_count)
        if len(self.starts):
            _copy_rows(self, copy)
        return copy

    def to_dense(self, column_count: int) -> Floats32:
        """Return the unscaled values, of shape (n_rows, column_count)."""
        matrix = np.zeros((len(self.starts), column_count), np.float32)
        _scatter_rows(self, matrix)
        return matrix

    def iterate_dense_blocks(self, column_count: int) -> Iterator[Floats32]:
        for start in range(0, len(self.starts), _BLOCK_ROWS):
            yield self.take(slice(start, start + _BLOCK_ROWS)).to_dense(column_count)

    def to_dense_counts(self, column_count: int) -> NDArray[Any]:
        """Return the unscaled values in the smallest unsigned type that holds them."""
        blocks = (
            block.astype(np.min_scalar_type(int(block.max())))
            for block in self.iterate_dense_blocks(column_count)
        )
        return np.concatenate([np.empty((0, column_count), np.uint8), *blocks])


@kernel
def _scatter_rows(rows: SparseRowMatrix, matrix: Floats32) -> None:
    for row in range(len(matrix)):
        for i in range(np.uint64(rows.starts[row]), np.uint64(rows.ends[row])):
            matrix[row, rows.columns[i]] = rows.values[i]


@kernel
def _copy_rows(rows: SparseRowMatrix, out: SparseRowMatrix) -> None:
    offset = 0
    for row in range(len(rows.starts)):
        start, size = rows.starts[row], rows.ends[row] - rows.starts[row]
        copy_items(out.columns, offset, rows.columns, start, size)
        copy_items(out.values, offset, rows.values, start, size)
        out.starts[row], out.ends[row], out.scales[row] = offset, offset + size, rows.scales[row]
        offset += size


_CODE_BLOCK_LENGTH = 1024


@cache
def _build_column_table(k: int) -> Columns:
    """Return the column of each k-mer code, with canonical k-mers in alphabetical order.

    A code has bits 1 and 2 of each letter. The last entry, for k-mers with an N, is one past the last column.
    """
    digits = np.arange(4**k)[:, None] >> 2 * np.arange(k)[::-1] & 3
    ranks = np.array([0, 1, 3, 2])[digits]
    powers = 4 ** np.arange(k)
    canonical = np.minimum(ranks @ powers[::-1], (3 - ranks) @ powers)
    return np.unique(np.append(canonical, 4**k), return_inverse=True)[1].astype(np.uint16)


@simd
def _store_kmer_codes(bases: Buffer, start: Value, k: int, codes: Buffer, offset: Value) -> None:
    code: Any = 0
    union: Any = 0
    for i in range(k):
        letters = bases.load(start + i).widen(16)
        code, union = (letters & CODE_BITS) >> 1 | code << 2, letters | union
    codes.store(offset, (union & AMBIGUOUS_BIT).equals(0).select(code, 4**k))


@simd
def _match_nonzero(counts: Buffer, start: Value) -> Value:
    return (~counts.load(start, 64).equals(0)).to_bits()


@kernel
def _count_kmers(
    bases: Bytes,
    starts: Ints,
    indices: Ints,
    k_tuple: tuple[int, ...],
    column_table: Columns,
    codes: Columns,
    counts: Counts,
    offset: int,
    out: SparseRowMatrix,
) -> int:
    """k is the length of `k_tuple`. `counts` is zeros, padded to a multiple of 64 past the column for N."""
    end, ambiguous_column = uint64(offset), column_table[-1]
    for row in range(len(indices)):
        kmer_end = starts[indices[row] + 1] - len(k_tuple)
        for block_start in range(starts[indices[row]], kmer_end, _CODE_BLOCK_LENGTH):
            kmer_count = min(_CODE_BLOCK_LENGTH, kmer_end - block_start)
            for i in range(0, kmer_count, VECTOR_BYTES):
                _store_kmer_codes(bases, block_start + i, k_tuple, codes, i)
            for i in range(kmer_count):
                counts[column_table[codes[i]]] += 1
        out.starts[row], counts[ambiguous_column], squared_norm = end, 0, uint64(0)
        for first_column in range(0, ambiguous_column, 64):
            bits = _match_nonzero(counts, first_column)
            while bits:
                column = uint64(first_column + find_lowest_bit(bits))
                count = uint64(counts[column])
                out.columns[end], out.values[end], counts[column] = column, np.int64(count), 0
                squared_norm, end, bits = squared_norm + count * count, end + uint64(1), bits & (bits - 1)
        out.ends[row], out.scales[row] = end, 1 / np.sqrt(max(squared_norm, uint64(1)))
    return np.int64(end)  # type: ignore[return-value]


def count_signatures(
    bases: Bytes, starts: Ints, indices: Ints, settings: Settings, out: SparseRowMatrix, offset: int
) -> int:
    """Write the k-mer counts of the fragments at `indices` to `out`, with entries from `offset`.

    `bases` must extend VECTOR_BYTES past the last fragment. Return the offset at which the entries end.
    """
    k, counts = settings.signature_k, np.zeros(settings.signature_kmers + 64, np.uint32)
    codes = np.empty(_CODE_BLOCK_LENGTH, np.uint16)
    return _count_kmers(bases, starts, indices, (0,) * k, _build_column_table(k), codes, counts, offset, out)


def transform_counts(counts: SparseRowMatrix, settings: Settings) -> tuple[SparseRowMatrix, Floats32 | None]:
    """Return the signatures to cluster, and the mean that was subtracted. Plain counts stay sparse."""
    row_count, column_count, kmer_count = len(counts.starts), settings.dimensions, settings.signature_kmers
    if not row_count or not (settings.signature_dims or settings.centre):
        return counts, None
    mean = None
    if settings.centre:
        blocks = (
            compute_signatures(block, settings, None) for block in counts.iterate_dense_blocks(kmer_count)
        )
        mean = np.asarray(
            sum(block.sum(axis=0, dtype=np.float64) for block in blocks) / row_count, np.float32
        )
    values, row = np.empty((row_count, column_count), np.float32), 0
    for block in counts.iterate_dense_blocks(kmer_count):
        values[row : row + len(block)] = compute_signatures(block, settings, mean)
        row += len(block)
    starts = np.arange(row_count) * column_count
    columns = np.tile(np.arange(column_count, dtype=np.uint16), row_count)
    scales = np.asarray(values.any(axis=1), np.float32)
    return SparseRowMatrix(starts, starts + column_count, columns, values.ravel(), scales), mean


_MAX_PENDING_BYTES = 1 << 27
"""Counting is deferred until the sampled bases take this much, since later fragments evict many of them."""


class _PendingFragments(NamedTuple):
    """Fragment i is `bases[starts[i] : starts[i + 1]]`, with its N. `bases` ends with MARGIN bytes."""

    bases: Bytes
    starts: Ints
    keys: Hashes


@kernel
def _sample_fragments(
    bases: Bytes, starts: Ints, ordinal: int, max_key: np.uint64, out: _PendingFragments
) -> int:
    count = out.starts[0] = 0
    for row in range(len(starts) - 1):
        key = fmix64(np.uint64(ordinal + row + SEED) * np.uint64(0x9E3779B97F4A7C15))
        if key <= max_key:
            size = starts[row + 1] - starts[row]
            copy_items(out.bases, out.starts[count], bases, starts[row], size)
            out.keys[count], out.starts[count + 1] = key, out.starts[count] + size
            count += 1
    return count


class FragmentSampler(FragmentConsumer):
    """Keeps the fragments whose ordinals have the smallest hashes (keys), which needs no total count."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._max_key = np.uint64(MAX_HASH)
        self._candidate_keys = [np.empty(0, np.uint64)]
        self._candidate_count = 0
        self._rows, self._row_keys = SparseRowMatrix.allocate(0, 0), np.empty(0, np.uint64)
        self._pending: list[_PendingFragments] = []
        self._pending_bytes = 0

    def accumulate_batch(self, prepared: Fragments, ordinal: int) -> None:
        out = _PendingFragments(
            np.empty_like(prepared.bases), np.empty_like(prepared.starts), np.empty(len(prepared), np.uint64)
        )
        count = _sample_fragments(prepared.bases, prepared.starts, ordinal, self._max_key, out)
        if not count:
            return
        sampled = _PendingFragments(
            out.bases[: out.starts[count] + MARGIN].copy(),
            out.starts[: count + 1].copy(),
            out.keys[:count].copy(),
        )
        self._pending.append(sampled)
        self._pending_bytes += len(sampled.bases)
        self._candidate_keys.append(sampled.keys)
        self._candidate_count += count
        if self._pending_bytes > _MAX_PENDING_BYTES:
            self._flush_pending()
        elif self._candidate_count > 1.25 * self._settings.signature_reads:
            self._update_max_key()

    def _update_max_key(self) -> None:
        keys, size = np.concatenate(self._candidate_keys), self._settings.signature_reads
        if len(keys) > size:
            keys = np.partition(keys, size - 1)[:size]
            self._max_key = keys[-1]
        self._candidate_keys, self._candidate_count = [keys], len(keys)

    def _flush_pending(self) -> None:
        """Drop the evicted rows, and append the counts of the pending fragments that remain."""
        self._update_max_key()
        is_retained = self._row_keys <= self._max_key
        retained, keys = self._rows.take(is_retained), [self._row_keys[is_retained]]
        row, entry_count = len(retained.starts), int((retained.ends - retained.starts).sum())
        selections = [(pending, np.flatnonzero(pending.keys <= self._max_key)) for pending in self._pending]
        max_new_entries = sum(
            int(np.minimum(np.diff(pending.starts)[indices], self._settings.signature_kmers).sum())
            for pending, indices in selections
        )
        self._rows = retained.copy_with_capacity(self._candidate_count - row, max_new_entries)
        for pending, indices in selections:
            out = self._rows.take(slice(row, None))
            entry_count = count_signatures(
                pending.bases, pending.starts, indices, self._settings, out, entry_count
            )
            row += len(indices)
            keys.append(pending.keys[indices])
        self._row_keys, self._pending, self._pending_bytes = np.concatenate(keys), [], 0

    def build_rows(self) -> SparseRowMatrix:
        """Return the signature counts in random order, so that any prefix is a uniform sample too."""
        self._flush_pending()
        return self._rows.take(np.argsort(self._row_keys))
