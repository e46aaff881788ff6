"""Making one fragment of each read or pair: mates that overlap are merged."""

from typing import NamedTuple

import numpy as np

from geoindex.encode.fragments import MERGED_PAIR, SINGLE_READ, FragmentSequences
from geoindex.encode.nucleotides import (
    CODE_BITS,
    LOWER_CASE_BIT,
    MARGIN,
    complement,
    has_kmer,
    is_ambiguous,
    is_lower_case,
    make_prefix_bits,
)
from geoindex.reads.qualities import PHRED_OFFSET
from geoindex.reads.records import Records
from geoindex.reads.split import END, START, N
from geoindex.runtime.arrays import Bytes, Ints, allocate_aligned_zeros
from geoindex.runtime.intrinsics import copy_items, count_bits, find_lowest_bit
from geoindex.runtime.jit import inlined, kernel
from geoindex.runtime.simd import VECTOR_BYTES, Buffer, Value, simd

MAX_MATE_LENGTH = 4096
"""Longer mates are left unmerged."""
_MATE_OFFSET = MAX_MATE_LENGTH + 3 * VECTOR_BYTES
CODE_BUFFER_SIZE = 2 * _MATE_OFFSET

_MIN_SCORE = 22
"""The log-odds against chance, in bits, that an overlap needs: 11 bases exactly, or 20 with 3 mismatches."""
_MIN_OVERLAP = _MIN_SCORE // 2
_MAX_REPEAT_PERIOD = 6
_PREFILTER_LENGTH = 32


@simd
def _store_codes(bases: Buffer, start: Value, codes: Buffer, offset: Value) -> None:
    codes.store(offset, bases.load(start) & CODE_BITS)


@simd
def _store_sentinels(codes: Buffer, offset: Value, sentinel: Value) -> None:
    codes.store(offset, codes.load(offset, 2 * VECTOR_BYTES).broadcast(sentinel))


@inlined
def _encode_mate(bases: Bytes, start: int, length: int, codes: Bytes, offset: int, sentinel: int) -> None:
    """Write a 2-bit code for each base, followed by a `sentinel` that matches nothing in the other mate."""
    for i in range(0, length, VECTOR_BYTES):
        _store_codes(bases, start + i, codes, offset + i)
    _store_sentinels(codes, offset + length, sentinel)


@simd
def _match_differences(codes: Buffer, start: Value, other_start: Value) -> Value:
    return (~codes.load(start).equals(codes.load(other_start))).to_bits()


@inlined
def _count_mismatches(codes: Bytes, start: int, other_start: int, length: int) -> int:
    count = 0
    for i in range(0, length, VECTOR_BYTES):
        count += count_bits(
            _match_differences(codes, start + i, other_start + i) & make_prefix_bits(length - i)
        )
    return count


@inlined
def _score_overlap(codes: Bytes, start: int, other_start: int, length: int) -> int:
    """Return the log-odds of an overlap, in bits. Tandem repeats are common at read ends, and add none."""
    mismatch_count = _count_mismatches(codes, start, other_start, length)
    if 4 * mismatch_count > length:
        return 0
    informative_count = length
    for period in range(1, _MAX_REPEAT_PERIOD + 1):
        aperiodic_count = _count_mismatches(codes, start, start + period, length - period)
        informative_count = min(informative_count, period + 2 * aperiodic_count)
    return 2 * (informative_count - mismatch_count) - 4 * mismatch_count


@simd
def _match_candidate_shifts(
    codes: Buffer, text_start: Value, text_length: Value, pattern_start: Value, pattern_length: Value
) -> Value:
    """Return a bit for each of 32 shifts into the text at which 5/8 of the pattern's first bases match.

    Both lengths must fit a signed byte.
    """
    text = codes.load(text_start)
    lengths = text.broadcast(text_length) - list(range(VECTOR_BYTES))
    mismatch_counts = lengths = (lengths < pattern_length).select(lengths, pattern_length)
    for i in range(_PREFILTER_LENGTH):
        pattern_code = codes.load(pattern_start + i, 1).shuffle([0] * VECTOR_BYTES)
        mismatch_counts += codes.load(text_start + i).equals(pattern_code).to_byte_mask()
    return (~(mismatch_counts > lengths * 3 >> 3) & (lengths > _MIN_OVERLAP - 1)).to_bits()


