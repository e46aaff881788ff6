"""CoMeta's scoring of fragments against the class tables, and its evidence: consumers of a query's reads."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import uint64

from geoindex.encode.fragments import Fragments
from geoindex.encode.sample import MAX_HASH
from geoindex.encode.scan import FragmentConsumer
from geoindex.methods.kmers.class_tables import BITMAP_BITS, ClassTables
from geoindex.methods.kmers.options import SUMS, KmerOptions
from geoindex.runtime.arrays import Bytes, Floats, Hashes, Ints, Ints32
from geoindex.runtime.disk_arrays import make_readonly_view
from geoindex.runtime.intrinsics import prefetch
from geoindex.runtime.jit import inlined, kernel

_FIXED_POINT_SCALE = 1 << 44
"""Scores are summed in fixed point, so that the sum does not depend on the order of the batches."""
_PREFETCH_DISTANCE = 32
_MAX_EVIDENCE_FRAGMENTS = 100
_EMPTY_BITMAP = make_readonly_view(np.empty(0, np.uint8))
_WEIGHTED, _FRACTIONAL = SUMS.index("weighted"), SUMS.index("fractional")


class _EntryColumns(NamedTuple):
    hashes: Hashes
    labels: Ints32
    removed_bitmap: Bytes


class _OptionColumns(NamedTuple):
    """`KmerOptions` as arrays of shape (n_options,). `sum_kinds` index `SUMS`."""

    min_match: Floats
    max_labels: Ints
    sum_kinds: Ints


class _Candidates(NamedTuple):
    """The k-mers that may be in a table: their indices in the batch, and their buckets' first entries."""

    kmer_indices: Ints32
    entry_offsets: Ints


@kernel
def _find_candidates(directory: Hashes, shift: uint64, hashes: Hashes, out: _Candidates) -> int:
    last_bucket, count = uint64(len(directory) - 1), uint64(0)
    for i in range(len(hashes)):
        prefetch(directory, min(hashes[min(i + _PREFETCH_DISTANCE, len(hashes) - 1)] >> shift, last_bucket))
        word = directory[min(hashes[i] >> shift, last_bucket)]
        out.kmer_indices[count], out.entry_offsets[count] = i, word >> uint64(BITMAP_BITS)
        count += word >> (hashes[i] & uint64(BITMAP_BITS - 1)) & uint64(1)
    return count  # type: ignore[return-value]


@inlined
def _add_label_scores(
    hit_labels: Ints, coverage: Ints, denominator: int, options: _OptionColumns, scores: Ints
) -> None:
    """Add one fragment's votes to `scores`. A label's match rate is its `coverage` over `denominator`."""
    for option in range(len(options.min_match)):
        match_count = total_coverage = 0
        for label in hit_labels:
            if coverage[label] / denominator >= options.min_match[option]:
                match_count, total_coverage = match_count + 1, total_coverage + coverage[label]
        for label in hit_labels[: len(hit_labels) if match_count <= options.max_labels[option] else 0]:
            if coverage[label] / denominator >= options.min_match[option]:
                vote = 1 / match_count if options.sum_kinds[option] == _FRACTIONAL else 1.0
                vote = coverage[label] / total_coverage if options.sum_kinds[option] == _WEIGHTED else vote
                scores[option, label] += np.int64(vote * _FIXED_POINT_SCALE + 0.5)


