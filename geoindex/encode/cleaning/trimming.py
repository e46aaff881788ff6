"""Cleaning single reads: the instrument's filter flag, adapters, poly-G tails and low-quality bases."""

from dataclasses import replace
from functools import cache, reduce
from itertools import groupby
from operator import add, or_

import numpy as np

from geoindex.encode.cleaning.long_reads import remove_nanopore_adapters
from geoindex.encode.nucleotides import CODE_BITS, LOWER_CASE_BIT, make_prefix_bits
from geoindex.reads.qualities import PHRED_OFFSET
from geoindex.reads.records import Records
from geoindex.reads.split import END, NAME_END, NAME_START, SPACE, START, G
from geoindex.runtime.arrays import Bytes, Ints
from geoindex.runtime.intrinsics import count_bits, find_lowest_bit
from geoindex.runtime.jit import inlined, kernel
from geoindex.runtime.simd import VECTOR_BYTES, Buffer, Value, match_byte, simd

# The bits of a read's flags.
FAILED_FILTER, ADAPTER_DIMER, ADAPTER, POLY_G, LOW_QUALITY = (1 << bit for bit in range(5))

ADAPTERS = {
    "TruSeq R1": "AGATCGGAAGAGCACACGTCTGAACTCCAGTCAC",
    "TruSeq R2": "AGATCGGAAGAGCGTCGTGTAGGGAAAGAGTGT",
    "Illumina paired-end R1": "AGATCGGAAGAGCGGTTCAGCAGGAATGCCGAGACCG",
    "Nextera R1": "CTGTCTCTTATACACATCTCCGAGCCCACGAGAC",
    "Nextera R2": "CTGTCTCTTATACACATCTGACGCTGCCGACGA",
    "MGI R1": "AAGTCGGAGGCCAAGCGGTCTTAGGAAGACAA",
    "MGI R2": "AAGTCGGATCGTAGCCATGTCGTTCTGTGAGCCAAGGAGTTG",
    "Element R1": "ATGTCGGAAGGTGTGCAGGCTACCGCTTGTCAACT",
    "Element R2": "ATGTCGGAAGGTGTCTGGTGAGCCAATCCAGCACG",
}
"""What a read has after its insert, up to the index. The first VECTOR_BYTES bases are searched for."""
_FLOW_CELL_ENDS = "ATCTCGTATGCCGTCTTCTGCTTG", "GTGTAGATCTCGGTGGTCGCCGTATCATT"
"""What follows the index in an Illumina library."""
_MAX_MISSING_BASES = 4
"""A dimer may lack the adapter's first bases: those of TruSeq usually lack the A."""
_MAX_SHORT_READ_LENGTH = 1000
"""Short-read adapters are searched for in this many last bases, since a long read has chance matches."""

_ADAPTER_LETTERS = np.frombuffer(
    "".join(adapter[:VECTOR_BYTES] for adapter in ADAPTERS.values()).encode(), np.uint8
)
_MIN_SEED_MATCHES = 2
"""A position is a candidate if two of an adapter's first four tetramers match there."""
_MATCH_SCORE, _MISMATCH_PENALTY = 2, 4
_MIN_SCORE = 26
"""The log-odds, in bits, for some prefix of an adapter: 13 bases exactly, or 16 with one mismatch."""
_MIN_END_SCORE = 16
"""The same for an adapter that the read's end cuts off: 8 bases exactly."""
_MAX_MISMATCHES = (_MATCH_SCORE * (VECTOR_BYTES - 1) - _MIN_END_SCORE) // (_MATCH_SCORE + _MISMATCH_PENALTY)
_DIMER_OCTAMER_COUNT, _MIN_DIMER_HITS = 25, 7
"""A read is a dimer if this many of its first octamers are an adapter's: 14 consecutive bases, for one."""

