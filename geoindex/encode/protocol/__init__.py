"""The protocol profile: how a sample was sequenced, as far as its reads show. `profiler.py` makes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from geoindex.runtime.arrays import Bytes

NO_OFFSET = -(2**15)
"""The offset of a hash that was never read from that end of a fragment."""
MAX_OFFSETS = 1024
"""Coverage is recorded for this many offsets from each end of a fragment."""

IUPAC_CODES = "-ACMGRSVTWYHKDBN"
"""Indexed by a bit set of A = 1, C = 2, G = 4 and T = 8."""

type Layout = Literal["single", "paired", "mixed"]
type Library = Literal["amplicon", "shotgun"]

type ProtocolArrays = Mapping[str, NDArray[Any]]
"""Arrays of shape (n_hashes,), parallel to the sketch, and (n_offsets,). docs/protocols.md lists them."""

OFFSETS = ("forward_offsets", "reverse_offsets")
COVERAGES = ("forward_coverage", "reverse_coverage")
ACCURACIES = ("forward_accuracy", "reverse_accuracy")
SIDE_COUNTS = ("forward_counts", "reverse_counts")
DUPLICATE_COUNTS = "duplicate_counts"


def parse_iupac(codes: str) -> Bytes:
    """Return the bit set of bases that each of `codes` allows."""
    return np.array([IUPAC_CODES.index(code) for code in codes], np.uint8)


@dataclass(frozen=True)
class ReadStart:
    """The first bases of an amplicon's R1 or R2.

    `consensus` has IUPAC codes and follows a spacer of `min_spacer` to `max_spacer` bases. Its first
    `primer_length` bases are a primer.
    """

    consensus: str = ""
    primer_length: int = 0
    primer_name: str | None = None
    min_spacer: int = 0
    max_spacer: int = 0

    @property
    def primer(self) -> str | None:
        return self.consensus[: self.primer_length] or None


@dataclass(frozen=True)
class ProtocolProfile:
    """Lengths are in bases, before cleaning. Qualities are None for FASTA."""

    layout: Layout
    library: Library | None
    """None if there are too few reads to tell."""
    read_length: int
    """The median of R1."""
    mate_length: int | None
    """The median of R2."""
    min_read_length: int
    max_read_length: int
    mean_quality: float | None
    """The Phred score of the mean error probability."""
    low_quality_fraction: float | None
    duplicate_fraction: float
    forward: ReadStart = ReadStart()
    reverse: ReadStart = ReadStart()
    artefact_fractions: Mapping[str, float] = field(default_factory=dict)
    """Under --no-clean, the fraction of fragments that each cleaning step would have changed."""

    def to_row(self) -> dict[str, Any]:
        """Return the fields of the SQL STRUCT `protocol`."""
        return {
            **{key: getattr(self, name) for name, key in _SCALAR_KEYS.items()},
            "primer": self.forward.primer,
            "primer_name": self.forward.primer_name,
            "mate_primer": self.reverse.primer,
            "mate_primer_name": self.reverse.primer_name,
            "min_spacer": self.forward.min_spacer,
            "max_spacer": self.forward.max_spacer,
        }

    def to_stored(self) -> dict[str, Any]:
        """Return the JSON object that a sample file holds."""
        return {
            **{key: getattr(self, name) for name, key in _SCALAR_KEYS.items()},
            "read_starts": [
                {key: getattr(start, name) for name, key in _READ_START_KEYS.items()}
                for start in (self.forward, self.reverse)
            ],
            "artefact_fractions": dict(self.artefact_fractions),
        }

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> ProtocolProfile:
        forward, reverse = (
            ReadStart(**{name: start[key] for name, key in _READ_START_KEYS.items()})
            for start in stored["read_starts"]
        )
        return cls(
            **{name: stored[key] for name, key in _SCALAR_KEYS.items()},
            forward=forward,
            reverse=reverse,
            artefact_fractions=stored["artefact_fractions"],
        )


_SCALAR_KEYS = {
    "layout": "layout",
    "library": "library",
    "read_length": "read_length",
    "mate_length": "mate_length",
    "min_read_length": "min_read_length",
    "max_read_length": "max_read_length",
    "mean_quality": "mean_quality",
    "low_quality_fraction": "low_quality_fraction",
    "duplicate_fraction": "duplicate_fraction",
}
_READ_START_KEYS = {
    "consensus": "consensus",
    "primer_length": "primer_length",
    "primer_name": "primer_name",
    "min_spacer": "min_spacer",
    "max_spacer": "max_spacer",
}
