"""Common coordinates for amplicon samples, from the offsets of the k-mers that they share.

There are two axes, one from each end of the amplicon. A mate of a sample (R1 or R2) lies on one of them, at a
shift: a primer that was left on gives a negative shift, whatever its sequence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from geoindex.encode.protocol import (
    ACCURACIES,
    COVERAGES,
    FINGERPRINT_LENGTH,
    MAX_OFFSETS,
    NO_OFFSET,
    OFFSETS,
    PURINE,
    PYRIMIDINE,
    ProtocolProfile,
    ReadStart,
)
from geoindex.encode.sample import Encoded
from geoindex.methods.harmonization.counts import (
    estimate_copy_number,
    find_hashes,
    measure_singleton_fraction,
)
from geoindex.runtime.arrays import Bools, Bytes, Counts, Floats32, Hashes, Ints

ORIGIN = 512
"""The index on an axis of the first base of most references."""
AXIS_LENGTH = ORIGIN + MAX_OFFSETS

_ANCHORS_PER_MATE = 512
_MIN_SHARED_HASHES = 8
_MIN_AGREEMENT = 0.4
_MAX_START_MISMATCH_FRACTION = 0.15
"""Of the positions with one base class in both fingerprints. Unrelated sequences differ at half."""
_MAX_PRIMER_MISMATCHES = 1


@dataclass(frozen=True)
class MateProfile:
    """R1 or R2 of an amplicon sample. `coverage` and `accuracy` have shape (MAX_OFFSETS,)."""

    start: ReadStart
    coverage: NDArray[np.float16]
    accuracy: NDArray[np.float16]
    """The fraction of the k-mers at each offset that have no sequencing error."""


class MateHashes(NamedTuple):
    """The ascending hashes that were read in a mate, with their counts and offsets."""

    hashes: Hashes
    counts: Counts
    offsets: NDArray[np.int16]

    def select_abundant(self) -> MateHashes:
        keys = (~self.counts).astype(np.uint64) << np.uint64(32) | np.arange(
            len(self.counts), dtype=np.uint64
        )
        rows = np.sort(np.sort(keys)[:_ANCHORS_PER_MATE].astype(np.uint32))  # ties go to the lower hash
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
    base_classes: Bytes
    """(2, FINGERPRINT_LENGTH): the `ReadStart.base_classes` of most references; 0 on an unused axis."""
    primer_lengths: Ints
    """(2,): of most references."""
    singleton_fraction: float = 0.0
    """The fraction of the median reference's hashes that occur once."""

    @classmethod
    def create_empty(cls) -> AnchorKmers:
        base_classes = np.zeros((2, FINGERPRINT_LENGTH), np.uint8)
        return cls(np.empty(0, np.uint64), np.empty((2, 0), np.int64), base_classes, np.zeros(2, np.int64))

    def align(self, mates: Sequence[MateProfile], mate_hashes: Sequence[MateHashes]) -> Alignment:
        """Align the mates by shared hashes, or else by their first bases."""
        alignment = self.align_by_hashes(mate_hashes)
        for mate, axis in _assign_free_axes(alignment):
            classes = mates[mate].start.base_classes, self.base_classes[axis]
            comparable_count = (np.maximum(*classes) < PURINE | PYRIMIDINE).sum()
            mismatch_count = self.find_mismatches(mates[mate], axis).sum()
            if mismatch_count < _MAX_START_MISMATCH_FRACTION * comparable_count:
                primer_length = mates[mate].start.primer_length
                is_primer_known = bool(mates[mate].start.primer_name)
                shift = int(self.primer_lengths[axis]) - primer_length if is_primer_known else 0
                alignment[mate] = AxisPosition(axis, shift)
        return alignment

    def find_mismatches(self, mate: MateProfile, axis: int) -> Bools:
        """Return, for each of the first bases, whether `mate` and the axis have different base classes."""
        return mate.start.base_classes & self.base_classes[axis] == 0

    def align_by_hashes(self, mates: Sequence[MateHashes]) -> Alignment:
        candidates = []
        for number, mate in enumerate(mates):
            indices, is_found = find_hashes(mate.hashes, self.hashes)
            found = np.flatnonzero(is_found)
            for axis, offsets in enumerate(self.offsets.take(found, axis=1)):
                is_known = offsets != NO_OFFSET
                if is_known.sum() < _MIN_SHARED_HASHES:
                    continue
                rows = indices[found[is_known]]
                shifts = offsets[is_known] - mate.offsets[rows]
                weights = np.bincount(shifts - shifts.min(), mate.counts[rows])
                mode = int(weights.argmax())
                agreement = weights[max(mode - 1, 0) : mode + 2].sum() / weights.sum()
                if agreement >= _MIN_AGREEMENT:
                    candidates.append((agreement, number, AxisPosition(axis, mode + int(shifts.min()))))
        alignment: Alignment = [None] * len(mates)
        for _, number, position in sorted(candidates, reverse=True):
            if not alignment[number] and all(other.axis != position.axis for other in alignment if other):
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
    """Return (mate, axis) for each mate without a position. It takes the axis that the other lacks."""
    is_swapped = any(position and position.axis != mate for mate, position in enumerate(alignment))
    return [(mate, mate ^ is_swapped) for mate, position in enumerate(alignment) if not position]