MAX_MASKED_PHRED = 10
_MAX_MASKED_LONG_READ_PHRED = 2
"""The threshold for short reads would mask most of a nanopore read's correct k-mers."""
_LOWEST_BIN_PHRED, _MIN_SECOND_BIN_PHRED = 9, 20
"""Some instruments have three bins, and give the lowest to every base below about 18."""
_NO_CALL_PHRED, _REJECTED_PHRED = 2, 3
"""Illumina and SRA Lite give these to all bases of a bad read. Another constant score is a placeholder."""
_TAIL_PHRED = 15
_MIN_TAIL_DEFICIT = 20
"""A 3' tail is masked if its scores sum to this much less than _TAIL_PHRED for each base."""
_MIN_POLY_G_SCORE, _POLY_G_PENALTY, _POLY_G_X_DROP = 10, 3, 12
"""A G scores 1. The search stops when the score falls by the X-drop below its maximum."""
_POLY_G_PREFILTER_LENGTH = 16


def _encode_tetramer[Letters: (Value, int)](letters: list[Letters]) -> Letters:
    first, second, third, fourth = (letter & CODE_BITS for letter in letters)
    return first >> 1 | second << 1 | third << 3 | fourth << 5


@simd
def _store_tetramers(bases: Buffer, start: Value, tetramers: Buffer) -> None:
    """Write a byte for each of the VECTOR_BYTES tetramers from `start`."""
    tetramers.store(start, _encode_tetramer([bases.load(start + i) for i in range(4)]))


@simd
def _match_seeds(tetramers: Buffer, start: Value) -> Value:
    def match_tetramer(adapter: str, offset: int) -> Value:
        tetramer = _encode_tetramer(list(adapter[offset : offset + 4].encode()))
        return tetramers.load(start + offset).equals(tetramer).to_byte_mask()

    is_candidate = []
    # Adapters that share their first three seeds are tested at once.
    for prefix, adapters in groupby(ADAPTERS.values(), lambda adapter: adapter[:12]):
        last_matches = reduce(or_, (match_tetramer(adapter, 12) for adapter in adapters))
        negated_count = reduce(add, (match_tetramer(prefix, offset) for offset in (0, 4, 8)), last_matches)
        is_candidate.append(negated_count < 1 - _MIN_SEED_MATCHES)
    return reduce(or_, is_candidate).to_bits()


@simd
def _match_letters(bases: Buffer, start: Value, adapters: Buffer, offset: Value) -> Value:
    return bases.load(start).equals(adapters.load(offset)).to_bits()


@inlined
def _is_adapter(bases: Bytes, start: int, end: int, position: int) -> bool:
    """Return True if an adapter starts at `position` of the read `bases[start:end]`, or before its start."""
    first, stop = max(start - position, 0), min(end - position, VECTOR_BYTES)
    in_read_bits = make_prefix_bits(stop) & ~make_prefix_bits(first)
    for offset in range(0, len(_ADAPTER_LETTERS), VECTOR_BYTES):
        mismatch_bits = ~_match_letters(bases, position, _ADAPTER_LETTERS, offset) & in_read_bits
        # The candidate may rest on bytes outside the read, which depend on the batch.
        run_bits = in_read_bits ^ mismatch_bits
        run_bits &= run_bits >> 1
        if count_bits(run_bits & run_bits >> 2 & 0x1111) < _MIN_SEED_MATCHES:
            continue
        # A prefix has its highest score before a mismatch, or at the end.
        for mismatch_count in range(_MAX_MISMATCHES + 1):
            length = find_lowest_bit(mismatch_bits | 1 << stop) - first
            score = _MATCH_SCORE * (length - mismatch_count) - _MISMATCH_PENALTY * mismatch_count
            is_cut_off = (mismatch_bits == 0) & (stop < VECTOR_BYTES)
            if score >= (_MIN_END_SCORE if is_cut_off else _MIN_SCORE):
                return True
            mismatch_bits &= mismatch_bits - 1
    return False


