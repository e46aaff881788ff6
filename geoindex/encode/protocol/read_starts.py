"""What the first bases of the reads show: amplicon or shotgun, a spacer, a primer, and error rates.

Reads are rows of a matrix of shape (n_reads, n_cycles). A base is a bit set as in `IUPAC_CODES`, and 0
stands for N or for a position past the end of the read.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from geoindex.encode.fragments import SINGLE_READ, Fragments
from geoindex.encode.protocol import IUPAC_CODES, KNOWN_PRIMERS, MAX_OFFSETS, Library, ReadStart, parse_iupac
from geoindex.runtime.arrays import Bools, Bytes, Floats, Hashes, Ints

START_WIDTH = 96
MAX_SPACER = 32
CONSENSUS_LENGTH = 48
MIN_PRIMER_LENGTH = 15

_WORD_LENGTH = 8
_MATCH_LENGTH = 24
"""How many bases of the consensus locate it in a read."""
_MIN_SET_SIZE = 8
_MIN_READS_FOR_SHOTGUN = 200
_BASE_BITS = 1 << np.arange(4, dtype=np.uint8)
_FORWARD_BITS, _REVERSE_BITS = np.zeros((2, 256), np.uint8)
_FORWARD_BITS[list(b"ACGT")] = _REVERSE_BITS[list(b"TGCA")] = _BASE_BITS

KEY_LENGTH = 48
"""Reads that agree in this many bases are mostly of one taxon."""

_BLOCK_LENGTH = 16
_MIN_PAIR_COUNT = 30
_KEY_MULTIPLIERS = np.random.default_rng(0).integers(
    2**64, size=KEY_LENGTH // 8, dtype=np.uint64
) | np.uint64(1)


def gather_rows(values: Bytes, starts: Ints, width: int) -> Bytes:
    """Return the `width` values from each of the ascending `starts`, with 0 past the end of `values`."""
    padded = np.concatenate([values[: starts[-1] + width], np.zeros(width, np.uint8)])
    return sliding_window_view(padded, width)[starts]


def extract_read_starts(
    fragments: Fragments, is_reverse: bool, width: int = START_WIDTH, max_count: int | None = None
) -> Bytes:
    """Return the first bases of each fragment's R1, or of its R2, which are all 0 for a single read."""
    mate_offsets = fragments.mate_offsets[:max_count]
    starts = fragments.starts[: len(mate_offsets) + 1]
    lengths = np.diff(starts) - 1
    if is_reverse:
        lengths = np.where(mate_offsets == SINGLE_READ, 0, lengths - mate_offsets)
        flipped = fragments.bases[: starts[-1] - 1][::-1]
        bases = _REVERSE_BITS.take(gather_rows(flipped, starts[-1] - starts[:0:-1], width))[::-1]
    else:
        lengths = np.where(mate_offsets > 0, mate_offsets - 1, lengths)
        bases = _FORWARD_BITS.take(gather_rows(fragments.bases, starts[:-1], width))
    return bases * (np.arange(width) < lengths[:, None])


def classify_library(reads: Bytes) -> Library | None:
    """A library is an amplicon if many reads have the same bases at the same position.

    PCR duplicates of shotgun reads do too, but in many small sets.
    """
    all_words = _pack_words(reads)
    for words in all_words[:, ::4].T:
        sizes = np.unique(words[words > 0], return_counts=True)[1]
        large_sizes = sizes[sizes >= max(_MIN_SET_SIZE, 0.005 * len(reads))]
        if large_sizes.sum() > 0.35 * sizes.sum() and large_sizes.max() >= 0.02 * len(reads):
            return "amplicon"
    if len(reads) >= _MIN_READS_FOR_SHOTGUN:
        return "shotgun"
    # Spacers leave few reads with too few at any one position.
    sizes = np.unique(all_words[all_words > 0], return_counts=True)[1]
    return "amplicon" if sizes.max(initial=0) >= max(_MIN_SET_SIZE, len(reads) / 2) else None


@dataclass(frozen=True)
class SpacerLocator:
    """Finds where the consensus starts in a read: at one of `spacer_lengths`."""

    spacer_lengths: Ints
    log_frequencies: Floats
    """(_MATCH_LENGTH, 9): the score of each bit set at each position of the consensus."""

    def locate(self, reads: Bytes) -> Ints:
        positions = np.arange(_MATCH_LENGTH)
        scores = [
            self.log_frequencies[positions, reads[:, length : length + _MATCH_LENGTH]].sum(axis=1)
            for length in self.spacer_lengths
        ]
        return self.spacer_lengths[np.argmax(scores, axis=0)]


