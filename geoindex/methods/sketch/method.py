"""The Mash variant of Kawulok et al.: the label whose pooled sketch is nearest."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from geoindex.encode.counting import count_in_place
from geoindex.encode.sample import MAX_HASH, Encoded, Sketch
from geoindex.encode.tables import EncodedTable
from geoindex.methods.interface import DowndatableMethod
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.methods.scores import Checks, Ranked, Scores
from geoindex.methods.sketch.mash import (
    PackedSketches,
    compute_mash_similarity,
    estimate_jaccards,
    make_flat_sketch,
    pack_sketches,
    read_sketch_prefix,
)
from geoindex.methods.sketch.options import SketchOptions
from geoindex.runtime.arrays import Bools, Hashes, Ints

REFERENCE_SKETCH_SIZE = 10_000
"""The number of hashes that a build keeps of each reference, to find a query's nearest references."""


@dataclass(frozen=True)
class SketchModel:
    k: int
    max_size: int
    """The index's `--sketch-size`."""
    label_sketches: PackedSketches
    reference_sketches: PackedSketches
    downdated_labels: Ints | None = None
    """In an evaluation, the labels that have lost references."""
    downdated_sketches: PackedSketches | None = None
    """They replace the `label_sketches` of the `downdated_labels`."""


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


def _pool_labels(
    references: References, previous: PreviousBuild | None, old_model: SketchModel | None
) -> PackedSketches:
    """A label that has only gained references since `previous` is pooled from its sketch in `old_model`."""
    size, labels = references.settings.sketch_size, references.labels
    if isinstance(references.samples, EncodedTable):
        return PackedSketches.from_table(references.samples, labels).truncate(size)
    old_pools: list[list[Sketch]] = [[] for _ in range(references.label_count)]
    is_pooled = np.zeros(len(labels), bool)
    if previous and old_model:
        label_codes = previous.match_labels(labels)
        is_pooled = previous.find_reused_references(label_codes)
        for old_code in np.flatnonzero(label_codes >= 0).tolist():
            old_pools[label_codes[old_code]].append(old_model.label_sketches.get_sketch(old_code))

    def iterate_members(label: int) -> Iterator[Sketch]:
        yield from old_pools[label]
        for index in np.flatnonzero((labels == label) & ~is_pooled).tolist():
            yield read_sketch_prefix(references, index, size)

    return PackedSketches.from_sketches(
        pool_sketches(iterate_members(label), size) for label in range(references.label_count)
    )


def _score_sketch(model: SketchModel, sketch: Sketch, size: int) -> Scores:
    label_jaccards = estimate_jaccards(sketch, model.label_sketches, size)
    if model.downdated_sketches:
        label_jaccards[model.downdated_labels] = estimate_jaccards(sketch, model.downdated_sketches, size)
    reference_jaccards = estimate_jaccards(sketch, model.reference_sketches, min(size, REFERENCE_SKETCH_SIZE))
    return Scores(
        Ranked(compute_mash_similarity(label_jaccards, model.k)),
        Ranked(compute_mash_similarity(reference_jaccards, model.k)),
        Checks(matches_nothing=not label_jaccards.any()),
        note=f"The index's sketches hold at most {model.max_size:,} hashes."
        if size > model.max_size
        else None,
    )


class Sketches(DowndatableMethod[SketchModel, SketchOptions]):
    name, model_class = "sketch", SketchModel

    def fit(self, references: References, previous: PreviousBuild | None = None) -> SketchModel:
        is_table = isinstance(references.samples, EncodedTable)
        old_model = previous.read_model(self.name, SketchModel) if previous and not is_table else None
        old_sketches = old_model.reference_sketches if old_model else None
        return SketchModel(
            references.settings.k,
            references.settings.sketch_size,
            _pool_labels(references, previous, old_model),
            pack_sketches(references, REFERENCE_SKETCH_SIZE, previous, old_sketches),
        )

    def downdate(
        self, references: References, model: SketchModel, holdout_mask: Bools, grid: Sequence[SketchOptions]
    ) -> SketchModel:
        size = min(max(options.hashes for options in grid), model.max_size)

        def iterate_members(label: int) -> Iterator[Sketch]:
            for index in np.flatnonzero((references.labels == label) & ~holdout_mask).tolist():
                if size <= REFERENCE_SKETCH_SIZE:
                    yield model.reference_sketches.get_sketch(index)
                else:
                    yield read_sketch_prefix(references, index, size)

        labels = np.unique(references.labels[holdout_mask])
        pools = PackedSketches.from_sketches(pool_sketches(iterate_members(label), size) for label in labels)
        return replace(model, downdated_labels=labels, downdated_sketches=pools)

    def score_batch(
        self,
        model: SketchModel,
        samples: Sequence[Encoded],
        grid: Sequence[SketchOptions],
        consumers: Sequence[None],
    ) -> list[Sequence[Scores]]:
        sketches = (sample.sketch for sample in samples)
        return [[_score_sketch(model, sketch, options.hashes) for options in grid] for sketch in sketches]
