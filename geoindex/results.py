"""The result types of a query. The names of their fields are the JSON keys and the SQL columns."""

from __future__ import annotations  # `inspect.signature` must not evaluate the typing-only imports

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from geoindex.runtime.table import Row, Table

if TYPE_CHECKING:
    import pandas


class Record:
    """The base class of the result dataclasses."""

    def to_dict(self) -> Row:
        """Return the fields by name, with nested records as dicts."""
        row = vars(self).copy()
        for name, value in row.items():
            if isinstance(value, Record):
                row[name] = vars(value).copy()
            elif isinstance(value, list) and value and isinstance(value[0], Record):
                row[name] = [vars(item).copy() for item in value]
        return row


@dataclass(frozen=True)
class LabelScore(Record):
    """One label of a ranking. Only the combined method gives `probability` and `log10_lr`."""

    label: str
    score: float
    probability: float | None
    log10_lr: float | None = None


@dataclass(frozen=True)
class Neighbour(Record):
    sample: str
    label: str
    similarity: float


@dataclass(frozen=True)
class AnswerDiagnostics(Record):
    """`typicality` is the sample's quantile, from 0 to 1, among the top label's held-out references."""

    nearest_similarity: float
    containment: float
    typicality: float | None


@dataclass(frozen=True)
class LevelCall(Record):
    """The answer for one `column` of the hierarchy. `probability` is that of `top_value`, called or not."""

    column: str
    call: str | None
    probability: float | None
    top_value: str | None


@dataclass(frozen=True)
class SourceFraction(Record):
    """The fraction of a sample from `label`, with its interval. The unknown source's `label` is None."""

    label: str | None
    fraction: float
    low: float
    high: float


@dataclass(frozen=True)
class FeatureWeight(Record):
    """One row of an explanation. A positive `weight` supports the top label; abundances are fractions.

    `feature` is a table's feature name, or a k-mer's hash in decimal. `sequence` is None without reads.
    """

    feature: str
    sequence: str | None
    weight: float
    sample_abundance: float
    label_abundance: float
    runner_up_abundance: float


@dataclass(frozen=True)
class ClaimVerdict(Record):
    """The test of a claimed origin: `verdict` is `supported`, `excluded` or `inconclusive`.

    `bound` is `lower` or `upper` if `log10_lr` is the least or the most that the references can show. The
    rates are those of the index's held-out references, for claims at this level of the hierarchy.
    """

    value: str
    verdict: str
    log10_lr: float | None
    bound: str | None
    true_exclusion_rate: float | None
    false_support_rate: float | None


@dataclass(frozen=True)
class Answer(Record):
    """The result of one query. docs/commands.md describes each field.

    `call` is a label, or None with `reason_code` and `reason`. The fragment counts are None without reads.
    """

    sample: str
    method: str
    call: str | None
    reason: str | None
    fragments: int | None
    merged: int | None
    excluded: int | None
    kept: int | None
    latitude: float | None
    longitude: float | None
    note: str | None
    query_id: str
    summary: str
    reason_code: str | None
    unknown_probability: float | None
    radius_km: float | None
    ranking: Sequence[LabelScore]
    levels: Sequence[LevelCall]
    diagnostics: AnswerDiagnostics | None
    neighbours: Sequence[Neighbour]
    sources: Sequence[SourceFraction] | None
    explanation: Sequence[FeatureWeight] | None
    excluded_by: Mapping[str, int]
    cleaning: Mapping[str, int]
    protocol: Mapping[str, Any] | None
    salvaged: str | None
    true_label: str | None
    options: Mapping[str, Any]
    time: datetime
    build_id: str
    version: str
    checksums: Sequence[Mapping[str, str | None]]
    candidates: Sequence[str] | None
    claim: ClaimVerdict | None
    refit: str | None


_LEADING_COLUMNS = (
    *("sample", "method", "rank", "label", "score", "probability", "call", "reason", "fragments"),
    *("merged", "excluded", "kept", "latitude", "longitude", "note", "query_id", "log10_lr"),
)
_TRAILING_COLUMNS = ("candidates", "claim", "refit")
"""Scripts select TSV columns by position, so a new field of `Answer` is added to these."""


class Answers(list[Answer]):
    """One answer per sample, in input order."""

    def table(self) -> Table:
        """Return a row per sample and label, with every field. Each diagnostic also has its own column."""
        rows = []
        for answer in self:
            fields = answer.to_dict()
            ranking, trailing = fields.pop("ranking"), {name: fields.pop(name) for name in _TRAILING_COLUMNS}
            shared = dict.fromkeys(_LEADING_COLUMNS) | fields | (fields["diagnostics"] or {}) | trailing
            rows += [shared | {"rank": rank} | entry for rank, entry in enumerate(ranking, start=1)]
        return Table(rows)

    def to_pandas(self) -> pandas.DataFrame:
        return self.table().to_pandas()
