"""A sample as the user describes it: a name, its files and its metadata."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from geoindex.reads.sources import Lane
from geoindex.samples.file_kinds import FileKind, detect_file_kind

if TYPE_CHECKING:
    from geoindex.samples.tables.table import AbundanceTable

type Axis = Literal["columns", "rows"]

AXES: tuple[Axis, ...] = ("rows", "columns")


@dataclass(frozen=True, eq=False)
class TableOptions:
    """How to read one abundance table. All the samples of the table share one instance."""

    samples_in: Axis | None = None
    sample_names: frozenset[str] = frozenset()
    """Names that are expected on the sample axis."""
    metadata_keys: frozenset[str] = frozenset()
    """The normalized column names of the sheet or the metadata, which are never features."""
    table: AbundanceTable | None = None
    """Set if the table is in memory and has no file."""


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
    shares_file: bool = field(default=False, compare=False, repr=False)
    """True if other samples come from the same table or sourmash file, so that the name must match."""
    table_options: TableOptions | None = field(default=None, compare=False, repr=False)

    @property
    def paths(self) -> list[Path]:
        return [path for lane in self.lanes for path in lane]

    @property
    def file_kind(self) -> FileKind:
        return "table" if self.table_options else detect_file_kind(self.paths[0])

    @property
    def has_reads(self) -> bool:
        """False for a sourmash sketch, an encoded sample or an abundance table."""
        return self.file_kind == "reads"
