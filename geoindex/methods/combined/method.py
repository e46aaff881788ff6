"""The default method: stacked base learners, calibrated to tell known from unknown sources."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from geoindex.encode.sample import Encoded
from geoindex.methods.combined.explanation import explain_top_label
from geoindex.methods.combined.feature_fragments import FeatureFragments
from geoindex.methods.combined.fitting import fit_model
from geoindex.methods.combined.mixtures import add_sources
from geoindex.methods.combined.model import CombinedModel
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.combined.scoring import QueryScorer
from geoindex.methods.combined.serialization import deserialize_model, serialize_model
from geoindex.methods.harmonization import Harmonization, fit_harmonization
from geoindex.methods.interface import Model, ModelArrays, Query, Refit
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.methods.registry import Options
from geoindex.methods.scores import NoCallReason, Scores
from geoindex.methods.signatures.centroids import CentroidMethod, Centroids, collect_level_arrays
from geoindex.methods.signatures.votes import compute_label_votes
from geoindex.runtime.arrays import Floats
from geoindex.settings import Settings

_MAX_REFIT_REFERENCE_COUNT = 3_000
"""A larger index is not refitted for a query of another protocol, which then gets no call."""


class Combined(CentroidMethod):
    needs = frozenset({"sketch"})

    def __init__(self, parameters: Parameters | None = None) -> None:
        self._parameters = parameters or Parameters()

    def get_tree_levels(self, settings: Settings, grid: Sequence[Options]) -> set[int]:
        return {self._get_voting_level(settings)}

    def fit(self, references: References) -> ModelArrays:
        return self.refit(references, None)

    def refit(self, references: References, previous: PreviousBuild | None) -> ModelArrays:
        return self._fit_harmonized(fit_harmonization(references), references, previous)

    def plan_refit(self, model: Model, sample: Encoded) -> Refit | None:
        harmonization = Harmonization.from_arrays(model.arrays)
        narrowed = harmonization.narrow_to(sample)
        if narrowed is None or len(harmonization.labels) > _MAX_REFIT_REFERENCE_COUNT:
            return None
        return Refit(narrowed.window, partial(self._fit_harmonized, narrowed))

    def make_consumer(self, model: Model, grid: Sequence[Options]) -> FeatureFragments | None:
        is_needed = any(options.explain for options in grid)
        return FeatureFragments(deserialize_model(model.arrays)) if is_needed else None

    def score(self, model: Model, query: Query, grid: Sequence[Options]) -> list[Scores]:
        combined, harmonization = deserialize_model(model.arrays), Harmonization.from_arrays(model.arrays)
        view = harmonization.apply(query.sample)
        scorer = QueryScorer(combined, view, self._compute_votes(model, combined, view))
        veto = NoCallReason.CONTROL if scorer.is_like_control(query.sample) else None
        results = []
        for options in grid:
            scores = scorer.score(options, veto)
            label_order = scores.labels.order()
            # Amplicon reads that are too short leave few hashes, whatever their number.
            is_amplicon = query.sample.protocol and query.sample.protocol.library == "amplicon"
            if not veto and (is_amplicon or scores.no_call_reason is not NoCallReason.LOW_DEPTH):
                is_unknown = scores.get_no_call_reason(options.confidence) is NoCallReason.UNKNOWN_SOURCE
                if detail := harmonization.find_mismatch(query.sample, label_order, is_unknown):
                    scores = replace(
                        scorer.score(options, NoCallReason.PROTOCOL_MISMATCH), no_call_detail=detail
                    )
            scores = add_sources(scores, scorer, options, view)
            if options.explain:
                is_table = view.kind == "table"
                explanation = explain_top_label(
                    scorer, label_order, options.unknown_prior, is_table, query.consumer
                )
                scores = replace(scores, explanation=explanation)
            results.append(scores)
        return results

    def _get_voting_level(self, settings: Settings) -> int:
        return min(self._parameters.voting_level, settings.depth)

    def _fit_harmonized(
        self, harmonization: Harmonization, references: References, previous: PreviousBuild | None = None
    ) -> ModelArrays:
        settings, level = references.settings, self._get_voting_level(references.settings)
        # Where protocols differ, the trees carry the difference, so they get no vote.
        voters = references.samples if harmonization.use_tree_votes else []
        arrays = collect_level_arrays(voters, level, settings, previous if voters else None)
        centroids = Centroids.from_model(Model(arrays, settings), level)
        model = fit_model(harmonization.apply_to_references(references), centroids, self._parameters)
        return {**arrays, **harmonization.to_arrays(), **serialize_model(model)}

    def _compute_votes(self, model: Model, combined: CombinedModel, sample: Encoded) -> Floats:
        labels, level = combined.learners.codes[0], self._get_voting_level(model.settings)
        if not (tree := sample.tree):
            return np.zeros(labels.max() + 1)
        centroids, neighbour_count = (
            Centroids.from_model(model, level),
            combined.parameters.voting_neighbour_count,
        )
        return compute_label_votes(centroids, tree[level - 1].centroids, labels, neighbour_count)
