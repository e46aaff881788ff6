"""Common coordinates for amplicon samples, from the offsets of the k-mers that they share.

There are two axes, one from each end of the amplicon. A side of a sample (R1 or R2) lies on one of them, at a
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
    ReadStart,
    parse_iupac,
)
from geoindex.encode.sample import Encoded
from geoindex.methods.harmonization.noise import measure_singleton_fraction
from geoindex.runtime.arrays import Bools, Bytes, Counts, Hashes, Ints

ORIGIN = 512
"""The index on an axis of the first base of most references."""
AXIS_LENGTH = ORIGIN + MAX_OFFSETS
CONSENSUS_LENGTH = 24

_LANDMARKS_PER_SIDE = 512
_MIN_SHARED_HASHES = 8
_MIN_AGREEMENT = 0.4
_MAX_CONSENSUS_MISMATCH = 0.4


def find_hashes(sorted_hashes: Hashes, hashes: Hashes) -> tuple[Ints, Bools]:
    """Return an index into `sorted_hashes` for each of `hashes`, and whether it is the hash's own."""
    if not len(sorted_hashes):
        return np.zeros(len(hashes), np.int64), np.zeros(len(hashes), np.bool_)
    indices = np.minimum(np.searchsorted(sorted_hashes, hashes), len(sorted_hashes) - 1)
    return indices, sorted_hashes[indices] == hashes


@dataclass(frozen=True)
class Side:
    """R1 or R2 of an amplicon sample. `coverage` and `accuracy` have shape (MAX_OFFSETS,)."""

    start: ReadStart
    coverage: NDArray[np.float16]
    accuracy: NDArray[np.float16]
    """The fraction of the k-mers at each offset that have no sequencing error."""

    @property
    def consensus(self) -> Bytes:
        return parse_iupac(self.start.consensus[:CONSENSUS_LENGTH].ljust(CONSENSUS_LENGTH, "N"))


class SideHashes(NamedTuple):
    """The ascending hashes that were read in a side, with their counts and offsets."""

    hashes: Hashes
    counts: Counts
    offsets: NDArray[np.int16]

    def select_abundant(self) -> SideHashes:
        rows = np.sort(np.argsort(~self.counts, kind="stable")[:_LANDMARKS_PER_SIDE])
        return SideHashes(self.hashes[rows], self.counts[rows], self.offsets[rows])


type LoadedSides = tuple[list[Side], list[SideHashes]]


def load_sides(sample: Encoded) -> LoadedSides:
    """Return R1 and, if there is one, R2. A sample that is not an amplicon has no sides."""
    profile, sides, side_hashes = sample.protocol, [], []
    if profile and profile.library == "amplicon":
        sketch, arrays = sample.sketch, sample.protocol_arrays
        for side, start in enumerate((profile.forward, profile.reverse)):
            if (name := OFFSETS[side]) in arrays:
                is_read = (arrays[name] >= 0) & (arrays[name] < MAX_OFFSETS)
                sides.append(Side(start, arrays[COVERAGES[side]], arrays[ACCURACIES[side]]))
                hashes, counts, offsets = (
                    sketch.hashes[is_read],
                    sketch.counts[is_read],
                    arrays[name][is_read],
                )
                side_hashes.append(SideHashes(hashes, counts, offsets))
    return sides, side_hashes


class Placement(NamedTuple):
    """Offset 0 of a side is at index ORIGIN + `shift` of `axis`."""

    axis: int
    shift: int

    def to_indices(self, offsets: NDArray[np.integer]) -> Ints:
        return np.clip(offsets.astype(np.int64) + ORIGIN + self.shift, 0, AXIS_LENGTH - 1)


type Alignment = list[Placement | None]
"""A placement for each side; None for a side that reads another region than the references."""


