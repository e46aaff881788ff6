"""The CoMeta variant of Kawulok et al.: fragments vote for the labels whose k-mers cover them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from geoindex.encode.sample import MAX_HASH, Encoded
from geoindex.methods.interface import DowndatableMethod
from geoindex.methods.kmers.class_tables import ClassTables, build_tables, downdate_tables
from geoindex.methods.kmers.cometa import Matcher
from geoindex.methods.kmers.options import KmerOptions
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.methods.scores import Checks, Ranked, Scores
from geoindex.methods.sketch.mash import (
    PackedSketches,
    compute_mash_similarity,
    estimate_jaccards,
    pack_sketches,
)
from geoindex.runtime.arrays import Bools
from geoindex.runtime.formatting import format_count

NEIGHBOUR_SKETCH_SIZE = 1_000
"""Class tables do not distinguish references, so the nearest ones are found by sketches of this size."""


@dataclass(frozen=True)
class KmerModel:
    tables: ClassTables
    reference_sketches: PackedSketches


def _describe_approximations(tables: ClassTables) -> str | None:
    notes = []
    if tables.max_hash < MAX_HASH:
        rate = 2**64 / (tables.max_hash + 1)
        notes.append(
            f"The tables hold 1 k-mer in {rate:,.1f}: this only estimates CoMeta (see --exact-kmers)."
        )
    if unused_count := int(np.count_nonzero(~tables.used_mask)):
        notes.append(f"{format_count(unused_count, 'reference')} could not be put in the tables.")
    return " ".join(notes) or None


def _score_sample(model: KmerModel, sample: Encoded, matcher: Matcher) -> Sequence[Scores]:
    jaccards = estimate_jaccards(sample.sketch, model.reference_sketches, NEIGHBOUR_SKETCH_SIZE)
    nearest = Ranked(compute_mash_similarity(jaccards, model.tables.k))
    note = _describe_approximations(model.tables)
    return [
        Scores(Ranked(row), nearest, Checks(matches_nothing=not row.any()), note=note)
        for row in matcher.compute_scores()
    ]


class Kmers(DowndatableMethod[KmerModel, KmerOptions]):
    name, model_class = "kmers", KmerModel
    needs, reference_kinds = frozenset({"sketch", "reads"}), frozenset({"reads", "sketch"})

    def fit(self, references: References, previous: PreviousBuild | None = None) -> KmerModel:
        old_model = previous.read_model(self.name, KmerModel) if previous else None
        old_tables, old_sketches = (
            (old_model.tables, old_model.reference_sketches) if old_model else (None, None)
        )
        sketches = pack_sketches(references, NEIGHBOUR_SKETCH_SIZE, previous, old_sketches)
        return KmerModel(build_tables(references, previous, old_tables), sketches)

    def downdate(
        self, references: References, model: KmerModel, holdout_mask: Bools, grid: Sequence[KmerOptions]
    ) -> KmerModel:
        return replace(model, tables=downdate_tables(references, model.tables, holdout_mask))

    def make_consumer(self, model: KmerModel, grid: Sequence[KmerOptions]) -> Matcher:
        return Matcher(model.tables, grid)

    def score_batch(
        self,
        model: KmerModel,
        samples: Sequence[Encoded],
        grid: Sequence[KmerOptions],
        consumers: Sequence[Matcher],
    ) -> list[Sequence[Scores]]:
        return [_score_sample(model, *pair) for pair in zip(samples, consumers, strict=True)]
