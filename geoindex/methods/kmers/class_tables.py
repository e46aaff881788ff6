"""The k-mer class tables: one list of (hash, label) entries in that order, built in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geoindex.encode.counting import HashCounts, filter_by_min_count, iterate_hash_ranges, merge_hash_counts
from geoindex.encode.sample import MAX_HASH, Encoded, SortedRun
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.runtime.arrays import Bools, Bytes, Counts, Hashes, Ints, Ints32
from geoindex.runtime.disk_arrays import TempFileArray, iterate_slices, make_readonly_view
from geoindex.runtime.jit import kernel
from geoindex.runtime.threads import map_ordered
from geoindex.settings import Settings

BITMAP_BITS = 16
"""A directory word's low bits say which last hex digits its bucket holds. The rest are its offset."""
MAX_DEPTH_RATIO = 16
"""A reference whose `max_hash` is this many times below the median would shrink the tables of all labels."""
_BYTES_PER_ENTRY = 200
_MIN_RANGE_ENTRIES, _MAX_RANGE_ENTRIES = 1 << 14, 1 << 24


@dataclass(frozen=True)
class ClassTables:
    """The columns of `Entries`, and the directory through which a k-mer is looked up."""

    k: int
    label_count: int
    max_hash: int
    used_mask: Bools
    """(n_references,): the references whose k-mers are in the tables."""
    directory: Hashes
    """A word for each bucket. The bucket of a hash is `hash >> shift`."""
    shift: int
    hashes: Hashes
    """(n_entries + 1,): MAX_HASH is appended as a sentinel."""
    labels: Ints32
    support: Counts
    sample_counts: Counts | None = None
    """None where it equals `support`."""
    removed_bitmap: Bytes | None = None
    """In an evaluation, a bit for each entry that is held out."""

    def get_sample_counts(self) -> Counts:
        return self.support if self.sample_counts is None else self.sample_counts


class Entries(NamedTuple):
    """`sample_counts` references of the label hold the k-mer.

    `support` is the same number, or with `--min-count-per class` the k-mer's count in all of them.
    """

    hashes: Hashes
    labels: Ints32
    sample_counts: Counts
    support: Counts

    def select(self, rows: Ints | slice) -> Entries:
        return Entries(self.hashes[rows], self.labels[rows], self.sample_counts[rows], self.support[rows])


@dataclass(frozen=True)
class _ReusedTables:
    """The entries of a previous build. Label i is now `label_codes[i]`, or is not reused if that is -1."""

    entries: Entries
    label_codes: Ints
    reference_mask: Bools
    """(n_references,): the references that the reused entries account for."""


def _is_counted_per_class(settings: Settings) -> bool:
    return settings.min_count_per == "class"


def _get_min_support(settings: Settings) -> int:
    return settings.min_count if _is_counted_per_class(settings) else 1


def _get_max_hash(sample: Encoded, settings: Settings) -> int:
    """Return the hash up to which the sample's k-mers and their counts are known."""
    if not sample.has_abundance and settings.min_count > 1:
        return 0
    return MAX_HASH if settings.exact_kmers and sample.fragment_counts else sample.threshold


