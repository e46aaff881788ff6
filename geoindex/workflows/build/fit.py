"""Fitting every method to the references, and writing each model's files and catalog rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from geoindex.errors import GeoindexError, warn
from geoindex.methods.combined.method import CombinedModel
from geoindex.methods.kmers.class_tables import ClassTables, describe_exclusion
from geoindex.methods.kmers.method import KmerModel
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.methods.registry import METHODS, get_method
from geoindex.methods.serialization import write_model_file
from geoindex.methods.sketch.method import SketchModel
from geoindex.methods.sketch.pairs import ReferencePairs, compute_reference_pairs, select_duplicate_pairs
from geoindex.runtime.disk_arrays import get_unmapped_column
from geoindex.runtime.formatting import format_count, format_truncated_list
from geoindex.runtime.threads import run_steps
from geoindex.store.build import Build
from geoindex.store.catalog import Catalog, attach_catalog
from geoindex.store.database import Connection, connect_database, insert_columns

_BATCH_ROW_COUNT = 1 << 22

type _RowBatch = tuple[str, Mapping[str, NDArray[Any]]]
"""The name of a catalog table, and some of its rows as an array per column."""


@dataclass
class FittedModels:
    """The names of a build's methods, and the models that its catalog describes."""

    methods: Sequence[str] = field(default_factory=list)
    combined: CombinedModel | None = None
    class_tables: ClassTables | None = None


def _iterate_class_entries(tables: ClassTables) -> Iterator[_RowBatch]:
    arrays: dict[str, NDArray[Any]] = {
        "hash": tables.hashes,
        "label_id": tables.labels,
        "samples": tables.get_sample_counts(),
        "support": tables.support,
    }
    for start in range(0, len(tables.labels), _BATCH_ROW_COUNT):
        rows = slice(start, min(start + _BATCH_ROW_COUNT, len(tables.labels)))
        yield "class_entries", {name: get_unmapped_column(array)[rows] for name, array in arrays.items()}


def _read_previous_pairs(previous: PreviousBuild) -> ReferencePairs | None:
    """Return the pairs of the `previous` build under their new indices, or None if they are unreadable."""
    with suppress(GeoindexError, OSError, duckdb.Error), connect_database(threads=1) as connection:
        attach_catalog(connection, previous.build.layout, previous.build.manifest)
        table = connection.table("catalog.reference_pairs").fetchnumpy()
        first, second = previous.new_indices[table["one"]], previous.new_indices[table["other"]]
        return ReferencePairs(np.maximum(first, second), np.minimum(first, second), table["jaccard"])
    return None


def _iterate_pairs(
    references: References, model: SketchModel, previous: PreviousBuild | None
) -> Iterator[_RowBatch]:
    pairs = compute_reference_pairs(
        references, model.reference_sketches, _read_previous_pairs(previous) if previous else None
    )
    duplicates = select_duplicate_pairs(references, model.reference_sketches, pairs)
    for table, rows in (("reference_pairs", pairs), ("duplicate_pairs", duplicates)):
        yield table, {"one": rows.later, "other": rows.earlier, "jaccard": rows.jaccards}


def _warn_of_exclusions(references: References, catalog: Catalog, tables: ClassTables) -> None:
    samples, settings = references.samples, references.settings
    if names := [
        f"{catalog.references[index].name} ({describe_exclusion(samples[index], settings)})"
        for index in np.flatnonzero(~tables.used_mask).tolist()
    ]:
        count = format_count(len(names), "reference")
        warn(f"Only the kmers method leaves out {count}: {format_truncated_list(names)}.")


def fit_methods(
    directory: Path, references: References, catalog: Catalog, old: Build | None, connection: Connection
) -> FittedModels:
    """Fit each method that supports `references`, and store its model.

    Args:
        directory: The new build, which gets the model files.
        references: Those of `catalog`, which describes the new build.
        old: A build of the same format and settings, whose results may be reused.
        connection: The new catalog, which gets the class tables and the pairs of references.
    """
    if not references.samples:
        return FittedModels()
    kinds = {"table"} if catalog.kind == "table" else {sample.kind for sample in references.samples}
    fitted = FittedModels([name for name in METHODS if get_method(name).reference_kinds & kinds])
    previous = PreviousBuild.from_build(old, catalog) if old and old.catalog.references else None
    connection_lock = Lock()

    def insert_batches(batches: Iterator[_RowBatch]) -> None:
        for table, columns in batches:
            with connection_lock:
                insert_columns(connection, table, columns)

    def fit_method(name: str) -> None:
        method = get_method(name)
        model = method.fit(references, previous)
        for file in method.split_into_files(model):
            write_model_file(directory, file)
        match model:
            case CombinedModel():
                fitted.combined = model
            case SketchModel():
                # A table's pairs are one matrix product, which is faster than reading the previous ones.
                insert_batches(_iterate_pairs(references, model, None if "table" in kinds else previous))
            case KmerModel():
                fitted.class_tables = model.tables
                insert_batches(_iterate_class_entries(model.tables))

    steps = [partial(fit_method, name) for name in fitted.methods]
    run_steps(steps, references.resources.threads, partial(references.resources.progress, "Fitting"))
    if fitted.class_tables:
        _warn_of_exclusions(references, catalog, fitted.class_tables)
    return fitted
