"""The catalog table `reference_pairs`. Its size is quadratic only up to `MAX_COMPLETE_REFERENCES`."""

import numpy as np

from geoindex.methods.interface import CatalogRows
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.sketch.mash import PackedSketches, estimate_jaccards
from geoindex.runtime.arrays import Ints
from geoindex.runtime.threads import map_ordered

PAIR_SKETCH_SIZE = 1_000
MAX_COMPLETE_REFERENCES = 2_000
"""The first this many references are paired with each other. Digest order makes them a random sample."""
LANDMARK_COUNT = 200
"""Every later reference is paired with the first this many, and with its likely duplicates."""
_BAND_COUNT, _BAND_SIZE = 8, 16
"""A pair with a Jaccard index of 0.98 shares a band with probability 1 - (1 - 0.98**16)**8 = 0.99997."""
_TABLE = "reference_pairs"
_COLUMNS = {"later": "one", "earlier": "other", "jaccard": "jaccard"}


def _find_likely_duplicates(sketches: PackedSketches) -> list[set[int]]:
    """Return, for each sketch, the last earlier one with the same hashes in a band (MinHash LSH)."""
    last_index_by_band: dict[bytes, int] = {}
    duplicates: list[set[int]] = [set() for _ in sketches.starts]
    for index, matches in enumerate(duplicates):
        hashes = sketches.get_sketch(index).hashes[:PAIR_SKETCH_SIZE]
        bands = hashes % np.uint64(_BAND_COUNT)
        for band in range(_BAND_COUNT):
            if key := hashes[bands == band][:_BAND_SIZE].tobytes():
                matches.add(last_index_by_band.get(key, index))
                last_index_by_band[key] = index
        matches.discard(index)
    return duplicates


def _select_pairs(sketches: PackedSketches) -> tuple[Ints, Ints]:
    """Return the later and the earlier index of each pair, in lexicographic order."""
    reference_count = len(sketches.starts)
    partners = [np.arange(index) for index in range(min(reference_count, MAX_COMPLETE_REFERENCES))]
    if reference_count > MAX_COMPLETE_REFERENCES:
        duplicates = _find_likely_duplicates(sketches)[MAX_COMPLETE_REFERENCES:]
        partners += [np.array(sorted(matches.union(range(LANDMARK_COUNT)))) for matches in duplicates]
    return np.repeat(np.arange(reference_count), [len(row) for row in partners]), np.concatenate(partners)


def _read_previous_jaccards(previous: PreviousBuild | None, later: Ints, earlier: Ints) -> np.ndarray:
    """Return the `previous` build's value for each pair, or NaN."""
    jaccards = np.full(len(later), np.nan, np.float32)
    if previous and len(later) and (table := previous.read_table(_TABLE)):
        first, second = (previous.new_indices[table[_COLUMNS[side]]] for side in ("later", "earlier"))
        keys = later << 32 | earlier
        old_keys = np.maximum(first, second) << 32 | np.minimum(first, second)  # negative if one was removed
        rows = keys.searchsorted(old_keys).clip(max=len(keys) - 1)
        is_match = keys[rows] == old_keys
        jaccards[rows[is_match]] = table[_COLUMNS["jaccard"]][is_match]
    return jaccards


def compute_reference_pairs(
    sketches: PackedSketches, previous: PreviousBuild | None, threads: int
) -> CatalogRows:
    """Estimate the Jaccard index of each selected pair that the `previous` build does not have."""
    later, earlier = _select_pairs(sketches)
    jaccards = _read_previous_jaccards(previous, later, earlier)
    missing = np.flatnonzero(np.isnan(jaccards))

    def fill_rows(rows: Ints) -> None:
        sketch, partners = sketches.get_sketch(later[rows[0]]), sketches.select(earlier[rows])
        jaccards[rows] = estimate_jaccards(sketch, partners, PAIR_SKETCH_SIZE)

    if len(missing):
        list(map_ordered(fill_rows, np.split(missing, np.flatnonzero(np.diff(later[missing])) + 1), threads))
    values = {"later": later.astype(np.int32), "earlier": earlier.astype(np.int32), "jaccard": jaccards}
    return _TABLE, {_COLUMNS[name]: column for name, column in values.items()}