def _select_references(references: References) -> tuple[int, Bools]:
    """Return one `max_hash` for all tables, and a mask of the references that are complete up to it."""
    max_hashes = [_get_max_hash(sample, references.settings) for sample in references.samples]
    known = sorted(filter(None, max_hashes)) or [MAX_HASH]
    lower_bound = MAX_HASH if references.settings.exact_kmers else known[len(known) // 2] // MAX_DEPTH_RATIO
    max_hash = min((value for value in known if value >= lower_bound), default=MAX_HASH)
    return max_hash, np.array([value >= max_hash for value in max_hashes])


def describe_exclusion(sample: Encoded, settings: Settings) -> str:
    """Return the reason why `_select_references` rejected `sample`."""
    if not _get_max_hash(sample, settings):
        return f"its sketch has no abundances, but --min-count is {settings.min_count}"
    if settings.exact_kmers:
        return "--exact-kmers needs reads, not a sketch"
    return f"its sketch samples under 1/{MAX_DEPTH_RATIO} of the median fraction of k-mers"


def _read_runs(references: References, indices: Sequence[int]) -> list[SortedRun]:
    """Return the k-mers of some references, without most of those below `--min-count` in a sample."""
    settings, samples = references.settings, [references.samples[index] for index in indices]
    if settings.exact_kmers:
        return [sample.kmers for sample in samples]
    min_count = 1 if _is_counted_per_class(settings) else settings.min_count
    hashes, counts = (TempFileArray(dtype, references.resources.scratch) for dtype in (np.uint64, np.uint32))
    offsets = [0]
    for sample in samples:
        sketch = sample.sketch
        frequent = np.flatnonzero(sketch.counts >= min_count)
        hashes.append(sketch.hashes[frequent])
        counts.append(sketch.counts[frequent])
        offsets.append(len(hashes))
    all_hashes, all_counts = hashes.map_into_memory(), counts.map_into_memory()
    return [SortedRun(all_hashes[start:stop], all_counts[start:stop]) for start, stop in pairwise(offsets)]


def _count_label(
    parts: Sequence[HashCounts], old_parts: Sequence[Entries], settings: Settings, min_support: int
) -> list[np.ndarray]:
    """Return one label's hashes, sample counts and support, from its references' and its reused entries."""
    parts = [
        (np.require(hashes, requirements="W"), np.require(counts, requirements="W"))
        for hashes, counts in parts
    ]
    min_count = 1 if _is_counted_per_class(settings) else settings.min_count
    present = [filter_by_min_count(part, min_count)[0] for part in parts]
    hashes, sample_counts = merge_hash_counts(
        [(hashes, np.ones(len(hashes), np.uint32)) for hashes in present]
        + [(old.hashes, old.sample_counts) for old in old_parts]
    )
    if not _is_counted_per_class(settings):
        return [hashes, sample_counts, sample_counts]
    _, support = merge_hash_counts([*parts, *((old.hashes, old.support) for old in old_parts)])
    return [column[support >= min_support] for column in (hashes, sample_counts, support)]


def _split_by_label(reused: _ReusedTables, rows: slice) -> dict[int, list[Entries]]:
    """Return some `rows` of the reused entries, by new label code."""
    entries = reused.entries.select(rows)
    order = np.argsort(entries.labels.astype(np.min_scalar_type(len(reused.label_codes))), kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(entries.labels))[:-1])
    parts: dict[int, list[Entries]] = {}
    for code, group in zip(reused.label_codes.tolist(), groups, strict=False):
        if code >= 0:
            parts.setdefault(code, []).append(entries.select(group))
    return parts


