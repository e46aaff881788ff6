"""The rows of a new build's catalog. Each key is a column of schema/catalog.sql."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from geoindex.encode.host import HostFilter
from geoindex.encode.tables import EncodedTable
from geoindex.methods.interface import ModelArrays
from geoindex.methods.model_version import MODEL_VERSION
from geoindex.methods.references import References
from geoindex.runtime.version import VERSION
from geoindex.store.catalog import Catalog
from geoindex.store.database import Connection, get_utc_now, insert_columns, insert_rows
from geoindex.store.layout import FORMAT
from geoindex.store.samples import IndexedSample
from geoindex.workflows.encode import summarize_fragment_counts

type Row = dict[str, Any]

_MODEL_COLUMNS = {
    "in_kmer_tables": ("kmers", "used"),
    "related_group": ("combined", "related_groups"),
    "library_group": ("combined", "library_groups"),
    "absent_label_probability": ("combined", "absent_label_probabilities"),
}
"""The method and the array, of shape (n_references,), that fill each of these columns of `samples`."""


def make_sample_rows(
    catalog: Catalog,
    stored: Sequence[IndexedSample],
    filters: Sequence[HostFilter],
    models: Mapping[str, ModelArrays],
) -> list[Row]:
    """`stored` has the file of each entry, and `models` the fitted arrays by method."""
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
    reference_rows = rows[: len(catalog.references)]
    for column, (method, name) in _MODEL_COLUMNS.items():
        if name in models.get(method, {}):
            for row, value in zip(reference_rows, models[method][name][:].tolist(), strict=True):
                row[column] = None if np.isnan(value) else value
    if models:
        for row, probabilities in zip(
            reference_rows, models["combined"]["held_out_probabilities"][:], strict=True
        ):
            if not np.isnan(probabilities).all():
                label = np.nanargmax(probabilities)
                row.update(
                    likeliest_label=catalog.labels[label], likeliest_probability=float(probabilities[label])
                )
    return rows


def make_build_row(
    build_id: str,
    catalog: Catalog,
    models: Mapping[str, ModelArrays],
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
        "methods": list(models),
        "settings": json.dumps(catalog.settings.to_stored()),
        "label_column": catalog.label_column,
        "group_by": catalog.group_by,
        "anonymous_group_by": catalog.anonymous_group_by,
        "hierarchy": catalog.hierarchy,
        "kmer_threshold": int(np.asarray(models["kmers"]["threshold"])) if "kmers" in models else None,
        "calibrated": bool(models["combined"]["calibrated"]) if models else None,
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
