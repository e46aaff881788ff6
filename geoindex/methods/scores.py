"""The output of a method for one sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from geoindex.results import AnswerDiagnostics
from geoindex.runtime.arrays import Bools, Floats, Floats32, Ints

ERROR_RATES = (0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 1)
"""The values of 1 - coverage at which `Posterior.candidate_thresholds` are tabulated."""


@dataclass(frozen=True)
class Posterior:
    """The probabilities of one sample, or with a leading axis, of several. Nothing alters them."""

    levels: Sequence[Floats]
    """The probability of each label, then of each value at each coarser level."""
    unknown: Floats
    """The probability of a source that is none of the labels. With theirs it sums to 1."""
    candidate_thresholds: Floats
    """For each of ERROR_RATES, the probability, given a known label, below which a label is ruled out."""
    priors: Sequence[Floats]
    """`levels` before the sample was seen. Like `group_counts`, they have no axis of samples."""
    group_counts: Sequence[Ints]
    """The number of unrelated references of each label and value."""

    def select_sample(self, row: int) -> Posterior:
        levels = [level[row] for level in self.levels]
        return Posterior(
            levels, self.unknown[row], self.candidate_thresholds[row], self.priors, self.group_counts
        )


@dataclass(frozen=True)
class Checks:
    """What was found of a sample besides its scores. The decision step reads them."""

    matches_nothing: bool = False
    resembles_control: bool = False
    is_too_shallow: bool = False
    protocol_mismatch: str | None = None
    """Sentences that name the property and the remedy."""
    is_uncalibrated: bool = False
    is_mixture: bool = False
    is_mixture_if_known: bool = False
    """True if no single label fits, although an unknown source that lies between labels might."""
    has_unknown_fraction: bool = False
    is_limited_by_depth: bool = False
    """True if held-out references were clearly less certain at the sample's depth than at their own."""


@dataclass(frozen=True)
class Location:
    """An estimate in degrees, and the radius that holds the true location nine times in ten, if any."""

    latitude: float
    longitude: float
    radius_km: float | None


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

    values: Floats | Floats32
    ties: Floats | None = None

    def order(self, count: int | None = None) -> Ints:
        """Return the indices of the first `count` elements, or of all."""
        negated = -self.values
        limit = np.partition(negated, count)[count] if count and count < len(negated) else np.inf
        indices = np.flatnonzero(negated <= (np.inf if np.isnan(limit) else limit))
        keys = (negated[indices],) if self.ties is None else (self.ties[indices], negated[indices])
        return indices[np.lexsort(keys)][:count]

    def mask_values(self, mask: Bools) -> Ranked:
        return replace(self, values=np.where(mask, np.nan, self.values))


@dataclass(frozen=True)
class Scores:
    """One sample's scores, per label and per reference. Only the combined method has a `posterior`."""

    labels: Ranked
    references: Ranked
    checks: Checks = Checks()
    note: str | None = None
    posterior: Posterior | None = None
    diagnostics: AnswerDiagnostics | None = None
    location: Location | None = None
    sources: SourceFractions | None = None
    explanation: Sequence[FeatureContribution] | None = None
    """By descending absolute weight."""
    refit: str | None = None
    """If the sample was scored by a fit for its protocol, how that differs from the stored one."""

    @property
    def unknown_probability(self) -> float | None:
        return float(self.posterior.unknown) if self.posterior else None

    def mask_references(self, holdout_mask: Bools, labels: Ints) -> Scores:
        """Leave out some references, and the labels that have no other."""
        is_absent = np.bincount(labels, ~holdout_mask) == 0
        return replace(
            self,
            labels=self.labels.mask_values(is_absent),
            references=self.references.mask_values(holdout_mask),
        )