@inlined
def find_insert_length(
    bases: Bytes, start: int, length: int, mate_start: int, mate_length: int, codes: Bytes
) -> int:
    """Return the insert length from R1 and the reverse complement of R2, or 0 if no overlap is unambiguous.

    `codes` is scratch space of CODE_BUFFER_SIZE bytes.
    """
    if max(length, mate_length) > MAX_MATE_LENGTH:
        return 0
    _encode_mate(bases, start, length, codes, 0, 0x10)
    _encode_mate(bases, mate_start, mate_length, codes, _MATE_OFFSET, 0x20)
    best_score = second_score = insert_length = 0
    # In a read-through the insert is shorter than R2, and both mates continue into the adapters.
    for is_read_through in range(2):
        text, text_length = (_MATE_OFFSET, mate_length) if is_read_through else (0, length)
        pattern, pattern_length = (0, length) if is_read_through else (_MATE_OFFSET, mate_length)
        for first_shift in range(0, text_length - _MIN_OVERLAP + 1, VECTOR_BYTES):
            shift_bits = _match_candidate_shifts(
                codes,
                text + first_shift,
                min(text_length - first_shift, VECTOR_BYTES + _PREFILTER_LENGTH),
                pattern,
                min(pattern_length, _PREFILTER_LENGTH),
            )
            while shift_bits:
                shift = first_shift + find_lowest_bit(shift_bits)
                shift_bits &= shift_bits - 1
                if shift >= is_read_through:
                    score = _score_overlap(
                        codes, text + shift, pattern, min(text_length - shift, pattern_length)
                    )
                    second_score = max(second_score, min(best_score, score))
                    if score > best_score:
                        best_score, insert_length = (
                            score,
                            mate_length + (-shift if is_read_through else shift),
                        )
    is_unique = second_score < _MIN_SCORE or 2 * second_score < best_score
    return insert_length if best_score >= _MIN_SCORE and is_unique else 0


_MIN_CONFIDENT_QUALITY = PHRED_OFFSET + 25

type _Reads = tuple[Bytes, Bytes, Ints]


class JoinParameters(NamedTuple):
    """Fragments without a k-mer of length `k` are dropped. The trims are bases removed from the 5' ends."""

    k: int
    trim: int
    mate_trim: int
    merge: bool
    merged_only: bool


@simd
def _store_reverse_complement(bases: Buffer, end: Value, out: Buffer, offset: Value) -> None:
    letters = bases.load(end - VECTOR_BYTES).shuffle(reversed(range(VECTOR_BYTES)))
    out.store(offset, is_ambiguous(letters).select(letters, complement(letters)))


@simd
def _match_unresolved(bases: Buffer, start: Value, mate_start: Value) -> Value:
    letters = bases.load(start)
    return (~letters.equals(bases.load(mate_start)) | is_lower_case(letters)).to_bits()


@inlined
def _reconcile_overlap(
    out: Bytes,
    start: int,
    mate_start: int,
    length: int,
    qualities: Bytes,
    quality_start: int,
    mate_qualities: Bytes,
    mate_quality_end: int,
    write: bool,
) -> int:
    """Count the confident disagreements in an overlap and, with `write`, put its consensus at `start`.

    The base of higher quality wins a disagreement. A base on which both mates agree is not of low quality.
    """
    conflict_count, has_qualities = 0, len(qualities) > 0 and len(mate_qualities) > 0
    for offset in range(0, length, VECTOR_BYTES):
        bits = _match_unresolved(out, start + offset, mate_start + offset) & make_prefix_bits(length - offset)
        while bits:
            i = offset + find_lowest_bit(bits)
            bits &= bits - 1
            base, mate_base = out[start + i] & ~LOWER_CASE_BIT, out[mate_start + i] & ~LOWER_CASE_BIT
            quality = mate_quality = _MIN_CONFIDENT_QUALITY
            if has_qualities:
                quality, mate_quality = qualities[quality_start + i], mate_qualities[mate_quality_end - 1 - i]
            is_conflict = (base != mate_base) & (base != N) & (mate_base != N)
            conflict_count += is_conflict & (min(quality, mate_quality) >= _MIN_CONFIDENT_QUALITY)
            if write and base == mate_base:
                out[start + i] = base
            elif write and (base == N or (is_conflict and mate_quality > quality)):
                out[start + i] = out[mate_start + i]
    return conflict_count


