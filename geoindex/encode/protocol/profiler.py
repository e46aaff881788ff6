"""The consumer that makes a sample's protocol profile."""

from collections import Counter
from dataclasses import replace

import numpy as np

from geoindex.encode.cleaning.batches import clean_batch
from geoindex.encode.cleaning.trimming import MAX_MASKED_PHRED
from geoindex.encode.fragments import Fragments
from geoindex.encode.protocol import (
    ACCURACIES,
    COVERAGES,
    DUPLICATE_COUNTS,
    END_COUNTS,
    MAX_OFFSETS,
    NO_OFFSET,
    OFFSETS,
    Layout,
    Library,
    ProtocolArrays,
    ProtocolProfile,
    ReadStart,
)
from geoindex.encode.protocol.occurrences import (
    FORWARD_COUNT,
    FORWARD_SUM,
    MATE_COUNT,
    REVERSE_COUNT,
    REVERSE_SUM,
    DuplicateFinder,
    OccurrenceTable,
    count_coverage,
)
from geoindex.encode.protocol.read_starts import (
    START_WIDTH,
    analyze_read_starts,
    classify_library,
    compute_accuracies,
    estimate_error_rates,
    extract_read_starts,
    gather_rows,
    remove_spacers,
)
from geoindex.encode.sample import Sketch
from geoindex.encode.scan import FragmentConsumer
from geoindex.reads.batches import Batch
from geoindex.reads.qualities import PHRED_OFFSET
from geoindex.reads.records import Records
from geoindex.reads.split import START
from geoindex.runtime.arrays import Bytes, Ints
from geoindex.settings import Settings

SURVEYED_READS = 2048
_MAX_PLACEHOLDER_PHRED = 1
"""PacBio and samtools write 0 or 1 for reads that have no scores."""
_MIN_ARTEFACT_COUNT = 10
"""Fewer reads give no usable estimate of a fraction."""
_SURVEYED_BASES = 1 << 22
"""Long reads are classified from fewer than SURVEYED_READS, which bounds the batches that wait."""
_ERROR_WIDTH = 320
"""Error rates are estimated for this many cycles."""
_DUPLICATE_CHECKPOINT = 1 << 16
"""The search for duplicates stops at a multiple of this many fragments if it has found few."""
_MIN_DUPLICATE_FRACTION = 0.01
_DUPLICATE_MEMORY = 1 << 20
"""Fragments are compared within runs of this many."""
_MIN_PCR_DUPLICATE_FRACTION = 0.1


class _MateSurvey:
    """Lengths and qualities of R1 or of R2. Qualities are those of the first MAX_OFFSETS cycles."""

    def __init__(self) -> None:
        self.lengths = np.empty(0, np.int64)
        self.quality_counts = np.zeros(256, np.int64)
        """How many bases have each Phred score."""

    def add(self, records: Records) -> None:
        lengths = records.lengths
        self.lengths = np.concatenate([self.lengths, lengths])
        if not len(records.qualities):
            return
        cycles = np.arange(min(int(lengths.max()), MAX_OFFSETS))
        scores = gather_rows(records.qualities, records.spans[:, START], len(cycles)) - PHRED_OFFSET
        is_base = cycles < lengths[:, None]
        self.quality_counts += np.bincount(scores[is_base], minlength=256)


