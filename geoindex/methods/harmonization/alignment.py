"""Common coordinates for amplicon samples, from the offsets of the k-mers that they share.

There are two axes, one from each end of the amplicon. A mate of a sample (R1 or R2) lies on one of them, at a
shift: a primer that was left on gives a negative shift, whatever its sequence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from geoindex.encode.protocol import (
    ACCURACIES,
    COVERAGES,
    MAX_OFFSETS,
    NO_OFFSET,
    OFFSETS,
    ProtocolProfile,
    ReadStart,
    parse_iupac,
)
from geoindex.encode.sample import Encoded
from geoindex.methods.harmonization.counts import (
    estimate_copy_number,
    find_hashes,
    measure_singleton_fraction,
)
from geoindex.methods.harmonization.properties import CLEANING_ARTEFACTS, PROPERTIES
from geoindex.runtime.arrays import Bools, Bytes, Counts, Floats, Floats32, Hashes, Ints

ORIGIN = 512
"""The index on an axis of the first base of most references."""
AXIS_LENGTH = ORIGIN + MAX_OFFSETS
CONSENSUS_LENGTH = 24

_ANCHORS_PER_MATE = 512
_MIN_SHARED_HASHES = 8
_MIN_AGREEMENT = 0.4
_MAX_CONSENSUS_MISMATCH = 0.4


@dataclass(frozen=True)
class MateProfile:
    """R1 or R2 of an amplicon sample. `coverage` and `accuracy` have shape (MAX_OFFSETS,)."""

    start: ReadStart
    coverage: NDArray[np.float16]
    accuracy: NDArray[np.float16]
    """The fraction of the k-mers at each offset that have no sequencing error."""

    @property
    def consensus(self) -> Bytes:
        return parse_iupac(self.start.consensus[:CONSENSUS_LENGTH].ljust(CONSENSUS_LENGTH, "N"))


class MateHashes(NamedTuple):
    """The ascending hashes that were read in a mate, with their counts and offsets."""

    hashes: Hashes
    counts: Counts
    offsets: NDArray[np.int16]

    def select_abundant(self) -> MateHashes:
        rows = np.sort(np.argsort(~self.counts, kind="stable")[:_ANCHORS_PER_MATE])
        return MateHashes(self.hashes[rows], self.counts[rows], self.offsets[rows])


type LoadedMates = tuple[list[MateProfile], list[MateHashes]]


def load_mates(sample: Encoded) -> LoadedMates:
    """Return R1 and, if there is one, R2. A sample that is not an amplicon has no mates."""
    profile, mates, mate_hashes = sample.protocol, [], []
    if profile and profile.library == "amplicon":
        sketch, arrays = sample.sketch, sample.protocol_arrays
        for mate, start in enumerate((profile.forward, profile.reverse)):
            if (name := OFFSETS[mate]) in arrays:
                is_read = (arrays[name] >= 0) & (arrays[name] < MAX_OFFSETS)
                mates.append(MateProfile(start, arrays[COVERAGES[mate]], arrays[ACCURACIES[mate]]))
                hashes, counts, offsets = (
                    sketch.hashes[is_read],
                    sketch.counts[is_read],
                    arrays[name][is_read],
                )
                mate_hashes.append(MateHashes(hashes, counts, offsets))
    return mates, mate_hashes


class AxisPosition(NamedTuple):
    """Offset 0 of a mate is at index ORIGIN + `shift` of `axis`."""

    axis: int
    shift: int

    def to_indices(self, offsets: NDArray[np.integer]) -> Ints:
        return np.clip(offsets.astype(np.int64) + ORIGIN + self.shift, 0, AXIS_LENGTH - 1)


type Alignment = list[AxisPosition | None]
"""A position for each mate; None for a mate that reads another region than the references."""


@dataclass(frozen=True)
class AnchorKmers:
    """Abundant hashes of the references, ascending, with their offsets on the two axes."""

    hashes: Hashes
    offsets: Ints
    """(2, n_hashes); NO_OFFSET where unknown."""
    consensus: Bytes
    """(2, CONSENSUS_LENGTH): the bit sets of the first bases of most references; 0 on an unused axis."""
    primer_lengths: Ints
    """(2,): of most references."""
    singleton_fraction: float = 0.0
    """The fraction of the median reference's hashes that occur once."""

    @classmethod
    def create_empty(cls) -> AnchorKmers:
        consensus = np.zeros((2, CONSENSUS_LENGTH), np.uint8)
        return cls(np.empty(0, np.uint64), np.empty((2, 0), np.int64), consensus, np.zeros(2, np.int64))

    def align(self, mates: Sequence[MateProfile], mate_hashes: Sequence[MateHashes]) -> Alignment:
        """Place the mates by shared hashes, or else by their first bases."""
        alignment = self.align_by_hashes(mate_hashes)
        for mate, axis in _assign_free_axes(alignment):
            if self.find_mismatches(mates[mate], axis).mean() < _MAX_CONSENSUS_MISMATCH:
                primer_length = mates[mate].start.primer_length
                is_primer_known = bool(mates[mate].start.primer_name)
                shift = int(self.primer_lengths[axis]) - primer_length if is_primer_known else 0
                alignment[mate] = AxisPosition(axis, shift)
        return alignment

    def find_mismatches(self, mate: MateProfile, axis: int) -> Bools:
        """Return, for each of the first bases, whether `mate` and the axis allow no common base."""
        return mate.consensus & self.consensus[axis] == 0

    def align_by_hashes(self, mates: Sequence[MateHashes]) -> Alignment:
        candidates = []
        for number, mate in enumerate(mates):
            indices, is_found = find_hashes(mate.hashes, self.hashes)
            for axis, offsets in enumerate(self.offsets[:, is_found]):
                is_known = offsets != NO_OFFSET
                if is_known.sum() < _MIN_SHARED_HASHES:
                    continue
                rows = indices[is_found][is_known]
                shifts = offsets[is_known] - mate.offsets[rows]
                weights = np.bincount(shifts - shifts.min(), mate.counts[rows])
                mode = int(weights.argmax())
                agreement = weights[max(mode - 1, 0) : mode + 2].sum() / weights.sum()
                if agreement >= _MIN_AGREEMENT:
                    candidates.append((agreement, number, AxisPosition(axis, mode + int(shifts.min()))))
        alignment: Alignment = [None] * len(mates)
        for _, number, position in sorted(candidates, reverse=True):
            if not alignment[number] and all(each.axis != position.axis for each in alignment if each):
                alignment[number] = position
        return alignment

    def add_mate(self, mate: MateHashes, position: AxisPosition) -> AnchorKmers:
        """Return anchors with the hashes of `mate` too. Known offsets stay."""
        hashes = np.union1d(self.hashes, mate.hashes)
        offsets = np.full((2, len(hashes)), NO_OFFSET)
        offsets[:, np.searchsorted(hashes, self.hashes)] = self.offsets
        indices = np.searchsorted(hashes, mate.hashes)
        is_new = offsets[position.axis, indices] == NO_OFFSET
        offsets[position.axis, indices[is_new]] = mate.offsets[is_new] + position.shift
        return replace(self, hashes=hashes, offsets=offsets)


