"""The types of an encoded sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from geoindex.encode.protocol import ProtocolArrays, ProtocolProfile
from geoindex.reads.sources import Source
from geoindex.runtime.arrays import Counts, Floats32, Hashes, Ints
from geoindex.runtime.disk_arrays import Column

MAX_HASH = 2**64 - 1

type SampleKind = Literal["reads", "sketch", "table"]


@dataclass(frozen=True)
class Sketch:
    """Every distinct k-mer hash up to and including `threshold`, ascending, with its count."""

    hashes: Hashes
    counts: Counts
    threshold: int
    has_abundance: bool = True
    """False for a sourmash sketch made without abundances, whose counts are all 1."""

    def filter_by_max_hash(self, threshold: int) -> Sketch:
        """Return a copy of the part up to `threshold`, so that the rest can be freed."""
        end = np.searchsorted(self.hashes, np.uint64(threshold), side="right")
        limit = min(threshold, self.threshold)
        return Sketch(self.hashes[:end].copy(), self.counts[:end].copy(), limit, self.has_abundance)

    def truncate_to_size(self, size: int) -> Sketch:
        return self if len(self.hashes) <= size else self.filter_by_max_hash(int(self.hashes[size - 1]))


@dataclass(frozen=True)
class SortedRun:
    """Distinct hashes, ascending, with their counts. They may be on disk."""

    hashes: Column
    counts: Column


@dataclass(frozen=True)
class Level:
    """One level of a TSVQ tree. `parents` are indices into the level above; `sizes` count fragments."""

    centroids: Floats32
    sizes: Ints
    parents: Ints


type Tree = tuple[Level, ...]
"""The root first: level n is `tree[n - 1]`. Empty for a sample that came without reads."""


@dataclass(frozen=True)
class FragmentCounts:
    """The numbers of a sample's fragments that were read, merged, excluded by each host filter, and kept."""

    fragments: int = 0
    merged: int = 0
    excluded_by: tuple[int, ...] = ()
    kept: int = 0
    cleaning: Mapping[str, int] = field(default_factory=dict)
    """How many fragments each cleaning step changed or removed."""

    @property
    def excluded(self) -> int:
        return sum(self.excluded_by)

    def __add__(self, other: FragmentCounts) -> FragmentCounts:
        return FragmentCounts(
            self.fragments + other.fragments,
            self.merged + other.merged,
            tuple(map(sum, zip(self.excluded_by, other.excluded_by, strict=True))),
            self.kept + other.kept,
            {step: count + other.cleaning[step] for step, count in self.cleaning.items()},
        )


@dataclass(frozen=True)
class Provenance:
    """`content_digest` covers only the clean fragments, so it is independent of names and file layout."""

    content_digest: str = field(metadata={"key": "content"})
    sources: tuple[Source, ...]
    salvaged: str | None = None


@dataclass(frozen=True)
class EncodedSample:
    """A sample in memory. A sourmash sketch has only the first two fields."""

    provenance: Provenance
    sketch: Sketch
    fragment_counts: FragmentCounts | None = None
    tree: Tree = ()
    signature_counts: NDArray[Any] | None = None
    """The canonical k-mer counts of a uniform subsample, of shape (n_fragments, signature_kmers)."""
    signature_mean: Floats32 | None = None
    exact: SortedRun | None = None
    feature_names: Sequence[str] | None = None
    """For a sample of an abundance table, the name of each of `sketch.hashes`."""
    is_relative: bool = False
    """True if the counts are fractions scaled to a fixed total, and so say nothing of the depth."""
    protocol: ProtocolProfile | None = None
    protocol_arrays: ProtocolArrays = field(default_factory=dict)

    @property
    def kind(self) -> SampleKind:
        return "table" if self.feature_names is not None else "reads" if self.fragment_counts else "sketch"

    @property
    def kmers(self) -> SortedRun:
        return self.exact or SortedRun(self.sketch.hashes, self.sketch.counts)

    @property
    def threshold(self) -> int:
        return self.sketch.threshold

    @property
    def has_abundance(self) -> bool:
        return self.sketch.has_abundance


class Encoded(Protocol):
    """A sample as the methods see it. A stored one reads `sketch` and `tree` anew at each access."""

    @property
    def kind(self) -> SampleKind: ...

    @property
    def is_relative(self) -> bool: ...

    @property
    def feature_names(self) -> Sequence[str] | None: ...

    @property
    def fragment_counts(self) -> FragmentCounts | None:
        """None for a sourmash sketch."""

    @property
    def sketch(self) -> Sketch: ...

    @property
    def tree(self) -> Tree: ...

    @property
    def provenance(self) -> Provenance: ...

    @property
    def protocol(self) -> ProtocolProfile | None:
        """None without reads, and for a sample of format 1."""

    @property
    def protocol_arrays(self) -> ProtocolArrays: ...

    @property
    def kmers(self) -> SortedRun:
        """The exact k-mers where they were counted, and else the sketch's."""

    @property
    def threshold(self) -> int:
        """The sketch's, without reading the sketch."""

    @property
    def has_abundance(self) -> bool:
        """The sketch's, without reading the sketch."""
