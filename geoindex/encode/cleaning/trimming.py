"""Cleaning single reads: the instrument's filter flag, adapters, poly-G tails and low-quality bases."""

from dataclasses import replace
from functools import reduce
from operator import add, or_

import numpy as np

from geoindex.encode.nucleotides import CODE_BITS, LOWER_CASE_BIT, make_prefix_bits
from geoindex.reads.qualities import PHRED_OFFSET
from geoindex.reads.records import Records
from geoindex.reads.split import END, NAME_END, NAME_START, SPACE, START, G
from geoindex.runtime.arrays import Bytes, Ints
from geoindex.runtime.intrinsics import count_bits, find_lowest_bit
from geoindex.runtime.jit import inlined, kernel
from geoindex.runtime.simd import VECTOR_BYTES, Buffer, Value, match_byte, simd

ADAPTERS = {
    "TruSeq R1": "AGATCGGAAGAGCACACGTCTGAACTCCAGTC",
    "TruSeq R2": "AGATCGGAAGAGCGTCGTGTAGGGAAAGAGTG",
    "Nextera R1": "CTGTCTCTTATACACATCTCCGAGCCCACGAG",
    "Nextera R2": "CTGTCTCTTATACACATCTGACGCTGCCGACG",
    "MGI R1": "AAGTCGGAGGCCAAGCGGTCTTAGGAAGACAA",
    "MGI R2": "AAGTCGGATCGTAGCCATGTCGTTCTGTGAGC",
}
"""The first VECTOR_BYTES bases that a read has after its insert."""
MAX_MISSING_BASES = 4
"""A dimer may lack the adapter's first bases: those of TruSeq usually lack the A."""

_ADAPTER_LETTERS = np.frombuffer("".join(ADAPTERS.values()).encode(), np.uint8)
_SEED_COUNT, _MIN_SEED_MATCHES = 4, 2
"""A position is a candidate if two of an adapter's first four tetramers match there."""
_MATCH_SCORE, _MISMATCH_PENALTY = 2, 4
_MIN_SCORE = 26
"""The log-odds, in bits, for some prefix of an adapter: 13 bases exactly, or 16 with one mismatch."""
_MIN_END_SCORE = 16
"""The same for an adapter that the read's end cuts off: 8 bases exactly."""


def _encode_tetramer[Letters: (Value, int)](letters: list[Letters]) -> Letters:
    first, second, third, fourth = (letter & CODE_BITS for letter in letters)
    return first >> 1 | second << 1 | third << 3 | fourth << 5


@simd
def store_tetramers(bases: Buffer, start: Value, tetramers: Buffer, offset: Value) -> None:
    """Write a byte for each of the VECTOR_BYTES tetramers from `start`."""
    tetramers.store(offset, _encode_tetramer([bases.load(start + i) for i in range(4)]))


@simd
def _match_seeds(tetramers: Buffer, start: Value) -> Value:
    is_candidate = []
    for adapter in map(str.encode, ADAPTERS.values()):
        matches = [
            tetramers.load(start + i).equals(_encode_tetramer(list(adapter[i : i + 4]))).to_byte_mask()
            for i in range(0, 4 * _SEED_COUNT, 4)
        ]
        is_candidate.append(reduce(add, matches) < 1 - _MIN_SEED_MATCHES)
    return reduce(or_, is_candidate).to_bits()


@simd
def _match_letters(bases: Buffer, start: Value, adapters: Buffer, offset: Value) -> Value:
    return bases.load(start).equals(adapters.load(offset)).to_bits()


@inlined
def _is_adapter(bases: Bytes, start: int, end: int, position: int) -> bool:
    """Return True if an adapter starts at `position` of the read `bases[start:end]`, or before its start."""
    for offset in range(0, len(_ADAPTER_LETTERS), VECTOR_BYTES):
        match_bits, score = _match_letters(bases, position, _ADAPTER_LETTERS, offset), 0
        for i in range(max(start - position, 0), min(end - position, VECTOR_BYTES)):
            score += _MATCH_SCORE if match_bits >> i & 1 else -_MISMATCH_PENALTY
            if score >= _MIN_SCORE:
                return True
        if end - position < VECTOR_BYTES and score >= _MIN_END_SCORE:
            return True
    return False


@inlined
def find_adapter(bases: Bytes, start: int, end: int, tetramers: Bytes, tetramer_start: int) -> int:
    """Return the start of the first adapter in the read `bases[start:end]`, or `end`.

    `tetramers[tetramer_start]` is that of `bases[start]`. Bytes outside the read only add candidates.
    """
    candidate_end = end - _MIN_END_SCORE // _MATCH_SCORE + 1
    for first in range(start - MAX_MISSING_BASES, candidate_end, VECTOR_BYTES):
        bits = _match_seeds(tetramers, tetramer_start + first - start) & make_prefix_bits(
            candidate_end - first
        )
        while bits:
            position = first + find_lowest_bit(bits)
            if _is_adapter(bases, start, end, position):
                return max(position, start)
            bits &= bits - 1
    return end


# The bits of a read's flags.
FAILED_FILTER, ADAPTER_DIMER, ADAPTER, POLY_G, LOW_QUALITY = (1 << bit for bit in range(5))

MAX_MASKED_PHRED = 10
MAX_SHORT_READ_LENGTH = 1000
"""Longer reads are not from Illumina or MGI instruments, so they have no adapters or poly-G tails."""

_MAX_MASKED_LONG_READ_PHRED = 5
"""The threshold for short reads would mask most of a nanopore read. PacBio writes 0 for "no score"."""
_TAIL_PHRED = 15
_MIN_TAIL_DEFICIT = 20
"""A 3' tail is masked if its scores sum to this much less than _TAIL_PHRED for each base."""
_MIN_POLY_G_SCORE, _POLY_G_PENALTY, _POLY_G_X_DROP = 10, 3, 12
"""A G scores 1. The search stops when the score falls by the X-drop below its maximum."""
_POLY_G_PREFILTER_LENGTH = 16


