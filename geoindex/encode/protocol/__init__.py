"""The protocol profile: how a sample was sequenced, as far as its reads show. `profiler.py` makes it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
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

KNOWN_PRIMERS = {
    "27F": "AGRGTTYGATYMTGGCTCAG",
    "338F": "ACTCCTACGGGAGGCAGCAG",
    "338R": "TGCTGCCTCCCGTAGGAGT",
    "341F": "CCTAYGGGNBGCWSCAG",
    "515F": "GTGYCAGCMGCCGCGGTAA",
    "534R": "ATTACCGCGGCTGCTGG",
    "805R": "GACTACHVGGGTATCTAATCC",
    "806R": "GGACTACNNGGGTWTCTAAT",
    "926R": "CCGYCAATTYMTTTRAGTTT",
    "1391F": "GTACACACCGCCCGTC",
    "EukBr": "TGATCCTTCTGCAGGTTCACCTAC",
    "TAReuk454FWD1": "CCAGCASCYGCGGTAATTCC",
    "TAReukREV3": "ACTTTCGTTCTTGATYRA",
    "ITS1F": "CTTGGTCATTTAGAGGAAGTAA",
    "ITS2": "GCTGCGTTCTTCATCGATGC",
    "ITS3": "GCATCGATGAAGAACGCAGC",
    "ITS3_KYO2": "GATGAAGAACGYAGYRAA",
    "ITS4": "TCCTCCGCTTATTGATATGC",
}
"""Published primers: the only sequences that a profile holds. Of another primer it holds the length."""

FINGERPRINT_LENGTH = 32
PURINE, PYRIMIDINE = 1, 2
_FINGERPRINT_SHIFTS = 2 * np.arange(FINGERPRINT_LENGTH, dtype=np.uint64)

type Layout = Literal["single", "paired", "mixed"]
type Library = Literal["amplicon", "shotgun"]

type ProtocolArrays = Mapping[str, NDArray[Any]]
"""Arrays of shape (n_hashes,), parallel to the sketch, and (n_offsets,). docs/protocols.md lists them."""

OFFSETS = ("forward_offsets", "reverse_offsets")
COVERAGES = ("forward_coverage", "reverse_coverage")
ACCURACIES = ("forward_accuracy", "reverse_accuracy")
END_COUNTS = ("forward_counts", "reverse_counts")
DUPLICATE_COUNTS = "duplicate_counts"


def parse_iupac(codes: str) -> Bytes:
    """Return the bit set of bases that each of `codes` allows."""
    return np.array([IUPAC_CODES.index(code) for code in codes], np.uint8)


@dataclass(frozen=True)
class ReadStart:
    """The first bases of an amplicon's R1 or R2, after a spacer of `min_spacer` to `max_spacer` bases.

    Their consensus may be a person's DNA, so only a lossy `fingerprint` of it is kept.
    """

    fingerprint: int = 2**64 - 1
    """Two bits for each of the first FINGERPRINT_LENGTH positions: PURINE, PYRIMIDINE or both."""
    primer_length: int = 0
    primer_name: str | None = None
    is_primer_degenerate: bool = False
    min_spacer: int = 0
    max_spacer: int = 0

    @classmethod
    def from_consensus(
        cls, consensus: str, primer_length: int, primer_name: str | None, min_spacer: int, max_spacer: int
    ) -> ReadStart:
        """`consensus` has IUPAC codes, of which the first `primer_length` are a primer."""
        bases = parse_iupac(consensus[:FINGERPRINT_LENGTH].ljust(FINGERPRINT_LENGTH, "N"))
        purines, pyrimidines = parse_iupac("RY")
        classes = PURINE * (bases & purines > 0) + PYRIMIDINE * (bases & pyrimidines > 0)
        fingerprint = int((classes.astype(np.uint64) << _FINGERPRINT_SHIFTS).sum())
        is_degenerate = bool(set(consensus[:primer_length]) - set("ACGT"))
        return cls(fingerprint, primer_length, primer_name, is_degenerate, min_spacer, max_spacer)

    @property
    def base_classes(self) -> Bytes:
        """The fingerprint, of shape (FINGERPRINT_LENGTH,)."""
        return (np.uint64(self.fingerprint) >> _FINGERPRINT_SHIFTS & np.uint64(3)).astype(np.uint8)

    @property
    def primer(self) -> str | None:
        """The published sequence of a known primer, an N for each base of another, or None."""
        return KNOWN_PRIMERS.get(self.primer_name or "", "N" * self.primer_length) or None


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
        row = self.to_stored()
        del row["read_starts"], row["artefact_fractions"]
        return row | {
            "primer": self.forward.primer,
            "primer_name": self.forward.primer_name,
            "mate_primer": self.reverse.primer,
            "mate_primer_name": self.reverse.primer_name,
            "min_spacer": self.forward.min_spacer,
            "max_spacer": self.forward.max_spacer,
        }

    def to_stored(self) -> dict[str, Any]:
        """Return the JSON object that a sample file holds."""
        stored = asdict(self)
        read_starts = [stored.pop("forward"), stored.pop("reverse")]
        return stored | {"read_starts": read_starts}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> ProtocolProfile:
        """Invert `to_stored`. The consensus that a file of format 2 holds is reduced to its fingerprint."""
        values = dict(stored)
        forward, reverse = (
            ReadStart.from_consensus(**start) if "consensus" in start else ReadStart(**start)
            for start in values.pop("read_starts")
        )
        return cls(**values, forward=forward, reverse=reverse)
