"""The features that weigh most for and against the top label, measured by removing each from the sample."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from geoindex.encode.fragments import Fragments
from geoindex.encode.scan import FragmentConsumer
from geoindex.methods.combined.features import FeatureSpace
from geoindex.methods.combined.profiles import Profiles, list_entries
from geoindex.methods.scores import FeatureContribution
from geoindex.runtime.arrays import Bools, Bytes, Floats, Ints

_LISTED_FEATURE_COUNT = 10
"""For the top label, and again against it."""
_MAX_TESTED_FEATURE_COUNT = 2_000
"""Of a sample's features, the most abundant are tested."""
_CHUNK_SIZE = 64
_MAX_FRAGMENT_COUNT = 100
"""Distinct fragments that are reported of each feature."""
_CANDIDATE_RATIO = 5
"""Fragments that are kept of a group for each one that is reported, since many are duplicates."""
_MAX_SEQUENCE_LENGTH = 2_000
"""A longer fragment is cut to this many bases, from the first k-mer of the group."""


def explain_top_label(
    space: FeatureSpace,
    profile: Profiles,
    label_masks: list[Bools],
    compute_log_odds: Callable[[Profiles], Floats],
    is_table: bool,
    fragments: FeatureFragments | None,
) -> list[FeatureContribution]:
    """Return the strongest features of the one sample `profile`, by descending absolute weight.

    A feature is a row of a table, or else a co-abundance group of k-mers. `label_masks` select the references
    of the top label and of the runner-up. `compute_log_odds` gives the top label's for copies of `profile`.
    """
    index, groups = space.index, space.coabundance.groups
    codes = profile.features if is_table else groups[profile.features]
    features, inverse = np.unique(codes, return_inverse=True)
    totals = np.bincount(inverse, profile.counts)
    totals[features == (len(index.hashes) if is_table else len(space.coabundance.weights))] = 0
    tested = np.argsort(-totals, kind="stable")[: min(np.count_nonzero(totals), _MAX_TESTED_FEATURE_COUNT)]
    log_odds = [compute_log_odds(profile)]
    for first in range(0, len(tested), _CHUNK_SIZE):
        is_kept = inverse != tested[first : first + _CHUNK_SIZE, None]
        copies = profile.select_samples([0] * len(is_kept))
        log_odds.append(compute_log_odds(copies.replace_counts(copies.counts * is_kept.ravel())))
    weights = log_odds[0] - np.concatenate(log_odds)[1:]

    order = np.argsort(-np.abs(weights), kind="stable")
    listed = [order[sign * weights[order] > 0][:_LISTED_FEATURE_COUNT] for sign in (1, -1)]
    contributions = []
    for position in order[np.isin(order, np.concatenate(listed))]:
        feature, is_member = features[tested[position]], inverse == tested[position]
        _, entries = list_entries(
            index.starts, np.array([feature]) if is_table else np.flatnonzero(groups == feature)
        )
        counts = np.bincount(
            index.reference_indices[entries], index.get_counts(entries), index.reference_count
        )
        fractions = counts / np.maximum(index.squares[3], 1)
        label_abundance, runner_up_abundance = (
            fractions[mask].sum() / max(mask.sum(), 1) for mask in label_masks
        )
        contribution = FeatureContribution(
            hash=int(index.hashes[profile.features[np.argmax(profile.counts * is_member)]]),
            weight=float(weights[position]),
            sample_abundance=float(totals[tested[position]] / profile.compute_totals()[0]),
            label_abundance=float(label_abundance),
            runner_up_abundance=float(runner_up_abundance),
            sequences=fragments.get_sequences(int(feature)) if fragments else (),
        )
        contributions.append(contribution)
    return contributions


class _Matches(NamedTuple):
    """A row for each fragment and group that it has k-mers of, by group and then in read order."""

    groups: Ints
    fractions: Floats
    """Of the fragment's sketched k-mers, those in the group."""
    starts: Ints
    ends: Ints
    bases: Bytes


class FeatureFragments(FragmentConsumer):
    """Keeps the first fragments of each group. The groups that matter are known only after the pass."""

    def __init__(self, space: FeatureSpace, max_hash: int) -> None:
        self.max_hash, self._space = max_hash, space
        self._remaining = np.full(len(space.coabundance.weights), _CANDIDATE_RATIO * _MAX_FRAGMENT_COUNT)
        self._batches: list[_Matches] = []

    def process_batch(self, fragments: Fragments) -> _Matches:
        fragments = fragments.filter_by_max_hash(self.max_hash)
        groups = self._space.coabundance.groups[self._space.index.find_columns(fragments.hashes)]
        sizes = np.diff(fragments.hash_offsets)
        rows = np.repeat(np.arange(len(fragments)), sizes)
        entries = np.flatnonzero(np.append(self._remaining, 0)[groups] > 0)
        keys = groups[entries].astype(np.int64) << 32 | rows[entries]
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        entries = entries[firsts]
        starts, ends = fragments.starts[rows[entries]], fragments.starts[rows[entries] + 1] - 1
        starts = np.where(ends - starts > _MAX_SEQUENCE_LENGTH, fragments.kmer_positions[entries], starts)
        ends = np.minimum(ends, starts + _MAX_SEQUENCE_LENGTH)
        return _Matches(
            groups[entries].astype(np.int64), counts / sizes[rows[entries]], starts, ends, fragments.bases
        )

    def accumulate_batch(self, prepared: _Matches, ordinal: int) -> None:
        ranks = np.arange(len(prepared.groups)) - np.searchsorted(prepared.groups, prepared.groups)
        rows = np.flatnonzero(ranks < self._remaining[prepared.groups])
        if len(rows):
            self._remaining = self._remaining - np.bincount(
                prepared.groups[rows], minlength=len(self._remaining)
            )
            lengths = prepared.ends[rows] - prepared.starts[rows]
            ends = np.cumsum(lengths)
            positions = np.repeat(prepared.ends[rows] - ends, lengths) + np.arange(ends[-1])
            kept = (
                prepared.groups[rows],
                prepared.fractions[rows],
                ends - lengths,
                ends,
                prepared.bases[positions],
            )
            self._batches.append(_Matches(*kept))

    def get_sequences(self, group: int) -> list[bytes]:
        """Return distinct fragments of `group`, first those whose copies hold the most of it."""
        weights: dict[bytes, float] = {}
        for batch in self._batches:
            for row in np.flatnonzero(batch.groups == group):
                sequence = batch.bases[batch.starts[row] : batch.ends[row]].tobytes()
                weights[sequence] = weights.get(sequence, 0) + batch.fractions[row]
        return sorted(weights, key=weights.__getitem__, reverse=True)[:_MAX_FRAGMENT_COUNT]
