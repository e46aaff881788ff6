"""The Jaccard indices of pairs of references, and the duplicates among them.

The number of pairs is quadratic only up to `MAX_COMPLETE_REFERENCES`.
"""

from typing import NamedTuple

import numpy as np

from geoindex.encode.tables import EncodedTable, make_csr
from geoindex.methods.references import References, factorize
from geoindex.methods.sketch.mash import PackedSketches, estimate_jaccards
from geoindex.runtime.arrays import Bools, Floats32, Ints, Ints32
from geoindex.runtime.threads import map_ordered

PAIR_SKETCH_SIZE = 1_000
MAX_COMPLETE_REFERENCES = 2_000
"""The first this many references are paired with each other. Digest order makes them a random sample."""
LANDMARK_COUNT = 200
"""Every later reference is paired with the first this many, and with its likely duplicates."""
_BAND_COUNT, _BAND_SIZE = 8, 16
"""A pair with a Jaccard index of 0.98 shares a band with probability 1 - (1 - 0.98**16)**8 = 0.99997."""
_MIN_DENSE_PREVALENCE = 0.05
"""For a feature in this fraction of the samples, a dense matrix product is faster than a sparse one."""

_MIN_DUPLICATE_JACCARD = 0.98
_MIN_DUPLICATE_KMERS, _MIN_DUPLICATE_FEATURES = 2_000, 10
"""Unrelated samples of one species share all their features, or the 1,500 k-mers of its 16S gene."""
_MAX_DUPLICATE_DISTANCE = 0.005
"""The relative squared distance of the fourth roots of two samples' proportions."""
_PROJECTION_SIZE = 32


class ReferencePairs(NamedTuple):
    """Arrays of shape (n_pairs,). `later` is the greater index, and `earlier` is -1 if one was removed."""

    later: Ints32
    earlier: Ints32
    jaccards: Floats32


def _find_likely_duplicates(sketches: PackedSketches) -> tuple[Ints, Ints]:
    """Pair each sketch with the last earlier one that has the same hashes in a band (MinHash LSH)."""
    prefixes = sketches.truncate(2 * _BAND_COUNT * _BAND_SIZE)
    rows = np.repeat(np.arange(len(prefixes.starts)), prefixes.ends - prefixes.starts)
    bands, pairs = prefixes.hashes % np.uint64(_BAND_COUNT), []
    for band in range(_BAND_COUNT):
        cells = np.flatnonzero(bands == band)
        cells = cells[np.arange(len(cells)) - rows[cells].searchsorted(rows[cells]) < _BAND_SIZE]
        keys = np.zeros(len(prefixes.starts), np.uint64)
        np.add.at(keys, rows[cells], prefixes.hashes[cells])
        order = np.argsort(keys, kind="stable")
        is_match = (keys[order[1:]] == keys[order[:-1]]) & (keys[order[1:]] > 0)
        pairs.append(np.stack([order[1:][is_match], order[:-1][is_match]]))
    later, earlier = np.unique(np.hstack(pairs), axis=1)
    is_new = (later >= MAX_COMPLETE_REFERENCES) & (earlier >= LANDMARK_COUNT)
    return later[is_new], earlier[is_new]


def _select_pairs(sketches: PackedSketches) -> tuple[Ints32, Ints32, int]:
    """Return each pair's later and earlier index, and the number of pairs before the likely duplicates."""
    indices = np.arange(len(sketches.starts), dtype=np.int32)
    partner_counts = np.where(indices < MAX_COMPLETE_REFERENCES, indices, LANDMARK_COUNT)
    extra = _find_likely_duplicates(sketches) if len(indices) > MAX_COMPLETE_REFERENCES else [indices[:0]] * 2
    later = np.concatenate([np.repeat(indices, partner_counts), extra[0]], dtype=np.int32)
    earlier = np.concatenate([*(indices[:count] for count in partner_counts), extra[1]], dtype=np.int32)
    return later, earlier, int(partner_counts.sum())


