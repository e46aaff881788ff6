"""Distances between samples and the references. Nothing here is fitted with labels."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from geoindex.encode.sample import MAX_HASH
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.combined.profiles import Profiles, list_entries
from geoindex.runtime.arrays import Bools, Floats, Floats32, Hashes, Ints, Ints32, allocate_aligned_zeros
from geoindex.runtime.disk_arrays import make_readonly_view
from geoindex.runtime.intrinsics import TypedEmitter, prefetch
from geoindex.runtime.jit import kernel

DISTANCE_NAMES = ("fourth_root", "square_root", "scaled", "coabundance")
"""The first three are cosine distances of transformed counts. The last is a squared Euclidean distance."""
FOURTH_ROOT, SQUARE_ROOT, SCALED, COABUNDANCE = range(4)
_LANE_COUNT = 16
"""Samples that share one pass over the index."""
_TILE_SIZE = 64
_ASSIGNMENT_BLOCK_SIZE = 256


@dataclass(frozen=True)
class InvertedIndex:
    """Column c is `hashes[c]`, and has the entries `starts[c]:starts[c + 1]`.

    Hashes that no reference has share one more, empty column. A hash that only one sample has is most often a
    sequencing error, and is left out of that sample's norm.
    """

    hashes: Hashes
    starts: Ints
    reference_indices: Ints32
    weights: Floats32
    """(n_entries,): the fourth root of the count."""
    precisions: Floats32
    """(n_columns + 1,): each column's weight in the `scaled` cosine."""
    squares: Floats32
    """(4, n_references): the squared norms for the three cosines, then the total counts."""

    @property
    def reference_count(self) -> int:
        return self.squares.shape[1]

    def find_columns(self, hashes: Hashes) -> Ints32:
        columns = np.searchsorted(self.hashes, hashes).astype(np.int32)
        if len(self.hashes):
            columns[self.hashes.take(columns, mode="clip") != hashes] = len(self.hashes)
        return columns

    def map_to_columns(self, profiles: Profiles) -> Profiles:
        return replace(profiles, features=self.find_columns(profiles.features))

    def get_counts(self, entries: Ints) -> Floats32:
        return np.square(np.square(self.weights[entries])).round()

    def sum_squares(self, column_count: int) -> Floats32:
        """Return `squares` over the first `column_count` columns."""
        squares = np.zeros(self.squares.shape)
        _add_reference_squares(
            self.starts[: column_count + 1], self.reference_indices, self.weights, self.precisions, squares
        )
        return squares.astype(np.float32)

    def project(self, profiles: Profiles) -> Floats32:
        """Return the dot products with each reference over the root of its `squares`.

        The shape is (4, n_samples, n_references). The last product is that of the square roots again. Only
        the hashes up to a sample's `max_hash` count.
        """
        projections = np.empty((4, len(profiles), self.reference_count), np.float32)
        shape = 2, self.reference_count, 3 * _LANE_COUNT
        sums = allocate_aligned_zeros(math.prod(shape), np.float32).reshape(shape)
        column_counts = np.searchsorted(self.hashes, profiles.max_hashes, side="right")
        for column_count in np.unique(column_counts).tolist():
            squares = self.squares if column_count == len(self.hashes) else self.sum_squares(column_count)
            scales = np.reciprocal(np.sqrt(squares + np.float32(1e-12)))
            all_rows = np.flatnonzero(column_counts == column_count)
            for rows in np.split(all_rows, range(_LANE_COUNT, len(all_rows), _LANE_COUNT)):
                block = profiles.select_samples(rows)
                entries = np.arange(len(block.counts))
                keys = np.sort(block.features.astype(np.int64) << 32 | entries)  # quicker than argsort
                order = keys & 2**32 - 1
                sums.fill(0)
                _add_products(
                    *(self.starts, self.reference_indices, self.weights, self.precisions),
                    *(keys >> 32, block.get_entry_rows()[order], block.counts[order]),
                    *(np.zeros(_LANE_COUNT, np.float32), sums[0], sums[1]),
                )
                _divide_by_norms(sums[0], sums[1], scales, rows, projections)
        return projections

    def sum_shared(self, profiles: Profiles, rows: Ints, holdout_mask: Bools) -> Floats:
        """Return sums over the hashes of the samples `rows` that a reference outside `holdout_mask` has.

        The shape is (4, n_rows): the squared norms for the three cosines, then the number of hashes.
        """
        sums = np.zeros((4, len(rows)))
        index = self.starts, self.reference_indices, self.precisions
        _add_shared(*index, profiles.offsets, profiles.features, profiles.counts, rows, holdout_mask, sums)
        return sums


