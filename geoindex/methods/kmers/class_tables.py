"""Building the k-mer class tables: one list of (hash, label) entries in that order, in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from geoindex.encode.counting import HashCounts, filter_by_min_count, iterate_hash_ranges, merge_hash_counts
from geoindex.encode.sample import MAX_HASH, Encoded, SortedRun
from geoindex.methods.interface import ModelArrays
from geoindex.methods.kmers.lookup import ClassTables, build_directory
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.runtime.arrays import Bools, Counts, Hashes, Ints, Ints32
from geoindex.runtime.disk_arrays import TempFileArray
from geoindex.runtime.threads import map_ordered
from geoindex.settings import Settings

MAX_DEPTH_RATIO = 16
"""A reference whose `max_hash` is this many times below the median would shrink the tables of all labels."""
_BYTES_PER_ENTRY = 200
_MIN_RANGE_ENTRIES, _MAX_RANGE_ENTRIES = 1 << 14, 1 << 24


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


def is_counted_per_class(settings: Settings) -> bool:
    return settings.min_count_per == "class"


def get_min_support(settings: Settings) -> int:
    return settings.min_count if is_counted_per_class(settings) else 1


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
    min_count = 1 if is_counted_per_class(settings) else settings.min_count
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
    min_count = 1 if is_counted_per_class(settings) else settings.min_count
    present = [filter_by_min_count(part, min_count)[0] for part in parts]
    hashes, sample_counts = merge_hash_counts(
        [(hashes, np.ones(len(hashes), np.uint32)) for hashes in present]
        + [(old.hashes, old.sample_counts) for old in old_parts]
    )
    if not is_counted_per_class(settings):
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


def iterate_entries(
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
    if max_hash > int(old.max_hash):
        return None
    labels = references.labels
    label_codes = previous.match_labels(np.where(used_mask, labels, -1), old.used_mask)
    was_used = (previous.old_indices >= 0) & old.used_mask[previous.old_indices]
    if is_counted_per_class(references.settings):
        # Entries below the minimum support were not stored, so counts cannot be added to a label.
        is_reused = was_used & previous.find_reused_references(label_codes)
        codes, multiplicities = np.unique(label_codes, return_counts=True)
        grown_labels = np.union1d(labels[used_mask & ~is_reused], codes[multiplicities > 1])
        label_codes[np.isin(label_codes, grown_labels)] = -1
    entries = Entries(old.hashes[:-1], old.labels, old.sample_counts, old.support)
    return _ReusedTables(entries, label_codes, was_used & previous.find_reused_references(label_codes))


def build_tables(
    references: References, previous: PreviousBuild | None = None, stem: str = ""
) -> ModelArrays:
    """Return the datasets of `ClassTables`, reusing those in the model file `stem` of `previous`."""
    settings, scratch = references.settings, references.resources.scratch
    max_hash, used_mask = _select_references(references)
    reused = None
    if previous and (old_arrays := previous.read_arrays(stem)):
        old_tables = ClassTables.from_arrays(old_arrays)
        reused = _find_reusable_tables(references, max_hash, used_mask, previous, old_tables)
    columns = {"hashes": np.uint64, "labels": np.int32, "support": np.uint32}
    columns |= {"sample_counts": np.uint32} if is_counted_per_class(settings) else {}
    files = {field: TempFileArray(dtype, scratch) for field, dtype in columns.items()}
    for entries in iterate_entries(references, used_mask, max_hash, get_min_support(settings), reused):
        for field, file in files.items():
            file.append(getattr(entries, field))
    directory, shift = build_directory(files["hashes"], max_hash, scratch)
    files["hashes"].append(np.array([MAX_HASH], np.uint64))
    return ClassTables.name_datasets(
        **files,
        directory=directory,
        shift=np.array(shift, np.uint64),
        max_hash=np.array(max_hash, np.uint64),
        label_count=np.array(references.label_count),
        used_mask=used_mask,
    )
