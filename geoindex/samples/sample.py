"""A sample as the user describes it: a name, its files and its metadata."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from geoindex.reads.sources import Lane
from geoindex.samples.file_kinds import FileKind, detect_file_kind
from geoindex.samples.paths import get_file_identity


@dataclass(frozen=True)
class Sample:
    """One row of a sample sheet, or several rows that share a name."""

    name: str
    lanes: tuple[Lane, ...]
    label: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    control: bool = False
    metadata: Mapping[str, str] = field(default_factory=dict)
    peer_names: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """If several samples are taken from this sample's table or sourmash file, the names of all of them."""

    @property
    def paths(self) -> list[Path]:
        return [path for lane in self.lanes for path in lane]

    @property
    def file_kind(self) -> FileKind:
        return detect_file_kind(self.paths[0])

    @property
    def has_reads(self) -> bool:
        """False for a sourmash sketch, an encoded sample or an abundance table."""
        return self.file_kind == "reads"


def add_peer_names(samples: Sequence[Sample]) -> list[Sample]:
    """Return `samples` with `peer_names` set on those that share a file."""
    identities = [get_file_identity(sample.paths[0]) if sample.lanes else None for sample in samples]
    names_by_file = defaultdict(list)
    for sample, identity in zip(samples, identities, strict=True):
        names_by_file[identity].append(sample.name)
    peer_names = {key: frozenset(names) for key, names in names_by_file.items() if key and len(names) > 1}
    return [
        replace(sample, peer_names=peer_names.get(identity, frozenset()))
        for sample, identity in zip(samples, identities, strict=True)
    ]
