"""The description of a build: its settings, filters and samples."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from geoindex.samples.sample import Sample
from geoindex.settings import Settings
from geoindex.store.database import Connection, fetch_table
from geoindex.store.hierarchy import resolve_hierarchy

_FORMAT_1_DEFAULTS = {"hierarchy": (), "kind": None, "methods": (), "encoder_version": 1}
"""Values for the columns that the table `build` lacks in format 1."""


@dataclass(frozen=True)
class Entry:
    """A sample in an index. `digest` names its file."""

    sample: Sample
    digest: str
    fragment_count: int | None = None
    """The fragments that were read. None for a sketch or a table."""
    anonymous_group: int | None = None
    """In an export, a code in place of the sample's value in the `--group-by` column."""


@dataclass(frozen=True)
class Catalog:
    settings: Settings
    filters: Sequence[str] = ()
    """Files in filters/, in the order in which they are applied."""
    label_column: str | None = None
    group_by: str | None = None
    hierarchy: tuple[str, ...] = ()
    """The columns of the coarser labels, finest first."""
    entries: Sequence[Entry] = ()
    """References in digest order, then controls."""
    kind: str | None = None
    """`table`, `reads` if any sample came from reads, else `sketch`. None without samples."""
    methods: tuple[str, ...] = ()
    """The methods that the build holds."""
    encoder_version: int | None = None
    features: Mapping[int, str] = field(default_factory=dict)
    """In an index of tables, the name of each hash."""

    @cached_property
    def references(self) -> list[Sample]:
        return [entry.sample for entry in self.entries if not entry.sample.control]

    @cached_property
    def labels(self) -> list[str]:
        """In the order of their codes."""
        return list(dict.fromkeys(str(sample.label) for sample in self.references))

    @cached_property
    def reference_levels(self) -> list[list[str]]:
        """For each column of `hierarchy`, each reference's value."""
        return resolve_hierarchy(self.references, self.hierarchy)

    @cached_property
    def level_values(self) -> list[list[str]]:
        """For each column of `hierarchy`, the distinct values in the order of their codes."""
        return [list(dict.fromkeys(values)) for values in self.reference_levels]


def read_catalog(connection: Connection, version: int) -> Catalog:
    """Read the database that is attached as `catalog`, and has the format `version`."""
    (build,) = fetch_table(connection, "FROM catalog.build")
    build = {**_FORMAT_1_DEFAULTS, **build}
    filters = connection.execute("SELECT file FROM catalog.filters ORDER BY position").fetchall()
    rows = connection.execute(
        f"SELECT sample, lanes, digest, fragments, {'anonymous_group' if version > 1 else 'NULL'}, "
        "label, latitude, longitude, role = 'control', metadata FROM catalog.samples ORDER BY position"
    ).fetchall()
    entries = [
        Entry(Sample(name, _parse_lanes(lanes), *description), digest, fragment_count, anonymous_group)
        for name, lanes, digest, fragment_count, anonymous_group, *description in rows
    ]
    has_features = build["kind"] == "table"
    return Catalog(
        settings=Settings.from_stored(json.loads(build["settings"])),
        filters=[name for (name,) in filters],
        label_column=build["label_column"],
        group_by=build["group_by"],
        hierarchy=tuple(build["hierarchy"]),
        entries=entries,
        kind=build["kind"],
        methods=tuple(build["methods"]),
        encoder_version=build["encoder_version"],
        features=dict(connection.execute("FROM catalog.features").fetchall()) if has_features else {},
    )


def _parse_lanes(text: str) -> tuple[tuple[Path, ...], ...]:
    return tuple(tuple(map(Path, lane)) for lane in json.loads(text))
