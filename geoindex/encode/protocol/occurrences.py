"""Where in their fragments the sketched k-mers occur, and which fragments are duplicates."""

import numpy as np

from geoindex.encode.fragments import MERGED_PAIR, SINGLE_READ, Fragments
from geoindex.encode.hashing import fmix64
from geoindex.reads.split import N
from geoindex.runtime.arrays import Bytes, Hashes, Ints, Ints32
from geoindex.runtime.intrinsics import find_byte, load_word
from geoindex.runtime.jit import inlined, kernel

COLUMN_COUNT = 5
FORWARD_SUM, FORWARD_COUNT, REVERSE_SUM, REVERSE_COUNT, MATE_COUNT = range(COLUMN_COUNT)
"""An occurrence in a merged pair is forward and reverse; one in an unmerged R2 is reverse and mate."""

_FINGERPRINT_BASES = 32
_FINGERPRINT_COUNT = 2
"""A sequencing error changes one fingerprint, and seldom both."""
_N_BITS = np.uint64(0x0808080808080808)
"""Bit 3 is set in N and in no other base."""


@inlined
def _find_slot(key: np.uint64, slots: Ints32, keys: Hashes) -> int:
    """Return the slot that holds 1 + the index of `key` in `keys`, or else the empty slot for it."""
    mask = len(slots) - 1
    slot = np.int64(key & np.uint64(mask))
    while slots[slot] and keys[slots[slot] - 1] != key:
        slot = (slot + 1) & mask
    return slot  # type: ignore[return-value]


@kernel
def _fill_slots(slots: Ints32, keys: Hashes) -> None:
    for index in range(len(keys)):
        slots[_find_slot(keys[index], slots, keys)] = index + 1


@kernel
def _add_occurrences(
    fragments: tuple[Ints, Ints32, Hashes, Ints32, Ints],
    rows: Ints,
    spacers: Ints,
    k: int,
    max_hash: np.uint64,
    table: tuple[Ints32, Hashes, Ints],
    size: int,
) -> int:
    starts, mate_offsets, hashes, kmer_positions, hash_offsets = fragments
    slots, keys, sums = table
    for row in rows:
        mate_offset, last_position = mate_offsets[row], starts[row + 1] - 1 - k
        for index in range(hash_offsets[row], hash_offsets[row + 1]):
            if hashes[index] > max_hash:
                continue
            slot = _find_slot(hashes[index], slots, keys)
            if not slots[slot]:
                keys[size], slots[slot] = hashes[index], size + 1
                size += 1
            entry, offset = slots[slot] - 1, kmer_positions[index] - starts[row]
            is_in_mate = 0 < mate_offset <= offset
            sums[entry, MATE_COUNT] += is_in_mate
            if not is_in_mate:
                sums[entry, FORWARD_SUM] += offset - spacers[0, row]
                sums[entry, FORWARD_COUNT] += 1
            if is_in_mate or mate_offset == MERGED_PAIR:
                sums[entry, REVERSE_SUM] += last_position - kmer_positions[index] - spacers[1, row]
                sums[entry, REVERSE_COUNT] += 1
    return size


