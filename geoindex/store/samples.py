"""Sample files: all that is kept of a sample, without its name or label. See docs/format.md."""

import json
import mmap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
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
from geoindex.encode.tables import EncodedTable, TableRow, make_csr
from geoindex.errors import GeoindexError
from geoindex.runtime.arrays import Bytes, Counts, Floats32, Hashes, Ints
from geoindex.runtime.codec import from_stored, to_stored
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


@dataclass(frozen=True)
class EncodingParameters:
    """Everything besides the input files that determines an encoded sample."""

    encoder_version: int = field(metadata={"key": "encoder"})
    settings: Mapping[str, Any]
    filter_checksums: Sequence[str] = field(metadata={"key": "filters"})

    @staticmethod
    def from_context(context: EncodingContext) -> EncodingParameters:
        checksums = tuple(host.checksum for host in context.filters)
        settings = context.settings.encoding_settings.to_stored()
        return EncodingParameters(pipeline.ENCODER_VERSION, settings, checksums)


@dataclass(frozen=True)
class SampleMetadata:
    """With `EncodingParameters`, the attribute `about` of a sample file."""

    provenance: Provenance = field(metadata={"key": "origin"})
    fragment_counts: FragmentCounts | None = field(metadata={"key": "tally"})
    threshold: int
    has_abundance: bool = field(metadata={"key": "counted"})
    level_sizes: Sequence[int]
    is_relative: bool = field(default=False, metadata={"key": "relative"})
    protocol: Mapping[str, Any] | None = None


_PROTOCOL_PREFIX = "protocol_"
_TREE_DATASETS = [f"tree_{level_field.name}" for level_field in fields(Level)]
_SIGNATURE_DATASETS = [f"signature_{name}" for name in SparseCounts._fields]
_COMPRESSED_DATASETS = {"tree_centroids", *_SIGNATURE_DATASETS, "feature_names"}
_MIN_PACKED_HASHES = 4096
"""A smaller sketch is stored as it is: two more datasets would cost more than packing saves."""


def _encode_json(value: Any) -> Bytes:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _list_arrays(sample: EncodedSample) -> dict[str, Column]:
    hashes, counts = sample.sketch.hashes, sample.sketch.counts
    is_packed = len(hashes) >= _MIN_PACKED_HASHES
    sketch: Mapping[str, Column] = (
        pack_sketch(hashes, counts)._asdict() if is_packed else {"hashes": hashes, "counts": counts}
    )
    arrays: dict[str, Column] = {f"sketch_{name}": array for name, array in sketch.items()}
    if sample.tree:
        columns = zip(*(vars(level).values() for level in sample.tree), strict=True)
        arrays |= zip(_TREE_DATASETS, map(np.concatenate, columns), strict=True)
    if sample.signature_counts is not None and len(sample.signature_counts):
        arrays |= zip(_SIGNATURE_DATASETS, SparseCounts.from_dense(sample.signature_counts), strict=True)
    if sample.signature_mean is not None:
        arrays["signature_mean"] = sample.signature_mean
    if sample.exact:
        arrays |= {"exact_hashes": sample.exact.hashes, "exact_counts": sample.exact.counts}
    if sample.feature_names is not None:
        arrays["feature_names"] = _encode_json(list(sample.feature_names))
    return arrays | {_PROTOCOL_PREFIX + name: array for name, array in sample.protocol_arrays.items()}


def write_sample(
    path: Path, sample: EncodedSample, parameters: EncodingParameters, sync: bool = False
) -> None:
    """`sync` is that of `write_arrays`."""
    metadata = SampleMetadata(
        sample.provenance,
        sample.fragment_counts,
        sample.threshold,
        sample.has_abundance,
        [len(level.sizes) for level in sample.tree],
        sample.is_relative,
        sample.protocol.to_stored() if sample.protocol else None,
    )
    about = to_stored(parameters) | to_stored(metadata)
    write_arrays(path, about, _list_arrays(sample), _COMPRESSED_DATASETS, sync)


