"""The Mash variant of Kawulok et al.: the label whose pooled sketch is nearest."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from geoindex.encode.counting import count_in_place
from geoindex.encode.sample import MAX_HASH, Sketch
from geoindex.encode.tables import EncodedTable
from geoindex.methods.interface import (
    CatalogRows,
    DowndatableMethod,
    Model,
    ModelArrays,
    Query,
)
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.methods.registry import Options
from geoindex.methods.scores import Checks, Ranked, Scores
from geoindex.methods.sketch.mash import (
    REFERENCE_PREFIX,
    PackedSketches,
    compute_mash_similarity,
    estimate_jaccards,
    make_flat_sketch,
    pack_sketches,
    read_sketch_prefix,
)
from geoindex.methods.sketch.pairs import compute_reference_pairs
from geoindex.runtime.arrays import Bools, Hashes, Ints

REFERENCE_SKETCH_SIZE = 10_000
"""The number of hashes that a build keeps of each reference, to find a query's nearest references."""
_LABEL_PREFIX = "label"


@dataclass(frozen=True, kw_only=True)
class _DowndatedModel(Model):
    """`pooled_sketches` replace the stored ones of `changed_labels`."""

    changed_labels: Ints
    pooled_sketches: PackedSketches


def _merge_hashes(parts: Sequence[Hashes], max_hash: int, size: int) -> Sketch:
    hashes, _ = count_in_place(np.concatenate(parts))
    return make_flat_sketch(
        hashes[: hashes.searchsorted(np.uint64(max_hash), "right")], max_hash
    ).truncate_to_size(size)


def pool_sketches(sketches: Iterable[Sketch], size: int) -> Sketch:
    """Return the `size` smallest hashes of the union, up to the lowest `max_hash` of the `sketches`."""
    parts, max_hash, pending_count = [np.empty(0, np.uint64)], MAX_HASH, 0
    for sketch in sketches:
        max_hash = min(max_hash, sketch.threshold)
        parts.append(sketch.hashes[: sketch.hashes.searchsorted(np.uint64(max_hash), "right")].copy())
        pending_count += len(parts[-1])
        if pending_count > size:  # merging lowers `max_hash`, so later sketches add ever fewer hashes
            pool = _merge_hashes(parts, max_hash, size)
            parts, max_hash, pending_count = [pool.hashes], pool.threshold, 0
    return _merge_hashes(parts, max_hash, size)


class Sketches(DowndatableMethod):
    needs = frozenset({"sketch"})
    compresses_model = True

    def fit(self, references: References) -> ModelArrays:
        return self.refit(references, None)

    def refit(self, references: References, previous: PreviousBuild | None) -> ModelArrays:
        """A label that has only gained references since `previous` is pooled from its previous sketch."""
        size, labels = references.settings.sketch_size, references.labels
        if isinstance(references.samples, EncodedTable):
            return {
                **PackedSketches.from_table(references.samples, labels)
                .truncate(size)
                .to_arrays(_LABEL_PREFIX),
                **pack_sketches(references, REFERENCE_SKETCH_SIZE).to_arrays(REFERENCE_PREFIX),
            }
        old_pools: list[list[Sketch]] = [[] for _ in range(references.label_count)]
        is_pooled = np.zeros(len(labels), bool)
        if previous and (old_arrays := previous.read_arrays(self.name)):
            label_codes = previous.match_labels(labels)
            is_pooled = previous.find_reused_references(label_codes)
            old_sketches = PackedSketches.from_arrays(old_arrays, _LABEL_PREFIX)
            for old_code in np.flatnonzero(label_codes >= 0).tolist():
                old_pools[label_codes[old_code]].append(old_sketches.get_sketch(old_code))

        def iterate_members(label: int) -> Iterator[Sketch]:
            yield from old_pools[label]
            for index in np.flatnonzero((labels == label) & ~is_pooled).tolist():
                yield read_sketch_prefix(references, index, size)

        pools = (pool_sketches(iterate_members(label), size) for label in range(references.label_count))
        own_sketches = pack_sketches(references, REFERENCE_SKETCH_SIZE, previous, self.name)
        return {
            **PackedSketches.from_sketches(pools).to_arrays(_LABEL_PREFIX),
            **own_sketches.to_arrays(REFERENCE_PREFIX),
        }

    def iterate_catalog_rows(
        self, references: References, arrays: ModelArrays, previous: PreviousBuild | None
    ) -> Iterator[CatalogRows]:
        model = Model.from_fit(arrays, references.settings)
        sketches = PackedSketches.from_arrays(model.arrays, REFERENCE_PREFIX)
        yield from compute_reference_pairs(references, sketches, previous)

    def downdate(
        self, references: References, model: Model, holdout_mask: Bools, grid: Sequence[Options]
    ) -> Model:
        size = min(max(options.hashes for options in grid), references.settings.sketch_size)
        own_sketches = PackedSketches.from_arrays(model.arrays, REFERENCE_PREFIX)

        def iterate_members(label: int) -> Iterator[Sketch]:
            for index in np.flatnonzero((references.labels == label) & ~holdout_mask).tolist():
                if size <= REFERENCE_SKETCH_SIZE:
                    yield own_sketches.get_sketch(index)
                else:
                    yield read_sketch_prefix(references, index, size)

        changed_labels = np.unique(references.labels[holdout_mask])
        pools = PackedSketches.from_sketches(
            pool_sketches(iterate_members(label), size) for label in changed_labels
        )
        return _DowndatedModel(
            model.arrays, model.settings, changed_labels=changed_labels, pooled_sketches=pools
        )

    def score(self, model: Model, query: Query, grid: Sequence[Options]) -> list[Scores]:
        sketch = query.sample.sketch
        return [_score_sketch(model, sketch, options.hashes) for options in grid]


def _score_sketch(model: Model, sketch: Sketch, size: int) -> Scores:
    k, max_size = model.settings.k, model.settings.sketch_size
    label_jaccards = estimate_jaccards(sketch, PackedSketches.from_arrays(model.arrays, _LABEL_PREFIX), size)
    if isinstance(model, _DowndatedModel):
        label_jaccards[model.changed_labels] = estimate_jaccards(sketch, model.pooled_sketches, size)
    own_sketches = PackedSketches.from_arrays(model.arrays, REFERENCE_PREFIX)
    reference_jaccards = estimate_jaccards(sketch, own_sketches, min(size, REFERENCE_SKETCH_SIZE))
    return Scores(
        Ranked(compute_mash_similarity(label_jaccards, k)),
        Ranked(compute_mash_similarity(reference_jaccards, k)),
        Checks(matches_nothing=not label_jaccards.any()),
        note=f"The index's sketches hold at most {max_size:,} hashes." if size > max_size else None,
    )
