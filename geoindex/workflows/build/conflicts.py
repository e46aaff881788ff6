"""Checks between the samples of a new build, and against those of the build that it replaces."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from geoindex.encode.sample import Encoded
from geoindex.encode.scan import EncodingContext
from geoindex.errors import GeoindexError, warn
from geoindex.runtime.formatting import format_count, format_truncated_list
from geoindex.samples.file_kinds import detect_file_kind
from geoindex.samples.paths import get_file_identity
from geoindex.samples.sample import Sample
from geoindex.store.build import Build
from geoindex.store.catalog import CONTENT_DIGEST_LENGTH, Entry
from geoindex.store.files import CorruptFileError
from geoindex.store.samples import IndexedSample
from geoindex.workflows.build.sample_cache import (
    SampleCache,
    compute_table_key,
    encode_rows,
    has_content,
    has_input_files,
    has_same_reads,
)
from geoindex.workflows.encode import load_or_encode_sample


def check_single_kind(is_table_by_name: Mapping[str, bool]) -> None:
    """Raise if some samples are from abundance tables and others are not."""
    tables = [name for name, is_table in is_table_by_name.items() if is_table]
    others = [name for name, is_table in is_table_by_name.items() if not is_table]
    if tables and others:
        raise GeoindexError(
            "An index holds either abundance tables or reads and sketches, which cannot be compared. "
            f"From tables: {format_truncated_list(tables, 3)}. From reads or sketches: "
            f"{format_truncated_list(others, 3)}. Build a separate index for each kind."
        )


def _describe_loss(old: Encoded, new: IndexedSample) -> str | None:
    """Return what `new` lacks of `old`, as the predicate of a sentence about its file, or None."""
    if old.fragment_counts:
        old_count, count = (
            old.fragment_counts.fragments,
            new.fragment_counts.fragments if new.fragment_counts else 0,
        )
        if count < old_count:
            return f"has {format_count(count, 'fragment')}, but the stored sample has {old_count:,}"
        return None
    if old.provenance.content_digest == new.provenance.content_digest:
        return None
    # A deeper run of the same sample has every hash and no lower count. Another sample has neither.
    old_sketch, sketch = old.sketch, new.sketch
    _, old_indices, indices = np.intersect1d(old_sketch.hashes, sketch.hashes, True, return_indices=True)
    noun = "features" if old.kind == "table" else "hashes"
    if len(indices) < len(old_sketch.hashes) or (old.kind == "table") != (new.kind == "table"):
        return f"lacks {noun} that the stored sample has"
    if old.is_relative != new.is_relative or (sketch.counts[indices] < old_sketch.counts[old_indices]).any():
        return f"has lower values than the stored sample for some {noun}"
    return None


@dataclass(frozen=True)
class ReplacedBuild:
    """The build that a write replaces. It may hold the only copy of a sample."""

    build: Build
    cache: SampleCache
    """Has the settings and filters of `build`."""

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {entry.sample.name: position for position, entry in enumerate(self.build.catalog.entries)}

    def _open_sample(self, name: str) -> IndexedSample | None:
        with suppress(GeoindexError):
            return self.build.open_sample(self._positions[name])
        return None

    def _is_reproducible(self, entry: Entry) -> bool:
        """Return True if the files of `entry` are untouched, or have the same reads, sketch or encoding."""
        sample, key = entry.sample, entry.digest[CONTENT_DIGEST_LENGTH:]
        with suppress(GeoindexError, OSError):
            if key == compute_table_key(sample.paths[0]) or key in self.cache.compute_keys(sample).values():
                return True
        stored = self._open_sample(sample.name)
        if stored is None or sample.has_reads:
            return stored is None or has_same_reads(sample, stored)
        with suppress(GeoindexError):
            if stored.kind != "table":
                context = EncodingContext(self.cache.settings, self.cache.filters)
                return has_content(load_or_encode_sample(sample, context), entry.digest)
        return False

    def _list_only_copies(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` whose files are missing, or no longer give the stored sample."""
        entries = [self.build.catalog.entries[self._positions[name]] for name in names]
        entries = [
            entry for entry in entries if not (has_input_files(entry.sample) and self._is_reproducible(entry))
        ]
        # A table that has gained samples still gives the earlier ones.
        is_table = self.build.catalog.kind == "table"
        rows, _ = encode_rows(
            [entry.sample for entry in entries if is_table and has_input_files(entry.sample)]
        )
        return [
            name
            for entry in entries
            if (name := entry.sample.name) not in rows or not has_content(rows[name], entry.digest)
        ]

    def find_lossy_replacements(
        self, samples: Iterable[Sample], stored: Mapping[str, IndexedSample]
    ) -> dict[str, str]:
        """Return a message for each of `samples` that would replace an only copy, and lacks some of it."""
        messages = {}
        for sample in samples:
            new, position = stored.get(sample.name), self._positions.get(sample.name)
            if new is None or position is None or new.digest == self.build.catalog.entries[position].digest:
                continue
            with suppress(CorruptFileError):
                if (old := self._open_sample(sample.name)) and (loss := _describe_loss(old, new)):
                    messages[sample.name] = (
                        f"{sample.paths[0]} {loss}. If that is intended, pass --discard-stored."
                    )
        return {name: messages[name] for name in self._list_only_copies(messages)}

    def check_no_sample_lost(
        self, stored: Mapping[str, IndexedSample], failed_names: Collection[str]
    ) -> None:
        """Raise if the new build, of the samples `stored`, lacks a sample that cannot be encoded again."""
        contents = {sample.digest[:CONTENT_DIGEST_LENGTH] for sample in stored.values()}
        dropped_names = [
            entry.sample.name
            for entry in self.build.catalog.entries
            if entry.sample.name not in stored and entry.digest[:CONTENT_DIGEST_LENGTH] not in contents
        ]
        lost_names = {*self._list_only_copies(dropped_names), *set(failed_names).intersection(dropped_names)}
        if lost_names:
            raise GeoindexError(
                f"The index has the only copy of {format_count(len(lost_names), 'sample')} whose files are "
                f"missing, changed or unusable: {format_truncated_list(sorted(lost_names))}. The index was "
                "not changed. Restore the files, or pass --discard-stored to delete these samples."
            )


