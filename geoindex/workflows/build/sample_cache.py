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
from geoindex.encode.sample import EncodedSample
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
from geoindex.store.samples import StoredSample, get_encoding_parameters
from geoindex.workflows.encode import load_or_encode_sample, save_sample


def _compute_reads_checksum(path: Path) -> str | None:
    """Return the value that `Source.checksum` would have, or None if the file is a stream or is corrupt."""
    if not path.is_file():
        return None
    try:
        with open_bytes(path) as stream:
            return hashlib.file_digest(stream, xxh3_128).hexdigest()
    except (GeoindexError, *DECOMPRESSION_ERRORS):
        return None


@lru_cache(maxsize=8)
def _open_shared_filter(path: Path, file_state: Hashable) -> HostFilter:
    """A Dask worker verifies a filter once, not for each sample. `file_state` is part of the cache key."""
    return open_filter(path)


@dataclass(frozen=True)
class IndexedSample:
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
    indexed: Mapping[str, IndexedSample] = field(default_factory=dict)
    """By sample name. If one of these was salvaged, that has been accepted already."""
    verified_time_ns: int = 0
    """A file of `indexed` that has not changed since then is verified only as far as it is read."""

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
        encoder = self._make_encoder(resources)
        context = [get_encoding_parameters(encoder), [len(lane) for lane in sample.lanes], sample.name]
        key = compute_file_key(sample.paths, context)[:CONTENT_DIGEST_LENGTH]
        stored = self._open_file(sample.name, self._digests_by_key.get(key)) or self._save_file(
            self._match_moved_reads(sample, encoder) or load_or_encode_sample(sample, encoder), encoder, key
        )
        return _check_not_empty(sample, stored)

    def is_indexed(self, name: str, digest: str) -> bool:
        return name in self.indexed and self.indexed[name].digest == digest

    def open_compatible(self, name: str, resources: Resources) -> StoredSample | None:
        """Return the indexed sample `name`, if its file is valid and has this cache's encoding parameters."""
        stored = self._open_file(name, self.indexed[name].digest) if name in self.indexed else None
        return (
            stored
            if stored and not stored.describe_encoding_differences(self._make_encoder(resources))
            else None
        )

    def open_or_restore(self, sample: Sample, resources: Resources) -> StoredSample:
        """Return an indexed sample. If its file is corrupt or missing, encode the same reads again."""
        digest = self.indexed[sample.name].digest
        if stored := self._open_file(sample.name, digest):
            return _check_not_empty(sample, stored)
        if sample.lanes and all(path.is_file() for path in sample.paths):
            encoder = self._make_encoder(resources)
            encoded = load_or_encode_sample(sample, encoder)
            if encoded.provenance.content_digest[:CONTENT_DIGEST_LENGTH] == digest[:CONTENT_DIGEST_LENGTH]:
                return self._save_file(encoded, encoder, digest[CONTENT_DIGEST_LENGTH:])
        raise GeoindexError(
            f"{self.directory / digest}.h5 is damaged or missing, and its reads have gone or changed. "
            "Give add-samples a sheet with the reads, or remove the sample."
        )

    def _make_encoder(self, resources: Resources) -> EncodingContext:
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

    def _match_moved_reads(self, sample: Sample, encoder: EncodingContext) -> StoredSample | None:
        """Return the indexed sample of that name if its files had the same decompressed bytes."""
        indexed = self.indexed.get(sample.name)
        if not indexed or not sample.has_reads or list(indexed.file_counts) != list(map(len, sample.lanes)):
            return None
        stored = self.open_compatible(sample.name, encoder.resources)
        checksums = [source.checksum for source in stored.provenance.sources] if stored else []
        if len(checksums) != len(sample.paths):
            return None
        pairs = zip(checksums, sample.paths, strict=True)
        if not all(checksum and checksum == _compute_reads_checksum(path) for checksum, path in pairs):
            return None
        with suppress(CorruptFileError):
            return StoredSample(self.directory / f"{indexed.digest}.h5")  # verified in full, to be copied
        return None

    def _save_file(
        self, encoded: EncodedSample | StoredSample, encoder: EncodingContext, key: str
    ) -> StoredSample:
        path = self.directory / f"{encoded.provenance.content_digest[:CONTENT_DIGEST_LENGTH]}{key}.h5"
        save_sample(path, encoded, encoder)
        return StoredSample(path, lazy=True)


def _check_not_empty(sample: Sample, stored: StoredSample) -> StoredSample:
    if not stored.hash_count and not sample.control:
        source = sample.paths[0] if sample.lanes else sample.name
        raise GeoindexError(f"No usable reads in {source}: only a control may be empty.")
    return stored
