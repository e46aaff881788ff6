"""The rows of a new build's catalog. Each key is a column of schema/catalog.sql."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from geoindex.encode.host import HostFilter
from geoindex.encode.tables import EncodedTable
from geoindex.methods.model_version import MODEL_VERSION
from geoindex.methods.references import References
from geoindex.methods.registry import Options
from geoindex.runtime.version import VERSION
from geoindex.store.catalog import Catalog
from geoindex.store.database import Connection, get_utc_now, insert_columns, insert_rows
from geoindex.store.layout import FORMAT
from geoindex.store.samples import IndexedSample
from geoindex.workflows.build.fit import FittedModels
from geoindex.workflows.encode import summarize_fragment_counts

type Row = dict[str, Any]


def _add_model_columns(rows: Sequence[Row], labels: Sequence[str], models: FittedModels) -> None:
    """Add what the fits found of each reference to its row of `samples`."""
    if not (model := models.combined):
        return
    columns: dict[str, Any] = {"related_group": model.groups.related, "library_group": model.groups.libraries}
    columns |= {"in_kmer_tables": models.class_tables.used_mask} if models.class_tables else {}
    for column, values in columns.items():
        for row, value in zip(rows, values.tolist(), strict=True):
            row[column] = value
    if model.known_trials and model.unknown_trials:
        known, unknown = (
            zip(
                trials.references,
                model.compute_trial_posterior(trials, Options().unknown_prior).levels[0],
                strict=True,
            )
            for trials in (model.known_trials, model.unknown_trials)
        )
        for index, values in known:
            rows[index].update(
                likeliest_label=labels[values.argmax()], likeliest_probability=float(values.max())
            )
        for index, values in unknown:
            rows[index]["absent_label_probability"] = float(values.max())


def make_sample_rows(
    catalog: Catalog,
    stored: Sequence[IndexedSample],
    filters: Sequence[HostFilter],
    models: FittedModels,
) -> list[Row]:
    """`stored` has the file of each entry."""
    format_lanes = cache(partial(json.dumps, default=str))  # the samples of a table share theirs
    rows = [
        {
            "position": position,
            "sample": entry.sample.name,
            "label": entry.sample.label,
            "role": "control" if entry.sample.control else "reference",
            "latitude": entry.sample.latitude,
            "longitude": entry.sample.longitude,
            "metadata": entry.sample.metadata,
            "kind": file.kind,
            **summarize_fragment_counts(file, filters),
            "hashes": file.hash_count,
            "threshold": file.threshold,
            "anonymous_group": entry.anonymous_group,
            "lanes": format_lanes(entry.sample.lanes),
            "digest": entry.digest,
        }
        for position, (entry, file) in enumerate(zip(catalog.entries, stored, strict=True))
    ]
    _add_model_columns(rows[: len(catalog.references)], catalog.labels, models)
    return rows


def make_build_row(
    build_id: str,
    catalog: Catalog,
    models: FittedModels,
    protocol_notes: Sequence[str],
    protocol_warnings: Sequence[str],
) -> Row:
    return {
        "build_id": build_id,
        "built": get_utc_now(),
        "version": VERSION,
        "format": FORMAT,
        "encoder_version": catalog.encoder_version,
        "model_version": MODEL_VERSION,
        "kind": catalog.kind,
        "methods": models.methods,
        "settings": json.dumps(catalog.settings.to_stored()),
        "label_column": catalog.label_column,
        "group_by": catalog.group_by,
        "anonymous_group_by": catalog.anonymous_group_by,
        "hierarchy": catalog.hierarchy,
        "kmer_threshold": models.class_tables.max_hash if models.class_tables else None,
        "calibrated": models.combined.calibrator is not None if models.combined else None,
        "protocol_notes": protocol_notes,
        "protocol_warnings": protocol_warnings,
    }


def make_filter_rows(catalog: Catalog, filters: Sequence[HostFilter]) -> list[Row]:
    pairs = enumerate(zip(filters, catalog.filters, strict=True))
    return [{"position": position, "genome": host.name, "file": name} for position, (host, name) in pairs]


def make_label_rows(catalog: Catalog) -> list[Row]:
    sample_counts = Counter(sample.label for sample in catalog.references)
    parents = {
        sample.label: dict(zip(catalog.hierarchy, values, strict=True))
        for sample, *values in zip(catalog.references, *catalog.reference_levels, strict=True)
    }
    return [
        {"label_id": code, "label": label, "samples": sample_counts[label], "hierarchy": parents[label]}
        for code, label in enumerate(catalog.labels)
    ]


def insert_feature_rows(connection: Connection, table: EncodedTable, references: References) -> None:
    """Fill `features` from `table`, and `class_entries` as the k-mer method does in an index of reads."""
    features = zip(table.hashes.tolist(), table.feature_names, strict=True)
    insert_rows(connection, {"features": [{"hash": value, "name": name} for value, name in features]})
    if samples := EncodedTable.from_samples(references.samples):
        entries = samples.count_samples_by_group(references.labels).tocsc().tocoo()
        columns = {"hash": samples.hashes[entries.col], "label_id": entries.row}
        insert_columns(
            connection, "class_entries", columns | {"samples": entries.data, "support": entries.data}
        )
