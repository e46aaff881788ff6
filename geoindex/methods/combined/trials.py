"""Scoring references as if they, their batch, their neighbours or their whole label were not in the index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from geoindex.methods.combined.features import FOURTH_ROOT, Comparison, FeatureSpace
from geoindex.methods.combined.groups import Groups, count_groups
from geoindex.methods.combined.learners import Block, Evidence, Learners
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.combined.profiles import Profiles, downsample_profiles
from geoindex.methods.references import References
from geoindex.methods.signatures.centroids import Centroids
from geoindex.methods.signatures.votes import compute_held_out_votes
from geoindex.runtime.arrays import Bools, Floats, Floats32, Ints
from geoindex.runtime.threads import map_ordered

_CHUNK_SIZE = 128


class Holdout(IntEnum):
    """What is hidden when a reference is scored. Its related references always are."""

    REPLICATES = 0
    """In an index with batches, nothing else."""
    BATCH = 1
    """Its batch, if any. This simulates the usual query."""
    LABEL_NEIGHBOURS = 2
    """Without batches, its label's nearest groups, which may be one subject or site that no column names."""
    LABEL = 3
    """Its label. `LABEL + n` hides all labels that share its value at the nth coarser level."""


@dataclass(frozen=True)
class Trials:
    """Each array has a row for each combination of reference, holdout and depth."""

    references: Ints
    holdouts: Ints
    depth_indices: Ints
    """0 for a reference as it is, and n for the nth lower depth."""
    mask_indices: Ints
    masks: Bools
    """(n_masks, n_references): the distinct sets of hidden references."""
    evidence: Evidence

    def select_rows(self, rows: Bools | Ints) -> Trials:
        columns = self.references, self.holdouts, self.depth_indices, self.mask_indices
        references, holdouts, depth_indices, mask_indices = (column[rows] for column in columns)
        evidence = self.evidence.select_samples(rows)
        return Trials(references, holdouts, depth_indices, mask_indices, self.masks, evidence)

    def select_full_depth(self, holdout: Holdout) -> Trials:
        return self.select_rows((self.holdouts == holdout) & (self.depth_indices == 0))


class _Request(NamedTuple):
    holdout: int
    mask: Bools
    references: Ints


