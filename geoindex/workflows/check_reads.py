"""Reading a sample only to count it."""

from dataclasses import dataclass

from geoindex.errors import GeoindexError, warn
from geoindex.reads.batches import SampleReader
from geoindex.samples.sample import Sample


@dataclass(frozen=True)
class ReadCounts:
    """`reads` counts each mate. `ambiguous` counts the bases that are not A, C, G, T or U."""

    sample: str
    reads: int
    bases: int
    pairs: int
    ambiguous: int


def count_reads(sample: Sample, salvage: bool, threads: int) -> ReadCounts:
    if not sample.has_reads:
        raise GeoindexError(
            f"{sample.paths[0]} is a sketch, an encoded sample or an abundance table, and holds no reads."
        )
    reader = SampleReader(sample.lanes, salvage, threads)
    reads = pairs = bases = ambiguous = 0
    for batch in reader:
        pairs += len(batch.second or ())
        for records in filter(None, (batch.first, batch.second)):
            reads += len(records)
            bases += records.base_count
            ambiguous += records.ambiguous_count
    for damage in reader.damage:
        warn(damage)
    return ReadCounts(sample.name, reads, bases, pairs, ambiguous)
