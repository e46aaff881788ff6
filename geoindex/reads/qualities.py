"""Quality characters: their legal range, and conversion of Phred+64 to Phred+33."""

import numpy as np

from geoindex.runtime.arrays import Bytes

PHRED_OFFSET = 33

_MAX_CHARACTER = ord("~")
_LEGACY_OFFSET = 64
_MIN_LEGACY_CHARACTER = _LEGACY_OFFSET - 5
"""Solexa scores start at -5."""
_LEGACY_MAXIMA = range(_LEGACY_OFFSET + 27, _LEGACY_OFFSET + 51)
"""Where the best score of Phred+64 reads lies. As Phred+33 it is 58 to 81: beyond short-read instruments."""
_MIN_INITIAL_SCORES, _MIN_SWITCH_SCORES = 30, 50_000
"""The scores needed to detect Phred+64 at the start of a file, and after Phred+33 reads."""


class QualityNormalizer:
    """Tracks the quality encoding of one file. An ambiguous batch has the encoding of the previous one."""

    def __init__(self) -> None:
        self._offset: int | None = None

    def normalize_batch(self, qualities: Bytes) -> int | None:
        """Convert `qualities` to Phred+33 in place. Return the index of the first illegal one, if any."""
        if not len(qualities):
            return None
        lowest, highest = int(qualities.min()), int(qualities.max())
        if lowest < PHRED_OFFSET or highest > _MAX_CHARACTER:
            index = int(np.argmax((qualities < PHRED_OFFSET) | (qualities > _MAX_CHARACTER)))
            self.normalize_batch(qualities[:index])
            return index
        min_scores = _MIN_INITIAL_SCORES if self._offset is None else _MIN_SWITCH_SCORES
        if lowest < _MIN_LEGACY_CHARACTER:
            self._offset = PHRED_OFFSET
        elif highest in _LEGACY_MAXIMA and len(qualities) >= min_scores:
            self._offset = _LEGACY_OFFSET
        if self._offset == _LEGACY_OFFSET:
            np.maximum(qualities - (_LEGACY_OFFSET - PHRED_OFFSET), PHRED_OFFSET, out=qualities)
        return None