class StoredSample:
    """A sample file. Arrays are read at each access and never held, so thousands may be open."""

    def __init__(self, path: Path, lazy: bool = False, mapping: mmap.mmap | None = None) -> None:
        """The arguments are those of `ArrayFile.open`."""
        self.path, self.digest = path, path.stem
        self._file = file = ArrayFile.open(path, lazy, mapping)
        if "origin" not in file.metadata:
            raise GeoindexError(f"{path} is not an encoded sample.")
        self.encoding_parameters = from_stored(EncodingParameters, file.metadata)
        self._metadata = metadata = from_stored(SampleMetadata, file.metadata)
        self.provenance, self.is_relative = metadata.provenance, metadata.is_relative
        self.threshold, self.has_abundance = metadata.threshold, metadata.has_abundance
        self.fragment_counts = self.tally = metadata.fragment_counts  # `tally` is its name in the public API
        self._is_packed = "sketch_low_bytes" in file.datasets
        self.hash_count = file.datasets["sketch_low_bytes" if self._is_packed else "sketch_hashes"].shape[0]

    def _decode_hashes(self, start: int, stop: int) -> Hashes:
        width = self._file.datasets["sketch_low_bytes"].shape[1]
        low_bytes = self._file.get_column("sketch_low_bytes")[start * width : stop * width]
        return unpack_hashes(low_bytes, self._file.read("sketch_bucket_sizes"), start, stop)

    def _decode_counts(self, start: int, stop: int) -> Counts:
        repeat_counts = self._file.get_column("sketch_repeat_counts")
        return unpack_counts(self._file.read("sketch_repeat_bits"), repeat_counts, start, stop)

    @property
    def kind(self) -> SampleKind:
        return "table" if "feature_names" in self._file.datasets else "reads" if self.tally else "sketch"

    @cached_property
    def settings(self) -> Settings:
        return Settings.from_stored(self.encoding_parameters.settings)

    @cached_property
    def protocol(self) -> ProtocolProfile | None:
        return ProtocolProfile.from_stored(self._metadata.protocol) if self._metadata.protocol else None

    @property
    def protocol_arrays(self) -> ProtocolArrays:
        names = (name for name in self._file.datasets if name.startswith(_PROTOCOL_PREFIX))
        return {name.removeprefix(_PROTOCOL_PREFIX): self._file.read(name) for name in names}

    @property
    def feature_names(self) -> list[str] | None:
        """For a sample of an abundance table, the name of each of `sketch.hashes`."""
        return json.loads(self._file.read("feature_names").tobytes()) if self.kind == "table" else None

    @property
    def sketch(self) -> Sketch:
        if self._is_packed:
            hashes, counts = self._decode_hashes(0, self.hash_count), self._decode_counts(0, self.hash_count)
        else:
            hashes, counts = self._file.read("sketch_hashes"), self._file.read("sketch_counts")
        return Sketch(hashes, counts, self.threshold, self.has_abundance)

    @property
    def exact(self) -> SortedRun | None:
        if "exact_hashes" not in self._file.datasets:
            return None
        return SortedRun(self._file.get_column("exact_hashes"), self._file.get_column("exact_counts"))

    @property
    def kmers(self) -> SortedRun:
        if exact := self.exact:
            return exact
        if not self._is_packed:
            return SortedRun(self._file.get_column("sketch_hashes"), self._file.get_column("sketch_counts"))
        return SortedRun(
            cast(Column, DecodedColumn(self._decode_hashes, np.dtype(np.uint64), self.hash_count)),
            cast(Column, DecodedColumn(self._decode_counts, np.dtype(np.uint32), self.hash_count)),
        )

    @property
    def tree(self) -> Tree:
        sizes = self._metadata.level_sizes
        arrays = [self._file.read(name) for name in _TREE_DATASETS if sizes]
        bounds = pairwise(accumulate(sizes, initial=0))
        return tuple(Level(*(array[start:stop] for array in arrays)) for start, stop in bounds)

    @property
    def signature_counts(self) -> NDArray[Any]:
        """(n_stored_fragments, n_kmers): counts of the canonical k-mers, in alphabetical order."""
        if "signature_counts" in self._file.datasets:  # format 1
            return self._file.read("signature_counts")
        if _SIGNATURE_DATASETS[0] not in self._file.datasets:
            return np.empty((0, self.settings.signature_kmers), np.uint8)
        return SparseCounts(*map(self._file.read, _SIGNATURE_DATASETS)).to_dense(
            self.settings.signature_kmers
        )

    @property
    def signatures(self) -> Floats32:
        """The same fragments as they were clustered: projected and centred if so set, and of unit length."""
        mean = self._file.read("signature_mean") if "signature_mean" in self._file.datasets else None
        return compute_signatures(self.signature_counts, self.settings, mean)

    def describe_encoding_differences(self, context: EncodingContext) -> list[str]:
        """Return a phrase for each parameter that conflicts with `context`. An earlier encoder does not."""
        found, expected = self.encoding_parameters, EncodingParameters.from_context(context)
        differences = self.settings.describe_differences(context.settings.encoding_settings)
        if found.filter_checksums != expected.filter_checksums:
            found_text, expected_text = (
                ", ".join(checksum[:8] for checksum in parameters.filter_checksums)
                for parameters in (found, expected)
            )
            differences.append(f"the host filters (--exclude) are [{found_text}], not [{expected_text}]")
        if found.encoder_version > expected.encoder_version:
            differences.append(
                f"the encoder version is {found.encoder_version}, not {expected.encoder_version}"
            )
        return differences

    def check_encoding_parameters(self, context: EncodingContext) -> None:
        if differences := self.describe_encoding_differences(context):
            raise GeoindexError(
                f"{self.path} was encoded with other settings than the index's: {'; '.join(differences)}."
            )


@dataclass(frozen=True)
class StoredRow(TableRow):
    """A sample of an index of tables. It has no reads, and so no signatures."""

    digest: str

    signatures = signature_counts = np.empty((0, 0), np.float32)


type IndexedSample = StoredSample | StoredRow


def write_table(path: Path, table: EncodedTable) -> None:
    arrays = {
        "feature_hashes": table.hashes,
        "feature_names": _encode_json(list(table.feature_names)),
        "counts": table.counts.data,
        "columns": table.counts.indices,
        "row_offsets": table.counts.indptr,
        "is_relative": table.is_relative,
        "origins": _encode_json(to_stored(table.provenances)),
    }
    write_arrays(path, {}, arrays, compressed=arrays)


def read_table(file: ArrayFile) -> EncodedTable:
    hashes = file.read("feature_hashes")
    return EncodedTable(
        hashes,
        json.loads(file.read("feature_names").tobytes()),
        make_csr(file.read("counts"), file.read("columns"), file.read("row_offsets"), len(hashes)),
        file.read("is_relative"),
        [from_stored(Provenance, origin) for origin in json.loads(file.read("origins").tobytes())],
    )