class _ReadSurvey:
    """The layout of all reads, and the rest from the first SURVEYED_READS."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.mates = _MateSurvey(), _MateSurvey()
        self._single_count = self._pair_count = 0
        self._artefact_counts: Counter[str] = Counter()
        self.cleaned_starts: list[Bytes] = []
        """Under --no-clean, the first bases of the reads that cleaning would keep."""

    def add(self, batch: Batch) -> None:
        if batch.second is None:
            self._single_count += len(batch.first)
        else:
            self._pair_count += len(batch.first)
        rows = slice(SURVEYED_READS - len(self.mates[0].lengths))
        if not (rows.stop and len(batch.first)):
            return
        head = replace(batch, first=batch.first[rows], second=batch.second and batch.second[rows])
        for survey, records in zip(self.mates, (head.first, head.second), strict=True):
            if records:
                survey.add(records)
        if self._settings.no_clean:
            fragments, counts = clean_batch(head, replace(self._settings, no_clean=False), (), 0)
            if len(fragments):
                self.cleaned_starts.append(extract_read_starts(fragments, False))
            self._artefact_counts.update(counts.cleaning)

    @property
    def layout(self) -> Layout:
        return "single" if not self._pair_count else "mixed" if self._single_count else "paired"

    @property
    def lengths(self) -> Ints:
        return np.concatenate([mate.lengths for mate in self.mates])

    @property
    def artefact_fractions(self) -> dict[str, float]:
        read_count = len(self.mates[0].lengths)
        counts = self._artefact_counts.items()
        return {name: count / read_count for name, count in counts if count >= _MIN_ARTEFACT_COUNT}

    def summarize_qualities(self) -> tuple[float, float] | tuple[None, None]:
        """Return the Phred score of the mean error probability, and the fraction of low-quality bases."""
        counts = self.mates[0].quality_counts + self.mates[1].quality_counts
        if not counts[_MAX_PLACEHOLDER_PHRED + 1 :].any():
            return None, None
        fractions = counts / counts.sum()
        error_probability = fractions @ 10 ** (-np.arange(256) / 10)
        return round(-10 * float(np.log10(error_probability)), 2), float(
            fractions[: MAX_MASKED_PHRED + 1].sum()
        )


def _narrow_counts(counts: Ints) -> np.ndarray:
    return counts.astype(np.min_scalar_type(int(counts.max(initial=0))))


class _AmpliconTracker:
    """Records each hash's offset from the consensus of R1 and of R2, and the coverage of each offset."""

    def __init__(self, reads: list[Bytes], k: int) -> None:
        """`reads` has the first _ERROR_WIDTH bases of some R1s, and of their R2s."""
        self._k = k
        starts = [mate_reads[:, :START_WIDTH] for mate_reads in reads]
        self.read_starts, self._locators = zip(*map(analyze_read_starts, starts), strict=True)
        distinct_count = len(np.unique(np.hstack(starts).view(f"V{2 * START_WIDTH}")))
        self.duplicate_fraction = 1 - distinct_count / len(starts[0])
        self._accuracies = [
            compute_accuracies(
                estimate_error_rates(remove_spacers(mate_reads, locator.locate(mate_reads))), k
            )
            for mate_reads, locator in zip(reads, self._locators, strict=True)
        ]
        self._table = OccurrenceTable(k)
        self._steps = np.zeros((2, 2, MAX_OFFSETS + 1), np.int64)
        self._fragment_count = 0

    def add(self, fragments: Fragments, max_hash: int) -> None:
        spacers = np.empty((2, len(fragments)), np.int64)
        for mate, locator in enumerate(self._locators):
            is_fixed = len(locator.spacer_lengths) == 1
            spacers[mate] = (
                locator.spacer_lengths
                if is_fixed
                else locator.locate(extract_read_starts(fragments, bool(mate)))
            )
        self._table.add(fragments, np.arange(len(fragments)), spacers, max_hash)
        count_coverage(
            fragments.bases, fragments.starts, fragments.mate_offsets, spacers, self._k, self._steps
        )
        self._fragment_count += len(fragments)

    def build_arrays(self, sketch: Sketch) -> ProtocolArrays:
        sums = self._table.get_sums(sketch.hashes)
        arrays = {}
        for mate, columns in enumerate([[FORWARD_SUM, FORWARD_COUNT], [REVERSE_SUM, REVERSE_COUNT]]):
            offset_sums, counts = sums[columns]
            if mate and not counts.any():
                break
            means = np.minimum(np.rint(offset_sums / np.maximum(counts, 1)), np.iinfo(np.int16).max)
            arrays[OFFSETS[mate]] = np.where(counts > 0, means, NO_OFFSET).astype(np.int16)
            covered, ended = np.cumsum(self._steps[mate, :, :-1], axis=1) / self._fragment_count
            arrays[COVERAGES[mate]] = (covered / np.where(ended < 0.5, 1 - ended, np.nan)).astype(np.float16)
            arrays[ACCURACIES[mate]] = self._accuracies[mate].astype(np.float16)
            if sums[REVERSE_COUNT].any():
                arrays[END_COUNTS[mate]] = _narrow_counts(counts)
        return arrays


