"""The consumers that count k-mers: a sketch with abundances, and exact counts that spill to disk."""

import sys
from collections.abc import Iterable

import numpy as np

from geoindex.encode.counting import (
    HashCounts,
    count_in_place,
    filter_by_min_count,
    iterate_hash_ranges,
    merge_hash_counts,
    select_hash_range,
)
from geoindex.encode.fragments import Fragments
from geoindex.encode.sample import MAX_HASH, Sketch, SortedRun
from geoindex.encode.scan import FragmentConsumer
from geoindex.runtime.arrays import Hashes
from geoindex.runtime.disk_arrays import TempFileArray
from geoindex.settings import Resources

_BATCH_OVERHEAD = 64
"""Counted as hashes for arrays batch, so that nearly empty batches do not accumulate."""
_CUTOFF_MARGIN = 1.05


class Sketcher(FragmentConsumer):
    """Keeps the `size` smallest distinct hashes up to `max_hash`."""

    def __init__(self, size: int = sys.maxsize, max_hash: int = MAX_HASH) -> None:
        self.max_hash = max_hash
        self._size = size
        self._hashes, self._counts = merge_hash_counts([])
        self._pending: list[Hashes] = []
        self._pending_count = 0

    def process_batch(self, fragments: Fragments) -> Hashes:
        if fragments.max_hash > self.max_hash:
            return select_hash_range([fragments.hashes], 0, self.max_hash).copy()
        return fragments.hashes.copy()  # a view would keep the batch's whole buffer alive

    def accumulate_batch(self, prepared: Hashes, ordinal: int) -> None:
        self._pending.append(prepared)
        self._pending_count += len(prepared) + _BATCH_OVERHEAD
        if self._pending_count >= 2 * len(self._hashes):
            self._flush_pending()

    def _flush_pending(self) -> None:
        """Merge ascending ranges of the pending hashes, and sort no more of them than fill the sketch."""
        pending, self._pending, self._pending_count = self._pending, [], 0
        # Hashes are uniform, so their count in one range predicts that in the next.
        density = (len(self._hashes) + sum(map(len, pending)) + 1) / (self.max_hash + 1)
        parts, distinct_count, start, cutoff = [], 0, 0, -1
        while distinct_count < self._size and cutoff < self.max_hash:
            low, cutoff = cutoff + 1, min(int(_CUTOFF_MARGIN * self._size / density) + 1, self.max_hash)
            new = count_in_place(select_hash_range(pending, low, cutoff))
            end = int(np.searchsorted(self._hashes, np.uint64(cutoff), side="right"))
            parts.append(merge_hash_counts([(self._hashes[start:end], self._counts[start:end]), new]))
            distinct_count, start = distinct_count + len(parts[-1][0]), end
            density = max(distinct_count, 0.5) / (cutoff + 1)
        self._hashes, self._counts = (
            np.concatenate(arrays)[: self._size] for arrays in zip(*parts, strict=True)
        )
        if distinct_count >= self._size:
            self.max_hash = int(self._hashes[-1])

    def make_sketch(self) -> Sketch:
        self._flush_pending()
        return Sketch(self._hashes, self._counts, self.max_hash)


_BYTES_PER_KMER = 24
"""Twelve for a hash and its count, and as many again reserved for the rest of the pass."""
_MERGE_CAPACITY_DIVISOR = 16
_MAX_RUNS = 64


class ExactCounter(FragmentConsumer):
    """Keeps the k-mers that occur at least `min_count` times."""

    max_hash = MAX_HASH

    def __init__(self, min_count: int, resources: Resources) -> None:
        self._min_count, self._scratch_directory = min_count, resources.scratch
        self._capacity = min(max(resources.memory_budget // _BYTES_PER_KMER, 1024), 1 << 29)
        self._buffer = np.empty(self._capacity, np.uint64)
        self._size = 0
        self._runs: list[SortedRun] = []

    def accumulate_batch(self, prepared: Fragments, ordinal: int) -> None:
        hashes = prepared.hashes
        while len(hashes):
            if self._size == self._capacity:
                self._spill_buffer()
            count = min(len(hashes), self._capacity - self._size)
            self._buffer[self._size : self._size + count] = hashes[:count]
            self._size, hashes = self._size + count, hashes[count:]

    def _count_buffer(self) -> HashCounts:
        size, self._size = self._size, 0
        return count_in_place(self._buffer[:size])

    def _spill_buffer(self) -> None:
        self._runs.append(self._write_run([self._count_buffer()]))
        if len(self._runs) == _MAX_RUNS:  # each holds two file descriptors
            self._runs = [self._merge_runs(min_count=1)]

    def _write_run(self, parts: Iterable[HashCounts]) -> SortedRun:
        hashes, counts = (
            TempFileArray(np.uint64, self._scratch_directory),
            TempFileArray(np.uint32, self._scratch_directory),
        )
        for part in parts:
            hashes.append(part[0])
            counts.append(part[1])
        return SortedRun(hashes, counts)

    def _merge_runs(self, min_count: int) -> SortedRun:
        ranges = iterate_hash_ranges(
            self._runs, MAX_HASH, max(self._capacity // _MERGE_CAPACITY_DIVISOR, 1 << 14)
        )
        return self._write_run(filter_by_min_count(merge_hash_counts(parts), min_count) for parts in ranges)

    def merge_counts(self) -> SortedRun:
        self._runs.append(SortedRun(*self._count_buffer()))
        return self._merge_runs(self._min_count)
