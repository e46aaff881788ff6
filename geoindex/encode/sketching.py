"""The consumer that makes a sketch with abundances."""

import sys

import numpy as np

from geoindex.encode.counting import count_in_place, merge_hash_counts, select_hash_range
from geoindex.encode.fragments import Fragments
from geoindex.encode.sample import MAX_HASH, Sketch
from geoindex.encode.scan import FragmentConsumer
from geoindex.runtime.arrays import Hashes

_BATCH_OVERHEAD = 64
"""Counted as hashes for each batch, so that nearly empty batches do not accumulate."""
_CUTOFF_MARGIN = 1.05


class Sketcher(FragmentConsumer):
    """Keeps the `size` smallest distinct hashes up to `max_hash`."""

    def __init__(self, size: int = sys.maxsize, max_hash: int = MAX_HASH) -> None:
        self.max_hash = max_hash
        self._size = size
        self._hashes, self._counts = merge_hash_counts([])
        self._pending: list[Hashes] = []
        self._pending_count = 0

    def process_batch(self, fragments: Fragments) -> Hashes:
        if fragments.max_hash > self.max_hash:
            return select_hash_range([fragments.hashes], 0, self.max_hash).copy()
        return fragments.hashes.copy()  # a view would keep the batch's whole buffer alive

    def accumulate_batch(self, prepared: Hashes, ordinal: int) -> None:
        self._pending.append(prepared)
        self._pending_count += len(prepared) + _BATCH_OVERHEAD
        if self._pending_count >= 2 * len(self._hashes):
            self._flush_pending()

    def _flush_pending(self) -> None:
        """Merge ascending ranges of the pending hashes, and sort no more of them than fill the sketch."""
        pending, self._pending, self._pending_count = self._pending, [], 0
        # Hashes are uniform, so their count in one range predicts that in the next.
        density = (len(self._hashes) + sum(map(len, pending)) + 1) / (self.max_hash + 1)
        parts, distinct_count, start, cutoff = [], 0, 0, -1
        while distinct_count < self._size and cutoff < self.max_hash:
            low, cutoff = cutoff + 1, min(int(_CUTOFF_MARGIN * self._size / density) + 1, self.max_hash)
            new = count_in_place(select_hash_range(pending, low, cutoff))
            end = int(np.searchsorted(self._hashes, np.uint64(cutoff), side="right"))
            parts.append(merge_hash_counts([(self._hashes[start:end], self._counts[start:end]), new]))
            distinct_count, start = distinct_count + len(parts[-1][0]), end
            density = max(distinct_count, 0.5) / (cutoff + 1)
        self._hashes, self._counts = (np.concatenate(each)[: self._size] for each in zip(*parts, strict=True))
        if distinct_count >= self._size:
            self.max_hash = int(self._hashes[-1])

    def make_sketch(self) -> Sketch:
        self._flush_pending()
        return Sketch(self._hashes, self._counts, self.max_hash)
