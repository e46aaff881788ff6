"""Recognising a file of nanopore or PacBio reads, and finding nanopore adapters and barcodes."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
from numpy import uint64

from geoindex.encode.nucleotides import CODE_BITS
from geoindex.reads.qualities import PHRED_OFFSET
from geoindex.reads.records import Records
from geoindex.reads.split import END, START, N
from geoindex.runtime.arrays import Bools, Bytes, Hashes, Ints
from geoindex.runtime.intrinsics import count_bits
from geoindex.runtime.jit import inlined, kernel

_BARCODE = "N" * 24
NANOPORE_ADAPTERS = {
    "ligation": "TGTACTTCGTTCAGTTACGTATTGCT",
    "native barcode": f"ATTGCTAAGGTTAA{_BARCODE}CAGCACCT",
    "native barcode without adapter": f"AAGGTTAA{_BARCODE}CAGCACCT",
    "rapid": "GTTTTCGCATTTATCGTGAAACGCTTTCGCGTTTTTCGTGCGCCGCTTCA",
    "rapid PCR": "CGTTTTTCGTGCGCCGCTTC",
    "PCR 1": "TTTCTGTTGGTGCTGATATTGC",
    "PCR 2": "ACTTGCCTGTCGCTCTATCTTC",
    "16S barcode": f"TATTGCTATCGCCTACCGTGAC{_BARCODE}",
}
"""The last bases before the insert, at most 64, as in Oxford Nanopore's Dorado. N matches any base."""

_SEARCH_LENGTH = 175
"""The bases that are searched at each end of a read. An adapter with a rapid barcode has about 130."""
_EDIT_PENALTY, _MIN_SCORE = 3, 10
"""A match scores the adapter's bases other than N that lie in the read, less the penalty for each edit."""
_MIN_INTERNAL_HITS = 12
"""An adapter lies inside a read if this many of 32 consecutive octamers are an adapter's."""
_INTERNAL_MARGIN = 64
"""The bases that are masked on either side of those octamers, to cover a barcode and its flank."""
_MAX_SHORT_READ_CYCLES = 600
_SEED_PATTERN = re.compile(
    "|".join(adapter[2:14] for adapter in NANOPORE_ADAPTERS.values() if "N" not in adapter[2:14]).encode()
)
"""Twelve bases of each adapter that starts with so many."""
_MIN_READ_FRACTION = 0.2
_NANOPORE_SCORES = slice(PHRED_OFFSET + 3, PHRED_OFFSET + 7)
_MIN_NANOPORE_SCORE_FRACTION = 0.01


def detect_long_reads(head: Records) -> bool:
    """Return True if `head`, the first single reads of a file, is from a long-read instrument.

    Its reads may be short. They are then recognised by their adapters, or by scores of 3 to 6: short-read
    instruments skip some of these, or seldom give them.
    """
    lengths, span = head.lengths, slice(head.spans[0, START], head.spans[-1, END])
    if np.mean(lengths > _MAX_SHORT_READ_CYCLES) >= _MIN_READ_FRACTION:
        return True
    score_counts = np.bincount(head.qualities[span], minlength=256)[_NANOPORE_SCORES]
    if score_counts.all() and score_counts.sum() >= _MIN_NANOPORE_SCORE_FRACTION * lengths.sum():
        return True
    return len(_SEED_PATTERN.findall(head.bases[span].tobytes())) >= _MIN_READ_FRACTION * len(head)


@cache
def _build_adapter_tables() -> tuple[Hashes, Ints]:
    """Return the match masks, (2, n_adapters, 256), and the scores without edits, (n_adapters, 65).

    A mask is indexed by a letter, which is complemented for the 3' end. An adapter takes its high bits.
    A score is indexed by how many of the adapter's last bases lie in the read.
    """
    masks = np.zeros((2, len(NANOPORE_ADAPTERS), 256), uint64)
    scores = np.zeros((len(NANOPORE_ADAPTERS), 65), np.int64)
    for index, adapter in enumerate(NANOPORE_ADAPTERS.values()):
        padded = adapter.rjust(64, "N")
        scores[index, 1:] = np.cumsum([base != "N" for base in reversed(padded)])
        for base, complement in zip("ACGTN", "TGCAN", strict=True):
            mask = sum(1 << bit for bit, expected in enumerate(padded) if expected in (base, "N"))
            masks[0, index, ord(base)] = masks[1, index, ord(complement)] = mask
    return masks, scores