class _ShotgunTracker:
    """Counts each hash's occurrences in duplicate fragments."""

    read_starts = ReadStart(), ReadStart()

    def __init__(self, k: int) -> None:
        self._finder, self._table = DuplicateFinder(), OccurrenceTable(k)
        self._fragment_count = self._duplicate_count = 0
        self._has_stopped = False

    @property
    def duplicate_fraction(self) -> float:
        return self._duplicate_count / max(self._fragment_count, 1)

    def add(self, fragments: Fragments, max_hash: int) -> None:
        first = 0
        while first < len(fragments) and not self._has_stopped:
            stop = min(
                len(fragments), first + _DUPLICATE_CHECKPOINT - self._fragment_count % _DUPLICATE_CHECKPOINT
            )
            rows = self._finder.find_duplicates(fragments, first, stop)
            if len(rows):
                self._table.add(fragments, rows, np.zeros((2, len(fragments)), np.int64), max_hash)
            self._duplicate_count += len(rows)
            self._fragment_count += stop - first
            if not self._fragment_count % _DUPLICATE_CHECKPOINT:
                self._has_stopped = self.duplicate_fraction < _MIN_DUPLICATE_FRACTION
            if not self._fragment_count % _DUPLICATE_MEMORY:
                self._finder = DuplicateFinder()
            first = stop

    def build_arrays(self, sketch: Sketch) -> ProtocolArrays:
        """Keep the counts if PCR made the duplicates: it copies rare k-mers too, which chance does not."""
        if self._has_stopped or self.duplicate_fraction < _MIN_PCR_DUPLICATE_FRACTION:
            return {}
        sums = self._table.get_sums(sketch.hashes)
        duplicate_counts = np.minimum(sums[FORWARD_COUNT] + sums[MATE_COUNT], sketch.counts)
        is_rare = np.isin(sketch.counts - duplicate_counts, (1, 2, 3))
        if duplicate_counts[is_rare].sum() < _MIN_PCR_DUPLICATE_FRACTION * sketch.counts[is_rare].sum():
            return {}
        return {DUPLICATE_COUNTS: _narrow_counts(duplicate_counts)}


class ProtocolProfiler(FragmentConsumer):
    """Classifies the library from its first fragments, then follows the hashes that `sketcher` keeps."""

    def __init__(self, settings: Settings, sketcher: FragmentConsumer) -> None:
        self._settings, self._sketcher = settings, sketcher
        self._survey = _ReadSurvey(settings)
        self._pending: list[Fragments] = []
        self._pending_lengths = np.empty(0, np.int64)
        self._library: Library | None = None
        self._tracker: _AmpliconTracker | _ShotgunTracker | None = None

    def accumulate_reads(self, batch: Batch) -> None:
        self._survey.add(batch)

    def accumulate_batch(self, prepared: Fragments, ordinal: int) -> None:
        if not len(prepared):
            return
        if self._tracker:
            self._tracker.add(prepared, self._sketcher.max_hash)
        else:
            self._pending.append(prepared)
            self._pending_lengths = lengths = np.concatenate(
                [self._pending_lengths, np.diff(prepared.starts)]
            )
            if len(lengths) >= SURVEYED_READS or lengths.sum() >= _SURVEYED_BASES:
                self._start_tracker()

    def _start_tracker(self) -> _AmpliconTracker | _ShotgunTracker:
        count = min(int(np.searchsorted(self._pending_lengths.cumsum(), _SURVEYED_BASES)) + 1, SURVEYED_READS)

        def collect_reads(is_reverse: bool, width: int) -> Bytes:
            parts = [extract_read_starts(fragments, is_reverse, width, count) for fragments in self._pending]
            return np.concatenate(parts)[:count]

        if self._survey.cleaned_starts and self._pending_lengths[:count].sum() < _SURVEYED_BASES:
            # Adapter dimers would pass for an amplicon.
            self._library = classify_library(np.concatenate(self._survey.cleaned_starts))
        elif self._pending:
            self._library = classify_library(collect_reads(False, START_WIDTH))
        if self._library == "amplicon" and self._pending:
            reads = [collect_reads(is_reverse, _ERROR_WIDTH) for is_reverse in (False, True)]
            self._tracker = _AmpliconTracker(reads, self._settings.k)
        else:
            self._tracker = _ShotgunTracker(self._settings.k)
        while self._pending:
            self._tracker.add(self._pending.pop(0), self._sketcher.max_hash)
        return self._tracker

    def build_profile(self, sketch: Sketch) -> tuple[ProtocolProfile | None, ProtocolArrays]:
        """Return the profile, or None if there was no read, and its arrays for the finished `sketch`."""
        survey, lengths = self._survey, self._survey.lengths
        if not len(lengths):
            return None, {}
        tracker = self._tracker or self._start_tracker()
        first_lengths, second_lengths = (mate.lengths for mate in survey.mates)
        mean_quality, low_quality_fraction = survey.summarize_qualities()
        profile = ProtocolProfile(
            layout=survey.layout,
            library=self._library,
            read_length=int(np.median(first_lengths)),
            mate_length=int(np.median(second_lengths)) if len(second_lengths) else None,
            min_read_length=int(lengths.min()),
            max_read_length=int(lengths.max()),
            mean_quality=mean_quality,
            low_quality_fraction=low_quality_fraction,
            duplicate_fraction=tracker.duplicate_fraction,
            forward=tracker.read_starts[0],
            reverse=tracker.read_starts[1],
            artefact_fractions=survey.artefact_fractions,
        )
        return profile, tracker.build_arrays(sketch)
