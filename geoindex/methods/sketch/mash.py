"""Mash's estimate of the Jaccard index and of the distance, from one sketch to many."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from geoindex.encode.sample import MAX_HASH, Sketch
from geoindex.encode.tables import EncodedTable
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.runtime.arrays import Floats, Hashes, Ints, Ints32
from geoindex.runtime.disk_arrays import make_readonly_view
from geoindex.runtime.jit import inlined, kernel
from geoindex.runtime.threads import map_ordered


def make_flat_sketch(hashes: Hashes, max_hash: int) -> Sketch:
    """Return a sketch without abundances, which Mash ignores."""
    return Sketch(hashes, np.broadcast_to(np.uint32(1), len(hashes)), max_hash, False)


class PackedSketches(NamedTuple):
    """Sketch i is `hashes[starts[i]:ends[i]]`, and is complete up to `max_hashes[i]`."""

    hashes: Hashes
    starts: Ints
    ends: Ints
    max_hashes: Hashes

    @classmethod
    def from_sketches(cls, sketches: Iterable[Sketch]) -> PackedSketches:
        parts = [(sketch.hashes, sketch.threshold) for sketch in sketches]
        offsets = np.cumsum([0, *(len(hashes) for hashes, _ in parts)])
        hashes = np.concatenate([np.empty(0, np.uint64), *(hashes for hashes, _ in parts)])
        max_hashes = np.array([max_hash for _, max_hash in parts], np.uint64)
        return cls(*map(make_readonly_view, (hashes, offsets[:-1], offsets[1:], max_hashes)))

    @classmethod
    def from_table(cls, table: EncodedTable, groups: Ints | None = None) -> PackedSketches:
        """Return the sketch of each sample of `table`, or with `groups`, of the union of each group."""
        matrix = table.counts if groups is None else table.count_samples_by_group(groups)
        offsets = matrix.indptr.astype(np.int64)
        max_hashes = np.full(matrix.shape[0], MAX_HASH, np.uint64)
        columns = table.hashes[matrix.indices], offsets[:-1], offsets[1:], max_hashes
        return cls(*map(make_readonly_view, columns))

    def truncate(self, size: int) -> PackedSketches:
        """Return a contiguous copy of the `size` smallest hashes of each sketch."""
        sizes = np.minimum(self.ends - self.starts, size)
        ends = np.cumsum(sizes)
        hashes = self.hashes[np.repeat(self.starts - (ends - sizes), sizes) + np.arange(sizes.sum())]
        max_hashes, is_truncated = self.max_hashes.copy(), sizes < self.ends - self.starts
        max_hashes[is_truncated] = hashes[ends[is_truncated] - 1]
        return PackedSketches(*map(make_readonly_view, (hashes, ends - sizes, ends, max_hashes)))

    def get_sketch(self, index: int) -> Sketch:
        return make_flat_sketch(
            self.hashes[self.starts[index] : self.ends[index]], int(self.max_hashes[index])
        )

    def select(self, indices: Ints | Ints32 | slice) -> PackedSketches:
        """Return some of the sketches, without copying their hashes."""
        columns = self.starts, self.ends, self.max_hashes
        return PackedSketches(self.hashes, *(make_readonly_view(column[indices]) for column in columns))


@inlined
def _count_hashes_up_to(hashes: Hashes, max_hash: np.uint64) -> int:
    low, high = 0, len(hashes)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if hashes[middle] <= max_hash else (low, middle)
    return low


@kernel
def _estimate_jaccards(
    query_hashes: Hashes, query_max_hash: np.uint64, targets: PackedSketches, size: int, out: Floats
) -> None:
    for target in range(len(out)):
        target_hashes = targets.hashes[targets.starts[target] : targets.ends[target]][:size]
        max_hash = min(query_max_hash, targets.max_hashes[target])
        query_end = _count_hashes_up_to(query_hashes[:size], max_hash)
        target_end = _count_hashes_up_to(target_hashes, max_hash)
        i = j = union_count = 0
        while union_count < size and i < query_end and j < target_end:
            query_hash, target_hash = query_hashes[np.uint64(i)], target_hashes[np.uint64(j)]
            i, j = i + (query_hash <= target_hash), j + (target_hash <= query_hash)
            union_count += 1
        shared_count = i + j - union_count
        out[target] = shared_count / max(min(size, union_count + query_end - i + target_end - j), 1)


def estimate_jaccards(sketch: Sketch, targets: PackedSketches, size: int) -> Floats:
    """Return, for each target, the fraction of the `size` smallest hashes of the union that both hold.

    Only hashes up to the lower of the two sketches' `max_hash` count.
    """
    out = np.empty(len(targets.starts))
    _estimate_jaccards(make_readonly_view(sketch.hashes), np.uint64(sketch.threshold), targets, size, out)
    return out


def compute_mash_similarity(jaccard: Floats, k: int) -> Floats:
    """Return 1 minus the Mash distance."""
    with np.errstate(divide="ignore"):
        return np.maximum(1 + np.log(2 * jaccard / (1 + jaccard)) / k, 0)


def read_sketch_prefix(references: References, index: int, size: int) -> Sketch:
    """Return the `size` smallest hashes of one reference's sketch, without reading its counts."""
    sample = references.samples[index]
    hashes = sample.sketch.hashes if references.settings.exact_kmers else sample.kmers.hashes
    return make_flat_sketch(hashes[: size + 1], sample.threshold).truncate_to_size(size)


def pack_sketches(
    references: References,
    size: int,
    previous: PreviousBuild | None = None,
    old_sketches: PackedSketches | None = None,
) -> PackedSketches:
    """Return the `size` smallest hashes of each reference, reusing the `old_sketches` of `previous`."""
    if isinstance(references.samples, EncodedTable):
        return PackedSketches.from_table(references.samples).truncate(size)

    def get_prefix(index: int) -> Sketch:
        if previous and old_sketches and previous.old_indices[index] >= 0:
            return old_sketches.get_sketch(previous.old_indices[index])
        return read_sketch_prefix(references, index, size)

    return PackedSketches.from_sketches(map(get_prefix, range(len(references.samples))))


def compute_jaccard_matrix(sketches: PackedSketches, size: int, threads: int) -> Floats:
    """Return `estimate_jaccards` for all pairs: (n_sketches, n_sketches)."""
    matrix = np.eye(len(sketches.starts))

    def compute_row(row: int) -> Floats:
        return estimate_jaccards(sketches.get_sketch(row), sketches.select(slice(row)), size)

    for row, values in enumerate(map_ordered(compute_row, range(len(matrix)), threads)):
        matrix[row, :row] = matrix[:row, row] = values
    return matrix
