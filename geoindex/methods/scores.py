"""The output of a method for one sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from geoindex.methods.references import References
from geoindex.runtime.arrays import Bools, Floats, Ints


class NoCallReason(Enum):
    """Why there is no call. The values are the `reason_code` of an answer."""

    NO_MATCH = "no_match"
    """Reported as `unknown_source`. The ranking then has no meaning."""
    UNKNOWN_SOURCE = "unknown_source"
    AMBIGUOUS = "ambiguous"
    LOW_DEPTH = "low_depth"
    CONTROL = "control"
    PROTOCOL_MISMATCH = "protocol_mismatch"
    MIXTURE = "mixture"
    UNCALIBRATED = "uncalibrated"


@dataclass(frozen=True)
class Diagnostics:
    """`typicality` is the sample's quantile, from 0 to 1, among the top label's held-out references."""

    nearest_similarity: float
    containment: float
    typicality: float | None


@dataclass(frozen=True)
class Location:
    """An estimate in degrees, and the radius that holds the true location nine times in ten."""

    latitude: float
    longitude: float
    radius_km: float


@dataclass(frozen=True)
class SourceFractions:
    """Arrays of shape (n_labels + 1,). The last element is the fraction from none of the labels."""

    fractions: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class FeatureContribution:
    """A table's feature, or a group of k-mers, and its effect on the top label.

    `weight` is the fall in the top label's log odds when the feature is removed from the sample: positive
    speaks for the label. Abundances are fractions. `sequences` are the sample's fragments that hold the
    feature, the most representative first; there are none without reads.
    """

    hash: int
    weight: float
    sample_abundance: float
    label_abundance: float
    runner_up_abundance: float
    sequences: Sequence[bytes] = ()


@dataclass(frozen=True)
class Ranked:
    """Higher values rank first, then lower `ties`, then digest order. NaN is left out of the ranking."""

    values: Floats
    ties: Floats | None = None

    def order(self) -> Ints:
        order = np.lexsort((-self.values,) if self.ties is None else (self.ties, -self.values))
        return order[~np.isnan(self.values[order])]

    def without(self, holdout_mask: Bools) -> Ranked:
        return replace(self, values=np.where(holdout_mask, np.nan, self.values))

    def reindex(self, indices: Ints, size: int) -> Ranked:
        ties = None if self.ties is None else _scatter(self.ties, indices, size)
        return Ranked(_scatter(self.values, indices, size), ties)


@dataclass(frozen=True)
class Scores:
    """One sample's scores, per label and per reference."""

    labels: Ranked
    references: Ranked
    probabilities: Floats | None = None
    no_call_reason: NoCallReason | None = None
    note: str | None = None
    no_call_detail: str | None = None
    """For PROTOCOL_MISMATCH and MIXTURE: sentences that name the property and the remedy."""
    unknown_probability: float | None = None
    """With `probabilities`, it sums to 1."""
    log10_likelihood_ratios: Floats | None = None
    """(n_labels,): each label against anywhere else."""
    diagnostics: Diagnostics | None = None
    level_probabilities: Sequence[Floats] = ()
    """For each level of `References.hierarchy`, a probability per code."""
    location: Location | None = None
    sources: SourceFractions | None = None
    explanation: Sequence[FeatureContribution] | None = None
    """By descending absolute weight."""

    def get_no_call_reason(self, confidence: float) -> NoCallReason | None:
        """Return None if the top label is called at `confidence`, and else why not."""
        if self.no_call_reason or self.probabilities is None:
            return self.no_call_reason
        top_probability = np.nanmax(self.probabilities)
        if top_probability >= confidence:
            return None
        is_unknown = (self.unknown_probability or 0) >= top_probability
        return NoCallReason.UNKNOWN_SOURCE if is_unknown else NoCallReason.AMBIGUOUS

    def reindex(self, references: References, selected: Ints) -> Scores:
        """Renumber scores against `references.subset(selected)` for all `references`; the rest get NaN."""

        def expand(values: Floats, codes: Ints) -> Floats:
            return _scatter(values, np.array(list(dict.fromkeys(codes[selected]))), int(codes.max()) + 1)

        labels = references.labels
        probabilities, ratios = self.probabilities, self.log10_likelihood_ratios
        return replace(
            self,
            labels=self.labels.reindex(
                np.array(list(dict.fromkeys(labels[selected]))), references.label_count
            ),
            references=self.references.reindex(selected, len(references.samples)),
            probabilities=None if probabilities is None else expand(probabilities, labels),
            log10_likelihood_ratios=None if ratios is None else expand(ratios, labels),
            level_probabilities=list(
                map(expand, self.level_probabilities, references.hierarchy, strict=False)
            ),
        )

    def without(self, holdout_mask: Bools, labels: Ints) -> Scores:
        """Leave out some references, and the labels that have no other."""
        is_absent = np.bincount(labels, ~holdout_mask) == 0
        return replace(
            self, labels=self.labels.without(is_absent), references=self.references.without(holdout_mask)
        )


def _scatter(values: Floats, indices: Ints, size: int) -> Floats:
    expanded = np.full(size, np.nan)
    expanded[indices] = values
    return expanded
