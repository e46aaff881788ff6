"""A held-out sample's scores as a row of the table evaluation_predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from geoindex.encode.sample import FragmentCounts
from geoindex.evaluation.folds import get_indices_by_group
from geoindex.methods.combined.decision import Decision, LabelSpace, get_location, make_decision, rank_labels
from geoindex.methods.combined.location import compute_distances_km
from geoindex.methods.references import factorize
from geoindex.methods.registry import Options
from geoindex.methods.scores import Ranked, Scores
from geoindex.runtime.arrays import Ints
from geoindex.runtime.table import Row
from geoindex.samples.sample import Sample
from geoindex.samples.sheets import normalize_column_name

_RECORDED_RANK_COUNT = 10


def _find_first(ranked: Ranked, indices: Ints) -> Ints:
    """Return the first of `indices` in ranking order, or none if all are NaN."""
    return indices[
        Ranked(ranked.values[indices], None if ranked.ties is None else ranked.ties[indices]).order(1)
    ]


@dataclass(frozen=True)
class PredictionEvaluator:
    """Compares scores with the truth. A held-out sample's label is read only here."""

    references: Sequence[Sample]
    space: LabelSpace

    @cached_property
    def _code_by_label(self) -> dict[str | None, int]:
        return {label: code for code, label in enumerate(self.space.labels)}

    @cached_property
    def _references_by_label(self) -> list[Ints]:
        return get_indices_by_group(factorize([sample.label for sample in self.references]))

    def make_row(
        self, sample: Sample, counts: FragmentCounts | None, scores: Scores, options: Options
    ) -> Row:
        decision = make_decision(scores, self.space, options)
        ranking = rank_labels(scores, self.space.labels, _RECORDED_RANK_COUNT)
        true_code = self._code_by_label.get(sample.label)
        row: Row = {
            "sample": sample.name,
            "true_label": sample.label,
            "call": decision.call,
            "reason": decision.reason,
            "reason_code": decision.reason_code,
            "unknown_probability": scores.unknown_probability,
            "candidates": decision.candidates,
            "label_count": len(self.space.labels),
            "fragments": counts and counts.fragments,
            "excluded": counts and counts.excluded,
            "kept": counts and counts.kept,
            "ranking": [
                {"label": entry.label, "score": entry.score, "probability": entry.probability}
                for entry in ranking
            ],
            "levels": [
                level.to_dict() | {"true_value": value}
                for level, value in zip(
                    decision.levels, self._get_true_values(sample, true_code), strict=True
                )
            ],
            **self._measure_location(sample, scores, decision),
        }
        if scores.checks.matches_nothing:
            return row
        row |= {"predicted": ranking[0].label, "probability": ranking[0].probability}
        return row if true_code is None else row | self._rank_true_label(scores, true_code)

    def _get_true_values(self, sample: Sample, true_code: int | None) -> list[str | None]:
        """A label that is new to the index has its values in the sample's own sheet, if at all."""
        if true_code is None:
            return [sample.metadata.get(normalize_column_name(level.column)) for level in self.space.levels]
        return [level.values[level.codes[true_code]] for level in self.space.levels]

    def _measure_location(self, sample: Sample, scores: Scores, decision: Decision) -> Row:
        if sample.latitude is None or sample.longitude is None:
            return {"has_coordinates": False}
        latitude, longitude, radius_km = get_location(scores, decision, self.references)
        row: Row = {
            "has_coordinates": True,
            "latitude": latitude,
            "longitude": longitude,
            "radius_km": radius_km,
        }
        if latitude is not None and longitude is not None:
            row["error_km"] = float(
                compute_distances_km(*np.array([(latitude, longitude), (sample.latitude, sample.longitude)]))
            )
        return row

    def _rank_true_label(self, scores: Scores, true_code: int) -> Row:
        """Return the ranks, from 1, of the true label and of its best reference."""
        ranks: Row = {}
        for rank in np.flatnonzero(scores.labels.order() == true_code):
            ranks["label_rank"] = int(rank) + 1
        values = scores.references.values
        for best in _find_first(scores.references, self._references_by_label[true_code]):
            if values[best] > 0:  # a reference with no vote and no shared k-mer is not ranked
                tied_rank = int((values > values[best]).sum()) + 1
                tied, ties = np.flatnonzero(values == values[best]), scores.references.ties
                tied = tied if ties is None else tied[np.argsort(ties[tied], kind="stable")]
                ranks |= {
                    "sample_rank": tied_rank + int(np.argmax(tied == best)),
                    "sample_rank_tied": tied_rank,
                }
        return ranks
