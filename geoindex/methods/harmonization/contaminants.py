"""The hashes that negative controls show to be contamination."""

from __future__ import annotations  # scipy is imported only where there are controls

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from geoindex.encode.sample import MAX_HASH, Encoded, Sketch
from geoindex.encode.tables import EncodedTable, make_csr
from geoindex.methods.harmonization.counts import deduplicate_sketch, find_hashes
from geoindex.methods.references import References
from geoindex.runtime.arrays import Bools, Floats, Hashes
from geoindex.runtime.threads import map_ordered

if TYPE_CHECKING:
    from scipy.sparse import csr_array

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

    def remove_from_table(self, table: EncodedTable) -> EncodedTable:
        is_kept = ~find_hashes(self.hashes, table.hashes)[1]
        if is_kept.all():
            return table
        names = list(compress(table.feature_names, is_kept))
        return replace(
            table, hashes=table.hashes[is_kept], feature_names=names, counts=table.counts[:, is_kept]
        )

    def measure_fractions(self, samples: Sequence[Encoded], threads: int) -> Floats:
        """Return `measure_fraction` of each of `samples`."""
        if not len(self.hashes):
            return np.zeros(len(samples))
        return np.array(list(map_ordered(self.measure_fraction, samples, threads)))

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
    samples, labels, threads = references.samples, references.labels, references.resources.threads
    max_hash = MAX_HASH
    if not isinstance(samples, EncodedTable):
        subsample = samples[:: len(samples) // 32 + 1]
        limits = sorted(sample.sketch.truncate_to_size(_TYPICAL_HASH_COUNT).threshold for sample in subsample)
        max_hash = limits[len(limits) // 2]

    def load_sketch(sample: Encoded) -> Sketch:
        return deduplicate_sketch(sample).filter_by_max_hash(max_hash)

    blanks = list(map(load_sketch, references.controls))
    blank_hashes = np.unique(np.concatenate([blank.hashes for blank in blanks]))
    if not len(blank_hashes):
        return Contaminants(blank_hashes)
    if isinstance(samples, EncodedTable):
        abundances = _select_table_abundances(samples, blank_hashes)
    else:
        abundances = _select_abundances(map_ordered(load_sketch, samples, threads), blank_hashes, max_hash)
    label_weights = make_csr(
        1 / np.bincount(labels)[labels], labels, np.arange(len(labels) + 1), references.label_count
    )
    peak_abundances = (label_weights.T @ abundances).max(axis=0).toarray()

    found, incomplete = [], []
    for blank in blanks:
        rows = np.searchsorted(blank_hashes, blank.hashes)
        is_contaminant = _exceeds_cross_talk(blank, peak_abundances[rows], _estimate_total(blank, max_hash))
        found.append(blank.hashes[is_contaminant])
        is_counted = np.zeros(len(blank_hashes), np.bool_)
        is_counted[rows[is_contaminant]] = True
        loads = abundances @ is_counted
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
        table = _CountTable(list(map_ordered(load_sketch, (samples[i] for i in selected_indices), threads)))
        found += [
            table.find_covarying(blank, loads[selected_indices], share) for blank, loads, share in incomplete
        ]
    hashes = np.unique(np.concatenate(found))
    return Contaminants(hashes, max_hash if len(hashes) else MAX_HASH)


def _select_abundances(sketches: Iterable[Sketch], hashes: Hashes, max_hash: int) -> csr_array:
    """Return the relative abundances of the ascending `hashes`, of shape (n_sketches, n_hashes)."""
    values, columns = [], []
    for sketch in sketches:
        indices, is_found = find_hashes(hashes, sketch.hashes)
        values.append(sketch.counts[is_found] / max(_estimate_total(sketch, max_hash), 1))
        columns.append(indices[is_found])
    offsets = np.cumsum([0, *map(len, values)])
    return make_csr(np.concatenate(values), np.concatenate(columns), offsets, len(hashes))


def _select_table_abundances(table: EncodedTable, hashes: Hashes) -> csr_array:
    indices, is_found = find_hashes(hashes, table.hashes)
    counts = table.counts[:, is_found]
    totals = np.repeat(table.counts.sum(axis=1), np.diff(counts.indptr))
    return make_csr(counts.data / totals, indices[is_found][counts.indices], counts.indptr, len(hashes))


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
    """The counts of some references, of shape (n_references, n_hashes)."""

    def __init__(self, sketches: Sequence[Sketch]) -> None:
        hashes = np.concatenate([sketch.hashes for sketch in sketches])
        self._hashes, columns = np.unique(hashes, return_inverse=True)
        counts = np.concatenate([sketch.counts for sketch in sketches], dtype=np.float64)
        offsets = np.cumsum([0, *(len(sketch.hashes) for sketch in sketches)])
        self._counts = make_csr(counts, columns, offsets, len(self._hashes))
        self._depths = self._counts.sum(axis=1) + 1

    def find_covarying(self, blank: Sketch, loads: Floats, completeness: float) -> Hashes:
        """Return the hashes that a shallow control has missed.

        Hashes are binned by their total count and by how closely their counts follow `loads`, the references'
        contaminated fractions. The control has drawn `completeness` of the contaminant, so its hits in a bin
        tell how much of the bin is contaminant. The bin must also be a larger part of the control than of the
        contaminated references, which cross-talk is not.
        """
        relative_loads = loads / np.average(loads, weights=self._depths)
        totals = self._counts.sum(axis=0)
        scores = np.log(0.98 * relative_loads + 0.02) @ self._counts / totals
        score_bins = np.floor((scores - scores.min()) / _SCORE_STEP).astype(np.int64)
        bins = score_bins * 64 + np.log2(totals).astype(np.int64)
        indices, is_found = find_hashes(self._hashes, blank.hashes)
        sizes = np.bincount(bins)
        hit_counts = np.bincount(bins[indices[is_found]], minlength=len(sizes))
        blank_fractions = np.bincount(bins[indices[is_found]], blank.counts[is_found], len(sizes))
        blank_fractions /= blank.counts.sum()
        reference_fractions = np.bincount(bins, loads / loads.sum() / self._depths @ self._counts)
        missed_counts = hit_counts * (1 / completeness - 1)
        is_contaminant = (
            (hit_counts >= 3)
            & (missed_counts >= _MIN_CONTAMINANT_PROBABILITY * (sizes - hit_counts))
            & (blank_fractions >= _MIN_ENRICHMENT * reference_fractions)
        )
        return self._hashes[is_contaminant[bins]]
