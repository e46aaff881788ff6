"""The sample files of an index as a cache: a sample is encoded only if no valid file exists for it."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from geoindex.encode.host import HostFilter
from geoindex.encode.sample import Encoded, EncodedSample
from geoindex.encode.scan import EncodingContext
from geoindex.errors import GeoindexError
from geoindex.reads.stream import DECOMPRESSION_ERRORS, open_bytes
from geoindex.samples.file_kinds import get_file_state
from geoindex.samples.sample import Sample
from geoindex.settings import Resources, Settings
from geoindex.store.catalog import CONTENT_DIGEST_LENGTH
from geoindex.store.files import CorruptFileError, compute_file_key
from geoindex.store.filters import open_filter
from geoindex.store.layout import SAMPLE_NAME
from geoindex.store.samples import EncodingParameters, StoredRow, StoredSample
from geoindex.workflows.encode import load_or_encode_sample, load_table_samples, save_sample


def _compute_reads_checksum(path: Path) -> str | None:
    """Return the value that `Source.checksum` would have, or None if the file is a stream or is corrupt."""
    if not path.is_file():
        return None
    try:
        with open_bytes(path) as stream:
            return hashlib.file_digest(stream, xxh3_128).hexdigest()
    except (GeoindexError, *DECOMPRESSION_ERRORS):
        return None


def has_input_files(sample: Sample) -> bool:
    return bool(sample.lanes) and all(path.is_file() for path in sample.paths)


def has_content(encoded: Encoded, digest: str) -> bool:
    return digest.startswith(encoded.provenance.content_digest[:CONTENT_DIGEST_LENGTH])


def has_same_reads(sample: Sample, stored: Encoded) -> bool:
    """Return True if the files of `sample` have the decompressed bytes that `stored` was encoded from."""
    sources = stored.provenance.sources
    return len(sources) == len(sample.paths) and all(
        source.checksum and source.checksum == _compute_reads_checksum(path)
        for source, path in zip(sources, sample.paths, strict=True)
    )


def describe_lost_file(path: Path) -> str:
    return (
        f"{path} is damaged or missing, and the sample's files have changed or do not exist. "
        "Give add-samples a sheet with the files, or remove the sample."
    )


def compute_table_key(path: Path) -> str:
    """Return the second half of the digest of each sample from the table `path`."""
    return compute_file_key([path], None)[:CONTENT_DIGEST_LENGTH]


def encode_rows(samples: Sequence[Sample]) -> tuple[dict[str, StoredRow], dict[str, str]]:
    """Return the samples of tables and the failures, by name. They are cheap to encode, and not cached."""
    if not samples:
        return {}, {}
    keys = {path: compute_table_key(path) for path in {sample.lanes[0][0] for sample in samples}}
    table, encoded_samples, failures = load_table_samples(samples)
    rows = {
        sample.name: StoredRow(
            table, row, provenance.content_digest[:CONTENT_DIGEST_LENGTH] + keys[sample.lanes[0][0]]
        )
        for row, (sample, provenance) in enumerate(zip(encoded_samples, table.provenances, strict=True))
    }
    return rows, failures


@lru_cache(maxsize=8)
def _open_shared_filter(path: Path, file_state: Hashable) -> HostFilter:
    """A Dask worker verifies a filter once, not for each sample. `file_state` is part of the cache key."""
    return open_filter(path)


@dataclass(frozen=True)
class IndexedFile:
    """What the current build has under a sample's name."""

    digest: str
    file_counts: Sequence[int]
    """The number of files in each lane."""


