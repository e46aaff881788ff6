"""Checks between the samples of a new build, and against those of the build that it replaces."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import cache
from pathlib import Path

from geoindex.errors import GeoindexError, warn
from geoindex.runtime.formatting import format_count, format_truncated_list
from geoindex.samples.paths import get_file_identity
from geoindex.samples.sample import Sample
from geoindex.store.catalog import CONTENT_DIGEST_LENGTH, Entry
from geoindex.store.samples import StoredSample


def _has_input_files(sample: Sample) -> bool:
    return bool(sample.lanes) and all(path.is_file() and path.stat().st_size for path in sample.paths)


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


def find_truncated_samples(
    old_entries: Mapping[str, Entry], samples: Iterable[Sample], stored: Mapping[str, StoredSample]
) -> dict[str, str]:
    """Return a message for each sample that has fewer fragments, and whose former reads are gone."""
    failures = {}
    for sample in (sample for sample in samples if sample.name in old_entries and sample.name in stored):
        old, counts = old_entries[sample.name], stored[sample.name].fragment_counts
        if counts and counts.fragments < (old.fragment_count or 0):
            were_overwritten = {*old.sample.paths} <= {*sample.paths}
            if were_overwritten or not _has_input_files(old.sample):
                failures[sample.name] = (
                    f"{sample.paths[0]} has {format_count(counts.fragments, 'fragment')}, but the "
                    f"stored sample has {old.fragment_count:,}. If that is intended, pass --discard-stored."
                )
    return failures


def check_no_sample_lost(
    old_entries: Mapping[str, Entry], stored: Mapping[str, StoredSample], failed_names: Collection[str]
) -> None:
    """Raise if the new build, of the samples `stored`, lacks a sample that cannot be encoded again."""
    contents = {file.digest[:CONTENT_DIGEST_LENGTH] for file in stored.values()}
    lost_names = [
        name
        for name, entry in old_entries.items()
        if name not in stored
        and entry.digest[:CONTENT_DIGEST_LENGTH] not in contents
        and (name in failed_names or not _has_input_files(entry.sample))
    ]
    if lost_names:
        raise GeoindexError(
            f"The index has the only copy of {format_count(len(lost_names), 'sample')} whose files are "
            f"missing or unusable: {format_truncated_list(lost_names)}. The index was not changed. "
            "Restore the files, or pass --discard-stored to delete these samples."
        )


def check_changed_reads(
    sheet_name: str,
    old_entries: Mapping[str, Entry],
    samples: Mapping[str, Sample],
    stored: Mapping[str, StoredSample],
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


def check_files_not_shared(samples: Iterable[Sample], stored: Mapping[str, StoredSample]) -> None:
    """Raise if two samples have the same content from the same file.

    The path alone is not enough: a file may have been rewritten, or hold many sketches.
    """
    get_identity = cache(get_file_identity)
    users_by_checksum: dict[str | None, list[tuple[str, Path]]] = {}
    for sample in (sample for sample in samples if sample.name in stored and stored[sample.name].hash_count):
        provenance = stored[sample.name].provenance
        checksums = [source.checksum for source in provenance.sources]
        if sample.lanes and (len(checksums) != len(sample.paths) or sample.file_kind == "encoded"):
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
