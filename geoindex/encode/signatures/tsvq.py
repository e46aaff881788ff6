"""Tree-structured vector quantisation: k-means of sparse unit vectors, then k-means within each cluster.

One vector operation per entry gives a row's products with 16 centroids.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from geoindex.encode.hashing import SEED
from geoindex.encode.sample import Level, Tree
from geoindex.encode.signatures.counting import SparseRowMatrix
from geoindex.runtime.arrays import Floats, Floats32, Ints, allocate_aligned_zeros
from geoindex.runtime.intrinsics import LANES, add_lanes, add_scaled_row, prefetch, store_lanes, zero_lanes
from geoindex.runtime.jit import inlined, kernel
from geoindex.runtime.threads import map_ordered
from geoindex.settings import Settings

INITIALIZATION_COUNT = 4

_SEEDING_ROWS, _RESEEDING_ROWS, _TRAINING_ROWS = 16, 96, 200
"""Rows per centroid that the first initialisation, the later ones, and the iterations see."""
_MIN_SEEDING_ROWS = 96
"""In all, which matters at a low order."""
_MAX_ITERATIONS = 10
_MIN_MOVED_FRACTION, _MIN_INERTIA_GAIN = 1 / 30, 0.002
"""Iteration stops when fewer rows than this move, or the inertia falls by less than this fraction."""
_MAX_ONLINE_UPDATE_SIZE = 40
"""The centroid of a smaller cluster is updated after each move, and that of a larger one after the pass."""
_DISTANCE_TOLERANCE = np.float32(1e-5)
"""Squared distances below this are rounding errors."""
_SIZE_EXPONENT = 0.05
"""Weights inertia by cluster size, since balanced clusters leave less inertia at the next level of a tree."""


class Clustering(NamedTuple):
    """`labels` has shape (n_rows,), `sums` (n_clusters, n_columns) and `sizes` (n_clusters,)."""

    labels: Ints
    sums: Floats
    sizes: Ints


class _Workspace(NamedTuple):
    """`table` holds, for each block of 16 centroids, their 16 values in each column."""

    table: Floats32
    squared_norms: Floats
    join_weights: Floats
    leave_weights: Floats
    products: Floats32
    candidates: Ints


@inlined
def _prefetch_row(rows: SparseRowMatrix, row: int) -> None:
    """Entries are stored in read order, but rows are visited in random order."""
    for i in range(rows.starts[row], min(rows.ends[row], rows.starts[row] + 256), 16):
        prefetch(rows.values, i)
        prefetch(rows.columns, i)


@inlined
def _compute_products(rows: SparseRowMatrix, row: int, table: Floats32, out: Floats32) -> None:
    """Write the dot products of a row with 16 centroids. Four accumulators hide the latency of an add."""
    columns, values, position, end = rows.columns, rows.values, rows.starts[row], rows.ends[row]
    a = b = c = d = zero_lanes()
    while position + 4 <= end:
        a = add_scaled_row(a, table, LANES * columns[uint64(position)], values[uint64(position)])
        b = add_scaled_row(b, table, LANES * columns[uint64(position + 1)], values[uint64(position + 1)])
        c = add_scaled_row(c, table, LANES * columns[uint64(position + 2)], values[uint64(position + 2)])
        d = add_scaled_row(d, table, LANES * columns[uint64(position + 3)], values[uint64(position + 3)])
        position += 4
    for i in range(position, end):
        a = add_scaled_row(a, table, LANES * columns[uint64(i)], values[uint64(i)])
    store_lanes(out, 0, add_lanes(add_lanes(a, b), add_lanes(c, d)))


@inlined
def _write_lane(rows: SparseRowMatrix, row: int, table: Floats32, lane: int, scale: float) -> None:
    for i in range(uint64(rows.starts[row]), uint64(rows.ends[row])):
        table[uint64(LANES * rows.columns[i] + lane)] = rows.values[i] * scale


@kernel
def _choose_seeds(
    rows: SparseRowMatrix,
    uniform_draws: Floats,
    workspace: _Workspace,
    trial_distances: Floats32,
    distances: Floats32,
    labels: Ints,
) -> int:
    """Greedy k-means++ with 16 candidates at a time. Label the first rows, and return the seed count."""
    row_count, total = len(distances), len(distances) * np.float64(distances[0])
    table, candidates, potentials = workspace.table, workspace.candidates, workspace.squared_norms
    for seed in range(len(uniform_draws)):
        if total == 0:
            return seed
        row, cumulative = 0, np.float64(distances[0])
        for lane in range(LANES):
            while cumulative <= uniform_draws[seed, lane] * total and row < row_count - 1:
                row += 1
                cumulative += distances[row]
            candidates[lane], potentials[lane] = row, 0
            _write_lane(rows, row, table, lane, rows.scales[row])
        for row in range(row_count):
            trial, scale = trial_distances[row], rows.scales[row]
            _compute_products(rows, row, table, trial)
            max_distance = distances[row] if scale else np.float32(0)
            for lane in range(LANES):
                distance = np.float32(2) - (scale + scale) * trial[lane]
                trial[lane] = min(distance if distance > _DISTANCE_TOLERANCE else np.float32(0), max_distance)
            for lane in range(LANES):
                potentials[lane] += trial[lane]
        best = 0
        for lane in range(LANES):
            best = lane if potentials[lane] < potentials[best] else best
            _write_lane(rows, candidates[lane], table, lane, 0.0)
        total = potentials[best]
        for row in range(row_count):
            if trial_distances[row, best] < distances[row]:
                distances[row], labels[row] = trial_distances[row, best], seed
    return len(uniform_draws)


@inlined
def _add_row(rows: SparseRowMatrix, row: int, sign: int, cluster: int, sums: Floats, sizes: Ints) -> None:
    total, scale = sums[cluster], sign * np.float64(rows.scales[row])
    for i in range(uint64(rows.starts[row]), uint64(rows.ends[row])):
        total[rows.columns[i]] += scale * rows.values[i]
    sizes[cluster] += sign


@kernel
def accumulate_rows(rows: SparseRowMatrix, labels: Ints, sums: Floats, sizes: Ints) -> None:
    """Add the first `len(labels)` rows to their clusters' `sums` and `sizes`."""
    for row in range(len(labels)):
        _prefetch_row(rows, min(row + 2, len(labels) - 1))
        _add_row(rows, row, 1, labels[row], sums, sizes)


