"""Votes of a query's centroids for the references that own their nearest centroids."""

from collections.abc import Sequence
from itertools import accumulate, batched, pairwise

import numpy as np

from geoindex.methods.scores import Ranked
from geoindex.methods.signatures.centroids import Centroids
from geoindex.methods.signatures.search import Neighbours, search_exactly
from geoindex.runtime.arrays import Floats, Floats32, Ints
from geoindex.runtime.threads import map_ordered

_REFERENCES_PER_BATCH = 32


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
