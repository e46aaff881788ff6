"""The pass over a sample's reads: parse and clean each batch, and pass it to the consumers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xxhash import xxh3_128

from geoindex.encode.cleaning.batches import CLEANING_STEPS, clean_batch
from geoindex.encode.cleaning.long_reads import detect_long_reads
from geoindex.encode.fragments import Fragments
from geoindex.encode.host import HostFilter
from geoindex.encode.nucleotides import MARGIN
from geoindex.encode.sample import FragmentCounts, Provenance
from geoindex.errors import GeoindexError
from geoindex.reads.batches import Batch, SampleReader
from geoindex.reads.sources import format_source_name
from geoindex.runtime.formatting import format_count
from geoindex.runtime.threads import map_ordered
from geoindex.samples.sample import Sample
from geoindex.settings import Resources, Settings

_MALLOC_THRESHOLD_BYTES = 31 << 20


@dataclass(frozen=True)
class EncodingContext:
    """All that a pass needs besides the reads."""

    settings: Settings
    filters: Sequence[HostFilter] = ()
    resources: Resources = field(default_factory=Resources)
    salvage: bool = False


class FragmentConsumer(ABC):
    """Receives every clean fragment. Its result must not depend on batch boundaries."""

    max_hash = 0
    """The largest hash that it still needs. It may decrease during the pass."""

    def process_batch(self, fragments: Fragments) -> Any:
        """Do the part of the work that threads may do for several batches concurrently."""
        return fragments

    def accumulate_reads(self, batch: Batch) -> None:  # noqa: B027
        """Called before `accumulate_batch`, with the same batch's reads as they were before cleaning."""

    @abstractmethod
    def accumulate_batch(self, prepared: Any, ordinal: int) -> None:
        """Called in read order with the result of `process_batch`. `ordinal` counts the earlier fragments."""


def scan_reads(
    sample: Sample, context: EncodingContext, consumers: Sequence[FragmentConsumer]
) -> tuple[FragmentCounts, Provenance]:
    """Read each byte of `sample` once, in bounded memory."""

    def process_batch(batch: Batch) -> tuple[Batch, Fragments, FragmentCounts, list[Any]]:
        max_hash = max((consumer.max_hash for consumer in consumers), default=0)
        fragments, counts = clean_batch(batch, context.settings, context.filters, max_hash)
        return batch, fragments, counts, [consumer.process_batch(fragments) for consumer in consumers]

    # glibc returns freed memory to the kernel unless it has seen a larger block freed (see mallopt(3)).
    # Without this untouched block, every batch would fault its buffers in again.
    np.empty(_MALLOC_THRESHOLD_BYTES, np.uint8)
    threads = context.resources.threads
    reader = SampleReader(sample.lanes, context.salvage, threads, detect_long_reads=detect_long_reads)
    content_digest = xxh3_128()
    total = FragmentCounts(
        excluded_by=(0,) * len(context.filters),
        cleaning={} if context.settings.no_clean else dict.fromkeys(CLEANING_STEPS, 0),
    )
    for batch, fragments, counts, results in map_ordered(process_batch, reader, threads):
        content_digest.update(fragments.bases[MARGIN:-MARGIN].data)
        for consumer, result in zip(consumers, results, strict=True):
            consumer.accumulate_reads(batch)
            consumer.accumulate_batch(result, total.kept)
        total += counts
        context.resources.progress(f"Fragments of {sample.name}", total.fragments, None)
        del batch, fragments, results  # or two batches of long reads would be in memory at once
    if not total.kept and not sample.control:
        files = ", ".join(map(format_source_name, sample.paths))
        raise GeoindexError(f"No usable reads in {files}: {_explain_empty_sample(total, context.settings)}.")
    return total, Provenance(
        content_digest.hexdigest(), tuple(reader.sources), " ".join(reader.damage) or None
    )


def _explain_empty_sample(counts: FragmentCounts, settings: Settings) -> str:
    if not counts.fragments:
        return "the input is empty"
    if counts.excluded == counts.fragments:
        return "every fragment is from an excluded host genome"
    causes = [f"{counts.excluded:,} are host"] if counts.excluded else []
    causes += [f"{count:,} {CLEANING_STEPS[step]}" for step, count in counts.cleaning.items() if count]
    unmerged = "unmerged, " if settings.merged_only else ""
    causes.append(
        f"{'any others' if causes else 'all'} are {unmerged}shorter than k = {settings.k}, or broken up by N"
    )
    advice = ". An index built with --no-clean keeps such reads" if any(counts.cleaning.values()) else ""
    return f"of {format_count(counts.fragments, 'fragment')}, {', '.join(causes)}{advice}"
