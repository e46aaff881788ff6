"""The properties in which protocols differ, and whether a difference is confounded with the labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from geoindex.runtime.arrays import Bools, Floats, Ints

_MIN_MATCHING_FRACTION = 0.25
"""A label represents a value if this fraction of its references has a similar one."""


class Effect(Enum):
    """What a difference in a property does to the comparison of two samples."""

    HARMONIZED = "harmonized"
    INCOMPARABLE = "incomparable"
    """They observe different sequences."""
    ARTEFACT = "artefact"
    """Samples that have it resemble each other."""


@dataclass(frozen=True)
class ProtocolProperty:
    """Two values differ if they are over `margin` apart and one is over `ratio` times the other."""

    key: str
    name: str
    effect: Effect
    margin: float
    ratio: float
    value_format: str | tuple[str, str]
    """A format string, or the words for 0 and 1."""
    remedy: str = ""
    is_noise: bool = False
    """True if a high value makes a sample less like every reference."""

    def differs(self, values: Floats, value: Floats | float) -> Bools:
        """NaN, an unknown value, differs from nothing."""
        low, high = np.minimum(values, value), np.maximum(values, value)
        return (high - low > self.margin) & (high > self.ratio * low)

    def format_value(self, value: float) -> str:
        words = self.value_format
        return words.format(value) if isinstance(words, str) else words[round(value)]

    def find_matching_labels(self, values: Floats, labels: Ints, value: float) -> Bools:
        """Return, for each label, whether it has references like `value`. `values` are the references'."""
        return np.bincount(labels, ~self.differs(values, value)) >= _MIN_MATCHING_FRACTION * np.bincount(
            labels
        )

    def find_confounded_labels(self, values: Floats, labels: Ints) -> Bools:
        """Return the smaller of two sets of labels whose `values` differ; all False if there is none."""
        is_confounded = np.zeros(labels.max() + 1, np.bool_)
        if not self.differs(np.fmin.reduce(values), np.fmax.reduce(values)):
            return is_confounded
        medians = np.array([compute_quantile(values[labels == label]) for label in range(len(is_confounded))])
        for extreme in (np.nanmin(medians), np.nanmax(medians)):
            is_unmatched = self.differs(medians, extreme) & ~self.find_matching_labels(
                values, labels, extreme
            )
            if is_unmatched.any():
                is_confounded = is_unmatched if 2 * is_unmatched.sum() <= len(medians) else ~is_unmatched
                break
        return is_confounded


def compute_quantile(values: Floats | Sequence[float], quantile: float = 0.5) -> float:
    """Return one of the known values, the lower of two candidates, or NaN if there are none."""
    known = np.sort(np.asarray(values)[~np.isnan(values)])
    return float(known[int((len(known) - 1) * quantile)]) if len(known) else np.nan


def _declare_artefact(key: str, name: str) -> ProtocolProperty:
    remedy = "Build the index from the reads without --no-clean"
    return ProtocolProperty(key, name, Effect.ARTEFACT, 0.01, 3, "{:.1%} of fragments", remedy, is_noise=True)


CLEANING_ARTEFACTS = (
    _declare_artefact("adapter_dimer", "adapter dimers"),
    _declare_artefact("adapter", "adapter read-through"),
    _declare_artefact("poly_g", "poly-G tails"),
    _declare_artefact("phix", "PhiX spike-in"),
)
"""Their keys are those of `FragmentCounts.cleaning`."""

_SAME_PROTOCOL = "Use references and queries that were sequenced in the same way"
PROPERTIES = (
    ProtocolProperty(
        "library", "library type", Effect.INCOMPARABLE, 0.5, 1, ("shotgun", "amplicon"), _SAME_PROTOCOL
    ),
    ProtocolProperty(
        "region",
        "primers and amplified region",
        Effect.INCOMPARABLE,
        0.5,
        1,
        ("the index's region", "another region"),
        "Use references and queries that were amplified with the same primers",
    ),
    ProtocolProperty(
        "window",
        "read length, layout or base quality",
        Effect.INCOMPARABLE,
        0.5,
        1,
        ("all of the compared bases", "too few of the compared bases"),
        "Sequence again with longer or better reads, or trim all references to the same bases",
    ),
    *CLEANING_ARTEFACTS,
    ProtocolProperty(
        "errors",
        "base quality",
        Effect.ARTEFACT,
        0.4,
        1,
        "errors in {:.0%} of k-mers",
        "Denoise references and queries alike, or sequence again",
    ),
    ProtocolProperty(
        "errors",
        "base quality",
        Effect.HARMONIZED,
        0.12,
        2,
        "errors in {:.0%} of k-mers",
        "Sequence the sample again",
        is_noise=True,
    ),
    ProtocolProperty(
        "contamination",
        "contaminants of the negative controls",
        Effect.HARMONIZED,
        0.03,
        2,
        "{:.0%} of k-mers",
        "Add a deeper control from the sample's batch, so that all of the contaminant is left out",
        is_noise=True,
    ),
    ProtocolProperty("layout", "read layout", Effect.HARMONIZED, 0.5, 1, ("single-end", "paired")),
    ProtocolProperty("read_length", "read length", Effect.HARMONIZED, 3, 1.04, "{:.0f} bases"),
    ProtocolProperty("leading_bases", "primer or spacer", Effect.HARMONIZED, 2, 1, "{:.0f} leading bases"),
    ProtocolProperty(
        "expected_errors",
        "base quality",
        Effect.HARMONIZED,
        0.01,
        3,
        "{:.1%} expected errors",
        "Sequence the sample again",
        is_noise=True,
    ),
    ProtocolProperty(
        "duplicates",
        "PCR duplicates",
        Effect.HARMONIZED,
        0.25,
        2,
        "{:.0%} duplicates",
        "Prepare a library from more DNA",
        is_noise=True,
    ),
)
