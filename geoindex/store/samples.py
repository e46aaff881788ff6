"""Sample files: all that is kept of a sample, without its name or label. See docs/format.md."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from geoindex.encode import pipeline
from geoindex.encode.protocol import ProtocolArrays, ProtocolProfile
from geoindex.encode.sample import (
    EncodedSample,
    FragmentCounts,
    Level,
    Provenance,
    SampleKind,
    Sketch,
    SortedRun,
    Tree,
)
from geoindex.encode.scan import EncodingContext
from geoindex.encode.signatures import SparseCounts, compute_signatures
from geoindex.errors import GeoindexError
from geoindex.reads.sources import Source
from geoindex.runtime.arrays import Bytes, Counts, Floats32, Hashes, Ints
from geoindex.runtime.disk_arrays import Column
from geoindex.runtime.intrinsics import load_word
from geoindex.runtime.jit import kernel
from geoindex.settings import Settings
from geoindex.store.arrays import ArrayFile, write_arrays

_HASH_BYTES = 8


class PackedSketch(NamedTuple):
    """A bucket is a run of hashes that differ only in their `width` least significant bytes."""

    low_bytes: Column
    """(n_hashes, width), or flattened when it is read: those bytes of each hash, little-endian."""
    bucket_sizes: NDArray[Any]
    """The number of hashes in bucket 0, 1, 2 and so on."""
    repeat_bits: Bytes
    """A bit for each hash, set if its count is not 1."""
    repeat_counts: Column
    """The counts that are not 1."""


def _narrow_dtype(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.min_scalar_type(int(values.max(initial=0))))


def pack_sketch(hashes: Hashes, counts: Counts) -> PackedSketch:
    """`hashes` are ascending. The width is the smallest that leaves fewer buckets than hashes."""
    mean_gap = int(hashes[-1]) // len(hashes) if len(hashes) else 0
    width = min(mean_gap.bit_length() // 8 + 1, _HASH_BYTES - 1)
    hashes = np.ascontiguousarray(hashes, "<u8")
    low_bytes = np.ndarray(len(hashes), f"V{width}", hashes, strides=(_HASH_BYTES,)).copy()
    is_repeat = counts != 1
    return PackedSketch(
        low_bytes.view(np.uint8).reshape(-1, width),
        _narrow_dtype(np.bincount((hashes >> np.uint64(8 * width)).view(np.int64))),
        np.packbits(is_repeat),
        _narrow_dtype(np.compress(is_repeat, counts)),
    )


@kernel
def _combine_bytes(low_bytes: Bytes, width: int, bucket_starts: Ints, hashes: Hashes) -> None:
    """`hashes` starts as zeros. `bucket_starts` has the index in it of each bucket's start, from bucket 1."""
    for start in bucket_starts:
        hashes[start] += uint64(1)
    bucket, bit_count = uint64(0), uint64(8 * width)
    mask = (uint64(1) << bit_count) - uint64(1)
    word_count = max(len(low_bytes) - _HASH_BYTES + width, 0) // width
    for index in range(word_count):
        bucket += hashes[index]
        hashes[index] = bucket << bit_count | load_word(low_bytes, index * width) & mask
    for index in range(word_count, len(hashes)):  # a whole word would pass the end
        bucket += hashes[index]
        hashes[index] = bucket << bit_count
        for byte in range(width):
            hashes[index] |= uint64(low_bytes[index * width + byte]) << uint64(8 * byte)


def unpack_hashes(low_bytes: Bytes, bucket_sizes: NDArray[Any], start: int, stop: int) -> Hashes:
    """Return the hashes from index `start` to `stop`. `low_bytes` has only theirs, flattened."""
    hashes = np.zeros(stop - start, np.uint64)
    if len(hashes):
        bucket_starts = np.cumsum(bucket_sizes, dtype=np.int64)
        bucket_starts = np.maximum(bucket_starts[: np.searchsorted(bucket_starts, stop)] - start, 0)
        _combine_bytes(low_bytes, len(low_bytes) // len(hashes), bucket_starts, hashes)
    return hashes


def unpack_counts(repeat_bits: Bytes, repeat_counts: Column, start: int, stop: int) -> Counts:
    """Return the counts from index `start` to `stop`."""
    is_repeat = np.unpackbits(repeat_bits, count=stop).view(bool)
    offset, indices = np.count_nonzero(is_repeat[:start]), np.flatnonzero(is_repeat[start:])
    counts = np.ones(stop - start, np.uint32)
    counts[indices] = repeat_counts[offset : offset + len(indices)]
    return counts


@dataclass(frozen=True)
class DecodedColumn:
    """A one-dimensional array whose slices are produced by `decode(start, stop)`."""

    decode: Callable[[int, int], NDArray[Any]]
    dtype: np.dtype[Any]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, items: slice) -> NDArray[Any]:
        start, stop, _ = items.indices(self.length)
        return self.decode(start, max(start, stop))