@dataclass
class SampleCache:
    """The job that gives a sample its file in `directory`."""

    directory: Path
    settings: Settings
    filter_paths: Sequence[Path]
    salvage: bool = False
    indexed: Mapping[str, IndexedFile] = field(default_factory=dict)
    """By sample name. If one of these was salvaged, that has been accepted already."""
    verified_time_ns: int = 0
    """A file of `indexed` that has not changed since then is verified only as far as it is read."""
    min_encoder_version: int = 1
    """Reads whose stored sample is of an earlier version are encoded again."""

    def __getstate__(self) -> dict[str, Any]:
        """A Dask worker opens the filters and lists the directory itself."""
        return {
            name: value for name, value in vars(self).items() if name not in ("filters", "_digests_by_key")
        }

    @cached_property
    def filters(self) -> list[HostFilter]:
        return [_open_shared_filter(path, get_file_state(path)) for path in self.filter_paths]

    @cached_property
    def _digests_by_key(self) -> dict[str, str]:
        digests = (path.stem for path in self.directory.iterdir() if SAMPLE_NAME.fullmatch(path.name))
        return {digest[CONTENT_DIGEST_LENGTH:]: digest for digest in digests}

    def __call__(self, sample: Sample, resources: Resources) -> StoredSample:
        context, keys = self._make_context(resources), self.compute_keys(sample)
        for key in keys.values():
            if stored := self._open_file(sample.name, self._digests_by_key.get(key)):
                return _check_not_empty(sample, stored)
        if moved := self._match_moved_reads(sample, context):
            stored = self._save_file(moved, context, keys[moved.encoding_parameters.encoder_version])
        else:
            stored = self._save_file(load_or_encode_sample(sample, context), context, keys[max(keys)])
        return _check_not_empty(sample, stored)

    def compute_keys(self, sample: Sample) -> dict[int, str]:
        """Return the second half of the digest of `sample`, for each encoder version that is accepted."""
        parameters = EncodingParameters.from_context(self._make_context(Resources(1)))
        layout = [len(lane) for lane in sample.lanes]
        return {
            version: compute_file_key(
                sample.paths, [vars(parameters) | {"encoder_version": version}, layout, sample.name]
            )[:CONTENT_DIGEST_LENGTH]
            for version in range(parameters.encoder_version, self.min_encoder_version - 1, -1)
        }

    def is_indexed(self, name: str, digest: str) -> bool:
        return name in self.indexed and self.indexed[name].digest == digest

    def open_compatible(self, name: str, resources: Resources) -> StoredSample | None:
        """Return the indexed sample `name`, if its file is valid and has this cache's encoding parameters."""
        stored = self._open_file(name, self.indexed[name].digest) if name in self.indexed else None
        return (
            stored
            if stored and not stored.describe_encoding_differences(self._make_context(resources))
            else None
        )

    def open_or_restore(self, sample: Sample, resources: Resources) -> StoredSample:
        """Return an indexed sample. If its file is corrupt or missing, encode the same reads again."""
        digest = self.indexed[sample.name].digest
        if stored := self._open_file(sample.name, digest):
            return _check_not_empty(sample, stored)
        if has_input_files(sample):
            context, keys = self._make_context(resources), self.compute_keys(sample)
            encoded = load_or_encode_sample(sample, context)
            if has_content(encoded, digest):
                return self._save_file(encoded, context, digest[CONTENT_DIGEST_LENGTH:])
            if digest[CONTENT_DIGEST_LENGTH:] in keys.values():  # the files are the same, but not the encoder
                return self._save_file(encoded, context, keys[max(keys)])
        raise GeoindexError(describe_lost_file(self.directory / f"{digest}.h5"))

    def _make_context(self, resources: Resources) -> EncodingContext:
        return EncodingContext(self.settings, self.filters, resources, self.salvage)

    def _open_file(self, name: str, digest: str | None) -> StoredSample | None:
        if digest:
            is_indexed = self.is_indexed(name, digest)
            path = self.directory / f"{digest}.h5"
            with suppress(GeoindexError, FileNotFoundError):
                stored = StoredSample(
                    path, lazy=is_indexed and path.stat().st_ctime_ns < self.verified_time_ns
                )
                if self.salvage or is_indexed or not stored.provenance.salvaged:
                    return stored
        return None

    def _match_moved_reads(self, sample: Sample, context: EncodingContext) -> StoredSample | None:
        """Return the indexed sample of that name if its files had the same decompressed bytes."""
        indexed = self.indexed.get(sample.name)
        if not indexed or not sample.has_reads or list(indexed.file_counts) != list(map(len, sample.lanes)):
            return None
        stored = self.open_compatible(sample.name, context.resources)
        if not stored or stored.encoding_parameters.encoder_version < self.min_encoder_version:
            return None
        with suppress(CorruptFileError):
            if has_same_reads(sample, stored):
                return StoredSample(stored.path)  # verified in full, to be copied
        return None

    def _save_file(
        self, encoded: EncodedSample | StoredSample, context: EncodingContext, key: str
    ) -> StoredSample:
        path = self.directory / f"{encoded.provenance.content_digest[:CONTENT_DIGEST_LENGTH]}{key}.h5"
        save_sample(path, encoded, context)
        return StoredSample(path, lazy=True)


def _check_not_empty(sample: Sample, stored: StoredSample) -> StoredSample:
    if not stored.hash_count and not sample.control:
        source = sample.paths[0] if sample.lanes else sample.name
        raise GeoindexError(f"No usable reads in {source}: only a control may be empty.")
    return stored
