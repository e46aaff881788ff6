"""A batch of clean fragments with the hashes of their k-mers."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy import uint64

from geoindex.encode.hashing import KmerHashes
from geoindex.encode.nucleotides import MARGIN, has_kmer, is_lower_case, make_prefix_bits
from geoindex.reads.split import N
from geoindex.runtime.arrays import Bools, Bytes, Hashes, Ints, Ints32
from geoindex.runtime.jit import kernel
from geoindex.runtime.simd import VECTOR_BYTES, Buffer, Value, simd

SINGLE_READ, MERGED_PAIR = -1, 0
"""The mate offsets of fragments that have no separate R2."""


class FragmentSequences(NamedTuple):
    """Fragment i is `bases[starts[i] : starts[i + 1] - 1]` and is followed by an N. `bases` has MARGIN.

    `mate_offsets[i]` is SINGLE_READ, MERGED_PAIR, or where in the fragment R2's reverse complement starts.
    """

    bases: Bytes
    starts: Ints
    mate_offsets: Ints32

    @classmethod
    def allocate(cls, fragment_count: int, size: int) -> FragmentSequences:
        bases = np.empty(size + 2 * MARGIN, np.uint8)
        return cls(bases, np.empty(fragment_count + 1, np.int64), np.empty(fragment_count, np.int32))

    def truncate(self, fragment_count: int) -> FragmentSequences:
        """Return the first `fragment_count` fragments, after filling their margins with N."""
        end = self.starts[fragment_count]
        self.bases[:MARGIN] = self.bases[end : end + MARGIN] = N
        return FragmentSequences(
            self.bases[: end + MARGIN], self.starts[: fragment_count + 1], self.mate_offsets[:fragment_count]
        )


@dataclass(frozen=True)
class Fragments:
    """`bases`, `starts` and `mate_offsets` are as in FragmentSequences. Low-quality bases are N.

    Fragment i has `hashes[hash_offsets[i] : hash_offsets[i + 1]]`: those up to `max_hash`, in the order of
    their k-mers, which start at `kmer_positions` in `bases`.
    """

    bases: Bytes
    starts: Ints
    mate_offsets: Ints32
    hashes: Hashes
    kmer_positions: Ints32
    hash_offsets: Ints
    max_hash: int

    def __len__(self) -> int:
        return len(self.starts) - 1

    def get_sequence(self, row: int) -> bytes:
        return self.bases[self.starts[row] : self.starts[row + 1] - 1].tobytes()

    def filter_by_max_hash(self, max_hash: int) -> Fragments:
        """Return the same fragments with only the hashes up to `max_hash`."""
        if max_hash >= self.max_hash:
            return self
        is_selected = self.hashes <= uint64(max_hash)
        indices = np.flatnonzero(is_selected)
        return replace(
            self,
            hashes=self.hashes[indices],
            kmer_positions=self.kmer_positions[indices],
            hash_offsets=np.searchsorted(indices, self.hash_offsets),
            max_hash=max_hash,
        )


@simd
def _store_masked(bases: Buffer, start: Value, out: Buffer, offset: Value) -> Value:
    letters = bases.load(start)
    out.store(offset, (~is_lower_case(letters)).select(letters, N))
    return is_lower_case(letters).to_bits()


@simd
def _match_lower_case(bases: Buffer, start: Value) -> Value:
    return is_lower_case(bases.load(start)).to_bits()


@kernel
def _select_fragments(
    sequences: FragmentSequences,
    parts: tuple[KmerHashes, KmerHashes],
    is_selected: Bools,
    k: int,
    max_hash: uint64,
    out: FragmentSequences,
    out_kmers: KmerHashes,
) -> int:
    fragment_count, offset, hash_count = 0, MARGIN, uint64(0)
    out.starts[0], out_kmers.offsets[0] = offset, 0
    for row in range(len(is_selected)):
        if not is_selected[row]:
            continue
        start, size, masked_bits = sequences.starts[row], sequences.starts[row + 1] - sequences.starts[row], 0
        for i in range(0, size, VECTOR_BYTES):
            masked_bits |= _store_masked(sequences.bases, start + i, out.bases, offset + i)
        if masked_bits and not has_kmer(out.bases, offset, offset + size, k):
            continue
        for hashes, positions, offsets in parts:
            for j in range(uint64(offsets[row]), uint64(offsets[row + 1])):
                if hashes[j] > max_hash:
                    continue
                if masked_bits and _match_lower_case(sequences.bases, positions[j]) & make_prefix_bits(k):
                    continue
                out_kmers.hashes[hash_count] = hashes[j]
                out_kmers.positions[hash_count] = positions[j] + offset - start
                hash_count += uint64(1)
        out.mate_offsets[fragment_count] = sequences.mate_offsets[row]
        fragment_count, offset = fragment_count + 1, offset + size
        out.starts[fragment_count], out_kmers.offsets[fragment_count] = offset, hash_count
    return fragment_count


def select_fragments(
    sequences: FragmentSequences,
    parts: tuple[KmerHashes, KmerHashes],
    is_selected: Bools,
    k: int,
    max_hash: int,
) -> Fragments:
    """Copy the selected fragments, mask their lower-case bases, and drop those that then have no k-mer.

    `parts` has the hashes of a prefix of each fragment, and those of its remainder.
    """
    out = FragmentSequences.allocate(len(is_selected), len(sequences.bases))
    out_kmers = KmerHashes.allocate(len(is_selected), sum(len(part.hashes) for part in parts))
    fragment_count = _select_fragments(sequences, parts, is_selected, k, uint64(max_hash), out, out_kmers)
    return Fragments(*out.truncate(fragment_count), *out_kmers.truncate(fragment_count), max_hash)