_DATASET_NAMES = {
    "low_bytes": "sketch_low_bytes",
    "bucket_sizes": "sketch_bucket_sizes",
    "repeat_bits": "sketch_repeat_bits",
    "repeat_counts": "sketch_repeat_counts",
    "hashes": "sketch_hashes",
    "counts": "sketch_counts",
    "exact_hashes": "exact_hashes",
    "exact_counts": "exact_counts",
    "centroids": "tree_centroids",
    "sizes": "tree_sizes",
    "parents": "tree_parents",
    "dense_signatures": "signature_counts",
    "signature_nonzero_bits": "signature_nonzero_bits",
    "signature_repeat_bits": "signature_repeat_bits",
    "signature_repeat_counts": "signature_repeat_counts",
    "signature_mean": "signature_mean",
    "feature_names": "feature_names",
}
"""The stored name of each array. `dense_signatures` occurs only in format 1."""
_PROTOCOL_PREFIX = "protocol_"
_METADATA_KEYS = {
    "encoder_version": "encoder",
    "settings": "settings",
    "filter_checksums": "filters",
    "provenance": "origin",
    "fragment_counts": "tally",
    "threshold": "threshold",
    "has_abundance": "counted",
    "level_sizes": "level_sizes",
    "is_relative": "relative",
    "protocol": "protocol",
}
"""The stored key of each item of the metadata. Format 1 lacks the last two."""
_PROVENANCE_KEYS = {"content_digest": "content", "sources": "sources", "salvaged": "salvaged"}
_SOURCE_KEYS = {"file": "file", "checksum": "checksum"}
_FRAGMENT_COUNT_KEYS = {
    "fragments": "fragments",
    "merged": "merged",
    "excluded_by": "excluded_by",
    "kept": "kept",
    "cleaning": "cleaning",
}

_TREE_ARRAYS = ("centroids", "sizes", "parents")
_SIGNATURE_ARRAYS = ("signature_nonzero_bits", "signature_repeat_bits", "signature_repeat_counts")
_COMPRESSED_DATASETS = {_DATASET_NAMES[name] for name in ("centroids", *_SIGNATURE_ARRAYS, "feature_names")}
_MIN_PACKED_HASHES = 4096
"""A smaller sketch is stored as it is: two more datasets would cost more than packing saves."""


