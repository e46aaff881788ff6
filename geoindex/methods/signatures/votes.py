"""The nearest reference centroids of a query's centroids, and their votes for the labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, batched, pairwise

import numpy as np

from geoindex.methods.scores import Ranked
from geoindex.methods.signatures.centroids import Centroids
from geoindex.methods.signatures.graph import Graph
from geoindex.runtime.arrays import Bools, Floats, Floats32, Ints
from geoindex.runtime.jit import kernel
from geoindex.runtime.threads import map_ordered

_EXTRA_CANDIDATES = 13
_ROUNDING_TOLERANCE = 1e-4
"""A bound on the float32 error of a search key. Candidates this close are ordered by exact distance."""
_BLOCK_CELLS = 1 << 19
_REFERENCES_PER_BATCH = 32

type Selection = tuple[slice, Bools]
"""Some rows of the query points, and a mask, (n_references,), of the references that they must not match."""


@dataclass(frozen=True)
class Neighbours:
    """For each point, nearest first: (n_points, n_neighbours). Equal distances are in reference order."""

    reference_indices: Ints
    distances: Floats

    def truncate(self, count: int) -> Neighbours:
        return Neighbours(self.reference_indices[:, :count], self.distances[:, :count])


@kernel
def _update_candidates(
    products: Floats32,
    first_row: int,
    half_squared_norms: Floats32,
    reference_indices: Ints,
    holdout_mask: Bools,
    keys: Floats32,
    rows: Ints,
) -> None:
    """Insert a block of centroids into each point's candidates, which are sorted by |c|²/2 - p·c."""
    last = keys.shape[1] - 1
    norms, owners = half_squared_norms[first_row:], reference_indices[first_row:]
    for point in range(len(products)):
        point_products, max_key = products[point], keys[point, last]
        for column in range(len(point_products)):
            key = norms[column] - point_products[column]
            if key < max_key and not holdout_mask[owners[column]]:
                rank = last
                while rank and key < keys[point, rank - 1]:
                    keys[point, rank], rows[point, rank] = keys[point, rank - 1], rows[point, rank - 1]
                    rank -= 1
                keys[point, rank], rows[point, rank] = key, first_row + column
                max_key = keys[point, last]


def _rank_candidates(
    centroids: Centroids, points: Floats32, rows: Ints, keys: Floats32, count: int
) -> Neighbours:
    """Return the `count` nearest of the candidate `rows`. `keys` ascend, and are infinite for padding."""
    count = min(count, int(np.isfinite(keys).sum(axis=1).min(initial=count)))
    is_close = keys <= (keys[:, count - 1 : count] + _ROUNDING_TOLERANCE if count else -np.inf)
    differences = centroids.vectors[rows[is_close]] - points[np.nonzero(is_close)[0]]
    distances = np.full(keys.shape, np.inf)
    distances[is_close] = np.sqrt(np.einsum("ij,ij->i", differences, differences), dtype=np.float64)
    ranked = np.arange(len(points))[:, None], np.lexsort((rows, distances))[:, :count]
    return Neighbours(centroids.reference_indices[rows[ranked]], distances[ranked])


