"""The hashes that negative controls show to be contamination."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geoindex.encode.sample import MAX_HASH, Encoded, Sketch
from geoindex.methods.harmonization.counts import deduplicate_sketch, find_hashes
from geoindex.methods.references import References
from geoindex.runtime.arrays import Bools, Floats, Hashes, Ints
from geoindex.runtime.threads import map_ordered

_TYPICAL_HASH_COUNT = 1 << 16
_MAX_COVARIATION_REFERENCES = 96
_MIN_CROSS_TALK = 0.25
"""A control is allowed at least this fraction of reads from real samples."""
_MIN_LOAD = 0.001
_SCORE_STEP = 0.25
_MIN_CONTAMINANT_PROBABILITY = 0.3
_MIN_ENRICHMENT = 2


@dataclass(frozen=True)
class Contaminants:
    """`hashes` ascend, and are known up to `max_hash`."""

    hashes: Hashes
    max_hash: int = MAX_HASH

    def remove_from(self, sketch: Sketch) -> Sketch:
        sketch = sketch.filter_by_max_hash(self.max_hash)
        is_kept = ~find_hashes(self.hashes, sketch.hashes)[1]
        return Sketch(sketch.hashes[is_kept], sketch.counts[is_kept], sketch.threshold, sketch.has_abundance)

    def measure_fraction(self, sample: Encoded) -> float:
        """Return the fraction of the counts of `sample` that are contamination."""
        if not len(self.hashes):
            return 0.0
        sketch = sample.sketch
        total = sketch.filter_by_max_hash(self.max_hash).counts.sum()
        return float(1 - self.remove_from(sketch).counts.sum() / total) if total else 0.0


def find_contaminants(references: References) -> Contaminants:
    """Find what the controls hold beyond cross-talk, and what varies with it among the references."""
    if not references.controls:
        return Contaminants(np.empty(0, np.uint64))
    samples, threads = references.samples, references.resources.threads
    subsample = samples[:: len(samples) // 32 + 1]
    thresholds = sorted(sample.sketch.truncate_to_size(_TYPICAL_HASH_COUNT).threshold for sample in subsample)
    max_hash = thresholds[len(thresholds) // 2]

    def load_sketch(index: int) -> Sketch:
        return deduplicate_sketch(samples[index]).filter_by_max_hash(max_hash)

    blanks = [deduplicate_sketch(control).filter_by_max_hash(max_hash) for control in references.controls]
    blank_hashes = np.unique(np.concatenate([blank.hashes for blank in blanks]))

    def measure_abundances(index: int) -> tuple[Ints, Floats]:
        sketch = load_sketch(index)
        indices, is_found = find_hashes(blank_hashes, sketch.hashes)
        return indices[is_found], sketch.counts[is_found] / max(_estimate_total(sketch, max_hash), 1)

    abundances = list(map_ordered(measure_abundances, range(len(samples)), threads))
    peak_abundances = np.zeros(len(blank_hashes))
    for label in range(references.label_count):
        members = [abundances[index] for index in np.flatnonzero(references.labels == label)]
        indices, values = map(np.concatenate, zip(*members, strict=True))
        peak_abundances = np.maximum(
            peak_abundances, np.bincount(indices, values, len(blank_hashes)) / len(members)
        )

    found, incomplete = [], []
    for blank in blanks:
        rows = np.searchsorted(blank_hashes, blank.hashes)
        is_contaminant = _exceeds_cross_talk(blank, peak_abundances[rows], _estimate_total(blank, max_hash))
        found.append(blank.hashes[is_contaminant])
        is_counted = np.zeros(len(blank_hashes), np.bool_)
        is_counted[rows[is_contaminant]] = True
        loads = np.array([values[is_counted[indices]].sum() for indices, values in abundances])
        # Good-Turing, without the hashes that no reference has, which are mostly sequencing errors.
        counts = blank.counts[is_contaminant & (peak_abundances[rows] > 0)]
        completeness = 1 - (counts == 1).sum() / (counts.sum() + 1)
        if blank.has_abundance and completeness < 0.99 and loads.max() >= _MIN_LOAD * completeness:
            incomplete.append((blank, loads, completeness))
    if incomplete:
        peak_loads: Floats = np.array([loads / loads.max() for _, loads, _ in incomplete]).max(axis=0)
        order = np.argsort(-peak_loads, kind="stable")
        half = _MAX_COVARIATION_REFERENCES // 2
        selected_indices = np.concatenate(
            [order[:half], order[half :: max(len(order) - half - 1, 0) // half + 1]]
        )
        table = _CountTable(list(map_ordered(load_sketch, selected_indices, threads)))
        found += [
            table.find_covarying(blank, loads[selected_indices], share) for blank, loads, share in incomplete
        ]
    hashes = np.unique(np.concatenate(found))
    return Contaminants(hashes, max_hash if len(hashes) else MAX_HASH)


def _estimate_total(sketch: Sketch, max_hash: int) -> float:
    """Return the total count that `sketch` would have if it reached `max_hash`."""
    return int(sketch.counts.sum()) * (max_hash + 1) / (sketch.threshold + 1)


def _exceeds_cross_talk(blank: Sketch, peak_abundances: Floats, total: float) -> Bools:
    """Return which of a control's hashes are too frequent to have leaked from real samples.

    `peak_abundances` has each hash's mean relative abundance in the label that has the most of it.
    """

    def exceeds(cross_talk: float) -> Bools:
        expected = cross_talk * total * peak_abundances
        return blank.counts > expected + 2 * np.sqrt(expected)

    explained_fraction = blank.counts[~exceeds(1)].sum() / max(int(blank.counts.sum()), 1)
    return exceeds(max(float(explained_fraction), _MIN_CROSS_TALK))


class _CountTable:
    """The counts of some references, as a sparse matrix in coordinate form."""

    def __init__(self, sketches: Sequence[Sketch]) -> None:
        self._hashes, self._columns = np.unique(
            np.concatenate([x.hashes for x in sketches]), return_inverse=True
        )
        self._rows = np.repeat(np.arange(len(sketches)), [len(sketch.hashes) for sketch in sketches])
        self._counts = np.concatenate([sketch.counts for sketch in sketches]).astype(np.float64)
        self._depths = np.bincount(self._rows, self._counts, len(sketches)) + 1

    def _sum_columns(self, row_weights: Floats) -> Floats:
        return np.bincount(self._columns, self._counts * row_weights[self._rows])

    def find_covarying(self, blank: Sketch, loads: Floats, completeness: float) -> Hashes:
        """Return the hashes that a shallow control has missed.

        Hashes are binned by their total count and by how closely their counts follow `loads`, the references'
        contaminated fractions. The control has drawn `completeness` of the contaminant, so its hits in a bin
        tell how much of the bin is contaminant. The bin must also be a larger part of the control than of the
        contaminated references, which cross-talk is not.
        """
        relative_loads = loads / np.average(loads, weights=self._depths)
        totals = self._sum_columns(np.ones(len(loads)))
        scores = self._sum_columns(np.log(0.98 * relative_loads + 0.02)) / totals
        score_bins = np.floor((scores - scores.min()) / _SCORE_STEP).astype(np.int64)
        bins = score_bins * 64 + np.log2(totals).astype(np.int64)
        indices, is_found = find_hashes(self._hashes, blank.hashes)
        sizes = np.bincount(bins)
        hit_counts = np.bincount(bins[indices[is_found]], minlength=len(sizes))
        blank_fractions = np.bincount(bins[indices[is_found]], blank.counts[is_found], len(sizes))
        blank_fractions /= blank.counts.sum()
        reference_fractions = np.bincount(bins, self._sum_columns(loads / loads.sum() / self._depths))
        missed_counts = hit_counts * (1 / completeness - 1)
        is_contaminant = (
            (hit_counts >= 3)
            & (missed_counts >= _MIN_CONTAMINANT_PROBABILITY * (sizes - hit_counts))
            & (blank_fractions >= _MIN_ENRICHMENT * reference_fractions)
        )
        return self._hashes[is_contaminant[bins]]