def analyze_read_starts(reads: Bytes) -> tuple[ReadStart, SpacerLocator]:
    """Find the spacer, the consensus and the primer of an amplicon's R1 or R2."""
    reads = reads[reads.any(axis=1)]
    if not len(reads):
        return ReadStart(), SpacerLocator(np.zeros(1, np.int64), np.zeros((_MATCH_LENGTH, 9)))
    spacers = _find_anchor_shifts(reads)
    aligned = remove_spacers(reads[spacers >= 0], spacers[spacers >= 0])
    frequencies = _count_bases(aligned)
    mismatch_counts, pair_counts = compare_repeats(aligned[:, -KEY_LENGTH:], aligned)
    mismatch_rates = mismatch_counts / np.maximum(pair_counts, 1)
    # A synthetic position varies as much among the reads of one insert as among all reads.
    diversities = 1 - (frequencies**2).sum(axis=1)
    is_degenerate = (diversities >= 0.25) & (mismatch_rates >= 0.8 * diversities)
    if known := _match_known_primer(frequencies):
        primer_name, first = known
        primer_length = len(KNOWN_PRIMERS[primer_name])
    else:
        # Random bases before the first fixed one are a part of the spacer.
        primer_name, first = None, int(np.argmin(is_degenerate[: _WORD_LENGTH * 2]))
        primer_length = _measure_primer(frequencies[first:], is_degenerate[first:])
    spacer_lengths = np.unique(spacers[spacers >= 0]) + first
    frequencies = frequencies[first : first + CONSENSUS_LENGTH]
    consensus = "".join(IUPAC_CODES[bits] for bits in (frequencies >= 0.1) @ _BASE_BITS)
    log_frequencies = np.full((_MATCH_LENGTH, 9), np.log(0.25))
    log_frequencies[:, _BASE_BITS] = np.log(frequencies[:_MATCH_LENGTH] + 0.01)
    min_spacer, max_spacer = spacer_lengths[[0, -1]].tolist()
    return (
        ReadStart.from_consensus(consensus, primer_length, primer_name, min_spacer, max_spacer),
        SpacerLocator(spacer_lengths, log_frequencies),
    )


def _pack_words(reads: Bytes) -> Hashes:
    """Return the 8 bases from each position up to MAX_SPACER as an integer; 0 for an N or a homopolymer."""
    reads = np.ascontiguousarray(reads)
    words = np.ndarray((len(reads), MAX_SPACER + 1), np.uint64, reads, strides=(START_WIDTH, 1)).copy()
    is_homopolymer = words == (words & np.uint64(0xFF)) * np.uint64(0x0101010101010101)
    return words * ((np.bitwise_count(words) == _WORD_LENGTH) & ~is_homopolymer)


def _find_anchor_shifts(reads: Bytes) -> Ints:
    """Return how far past its earliest frequent position each read has the anchor, or -1 if it lacks it.

    The anchor is the first of the most frequent words. Without spacers of several lengths, all are 0.
    """
    no_shifts = np.zeros(len(reads), np.int64)
    words = _pack_words(reads)
    candidates, counts = np.unique(words[words > 0], return_counts=True)
    if not len(counts) or counts.max() < 0.3 * len(reads):
        return no_shifts
    matches = words == candidates[counts >= 0.8 * counts.max()][:, None, None]
    positions = np.where(matches.any(axis=2), matches.argmax(axis=2), -1)
    positions = min(positions, key=lambda row: row[row >= 0].mean())
    position_counts = np.bincount(positions[positions >= 0])
    frequent_positions = np.flatnonzero(position_counts >= max(0.02 * position_counts.sum(), 3))
    if position_counts.max() >= 0.85 * position_counts.sum() or not len(frequent_positions):
        return no_shifts
    shifts = np.where(np.isin(positions, frequent_positions), positions - frequent_positions[0], -1)
    anchored = reads[shifts >= 0]
    before, after = (
        _count_bases(matrix)[:CONSENSUS_LENGTH].max(axis=1).mean()
        for matrix in (anchored, remove_spacers(anchored, shifts[shifts >= 0]))
    )
    # The anchor may also move because it is repeated, or because of indels.
    return shifts if after >= before + 0.05 else no_shifts


def remove_spacers(reads: Bytes, spacer_lengths: Ints) -> Bytes:
    windows = sliding_window_view(np.pad(reads, ((0, 0), (0, MAX_SPACER * 2))), reads.shape[1], axis=1)
    return windows[np.arange(len(reads)), spacer_lengths]


