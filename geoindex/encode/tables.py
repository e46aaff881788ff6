"""Encode a sample of an abundance table as a sketch with one hash for each feature."""

from collections.abc import Sequence
from itertools import islice
from weakref import WeakKeyDictionary

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from geoindex.encode.sample import MAX_HASH, Encoded, EncodedSample, Provenance, Sketch
from geoindex.errors import GeoindexError
from geoindex.reads.sources import Source
from geoindex.runtime.arrays import Bools, Counts, Floats, Hashes
from geoindex.samples.sample import Sample
from geoindex.samples.tables.table import AbundanceTable

RELATIVE_TOTAL = 1_000_000
"""Fractions and percentages are scaled to this total."""
MIN_KNOWN_FRACTION = 0.2
"""A query is not comparable if less of its features and less of its abundance occur in the index."""

_hashes_by_table: WeakKeyDictionary[AbundanceTable, Hashes] = WeakKeyDictionary()


def hash_feature_names(names: Sequence[str]) -> Hashes:
    """Return the XXH3-64 of each name's UTF-8 bytes."""
    return np.fromiter((xxh3_64_intdigest(name.encode()) for name in names), np.uint64, len(names))


def encode_table_sample(sample: Sample) -> EncodedSample:
    """The result depends on neither the format of the table nor the order of its rows and columns."""
    from geoindex.samples.tables.loading import find_table_sample  # imports scipy

    table, row = find_table_sample(sample)
    if table not in _hashes_by_table:
        _hashes_by_table[table] = hash_feature_names(table.feature_names)
    cells = slice(*table.values.indptr[row : row + 2])
    features, values = table.values.indices[cells], table.values.data[cells]
    hashes = _hashes_by_table[table][features]
    order = np.argsort(hashes)
    order = order[values[order] > 0]
    if not len(order) and not sample.control:
        raise GeoindexError(
            f"{sample.paths[0]}: the sample's abundances are all zero, apart from any unclassified reads. "
            "Only a control may be empty."
        )
    is_relative = bool(table.is_relative[row] or values.max(initial=0) > np.iinfo(np.uint32).max)
    counts = _scale_to_total(values[order]) if is_relative else values[order].astype(np.uint32)
    sketch = Sketch(hashes[order], counts, MAX_HASH)
    content_digest = xxh3_128_hexdigest(sketch.hashes.tobytes() + counts.tobytes())
    # Two samples of a table may have equal values. The checksum identifies the row as well.
    source = Source(str(sample.paths[0]), xxh3_128_hexdigest(f"{content_digest}{row}".encode()))
    return EncodedSample(
        Provenance(content_digest, (source,)),
        sketch,
        feature_names=list(map(table.feature_names.__getitem__, features[order].tolist())),
        is_relative=is_relative,
    )


def _scale_to_total(values: Floats) -> Counts:
    """Scale positive `values` to `RELATIVE_TOTAL`, keeping each at 1 or more."""
    fractions = values / values.max(initial=0)
    # The first rounding removes the floating-point difference between fractions and percentages at x.5.
    scaled_values = np.round(fractions / fractions.sum() * RELATIVE_TOTAL, 4)
    return np.maximum(np.rint(scaled_values), 1).astype(np.uint32)


def describe_feature_mismatch(
    sample: Encoded, is_known: Bools, example_index_features: Sequence[str]
) -> str | None:
    """Return a message if the index has too few of the features of a table's `sample`, or else None.

    `is_known`, parallel to `sample.sketch.hashes`, marks the features that occur in the index.
    """
    counts = sample.sketch.counts
    known_fraction = int(counts[is_known].sum()) / max(int(counts.sum()), 1)
    if not len(counts) or max(known_fraction, is_known.mean()) >= MIN_KNOWN_FRACTION:
        return None
    unknown_name = (sample.feature_names or [])[int(np.argmax(np.where(is_known, 0, counts)))]
    index_examples = " and ".join(map(repr, islice(example_index_features, 2)))
    return (
        f"The index knows {is_known.sum():,} of the sample's {len(counts):,} features "
        f"({known_fraction:.0%} of its abundance): the sample has {unknown_name!r}, and the index "
        f"{index_examples}. Use the same profiler, database and taxonomic rank as for the references."
    )