@simd
def _match_filter_flags(names: Buffer, start: Value) -> Value:
    colon = ord(":")
    is_flag = names.load(start + 2).equals(colon) & names.load(start + 3).equals(ord("Y"))
    return (is_flag & names.load(start + 4).equals(colon)).to_bits()


@inlined
def _has_failed_filter(names: Bytes, start: int, end: int) -> bool:
    """Return True if a field of the header starts like `1:Y:`, Illumina's mark of a filtered read."""
    for first in range(start, end - 4, VECTOR_BYTES):
        bits = _match_filter_flags(names, first) & make_prefix_bits(end - 4 - first)
        while bits:
            if names[first + find_lowest_bit(bits)] <= SPACE:
                return True
            bits &= bits - 1
    return False


@inlined
def _find_poly_g(bases: Bytes, start: int, end: int) -> int:
    """Return the start of the poly-G tail of the read `bases[start:end]`, or `end`."""
    last_bits = match_byte(bases, end - VECTOR_BYTES, G) >> VECTOR_BYTES - _POLY_G_PREFILTER_LENGTH
    if count_bits(last_bits) < _MIN_POLY_G_SCORE:
        return end
    score, best_score, tail_start = 0, 0, end
    for position in range(end - 1, start - 1, -1):
        score += 1 if bases[position] == G else -_POLY_G_PENALTY
        if score > best_score:
            best_score, tail_start = score, position
        elif score < best_score - _POLY_G_X_DROP:
            break
    return tail_start if best_score >= _MIN_POLY_G_SCORE else end


@inlined
def _find_low_quality_tail(qualities: Bytes, start: int, end: int) -> int:
    """Return the start of a read's low-quality 3' tail, or `end`, by the algorithm of BWA and cutadapt."""
    deficit, max_deficit, tail_start = 0, 0, end
    for position in range(end - 1, start - 1, -1):
        deficit += PHRED_OFFSET + _TAIL_PHRED - qualities[position]
        if deficit < 0:
            break
        if deficit > max_deficit:
            max_deficit, tail_start = deficit, position
    return tail_start if max_deficit >= _MIN_TAIL_DEFICIT else end


@simd
def _store_marked(
    bases: Buffer, qualities: Buffer, start: Value, min_masked: Value, max_masked: Value, out: Buffer
) -> Value:
    letters, scores = bases.load(start), qualities.load(start)
    is_masked = (scores > min_masked - 1) & (scores < max_masked + 1)
    out.store(start, is_masked.select(letters | LOWER_CASE_BIT, letters))
    return is_masked.to_bits()


@inlined
def _mark_low_quality(
    bases: Bytes, qualities: Bytes, start: int, end: int, is_long: bool, out: Bytes
) -> bool:
    """Copy a read to `out` with its low-quality bases in lower case. Return True if it has any."""
    max_masked = PHRED_OFFSET + (_MAX_MASKED_LONG_READ_PHRED if is_long else MAX_MASKED_PHRED)
    masked_bits = 0
    for first in range(start, end, VECTOR_BYTES):
        bits = _store_marked(bases, qualities, first, PHRED_OFFSET + is_long, max_masked, out)
        masked_bits |= bits & make_prefix_bits(end - first)
    tail_start = end if is_long else _find_low_quality_tail(qualities, start, end)
    for position in range(tail_start, end):
        out[np.uint64(position)] |= LOWER_CASE_BIT
    return masked_bits != 0 or tail_start < end


@kernel
def _trim_reads(
    bases: Bytes,
    qualities: Bytes,
    names: Bytes,
    spans: Ints,
    k: int,
    tetramers: Bytes,
    out: Bytes,
    flags: Bytes,
) -> None:
    for row in range(len(spans)):
        start, end = spans[row, START], spans[row, END]
        is_long = end - start > MAX_SHORT_READ_LENGTH
        if not is_long:
            for i in range(0, end - start + MAX_MISSING_BASES, VECTOR_BYTES):
                store_tetramers(bases, start - MAX_MISSING_BASES + i, tetramers, i)
        flag = FAILED_FILTER * _has_failed_filter(names, spans[row, NAME_START], spans[row, NAME_END])
        if not is_long:
            trimmed_end = find_adapter(bases, start, end, tetramers, MAX_MISSING_BASES)
            if trimmed_end < end:
                flag |= ADAPTER_DIMER if trimmed_end - start < k else ADAPTER
            else:
                trimmed_end = _find_poly_g(bases, start, end)
                flag |= POLY_G * (trimmed_end < end)
            spans[row, END] = end = trimmed_end
        if len(qualities):
            flag |= LOW_QUALITY * _mark_low_quality(bases, qualities, start, end, is_long, out)
        flags[row] = flag


def trim_reads(reads: Records, k: int) -> tuple[Records, Bytes]:
    """Return a copy of `reads` with 3' artefacts trimmed and low-quality bases in lower case, and its flags.

    An adapter within the first `k` bases marks a dimer.
    """
    bases = np.empty_like(reads.bases) if len(reads.qualities) else reads.bases
    spans, flags = reads.spans.copy(), np.empty(len(reads), np.uint8)
    tetramers = np.zeros(MAX_SHORT_READ_LENGTH + 3 * VECTOR_BYTES, np.uint8)
    _trim_reads(reads.bases, reads.qualities, reads.names, spans, k, tetramers, bases, flags)
    return replace(reads, bases=bases, spans=spans), flags
