"""The part of each sample that the model reads: a prefix of its sketch, at a bounded depth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geoindex.encode.sample import MAX_HASH, Encoded
from geoindex.encode.tables import EncodedTable
from geoindex.methods.combined.parameters import Parameters
from geoindex.runtime.arrays import Bools, Floats, Floats32, Hashes, Ints, Ints32
from geoindex.runtime.threads import map_ordered

_SURVEYED_REFERENCE_COUNT = 63
_GOLDEN_RATIO_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Profiles:
    """A sparse matrix of counts. Sample i has the entries `offsets[i]:offsets[i + 1]`."""

    offsets: Ints
    features: NDArray[Any]
    """(n_entries,): hashes, ascending within a sample, or their columns in an `InvertedIndex`."""
    counts: Floats32
    max_hashes: Hashes
    """(n_samples,): the end of the hash range that each sample covers."""
    hashes_per_fragment: Floats
    """(n_samples,): one more than the total count per fragment; 1 without reads."""

    def __len__(self) -> int:
        return len(self.max_hashes)

    @classmethod
    def concatenate(cls, parts: Sequence[Profiles]) -> Profiles:
        sizes = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        fields = ((x.features, x.counts, x.max_hashes, x.hashes_per_fragment) for x in parts)
        return cls(np.cumsum(sizes), *map(np.concatenate, zip(*fields, strict=True)))

    def get_entry_rows(self) -> Ints:
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def sum_entries(self, values: NDArray[Any]) -> Floats:
        """Return each sample's sum of `values`, of shape (n_entries,)."""
        sums = np.add.reduceat(np.append(values, 0), self.offsets[:-1], dtype=np.float64)
        return np.where(np.diff(self.offsets) > 0, sums, 0)

    def compute_totals(self) -> Floats:
        return self.sum_entries(self.counts)

    def select_samples(self, rows: Ints | Sequence[int]) -> Profiles:
        offsets, entries = list_entries(self.offsets, np.asarray(rows, np.int64))
        return Profiles(
            offsets,
            self.features[entries],
            self.counts[entries],
            self.max_hashes[rows],
            self.hashes_per_fragment[rows],
        )

    def replace_counts(self, counts: NDArray[Any]) -> Profiles:
        """Return these profiles with other counts, and without the entries whose count is 0."""
        entries = np.flatnonzero(counts)
        offsets, counts = np.searchsorted(entries, self.offsets), counts[entries].astype(np.float32)
        return replace(self, offsets=offsets, features=self.features[entries], counts=counts)


def list_entries(offsets: Ints, rows: Ints | Ints32) -> tuple[Ints, Ints]:
    """Return the new offsets and the entry indices of `rows` of a sparse matrix with these `offsets`."""
    sizes = offsets[rows + 1] - offsets[rows]
    new_offsets = np.append(0, np.cumsum(sizes))
    return new_offsets, np.repeat(offsets[rows] - new_offsets[:-1], sizes) + np.arange(new_offsets[-1])


@dataclass(frozen=True)
class ProfileScale:
    """The hash range that the model reads, and the median reference's total count in it."""

    max_hash: int
    depth: float
    has_abundance: bool

    def make_profiles(self, samples: Sequence[Encoded], parameters: Parameters, threads: int = 1) -> Profiles:
        """A sample's profile does not depend on the other `samples`."""
        if isinstance(samples, EncodedTable):
            matrix, size = samples.counts, len(samples)
            cells = matrix.indptr.astype(np.int64), samples.hashes[matrix.indices], matrix.data
            profiles = Profiles(*cells, np.full(size, MAX_HASH, np.uint64), np.ones(size))
        else:
            profiles = Profiles.concatenate(list(map_ordered(self._read_prefix, samples, threads)))
        totals, sizes = profiles.compute_totals(), np.diff(profiles.offsets)
        max_totals = parameters.max_depth_ratio * self.depth * self.get_hash_fractions(profiles)
        is_deep = (totals > max_totals) & (max_totals > 0) & self.has_abundance
        counts, entries = profiles.counts.astype(np.float32), np.flatnonzero(np.repeat(is_deep, sizes))
        # Stochastic rounding, seeded by the feature and the sample's total.
        seeds = profiles.features[entries] ^ np.repeat(totals[is_deep].astype(np.uint64), sizes[is_deep])
        ratios = np.repeat(max_totals[is_deep] / totals[is_deep], sizes[is_deep])
        counts[entries] = np.floor(counts[entries] * ratios + seeds * _GOLDEN_RATIO_MULTIPLIER / 2.0**64)
        return profiles.replace_counts(counts)

    def get_hash_fractions(self, profiles: Profiles) -> Floats:
        """Return the fraction of the model's hash range that each sample covers."""
        return profiles.max_hashes.astype(np.float64) / float(self.max_hash)

    def compute_depths(self, profiles: Profiles) -> Floats:
        """Return the total count that each sample would have over the model's whole hash range."""
        return profiles.compute_totals() / self.get_hash_fractions(profiles)

    def _read_prefix(self, sample: Encoded) -> Profiles:
        prefix, fragments = sample.sketch.filter_by_max_hash(self.max_hash), sample.fragment_counts
        counts = prefix.counts if self.has_abundance else np.ones_like(prefix.counts)
        return Profiles(
            np.array([0, len(counts)]),
            prefix.hashes,
            counts.astype(np.float32),
            np.array([prefix.threshold], np.uint64),
            np.array([1 + counts.sum() / max(fragments.kept, 1) if fragments else 1.0]),
        )


