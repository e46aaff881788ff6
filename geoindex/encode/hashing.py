"""The canonical k-mer hash of Mash and sourmash: MurmurHash3_x64_128, seed 42, first 64 bits."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from geoindex.encode.nucleotides import MARGIN, complement, is_ambiguous, to_upper_case
from geoindex.runtime.arrays import Bytes, Hashes, Ints, Ints32, allocate_aligned_zeros
from geoindex.runtime.intrinsics import find_lowest_bit
from geoindex.runtime.jit import inlined, kernel
from geoindex.runtime.simd import VECTOR_BYTES, Buffer, Value, concatenate, simd

SEED = 42

_SLOT_COUNT = 32
"""A slot holds both strands of 32 consecutive k-mers. This many are hashed at a time, within the L1 cache."""
_COMPLEMENT_OFFSET = 2 * VECTOR_BYTES
_SLOT_BYTES = 2 * _COMPLEMENT_OFFSET
_SLOT_WORDS = 2 * VECTOR_BYTES
_ROW, _POSITION, _BITS = range(3)
_C1, _C2 = 0x87C37B91114253D5, 0x4CF5AD432745937F
_MAX_ESTIMATE_ERROR = 1 << 32
_FMIX_C1, _FMIX_C2 = 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53


class KmerHashes(NamedTuple):
    """Range i has `hashes[offsets[i] : offsets[i + 1]]`, whose k-mers start at those `positions`."""

    hashes: Hashes
    positions: Ints32
    offsets: Ints

    @classmethod
    def allocate(cls, range_count: int, capacity: int) -> KmerHashes:
        return cls(
            np.empty(capacity, uint64), np.empty(capacity, np.int32), np.zeros(range_count + 1, np.int64)
        )

    def truncate(self, range_count: int) -> KmerHashes:
        end = self.offsets[range_count]
        return KmerHashes(self.hashes[:end], self.positions[:end], self.offsets[: range_count + 1])


@inlined
def _finish_fmix64(word: uint64) -> uint64:
    word *= uint64(_FMIX_C2)
    return word ^ (word >> uint64(33))


@inlined
def fmix64(word: uint64) -> uint64:
    """MurmurHash3's finaliser: a bijection in which every bit affects every other."""
    word = (word ^ (word >> uint64(33))) * uint64(_FMIX_C1)
    return _finish_fmix64(word ^ (word >> uint64(33)))


def _emit_partial_fmix64(words: Value) -> Value:
    words = (words ^ words >> 33) * _FMIX_C1
    return words ^ words >> 33


def _emit_murmur(words: list[Value], k: int, two: Value) -> tuple[Value, Value]:
    """Hash keys of `k` bytes, given as little-endian words padded with zeros, but for the last steps.

    A hash is the sum of `_finish_fmix64` of the two results.
    """
    mixed = [
        (word * _C2).rotate_left(33) * _C1 if index % 2 else (word * _C1).rotate_left(31) * _C2
        for index, word in enumerate(words)
    ]
    state: list[Any] = [SEED, SEED]
    for index, word in enumerate(mixed):
        half = index % 2
        state[half] = word ^ state[half]
        if index < k // 16 * 2:  # in a whole block of 16 bytes, and not the tail
            total = state[half].rotate_left((27, 31)[half]) + state[1 - half]
            state[half] = (total << two) + total + (0x52DCE729, 0x38495AB5)[half]
    first = (state[0] ^ k) + (state[1] ^ k)
    return _emit_partial_fmix64(first), _emit_partial_fmix64(first + (state[1] ^ k))


