"""Changing a sample's counts: removing PCR duplicates and the excess of sequencing errors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from geoindex.encode.protocol import DUPLICATE_COUNTS
from geoindex.encode.sample import Encoded, Sketch, Tree
from geoindex.runtime.arrays import Bools, Counts, Hashes, Ints

_MIN_EXCESS_ERROR_FRACTION = 0.03
_REMOVAL_ODDS_FACTOR = 1.25
"""More than the excess is removed, since some of the rarest k-mers are real."""
_MIN_RAW_SINGLETON_FRACTION = 0.4
_MAX_SINGLETON_RATIO = 1 / 3


def compute_excess_errors(error_fraction: float, reference_error_fraction: float) -> float:
    """Return the fraction of k-mers to remove so that about `reference_error_fraction` have errors, or 0."""
    excess = (error_fraction - reference_error_fraction) / max(1 - reference_error_fraction, 1e-6)
    if not excess >= _MIN_EXCESS_ERROR_FRACTION:
        return 0.0
    return _REMOVAL_ODDS_FACTOR * excess / (1 + (_REMOVAL_ODDS_FACTOR - 1) * excess)


def remove_rarest(counts: Counts, fraction: float) -> Counts:
    """Set the lowest counts to 0, up to `fraction` of the total. K-mers with errors are the rarest.

    Ties are broken at random, and differently for each sample, so that noisy samples share no gaps.
    """
    tie_breakers = np.random.default_rng(int(counts.sum())).random(len(counts))
    order = np.argsort(counts + tie_breakers)
    remaining = counts.copy()
    remaining[order[np.cumsum(counts[order]) <= fraction * counts.sum()]] = 0
    return remaining


def measure_singleton_fraction(counts: Counts) -> float:
    return float((counts == 1).mean()) if len(counts) else 1.0


def estimate_copy_number(counts: Counts, reference_singleton_fraction: float) -> float:
    """Return how many reads an amplicon sample has of each molecule.

    Many k-mers of raw reads occur once. If that holds for the references but not for this sample, its rarest
    k-mers are those of one molecule, and their median count is the estimate.
    """
    if reference_singleton_fraction < _MIN_RAW_SINGLETON_FRACTION:
        return 1.0
    is_duplicated = measure_singleton_fraction(counts) < _MAX_SINGLETON_RATIO * reference_singleton_fraction
    return float(np.quantile(counts, reference_singleton_fraction / 2)) if is_duplicated else 1.0


def find_hashes(sorted_hashes: Hashes, hashes: Hashes) -> tuple[Ints, Bools]:
    """Return an index into `sorted_hashes` for each of `hashes`, and whether it is the hash's own."""
    if not len(sorted_hashes):
        return np.zeros(len(hashes), np.int64), np.zeros(len(hashes), np.bool_)
    indices = np.minimum(np.searchsorted(sorted_hashes, hashes), len(sorted_hashes) - 1)
    return indices, sorted_hashes[indices] == hashes


def replace_counts(sketch: Sketch, counts: Counts) -> Sketch:
    """Return `sketch` with other counts, and without the hashes whose count is 0."""
    is_present = counts > 0
    return replace(sketch, hashes=sketch.hashes[is_present], counts=counts[is_present])


def measure_distinct_fraction(sample: Encoded) -> float:
    """Return the fraction of a sample's fragments that `deduplicate_sketch` keeps."""
    profile = sample.protocol
    if profile and profile.library != "amplicon" and DUPLICATE_COUNTS in sample.protocol_arrays:
        return 1 - profile.duplicate_fraction
    return 1.0


def deduplicate_sketch(sample: Encoded) -> Sketch:
    """Return the sketch of a shotgun sample without its PCR duplicates, and any other sketch as it is."""
    sketch = sample.sketch
    if measure_distinct_fraction(sample) == 1:
        return sketch
    return replace_counts(sketch, sketch.counts - sample.protocol_arrays[DUPLICATE_COUNTS])


class SampleView:
    """An `Encoded` whose sketch is made anew at each access, so that thousands may be open."""

    def __init__(
        self,
        sample: Encoded,
        make_sketch: Callable[[], Sketch],
        max_hash: int,
        distinct_fraction: float,
        has_tree: bool,
    ) -> None:
        self._sample, self._make_sketch, self._has_tree = sample, make_sketch, has_tree
        counts = sample.fragment_counts
        self.fragment_counts = counts and replace(counts, kept=round(counts.kept * distinct_fraction))
        self.threshold = min(sample.threshold, max_hash)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sample, name)

    @property
    def sketch(self) -> Sketch:
        return self._make_sketch()

    @property
    def tree(self) -> Tree:
        return self._sample.tree if self._has_tree else ()
