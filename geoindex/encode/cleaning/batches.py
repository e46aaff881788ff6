"""From a batch of raw reads to clean, hashed fragments."""

from collections.abc import Sequence

import numpy as np

from geoindex.encode.cleaning import trimming
from geoindex.encode.cleaning.merging import JoinParameters, join_mates
from geoindex.encode.cleaning.phix import classify_phix_fragments
from geoindex.encode.fragments import Fragments, select_fragments
from geoindex.encode.hashing import KmerHashes, hash_ranges
from geoindex.encode.host import HOST_K, NOT_HOST, HostFilter, classify_host_fragments
from geoindex.encode.sample import FragmentCounts
from geoindex.reads.batches import Batch
from geoindex.reads.split import END, START
from geoindex.settings import Settings

_REMOVAL_FLAGS = {"failed_filter": trimming.FAILED_FILTER, "adapter_dimer": trimming.ADAPTER_DIMER}
_TRIMMING_FLAGS = {
    "adapter": trimming.ADAPTER,
    "poly_g": trimming.POLY_G,
    "low_quality": trimming.LOW_QUALITY,
}
CLEANING_STEPS = {
    "failed_filter": "failed the instrument's filter",
    "adapter_dimer": "are adapter dimers",
    "phix": "are PhiX",
    "adapter": "have an adapter",
    "poly_g": "have a poly-G tail",
    "low_quality": "have low-quality bases",
}
"""The keys of `FragmentCounts.cleaning`, which are stored, and what each says of the fragments it counts."""


def _trim_batch(batch: Batch, k: int) -> tuple[Batch, dict[str, int]]:
    """Return the trimmed reads, with removed ones made empty, and each step's count of fragments."""
    mates, mate_flags = zip(
        *(
            trimming.trim_reads(reads, k, batch.has_long_reads)
            for reads in (batch.first, batch.second)
            if reads
        ),
        strict=True,
    )
    flags, counts = mate_flags[0] | mate_flags[-1], {}
    for step, flag in (_REMOVAL_FLAGS | _TRIMMING_FLAGS).items():
        counts[step] = int(np.count_nonzero(flags & flag))
        if counts[step] and step in _REMOVAL_FLAGS:
            rows = np.flatnonzero(flags & flag)
            flags[rows] = 0
            for reads in mates:
                reads.spans[rows, END] = reads.spans[rows, START]
    return Batch(*mates), counts


def clean_batch(
    batch: Batch, settings: Settings, filters: Sequence[HostFilter], max_hash: int
) -> tuple[Fragments, FragmentCounts]:
    """Trim, merge and hash `batch`, and drop host and PhiX fragments. Keep the hashes up to `max_hash`."""
    k = settings.k
    cleaning_counts: dict[str, int] = {}
    if not settings.no_clean:
        batch, cleaning_counts = _trim_batch(batch, k)
    parameters = JoinParameters(k, *settings.trim_left, not settings.no_merge, settings.merged_only)
    sequences, merged_count = join_mates(batch.first, batch.second, parameters)
    bases, starts = sequences.bases, sequences.starts
    filter_indices, parts = np.full(len(starts) - 1, NOT_HOST), None
    if filters:
        filter_indices, parts = classify_host_fragments(
            bases, starts, filters, max_hash if k == HOST_K else 0
        )
    is_selected = filter_indices == NOT_HOST
    if not settings.no_clean:
        is_phix = classify_phix_fragments(bases, starts, is_selected)
        cleaning_counts["phix"] = int(np.count_nonzero(is_phix))
        is_selected &= ~is_phix
    if parts is None or k != HOST_K:
        kmers = hash_ranges(bases, starts[:-1], np.where(is_selected, starts[1:], starts[:-1]), k, max_hash)
        parts = kmers, KmerHashes(kmers.hashes[:0], kmers.positions[:0], np.zeros_like(starts))
    fragments = select_fragments(sequences, parts, is_selected, k, max_hash)
    excluded_by = tuple(np.bincount(filter_indices - NOT_HOST, minlength=len(filters) + 1)[1:].tolist())
    return fragments, FragmentCounts(
        len(batch.first), merged_count, excluded_by, len(fragments), cleaning_counts
    )