def build_inverted_index(profiles: Profiles, parameters: Parameters) -> tuple[InvertedIndex, Profiles]:
    """Return the index of `profiles`, and `profiles` with its columns as features."""
    from scipy.sparse import csr_array

    hashes, columns = np.unique(profiles.features, return_inverse=True)
    profiles, shape = replace(profiles, features=columns.astype(np.int32)), (len(profiles), len(hashes) + 1)
    roots = np.sqrt(np.sqrt(profiles.counts))
    matrix = csr_array((roots, profiles.features, profiles.offsets), shape).tocsc()
    arrays = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data
    starts, reference_indices, weights = map(make_readonly_view, arrays)
    precisions = make_readonly_view(np.ones(shape[1], np.float32))
    index = InvertedIndex(
        hashes, starts, reference_indices, weights, precisions, np.empty((4, shape[0]), "f")
    )

    squared_norms = np.maximum(index.sum_squares(len(hashes))[FOURTH_ROOT], 1)
    unit_roots = roots / np.repeat(np.sqrt(squared_norms), np.diff(profiles.offsets))
    means, mean_squares = (np.bincount(columns, x, shape[1]) / shape[0] for x in (unit_roots, unit_roots**2))
    variances, is_shared = np.maximum(mean_squares - means**2, 0), np.diff(index.starts) > 1
    mean_variance = max(variances[is_shared].sum() / max(is_shared.sum(), 1), variances.mean() / 100, 1e-12)
    precisions = (1 / (variances / mean_variance + parameters.variance_offset)).astype(np.float32)
    index = replace(index, precisions=make_readonly_view(precisions))
    return replace(index, squares=index.sum_squares(len(hashes))), profiles


@kernel
def _add_reference_squares(
    starts: Ints, reference_indices: Ints32, weights: Floats32, precisions: Floats32, squares: Floats
) -> None:
    for column in range(len(starts) - 1):
        is_shared = starts[column + 1] - starts[column] > 1
        for entry in range(starts[column], starts[column + 1]):
            reference, square = reference_indices[entry], np.float64(weights[entry]) ** 2
            squares[FOURTH_ROOT, reference] += is_shared * square
            squares[SQUARE_ROOT, reference] += is_shared * square * square
            squares[SCALED, reference] += is_shared * square * precisions[column]
            squares[3, reference] += square * square


@intrinsic
def _add_lane_products(
    typing: Any, sums: Any, row: Any, roots: Any, weight: Any, precision: Any
) -> TypedEmitter:
    """With `p = weight * roots`, add `p`, `p * p` and `p * precision` to the thirds of `sums[row]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector_type = ir.VectorType(ir.FloatType(), _LANE_COUNT)
        first_lane = ir.VectorType(ir.IntType(32), _LANE_COUNT)(None)
        sum_vectors, root_vector = (
            builder.bitcast(context.make_array(kind)(context, builder, array).data, vector_type.as_pointer())
            for kind, array in ((sums, values[0]), (roots, values[2]))
        )
        weights, precisions = (
            builder.shuffle_vector(vector, vector, first_lane)
            for vector in (
                builder.insert_element(vector_type(None), x, ir.IntType(32)(0)) for x in values[3:]
            )
        )
        products = builder.fmul(builder.load(root_vector, align=4), weights)
        terms = products, builder.fmul(products, products), builder.fmul(products, precisions)
        for third, term in enumerate(terms):
            offset = builder.add(builder.mul(values[1], values[1].type(3)), values[1].type(third))
            pointer = builder.gep(sum_vectors, [offset])
            builder.store(builder.fadd(builder.load(pointer, align=4), term), pointer, align=4)

    return types.void(sums, types.int64, roots, types.float32, types.float32), emit


@kernel
def _add_products(
    starts: Ints,
    reference_indices: Ints32,
    weights: Floats32,
    precisions: Floats32,
    columns: Ints,
    lanes: Ints,
    counts: Floats32,
    roots: Floats32,
    products: Floats32,
    private_squares: Floats32,
) -> None:
    """`columns` ascend. A reference's private hash joins its norm for each sample that has that hash too."""
    first, last = 0, len(columns) - 1
    for position in range(len(columns)):
        column = columns[position]
        roots[lanes[position]] = np.sqrt(np.sqrt(counts[position]))
        if position < last and columns[position + 1] == column:
            continue
        prefetch(starts, columns[min(position + 16, last)])
        upcoming = starts[columns[min(position + 6, last)]]
        prefetch(reference_indices, upcoming)
        prefetch(weights, upcoming)
        start, end, precision = starts[column], starts[column + 1], precisions[column]
        for entry in range(np.uint64(start), np.uint64(end)):
            _add_lane_products(products, reference_indices[entry], roots, weights[entry], precision)
        for member in range(first, position + 1):
            lane = lanes[member]
            roots[lane] = 0
            if end - start == 1:
                reference, square = reference_indices[start], weights[start] * weights[start]
                private_squares[reference, lane] += square
                private_squares[reference, _LANE_COUNT + lane] += square * square
                private_squares[reference, 2 * _LANE_COUNT + lane] += square * precision
        first = position + 1