def _to_stored(values: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    return {keys[name]: value for name, value in values.items()}


def _from_stored(stored: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    return {name: stored[key] for name, key in keys.items() if key in stored}


def get_encoding_parameters(encoder: EncodingContext) -> dict[str, Any]:
    """Return everything besides the input files that determines an encoded sample."""
    return {
        "encoder_version": pipeline.ENCODER_VERSION,
        "settings": encoder.settings.encoding_settings.to_stored(),
        "filter_checksums": [host.checksum for host in encoder.filters],
    }


def _list_arrays(sample: EncodedSample) -> dict[str, Column]:
    hashes, counts = sample.sketch.hashes, sample.sketch.counts
    arrays: dict[str, Column] = (
        pack_sketch(hashes, counts)._asdict()
        if len(hashes) >= _MIN_PACKED_HASHES
        else {"hashes": hashes, "counts": counts}
    )
    if sample.tree:
        arrays |= {
            name: np.concatenate([getattr(level, name) for level in sample.tree]) for name in _TREE_ARRAYS
        }
    if sample.signature_counts is not None and len(sample.signature_counts):
        arrays |= zip(_SIGNATURE_ARRAYS, SparseCounts.from_dense(sample.signature_counts), strict=True)
    if sample.signature_mean is not None:
        arrays["signature_mean"] = sample.signature_mean
    if sample.exact:
        arrays |= {"exact_hashes": sample.exact.hashes, "exact_counts": sample.exact.counts}
    if sample.feature_names is not None:
        arrays["feature_names"] = np.frombuffer(json.dumps(list(sample.feature_names)).encode(), np.uint8)
    protocol_arrays = {_PROTOCOL_PREFIX + name: array for name, array in sample.protocol_arrays.items()}
    return _to_stored(arrays, _DATASET_NAMES) | protocol_arrays


def write_sample(
    path: Path, sample: EncodedSample, parameters: Mapping[str, Any], sync: bool = False
) -> None:
    """`parameters` are those of `get_encoding_parameters`. `sync` is that of `write_arrays`."""
    sources = [_to_stored(vars(source), _SOURCE_KEYS) for source in sample.provenance.sources]
    counts = sample.fragment_counts
    metadata = {
        **parameters,
        "provenance": _to_stored({**vars(sample.provenance), "sources": sources}, _PROVENANCE_KEYS),
        "fragment_counts": counts and _to_stored(vars(counts), _FRAGMENT_COUNT_KEYS),
        "threshold": sample.threshold,
        "has_abundance": sample.has_abundance,
        "level_sizes": [len(level.sizes) for level in sample.tree],
        "is_relative": sample.is_relative,
        "protocol": sample.protocol and sample.protocol.to_stored(),
    }
    write_arrays(path, _to_stored(metadata, _METADATA_KEYS), _list_arrays(sample), _COMPRESSED_DATASETS, sync)


class StoredSample:
    """A sample file. Arrays are read at each access and never held, so thousands may be open."""

    def __init__(self, path: Path, lazy: bool = False) -> None:
        """`lazy` is that of `ArrayFile.open`."""
        self.path = path
        self._file = ArrayFile.open(path, lazy)
        self._metadata = metadata = _from_stored(self._file.metadata, _METADATA_KEYS)
        if "provenance" not in metadata:
            raise GeoindexError(f"{path} is not an encoded sample.")
        provenance = _from_stored(metadata["provenance"], _PROVENANCE_KEYS)
        sources = tuple(Source(**_from_stored(source, _SOURCE_KEYS)) for source in provenance["sources"])
        self.provenance = Provenance(**{**provenance, "sources": sources})
        self.fragment_counts: FragmentCounts | None = None
        if counts := _from_stored(metadata["fragment_counts"] or {}, _FRAGMENT_COUNT_KEYS):
            self.fragment_counts = FragmentCounts(**{**counts, "excluded_by": tuple(counts["excluded_by"])})
        self.threshold: int = metadata["threshold"]
        self.has_abundance: bool = metadata["has_abundance"]
        self.is_relative: bool = metadata.get("is_relative", False)
        self._is_packed = self._has_array("low_bytes")
        self.hash_count = self._get_shape("low_bytes" if self._is_packed else "hashes")[0]

    def _has_array(self, name: str) -> bool:
        return _DATASET_NAMES[name] in self._file.datasets

    def _get_shape(self, name: str) -> Sequence[int]:
        return self._file.datasets[_DATASET_NAMES[name]].shape

    def _read_array(self, name: str) -> NDArray[Any]:
        return self._file.read(_DATASET_NAMES[name])

    def _get_column(self, name: str) -> Column:
        return self._file.get_column(_DATASET_NAMES[name])

    def _decode_hashes(self, start: int, stop: int) -> Hashes:
        width = self._get_shape("low_bytes")[1]
        low_bytes = self._get_column("low_bytes")[start * width : stop * width]
        return unpack_hashes(low_bytes, self._read_array("bucket_sizes"), start, stop)

    def _decode_counts(self, start: int, stop: int) -> Counts:
        return unpack_counts(self._read_array("repeat_bits"), self._get_column("repeat_counts"), start, stop)

    @property
    def digest(self) -> str:
        return self.path.stem

    @property
    def kind(self) -> SampleKind:
        return "table" if self._has_array("feature_names") else "reads" if self.fragment_counts else "sketch"

    @property
    def encoding_parameters(self) -> dict[str, Any]:
        return {name: self._metadata[name] for name in ("encoder_version", "settings", "filter_checksums")}

    @cached_property
    def settings(self) -> Settings:
        return Settings.from_stored(self._metadata["settings"])

    @cached_property
    def protocol(self) -> ProtocolProfile | None:
        stored = self._metadata.get("protocol")
        return ProtocolProfile.from_stored(stored) if stored else None

    @property
    def protocol_arrays(self) -> ProtocolArrays:
        names = (name for name in self._file.datasets if name.startswith(_PROTOCOL_PREFIX))
        return {name.removeprefix(_PROTOCOL_PREFIX): self._file.read(name) for name in names}

    @property
    def tally(self) -> FragmentCounts | None:
        """The name of `fragment_counts` in the public API."""
        return self.fragment_counts

    @property
    def feature_names(self) -> list[str] | None:
        """For a sample of an abundance table, the name of each of `sketch.hashes`."""
        return json.loads(self._read_array("feature_names").tobytes()) if self.kind == "table" else None

    @property
    def sketch(self) -> Sketch:
        if self._is_packed:
            hashes, counts = self._decode_hashes(0, self.hash_count), self._decode_counts(0, self.hash_count)
        else:
            hashes, counts = self._read_array("hashes"), self._read_array("counts")
        return Sketch(hashes, counts, self.threshold, self.has_abundance)

    @property
    def exact(self) -> SortedRun | None:
        if not self._has_array("exact_hashes"):
            return None
        return SortedRun(self._get_column("exact_hashes"), self._get_column("exact_counts"))

    @property
    def kmers(self) -> SortedRun:
        if exact := self.exact:
            return exact
        if not self._is_packed:
            return SortedRun(self._get_column("hashes"), self._get_column("counts"))
        return SortedRun(
            cast(Column, DecodedColumn(self._decode_hashes, np.dtype(np.uint64), self.hash_count)),
            cast(Column, DecodedColumn(self._decode_counts, np.dtype(np.uint32), self.hash_count)),
        )

    @property
    def tree(self) -> Tree:
        sizes = self._metadata["level_sizes"]
        arrays = [self._read_array(name) for name in _TREE_ARRAYS if sizes]
        bounds = pairwise(accumulate(sizes, initial=0))
        return tuple(Level(*(array[start:stop] for array in arrays)) for start, stop in bounds)

    @property
    def signature_counts(self) -> NDArray[Any]:
        """(n_stored_fragments, n_kmers): counts of the canonical k-mers, in alphabetical order."""
        if self._has_array("dense_signatures"):
            return self._read_array("dense_signatures")
        if not self._has_array(_SIGNATURE_ARRAYS[0]):
            return np.empty((0, self.settings.signature_kmers), np.uint8)
        return SparseCounts(*map(self._read_array, _SIGNATURE_ARRAYS)).to_dense(self.settings.signature_kmers)

    @property
    def signatures(self) -> Floats32:
        """The same fragments as they were clustered: projected and centred if so set, and of unit length."""
        mean = self._read_array("signature_mean") if self._has_array("signature_mean") else None
        return compute_signatures(self.signature_counts, self.settings, mean)

    def describe_encoding_differences(self, encoder: EncodingContext) -> list[str]:
        """Return one phrase for each parameter that differs from that of `encoder`."""
        found, expected = self.encoding_parameters, get_encoding_parameters(encoder)
        differences = self.settings.describe_differences(encoder.settings.encoding_settings)
        if found["filter_checksums"] != expected["filter_checksums"]:
            found_text, expected_text = (
                ", ".join(checksum[:8] for checksum in parameters["filter_checksums"])
                for parameters in (found, expected)
            )
            differences.append(f"the host filters (--exclude) are [{found_text}], not [{expected_text}]")
        if found["encoder_version"] != expected["encoder_version"]:
            differences.append(
                f"the encoder version is {found['encoder_version']}, not {expected['encoder_version']}"
            )
        return differences

    def check_encoding_parameters(self, encoder: EncodingContext) -> None:
        if differences := self.describe_encoding_differences(encoder):
            raise GeoindexError(
                f"{self.path} was encoded with other settings than the index's: {'; '.join(differences)}."
            )