def check_changed_reads(
    sheet_name: str,
    old_entries: Mapping[str, Entry],
    samples: Mapping[str, Sample],
    stored: Mapping[str, IndexedSample],
) -> None:
    """A sample may gain lanes, and its files may change. Other files under its name are another sample."""
    changed_names = [
        name
        for name, entry in old_entries.items()
        if stored[name].digest[:CONTENT_DIGEST_LENGTH] != entry.digest[:CONTENT_DIGEST_LENGTH]
    ]
    conflicting_names = [
        repr(name)
        for name in changed_names
        if not (lanes := old_entries[name].sample.lanes) or not {*lanes} <= {*samples[name].lanes}
    ]
    if conflicting_names:
        raise GeoindexError(
            f"{sheet_name}: the index already has a sample {format_truncated_list(conflicting_names)}, "
            "with other reads. Give the new one another name, or first remove the old one. "
            "The index was not changed."
        )
    if changed_names:
        names = format_truncated_list(changed_names)
        warn(f"These samples' reads have changed, and replace the old ones: {names}.")


def check_files_not_shared(samples: Iterable[Sample], stored: Mapping[str, IndexedSample]) -> None:
    """Raise if two samples have the same content from the same file.

    The path alone is not enough: a file may have been rewritten, or hold many sketches.
    """
    get_identity, detect_kind = cache(get_file_identity), cache(detect_file_kind)
    users_by_checksum: dict[str | None, list[tuple[str, Path]]] = {}
    for sample in (sample for sample in samples if sample.name in stored and stored[sample.name].hash_count):
        provenance = stored[sample.name].provenance
        checksums = [source.checksum for source in provenance.sources]
        if sample.lanes and (
            len(checksums) != len(sample.paths) or detect_kind(sample.paths[0]) == "encoded"
        ):
            checksums = [provenance.content_digest] * len(sample.paths)
        for path, checksum in zip(sample.paths, checksums, strict=False):
            users_by_checksum.setdefault(checksum, []).append((sample.name, path))
    for users in (users for users in users_by_checksum.values() if len(users) > 1):
        first_names: dict[Hashable, str] = {}
        for name, path in users:
            if (first_name := first_names.setdefault(get_identity(path), name)) != name:
                raise GeoindexError(
                    f"{path} would be a file of both {first_name!r} and {name!r}. Nothing was changed."
                )