def _iterate_entries(
    references: References, mask: Bools, max_hash: int, min_support: int, reused: _ReusedTables | None = None
) -> Iterator[Entries]:
    """Yield the entries of the references in `mask` with at least `min_support`, a hash range at a time."""
    resources, labels = references.resources, np.unique(references.labels[mask]).astype(np.int32)
    if not len(labels):
        return
    indices = np.flatnonzero(mask & ~reused.reference_mask if reused else mask)
    runs, run_labels = _read_runs(references, indices.tolist()), references.labels[indices]
    if reused:
        runs.append(SortedRun(reused.entries.hashes, reused.entries.support))
    range_size = min(max(resources.memory_budget // _BYTES_PER_ENTRY, _MIN_RANGE_ENTRIES), _MAX_RANGE_ENTRIES)

    def count_label(
        parts: list[HashCounts], old_parts: dict[int, list[Entries]], label: int
    ) -> list[np.ndarray]:
        own_parts = [parts[index] for index in np.flatnonzero(run_labels == label).tolist()]
        return _count_label(own_parts, old_parts.get(label, []), references.settings, min_support)

    old_rows = slice(0, 0)
    for parts in iterate_hash_ranges(runs, max_hash, range_size):
        old_parts = {}
        if reused:
            old_rows = slice(old_rows.stop, old_rows.stop + len(parts[-1][0]))
            old_parts = _split_by_label(reused, old_rows)
        tables = list(map_ordered(partial(count_label, parts, old_parts), labels.tolist(), resources.threads))
        hashes, sample_counts, support = map(np.concatenate, zip(*tables, strict=True))
        order = np.argsort(hashes, kind="stable")
        entry_labels = np.repeat(labels, [len(table[0]) for table in tables])
        yield Entries(hashes, entry_labels, sample_counts, support).select(order)


def _find_reusable_tables(
    references: References, max_hash: int, used_mask: Bools, previous: PreviousBuild, old: ClassTables
) -> _ReusedTables | None:
    """Select the labels of the `old` tables that have lost no reference."""
    if max_hash > old.max_hash:
        return None
    labels = references.labels
    label_codes = previous.match_labels(np.where(used_mask, labels, -1), old.used_mask)
    was_used = (previous.old_indices >= 0) & old.used_mask[previous.old_indices]
    if _is_counted_per_class(references.settings):
        # Entries below the minimum support were not stored, so counts cannot be added to a label.
        is_reused = was_used & previous.find_reused_references(label_codes)
        codes, multiplicities = np.unique(label_codes, return_counts=True)
        grown_labels = np.union1d(labels[used_mask & ~is_reused], codes[multiplicities > 1])
        label_codes[np.isin(label_codes, grown_labels)] = -1
    entries = Entries(old.hashes[:-1], old.labels, old.get_sample_counts(), old.support)
    return _ReusedTables(entries, label_codes, was_used & previous.find_reused_references(label_codes))


def _build_directory(hashes: TempFileArray, max_hash: int, scratch: Path | None) -> tuple[TempFileArray, int]:
    """Return the directory of the sorted `hashes`, and its shift.

    Buckets hold a few entries, so that a k-mer in no table usually costs one memory access.
    """
    shift = min(max(max_hash.bit_length() - (len(hashes) // 3).bit_length(), 0), 63)
    directory = TempFileArray(np.uint64, scratch)
    offset, open_word = 0, np.zeros(1, np.uint64)
    for chunk in iterate_slices(hashes):
        bucket_sizes = np.bincount((chunk >> np.uint64(shift)).astype(np.int64) - len(directory))
        bucket_starts = np.cumsum(bucket_sizes) - bucket_sizes
        words = (bucket_starts + offset).astype(np.uint64) << np.uint64(BITMAP_BITS)
        words[:1] = open_word  # the bucket in which the previous chunk ended
        bits = np.uint64(1) << (chunk & np.uint64(BITMAP_BITS - 1))
        nonempty = np.flatnonzero(bucket_sizes)
        words[nonempty] |= np.bitwise_or.reduceat(bits, bucket_starts[nonempty])
        directory.append(words[:-1])
        offset, open_word = offset + len(chunk), words[-1:]
    directory.append(open_word)
    directory.append(np.zeros(1, np.uint64))  # for every hash past the last entry
    return directory, shift


def build_tables(
    references: References, previous: PreviousBuild | None = None, old_tables: ClassTables | None = None
) -> ClassTables:
    """Return the tables of `references`, mapped from temporary files, reusing `old_tables` of `previous`."""
    settings, scratch = references.settings, references.resources.scratch
    max_hash, used_mask = _select_references(references)
    reused = None
    if previous and old_tables:
        reused = _find_reusable_tables(references, max_hash, used_mask, previous, old_tables)
    columns = {"hashes": np.uint64, "labels": np.int32, "support": np.uint32}
    columns |= {"sample_counts": np.uint32} if _is_counted_per_class(settings) else {}
    files = {field: TempFileArray(dtype, scratch) for field, dtype in columns.items()}
    for entries in _iterate_entries(references, used_mask, max_hash, _get_min_support(settings), reused):
        for field, file in files.items():
            file.append(getattr(entries, field))
    directory, shift = _build_directory(files["hashes"], max_hash, scratch)
    files["hashes"].append(np.array([MAX_HASH], np.uint64))
    arrays = {field: file.map_into_memory() for field, file in files.items()}
    return ClassTables(
        settings.k, references.label_count, max_hash, used_mask, directory.map_into_memory(), shift, **arrays
    )


@kernel
def _mark_removed_entries(
    hashes: Hashes, labels: Ints32, support: Counts, held_out: Entries, min_support: int, bitmap: Bytes
) -> None:
    row = 0
    for i in range(len(held_out.hashes)):
        target, label, step = held_out.hashes[i], held_out.labels[i], 1
        while step:  # exponential search, since a fold may hold far fewer entries than the tables
            is_before = row + step <= len(hashes) and hashes[row + step - 1] < target
            row, step = (row + step, 2 * step) if is_before else (row, step // 2)
        while hashes[row] == target and labels[row] < label:
            row += 1
        if (
            hashes[row] == target
            and labels[row] == label
            and support[row] < held_out.support[i] + min_support
        ):
            bitmap[row >> 3] |= 1 << (row & 7)


def downdate_tables(references: References, tables: ClassTables, holdout_mask: Bools) -> ClassTables:
    """Mark the entries that `tables` would not have without the references in `holdout_mask`."""
    bitmap = np.zeros(len(tables.hashes) // 8 + 1, np.uint8)
    min_support = _get_min_support(references.settings)
    for entries in _iterate_entries(references, holdout_mask & tables.used_mask, tables.max_hash, 1):
        _mark_removed_entries(tables.hashes, tables.labels, tables.support, entries, min_support, bitmap)
    return replace(tables, removed_bitmap=make_readonly_view(bitmap))