@kernel
def _join_mates(
    first: _Reads, second: _Reads, parameters: JoinParameters, codes: Bytes, fragments: FragmentSequences
) -> tuple[int, int]:
    (bases, qualities, spans), (mate_bases, mate_qualities, mate_spans) = first, second
    out, starts, mate_offsets = fragments
    offset, fragment_count, merged_count = MARGIN, 0, 0
    for row in range(len(spans)):
        start = min(spans[row, START] + parameters.trim, spans[row, END])
        fragment_length = length = spans[row, END] - start
        mate_offset = SINGLE_READ
        copy_items(out, offset, bases, start, length)
        if len(mate_spans):
            mate_end, mate_offset = mate_spans[row, END], length + 1
            mate_length = max(mate_end - mate_spans[row, START] - parameters.mate_trim, 0)
            mate_start, insert_length = offset + mate_offset, 0
            out[mate_start - 1] = N
            for i in range(0, mate_length, VECTOR_BYTES):
                _store_reverse_complement(mate_bases, mate_end - i, out, mate_start + i)
            if parameters.merge:
                insert_length = find_insert_length(out, offset, length, mate_start, mate_length, codes)
            skipped, mate_skipped = max(insert_length - mate_length, 0), max(mate_length - insert_length, 0)
            overlap_length = min(length, insert_length) - skipped
            # The first pass only counts: many confident disagreements mean two copies of a repeat.
            for pass_index in range(2 if insert_length else 0):
                conflict_count = _reconcile_overlap(
                    out,
                    offset + skipped,
                    mate_start + mate_skipped,
                    overlap_length,
                    qualities,
                    start + skipped,
                    mate_qualities,
                    mate_end - mate_skipped,
                    pass_index == 1,
                )
                if conflict_count > (overlap_length + 30) // 20:
                    insert_length = 0
                    break
            if insert_length:
                extension_start = mate_start + mate_skipped + overlap_length
                copy_items(out, offset + length, out, extension_start, max(insert_length - length, 0))
                fragment_length, mate_offset, merged_count = insert_length, MERGED_PAIR, merged_count + 1
            else:
                fragment_length = 0 if parameters.merged_only else mate_offset + mate_length
        if has_kmer(out, offset, offset + fragment_length, parameters.k):
            starts[fragment_count], mate_offsets[fragment_count] = offset, mate_offset
            out[offset + fragment_length] = N
            offset, fragment_count = offset + fragment_length + 1, fragment_count + 1
    starts[fragment_count] = offset
    return fragment_count, merged_count


def join_mates(
    first: Records, second: Records | None, parameters: JoinParameters
) -> tuple[FragmentSequences, int]:
    """Return the fragments that have a k-mer, and the number of pairs that merged.

    Mates that do not merge become R1, an N, and the reverse complement of R2.
    """
    second = second or first[:0]
    fragments = FragmentSequences.allocate(len(first), first.base_count + second.base_count + 2 * len(first))
    fragment_count, merged_count = _join_mates(
        (first.bases, first.qualities, first.spans),
        (second.bases, second.qualities, second.spans),
        parameters,
        allocate_aligned_zeros(CODE_BUFFER_SIZE, np.uint8),
        fragments,
    )
    return fragments.truncate(fragment_count), merged_count