@inlined
def _measure_adapter(bases: Bytes, first: int, step: int, length: int, masks: Hashes, scores: Ints) -> int:
    """Return how many bases from `first`, in the direction `step`, end with the adapter's best match, or 0.

    This is Myers' bit-vector algorithm for edit distance. The adapter may start before the read.
    """
    positive = negative = uint64(0)
    distance, best_score, best_count = 0, _MIN_SCORE, 0
    for count in range(1, length + 1):
        matches = masks[bases[first + (count - 1) * step]]
        vertical = matches | negative
        horizontal = (((matches & positive) + positive) ^ positive) | matches
        increases, decreases = negative | ~(horizontal | positive), positive & horizontal
        distance += np.int64(increases >> uint64(63)) - np.int64(decreases >> uint64(63))  # type: ignore[assignment]
        increases, decreases = increases << uint64(1), decreases << uint64(1)
        positive, negative = decreases | ~(vertical | increases), increases & vertical
        score = scores[min(count, 64)] - _EDIT_PENALTY * distance
        if score >= best_score:
            best_score, best_count = score, count
    return best_count


@kernel
def _trim_adapters(bases: Bytes, spans: Ints, masks: Hashes, scores: Ints) -> None:
    for row in range(len(spans)):
        for is_rear in range(2):
            start, end = spans[row, START], spans[row, END]
            first, step = (end - 1, -1) if is_rear else (start, 1)
            length, count = min(end - start, _SEARCH_LENGTH), 0
            for index in range(len(scores)):
                count = max(
                    count, _measure_adapter(bases, first, step, length, masks[is_rear, index], scores[index])
                )
            spans[row, END if is_rear else START] += step * count


@cache
def _build_octamer_table() -> Bytes:
    """Return 1 for each octamer on either strand of an adapter, indexed by two bits for each base."""
    forward = "N".join(NANOPORE_ADAPTERS.values())
    strands = f"{forward}N{forward.translate(str.maketrans('ACGT', 'TGCA'))[::-1]}"
    octamers = np.lib.stride_tricks.sliding_window_view(np.frombuffer(strands.encode(), np.uint8), 8)
    codes = (octamers[(octamers != N).all(axis=1)] & CODE_BITS) >> 1
    table = np.zeros(1 << 16, np.uint8)
    table[codes @ 4 ** np.arange(8)[::-1]] = 1
    return table


@kernel
def _mask_internal_adapters(bases: Bytes, spans: Ints, table: Bytes, out: Bytes, has_adapter: Bools) -> None:
    for row in range(len(spans)):
        start, end, code, hit_bits = spans[row, START], spans[row, END], 0, 0
        for position in range(start, end):
            code = (code << 2 | (bases[uint64(position)] & CODE_BITS) >> 1) & 0xFFFF
            hit_bits = (hit_bits << 1 | table[uint64(code)]) & 0xFFFFFFFF
            if hit_bits & 1 and count_bits(hit_bits) >= _MIN_INTERNAL_HITS:
                has_adapter[row] = True
                first = position - _MIN_INTERNAL_HITS - 6
                for i in range(max(first - _INTERNAL_MARGIN, start), min(position + _INTERNAL_MARGIN, end)):
                    out[i] = N


def remove_nanopore_adapters(reads: Records) -> tuple[Records, Bools]:
    """Return `reads` without adapters and barcodes, and which of them had any.

    One at either end is trimmed. One inside a read, where two molecules were read as one, becomes N.
    """
    trimmed = replace(reads, bases=reads.bases.copy(), spans=reads.spans.copy())
    _trim_adapters(reads.bases, trimmed.spans, *_build_adapter_tables())
    has_adapter = trimmed.lengths < reads.lengths
    _mask_internal_adapters(reads.bases, trimmed.spans, _build_octamer_table(), trimmed.bases, has_adapter)
    return trimmed, has_adapter
