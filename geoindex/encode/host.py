"""Host filters: a genome's sampled k-mers in a blocked Bloom filter, and classification of fragments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy import uint64

from geoindex.encode.hashing import KmerHashes, hash_ranges, hash_sequence
from geoindex.errors import GeoindexError
from geoindex.reads.records import RecordFile
from geoindex.reads.split import END, PADDING, N
from geoindex.runtime.arrays import Bools, Bytes, Hashes, Ints, Ints32, allocate_aligned_zeros
from geoindex.runtime.disk_arrays import TempFileArray, iterate_slices
from geoindex.runtime.intrinsics import prefetch
from geoindex.runtime.jit import inlined, kernel
from geoindex.runtime.simd import Buffer, Value, simd
from geoindex.runtime.threads import map_ordered
from geoindex.settings import Resources

HOST_K = 24
"""Independent of the index's k: a mammal's genome holds a large fraction of all shorter k-mers by chance."""
HOST_MAX_HASH = 2**61 - 1
"""One k-mer in eight is looked up."""
NOT_HOST = -1

_BLOCK_WORDS = 8
_BITS_PER_KMER = 26
_FIRST_STAGE_MAX_HASH = (3 << 58) - 1
_MIN_CLEARING_MISSES = 8
"""Three eighths of the lookups decide most fragments: by enough hits, or by this many misses and no hit."""
_PREFIX_LENGTH = 96
"""The k-mers that are hashed first. They identify most host fragments, whose remainder is then not hashed."""
_PREFETCH_DISTANCE = 32
_LOOKUPS, _HITS, _SAMPLED = range(3)


@dataclass(frozen=True)
class HostFilter:
    """Read-only blocks of eight words, a cache line each. A k-mer sets one bit in each word of its block."""

    name: str
    checksum: str
    words: Hashes


@inlined
def _locate_block(words: Hashes, value: uint64) -> uint64:
    block_count = uint64(len(words) // _BLOCK_WORDS)
    return ((value >> uint64(29)) * block_count >> uint64(32)) * uint64(_BLOCK_WORDS)


def _emit_block_bits(block: Value, value: Value) -> Value:
    shifts = [16 + 6 * word for word in range(_BLOCK_WORDS)]
    return block.broadcast(1) << (block.broadcast(value * 0x9E3779B97F4A7C15) >> shifts & 63)


@simd
def _set_block_bits(words: Buffer, start: Value, value: Value) -> None:
    block = words.load(start, _BLOCK_WORDS)
    words.store(start, block | _emit_block_bits(block, value))


@simd
def _match_missing_bits(words: Buffer, start: Value, value: Value) -> Value:
    block = words.load(start, _BLOCK_WORDS)
    return (~(_emit_block_bits(block, value) & ~block).equals(0)).to_bits()


@kernel
def _insert_hashes(words: Hashes, hashes: Hashes) -> None:
    for i in range(len(hashes)):
        prefetch(words, _locate_block(words, hashes[min(i + _PREFETCH_DISTANCE, len(hashes) - 1)]))
        _set_block_bits(words, _locate_block(words, hashes[i]), hashes[i])


@kernel
def _count_hits(
    words: Hashes,
    kmers: KmerHashes,
    is_selected: Bools,
    min_hash: uint64,
    max_hash: uint64,
    queue: Hashes,
    queue_rows: Ints32,
    counts: Ints,
) -> None:
    """A large filter misses the CPU cache at every lookup, so lookups are queued and then prefetched."""
    hashes, offsets, size = kmers.hashes, kmers.offsets, uint64(0)
    for row in range(len(is_selected)):
        previous_size, sampled_count = size, 0
        for i in range(uint64(offsets[row]), uint64(offsets[row + is_selected[row]])):
            queue[size], queue_rows[size] = hashes[i], row
            size += uint64(hashes[i] - min_hash <= max_hash - min_hash)
            sampled_count += hashes[i] <= uint64(HOST_MAX_HASH)
        counts[_LOOKUPS, row], counts[_SAMPLED, row] = size - previous_size, sampled_count
    for i in range(size):
        ahead = min(i + uint64(_PREFETCH_DISTANCE), size - uint64(1))
        prefetch(words, _locate_block(words, queue[ahead]))
        missing_bits = _match_missing_bits(words, _locate_block(words, queue[i]), queue[i])
        counts[_HITS, np.uint32(queue_rows[i])] += missing_bits == 0


def _look_up_hashes(host: HostFilter, kmers: KmerHashes, is_selected: Bools, is_first_stage: bool) -> Ints:
    """Return the lookups and hits of one stage, and the hashes of both, in shape (3, n_fragments)."""
    limits = (0, _FIRST_STAGE_MAX_HASH) if is_first_stage else (_FIRST_STAGE_MAX_HASH + 1, HOST_MAX_HASH)
    counts = np.zeros((3, len(is_selected)), np.int64)
    queue, queue_rows = np.empty_like(kmers.hashes), np.empty_like(kmers.positions)
    _count_hits(
        host.words, kmers, is_selected, uint64(limits[0]), uint64(limits[1]), queue, queue_rows, counts
    )
    return counts


def classify_host_fragments(
    bases: Bytes, starts: Ints, filters: Sequence[HostFilter], max_hash: int
) -> tuple[Ints, tuple[KmerHashes, KmerHashes]]:
    """Return for each fragment the index of the first filter that it matches, or NOT_HOST.

    Also return the HOST_K-mer hashes, at least up to `max_hash`, of the prefix and of the remainder of each
    fragment that is NOT_HOST.
    """
    max_hash, lengths = max(max_hash, HOST_MAX_HASH), np.diff(starts)
    prefix_ends = starts[:-1] + np.minimum(lengths, _PREFIX_LENGTH)
    prefix = hash_ranges(bases, starts[:-1], prefix_ends, HOST_K, max_hash)
    prefix_counts = _look_up_hashes(filters[0], prefix, np.ones(len(lengths), bool), True)
    # This is min_hits for a fragment with 1.6 times the expected number of sampled k-mers.
    is_undecided = prefix_counts[_HITS] < 2 + lengths // 320
    remainder = hash_ranges(
        bases, prefix_ends, np.where(is_undecided, starts[1:], prefix_ends), HOST_K, max_hash
    )
    filter_indices = np.where(is_undecided, NOT_HOST, 0)
    for index, host in enumerate(filters):
        if index:
            prefix_counts = _look_up_hashes(host, prefix, is_undecided, True)
        lookups, hits, sampled = prefix_counts + _look_up_hashes(host, remainder, is_undecided, True)
        # Chance hits grow with the sampled k-mers, but far more slowly than those of a read with 10% errors.
        min_hits = np.where(sampled <= 16, 1, 2 + sampled // 64)
        is_unclear = is_undecided & (hits < min_hits) & ((hits > 0) | (lookups < _MIN_CLEARING_MISSES))
        for kmers in (prefix, remainder):
            hits += _look_up_hashes(host, kmers, is_unclear, False)[_HITS]
        filter_indices[is_undecided & (hits >= min_hits)] = index
        is_undecided &= hits < min_hits
    return filter_indices, (prefix, remainder)


def _read_sequences(genome: Path) -> Iterator[Bytes]:
    """Yield each batch of records as one sequence, with an N after each record."""
    for records in RecordFile(genome, split_overlap=HOST_K - 1):
        ends = records.spans[:, END]
        yield np.insert(records.bases[PADDING : ends[-1]], ends - PADDING, N)


def build_filter_words(genome: Path, resources: Resources) -> Hashes:
    """Return `HostFilter.words`. The hashes are spilled to disk, since their count sets the filter's size."""
    spilled_hashes = TempFileArray(np.uint64, resources.scratch)
    hash_batch = partial(hash_sequence, k=HOST_K, max_hash=HOST_MAX_HASH)
    for kmers in map_ordered(hash_batch, _read_sequences(genome), resources.threads):
        spilled_hashes.append(kmers.hashes)
        resources.progress(f"K-mers of {genome.name}", len(spilled_hashes), None)
    if not len(spilled_hashes):
        raise GeoindexError(f"{genome} holds too little sequence to build a host filter from.")
    block_count = len(spilled_hashes) * _BITS_PER_KMER // (64 * _BLOCK_WORDS) + 64
    words = allocate_aligned_zeros(_BLOCK_WORDS * block_count, np.uint64)
    for hashes in iterate_slices(spilled_hashes):
        _insert_hashes(words, hashes)
    return words