def search_exactly(
    centroids: Centroids, points: Floats32, count: int, selections: Sequence[Selection]
) -> list[Neighbours]:
    """Find the `count` nearest centroids for each selection of `points`, with one pass over the centroids."""
    width = max(min(count + _EXTRA_CANDIDATES, len(centroids.vectors)), 1)
    shapes = [(len(points[selected]), width) for selected, _ in selections]
    candidates = [(np.full(shape, np.inf, np.float32), np.zeros(shape, np.int64)) for shape in shapes]
    step = max(_BLOCK_CELLS // max(len(points), 1), 2048)
    for start in range(0, len(centroids.vectors), step):
        products = points @ centroids.vectors[start : start + step].T
        columns = start, centroids.half_squared_norms, centroids.reference_indices
        for (selected, holdout_mask), (keys, rows) in zip(selections, candidates, strict=True):
            _update_candidates(products[selected], *columns, holdout_mask, keys, rows)
    return [
        _rank_candidates(centroids, points[selected], rows, keys, count)
        for (selected, _), (keys, rows) in zip(selections, candidates, strict=True)
    ]


def search_graph(centroids: Centroids, graph: Graph, points: Floats32, count: int) -> Neighbours | None:
    """Find approximately the `count` nearest centroids. Return None if the graph reaches too few."""
    found = graph.search(points, min(count + _EXTRA_CANDIDATES, len(centroids.vectors)))
    return found and _rank_candidates(centroids, points, found[0], found[1] / np.float32(2), count)


def _sum_votes(neighbours: Neighbours, candidates: Ints, candidate_count: int) -> Floats:
    recipients = candidates[neighbours.reference_indices]
    votes = np.tile(1 / np.arange(1, recipients.shape[1] + 1), len(recipients))
    fractions = np.bincount(recipients.ravel(), votes, candidate_count) / (votes.sum() or 1)
    return fractions.round(12)  # equal sums of fractions must compare equal


def cast_votes(neighbours: Neighbours, candidates: Ints) -> Ranked:
    """Give 1/rank of a vote to `candidates[reference_index]` for each neighbour.

    `candidates`, (n_references,), is each reference's label code or its own index. The values are fractions
    of all the votes, and ties go to the smaller mean distance.
    """
    recipients, candidate_count = candidates[neighbours.reference_indices].ravel(), int(candidates.max()) + 1
    counts = np.bincount(recipients, minlength=candidate_count)
    distance_sums = np.bincount(recipients, neighbours.distances.ravel(), candidate_count)
    mean_distances = np.where(counts, distance_sums / np.maximum(counts, 1), np.inf)
    return Ranked(_sum_votes(neighbours, candidates, candidate_count), mean_distances)


def compute_label_votes(centroids: Centroids, points: Floats32, labels: Ints, neighbour_count: int) -> Floats:
    """Return each label's fraction of the votes of a query's centroids `points`, by exact search."""
    selection = slice(None), np.zeros(len(labels), bool)
    (neighbours,) = search_exactly(centroids, points, neighbour_count, [selection])
    return _sum_votes(neighbours, labels, int(labels.max()) + 1)


def compute_held_out_votes(
    centroids: Centroids,
    labels: Ints,
    trials: Sequence[tuple[int, Ints]],
    neighbour_count: int,
    threads: int,
) -> Floats:
    """Return `compute_label_votes` for references used as queries: (n_trials, n_labels).

    A trial is the index of a reference, and the indices of all the references that are held out for it,
    itself included. Trials of one reference share their distances. A reference without reads gets zeros.
    """
    trials_by_reference: dict[int, list[int]] = {}
    for trial_index, (reference_index, _) in enumerate(trials):
        trials_by_reference.setdefault(reference_index, []).append(trial_index)
    votes = np.zeros((len(trials), int(labels.max()) + 1))

    def vote_in_batch(reference_indices: Sequence[int]) -> None:
        blocks = [centroids.vectors[centroids.get_rows(index)] for index in reference_indices]
        bounds = pairwise(accumulate(map(len, blocks), initial=0))
        selections = {}
        for reference_index, (start, stop) in zip(reference_indices, bounds, strict=True):
            for trial_index in trials_by_reference[reference_index]:
                holdout_mask = np.zeros(len(labels), bool)
                holdout_mask[trials[trial_index][1]] = True
                selections[trial_index] = slice(start, stop), holdout_mask
        results = search_exactly(centroids, np.concatenate(blocks), neighbour_count, [*selections.values()])
        votes[list(selections)] = [_sum_votes(neighbours, labels, votes.shape[1]) for neighbours in results]

    if len(centroids.vectors):
        list(
            map_ordered(
                vote_in_batch, batched(trials_by_reference, _REFERENCES_PER_BATCH, strict=False), threads
            )
        )
    return votes
