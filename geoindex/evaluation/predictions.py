"""A held-out sample's scores as a row of the table evaluation_predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from geoindex.encode.sample import FragmentCounts
from geoindex.evaluation.folds import get_indices_by_group
from geoindex.methods.calls import LabelSpace, get_location, make_decision, rank_labels
from geoindex.methods.references import factorize
from geoindex.methods.registry import Options
from geoindex.methods.scores import NoCallReason, Ranked, Scores
from geoindex.runtime.arrays import Ints
from geoindex.runtime.table import Row
from geoindex.samples.sample import Sample
from geoindex.samples.sheets import normalize_column_name

_EARTH_RADIUS_KM = 6371.0088
_RECORDED_RANK_COUNT = 10


def compute_great_circle_km(first: tuple[float, float], second: tuple[float, float]) -> float:
    """Return the haversine distance between two (latitude, longitude) points in degrees."""
    latitude1, longitude1, latitude2, longitude2 = map(math.radians, (*first, *second))
    haversine = math.sin((latitude1 - latitude2) / 2) ** 2
    haversine += math.cos(latitude1) * math.cos(latitude2) * math.sin((longitude1 - longitude2) / 2) ** 2
    return 2 * _EARTH_RADIUS_KM * math.asin(min(math.sqrt(haversine), 1))


def _sort_subset(ranked: Ranked, indices: Ints) -> Ints:
    """Return `indices` in ranking order, without sorting the other elements."""
    return indices[
        Ranked(ranked.values[indices], None if ranked.ties is None else ranked.ties[indices]).order()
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
        decision = make_decision(scores, self.space, options.confidence)
        ranking = rank_labels(scores, self.space.labels, _RECORDED_RANK_COUNT)
        true_code = self._code_by_label.get(sample.label)
        row: Row = {
            "sample": sample.name,
            "true_label": sample.label,
            "call": decision.call,
            "reason": decision.reason,
            "reason_code": decision.reason_code,
            "unknown_probability": scores.unknown_probability,
            "fragments": counts and counts.fragments,
            "excluded": counts and counts.excluded,
            "kept": counts and counts.kept,
            "ranking": [
                {"label": each.label, "score": each.score, "probability": each.probability}
                for each in ranking
            ],
            "levels": [
                level.to_dict() | {"true_value": value}
                for level, value in zip(
                    decision.levels, self._get_true_values(sample, true_code), strict=True
                )
            ],
            **self._measure_location(sample, scores, decision.call),
        }
        if scores.no_call_reason is NoCallReason.NO_MATCH:
            return row
        row |= {"predicted": ranking[0].label, "probability": ranking[0].probability}
        return row if true_code is None else row | self._rank_true_label(scores, true_code)

    def _get_true_values(self, sample: Sample, true_code: int | None) -> list[str | None]:
        """A label that is new to the index has its values in the sample's own sheet, if at all."""
        if true_code is None:
            return [sample.metadata.get(normalize_column_name(level.column)) for level in self.space.levels]
        return [level.values[level.codes[true_code]] for level in self.space.levels]

    def _measure_location(self, sample: Sample, scores: Scores, call: str | None) -> Row:
        if sample.latitude is None or sample.longitude is None:
            return {"has_coordinates": False}
        latitude, longitude, radius_km = get_location(scores, self.references, call)
        row: Row = {
            "has_coordinates": True,
            "latitude": latitude,
            "longitude": longitude,
            "radius_km": radius_km,
        }
        if latitude is not None and longitude is not None:
            row["error_km"] = compute_great_circle_km(
                (latitude, longitude), (sample.latitude, sample.longitude)
            )
        return row

    def _rank_true_label(self, scores: Scores, true_code: int) -> Row:
        """Return the ranks, from 1, of the true label and of its best reference."""
        ranks: Row = {}
        for rank in np.flatnonzero(scores.labels.order() == true_code):
            ranks["label_rank"] = int(rank) + 1
        values = scores.references.values
        for best in _sort_subset(scores.references, self._references_by_label[true_code])[:1]:
            if values[best] > 0:  # a reference with no vote and no shared k-mer is not ranked
                tied_rank = int((values > values[best]).sum()) + 1
                tied = _sort_subset(scores.references, np.flatnonzero(values == values[best]))
                ranks |= {
                    "sample_rank": tied_rank + int(np.argmax(tied == best)),
                    "sample_rank_tied": tied_rank,
                }
        return ranks