def _assign_free_axes(alignment: Alignment) -> list[tuple[int, int]]:
    """Return (mate, axis) for each mate without a position. It takes the axis that its mate leaves."""
    is_swapped = any(position and position.axis != mate for mate, position in enumerate(alignment))
    return [(mate, mate ^ is_swapped) for mate, position in enumerate(alignment) if not position]


def fit_anchors(samples: Sequence[LoadedMates]) -> AnchorKmers:
    """Align samples to one another, starting from the one whose hashes are the most widespread."""
    abundant = [[mate.select_abundant() for mate in mate_hashes] for _, mate_hashes in samples]
    hashes = [np.concatenate([mate.hashes for mate in mates]) for mates in abundant]
    distinct_hashes, prevalence = np.unique(np.concatenate(hashes), return_counts=True)
    scores = [prevalence[np.searchsorted(distinct_hashes, each)].sum() / (len(each) + 1) for each in hashes]
    pending = np.argsort(scores, kind="stable")[::-1].tolist()
    anchors = AnchorKmers.create_empty()
    placed: tuple[list[tuple[int, MateProfile]], ...] = ([], [])
    for _ in range(2):  # a sample may share hashes only with one that comes after it
        unaligned = []
        for index in pending:
            mates, mate_hashes = samples[index]
            alignment = anchors.align_by_hashes(mate_hashes)
            if placed[0] and not any(alignment):
                unaligned.append(index)
                continue
            for number, axis in _assign_free_axes(alignment):
                alignment[number] = None if placed[axis] else AxisPosition(axis, 0)
            for mate, abundant_hashes, position in zip(mates, abundant[index], alignment, strict=True):
                if position:
                    anchors = anchors.add_mate(abundant_hashes, position)
                    placed[position.axis].append((position.shift, mate))
        pending = unaligned
    for axis, shifted_mates in enumerate(placed):
        if shifted_mates:
            modal_shift = _find_mode(np.array([shift for shift, _ in shifted_mates]))
            modal_mates = [mate for shift, mate in shifted_mates if shift == modal_shift]
            anchors.offsets[axis, anchors.offsets[axis] != NO_OFFSET] -= modal_shift
            consensuses = np.array([mate.consensus for mate in modal_mates])
            anchors.consensus[axis] = [_find_mode(column) for column in consensuses.T]
            anchors.primer_lengths[axis] = _find_mode(np.array([x.start.primer_length for x in modal_mates]))
    singleton_fractions = [measure_singleton_fraction(mate_hashes[0].counts) for _, mate_hashes in samples]
    return replace(anchors, singleton_fraction=float(np.median(singleton_fractions)))