def _count_bases(reads: Bytes) -> Floats:
    """Return the frequency of each base at each position, with shape (START_WIDTH, 4)."""
    counts = np.stack([(reads == bit).sum(axis=0) for bit in _BASE_BITS], axis=1) + 1e-9
    return counts / counts.sum(axis=1, keepdims=True)


def _match_known_primer(frequencies: Floats) -> tuple[str, int] | None:
    """Return the name and position of the first known primer that most reads match at every base."""
    matches = []
    for name, codes in KNOWN_PRIMERS.items():
        is_allowed = (parse_iupac(codes)[:, None] & _BASE_BITS) > 0
        windows = sliding_window_view(frequencies, len(codes), axis=0)[: MAX_SPACER // 2 + 1]
        is_match = (windows * is_allowed.T).sum(axis=1).min(axis=1) >= 0.7
        if is_match.any():
            matches.append((int(is_match.argmax()), -len(codes), name))
    return (min(matches)[2], min(matches)[0]) if matches else None


def _measure_primer(frequencies: Floats, is_degenerate: Bools) -> int:
    """Return the length of the prefix without biological variation, or 0 if it cannot be a primer.

    Conserved bases that follow the primer cannot be told from it. A sample of one taxon has no such prefix.
    """
    minor_frequencies = np.where(is_degenerate, 0, 1 - frequencies.max(axis=1))[:CONSENSUS_LENGTH]
    length = int(np.argmax(minor_frequencies > 0.04 + 2 * np.quantile(minor_frequencies, 0.25)))
    is_followed_by_variation = minor_frequencies[length : length + 12].max() >= 0.15
    return length if length >= MIN_PRIMER_LENGTH and is_followed_by_variation else 0


def compare_repeats(keys: Bytes, reads: Bytes, max_mismatch_count: int | None = None) -> tuple[Ints, Ints]:
    """Pair the reads whose `keys`, of shape (n_reads, KEY_LENGTH), are equal and not empty.

    Return, for each column of `reads`, the pairs that differ and the pairs that have both bases.
    """
    words = np.ascontiguousarray(keys).view(np.uint64)
    digests = (words ^ words >> np.uint64(29)) @ _KEY_MULTIPLIERS
    order = np.argsort(digests, kind="stable")
    is_repeat = (np.diff(digests[order]) == 0) & (digests[order[1:]] > 0)
    first, second = reads[order[1:][is_repeat]], reads[order[:-1][is_repeat]]
    is_comparable = (first > 0) & (second > 0)
    is_mismatch = (first != second) & is_comparable
    is_similar = is_mismatch.sum(axis=1) <= (max_mismatch_count or reads.shape[1])
    return is_mismatch[is_similar].sum(axis=0), is_comparable[is_similar].sum(axis=0)


def estimate_error_rates(reads: Bytes) -> Floats:
    """Return the substitution rate of each column of `reads`, whose number is a multiple of 16.

    It needs no quality scores, which FASTA lacks and which need not be calibrated. `reads` has no spacers.
    Errors touch every column, and the differences of related taxa only some, which are outliers and left out.
    """
    if not reads.any():
        return np.zeros(reads.shape[1])
    blocks = []
    for start in range(0, reads.shape[1], _BLOCK_LENGTH):
        stop = start + _BLOCK_LENGTH
        key_start = start - KEY_LENGTH if start >= KEY_LENGTH else stop
        keys = reads[:, key_start : key_start + KEY_LENGTH]
        blocks.append(compare_repeats(keys, reads[:, start:stop], _BLOCK_LENGTH // 2 - 1))
    mismatches, pairs = (
        sliding_window_view(np.concatenate(counts), _BLOCK_LENGTH) for counts in zip(*blocks, strict=True)
    )
    rates = np.quantile(mismatches / np.maximum(pairs, 1), 0.25, axis=1)
    for _ in range(3):
        expected = rates[:, None] * pairs
        is_inlier = mismatches <= expected + 2 * np.sqrt(expected) + 1
        rates = (mismatches * is_inlier).sum(axis=1) / np.maximum((pairs * is_inlier).sum(axis=1), 1)
    # A window with too few pairs takes the rate of the last one that has enough.
    known = np.maximum.accumulate(np.arange(len(rates)) * (pairs.min(axis=1) >= _MIN_PAIR_COUNT))
    return np.pad(rates[known] / 2, (0, _BLOCK_LENGTH - 1), mode="edge")


def compute_accuracies(error_rates: Floats, k: int) -> Floats:
    """Return the probability that the k-mer at each of MAX_OFFSETS offsets has no error."""
    rates = np.pad(error_rates, (0, MAX_OFFSETS + k - 1 - len(error_rates)), mode="edge")
    return sliding_window_view(1 - rates, k).prod(axis=1)
