"""Read signatures: normalised canonical k-mer counts, optionally projected and centred."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geoindex.runtime.arrays import Bytes, Floats32
from geoindex.settings import Settings

_PROJECTION_SEED = 42


@cache
def _build_projection(kmer_count: int, dimensions: int) -> Floats32:
    # NumPy guarantees that RandomState's stream, unlike a Generator's, never changes.
    basis, _ = np.linalg.qr(np.random.RandomState(_PROJECTION_SEED).standard_normal((kmer_count, dimensions)))
    return basis.astype(np.float32)


def normalize_rows(matrix: NDArray[Any]) -> Floats32:
    """Scale each row to unit length. A row that is zero but for rounding errors stays zero."""
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    return np.asarray(matrix / np.where(lengths > 1e-6, lengths, np.inf), np.float32)


def compute_signatures(counts: NDArray[Any], settings: Settings, mean: Floats32 | None) -> Floats32:
    """Return signatures (n_fragments, dimensions) from k-mer `counts` (n_fragments, signature_kmers)."""
    signatures = normalize_rows(counts.astype(np.float32))
    if settings.signature_dims:
        signatures = normalize_rows(
            signatures @ _build_projection(settings.signature_kmers, settings.signature_dims)
        )
    return signatures if mean is None else normalize_rows(signatures - mean)


class SparseCounts(NamedTuple):
    """A count matrix as two bitmaps and the remaining values, all in row-major order."""

    nonzero_bits: Bytes
    """Shape (n_rows, ceil(n_columns / 8)): a bit for each count, set if it is at least 1."""
    repeat_bits: Bytes
    """A bit for each nonzero count, set if it is at least 2."""
    repeat_counts: NDArray[Any]
    """The counts of at least 2."""

    @classmethod
    def from_dense(cls, counts: NDArray[Any]) -> SparseCounts:
        is_nonzero = counts > 0
        values = np.compress(is_nonzero.ravel(), counts)
        return cls(np.packbits(is_nonzero, axis=1), np.packbits(values > 1), np.compress(values > 1, values))

    def to_dense(self, column_count: int) -> NDArray[Any]:
        """Return the counts, of shape (n_rows, column_count)."""
        counts = np.unpackbits(self.nonzero_bits, axis=1, count=column_count).astype(self.repeat_counts.dtype)
        nonzero_indices = np.flatnonzero(counts)
        is_repeat = np.unpackbits(self.repeat_bits, count=len(nonzero_indices)).view(bool)
        np.put(counts, nonzero_indices[is_repeat], self.repeat_counts)
        return counts
