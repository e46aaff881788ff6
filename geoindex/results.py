"""The result types of a query. Each `to_dict` names its JSON keys, which are also the SQL columns."""

from __future__ import annotations  # `inspect.signature` must not evaluate the typing-only imports

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from geoindex.runtime.table import Row, Table

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class LabelScore:
    """One label of a ranking. Only the combined method gives `probability` and `log10_lr`."""

    label: str
    score: float
    probability: float | None
    log10_lr: float | None = None

    def to_dict(self) -> Row:
        return {
            "label": self.label,
            "score": self.score,
            "probability": self.probability,
            "log10_lr": self.log10_lr,
        }


@dataclass(frozen=True)
class Neighbour:
    sample: str
    label: str
    similarity: float

    def to_dict(self) -> Row:
        return {"sample": self.sample, "label": self.label, "similarity": self.similarity}


@dataclass(frozen=True)
class AnswerDiagnostics:
    """`typicality` is the sample's quantile, from 0 to 1, among the top label's held-out references."""

    nearest_similarity: float
    containment: float
    typicality: float | None

    def to_dict(self) -> Row:
        return {
            "nearest_similarity": self.nearest_similarity,
            "containment": self.containment,
            "typicality": self.typicality,
        }


@dataclass(frozen=True)
class LevelCall:
    """The answer for one `column` of the hierarchy. `probability` is that of `top_value`, called or not."""

    column: str
    call: str | None
    probability: float | None
    top_value: str | None

    def to_dict(self) -> Row:
        return {
            "column": self.column,
            "call": self.call,
            "probability": self.probability,
            "top_value": self.top_value,
        }


@dataclass(frozen=True)
class SourceFraction:
    """The fraction of a sample from `label`, with its interval. The unknown source's `label` is None."""

    label: str | None
    fraction: float
    low: float
    high: float

    def to_dict(self) -> Row:
        return {"label": self.label, "fraction": self.fraction, "low": self.low, "high": self.high}


@dataclass(frozen=True)
class FeatureWeight:
    """One row of an explanation. A positive `weight` supports the top label; abundances are fractions.

    `feature` is a table's feature name, or a k-mer's hash in decimal. `sequence` is None without reads.
    """

    feature: str
    sequence: str | None
    weight: float
    sample_abundance: float
    label_abundance: float
    runner_up_abundance: float

    def to_dict(self) -> Row:
        return {
            "feature": self.feature,
            "sequence": self.sequence,
            "weight": self.weight,
            "sample_abundance": self.sample_abundance,
            "label_abundance": self.label_abundance,
            "runner_up_abundance": self.runner_up_abundance,
        }


@dataclass(frozen=True)
class Answer:
    """The result of one query. docs/commands.md describes each field.

    `call` is a label, or None with `reason_code` and `reason`. The fragment counts are None without reads.
    """

    sample: str
    method: str
    call: str | None
    reason: str | None
    reason_code: str | None
    summary: str
    unknown_probability: float | None
    ranking: Sequence[LabelScore]
    levels: Sequence[LevelCall]
    neighbours: Sequence[Neighbour]
    diagnostics: AnswerDiagnostics | None
    latitude: float | None
    longitude: float | None
    radius_km: float | None
    sources: Sequence[SourceFraction] | None
    explanation: Sequence[FeatureWeight] | None
    fragments: int | None
    merged: int | None
    excluded: int | None
    kept: int | None
    excluded_by: Mapping[str, int]
    note: str | None
    salvaged: str | None
    true_label: str | None
    options: Mapping[str, Any]
    query_id: str
    time: datetime
    build_id: str
    version: str
    checksums: Sequence[Mapping[str, str | None]]
    cleaning: Mapping[str, int]
    protocol: Mapping[str, Any] | None

    def to_dict(self) -> Row:
        return {
            "sample": self.sample,
            "method": self.method,
            "call": self.call,
            "reason": self.reason,
            "fragments": self.fragments,
            "merged": self.merged,
            "excluded": self.excluded,
            "kept": self.kept,
            "latitude": self.latitude,
            "longitude": self.longitude,
            "note": self.note,
            "query_id": self.query_id,
            "summary": self.summary,
            "reason_code": self.reason_code,
            "unknown_probability": self.unknown_probability,
            "radius_km": self.radius_km,
            "ranking": [each.to_dict() for each in self.ranking],
            "levels": [each.to_dict() for each in self.levels],
            "diagnostics": self.diagnostics and self.diagnostics.to_dict(),
            "neighbours": [each.to_dict() for each in self.neighbours],
            "sources": self.sources and [each.to_dict() for each in self.sources],
            "explanation": self.explanation and [each.to_dict() for each in self.explanation],
            "excluded_by": self.excluded_by,
            "cleaning": self.cleaning,
            "protocol": self.protocol,
            "salvaged": self.salvaged,
            "true_label": self.true_label,
            "options": self.options,
            "time": self.time,
            "build_id": self.build_id,
            "version": self.version,
            "checksums": self.checksums,
        }


_LEADING_COLUMNS = (
    *("sample", "method", "rank", "label", "score", "probability", "call", "reason", "fragments"),
    *("merged", "excluded", "kept", "latitude", "longitude", "note", "query_id", "log10_lr"),
)
"""Scripts select TSV columns by position, so new columns go after these."""


class Answers(list[Answer]):
    """One answer per sample, in input order."""

    def table(self) -> Table:
        """Return a row per sample and label, with every field. Each diagnostic also has its own column."""
        rows = []
        for answer in self:
            fields = answer.to_dict()
            ranking = fields.pop("ranking")
            shared = dict.fromkeys(_LEADING_COLUMNS) | fields | (fields["diagnostics"] or {})
            rows += [shared | {"rank": rank} | entry for rank, entry in enumerate(ranking, start=1)]
        return Table(rows)

    def to_pandas(self) -> pandas.DataFrame:
        return self.table().to_pandas()
