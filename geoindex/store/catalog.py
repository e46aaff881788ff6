"""The description of a build: its settings, filters and samples, and the columns that group them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import duckdb

from geoindex.errors import GeoindexError
from geoindex.runtime.formatting import format_lines, format_truncated_list
from geoindex.samples.missing_values import is_missing_value
from geoindex.samples.sample import Sample
from geoindex.samples.sheets import normalize_column_name
from geoindex.settings import Settings
from geoindex.store.database import Connection, attach_database, create_empty_tables, fetch_table, list_tables
from geoindex.store.files import CorruptFileError
from geoindex.store.layout import CATALOG, FORMAT, BuildManifest, IndexDirectory

CONTENT_DIGEST_LENGTH = 16
"""A digest has this many hex digits for the clean content, then as many for the files and the parameters."""


@dataclass(frozen=True)
class Entry:
    """A sample in an index. `digest` names its file, unless it is a row of a table."""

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
    anonymous_group_by: str | None = None
    """In an export, the `--group-by` column whose values `Entry.anonymous_group` replaces."""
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


def read_catalog(connection: Connection) -> Catalog:
    """Read the database that `attach_catalog` has attached."""
    (build,) = fetch_table(connection, "FROM catalog.build")
    filters = connection.execute("SELECT file FROM catalog.filters ORDER BY position").fetchall()
    rows = connection.execute(
        "SELECT sample, lanes, digest, fragments, anonymous_group, label, latitude, longitude, "
        "role = 'control', metadata FROM catalog.samples ORDER BY position"
    ).fetchall()
    parse_lanes = cache(_parse_lanes)  # the samples of a table share theirs
    entries = [
        Entry(Sample(name, parse_lanes(lanes), *description), digest, fragment_count, anonymous_group)
        for name, lanes, digest, fragment_count, anonymous_group, *description in rows
    ]
    has_features = build["kind"] == "table"
    return Catalog(
        settings=Settings.from_stored(json.loads(build["settings"])),
        filters=[name for (name,) in filters],
        label_column=build["label_column"],
        group_by=build["group_by"],
        anonymous_group_by=build["anonymous_group_by"],
        hierarchy=tuple(build["hierarchy"] or ()),
        entries=entries,
        kind=build["kind"],
        methods=tuple(build["methods"] or ()),
        encoder_version=build["encoder_version"] or 1,
        features=dict(connection.execute("FROM catalog.features").fetchall()) if has_features else {},
    )


def _parse_lanes(text: str) -> tuple[tuple[Path, ...], ...]:
    return tuple(tuple(map(Path, lane)) for lane in json.loads(text))


def get_column_values(samples: Sequence[Sample], column: str) -> list[str | None]:
    """Return each sample's value in `column`, or None for a blank or a term such as `NA`."""
    key = normalize_column_name(column)
    if key == "label" and not any(key in sample.metadata for sample in samples):
        return [sample.label for sample in samples]
    values = [sample.metadata.get(key) or "" for sample in samples]
    missing_values = {value for value in set(values) if is_missing_value(value)}
    return [None if value in missing_values else value for value in values]


def check_column(samples: Sequence[Sample], column: str | None, flag: str) -> None:
    """Raise if there are samples and none has a value in `column`, which the option `flag` named."""
    if column and samples and not any(get_column_values(samples, column)):
        columns = format_truncated_list(sorted({key for sample in samples for key in sample.metadata}), 30)
        raise GeoindexError(
            f"{flag}: no sample has a value for {column!r}. The columns are: {columns or 'none'}."
        )


def resolve_hierarchy(references: Sequence[Sample], columns: Sequence[str]) -> list[list[str]]:
    """Return each reference's value in each of `columns`, which are ordered from the finest.

    A reference without a value takes that of the others in its finer group. Raise unless each label, and each
    value of a column, has exactly one value in the next column.
    """
    levels: list[list[str]] = []
    finer_column, finer_values = "label", [str(sample.label) for sample in references]
    for column in columns:
        check_column(references, column, "--hierarchy")
        parents: dict[str, dict[str, str]] = {value: {} for value in finer_values}
        for sample, child, parent in zip(
            references, finer_values, get_column_values(references, column), strict=True
        ):
            if parent is not None:
                parents[child].setdefault(parent, sample.name)
        problems = [
            f"{finer_column} {child!r} has "
            + (
                format_truncated_list([f"{value!r} (sample {name})" for value, name in found.items()])
                or "none"
            )
            for child, found in parents.items()
            if len(found) != 1
        ]
        if problems:
            raise GeoindexError(
                f"--hierarchy lists columns from the finest, and each {finer_column} must have exactly one "
                f"{column}. NA and similar terms count as none.{format_lines(problems)}"
            )
        finer_column, finer_values = column, [next(iter(parents[child])) for child in finer_values]
        levels.append(finer_values)
    return levels


def attach_catalog(connection: Connection, layout: IndexDirectory, manifest: BuildManifest) -> None:
    """Attach the build's catalog as `catalog`. The tables and columns that an older one lacks are empty.

    DuckDB verifies each block that it reads, so the file is not checksummed first.
    """
    path = layout.builds / manifest.build_id / CATALOG
    is_current = manifest.format == FORMAT
    try:
        attach_database(connection, path, "catalog" if is_current else "stored")
        if not is_current:
            _create_current_views(connection)
    except duckdb.Error as error:
        if not path.exists():
            raise CorruptFileError(layout.root, f"{path} is missing") from error
        raise CorruptFileError(path, error) from error


def _create_current_views(connection: Connection) -> None:
    create_empty_tables(connection, "blank", "catalog")
    connection.execute("ATTACH ':memory:' AS catalog; USE memory")
    stored_tables = list_tables(connection, "stored")
    for table in list_tables(connection, "blank"):
        stored_rows = f"UNION ALL BY NAME FROM stored.{table}" if table in stored_tables else ""
        connection.execute(f"CREATE VIEW catalog.{table} AS FROM blank.{table} {stored_rows}")
