"""Loading a sample of any kind, and encoding one into a file of its own."""

import gzip
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from geoindex.encode.host import HostFilter
from geoindex.encode.pipeline import encode_sample
from geoindex.encode.sample import Encoded, EncodedSample
from geoindex.encode.scan import EncodingContext, FragmentConsumer, scan_reads
from geoindex.encode.sketching import Sketcher
from geoindex.encode.sourmash import compute_max_hash, format_signature_json, read_signature
from geoindex.encode.tables import EncodedTable, encode_table_sample, encode_table_samples
from geoindex.errors import GeoindexError, UsageError, warn
from geoindex.runtime.threads import limit_blas_threads
from geoindex.samples.sample import Sample
from geoindex.samples.suffixes import ENCODED_SUFFIX, SIGNATURE_SUFFIX
from geoindex.settings import Resources, check_range
from geoindex.store.build import BuildCache
from geoindex.store.files import HEADER_MAGIC, atomic_write, check_output, copy_atomically, is_regular_file
from geoindex.store.samples import EncodingParameters, StoredSample, write_sample
from geoindex.workflows.sample_selection import SampleSelection

DEFAULT_SCALED = 1000
_OUTPUT_SIGNATURE = re.compile(
    rb"\A(?:"
    + re.escape(HEADER_MAGIC)
    + rb'|\[\{"class": "sourmash_signature", "email": "", "hash_function": "0\.murmur64", "license": "CC0", )'
)
"""The start of either kind of output. sourmash itself writes JSON without spaces, in another order."""


@dataclass(frozen=True)
class EncodeParameters:
    output: Path
    scaled: int | None
    control: bool
    salvage: bool


def encode_to_file(
    builds: BuildCache, selection: SampleSelection, parameters: EncodeParameters, resources: Resources
) -> None:
    """Encode the one sample of `selection` with the settings and filters of the current build."""
    catalog, filters = builds.open(lambda build: (build.catalog, build.filters))
    sample, *others = selection.read_samples(features=catalog.features.values())
    if others:
        raise GeoindexError(f"{sample.paths[0]} holds {len(others) + 1:,} samples. Choose one with --name.")
    output = parameters.output
    check_output(output, sample.paths, builds.layout.root, _OUTPUT_SIGNATURE)
    resources = replace(resources, scratch=resources.scratch or output.absolute().parent)
    encoder = EncodingContext(catalog.settings, filters, resources, parameters.salvage)
    with limit_blas_threads():
        _write_output(replace(sample, control=parameters.control), encoder, output, parameters.scaled)


def _write_output(sample: Sample, encoder: EncodingContext, output: Path, scaled: int | None) -> None:
    """The suffix of `output` selects a sample file, or a sourmash signature of 1 in `scaled` hashes."""
    name = output.name.lower()
    if name.removesuffix(".gz").endswith(SIGNATURE_SUFFIX):
        check_range("scaled", scaled, 1)
        salvaged = _write_signature(sample, encoder, output, compute_max_hash(scaled or DEFAULT_SCALED))
    elif not name.endswith(ENCODED_SUFFIX):
        raise UsageError(
            f"The output must end in .h5, or in .sig or .sig.gz for sourmash, not {output.name}."
        )
    elif scaled:
        raise UsageError("--scaled is for a .sig file. An .h5 file has the index's sketch size.")
    else:
        encoded = load_or_encode_sample(sample, encoder)
        save_sample(output, encoded, encoder, sync=True)
        salvaged = encoded.provenance.salvaged
    if salvaged:
        warn(salvaged)


def _write_signature(sample: Sample, encoder: EncodingContext, output: Path, max_hash: int) -> str | None:
    """Return the description of the damage, if the reads were salvaged."""
    if sample.has_reads:
        sketcher = Sketcher(max_hash=max_hash)
        provenance, sketch = scan_reads(sample, encoder, [sketcher])[1], sketcher.make_sketch()
    else:
        encoded = load_or_encode_sample(sample, encoder)
        if encoded.kind == "table":
            raise GeoindexError(f"{sample.paths[0]} holds abundances, but a .sig file needs k-mers. Use .h5.")
        provenance, sketch = encoded.provenance, encoded.sketch.filter_by_max_hash(max_hash)
    if sketch.threshold < max_hash:
        min_scaled = 2**64 // sketch.threshold + 1
        raise GeoindexError(
            f"{sample.paths[0]} holds too few hashes: use the reads, or --scaled {min_scaled} or more."
        )
    data = format_signature_json(sketch, encoder.settings.k, sample.name).encode()
    with atomic_write(output) as partial:
        partial.write_bytes(gzip.compress(data, mtime=0) if output.suffix.lower() == ".gz" else data)
    return provenance.salvaged


def load_or_encode_sample(
    sample: Sample,
    context: EncodingContext,
    consumers: Sequence[FragmentConsumer] = (),
    depth: int | None = None,
) -> EncodedSample | StoredSample:
    """Return the encoding of `sample`. `consumers` and the tree `depth` apply only if it has reads."""
    if sample.has_reads:
        return encode_sample(sample, context, consumers, depth)
    (path,) = sample.paths
    if not is_regular_file(path) and not (sample.table_options and sample.table_options.table):
        raise GeoindexError(f"{path} is missing, or is not a regular file.")
    if sample.file_kind == "table":
        return encode_table_sample(sample)
    if sample.file_kind == "sketch":
        return read_signature(sample, context.settings)
    stored = StoredSample(path)
    stored.check_encoding_parameters(context)
    return stored


def save_sample(
    path: Path, sample: EncodedSample | StoredSample, encoder: EncodingContext, sync: bool = False
) -> None:
    if isinstance(sample, StoredSample):
        copy_atomically(sample.path, path, sync)
    else:
        write_sample(path, sample, EncodingParameters.from_context(encoder), sync)


def summarize_fragment_counts(sample: Encoded, filters: Sequence[HostFilter]) -> dict[str, Any]:
    """Return the columns on a sample's reads that the catalog and an answer share."""
    counts, excluded_by_genome = sample.fragment_counts, dict[str, int]()
    for host, count in zip(filters, counts.excluded_by if counts else (), strict=False):
        excluded_by_genome[host.name] = excluded_by_genome.get(host.name, 0) + count
    return {
        "fragments": counts and counts.fragments,
        "merged": counts and counts.merged,
        "excluded": counts and counts.excluded,
        "kept": counts and counts.kept,
        "excluded_by": excluded_by_genome,
        "cleaning": dict(counts.cleaning) if counts else {},
        "protocol": sample.protocol and sample.protocol.to_row(),
        "salvaged": sample.provenance.salvaged,
        "checksums": [
            {"file": source.file, "checksum": source.checksum} for source in sample.provenance.sources
        ],
    }


def load_table_samples(samples: Sequence[Sample]) -> tuple[EncodedTable, list[Sample], dict[str, str]]:
    """Return `encode_table_samples(samples)`, also for the files that `encode-sample` made from tables."""
    return encode_table_samples(samples, _open_sample_file)


def _open_sample_file(path: Path) -> StoredSample:
    if not is_regular_file(path):
        raise GeoindexError(f"{path} is missing, or is not a regular file.")
    return StoredSample(path)