@kernel
def _divide_by_norms(
    products: Floats32, private_squares: Floats32, scales: Floats32, rows: Ints, projections: Floats32
) -> None:
    """`scales` are the reciprocal roots of the references' squares. Each tile stays in the cache."""
    for first in range(0, len(products), _TILE_SIZE):
        references = np.uint64(first), np.uint64(min(first + _TILE_SIZE, len(products)))
        for lane in range(len(rows)):
            for kind in range(4):
                cell, row = (
                    np.uint64((SQUARE_ROOT if kind == 3 else kind) * _LANE_COUNT + lane),
                    np.uint64(rows[lane]),
                )
                for reference in range(*references):
                    value = products[reference, cell] * scales[kind, reference]
                    if kind < 3 and private_squares[reference, cell]:
                        square = np.float32(1) / (scales[kind, reference] * scales[kind, reference])
                        value = products[reference, cell] / np.sqrt(square + private_squares[reference, cell])
                    projections[kind, row, reference] = value


@kernel
def _add_shared(
    starts: Ints,
    reference_indices: Ints32,
    precisions: Floats32,
    offsets: Ints,
    columns: Ints32,
    counts: Floats32,
    rows: Ints,
    holdout_mask: Bools,
    sums: Floats,
) -> None:
    for number, row in enumerate(rows):
        last = offsets[row + 1] - 1
        for position in range(offsets[row], last + 1):
            prefetch(starts, np.int64(columns[min(position + 16, last)]))
            prefetch(reference_indices, starts[columns[min(position + 6, last)]])
            column = columns[position]
            entry, end = starts[column], starts[column + 1]
            while entry < end and holdout_mask[reference_indices[entry]]:
                entry += 1
            if entry < end:
                square = np.sqrt(counts[position])
                sums[FOURTH_ROOT, number] += square
                sums[SQUARE_ROOT, number] += counts[position]
                sums[SCALED, number] += square * precisions[column]
                sums[3, number] += 1


@dataclass(frozen=True)
class Coabundance:
    """Groups of hashes whose counts rise and fall together, as the k-mers of one species do."""

    groups: Ints32
    """(n_columns + 1,): each column's group, or n_groups if it has none."""
    weights: Floats
    """(n_groups,), with sum 1. They grow with a group's size, so that splitting a species has no effect."""
    mean_logs: Floats

    def compute_abundances(self, profiles: Profiles, hashes: Hashes) -> Floats:
        """Return (n_samples, n_groups): the mean count of a group's hashes over that of all grouped hashes.

        It is NaN for a group without a hash up to the sample's `max_hash`. `hashes` are those of the columns.
        """
        width = len(self.weights) + 1
        cells = profiles.get_entry_rows() * width + self.groups[profiles.features]
        totals = np.bincount(cells, profiles.counts, len(profiles) * width).reshape(-1, width)[:, :-1]
        ends, inverse = np.unique(np.searchsorted(hashes, profiles.max_hashes, "right"), return_inverse=True)
        sizes = np.array([np.bincount(self.groups[:end], minlength=width)[:-1] for end in ends])[inverse]
        scales = sizes.sum(axis=1, keepdims=True) / np.maximum(totals.sum(axis=1, keepdims=True), 1)
        return totals / np.where(sizes, sizes, np.nan) * scales

    def compute_log_ratios(self, abundances: Floats, parameters: Parameters) -> Floats:
        """Return the weighted, centred log ratios. A group that is NaN counts as average."""
        ratios = np.nan_to_num(np.log1p(abundances / parameters.detection_limit) - self.mean_logs)
        return (ratios - (ratios * self.weights).sum(axis=1, keepdims=True)) * np.sqrt(self.weights)


