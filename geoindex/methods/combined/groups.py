"""References that are not independent: replicates found from content, and batches named by the sheet."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from geoindex.encode.signatures import normalize_rows
from geoindex.methods.combined.features import InvertedIndex
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.combined.profiles import Profiles
from geoindex.methods.references import References, factorize, join_groups
from geoindex.runtime.arrays import Bools, Floats, Floats32, Ints, Ints32
from geoindex.runtime.jit import kernel

_DIMENSION_COUNT = 512
"""Of the random projection, which preserves squared distances to about 6%."""
_DUPLICATE_DIMENSION_COUNT = 128
_BLOCK_SIZE = 512
_DUPLICATE_DISTANCE = 1e-3
_MIN_EFFECTIVE_FEATURE_COUNT = 4
"""The Hill number of order 1/2. A less diverse sample can equal an unrelated one by chance."""
_MAX_STANDARD_ERROR = 0.05
"""Samples with too few reads to estimate the dispersion this well are not tested."""
_MAX_HASH_WEIGHT = 8
"""In the dispersion test, so that a few conserved k-mers do not outweigh all the others."""
_MIN_Z_SCORE = 2.5


@dataclass(frozen=True)
class Groups:
    """Codes of shape (n_references,)."""

    libraries: Ints
    """Shared by duplicates and by draws from one library."""
    related: Ints
    """Shared by those, by replicates, and by the references of one `--group-by` value."""
    batches: Ints
    """Shared by one value of `batch_column`. A label with a single value has its `related` groups instead."""
    batch_column: str | None
    confounded_columns: tuple[str, ...]
    """The batch columns that follow the label, and so cannot be held out."""

    def make_holdout_mask(self, mask: Bools) -> Bools:
        """Extend `mask` to the related references."""
        is_hidden = np.zeros(len(mask), np.bool_)
        is_hidden[self.related[mask]] = True
        return is_hidden[self.related]

    def describe_batches(self) -> list[str]:
        """Return a sentence on the column that is held out, if there is one."""
        text = f"References with the same {self.batch_column} resemble each other, and are held out together."
        return [text] if self.batch_column else []

    def describe_confounding(self) -> list[str]:
        """Return a sentence on each column that follows the label."""
        return [
            f"The column {column} follows the label, so it cannot be held out. "
            f"Probabilities and accuracy may reflect {column} and not the source."
            for column in self.confounded_columns
        ]


def find_groups(
    index: InvertedIndex,
    profiles: Profiles,
    references: References,
    is_sampled: Bools,
    parameters: Parameters,
) -> Groups:
    """`is_sampled` marks the references whose counts are random draws. Fractions and presences are not."""
    labels, points = references.labels, _project_randomly(index, profiles)
    coarse_points = normalize_rows(points.reshape(len(points), _DUPLICATE_DIMENSION_COUNT, -1).sum(axis=2))
    neighbours, distances = _find_neighbours(coarse_points, 2, np.arange(len(points)))
    rows = np.repeat(np.arange(len(points)), neighbours.shape[1])
    pairs = np.column_stack([rows, neighbours.ravel()])
    is_split = compute_dispersions(index, profiles, pairs) < parameters.max_library_dispersion
    is_duplicate = (distances.ravel() < _DUPLICATE_DISTANCE) | (is_split & is_sampled[pairs].all(axis=1))
    feature_counts = profiles.sum_entries(np.sqrt(profiles.counts)) ** 2 / np.maximum(
        profiles.compute_totals(), 1
    )
    is_duplicate &= feature_counts[rows] >= _MIN_EFFECTIVE_FEATURE_COUNT
    libraries = _merge_pairs(np.arange(len(labels)), pairs[is_duplicate])

    pair_lists = [np.empty((0, 2), np.int64)]
    for label in np.flatnonzero(np.bincount(labels) > 2):
        members = np.flatnonzero(labels == label)
        rank = min(parameters.replicate_neighbour_rank, (len(members) - 1) * 2 // 3 + 1)
        neighbours, distances = _find_neighbours(points[members], rank, np.arange(len(members)))
        limits = parameters.replicate_distance_ratio * distances[:, -1]
        rows, ranks = np.nonzero(distances < np.minimum(limits[:, None], limits[neighbours]))
        pair_lists.append(members[np.column_stack([rows, neighbours[rows, ranks]])])
    related = _merge_pairs(join_groups(libraries, references.groups), np.concatenate(pair_lists))

    column, confounded_columns = _select_batch_column(references, points, related, parameters)
    batches = related
    if column:
        values = references.batches[column]
        is_spread = count_groups(labels, values)[labels] > 1
        batches = factorize(np.where(is_spread, values, -1 - related))
    return Groups(libraries, related, batches, column, confounded_columns)


def count_groups(labels: Ints, groups: Ints) -> Ints:
    """Return the number of distinct `groups` in each label."""
    return np.bincount(np.unique(labels * len(groups) + groups) // len(groups))


def _select_batch_column(
    references: References, points: Floats32, related: Ints, parameters: Parameters
) -> tuple[str | None, tuple[str, ...]]:
    """Return the column to hold out by, if any, and the columns that follow the label."""
    labels, singles = references.labels, np.arange(len(points))
    weights = (np.bincount(labels)[labels] > 1) / np.bincount(labels)[labels]
    effects, confounded_columns = {}, []

    @cache
    def find_nearest(allows_replicates: bool) -> tuple[Ints, Ints]:
        """Return groups, and each reference's nearest in its label outside its group."""
        groups, nearest = singles if allows_replicates else related, singles.copy()
        for members in (np.flatnonzero(labels == label) for label in np.flatnonzero(np.bincount(labels) > 1)):
            nearest[members] = members[_find_neighbours(points[members], 1, groups[members])[0][:, 0]]
        return groups, nearest

    for name, values in references.batches.items() if weights.any() else ():
        diversity = np.average(1 - _compute_match_probabilities(values, labels, singles), weights=weights)
        overall_diversity = 1 - np.square(np.bincount(values, weights) / weights.sum()).sum()
        if diversity < parameters.min_batch_diversity:
            confounded_columns += [name] * int(overall_diversity > max(2 * diversity, 0.01))
            continue
        # Replicates share a date or a run, and must not make a batch of it. A subject lies within one label.
        groups, nearest = find_nearest(bool(count_groups(values, labels).max() == 1))
        expected = _compute_match_probabilities(values, labels, groups)
        is_tested = expected < 1
        expected = expected[is_tested]
        excess = ((values[nearest] == values)[is_tested] - expected).sum()
        is_significant = excess > _MIN_Z_SCORE * np.sqrt((expected * (1 - expected)).sum())
        if is_significant and excess >= parameters.min_batch_effect * (1 - expected).sum():
            effects[name] = excess / (1 - expected).sum()
    # Nested columns all have the effect of the finest. Holding out the coarsest hides the others too.
    strong = [name for name in effects if effects[name] >= max(effects.values()) / 2]
    column = min(
        strong, key=lambda name: (references.batches[name].max(), name == "group", name), default=None
    )
    return column, tuple(confounded_columns)