def _emit_canonical_words(strands: Buffer, start: Value, k: int) -> list[Value]:
    """Return each word of 32 canonical k-mers. Lane `4 * j + i` has the k-mer at `start + 8 * i + j`.

    In that order, one unaligned load gives the same word of four k-mers.
    """
    # Compare the strands from the middle outwards. Subtracting -1 turns > into >=, which carries a tie.
    reverse_mask: Any = 0
    for i in reversed(range((k + 1) // 2)):
        opposite = strands.load(start + (_COMPLEMENT_OFFSET + k - 1 - i))
        reverse_mask = (strands.load(start + i) - reverse_mask > opposite).to_byte_mask()
    is_reverse = concatenate([reverse_mask.view(64) << 56 - 8 * j for j in range(8)]) < 0
    words = []
    for offset in range(0, k, 8):
        forward = concatenate([strands.load(start + (offset + j)) for j in range(8)])
        reverse = concatenate(
            [strands.load(start + (_COMPLEMENT_OFFSET + k - 8 - offset + j)) for j in range(8)]
        )
        reverse = reverse.shuffle(byte ^ 7 for byte in range(8 * VECTOR_BYTES))
        words.append(
            is_reverse.select(reverse.view(64), forward.view(64)) & (1 << 8 * min(k - offset, 8)) - 1
        )
    return words


@simd
def _stage_strands(bases: Buffer, start: Value, strands: Buffer, slot: Value) -> Value:
    """Write 64 bases in upper case, and their complements. Return a bit for each N among them."""
    letters = to_upper_case(bases.load(start, _COMPLEMENT_OFFSET))
    strands.store(slot * _SLOT_BYTES, letters)
    strands.store(slot * _SLOT_BYTES + _COMPLEMENT_OFFSET, complement(letters))
    return is_ambiguous(letters).to_bits()


@simd
def _hash_slot(strands: Buffer, slot: Value, k: int, two: Value, max_top_byte: Value, lanes: Buffer) -> Value:
    """Store the two unfinished halves of 32 hashes in `lanes`. Return a bit for each that may be selected.

    The last step of fmix64 changes only the low 31 bits, so one product of the halves' sum estimates the
    hash to within _MAX_ESTIMATE_ERROR. Only the k-mers that pass with that estimate are finished.
    """
    first, second = _emit_murmur(_emit_canonical_words(strands, slot * _SLOT_BYTES, k), k, two)
    lanes.store(slot * _SLOT_WORDS, first)
    lanes.store(slot * _SLOT_WORDS + VECTOR_BYTES, second)
    upper_bounds = (first + second) * _FMIX_C2 + (_MAX_ESTIMATE_ERROR + (1 << 63))  # signed, for comparison
    top_bytes = upper_bounds.view(8).shuffle(8 * (4 * (i % 8) + i // 8) + 7 for i in range(VECTOR_BYTES))
    return (~(top_bytes > max_top_byte - 128)).to_bits()


@kernel
def _hash_ranges(
    bases: Bytes,
    starts: Ints,
    ends: Ints,
    k_tuple: tuple[int, ...],
    two: int,
    max_hash: uint64,
    strands: Bytes,
    lanes: Hashes,
    slots: Ints,
    out: KmerHashes,
) -> bool:
    """Stage, hash and filter in separate loops, so that no unpredictable branch waits for a hash.

    k is the length of `k_tuple`, and so a compile-time constant. `two` is a run-time shift count: LLVM
    would turn a constant shift and add into a slower 64-bit multiplication. `out.offsets` must be zeros.
    Return False if `out` is too small.
    """
    hashes, positions, offsets = out
    k, count, row, position = len(k_tuple), uint64(0), 0, 0
    max_top_byte = min(
        (max_hash >> uint64(32)) + uint64(_MAX_ESTIMATE_ERROR >> 31) >> uint64(24), uint64(255)
    )
    while row < len(starts):
        if count + _SLOT_COUNT * VECTOR_BYTES > len(hashes):
            return False
        slot_count = 0
        while row < len(starts) and slot_count < _SLOT_COUNT:
            position = max(position, starts[row])
            if position >= ends[row]:
                row, position = row + 1, 0
                continue
            run_length = find_lowest_bit(_stage_strands(bases, position, strands, slot_count) | -1 << 63)
            kmer_count = min(max(run_length - k + 1, 0), VECTOR_BYTES, ends[row] - position)
            slots[_ROW, slot_count], slots[_POSITION, slot_count] = row, position
            slots[_BITS, slot_count] = (1 << kmer_count) - 1
            slot_count += kmer_count > 0
            position += kmer_count if kmer_count == VECTOR_BYTES else run_length + 1
        for slot in range(slot_count):
            slots[_BITS, slot] &= _hash_slot(strands, slot, k_tuple, two, max_top_byte, lanes)
        for slot in range(slot_count):
            bits, first_position = slots[_BITS, slot], slots[_POSITION, slot]
            while bits:
                i = find_lowest_bit(bits)
                lane = slot * _SLOT_WORDS + 4 * (i & 7) + (i >> 3)
                value = _finish_fmix64(lanes[uint64(lane)]) + _finish_fmix64(
                    lanes[uint64(lane + VECTOR_BYTES)]
                )
                hashes[count], positions[count] = value, first_position + i
                count, bits = count + uint64(value <= max_hash), bits & (bits - 1)
            offsets[uint64(slots[_ROW, slot] + 1)] = count
    for row in range(len(starts)):  # a range without a k-mer has had no slot
        offsets[row + 1] = max(offsets[row + 1], offsets[row])
    return True


def hash_ranges(bases: Bytes, starts: Ints, ends: Ints, k: int, max_hash: int) -> KmerHashes:
    """Return the hashes up to `max_hash` of the k-mers without an N that start in each range of `bases`.

    Letter case is ignored. `bases` must extend MARGIN bytes past every end.
    """
    strands = allocate_aligned_zeros(_SLOT_COUNT * _SLOT_BYTES, np.uint8)
    lanes = allocate_aligned_zeros(_SLOT_COUNT * _SLOT_WORDS, uint64)
    slots = np.empty((3, _SLOT_COUNT), np.int64)
    max_count = int((ends - starts).sum())
    # Large allocations cost page faults, and only repeats exceed the expected count by much.
    for capacity in (min(int(1.25 * max_count * max_hash / 2**64), max_count), max_count):
        out = KmerHashes.allocate(len(starts), capacity + 2 * _SLOT_COUNT * VECTOR_BYTES)
        if _hash_ranges(bases, starts, ends, (0,) * k, 2, uint64(max_hash), strands, lanes, slots, out):
            break
    return out.truncate(len(starts))


def hash_sequence(bases: Bytes, k: int, max_hash: int) -> KmerHashes:
    """Hash one sequence that has no margin."""
    padded = np.pad(bases, (0, MARGIN), constant_values=ord("N"))
    return hash_ranges(padded, np.array([0]), np.array([len(bases)]), k, max_hash)
