"""The one path from reads to an encoded sample, for references and queries alike."""

from collections.abc import Sequence
from dataclasses import replace

from geoindex.encode.protocol.profiler import ProtocolProfiler
from geoindex.encode.sample import EncodedSample
from geoindex.encode.scan import EncodingContext, FragmentConsumer, scan_reads
from geoindex.encode.signatures.counting import FragmentSampler, transform_counts
from geoindex.encode.signatures.tsvq import grow_tree
from geoindex.encode.sketching import ExactCounter, Sketcher
from geoindex.samples.sample import Sample

ENCODER_VERSION = 2
"""Increment it when the same reads and settings would give a different sketch or signature counts."""


def encode_sample(
    sample: Sample,
    context: EncodingContext,
    consumers: Sequence[FragmentConsumer] = (),
    depth: int | None = None,
) -> EncodedSample:
    """Encode `sample` in one pass, which `consumers` also see.

    A query passes the tree `depth` that it needs, and so skips what only references need.
    """
    settings, resources = context.settings, context.resources
    is_reference = depth is None
    depth = settings.depth if depth is None else depth
    sketcher = Sketcher(settings.sketch_size)
    profiler = ProtocolProfiler(settings, sketcher)
    sampler = FragmentSampler(settings) if depth else None
    min_count = settings.min_count if settings.min_count_per == "sample" else 1
    counter = ExactCounter(min_count, resources) if is_reference and settings.exact_kmers else None
    fragment_counts, provenance = scan_reads(
        sample,
        context,
        [consumer for consumer in (sketcher, profiler, sampler, counter, *consumers) if consumer],
    )
    exact = counter.merge_counts() if counter else None
    del counter  # frees its buffer
    sketch = sketcher.make_sketch()
    protocol, protocol_arrays = profiler.build_profile(sketch)
    encoded = EncodedSample(
        provenance, sketch, fragment_counts, exact=exact, protocol=protocol, protocol_arrays=protocol_arrays
    )
    if not sampler:
        return encoded
    counts = sampler.build_rows()
    rows, mean = transform_counts(counts, settings)
    tree = grow_tree(rows, replace(settings, depth=depth), resources.threads)
    kept_counts = counts.take(slice(settings.keep_signatures if is_reference else 0))
    signature_counts = kept_counts.to_dense_counts(settings.signature_kmers)
    return replace(encoded, tree=tree, signature_counts=signature_counts, signature_mean=mean)
