"""Recognising fragments of PhiX, the phage genome that is spiked into Illumina runs as a control."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy import uint64

from geoindex.encode.nucleotides import CODE_BITS
from geoindex.runtime.arrays import Bools, Bytes, Hashes, Ints
from geoindex.runtime.intrinsics import load_word
from geoindex.runtime.jit import inlined, kernel

GENOME_PATH = Path(__file__).parents[1] / "data" / "phix.fasta"

_K = 16
_WORD_CODE_BITS = uint64(CODE_BITS * 0x0101010101010101)
_MULTIPLIER = uint64(0x9E3779B97F4A7C15)
_BITMAP_SHIFT = uint64(64 - 20)
"""The bitmap has 2^20 bits, of which 1% are set."""
_MIN_HITS = 9
"""As many 16-mers as one 24-mer has."""
_MAX_KMERS_PER_HIT = 6
"""A read with 10% errors retains about one 16-mer in five."""
_MAX_PROBES_PER_HIT = 10


@inlined
def _compute_key(bases: Bytes, position: int) -> uint64:
    """Return a key that is unique to the 16-mer at `position`. Letter case is ignored, and N counts as G."""
    first, second = load_word(bases, position), load_word(bases, position + 8)
    return (first & _WORD_CODE_BITS | (second & _WORD_CODE_BITS) << uint64(2)) * _MULTIPLIER


@inlined
def _test_bitmap(bitmap: Bytes, key: uint64) -> int:
    bit = key >> _BITMAP_SHIFT
    return np.int64(bitmap[bit >> uint64(3)] >> (bit & uint64(7))) & 1  # type: ignore[return-value]


@inlined
def _contains_key(sorted_keys: Hashes, key: uint64) -> bool:
    low, size = 0, len(sorted_keys)
    while size > 1:
        half = size // 2
        low, size = low + half * (sorted_keys[low + half] <= key), size - half
    return sorted_keys[low] == key


@kernel
def _classify_fragments(
    bases: Bytes, starts: Ints, bitmap: Bytes, sorted_keys: Hashes, is_phix: Bools
) -> None:
    """Probe the bitmap with non-overlapping 16-mers, and look all of them up exactly only if enough hit."""
    for row in range(len(is_phix)):
        if not is_phix[row]:
            continue
        start, kmer_count = starts[row], starts[row + 1] - starts[row] - _K
        probe_hit_count = hit_count = 0
        for i in range(0, kmer_count, _K):
            probe_hit_count += _test_bitmap(bitmap, _compute_key(bases, start + i))
        if probe_hit_count * _MAX_PROBES_PER_HIT * _K >= kmer_count:
            for i in range(kmer_count):
                key = _compute_key(bases, start + i)
                hit_count += _test_bitmap(bitmap, key) and _contains_key(sorted_keys, key)
        is_phix[row] = hit_count >= _MIN_HITS and hit_count * _MAX_KMERS_PER_HIT >= kmer_count


@cache
def _build_lookup_tables() -> tuple[Bytes, Hashes]:
    """Return the bitmap and the sorted keys of the 16-mers on both strands of the circular genome."""
    genome = b"".join(GENOME_PATH.read_bytes().splitlines()[1:])
    genome += genome[: _K - 1]
    strands = genome, genome.translate(bytes.maketrans(b"ACGT", b"TGCA"))[::-1]
    windows = [
        np.lib.stride_tricks.sliding_window_view(np.frombuffer(strand, np.uint8), _K) for strand in strands
    ]
    words = np.concatenate(windows).view("<u8") & _WORD_CODE_BITS
    keys = np.sort((words[:, 0] | words[:, 1] << uint64(2)) * _MULTIPLIER)
    is_set = np.zeros(1 << 64 - int(_BITMAP_SHIFT), bool)
    is_set[keys >> _BITMAP_SHIFT] = True
    return np.packbits(is_set, bitorder="little"), keys


def classify_phix_fragments(bases: Bytes, starts: Ints, is_selected: Bools) -> Bools:
    """Return True for strand selected fragment `bases[starts[i] : starts[i + 1] - 1]` that is from PhiX."""
    is_phix = is_selected.copy()
    _classify_fragments(bases, starts, *_build_lookup_tables(), is_phix)
    return is_phix