def fit_anchors(samples: Sequence[LoadedMates]) -> AnchorKmers:
    """Align samples to one another, starting from the one whose hashes are the most widespread."""
    abundant = [[mate.select_abundant() for mate in mate_hashes] for _, mate_hashes in samples]
    hashes = [np.concatenate([mate.hashes for mate in mates]) for mates in abundant]
    distinct_hashes, prevalence = np.unique(np.concatenate(hashes), return_counts=True)
    scores = [
        prevalence[np.searchsorted(distinct_hashes, values)].sum() / (len(values) + 1) for values in hashes
    ]
    pending = np.argsort(scores, kind="stable")[::-1].tolist()
    anchors = AnchorKmers.create_empty()
    mates_by_axis: tuple[list[tuple[int, MateProfile]], ...] = ([], [])
    for _ in range(2):  # a sample may share hashes only with one that comes after it
        unaligned = []
        for index in pending:
            mates, mate_hashes = samples[index]
            alignment = anchors.align_by_hashes(mate_hashes)
            if mates_by_axis[0] and not any(alignment):
                unaligned.append(index)
                continue
            for number, axis in _assign_free_axes(alignment):
                alignment[number] = None if mates_by_axis[axis] else AxisPosition(axis, 0)
            for mate, abundant_hashes, position in zip(mates, abundant[index], alignment, strict=True):
                if position:
                    anchors = anchors.add_mate(abundant_hashes, position)
                    mates_by_axis[position.axis].append((position.shift, mate))
        pending = unaligned
    for axis, shifted_mates in enumerate(mates_by_axis):
        if shifted_mates:
            modal_shift = _find_mode(np.array([shift for shift, _ in shifted_mates]))
            modal_mates = [mate for shift, mate in shifted_mates if shift == modal_shift]
            anchors.offsets[axis, anchors.offsets[axis] != NO_OFFSET] -= modal_shift
            base_classes = np.array([mate.start.base_classes for mate in modal_mates])
            anchors.base_classes[axis] = [np.bincount(column).argmax() for column in base_classes.T]
            anchors.primer_lengths[axis] = _find_mode(
                np.array([mate.start.primer_length for mate in modal_mates])
            )
    singleton_fractions = [measure_singleton_fraction(mate_hashes[0].counts) for _, mate_hashes in samples]
    return replace(anchors, singleton_fraction=float(np.median(singleton_fractions)))


def _find_mode(values: NDArray[np.integer]) -> int:
    distinct_values, counts = np.unique(values, return_counts=True)
    return int(distinct_values[counts.argmax()])


def map_to_reference_coordinates(values: Sequence[NDArray[np.floating]], alignment: Alignment) -> Floats32:
    """Move an array of shape (MAX_OFFSETS,) for each mate to the mate's axis. Other indices get 0."""
    mapped = np.zeros((2, AXIS_LENGTH), np.float32)
    for mate_values, position in zip(values, alignment, strict=True):
        if position:
            start = max(ORIGIN + position.shift, 0)
            offsets = np.arange(start, AXIS_LENGTH) - ORIGIN - position.shift
            mapped[position.axis, start:] = mate_values.take(offsets, mode="clip")
    return mapped


@dataclass(frozen=True)
class AlignedProtocolProfile:
    """A sample's protocol profile in the references' coordinates."""

    profile: ProtocolProfile | None
    mates: list[MateProfile]
    alignment: Alignment
    anchors: AnchorKmers
    copy_number: float
    """The reads of each molecule of an amplicon."""

    @classmethod
    def from_sample(cls, sample: Encoded, anchors: AnchorKmers) -> AlignedProtocolProfile:
        mates, mate_hashes = load_mates(sample) if anchors.base_classes.any() else ([], [])
        copy_number = (
            estimate_copy_number(mate_hashes[0].counts, anchors.singleton_fraction) if mates else 1.0
        )
        return cls(sample.protocol, mates, anchors.align(mates, mate_hashes), anchors, copy_number)

    @property
    def aligned_mates(self) -> list[tuple[MateProfile, AxisPosition]]:
        """Empty unless the sample is an amplicon of the references' region."""
        return [
            (mate, position) for mate, position in zip(self.mates, self.alignment, strict=True) if position
        ]

    @cached_property
    def coverage(self) -> Floats32:
        coverage = self._kmer_fractions[1]
        return coverage / max(float(np.nanmax(coverage)), 1e-6)

    @cached_property
    def _kmer_fractions(self) -> tuple[Floats32, Floats32]:
        """The fraction of fragments with a k-mer at each offset, and with one that has no error."""
        coverage = map_to_reference_coordinates([mate.coverage for mate in self.mates], self.alignment)
        accuracy = map_to_reference_coordinates([mate.accuracy for mate in self.mates], self.alignment)
        return coverage, coverage * accuracy

    def measure_error_fraction(self, window: Bools) -> float:
        """Return the fraction of the k-mers in `window` that have a sequencing error; NaN if none."""
        total, correct = (float(values[window & (values > 0)].sum()) for values in self._kmer_fractions)
        return 1 - correct / total if total else np.nan

    @property
    def insert_coverage(self) -> Floats32:
        """The coverage without the primers."""
        coverage = self.coverage.copy()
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
            (axis, max(ORIGIN + shift + mate.start.primer_length, 0))
            for mate, (axis, shift) in self.aligned_mates
            if mate.start.primer_length
            and (
                mate.start.primer_name
                or mate.start.is_primer_degenerate
                or self.has_different_start(mate, axis)
            )
        ]
