"""Counting hashes: sorted runs of distinct hashes with counts, and merging them in bounded memory."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy import uint64

from geoindex.encode.sample import SortedRun
from geoindex.runtime.arrays import Counts, Hashes
from geoindex.runtime.disk_arrays import iterate_slices
from geoindex.runtime.jit import kernel

MAX_COUNT = 2**32 - 1

type HashCounts = tuple[Hashes, Counts]


@kernel
def _copy_range(hashes: Hashes, min_hash: uint64, max_hash: uint64, out: Hashes) -> int:
    size = uint64(0)
    for value in hashes:
        out[size] = value
        size += uint64(value - min_hash <= max_hash - min_hash)
    return np.int64(size)  # type: ignore[return-value]


def select_hash_range(parts: Sequence[Hashes], min_hash: int, max_hash: int) -> Hashes:
    """Return the hashes of all `parts` that are from `min_hash` to `max_hash`, inclusive."""
    out, size = np.empty(sum(map(len, parts)), uint64), 0
    for hashes in parts:
        size += _copy_range(hashes, uint64(min_hash), uint64(max_hash), out[size:])
    return out[:size]


@kernel
def _run_length_encode(hashes: Hashes, counts: Counts) -> int:
    last, previous, run_length = uint64(0), hashes[0], 0
    for value in hashes:
        last += uint64(value != previous)
        run_length, previous = (run_length & -int(value == previous)) + 1, value  # branch-free
        hashes[last], counts[last] = value, min(run_length, MAX_COUNT)
    return np.int64(last) + 1  # type: ignore[return-value]


def count_in_place(hashes: Hashes) -> HashCounts:
    """Return the distinct hashes, ascending, and their counts. `hashes` is overwritten."""
    hashes.sort()
    counts = np.empty(len(hashes), np.uint32)
    distinct_count = _run_length_encode(hashes, counts) if len(hashes) else 0
    return hashes[:distinct_count], counts[:distinct_count]


@kernel
def _merge_runs(left: HashCounts, right: HashCounts, hashes: Hashes, counts: Counts) -> int:
    (left_hashes, left_counts), (right_hashes, right_counts) = left, right
    i = j = size = uint64(0)
    while i < len(left_hashes) and j < len(right_hashes):
        # Branch-free, since which side comes next is unpredictable.
        takes_left, takes_right = (
            uint64(left_hashes[i] <= right_hashes[j]),
            uint64(right_hashes[j] <= left_hashes[i]),
        )
        hashes[size] = min(left_hashes[i], right_hashes[j])
        counts[size] = min(left_counts[i] * takes_left + right_counts[j] * takes_right, uint64(MAX_COUNT))
        i, j, size = i + takes_left, j + takes_right, size + uint64(1)
    (rest_hashes, rest_counts), start = (left, i) if i < len(left_hashes) else (right, j)
    for index in range(start, uint64(len(rest_hashes))):
        hashes[size], counts[size] = rest_hashes[index], rest_counts[index]
        size += uint64(1)
    return np.int64(size)  # type: ignore[return-value]


def merge_hash_counts(parts: Sequence[HashCounts]) -> HashCounts:
    """Return the union of `parts`, with counts summed up to MAX_COUNT."""
    if len(parts) <= 1:
        return parts[0] if parts else (np.empty(0, uint64), np.empty(0, np.uint32))
    half = len(parts) // 2
    left, right = merge_hash_counts(parts[:half]), merge_hash_counts(parts[half:])
    capacity = len(left[0]) + len(right[0])
    hashes, counts = np.empty(capacity, uint64), np.empty(capacity, np.uint32)
    size = _merge_runs(left, right, hashes, counts)
    return hashes[:size], counts[:size]


def filter_by_min_count(hash_counts: HashCounts, min_count: int) -> HashCounts:
    hashes, counts = hash_counts
    is_kept = counts >= min_count
    return hash_counts if is_kept.all() else (hashes[is_kept], counts[is_kept])


def iterate_hash_ranges(
    runs: Sequence[SortedRun], max_hash: int, max_size: int
) -> Iterator[list[HashCounts]]:
    """Yield each run's part of successive hash ranges up to `max_hash`, with about `max_size` entries in all.

    Hashes are uniform, so equal ranges hold equal numbers of them.
    """
    range_count = sum(len(run.hashes) for run in runs) // max_size + 1
    limits = np.array([max_hash * index // range_count for index in range(1, range_count + 1)], uint64)
    offsets = np.zeros((range_count + 1, len(runs)), np.int64)
    for index, run in enumerate(runs):
        for hashes in iterate_slices(run.hashes):
            offsets[1:, index] += np.searchsorted(hashes, limits, side="right")
    for starts, stops in pairwise(offsets.tolist()):
        slices = zip(runs, map(slice, starts, stops, strict=True), strict=True)
        yield [(run.hashes[items], run.counts[items]) for run, items in slices]