def _find_mode(values: NDArray[np.integer]) -> int:
    distinct_values, counts = np.unique(values, return_counts=True)
    return int(distinct_values[counts.argmax()])


def map_to_reference_coordinates(values: Sequence[NDArray[np.floating]], alignment: Alignment) -> Floats32:
    """Move an array of shape (MAX_OFFSETS,) for each mate to the mate's axis. Other indices get 0."""
    placed = np.zeros((2, AXIS_LENGTH), np.float32)
    for side_values, position in zip(values, alignment, strict=True):
        if position:
            offsets = np.arange(AXIS_LENGTH) - ORIGIN - position.shift
            placed[position.axis] = np.where(offsets < 0, 0, side_values.take(offsets, mode="clip"))
    return placed


_MAX_PRIMER_MISMATCHES = 2


@dataclass(frozen=True)
class AlignedProtocolProfile:
    profile: ProtocolProfile | None
    mates: list[MateProfile]
    alignment: Alignment
    anchors: AnchorKmers
    copy_number: float
    """The reads of each molecule of an amplicon."""

    @classmethod
    def from_sample(cls, sample: Encoded, anchors: AnchorKmers) -> AlignedProtocolProfile:
        mates, mate_hashes = load_mates(sample) if anchors.consensus.any() else ([], [])
        copy_number = (
            estimate_copy_number(mate_hashes[0].counts, anchors.singleton_fraction) if mates else 1.0
        )
        return cls(sample.protocol, mates, anchors.align(mates, mate_hashes), anchors, copy_number)

    @property
    def aligned_mates(self) -> list[tuple[MateProfile, AxisPosition]]:
        """Empty unless the sample is an amplicon of the references' region."""
        return [(mate, each) for mate, each in zip(self.mates, self.alignment, strict=True) if each]

    @property
    def coverage(self) -> Floats32:
        coverage = map_to_reference_coordinates(
            [mate.coverage * mate.accuracy for mate in self.mates], self.alignment
        )
        return coverage / max(float(np.nanmax(coverage)), 1e-6)

    def measure_error_fraction(self, window: Bools) -> float:
        """Return the fraction of the k-mers in `window` that have a sequencing error; NaN if none."""
        weights = (
            np.nan_to_num(
                map_to_reference_coordinates([mate.coverage for mate in self.mates], self.alignment)
            )
            * window
        )
        accuracies = map_to_reference_coordinates([mate.accuracy for mate in self.mates], self.alignment)
        return 1 - float(np.average(accuracies, weights=weights)) if weights.any() else np.nan

    @property
    def insert_coverage(self) -> Floats32:
        """The coverage without the primers."""
        coverage = self.coverage
        for axis, end in self.find_primer_ends():
            coverage[axis, :end] = 0
        return coverage

    def has_different_start(self, mate: MateProfile, axis: int) -> bool:
        """Return True if `mate` has a spacer, or lacks the primer of most references."""
        mismatches = self.anchors.find_mismatches(mate, axis)[: self.anchors.primer_lengths[axis]]
        return mate.start.max_spacer > 0 or int(mismatches.sum()) > _MAX_PRIMER_MISMATCHES

    def find_primer_ends(self) -> list[tuple[int, int]]:
        """Return (axis, index of the first base after the primer) for each primer.

        An unlisted prefix without degenerate bases that the references share may be a conserved part of the
        gene, and does not count.
        """
        return [
            (axis, max(ORIGIN + shift + len(primer), 0))
            for mate, (axis, shift) in self.aligned_mates
            if (primer := mate.start.primer)
            and (mate.start.primer_name or set(primer) - set("ACGT") or self.has_different_start(mate, axis))
        ]

    def measure_properties(
        self, window: Bools, misses_window_offsets: bool, contaminated_fraction: float
    ) -> Floats:
        """Return a value for each of PROPERTIES, NaN where it is unknown or does not apply."""
        values: dict[str, float] = {"window": misses_window_offsets, "contamination": contaminated_fraction}
        if profile := self.profile:
            values |= {each.key: profile.artefact_fractions.get(each.key, 0) for each in CLEANING_ARTEFACTS}
            values |= {"layout": profile.layout != "single", "read_length": profile.read_length}
            if profile.library:
                values["library"] = profile.library == "amplicon"
            if profile.library == "shotgun":
                values["duplicates"] = profile.duplicate_fraction
            if profile.mean_quality is not None:
                values["expected_errors"] = 10 ** (-profile.mean_quality / 10)
        if self.mates:
            values |= {"region": not any(self.alignment), "errors": self.measure_error_fraction(window)}
            values["duplicates"] = 1 - 1 / self.copy_number
        if self.aligned_mates:
            values["leading_bases"] = max(
                mate.start.max_spacer + self.anchors.primer_lengths[position.axis] - position.shift
                for mate, position in self.aligned_mates
            )
        return np.array([values.get(each.key, np.nan) for each in PROPERTIES], np.float64)