@inlined
def _update_centroid(cluster: int, sums: Floats, sizes: Ints, workspace: _Workspace) -> None:
    size, column_count, squared_norm = max(sizes[cluster], 1), sums.shape[1], 0.0
    offset, weight = (cluster // LANES) * LANES * column_count + cluster % LANES, 1 / size
    for column in range(column_count):
        workspace.table[uint64(offset + LANES * column)] = value = sums[cluster, column] * weight
        squared_norm += value * value
    workspace.squared_norms[cluster] = squared_norm
    workspace.join_weights[cluster] = size / (size + 1)
    workspace.leave_weights[cluster] = size / max(size - 1, 1)


@kernel
def _reassign_rows(
    rows: SparseRowMatrix, first_row: int, labels: Ints, sums: Floats, sizes: Ints, workspace: _Workspace
) -> int:
    """Assign the rows from `first_row` to `len(labels)` once, and return how many moved.

    Distances are weighted as in Hartigan's method: in many dimensions a row pulls a small cluster's
    centroid so close that Lloyd's method never lets it leave.
    """
    cluster_count, column_count = sums.shape
    for cluster in range(cluster_count):
        _update_centroid(cluster, sums, sizes, workspace)
    moved_count = 0
    for row in range(first_row, len(labels)):
        _prefetch_row(rows, min(row + 2, len(labels) - 1))
        current, best, min_cost = labels[row], 0, np.inf
        for first in range(0, cluster_count, LANES):
            _compute_products(rows, row, workspace.table[first * column_count :], workspace.products)
            for cluster in range(first, min(first + LANES, cluster_count)):
                product = rows.scales[row] * workspace.products[cluster - first]
                weights = workspace.leave_weights if cluster == current else workspace.join_weights
                cost = (1 + workspace.squared_norms[cluster] - 2 * product) * weights[cluster]
                best, min_cost = (cluster, cost) if cost < min_cost else (best, min_cost)
        if best != current and (current < 0 or sizes[current] > 1):
            labels[row], moved_count = best, moved_count + 1
            for cluster, sign in ((current, -1), (best, 1)):
                if cluster >= 0:
                    _add_row(rows, row, sign, cluster, sums, sizes)
                    if sizes[cluster] < _MAX_ONLINE_UPDATE_SIZE:
                        _update_centroid(cluster, sums, sizes, workspace)
    return moved_count


def _compute_inertias(sums: Floats, sizes: Ints) -> Floats:
    """Return each cluster's sum of squared distances from its centroid."""
    return sizes - np.einsum("ij,ij->i", sums, sums) / np.maximum(sizes, 1)


def _explains_variance(sums: Floats, sizes: Ints, min_fraction: float) -> bool:
    """Return True if clusters are tight, as those of amplicons are. Only then do local optima differ much."""
    total_inertia = _compute_inertias(sums.sum(axis=0, keepdims=True), sizes.sum(keepdims=True))[0]
    return _compute_inertias(sums, sizes).sum() <= (1 - min_fraction) * total_inertia


def _train_clusters(
    rows: SparseRowMatrix, column_count: int, uniform_draws: Floats, workspace: _Workspace, seeding_rows: int
) -> Clustering:
    """Cluster a prefix of `rows`, after seeding on `seeding_rows` per centroid. Other rows get label -1."""
    training_count = min(len(rows.starts), _TRAINING_ROWS * len(uniform_draws))
    seeding_count = min(max(seeding_rows * len(uniform_draws), _MIN_SEEDING_ROWS), training_count)
    labels, distances = np.full(len(rows.starts), -1), np.full(seeding_count, 8, np.float32)
    trial_distances = np.empty((seeding_count, LANES), np.float32)
    workspace.table[:] = 0
    cluster_count = _choose_seeds(rows, uniform_draws, workspace, trial_distances, distances, labels)
    sums, sizes = np.zeros((cluster_count, column_count)), np.zeros(cluster_count, np.int64)
    accumulate_rows(rows, labels[:seeding_count], sums, sizes)
    inertia = np.inf
    # With no more rows than clusters, each distinct row is a seed.
    for _ in range(_MAX_ITERATIONS if training_count > len(uniform_draws) else 0):
        moved_count = _reassign_rows(rows, 0, labels[:training_count], sums, sizes, workspace)
        previous_inertia, inertia = inertia, _compute_inertias(sums, sizes).sum()
        if (
            moved_count <= _MIN_MOVED_FRACTION * training_count
            or inertia > (1 - _MIN_INERTIA_GAIN) * previous_inertia
        ):
            break
    return Clustering(labels, sums, sizes)


def cluster_rows(
    rows: SparseRowMatrix, column_count: int, uniform_draws: Floats, min_explained_variance: float
) -> Clustering:
    """Run k-means. `rows` must be in random order, since training sees only a prefix.

    `uniform_draws` has shape (INITIALIZATION_COUNT, n_clusters, 16) and ascends along its last axis. The
    later initialisations are tried only if the first explains `min_explained_variance`.
    """
    cluster_count = uniform_draws.shape[1]
    lane_count = -(-cluster_count // LANES) * LANES
    workspace = _Workspace(
        allocate_aligned_zeros(lane_count * column_count, np.float32),
        np.zeros(lane_count),
        np.zeros(lane_count),
        np.zeros(lane_count),
        np.zeros(LANES, np.float32),
        np.zeros(LANES, np.int64),
    )
    _, sums, sizes = best = _train_clusters(rows, column_count, uniform_draws[0], workspace, _SEEDING_ROWS)
    training_count = int(sizes.sum())
    if training_count > cluster_count and (
        len(sizes) < cluster_count or _explains_variance(sums, sizes, min_explained_variance)
    ):
        others = (
            _train_clusters(rows, column_count, draws, workspace, _RESEEDING_ROWS)
            for draws in uniform_draws[1:]
        )
        best = min(
            best,
            *others,
            key=lambda trial: _compute_inertias(trial.sums, trial.sizes) @ trial.sizes**_SIZE_EXPONENT,
        )
    if training_count < len(best.labels):
        _reassign_rows(rows, training_count, *best, workspace)
    return best


_MIN_EXPLAINED_VARIANCE, _MIN_ROOT_EXPLAINED_VARIANCE = 0.3, 0.1
"""Thresholds for more k-means initialisations. At the root they cost a tenth, and all levels gain."""


def _make_level(sums: Floats, sizes: Ints, parents: Ints) -> Level:
    return Level((sums / sizes[:, None]).astype(np.float32), sizes, parents)


def grow_tree(rows: SparseRowMatrix, settings: Settings, threads: int) -> Tree:
    """A cluster that cannot be split is its own only child, so every level covers every row."""
    row_count, column_count = len(rows.starts), settings.dimensions
    if not row_count:
        return ()
    uniform_draws = np.sort(
        np.random.RandomState(SEED).random_sample((INITIALIZATION_COUNT, settings.order, LANES))
    )
    levels: list[Level] = []

    def split_node(members: Ints) -> tuple[list[Ints], Floats, Ints]:
        min_explained_variance = _MIN_EXPLAINED_VARIANCE if levels else _MIN_ROOT_EXPLAINED_VARIANCE
        labels, sums, sizes = cluster_rows(
            rows.take(members), column_count, uniform_draws, min_explained_variance
        )
        clusters = np.flatnonzero(sizes)
        return [members[labels == cluster] for cluster in clusters], sums[clusters], sizes[clusters]

    nodes = [np.arange(row_count)]
    for _ in range(settings.depth - 1):
        children, sums, sizes = zip(*map_ordered(split_node, nodes, threads), strict=True)
        parents = np.repeat(np.arange(len(nodes)), [len(siblings) for siblings in children])
        levels.append(_make_level(np.concatenate(sums), np.concatenate(sizes), parents))
        nodes = [node for siblings in children for node in siblings]
    total = np.zeros((1, column_count))
    if levels:
        total[0] = (levels[0].centroids * levels[0].sizes[:, None]).sum(axis=0)
    else:
        accumulate_rows(rows, np.zeros(row_count, np.int64), total, np.zeros(1, np.int64))
    return (_make_level(total, np.array([row_count]), np.array([-1])), *levels)