def _compute_table_jaccards(table: EncodedTable, later: Ints32, earlier: Ints32, block_size: int) -> Floats32:
    """Return the exact Jaccard index of each pair. The arguments are the results of `_select_pairs`."""
    counts = table.counts
    presence = make_csr(np.ones(counts.nnz, np.float32), counts.indices, counts.indptr, counts.shape[1])
    is_common = np.bincount(counts.indices) >= _MIN_DENSE_PREVALENCE * len(table)
    common, rare = presence[:, is_common].toarray(), presence[:, ~is_common]

    def count_shared_features(rows: slice, columns: slice) -> Floats32:
        return common[rows] @ common[columns].T + (rare[rows] @ rare[columns].T).toarray()

    first, rest = slice(MAX_COMPLETE_REFERENCES), slice(MAX_COMPLETE_REFERENCES, None)
    complete = count_shared_features(first, first)
    shared_counts = np.concatenate(
        [
            complete[np.tri(len(complete), k=-1, dtype=bool)],
            count_shared_features(rest, slice(LANDMARK_COUNT)).ravel(),
            presence[later[block_size:]].multiply(presence[earlier[block_size:]]).sum(axis=1),
        ]
    )
    sizes = np.diff(counts.indptr).astype(np.float32)
    return shared_counts / (sizes[later] + sizes[earlier] - shared_counts)


def _estimate_sketch_jaccards(
    sketches: PackedSketches, later: Ints32, earlier: Ints32, old_pairs: ReferencePairs | None, threads: int
) -> Floats32:
    """Return the Jaccard index of each pair: that of `old_pairs`, or else an estimate from `sketches`."""
    jaccards = np.full(len(later), np.nan, np.float32)
    if old_pairs and len(later):
        keys = later.astype(np.int64) << 32 | earlier
        order = np.argsort(keys, kind="stable")
        old_keys = old_pairs.later.astype(np.int64) << 32 | old_pairs.earlier
        rows = order[keys[order].searchsorted(old_keys).clip(max=len(keys) - 1)]
        is_match = keys[rows] == old_keys
        jaccards[rows[is_match]] = old_pairs.jaccards[is_match]
    missing = np.flatnonzero(np.isnan(jaccards))

    def fill_rows(rows: Ints) -> None:
        sketch, partners = sketches.get_sketch(later[rows[0]]), sketches.select(earlier[rows])
        jaccards[rows] = estimate_jaccards(sketch, partners, PAIR_SKETCH_SIZE)

    if len(missing):
        list(map_ordered(fill_rows, np.split(missing, np.flatnonzero(np.diff(later[missing])) + 1), threads))
    return jaccards


def _compare_proportions(table: EncodedTable, later: Ints32, earlier: Ints32) -> Bools:
    """Return a mask of the pairs whose proportions agree. In a table of phyla, all samples share all taxa.

    Distances are those of a random projection, whose signs are the bits of the features' hashes.
    """
    roots = table.counts.astype(np.float32).power(0.25)
    signs = (table.hashes[:, None] >> np.arange(_PROJECTION_SIZE, dtype=np.uint64) & 1).astype(np.float32)
    projections = roots @ (2 * signs - 1) / np.sqrt(roots.power(2).sum(axis=1))[:, None]
    distances = sum((column[later] - column[earlier]) ** 2 for column in projections.T.copy())
    return np.asarray(distances) < _MAX_DUPLICATE_DISTANCE * _PROJECTION_SIZE


def compute_reference_pairs(
    references: References, sketches: PackedSketches, old_pairs: ReferencePairs | None
) -> ReferencePairs:
    """Compare the `sketches` of `references`, reusing the values of `old_pairs`."""
    later, earlier, block_size = _select_pairs(sketches)
    if isinstance(references.samples, EncodedTable):
        jaccards = _compute_table_jaccards(references.samples, later, earlier, block_size)
    else:
        jaccards = _estimate_sketch_jaccards(
            sketches, later, earlier, old_pairs, references.resources.threads
        )
    return ReferencePairs(later, earlier, jaccards)


def select_duplicate_pairs(
    references: References, sketches: PackedSketches, pairs: ReferencePairs
) -> ReferencePairs:
    """Return the `pairs` that share nearly all their hashes, and have too many to share them by chance."""
    rows = np.flatnonzero(pairs.jaccards >= _MIN_DUPLICATE_JACCARD)
    later, earlier = pairs.later[rows], pairs.earlier[rows]
    sizes, samples = sketches.ends - sketches.starts, references.samples
    if isinstance(samples, EncodedTable):
        mask = (sizes[later] >= _MIN_DUPLICATE_FEATURES) & _compare_proportions(samples, later, earlier)
    else:
        is_complex = (sizes >= _MIN_DUPLICATE_KMERS) | (sketches.max_hashes < np.iinfo(np.uint64).max)
        contents = factorize([sample.provenance.content_digest for sample in samples])
        mask = is_complex[later] | (contents[later] == contents[earlier])
    return ReferencePairs(later[mask], earlier[mask], pairs.jaccards[rows[mask]])