def fit_scale(samples: Sequence[Encoded], limit: ProfileScale, parameters: Parameters) -> ProfileScale:
    """Take medians over the references, so that no single deep or coarse sketch affects the others.

    The result has at most the `max_hash` of `limit`, and abundances only if `limit` has them.
    """
    if isinstance(samples, EncodedTable):
        return ProfileScale(MAX_HASH, float(np.median(samples.counts.sum(axis=1, dtype=np.float64))), True)
    size_limits = parameters.min_profile_hashes, parameters.max_profile_hashes
    size = int(np.clip(parameters.total_profile_hashes // len(samples), *size_limits))
    surveyed = select_evenly(np.arange(len(samples)), _SURVEYED_REFERENCE_COUNT).tolist()
    sketches = [samples[index].sketch.truncate_to_size(size) for index in surveyed]
    coarse_max_hash = sorted(samples[index].threshold for index in surveyed)[len(surveyed) // 4]
    middle = len(sketches) // 2
    max_hash = sorted(sketch.threshold for sketch in sketches)[middle]
    # Where small sketches end at different hashes, most references should still cover the whole range.
    max_hash = min(max_hash, max(coarse_max_hash, max_hash // 4), limit.max_hash)
    has_abundance = limit.has_abundance and sorted(sketch.has_abundance for sketch in sketches)[middle]
    densities = [(x.counts.sum() if has_abundance else len(x.counts)) / (x.threshold + 1.0) for x in sketches]
    return ProfileScale(max_hash, float(sorted(densities)[middle] * max_hash), has_abundance)


def select_evenly(values: Ints, max_count: int) -> Ints:
    """Return at most `max_count` evenly spaced elements of `values`."""
    count = min(len(values), max_count)
    return values[np.arange(count) * len(values) // max(count, 1)]


def downsample_profiles(profiles: Profiles, groups: Ints32, depths: Sequence[float]) -> list[Profiles]:
    """Return `profiles`, whose features are columns, as they would be at each of the descending `depths`.

    A lost fragment takes all its hashes with it, so drawing them independently would keep too many. A sketch
    does not record which hashes shared a fragment. Runs of hashes with equal counts in one of the columns'
    co-abundance `groups` are drawn together instead.
    """
    rows, entries = profiles.get_entry_rows(), np.arange(len(profiles.counts))
    kinds = (rows << 16 | groups[profiles.features]) << 32 | profiles.counts.astype(np.int64)
    order = np.argsort(kinds, kind="stable")
    fragments = np.floor(entries / profiles.hashes_per_fragment[rows])
    is_run_start: Bools = (np.diff(kinds[order], prepend=-1) != 0) | (np.diff(fragments, prepend=-1) != 0)
    runs = np.empty(len(order), np.int64)
    runs[order] = np.cumsum(is_run_start) - 1
    counts, run_rows = profiles.counts[order[is_run_start]].astype(np.int64), rows[is_run_start]
    generator, totals, results = np.random.default_rng(0), np.maximum(profiles.compute_totals(), 1), []
    for depth in depths:
        counts = generator.binomial(counts, np.minimum(depth / totals, 1)[run_rows])
        totals = np.minimum(totals, depth)
        results.append(profiles.replace_counts(counts[runs]))
    return results


def mix_profiles(first: Profiles, second: Profiles, fractions: Floats) -> Profiles:
    """Return samples with `fractions` of their counts from `second`, as deep as the two allow."""
    totals = np.maximum([first.compute_totals(), second.compute_totals()], 1)
    parts = np.array([1 - fractions, fractions])
    ratios = parts * np.minimum((totals / parts).min(axis=0), totals.max(axis=0)) / totals
    keys, counts, generator = [], [], np.random.default_rng(0)
    for profiles, ratio in zip((first, second), ratios, strict=True):
        rows = profiles.get_entry_rows()
        keys.append(rows << 32 | profiles.features)
        counts.append(np.floor(profiles.counts * ratio[rows] + generator.random(len(rows))))
    distinct_keys, inverse = np.unique(np.concatenate(keys), return_inverse=True)
    offsets = np.searchsorted(distinct_keys >> 32, np.arange(len(first) + 1))
    mixed = replace(first, offsets=offsets, features=(distinct_keys & 2**32 - 1).astype(np.int32))
    return mixed.replace_counts(np.bincount(inverse, np.concatenate(counts)))