@dataclass(frozen=True)
class TrialRunner:
    references: References
    profiles: Profiles
    groups: Groups
    space: FeatureSpace
    learners: Learners
    blocks: Sequence[Block]
    parameters: Parameters

    def compare(self, profiles: Profiles) -> Comparison:
        """Like `FeatureSpace.compare`, on all threads, and without the similarities."""
        projections = np.empty((4, len(profiles), len(self.profiles)), np.float32)

        def compare_chunk(first: int) -> None:
            rows = np.arange(first, min(first + _CHUNK_SIZE, len(profiles)))
            chunk = self.space.compare(profiles.select_samples(rows), self.parameters, np.float32)
            projections[:, rows] = chunk.projections

        list(
            map_ordered(
                compare_chunk, range(0, len(profiles), _CHUNK_SIZE), self.references.resources.threads
            )
        )
        return Comparison(profiles, profiles.compute_totals(), projections, np.empty(0, np.float32))

    def compute_evidence(self, comparison: Comparison, rows: Ints, holdout_mask: Bools) -> Evidence:
        distances = self.space.compute_distances(comparison, rows, holdout_mask, self.parameters)
        return self.learners.compute_evidence(distances, self.parameters, (holdout_mask, self.blocks))

    def run_trials(
        self, selected: Ints, depths: Floats, centroids: Centroids | None
    ) -> tuple[Trials, Floats32]:
        """Hold out `selected`, and the first of them also at each of `depths` after the first.

        Also return their `fourth_root` projections, of shape (n_selected, n_references).
        """
        parameters, labels, threads = (
            self.parameters,
            self.references.labels,
            self.references.resources.threads,
        )
        downsampled = selected[: parameters.downsampled_reference_count]
        shallow = downsample_profiles(
            self.profiles.select_samples(downsampled), self.space.coabundance.groups, depths[1:].tolist()
        )
        comparison = self.compare(Profiles.concatenate([self.profiles.select_samples(selected), *shallow]))
        row_references = np.concatenate([selected, *[downsampled] * len(shallow)])
        row_depths = np.repeat(np.arange(len(depths)), [len(selected), *map(len, shallow)])
        projections = comparison.projections[FOURTH_ROOT, : len(selected)].copy()
        requests = self._list_requests(selected, projections[: len(downsampled)])
        row_lists = [np.flatnonzero(np.isin(row_references, request.references)) for request in requests]
        masks = np.array([request.mask for request in requests])
        parts = map_ordered(
            lambda number: self.compute_evidence(comparison, row_lists[number], masks[number]),
            range(len(requests)),
            threads,
        )
        evidence, rows = Evidence.concatenate(list(parts)), np.concatenate(row_lists)
        mask_indices = np.repeat(np.arange(len(requests)), [len(row_list) for row_list in row_lists])
        holdouts = np.array([request.holdout for request in requests])[mask_indices]
        trials = Trials(row_references[rows], holdouts, row_depths[rows], mask_indices, masks, evidence)

        if centroids is None:
            return trials, projections
        # A tree cannot be downsampled, so the votes earn weight only at full depth.
        rows = np.flatnonzero(
            (trials.depth_indices == 0) & np.isin(trials.references, centroids.reference_indices)
        )
        voters = [(int(trials.references[row]), np.flatnonzero(masks[mask_indices[row]])) for row in rows]
        votes = compute_held_out_votes(centroids, labels, voters, parameters.voting_neighbour_count, threads)
        evidence.votes[rows] = votes / np.bincount(labels)
        return trials, projections

    def _list_requests(self, selected: Ints, projections: Floats32) -> list[_Request]:
        """The first of `selected`, which have `projections`, are also held out in a second way."""
        groups, labels, parameters = self.groups, self.references.labels, self.parameters
        requests = [
            _Request(holdout, codes == code, selected[codes[selected] == code])
            for holdout, codes in [
                (Holdout.BATCH, groups.batches),
                *enumerate([labels, *self.references.hierarchy], Holdout.LABEL),
            ]
            for code in np.unique(codes[selected])
        ]
        for reference, values in zip(selected, projections, strict=False):
            if groups.batch_column:
                requests.append(
                    _Request(
                        Holdout.REPLICATES, groups.related == groups.related[reference], np.array([reference])
                    )
                )
                continue
            members = np.flatnonzero(labels == labels[reference])
            nearest = groups.related[[reference, *members[np.argsort(-values[members], kind="stable")]]]
            label_groups = list(dict.fromkeys(nearest.tolist()))
            hidden = label_groups[: min(parameters.label_neighbour_count, (len(label_groups) - 1) // 2) + 1]
            requests.append(
                _Request(Holdout.LABEL_NEIGHBOURS, np.isin(groups.related, hidden), np.array([reference]))
            )
        usable = []
        for holdout, mask, references in requests:
            mask = groups.make_holdout_mask(mask)
            if holdout < Holdout.LABEL:
                references = references[np.bincount(labels, ~mask)[labels[references]] > 0]
            if len(references) and not mask.all():
                usable.append(_Request(holdout, mask, references))
        return usable


def select_trial_references(labels: Ints, groups: Groups, is_eligible: Bools, parameters: Parameters) -> Ints:
    """Return references whose label has another batch, taking from each label in turn; none if too few.

    Within a label, one reference of each related group comes before any second one.
    """
    is_eligible = is_eligible & (count_groups(labels, groups.batches)[labels] > 1)
    is_eligible &= count_groups(labels, groups.related)[labels] > 1
    candidates = np.flatnonzero(is_eligible)
    group_count, label_count = (len(np.unique(codes[candidates])) for codes in (groups.related, labels))
    if group_count < parameters.min_group_count or label_count < 2:
        return candidates[:0]
    for codes in (groups.related, labels):
        candidates = candidates[np.argsort(_rank_within(codes[candidates]), kind="stable")]
    return candidates[: parameters.trial_reference_count]


def _rank_within(codes: Ints) -> Ints:
    """Return, for each element, the number of earlier ones with its code."""
    order, ranks = np.argsort(codes, kind="stable"), np.empty_like(codes)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return ranks


def choose_depths(depth: float, profiles: Profiles, parameters: Parameters) -> Floats:
    """Return the descending total counts to calibrate at: from the median `depth` to the least for a call."""
    count_per_fragment = float(np.median(profiles.hashes_per_fragment)) - 1
    min_depth = max(parameters.min_total_count, parameters.min_fragment_count * count_per_fragment)
    if depth <= 2 * min_depth:
        return np.array([max(depth, 1)])
    return np.geomspace(depth, min_depth, math.ceil(math.log(depth / min_depth, parameters.depth_step)) + 1)