def _fit_coabundance(
    index: InvertedIndex, profiles: Profiles, parameters: Parameters
) -> tuple[Coabundance, Floats]:
    """Return the model, and the references' log ratios."""
    prevalences = np.diff(index.starts)
    shared = np.flatnonzero(prevalences > 1)
    by_prevalence = shared[np.argsort(-prevalences[shared], kind="stable")]
    columns = np.sort(by_prevalence[: parameters.coabundance_hash_count])
    _, assignments, sizes = np.unique(
        _cluster_columns(index, columns, parameters), return_inverse=True, return_counts=True
    )
    groups = np.full(len(prevalences), len(sizes), np.int32)
    groups[columns] = assignments
    abundances = Coabundance(groups, np.ones(len(sizes)), np.zeros(len(sizes))).compute_abundances(
        profiles, index.hashes
    )
    weights = sizes * np.minimum(np.nanmean(abundances, axis=0), 1)
    mean_logs = np.nanmean(np.log1p(abundances / parameters.detection_limit), axis=0)
    model = Coabundance(groups, weights / weights.sum(), mean_logs)
    return model, model.compute_log_ratios(abundances, parameters)


def _cluster_columns(index: InvertedIndex, columns: Ints, parameters: Parameters) -> Ints:
    """Hard EM on a mixture of multinomials over the references. Only the last step needs every column."""
    if not len(columns):
        return columns
    starts, entries = list_entries(index.starts, columns)
    references, counts = index.reference_indices[entries], index.get_counts(entries)
    group_count = min(parameters.coabundance_group_count, len(columns))

    def sum_by_group(assignments: Ints) -> Floats:
        """Return (n_references, n_groups) for the last columns: the largest hashes are a uniform sample."""
        last_starts = starts[-len(assignments) - 1 :]
        cells = np.repeat(assignments, np.diff(last_starts)) + references[last_starts[0] :] * group_count
        totals = np.bincount(cells, counts[last_starts[0] :], index.reference_count * group_count)
        return np.asarray(totals, np.float64).reshape(-1, group_count)

    training_count = min(parameters.coabundance_training_hash_count, len(columns))
    mean = sum_by_group(np.zeros(training_count, np.int64))[:, :1] + 1e-3
    mean /= mean.sum()
    totals = sum_by_group(assignments := np.arange(group_count))
    totals += parameters.coabundance_seed_smoothing * mean * totals.sum(axis=0)
    for count in [training_count] * parameters.coabundance_iteration_count + [len(columns)]:
        totals += parameters.coabundance_prior_count * mean
        log_fractions = np.log((totals / totals.sum(axis=0)).astype(np.float32))
        log_sizes = np.log(np.bincount(assignments, minlength=group_count) + 0.1).astype(np.float32)
        assignments = np.empty(count, np.int64)
        for first in range(0, count, _ASSIGNMENT_BLOCK_SIZE):
            block = assignments[first : first + _ASSIGNMENT_BLOCK_SIZE]
            scores = np.tile(log_sizes, (len(block), 1))
            _add_log_likelihoods(starts[first - count - 1 :], references, counts, log_fractions, scores)
            scores.argmax(axis=1, out=block)
        totals = sum_by_group(assignments[-training_count:])
    return assignments


@kernel
def _add_log_likelihoods(
    starts: Ints, reference_indices: Ints32, counts: Floats32, log_fractions: Floats32, scores: Floats32
) -> None:
    """Add to `scores[hash, group]` the log likelihood of the hash's counts under the group's fractions."""
    for row in range(len(scores)):
        for entry in range(starts[row], starts[row + 1]):
            reference, count = np.uint32(reference_indices[entry]), counts[entry]
            for group in range(scores.shape[1]):
                scores[row, group] += count * log_fractions[reference, group]