@kernel
def _find_duplicates(
    bases: Bytes, starts: Ints, mate_offsets: Ints32, slots: Ints32, keys: Hashes, size: int, rows: Ints
) -> tuple[int, int]:
    count, half = 0, _FINGERPRINT_BASES // 2
    for row in range(len(starts) - 1):
        start, end, is_duplicate = starts[row], starts[row + 1] - 1, False
        for number in range(min((end - start) // _FINGERPRINT_BASES, _FINGERPRINT_COUNT)):
            first, second = start + number * half, end - (number + 1) * half
            if mate_offsets[row] == SINGLE_READ:
                first, second = start + 2 * number * half, start + (2 * number + 1) * half
            key, letters = np.uint64(number), np.uint64(0)
            for position in (first, first + 8, second, second + 8):
                word = load_word(bases, position)
                key, letters = fmix64(key ^ word), letters | word
            if letters & _N_BITS:
                continue
            slot = _find_slot(key, slots, keys)
            if slots[slot]:
                is_duplicate = True
            else:
                keys[size], slots[slot] = key, size + 1
                size += 1
        rows[count] = row
        count += is_duplicate
    return count, size


@kernel
def count_coverage(
    bases: Bytes, starts: Ints, mate_offsets: Ints32, spacers: Ints, k: int, steps: Ints
) -> None:
    """Add a batch to `steps`, of shape (2, 2, n_offsets + 1), whose cumulative sums count fragments.

    `steps[mate, 0]` is for fragments with a k-mer at the offset, and `steps[mate, 1]` for merged pairs that
    end before it. Mate 0 is forward and mate 1 reverse.
    """
    limit = steps.shape[2] - 1
    for row in range(len(starts) - 1):
        start, end, mate_offset = starts[row], starts[row + 1] - 1, mate_offsets[row]
        position = start
        while end - position >= k:
            stop = find_byte(bases, N, position, end)
            is_in_mate = 0 < mate_offset <= position - start
            for mate in range(2):
                is_read = is_in_mate or mate_offset == MERGED_PAIR if mate else not is_in_mate
                if is_read and stop - position >= k:
                    first = (end - stop if mate else position - start) - spacers[mate, row]
                    steps[mate, 0, min(max(first, 0), limit)] += 1
                    steps[mate, 0, min(max(first + stop - position - k + 1, 0), limit)] -= 1
            position = stop + 1
        for mate in range(2 if mate_offset == MERGED_PAIR else 0):
            steps[mate, 1, min(max(end - start - k + 1 - spacers[mate, row], 0), limit)] += 1


def _allocate_slots(keys: Hashes, size: int) -> Ints32:
    """Index the first `size` of `keys` in an open-addressing table that is at most half full."""
    slots = np.zeros(1 << (2 * len(keys) - 1).bit_length(), np.int32)
    _fill_slots(slots, keys[:size])
    return slots


class OccurrenceTable:
    """Sums over the occurrences of each hash. Hashes that leave the sketch are dropped as it grows."""

    def __init__(self, k: int) -> None:
        self._k, self._size = k, 0
        self._slots, self._keys = np.zeros(1, np.int32), np.empty(0, np.uint64)
        self._sums = np.zeros((0, COLUMN_COUNT), np.int64)

    def add(self, fragments: Fragments, rows: Ints, spacers: Ints, max_hash: int) -> None:
        """Add the fragments `rows`. `spacers`, of shape (2, n_fragments), is subtracted from the offsets."""
        hash_offsets = fragments.hash_offsets
        max_new_count = int((hash_offsets[rows + 1] - hash_offsets[rows]).sum())
        if self._size + max_new_count > len(self._keys):
            self._reallocate(max_new_count, max_hash)
        self._size = _add_occurrences(
            (
                fragments.starts,
                fragments.mate_offsets,
                fragments.hashes,
                fragments.kmer_positions,
                hash_offsets,
            ),
            rows,
            spacers,
            self._k,
            np.uint64(max_hash),
            (self._slots, self._keys, self._sums),
            self._size,
        )

    def _reallocate(self, spare_count: int, max_hash: int) -> None:
        kept = np.flatnonzero(self._keys[: self._size] <= np.uint64(max_hash))
        self._size, capacity = len(kept), 2 * (len(kept) + spare_count)
        keys, sums = np.empty(capacity, np.uint64), np.zeros((capacity, COLUMN_COUNT), np.int64)
        keys[: self._size], sums[: self._size] = self._keys[kept], self._sums[kept]
        self._slots, self._keys, self._sums = _allocate_slots(keys, self._size), keys, sums

    def get_sums(self, hashes: Hashes) -> Ints:
        """Return an array of shape (COLUMN_COUNT, n_hashes) for the ascending `hashes`."""
        order = np.argsort(self._keys[: self._size])
        indices = np.searchsorted(hashes, self._keys[order])
        is_sketched = indices < len(hashes)
        sums = np.zeros((len(hashes), COLUMN_COUNT), np.int64)
        sums[indices[is_sketched]] = self._sums[order[is_sketched]]
        return sums.T


class DuplicateFinder:
    """Finds fragments whose first or second 32 bases, half from each mate, an earlier fragment has."""

    def __init__(self) -> None:
        self._size = 0
        self._slots, self._keys = np.zeros(1, np.int32), np.empty(0, np.uint64)

    def find_duplicates(self, fragments: Fragments, first: int, stop: int) -> Ints:
        """Return the duplicates among the rows from `first` up to `stop`."""
        max_size = self._size + _FINGERPRINT_COUNT * (stop - first)
        if max_size > len(self._keys):
            keys = np.empty(3 * max_size, np.uint64)
            keys[: self._size] = self._keys[: self._size]
            self._slots, self._keys = _allocate_slots(keys, self._size), keys
        rows = np.empty(stop - first, np.int64)
        starts, mate_offsets = fragments.starts[first : stop + 1], fragments.mate_offsets[first:stop]
        count, self._size = _find_duplicates(
            fragments.bases, starts, mate_offsets, self._slots, self._keys, self._size, rows
        )
        return first + rows[:count]
