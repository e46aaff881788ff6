"""Stage 1: the part of a sample that the model reads, a prefix of its sketch at a bounded depth."""

from dataclasses import dataclass

import numpy as np

from geoindex.encode.sample import MAX_HASH, Encoded
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.references import References
from geoindex.runtime.arrays import Counts, Hashes, Ints

MAX_HASH_GRID = np.array([min(int(2 ** (step / 4)), MAX_HASH) for step in range(128, 257)], np.uint64)
"""A `max_hash` is rounded down to this grid, so that sums below each value can be tabulated."""
_SURVEYED_REFERENCE_COUNT = 63


@dataclass(frozen=True)
class Profile:
    """The ascending `hashes` up to `MAX_HASH_GRID[max_hash_index]`, and their `counts`."""

    hashes: Hashes
    counts: Counts
    max_hash_index: int
    hashes_per_fragment: float
    has_abundance: bool
    is_relative: bool


@dataclass(frozen=True)
class SketchNormalizer:
    """The `max_hash` and total count of the median reference, and what kind of counts it has."""

    max_hash_index: int
    depth: float
    has_abundance: bool
    is_relative: bool

    def make_profile(self, sample: Encoded, parameters: Parameters) -> Profile:
        sketch = sample.sketch
        max_hash_index = min(self.max_hash_index, _round_down_to_grid(sketch.threshold))
        prefix = sketch.filter_by_max_hash(int(MAX_HASH_GRID[max_hash_index]))
        has_abundance = self.has_abundance and sketch.has_abundance
        counts = prefix.counts if has_abundance else np.ones_like(prefix.counts)
        depth = int(counts.sum())
        max_depth = parameters.max_depth_ratio * self.depth * self.get_hash_fraction(max_hash_index)
        if self.is_relative and not sample.is_relative:
            counts = np.ceil(counts * (self.depth / max(depth, 1))).astype(np.uint32)
        elif has_abundance and depth > max_depth > 0:
            counts = np.random.default_rng(0).binomial(counts, max_depth / depth).astype(np.uint32)
        hashes_per_fragment = 1 + depth / max(sample.fragment_counts.kept, 1) if sample.fragment_counts else 1
        present = counts > 0
        return Profile(
            prefix.hashes[present],
            counts[present],
            max_hash_index,
            hashes_per_fragment,
            has_abundance,
            sample.is_relative,
        )

    def get_hash_fraction(self, max_hash_index: int) -> float:
        """Return the fraction of the references' hash range that lies up to `max_hash_index`."""
        return int(MAX_HASH_GRID[max_hash_index]) / int(MAX_HASH_GRID[self.max_hash_index])

    def is_limited_by_max_hash(self, profile: Profile) -> bool:
        """Return True if a low `max_hash` lowers the total count of `profile` more than few reads do."""
        fraction = self.get_hash_fraction(profile.max_hash_index)
        return fraction < 1 and fraction * self.depth < int(profile.counts.sum()) / fraction


def fit_normalizer(references: References, parameters: Parameters) -> SketchNormalizer:
    """Take medians over the references, so that no single deep or coarse sketch affects the others."""
    reference_count = len(references.samples)
    hash_count = max(parameters.total_profile_hashes // reference_count, parameters.min_profile_hashes)
    if hash_count > parameters.max_profile_hashes or references.samples[0].kind == "table":
        hash_count = parameters.max_profile_hashes
    surveys = []
    for index in select_evenly(np.arange(reference_count), _SURVEYED_REFERENCE_COUNT).tolist():
        sample = references.samples[index]
        sketch = sample.sketch.truncate_to_size(hash_count)
        density = int(sketch.counts.sum()) / (sketch.threshold + 1)
        surveys.append((sketch.threshold, density, sketch.has_abundance, sample.is_relative))
    max_hash, density, has_abundance, is_relative = (
        sorted(column)[len(surveys) // 2] for column in zip(*surveys, strict=True)
    )
    max_hash_index = _round_down_to_grid(max_hash)
    depth = density * int(MAX_HASH_GRID[max_hash_index])
    return SketchNormalizer(max_hash_index, depth, has_abundance, is_relative)


def select_evenly(values: Ints, max_count: int) -> Ints:
    """Return at most `max_count` evenly spaced elements of `values`."""
    count = min(len(values), max_count)
    return values[np.arange(count) * len(values) // max(count, 1)]


def _round_down_to_grid(max_hash: int) -> int:
    return max(int(np.searchsorted(MAX_HASH_GRID, np.uint64(max_hash), side="right")) - 1, 0)