class Comparison(NamedTuple):
    """What does not depend on which references are held out."""

    profiles: Profiles
    totals: Floats
    projections: Floats32
    """(4, n_samples, n_references): those of `InvertedIndex.project`, then the co-abundance distances."""
    similarities: Floats32
    """(n_samples, n_references): Bhattacharyya coefficients."""


class Distances(NamedTuple):
    values: Floats32
    """(n_distances, n_samples, n_references), in the order of DISTANCE_NAMES."""
    containments: Floats
    """(n_samples,): the fraction of the counts that lies in hashes of a visible reference."""
    novelties: Floats
    """(n_samples,): one less that fraction, with each hash's first occurrence nearly left out."""


@dataclass(frozen=True)
class FeatureSpace:
    index: InvertedIndex
    coabundance: Coabundance
    log_ratios: Floats32
    """(n_references, n_groups)"""

    def compare(
        self, profiles: Profiles, parameters: Parameters, dtype: type = np.float64, is_symmetric: bool = False
    ) -> Comparison:
        """Compare `profiles`, whose features are columns, with the references.

        BLAS rounds differently for each number of rows. With the default `dtype`, float32 results hide that.
        With `is_symmetric`, the references' norms are not cut to a coarser sample's hash range.
        """
        uncut = replace(profiles, max_hashes=np.full_like(profiles.max_hashes, MAX_HASH))
        projections, totals = (
            self.index.project(uncut if is_symmetric else profiles),
            profiles.compute_totals(),
        )
        similarities = compute_similarities(projections, totals)
        projections[COABUNDANCE] = 0
        if not self.log_ratios.size:
            return Comparison(profiles, totals, projections, similarities)
        abundances = self.coabundance.compute_abundances(profiles, self.index.hashes)
        log_ratios: NDArray[Any] = self.coabundance.compute_log_ratios(abundances, parameters).astype(dtype)
        distances = -2 * log_ratios @ self.log_ratios.astype(dtype, copy=False).T
        distances += np.einsum("ij,ij->i", self.log_ratios, self.log_ratios, dtype=dtype)
        distances += np.square(log_ratios).sum(axis=1, keepdims=True)
        np.maximum(distances, 0, out=projections[COABUNDANCE], casting="same_kind")
        return Comparison(profiles, totals, projections, similarities)

    def compute_distances(
        self, comparison: Comparison, rows: Ints, holdout_mask: Bools, parameters: Parameters
    ) -> Distances:
        """Return the distances of the samples `rows`, as if the references in `holdout_mask` were absent."""
        shared = self.index.sum_shared(comparison.profiles, rows, holdout_mask)
        values = convert_to_distances(comparison.projections.take(rows, axis=1), shared[:3])
        totals, discount = np.maximum(comparison.totals[rows], 1), 1 - parameters.first_occurrence_weight
        hash_counts = comparison.profiles.offsets[rows + 1] - comparison.profiles.offsets[rows]
        fractions = (shared[SQUARE_ROOT] - discount * shared[3]) / (totals - discount * hash_counts)
        return Distances(values, shared[SQUARE_ROOT] / totals, np.maximum(1 - fractions, 0))


def compute_similarities(projections: Floats32, totals: Floats) -> Floats32:
    """Return Bhattacharyya coefficients, from the result of `InvertedIndex.project` and the total counts."""
    return np.minimum(projections[3] / np.sqrt(np.maximum(totals, 1), dtype=np.float32)[:, None], 1)


def convert_to_distances(projections: Floats32, squared_norms: Floats | Floats32) -> Floats32:
    """Turn `Comparison.projections` into distances in place. `squared_norms` has shape (3, n_samples)."""
    cosines = projections[:COABUNDANCE]
    cosines /= -np.sqrt(np.maximum(squared_norms, 1e-12), dtype=np.float32)[:, :, None]
    cosines += 1
    np.maximum(cosines, 0, out=cosines)
    return projections


def fit_feature_space(profiles: Profiles, parameters: Parameters) -> tuple[FeatureSpace, Profiles]:
    """Return the space of the references' `profiles`, and those with its columns as features."""
    index, profiles = build_inverted_index(profiles, parameters)
    coabundance, log_ratios = _fit_coabundance(index, profiles, parameters)
    return FeatureSpace(index, coabundance, log_ratios.astype(np.float32)), profiles