@inlined
def _find_adapter(bases: Bytes, start: int, end: int, tetramers: Bytes) -> int:
    """Return the start of the first adapter in the read `bases[start:end]`, or `end`.

    `tetramers` is parallel to `bases`. Bytes outside the read only add candidates.
    """
    candidate_end = end - _MIN_END_SCORE // _MATCH_SCORE + 1
    for first in range(start - _MAX_MISSING_BASES, candidate_end, VECTOR_BYTES):
        bits = _match_seeds(tetramers, first) & make_prefix_bits(candidate_end - first)
        while bits:
            position = first + find_lowest_bit(bits)
            if _is_adapter(bases, start, end, position):
                return max(position, start)
            bits &= bits - 1
    return end


@cache
def _build_octamer_table() -> Bytes:
    """Return 1 for each octamer of an adapter, indexed by the bytes of its two tetramers."""
    table = np.zeros(1 << 16, np.uint8)
    for adapter in map(str.encode, (*ADAPTERS.values(), *_FLOW_CELL_ENDS)):
        tetramers = np.array([_encode_tetramer(list(adapter[i : i + 4])) for i in range(len(adapter) - 3)])
        table[tetramers[:-4] | tetramers[4:] << 8] = 1
    return table


@inlined
def _count_adapter_octamers(tetramers: Bytes, start: int, count: int, step: int, octamer_table: Bytes) -> int:
    hit_count = 0
    for i in range(start, start + count, step):
        first, second = tetramers[np.uint64(i)], tetramers[np.uint64(i + 4)]
        hit_count += octamer_table[np.uint64(first | second << 8)]
    return hit_count


@inlined
def _starts_inside_adapter(tetramers: Bytes, start: int, end: int, octamer_table: Bytes) -> bool:
    """Return True for a dimer that lacks more of its adapter than `_find_adapter` allows, or has errors."""
    count = min(_DIMER_OCTAMER_COUNT, end - start - 7)
    if count == _DIMER_OCTAMER_COUNT and not _count_adapter_octamers(
        tetramers, start, _DIMER_OCTAMER_COUNT, 8, octamer_table
    ):
        return False
    return _count_adapter_octamers(tetramers, start, count, 1, octamer_table) >= _MIN_DIMER_HITS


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
        deficit += PHRED_OFFSET + _TAIL_PHRED - qualities[np.uint64(position)]
        if deficit < 0:
            break
        if deficit > max_deficit:
            max_deficit, tail_start = deficit, position
    return tail_start if max_deficit >= _MIN_TAIL_DEFICIT else end


@simd
def _store_marked(bases: Buffer, qualities: Buffer, start: Value, max_masked: Value, out: Buffer) -> Value:
    letters, is_masked = bases.load(start), qualities.load(start) < max_masked + 1
    out.store(start, is_masked.select(letters | LOWER_CASE_BIT, letters))
    return is_masked.to_bits()


@simd
def _match_range(values: Buffer, start: Value, low: Value, high: Value) -> Value:
    return ((values.load(start) > low - 1) & (values.load(start) < high + 1)).to_bits()


@inlined
def _count_scores(qualities: Bytes, start: int, end: int, min_phred: int, max_phred: int) -> int:
    count = 0
    for first in range(start, end, VECTOR_BYTES):
        bits = _match_range(qualities, first, PHRED_OFFSET + min_phred, PHRED_OFFSET + max_phred)
        count += count_bits(bits & make_prefix_bits(end - first))
    return count


@inlined
def _mark_scores(bases: Bytes, qualities: Bytes, start: int, end: int, max_phred: int, out: Bytes) -> bool:
    """Copy a read to `out`, in lower case where scores are up to `max_phred`. Return True if any is."""
    masked_bits = 0
    for first in range(start, end, VECTOR_BYTES):
        bits = _store_marked(bases, qualities, first, PHRED_OFFSET + max_phred, out)
        masked_bits |= bits & make_prefix_bits(end - first)
    return masked_bits != 0