@dataclass(frozen=True)
class Landmarks:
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
    def create_empty(cls) -> Landmarks:
        consensus = np.zeros((2, CONSENSUS_LENGTH), np.uint8)
        return cls(np.empty(0, np.uint64), np.empty((2, 0), np.int64), consensus, np.zeros(2, np.int64))

    def align(self, sides: Sequence[Side], side_hashes: Sequence[SideHashes]) -> Alignment:
        """Place the sides by shared hashes, or else by their first bases."""
        alignment = self.align_by_hashes(side_hashes)
        for side, axis in _assign_free_axes(alignment):
            if self.find_mismatches(sides[side], axis).mean() < _MAX_CONSENSUS_MISMATCH:
                primer_length = sides[side].start.primer_length
                is_primer_known = bool(sides[side].start.primer_name)
                shift = int(self.primer_lengths[axis]) - primer_length if is_primer_known else 0
                alignment[side] = Placement(axis, shift)
        return alignment

    def find_mismatches(self, side: Side, axis: int) -> Bools:
        """Return, for each of the first bases, whether `side` and the axis allow no common base."""
        return side.consensus & self.consensus[axis] == 0

    def align_by_hashes(self, sides: Sequence[SideHashes]) -> Alignment:
        candidates = []
        for number, side in enumerate(sides):
            indices, is_found = find_hashes(side.hashes, self.hashes)
            for axis, offsets in enumerate(self.offsets[:, is_found]):
                is_known = offsets != NO_OFFSET
                if is_known.sum() < _MIN_SHARED_HASHES:
                    continue
                rows = indices[is_found][is_known]
                shifts = offsets[is_known] - side.offsets[rows]
                weights = np.bincount(shifts - shifts.min(), side.counts[rows])
                mode = int(weights.argmax())
                agreement = weights[max(mode - 1, 0) : mode + 2].sum() / weights.sum()
                if agreement >= _MIN_AGREEMENT:
                    candidates.append((agreement, number, Placement(axis, mode + int(shifts.min()))))
        alignment: Alignment = [None] * len(sides)
        for _, number, placement in sorted(candidates, reverse=True):
            if not alignment[number] and all(each.axis != placement.axis for each in alignment if each):
                alignment[number] = placement
        return alignment

    def add_side(self, side: SideHashes, placement: Placement) -> Landmarks:
        """Return landmarks with the hashes of `side` too. Known offsets stay."""
        hashes = np.union1d(self.hashes, side.hashes)
        offsets = np.full((2, len(hashes)), NO_OFFSET)
        offsets[:, np.searchsorted(hashes, self.hashes)] = self.offsets
        indices = np.searchsorted(hashes, side.hashes)
        is_new = offsets[placement.axis, indices] == NO_OFFSET
        offsets[placement.axis, indices[is_new]] = side.offsets[is_new] + placement.shift
        return replace(self, hashes=hashes, offsets=offsets)


def _assign_free_axes(alignment: Alignment) -> list[tuple[int, int]]:
    """Return (side, axis) for each side without a placement. It takes the axis that its mate leaves."""
    is_swapped = any(placement and placement.axis != side for side, placement in enumerate(alignment))
    return [(side, side ^ is_swapped) for side, placement in enumerate(alignment) if not placement]


def fit_landmarks(samples: Sequence[LoadedSides]) -> Landmarks:
    """Align samples to one another, starting from the one whose hashes are the most widespread."""
    abundant = [[side.select_abundant() for side in side_hashes] for _, side_hashes in samples]
    hashes = [np.concatenate([side.hashes for side in sides]) for sides in abundant]
    distinct_hashes, prevalence = np.unique(np.concatenate(hashes), return_counts=True)
    scores = [prevalence[np.searchsorted(distinct_hashes, each)].sum() / (len(each) + 1) for each in hashes]
    pending = np.argsort(scores, kind="stable")[::-1].tolist()
    landmarks = Landmarks.create_empty()
    placed: tuple[list[tuple[int, Side]], ...] = ([], [])
    for _ in range(2):  # a sample may share hashes only with one that comes after it
        unaligned = []
        for index in pending:
            sides, side_hashes = samples[index]
            alignment = landmarks.align_by_hashes(side_hashes)
            if placed[0] and not any(alignment):
                unaligned.append(index)
                continue
            for number, axis in _assign_free_axes(alignment):
                alignment[number] = None if placed[axis] else Placement(axis, 0)
            for side, abundant_hashes, placement in zip(sides, abundant[index], alignment, strict=True):
                if placement:
                    landmarks = landmarks.add_side(abundant_hashes, placement)
                    placed[placement.axis].append((placement.shift, side))
        pending = unaligned
    for axis, shifted_sides in enumerate(placed):
        if shifted_sides:
            modal_shift = _find_mode(np.array([shift for shift, _ in shifted_sides]))
            modal_sides = [side for shift, side in shifted_sides if shift == modal_shift]
            landmarks.offsets[axis, landmarks.offsets[axis] != NO_OFFSET] -= modal_shift
            consensuses = np.array([side.consensus for side in modal_sides])
            landmarks.consensus[axis] = [_find_mode(column) for column in consensuses.T]
            landmarks.primer_lengths[axis] = _find_mode(
                np.array([x.start.primer_length for x in modal_sides])
            )
    singleton_fractions = [measure_singleton_fraction(side_hashes[0].counts) for _, side_hashes in samples]
    return replace(landmarks, singleton_fraction=float(np.median(singleton_fractions)))


def _find_mode(values: NDArray[np.integer]) -> int:
    distinct_values, counts = np.unique(values, return_counts=True)
    return int(distinct_values[counts.argmax()])
