"""The CoMeta variant of Kawulok et al.: fragments vote for the labels whose k-mers cover them."""

from collections.abc import Iterator, Sequence

import numpy as np

from geoindex.encode.sample import MAX_HASH
from geoindex.methods.interface import (
    CatalogRows,
    DowndatableMethod,
    Model,
    ModelArrays,
    Query,
)
from geoindex.methods.kmers.class_tables import build_tables, describe_exclusion
from geoindex.methods.kmers.cometa import Matcher
from geoindex.methods.kmers.downdating import find_removed_entries
from geoindex.methods.kmers.lookup import DATASETS, ClassTables
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.methods.registry import Options
from geoindex.methods.scores import Checks, Ranked, Scores
from geoindex.methods.sketch.mash import (
    REFERENCE_PREFIX,
    PackedSketches,
    compute_mash_similarity,
    estimate_jaccards,
    pack_sketches,
)
from geoindex.runtime.arrays import Bools
from geoindex.runtime.formatting import format_count

NEIGHBOUR_SKETCH_SIZE = 1_000
"""Class tables do not distinguish references, so the nearest ones are found by sketches of this size."""
_CATALOG_TABLE = "class_entries"
_CATALOG_COLUMNS = {"hashes": "hash", "labels": "label_id", "sample_counts": "samples", "support": "support"}
_CATALOG_BATCH_ROWS = 1 << 22


def _describe_approximations(tables: ClassTables) -> str | None:
    notes = []
    if (max_hash := int(tables.max_hash)) < MAX_HASH:
        rate = 2**64 / (max_hash + 1)
        notes.append(
            f"The tables hold 1 k-mer in {rate:,.1f}: this only estimates CoMeta (see --exact-kmers)."
        )
    if unused_count := int(np.count_nonzero(~tables.used_mask)):
        notes.append(f"{format_count(unused_count, 'reference')} could not be put in the tables.")
    return " ".join(notes) or None


class Kmers(DowndatableMethod):
    needs = frozenset({"sketch", "reads"})
    compresses_model = True

    def supports_references(self, references: References) -> bool:
        """References may be sourmash sketches, whose hashes are k-mers. A table's are not."""
        return all(sample.kind != "table" for sample in references.samples)

    def fit(self, references: References) -> ModelArrays:
        return self.refit(references, None)

    def refit(self, references: References, previous: PreviousBuild | None) -> ModelArrays:
        sketches = pack_sketches(references, NEIGHBOUR_SKETCH_SIZE, previous, self.name)
        return {**build_tables(references, previous, self.name), **sketches.to_arrays(REFERENCE_PREFIX)}

    def iterate_catalog_rows(
        self, references: References, arrays: ModelArrays, previous: PreviousBuild | None
    ) -> Iterator[CatalogRows]:
        files = {DATASETS["sample_counts"]: arrays[DATASETS["support"]], **arrays}
        entry_count = len(files[DATASETS["labels"]])
        for start in range(0, entry_count, _CATALOG_BATCH_ROWS):
            rows = slice(start, min(start + _CATALOG_BATCH_ROWS, entry_count))
            yield (
                _CATALOG_TABLE,
                {name: files[DATASETS[field]][rows] for field, name in _CATALOG_COLUMNS.items()},
            )

    def describe_exclusions(self, references: References, arrays: ModelArrays) -> dict[int, str]:
        excluded_indices = np.flatnonzero(~arrays[DATASETS["used_mask"]][:]).tolist()
        return {i: describe_exclusion(references.samples[i], references.settings) for i in excluded_indices}

    def downdate(
        self, references: References, model: Model, holdout_mask: Bools, grid: Sequence[Options]
    ) -> Model:
        bitmap = find_removed_entries(references, ClassTables.from_arrays(model.arrays), holdout_mask)
        return Model({**model.arrays, **ClassTables.name_datasets(removed_bitmap=bitmap)}, model.settings)

    def make_consumer(self, model: Model, grid: Sequence[Options]) -> Matcher:
        return Matcher(model, grid)

    def score(self, model: Model, query: Query, grid: Sequence[Options]) -> list[Scores]:
        sketches = PackedSketches.from_arrays(model.arrays, REFERENCE_PREFIX)
        jaccards = estimate_jaccards(query.sample.sketch, sketches, NEIGHBOUR_SKETCH_SIZE)
        nearest = Ranked(compute_mash_similarity(jaccards, model.settings.k))
        note = _describe_approximations(ClassTables.from_arrays(model.arrays))
        return [
            Scores(Ranked(row), nearest, Checks(matches_nothing=not row.any()), note=note)
            for row in query.consumer.compute_scores()
        ]