@inlined
def _mark_low_quality(
    bases: Bytes, qualities: Bytes, start: int, end: int, is_long: bool, out: Bytes
) -> bool:
    """Copy a read to `out` with its low-quality bases in lower case. Return True if it has any."""
    max_phred = _MAX_MASKED_LONG_READ_PHRED if is_long else MAX_MASKED_PHRED
    is_masked = _mark_scores(bases, qualities, start, end, max_phred, out)
    tail_start = end if is_long else _find_low_quality_tail(qualities, start, end)
    if not is_masked and tail_start == end:
        return False
    phred = qualities[start] - PHRED_OFFSET
    may_be_placeholder = phred < _TAIL_PHRED and (is_long or not _NO_CALL_PHRED <= phred <= _REJECTED_PHRED)
    if may_be_placeholder and _count_scores(qualities, start, end, phred, phred) == end - start:
        return _mark_scores(bases, qualities, start, end, -1, out)
    bin_count = _count_scores(qualities, start, end, _LOWEST_BIN_PHRED, _LOWEST_BIN_PHRED)
    if bin_count and bin_count == _count_scores(
        qualities, start, end, _NO_CALL_PHRED + 1, _MIN_SECOND_BIN_PHRED - 1
    ):
        is_masked = _mark_scores(bases, qualities, start, end, _NO_CALL_PHRED, out)
    for position in range(tail_start, end):
        out[np.uint64(position)] |= LOWER_CASE_BIT
    return is_masked or tail_start < end


@kernel
def _trim_reads(
    reads: tuple[Bytes, Bytes, Bytes, Ints],
    k: int,
    has_long_reads: bool,
    octamer_table: Bytes,
    tetramers: Bytes,
    out: Bytes,
    flags: Bytes,
) -> None:
    bases, qualities, names, spans = reads
    for position in range(spans[0, START] - _MAX_MISSING_BASES, spans[-1, END], VECTOR_BYTES):
        _store_tetramers(bases, position, tetramers)
    for row in range(np.uint64(len(spans))):
        start, end = spans[row, START], spans[row, END]
        search_start = max(start, end - _MAX_SHORT_READ_LENGTH)
        flag = FAILED_FILTER * _has_failed_filter(names, spans[row, NAME_START], spans[row, NAME_END])
        trimmed_end = _find_adapter(bases, search_start, end, tetramers)
        if search_start == start and _starts_inside_adapter(tetramers, start, trimmed_end, octamer_table):
            trimmed_end = start
        if trimmed_end < end:
            flag |= ADAPTER_DIMER if trimmed_end - start < k else ADAPTER
        else:
            trimmed_end = _find_poly_g(bases, start, end)
            flag |= POLY_G * (trimmed_end < end)
        spans[row, END] = trimmed_end
        if len(qualities):
            is_long = has_long_reads or search_start > start
            flag |= LOW_QUALITY * _mark_low_quality(bases, qualities, start, trimmed_end, is_long, out)
        flags[row] |= flag


def trim_reads(reads: Records, k: int, has_long_reads: bool) -> tuple[Records, Bytes]:
    """Return a copy of `reads` without adapters and tails, with low-quality bases in lower case, and flags.

    A read with fewer than `k` bases besides its adapters is a dimer.
    """
    spans, flags = reads.spans.copy(), np.zeros(len(reads), np.uint8)
    if has_long_reads:
        reads, has_adapter = remove_nanopore_adapters(reads)
        spans = reads.spans
        flags[has_adapter] = np.where(reads.lengths[has_adapter] < k, ADAPTER_DIMER, ADAPTER)
    bases = np.empty_like(reads.bases) if len(reads.qualities) else reads.bases
    tetramers = np.empty_like(reads.bases)
    buffers = reads.bases, reads.qualities, reads.names, spans
    _trim_reads(buffers, k, has_long_reads, _build_octamer_table(), tetramers, bases, flags)
    return replace(reads, bases=bases, spans=spans), flags