@kernel
def _match_fragments(
    entries: _EntryColumns,
    batch: tuple[Hashes, Ints32, Ints, Ints],
    candidates: _Candidates,
    kmer_span: int,
    options: _OptionColumns,
    workspace: Ints,
    scores: Ints,
    best_matches: Ints,
) -> None:
    """Add to `scores`, (n_options, n_labels), and fill `best_matches`: each fragment's best label and margin.

    A label's coverage counts bases if `kmer_span` is k, and k-mers if it is 1.
    """
    hashes, kmer_positions, hash_offsets, denominators = batch
    coverage, covered_ends, hit_labels = workspace[0], workspace[1], workspace[2]
    cursor, candidate_count = 0, len(candidates.kmer_indices)
    has_removed = len(entries.removed_bitmap) > 0
    for fragment in range(len(denominators)):
        hit_count = 0
        while cursor < candidate_count and candidates.kmer_indices[cursor] < hash_offsets[fragment + 1]:
            upcoming = candidates.entry_offsets[min(cursor + _PREFETCH_DISTANCE // 2, candidate_count - 1)]
            prefetch(entries.hashes, upcoming)
            prefetch(entries.hashes, min(upcoming + 8, len(entries.hashes)))
            prefetch(entries.labels, upcoming)
            kmer, entry = uint64(candidates.kmer_indices[cursor]), uint64(candidates.entry_offsets[cursor])
            kmer_hash, end = hashes[kmer], kmer_positions[kmer] + kmer_span
            while entries.hashes[entry] < kmer_hash:
                entry += uint64(1)
            while entries.hashes[entry] == kmer_hash:
                if not (
                    has_removed and entries.removed_bitmap[entry >> uint64(3)] >> (entry & uint64(7)) & 1
                ):
                    label = uint64(entries.labels[entry])
                    hit_labels[uint64(hit_count)] = label
                    hit_count += coverage[label] == 0
                    coverage[label] += min(end - covered_ends[label], kmer_span)  # k-mers may overlap
                    covered_ends[label] = end
                entry += uint64(1)
            cursor += 1
        _add_label_scores(hit_labels[:hit_count], coverage, denominators[fragment], options, scores)
        best = second = 0
        for label in hit_labels[:hit_count]:
            second = max(second, min(best, coverage[label]))
            if coverage[label] > best:
                best, best_matches[0, fragment] = coverage[label], label
            coverage[label] = 0
        best_matches[1, fragment] = best - second


@dataclass(frozen=True)
class BatchMatches:
    fragments: Fragments
    scores: Ints
    """(n_options, n_labels), in fixed point."""
    voter_count: int
    best_labels: Ints
    margins: Ints
    """(n_fragments,): the coverage by the best label, less that by the next."""


class Matcher(FragmentConsumer):
    """Sums a query's votes for each label, under each element of `grid`, with one lookup per k-mer."""

    def __init__(self, tables: ClassTables, grid: Sequence[KmerOptions]) -> None:
        self._tables, self._label_count, self.max_hash = tables, tables.label_count, tables.max_hash
        bitmap = _EMPTY_BITMAP if tables.removed_bitmap is None else tables.removed_bitmap
        self._entries = _EntryColumns(tables.hashes, tables.labels, bitmap)
        self._options = _OptionColumns(
            np.array([options.min_match for options in grid], float),
            np.array([options.max_labels or self._label_count for options in grid]),
            np.array([SUMS.index(options.sum) for options in grid]),
        )
        self._scores = np.zeros((len(grid), self._label_count), object)
        self._voter_count = 0

    def process_batch(self, fragments: Fragments) -> BatchMatches:
        is_exact = self.max_hash == MAX_HASH
        if is_exact:
            denominators = np.diff(fragments.starts) - 1
        else:
            fragments = fragments.filter_by_max_hash(self.max_hash)
            denominators = np.diff(fragments.hash_offsets)
        hashes = fragments.hashes
        buffers = _Candidates(np.empty(len(hashes), np.int32), np.empty(len(hashes), np.int64))
        count = _find_candidates(self._tables.directory, uint64(self._tables.shift), hashes, buffers)
        scores = np.zeros(self._scores.shape, np.int64)
        best_matches = np.zeros((2, len(denominators)), np.int64)
        _match_fragments(
            self._entries,
            (hashes, fragments.kmer_positions, fragments.hash_offsets, denominators),
            _Candidates(buffers.kmer_indices[:count], buffers.entry_offsets[:count]),
            self._tables.k if is_exact else 1,
            self._options,
            np.zeros((3, self._label_count + 1), np.int64),
            scores,
            best_matches,
        )
        return BatchMatches(fragments, scores, int(np.count_nonzero(denominators)), *best_matches)

    def accumulate_batch(self, prepared: BatchMatches, ordinal: int) -> None:
        self._scores += prepared.scores.astype(object)
        self._voter_count += prepared.voter_count

    def compute_scores(self) -> Floats:
        """Return the votes per fragment that could vote: (n_options, n_labels)."""
        return np.asarray(self._scores / (_FIXED_POINT_SCALE * max(self._voter_count, 1)), float)


class EvidenceFragment(NamedTuple):
    """A clean fragment, its index among the clean fragments, and its margin over the next label."""

    ordinal: int
    margin: int
    sequence: bytes


class EvidenceCollector(Matcher):
    """Keeps the fragments with the widest margins for every label, since the top label is not yet known."""

    def __init__(self, tables: ClassTables) -> None:
        super().__init__(tables, [KmerOptions()])
        self._fragments: dict[int, list[EvidenceFragment]] = defaultdict(list)
        self._min_margins = np.zeros(self._label_count, np.int64)

    def accumulate_batch(self, prepared: BatchMatches, ordinal: int) -> None:
        rows = np.flatnonzero(prepared.margins > self._min_margins[prepared.best_labels])
        rows = rows[np.argsort(-prepared.margins[rows], kind="stable")]
        for label in np.unique(prepared.best_labels[rows]).tolist():
            fragments = self._fragments[label]
            fragments += [
                EvidenceFragment(
                    ordinal + row, int(prepared.margins[row]), prepared.fragments.get_sequence(row)
                )
                for row in rows[prepared.best_labels[rows] == label][:_MAX_EVIDENCE_FRAGMENTS].tolist()
            ]
            fragments.sort(key=lambda fragment: (-fragment.margin, fragment.ordinal))
            del fragments[_MAX_EVIDENCE_FRAGMENTS:]
            self._min_margins[label] = (
                fragments[-1].margin if len(fragments) == _MAX_EVIDENCE_FRAGMENTS else 0
            )

    def get_fragments(self, label: int) -> list[EvidenceFragment]:
        """Return the fragments of `label` by descending margin, each sequence once."""
        distinct: dict[bytes, EvidenceFragment] = {}
        for fragment in self._fragments[label]:
            distinct.setdefault(fragment.sequence, fragment)
        return list(distinct.values())
