"""The features that weigh most for and against the top label, measured by removing each from the sample."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import numpy as np

from geoindex.methods.combined.feature_fragments import FeatureFragments
from geoindex.methods.combined.inverted_index import QueryVector
from geoindex.methods.combined.model import CombinedModel
from geoindex.methods.combined.scoring import QueryScorer
from geoindex.methods.combined.similarity_kernels import Overlaps
from geoindex.methods.scores import FeatureContribution
from geoindex.runtime.arrays import Floats, Ints

_MAX_CANDIDATE_COUNT = 2_000
"""Of a sample's features, the most abundant are tested."""
_BATCH_CELL_COUNT = 1 << 20


def explain_top_label(
    scorer: QueryScorer,
    label_order: Ints,
    unknown_prior: float,
    is_table: bool,
    fragments: FeatureFragments | None,
) -> list[FeatureContribution]:
    """Return the strongest features for and against `label_order[0]`, by descending absolute weight.

    A feature is a row of a table, or else a co-abundance group of k-mers.
    """
    model, vector = scorer.model, scorer.vector
    index, coabundance = model.space.index, model.space.coabundance
    codes = vector.columns if is_table else coabundance.groups[vector.columns]
    entries = np.flatnonzero(codes < (len(index.hashes) if is_table else len(coabundance.weights)))
    entries = entries[np.argsort(codes[entries], kind="stable")]
    features, starts = np.unique(codes[entries], return_index=True)
    if not len(features):
        return []
    totals = np.add.reduceat(vector.counts[entries], starts, dtype=np.int64)
    members = np.split(entries, starts[1:])
    candidates = np.argsort(-totals, kind="stable")[:_MAX_CANDIDATE_COUNT]
    parts = [vector.select(members[candidate]) for candidate in candidates]
    weights = _measure_removals(scorer, parts, label_order[0], unknown_prior)

    order, count = np.argsort(-np.abs(weights), kind="stable"), model.parameters.explained_feature_count
    is_listed = np.isin(order, [*order[weights[order] > 0][:count], *order[weights[order] < 0][:count]])
    contributions = []
    for position in order[is_listed]:
        feature, part = features[candidates[position]], parts[position]
        columns = np.array([feature]) if is_table else np.flatnonzero(coabundance.groups == feature)
        abundances = _compute_label_abundances(model, columns)[label_order[:2]]
        contribution = FeatureContribution(
            hash=int(index.hashes[part.columns[part.counts.argmax()]]),
            weight=float(weights[position]),
            sample_abundance=float(part.counts.sum() / vector.counts.sum()),
            label_abundance=float(abundances[0]),
            runner_up_abundance=float(abundances[1:].sum()),
        )
        sequences = fragments.get_sequences(int(feature)) if fragments else ()
        contributions.append(replace(contribution, sequences=sequences))
    return contributions


def _measure_removals(
    scorer: QueryScorer, parts: Sequence[QueryVector], label: int, unknown_prior: float
) -> Floats:
    """Return the fall in the log odds of `label` when each of `parts` is removed from the sample."""
    space = scorer.model.space

    def compute_log_odds(overlaps: Overlaps) -> Floats:
        predictions = scorer.predict(overlaps)[2][0]
        assert predictions is not None
        probabilities = predictions.compute_probabilities(unknown_prior)[:, label].clip(1e-12, 1 - 1e-12)
        return np.log(probabilities / (1 - probabilities))

    log_odds = []
    for batch in batched(parts, _BATCH_CELL_COUNT // space.index.reference_count + 1, strict=False):
        removed = Overlaps.concatenate([space.compute_overlaps(part) for part in batch])
        log_odds.append(compute_log_odds(scorer.overlaps.subtract(removed)))
    return compute_log_odds(scorer.overlaps) - np.concatenate(log_odds)


def _compute_label_abundances(model: CombinedModel, columns: Ints) -> Floats:
    """Return (n_labels,): the mean fraction of a reference's counts that lies in `columns`."""
    index, labels = model.space.index, model.learners.codes[0]
    _, entries = index.get_entries(columns)
    totals = np.bincount(index.reference_indices[entries], index.get_counts(entries), index.reference_count)
    return np.bincount(labels, totals / np.maximum(index.total_counts[-1], 1)) / np.bincount(labels)
