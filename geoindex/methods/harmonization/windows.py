"""The window: the offsets of an amplicon on which samples are compared.

A window is a mask of shape (2, AXIS_LENGTH). A coverage has the same shape and holds the fraction of
fragments with an error-free k-mer at each offset, relative to the sample's best offset. It is NaN past the
end of merged pairs, where there is nothing to observe.
"""

import numpy as np

from geoindex.encode.protocol import END_COUNTS, NO_OFFSET, OFFSETS, ProtocolArrays
from geoindex.methods.harmonization.alignment import Alignment
from geoindex.runtime.arrays import Bools, Counts, Floats32, Ints

_MIN_WINDOW_OFFSETS = 16
"""On its longer axis."""
SMALL_GROUP_FRACTION = 0.1
"""A group of references smaller than this may narrow the window to half, and no further."""

_MIN_EXPECTED_COVERAGE = 0.5
_LOW_COVERAGE_RATIO = 0.4
"""Natural variation in read length and quality stays above this ratio of two coverages."""
_SEPARATED_RATIO = 0.8
_MIN_QUARTILE_COUNT = 4
_SHARED_RATIO = 0.7
_MIN_LOW_COVERAGE_OFFSETS = 4
_MIN_COVERAGE = 0.05


def summarize_coverages(coverages: Floats32, rank: int | None = None) -> Floats32:
    """Return the median of (n_samples, 2, AXIS_LENGTH), or the value of this `rank`. NaN ranks highest."""
    rank = (len(coverages) - 1) // 2 if rank is None else rank
    summary = coverages[0].copy()
    is_variable = (coverages.view(np.uint32) != summary.view(np.uint32)).any(axis=0)  # few offsets are
    summary[is_variable] = np.sort(coverages[:, is_variable], axis=0)[rank]
    return summary


def has_low_coverage(coverage: Floats32, expected: Floats32, ratio: float = _LOW_COVERAGE_RATIO) -> bool:
    """Return True if `coverage` is below `ratio` times `expected` at several offsets where that is high."""
    return (
        int((coverage < ratio * expected)[expected >= _MIN_EXPECTED_COVERAGE].sum())
        >= _MIN_LOW_COVERAGE_OFFSETS
    )


def find_shared_offsets(coverage: Floats32, expected: Floats32) -> Bools:
    return ~(coverage < _SHARED_RATIO * np.nan_to_num(expected, nan=1))


def count_offsets(window: Bools, coverage: Floats32) -> int:
    """Count the offsets of the window at which `coverage` has k-mers."""
    return int((window & (coverage >= _MIN_COVERAGE)).sum())


def has_enough_offsets(window: Bools, coverage: Floats32) -> bool:
    return bool((window & (coverage >= _MIN_COVERAGE)).sum(axis=1).max() >= _MIN_WINDOW_OFFSETS)


def choose_window(coverages: Floats32, labels: Ints, allowed: Bools) -> tuple[Bools, bool]:
    """Return the window for the references, within `allowed`, and whether their protocols narrowed it.

    The groups that may narrow it are each label, by its median, and the tenth of all references with the
    lowest coverage. So isolated outliers do not. A smaller difference is enough if it separates the
    quartiles of two labels.
    """
    count, median = len(labels), summarize_coverages(coverages)
    members = [coverages[labels == label] for label in np.unique(labels)]
    lows = [summarize_coverages(group) for group in members]
    highs = list(lows)
    if (rank := max(int(SMALL_GROUP_FRACTION * count), 2)) < count // 2:
        lows.append(summarize_coverages(coverages, rank))
        highs.append(summarize_coverages(coverages, count - 1 - rank))
    expected = np.fmax.reduce(highs) * allowed
    window = expected >= _MIN_COVERAGE
    limits = [(find_shared_offsets(low, expected), has_low_coverage(low, expected)) for low in lows]
    if large_members := [group for group in members if len(group) >= _MIN_QUARTILE_COUNT]:
        best_quartile = (
            np.fmax.reduce([summarize_coverages(group, len(group) // 4) for group in large_members]) * allowed
        )
        for group in large_members:
            upper_quartile = summarize_coverages(group, len(group) - 1 - len(group) // 4)
            if has_low_coverage(upper_quartile, best_quartile, _SEPARATED_RATIO):
                limits.append((~(upper_quartile < _SEPARATED_RATIO * best_quartile), True))

    low_coverage_fraction = np.mean([has_low_coverage(coverage, median * allowed) for coverage in coverages])
    is_rare = 0 < low_coverage_fraction < SMALL_GROUP_FRACTION
    min_offsets = count_offsets(window, median) // 2 if is_rare else 0
    narrowed_window, is_narrowed = window, False
    for is_shared, is_low in sorted(limits, key=lambda limit: -count_offsets(limit[0], median)):
        narrower = narrowed_window & is_shared
        if has_enough_offsets(narrower, median) and count_offsets(narrower, median) >= min_offsets:
            narrowed_window, is_narrowed = narrower, is_narrowed or is_low
    return narrowed_window if is_narrowed else window, is_narrowed


def count_in_window(counts: Counts, arrays: ProtocolArrays, alignment: Alignment, window: Bools) -> Counts:
    """Return a sketch's `counts` without the occurrences outside `window`.

    A k-mer in the overlap of mates counts once, whether they merged or not. One that lies before the start of
    the window, as in a primer, does not count even if the other mate reaches it.
    """
    window_counts, is_leading = np.zeros_like(counts), np.zeros(len(counts), np.bool_)
    for mate, position in enumerate(alignment):
        if position:
            offsets = arrays[OFFSETS[mate]]
            indices, axis_window = position.to_indices(offsets), window[position.axis]
            is_inside = (offsets >= 0) & axis_window[indices]
            is_leading |= (offsets != NO_OFFSET) & ((offsets < 0) | (indices < axis_window.argmax()))
            window_counts = np.maximum(window_counts, arrays.get(END_COUNTS[mate], counts) * is_inside)
    return (window_counts * ~is_leading).astype(np.uint32)