def _compute_match_probabilities(values: Ints, labels: Ints, groups: Ints) -> Floats:
    """Return the fraction of each reference's label, outside its group, that has its value: 1 if none."""

    def count_members(*codes: Ints) -> Ints:
        keys = np.ravel_multi_index(codes, [len(labels)] * len(codes))
        _, cells, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        return sizes[cells]

    counts = count_members(labels) - count_members(labels, groups)
    match_counts = count_members(labels, values) - count_members(labels, values, groups)
    return np.divide(match_counts, counts, out=np.ones(len(labels)), where=counts > 0)


def _merge_pairs(groups: Ints, pairs: Ints) -> Ints:
    """Return codes in which the `groups` of each of `pairs` (n_pairs, 2) of references are one."""
    pair_codes = np.append(np.arange(len(groups)), len(groups) + np.arange(pairs.size) // 2)
    return join_groups(np.append(groups, groups[pairs.ravel()]), pair_codes)[: len(groups)]


def compute_dispersions(index: InvertedIndex, profiles: Profiles, pairs: Ints) -> Floats:
    """Return the intraclass correlation of each pair's counts: 0 for two draws from one library."""
    column_ends = np.searchsorted(index.hashes, profiles.max_hashes[pairs].min(axis=1), side="right")
    sums = np.zeros((3, len(pairs)))
    _sum_dispersions(profiles.offsets, profiles.features, profiles.counts, pairs, column_ends, sums)
    excess, weights, variances = sums
    # The hashes of one fragment are drawn together, which multiplies the variance by their number.
    errors = np.sqrt(variances * profiles.hashes_per_fragment[pairs[:, 0]])
    return np.divide(
        excess, weights, out=np.full(len(pairs), np.inf), where=errors < _MAX_STANDARD_ERROR * weights
    )


@kernel
def _sum_dispersions(
    offsets: Ints, columns: Ints32, counts: Floats32, pairs: Ints, column_ends: Ints, sums: Floats
) -> None:
    """Compare each hash's split between the two samples of a pair with a binomial split."""
    for pair in range(len(pairs)):
        i, j = first_end, second_end = offsets[pairs[pair, 0]], offsets[pairs[pair, 1]]
        first_total = second_total = 0.5
        while first_end < offsets[pairs[pair, 0] + 1] and columns[first_end] < column_ends[pair]:
            first_total, first_end = first_total + counts[first_end], first_end + 1
        while second_end < offsets[pairs[pair, 1] + 1] and columns[second_end] < column_ends[pair]:
            second_total, second_end = second_total + counts[second_end], second_end + 1
        fraction = first_total / (first_total + second_total)
        while i < first_end and j < second_end:
            in_first, in_second = columns[i] <= columns[j], columns[j] <= columns[i]
            count = np.float64(counts[i] * in_first)
            total = count + counts[j] * in_second
            i, j = i + in_first, j + in_second
            if total > 1:
                chi_square = (count - total * fraction) ** 2 / (total * fraction * (1 - fraction))
                weight = min(total - 1, _MAX_HASH_WEIGHT)
                sums[0, pair] += weight * (chi_square - 1) / (total - 1)
                sums[1, pair] += weight
                sums[2, pair] += 2 * weight * weight / (total * (total - 1))


def _project_randomly(index: InvertedIndex, profiles: Profiles) -> Floats32:
    """Return a count sketch of the square roots of each reference's shared hashes, at unit length."""
    # The high bits of a sketched hash are zero, and the low ones uniform.
    buckets = np.append(index.hashes % np.uint64(2 * _DIMENSION_COUNT), np.uint64(0)).astype(np.int16)
    signs = np.where(buckets % 2, np.float32(1), np.float32(-1)) * (np.diff(index.starts) > 1)
    cells = profiles.get_entry_rows() * _DIMENSION_COUNT + (buckets // 2)[profiles.features]
    values = np.sqrt(profiles.counts) * signs[profiles.features]
    points = np.bincount(cells, values, len(profiles) * _DIMENSION_COUNT).reshape(len(profiles), -1)
    return normalize_rows(points.astype(np.float32))


def _find_neighbours(points: Floats32, count: int, groups: Ints) -> tuple[Ints, Floats32]:
    """Return each point's `count` nearest in other `groups`, nearest first, and their cosine distances."""
    shape = len(points), min(count, len(points) - 1)
    neighbours, distances = np.empty(shape, np.int64), np.empty(shape, np.float32)
    for start in range(0, len(points), _BLOCK_SIZE):
        cosines = points[start : start + _BLOCK_SIZE] @ points.T
        rows = np.arange(len(cosines))
        cosines[groups[start + rows, None] == groups] = -np.inf
        for rank in range(shape[1]):
            neighbours[start + rows, rank] = best = cosines.argmax(axis=1)
            distances[start + rows, rank], cosines[rows, best] = 1 - cosines[rows, best], -np.inf
    return neighbours, distances
